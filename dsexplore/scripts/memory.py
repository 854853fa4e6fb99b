"""The memory of a job's processes, read from outside. So it costs the loop nothing, and is seen up to a kill."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from dsexplore.loader.recording import MEMORY_COLUMNS
from dsexplore.measure.meter import MemoryMeter, Reading
from dsexplore.scripts.tables import OTHER_PROCESSES
from dsexplore.scripts.thinning import Thinned

EXACT_REST_FACTOR = 200  # an exact reading holds up the page faults of the process that is read
MOST_WORKER_ROWS = 2000  # in a record, which is written again and again


@dataclass(eq=False)
class Member:
    """A process with all below it, but for other members. Its rank is known only once it iterates a loader."""

    rank: int = OTHER_PROCESSES
    workers: dict[str, list[int]] = field(default_factory=dict)  # the process ids of each loader's


class Held(NamedTuple):
    """What a member holds at one moment. By process id: what each worker adds, and its size with what it shares."""

    reading: Reading
    added: dict[int, int]
    resident: dict[int, int]


class _Worker(NamedTuple):
    member: Member
    loader: str
    number: int
    size_bytes: int


class _Moment(NamedTuple):
    seconds: float
    readings: dict[Member, Reading]
    workers: list[_Worker]

    @property
    def memory_bytes(self) -> int:
        return sum(reading.memory_bytes for reading in self.readings.values())


class _Meter(MemoryMeter):
    def __init__(self, pid: int, members: dict[int, Member]) -> None:
        super().__init__(pid)
        self.rest_factor = EXACT_REST_FACTOR
        self._members = members

    def _list(self) -> list[int]:
        """Under Lightning the first rank starts the others."""
        below = super()._list()
        others = [pid for pid in below if pid in self._members]
        theirs = {*others, *(pid for other in others for pid in self.probe.children(other))}
        return [pid for pid in below if pid not in theirs]

    def read(self) -> Held | None:
        """None once the process has ended."""
        if not self.sample():
            return None
        held = Held(self.readings(1)[0], self.worker_sizes(), self._samples[-1].workers)
        self.forget()
        return held


class JobMemory:
    """`peaks` and `lasts` are by rank."""

    def __init__(self) -> None:
        self.members: dict[int, Member] = {}
        self.meters: dict[int, _Meter] = {}
        self.peaks: dict[int, int] = {}
        self.lasts: dict[int, int] = {}
        self._moments = Thinned[_Moment](lambda moment: moment.memory_bytes)

    def member(self, pid: int) -> Member:
        if pid not in self.members:
            self.members[pid] = Member()
            self.meters[pid] = _Meter(pid, self.members)
        return self.members[pid]

    def remove(self, pid: int) -> None:
        del self.members[pid]
        self.meters.pop(pid).__exit__()

    def sample(self, seconds: float) -> dict[int, Held | None]:
        """By process id."""
        sampled = {pid: meter.read() for pid, meter in self.meters.items()}
        alive = {self.members[pid]: held for pid, held in sampled.items() if held}
        workers = [
            _Worker(member, loader, number, held.added[pid])
            for member, held in alive.items()
            for loader, pids in member.workers.items()
            for number, pid in enumerate(pids)
            if pid in held.added
        ]
        if alive:
            moment = _Moment(seconds, {member: held.reading for member, held in alive.items()}, workers)
            self._moments.add(moment)
            for rank, sizes in _by_rank(moment).items():
                self.lasts[rank] = sizes["memory_bytes"]
                self.peaks[rank] = max(self.lasts[rank], self.peaks.get(rank, 0))
        return sampled

    def rows(self) -> Iterator[dict[str, object]]:
        for moment in self._moments.points():
            for rank, sizes in sorted(_by_rank(moment).items()):
                yield {"seconds": moment.seconds, "rank": rank, **sizes}

    def worker_rows(self) -> Iterator[dict[str, object]]:
        moments = [moment for moment in self._moments.points() if moment.workers]
        stride = math.ceil(sum(len(moment.workers) for moment in moments) / MOST_WORKER_ROWS) or 1
        for moment in reversed(moments[::-stride]):
            for member, loader, number, size_bytes in moment.workers:
                whose = {"rank": member.rank, "loader": loader, "worker": number}
                yield {"seconds": moment.seconds, **whose, "memory_bytes": size_bytes}


def _by_rank(moment: _Moment) -> dict[int, dict[str, int]]:
    ranks: dict[int, dict[str, int]] = {}
    for member, reading in moment.readings.items():
        sizes = ranks.setdefault(member.rank, dict.fromkeys(MEMORY_COLUMNS, 0))
        for name in MEMORY_COLUMNS:
            sizes[name] += getattr(reading, name)
    return ranks
