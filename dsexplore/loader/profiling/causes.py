"""Common reasons for a slow loader. Each is named only where its cost was measured. None runs the user's code."""

import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dsexplore.base import codes
from dsexplore.base.aliases import Dataset, Loader, Tensor, Value
from dsexplore.base.optional import is_instance
from dsexplore.base.units import counted, format_seconds, listed
from dsexplore.base.usercode import name_of
from dsexplore.loader._internals import has_indices_mapping
from dsexplore.loader.profiling.cores import Usage
from dsexplore.loader.structure import could_keep_workers, parts, torch_loader
from dsexplore.report.findings import Finding

if TYPE_CHECKING:
    import pyarrow

Reader = Callable[[list[int]], object]  # of the rows of one batch

DATA_BOUND_SHARE = 0.1  # below this, even a perfect loader would gain less than runs differ by
LEAST_SHARE = 0.15  # of a batch's or an epoch's time, that an edit has to save
LEAST_SAVING_SECONDS = 0.0005  # a batch; any training step hides less
LEAST_RESTART_SECONDS = 0.5
SOUND_PROGRAMS = ("ffmpeg", "ffprobe", "sox")
RACE_ROUNDS = 7
RACE_SECONDS = 0.5
POOL_THREADS = 1.5  # that a worker keeps busy; without a pool it has one, and a little of the one that sends batches


def thread_findings(usage: Usage, workers: int) -> Iterator[Finding]:
    """Torch limits its own pool in a worker, but not those of NumPy, OpenCV or a tokenizer."""
    has_pools = usage.pool_cpu_seconds >= usage.worker_cpu_seconds / 3 and not usage.is_receiving
    own_threads = usage.busy_threads - usage.program_cpu_seconds / usage.batch_seconds
    if workers and has_pools and own_threads >= max(POOL_THREADS * workers, 1.25 * usage.cores):
        share = usage.worker_delay_seconds / (usage.worker_cpu_seconds + usage.worker_delay_seconds)
        message = (
            f"Thread pools fight over the cores: {counted(workers, 'worker')} keep {own_threads:.1f} threads "
            f"busy on {counted(usage.cores, 'core')}, and these wait for a core {share:.0%} of the time."
        )
        fix = (
            "Call threadpoolctl.threadpool_limits(1) in a worker_init_fn, with cv2.setNumThreads(0) for OpenCV, "
            "or start Python with OMP_NUM_THREADS=1."
        )
        yield Finding.of(codes.THREAD_CONTENTION, message, fix)


def program_findings(usage: Usage, workers: int, names: list[str], starts: int, batches: int) -> Iterator[Finding]:
    """Fewer starts than batches are those of a `pipe:` for each shard, or of a library as it is imported."""
    seconds = usage.program_cpu_seconds
    if starts < batches or seconds < max(LEAST_SAVING_SECONDS, LEAST_SHARE * usage.making_seconds(workers)):
        return
    own_seconds = usage.worker_cpu_seconds if workers else usage.wait_cpu_seconds
    message = (
        f"Samples start other programs: {listed(names) or 'a command'}, {counted(starts, 'time')} while "
        f"{counted(batches, 'batch')} came. Those use {format_seconds(seconds)} of CPU time a batch, "
        f"against {format_seconds(own_seconds)} for the loader itself."
    )
    fix = "Do their work through a library, in the process, or once before training."
    if any(name.lower().startswith(SOUND_PROGRAMS) for name in names):
        fix += " For a folder of songs, dx.tune_stems(folder) measures both, and exports a reader."
    yield Finding.of(codes.PROCESS_PER_SAMPLE, message, fix)


def data_bound_finding(wait_seconds: float, step_seconds: float, fix: str) -> Finding:
    """From the means of a batch."""
    message = (
        f"Training waits for data {wait_seconds / (wait_seconds + step_seconds):.0%} of the time: "
        f"{format_seconds(wait_seconds)} a batch, against {format_seconds(step_seconds)} for the step."
    )
    return Finding.of(codes.DATA_BOUND, message, fix)


def restart_findings(loader: Loader, batches: pd.DataFrame, epoch_batches: int | None) -> Iterator[Finding]:
    """From the first batches of an epoch."""
    if not could_keep_workers(loader):
        return
    workers = torch_loader(loader).num_workers
    if len(batches) > 2 * workers and epoch_batches:
        pace = (batches["wait_seconds"] + batches["step_seconds"]).iloc[1:].mean()
        yield from slow_start_findings(batches["wait_seconds"].iloc[0], pace, workers, epoch_batches)


def slow_start_findings(first_seconds: float, pace: float, workers: int, epoch_batches: int) -> Iterator[Finding]:
    """For workers that could be kept. `first_seconds` is the wait for an epoch's first batch."""
    start = first_seconds - workers * pace  # less the making of the first batch
    if start < LEAST_RESTART_SECONDS:
        return
    share = start / (start + epoch_batches * pace)
    if share >= LEAST_SHARE:
        message = f"The workers restart each epoch. That takes {format_seconds(start)}, {share:.0%} of the epoch."
        fix = (
            "Pass persistent_workers=True, if your loop never changes the dataset between epochs. "
            "The export of dx.tune is safe either way."
        )
        yield Finding.of(codes.WORKERS_RESTART, message, fix)


