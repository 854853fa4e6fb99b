"""`dx.explore` of what torchvision and albumentations give."""

import base64
import io
import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

import dsexplore as dx
from tests.data.layouts import fill
from tests.support import slow, stack

pytestmark = [slow, stack]
PIXELS = np.random.default_rng(0).integers(0, 256, (16, 24, 3), "u1")
MASK = (PIXELS[..., 0] > 127).astype("u1")


@pytest.fixture
def torchvision():
    return pytest.importorskip("torchvision")


@pytest.fixture
def v2():
    return pytest.importorskip("torchvision.transforms.v2")


@pytest.fixture
def albumentations(monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")  # or importing it asks PyPI for its version
    return pytest.importorskip("albumentations")


@pytest.fixture
def pets(tmp_path):
    return fill(tmp_path, ["cat/1.jpg", "cat/2.jpg", "dog/1.jpg", "dog/2.jpg"])


def pixels_of(cell):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(cell["image"].partition(",")[2]))))


def shapes(widget):
    return {field["name"]: field["shape"] for field in widget.page["fields"]}


def cells(widget, sample=0, is_before=False):
    pairs = zip(widget.page["columns"], widget.page["rows"][sample]["cells"], strict=True)
    return {column["name"]: cell for column, cell in pairs if column["is_before"] == is_before}


def test_an_image_folder(torchvision, pets):
    dataset = torchvision.datasets.ImageFolder(pets)
    browser = dx.explore(dataset)
    picture, label = browser.page["rows"][2]["cells"]
    assert len(browser.page["rows"]) == 4 and picture["text"] == "image 24×16 RGB" and "1" in label["text"]
    assert np.array_equal(pixels_of(picture), dataset[2][0])
    browser.summarise()
    assert "unreadable" not in json.dumps(browser.headers)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_of_an_image_folder(torchvision, v2, pets, workers):
    transform = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
    widget = dx.explore(DataLoader(torchvision.datasets.ImageFolder(pets, transform), 4, num_workers=workers))
    widget.close()
    assert shapes(widget) == {"batch[0]": "(4, 3, 16, 24)", "batch[1]": "(4,)"}
    assert np.array_equal(pixels_of(cells(widget, 2)["batch[0]"]), Image.open(pets / "dog/1.jpg"))
    assert cells(widget, 2)["batch[1]"]["text"] == "1"
    assert cells(widget, 2, is_before=True)["before transform"]["text"] == "image 24×16 RGB"


@pytest.fixture
def detections(torchvision, v2):
    tv_tensors = torchvision.tv_tensors
    flip = v2.RandomHorizontalFlip(p=1)

    def sample(count):
        boxes = tv_tensors.BoundingBoxes([[0, 0, 4, 4]] * count, format="XYXY", canvas_size=(16, 24))
        return flip(tv_tensors.Image(PIXELS.transpose(2, 0, 1)), {"boxes": boxes, "mask": tv_tensors.Mask(MASK)})

    return [sample(count) for count in (1, 2, 3)]


def test_tv_tensors_in_a_dataset(detections):
    image, target = dx.explore(detections).page["rows"][0]["cells"]
    assert np.array_equal(pixels_of(image), PIXELS[:, ::-1])
    assert json.loads(target["text"]) == {"boxes": "int64 (1, 4)", "mask": "uint8 (16, 24)"}


def test_tv_tensors_in_the_batches_of_a_detector(detections):
    widget = dx.explore(DataLoader(detections, 3, collate_fn=lambda samples: tuple(zip(*samples, strict=True))))
    assert shapes(widget) == {
        "batch[0]": "3 × (3, 16, 24)",
        "batch[1][:].boxes": "3 × (1, 4) to (3, 4)",
        "batch[1][:].mask": "3 × (16, 24)",
    }
    image, boxes, mask = cells(widget).values()
    assert np.array_equal(pixels_of(image), PIXELS[:, ::-1]) and boxes["text"] == "[20, 0, 24, 4]"
    assert np.array_equal(pixels_of(mask)[..., 0], MASK[:, ::-1] * 255)


@pytest.mark.parametrize(("to_tensor", "shape"), [(False, "(3, 16, 24, 3)"), (True, "(3, 3, 16, 24)")])
def test_the_output_of_albumentations(albumentations, to_tensor, shape):
    steps = [albumentations.HorizontalFlip(p=1)]
    if to_tensor:
        steps.append(pytest.importorskip("albumentations.pytorch").ToTensorV2())
    widget = dx.explore(DataLoader([albumentations.Compose(steps)(image=PIXELS, mask=MASK)] * 3, 3))
    assert shapes(widget) == {"image": shape, "mask": "(3, 16, 24)"}
    assert np.array_equal(pixels_of(cells(widget)["image"]), PIXELS[:, ::-1])
    assert np.array_equal(pixels_of(cells(widget)["mask"])[..., 0], MASK[:, ::-1] * 255)


class Transformed(torch.utils.data.Dataset):
    def __init__(self, pixels, transform):
        self.pixels = pixels
        self.transform = transform

    def __len__(self):
        return 3

    def __getitem__(self, _):
        return {"image": self.transform(self.pixels), "target": (self.pixels / 255).astype("f4")}


@pytest.fixture(params=["albumentations", "v2", "v1"])
def normalise(request, torchvision):
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    if request.param == "albumentations":
        library = request.getfixturevalue("albumentations")
        steps = library.Compose([library.Normalize(mean, std)])
        return lambda pixels: steps(image=pixels)["image"]
    library = request.getfixturevalue("v2") if request.param == "v2" else torchvision.transforms
    return library.Compose([torchvision.transforms.ToTensor(), library.Normalize(mean, std)])


@pytest.mark.parametrize("pixels", [np.zeros_like(PIXELS), PIXELS, PIXELS // 4 + 96], ids=["black", "bright", "dull"])
def test_a_normalised_picture_is_drawn_in_its_own_colours(normalise, pixels):
    widget = dx.explore(DataLoader(Transformed(pixels, normalise), 3))
    assert [np.array_equal(pixels_of(cell), pixels) for cell in cells(widget).values()] == [True, True]
    assert widget.page["description"].endswith("KiB; image is drawn with Normalize undone")


def test_a_picture_that_no_normalize_of_the_loader_made(normalise):
    assert "ImageNet's" in dx.explore(DataLoader([{"image": normalise(PIXELS)}] * 3, 3)).page["description"]
    widget = dx.explore(DataLoader(Transformed(PIXELS, lambda pixels: normalise(pixels) * 3), 3))
    assert "image is drawn stretched from" in widget.page["description"]
