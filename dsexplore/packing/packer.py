"""What a format of shards has to do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dsexplore.packing.classes import Classes
from dsexplore.packing.sources import Source
from dsexplore.packing.spool import Chunk, Integers, Spool
from dsexplore.packing.writing import Encode


class Sample(NamedTuple):
    """The first rows that will be written, and the sum of their sizes."""

    table: pa.Table
    size_bytes: int


class Packer(ABC):
    """It sees every row of every split before the first shard is written."""

    recipe: str

    def __init__(self, classes: Classes) -> None:
        self.classes = classes

    @abstractmethod
    def chunks(self, source: Source) -> Iterator[Chunk]:
        """The rows of a split, in the form in which they wait."""

    @abstractmethod
    def encoder(self) -> Encode:
        """What writes a shard from its tables. It has to be pickled for a worker."""

    @abstractmethod
    def room(self, shard_bytes: int, sample: Callable[[float], Sample]) -> float:
        """How much of the rows' sizes fits into a shard, going by samples of a size that it asks for."""

    @abstractmethod
    def ready(self, piece: pa.Table) -> pa.Table:
        """Rows from the spool, with what could be settled only once all were seen."""

    @abstractmethod
    def settings(self) -> dict[str, object]:
        """Those of its recipe."""

    def notes(self) -> Sequence[str]:
        """What a reader of the shards should know."""
        return ()

    def table(self, spool: Spool, slots: Integers) -> pa.Table:
        """The rows in these slots, in this order."""
        rising = np.sort(slots)
        rows = pa.concat_tables(map(self.ready, spool.pieces(rising)))
        return rows.take(np.searchsorted(rising, slots))
