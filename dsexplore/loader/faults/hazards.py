"""What goes wrong because workers are processes: pickling, inherited files, copied generators, shared memory."""

import io
import os
import pickle
import shutil
import types
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from dsexplore.base import codes
from dsexplore.base.errors import one_line
from dsexplore.base.optional import is_instance
from dsexplore.base.units import counted, format_bytes, listed
from dsexplore.loader.copying import has_script, worker_method
from dsexplore.loader.faults.traces import Draws, Traces
from dsexplore.loader.structure import sent_to_workers, torch_loader
from dsexplore.measure.reach import walk
from dsexplore.measure.stand_ins import handle_path
from dsexplore.report.findings import Finding

SHARED_FOLDER = "/dev/shm"
LEAST_STREAM_DRAWS = 4  # one shuffle of the shards, alike in every worker on purpose, is a single draw
LAZY = "Keep the path, and open it in the worker on first use: `if self.file is None: self.file = {}`."


class _Trial(pickle.Pickler):
    """Pickles as a spawn does, but keeps nothing and moves no tensor into shared memory. `last` is the culprit."""

    def __init__(self) -> None:
        super().__init__(types.SimpleNamespace(write=lambda _: None))
        self.last: Any = None

    def reducer_override(self, value: Any) -> Any:
        self.last = value
        is_code = isinstance(value, type | types.FunctionType)
        if is_code and value.__module__ == "__main__" and not has_script() and "<" not in value.__qualname__:
            raise pickle.PicklingError("a new process cannot import it")
        is_bulk = is_instance(value, "torch", "Tensor") or is_instance(value, "pyarrow", "Buffer")
        is_bulk = is_bulk or (isinstance(value, np.ndarray) and value.dtype != "O")
        # Their locks and queues do reach a spawned worker, though nothing else may pickle them.
        return (tuple, ()) if is_bulk or type(value).__module__.startswith("multiprocessing.") else NotImplemented


def spawn_findings(loader: Any) -> Iterator[Finding]:
    """One for each of the dataset, the collator and `worker_init_fn` that cannot reach a spawned worker."""
    method = worker_method(loader)
    seen = []
    fixes = []
    for name, root in sent_to_workers(loader).items() if method else ():
        trial = _Trial()
        try:
            trial.dump(root)
        except Exception as error:
            culprit, fix = _culprit(trial.last, {name: root}, error)
            seen.append(culprit)
            fixes.append(fix)
    if seen:
        where = "On Windows and macOS, workers would not start" if method == "fork" else f"Workers cannot {method} here"
        severity: Any = "warning" if method == "fork" else "error"
        yield Finding(codes.SPAWN_UNSAFE, severity, f"{where}: {'; '.join(seen)}.", " ".join(dict.fromkeys(fixes)))


def _culprit(value: Any, roots: dict[str, Any], error: Exception) -> tuple[str, str]:
    name = next((name for name, each in walk(roots) if each is value or type(each) is value), next(iter(roots)))
    if not isinstance(value, type | types.FunctionType):
        fix = "Keep a path or settings in its place, and make the object in the worker on first use."
        return f"`{name}` cannot be pickled ({one_line(error)})", fix
    if value.__name__ == "<lambda>":
        return f"`{name}` is or holds a lambda", "Write the lambda as a function in a .py file, and import it."
    where = "inside a function" if "<locals>" in value.__qualname__ else "where a new process cannot import it"
    fix = f"Move {value.__name__} to the top level of a .py file, and import it."
    return f"`{name}` needs {value.__name__}, which is defined {where}", fix


def open_handles(loader: Any) -> Iterator[tuple[str, Any]]:
    """The files and connections that forked workers would inherit, with their names."""
    for name, value in walk(sent_to_workers(loader)) if worker_method(loader) == "fork" else ():
        is_file = issubclass(type(value), io.IOBase) and not isinstance(value, io.BytesIO | io.StringIO)
        is_link = is_instance(value, "sqlite3", "Connection") or is_instance(value, "socket", "socket")
        if handle_path(value) or is_link or (is_file and not value.closed and value.readable()):
            yield name, value


