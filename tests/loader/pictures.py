"""Pictures as people read them. It is a light module, as each worker that is not forked imports it."""

import numpy as np
from PIL import Image

CLASSES = ("cat", "dog")
PER_CLASS = 12


def write_pictures(folder):
    chance = np.random.default_rng(0)
    for name in CLASSES:
        (folder / name).mkdir()
        for number in range(PER_CLASS):
            Image.fromarray(chance.integers(256, size=(8, 8, 3), dtype="u1")).save(folder / name / f"{number}.png")
    return folder


class Augmented:
    """As in the tutorials of albumentations."""

    def __init__(self, folder, transform):
        self.paths = sorted(folder.glob("*/*.png"))
        self.transform = transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        path = self.paths[index]
        image = self.transform(image=np.array(Image.open(path)))["image"]
        return image.transpose(2, 0, 1).copy(), CLASSES.index(path.parent.name)
