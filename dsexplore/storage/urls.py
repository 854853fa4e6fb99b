"""Sources that are not local paths."""

import dataclasses
import re
from collections import defaultdict

from dsexplore.base.errors import SourceError
from dsexplore.storage.files import File, StorageOptions
from dsexplore.storage.listing import expand_braces


class NoObjectError(SourceError):
    """A URL names nothing that exists."""


def is_url(pattern: str) -> bool:
    """Whether a source is a `pipe:` command or an fsspec URL."""
    return re.match(r"pipe:|(\w+::)*[A-Za-z][\w+.-]+://", pattern) is not None


def expand_url(pattern: str, options: StorageOptions | None, must_exist: bool = True) -> list[tuple[File, bool]]:
    """The files of a URL with any braces, each with whether it was named rather than matched."""
    from dsexplore.storage.pipes import PipeFile
    from dsexplore.storage.remote import Storage

    urls = expand_braces(pattern)
    if pattern.startswith("pipe:"):
        return [(PipeFile.of(url), True) for url in urls]
    found = Storage(pattern, options).expand(urls)
    if not found or (must_exist and not any(file.exists for file, _ in found)):
        raise NoObjectError(f"{pattern} matches no object. Check the name, or open its folder to see what is there.")
    return list(found)


def told_apart(found: list[tuple[File, bool]]) -> list[tuple[File, bool]]:
    """Files whose URLs differ only in what is hidden get a number, as a path has to name one file."""
    urls = defaultdict[str, dict[str, int]](dict)
    for file, _ in found:
        numbers = urls[file.path]
        numbers.setdefault(getattr(file, "url", ""), len(numbers))

    def numbered(file: File) -> File:
        if len(urls[file.path]) == 1:
            return file
        number = urls[file.path][getattr(file, "url", "")]
        return dataclasses.replace(file, path=re.sub("^pipe:|://", rf"\g<0>[{number}] ", file.path, count=1))

    return [(numbered(file), is_named) for file, is_named in found]
