"""The player's measurements of many songs, made in children or on an executor."""

import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from dataclasses import dataclass

from dsexplore.base.blame import own_failure
from dsexplore.base.errors import SourceError, one_line
from dsexplore.base.executors import executor_of
from dsexplore.base.interrupts import stop_after_cell
from dsexplore.base.progress import progress
from dsexplore.base.units import MIB
from dsexplore.measure.allowance import budget_bytes, core_count
from dsexplore.measure.runner import Runner
from dsexplore.media import stem_names
from dsexplore.search.aliases import Payload
from dsexplore.songs.analysis import Analysis
from dsexplore.songs.gathering import Gathering
from dsexplore.songs.sketches import Sketch, sketch_of
from dsexplore.songs.song import Song
from dsexplore.songs.summing import Sum
from dsexplore.songs.tracks import Track
from dsexplore.storage.files import File

BLOCK_BYTES = 16 * MIB  # each block opens a stem file again
RUN_BYTES = 64 * MIB  # small songs go several to a child, whose start would cost more than they do
RUN_SONGS = 32
SONG_SECONDS = 600  # far more than hours of audio take, so that only a hang reaches it
TASKS_A_CORE = 8  # on an executor, where each task starts a child of its own
INTERRUPTED = "the check was interrupted"


@dataclass(frozen=True)
class Job:
    """The files of one song, by the name of their stem. `extra` has those of them that most songs lack."""

    files: Mapping[str, File]
    extra: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Measured:
    """`damage` is what the decoder met, and `failure` why dsexplore could not measure it."""

    tracks: Sequence[Track] = ()
    lengths: Sequence[int] = ()  # each at its track's own rate
    sum: Sum | None = None
    sketch: Sketch | None = None
    damage: str = ""
    failure: str = ""


def _opened(files: Mapping[str, File]) -> Song:
    found = Gathering(exact=False)
    for name, file in files.items():
        found.add_file(file, name)
    if found.problems:
        raise found.problems[0]
    return Song("", found.sources, None, ())


def _sum(song: Song) -> Sum | None:
    analysis = Analysis(song)
    for _ in analysis.steps(BLOCK_BYTES):
        pass
    return analysis.sum()


def _measured(job: Job) -> Measured:
    song = _opened(job.files)
    has_mixture = stem_names.mixture(song.names) is not None
    # The check of the rows has decoded each file, but only the first stream of a stem file.
    total = _sum(song) if has_mixture or len(job.files) == 1 else None
    if total and not total.is_exact and job.extra:  # which may be a second take, or a preview
        usual = _sum(_opened({name: file for name, file in job.files.items() if name not in job.extra}))
        if usual and usual.ratio_db > total.ratio_db:
            total = usual
    lengths = [length for source in song._sources for length in source.lengths]
    damage = " ".join(note for source in song._sources for note in source.notes())
    return Measured(song._tracks, lengths, total, sketch_of(song), damage)


def _measure_here(_payload: Payload, jobs: Sequence[Job]) -> list[Measured]:
    results = []
    for job in jobs:
        try:
            results.append(_measured(job))
        except SourceError as error:
            results.append(Measured(damage=str(error)))
        except Exception as error:
            results.append(Measured(failure=own_failure(error)))
    return results


def _measure_in(runner: Runner, jobs: Sequence[Job], budget: int) -> list[Measured]:
    outcome = runner.run(_measure_here, seconds=SONG_SECONDS * len(jobs), budget_bytes=budget, jobs=jobs)
    if outcome.status == "ok":
        return outcome.value
    if len(jobs) > 1 and outcome.status != "interrupted":  # one song must not take the others with it
        return [each for job in jobs for each in _measure_in(runner, [job], budget)]
    return [Measured(failure=outcome.reason)] * len(jobs)


def _runs(jobs: Sequence[Job]) -> list[range]:
    runs = []
    start = 0
    size = 0
    for at, job in enumerate(jobs, 1):
        size += sum(file.size_bytes or 0 for file in job.files.values())
        if size >= RUN_BYTES or at - start >= RUN_SONGS or at == len(jobs):
            runs.append(range(start, at))
            start = at
            size = 0
    return runs


def _measure_on_cores(jobs: Sequence[Job], cores: int, advance: Callable[[int], object]) -> dict[int, Measured]:
    """By the place of the job. After an interrupt, each child finishes the songs in hand."""
    runs = _runs(jobs)
    count = min(cores, len(runs))
    budget = budget_bytes(None) // count
    free = iter(runs)
    stop = threading.Event()
    results: dict[int, Measured] = {}

    def work() -> None:
        with Runner({}, preload=[__name__]) as runner:
            while not stop.is_set() and (run := next(free, None)):
                results.update(zip(run, _measure_in(runner, jobs[run.start : run.stop], budget), strict=True))
                advance(len(run))

    with ThreadPoolExecutor(count, "dsexplore-songs") as pool:
        try:
            for future in [pool.submit(work) for _ in range(count)]:
                future.result()
        except KeyboardInterrupt:
            stop_after_cell()
            stop.set()
    return results


def _measure_on_worker(jobs: Sequence[Job], _call: str) -> dict[int, Measured]:
    """`_call` keeps Dask from reusing a result."""
    return _measure_on_cores(jobs, 1, bool)


def _measure_on(executor: Executor, jobs: Sequence[Job], advance: Callable[[int], object]) -> dict[int, Measured]:
    size = -(-len(jobs) // (TASKS_A_CORE * core_count()))
    call = uuid.uuid4().hex
    results: dict[int, Measured] = {}
    starts = {}
    try:
        for start in range(0, len(jobs), size):
            starts[executor.submit(_measure_on_worker, jobs[start : start + size], call)] = start
        for future in as_completed(starts):
            results |= {starts[future] + at: each for at, each in future.result().items()}
            advance(len(future.result()))
    except KeyboardInterrupt:
        stop_after_cell()
    except Exception as error:
        failed = Measured(failure=f"the executor failed with {one_line(error)}")
        results = dict.fromkeys(range(len(jobs)), failed) | results
    for future in starts:
        future.cancel()
    return results


def measure(jobs: Sequence[Job], executor: Executor | None) -> list[Measured]:
    """A result for each job."""
    if not jobs:
        return []
    with progress("Comparing stems", len(jobs), "song") as bar:
        if executor is None:
            results = _measure_on_cores(jobs, core_count(), bar.update)
        else:
            results = _measure_on(executor_of(executor), jobs, bar.update)
    return [results.get(at, Measured(failure=INTERRUPTED)) for at in range(len(jobs))]
