"""Where the time of a batch goes: a copy of the loader does one worker's job in a child process, under pyinstrument."""

import multiprocessing
import os
import queue
import re
import sys
import threading
import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dsexplore.base.errors import OptionError
from dsexplore.base.secrets import redact
from dsexplore.base.usercode import PACKAGE, Line, is_user_file
from dsexplore.loader.copying import copy_runner, set_workers, unpacked
from dsexplore.loader.structure import torch_loader
from dsexplore.measure.allowance import budget_bytes

PLAIN_SECONDS = 1.5
PROFILED_SECONDS = 1.0
TICK_SECONDS = 0.001  # a thousand stacks give a share to about two points
SPARE_SECONDS = 60  # for loading the copy, beyond what its batches are known to take
HANDOVERS = 5
HANDOVER_SECONDS = 10
READING = "reading"
DECODING = "decoding and transforms"
COLLATING = "collating"
HANDING_OVER = "handing over"
BUILT_IN = "<built-in>"
READING_CALLS = re.compile(
    r"(?!BytesIO|StringIO)(\w+\.)?(open|p?read\w*|seek|l?stat|listdir|scandir|recv\w*|sleep|acquire|poll|select"
    r"|fromfile|execute|fetch\w+)$|Transaction\.get$"
)
READING_FILES = re.compile(
    r"/(h5py|fsspec|s3fs|botocore|requests|urllib3?|httpx|http|zarr|pyarrow)/|/(socket|ssl|tarfile|zipfile|memmap"
    r"|_?npyio\w*|gopen|tariterators|datasets/table|subprocess)(/__init__)?\.py$"
)
READING_FUNCTIONS = {"query_table"}  # of `datasets`


@dataclass(frozen=True)
class Breakdown:
    """`stages` has seconds a batch. Without workers, handing over is what it would cost with them."""

    hotspots: pd.DataFrame
    stages: dict[str, float]

    @property
    def making_seconds(self) -> float:
        return sum(seconds for stage, seconds in self.stages.items() if stage != HANDING_OVER)


class _Call(NamedTuple):
    function: str
    file: str
    first_line: int
    line: int


def break_down(loader: Any, batch_seconds: float) -> Breakdown:
    """Measure a loader that takes up to `batch_seconds` to make a batch."""
    with copy_runner(loader, [__name__, "pyinstrument"]) as runner:
        seconds = SPARE_SECONDS + 2 * HANDOVERS * batch_seconds
        outcome = runner.run(_measure, seconds=seconds, budget_bytes=budget_bytes(None))
    if outcome.status == "interrupted":
        raise KeyboardInterrupt
    if outcome.status != "ok":
        raise OptionError(f"A copy of the loader did not get through ({redact(outcome.reason)}).")
    lines, stages = outcome.value
    total = sum(sum(times.values()) for times in lines.values())
    rows = []
    for (function, file, first), times in lines.items():
        share = sum(times.values()) / total
        slowest = Line(file, times.most_common(1)[0][0], "<module>")
        rows.append((function, file, first, share, redact(str(slowest))))
    frame = pd.DataFrame(rows, columns=["function", "file", "line", "share", "slowest_line"])
    return Breakdown(frame.sort_values("share", ascending=False, ignore_index=True), stages)


def _become_worker(loader: Any, made: list[Any]) -> None:
    """Have a DataLoader work in this process as its first worker would, and leave its latest batch in `made`."""
    import torch

    collate = loader.collate_fn
    workers = loader.num_workers

    def collating(samples: Any) -> Any:
        made[:] = [collate(samples)]
        return made[0]

    set_workers(loader, num_workers=0, pin_memory=False, collate_fn=collating)
    if workers:
        module = torch.utils.data._utils.worker
        module._worker_info = module.WorkerInfo(id=0, num_workers=workers, seed=0, dataset=loader.dataset)
        torch.set_num_threads(1)
        if loader.worker_init_fn:
            loader.worker_init_fn(0)


def _endless(loader: Any) -> Iterator[None]:
    while True:
        is_empty = True
        for _ in loader:
            is_empty = False
            yield
        if is_empty:
            raise ValueError("it yields no batch any more")


def _pace(batches: Iterator[None], seconds: float, after_each: Callable[[], Any] = lambda: None) -> float:
    times = list[float]()
    while sum(times) < seconds:
        began = time.perf_counter()
        next(batches)
        times.append(time.perf_counter() - began)
        after_each()
    return sum(times) / len(times)


