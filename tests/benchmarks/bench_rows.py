import io
import os
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from PIL import Image
from pyarrow.csv import read_csv
from pyarrow.json import read_json

import dsexplore as dx
from dsexplore.demo.pictures import landscape
from dsexplore.measure.meter import MemoryMeter
from tests.benchmarks.harness import ms, race, report


def jpegs(folder, count, size):
    """Ten classes of links to 200 pictures, as a disk may not have room for so many files."""
    (originals := folder / "originals").mkdir(parents=True)
    for index in range(200):
        buffer = io.BytesIO()
        landscape(index, size=size)[0].save(buffer, "jpeg", quality=90)
        (originals / str(index)).write_bytes(buffer.getvalue())
    for label in range(10):
        (folder / f"images/{label}").mkdir(parents=True)
    for index in range(count):
        os.link(originals / str(index % 200), folder / f"images/{index % 10}/{index:07}.jpg")
    return folder / "images"


def bench_deep_speed(folder):
    for size, least in ((256, 1.5), (32, 1.5)):
        images = jpegs(folder / str(size), 20_000, size)

        def ours(images=images):
            checked = dx.check(images, deep=True)  # which also finds that they are copies
            assert checked.ok and "20,000 rows" in checked.verdict

        def plain(images=images):
            for parent, _, names in os.walk(images):
                for name in names:
                    with Image.open(os.path.join(parent, name)) as image:
                        image.load()

        fast, slow = race(ours, plain, repeats=3)
        name = f"a deep check of 20,000 JPEGs of {size}×{size}, times as fast as a Pillow loop"
        report(name, slow / fast, least=least, detail=ms(fast, slow))


def bench_deep_memory(folder):
    def peak(count):
        code = "import sys, dsexplore as dx; assert dx.check(sys.argv[1], deep=True).ok"
        process = subprocess.Popen([sys.executable, "-c", code, jpegs(folder / str(count), count, 32)])
        with MemoryMeter(process.pid) as meter:
            while process.poll() is None:
                meter.sample()
                time.sleep(0.05)
        assert process.returncode == 0
        return max(reading.memory_bytes for reading in meter.readings()) / 2**20

    few, many = peak(20_000), peak(200_000)
    detail = f"{many:.0f} MiB against {few:.0f} MiB"
    report("peak memory of a deep check and its children, 200,000 JPEGs / 20,000", many / few, most=1.25, detail=detail)


def bench_deep_tables(folder):
    rows = int(os.environ.get("ROWS", "1000000"))
    chance = np.random.default_rng(0)
    words = pa.array([f"word{index}" for index in range(3000)] + ["so,"] * 10)  # a comma has its text quoted in CSV
    picked = words.take(chance.integers(len(words), size=10 * rows))
    text = pc.binary_join(pa.ListArray.from_arrays(np.arange(0, 10 * rows + 1, 10), picked), " ")
    frame = pa.table({"text": text, "label": chance.integers(10, size=rows), "score": chance.random(rows)}).to_pandas()
    frame.to_parquet(folder / "a.parquet")
    frame.to_csv(folder / "a.csv", index=False)
    frame.to_json(folder / "a.jsonl", orient="records", lines=True)
    for name, read in (("a.parquet", pq.read_table), ("a.csv", read_csv), ("a.jsonl", read_json)):
        path = folder / name
        assert dx.check(path, deep=True).verdict == f"No damage in 1 shard with {rows:,} rows."
        ours, theirs = race(partial(dx.check, path, deep=True), partial(read, path), repeats=5)
        report(
            f"a deep check of {rows:,} rows of {name} / pyarrow's read", ours / theirs, most=6, detail=ms(ours, theirs)
        )


def bench_deep_columns(folder):
    for count in (100, 1000):
        frame = pd.DataFrame(np.random.default_rng(0).random((300, count))).add_prefix("c")
        frame.to_csv(folder / f"{count}.csv", index=False)
    narrow, wide = race(*(partial(dx.check, folder / f"{count}.csv", deep=True) for count in (100, 1000)), repeats=3)
    report(
        "a deep check of a CSV file of 300 rows, 1,000 columns / 100", wide / narrow, most=12, detail=ms(wide, narrow)
    )
