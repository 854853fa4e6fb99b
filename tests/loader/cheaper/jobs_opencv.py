"""Jobs on OpenCV and albumentations, in the styles of competition notebooks. Untidy on purpose."""

import albumentations as A
import cv2
import numpy as np
import pandas as pd
import torch
from albumentations.pytorch import ToTensorV2
from torch.utils.data import Dataset

from tests.loader.cheaper.files import ROWS, write_pictures

CONFIG = {"img_size": 96, "seed": 42}


def get_transforms():
    size = CONFIG["img_size"]
    steps = [A.Resize(size, size), A.HorizontalFlip(), A.RandomBrightnessContrast(p=0.3), A.Normalize(), ToTensorV2()]
    return A.Compose(steps, seed=CONFIG["seed"])


def _frame(folder):
    runs = [f"{1000 * at + 1} 5000 30000 {700 * at + 1}" if at % 4 else None for at in range(ROWS)]
    return pd.DataFrame({"file_path": write_pictures(folder), "label": np.arange(ROWS) % 5, "rle": runs})


class TrainDataset(Dataset):
    def __init__(self, df, transform=None):
        self.df = df
        self.file_names = df["file_path"].values
        self.labels = df["label"].values
        self.transform = transform

    def __len__(self):
        return len(self.df)

    def __getitem__(self, idx):
        image = cv2.imread(self.file_names[idx])
        if image is None:
            raise FileNotFoundError(self.file_names[idx])
        image = cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
        if self.transform:
            augmented = self.transform(image=image)
            image = augmented["image"]
        return image, torch.tensor(self.labels[idx]).long()


def classification(folder):
    return TrainDataset(_frame(folder), get_transforms())


def rle_decode(rle, shape):
    flat = np.zeros(shape[0] * shape[1], dtype=np.uint8)
    if not pd.isna(rle):
        numbers = np.array(rle.split(), dtype=int)
        for start, length in zip(numbers[0::2] - 1, numbers[1::2], strict=True):
            flat[start : start + length] = 1
    return flat.reshape(shape, order="F")


class RleDataset(TrainDataset):
    def __getitem__(self, idx):
        row = self.df.iloc[idx]
        img = cv2.imread(row.file_path)[:, :, ::-1]
        mask = rle_decode(row.rle, img.shape[:2])
        data = self.transform(image=img, mask=mask)
        return data["image"], data["mask"][None].float()


def run_length_masks(folder):
    return RleDataset(_frame(folder), get_transforms())


class Mosaic(TrainDataset):
    def load_image(self, i):
        im = cv2.imread(self.file_names[i])
        r = CONFIG["img_size"] / max(im.shape[:2])
        return cv2.resize(im, None, fx=r, fy=r, interpolation=cv2.INTER_AREA)

    def __getitem__(self, index):
        s = CONFIG["img_size"]
        canvas = np.full((2 * s, 2 * s, 3), 114, dtype=np.uint8)
        indices = [index, *np.random.randint(0, len(self), 3)]
        for n, i in enumerate(indices):
            im = self.load_image(i)
            cv2.convertScaleAbs(im, dst=im, alpha=np.random.uniform(0.8, 1.2))
            y, x = s * (n // 2), s * (n % 2)
            canvas[y : y + im.shape[0], x : x + im.shape[1]] = im
        return torch.from_numpy(canvas), self.labels[indices]


def mosaic(folder):
    return Mosaic(_frame(folder))
