"""Why a request failed, told from the types, statuses and codes of its exceptions. Their text may hold any URL."""

import asyncio
from enum import Enum, auto
from http import HTTPStatus

from dsexplore.base.optional import is_instance

MOST_CAUSES = 6  # libraries wrap an exception a few times at most


class Failure(Enum):
    NO_KEYS = auto()
    GATED = auto()
    HIDDEN = auto()  # the Hub does not tell a stranger whether a repository exists
    DENIED = auto()
    NO_BUCKET = auto()
    TIMED_OUT = auto()
    NO_CONNECTION = auto()
    ABSENT = auto()
    OTHER = auto()


def causes(error: BaseException) -> list[BaseException]:
    """An exception, and then each one that led to it."""
    chain = [error]
    while len(chain) < MOST_CAUSES and (cause := chain[-1].__cause__ or chain[-1].__context__):
        chain.append(cause)
    return chain


def failure_of(error: BaseException) -> Failure:
    """fsspec raises `FileNotFoundError` for whatever has gone wrong with a web server, so the causes decide."""
    chain = causes(error)
    known = {_by_itself(each) for each in chain} - {Failure.ABSENT, Failure.OTHER}
    if known:
        return next(failure for failure in Failure if failure in known)
    if isinstance(error, FileNotFoundError) and (len(chain) == 1 or Failure.ABSENT in map(_by_itself, chain[1:])):
        return Failure.ABSENT
    return Failure.OTHER


def _by_itself(error: BaseException) -> Failure:
    status = _status(error)
    if _is_of_botocore(error, "NoCredentialsError"):
        return Failure.NO_KEYS
    if is_instance(error, "huggingface_hub.errors", "GatedRepoError"):
        return Failure.GATED
    if is_instance(error, "huggingface_hub.errors", "RepositoryNotFoundError") and status != HTTPStatus.NOT_FOUND:
        return Failure.HIDDEN
    if isinstance(error, PermissionError) or status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return Failure.DENIED
    if _s3_answer(error, "Error", "Code") == "NoSuchBucket":
        return Failure.NO_BUCKET
    if _is_timeout(error):
        return Failure.TIMED_OUT
    if _is_failed_connection(error):
        return Failure.NO_CONNECTION
    # File systems over an archive or a dict raise from a KeyError.
    if isinstance(error, FileNotFoundError | KeyError) or status == HTTPStatus.NOT_FOUND:
        return Failure.ABSENT
    return Failure.OTHER


def _is_timeout(error: BaseException) -> bool:
    is_builtin = isinstance(error, TimeoutError | asyncio.TimeoutError)  # which are one type from Python 3.11 on
    return is_builtin or _is_of_botocore(error, "ConnectTimeoutError", "ReadTimeoutError")


def _is_failed_connection(error: BaseException) -> bool:
    return (
        isinstance(error, ConnectionRefusedError)
        or _is_of_botocore(error, "EndpointConnectionError")
        or is_instance(error, "aiohttp", "ClientConnectorError")
    )


def _is_of_botocore(error: BaseException, *classes: str) -> bool:
    return is_instance(error, "botocore.exceptions", *classes)


def _s3_answer(error: BaseException, part: str, name: str) -> object:
    response = getattr(error, "response", None)
    return response.get(part, {}).get(name) if isinstance(response, dict) else None


def _status(error: BaseException) -> object:
    """The HTTP status, where aiohttp, requests or httpx, and botocore keep it."""
    return (
        getattr(error, "status", None)
        or getattr(getattr(error, "response", None), "status_code", None)
        or _s3_answer(error, "ResponseMetadata", "HTTPStatusCode")
    )
