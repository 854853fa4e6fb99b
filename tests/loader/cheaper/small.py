"""A few tiny files of each kind, which the hazards and the savings share. No dataset changes them."""

import json

import h5py
import numpy as np
import soundfile
from PIL import Image
from torch.utils.data import Dataset

ROWS = 6
FILES = 3  # two rows share each, so a key that lacks the row gives one of them the other's result
HEIGHT, WIDTH = 96, 128
SMALL = (8, 8)


def write_files(folder):
    pictures = np.random.default_rng(0).integers(0, 256, (FILES, HEIGHT, WIDTH, 3), dtype=np.uint8)
    with h5py.File(folder / "all.h5", "w") as file:
        file.create_dataset("pictures", data=pictures, compression="gzip")
    for at, pixels in enumerate(pictures):
        picture = Image.fromarray(pixels)
        picture.save(folder / f"{at}.png")
        picture.save(folder / f"{at}.jpg")
        picture.save(folder / f"{at}.tif", save_all=True, append_images=[picture.rotate(180)])
        Image.fromarray(pixels[..., 0] // 64).save(folder / f"{at}.mask.png")
        corner = pixels[:16, :16].astype(np.float32)
        np.save(folder / f"{at}.npy", corner)
        np.savez(folder / f"{at}.npz", image=corner)
        (folder / f"{at}.bin").write_bytes(pixels[0].tobytes())
        (folder / f"{at}.txt").write_text(f"word{at} and word{at + 1}")
        (folder / f"{at}.json").write_text(json.dumps([[1, 2, 3, 4 + at]]))
        soundfile.write(folder / f"{at}.wav", pixels.ravel() / 512, 8000)


class Rows(Dataset):
    def __init__(self, folder):
        def paths(ending):
            return [str(folder / f"{row % FILES}.{ending}") for row in range(ROWS)]

        self.folder = folder
        self.pictures = paths("png")
        self.photos = paths("jpg")
        self.pages = paths("tif")
        self.masks = paths("mask.png")
        self.arrays = paths("npy")
        self.archives = paths("npz")
        self.binaries = paths("bin")
        self.texts = paths("txt")
        self.boxes = paths("json")
        self.sounds = paths("wav")
        self.setup()

    def setup(self):
        pass

    def before_epoch(self, epoch):
        """Stands for the user's training loop."""

    def __len__(self):
        return ROWS
