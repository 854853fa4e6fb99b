"""Datasets as people write them, whose steps are known. A step that sleeps takes its time on any machine."""

import random
import time

import numpy as np
import soundfile
import torch
from PIL import Image

RATE = 16_000


def write_photos(folder, size, count=8):
    chance = np.random.default_rng(0)
    (folder / "cat").mkdir(parents=True)
    for number in range(count):
        noise = Image.fromarray(chance.integers(256, size=(90, 120, 3), dtype="u1"))
        noise.resize(size, Image.Resampling.BICUBIC).save(folder / "cat" / f"{number}.jpg", quality=90)
    return folder


def write_clips(folder, seconds=30, count=3):
    chance = np.random.default_rng(0)
    for number in range(count):
        soundfile.write(folder / f"{number}.flac", 0.1 * chance.standard_normal(seconds * RATE), RATE)
    return folder


class Compose:
    def __init__(self, transforms):
        self.transforms = transforms

    def __call__(self, value):
        for transform in self.transforms:
            value = transform(value)
        return value


class Wait:
    def __init__(self, seconds):
        self.seconds = seconds

    def __call__(self, value):
        time.sleep(self.seconds)
        return value


class Halve(torch.nn.Module):
    def forward(self, value):
        time.sleep(0.01)
        return value[::2]


def sometimes(value):
    return -value if random.random() < 0.5 else value


class Lines:
    """A sample waits 40 ms in `read`, 20 ms in the first Wait and 10 ms in Halve."""

    def __init__(self):
        layers = torch.nn.Sequential(Halve(), torch.nn.Tanh())
        self.transform = Compose([Wait(0.02), Compose([Wait(0), sometimes]), layers])
        self.calls = 0

    def __len__(self):
        return 64

    @staticmethod
    def read(rows):
        time.sleep(0.02)
        return np.ones((rows, 4), "f4")

    def __getitem__(self, index):
        first = self.read(8)
        both = np.concatenate(
            [first, self.read(2)],
        )
        self.calls += 1
        return self.transform(torch.from_numpy(both)), index


class Wrapper:
    def __init__(self, base):
        self.base = base

    def __len__(self):
        return len(self.base)

    def __getitem__(self, index):
        return self.base[index]


class Photos:
    """`use` makes the sample of an opened picture."""

    def __init__(self, folder, use):
        self.paths = sorted(folder.glob("*/*.jpg"))
        self.use = use

    def __len__(self):
        return 8 * len(self.paths)

    def __getitem__(self, index):
        picture = Image.open(self.paths[index % len(self.paths)])
        return np.array(self.use(picture))


def shrink(picture):
    return picture.resize((128, 96), Image.Resampling.BILINEAR)


def tiles(picture):
    return np.asarray(picture).reshape(9, 100, 12, 100, 3).swapaxes(1, 2).reshape(-1, 100, 100, 3)


def histogram(picture):
    return picture.histogram()


def corner(picture):
    return picture.crop((0, 0, 128, 128))


class Clips:
    """`use` makes the sample of a decoded clip."""

    def __init__(self, folder, use):
        self.paths = sorted(folder.glob("*.flac"))
        self.use = use

    def __len__(self):
        return 64

    def __getitem__(self, index):
        audio, _ = soundfile.read(random.choice(self.paths), dtype="float32")
        return self.use(audio)


def loudness(audio):
    """Far smaller than the clip, as MFCCs are."""
    return np.square(audio).reshape(-1, 160).mean(axis=1)


def one_second(audio):
    start = np.random.default_rng().integers(len(audio) - RATE)
    return torch.from_numpy(audio)[start : start + RATE].clone()


def loudness_of_a_second(audio):
    audio = audio / np.abs(audio).max()
    return loudness(audio[RATE : 2 * RATE])


def loudness_over_floor(audio):
    floor = audio[:1600].std()
    return loudness(audio) / floor


def in_pieces(audio):
    peaks = []
    for start in range(0, len(audio), RATE):
        peak = audio[start : start + RATE].max()
        peaks.append(peak)
    return np.array(peaks)


def most_of_it(audio):
    return audio[: 20 * RATE]
