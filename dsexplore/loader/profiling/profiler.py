"""`dx.profile_loader`: runs a loader in this process, and records each batch."""

import dataclasses
import time
from array import array
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress

import pandas as pd

from dsexplore.base import codes
from dsexplore.base.aliases import Batch, Loader, TrainingStep
from dsexplore.base.errors import OptionError, one_line, safe_cause
from dsexplore.base.interrupts import stop_after_cell
from dsexplore.base.progress import progress
from dsexplore.base.units import counted, require_positive
from dsexplore.loader.copying import set_workers, twin, worker_method
from dsexplore.loader.frameworks import Found, Loaders
from dsexplore.loader.growth import Settling
from dsexplore.loader.lightning import is_combined
from dsexplore.loader.profiling.causes import program_findings, restart_findings, thread_findings
from dsexplore.loader.profiling.columns import Reading
from dsexplore.loader.profiling.cores import CoreLog, Usage
from dsexplore.loader.profiling.edits import edit_findings
from dsexplore.loader.profiling.profile import LoaderProfile
from dsexplore.loader.profiling.programs import NotingStart, ProgramLog
from dsexplore.loader.profiling.unused import batch_keys, unused_columns
from dsexplore.loader.recording import MemoryLog
from dsexplore.loader.running_out import spare_descriptors, uses_frame
from dsexplore.loader.steps import require_step, wait_for_gpu
from dsexplore.loader.structure import epoch_batches, restart_batches, settings_of, shard_count, torch_loader
from dsexplore.measure.allowance import available_bytes
from dsexplore.measure.payload import payload_bytes, tensors
from dsexplore.measure.randomness import OwnRandomness
from dsexplore.report.findings import Finding

END = object()


