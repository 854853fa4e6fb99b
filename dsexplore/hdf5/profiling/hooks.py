"""Wraps the reads of h5py and the calls that lead to them, in this process and in the workers that it starts."""

import math
import os
import posixpath
import re
import sys
import threading
from collections.abc import Iterator
from multiprocessing.process import BaseProcess
from pathlib import Path
from time import perf_counter
from types import FrameType
from typing import Any

import h5py
import numpy as np

from dsexplore.base.aliases import Value
from dsexplore.base.usercode import Line, is_user_file
from dsexplore.hdf5.profiling._internals import h5py_dataset_globals, h5py_lock, handle_number, require_handle_numbers
from dsexplore.hdf5.profiling.accounting import ROW_INDEXES, Asked, Callers, Conversion, Origin, Tracked
from dsexplore.hdf5.profiling.journal import Journal
from dsexplore.hdf5.profiling.loaders import NO_PASS, LoaderWatch, Pass
from dsexplore.hdf5.profiling.log import CallKey, Log, Sought
from dsexplore.measure.patches import Method, Patches, Wrapper

COUNTER = "/proc/thread-self/io"
MOST_KNOWN = 4096  # handles, arrays and origins; past that they are looked up afresh
# A large read empties the processor's caches, which makes the sums after it ten times as slow. So they wait until
# there are this many, except in a worker, which may be killed at any moment.
WAITING_READS = 256
COUNT_EVERY = 8  # of large slices that have fetched just what they asked for; counting costs them 3%
OUTERMOST = ("<module>", "fetch")  # a cell or a script, and a DataLoader's call of its dataset
TIMED = (
    (h5py.File, "__init__", "open"),
    (h5py.File, "close", "close"),
    (h5py.Group, "__getitem__", "lookup"),
    (h5py.Group, "__contains__", "lookup"),
    (h5py.Group, "__len__", "listing"),
    (h5py.AttributeManager, "__getitem__", "attribute"),
    (h5py.AttributeManager, "__contains__", "attribute"),
)
ITERATED = ((h5py.Group, "listing"), (h5py.AttributeManager, "attribute"))
OriginKey = tuple[int, Callers, Pass, int]  # the first is a handle, and the last a thread
# With its result, when it began and ended, and the text of the counter before and after.
WaitingRead = tuple[Origin, Asked, Value, float, float, bytes, bytes]


