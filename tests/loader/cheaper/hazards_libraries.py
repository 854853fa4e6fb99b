"""Hazards that lie in the steps of torchvision and albumentations."""

import random

import albumentations as A
import cv2
import numpy as np
import torch
from albumentations.pytorch import ToTensorV2
from PIL import Image
from torchvision import transforms as T

from tests.loader.cheaper.small import ROWS, SMALL, Rows


class ShuffledLibrarySteps(Rows):
    """Each step is fixed, and their order is drawn."""

    def setup(self):
        self.steps = [T.Resize(20), T.CenterCrop(30)]

    def __getitem__(self, i):
        image = Image.open(self.pictures[i])
        random.shuffle(self.steps)
        for step in self.steps:
            image = step(image)
        return image


class DrawnSizeOfStep(Rows):
    """A step has a drawn size only while it is called."""

    def setup(self):
        self.resize = T.Resize(20)

    def __getitem__(self, i):
        self.resize.size = random.choice([10, 20, 30])
        image = self.resize(Image.open(self.pictures[i]).convert("RGB"))
        self.resize.size = 20
        return image


class SizeSetInsideCompose(Rows):
    """Each row sets the size of a step in a Compose, and each batch ends on the first size."""

    def setup(self):
        self.transform = T.Compose([T.Resize(20), T.ToTensor()])
        self.sizes = [10, 30, 20, 30, 10, 20]

    def __getitem__(self, i):
        self.transform.transforms[0].size = self.sizes[i]
        return self.transform(Image.open(self.pictures[i]).convert("RGB"))


class ErasesItsOwnRows(Rows):
    """The user's own fault, which the batches have to keep: the erased patches add up in the dataset."""

    def setup(self):
        self.images = np.ones((ROWS, 3, 16, 16), np.float32)
        self.erase = T.RandomErasing(inplace=True)

    def __getitem__(self, i):
        return self.erase(torch.from_numpy(self.images[i]).float()).clone()


class FixedUpToTensor(Rows):
    """No step is random, and the last gives a tensor, which a Compose refuses as its input."""

    def setup(self):
        self.transform = A.Compose([A.Resize(*SMALL), A.Normalize(), ToTensorV2()])

    def __getitem__(self, i):
        return self.transform(image=cv2.imread(self.pictures[i]))


class FixedUpToTensorWithMask(FixedUpToTensor):
    """The mask becomes a tensor too."""

    def __getitem__(self, i):
        return self.transform(image=cv2.imread(self.pictures[i]), mask=cv2.imread(self.masks[i], cv2.IMREAD_GRAYSCALE))


class ListOfMasks(Rows):
    """A Compose stacks a list of masks before its first step, and parts them after its last."""

    def setup(self):
        self.transform = A.Compose([A.Resize(*SMALL), A.HorizontalFlip()], seed=1)

    def __getitem__(self, i):
        own = cv2.imread(self.masks[i], cv2.IMREAD_GRAYSCALE)
        first = cv2.imread(self.masks[0], cv2.IMREAD_GRAYSCALE)
        return self.transform(image=cv2.imread(self.pictures[i]), masks=[own, first])


class ListOfMasksToTensor(ListOfMasks):
    """The list of masks ends as tensors."""

    def setup(self):
        self.transform = A.Compose([A.Resize(*SMALL), A.RandomCrop(4, 4), A.Normalize(), ToTensorV2()], seed=1)
