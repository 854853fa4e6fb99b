"""The object of a `with`: it can end its block early, and it turns into a frozen record on exit."""

import _thread
import asyncio
import inspect
import os
import signal
import sys
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any, Generic, TypeVar, cast

from dsexplore.base import codes
from dsexplore.base.errors import OptionError, one_line
from dsexplore.base.interrupts import stop_after_cell
from dsexplore.base.units import format_seconds
from dsexplore.base.usercode import raised_at, root_cause
from dsexplore.measure.patches import Patches
from dsexplore.measure.scratch import scratch_folder
from dsexplore.report.findings import Finding
from dsexplore.report.results import Result

R = TypeVar("R", bound=Result)


class Stop(KeyboardInterrupt):
    """Ends a block early. Libraries clean up after an interrupt, and `except Exception` lets one pass."""

    def _render_traceback_(self) -> list[str]:
        return ["dsexplore ended the run here."]  # `%run` prints what it catches


class Recorder(ABC, Generic[R]):
    """An early end and an interrupt are findings. An exception is one too, and then goes on its way."""

    def __init__(self, can_stop: bool) -> None:
        self._can_stop = can_stop
        self._pid = os.getpid()
        self._stopped = False  # the block has been told to end
        self._running = False
        self._signalled = False
        self._awaiting: tuple[FrameType, asyncio.Task[Any] | None] | None = None  # where the block can `await`

    @abstractmethod
    def _begin(self, folder: Path, patches: Patches, cleanup: ExitStack, scratch: ExitStack) -> None:
        """Start recording. `cleanup` ends with the block. `scratch` and `folder` last until the record is made."""

    @abstractmethod
    def _record(self, notes: list[Finding]) -> R:
        """What was recorded, with `notes` on how the block ended."""

    def _stop(self) -> None:
        """From any thread: raise `Stop` in the block."""
        if self._running:
            self._stopped = True
            self._signalled = True
            if hasattr(signal, "pthread_kill"):  # which also wakes a block that waits
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
            else:
                _thread.interrupt_main()

    def _end_block(self, stack: list[FrameType]) -> None:
        """While the block awaits, an exception would end the event loop, and a notebook's kernel with it."""
        frame, task = self._awaiting or (None, None)
        if task is None or frame in stack:
            raise Stop

        def cancel() -> None:
            if isinstance(self, Recorder):  # and not yet its record
                task.cancel()

        task.get_loop().call_soon_threadsafe(cancel)

    def __enter__(self) -> R:
        if self._can_stop and threading.current_thread() is not threading.main_thread():
            raise OptionError("Only the main thread can be ended early. Profile there, or leave the limit out.")
        with ExitStack() as scratch, ExitStack() as cleanup:
            folder = scratch.enter_context(scratch_folder())
            if self._can_stop:
                cleanup.enter_context(_interrupts.ending(self))
            patches = Patches()
            cleanup.callback(patches.undo)
            self._begin(folder, patches, cleanup, scratch)
            self._scratch = scratch.pop_all()
            self._cleanup = cleanup.pop_all()
        if (caller := sys._getframe(1)).f_code.co_flags & inspect.CO_COROUTINE:
            with suppress(RuntimeError):  # no event loop runs
                self._awaiting = (caller, asyncio.current_task())
        self._began = time.perf_counter()
        self._running = True
        return cast(R, self)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        self._running = False
        if os.getpid() != self._pid:  # a fork that leaves the block has nothing to end
            return False
        self._seconds = time.perf_counter() - self._began
        # A library may wrap the end in an error of its own, or fail as it cleans up.
        if self._stopped:
            error = None
        elif error is not None and isinstance(root_cause(error), KeyboardInterrupt):
            error = root_cause(error)
        with self._scratch:
            self._cleanup.close()
            record = self._record(self._notes(error))
        ends_outer_block = isinstance(error, Stop)
        self.__dict__ = dict(vars(record))
        self.__class__ = cast(Any, type(record))
        return error is None or (isinstance(error, KeyboardInterrupt) and not ends_outer_block)

    def _notes(self, error: BaseException | None) -> list[Finding]:
        if error is None or isinstance(error, SystemExit):
            return []
        after = format_seconds(self._seconds)
        if isinstance(error, KeyboardInterrupt | asyncio.CancelledError):  # the second is Stop in a cell that awaits
            stop_after_cell()
            message = f"The block was interrupted after {after}."
            return [Finding.of(codes.INTERRUPTED, message, "Run it again for the rest.")]
        line = raised_at(error)
        message = f"After {after} the block raised {one_line(root_cause(error))}"
        if line:
            message += f" ({line})"
        return [Finding.of(codes.BLOCK_ERROR, message, "The profile covers the time until then.")]

    def __getattr__(self, name: str) -> object:
        raise AttributeError(f"A profile has its {name} once its `with` block has ended.")


class _Interrupts:
    """One handler of SIGINT for all recorders that can end their block, as they may end in any order."""

    def __init__(self) -> None:
        self._recorders: list[Recorder[Any]] = []
        self._their_handler: Any = None

    @contextmanager
    def ending(self, recorder: Recorder[Any]) -> Iterator[None]:
        if not self._recorders:
            self._their_handler = signal.signal(signal.SIGINT, self._on_signal)
        self._recorders.append(recorder)
        try:
            yield
        finally:
            self._recorders.remove(recorder)
            if not self._recorders:
                signal.signal(signal.SIGINT, self._their_handler or signal.SIG_DFL)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        senders = [each for each in self._recorders if each._signalled and each._pid == os.getpid()]
        for sender in senders:
            sender._signalled = False
        if not senders and callable(self._their_handler):
            self._their_handler(number, frame)
        # A recorder that is ending has to finish. An outer one that wants to stop will ask again.
        stack = [each for each, _ in traceback.walk_stack(frame)]
        is_ending = any(each.f_code is Recorder.__exit__.__code__ for each in stack)
        for sender in senders:
            if sender._running and not is_ending:
                sender._end_block(stack)


_interrupts = _Interrupts()
