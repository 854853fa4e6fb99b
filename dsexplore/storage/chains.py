"""The two meanings of `::` in a source: webdataset's list of shards, and fsspec's chain of file systems."""

import os
import re
from typing import NamedTuple

from dsexplore.base.secrets import redact

WEB = ("http://", "https://")
# How a list can start. No such file system lies on top of another, as the first of a chain does.
LIST_START = re.compile(r"pipe:|(file|https?|s?ftp|s3a?|gs|hf)://|(?!\w+(://|::))")
LIST_JOINT = re.compile(r"::(?=pipe:|\w+://)|(?<=\.tar)::|(?<=\.tgz)::|(?<=\.gz)::")
CHAIN = re.compile(r"(?P<caches>(?:\w+::)*)(?P<own>.*?)(?:::(?P<archive>.*))?", re.DOTALL)


def split_list(source: str) -> list[str]:
    """The entries of a.tar::b.tar. Any other source is its own only entry."""
    if "::" not in source or not LIST_START.match(source) or os.path.lexists(source):
        return [source]
    return LIST_JOINT.split(source)


class Chain(NamedTuple):
    """simplecache::zip://a.csv::b.zip has the caches simplecache::, its own URL zip://a.csv and the archive b.zip."""

    caches: str
    own: str
    archive: str

    @classmethod
    def of(cls, url: str) -> "Chain":
        parts = CHAIN.fullmatch(url)
        assert parts is not None
        if parts["own"].startswith(WEB):  # whose query may hold anything
            return cls(parts["caches"], url.removeprefix(parts["caches"]), "")
        return cls(*parts.groups(""))

    @property
    def is_web(self) -> bool:
        return self.own.startswith(WEB)

    def at(self, own: str) -> "Chain":
        """Another file that is reached in the same way."""
        return self._replace(own=own)

    @property
    def url(self) -> str:
        return self.caches + self.own + (f"::{self.archive}" if self.archive else "")

    @property
    def shown(self) -> str:
        """With no secret, and the file's own name last, as that tells its format and its split: zip://b.zip!/a.csv."""
        if not self.archive:
            return self.caches + redact(self.own)
        scheme, _, member = self.own.partition("://")
        return f"{self.caches}{scheme}://{redact(self.archive)}!/{member}"

    def from_shown(self, path: str) -> str:
        """The URL of a file beside this one."""
        if not self.archive:
            return path
        top = self.at(self.own.partition("://")[0] + "://")
        return self.at(top.own + path.removeprefix(top.shown)).url
