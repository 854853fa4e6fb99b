"""In a trial: times a loader, and extends that to whole epochs."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dsexplore.loader.profiling.profiler import epoch_batches, wait_for_gpu
from dsexplore.measure.payload import leaves, payload_bytes

EPOCHS = 3  # a rate stands for this many epochs with their start-ups, so that keeping workers alive can pay
LEAST_ROUNDS = 4  # workers deliver in bursts of one batch each, and the first burst includes start-up


@dataclass(frozen=True)
class Timing:
    """`whole` says that an epoch ran to its end. Otherwise the rate is a prediction."""

    rows_per_second: float
    batch_bytes: int
    startup_seconds: float
    whole: bool
    batch_rows: float = 1
    epoch_batches: int | None = None


def batch_rows(batch: Any) -> int:
    """The length of the first array in a batch, or of a plain list of samples."""
    if isinstance(batch, dict) and isinstance(batch.get("__key__"), list):
        return len(batch["__key__"])
    if isinstance(batch, list) and not any(getattr(item, "shape", None) for item in batch):
        return len(batch)
    return next((int(leaf.shape[0]) for leaf in leaves(batch) if getattr(leaf, "shape", None)), 1)


def time_loader(
    loader: Any,
    step: Callable[[Any], Any] | None,
    epoch_rows: int | None,
    least_seconds: float,
    most_seconds: float,
    shape: tuple[int, bool, int | None] | None = None,
) -> Timing:
    """Run for at least `least_seconds` after start-up and a few rounds of the workers, or until `most_seconds`.

    For what is no DataLoader, `shape` gives its workers, whether they persist, and about how many batches it has.
    """
    from dsexplore.loader.fetching import finish_samples

    finish_samples()
    workers, persistent, length = shape or (loader.num_workers, loader.persistent_workers, epoch_batches(loader))
    burst = max(1, workers)
    began = time.perf_counter()
    epochs: list[float] = []
    rows = size = count = 0
    startup = 0.0
    restart = None
    while len(epochs) < EPOCHS:
        start = time.perf_counter()
        times = list[float]()
        iterator = iter(loader)
        spawn = time.perf_counter() - start
        for batch in iterator:
            if not epochs:
                count += 1
                rows += getattr(loader, "batch_size", None) or batch_rows(batch)
                size = max(size, payload_bytes(batch)) if count <= 8 else size
            if step is not None:
                step(batch)
                wait_for_gpu()
            times.append((now := time.perf_counter()) - start)
            startup = startup or times[0]
            rounds, rest = divmod(len(times), burst)
            enough = not rest and rounds >= LEAST_ROUNDS and now - began - startup >= least_seconds
            # An epoch that is about to end is worth more than a prediction.
            ending = length is not None and len(times) * 1.5 >= length
            if (enough and not ending) or (now - began >= most_seconds and len(times) != length):
                break
        else:
            if not count:
                raise ValueError("the loader yielded no batch")
            epochs.append(time.perf_counter() - start)
            if time.perf_counter() - began < least_seconds:
                continue
            if persistent and len(epochs) == 1:  # what the workers set up at their start is now there
                start = time.perf_counter()
                next(iter(loader), None)
                restart = time.perf_counter() - start
        break
    if epochs:
        later = epochs[1:] or [epochs[0] - (spawn * persistent if restart is None else max(spawn, startup - restart))]
        seconds = epochs[0] + (EPOCHS - 1) * sum(later) / len(later)
        return Timing(EPOCHS * (epoch_rows or rows) / seconds, size, startup, True, rows / count, count)
    last = len(times) // burst * burst
    pace = (times[last - 1] - times[burst - 1]) / (last - burst) if last > burst else (times[-1] - spawn) / len(times)
    # A worker that runs ahead makes later rounds look quicker than the cores allow, which the first round does not.
    pace = max(pace, (times[-1] - startup) / len(times))
    if length is None:
        return Timing(rows / count / pace, size, startup, False, rows / count)
    first = times[-1] + max(0, length - len(times)) * pace
    seconds = EPOCHS * first - (EPOCHS - 1) * spawn * persistent
    rate = EPOCHS * (epoch_rows or rows / count * max(length, count)) / seconds
    return Timing(rate, size, startup, False, rows / count, length)
