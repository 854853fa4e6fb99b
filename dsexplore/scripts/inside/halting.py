"""Holds a script at a loader's first iteration, and tunes that loader in the script's own process."""

import os
import pickle
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from dsexplore.base.aliases import Batch, Loader
from dsexplore.base.errors import one_line
from dsexplore.measure.channel import Channel
from dsexplore.measure.patches import Method, Patches
from dsexplore.scripts.inside.hook import FOLDER_VARIABLE, WISH_FILE
from dsexplore.scripts.inside.sites import ATTRIBUTE, Names, Site, site_of

if TYPE_CHECKING:
    from dsexplore.search.result import Tuning

CLAIM_FILE = "claim"  # the rank that makes it does the tuning
POLL_SECONDS = 0.2


class Wish(NamedTuple):
    """The name of the loader, or None for the first, and the options of `tune_loader`."""

    loader: str | None
    options: dict[str, Any]


class Passed(NamedTuple):
    """Another loader was iterated."""

    name: str


class Tuned(NamedTuple):
    """Without a `tuning`, `problem` says why there is none."""

    name: str
    site: Site
    tuning: "Tuning | None"
    problem: str = ""


def answers(folder: Path) -> Channel[Passed | Tuned]:
    return Channel(folder, "answer")


class Halt:
    def __init__(self, folder: Path, patches: Patches) -> None:
        self._folder = folder
        self._patches = patches
        self._wish: Wish = pickle.loads((folder / WISH_FILE).read_bytes())
        self._names = Names()
        self._passed = set[str]()
        self._answers = answers(folder)

    def take(self, iterator: object, take: Method) -> Batch:
        return take(iterator)

    def start(self, loader: Loader, start: Method) -> Iterator[Batch]:
        name = self._names.of(loader)
        if name and self._wish.loader in (None, name):
            self._halt(name, loader)
        if name and name not in self._passed:
            self._passed.add(name)
            self._answers.send(Passed(name))
        return start(loader)

    def _halt(self, name: str, loader: Loader) -> NoReturn:
        """It never returns to the script, whose `finally` might save an untrained model over a checkpoint."""
        try:
            for stream in (sys.stdout, sys.stderr):
                stream.flush()
            with suppress(FileExistsError):
                (self._folder / CLAIM_FILE).touch(exist_ok=False)
                self._answers.send(self._tune(name, loader))
            while self._folder.exists():
                with suppress(KeyboardInterrupt):
                    time.sleep(POLL_SECONDS)
        finally:
            os._exit(1)

    def _tune(self, name: str, loader: Loader) -> Tuned:
        site = site_of(loader)
        del loader.__dict__[ATTRIBUTE]
        self._patches.undo()
        os.environ.pop(FOLDER_VARIABLE, None)  # so that the trials are not followed
        try:
            from dsexplore.loader.tuning.tuner import tune_loader

            return Tuned(name, site, tune_loader(loader, **self._wish.options))
        except (Exception, KeyboardInterrupt) as error:
            return Tuned(name, site, None, one_line(error))
