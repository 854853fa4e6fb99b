"""Common reasons for a slow loader. Each is named only where its cost was measured. None runs the user's code."""

from collections.abc import Iterator

import pandas as pd

from dsexplore.base import codes
from dsexplore.base.aliases import Loader
from dsexplore.base.units import counted, format_seconds, listed
from dsexplore.loader.profiling.columns import Reading
from dsexplore.loader.profiling.cores import Usage
from dsexplore.loader.profiling.edits import LEAST_SAVING_SECONDS, LEAST_SHARE, edit_findings
from dsexplore.loader.structure import could_keep_workers, torch_loader
from dsexplore.report.findings import Finding

DATA_BOUND_SHARE = 0.1  # below this, even a perfect loader would gain less than runs differ by
LEAST_RESTART_SECONDS = 0.5
SOUND_PROGRAMS = ("ffmpeg", "ffprobe", "sox")
POOL_THREADS = 1.5  # that a worker keeps busy; without a pool it has one, and a little of the one that sends batches


def thread_findings(usage: Usage, workers: int) -> Iterator[Finding]:
    """Torch limits its own pool in a worker, but not those of NumPy, OpenCV or a tokenizer."""
    has_pools = usage.pool_cpu_seconds >= usage.worker_cpu_seconds / 3 and not usage.is_receiving
    own_threads = usage.busy_threads - usage.program_cpu_seconds / usage.batch_seconds
    if workers and has_pools and own_threads >= max(POOL_THREADS * workers, 1.25 * usage.cores):
        share = usage.worker_delay_seconds / (usage.worker_cpu_seconds + usage.worker_delay_seconds)
        message = (
            f"Thread pools fight over the cores: {counted(workers, 'worker')} keep {own_threads:.1f} threads "
            f"busy on {counted(usage.cores, 'core')}, and these wait for a core {share:.0%} of the time."
        )
        fix = (
            "Call threadpoolctl.threadpool_limits(1) in a worker_init_fn, with cv2.setNumThreads(0) for OpenCV, "
            "or start Python with OMP_NUM_THREADS=1."
        )
        yield Finding.of(codes.THREAD_CONTENTION, message, fix)


def program_findings(usage: Usage, workers: int, names: list[str], starts: int, batches: int) -> Iterator[Finding]:
    """Fewer starts than batches are those of a `pipe:` for each shard, or of a library as it is imported."""
    seconds = usage.program_cpu_seconds
    if starts < batches or seconds < max(LEAST_SAVING_SECONDS, LEAST_SHARE * usage.making_seconds(workers)):
        return
    own_seconds = usage.worker_cpu_seconds if workers else usage.wait_cpu_seconds
    message = (
        f"Samples start other programs: {listed(names) or 'a command'}, {counted(starts, 'time')} while "
        f"{counted(batches, 'batch')} came. Those use {format_seconds(seconds)} of CPU time a batch, "
        f"against {format_seconds(own_seconds)} for the loader itself."
    )
    fix = "Do their work through a library, in the process, or once before training."
    if any(name.lower().startswith(SOUND_PROGRAMS) for name in names):
        fix += " For a folder of songs, dx.tune_stems(folder) measures both, and exports a reader."
    yield Finding.of(codes.PROCESS_PER_SAMPLE, message, fix)


def data_bound_finding(wait_seconds: float, step_seconds: float, fix: str) -> Finding:
    """From the means of a batch."""
    message = (
        f"Training waits for data {wait_seconds / (wait_seconds + step_seconds):.0%} of the time: "
        f"{format_seconds(wait_seconds)} a batch, against {format_seconds(step_seconds)} for the step."
    )
    return Finding.of(codes.DATA_BOUND, message, fix)


def restart_findings(loader: Loader, batches: pd.DataFrame, epoch_batches: int | None) -> Iterator[Finding]:
    """From the first batches of an epoch."""
    if not could_keep_workers(loader):
        return
    workers = torch_loader(loader).num_workers
    if len(batches) > 2 * workers and epoch_batches:
        pace = (batches["wait_seconds"] + batches["step_seconds"]).iloc[1:].mean()
        yield from slow_start_findings(batches["wait_seconds"].iloc[0], pace, workers, epoch_batches)


def slow_start_findings(first_seconds: float, pace: float, workers: int, epoch_batches: int) -> Iterator[Finding]:
    """For workers that could be kept. `first_seconds` is the wait for an epoch's first batch."""
    start = first_seconds - workers * pace  # less the making of the first batch
    if start < LEAST_RESTART_SECONDS:
        return
    share = start / (start + epoch_batches * pace)
    if share >= LEAST_SHARE:
        message = f"The workers restart each epoch. That takes {format_seconds(start)}, {share:.0%} of the epoch."
        fix = (
            "Pass persistent_workers=True, if your loop never changes the dataset between epochs. "
            "The export of dx.tune is safe either way."
        )
        yield Finding.of(codes.WORKERS_RESTART, message, fix)


def arrow_findings(loader: Loader, making_seconds: float, has_tensors: bool) -> Iterator[Finding]:
    """The edits that would make its Hugging Face dataset quicker to read, if it has one."""
    if reading := Reading.of(loader, has_tensors):
        yield from edit_findings(reading, making_seconds)
