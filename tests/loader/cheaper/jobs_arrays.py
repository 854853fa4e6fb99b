"""Volumes on disk and rows in memory, in the styles of public repositories. Untidy on purpose."""

import random

import h5py
import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch.utils.data import Dataset, TensorDataset, random_split

from tests.loader.cheaper.jobs_pictures import AnyCrop, Chain, Mirror, to_tensor


def _volume(seed):
    return np.random.default_rng(seed).integers(-1000, 1000, (32, 64, 64), dtype=np.int16)


class Scans(Dataset):
    def __init__(self, files, window=(-200, 300), patch=16):
        self.files, self.window, self.patch = files, window, patch

    def __len__(self):
        return len(self.files)

    @classmethod
    def normalize(cls, volume, low, high):
        np.clip(volume, low, high, out=volume)
        return (volume - low) / (high - low)

    def __getitem__(self, idx):
        volume = np.load(self.files[idx]).astype(np.float32)
        volume = ndimage.zoom(self.normalize(volume, *self.window), (1, 0.5, 0.5), order=1)
        corner = [np.random.randint(0, side - self.patch + 1) for side in volume.shape]
        volume = volume[tuple(slice(c, c + self.patch) for c in corner)]
        for axis in range(3):
            if random.random() < 0.5:
                volume = np.flip(volume, axis)
        return torch.from_numpy(volume.copy())[None]


def npy_volumes(folder):
    for at in range(8):
        np.save(folder / f"case{at}.npy", _volume(at))
    return Scans(sorted(folder.glob("*.npy")))


class Cases(Dataset):
    def __init__(self, base_dir, cases):
        self._base_dir, self.cases = base_dir, cases

    def __len__(self):
        return len(self.cases)

    def __getitem__(self, idx):
        case = self.cases[idx]
        with h5py.File(self._base_dir + f"/{case}.h5", "r") as h5f:
            image, label = h5f["image"][:], h5f["label"][()]
            spacing = h5f.attrs["spacing"]
        z = np.random.randint(len(image))
        k = np.random.randint(4)
        sample = {"image": np.rot90(image[z], k).astype(np.float32), "label": np.rot90(label[z], k).copy()}
        sample.update(case=case, spacing=spacing)
        return sample


def h5_volumes(folder):
    for at in range(8):
        with h5py.File(folder / f"case{at}.h5", "w") as file:
            file.create_dataset("image", data=_volume(at), compression="gzip")
            file.create_dataset("label", data=(_volume(at) > 500).astype(np.uint8), compression="gzip")
            file.attrs["spacing"] = 0.5 + at
    return Cases(str(folder), [f"case{at}" for at in range(8)])


class Tiny(Dataset):
    def __init__(self, data, targets, transform):
        self.data, self.targets, self.transform = data, targets, transform

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        img, target = self.data[index], self.targets[index]
        img = Image.fromarray(img)
        if self.transform:
            img = self.transform(img)
        return img, target


def tiny_pictures(_):
    data = np.random.default_rng(0).integers(0, 256, (64, 32, 32, 3), dtype=np.uint8)
    return Tiny(data, [at % 10 for at in range(64)], Chain([AnyCrop(28), Mirror(), to_tensor]))


class Table(Dataset):
    def __init__(self, x, y):
        self.x = x
        self.y = y

    def __len__(self):
        return len(self.x)

    def __getitem__(self, i):
        return self.x[i], self.y[i]


class CastTable(Table):
    def __getitem__(self, i):
        return {"x": torch.tensor(self.x[i], dtype=torch.float), "y": torch.tensor(self.y[i], dtype=torch.long)}


def _rows():
    rng = np.random.default_rng(0)
    return rng.normal(size=(256, 20)), rng.integers(0, 2, 256)


def table_of_arrays(_):
    return Table(*_rows())


def table_of_tensors(_):
    return Table(*map(torch.from_numpy, _rows()))


def table_cast_by_row(_):
    return CastTable(*_rows())


def split_tensors(_):
    whole = TensorDataset(*map(torch.from_numpy, _rows()))
    return random_split(whole, [200, 56], torch.Generator().manual_seed(0))[0]
