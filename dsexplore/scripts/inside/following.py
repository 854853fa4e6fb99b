"""Wraps torch's DataLoader in a process of the script."""

import gc
import multiprocessing
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from torch.utils import data

from dsexplore.base.aliases import Batch, Loader
from dsexplore.loader._internals import iterator_and_fetcher_types
from dsexplore.measure.patches import Method, Patches
from dsexplore.scripts.inside.halting import Halt
from dsexplore.scripts.inside.hook import WISH_FILE
from dsexplore.scripts.inside.messages import Began, tell
from dsexplore.scripts.inside.recorder import Recorder
from dsexplore.scripts.inside.sites import note_site
from dsexplore.scripts.inside.study import studied


def follow_loaders(folder: Path, patches: Patches) -> None:
    """From now on, in this process and those that it forks."""
    is_tuning = (folder / WISH_FILE).exists()
    followers: dict[int, Halt | Recorder] = {}  # a fork keeps its parent's, as it must not free their CUDA events

    def follower() -> Halt | Recorder:
        if os.getpid() not in followers:
            followers[os.getpid()] = Halt(folder, patches) if is_tuning else Recorder(folder)
        return followers[os.getpid()]

    def around_iter(start: Method) -> Method:
        def started(loader: Loader) -> Iterator[Batch]:
            return start(loader) if data.get_worker_info() else follower().start(loader, start)

        return started

    def around_next(take: Method) -> Method:
        return lambda iterator: follower().take(iterator, take)

    def follow_stateful(module: ModuleType) -> None:
        """It calls neither method of its base class."""
        patches.wrap(module.StatefulDataLoader, "__init__", _around_init)
        patches.wrap(module.StatefulDataLoader, "__iter__", around_iter)

    iterator_type, *fetcher_types = iterator_and_fetcher_types()
    patches.wrap(data.DataLoader, "__init__", _around_init)
    patches.wrap(data.DataLoader, "__iter__", around_iter)
    patches.wrap(iterator_type, "__next__", around_next)
    for fetcher_type in fetcher_types:
        patches.wrap(fetcher_type, "fetch", studied)
    patches.when_imported("torchdata.stateful_dataloader", follow_stateful)
    if not _is_of_multiprocessing():  # which may be a worker, and is told of once it turns out to be a rank
        tell(folder, Began(os.getpid()))
        gc.collect()  # our imports have brought a full collection near, which would else fall into the loop


def _around_init(build: Method) -> Method:
    def built(loader: Loader, *arguments: object, **options: object) -> None:
        build(loader, *arguments, **options)
        with suppress(Exception):  # it is asked for again at the first iteration, where a failure is told
            note_site(loader)

    return built


def _is_of_multiprocessing() -> bool:
    """Also while it still imports the main module, and does not yet know its parent."""
    is_started_so = any("from multiprocessing." in word for word in sys.orig_argv)
    return is_started_so or multiprocessing.parent_process() is not None
