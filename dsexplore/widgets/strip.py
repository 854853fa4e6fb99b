"""The browser's strip of shards, and the glances at their ends that find the damaged ones."""

import os
import time
from collections.abc import Collection, Iterable

from dsexplore.base.units import format_bytes
from dsexplore.data.data import Data
from dsexplore.data.paging import Pager
from dsexplore.integrity.damage import glance
from dsexplore.widgets.base import View

STRIP_SHARDS = 200  # around the current one; more would be thinner than a pixel
GLANCE_SECONDS = 0.5  # on slow storage, the next page goes on where this one stopped
NAMED_SHARDS = 6  # of the damaged ones, under the strip


class Strip:
    """What it finds goes into the pager's `problems`."""

    def __init__(self, pager: Pager) -> None:
        self._pager = pager
        self._glanced = set[int]()
        files = pager.data._layout.files(pager.data.split)
        self._is_remote = bool(files) and not files[0].is_local  # each request takes time, and may cost money

    def glance_around(self, current: int) -> None:
        """Nearest first, for as long as a page may wait."""
        near = [current] if self._is_remote else sorted(self._range(current), key=lambda index: abs(index - current))
        self._glance(self._pager.data, near, GLANCE_SECONDS)

    def glance_at_all(self, own: Data, seconds: float) -> None:
        """From another thread, which has its `own` readers."""
        if not self._is_remote:
            self._glance(own, range(len(own.shards)), seconds)

    def _glance(self, data: Data, indices: Iterable[int], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for index in indices:
            if time.monotonic() > deadline:
                break
            if index not in self._glanced and (finding := glance(data, index)):
                self._pager.problems[index] = f"{finding.message} {finding.fix}"
                if finding.rows_left is not None:
                    self._pager.sound_rows[index] = finding.rows_left
            self._glanced.add(index)

    def _range(self, current: int) -> range:
        count = len(self._pager.data.shards)
        first = max(0, min(current - STRIP_SHARDS // 2, count - STRIP_SHARDS))
        return range(first, min(count, first + STRIP_SHARDS))

    def views(self, first: int, shown: Collection[int]) -> View:
        """The entries of a page that starts in shard `first`, and has rows of those `shown`."""
        damaged = sorted(self._pager.problems)
        return {
            "strip": [{**self._view(index), "current": index in shown} for index in self._range(first)],
            "shard_count": len(self._pager.data.shards),
            "damaged": [self._view(index) for index in damaged[:NAMED_SHARDS]],
            "damaged_count": len(damaged),
        }

    def _view(self, index: int) -> View:
        shard = self._pager.data.shards[index]
        return {
            "index": index,
            "name": os.path.basename(shard.path),
            "size_bytes": shard.size_bytes or 0,
            "size": "" if shard.size_bytes is None else format_bytes(shard.size_bytes),
            "problem": self._pager.problems.get(index, "is empty or absent" if shard.size_bytes == 0 else ""),
        }
