"""What the loader tuner and the shard tuner claim, beside plain runs of their exports at ten times a trial's size.

The jobs wait and do not compute, so the two plain runs of a job can go on at the same time.
"""

import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import torch
from torch.utils.data import DataLoader

import dsexplore as dx
from dsexplore.base.units import KIB, format_bytes
from tests.benchmarks.harness import report

SECONDS = 20  # of a search, whose trials then last 0.7 s, and twice that on shards
EPOCHS = 3
ROWS = 2240  # three epochs of which take two workers 7 s
ROW_SECONDS = 0.002
SHARDS = 4
SHARD_ROWS = 1050  # three epochs of which take four workers 13 s
START_SECONDS = 1


class Work:
    """What a row costs. It may keep some bytes of each, and have a start that each process pays once."""

    def __init__(self, seconds=ROW_SECONDS, kept_bytes=0, start_seconds=0):
        self.seconds = seconds
        self.kept_bytes = kept_bytes
        self.start_seconds = start_seconds
        self.kept = []

    def __call__(self, sample):
        time.sleep(self.start_seconds + self.seconds)
        self.start_seconds = 0
        if self.kept_bytes:
            self.kept.append(b"x" * self.kept_bytes)
        return sample


class Rows:
    def __init__(self, work):
        self.work = work

    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        return self.work(torch.ones(3, 32, 32))


def run_plainly(path):
    """In a process of its own: prints the seconds of the whole job."""
    code, argument = pickle.loads(Path(path).read_bytes())
    exported = {}
    exec(code, exported)
    began = time.perf_counter()
    loader = exported["make_loader"](argument)
    for _ in range(EPOCHS):
        for _ in loader:
            pass
    print(time.perf_counter() - began)


def tree_bytes(process):
    """By the kernel's own shares, without the files that are mapped."""
    total = 0
    with suppress(psutil.Error, OSError):
        for member in [process, *process.children(recursive=True)]:
            lines = Path(f"/proc/{member.pid}/smaps_rollup").read_text().splitlines()
            total += sum(KIB * int(line.split()[1]) for line in lines if line.startswith(("Pss_Anon", "Pss_Shmem")))
    return total


def plain_run(path):
    """Its seconds and its peak."""
    command = [sys.executable, "-W", "ignore", "-c", f"import {__name__} as m; m.run_plainly({str(path)!r})"]
    peak_bytes = 0
    with psutil.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            peak_bytes = max(peak_bytes, tree_bytes(process))
            time.sleep(0.1)
        return float(process.stdout.read()), peak_bytes


def hold(name, tuning, argument, rows, folder):
    paths = [folder / "baseline", folder / "best"]
    for path, trial in zip(paths, (tuning.baseline, tuning.best), strict=True):
        path.write_bytes(pickle.dumps((trial.code, argument)))
    with ThreadPoolExecutor() as pool:
        (own_seconds, own_bytes), (seconds, peak_bytes) = pool.map(plain_run, paths)
    rate = tuning.best.rows_per_second
    figures = {
        "gain": (rate / tuning.baseline.rows_per_second, own_seconds / seconds),
        "rate": (rate, EPOCHS * rows / seconds),
    }
    for what, (claimed, true) in figures.items():
        detail = f"{claimed:,.2f} against {true:,.2f}; {tuning.edit or 'no edit'}"
        report(f"{name}: per cent by which the {what} is off", 100 * abs(claimed / true - 1), most=25, detail=detail)
    for what, trial, true in [("baseline", tuning.baseline, own_bytes), ("best", tuning.best, peak_bytes)]:
        detail = f"{format_bytes(trial.peak_bytes)} against {format_bytes(true)}"
        report(f"{name}: the {what}'s peak, as a share of the true", trial.peak_bytes / true, least=0.85, detail=detail)


def hold_loader(name, dataset, folder):
    tuning = dx.tune_loader(DataLoader(dataset, 8), workers=[0, 2], seconds=SECONDS)
    hold(name, tuning, dataset, ROWS, folder)


def bench_loader_plain(folder):
    hold_loader("a loader", Rows(Work()), folder)


def bench_loader_leak(folder):
    hold_loader("a loader that leaks", Rows(Work(kept_bytes=96 * KIB)), folder)


def bench_loader_slow_start(folder):
    hold_loader("a loader with a slow start", Rows(Work(start_seconds=START_SECONDS)), folder)


def hold_shards(name, transform, folder, shards=SHARDS):
    import webdataset

    with webdataset.ShardWriter(str(folder / "%d.tar"), maxcount=SHARDS * SHARD_ROWS // shards, verbose=0) as writer:
        for row in range(SHARDS * SHARD_ROWS):
            writer.write({"__key__": str(row), "bin": bytes(KIB)})
    tuning = dx.tune_webdataset(folder / "*.tar", batch_size=16, transform=transform, shuffle=100, seconds=SECONDS)
    hold(name, tuning, transform, SHARDS * SHARD_ROWS, folder)


def bench_shards_plain(folder):
    hold_shards("shards", Work(2 * ROW_SECONDS), folder)


def bench_shards_gain(folder):
    """With a shard for each, more workers beat the starting four."""
    hold_shards("more shards than workers", Work(4 * ROW_SECONDS), folder, shards=2 * SHARDS)


def bench_shards_leak(folder):
    hold_shards("shards that leak", Work(2 * ROW_SECONDS, kept_bytes=96 * KIB), folder)


def bench_shards_slow_start(folder):
    hold_shards("shards with a slow start", Work(2 * ROW_SECONDS, start_seconds=START_SECONDS), folder)
