"""In a trial: times a loader, and extends that to whole epochs."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from statistics import mean
from typing import NamedTuple

from dsexplore.base.aliases import Batch, Loader, TrainingStep
from dsexplore.base.errors import DsexploreError
from dsexplore.loader.steps import wait_for_gpu
from dsexplore.measure.payload import leaves, payload_bytes

EPOCHS = 3  # a rate stands for this many epochs with their start-ups, so that keeping workers alive can pay
LEAST_ROUNDS = 4  # workers deliver in bursts of one batch each, and the first burst includes start-up
SIZED_BATCHES = 8
NEARLY_WHOLE = 1.5  # an epoch that ends within this many times the batches so far is worth more than a prediction
SLOW_START_SECONDS = 0.2  # a wait that is so much longer than the usual has set something up
STALL_FACTOR = 4  # a wait counts once if it is so many times any other, and a run so many times as long has no second
LIMIT_SHARE = 0.9  # of the time after which a run is stopped, that it plans to use


class FirstSample(NamedTuple):
    """What a process pays once: `seconds` beyond a usual sample, in which it has imported `libraries`."""

    seconds: float = 0.0
    libraries: tuple[str, ...] = ()


@dataclass(frozen=True)
class Timing:
    """`whole` says that an epoch ran to its end. Otherwise the rate is a prediction.

    The seconds of the first and of a later epoch are None where the length of an epoch is not known. A timing
    `is_rough` where the time was too short to tell a slow start from the pace. `memory` has the numbers of its notes.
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
    is_rough: bool = False
    memory: Sequence[int] = ()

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

    @property
    def keeps_processes(self) -> bool:
        """Whether those that make the samples live on into the next epoch, with what they have set up."""
        return self.keeps_workers or not self.workers


@dataclass(frozen=True)
class _Epoch:
    """Seconds from its start: until there was an iterator, until each batch was done, and until it ended, if it did."""

    spawn_seconds: float
    done_seconds: list[float]
    seconds: float | None


class _Wait(NamedTuple):
    seconds: float = 0.0
    batch: int = 0


def batch_rows(batch: Batch) -> int:
    """The length of the first array in a batch, or of a plain list of samples."""
    if isinstance(batch, dict) and isinstance(batch.get("__key__"), list):
        return len(batch["__key__"])
    if isinstance(batch, list) and not any(getattr(item, "shape", None) for item in batch):
        return len(batch)
    return next((int(leaf.shape[0]) for leaf in leaves(batch) if getattr(leaf, "shape", None)), 1)