class Hooks:
    """Records until the patches are undone: into `log` in the block's own process, and into `folder` in a worker."""

    def __init__(self, folder: Path, patches: Patches, worker_pass: Pass | None = None) -> None:
        require_handle_numbers()
        self._lock = h5py_lock()  # which a read takes anyway
        self._h5py_globals = h5py_dataset_globals()
        self.log = Log()
        self._folder = folder
        self._owner = 0 if worker_pass else os.getpid()
        self._counts = os.path.exists(COUNTER) and not os.environ.get("DSEXPLORE_PORTABLE")
        self._pid = 0
        self._inside = False
        self._is_closed = False
        self._counters: dict[int, int] = {}  # an open counter for each thread
        self._waiting: list[WaitingRead] = []
        self._journal: Journal | None = None
        self._own_seconds = 0.0  # that the log does not have yet
        self.watch = LoaderWatch(patches, self._loader_timed)
        self._loaders = self.watch.loaders
        self._loaders.current = worker_pass or NO_PASS
        patches.wrap(h5py.Dataset, "__getitem__", self._wrapper(0, "args"))
        patches.wrap(h5py.Dataset, "__array__", self._wrapper(sys.maxsize, ""))
        patches.wrap(h5py.Dataset, "read_direct", self._wrapper(1, "source_sel"))
        for owner, name, kind in TIMED:
            patches.wrap(owner, name, self._timer(kind))
        for owner, kind in ITERATED:
            patches.wrap(owner, "__iter__", self._iteration_timer(kind))
        patches.wrap(BaseProcess, "start", self._starter)

    def _starter(self, original: Method) -> Method:
        name = f"_dsexplore_{id(self)}"

        def start(process: BaseProcess) -> None:
            before = self._loaders.current
            self._loaders.current = self.watch.starting()  # which a forked worker keeps
            setattr(process, name, self)  # which a spawned worker unpickles
            try:
                original(process)
            finally:
                delattr(process, name)
                self._loaders.current = before

        return start

    def __reduce__(self) -> tuple[object, ...]:
        return _in_spawned_worker, (self._folder, self._loaders.current)

    def _begin(self) -> None:
        """At a process's first call. A fork must not go on with its parent's log or counters."""
        self._waiting.clear()
        self._release()
        self._pid = os.getpid()
        self._handles: dict[int, Tracked] = {}
        self._arrays: dict[tuple[bytes, bytes], Tracked] = {}
        self._origins: dict[OriginKey, Origin] = {}
        self._slowest: dict[CallKey, float] = {}
        self._own_seconds = 0.0
        self._may_wait = WAITING_READS
        if self._pid != self._owner:
            self._may_wait = 0
            self._journal = Journal(self._folder)

    def _release(self) -> None:
        while self._counters:
            os.close(self._counters.popitem()[1])
        if self._journal:
            self._journal.close()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True  # for a read that another thread has begun
            self._add_up()
            self.log.own_seconds += self._own_seconds
            self._release()

    def _is_recording(self) -> bool:
        """Under the lock. What one call of h5py does through others is part of it."""
        if self._pid != os.getpid():
            self._begin()
        return not (self._inside or self._is_closed or (self._journal and self._journal.is_closed))

    def _add_call(self, key: CallKey, began: float, took: float, subject: object = None, name: object = "") -> None:
        """`subject` is what was asked for `name`."""
        entered = perf_counter()
        sought = None
        if key[0] in ("lookup", "listing") and took > self._slowest.get(key, 0):
            self._slowest[key] = took
            sought = _sought(subject, name)
        (self._journal or self.log).add_call(key, began, took, self._own_seconds, sought)
        self._own_seconds = perf_counter() - entered

    def _loader_timed(self, kind: str, began: float) -> None:
        if os.getpid() in (self._owner, self._pid):  # a worker that makes no call of h5py keeps no log
            took = perf_counter() - began
            with self._lock:
                if self._is_recording():
                    self._add_call((kind, None), began, took)

    def _timer(self, kind: str) -> Wrapper:
        def wrapper(original: Method) -> Method:
            def timed(subject: object, *arguments: object, **options: object) -> object:
                with self._lock:
                    entered = perf_counter()
                    name = arguments[0] if arguments else options.get("name", "")
                    is_open_already = kind == "open" and hasattr(name, "valid")  # an identifier, as in `dataset.file`
                    if is_open_already or not self._is_recording():
                        return original(subject, *arguments, **options)
                    line = _line_of(_user_frame(None, None)[0])
                    began = perf_counter()
                    self._own_seconds += began - entered
                    try:
                        self._inside = True
                        return original(subject, *arguments, **options)
                    finally:
                        self._inside = False
                        self._add_call((kind, line), began, perf_counter() - began, subject, name)

            return timed

        return wrapper

    def _iteration_timer(self, kind: str) -> Wrapper:
        def wrapper(original: Method) -> Method:
            def iterate(subject: object) -> Iterator[str]:
                return self._timed_names(original(subject), (kind, _line_of(_user_frame(None, None)[0])), subject)

            return iterate

        return wrapper

    def _timed_names(self, names: Iterator[str], key: CallKey, subject: object) -> Iterator[str]:
        """As one call, without what the caller does between the names."""
        first = perf_counter()
        took = 0.0
        try:
            while True:
                began = perf_counter()
                name = next(names, None)
                took += perf_counter() - began
                if name is None:
                    return
                yield name
        finally:
            with self._lock:
                if self._is_recording():
                    self._add_call(key, first, took, subject)

    def _wrapper(self, position: int, keyword: str) -> Wrapper:
        """For a method that takes its index at this position, or by this name."""

        def wrapper(original: Method) -> Method:
            def read(dataset: h5py.Dataset, *arguments: object, **options: Any) -> Value:
                with self._lock:
                    entered = perf_counter()
                    if not self._is_recording():
                        return original(dataset, *arguments, **options)
                    frame, conversion = _user_frame(options.get("new_dtype"), self._h5py_globals)
                    if keyword == "source_sel":  # which converts to the type of its destination
                        destination = arguments[0] if arguments else options.get("dest")
                        conversion = (getattr(destination, "dtype", None), None)
                    key = handle_number(dataset), _callers(frame), self._loaders.current, threading.get_ident()
                    origin = self._origins.get(key)
                    is_new = False
                    if origin is None:
                        if not dataset.id.valid:  # h5py has the better message for a closed file
                            return original(dataset, *arguments, **options)
                        origin, is_new = self._new_origin(key, dataset, frame)
                    index = arguments[position] if len(arguments) > position else options.get(keyword)
                    asked = (is_new, () if index is None else index, conversion, self._loaders.fetches)
                    result, took = self._measured(origin, asked, original, (dataset, *arguments), options)
                    self._own_seconds += perf_counter() - entered - took
                    return result

            return read

        return wrapper

    def _measured(
        self, origin: Origin, asked: Asked, read: Method, arguments: tuple[object, ...], options: dict[str, object]
    ) -> tuple[Value, float]:
        """Makes the read, with the bytes that the system counts meanwhile. It gives the result and its time."""
        index_type = type(asked[1])
        origin.turn += 1
        counter = 0
        is_predictable = origin.ratio and index_type is slice and origin.turn % COUNT_EVERY
        if self._counts and not is_predictable:
            counter = self._counters.get(threading.get_native_id()) or self._new_counter()
        self._inside = True
        try:
            before = os.pread(counter, 32, 0) if counter else b""
            began = perf_counter()
            result = read(*arguments, **options)
            ended = perf_counter()
            after = os.pread(counter, 32, 0) if counter else b""
        finally:
            self._inside = False
        # A list or a mask may be changed once the read is over, and a result must not be kept alive.
        is_plain = index_type in ROW_INDEXES and not origin.tracked.has_objects
        self._waiting.append((origin, asked, None if is_plain else result, began, ended, before, after))
        if not is_plain or len(self._waiting) > self._may_wait or origin.turn < COUNT_EVERY:
            self._add_up()
        return result, ended - began

    def _add_up(self) -> None:
        self._waiting.reverse()
        began = math.inf
        try:
            while self._waiting:
                origin, asked, result, began, ended, before, after = self._waiting[-1]
                self._waiting.pop()
                # The counter counts the reading of itself.
                fetched = _rchar(after) - _rchar(before) - len(before) if before else None
                origin.add(asked, result, began, ended - began, fetched)
        except KeyboardInterrupt:
            self.log.trace.cut(began)
            self._waiting.reverse()
            raise

    def _new_counter(self) -> int:
        for ended in self._counters.keys() - {each.native_id for each in threading.enumerate()}:
            os.close(self._counters.pop(ended))
        return self._counters.setdefault(threading.get_native_id(), os.open(COUNTER, os.O_RDONLY))

    def _new_origin(self, key: OriginKey, dataset: h5py.Dataset, frame: FrameType) -> tuple[Origin, bool]:
        handle, callers, current, _ = key
        for known in (self._handles, self._arrays, self._origins):
            if len(known) >= MOST_KNOWN:
                known.clear()
        if is_new := handle not in self._handles:
            names = h5py.h5f.get_name(dataset.id), h5py.h5i.get_name(dataset.id)
            if names not in self._arrays:
                self._arrays[names] = Tracked(dataset, _path_of(names[0]), self._counts)
            self._handles[handle] = self._arrays[names]
        line = _line_of(frame)
        self._origins[key] = Origin(self._journal or self.log, self._handles[handle], line, callers, current)
        return self._origins[key], is_new


