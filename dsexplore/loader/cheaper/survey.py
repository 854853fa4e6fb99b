"""In a child: finds the rewrite of a sample that pays best, and what stands in the way of a better one."""

import dataclasses
import inspect
import itertools
import random
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean
from typing import Any

import torch

from dsexplore.base.aliases import Dataset, Loader
from dsexplore.base.secrets import redact
from dsexplore.base.units import GIB, KIB
from dsexplore.loader._internals import Index, pose_as_first_worker
from dsexplore.loader.cheaper.forecast import Forecast, Reach, Results, keys_behind
from dsexplore.loader.cheaper.indexing import indexed_at_once
from dsexplore.loader.cheaper.probing import Probe
from dsexplore.loader.cheaper.rewriting import Rewrite, Rewriter
from dsexplore.loader.cheaper.values import Doubt
from dsexplore.loader.copying import unpacked
from dsexplore.loader.epochs import FirstSample
from dsexplore.loader.fetching import reads_batches
from dsexplore.loader.probes import first_sample, start_epoch
from dsexplore.loader.structure import rank_count, torch_loader
from dsexplore.measure import gate
from dsexplore.search.aliases import Payload

MOST_FEWER_STEPS = 4
DISK_BYTES_PER_SECOND = 2 * GIB  # at which a larger result is weighed against the time that it saves
SMALL_ROW_BYTES = 64 * KIB  # below which no smaller result is looked for
LEAST_GAIN = 1.15  # of a sample, below which no trial would show it
LEAST_SAMPLE_SECONDS = 50e-6  # a result is not found in less
TOLD_GAIN = 1.5  # from which the user is told of what is not kept
TOLD_SAMPLE_SECONDS = 0.001
MOST_SAMPLED = 200_000  # indices of an epoch, that are drawn from the sampler
MOST_KEY_ROWS = 20_000
TRIED_ROWS = 12  # of each rewrite
SIZED_ROWS = 256  # and of the best
# Shares of the search's time.
TRIAL_SHARE = 1 / 250
SIZING_SHARE = 1 / 40
KEYS_SHARE = 1 / 80


@dataclass(frozen=True)
class Obstacle:
    """Why more is not kept. `gain` is what a sample would gain if the calls in `doubts` were fixed."""

    doubts: Sequence[Doubt]
    gain: float | None = None


@dataclass(frozen=True)
class Survey:
    """Either `indexing` has the text of `_rewritten` for whole batches, or `rewrite` keeps results, or neither."""

    indexing: str | None = None
    rewrite: Rewrite | None = None
    forecast: Forecast | None = None
    obstacle: Obstacle | None = None
    first: FirstSample | None = None


def survey(payload: Payload, search_seconds: float, disk_bytes: int) -> Survey:
    """It takes about a tenth of the search's time."""
    loader = unpacked(payload)
    inner = torch_loader(loader)
    dataset = inner.dataset
    has_slots = any(vars(kind).get("__slots__") for kind in type(dataset).__mro__)
    if has_slots or not hasattr(dataset, "__dict__") or isinstance(dataset, list | tuple | dict | torch.Tensor):
        return Survey()
    if inner.num_workers and inner.worker_init_fn is not None:
        pose_as_first_worker(dataset, inner.num_workers)
        inner.worker_init_fn(0)
    rows, reach = _rows(loader)
    first = first_sample(loader)  # which imports and opens what it needs
    return dataclasses.replace(_survey(loader, payload["fixed"], rows, reach, search_seconds, disk_bytes), first=first)


def _survey(
    loader: Loader, vouched: Sequence[object], rows: list[Index], reach: Reach, seconds: float, budget_bytes: int
) -> Survey:
    inner = torch_loader(loader)
    dataset = inner.dataset
    is_collated = inner.batch_sampler is not None and inner.collate_fn is torch.utils.data.default_collate
    if is_collated and type(loader) is torch.utils.data.DataLoader and (text := indexed_at_once(dataset)):
        return Survey(indexing=text)
    can_lock_files = sys.platform != "win32"
    if not can_lock_files or not budget_bytes or (reads_batches(dataset) and inner.batch_sampler is None):
        return Survey()
    return _Surveyor(dataset, vouched, rows, reach, seconds, budget_bytes).survey()


def _sample_seconds(dataset: Dataset, rows: Sequence[Index]) -> float:
    """That of the quickest."""
    times = []
    for row in rows:
        began = time.perf_counter()
        gate.own().call(dataset.__getitem__, row)
        times.append(time.perf_counter() - began)
    return min(times)


def _rows(loader: Loader) -> tuple[list[Index], Reach]:
    """Different rows that the loader reads, in a random order."""
    inner = torch_loader(loader)
    epochs = []
    for epoch in range(2):
        start_epoch(inner.batch_sampler or inner.sampler, epoch)
        indices = itertools.chain.from_iterable(inner.batch_sampler) if inner.batch_sampler else inner.sampler
        epochs.append(
            [each.item() if torch.is_tensor(each) else each for each in itertools.islice(indices, MOST_SAMPLED)]
        )
    first = dict.fromkeys(epochs[0])
    rows = random.Random(0).sample(list(first), min(len(first), MOST_KEY_ROWS))
    size = len(inner.dataset)
    if len(epochs[0]) == MOST_SAMPLED or rank_count(loader) > 1:
        return rows, Reach(size, size)
    unread = len(set(epochs[1]) - first.keys()) / len(first)
    pool = min(size, len(first) / (1 - unread)) if unread < 1 else size
    return rows, Reach(len(epochs[0]), pool, max(0.0, 1 - len(first) / pool))


