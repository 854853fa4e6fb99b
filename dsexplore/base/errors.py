"""Expected failures. Each message names the thing, the problem and the next step."""

from typing import Any

from dsexplore.base import codes
from dsexplore.base.secrets import has_secret, redact, redact_nested, redact_sources

USUAL_FIX = "Copy it again."  # for damage that knows no better one. A check may then say where from.
LINE_CHARACTERS = 300
REDACTED_CHARACTERS = 4000  # a line is cut after its secrets are hidden, as half of one may not be recognised


class DsexploreError(Exception):
    """The base of every expected failure. Its message holds no secret of a URL or a command."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*redact_nested(arguments))

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a traceback through our own frames.
        return [f"{type(self).__name__}: {self}"]


class SourceError(DsexploreError):
    """A source is missing, ambiguous or of no known format."""


class DamagedFileError(SourceError):
    """One file cannot be read, wholly or from some point on. `code` names the kind of damage."""

    def __init__(
        self,
        path: str,
        problem: str,
        fix: str = USUAL_FIX,
        code: codes.Code = codes.CORRUPT,
        offset: int | None = None,
    ) -> None:
        super().__init__(f"{path} {problem}. {fix}")
        self.path = path
        self.problem = redact_sources(problem)
        self.fix = redact_sources(fix)
        self.code = code
        self.offset = offset

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.problem, self.fix, self.code, self.offset)


class StorageError(DamagedFileError):
    """A service or a command did not deliver a file, which may itself be whole."""


class InternalError(DamagedFileError):
    """dsexplore itself failed while it read a file, which may be whole."""


class OptionError(DsexploreError, ValueError):
    """An argument has a value that cannot work."""


class MissingDependencyError(DsexploreError, ImportError):
    """An optional package is needed and is not installed."""


class NotCheckedError(DsexploreError):
    """A library lacks a private name that dsexplore reads. That says nothing of the user's code or data."""


def one_line(error: BaseException) -> str:
    """Any exception as one line of a message, without its secrets."""
    if isinstance(error, DsexploreError):
        return str(error)
    lines = str(error).strip().splitlines() or [""]
    # torch wraps a worker's exception in its whole traceback, where the cause stands last.
    if "Original Traceback (most recent call last):" in lines:
        return _shown(lines[-1].strip())
    return f"{type(error).__name__}: {_shown(lines[0])}".rstrip(": ")


def _shown(line: str) -> str:
    return redact(line[:REDACTED_CHARACTERS])[:LINE_CHARACTERS]


def safe_cause(error: BaseException) -> BaseException | None:
    """For `raise … from`: the exception, or None where its traceback would print a secret."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return None if any(has_secret(str(each)) for each in chain) else error
