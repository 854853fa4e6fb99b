"""Why a run did not get through: a hang, an exception or a death, with the sample and the user's line."""

import signal
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from dsexplore.base import codes
from dsexplore.base.blame import OWN_FAILURE_FIX
from dsexplore.base.codes import Code
from dsexplore.base.units import MIB, format_bytes, format_seconds
from dsexplore.base.usercode import Line, is_user_file
from dsexplore.loader.faults.blaming import Blamed, Wording, at, stop
from dsexplore.loader.faults.hazards import NO_WORKERS
from dsexplore.loader.faults.traces import Doing, Epoch, Fault, Index, Run, Traces
from dsexplore.measure.runner import Outcome, exit_words, is_signal
from dsexplore.report.findings import Finding

STUCK_SECONDS = 15  # on one sample, or a third of a shorter run
STUCK_FACTOR = 3  # times the slowest sample that did come
FILLING_BYTES = 8 * MIB  # a stream whose memory rose by this much meanwhile is filling a buffer
SHOWN_CALLS = 8
SLOW = "Pass a larger seconds= if it is only slow."
LONG_SOCKET_PATH = "AF_UNIX path too long"  # Python raises a plain OSError, with no number
READING_STAGES = ("sample", "samples", "item")


@dataclass(frozen=True)
class Failure:
    """`suspects` are the rows in hand, which may be at fault. It `is_explained` where no setting can be the cause."""

    finding: Finding
    suspects: list[Index] | None = None
    is_explained: bool = False


