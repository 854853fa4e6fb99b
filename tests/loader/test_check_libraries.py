"""Checks of loaders that are made of other libraries' parts."""

import numpy as np
import pytest
from PIL import Image

import dsexplore as dx
from tests.loader import faulty
from tests.loader.augmented import Augmented, Lines
from tests.loader.faulty import Pictures, line_of, loader
from tests.support import codes, finding, slow, stack

pytestmark = [slow, stack]
AMPLE_SECONDS = 240  # each epoch is short, so no check waits for them


@pytest.fixture
def image_folder(tmp_path):
    torchvision = pytest.importorskip("torchvision")
    (tmp_path / "cat").mkdir()
    for number in range(16):
        pixels = np.random.default_rng(number).integers(0, 255, (16, 16, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / "cat" / f"{number:02}.png")
    v2 = pytest.importorskip("torchvision.transforms.v2")
    transform = v2.Compose([v2.ToImage(), v2.RandomResizedCrop(8), v2.RandomHorizontalFlip()])
    return torchvision.datasets.ImageFolder(tmp_path, transform)


def test_a_healthy_image_folder(image_folder):
    report = dx.check(loader(image_folder, 1, persistent_workers=True), seconds=AMPLE_SECONDS)
    assert codes(report) == [] and "a whole epoch of 4 batches" in report.coverage


def test_a_cut_picture_in_an_image_folder(image_folder, tmp_path):
    path = tmp_path / "cat" / "13.png"
    path.write_bytes(path.read_bytes()[:200])
    (found,) = dx.check(loader(image_folder, 0), seconds=AMPLE_SECONDS).findings
    assert (found.code, found.row) == ("sample-error", 13) and "truncated" in found.message


@pytest.fixture
def augmentations():
    albumentations = pytest.importorskip("albumentations")
    return albumentations.Compose([albumentations.HorizontalFlip(), albumentations.RandomBrightnessContrast()])


def test_the_printed_line_ends_the_repeats_of_albumentations(augmentations):
    repeating = dx.check(loader(Augmented(augmentations)), seconds=AMPLE_SECONDS)
    assert codes(repeating) == ["repeated-randomness"]
    report = dx.check(loader(Augmented(augmentations), worker_init_fn=Lines(repeating)), seconds=AMPLE_SECONDS)
    assert codes(report) == [] and "random generators" in report.coverage


def test_albumentations_that_repeat_and_leave_an_odd_size(augmentations):
    report = dx.check(loader(Augmented(augmentations, odd_side=9), shuffle=False), seconds=AMPLE_SECONDS)
    assert set(codes(report)) == {"collate-error", "repeated-randomness"}
    assert finding(report, "collate-error").row == 13
    assert "`dataset.transform." in finding(report, "repeated-randomness").message


@pytest.fixture
def stateful():
    return pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader


def test_a_healthy_stateful_loader(stateful):
    healthy = stateful(faulty.PictureStream(None), 4, num_workers=1, persistent_workers=True)
    report = dx.check(healthy, seconds=AMPLE_SECONDS)
    assert [(each.code, each.severity) for each in report.findings] == [("same-order", "info")]  # it does not shuffle
    assert "a whole epoch of 8 batches" in report.coverage


def test_the_sample_at_fault_in_a_stateful_loader(stateful):
    (found,) = dx.check(stateful(Pictures(faulty.unreadable), 4, num_workers=1), seconds=AMPLE_SECONDS).findings
    assert (found.code, found.row) == ("sample-error", 13) and line_of(faulty.unreadable) in found.message
