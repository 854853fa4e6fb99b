"""A dataset for albumentations, in a light module of its own, which workers import."""

import numpy as np
import torch


class Augmented:
    """Sample 13 has `odd_side` in place of the usual side."""

    def __init__(self, transform, odd_side=8):
        self.transform = transform
        self.odd_side = odd_side

    def __len__(self):
        return 32

    def __getitem__(self, index):
        side = self.odd_side if index == 13 else 8
        picture = np.random.default_rng(index).integers(0, 255, (side, side, 3), np.uint8)
        return self.transform(image=picture)["image"]


class Lines:
    """A `worker_init_fn` made of the code that findings print."""

    def __init__(self, report, **names):
        self.lines = [each.fix.split("`")[1] for each in report.findings if each.code == "repeated-randomness"]
        self.names = names

    def __call__(self, _):
        exec("\n".join(self.lines), {"torch": torch, **self.names})
