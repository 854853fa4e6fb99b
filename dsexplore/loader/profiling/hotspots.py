"""Where the time of a batch goes: a copy of the loader does one worker's job in a child process, under pyinstrument."""

import gc
import multiprocessing
import queue
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import mean, median
from typing import NamedTuple

import pandas as pd

from dsexplore.base.aliases import Batch, Loader, Sample
from dsexplore.base.errors import OptionError
from dsexplore.base.secrets import redact
from dsexplore.base.usercode import Line
from dsexplore.loader import _internals
from dsexplore.loader.copying import copy_runner, set_workers, unpacked
from dsexplore.loader.profiling import decoders, stacks
from dsexplore.loader.profiling.clock import SWITCH_SECONDS, Clock, stack_below
from dsexplore.loader.profiling.places import Places
from dsexplore.loader.profiling.stacks import COLLATING, DECODING, HANDING_OVER, READING, Call, Function
from dsexplore.loader.profiling.steps import steps_frame, with_kinds
from dsexplore.loader.profiling.timed import Timed, timed_steps
from dsexplore.loader.profiling.walkthrough import Walkthrough
from dsexplore.loader.profiling.waste import Waste, waste_not_checked, wastes
from dsexplore.loader.structure import is_stream, torch_loader
from dsexplore.measure.allowance import budget_bytes
from dsexplore.report.findings import Finding
from dsexplore.search.aliases import Payload

PLAIN_SECONDS = 1.5
PROFILED_SECONDS = 1.0
TICK_SECONDS = 0.001  # a thousand stacks give a share to about two points
SPARE_SECONDS = 60  # for loading the copy, beyond what its batches are known to take
HANDOVERS = 5
HANDOVER_SECONDS = 10

Lines = dict[Function, dict[int, float]]  # the seconds of each line of each function


@dataclass(frozen=True)
class Breakdown:
    """`stages` has seconds a batch. Without workers, handing over is what it would cost with them."""

    hotspots: pd.DataFrame
    stages: dict[str, float]
    steps: pd.DataFrame
    findings: tuple[Finding, ...] = ()

    @property
    def making_seconds(self) -> float:
        return sum(seconds for stage, seconds in self.stages.items() if stage != HANDING_OVER)


class _Measured(NamedTuple):
    lines: Lines
    stages: dict[str, float]
    steps: list[Timed]
    wastes: list[Waste]
    failure: str  # of the walkthrough


def break_down(loader: Loader, batch_seconds: float) -> Breakdown:
    """Measure a loader that takes up to `batch_seconds` to make a batch."""
    if "torch" in sys.modules:
        _internals.require_patched_names()
    with copy_runner(loader, [__name__, "pyinstrument"]) as runner:
        seconds = SPARE_SECONDS + 3 * HANDOVERS * batch_seconds
        outcome = runner.run(_measure, seconds=seconds, budget_bytes=budget_bytes(None))
    if outcome.status == "interrupted":
        raise KeyboardInterrupt
    if outcome.status != "ok":
        raise OptionError(f"A copy of the loader did not get through ({redact(outcome.reason)}).")
    measured: _Measured = outcome.value
    findings = [waste.finding(is_stream(loader)) for waste in measured.wastes]
    if measured.failure:
        findings.append(waste_not_checked(f"dsexplore could not follow a batch: {measured.failure}"))
    return Breakdown(_hotspots(measured.lines), measured.stages, steps_frame(measured.steps), tuple(findings))


def _hotspots(lines: Lines) -> pd.DataFrame:
    total = sum(sum(seconds.values()) for seconds in lines.values())
    rows = []
    for function, seconds in lines.items():
        slowest = Line(function.file, max(seconds, key=seconds.__getitem__), "<module>")
        rows.append((*function, sum(seconds.values()) / total, redact(str(slowest))))
    frame = pd.DataFrame(rows, columns=["function", "file", "line", "share", "slowest_line"])
    return frame.sort_values("share", ascending=False, ignore_index=True)


class _Handovers:
    """Times how long a batch takes through a queue, as from a worker to the main process."""

    def __init__(self) -> None:
        self.latest: list[Batch] = []  # empty once it has been sent
        self._queue = multiprocessing.get_context().Queue()
        self._seconds: list[float] = []
        self._can_send = True

    def send_latest(self) -> None:
        if not self.latest or not self._can_send or len(self._seconds) >= HANDOVERS:
            return
        began = time.perf_counter()
        self._queue.put(self.latest.pop())
        try:
            self._queue.get(timeout=HANDOVER_SECONDS)
        except queue.Empty:  # it cannot be pickled
            self._can_send = False
        else:
            self._seconds.append(time.perf_counter() - began)

    def usual_seconds(self) -> float | None:
        """Without the first, which starts the threads that send."""
        return median(self._seconds[1:]) if self._can_send and self._seconds[1:] else None


