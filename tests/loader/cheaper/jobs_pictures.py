"""Classification, restoration and translation with Pillow, in the styles of public repositories. Untidy on purpose."""

import glob
import os
import random
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from torch.utils.data import ConcatDataset, Dataset, Subset

from tests.loader.cheaper.files import ROWS, write_classes, write_pictures

MEAN = np.array([0.485, 0.456, 0.406], dtype=np.float32)
STD = np.array([0.229, 0.224, 0.225], dtype=np.float32)


def pil_loader(path):
    with open(path, "rb") as f:
        img = Image.open(f)
        return img.convert("RGB")


def to_tensor(img):
    return torch.from_numpy(np.array(img)).permute(2, 0, 1).float().div_(255)


class Chain:
    def __init__(self, steps):
        self.steps = steps

    def __call__(self, x):
        for step in self.steps:
            x = step(x)
        return x


class ShortSide:
    def __init__(self, size):
        self.size = size

    def __call__(self, img):
        w, h = img.size
        ratio = self.size / min(w, h)
        return img.resize((round(w * ratio), round(h * ratio)), Image.BICUBIC)


class AnyCrop:
    def __init__(self, size):
        self.size = size

    def __call__(self, img):
        left = random.randint(0, img.width - self.size)
        top = random.randint(0, img.height - self.size)
        return img.crop((left, top, left + self.size, top + self.size))


class Mirror:
    def __init__(self, p=0.5):
        self.p = p

    def __call__(self, img):
        return ImageOps.mirror(img) if torch.rand(1).item() < self.p else img


def train_steps():
    return Chain([ShortSide(96), AnyCrop(64), Mirror(), to_tensor])


class Validation(Dataset):
    """Nothing in it is random."""

    def __init__(self, files, size=96):
        self.files = files
        self.size = size

    def __len__(self):
        return len(self.files)

    def __getitem__(self, i):
        img = Image.open(self.files[i]).convert("RGB").resize((self.size, self.size))
        x = (np.asarray(img, dtype=np.float32) / 255.0 - MEAN) / STD
        label = int(os.path.basename(self.files[i]).split(".")[0]) % 3
        return torch.tensor(x).permute(2, 0, 1), label


def validation(folder):
    return Validation(write_pictures(folder))


class ClassFolders(Dataset):
    def __init__(self, root, transform=None, target_transform=None, loader=pil_loader):
        self.classes = sorted(os.listdir(root))
        self.samples = [(p, c) for c, name in enumerate(self.classes) for p in sorted(glob.glob(f"{root}/{name}/*"))]
        self.transform, self.target_transform, self.loader = transform, target_transform, loader

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        path, target = self.samples[index]
        sample = self.loader(path)
        if self.transform is not None:
            sample = self.transform(sample)
        if self.target_transform is not None:
            target = self.target_transform(target)
        return sample, target


def own_compose(folder):
    return ClassFolders(write_classes(folder), train_steps())


class WithIndex(ClassFolders):
    def __getitem__(self, index):
        img, target = super().__getitem__(index)
        turns = random.randrange(4)
        return {"image": torch.rot90(img, turns, (1, 2)), "turns": turns, "target": target, "index": index}


def inherited(folder):
    return WithIndex(write_classes(folder), train_steps())


class TwoViews:
    def __init__(self, base):
        self.base = base

    def __call__(self, x):
        return [self.base(x), self.base(x)]


class Blur:
    def __call__(self, img):
        return img.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2.0)))


def two_views(folder):
    return ClassFolders(write_classes(folder), TwoViews(Chain([AnyCrop(64), Mirror(), Blur(), to_tensor])))


class Catalogue(Dataset):
    def __init__(self, csv_file, root_dir, train=True):
        self.df = pd.read_csv(csv_file)
        self.root_dir = Path(root_dir)
        self.train = train
        self.label_map = {name: i for i, name in enumerate(sorted(self.df.breed.unique()))}

    def __len__(self):
        return self.df.shape[0]

    def __getitem__(self, idx):
        if torch.is_tensor(idx):
            idx = idx.tolist()
        row = self.df.iloc[idx]
        with Image.open(self.root_dir / f"{row['id']}.jpg") as im:
            image = ImageOps.fit(im.convert("RGB"), (96, 96))
        if self.train and np.random.rand() < 0.5:
            image = ImageEnhance.Brightness(image).enhance(np.random.uniform(0.7, 1.3))
        meta = row[["age", "weight"]].values.astype("float32")
        return to_tensor(image), torch.from_numpy(meta), self.label_map[self.df.loc[idx, "breed"]]


def catalogue(folder):
    write_pictures(folder / "train", name="dog{}.jpg")
    rows = [{"id": f"dog{i}", "breed": "pug" if i % 3 else "lab", "age": i, "weight": 3.5 * i} for i in range(ROWS)]
    pd.DataFrame(rows).to_csv(folder / "labels.csv", index=False)
    return Catalogue(folder / "labels.csv", folder / "train")


def concatenated(folder):
    return ConcatDataset([Subset(catalogue(folder / "a"), [7, 1, 3, 10, 4]), Subset(catalogue(folder / "b"), range(7))])


def concatenated_kinds(folder):
    first = Validation(write_pictures(folder / "plain", 6, seed=50), size=64)
    return first + ClassFolders(write_classes(folder / "classes", 6), train_steps())


