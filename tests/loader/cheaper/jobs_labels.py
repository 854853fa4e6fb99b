"""Segmentation and detection with Pillow, in the styles of public repositories. Untidy on purpose."""

import json
import os
import random
import xml.etree.ElementTree as ET
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch.utils import data

from tests.loader.cheaper.files import ROWS, write_masks, write_pictures
from tests.loader.cheaper.jobs_pictures import Chain


class Pairs(data.Dataset):
    def __init__(self, images_dir, masks_dir, scale=0.25, suffix="_mask"):
        self.images_dir, self.masks_dir = Path(images_dir), Path(masks_dir)
        self.scale, self.suffix = scale, suffix
        self.ids = sorted(os.path.splitext(f)[0] for f in os.listdir(images_dir) if not f.startswith("."))
        self.values = [0, 1, 2, 3]

    def __len__(self):
        return len(self.ids)

    @staticmethod
    def prepare(picture, scale, values=None):
        size = [int(scale * side) for side in picture.size]
        assert min(size) > 0, "the scale leaves no pixel"
        arr = np.asarray(picture.resize(size, resample=Image.NEAREST if values else Image.BICUBIC))
        if values:
            labels = np.zeros(arr.shape, dtype=np.int64)
            for n, value in enumerate(values):
                labels[arr == value] = n
            return labels
        arr = arr[None] if arr.ndim == 2 else arr.transpose((2, 0, 1))
        if arr.max() > 1:
            arr = arr / 255.0
        return arr

    def __getitem__(self, idx):
        name = self.ids[idx]
        found = list(self.images_dir.glob(name + ".*"))
        found_masks = list(self.masks_dir.glob(name + self.suffix + ".*"))
        assert len(found) == 1, f"{name} has {len(found)} pictures"
        assert len(found_masks) == 1, f"{name} has {len(found_masks)} masks"
        img, mask = Image.open(found[0]), Image.open(found_masks[0])
        assert img.size == mask.size, f"{name}: {img.size} against {mask.size}"
        img = self.prepare(img, self.scale)
        mask = self.prepare(mask, self.scale, self.values)
        return {"image": torch.as_tensor(img.copy()).float().contiguous(), "mask": torch.as_tensor(mask).long()}


def unet_pairs(folder):
    write_pictures(folder / "imgs")
    write_masks(folder / "masks", name="{:03}_mask.png")
    return Pairs(folder / "imgs", folder / "masks")


class FixedResize:
    def __init__(self, size):
        self.size = (size, size)

    def __call__(self, sample):
        img, label = sample["image"], sample["label"]
        return {"image": img.resize(self.size, Image.BILINEAR), "label": label.resize(self.size, Image.NEAREST)}


class JointRotate:
    def __init__(self, degrees):
        self.degrees = degrees

    def __call__(self, sample):
        angle = random.uniform(-self.degrees, self.degrees)
        sample["image"] = sample["image"].rotate(angle, Image.BILINEAR)
        sample["label"] = sample["label"].rotate(angle, Image.NEAREST, fillcolor=255)
        return sample


class JointTensor:
    def __call__(self, sample):
        img = np.array(sample["image"]).astype(np.float32)
        img /= 255.0
        img -= (0.485, 0.456, 0.406)
        label = np.array(sample["label"]).astype(np.int64)
        label[label == 255] = -1
        return {"image": torch.from_numpy(img.transpose(2, 0, 1)), "label": torch.from_numpy(label)}


class Scenes(data.Dataset):
    SIZE = 96

    def __init__(self, root, split="train"):
        self.root, self.split = root, split
        with open(os.path.join(root, split + ".txt")) as f:
            self.names = f.read().split()

    def __len__(self):
        return len(self.names)

    def _pair(self, index):
        _img = Image.open(os.path.join(self.root, "JPEGImages", self.names[index] + ".jpg")).convert("RGB")
        _target = Image.open(os.path.join(self.root, "SegmentationClass", self.names[index] + ".png"))
        return _img, _target

    def transform_train(self, sample):
        composed = Chain([FixedResize(self.SIZE), JointRotate(15), JointTensor()])
        return composed(sample)

    def transform_val(self, sample):
        return Chain([FixedResize(self.SIZE), JointTensor()])(sample)

    def __getitem__(self, index):
        _img, _target = self._pair(index)
        sample = {"image": _img, "label": _target}
        if self.split == "train":
            return self.transform_train(sample)
        elif self.split == "val":
            return self.transform_val(sample)
        raise ValueError(self.split)


def _write_scenes(folder):
    write_pictures(folder / "JPEGImages")
    write_masks(folder / "SegmentationClass")
    (folder / "train.txt").write_text("\n".join(f"{at:03}" for at in range(ROWS)))
    return str(folder)