def _become_worker(loader: Loader, handovers: _Handovers, sizes: list[int]) -> None:
    """Have a DataLoader work in this process as its first worker would. `sizes` gets the samples of each batch."""
    import torch

    collate = loader.collate_fn
    workers = loader.num_workers
    usual_size = loader.batch_size or 1

    def collating(samples: list[Sample]) -> Batch:
        batch = collate(samples)
        handovers.latest = [batch]
        sizes.append(len(samples) if loader.batch_sampler is not None and isinstance(samples, list) else usual_size)
        return batch

    set_workers(loader, num_workers=0, pin_memory=False, collate_fn=collating)
    if workers:
        _internals.pose_as_first_worker(loader.dataset, workers)
        torch.set_num_threads(1)
        if loader.worker_init_fn:
            loader.worker_init_fn(0)


def _endless(loader: Loader) -> Iterator[Batch]:
    while True:
        is_empty = True
        for batch in loader:
            is_empty = False
            yield batch
        if is_empty:
            raise ValueError("it yields no batch any more")


def _in_loader(calls: list[Call]) -> list[Call]:
    return stacks.below(calls, _endless.__name__, __file__)


def _pace(batches: Iterator[Batch], seconds: float, after_each: Callable[[], None] = lambda: None) -> float:
    count = 0
    total = 0.0
    while total < seconds:
        began = time.perf_counter()
        next(batches)
        total += time.perf_counter() - began
        count += 1
        after_each()
    return total / count


@contextmanager
def _clocking(clock: Clock) -> Iterator[None]:
    done = threading.Event()
    main = threading.get_ident()

    def tick() -> None:
        last = time.perf_counter()
        while not done.wait(TICK_SECONDS):
            stack = stack_below(main, _endless.__code__)
            now = time.perf_counter()
            if stack:
                clock.note(stack, now - last)
            last = now

    sys.setswitchinterval(SWITCH_SECONDS)
    thread = threading.Thread(target=tick, daemon=True)
    thread.start()
    yield
    done.set()
    thread.join()


class _Tick(NamedTuple):
    """One stack that pyinstrument saw."""

    owner: Call
    stage: str
    seconds: float


def _profiled(batches: Iterator[Batch]) -> list[_Tick]:
    from pyinstrument import Profiler

    with Profiler(TICK_SECONDS, async_mode="disabled") as profiler:
        _pace(batches, PROFILED_SECONDS)
    ticks = []
    for stack, seconds in profiler.last_session.frame_records if profiler.last_session else []:
        if calls := _in_loader(stacks.calls_of_record(stack)):
            ticks.append(_Tick(stacks.owner(calls), stacks.stage(calls), seconds))
    return ticks


def _weighed(
    ticks: list[_Tick], clocked: dict[Function, float], batch_seconds: float
) -> tuple[Lines, dict[str, float]]:
    """Each function gets the time that it was clocked at, and the stages add up to one batch."""
    profiled = defaultdict[Function, float](float)
    for tick in ticks:
        profiled[tick.owner.function] += tick.seconds
    lines: Lines = {function: defaultdict(float) for function in profiled}
    stages = dict.fromkeys((READING, DECODING, COLLATING), 0.0)
    for tick in ticks:
        function = tick.owner.function
        seconds = tick.seconds * max(clocked.get(function, 0), TICK_SECONDS) / profiled[function]
        lines[function][tick.owner.line] += seconds
        stages[tick.stage] = stages.get(tick.stage, 0) + seconds
    total = sum(stages.values()) or 1
    return lines, {stage: batch_seconds * seconds / total for stage, seconds in stages.items()}


def _measure(payload: Payload) -> _Measured:
    loader = unpacked(payload)
    handovers = _Handovers()
    sizes: list[int] = []
    inner = torch_loader(loader)
    collate = getattr(inner, "collate_fn", None)
    if inner is not None:
        _become_worker(inner, handovers, sizes)
    batches = _endless(loader)
    next(batches)  # which imports, opens and fills what later ones find ready
    handovers.send_latest()
    places = Places(loader if inner is None else inner.dataset, collate)
    seen = Walkthrough(places)
    clock = Clock(places, seen)
    gc.freeze()  # a full collection among all that was imported would count toward whichever step it fell in
    with decoders.opencv_shown():
        followed = seen.follow(batches)
        sizes.clear()
        with _clocking(clock):
            batch_seconds = _pace(batches, PLAIN_SECONDS, handovers.send_latest)
    steps = with_kinds(timed_steps(clock, batch_seconds / (mean(sizes or [1]) or 1)), places, seen)
    lines, stages = _weighed(_profiled(batches), clock.functions, batch_seconds)
    if (seconds := handovers.usual_seconds()) is not None:
        stages[HANDING_OVER] = seconds
    return _Measured(lines, stages, steps, [] if seen.failure else wastes(clock, followed), seen.failure)
