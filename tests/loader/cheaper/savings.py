"""Ways to write "decode a large file, and make it small", in each of which only the small result is to be stored."""

import glob
import logging
import os
import random

import h5py
import numpy as np
import soundfile
import torch
import torch.nn.functional as F
from PIL import Image

from tests.loader.cheaper.jobs_pictures import AnyCrop, Chain, ShortSide
from tests.loader.cheaper.small import FILES, ROWS, SMALL, Rows

WINDOWS = {}


class Saving(Rows):
    def setup(self):
        self.transform = Chain([ShortSide(8), AnyCrop(4)])


class DocstringAndSmallNumber(Saving):
    """From Python 3.14 on, a small number after a docstring is not among a function's constants."""

    def setup(self):
        self.rows = [(path, "label") for path in self.pictures]

    def __getitem__(self, i):
        """Any text."""
        return np.array(Image.open(self.rows[i][0]).resize(SMALL))


class AssertAndSmallNumber(DocstringAndSmallNumber):
    """The same holds after the constant of an assert."""

    def __getitem__(self, i):
        assert self.rows[i][-1] == "label"
        return np.array(Image.open(self.rows[i][0]).resize(SMALL))


class OtherRowOnError(Saving):
    """A file that fails is replaced by a drawn row."""

    def __getitem__(self, i):
        try:
            image = Image.open(self.pictures[i]).convert("RGB")
        except Exception:
            return self.__getitem__(random.randrange(ROWS))
        return self.transform(image)


class BlankOnError(Saving):
    """A file that fails is logged, and replaced by a blank picture."""

    def __getitem__(self, i):
        try:
            image = Image.open(self.pictures[i]).convert("RGB")
        except Exception as error:
            logging.warning(error)
            image = Image.new("RGB", SMALL)
        return self.transform(image)


class NestedFunction(Saving):
    """A function is defined inside the sample."""

    def __getitem__(self, i):
        def scaled(x):
            return x / 255

        small = np.array(Image.open(self.pictures[i]).resize(SMALL))
        return scaled(small)


class AssignmentInCondition(Saving):
    """The decoded picture is named inside a condition."""

    def __getitem__(self, i):
        if (image := Image.open(self.pictures[i]).convert("RGB")).width < 8:
            raise ValueError(self.pictures[i])
        return image.resize(SMALL)


class RarePrint(Saving):
    """A branch that no row takes prints, between the decoding and the resize."""

    def __getitem__(self, i):
        image = Image.open(self.pictures[i]).convert("RGB")
        if image.width < 8:
            print("Too narrow:", self.pictures[i])
        return image.resize(SMALL)


class PooledWithoutGradients(Saving):
    """The resize stands inside `torch.no_grad()`."""

    def __getitem__(self, i):
        x = torch.from_numpy(np.array(Image.open(self.pictures[i]))).float()
        with torch.no_grad():
            x = F.avg_pool2d(x.permute(2, 0, 1), 16)
        return torch.log1p(x)


class LoopOverEndings(Saving):
    """A loop reads a file for each ending, and their stack is made small."""

    def __getitem__(self, i):
        layers = []
        for ending in [".png", ".jpg"]:
            layers.append(np.array(Image.open(os.path.join(self.folder, str(i % FILES) + ending))))
        return np.stack(layers)[:, ::16, ::16].astype(np.float32)


class SlicesOfFolder(Saving):
    """A comprehension reads and resizes each file that a pattern finds."""

    def __getitem__(self, i):
        paths = sorted(glob.glob(os.path.join(self.folder, "?.png")))
        volume = np.stack([np.array(Image.open(path).resize(SMALL)) for path in paths])
        return volume - volume.mean()


class DrawnRowsFromEitherFile(Saving):
    """Each of some drawn rows comes from a converted file if there is one, and is then resized."""

    def setup(self):
        self.converted = [self.folder / f"converted{row}.npy" for row in range(ROWS)]

    def tile(self, row):
        path = self.pictures[row]
        converted = self.converted[row]
        if converted.exists():
            pixels = np.load(converted)
        else:
            pixels = np.array(Image.open(path))
            assert pixels.ndim == 3, path
        return np.array(Image.fromarray(pixels).resize(SMALL))

    def __getitem__(self, i):
        tiles = []
        for row in [i, *random.choices(range(ROWS), k=2)]:
            tiles.append(self.tile(row))
        return np.stack(tiles)


class Bands(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("filters", torch.ones(2, 1, 512))

    def energies(self, wave):
        return F.conv1d(wave.view(1, 1, -1), torch.autograd.Variable(self.filters), stride=512).data


class WrappedInVariable(Saving):
    """Older code wraps its tensors in `Variable`."""

    def setup(self):
        self.bands = Bands()

    def __getitem__(self, i):
        wave = torch.from_numpy(soundfile.read(self.sounds[i], dtype="float32")[0])
        return self.bands.energies(torch.autograd.Variable(wave))


def spectrum(wave, size):
    if size not in WINDOWS:
        WINDOWS[size] = torch.hann_window(size)
    return torch.stft(wave, size, window=WINDOWS[size], return_complex=True).abs().mean(1)


class WindowInGlobal(Saving):
    """The first sample puts its window into a global, for the others."""

    def __getitem__(self, i):
        return spectrum(torch.from_numpy(soundfile.read(self.sounds[i], dtype="float32")[0]), 64)


class NumberedSteps(Saving):
    """The loop over the steps goes through `enumerate`."""

    def setup(self):
        self.steps = [ShortSide(8), AnyCrop(4)]

    def __getitem__(self, i):
        image = Image.open(self.pictures[i]).convert("RGB")
        for _, step in enumerate(self.steps):
            image = step(image)
        return image


class StepsByPosition(NumberedSteps):
    """The loop over the steps goes through `range`."""

    def __getitem__(self, i):
        image = Image.open(self.pictures[i]).convert("RGB")
        for at in range(2):
            image = self.steps[at](image)
        return image


class Reader:
    def decoded(self, path):
        return Image.open(path).convert("RGB")


class ReaderMadeByFirstRow(Saving):
    """The first sample makes the object that reads the files."""

    reader = None

    def __getitem__(self, i):
        if self.reader is None:
            self.reader = Reader()
        return self.transform(self.reader.decoded(self.pictures[i]))


class H5OpenedByFirstRow(Saving):
    """The first sample opens the file."""

    file = None

    def __getitem__(self, i):
        if self.file is None:
            self.file = h5py.File(self.folder / "all.h5", "r")
        return np.array(Image.fromarray(self.file["pictures"][i % FILES]).resize(SMALL))
