"""Other spellings of the URLs of shards: without their `pipe:` command, and as brace patterns."""

import importlib.util
import os
import re
import shlex
from functools import partial
from typing import Any

from dsexplore.storage import s3


def direct_url(command: str) -> tuple[str, dict[str, Any]] | None:
    """The object that a plain `s3cmd get` or `aws s3 cp` writes to its output, with the options to read it."""
    match = re.fullmatch(
        r"pipe:\s*(?:s3cmd((?:\s+(?:-q|--quiet|--force|get|-c\s+\S+|--config[= ]\S+))+)|aws\s+s3\s+cp)\s+(s3://\S+)\s+-\s*",
        command,
    )
    if not match or not importlib.util.find_spec("s3fs"):
        return None
    config = re.search(r"(?:-c\s+|--config[= ])(\S+)", match[1] or "")
    return match[2], s3.s3cmd_options(config and shlex.split(config[1])[0]) if match[1] else {}


def as_patterns(urls: list[str]) -> list[str]:
    """One brace range where that names just these URLs, and else each with its own braces escaped."""
    before = os.path.commonprefix([urls[0], urls[-1]]).rstrip("0123456789")  # noqa: RUF071
    first, after = re.match(r"(\d*)(.*)", urls[0][len(before) :], re.DOTALL).groups()  # type: ignore[union-attr]
    escape = partial(re.sub, r"([{}\\])", r"\\\1")
    numbers = [f"{int(first or 0) + at:0{len(first)}}" for at in range(len(urls))]
    if len(urls) > 1 and urls == [before + number + after for number in numbers]:
        return [f"{escape(before)}{{{numbers[0]}..{numbers[-1]}}}{escape(after)}"]
    return [escape(url) for url in urls]
