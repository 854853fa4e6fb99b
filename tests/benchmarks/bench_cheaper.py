"""Cheaper samples, against the original loader, a fix written by hand and MONAI's PersistentDataset.

It needs torchvision, so `make bench` runs it on the newest stack. There `python -m tests.benchmarks.bench_cheaper flac`
runs one job.
"""

import importlib.util
import os
import random
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import soundfile
import torch
from PIL import Image
from torch.utils.data import BatchSampler, DataLoader, Dataset, RandomSampler, TensorDataset

import dsexplore as dx
from tests.benchmarks import harness
from tests.benchmarks.harness import ms, race, report, seconds
from tests.loader.cheaper import files
from tests.loader.cheaper.jobs_pictures import Validation, pil_loader
from tests.loader.cheaper.jobs_sound import CFG, MelClips, RandomSecond

TUNING_SECONDS = 25
PHOTO = (1200, 900)
DISTINCT = 12  # files that are really written; the others are hard links to them
NO_SLOWER = 0.95  # two runs of one loader differ by this much


def linked(paths, count):
    for at in range(len(paths), count):
        source = Path(paths[at % DISTINCT])
        paths.append(str(source.with_stem(f"{at:05}")))
        os.link(source, paths[-1])
    return paths


class Finished(Dataset):
    """What is left to do in each epoch, over rows whose fixed part is stored."""

    def __init__(self, stored, finish):
        self.stored, self.finish = stored, finish

    def __len__(self):
        return len(self.stored)

    def __getitem__(self, index):
        return self.finish(self.stored[index], index)


def mapped(folder, fixed, count):
    """The fix by hand: the fixed part of every row, worked out once, in one mapped file."""
    first = fixed(0)
    store = np.lib.format.open_memmap(folder / "hand.npy", "w+", first.dtype, (count, *first.shape))
    for index in range(count):
        store[index] = fixed(index)
    store.flush()
    return np.asarray(store)


def peers(folder, fixed, finish, count, batch_size, *, monai=True):
    stores = {"hand": mapped(folder, fixed, count)}
    if monai:
        from monai.data import PersistentDataset
        from monai.transforms import Lambda

        step = Lambda(lambda index: torch.tensor(fixed(index)), track_meta=False)
        stores["MONAI"] = Finished(PersistentDataset(range(count), step, folder / "monai"), lambda row, _: row.numpy())
    return {name: DataLoader(Finished(store, finish), batch_size, shuffle=True) for name, store in stores.items()}


def seeded(loader):
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    return loader


def epoch(loader):
    for _ in seeded(loader):
        pass


def checksums(loader):
    batches = ([batch] if torch.is_tensor(batch) else batch for batch in seeded(loader))
    return [[(part.dtype, part.shape, hash(part.numpy().tobytes())) for part in batch] for batch in batches]


def exported(tuning, folder):
    """`make_loader` of the export, or None where there is nothing to change."""
    path = folder / "exported.py"
    path.write_text(tuning.to_code())
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, "make_loader", None)


def report_error(name, predicted, true):
    error = 100 * abs((predicted or 0) / true - 1) if true else 100 * bool(predicted)
    report(f"{name}, per cent off", error, most=25, detail=f"{predicted or 0:,.3f} against {true:,.3f}")


def measure(name, folder, loader, others, *, least, repeats=3):
    expected = checksums(loader)
    for other, peer in others.items():
        assert checksums(peer) == expected, f"{name}: the batches of {other} differ"

    began = time.perf_counter()
    tuning = dx.tune_loader(loader, workers=[0], seconds=TUNING_SECONDS)
    report(f"{name}: seconds of tuning", time.perf_counter() - began, most=TUNING_SECONDS)
    original = seconds(partial(epoch, loader))

    scratch = folder / "scratch"  # the store goes to the temporary folder, so its size is that of this one
    scratch.mkdir()
    with mock.patch.object(tempfile, "tempdir", str(scratch)):
        make_loader = exported(tuning, folder)
        began = time.perf_counter()
        tuned = make_loader(loader.dataset) if make_loader else loader
        epoch(tuned)
        first = time.perf_counter() - began
        assert checksums(tuned) == expected, f"{name}: the batches of the export differ"
        later, *times = race(*(partial(epoch, each) for each in [tuned, *others.values()]), repeats=repeats)
        disk = sum(path.stat().st_blocks * 512 for path in scratch.rglob("*") if path.is_file())

    times = dict(zip(others, times, strict=True))
    if "original" in times:
        original = times.pop("original")
    report(f"{name}: later epochs, times as fast", original / later, least=least, detail=ms(later, original))
    for other, took in times.items():
        goal = 0.9 if other == "hand" else None
        report(f"{name}: speed against {other}", took / later, least=goal, detail=ms(later, took))
    report(f"{name}: the first epoch's speed", original / first, least=0.8, detail=ms(first, original))
    if "hand" in others:
        report_error(f"{name}: predicted seconds of the first epoch", tuning.first_epoch_seconds, first)
        report_error(f"{name}: predicted seconds of a later epoch", tuning.later_epoch_seconds, later)
        report_error(f"{name}: predicted bytes on disk", tuning.disk_bytes, disk)


