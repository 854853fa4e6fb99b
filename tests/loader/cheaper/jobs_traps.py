"""Datasets that look fixed and are not, or whose values are easy to store wrongly. Each subclass of `Base` is a trap.

`before_epoch` stands for the user's training loop, and `effects` for what the user reads after it.
"""

import glob
import os
import random
import time
from collections import namedtuple
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image, ImageOps

from tests.loader.cheaper.files import mask, picture, write_masks, write_pictures
from tests.loader.cheaper.jobs_pictures import Chain, Mirror, ShortSide, to_tensor

GAIN = 1.0
SETTINGS = {"resample": Image.BILINEAR}
Sample = namedtuple("Sample", "image extras")


def load(path):
    return np.array(Image.open(path).convert("RGB").resize((48, 32)), dtype=np.float32)


def load_with_globals(path):
    return np.array(Image.open(path).resize((48, 32), SETTINGS["resample"]), dtype=np.float32) * GAIN


class Base(torch.utils.data.Dataset):
    size = (96, 72)
    repeatable = True

    def __init__(self, folder):
        self.folder = str(folder)
        self.files = write_pictures(folder, 8, size=self.size)
        self.setup()

    def setup(self):
        pass

    def __len__(self):
        return len(self.files)


class RareFlip(Base):
    def __getitem__(self, i):
        x = load(self.files[i])
        if random.random() < 1 / 30:
            x = x[::-1].copy()
        return x


class DrawForOneClass(Base):
    def setup(self):
        self.labels = [0, 1, 0, 1, 0, 1, 0, 2]

    def __getitem__(self, i):
        x = load(self.files[i])
        if self.labels[i] == 2:
            x += np.random.normal(size=x.shape)
        return x / 255


class UnusedDraw(Base):
    """The first draw changes no value, but skipping it would move the second."""

    def read(self, i):
        torch.rand(1)
        return load(self.files[i])

    def __getitem__(self, i):
        return torch.from_numpy(self.read(i)) + torch.rand(1)


class OwnGenerators(Base):
    def setup(self):
        self.python, self.numpy = random.Random(1), np.random.default_rng(2)
        self.torch = torch.Generator().manual_seed(3)

    def __getitem__(self, i):
        x = load(self.files[i])
        x = x + (self.python.random() < 0.1)
        x = x + 2 * (self.numpy.random() < 0.1)
        return torch.from_numpy(x).bernoulli_(0.5, generator=self.torch) if i == 6 else torch.from_numpy(x)


class SeededByEpoch(Base):
    epoch = 0

    def __getitem__(self, i):
        return load(self.files[i]) + np.random.default_rng([self.epoch, i]).random()

    def before_epoch(self, epoch):
        self.epoch = epoch


class SeedsTheGlobalGenerator(Base):
    """After the first call the generator ends each call as it began it, so it seems not to move."""

    def __getitem__(self, i):
        x = load(self.files[i])
        np.random.seed(0)
        return x

    def before_epoch(self, epoch):
        self.drawn = [*getattr(self, "drawn", []), np.random.rand()]

    def effects(self):
        return self.drawn[1:]


class Clock(Base):
    repeatable = False

    def __getitem__(self, i):
        x = load(self.files[i])
        return x, time.perf_counter_ns()


class FreshGenerator(Base):
    repeatable = False

    def __getitem__(self, i):
        return load(self.files[i]) + np.random.default_rng().random()


class SystemRandom(Base):
    repeatable = False

    def __getitem__(self, i):
        return load(self.files[i]) + int.from_bytes(os.urandom(6), "big") * np.ones(1)


class LateEpoch(Base):
    epoch = 0

    def __getitem__(self, i):
        x = load(self.files[i])
        if self.epoch > 5:
            x = x * random.uniform(0.5, 1)
        return x

    def before_epoch(self, epoch):
        self.epoch = epoch


class ChangedGlobals(Base):
    def setup(self):
        self.before_epoch(0)

    def __getitem__(self, i):
        return load_with_globals(self.files[i])

    def before_epoch(self, epoch):
        global GAIN
        GAIN = 0.5 if epoch >= 2 else 1.0
        SETTINGS["resample"] = Image.NEAREST if epoch >= 4 else Image.BILINEAR