def dict_transforms(folder):
    return Scenes(_write_scenes(folder))


class SyncedScenes(Scenes):
    """The first step after decoding is already random."""

    def _sync(self, img, mask):
        x, y = (random.randint(0, side - self.SIZE) for side in img.size)
        box = (x, y, x + self.SIZE, y + self.SIZE)
        img, mask = img.crop(box), mask.crop(box)
        if random.random() < 0.5:
            img, mask = img.transpose(Image.FLIP_LEFT_RIGHT), mask.transpose(Image.FLIP_LEFT_RIGHT)
        return img, mask

    def __getitem__(self, index):
        img, mask = self._sync(*self._pair(index))
        return np.array(img), np.array(mask, dtype="int32"), np.array(mask.convert("RGB"))


def joint_crop(folder):
    return SyncedScenes(_write_scenes(folder))


def detection_collate(batch):
    return tuple(zip(*batch, strict=True))


CLASSES = ("background", "cat", "dog")


class XmlBoxes(data.Dataset):
    def __init__(self, files, size=128):
        self.files, self.size = files, size

    def __len__(self):
        return len(self.files)

    def parse(self, path):
        boxes, labels = [], []
        for obj in ET.parse(path).getroot().iter("object"):
            if int(obj.find("difficult").text) == 1:
                continue
            box = obj.find("bndbox")
            boxes.append([float(box.find(tag).text) - 1 for tag in ("xmin", "ymin", "xmax", "ymax")])
            labels.append(CLASSES.index(obj.find("name").text.lower().strip()))
        return np.array(boxes, dtype=np.float32).reshape(-1, 4), labels

    def __getitem__(self, idx):
        img = Image.open(self.files[idx]).convert("RGB")
        boxes, labels = self.parse(self.files[idx].replace(".jpg", ".xml"))
        boxes[:, 0::2] *= self.size / img.width
        boxes[:, 1::2] *= self.size / img.height
        img = np.array(img.resize((self.size, self.size)))
        if random.random() < 0.5:
            img = img[:, ::-1]
            boxes[:, [0, 2]] = self.size - boxes[:, [2, 0]]
        target = {}
        target["boxes"] = torch.from_numpy(boxes)
        target["labels"] = torch.as_tensor(labels, dtype=torch.int64)
        target["image_id"] = torch.tensor([idx])
        return torch.from_numpy(img.copy()).permute(2, 0, 1), target


def xml_boxes(folder):
    files = write_pictures(folder)
    for at, path in enumerate(files):
        objects = [
            f"<object><name>{CLASSES[1 + n % 2]}</name><difficult>{int(n == 2)}</difficult><bndbox><xmin>{10 + at}</xmin>"
            f"<ymin>{20 + n}</ymin><xmax>{100 + 9 * at}</xmax><ymax>{150 + n}</ymax></bndbox></object>"
            for n in range(at % 4)
        ]
        Path(path).with_suffix(".xml").write_text(f"<annotation>{''.join(objects)}</annotation>")
    return XmlBoxes(files)


class JsonInstances(data.Dataset):
    def __init__(self, root, ann_file):
        self.root = root
        coco = json.loads(Path(ann_file).read_text())
        self.images = {image["id"]: image for image in coco["images"]}
        self.ids = list(self.images)
        self.anns = defaultdict(list)
        for ann in coco["annotations"]:
            self.anns[ann["image_id"]].append(ann)

    def __len__(self):
        return len(self.ids)

    def __getitem__(self, index):
        info = self.images[self.ids[index]]
        anns = self.anns[info["id"]]
        img = Image.open(os.path.join(self.root, info["file_name"])).convert("RGB")
        canvas = Image.new("L", img.size, 0)
        draw = ImageDraw.Draw(canvas)
        for ann in anns:
            draw.polygon(ann["segmentation"], fill=ann["category_id"])
        img, canvas = img.reduce(4), canvas.resize((64, 48), Image.NEAREST)
        boxes = torch.tensor([ann["bbox"] for ann in anns], dtype=torch.float32).reshape(-1, 4) / 4
        boxes[:, 2:] += boxes[:, :2]
        boxes.add_(torch.randn_like(boxes)).clamp_(min=0)
        return torch.from_numpy(np.array(img)), {"boxes": boxes, "mask": torch.from_numpy(np.array(canvas))}


def json_instances(folder):
    images = [{"id": 7 * at, "file_name": Path(path).name} for at, path in enumerate(write_pictures(folder))]
    annotations = [
        {"image_id": 7 * at, "category_id": 1 + n, "bbox": [at, n, 120, 100], "segmentation": [at, n, 120, 9, 99, 100]}
        for at in range(ROWS)
        for n in range(at % 3)
    ]
    (folder / "instances.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    return JsonInstances(str(folder), folder / "instances.json")
