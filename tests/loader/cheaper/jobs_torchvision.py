"""Jobs on torchvision, in the styles of public repositories. Untidy on purpose."""

import random

import torch
import torchvision.transforms as T
import torchvision.transforms.functional as TF
from PIL import Image
from torch.utils.data import Dataset, random_split
from torchvision import io, tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from tests.loader.cheaper.files import write_classes, write_masks, write_pictures
from tests.loader.cheaper.jobs_pictures import TwoViews

normalize = T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


def _train():
    return T.Compose([T.Resize(96), T.RandomCrop(64), T.RandomHorizontalFlip(), T.ToTensor(), normalize])


def image_folder(folder):
    return ImageFolder(write_classes(folder), _train())


def image_folder_validation(folder):
    return ImageFolder(write_classes(folder), T.Compose([T.Resize(96), T.CenterCrop(64), T.ToTensor(), normalize]))


def image_folder_v2(folder):
    steps = [v2.ToImage(), v2.Resize(96), v2.RandomCrop(64), v2.ToDtype(torch.float32, scale=True)]
    return ImageFolder(write_classes(folder), v2.Compose(steps))


def simclr(folder):
    jitter = T.RandomApply([T.ColorJitter(0.4, 0.4, 0.4, 0.1)], p=0.8)
    view = T.Compose([T.RandomResizedCrop(32, scale=(0.05, 0.2)), jitter, T.RandomGrayscale(0.2), T.ToTensor()])
    return ImageFolder(write_classes(folder), TwoViews(view))


class ApplyTransform(Dataset):
    def __init__(self, subset, transform=None):
        self.subset = subset
        self.transform = transform

    def __len__(self):
        return len(self.subset)

    def __getitem__(self, index):
        x, y = self.subset[index]
        if self.transform:
            x = self.transform(x)
        return x, y


def split_then_transform(folder):
    train, _ = random_split(ImageFolder(write_classes(folder, 15)), [12, 3], torch.Generator().manual_seed(42))
    return ApplyTransform(train, _train())


class FolderWithNames(ImageFolder):
    def __getitem__(self, index):
        original = super().__getitem__(index)
        return (*original, self.imgs[index][0][-11:])


def folder_with_names(folder):
    return FolderWithNames(write_classes(folder), _train())


class Functional(Dataset):
    def __init__(self, images, masks):
        self.images, self.masks = images, masks

    def __len__(self):
        return len(self.images)

    def __getitem__(self, i):
        image = T.Resize((96, 96))(Image.open(self.images[i]))
        mask = TF.resize(Image.open(self.masks[i]), [96, 96], T.InterpolationMode.NEAREST)
        where = T.RandomCrop.get_params(image, (64, 64))
        image, mask = TF.crop(image, *where), TF.crop(mask, *where)
        if random.random() > 0.5:
            image, mask = TF.vflip(image), TF.vflip(mask)
        return TF.to_tensor(image), TF.pil_to_tensor(mask).long().squeeze(0)


def functional_pairs(folder):
    return Functional(write_pictures(folder), write_masks(folder))


class Boxes(Dataset):
    def __init__(self, images, transforms):
        self.images, self.transforms = images, transforms

    def __len__(self):
        return len(self.images)

    def __getitem__(self, idx):
        img = tv_tensors.Image(io.read_image(self.images[idx]))
        boxes = tv_tensors.BoundingBoxes([[idx, 20, 150, 100]], format="XYXY", canvas_size=img.shape[-2:])
        img, target = self.transforms(img, {"boxes": boxes, "labels": torch.ones(1, dtype=torch.int64)})
        return img, target


def v2_boxes(folder):
    return Boxes(write_pictures(folder), v2.Compose([v2.Resize((96, 128)), v2.RandomHorizontalFlip()]))


class Scripted(Boxes):
    def __getitem__(self, idx):
        return self.transforms(io.read_image(self.images[idx], io.ImageReadMode.RGB)), idx


def sequential(folder):
    steps = torch.nn.Sequential(T.Resize([96, 96]), T.ConvertImageDtype(torch.float), T.RandomErasing(inplace=True))
    return Scripted(write_pictures(folder), steps)
