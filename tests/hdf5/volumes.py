"""Folders of HDF5 files as jobs have them, and the datasets that read them."""

import glob
import os

import h5py
import numpy as np


def write_scans(folder, count=12, side=8, rows=3, **layout):
    """As fastMRI has them: a file a volume, each with its own slices and width."""
    os.makedirs(folder, exist_ok=True)
    chance = np.random.default_rng(0)
    paths = []
    for number in range(count):
        slices = rows + number % 4
        width = side + 2 * (number % 3)
        paths.append(os.path.join(folder, f"file_brain_AXT{1 + number % 2}_{1000 + 37 * number**3 + number:07}.h5"))
        with h5py.File(paths[-1], "w") as file:
            kspace = chance.random((slices, 2, side, 2 * width), "f4").view("c8")
            file.create_dataset("kspace", data=kspace, **layout)
            file.create_dataset("reconstruction_rss", data=chance.random((slices, side, side), "f4"), **layout)
            file["ismrmrd_header"] = np.bytes_("<header/>" + " " * number)
            file.attrs.update(max=float(number), acquisition=f"AXT{1 + number % 2}")
    return sorted(paths)


class Slices:
    def __init__(self, folder, with_header=False):
        self.with_header = with_header
        self.examples = []
        for path in glob.glob(os.path.join(folder, "*.h5")):
            with h5py.File(path) as file:
                self.examples += [(path, row) for row in range(len(file["kspace"]))]

    def __len__(self):
        return len(self.examples)

    def __getitem__(self, index):
        path, row = self.examples[index]
        with h5py.File(path) as file:
            kspace = file["kspace"][row]
            header = file["ismrmrd_header"][()] if self.with_header else None
            target = file["reconstruction_rss"][row] if "reconstruction_rss" in file else None
            return kspace, target, dict(file.attrs), header
