"""Real files for the jobs: the same for the same seed, and quick to make."""

import numpy as np
import soundfile
from PIL import Image

ROWS = 12
SIZE = (256, 192)  # twice the short side that the jobs resize to
PALETTE = [(37 * at + 11 * (at % 3)) % 256 for at in range(768)]


def picture(seed, size=SIZE):
    """Smooth colours with grain, so that a JPEG of it costs about what a photograph does."""
    rng = np.random.default_rng(seed)
    smooth = Image.fromarray(rng.integers(0, 232, (9, 12, 3), dtype=np.uint8)).resize(size, Image.BILINEAR)
    return Image.fromarray(np.asarray(smooth) + rng.integers(0, 24, (size[1], size[0], 1), dtype=np.uint8))


def mask(seed, size=SIZE, classes=4):
    labels = np.random.default_rng(seed).integers(0, classes, (12, 16), dtype=np.uint8)
    image = Image.fromarray(labels).resize(size, Image.NEAREST)
    image.putpalette(PALETTE)
    return image


def sound(seed, seconds=1.5, rate=44_100, channels=1):
    rng = np.random.default_rng(seed)
    time = np.arange(int(seconds * rate))[:, None] / rate
    tone = 0.3 * np.sin(2 * np.pi * rng.uniform(100, 900, channels) * time)
    return (tone + rng.uniform(-0.05, 0.05, tone.shape)).squeeze()


def _paths(folder, name, count):
    folder.mkdir(parents=True, exist_ok=True)
    return [str(folder / name.format(at)) for at in range(count)]


def write_pictures(folder, count=ROWS, *, name="{:03}.jpg", size=SIZE, seed=0):
    paths = _paths(folder, name, count)
    for at, path in enumerate(paths):
        picture(seed + at, size).save(path, quality=90, compress_level=1)
    return paths


def write_masks(folder, count=ROWS, *, name="{:03}.png", size=SIZE):
    paths = _paths(folder, name, count)
    for at, path in enumerate(paths):
        mask(at, size).save(path)
    return paths


def write_classes(folder, count=ROWS, size=SIZE):
    """A folder a class, as ImageFolder reads them."""
    for at, name in enumerate(["ant", "bee", "cat"]):
        write_pictures(folder / name, count // 3, size=size, seed=100 * at)
    return str(folder)


def write_sounds(folder, count=8, *, name="{:03}.flac", seconds=1.5, rate=44_100, channels=1, seed=0):
    paths = _paths(folder, name, count)
    for at, path in enumerate(paths):
        soundfile.write(path, sound(seed + at, seconds, rate, channels), rate)
    return paths