def image_folder(folder, rows, *, monai=True):
    from torchvision import transforms
    from torchvision.datasets import ImageFolder

    for at, name in enumerate(["ant", "bee"]):
        linked(files.write_pictures(folder / "photos" / name, DISTINCT, size=PHOTO, seed=100 * at), rows // 2)
    resize = transforms.Resize(256)
    rest = [transforms.RandomCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    dataset = ImageFolder(folder / "photos", transforms.Compose([resize, *rest]))

    def fixed(index):
        return np.asarray(resize(pil_loader(dataset.samples[index][0])))

    def finish(pixels, index):
        return transforms.Compose(rest)(Image.fromarray(pixels)), dataset.targets[index]

    return DataLoader(dataset, 32, shuffle=True), peers(folder, fixed, finish, len(dataset), 32, monai=monai)


def bench_image_folder(folder):
    measure("ImageFolder", folder, *image_folder(folder, 192), least=6)


def bench_long_epoch(folder):
    short, _ = image_folder(folder / "short", 64, monai=False)
    (took,) = race(partial(epoch, short), repeats=1)
    rows = int(70 / took * 64)  # over a minute, on any machine
    measure("ImageFolder, a long epoch", folder, *image_folder(folder, rows, monai=False), least=6, repeats=1)


def bench_flac(folder):
    paths = files.write_sounds(folder / "songs", DISTINCT, seconds=60)
    songs = mapped(folder, lambda index: soundfile.read(paths[index], dtype="float32")[0], len(paths))

    def finish(*_):
        audio = songs[random.randrange(len(songs))]
        start = random.randrange(len(audio) - 44_100)
        return torch.from_numpy(audio[start : start + 44_100] * random.uniform(0.5, 1.0))

    loader = DataLoader(RandomSecond(paths, 96), 16)
    measure("a second of FLAC", folder, loader, {"hand": DataLoader(Finished(range(96), finish), 16)}, least=20)


def bench_mel(folder):
    paths = linked(files.write_sounds(folder / "clips", DISTINCT, seconds=6), 192)
    unmasked = MelClips(paths, train=False)

    def finish(mel, index):
        mel = mel.copy()
        start = np.random.randint(0, mel.shape[2] - CFG.mask_width)
        mel[:, :, start : start + CFG.mask_width] = 0
        return torch.from_numpy(mel), index % 4

    others = peers(folder, lambda index: unmasked[index][0].numpy(), finish, len(paths), 32)
    measure("resample and mel", folder, DataLoader(MelClips(paths), 32, shuffle=True), others, least=15)


def bench_tensors(folder):
    dataset = TensorDataset(torch.randn(200_000, 32), torch.randint(10, (200_000,)))
    by_batch = DataLoader(dataset, None, sampler=BatchSampler(RandomSampler(dataset), 512, drop_last=False))
    measure("TensorDataset", folder, DataLoader(dataset, 512, shuffle=True), {"hand": by_batch}, least=5)


def bench_wholly_fixed(folder):
    dataset = Validation(linked(files.write_pictures(folder / "photos", DISTINCT, size=PHOTO), 192), size=224)
    labels = [int(Path(path).stem) % 3 for path in dataset.files]

    def finish(pixels, index):
        return torch.from_numpy(pixels), labels[index]

    others = peers(folder, lambda index: dataset[index][0].numpy(), finish, len(dataset), 32)
    measure("a wholly fixed sample", folder, DataLoader(dataset, 32, shuffle=True), others, least=8)


class Noise(Dataset):
    def __len__(self):
        return 1024

    def __getitem__(self, index):
        return torch.randn(3, 160, 160).tanh(), index


def bench_nothing_to_keep(folder):
    loader = DataLoader(Noise(), 32, shuffle=True)
    measure("nothing to keep", folder, loader, {"original": loader}, least=NO_SLOWER, repeats=7)


if __name__ == "__main__":
    for function in harness.picked(Path(__file__).stem, dict(globals()), sys.argv[1:]):
        harness.run(function)
    sys.exit(harness.exit_status())
