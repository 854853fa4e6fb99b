"""In a run: plays a training loop's part for a copy of a loader, and looks at what its workers inherit."""

import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil
import torch

from dsexplore.base.aliases import Loader
from dsexplore.base.usercode import is_user_module
from dsexplore.loader._internals import rank_share
from dsexplore.loader.epochs import SLOW_START_SECONDS, FirstSample
from dsexplore.loader.structure import epoch_holders, orderers, parts, torch_loader
from dsexplore.measure import gate


def start_epoch(loader: Loader, number: int) -> None:
    """Tell the number of the epoch to each part that has a place for it."""
    for holder, attribute in epoch_holders(loader):
        if attribute == "set_epoch":
            with suppress(TypeError):  # it wants more than the number, which only the user's loop can give
                holder.set_epoch(number)
        elif number:  # from wherever the user starts to count
            holder.__dict__[attribute] += 1


def become_rank(loader: Loader, rank: int, world_size: int) -> None:
    """Answer as this rank would, by the variables of torchrun and by torch.distributed, with no group to join."""
    if world_size == 1:
        return
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(world_size))
    answers = {"is_initialized": True, "get_rank": rank, "get_world_size": world_size}
    for name, answer in answers.items():
        setattr(torch.distributed, name, lambda *_, answer=answer, **__: answer)
    for part in parts(loader):
        if share := rank_share(part):
            share.rank = rank
            share.world_size = world_size
    for sampler in orderers(loader):
        if getattr(sampler, "num_replicas", None) == world_size and "rank" in vars(sampler):
            sampler.rank = rank


def keep_to_cores(cores: Sequence[int]) -> None:
    """Leave the other cores to the other ranks, as training will have to. With none named, all stay in use."""
    if cores:
        os.sched_setaffinity(0, cores)


def first_sample(loader: Loader) -> FirstSample:
    """Make a sample of a dataset with an index in this process, so that later ones find everything ready."""
    inner = torch_loader(loader)
    before = set(sys.modules)
    times: list[float] = []
    with suppress(Exception):  # which the run will meet too, and report
        index = next(iter(inner.batch_sampler))[0] if inner.batch_sampler else next(iter(inner.sampler))
        while not times or (len(times) == 1 and times[0] > SLOW_START_SECONDS):
            began = time.perf_counter()
            gate.own().call(inner.dataset.__getitem__, index)
            times.append(time.perf_counter() - began)
    if len(times) < 2 or times[0] - times[1] < SLOW_START_SECONDS:
        return FirstSample()
    libraries = [name for name in list(sys.modules) if name not in before and not is_user_module(name)]
    return FirstSample(times[0] - times[1], tuple(libraries))


class _OpenFile(NamedTuple):
    path: str
    position: int


class FilePositions:
    """Tells which open files are read through their position, which forked workers would share."""

    def __init__(self) -> None:
        self.moved: set[str] = set()
        self._known: dict[int, _OpenFile] = {}  # by descriptor

    def add_open_files(self) -> None:
        for file in psutil.Process().open_files():
            mode = getattr(file, "mode", "r")  # only Linux tells it
            if mode in ("r", "r+") and file.fd not in self._known:
                with suppress(OSError):
                    position = os.lseek(file.fd, 0, os.SEEK_CUR)
                    # One byte beyond the end reads the same, and what reads to the end cannot leave it there.
                    if mode == "r" and position == os.fstat(file.fd).st_size:
                        position = os.lseek(file.fd, 1, os.SEEK_CUR)
                    self._known[file.fd] = _OpenFile(file.path, position)

    def look(self) -> bool:
        """Whether a further file has moved."""
        count = len(self.moved)
        for descriptor, (path, position) in self._known.items():
            with suppress(OSError):
                if os.lseek(descriptor, 0, os.SEEK_CUR) != position:
                    self.moved.add(path)
        return len(self.moved) > count
