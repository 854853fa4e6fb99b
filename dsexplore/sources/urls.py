"""Sources that are not local paths."""

import re
from collections.abc import Mapping
from typing import Any

from dsexplore.errors import SourceError
from dsexplore.sources.files import File
from dsexplore.sources.listing import expand_braces


class NoObjectError(SourceError):
    """A URL names nothing that exists."""


def is_url(pattern: str) -> bool:
    """Whether a source is a `pipe:` command or an fsspec URL."""
    return re.match(r"pipe:|(\w+::)*[A-Za-z][\w+.-]+://", pattern) is not None


def expand_url(pattern: str, options: Mapping[str, Any] | None, must_exist: bool = True) -> list[tuple[File, bool]]:
    """The files of a URL with any braces, each with whether it was named rather than matched."""
    from dsexplore.sources.pipes import PipeFile
    from dsexplore.sources.remote import Storage

    urls = expand_braces(pattern)
    if pattern.startswith("pipe:"):
        return [(file, True) for file in PipeFile.each_of(urls)]
    found = Storage(pattern, options).expand(urls)
    if not found or (must_exist and not any(file.exists for file, _ in found)):
        raise NoObjectError(f"{pattern} matches no object. Check the name, or open its folder to see what is there.")
    return list(found)