@dataclass
class Stopwatch:
    """Runs for at least `least_seconds` after start-up and a few rounds of the workers, or until `most_seconds`.

    A slow start says nothing of the pace. To get past one, and to see whether the next epoch has it too, the run may
    go on until `limit_seconds`. `watch(batch_number, iterator)` is called at each batch of the first epoch.
    """

    loader: Loader
    shape: Shape
    step: TrainingStep | None
    least_seconds: float
    most_seconds: float
    clock: Callable[[], float] = time.perf_counter
    epochs: int = EPOCHS  # that the rate stands for
    limit_seconds: float = 0.0
    watch: Callable[[int, object], None] | None = None

    def __post_init__(self) -> None:
        self._began = self.clock()
        self._startup_seconds = 0.0
        self._batches = 0  # this and the next two are of the first epoch
        self._rows = 0
        self._batch_bytes = 0
        self._longest_waits = [_Wait(), _Wait()]  # after its first round, the longest first
        self._is_rough = False
        self.done_seconds: list[float] = []  # until each batch of the first epoch was done

    def timing(self) -> Timing:
        """Run the loader, once."""
        first = self._run_epoch(is_first=True)
        if not self._batches:
            raise DsexploreError("the loader yielded no batch")
        if first.seconds is None:
            return self._predicted(first)
        later: list[float] = []
        while 1 + len(later) < min(EPOCHS, self.epochs) and self.clock() - self._began < self.least_seconds:
            if (seconds := self._run_epoch(is_first=False).seconds) is None:
                break
            later.append(seconds)
        later_seconds = mean(later) if later else first.seconds - self._saved_seconds(first)
        rows = self.shape.epoch_rows or self._rows
        return self._timing(rows, first.seconds, later_seconds, whole=True, epoch_batches=self._batches)

    def _run_epoch(self, is_first: bool) -> _Epoch:
        start = self.clock()
        done_seconds = self.done_seconds if is_first else []
        iterator = iter(self.loader)
        spawn_seconds = self.clock() - start
        for batch in iterator:
            if is_first:
                self._count(batch)
            self._take(batch)
            now = self.clock()
            done_seconds.append(now - start)
            self._startup_seconds = self._startup_seconds or done_seconds[0]
            if is_first:
                self._note(iterator)
            if self._may_stop(len(done_seconds), now - self._began):
                return _Epoch(spawn_seconds, done_seconds, None)
        return _Epoch(spawn_seconds, done_seconds, self.clock() - start)

    def _take(self, batch: Batch) -> None:
        if self.step is not None:
            self.step(batch)
            wait_for_gpu()

    def _count(self, batch: Batch) -> None:
        self._batches += 1
        self._rows += getattr(self.loader, "batch_size", None) or batch_rows(batch)
        if self._batches <= SIZED_BATCHES:
            self._batch_bytes = max(self._batch_bytes, payload_bytes(batch))

    def _note(self, iterator: object) -> None:
        done = self.done_seconds
        if len(done) > self.shape.burst:
            wait = _Wait(done[-1] - done[-2], len(done) - 1)
            if wait > self._longest_waits[1]:
                self._longest_waits = sorted([self._longest_waits[0], wait], reverse=True)
        if self.watch:
            self.watch(len(done) - 1, iterator)

    @property
    def _stall(self) -> _Wait:
        """A lone long wait after the first round, as where only some samples need what is slow to set up."""
        longest, second = self._longest_waits
        has_two_waits = self._batches > 2 * self.shape.burst
        usual_seconds = second.seconds if has_two_waits else self._startup_seconds
        return longest if longest.seconds > max(SLOW_START_SECONDS, STALL_FACTOR * usual_seconds) else _Wait()

    def _has_room(self, seconds: float) -> bool:
        return self.clock() - self._began + seconds < LIMIT_SHARE * self.limit_seconds

    def _may_stop(self, batches: int, seconds: float) -> bool:
        length = self.shape.epoch_batches
        stall_seconds = self._stall.seconds
        steady_seconds = seconds - self._startup_seconds - stall_seconds
        if seconds >= self.most_seconds and batches != length:
            has_pace = self._batches > self.shape.burst + bool(stall_seconds)
            if has_pace and steady_seconds >= self.least_seconds / 2:
                return True
            if self._has_room(self._longest_waits[0].seconds - stall_seconds if has_pace else self._startup_seconds):
                return False
            self._is_rough = not has_pace
            return True
        if steady_seconds < max(self.least_seconds, STALL_FACTOR * stall_seconds):
            return False
        if length is not None and batches * NEARLY_WHOLE >= length:
            return False
        rounds, rest = divmod(batches, self.shape.burst)
        return rounds >= LEAST_ROUNDS and not rest

    def _saved_seconds(self, first: _Epoch) -> float:
        """By how much a later epoch is shorter. Only starting one tells a set-up from a buffer that fills each time."""
        if not self.shape.keeps_processes or self.epochs == 1:
            return 0.0
        known_seconds = first.spawn_seconds if self.shape.workers else 0.0
        stall = self._stall
        start_seconds = self._startup_seconds - known_seconds - self.shape.burst * self._pace(first)
        is_cheap = self.shape.keeps_workers and first.seconds is not None  # as the workers have nothing in hand
        if not (stall.seconds or start_seconds > SLOW_START_SECONDS or is_cheap):
            return known_seconds
        slow_seconds = first.done_seconds[stall.batch]
        if not is_cheap and not self._has_room(slow_seconds):
            self._is_rough = True
            return known_seconds
        return max(known_seconds, slow_seconds - self._time_restart(stall.batch + 1))

    def _time_restart(self, batches: int) -> float:
        """The time of a further epoch's first batches."""
        start = self.clock()
        iterator = iter(self.loader)
        if self.shape.workers:  # they have first finished what the last epoch had asked for
            start = self.clock()
        for batch in islice(iterator, batches):
            self._take(batch)
        return self.clock() - start

    def _pace(self, epoch: _Epoch) -> float:
        """Seconds a batch, from the end of the workers' first round to that of their last whole one."""
        stall = self._stall
        done = [seconds - stall.seconds * (at >= stall.batch) for at, seconds in enumerate(epoch.done_seconds)]
        burst = self.shape.burst
        last = len(done) // burst * burst
        if last > burst:
            pace = (done[last - 1] - done[burst - 1]) / (last - burst)
        elif len(done) > burst:  # the second round has begun, and most of it would come at once
            pace = (done[-1] - done[0]) / burst
        else:
            pace = (done[-1] - epoch.spawn_seconds) / len(done)
        # A worker that runs ahead makes later rounds look quicker than the cores allow, which the first round does not.
        return max(pace, (done[-1] - self._startup_seconds) / len(done))

    def _predicted(self, epoch: _Epoch) -> Timing:
        pace = self._pace(epoch)
        rows_per_batch = self._rows / self._batches
        length = self.shape.epoch_batches
        if length is None:
            rate = rows_per_batch / pace
            return Timing(
                rate, self._batch_bytes, self._startup_seconds, False, rows_per_batch, is_rough=self._is_rough
            )
        first_seconds = epoch.done_seconds[-1] + max(0, length - self._batches) * pace
        rows = self.shape.epoch_rows or rows_per_batch * max(length, self._batches)
        later_seconds = first_seconds - self._saved_seconds(epoch)
        return self._timing(rows, first_seconds, later_seconds, whole=False, epoch_batches=length)

    def _timing(self, rows: float, first: float, later: float, whole: bool, epoch_batches: int) -> Timing:
        """From the seconds of the first epoch and of a later one."""
        rate = self.epochs * rows / (first + (self.epochs - 1) * later)
        batch_rows = self._rows / self._batches
        timing = Timing(rate, self._batch_bytes, self._startup_seconds, whole, batch_rows, epoch_batches, first, later)
        return replace(timing, is_rough=self._is_rough)
