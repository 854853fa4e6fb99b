"""Savings that lie in the steps of torchvision and albumentations."""

import albumentations as A
import cv2
import numpy as np
import pandas as pd
from albumentations.pytorch import ToTensorV2
from PIL import Image
from torchvision import transforms as T

from tests.loader.cheaper.small import SMALL, Rows


class ComposeMadeInSample(Rows):
    """The steps are made anew for each sample."""

    def __getitem__(self, i):
        image = Image.open(self.pictures[i]).convert("RGB")
        transform = T.Compose([T.Resize(8), T.ToTensor(), T.Normalize([0.5] * 3, [0.5] * 3)])
        return transform(image)


class RandomComposeMadeInMethod(Rows):
    """A method makes the steps, of which the second is random."""

    def augmented(self, image):
        transform = T.Compose([T.Resize(8), T.RandomCrop(4), T.ToTensor()])
        return transform(image)

    def __getitem__(self, i):
        return self.augmented(Image.open(self.pictures[i]).convert("RGB"))


class AlbumentationsAfterPillow(Rows):
    """A method decodes with Pillow, and resizes with albumentations."""

    def setup(self):
        self.transform = A.Compose([A.SmallestMaxSize(max_size=8), A.CenterCrop(*SMALL)])

    def prepared(self, path):
        image = Image.open(path)
        if image.mode != "RGB":
            image = image.convert("RGB")
        return self.transform(image=np.array(image))["image"] / 255

    def __getitem__(self, i):
        return {"image": self.prepared(self.pictures[i]), "row": i}


class AlbumentationsOnTable(Rows):
    """A row of a table names the file, and the steps end in a tensor."""

    def setup(self):
        self.table = pd.DataFrame({"path": self.pictures, "label": range(len(self))})
        self.transform = A.Compose([A.Resize(*SMALL), A.Normalize(), ToTensorV2()])

    def __getitem__(self, i):
        row = self.table.iloc[i]
        image = cv2.cvtColor(cv2.imread(row.path), cv2.COLOR_BGR2RGB)
        return self.transform(image=image)["image"], row["label"]
