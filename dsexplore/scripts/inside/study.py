"""The steps of a sample, clocked on the script's own first batches, in the process that makes them."""

import random
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dsexplore.base.aliases import Batch, Sample
from dsexplore.loader._internals import Fetcher, Index
from dsexplore.loader.profiling.clock import SWITCH_SECONDS, Clock, stack_below
from dsexplore.loader.profiling.decoders import opencv_shown
from dsexplore.loader.profiling.places import Places
from dsexplore.loader.profiling.timed import name_of, timed_steps, where_of
from dsexplore.loader.profiling.walkthrough import Walkthrough
from dsexplore.measure.patches import Method
from dsexplore.scripts.inside.messages import Key, Noted, Studied, not_checked, tell

FIRST_TICK_SECONDS = 0.001
TICK_GROWTH_SECONDS = 0.00005  # a look, so that a quick loader gets enough of them and a slow one is not slowed
MOST_LOOKS = 400  # which give a share to about three points, over four seconds of the loader's work
MOST_BATCHES = 1000  # a loader that has not had its looks by then is too quick to matter
FREE_BATCHES = 8  # after these, a batch is clocked only while the thread has used under the next share of the time
OWN_SHARE = 0.002
LEAST_LOOKS = 10  # fewer say nothing
WASTE_LOOKS = 50
TELLING_GROWTH = 1.3  # a worker may end at any batch, so it tells what it has whenever its looks have grown so
FOLLOWED_BATCH = 2  # the first imports and opens what later ones find ready
FOLLOWED_SECONDS = 0.02  # following is slow, so it ends with the first sample that ends after this
IDLE_SECONDS = 1.0  # after which the thread ends, until there is another batch to make


class _Current(threading.local):
    study: "Study | None" = None


current = _Current()  # the study of the next batch that this thread makes


def studied(fetch: Method) -> Method:
    """Wraps the method that makes a batch."""

    def fetch_studied(fetcher: Fetcher, index: Index) -> Batch:
        study = current.study
        if study is None or study.is_done:
            return fetch(fetcher, index)
        current.study = None  # for a loader inside the dataset
        try:
            return study.fetch(fetcher, lambda: fetch(fetcher, index))
        finally:
            current.study = study

    return fetch_studied


@dataclass(frozen=True)
class StudyingStart:
    """A `worker_init_fn` that calls another, and has the first worker study its batches."""

    init: Callable[[int], object]
    folder: Path
    key: Key

    def __call__(self, worker: int) -> None:
        self.init(worker)
        current.study = None if worker else Study(self.folder, self.key)


def _making(make: Callable[[], Batch]) -> Batch:
    """The clock looks at what runs below this."""
    return make()


