import hashlib
import os
import shutil

import numpy as np
import psutil
import pyarrow as pa

import dsexplore as dx
from tests.benchmarks.harness import ms, race, report


def write(path, batches, rows, row_bytes):
    batch = pa.record_batch({"image": [np.random.default_rng(row).bytes(row_bytes) for row in range(rows)]})
    with pa.ipc.new_stream(str(path), batch.schema) as writer:
        for _ in range(batches):
            writer.write_batch(batch)
    return path


def evict(path):
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def check(source):
    assert dx.check(source).ok


def bench_check(folder):
    path = write(folder / "a.arrow", 59, 100, 85_000)  # batches of 100 pictures, as `datasets` writes them

    def count():
        with pa.memory_map(str(path)) as source:
            assert sum(batch.num_rows for batch in pa.ipc.open_stream(source)) == 5900

    ours, peer = race(lambda: check(path), count, before=lambda: evict(path), repeats=5)
    report(
        "checking a cold 500 MB Arrow file, times as fast as pyarrow counts",
        peer / ours,
        least=10,
        detail=ms(ours, peer),
    )
    evict(path)
    before = psutil.Process().io_counters()
    check(path)
    after = psutil.Process().io_counters()
    read = max(after.read_bytes - before.read_bytes, after.read_chars - before.read_chars)
    report("per cent of it that is read", 100 * read / path.stat().st_size, most=1, detail=f"{read:,} bytes")

    def plain():
        with path.open("rb") as file:
            hashlib.file_digest(file, "sha256")

    ours, peer = race(lambda: dx.write_manifest(path, folder / "m.json"), plain, repeats=5)
    report("hashing one file, share of hashlib's speed", peer / ours, least=0.8, detail=ms(ours, peer))


def bench_many_shards(folder):
    one = write(folder / "one.arrow", 2, 10, 100)
    for count in (1000, 10_000):
        (folder / str(count)).mkdir()
        for index in range(count):
            shutil.copy(one, folder / str(count) / f"train-{index:05}-of-{count:05}.arrow")
    few, many = race(lambda: check(folder / "1000"), lambda: check(folder / "10000"), repeats=3)
    report("checking 10,000 shards / 1,000 shards", many / few, most=12, detail=ms(many, few))
