"""In a child: the speed of the module under trial, over its first epoch and over later ones."""

import copy
import dataclasses
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import mean

import torch

from dsexplore.base.aliases import Batch, Loader, Tensor, TrainingStep
from dsexplore.loader._internals import Index, around_next_index
from dsexplore.loader.cheaper.forecast import Forecast
from dsexplore.loader.copying import set_workers, unpacked
from dsexplore.loader.epochs import EPOCHS, SLOW_START_SECONDS, FirstSample, Shape, Stopwatch, Timing
from dsexplore.loader.probes import first_sample, keep_to_cores
from dsexplore.loader.structure import epoch_batches, is_stream, torch_loader
from dsexplore.loader.tuning.notes import MemoryNotes
from dsexplore.loader.tuning.runs import exported
from dsexplore.loader.tuning.seeding import Reseeding
from dsexplore.measure.allowance import available_bytes
from dsexplore.measure.payload import leaves
from dsexplore.measure.runner import trial_module
from dsexplore.search.aliases import Payload

WARM_SHARE = 0.6  # of a trial's time, that the rows are timed for once their results are kept


def _to_gpu(batch: Batch) -> list[Tensor]:
    return [leaf.cuda(non_blocking=True) for leaf in leaves(batch) if torch.is_tensor(leaf)]


def _shape(loader: Loader) -> Shape:
    inner = torch_loader(loader)
    rows = epoch_batches(inner.sampler) if inner.batch_size and not inner.drop_last else None
    return Shape(int(inner.num_workers), bool(inner.persistent_workers), epoch_batches(loader), rows)


def _warm_up(own: Loader, step: TrainingStep) -> float:
    """A first step imports and compiles, which is no cost of the loader. Gives the wait for its batch, which is."""
    began = time.perf_counter()
    seconds = 0.0
    for batch in islice(exported(own, persistent_workers=False), 1):
        seconds = time.perf_counter() - began
        step(batch)
    return seconds


def time_export(
    payload: Payload,
    least_seconds: float,
    most_seconds: float,
    epochs: int = EPOCHS,
    forecast: Forecast | None = None,
    import_seconds: float = 0.0,
    limit_seconds: float = 0.0,
    cores: Sequence[int] = (),
) -> Timing:
    """`import_seconds` is what a new worker of the user's would spend on libraries that this run has already."""
    deadline = time.perf_counter() + limit_seconds
    keep_to_cores(cores)
    own = unpacked(payload)
    step = payload["step"]
    if step is None and torch.cuda.is_available():  # pinning pays only in the copy to the GPU
        torch.cuda.init()
        step = _to_gpu
    shape = _shape(exported(own))
    first = FirstSample() if shape.workers or is_stream(own) else first_sample(own)
    first_batch_seconds = 0.0 if step is None else _warm_up(own, step)
    left_seconds = deadline - time.perf_counter()
    if forecast and hasattr(trial_module(), "cheaper_dataset"):
        timing = _Keeping(own, shape, step, forecast).timing(least_seconds, most_seconds, epochs, left_seconds)
    else:
        loader = exported(own)
        notes = MemoryNotes(loader)
        seconds = (least_seconds, most_seconds)
        stopwatch = Stopwatch(loader, shape, step, *seconds, epochs=epochs, limit_seconds=left_seconds, watch=notes)
        timing = dataclasses.replace(stopwatch.timing(), memory=notes.numbers)
    if timing.first_epoch_seconds is None or timing.later_epoch_seconds is None:
        return timing
    # Imports that a run pays once are the same for all settings, and only the baseline's first run would have them.
    once_seconds = import_seconds if shape.workers else 0.0 if first.libraries else first.seconds
    if not shape.workers and first_batch_seconds - timing.startup_seconds > SLOW_START_SECONDS:
        once_seconds += first_batch_seconds - timing.startup_seconds
    each_seconds = import_seconds if shape.workers and not shape.keeps_workers else 0.0
    timing = timing.with_epochs(
        timing.first_epoch_seconds + once_seconds, timing.later_epoch_seconds + each_seconds, epochs
    )
    return dataclasses.replace(timing, first_sample=first)


class _Keeping:
    """Times some batches cold, and then the same ones warm. An epoch lies between the two, by what it finds kept."""

    def __init__(self, own: Loader, shape: Shape, step: TrainingStep | None, forecast: Forecast) -> None:
        self._own = own
        self._shape = shape
        self._step = step
        self._forecast = forecast
        self._store_folder = Path(tempfile.mkdtemp())
        self._indices: list[Index] = []
        self._replayed: int | None = None  # None while the indices are noted

    def timing(self, least_seconds: float, most_seconds: float, epochs: int, limit_seconds: float) -> Timing:
        timed = partial(Stopwatch, shape=self._shape, step=self._step, limit_seconds=limit_seconds / 2)
        around_next_index(self._deal)
        cold = timed(self._loader(), least_seconds=least_seconds, most_seconds=most_seconds, epochs=1)
        rows = cold.timing().batch_rows * len(cold.done_seconds)
        del self._indices[len(cold.done_seconds) :]
        self._replayed = 0
        least = WARM_SHARE * least_seconds
        most = WARM_SHARE * most_seconds
        warm = timed(self._loader(), least_seconds=least, most_seconds=most, epochs=max(2, epochs)).timing()
        assert warm.first_epoch_seconds is not None and warm.later_epoch_seconds is not None and warm.epoch_batches
        pace = (warm.first_epoch_seconds - warm.startup_seconds) / max(1, warm.epoch_batches - 1)
        extra_seconds = cold.done_seconds[-1] - warm.startup_seconds - pace * (len(self._indices) - 1)
        epoch_rows = self._shape.epoch_rows or warm.batch_rows * warm.epoch_batches
        first, *later = self._forecast.added_seconds(max(0.0, extra_seconds), rows, epoch_rows, max(2, epochs))
        first += warm.first_epoch_seconds
        later_seconds = warm.later_epoch_seconds + mean(later)
        rate = epochs * epoch_rows / (first + (epochs - 1) * later_seconds)
        is_whole = len(self._indices) == warm.epoch_batches and not any(later)
        return dataclasses.replace(
            warm, rows_per_second=rate, first_epoch_seconds=first, later_epoch_seconds=later_seconds, whole=is_whole
        )

    def _loader(self) -> Loader:
        loader = exported(self._own, store_folder=self._store_folder)
        if any(each.is_drawn for each in self._forecast.results):  # the same batch has to draw the same files
            inner = torch_loader(loader)
            reseeding = Reseeding({"dataset": inner.dataset}, inner.worker_init_fn)
            if self._replayed is None:
                reseeding.install()
            set_workers(loader, worker_init_fn=reseeding)
        return loader

    def _deal(self, ask_sampler: Callable[[], Index]) -> Index:
        index = ask_sampler()
        if self._replayed is None:
            self._indices.append(copy.copy(index))
            return index
        at = self._replayed % len(self._indices)
        self._replayed += 1
        if not at and min(self._forecast.disk_bytes, self._forecast.budget_bytes) > available_bytes():
            _drop_from_memory(self._store_folder)
        return self._indices[at]


def _drop_from_memory(folder: Path) -> None:
    """A store that is larger than the memory is read from its disk."""
    for path in folder.glob("*/values") if hasattr(os, "posix_fadvise") else ():
        with path.open("r+b") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
