"""What the tuners of builds, maps and HDF5 files claim, against a plain run of the export on ten times the rows."""

import inspect
import json
import math
import shutil
import time
from unittest import mock

import datasets
import h5py
import numpy as np

import dsexplore as dx
from dsexplore.base.units import KIB, MIB
from dsexplore.builds.tuning import map_search, search
from tests.benchmarks.harness import report
from tests.builds.jobs import FEATURES, real_build, rows_of
from tests.support import run_python

GAIN_ERROR = 0.25
LOWEST_PEAK = 0.85
ROWS = 3500  # of 1 ms each
TRIAL_SECONDS = 0.4  # which is for about a tenth of them
H5_BATCH = 256

# Another process watches the tree, by shares of pages, so that forked workers count once.
WATCH = """
import os, re, select, sys, psutil
def held(process):
    try:
        text = open(f"/proc/{process.pid}/smaps_rollup").read()
    except OSError:
        return 0
    return 1024 * sum(map(int, re.findall(r"Pss_(?:Anon|Shmem):\\s*(\\d+)", text)))
root, peak = psutil.Process(os.getppid()), 0
print(flush=True)
while not select.select([sys.stdin], [], [], 0.05)[0]:
    peak = max(peak, sum(held(each) for each in [root, *root.children(recursive=True)] if each.pid != os.getpid()))
print(peak)
"""
PLAIN_RUN = """
import json, subprocess, sys, time
watcher = subprocess.Popen([sys.executable, "-c", {watch!r}], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
watcher.stdout.readline()
{setup}
began = time.perf_counter()
{call}
seconds = time.perf_counter() - began
print(json.dumps([seconds, int(watcher.communicate(b"end")[0])]))
"""


def plain_run(code, setup, call):
    """The seconds of the call and the peak of its process tree, with no dsexplore."""
    script = code + PLAIN_RUN.format(watch=WATCH, setup=setup, call=call)
    return json.loads(run_python(script, without_dsexplore=True, seconds=1800).splitlines()[-1])


def report_peak(name, claimed, real, detail="", most=None):
    detail = f"{claimed / MIB:,.0f} MiB against {real / MIB:,.0f} {detail}"
    report(f"{name}: claimed peak / real", claimed / real, least=LOWEST_PEAK, most=most, detail=detail)


def report_gain(name, claimed, real, detail=""):
    detail = f"{claimed:.2f}× against {real:.2f}× {detail}"
    report(f"{name}: error of the gain", abs(claimed / real - 1), most=GAIN_ERROR, detail=detail)


def bench_columns(folder):
    """The forecast for a batch that is too large to try, for each kind of column."""
    for kind, count, size in [("audio", 120, 3_000_000), ("binary", 120, 3_000_000), ("floats", 1100, 50_000)]:
        options = {"features": FEATURES[kind], "gen_kwargs": {"kind": kind, "count": count, "size": size}}
        tuning = dx.tune(rows_of, rows=count, memory_budget="550MiB", seconds=20, **options)
        peak = real_build(tuning.baseline.code, kind, count, size, folder / "build")[0]
        shutil.rmtree(folder / "build")
        report_peak(f"{kind} at the default size", tuning.baseline.peak_bytes, peak, most=1.15)


def make_row(row, blob_bytes, row_seconds, leak_bytes=0, start_seconds=0, kept=[]):  # noqa: B006
    """Waits, and does not compute, so that other work on the machine moves the times little."""
    time.sleep(row_seconds if kept else start_seconds)
    kept.append(b"k" * leak_bytes)
    return {"blob": b"b" * blob_bytes}


def make_rows(count, **options):
    for _ in range(count):
        yield make_row(None, **options)


JOBS = f"import time, datasets\n{inspect.getsource(make_row)}\n{inspect.getsource(make_rows)}"
TWISTS = {"plain": {}, "leak": {"leak_bytes": 48 * KIB}, "slow start": {"start_seconds": 1}}


