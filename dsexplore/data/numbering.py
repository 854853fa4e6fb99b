"""What the numbers of rows depend on, in a form that a saved report can carry."""

import hashlib
import os
from collections.abc import Iterable

from dsexplore.data.formats.base import ReadOptions
from dsexplore.data.shard import Shard


def numbering_of(shards: Iterable[Shard], options: ReadOptions) -> str:
    """The same for files of the same names and sizes that are read in the same way, wherever they lie."""
    files = [(os.path.basename(shard.path.partition("?")[0]), shard.size_bytes) for shard in shards]
    reading = (options.header, options.skip_rows, options.quoted, options.bad_lines == "skip", options.orient)
    return hashlib.sha256(ascii((files, reading)).encode()).hexdigest()