class _Recording:
    """One run over the first batches of a loader's twin."""

    def __init__(self, loader: Loader, most_batches: int, step: TrainingStep | None) -> None:
        self._loader = loader
        self._most_batches = most_batches
        self._step = step
        self._cores = CoreLog()
        self._memory = MemoryLog(loader)
        self._programs = ProgramLog(self._memory.workers)
        self._length: int | None = None
        self._iterator: Iterator[Batch] = iter(())  # kept, so that the workers outlive the readings
        self._wait_seconds = array("d")
        self._step_seconds = array("d")
        self._next_mark = max(1, self._memory.workers)
        self._is_in_step = False
        self._ending: Finding | None = None  # what cut the run short
        self._room_bytes: int | None = None
        self._gives_tensors = False
        self._keys: set[object] = set()
        self._settling = Settling()

    def run(self) -> None:
        self._length = epoch_batches(self._loader)
        copy = twin(self._loader)
        if torch_loader(copy) is not torch_loader(self._loader):
            self._memory.follow_workers(copy)
            if worker_method(copy):
                set_workers(copy, worker_init_fn=NotingStart(torch_loader(copy).worker_init_fn, self._programs))
        patches = self._programs.follow(is_loading=lambda: self._cores.is_waiting)
        try:
            with spare_descriptors(), self._memory:
                self._take_batches(copy)
        except KeyboardInterrupt:
            stop_after_cell()
            message = f"The run was interrupted after {counted(len(self._wait_seconds), 'batch')}."
            self._ending = Finding.of(codes.INTERRUPTED, message, "Run it again for the rest.")
        except Exception as error:
            at = len(self._wait_seconds) - 1 if self._is_in_step else len(self._wait_seconds)
            if not at and safe_cause(error):  # there is nothing to keep, and the traceback is what helps
                raise
            self._ending = self._failure(error, at)
        finally:
            patches.undo()

    def _take_batches(self, loader: Loader) -> None:
        total = min(self._most_batches, self._length or self._most_batches)
        with ThreadPoolExecutor(1) as helper, progress("Profiling", total, "batch") as bar:
            self._cores.begin()
            self._iterator = iter(loader)
            # A `for` would ask for an iterator again, and Lightning's CombinedLoader would start its workers twice.
            while (batch := next(self._iterator, END)) is not END:
                self._wait_seconds.append(self._cores.end())
                self._step_seconds.append(0.0)
                count = len(self._wait_seconds)
                is_last = count >= self._most_batches or count == self._length
                self._see(batch, count, is_last, helper)
                if is_last:
                    self._room_bytes = available_bytes()  # while the workers still hold their memory
                    return
                bar.update()
                self._cores.begin()

    def _see(self, batch: Batch, count: int, is_last: bool, helper: ThreadPoolExecutor) -> None:
        if count == 1:
            self._gives_tensors = bool(tensors(batch))
            self._keys = batch_keys(batch)
            self._settling = Settling.of(batch, self._loader)
        if self._step is None:
            self._memory.note(count - 1, payload_bytes(batch), self._iterator, is_last)
        else:  # the step hides the cost of a sample, as it spends its time outside the interpreter
            noted = helper.submit(self._memory.note, count - 1, payload_bytes(batch), self._iterator, is_last)
            self._time_step(self._step, batch)
            noted.result()
        if is_last or count == self._next_mark:  # ever more seldom, as a stream may end at any batch
            self._cores.mark(count, self._memory.children)
            self._next_mark *= 2

    def _time_step(self, step: TrainingStep, batch: Batch) -> None:
        self._is_in_step = True
        began = time.perf_counter()
        step(batch)
        wait_for_gpu()
        self._step_seconds[-1] = time.perf_counter() - began
        self._is_in_step = False

    def _failure(self, error: Exception, at: int) -> Finding:
        what = f"raised at batch {at:,}: {one_line(error)}"
        if self._is_in_step:
            return Finding.of(codes.STEP_ERROR, f"The step {what}", "Run it in a plain loop for the whole traceback.")
        return Finding.of(codes.LOADER_ERROR, f"The loader {what}", "dx.check names the sample and your line.")

    def _notes(self, frame: pd.DataFrame) -> Iterator[Finding]:
        memory = self._memory
        if self._ending:
            yield self._ending
        elif not self._wait_seconds:
            fix = "Check that the dataset has rows, and with drop_last=True at least one whole batch."
            yield Finding.of(codes.NO_BATCHES, "The loader yielded no batch.", fix)
        if memory.queued and not memory.probe.sees_shared:
            message = "This system does not show the batches that wait in shared memory, so they are not counted."
            yield Finding.of(codes.SHARED_NOT_COUNTED, message, f"Allow for up to {memory.queued} more batches.")
        if memory.queue_unseen:
            yield _not_checked("How many batches were ready is not known.", memory.queue_unseen)
        yield from memory.running_out()
        yield from memory.copying(frame)
        yield from restart_findings(self._loader, frame, self._length)

    def profile(self, notes: Iterable[Finding] = ()) -> LoaderProfile:
        frame = self._memory.frame()
        frame.insert(1, "wait_seconds", self._wait_seconds[: len(frame)].tolist())
        frame.insert(2, "step_seconds", self._step_seconds[: len(frame)].tolist())
        inner = torch_loader(self._loader)
        profile = LoaderProfile(
            batches=frame,
            available_bytes=self._room_bytes or available_bytes(),
            queued_batches=self._memory.queued,
            epoch_batches=self._length,
            has_step=self._step is not None,
            notes=(*self._notes(frame), *notes),
            usage=self._cores.usage(),
            settling=self._settling,
            workers=getattr(inner, "num_workers", None),
            shards=shard_count(self._loader),
            restart_batches=restart_batches(self._loader),
            settings={} if inner is None else settings_of(inner),
            resources=uses_frame(self._memory.resources.uses()),
            _loader=self._loader,
            _step=self._step,
        )
        usage = profile.usage
        if usage is None or profile.is_hidden_by_step:
            return profile
        profile = dataclasses.replace(profile, causes=tuple(self._causes(profile, usage)))
        try:
            return self._with_columns(profile, usage)
        except KeyboardInterrupt:  # which keeps what was measured here too
            stop_after_cell()
            return profile

    def _causes(self, profile: LoaderProfile, usage: Usage) -> Iterator[Finding]:
        log = self._programs
        yield from program_findings(usage, profile.workers or 0, log.names, log.starts, len(profile.batches))
        if profile.workers is not None:
            yield from thread_findings(usage, profile.workers)

    def _with_columns(self, profile: LoaderProfile, usage: Usage) -> LoaderProfile:
        if profile.workers is None or not (reading := Reading.of(self._loader, self._gives_tensors)):
            return profile
        making_seconds = usage.making_seconds(profile.workers)
        if not profile.workers:  # one pause, as for a garbage collection, must not hide a cause
            making_seconds = min(making_seconds, profile.steady_batches["wait_seconds"].median())
        unused = []
        with suppress(Exception):  # where the columns cannot be read, `edit_findings` says why
            profile = dataclasses.replace(profile, columns=reading.frame())
            unused = unused_columns(self._loader, reading, self._keys)
        found = edit_findings(reading, making_seconds, unused)
        return dataclasses.replace(profile, causes=(*profile.causes, *found))


def _not_checked(what: str, why: str) -> Finding:
    """The profile itself stands, so this is no error."""
    return Finding.of(codes.NOT_CHECKED, what, why, severity="info")


def profile_loader(
    loader: Loader, *, batches: int = 50, step: TrainingStep | None = None, batch_size: int | None = None
) -> LoaderProfile:
    """Measure the wait, the payload and the memory at each of the first batches of any iterable.

    `step(batch)` is the training step. An interrupt, or an exception after the first batch, keeps what was measured.
    Of what holds several loaders, it takes that for training. `batch_size` is for a bare dataset.

    >>> profile = dx.profile_loader(loader, batches=100, step=train_step)
    >>> profile.peak_bytes, profile.findings, profile.hotspots
    """
    require_positive(batches, "batches")
    require_step(step)
    # Lightning's CombinedLoader gives the batches that the step gets, so it is measured whole.
    found = Found(loader) if is_combined(loader) and batch_size is None else Loaders(loader, batch_size).one()
    loader = found.loader
    if isinstance(loader, str | bytes) or not (hasattr(loader, "__iter__") or hasattr(loader, "__getitem__")):
        raise OptionError(f"A {type(loader).__name__} is not a loader. Give a DataLoader or any iterable of batches.")
    recording = _Recording(loader, batches, step)
    # A step trains, so its draws are the user's own. Without one, a seeded run goes on as if nothing had happened.
    with OwnRandomness({"loader": loader}).swapped() if step is None else nullcontext():
        recording.run()
    return recording.profile(found.notes)