def handle_findings(loader: Any, moved: set[str], hdf5: set[str]) -> Iterator[Finding]:
    """For the inherited files that workers were seen to read."""
    names: dict[str, str] = {}
    for name, value in open_handles(loader):
        names.setdefault(os.path.realpath(handle_path(value) or name), name)
    workers = torch_loader(loader).num_workers if moved or hdf5 else 0
    for path in sorted(moved | hdf5):
        held = f"`{name}`, " if (name := names.get(os.path.realpath(path), "")) else ""
        message = f"{counted(workers, 'worker')} read through {held}a handle on {os.path.basename(path)} that was open"
        if path in hdf5:
            message += " before they forked. HDF5 does not support that: reads can fail or give wrong values."
            fix = LAZY.format("h5py.File(self.path)")
        else:
            message += " before they forked. They share its position, so one's seek or read misleads another's."
            fix = LAZY.format('open(self.path, "rb")')
        fix += " If you read a sample in the main process, set it back to None."
        severity: Any = "error" if workers > 1 and path not in hdf5 else "warning"
        yield Finding(codes.SHARED_HANDLE, severity, message, fix, path=path)


def unmeasured_handle_findings(loader: Any) -> Iterator[Finding]:
    """For a loader that could not be run."""
    if names := [f"`{name}`" for name, _ in open_handles(loader)]:
        message = f"Forked workers inherit and share what is already open: {listed(names, 3)}."
        yield Finding(codes.SHARED_HANDLE, "warning", message, LAZY.format("…"))


def randomness_findings(traces: Traces, is_stream: bool) -> Iterator[Finding]:
    """A generator that moves on from sample to sample, and through the same states in two workers or epochs."""
    latest: dict[tuple[int | None, float], Draws] = {(each.worker, each.began): each for each in traces.left("draws")}
    by_worker = defaultdict(list)
    for draws in sorted(latest.values(), key=lambda draws: draws.began):
        by_worker[draws.worker].append(draws.states)
    pairs = {
        "every worker": [epochs[0] for epochs in by_worker.values()][:2],
        "every epoch": max(by_worker.values(), key=len, default=[])[:2],
    }
    least = LEAST_STREAM_DRAWS if is_stream else 2
    repeats = defaultdict(list)
    for where, pair in pairs.items():
        for name in pair[0].keys() & pair[1].keys() if len(pair) == 2 else ():
            if len(pair[0][name] & pair[1][name]) >= least:
                repeats[name].append(where)
    for name, wheres in sorted(repeats.items()):
        message = f"{name} draws the same numbers in {' and in '.join(wheres)}, so random augmentations repeat."
        fix = (
            "Seed it anew in a worker_init_fn from torch's own seed, which differs by worker and epoch, as in "
            "`info = get_worker_info(); info.dataset.rng = np.random.default_rng(info.seed)`."
        )
        if "global" in name.split():
            fix = "Remove the fixed seed from worker_init_fn or the dataset: torch seeds each worker of each epoch."
        yield Finding.of(codes.REPEATED_RANDOMNESS, message, fix)


def shared_memory_findings(loader: Any, traces: Traces, length: int | None) -> Iterator[Finding]:
    """Only Linux keeps the batches that wait in a file system of limited size."""
    inner = torch_loader(loader)
    if not worker_method(loader) or not os.path.isdir(SHARED_FOLDER):
        return
    size = max(traces.left("stacked") or traces.left("unstacked") or [0])
    room = shutil.disk_usage(SHARED_FOLDER).free
    count = inner.num_workers * inner.prefetch_factor + 2  # a loop holds its last batch while it takes the next
    count = min(count, length or count)
    if size * count > room:
        message = (
            f"Prefetching needs {format_bytes(size * count)} of shared memory, for {counted(count, 'batch')} of "
            f"{format_bytes(size)}, and {SHARED_FOLDER} has {format_bytes(room)} free."
        )
        ahead = room // size - 2
        edit = f"num_workers={max(0, ahead)}" + ", prefetch_factor=1" * (ahead > 0)
        edit = f"prefetch_factor={min(2, ahead // inner.num_workers)}" if ahead >= inner.num_workers else edit
        fix = f"Set {edit}, or enlarge {SHARED_FOLDER}, as with docker run --shm-size={2 * size * count // 2**30 + 1}g."
        yield Finding.of(codes.SHARED_MEMORY_LOW, message, fix)