def _user_frame(new_dtype: np.dtype | None, h5py_globals: object) -> tuple[FrameType, Conversion | None]:
    """The user's frame that reads, and the conversion that h5py's `astype`, `fields` or `asstr` makes on the way."""
    frame = sys._getframe(3)  # past the hook, and the layer that `Patches` puts around it
    wrapper = None
    while frame.f_back and not is_user_file(frame.f_code.co_filename):
        if frame.f_globals is h5py_globals and frame.f_code.co_name == "__getitem__":
            wrapper = frame.f_locals.get("self")
        frame = frame.f_back
    if new_dtype is None and wrapper is None:
        return frame, None
    return frame, (new_dtype, wrapper)


def _line_of(frame: FrameType) -> Line | None:
    code = frame.f_code
    return Line(code.co_filename, frame.f_lineno, code.co_name) if is_user_file(code.co_filename) else None


def _sought(group: Any, name: object) -> Sought | None:
    """With no name, it ends in a slash."""
    if not isinstance(name, str) or not group.id.valid or not isinstance(group.name, str):
        return None
    return _path_of(h5py.h5f.get_name(group.id)), posixpath.join(group.name, name)


def _callers(frame: FrameType) -> Callers:
    """The file and the line of this frame, and the lines of those that called it."""
    found: list[int | str] = [frame.f_code.co_filename, frame.f_lineno]
    while frame.f_code.co_name not in OUTERMOST and (caller := frame.f_back):
        frame = caller
        if is_user_file(frame.f_code.co_filename):
            found.append(frame.f_lineno)
    return tuple(found)


def _path_of(name: bytes) -> str:
    """A file object goes by its repr, which may hold its path."""
    file = os.fsdecode(name)
    if match := re.fullmatch(r"<.*name='(.+)'>", file):
        file = match[1]
    return os.path.abspath(file) if os.path.isfile(file) else file


def _rchar(text: bytes) -> int:
    return int(text[7 : text.index(b"\n")])


def _in_spawned_worker(folder: Path, current: Pass) -> None:
    Hooks(folder, Patches(), current)