class NestedSetting(Base):
    """The settings change to values that are equal and of another type, and then back."""

    def setup(self):
        self.cfg = SimpleNamespace(data={"gain": 1})

    @property
    def gain(self):
        return self.cfg.data["gain"]

    def __getitem__(self, i):
        return np.array(Image.open(self.files[i]).resize((48, 32))) * self.gain

    def before_epoch(self, epoch):
        self.cfg.data["gain"] = {2: 1.0, 4: 2}.get(epoch, 1)


class Environment(Base):
    def __getitem__(self, i):
        return load(self.files[i]) * float(os.environ.get("TRAP_GAIN", "1"))

    def before_epoch(self, epoch):
        os.environ.pop("TRAP_GAIN", None)
        if epoch == 2:
            os.environ["TRAP_GAIN"] = "3"


class SwappedTransform(Base):
    def setup(self):
        self.transform = Chain([ShortSide(24), Mirror(), to_tensor])

    def __getitem__(self, i):
        return self.transform(Image.open(self.files[i]))

    def before_epoch(self, epoch):
        if epoch == 2:
            self.transform = Chain([ShortSide(36), Mirror(), to_tensor])


class EditedTransform(Base):
    def setup(self):
        self.transform = Chain([ShortSide(24), Mirror(p=0), to_tensor])

    def __getitem__(self, i):
        return self.transform(Image.open(self.files[i]))

    def before_epoch(self, epoch):
        if epoch == 2:
            self.transform.steps[0].size = 36
        if epoch == 3:
            self.transform.steps[1].p = 0.5
        if epoch == 4:
            self.transform.steps.insert(0, ImageOps.invert)


class ShuffledFiles(Base):
    def __getitem__(self, i):
        return load(self.files[i])

    def before_epoch(self, epoch):
        if epoch >= 2:
            random.Random(epoch).shuffle(self.files)


class EditedLargeArray(Base):
    """One value changes, in the middle of an array too long for its repr to show it."""

    def setup(self):
        self.offsets = np.zeros((32, 48, 3), np.float32)

    def __getitem__(self, i):
        return load(self.files[i]) - self.offsets

    def before_epoch(self, epoch):
        self.offsets[17, 23, 1] = epoch // 2


class Counter(Base):
    calls = 0

    def read(self, i):
        self.calls += 1
        return load(self.files[i])

    def __getitem__(self, i):
        x = self.read(i)
        return -x if self.calls > 20 else x

    def effects(self):
        return self.calls


class Logs(Base):
    def setup(self):
        self.seen, self.sizes = [], {}

    def __getitem__(self, i):
        image = Image.open(self.files[i]).convert("RGB")
        self.seen.append(i)
        self.sizes[i] = image.size
        with open(os.path.join(self.folder, "log.txt"), "a") as log:
            print(i, file=log)
        return np.array(image.resize((48, 32)))

    def before_epoch(self, epoch):
        self.sizes.clear()

    def effects(self):
        return self.seen, self.sizes, Path(self.folder, "log.txt").read_text()


class OwnCacheEditedInPlace(Base):
    """The user's own fault, which the batches have to keep: each epoch dims the last one's picture."""

    def setup(self):
        self.cache = {}

    def __getitem__(self, i):
        if i not in self.cache:
            self.cache[i] = load(self.files[i])
        x = self.cache[i]
        x *= 0.9
        return x.copy()


class EditsItsResult(Base):
    def __getitem__(self, i):
        x = torch.from_numpy(load(self.files[i]))
        top = random.randrange(24)
        x[top : top + 8].zero_()
        return x.mul_(random.uniform(0.5, 1))


class EditsItsOwnArray(Base):
    def setup(self):
        self.boxes = np.arange(32.0).reshape(8, 4)

    def __getitem__(self, i):
        x = load(self.files[i])
        box = torch.as_tensor(np.asarray(self.boxes[i]).reshape(2, 2))
        box /= 2
        return x, box.clone()

    def effects(self):
        return self.boxes.tolist()


class SharedMemory(Base):
    def read(self, i):
        x = load(self.files[i])
        return x, x, x[8:24, ::2], torch.from_numpy(x)

    def __getitem__(self, i):
        noisy, same, middle, tensor = self.read(i)
        noisy += random.random()
        return noisy, same, middle, tensor


