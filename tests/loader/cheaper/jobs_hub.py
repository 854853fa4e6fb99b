"""Datasets of the `datasets` library, as tutorials use them."""

import random

import datasets
import librosa
import numpy as np
import torch

from tests.loader.cheaper.files import write_pictures, write_sounds
from tests.loader.cheaper.jobs_pictures import train_steps

_train_steps = train_steps()


def _pictures(folder):
    paths = write_pictures(folder)
    rows = datasets.Dataset.from_dict({"image": paths, "label": [at % 3 for at in range(len(paths))]})
    return rows.cast_column("image", datasets.Image())


def _stored_pictures(folder):
    """The bytes lie in an Arrow file, as they do after load_dataset."""
    _pictures(folder / "files").save_to_disk(str(folder / "arrow"))
    return datasets.load_from_disk(str(folder / "arrow"))


def _sounds(folder):
    rows = datasets.Dataset.from_dict({"audio": write_sounds(folder), "label": list(range(8))})
    return rows.cast_column("audio", datasets.Audio(sampling_rate=16_000))


def preprocess_train(examples):
    examples["pixel_values"] = [_train_steps(image.convert("RGB")) for image in examples["image"]]
    del examples["image"]
    return examples


def with_transform(folder):
    return _stored_pictures(folder).shuffle(seed=0).with_transform(preprocess_train)


def with_format(folder):
    return _pictures(folder).with_format("torch")


class Wrapped(torch.utils.data.Dataset):
    def __init__(self, hf_dataset, transform):
        self.ds = hf_dataset
        self.transform = transform

    def __len__(self):
        return len(self.ds)

    def __getitem__(self, idx):
        item = self.ds[idx]
        image = item["image"]
        if image.mode != "RGB":
            image = image.convert("RGB")
        return self.transform(image), item["label"]


def wrapped(folder):
    return Wrapped(_stored_pictures(folder), train_steps())


def subsample(batch):
    pieces = []
    for audio in batch["audio"]:
        wav = audio["array"]
        start = random.randint(0, len(wav) - 16_000)
        pieces.append(wav[start : start + 16_000])
    return {"input_values": pieces, "labels": batch["label"]}


def audio_transform(folder):
    rows = _sounds(folder)
    rows.set_transform(subsample)
    return rows


class WrappedAudio(torch.utils.data.Dataset):
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return self.rows.num_rows

    def __getitem__(self, idx):
        audio = self.rows[idx]["audio"]
        mfcc = librosa.feature.mfcc(y=audio["array"], sr=audio["sampling_rate"], n_mfcc=20)
        return np.roll(mfcc, np.random.randint(10), axis=1), self.rows[idx]["label"]


def wrapped_audio(folder):
    return WrappedAudio(_sounds(folder))
