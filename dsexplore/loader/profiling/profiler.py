"""`dx.profile_loader`: runs a loader in this process, and records each batch."""

import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import Any

from dsexplore.base import codes
from dsexplore.base.errors import OptionError, one_line, safe_cause
from dsexplore.base.progress import progress
from dsexplore.base.units import counted, require_positive
from dsexplore.loader.copying import twin
from dsexplore.loader.profiling.causes import restart_findings
from dsexplore.loader.profiling.growth import Settling
from dsexplore.loader.profiling.profile import LoaderProfile, Subject
from dsexplore.loader.profiling.recording import MEMORY_COLUMNS, CoreLog, MemoryLog
from dsexplore.measure.allowance import available_bytes
from dsexplore.measure.payload import payload_bytes, tensors
from dsexplore.measure.randomness import OwnRandomness
from dsexplore.report.findings import Finding

__all__ = ["MEMORY_COLUMNS", "epoch_batches", "profile_loader", "require_step", "wait_for_gpu"]


def wait_for_gpu() -> None:
    """A step only queues its work on a GPU, and that time would otherwise count as waiting for data."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        torch.cuda.synchronize()


def epoch_batches(loader: Any) -> int | None:
    """The length of a loader that knows it."""
    try:
        return len(loader)
    except (TypeError, NotImplementedError):
        return None


def require_step(step: Any) -> None:
    """Refuse a step that cannot be called."""
    if step is not None and not callable(step):
        raise OptionError(f"step= is a {type(step).__name__}. Give a function that takes a batch, without calling it.")


def profile_loader(
    loader: Iterable[Any], *, batches: int = 50, step: Callable[[Any], Any] | None = None
) -> LoaderProfile:
    """Measure the wait, the payload and the memory at each of the first batches of any iterable.

    `step(batch)` is the training step. An interrupt, or an exception after the first batch, keeps what was measured.

    >>> profile = dx.profile_loader(loader, batches=100, step=train_step)
    >>> profile.peak_bytes, profile.findings, profile.hotspots
    """
    require_positive(batches, "batches")
    require_step(step)
    if isinstance(loader, str | bytes) or not (hasattr(loader, "__iter__") or hasattr(loader, "__getitem__")):
        raise OptionError(f"A {type(loader).__name__} is not a loader. Give a DataLoader or any iterable of batches.")
    waits = list[float]()
    steps = list[float]()
    cores = CoreLog()
    memory = MemoryLog(loader)
    notes = []
    stage = "loader"
    room = None
    gives_tensors = False
    settling = Settling()
    # A step trains, so its draws are the user's own. Without one, a seeded run goes on as if nothing had happened.
    randomness = OwnRandomness({"loader": loader}).swapped() if step is None else nullcontext()
    with randomness, memory, ThreadPoolExecutor(1) as helper, progress("Profiling", batches, "batch") as bar:
        length = epoch_batches(loader)
        next_mark = max(1, memory.workers)
        try:
            cores.begin()
            for batch in (iterator := iter(twin(loader))):
                waits.append(cores.end())
                steps.append(0.0)
                count, is_last = len(waits), len(waits) >= batches or len(waits) == length
                if count == 1:
                    gives_tensors, settling = bool(tensors(batch)), Settling.of(batch, memory.workers)
                note = partial(memory.note, count - 1, payload_bytes(batch), iterator, is_last)
                if step is None:
                    note()
                else:  # the step hides the cost of a sample, as it spends its time outside the interpreter
                    sampled, stage, began = helper.submit(note), "step", time.perf_counter()
                    step(batch)
                    wait_for_gpu()
                    stage, steps[-1] = "loader", time.perf_counter() - began
                    sampled.result()
                if is_last or count == next_mark:  # ever more seldom, as a stream may end at any batch
                    cores.mark(count, memory.children)
                    next_mark *= 2
                if is_last:
                    room = available_bytes()  # while the workers still hold their memory
                    break
                bar.update()
                cores.begin()
        except KeyboardInterrupt:
            message = f"The run was interrupted after {counted(len(waits), 'batch')}."
            notes.append(Finding.of(codes.INTERRUPTED, message, "Run it again for the rest."))
        except Exception as error:
            at = len(waits) - (stage == "step")
            if not at and safe_cause(error):  # there is nothing to keep, and the traceback is what helps
                raise
            message = f"The {stage} raised at batch {at:,}: {one_line(error)}"
            fix = "Run it in a plain loop for the whole traceback."
            fix = "dx.check(loader) names the sample and your line." if stage == "loader" else fix
            notes.append(Finding(f"{stage}-error", "error", message, fix))
    if not waits and not notes:
        fix = "Check that the dataset has rows, and with drop_last=True at least one whole batch."
        notes.append(Finding.of(codes.NO_BATCHES, "The loader yielded no batch.", fix))
    if memory.queued and not memory.probe.sees_shared:
        message = "This system does not show the batches that wait in shared memory, so they are not counted."
        notes.append(Finding.of(codes.SHARED_NOT_COUNTED, message, f"Allow for up to {memory.queued} more batches."))
    frame = memory.frame()
    frame.insert(1, "wait_seconds", waits[: len(frame)])
    frame.insert(2, "step_seconds", steps[: len(frame)])
    notes += [*memory.copying(frame), *restart_findings(loader, frame, length)]
    return LoaderProfile(
        frame,
        room or available_bytes(),
        memory.queued,
        length,
        has_step=step is not None,
        notes=tuple(notes),
        usage=cores.usage(),
        _settling=settling,
        _subject=Subject(loader, gives_tensors),
    )
