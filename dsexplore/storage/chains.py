"""fsspec's chain of file systems, which is one meaning of `::` in a source. `recipes/shard_lists.py` has the other."""

import re
from typing import NamedTuple

from dsexplore.base.secrets import redact

WEB = ("http://", "https://")
CHAIN = re.compile(r"(?P<caches>(?:\w+::)*)(?P<own>.*?)(?:::(?P<archive>.*))?", re.DOTALL)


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
