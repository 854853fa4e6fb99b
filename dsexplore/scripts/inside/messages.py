"""What the script's processes tell the one that watches them: seldom by a channel, and at each batch on a board."""

import functools
import struct
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from dsexplore.base import codes
from dsexplore.base.errors import one_line
from dsexplore.loader.profiling.cores import Usage
from dsexplore.loader.structure import Hoard
from dsexplore.measure.channel import Channel, read_numbers
from dsexplore.report.findings import Finding
from dsexplore.scripts.inside.sites import Site


class Key(NamedTuple):
    """One loader of one process."""

    name: str
    rank: int
    pid: int


class Began(NamedTuple):
    """A process has imported torch."""

    pid: int


class Described(NamedTuple):
    """A loader starts its first epoch. `board` is the name of the file that has its figures."""

    key: Key
    board: str
    site: Site
    dataset: str
    settings: dict[str, object]
    epoch_batches: int | None
    is_in_thread: bool  # and so its waits are not those of the training loop
    could_keep_workers: bool
    filling_batches: int
    forks: bool
    hoard: Hoard | None


class Started(NamedTuple):
    """An epoch has given its first batch, after a wait of `seconds`."""

    key: Key
    epoch: int
    seconds: float
    workers: list[int]


class Used(NamedTuple):
    """The use of the cores, and the `programs` that samples started so many times while so many batches came."""

    key: Key
    usage: Usage
    programs: list[str]
    starts: int
    batches: int


class Studied(NamedTuple):
    """The steps of a sample, as rows of the run's table, from so many looks at the stack."""

    key: Key
    looks: int
    steps: list[dict[str, object]]


class Noted(NamedTuple):
    key: Key
    finding: Finding


Message = Began | Described | Started | Used | Studied | Noted


class Figure(IntEnum):
    """The places on a loader's board. An interval runs from one batch to the next, so it has a step and a wait."""

    BATCHES = 0
    EPOCHS = 1
    INTERVALS = 2
    INTERVAL_SECONDS = 3
    INTERVAL_SQUARES = 4
    WAIT_SECONDS = 5
    RANK_SECONDS = 6  # this loader's part of the rank's time, in which no moment counts twice
    RANK_WAIT_SECONDS = 7
    DELAY_SECONDS = 8  # that the loop has lost in line for a core
    LAST_TIME = 9  # from here on they are states, which cannot be added up
    EPOCH_BATCHES = 10
    BATCH_BYTES = 11
    HAS_TENSORS = 12
    READY_BATCHES = 13
    HELD_BYTES = 14
    MAIN_HELD_BYTES = 15
    GAP_BYTES = 16
    STOP_AT = 17  # the watcher writes this one: the script is to exit once it has had so many batches


def read_figures(board: Path) -> tuple[float, ...]:
    return read_numbers(board, "d", len(Figure))


def write_stop(board: Path, batches: int) -> None:
    with suppress(OSError), board.open("r+b") as file:
        file.seek(struct.calcsize("d") * Figure.STOP_AT)
        file.write(struct.pack("d", batches))


def channel(folder: Path) -> Channel[Message]:
    return Channel(folder, "script")


_own_channel = functools.cache(channel)


def tell(folder: Path, message: Message) -> None:
    """A job goes on when the disk is full, or when its watcher has gone."""
    with suppress(OSError):
        _own_channel(folder).send(message)


def not_checked(what: str, error: Exception) -> Finding:
    """The rest of the run stands, so this is no error."""
    return Finding.of(codes.NOT_CHECKED, what, f"dsexplore itself failed: {one_line(error)}", severity="info")
