"""In a trial: times a loader, and extends that to whole epochs."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import mean
from typing import NamedTuple

from dsexplore.base.aliases import Batch, Loader, TrainingStep
from dsexplore.loader.steps import wait_for_gpu
from dsexplore.measure.payload import leaves, payload_bytes

EPOCHS = 3  # a rate stands for this many epochs with their start-ups, so that keeping workers alive can pay
LEAST_ROUNDS = 4  # workers deliver in bursts of one batch each, and the first burst includes start-up
SIZED_BATCHES = 8
NEARLY_WHOLE = 1.5  # an epoch that ends within this many times the batches so far is worth more than a prediction


class FirstSample(NamedTuple):
    """What a process pays once: `seconds` beyond a usual sample, in which it has imported `libraries`."""

    seconds: float = 0.0
    libraries: tuple[str, ...] = ()


@dataclass(frozen=True)
class Timing:
    """`whole` says that an epoch ran to its end. Otherwise the rate is a prediction.

    The seconds of the first and of a later epoch are None where the length of an epoch is not known.
    """

    rows_per_second: float
    batch_bytes: int
    startup_seconds: float
    whole: bool
    batch_rows: float = 1
    epoch_batches: int | None = None
    first_epoch_seconds: float | None = None
    later_epoch_seconds: float | None = None
    first_sample: FirstSample | None = None

    def with_epochs(self, first_seconds: float, later_seconds: float, epochs: int) -> "Timing":
        """The same loader, where its epochs take these times."""
        assert self.first_epoch_seconds is not None and self.later_epoch_seconds is not None
        before = self.first_epoch_seconds + (epochs - 1) * self.later_epoch_seconds
        rate = self.rows_per_second * before / (first_seconds + (epochs - 1) * later_seconds)
        return replace(self, rows_per_second=rate, first_epoch_seconds=first_seconds, later_epoch_seconds=later_seconds)


@dataclass(frozen=True)
class Shape:
    """What is known of a loader before it runs. The size of an epoch may be an estimate."""

    workers: int
    keeps_workers: bool
    epoch_batches: int | None
    epoch_rows: int | None = None

    @property
    def burst(self) -> int:
        """The batches of one round of the workers."""
        return max(1, self.workers)


@dataclass(frozen=True)
class _Epoch:
    """Seconds from its start: until there was an iterator, until each batch was done, and until it ended, if it did."""

    spawn_seconds: float
    done_seconds: list[float]
    seconds: float | None


def batch_rows(batch: Batch) -> int:
    """The length of the first array in a batch, or of a plain list of samples."""
    if isinstance(batch, dict) and isinstance(batch.get("__key__"), list):
        return len(batch["__key__"])
    if isinstance(batch, list) and not any(getattr(item, "shape", None) for item in batch):
        return len(batch)
    return next((int(leaf.shape[0]) for leaf in leaves(batch) if getattr(leaf, "shape", None)), 1)


@dataclass
class Stopwatch:
    """Runs for at least `least_seconds` after start-up and a few rounds of the workers, or until `most_seconds`."""

    loader: Loader
    shape: Shape
    step: TrainingStep | None
    least_seconds: float
    most_seconds: float
    clock: Callable[[], float] = time.perf_counter
    epochs: int = EPOCHS  # that the rate stands for

    def __post_init__(self) -> None:
        self._began = self.clock()
        self._startup_seconds = 0.0
        self._batches = 0  # this and the next two are of the first epoch
        self._rows = 0
        self._batch_bytes = 0
        self.done_seconds: list[float] = []  # until each batch of the first epoch was done

    def timing(self) -> Timing:
        """Run the loader, once."""
        whole: list[float] = []
        restart_seconds = None
        while len(whole) < min(EPOCHS, self.epochs):
            epoch = self._run_epoch(is_first=not whole)
            if epoch.seconds is None:
                break
            if not self._batches:
                raise ValueError("the loader yielded no batch")
            whole.append(epoch.seconds)
            if self.clock() - self._began >= self.least_seconds:
                if self.shape.keeps_workers and len(whole) == 1:
                    restart_seconds = self._time_restart()
                break
        if not whole:
            return self._predicted(epoch)
        later_seconds = mean(whole[1:]) if whole[1:] else whole[0] - self._saved_seconds(epoch, restart_seconds)
        rows = self.shape.epoch_rows or self._rows
        return self._timing(rows, whole[0], later_seconds, whole=True, epoch_batches=self._batches)

    def _run_epoch(self, is_first: bool) -> _Epoch:
        start = self.clock()
        done_seconds = self.done_seconds if is_first else []
        iterator = iter(self.loader)
        spawn_seconds = self.clock() - start
        for batch in iterator:
            if is_first:
                self._count(batch)
            if self.step is not None:
                self.step(batch)
                wait_for_gpu()
            now = self.clock()
            done_seconds.append(now - start)
            self._startup_seconds = self._startup_seconds or done_seconds[0]
            if self._may_stop(len(done_seconds), now - self._began):
                return _Epoch(spawn_seconds, done_seconds, None)
        return _Epoch(spawn_seconds, done_seconds, self.clock() - start)

    def _count(self, batch: Batch) -> None:
        self._batches += 1
        self._rows += getattr(self.loader, "batch_size", None) or batch_rows(batch)
        if self._batches <= SIZED_BATCHES:
            self._batch_bytes = max(self._batch_bytes, payload_bytes(batch))

    def _may_stop(self, batches: int, seconds: float) -> bool:
        length = self.shape.epoch_batches
        if seconds >= self.most_seconds and batches != length:
            return True
        if seconds - self._startup_seconds < self.least_seconds:
            return False
        if length is not None and batches * NEARLY_WHOLE >= length:
            return False
        rounds, rest = divmod(batches, self.shape.burst)
        return rounds >= LEAST_ROUNDS and not rest

    def _time_restart(self) -> float:
        """The wait for a first batch, now that the kept workers have what they set up at their start."""
        start = self.clock()
        next(iter(self.loader), None)
        return self.clock() - start

    def _saved_seconds(self, epoch: _Epoch, restart_seconds: float | None = None) -> float:
        """By how much a later epoch is shorter than the first."""
        if not self.shape.keeps_workers:
            return 0.0
        if restart_seconds is None:
            return epoch.spawn_seconds
        return max(epoch.spawn_seconds, self._startup_seconds - restart_seconds)

    def _pace(self, epoch: _Epoch) -> float:
        """Seconds a batch, from the end of the workers' first round to that of their last whole one."""
        done = epoch.done_seconds
        burst = self.shape.burst
        last = len(done) // burst * burst
        if last > burst:
            pace = (done[last - 1] - done[burst - 1]) / (last - burst)
        else:
            pace = (done[-1] - epoch.spawn_seconds) / len(done)
        # A worker that runs ahead makes later rounds look quicker than the cores allow, which the first round does not.
        return max(pace, (done[-1] - self._startup_seconds) / len(done))

    def _predicted(self, epoch: _Epoch) -> Timing:
        pace = self._pace(epoch)
        rows_per_batch = self._rows / self._batches
        length = self.shape.epoch_batches
        if length is None:
            return Timing(rows_per_batch / pace, self._batch_bytes, self._startup_seconds, False, rows_per_batch)
        first_seconds = epoch.done_seconds[-1] + max(0, length - self._batches) * pace
        rows = self.shape.epoch_rows or rows_per_batch * max(length, self._batches)
        later_seconds = first_seconds - self._saved_seconds(epoch)
        return self._timing(rows, first_seconds, later_seconds, whole=False, epoch_batches=length)

    def _timing(self, rows: float, first: float, later: float, whole: bool, epoch_batches: int) -> Timing:
        """From the seconds of the first epoch and of a later one."""
        rate = self.epochs * rows / (first + (self.epochs - 1) * later)
        batch_rows = self._rows / self._batches
        return Timing(rate, self._batch_bytes, self._startup_seconds, whole, batch_rows, epoch_batches, first, later)