def bench_writer(folder):
    for name, twist in TWISTS.items():
        arguments = {"count": ROWS, "blob_bytes": 128 * KIB, "row_seconds": 0.001, **twist}
        with mock.patch.object(search, "MOST_SURVEY_SECONDS", TRIAL_SECONDS):
            tuning = dx.tune_writer(make_rows, gen_kwargs=arguments, rows=ROWS, memory_budget="420MiB", seconds=20)
        call = f"build_dataset(make_rows, gen_kwargs={arguments}, cache_dir={str(folder / 'build')!r})"
        peak = plain_run(tuning.best.code, JOBS, call)[1]
        shutil.rmtree(folder / "build")
        detail = f"at {tuning.best.settings}, from {tuning.surveyed_rows:,} rows"
        report_peak(f"writer, {name}", tuning.best.peak_bytes if tuning.best.ok else 0, peak, detail)


def bench_map(folder):
    datasets.Dataset.from_dict({"n": range(ROWS)}).save_to_disk(folder / "rows")
    setup = f"{JOBS}\ndataset = datasets.load_from_disk({str(folder / 'rows')!r})"
    for name, twist in TWISTS.items():
        arguments = {"blob_bytes": 8 * KIB, "row_seconds": 0.001, **twist}
        with (
            mock.patch.object(search, "MOST_SURVEY_SECONDS", TRIAL_SECONDS),
            mock.patch.object(map_search, "RACE_SECONDS", TRIAL_SECONDS),
        ):
            tuning = dx.tune_map(datasets.load_from_disk(folder / "rows"), make_row, fn_kwargs=arguments, seconds=30)
        # With a cached result, `datasets` would keep to its number of processes.
        call = f"map_dataset(dataset, make_row, fn_kwargs={arguments}, new_fingerprint=str(time.time_ns()))"
        own_seconds = plain_run(tuning.baseline.code, setup, call)[0]
        seconds, peak = plain_run(tuning.best.code, setup, call)
        report_gain(f"map, {name}", tuning.best.extras.get("speed_up", 1), own_seconds / seconds, tuning.edit)
        report_peak(f"map, {name}", tuning.best.peak_bytes, peak)


def plain_rate(trial, seconds):
    """Rows a second and the peak, over as many batches as the trial says take so long, or whole epochs for a sweep."""
    batches = math.ceil(seconds * trial.rows_per_second / H5_BATCH)
    if held := trial.settings.get("held_batches"):
        batches = held * math.ceil(batches / held)
    setup = "import itertools, h5py, numpy.random\nepochs = (read_batches(seed=seed) for seed in itertools.count())"
    call = f"for _ in itertools.islice(itertools.chain.from_iterable(epochs), {batches}): pass"
    took, peak = plain_run(trial.code, setup, call)
    return batches * H5_BATCH / took, peak


def bench_h5(folder):
    """A reader runs none of the user's code, and so has no leak. A sweep starts slowly: it reads all before a batch."""
    values = np.random.default_rng(0).integers(0, 50, (1500 * H5_BATCH, 64)).astype("f4")
    with h5py.File(folder / "x.h5", "w") as file:
        file.create_dataset("plain", data=values, chunks=(512, 64))
        file.create_dataset("packed", data=values, chunks=(32, 64), compression="lzf")
    jobs = {"in order": ("plain", "none"), "shuffled": ("plain", "full"), "slow start": ("packed", "full")}
    for name, (key, shuffle) in jobs.items():
        options = {"keys": key, "batch_size": H5_BATCH, "shuffle": shuffle, "memory_budget": "250MiB"}
        tuning = dx.tune_h5(folder / "x.h5", seconds=9, **options)  # a trial reads for 0.3 s
        own_rate = plain_rate(tuning.baseline, seconds=3)[0]
        rate, peak = plain_rate(tuning.best, seconds=3)
        claimed = tuning.best.rows_per_second / tuning.baseline.rows_per_second
        report_gain(f"h5py, {name}", claimed, rate / own_rate, tuning.best.settings["reader"])
        report_peak(f"h5py, {name}", tuning.best.peak_bytes, peak)
