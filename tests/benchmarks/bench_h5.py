"""Exported HDF5 readers against masks, RAM and an open for each row, and the cost of the h5py profiler."""

import itertools
import time

import h5py
import numpy as np

import dsexplore as dx
from dsexplore.hdf5.tuning.drive import _evict
from dsexplore.hdf5.tuning.pattern import Pattern, Read
from tests.benchmarks.harness import ms, race, report
from tests.hdf5.h5rows import exported
from tests.support import MIB, run_python

ROWS, BATCH, BUDGET = 200_000, 1024, 250 * MIB
OPTIONS = {"keys": ["x"], "batch_size": BATCH, "memory_budget": BUDGET}


def write(path, rows):
    piece = np.random.default_rng(0).random((50_000, 440), "f4")
    with h5py.File(path, "w") as file:
        array = file.create_dataset("x", (rows, 440), "f4", chunks=(512, 440))
        for start in range(0, rows, len(piece)):
            array[start : start + len(piece)] = piece
    return path


def drain(batches):
    for _ in batches:
        pass


def by_mask(array, order, most=None):
    for start in itertools.islice(range(0, ROWS, BATCH), most):
        mask = np.zeros(ROWS, bool)
        mask[order[start : start + BATCH]] = True
        array[mask]


def bench_readers(folder):
    path, order = write(folder / "x.h5", ROWS), np.random.default_rng(0).permutation(ROWS)
    readers = {}
    for shuffle in ("full", "block", "none"):
        tuning = dx.tune_h5(path, shuffle=shuffle, seconds=24, **OPTIONS)
        exec(tuning.to_code(), module := {})
        readers[shuffle] = module["read_batches"], tuning.best.settings
    with h5py.File(path) as file:
        array, values, few = file["x"], file["x"][:], 3

        def from_ram():
            rows = np.random.default_rng(0).permutation(ROWS)
            drain(values[rows[start : start + BATCH]] for start in range(0, ROWS, BATCH))

        for shuffle, (read, settings) in readers.items():
            masked = (
                (lambda: by_mask(array, np.arange(ROWS))) if shuffle == "none" else lambda: by_mask(array, order, few)
            )
            ours, mask, ram = race(lambda read=read: drain(read()), masked, from_ram)
            mask *= 1 if shuffle == "none" else ROWS / (few * BATCH)
            detail = f"{ms(ours, mask)} an epoch, {settings}"
            report(
                f"shuffle={shuffle} against the mask", mask / ours, least=5 if shuffle == "none" else 50, detail=detail
            )
            if shuffle != "none":
                report(
                    f"shuffle={shuffle} against RAM",
                    ram / ours,
                    least=0.6 if shuffle == "full" else 0.4,
                    detail=ms(ours, ram),
                )
        # A file that was first read at random lies in the page cache in small pages, which take longest to map.
        for read, _ in readers.values():
            if mapping := read.__globals__.get("_h5_mapping"):
                mapping.cache_clear()
        _evict(path)
        drain(exported(Pattern((str(path),), (Read("/x"),), BATCH))())
        ours, ram = race(lambda: drain(readers["full"][0]()), from_ram)
        report("shuffle=full against RAM, cached in small pages", ram / ours, least=0.6, detail=ms(ours, ram))


def bench_folder(folder):
    chance = np.random.default_rng(0)
    places = []
    for number in range(200):
        rows, width = 30 + number % 9, 64 + 2 * (number % 3)
        with h5py.File(path := folder / f"volume{number:03}.h5", "w") as file:
            file["x"] = chance.random((rows, 64, width), "f4")
        places += [(path, row) for row in range(rows)]
    order = chance.permutation(len(places)).tolist()

    def an_open_for_each_row():
        for index in order:
            path, row = places[index]
            with h5py.File(path) as file:
                file["x"][row]

    tuning = dx.tune(folder, batch_size=32, seconds=24)
    exec(tuning.to_code(), module := {})
    rows = module["Rows"]()
    by_rows, by_batches, theirs = race(
        lambda: drain(map(rows.__getitem__, order)),
        lambda: drain(module["read_batches"]()),
        an_open_for_each_row,
        repeats=5,
    )
    report("200 files, Rows against an open for each row", theirs / by_rows, least=4, detail=ms(by_rows, theirs))
    detail = f"{ms(by_batches, theirs)}, {tuning.best.settings}"
    report("200 files, read_batches against an open for each row", theirs / by_batches, least=4, detail=detail)


def bench_budget(folder):
    path = write(folder / "x.h5", 10 * ROWS)
    use = """
import re
peak = rows = 0
for (x,) in read_batches():
    status = open("/proc/self/status").read()
    rows, peak = rows + len(x), max(peak, sum(int(re.search(name + r":\\s*(\\d+)", status)[1]) for name in ("RssAnon", "RssShmem")))
print(rows, 1024 * peak)"""
    for shuffle in ("full", "block", "none"):
        tuning = dx.tune_h5(path, shuffle=shuffle, seconds=30, **OPTIONS)
        rows, peak = map(int, run_python(tuning.to_code() + use, without_dsexplore=True, seconds=900).split())
        detail = f"{peak / MIB:.0f} MiB over {rows:,} rows, {tuning.best.settings}"
        report(f"ten times the file, shuffle={shuffle}: peak / budget", peak / BUDGET, most=1, detail=detail)


def bench_overhead(folder):
    """Reads with and without the profiler take turns, as the machine's speed drifts by more than the difference."""
    plain, times = h5py.Dataset.__getitem__, [0.0, 0.0]
    with h5py.File(write(folder / "x.h5", ROWS)) as file, dx.profile_h5():
        array, readers = file["x"], (plain, h5py.Dataset.__getitem__)
        for epoch in range(40):
            for turn, start in enumerate(range(0, ROWS - BATCH, BATCH), epoch):
                began = time.perf_counter()
                readers[turn % 2](array, slice(start, start + BATCH))
                times[turn % 2] += time.perf_counter() - began
    report("profiling slices of a batch", times[1] / times[0] - 1, most=0.05, detail=ms(times[1] / 20, times[0] / 20))