@dataclass(frozen=True)
class Ending:
    """All that is known of one run. At `deadline` its processes wrote their stacks."""

    outcome: Outcome
    traces: Traces
    deadline: float
    seconds: float
    wording: Wording

    @cached_property
    def run(self) -> Run:
        """As far as it came."""
        if self.outcome.value:
            return self.outcome.value
        progress = self.traces.progress.received()
        return progress[-1] if progress else Run()

    @cached_property
    def _faults(self) -> list[Fault]:
        """The last word on each."""
        return list({fault.serial: fault for fault in self.traces.faults.received()}.values())

    @property
    def has_batches(self) -> bool:
        has_posted = any(doing.stage == "loop" and doing.index for doing in self.traces.doings().values())
        return has_posted or any(epoch.count for epoch in self.run.epochs)

    def passed(self) -> Iterator[Blamed]:
        """The faults of the batches that the run went on from."""
        passed = [fault for fault in self._faults if _is_passed(fault)]
        if any(fault.blame == "reread" and not _is_passed(fault) for fault in self._faults):  # which is the failure
            passed = [fault for fault in passed if fault.blame != "reread"]
        if self.wording.is_stream and self.run.epochs:  # a shuffle gives the same item another position each time
            passed = [fault for fault in passed if fault.doing.since < self.run.epochs[0].ended] or passed
        return self.wording.findings(passed)

    def step_findings(self) -> Iterator[Blamed]:
        """Of a run with the user's step."""
        faults = [fault for fault in self._faults if fault.doing.stage == "step"]
        # Narrowing the first took further steps, which may have used up a scheduler.
        yield from self.wording.findings(faults[:1] + [fault for fault in faults[1:] if fault.blame != "history"])
        status = self.outcome.exit_status
        for pid, doing in self.traces.doings().items():
            if status is not None and doing.stage == "step":
                message = f"The step's process {_died(status)}.{at(_users(self.traces.stack(pid)))}"
                yield Blamed(Finding.of(codes.STEP_ERROR, message, "Mend the step."), "unknown")

    def failure(self, world_size: int) -> Failure | None:
        """None if the loader got through, or was still making progress when the time ran out."""
        failed = next((epoch for epoch in self.run.epochs if epoch.error), None)
        if failed and failed.is_own_failure:
            return Failure(Finding.of(codes.NOT_CHECKED, stop(failed.error), OWN_FAILURE_FIX))
        if failed and "nodesplitter" in failed.error:  # webdataset raises a plain ValueError
            message = f"webdataset refuses {world_size} ranks, as nothing splits the shards among them."
            fix = "Pass nodesplitter=wds.split_by_node to WebDataset."
            return Failure(Finding.of(codes.NO_RANK_SPLIT, message, fix, severity="error"))
        if failed:
            return self._raised(failed)
        if self.outcome.status == "timed out":
            return self._hang()
        if self.outcome.status == "ok":
            return None
        main = [(pid, doing) for pid, doing in self.traces.doings().items() if doing.worker is None]
        if not main:
            message = f"A copy of the loader did not load in a child process: {stop(self.outcome.reason)}"
            fix = "Keep a path in place of an open file or connection, and open it on first use."
            return Failure(Finding.of(codes.NOT_CHECKED, message, fix))
        if self.outcome.exit_status is not None:
            return self._death(*main[0], self.outcome.exit_status)
        return self._loader_error(self.outcome.reason, self.outcome.line)

    def _loader_error(self, reason: str, line: Line | None) -> Failure:
        message = f"The loader did not get through: {stop(reason)}{at(line)}"
        fix = "Mend that line." if line else "Run it in a plain loop for the whole traceback."
        if self.outcome.status == "over budget":
            name = self.wording.name
            fix = f"Use fewer workers or smaller batches; dx.profile_loader({name}) shows where the memory is."
        return Failure(Finding.of(codes.LOADER_ERROR, message, fix))

    def _raised(self, epoch: Epoch) -> Failure:
        faults = [fault for fault in self._faults if not _is_passed(fault)]
        if unsent := next((fault for fault in faults if fault.doing.stage == "sending"), None):
            message = f"A worker cannot send its batch, so the loop would wait for ever: {stop(unsent.error)}"
            fix = "Put only tensors, arrays and plain values into a batch."
            if LONG_SOCKET_PATH in unsent.error:
                fix = "Set TMPDIR to a shorter folder, such as /tmp: workers hand tensors over through a socket there."
            return Failure(Finding.of(codes.LOADER_HANG, message, fix), is_explained=True)
        doings = self.traces.doings()
        if dead := [pid for pid in self.run.deaths if pid in doings]:
            return self._death(dead[0], doings[dead[0]], self.run.deaths[dead[0]])
        fault = next((fault for fault in faults if fault.doing.worker == epoch.raised_in), None)
        if fault is None:
            return self._loader_error(epoch.error, epoch.line)
        finding, blame = next(self.wording.findings([fault]))
        is_batched = blame == "unknown" and fault.doing.stage == "samples"
        return Failure(finding, fault.doing.index if is_batched else None, blame in ("rows", "draws", "many", "reread"))

    def _death(self, pid: int, doing: Doing, status: int) -> Failure:
        line = _users(self.traces.stack(pid))
        message = f"{_who(doing)} {_died(status)} {self._during(doing)}.{at(line)}"
        code = codes.LOADER_ERROR
        fix = "Mend that line."
        if doing.stage in READING_STAGES:
            code = codes.SAMPLE_ERROR
            row = self.wording.row(doing)
            fix = self.wording.mend([] if row is None else [row])
        elif doing.stage == "collate":
            code = codes.COLLATE_ERROR
            if is_signal(status, "SIGBUS") and doing.worker is not None:  # where newer torch raises
                fix = f"Set {NO_WORKERS}, or enlarge /dev/shm, as with docker run --shm-size=8g."
                return Failure(Finding.of(codes.SHARED_MEMORY_LOW, f"{message} It ran out of shared memory.", fix))
        if is_signal(status, "SIGKILL"):
            fix = f"The system kills so when memory runs out, which dx.profile_loader shows. {fix}"
        return self._on_sample(doing, code, message, fix)

    def _hang(self) -> Failure | None:
        doings = self.traces.doings()
        if suspect := self._longest_wait(doings):
            pid, seconds = suspect
            if seconds >= self._patience(doings):
                return self._stuck(pid, doings[pid], seconds)
        if self.run.epochs or self.has_batches:
            return None
        message = f"No batch came in {format_seconds(self.seconds)}, though nothing was stuck for long."
        return Failure(Finding.of(codes.NOT_CHECKED, message, "Pass a larger seconds=."))

    def _longest_wait(self, doings: dict[int, Doing]) -> tuple[int, float] | None:
        """The process that has been at one thing the longest, and the seconds. None while the workers start."""
        busy = [pid for pid, doing in doings.items() if doing.stage != "idle" and self.traces.stack(pid)]
        is_starting = len(doings) <= self.wording.workers and not any(_users(self.traces.stack(pid)) for pid in busy)
        if is_starting or not busy:
            return None
        at_work = [pid for pid in busy if doings[pid].stage != "loop"]
        pid = min(at_work or busy, key=lambda pid: doings[pid].since)
        # The loop is stuck only once the workers have nothing left to do either.
        since = doings[pid].since if at_work else max(doing.since for doing in doings.values())
        return pid, self.deadline - since

    def _patience(self, doings: dict[int, Doing]) -> float:
        slowest = max((doing.slowest_seconds for doing in doings.values() if doing.stage != "loop"), default=0)
        return max(min(STUCK_SECONDS, self.seconds / 3), STUCK_FACTOR * slowest)

    def _stuck(self, pid: int, doing: Doing, seconds: float) -> Failure:
        if self.wording.is_stream and doing.index == 0 and (risen := self._rise(seconds / 2)) > FILLING_BYTES:
            message = f"No batch came in {format_seconds(self.seconds)}; a buffer took in {format_bytes(risen)} more."
            return Failure(Finding.of(codes.NOT_CHECKED, message, "Pass a larger seconds=."))
        stack = self.traces.stack(pid)
        message = f"{_who(doing)} has been stuck for {format_seconds(seconds)} {self._during(doing)}."
        message += f"{at(_users(stack))} Its stack, innermost first: {_calls(stack)}."
        fix = (
            "Give that call a timeout. If it waits for a lock, a thread or a connection, create that in the "
            f"worker, on first use: a fork copies no threads. {SLOW}"
        )
        return self._on_sample(doing, codes.LOADER_HANG, message, fix)

    def _rise(self, seconds: float) -> int:
        """Of the memory, in the last so many seconds."""
        readings = self.outcome.readings
        late = [each.memory_bytes for each in readings if each.seconds >= readings[-1].seconds - seconds]
        return late[-1] - late[0] if late else 0

    def _on_sample(self, doing: Doing, code: Code, message: str, fix: str) -> Failure:
        row = self.wording.row(doing)
        suspects = None
        if doing.stage in ("sample", "samples") and doing.index is not None:
            suspects = doing.index if doing.stage == "samples" else [doing.index]
        files = [file for during, file in self.traces.files.received() if during == doing]
        path = files[-1] if files else ""
        return Failure(Finding.of(code, message, fix, row=row, path=path or None), suspects)

    def _during(self, doing: Doing) -> str:
        match doing.stage:
            case "starting":
                return "in worker_init_fn"
            case "idle":
                return "between batches"
            case "loop":
                return f"before batch {doing.index or 0}"
            case "collate":
                return f"collating {self.wording.what(doing)}"
        return f"on {self.wording.what(doing)}"


def _is_passed(fault: Fault) -> bool:
    return fault.is_passed or fault.doing.stage == "values"


def _who(doing: Doing) -> str:
    return "The main process" if doing.worker is None else f"Worker {doing.worker}"


def _died(status: int) -> str:
    return exit_words(status) if status >= 0 else f"{exit_words(status)} ({signal.strsignal(-status)})"


def _users(stack: list[Line]) -> Line | None:
    return next((line for line in stack if is_user_file(line.file)), None)


def _calls(stack: list[Line]) -> str:
    """The innermost few, and all the user's."""
    shown = [line for depth, line in enumerate(stack) if depth < SHOWN_CALLS // 2 or is_user_file(line.file)][
        :SHOWN_CALLS
    ]
    return " ← ".join(f"{line.function} ({_package(line)}{line.place})" for line in shown)


def _package(line: Line) -> str:
    return f"{Path(line.file).parent.name}/" if line.file.endswith("__init__.py") else ""