class Study:
    """Of one epoch. It makes no sample of its own, and a failure of its own only ends it."""

    def __init__(self, folder: Path, key: Key) -> None:
        self.is_done = False
        self._folder = folder
        self._key = key
        self._clock: Clock | None = None
        self._lock = threading.Lock()
        self._is_making = threading.Event()
        self._thread: threading.Thread | None = None
        self._born = time.perf_counter()
        self._own_seconds = 0.0  # of CPU time
        self._maker = 0
        self._began = 0.0
        self._batches = 0
        self._samples = 0  # this and the next are of the batches that were clocked
        self._seconds = 0.0
        self._looks = 0
        self._told_looks = LEAST_LOOKS / TELLING_GROWTH
        self._followed: list[Batch] = []  # until it is known what decoding costs

    def fetch(self, fetcher: Fetcher, make: Callable[[], Batch]) -> Batch:
        if self._batches >= FREE_BATCHES and self._own_seconds > OWN_SHARE * (time.perf_counter() - self._born):
            return make()
        collate = fetcher.collate_fn

        def collating(samples: list[Sample]) -> Batch:  # the clock knows it by this name
            self._samples += len(samples) if fetcher.auto_collation and isinstance(samples, list) else 1
            return collate(samples)

        self._guarded(self._prepare, fetcher)
        if self._clock is None or self.is_done:
            return make()
        self._batches += 1
        fetcher.collate_fn = collating
        try:
            # A debugger or a measure of coverage keeps its trace function.
            is_followed = self._batches == FOLLOWED_BATCH and sys.gettrace() is None
            batch = self._follow(self._clock.seen, make) if is_followed else self._time(make)
        finally:
            fetcher.collate_fn = collate
        self._guarded(self._tell, self._clock, not hasattr(fetcher, "dataset_iter"))
        return batch

    def _guarded(self, work: Callable[..., None], *arguments: Any) -> None:
        try:
            work(*arguments)
        except Exception as error:
            self.is_done = True
            tell(self._folder, Noted(self._key, not_checked("The steps of a sample are not all known.", error)))

    def _prepare(self, fetcher: Fetcher) -> None:
        if self._batches in (0, FOLLOWED_BATCH - 1):  # the first batch stands in only until there are others
            places = self._clock.places if self._clock else Places(fetcher.dataset, fetcher.collate_fn)
            with self._lock:
                self._clock = Clock(places, Walkthrough(places, FOLLOWED_SECONDS))
                self._looks = 0
            self._samples = 0
            self._seconds = 0.0
            self._told_looks = LEAST_LOOKS / TELLING_GROWTH
        if self._thread is None or not self._thread.is_alive():
            self._thread = threading.Thread(target=self._guarded, args=(self._look,), name="dsexplore", daemon=True)
            self._thread.start()

    def _follow(self, seen: Walkthrough, make: Callable[[], Batch]) -> Batch:
        with opencv_shown():
            batch = seen.follow(map(_making, [make]))
        self._samples = 0
        if not seen.failure and (seen.pictures or seen.cuts.clips):
            self._followed = [batch]
        return batch

    def _time(self, make: Callable[[], Batch]) -> Batch:
        interval = sys.getswitchinterval()
        sys.setswitchinterval(SWITCH_SECONDS)
        self._maker = threading.get_ident()
        self._began = time.perf_counter()
        self._is_making.set()
        try:
            with opencv_shown():
                return _making(make)
        finally:
            self._is_making.clear()
            self._seconds += time.perf_counter() - self._began
            sys.setswitchinterval(interval)

    def _look(self) -> None:
        """At random moments, as a fixed rhythm could keep time with the batches."""
        chance = random.Random()
        while not self.is_done and self._looks < MOST_LOOKS and self._is_making.wait(IDLE_SECONDS):
            tick = FIRST_TICK_SECONDS + TICK_GROWTH_SECONDS * self._looks
            pause = chance.expovariate(1 / tick)
            began = time.thread_time()
            due = time.perf_counter() + pause
            time.sleep(pause)
            with self._lock, suppress(KeyError):  # a thread that made batches may have ended
                stack = stack_below(self._maker, _making.__code__) if self._is_making.is_set() else []
                if stack and self._clock:
                    late_seconds = time.perf_counter() - max(due, self._began)  # as C code has held the interpreter
                    self._clock.note(stack, tick + late_seconds)
                    self._looks += 1
                del stack  # whose frames hold the samples
            self._own_seconds += time.thread_time() - began

    def _tell(self, clock: Clock, has_index: bool) -> None:
        is_enough = self._looks >= MOST_LOOKS
        self.is_done = self._batches >= MOST_BATCHES
        if not self._samples or (self._looks < TELLING_GROWTH * self._told_looks and not is_enough):
            return
        self._told_looks = self._looks
        self.is_done = self.is_done or (is_enough and self._batches >= FOLLOWED_BATCH)
        sample_seconds = self._seconds / self._samples
        with self._lock:
            steps: list[dict[str, object]] = [
                {
                    "step": name_of(step.place),
                    "where": where_of(step.place),
                    "seconds": step.seconds,
                    "share": step.seconds / sample_seconds,
                    "gives": step.gives,
                }
                for step in timed_steps(clock, sample_seconds)
            ]
            tell(self._folder, Studied(self._key, self._looks if self._batches > 1 else 0, steps))
            if self._followed and self._looks >= WASTE_LOOKS:
                self._tell_wastes(clock, has_index)

    def _tell_wastes(self, clock: Clock, has_index: bool) -> None:
        from dsexplore.loader.profiling.waste import wastes  # with Pillow, which only a loader of media has in use

        clock.places.subjects.clear()  # to time one of the user's transforms would use up its random numbers
        for waste in wastes(clock, self._followed.pop()):
            tell(self._folder, Noted(self._key, waste.finding(is_stream=not has_index)))
