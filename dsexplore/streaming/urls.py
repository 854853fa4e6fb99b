"""Other spellings of the URLs of shards: without their `pipe:` command, and as brace patterns."""

import importlib.util
import os
import re
import shlex
import string
from collections.abc import Mapping
from itertools import takewhile
from typing import Any, NamedTuple, TypeAlias

from dsexplore.storage import s3

StorageOptions: TypeAlias = Mapping[str, Any]  # of fsspec

COPY_COMMAND = re.compile(
    r"pipe:\s*(?:s3cmd(?P<s3cmd>(?:\s+(?:-q|--quiet|--force|get|-c\s+\S+|--config[= ]\S+))+)|aws\s+s3\s+cp)"
    r"\s+(?P<url>s3://\S+)\s+-\s*"
)


class DirectUrl(NamedTuple):
    url: str
    options: StorageOptions


def direct_url(command: str) -> DirectUrl | None:
    """The object that a plain `s3cmd get` or `aws s3 cp` writes to its output, with the options to read it."""
    match = COPY_COMMAND.fullmatch(command)
    if not match or not importlib.util.find_spec("s3fs"):
        return None
    if not match["s3cmd"]:
        return DirectUrl(match["url"], {})
    config = re.search(r"(?:-c\s+|--config[= ])(\S+)", match["s3cmd"])
    return DirectUrl(match["url"], s3.s3cmd_options(shlex.split(config[1])[0] if config else None))


def as_patterns(urls: list[str]) -> list[str]:
    """One brace range where that names just these URLs, and else each with its own braces escaped."""
    before = os.path.commonprefix([urls[0], urls[-1]]).rstrip(string.digits)  # noqa: RUF071
    first = "".join(takewhile(str.isdecimal, urls[0][len(before) :]))
    after = urls[0][len(before) + len(first) :]
    numbers = [f"{int(first or 0) + at:0{len(first)}}" for at in range(len(urls))]
    if len(urls) > 1 and urls == [before + number + after for number in numbers]:
        return [f"{_escaped(before)}{{{numbers[0]}..{numbers[-1]}}}{_escaped(after)}"]
    return [_escaped(url) for url in urls]


def _escaped(text: str) -> str:
    return re.sub(r"([{}\\])", r"\\\1", text)
