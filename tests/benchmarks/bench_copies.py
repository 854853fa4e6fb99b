"""Planted copies of pictures, beside cleanvision. pip installs that into the benchmark's own temporary folder."""

import json
import os
import subprocess
import sys

import numpy as np
from PIL import Image

import dsexplore as dx
from dsexplore.demo.pictures import landscape
from tests.benchmarks.harness import ms, race, report

PICTURES = int(os.environ.get("PICTURES", "5000"))
SIDE = 256
PEER = ["cleanvision==0.3.7", "imagehash", "tabulate", "PyWavelets"]  # with what it needs beyond our own dependencies
CLEANVISION = """
import json, sys, time
from cleanvision import Imagelab

began = time.perf_counter()
lab = Imagelab(data_path=sys.argv[1])
lab.find_issues({"near_duplicates": {}, "exact_duplicates": {}}, verbose=False)
sets = lab.info["near_duplicates"]["sets"] + lab.info["exact_duplicates"]["sets"]
print(json.dumps([time.perf_counter() - began, sets]))
"""
# Of the side, with the format and the quality.
EDITS = [(1, "jpg", 40), (0.5, "jpg", 80), (1.5, "jpg", 75), (0.3, "jpg", 90), (1, "png", 0), (0.8, "webp", 70)]


def plant(folder, count):
    """A tenth is for testing, and half of that is copied. Gives each copy's name, with that of its original.

    A picture is a landscape under blotches of its own, with grain. Each landscape comes many times.
    """
    chance = np.random.default_rng(0)
    scenes = [landscape(index, size=SIDE)[0] for index in range(100)]
    grain = Image.fromarray(chance.integers(0, 256, (SIDE, SIDE, 3), "u1"))
    for split in ("train", "test"):
        (folder / split).mkdir(parents=True)
    for index in range(count - count // 20):
        blotches = Image.fromarray(chance.integers(0, 256, (9, 9, 3), "u1")).resize((SIDE, SIDE), Image.BILINEAR)
        image = Image.blend(Image.blend(scenes[index % 100], blotches, 0.4), grain, 0.05)
        image.save(folder / ("train" if index < 0.9 * count else "test") / f"{index}.jpg", quality=90)
    planted = set()
    for index in range(count // 20):
        scale, suffix, quality = EDITS[index % len(EDITS)]
        with Image.open(folder / f"train/{7 * index}.jpg") as image:
            image.resize((round(scale * SIDE),) * 2).save(folder / f"test/copy{index}.{suffix}", quality=quality)
        planted.add((f"copy{index}.{suffix}", f"{7 * index}.jpg"))
    return planted


def our_pairs(folder):
    findings = [each for each in dx.check(folder, deep=True).findings if each.code == "split-overlap"]
    names = {
        split: [os.path.basename(row["__key__"]) for row in dx.open(folder, split=split)] for split in ("train", "test")
    }
    pairs = (pair for each in findings for pair in zip(each.rows, each.twins, strict=True))
    return {(names["test"][row], names["train"][twin]) for row, twin in pairs}


def their_pairs(folder, packages):
    """Also its seconds, without the start of Python and the import."""
    environment = os.environ | {"PYTHONPATH": str(packages)}
    done = subprocess.run([sys.executable, "-c", CLEANVISION, folder], env=environment, capture_output=True, check=True)
    seconds, sets = json.loads(done.stdout.splitlines()[-1])
    parts = [[(os.path.basename(os.path.dirname(path)), os.path.basename(path)) for path in own] for own in sets]
    return seconds, {(a[1], b[1]) for own in parts for a in own for b in own if (a[0], b[0]) == ("test", "train")}


def bench_copies(folder):
    packages = folder / "packages"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", packages, *PEER], check=True)
    planted = plant(folder / "few", PICTURES)
    plant(folder / "many", 10 * PICTURES)
    ours = our_pairs(folder / "few")
    slow, theirs = min(their_pairs(folder / "few", packages) for _ in range(2))
    for name, whole in (("recall", lambda found: planted), ("precision", lambda found: found)):
        own, peer = (len(found & planted) / max(1, len(whole(found))) for found in (ours, theirs))
        report(f"{name} of {len(planted)} planted copies", own, least=peer, detail="the target is cleanvision's")
    few, many = race(*(lambda name=name: dx.check(folder / name, deep=True) for name in ("few", "many")), repeats=1)
    report(f"a deep check of {PICTURES:,} pictures / cleanvision's search", few / slow, most=0.5, detail=ms(few, slow))
    report("the same at ten times the pictures, times as long", many / few, most=12, detail=ms(many, few))