class RewrittenFiles(Base):
    def __getitem__(self, i):
        return load(self.files[i])

    def before_epoch(self, epoch):
        if epoch >= 2:
            picture(100 + epoch, self.size).save(self.files[epoch % len(self)])


class RewrittenLabels(Base):
    """Pseudo-labels are written again with the same size, to a file whose name is made inside the call."""

    def setup(self):
        self.before_epoch(0)

    def __getitem__(self, i):
        x = load(self.files[i])
        return x * np.load(f"{self.folder}/weights.npy")[i]

    def before_epoch(self, epoch):
        if epoch % 2 == 0:
            np.save(f"{self.folder}/weights.npy", np.arange(8.0) + epoch)


class AddedFile(Base):
    def __getitem__(self, i):
        return load(sorted(glob.glob(f"{self.folder}/{i:03}*.jpg"))[-1])

    def before_epoch(self, epoch):
        if epoch == 2:
            picture(99, self.size).save(f"{self.folder}/003_fixed.jpg")


class FileThatAppears(Base):
    def __getitem__(self, i):
        x = load(self.files[i])
        try:
            x -= load(self.files[i] + ".dark.png")
        except FileNotFoundError:
            x -= 1
        return x

    def before_epoch(self, epoch):
        if epoch == 2:
            picture(99, self.size).save(self.files[4] + ".dark.png")


class Palettes(Base):
    def setup(self):
        self.files = write_masks(Path(self.folder), 8, size=self.size)
        mask(0, self.size).save(self.files[0], transparency=1)

    def __getitem__(self, i):
        labels = Image.open(self.files[i]).resize((48, 32))
        labels = labels.rotate(random.choice([0, 180]))
        return np.array(labels), np.array(labels.convert("RGBA")), labels.mode


class LazyThumbnail(Base):
    """A JPEG that is not yet loaded is decoded at a smaller scale, which gives other pixels."""

    size = (320, 240)  # Pillow does so from four times the thumbnail's size

    def __getitem__(self, i):
        image = Image.open(self.files[i])
        side = random.choice([60, 80])
        image.thumbnail((side, side))
        return np.array(image.crop((0, 0, 48, 32)))


class FormatAndExif(Base):
    def setup(self):
        exif = Image.Exif()
        exif[0x0112] = 6  # the camera was held upright
        picture(3, self.size).save(self.files[3], exif=exif, dpi=(300, 300))

    def __getitem__(self, i):
        image = Image.open(self.files[i])
        image.load()
        small = image.resize((32, 32))
        angle = random.choice([0, 180])
        upright = ImageOps.exif_transpose(small).rotate(angle)
        return np.array(upright), image.format, os.path.basename(image.filename), str(small.info.get("dpi"))


class Strides(Base):
    """The layout decides the order of `ravel`, and whether `ascontiguousarray` copies."""

    def __getitem__(self, i):
        x = load(self.files[i]).transpose(2, 0, 1)
        tensor = torch.from_numpy(load(self.files[i])).permute(2, 0, 1)
        gain = random.random()
        dense = np.ascontiguousarray(x)
        dense *= gain
        return x.ravel(order="K"), dense, str(tensor.stride())


class OddTypes(Base):
    def read(self, i):
        x = load(self.files[i])
        scalars = {1: x.mean(), "1": float(x.mean()), (2, 3): np.array(x.max()), "flag": bool(x.min() > 9)}
        tensors = [torch.from_numpy(x).bfloat16(), torch.empty(0, 4), torch.tensor(2j)]
        return Sample(x.astype(">u2"), (scalars, tensors, np.ma.masked_less(x, 99), None, b"raw", 2**70))

    def __getitem__(self, i):
        sample = self.read(i)
        gain = random.random()
        scalars, tensors, masked, *rest = sample.extras
        kinds = [type(value).__name__ for value in (sample.extras, tensors, *scalars.values(), *rest)]
        return (
            sample.image * gain,
            tensors,
            float(masked.mean()),
            repr([sample.image.dtype, list(scalars), kinds, rest]),
        )
