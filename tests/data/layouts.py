"""Seeded folders of files with awkward names, for comparing `dx.open` with the libraries that read them."""

import io
import json
import os
import warnings

import datasets
import numpy as np
from PIL import Image

import dsexplore as dx
from dsexplore.media.audio import to_wav

WORDS = ["train", "training", "validation", "valid", "val", "dev", "test", "testing", "eval", "evaluation"]
PLAIN = ["a", "b", "a-b", "a b", "B", "10", "2", "é", "extra", "data", "holdout", "trains", "contest", "Test", "__x"]
LITTER = [".DS_Store", "._a.jsonl", ".cache/train.jsonl", "notes.lock"]
# `DSEXPLORE_SEEDS=1000` makes a long run of it.
SEEDS = int(os.environ.get("DSEXPLORE_SEEDS", "0"))


def seeds(usual):
    return range(SEEDS or usual)


def name(chance, share_of_words):
    parts = [
        chance.choice(WORDS if chance.random() < share_of_words else PLAIN) for _ in range(chance.choice([1, 1, 2]))
    ]
    return chance.choice(["-", "_", " ", "1", "", "."]).join(parts)


def write(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def picture(seed=0, mode="RGB", size=(24, 16), kind="jpeg"):
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), "u1")
    buffer = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(buffer, kind)
    return buffer.getvalue()


def sound(seed=0, rate=8000, samples=800, channels=1):
    return to_wav(np.random.default_rng(seed).uniform(-1, 1, (samples, channels)).astype("f4"), rate)


def fill(folder, files):
    """Names alone get a picture or a sound each."""
    if not isinstance(files, dict):
        files = {name: (sound if name.endswith("wav") else picture)(seed) for seed, name in enumerate(files)}
    return write(folder, files)


PICTURE = picture()


def pictures(root, paths):
    return write(root, dict.fromkeys(paths, PICTURE))


def tables(root, paths, chance=None):
    """Each row says which file it is from. With `chance` a file has several, among empty lines."""
    files = {}
    for path in paths:
        lines = [json.dumps({"file": path, "n": n}) + "\n" for n in range(chance.randint(1, 3) if chance else 1)]
        if chance:
            lines.insert(chance.randint(1, len(lines)), chance.choice(["", "\n", "\r\n", " \n"]))
        files[path] = "".join(lines)
    return write(root, files)


def random_paths(chance):
    in_folders, in_names = chance.choice([(0, 0), (0, 0.5), (0.4, 0), (0.3, 0.3)])
    paths = set()
    for _ in range(chance.randint(1, 7)):
        folders = [name(chance, in_folders) for _ in range(chance.choice([0, 1, 1, 2]))]
        paths.add("/".join([*folders, name(chance, in_names) + ".jsonl"]))
    if chance.random() < 0.2:
        for split in chance.sample(["train", "test", "holdout", "val", "dev.clean"], 2):
            paths.update(f"data/{split}-0000{n}-of-00002{chance.choice(['', '-ab12'])}.jsonl" for n in range(2))
    return sorted(paths)


def of_datasets(root, *arguments, **options):
    """The rows of each split."""
    splits = datasets.load_dataset(str(root), *arguments, streaming=True, **options)
    return {str(split): list(rows.decode(False) if rows.features else rows) for split, rows in splits.items()}


def of_ours(source, **options):
    """The rows of each split, and all that the user was told."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        data = dx.open(source, **options)
    said = " ".join(str(each.message) for each in caught if each.category is UserWarning)
    return {split: list(dx.open(data, split=split)) for split in data.splits} or {"train": list(data)}, said


def files_of(rows):
    return {split: [row["file"] for row in own] for split, own in rows.items()}


def once(rows):
    return {split: list({repr(row): row for row in own}.values()) for split, own in rows.items()}