def arrow_findings(loader: Loader, making_seconds: float, has_tensors: bool) -> Iterator[Finding]:
    """Reads a few batches of a Hugging Face dataset as it is, in turns with how it would be after the edit."""
    inner = torch_loader(loader)
    chain = list(parts(inner))
    dataset = next((part for part in chain if is_instance(part, "datasets", "Dataset")), None)
    if dataset is None or not len(dataset):
        return
    is_batched = all(hasattr(part, "__getitems__") for part in chain[1 : chain.index(dataset)])
    race = _Race(_some_batches(inner, len(dataset)), is_batched, making_seconds)
    if has_indices_mapping(dataset):
        yield from _mapping_findings(dataset, race)
    if has_tensors and dataset.format["type"] is None:
        yield from _format_findings(dataset, race)


def _some_batches(loader: Loader, rows: int) -> list[list[int]]:
    """Their rows, in order or scattered as the loader has them."""
    size = min(rows, loader.batch_size or 1)
    chance = np.random.default_rng(0)
    if type(loader.sampler).__name__ == "SequentialSampler":
        return [list(range(at, at + size)) for at in chance.integers(rows - size + 1, size=RACE_ROUNDS)]
    return chance.integers(rows, size=(RACE_ROUNDS, size)).tolist()


@dataclass(frozen=True)
class _Race:
    """Times two ways to read the same batches, in CPU time, which other work on the machine hardly changes."""

    batches: list[list[int]]
    is_batched: bool  # whether the loader asks the dataset for a batch in one call
    making_seconds: float

    def read(self, dataset: Dataset, rows: list[int]) -> list[dict[str, Value]]:
        return [dataset[rows]] if self.is_batched else [dataset[row] for row in rows]

    def saving(self, slow: Reader, quick: Reader) -> str | None:
        """The two times in words, if the edit is worth it."""
        deadline = time.monotonic() + RACE_SECONDS
        rounds = []
        for rows in self.batches:
            rounds.append([_cpu_seconds(slow, rows), _cpu_seconds(quick, rows)])
            if len(rounds) > 2 and time.monotonic() > deadline:
                break
        before, after = np.median(rounds, axis=0).tolist()
        if before - after < max(LEAST_SAVING_SECONDS, LEAST_SHARE * self.making_seconds):
            return None
        return f"{format_seconds(before)} a batch, against {format_seconds(after)}"


def _cpu_seconds(read: Reader, rows: list[int]) -> float:
    began = time.thread_time()
    read(rows)
    return time.thread_time() - began


def _mapping_findings(dataset: Dataset, race: _Race) -> Iterator[Finding]:
    mapped = dataset.with_format("arrow")
    flat = sys.modules["datasets"].Dataset(dataset.data).with_format("arrow")
    stored_rows = len(flat)
    saving = race.saving(
        slow=lambda rows: race.read(mapped, rows),
        quick=lambda rows: race.read(flat, [row % stored_rows for row in rows]),
    )
    if saving:
        message = f"shuffle, select or filter has left an indices mapping. Finding the rows takes {saving} without."
        fix = _edit("Write the rows in their new order once", dataset, "flatten_indices()")
        yield Finding.of(codes.INDICES_MAPPING, message, fix)


def _format_findings(dataset: Dataset, race: _Race) -> Iterator[Finding]:
    shown = dataset.format["columns"]
    names = [field.name for field in dataset.data.schema if _is_number_list(field.type) and field.name in shown]
    if not names:
        return
    lists = dataset.with_format(None, columns=names)
    tensors = dataset.with_format("torch", columns=names)

    def convert(rows: list[int]) -> list[Tensor]:
        values = [value for found in race.read(lists, rows) for value in found.values()]
        if race.is_batched:  # each is a whole column
            values = [value for column in values for value in column]
        return [sys.modules["torch"].tensor(value) for value in values]

    try:
        saving = race.saving(slow=convert, quick=lambda rows: race.read(tensors, rows))
    except (TypeError, ValueError, RuntimeError):  # ragged or with gaps, so no format makes tensors of them
        return
    if saving:
        message = f"{listed(names)}: read as Python lists, then turned into tensors. That takes {saving} with a format."
        yield Finding.of(codes.NO_TENSOR_FORMAT, message, _edit("Set a format", dataset, 'with_format("torch")'))


def _edit(words: str, dataset: Dataset, call: str) -> str:
    if name := name_of(dataset, ""):
        return f"{words}, before the loader is made:\n    {name} = {name}.{call}"
    return f"{words}: add .{call} to the dataset that the loader is given."


def _is_number_list(kind: "pyarrow.DataType", depth: int = 0) -> bool:
    from pyarrow import types

    kind = getattr(kind, "storage_type", kind)
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return _is_number_list(kind.value_type, depth + 1)
    return depth > 0 and (types.is_integer(kind) or types.is_floating(kind))
