"""Packing a folder of JPEGs against webdataset's ShardWriter. DSEXPLORE_PACKED_ROWS sets a smaller size."""

import io
import os
import random
import shutil

import numpy as np
import webdataset as wds
from PIL import Image

import dsexplore as dx
from tests.benchmarks.harness import ms, race, report
from tests.support import run_python

ROWS = int(os.environ.get("DSEXPLORE_PACKED_ROWS", "20000"))
CLASSES = 100
SHARD_BYTES = 100_000_000
PEAK = """
    import re, sys, dsexplore as dx
    dx.pack(sys.argv[1], sys.argv[2], shard_size=int(sys.argv[3]))
    print(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
"""


def photos(root, rows, side):
    """Each class has a picture of its own."""
    for label in range(CLASSES):
        content = io.BytesIO()
        Image.fromarray(np.random.default_rng(label).integers(0, 256, (side, side, 3), "u1")).save(content, "JPEG")
        (root / f"{label:03}").mkdir(parents=True)
        for at in range(rows // CLASSES):
            (root / f"{label:03}/{at:05}.jpg").write_bytes(content.getvalue())
    return root


def by_hand(root, out):
    """The usual script: list, shuffle, and write the bytes and the class of each file."""
    classes = sorted(os.listdir(root))
    files = [(label, f"{name}/{file}") for label, name in enumerate(classes) for file in os.listdir(root / name)]
    random.Random(0).shuffle(files)
    out.mkdir()
    with wds.ShardWriter(f"{out}/train-%04d.tar", maxsize=SHARD_BYTES, verbose=0) as writer:
        for label, name in files:
            with open(f"{root}/{name}", "rb") as stream:
                writer.write({"__key__": name[:-4], "jpg": stream.read(), "cls": label})


def bench_packing_time(folder):
    root = photos(folder / "photos", ROWS, 160)
    out = folder / "out"
    ours, theirs = race(
        lambda: dx.pack(root, out / "train-%04d.tar", shard_size=SHARD_BYTES),
        lambda: by_hand(root, out),
        repeats=3,
        before=lambda: shutil.rmtree(out, ignore_errors=True),
    )
    report(f"pack {ROWS:,} JPEGs, against ShardWriter", ours / theirs, most=1, detail=ms(ours, theirs))


def bench_packing_memory(folder):
    few, many = (
        int(run_python(PEAK, photos(folder / f"in{rows}", rows, 48), folder / f"out{rows}", SHARD_BYTES)) / 1024
        for rows in (ROWS, 10 * ROWS)
    )
    report("peak memory at ten times the rows", many / few, most=1.25, detail=f"{many:.0f} against {few:.0f} MiB")
