"""The loader tuner's part in making a sample cheaper: the user's wishes, the store's disk, and what is said of it."""

import dataclasses
import os
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import psutil

from dsexplore.base import codes
from dsexplore.base.errors import OptionError
from dsexplore.base.units import listed, parse_bytes
from dsexplore.loader.cheaper.forecast import Forecast
from dsexplore.loader.epochs import EPOCHS, FirstSample
from dsexplore.loader.tuning.result import CHEAPER, INDEX, KEEP
from dsexplore.measure.allowance import budget_bytes
from dsexplore.report.findings import Finding
from dsexplore.search.comparison import CannotCompare
from dsexplore.search.result import Settings, Trial
from dsexplore.search.search import Ladder, Observe

if TYPE_CHECKING:
    from dsexplore.loader.cheaper.survey import Obstacle, Survey

MOST_EPOCHS = 10_000  # each is foreseen by itself
SHOWN_DOUBTS = 3
MOVE_FIX = (
    "Move the decoding, and all else that is the same in every epoch, to lines of its own, before any random call, "
    "counter or logging. Then tune again."
)


@dataclass(frozen=True)
class Wishes:
    """The options of `tune_loader` that bear on it."""

    epochs: int = EPOCHS
    disk_bytes: int | None = None
    fixed: Sequence[object] = ()
    memory_budget: int | str | None = None

    @classmethod
    def checked(
        cls, epochs: int, disk_budget: int | str | None, fixed: object, memory_budget: int | str | None
    ) -> "Wishes":
        if type(epochs) is not int or not 1 <= epochs <= MOST_EPOCHS:
            raise OptionError(f"epochs={epochs!r} cannot work. Give a whole number from 1 to {MOST_EPOCHS:,}.")
        functions = list(fixed) if isinstance(fixed, list | tuple) else [fixed]
        if not all(map(callable, functions)):
            raise OptionError("fixed= takes functions, as in fixed=[imageio.v3.imread], without calling them.")
        if disk_budget is None:
            return cls(epochs, None, functions, memory_budget)
        return cls(epochs, parse_bytes(disk_budget, "disk_budget") if disk_budget else 0, functions, memory_budget)


DEFAULT_WISHES = Wishes()


def is_in_memory(folder: str) -> bool:
    """Whether the files in a folder take memory, as those in /tmp do on many systems."""
    path = os.path.join(os.path.realpath(folder), "")
    mounts = [each for each in psutil.disk_partitions(all=True) if path.startswith(os.path.join(each.mountpoint, ""))]
    innermost = max(reversed(mounts), key=lambda each: len(each.mountpoint), default=None)
    return innermost is not None and innermost.fstype in ("tmpfs", "ramfs")


class Cheapening:
    """Once it has studied a dataset of so many `rows`, it offers the setting `cheaper` where a rewrite may pay."""

    def __init__(self, wishes: Wishes, rows: int) -> None:
        self._wishes = wishes
        self._rows = rows
        self._survey: Survey | None = None
        self._failure = ""
        self._takes_memory = is_in_memory(tempfile.gettempdir())
        self._budget_bytes = wishes.disk_bytes
        if self._budget_bytes is None:
            self._budget_bytes = shutil.disk_usage(tempfile.gettempdir()).free // 2
        if self._takes_memory:  # the other half is for the loader itself
            self._budget_bytes = min(self._budget_bytes, budget_bytes(wishes.memory_budget) // 2)

    @property
    def forecast(self) -> Forecast | None:
        return self._survey.forecast if self._survey else None

    def study(self, observe: Observe, seconds: float) -> FirstSample | None:
        from dsexplore.loader.cheaper.survey import survey

        try:
            self._survey = observe(survey, search_seconds=seconds, disk_bytes=self._budget_bytes)
        except CannotCompare as error:
            self._failure = str(error)
        return self._survey.first if self._survey else None

    def ladders(self, best: Settings) -> Iterable[Ladder]:
        if self._survey and (self._survey.indexing or self._survey.rewrite):
            yield [{**best, CHEAPER: INDEX if self._survey.indexing else KEEP}]

    def recipes(self, loader_recipe: str) -> dict[str, str]:
        from dsexplore.loader.cheaper.exporting import rendered_with

        assert self._survey
        disk_bytes = self._budget_bytes if self._takes_memory else self._wishes.disk_bytes
        return rendered_with(self._survey, loader_recipe, self._rows, disk_bytes)

    def judged(self, trial: Trial) -> Trial:
        if trial.settings.get(CHEAPER) != KEEP or not self.forecast or not self._takes_memory:
            return trial
        stored_bytes = min(self.forecast.disk_bytes, self.forecast.budget_bytes)
        return dataclasses.replace(trial, peak_bytes=trial.peak_bytes + stored_bytes)

    def details(self, best: Trial) -> dict[str, object]:
        """Fields of the result."""
        details: dict[str, object] = {"epochs": self._wishes.epochs, "disk_budget_bytes": self._budget_bytes}
        if best.settings.get(CHEAPER) == KEEP and self._survey and self._survey.rewrite and self.forecast:
            details["disk_bytes"] = self.forecast.disk_bytes
            details["kept"] = tuple("\n".join(site.lines) for site in self._survey.rewrite.sites)
            details["store_takes_memory"] = self._takes_memory
        return details

    def findings(self) -> list[Finding]:
        if self._failure:
            message = f"Whether a sample can be made cheaper is not known, as that search gave: {self._failure}."
            return [Finding.of(codes.NOT_KEPT, message, "If the time ran out, pass a larger seconds=.")]
        return [_finding(self._survey.obstacle)] if self._survey and self._survey.obstacle else []


def _finding(obstacle: "Obstacle") -> Finding:
    reasons = "; ".join(f"{each.reason} ({each.line.place})" for each in obstacle.doubts[:SHOWN_DOUBTS])
    if obstacle.gain is None:
        return Finding.of(codes.NOT_KEPT, f"No part of a sample is kept: {reasons}.", MOVE_FIX)
    message = f"A part of each sample is not kept: {reasons}. Keeping it made a sample {obstacle.gain:.1f}× as fast."
    names = listed(dict.fromkeys(str(each.function) for each in obstacle.doubts))
    fix = f"If the same arguments always give the same result, with no draw, tune again with fixed=[{names}]."
    return Finding.of(codes.NOT_KEPT, message, fix)
