"""What goes wrong because workers are processes: pickling, inherited files, copied generators, shared memory."""

import io
import os
import pickle
import re
import shutil
import types
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dsexplore.base import codes
from dsexplore.base.aliases import Loader, Value
from dsexplore.base.errors import one_line
from dsexplore.base.optional import is_instance
from dsexplore.base.units import GIB, counted, format_bytes, listed
from dsexplore.loader.copying import has_script, worker_method
from dsexplore.loader.faults.seeding import SEED
from dsexplore.loader.faults.traces import Draws, Traces
from dsexplore.loader.structure import is_stream, sent_to_workers, torch_loader
from dsexplore.measure.reach import walk
from dsexplore.measure.stand_ins import handle_path
from dsexplore.report.findings import Finding

SHARED_FOLDER = "/dev/shm"
LEAST_STREAM_DRAWS = 4  # one shuffle of the shards, alike in every worker on purpose, is a single draw
SEED_GAP = 1000  # the seeds of an epoch's workers follow one another
NO_WORKERS = "num_workers=0, prefetch_factor=None, persistent_workers=False"  # DataLoader refuses the first alone
LAZY = "Keep the path, and open it in the worker on first use: `if self.file is None: self.file = {}`."


class _SpawnRehearsal(pickle.Pickler):
    """Pickles as a spawn does, but keeps nothing and moves no tensor into shared memory. `last` is the culprit.

    It is not the pickler of measure/shipping.py, whose job is to get past the very things that this one has to find.
    """

    def __init__(self) -> None:
        super().__init__(types.SimpleNamespace(write=lambda _: None))
        self.last: object = None

    def reducer_override(self, value: object) -> Any:
        self.last = value
        if _is_in_a_cell(value):
            raise pickle.PicklingError("a new process cannot import it")
        # Their locks and queues do reach a spawned worker, though nothing else may pickle them.
        if _is_bulk(value) or type(value).__module__.startswith("multiprocessing."):
            return tuple, ()
        return NotImplemented


def _is_in_a_cell(value: object) -> bool:
    if not isinstance(value, type | types.FunctionType):
        return False
    return value.__module__ == "__main__" and not has_script() and "<" not in value.__qualname__