class Scraped(Dataset):
    """One file is no picture, and another row stands in for it."""

    def __init__(self, files, transform):
        self.files = files
        self.transform = transform

    def __len__(self):
        return len(self.files)

    def __getitem__(self, idx):
        try:
            img = Image.open(self.files[idx]).convert("RGB")
            img = self.transform(img)
        except OSError:
            return self.__getitem__(random.randint(0, len(self) - 1))
        return img, idx


def fallback(folder):
    files = write_pictures(folder)
    Path(files[5]).write_text("<html>Not found</html>")
    return Scraped(files, train_steps())


def augment(*imgs, hflip=True, rot=True):
    hflip = hflip and random.random() < 0.5
    rot90 = rot and random.random() < 0.5

    def _one(img):
        if hflip:
            img = img[:, ::-1, :]
        if rot90:
            img = img.transpose(1, 0, 2)
        return img

    return [_one(img) for img in imgs]


class SuperResolution(Dataset):
    def __init__(self, files, scale=2, patch=24, repeat=2):
        self.files, self.scale, self.patch, self.repeat = files, scale, patch, repeat

    def __len__(self):
        return len(self.files) * self.repeat

    def _load_file(self, idx):
        idx = idx % len(self.files)
        hr = Image.open(self.files[idx])
        lr = hr.resize((hr.width // self.scale, hr.height // self.scale), Image.BICUBIC)
        name, _ = os.path.splitext(os.path.basename(self.files[idx]))
        return np.array(lr), np.array(hr), name

    def get_patch(self, lr, hr):
        p, s = self.patch, self.scale
        y, x = random.randrange(lr.shape[0] - p + 1), random.randrange(lr.shape[1] - p + 1)
        return lr[y : y + p, x : x + p], hr[s * y : s * (y + p), s * x : s * (x + p)]

    def __getitem__(self, idx):
        lr, hr, name = self._load_file(idx)
        pair = augment(*self.get_patch(lr, hr))
        lr, hr = (torch.from_numpy(np.ascontiguousarray(a.transpose(2, 0, 1))).float() for a in pair)
        return lr, hr, name


def super_resolution(folder):
    return SuperResolution(write_pictures(folder, 8, name="{:04}.png", size=(128, 96)))


def get_transform(opt):
    steps = []
    if "resize" in opt.preprocess:
        steps.append(ShortSide(opt.load_size))
    if "crop" in opt.preprocess:
        steps.append(AnyCrop(opt.crop_size))
    if not opt.no_flip:
        steps.append(Mirror())
    return Chain([*steps, to_tensor])


class Unpaired(Dataset):
    def __init__(self, opt):
        self.opt = opt
        self.A_paths = sorted(glob.glob(os.path.join(opt.dataroot, opt.phase + "A", "*")))
        self.B_paths = sorted(glob.glob(os.path.join(opt.dataroot, opt.phase + "B", "*")))
        self.transform = get_transform(opt)

    def __len__(self):
        return max(len(self.A_paths), len(self.B_paths))

    def __getitem__(self, index):
        a_path = self.A_paths[index % len(self.A_paths)]
        other = index % len(self.B_paths) if self.opt.in_order else random.randint(0, len(self.B_paths) - 1)
        b_path = self.B_paths[other]
        a = Image.open(a_path).convert("RGB")
        b = Image.open(b_path).convert("RGB")
        return {"A": self.transform(a), "B": self.transform(b), "B_name": os.path.basename(b_path)}


def _options(folder):
    sizes = {"load_size": 96, "crop_size": 64, "preprocess": "resize_and_crop"}
    return Namespace(dataroot=str(folder), phase="train", in_order=False, no_flip=False, direction="BtoA", **sizes)


def unpaired(folder):
    write_pictures(folder / "trainA", 10)
    write_pictures(folder / "trainB", 6, seed=50)
    return Unpaired(_options(folder))


class SideBySide(Dataset):
    """Both halves get the same crop, since the generator is seeded again for each."""

    def __init__(self, opt):
        self.opt = opt
        self.paths = sorted(Path(opt.dataroot).glob("*.jpg"))

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        both = Image.open(self.paths[index]).convert("RGB")
        w, h = both.size
        a, b = both.crop((0, 0, w // 2, h)), both.crop((w // 2, 0, w, h))
        seed = np.random.randint(2**31 - 1)
        out = []
        for half in (a, b):
            random.seed(seed)
            torch.manual_seed(seed)
            out.append(get_transform(self.opt)(half) * 2 - 1)
        if self.opt.direction == "BtoA":
            out.reverse()
        return tuple(out)


def side_by_side(folder):
    write_pictures(folder, size=(256, 128))
    return SideBySide(_options(folder))


class Clips(Dataset):
    def __init__(self, root, length=3, jitter=True):
        self.videos = [os.path.join(root, name) for name in sorted(os.listdir(root))]
        self.length, self.jitter = length, jitter

    def __len__(self):
        return len(self.videos)

    def __getitem__(self, index):
        names = sorted(os.listdir(self.videos[index]))
        start = random.randint(0, len(names) - self.length) if self.jitter else 0
        frames = [
            np.array(Image.open(os.path.join(self.videos[index], name)).resize((64, 48)))
            for name in names[start : start + self.length]
        ]
        clip = np.stack(frames)
        if random.random() < 0.5:
            clip = np.flip(clip, 2).copy()
        return torch.from_numpy(clip).permute(3, 0, 1, 2) / 255, index % 2


def video_frames(folder):
    for video in range(8):
        write_pictures(folder / f"v{video}", 4, size=(128, 96), seed=10 * video)
    return Clips(str(folder))
