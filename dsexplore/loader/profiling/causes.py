"""Common reasons for a slow loader. Each is named only where its cost was measured. None runs the user's code."""

import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from dsexplore.base import codes
from dsexplore.base.optional import is_instance
from dsexplore.base.units import counted, format_seconds, listed
from dsexplore.loader.profiling.recording import Usage
from dsexplore.loader.structure import is_stream, needs_new_workers, parts, torch_loader
from dsexplore.report.findings import Finding

LEAST_SHARE = 0.15  # of a batch's or an epoch's time, that an edit has to save
LEAST_SAVING_SECONDS = 0.0005  # a batch; any training step hides less
LEAST_RESTART_SECONDS = 0.5
RACE_ROUNDS = 7
RACE_SECONDS = 0.5
POOL_THREADS = 1.5  # that a worker keeps busy; without a pool it has one, and a little of the one that sends batches


def thread_findings(usage: Usage, workers: int) -> Iterator[Finding]:
    """Torch limits its own pool in a worker, but not those of NumPy, OpenCV or a tokenizer."""
    has_pools = usage.pool_cpu_seconds >= usage.worker_cpu_seconds / 3 and not usage.is_receiving
    if workers and has_pools and usage.busy_threads >= max(POOL_THREADS * workers, 1.25 * usage.cores):
        share = usage.worker_delay_seconds / (usage.worker_cpu_seconds + usage.worker_delay_seconds)
        message = (
            f"Thread pools fight over the cores: {counted(workers, 'worker')} keep {usage.busy_threads:.1f} threads "
            f"busy on {counted(usage.cores, 'core')}, and these wait for a core {share:.0%} of the time."
        )
        fix = (
            "Call threadpoolctl.threadpool_limits(1) in a worker_init_fn, with cv2.setNumThreads(0) for OpenCV, "
            "or start Python with OMP_NUM_THREADS=1."
        )
        yield Finding.of(codes.THREAD_CONTENTION, message, fix)


def restart_findings(loader: Any, batches: pd.DataFrame, epoch_batches: int | None) -> Iterator[Finding]:
    """A stream fills its buffers anew in workers that persist too, so only a dataset with an index is judged."""
    inner = torch_loader(loader)
    if inner is None or not inner.num_workers or inner.persistent_workers or is_stream(loader):
        return
    if len(batches) < 2 or not epoch_batches or needs_new_workers(loader):
        return
    pace = (batches["wait_seconds"] + batches["step_seconds"]).iloc[1:].mean()
    start = batches["wait_seconds"].iloc[0] - inner.num_workers * pace  # less the making of the first batch
    if len(batches) > 2 * inner.num_workers and start >= LEAST_RESTART_SECONDS:
        share = start / (start + epoch_batches * pace)
        message = f"The workers restart each epoch. That takes {format_seconds(start)}, {share:.0%} of the epoch."
        fix = (
            "Pass persistent_workers=True, if your loop never changes the dataset between epochs. "
            "The export of dx.tune(loader) is safe either way."
        )
        if share >= LEAST_SHARE:
            yield Finding.of(codes.WORKERS_RESTART, message, fix)


def arrow_findings(loader: Any, making_seconds: float, has_tensors: bool) -> Iterator[Finding]:
    """Reads a few batches of a Hugging Face dataset as it is, in turns with how it would be after the edit."""
    inner = torch_loader(loader)
    chain = list(parts(inner))
    dataset = next((part for part in chain if is_instance(part, "datasets", "Dataset")), None)
    if dataset is None or not len(dataset):
        return
    size = min(len(dataset), inner.batch_size or 1)
    chance = np.random.default_rng(0)
    if type(inner.sampler).__name__ == "SequentialSampler":
        rounds = [list(range(at, at + size)) for at in chance.integers(len(dataset) - size + 1, size=RACE_ROUNDS)]
    else:
        rounds = chance.integers(len(dataset), size=(RACE_ROUNDS, size)).tolist()
    is_batched = all(hasattr(part, "__getitems__") for part in chain[1 : chain.index(dataset)])

    def read(source: Any, rows: list[int]) -> list[Any]:
        return [source[rows]] if is_batched else [source[row] for row in rows]

    def saving(slow: Callable[[list[int]], Any], quick: Callable[[list[int]], Any]) -> str:
        before, after = _race(slow, quick, rounds)
        if before - after < max(LEAST_SAVING_SECONDS, LEAST_SHARE * making_seconds):
            return ""
        return f"{format_seconds(before)} a batch, against {format_seconds(after)}"

    if dataset._indices is not None:
        mapped = dataset.with_format("arrow")
        flat = type(dataset)(dataset.data).with_format("arrow")
        inside = len(flat)
        if seen := saving(lambda rows: read(mapped, rows), lambda rows: read(flat, [row % inside for row in rows])):
            message = f"shuffle, select or filter has left an indices mapping. Finding the rows takes {seen} without."
            fix = "Write the rows in their new order once: dataset = dataset.flatten_indices()."
            yield Finding.of(codes.INDICES_MAPPING, message, fix)
    names = [field.name for field in dataset.data.schema if _is_number_list(field.type)]
    names = [name for name in names if name in dataset.format["columns"]]
    if names and has_tensors and dataset.format["type"] is None:
        lists, tensors = (dataset.with_format(kind, columns=names) for kind in (None, "torch"))

        def convert(rows: list[int]) -> Any:
            columns = (values for found in read(lists, rows) for values in found.values())
            return [sys.modules["torch"].tensor(row) for each in columns for row in (each if is_batched else [each])]

        try:
            seen = saving(convert, lambda rows: read(tensors, rows))
        except (TypeError, ValueError, RuntimeError):  # ragged or with gaps, so no format makes tensors of them
            return
        if seen:
            message = (
                f"{listed(names)}: read as Python lists, then turned into tensors. That takes {seen} with a format."
            )
            yield Finding.of(codes.NO_TENSOR_FORMAT, message, 'Set dataset = dataset.with_format("torch").')


def _is_number_list(kind: Any, depth: int = 0) -> bool:
    from pyarrow import types

    kind = getattr(kind, "storage_type", kind)
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return _is_number_list(kind.value_type, depth + 1)
    return depth > 0 and (types.is_integer(kind) or types.is_floating(kind))


def _race(one: Callable[[Any], Any], other: Callable[[Any], Any], rounds: list[Any]) -> tuple[float, float]:
    """The median of each in CPU time, which other work on the machine hardly changes."""
    times = []
    deadline = time.monotonic() + RACE_SECONDS
    for rows in rounds:
        clock = [time.thread_time()]
        for function in (one, other):
            function(rows)
            clock.append(time.thread_time())
        times.append(np.diff(clock))
        if len(times) > 2 and time.monotonic() > deadline:
            break
    first, second = np.median(times, axis=0)
    return float(first), float(second)