def _is_bulk(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype != "O"
    return is_instance(value, "torch", "Tensor") or is_instance(value, "pyarrow", "Buffer")


class _Obstacle(NamedTuple):
    text: str
    fix: str


def spawn_findings(loader: Loader) -> Iterator[Finding]:
    """It names each of the dataset, the collator and `worker_init_fn` that cannot reach a spawned worker."""
    if not (method := worker_method(loader)):
        return
    obstacles = []
    for name, root in sent_to_workers(loader).items():
        rehearsal = _SpawnRehearsal()
        try:
            rehearsal.dump(root)
        except Exception as error:
            obstacles.append(_obstacle(rehearsal.last, {name: root}, error))
    if not obstacles:
        return
    seen = "; ".join(obstacle.text for obstacle in obstacles)
    fix = " ".join(dict.fromkeys(obstacle.fix for obstacle in obstacles))
    if method == "fork":
        message = f"On Windows and macOS, workers would not start: {seen}."
        yield Finding.of(codes.SPAWN_UNSAFE, message, fix, severity="warning")
    else:
        yield Finding.of(codes.SPAWN_UNSAFE, f"Workers cannot {method} here: {seen}.", fix)


def _obstacle(value: object, roots: dict[str, object], error: Exception) -> _Obstacle:
    name = next((name for name, each in walk(roots) if each is value or type(each) is value), next(iter(roots)))
    if not isinstance(value, type | types.FunctionType):
        fix = "Keep a path or settings in its place, and make the object in the worker on first use."
        return _Obstacle(f"`{name}` cannot be pickled ({one_line(error)})", fix)
    if value.__name__ == "<lambda>":
        fix = "Write the lambda as a function in a .py file, and import it."
        return _Obstacle(f"`{name}` is or holds a lambda", fix)
    where = "inside a function" if "<locals>" in value.__qualname__ else "where a new process cannot import it"
    fix = f"Move {value.__name__} to the top level of a .py file, and import it."
    return _Obstacle(f"`{name}` needs {value.__name__}, which is defined {where}", fix)


def open_handles(loader: Loader) -> Iterator[tuple[str, Value]]:
    """The files and connections that forked workers would inherit, with their names."""
    if worker_method(loader) != "fork":
        return
    for name, value in walk(sent_to_workers(loader)):
        is_file = issubclass(type(value), io.IOBase) and not isinstance(value, io.BytesIO | io.StringIO)
        is_link = is_instance(value, "sqlite3", "Connection") or is_instance(value, "socket", "socket")
        if handle_path(value) or is_link or (is_file and not value.closed and value.readable()):
            yield name, value


def handle_findings(loader: Loader, moved: set[str], hdf5: set[str]) -> Iterator[Finding]:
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
        is_corrupting = workers > 1 and path not in hdf5
        yield Finding.of(codes.SHARED_HANDLE, message, fix, severity=None if is_corrupting else "warning", path=path)


def unmeasured_handle_findings(loader: Loader) -> Iterator[Finding]:
    """For a loader that could not be run."""
    if names := [f"`{name}`" for name, _ in open_handles(loader)]:
        message = f"Forked workers inherit and share what is already open: {listed(names, 3)}."
        yield Finding.of(codes.SHARED_HANDLE, message, LAZY.format("…"), severity="warning")


def _repeats(all_draws: list[Draws], least: int) -> dict[str, list[str]]:
    """For the name of a generator, where it went through at least so many of the same states twice."""
    latest = {(draws.worker, draws.began): draws for draws in all_draws}
    by_worker = defaultdict(list)
    for draws in sorted(latest.values(), key=lambda draws: draws.began):
        by_worker[draws.worker].append(draws.states)
    compared = {
        "every worker": [epochs[0] for epochs in by_worker.values()],
        "every epoch": max(by_worker.values(), key=len, default=[]),
    }
    repeats = defaultdict(list)
    for where, states in compared.items():
        if len(states) < 2:
            continue
        one, other = states[:2]
        for name in one.keys() & other.keys():
            if len(one[name] & other[name]) >= least:
                repeats[name].append(where)
    return repeats


def randomness_findings(loader: Loader, traces: Traces, name: str) -> Iterator[Finding]:
    """A generator that moves on from sample to sample, and through the same states in two workers or epochs.

    `name` is the user's for the loader.
    """
    all_draws = traces.draws.received()
    seeding = {generator: line for draws in all_draws for generator, line in draws.seeding.items()}
    repeats = _repeats(all_draws, LEAST_STREAM_DRAWS if is_stream(loader) else 2)
    advised: list[str] = []
    for generator, wheres in sorted(repeats.items()):
        message = f"{generator} draws the same numbers in {' and in '.join(wheres)}, so random augmentations repeat."
        line = seeding.get(generator)
        if not worker_method(loader):
            fix = "Remove the fixed seed that it is given in each epoch."
        elif line is None:
            fix = "Remove the fixed seed from worker_init_fn or the dataset: torch seeds each worker of each epoch."
        elif line in advised:  # one line seeds both
            continue
        else:
            fix = _seeding_fix(line, len(advised), name, worker_method(loader) == "fork")
            advised.append(line)
        yield Finding.of(codes.REPEATED_RANDOMNESS, message, fix)


def _seeding_fix(line: str, number: int, name: str, forks: bool) -> str:
    """Each `number` gives another seed, so that no two generators draw alike."""
    seed = f"(torch.initial_seed() + {number * SEED_GAP})" if number else "torch.initial_seed()"
    line = line.replace(SEED, f"{seed} % 2**32")
    line = re.sub(r"(^|= )dataset\b", r"\1torch.utils.data.get_worker_info().dataset", line, count=1)
    where = "In a worker_init_fn"
    if forks:
        line = re.sub(r"(^|= )collate_fn\b", rf"\1{name}.collate_fn", line, count=1)
    elif re.search(r"(^|= )collate_fn\b", line):  # nothing else can reach the copy that a spawned worker has
        line = line.replace("collate_fn", "self", 1)
        where = "At the collator's first call in a worker"
    return f"{where}, seed it from torch's seed, which differs by worker and epoch: `{line}`."


def shared_memory_findings(loader: Loader, traces: Traces, length: int | None) -> Iterator[Finding]:
    """Only Linux keeps the batches that wait in a file system of limited size."""
    inner = torch_loader(loader)
    if not worker_method(loader) or not os.path.isdir(SHARED_FOLDER):
        return
    size = max(traces.stacked_bytes.received() or traces.unstacked_bytes.received() or [0])
    room = shutil.disk_usage(SHARED_FOLDER).free
    count = inner.num_workers * inner.prefetch_factor + 2  # a loop holds its last batch while it takes the next
    count = min(count, length or count)
    if size * count > room:
        message = (
            f"Prefetching needs {format_bytes(size * count)} of shared memory, for {counted(count, 'batch')} of "
            f"{format_bytes(size)}, and {SHARED_FOLDER} has {format_bytes(room)} free."
        )
        edit = _fitting_settings(room // size - 2, inner.num_workers)
        fix = f"Set {edit}, or enlarge {SHARED_FOLDER}, as with docker run --shm-size={2 * size * count // GIB + 1}g."
        yield Finding.of(codes.SHARED_MEMORY_LOW, message, fix)


def _fitting_settings(ahead: int, workers: int) -> str:
    """Those with which no more than `ahead` batches wait."""
    if ahead >= workers:
        return f"prefetch_factor={min(2, ahead // workers)}"
    if ahead > 0:
        return f"num_workers={ahead}, prefetch_factor=1"
    return NO_WORKERS