@dataclass
class _Surveyor:
    dataset: Dataset
    vouched: Sequence[object]
    rows: list[Index]
    reach: Reach
    seconds: float
    budget_bytes: int

    def survey(self) -> Survey:
        self._plain_seconds = _sample_seconds(self.dataset, self.rows[:2])
        if self._plain_seconds < LEAST_SAMPLE_SECONDS:
            return Survey()
        rewriter = Rewriter(self.dataset, self.vouched)
        tried = self._tried(rewriter)
        fewer_steps = min(tried, key=lambda each: self._weighed_seconds(tried[each]), default=None)
        best_seconds = self._plain_seconds if fewer_steps is None else tried[fewer_steps].warm_seconds
        obstacle = self._obstacle(rewriter, min(best_seconds, self._plain_seconds), has_rewrite=bool(tried))
        if fewer_steps is None or self._plain_seconds < LEAST_GAIN * best_seconds:
            return Survey(obstacle=obstacle)
        rewrite = rewriter.rewrite(fewer_steps, tried[fewer_steps].idle)
        probe = Probe(self.dataset, rewrite)
        probe.measure(self.rows[:SIZED_ROWS], self.seconds * SIZING_SHARE)
        return Survey(rewrite=rewrite, forecast=self._forecast(probe), obstacle=obstacle)

    def _probed(self, rewrite: Rewrite) -> Probe | None:
        """None where it keeps nothing that pays."""
        is_unloaded_too_late = rewrite.needs_file_pictures and "_unloaded_rows(" in rewrite.text
        if not rewrite.sites or is_unloaded_too_late or redact(rewrite.text) != rewrite.text:
            return None
        probe = Probe(self.dataset, rewrite)
        probe.measure(self.rows[:TRIED_ROWS], self.seconds * TRIAL_SHARE)
        return probe if probe.seen.keys() - probe.idle and not probe.differs else None

    def _tried(self, rewriter: Rewriter) -> dict[int, Probe]:
        """By the number of steps that each run leaves out."""
        tried = {}
        last = None
        for fewer_steps in range(MOST_FEWER_STEPS + 1):
            rewrite = rewriter.rewrite(fewer_steps)
            if not rewrite.sites or rewrite.text == last:
                break
            last = rewrite.text
            if (probe := self._probed(rewrite)) is None:
                continue
            tried[fewer_steps] = probe
            is_past_best = probe.warm_seconds > min(map(self._weighed_seconds, tried.values()))
            if not probe.idle and (probe.row_bytes < SMALL_ROW_BYTES or is_past_best):
                break
        return tried

    def _weighed_seconds(self, probe: Probe) -> float:
        fitting = min(1.0, self.budget_bytes / (probe.row_bytes * self.reach.pool))
        missed = (1 - fitting) * max(0.0, self._plain_seconds - probe.warm_seconds)
        return probe.warm_seconds + missed + probe.row_bytes / DISK_BYTES_PER_SECOND

    def _forecast(self, probe: Probe) -> Forecast:
        reached = probe.note_keys(self.rows, 2, self.seconds * KEYS_SHARE)
        results = []
        for seen in probe.seen.values():
            keys = [key for each in seen.keys[2].values() for key in each]
            if keys and seen.sizes:
                count = keys_behind(len(set(keys)), len(keys), reached, self.reach.pool, seen.is_drawn)
                results.append(
                    Results(len(keys) / reached, count, seen.is_drawn, mean(seen.sizes), mean(seen.work_seconds))
                )
        return Forecast(self.reach, results, self.budget_bytes)

    def _obstacle(self, rewriter: Rewriter, best_seconds: float, has_rewrite: bool) -> Obstacle | None:
        doubts = list({each.reason: each for each in rewriter.doubts if each.line.number}.values())
        if best_seconds < TOLD_SAMPLE_SECONDS or not doubts:
            return None
        calls = [each for each in doubts if each.function not in (None, print, time.sleep)]
        trusting = Rewriter(self.dataset, [*self.vouched, *(_definition(each.function) for each in calls)])
        probe = self._probed(trusting.rewrite()) if calls else None
        if probe and (gain := best_seconds / probe.warm_seconds) >= TOLD_GAIN:
            return Obstacle([each._replace(function=_name(_definition(each.function))) for each in calls], gain)
        others = [each._replace(function=None) for each in doubts if each.function is not time.sleep]
        return Obstacle(others) if others and not has_rewrite else None


def _definition(function: Any) -> Any:
    """What the user can name: the function behind a method, or the class of a step."""
    is_named = inspect.isroutine(function) or isinstance(function, type)
    return getattr(function, "__func__", function) if is_named else type(function)


def _name(definition: Any) -> str:
    """Such as "imageio.v3.imread"."""
    module = getattr(definition, "__module__", None)
    return definition.__qualname__ if module in (None, "__main__") else f"{module}.{definition.__qualname__}"
