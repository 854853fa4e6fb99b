"""Runs the dsexplore on PYTHONPATH, of any commit, and keeps what `to_dict()` gives for each kind of result.

    PYTHONPATH=CHECKOUT python tests/report/stored/make.py tests/report/stored/NAME [KIND ...]

The files stand for what users have on their disks, so add to them and never replace one.
"""

import gzip
import json
import os
import platform
import sys
import tempfile
import time
from pathlib import Path

import datasets
import h5py
import numpy as np
from PIL import Image
from torch.utils.data import DataLoader

import dsexplore as dx

SCRIPT = """
import time
import dsexplore as dx
from torch.utils.data import DataLoader

if __name__ == "__main__":
    for batch in DataLoader(dx.demo.SlowPictures(160), batch_size=4, num_workers=1):
        time.sleep(0.002)
"""


class Photos:
    def __init__(self, folder):
        self.files = sorted(Path(folder).rglob("*.jpg"))

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        picture = Image.open(self.files[index]).resize((32, 32))
        return np.array(picture) + np.random.rand()


def loader(**options):
    return DataLoader(dx.demo.SlowPictures(256, **options), batch_size=4)


def songs():
    for number in range(200):
        yield {"number": number, "audio": bytes(2**20)}


def doubled(row):
    return {"double": 2 * row["number"]}


def damage_report():
    Path("rows.jsonl").write_text('{"a": 1}\n{"a"\n{"a": 3}\n')
    return dx.check("rows.jsonl")


def rows_report():
    return dx.check(dx.demo.image_folder("pictures", rows=40, faults=True), deep=True)


def loader_report():
    return dx.check(DataLoader([np.zeros(row) for row in range(1, 9)], batch_size=4), seconds=60)


def trainer_report():
    import transformers as hf

    model = hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=8, n_positions=8, n_embd=8, n_layer=1, n_head=1))
    rows = datasets.Dataset.from_dict({"input_ids": [[1, 2, 3]] * 8, "text": ["a b c"] * 8})
    return dx.check(hf.Trainer(model, hf.TrainingArguments("out", report_to=[]), train_dataset=rows))


def loader_profile():
    profile = dx.profile_loader(loader(leak_bytes=2**21), batches=40, step=lambda _: time.sleep(0.002))
    assert len(profile.hotspots)
    return profile


def memory_profile():
    with dx.profile_memory() as profile:
        datasets.Dataset.from_generator(songs, cache_dir="cache")
    return profile


def empty_memory_profile():
    with dx.profile_memory() as profile:
        pass
    return profile


def h5_profile():
    with h5py.File("rows.h5", "w") as file:
        file.create_dataset("a", data=np.arange(4000 * 512).reshape(4000, 512), chunks=(1000, 512), compression="gzip")
    with dx.profile_h5() as profile, h5py.File("rows.h5", rdcc_nbytes=2**20) as file:
        for row in range(0, 4000, 125):
            file["a"][row * 9 % 4000]
    return profile


def empty_h5_profile():
    with dx.profile_h5() as profile:
        pass
    return profile


def loader_tuning():
    return dx.tune(loader(wait_seconds=0.02), workers=[0, 4], seconds=60)


def shard_tuning():
    return dx.tune(dx.demo.image_shards("shards", shards=2, rows=20), batch_size=4, seconds=30)


def writer_tuning():
    return dx.tune(songs, rows=200, memory_budget="500MiB", seconds=60)


def map_tuning():
    return dx.tune(datasets.Dataset.from_dict({"number": range(200)}), function=doubled, seconds=30)


def h5_tuning():
    with h5py.File("tuned.h5", "w") as file:
        file.create_dataset("a", data=np.arange(4000 * 64).reshape(4000, 64), chunks=(500, 64), compression="gzip")
    return dx.tune("tuned.h5", batch_size=32, seconds=30)


def cheaper_tuning():
    return dx.tune(DataLoader(Photos(dx.demo.photos("photos", rows=32)), batch_size=4), workers=[0], seconds=120)


def stem_tuning():
    return dx.tune(dx.demo.stem_folders("songs", songs=2, seconds=4), excerpt_seconds=1, seconds=30)


def packed():
    return dx.pack(dx.demo.image_folder("unpacked", rows=20), "packed/train-%04d.tar")


def script_run():
    Path("train.py").write_text(SCRIPT)
    return dx.profile_script("python train.py")


def comparison():
    return dx.compare(*(dx.profile_loader(loader(wait_seconds=wait), batches=10) for wait in (0.001, 0.05)))


REPORTS = [damage_report, rows_report, loader_report, trainer_report]
PROFILES = [loader_profile, memory_profile, empty_memory_profile, h5_profile, empty_h5_profile]
TUNINGS = [loader_tuning, shard_tuning, writer_tuning, map_tuning, h5_tuning]
LATER = [cheaper_tuning, stem_tuning, packed, script_run, comparison]  # than commit 77328de
MAKERS = {make.__name__: make for make in (*REPORTS, *PROFILES, *TUNINGS, *LATER)}


def main(destination, *kinds):
    destination = Path(destination).absolute()
    destination.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        places = {folder: "/data", sys.path[0]: "/project", os.path.dirname(dx.__path__[0]): "/lib", sys.prefix: "/env"}
        places[f'"{platform.node()}"'] = '"node"'
        for kind in kinds or MAKERS:
            text = json.dumps(MAKERS[kind]().to_dict())
            for place, stand_in in places.items():
                text = text.replace(place, stand_in)
            (destination / f"{kind}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main(*sys.argv[1:])