@contextmanager
def _clocked() -> Iterator[Counter[Any]]:
    """The seconds of each function, as another thread sees them.

    pyinstrument's hook can make Python's calls four times as slow, and leaves C as it is. This slows neither, but
    cannot see which C function is at work, so it only sets the weight of what pyinstrument finds.
    """
    clocked = Counter[Any]()
    done = threading.Event()
    main = threading.get_ident()

    def tick() -> None:
        last = time.perf_counter()
        while not done.wait(TICK_SECONDS):
            frames = traceback.walk_stack(sys._current_frames()[main])
            stack = [_Call((code := at.f_code).co_name, code.co_filename, code.co_firstlineno, 0) for at, _ in frames]
            seconds = (now := time.perf_counter()) - last
            last = now
            if calls := _in_loader(stack[::-1]):
                clocked[_owner(calls)[:3]] += seconds  # type: ignore[assignment]

    sys.setswitchinterval(TICK_SECONDS / 10)  # or it would get its turn only where a library lets go of the lock
    thread = threading.Thread(target=tick, daemon=True)
    thread.start()
    yield clocked
    done.set()
    thread.join()


def _measure(payload: dict[str, Any]) -> tuple[dict[tuple[str, str, int], Counter[int]], dict[str, float]]:
    from pyinstrument import Profiler

    loader = unpacked(payload)
    made = list[Any]()
    handovers = list[float]()
    if (inner := torch_loader(loader)) is not None:
        _become_worker(inner, made)
    batches = _endless(loader)
    channel = multiprocessing.get_context().Queue()
    next(batches)  # which imports, opens and fills what later ones find ready

    def hand_over() -> None:
        if made and len(handovers) < HANDOVERS:
            began = time.perf_counter()
            channel.put(made.pop())
            with suppress(queue.Empty):
                channel.get(timeout=HANDOVER_SECONDS)
                handovers.append(time.perf_counter() - began)
                return
            handovers.extend([np.nan] * HANDOVERS)  # it cannot be pickled

    hand_over()  # the first starts the threads that send
    with _clocked() as clocked:
        pace = _pace(batches, PLAIN_SECONDS, hand_over)
    with Profiler(TICK_SECONDS, async_mode="disabled") as profiler:
        _pace(batches, PROFILED_SECONDS)
    records = profiler.last_session.frame_records if profiler.last_session else []
    seen = [(_owner(calls), _stage(calls), seconds) for stack, seconds in records if (calls := _loader_calls(stack))]
    profiled: dict[Any, float] = defaultdict(float)
    for owner, _, seconds in seen:
        profiled[owner[:3]] += seconds
    lines: dict[tuple[str, str, int], Counter[int]] = defaultdict(Counter)
    stages = dict.fromkeys((READING, DECODING, COLLATING), 0.0)
    for owner, stage, seconds in seen:
        seconds *= max(clocked[owner[:3]], TICK_SECONDS) / profiled[owner[:3]]
        lines[owner[:3]][owner.line] += seconds  # type: ignore[assignment]
        stages[stage] += seconds
    stages = {stage: pace * seconds / (sum(stages.values()) or 1) for stage, seconds in stages.items()}
    if len(handovers) > 1 and not np.isnan(handovers).any():
        stages[HANDING_OVER] = float(np.median(handovers[1:]))
    return dict(lines), stages


def _loader_calls(stack: Sequence[str]) -> list[_Call]:
    """The calls below `_endless`, outermost first. pyinstrument gives each as text, with attributes after the first."""
    calls = []
    for entry in stack:
        identity, *attributes = entry.split("\x01")
        function, file, first = identity.split("\x00")
        line = next((each[1:] for each in attributes if each[0] == "l" and each[1:].isdigit()), first)
        calls.append(_Call(function, file, int(first), int(line)))
    return _in_loader(calls)


def _in_loader(calls: list[_Call]) -> list[_Call]:
    start = next((at for at, call in enumerate(calls) if call[:2] == ("_endless", __file__)), len(calls))
    return calls[start + 1 :]


def _is_users(call: _Call) -> bool:
    is_function = not call.function.startswith("<") or call.function == "<lambda>"  # a comprehension is part of one
    return is_function and call.file != BUILT_IN and is_user_file(call.file)


def _owner(calls: list[_Call]) -> _Call:
    """The innermost of the user's functions. Outside them all, the library function that the DataLoader called."""
    plumbing = tuple(os.sep + name for name in ("dataloader.py", "fetch.py", "pipeline.py", "data_loader.py"))
    libraries = [call for call in calls if call.file != BUILT_IN and not call.file.startswith(PACKAGE)]
    called = [call for call in libraries if not call.file.endswith(plumbing)]
    # The stages of a pipeline pull from each other, so there the innermost is the one at work.
    stages = [call for call in called if f"{os.sep}webdataset{os.sep}" in call.file]
    return next(filter(_is_users, reversed(calls)), None) or (stages[-1:] or called or libraries or calls)[0]


def _stage(calls: list[_Call]) -> str:
    if any("collat" in call.function for call in calls):
        return COLLATING
    for call in reversed(calls):
        if _is_users(call):
            break
        is_reading = READING_CALLS.match(call.function) if call.file == BUILT_IN else call.function in READING_FUNCTIONS
        if is_reading or READING_FILES.search(call.file.replace(os.sep, "/")):
            return READING
    return DECODING
