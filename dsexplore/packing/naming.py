"""From a destination such as "out/train-%04d.tar" to the name of each shard of each split."""

import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dsexplore.base.errors import OptionError
from dsexplore.data.splits import WORD
from dsexplore.storage.urls import is_url

FORMATS = ("tar", "parquet")
NUMBER = re.compile(r"%(?:0(\d))?d")
SPLIT = "{split}"
USUAL_NAME = "{split}-%05d.tar"  # in a destination that is only a folder
ONLY_SPLIT = "train"  # as `datasets` calls the rows of a source without splits
EXAMPLE = '"out/train-%04d.tar" or "out/train-%04d.parquet"'


class Series(NamedTuple):
    """The names of one split's shards, below the folder of the manifest."""

    before: str
    digits: int
    after: str

    def name(self, number: int) -> str:
        return f"{self.before}{number:0{self.digits}}{self.after}"

    def has(self, name: str) -> bool:
        return re.fullmatch(rf"{re.escape(self.before)}\d+{re.escape(self.after)}", name) is not None

    @property
    def template(self) -> str:
        """For `%` with a number."""
        return f"{self.before.replace('%', '%%')}%0{self.digits}d{self.after.replace('%', '%%')}"

    def braces(self, count: int) -> str:
        """The first `count` names, as webdataset and the shell read them."""
        if count == 1:
            return self.name(0)
        return f"{self.before}{{{0:0{self.digits}}..{count - 1:0{self.digits}}}}{self.after}"


@dataclass(frozen=True)
class Names:
    """`folder` is a URL or an absolute path."""

    format: str
    folder: str
    by_split: dict[str, Series]


def names_of(destination: str | os.PathLike[str], splits: Sequence[str]) -> Names:
    """Raises `OptionError` for a destination that cannot name shards."""
    if not isinstance(destination, str | os.PathLike):
        raise OptionError(f"The destination is a {type(destination).__name__}. Give a name such as {EXAMPLE}.")
    typed = os.fspath(destination)
    folder, _, name = _pattern(typed).rpartition("/")
    extension = name.rpartition(".")[2]
    if extension not in FORMATS or len(NUMBER.findall(name)) != 1:
        raise OptionError(
            f"{typed} cannot name shards. Give a name with one place for the number that ends in .tar or .parquet, "
            f"such as {EXAMPLE}."
        )
    if len(splits) > 1 and SPLIT not in folder + name:
        name = _with_split(name, splits)
    below = [name]
    while len(splits) > 1 and SPLIT in folder:
        folder, _, last = folder.rpartition("/")
        below.insert(0, last)
    by_split = {split: _series("/".join(below).replace(SPLIT, _safe(split))) for split in splits}
    if len(set(by_split.values())) < len(splits):
        raise OptionError(f"The splits {', '.join(splits)} would share file names. Rename them, or pack each alone.")
    return Names(extension, folder.replace(SPLIT, _safe(splits[0])) or "/", by_split)


def _pattern(typed: str) -> str:
    """With forward slashes and a file's name, and the same in any working directory."""
    if typed.startswith(("pipe:", "http://", "https://")) or "::" in typed.partition("://")[0]:
        raise OptionError(
            f"{typed} cannot take shards, as each has to be listed and to appear whole. "
            'Give a folder, or a URL such as "s3://bucket/train-%04d.tar".'
        )
    path = typed.removeprefix("file://")
    if not is_url(path):
        path = os.path.abspath(os.path.expanduser(path)).replace(os.sep, "/")
    is_folder = typed.endswith(("/", os.sep)) or os.path.isdir(path) or not re.search("[.%]", posixpath.basename(path))
    return f"{path.rstrip('/')}/{USUAL_NAME}" if is_folder else path


def split_in(name: str, splits: Sequence[str]) -> re.Match[str] | None:
    """Where one of these stands in a file's name, as a word of its own."""
    return re.search(rf"(?<![^-._ ])(?:{'|'.join(map(re.escape, splits))})(?=[-._ %])", name)


def _with_split(name: str, splits: Sequence[str]) -> str:
    """In train-%04d.tar, each split takes the place of "train". Another name gets the split in front."""
    match = split_in(name, splits) or WORD.search(name)
    if match:
        return name[: match.start()] + SPLIT + name[match.end() :]
    return f"{SPLIT}-{name}"


def _safe(split: str) -> str:
    """The name of a split comes from the data, and must not lead out of the folder."""
    return re.sub(r"[^\w.-]|^\.", "_", split)


def _series(pattern: str) -> Series:
    *_, number = NUMBER.finditer(pattern)
    return Series(pattern[: number.start()], int(number[1] or 1), pattern[number.end() :])
