"""Seeded sample data, made in seconds with no download.

Each function writes into `folder`, or else into a temporary one that goes when Python ends, and returns the source.

>>> dx.explore(dx.demo.image_shards())
"""

import atexit
import io
import json
import os
import shutil
import tarfile
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image, fromarray

from dsexplore.base.errors import OptionError
from dsexplore.demo.pictures import CLASSES, landscape
from dsexplore.demo.sounds import RATE, SONG_RATE, band, melody, write_stem_file
from dsexplore.demo.storage import ObjectStore
from dsexplore.media.audio import to_wav

__all__ = [
    "ObjectStore",
    "SlowPictures",
    "audio_shards",
    "cache",
    "hdf5_file",
    "image_folder",
    "image_shards",
    "photos",
    "reviews",
    "saved_dataset",
    "stem_file",
    "stem_folders",
]
Folder = str | os.PathLike[str] | None


def _fresh(folder: Folder, name: str) -> Path:
    if folder is None:
        folder = tempfile.mkdtemp(prefix="dsexplore-demo-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    path = Path(folder).expanduser() / name
    if path.exists():
        raise OptionError(f"{path} exists, and the demo overwrites nothing. Open it as it is, or name another folder.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


@contextmanager
def _quiet_datasets() -> Iterator[None]:
    import datasets

    was_quiet = datasets.utils.are_progress_bars_disabled()
    datasets.disable_progress_bars()
    try:
        yield
    finally:
        if not was_quiet:
            datasets.enable_progress_bars()


def _jpeg(image: Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "jpeg", quality=90)
    return buffer.getvalue()


def _write_shards(folder: Folder, name: str, shards: Iterable[Iterable[tuple[int, dict[str, bytes]]]]) -> str:
    number = 0
    for number, samples in enumerate(shards):
        path = _fresh(folder, f"{name}-{number:04}.tar")
        folder = path.parent
        with tarfile.open(path, "w") as archive:
            for index, members in samples:
                for extension, content in members.items():
                    header = tarfile.TarInfo(f"{index:06}.{extension}")
                    header.size = len(content)
                    archive.addfile(header, io.BytesIO(content))
    return os.path.join(folder or "", f"{name}-{{0000..{number:04}}}.tar")


def image_shards(folder: Folder = None, *, shards: int = 6, rows: int = 60, seed: int = 0) -> str:
    """WebDataset shards of `rows` landscapes each, as `jpg`, `cls`, `txt` and `json`. Returns their brace pattern."""

    def sample(index: int) -> tuple[int, dict[str, bytes]]:
        image, label, caption = landscape(index, seed)
        facts = json.dumps({"scene": CLASSES[label], "size": image.size})
        return index, {"jpg": _jpeg(image), "cls": b"%d" % label, "txt": caption.encode(), "json": facts.encode()}

    return _write_shards(folder, "landscapes", (map(sample, range(at * rows, (at + 1) * rows)) for at in range(shards)))


def audio_shards(folder: Folder = None, *, shards: int = 3, rows: int = 20, seed: int = 0) -> str:
    """WebDataset shards of `rows` tunes each, as `wav` and `txt`. Returns their brace pattern."""

    def sample(index: int) -> tuple[int, dict[str, bytes]]:
        samples, notes = melody(index, seed)
        return index, {"wav": to_wav(samples, RATE), "txt": notes.encode()}

    return _write_shards(folder, "tunes", (map(sample, range(at * rows, (at + 1) * rows)) for at in range(shards)))


def image_folder(folder: Folder = None, *, rows: int = 200, faults: bool = False, seed: int = 0) -> str:
    """JPEG files by split and class. With `faults`, one is cut, one grey, and one in both splits."""
    root = _fresh(folder, "landscapes")
    paths = []
    for index in range(rows + max(1, rows // 5)):
        image, label, _ = landscape(index, seed)
        paths.append(_fresh(root / ("train" if index < rows else "test") / CLASSES[label], f"{index:05}.jpg"))
        content = _jpeg(image.convert("L") if faults and index == rows // 3 else image)
        paths[-1].write_bytes(content[: len(content) // 2] if faults and index == rows // 2 else content)
    if faults:
        shutil.copy(paths[0], _fresh(root / "test" / paths[0].parent.name, "copy.jpg"))
    return str(root)


def photos(folder: Folder = None, *, rows: int = 128, seed: int = 0) -> str:
    """JPEG files of 1200×900 with a camera's grain, which are slow to decode."""
    root = _fresh(folder, "photos")
    grain = np.random.default_rng(seed).integers(0, 12, (900, 1200, 1), np.uint8)
    for index in range(rows):
        pixels = np.asarray(landscape(index, seed)[0].resize((1200, 900)))
        fromarray(np.minimum(pixels, 243) + grain).save(_fresh(root, f"{index:04}.jpg"), quality=90)
    return str(root)


def _review_label(index: int, rows: int) -> str:
    if index < 0.2 * rows:
        return "bad"
    if index < 0.35 * rows:
        return "fair"
    return "good"


def reviews(folder: Folder = None, *, rows: int = 5000, faults: bool = False, seed: int = 0) -> str:
    """A JSON Lines file, sorted by its label. With `faults`, a line is cut, a text empty, and a number in quotes."""
    chance = np.random.default_rng(seed)
    lines = []
    said = Counter[str]()
    words = {"bad": ("dull", "muddy", "blurred"), "fair": ("plain", "decent"), "good": ("vivid", "sharp", "calm")}
    for index in range(rows):
        label = _review_label(index, rows)
        text = " ".join(
            f"The {chance.choice(CLASSES)} looks {chance.choice(words[label])}." for _ in range(1 + chance.poisson(3))
        )
        said[text] += 1
        if said[text] > 1:  # or it would be a duplicate
            text += f" That makes {said[text]} of us."
        stars = {"bad": 1, "fair": 3, "good": 4}[label] + int(chance.integers(2))
        seconds = None if chance.random() < 0.15 else round(chance.lognormal(3, 0.4), 1)
        row = {"id": f"r{index:05}", "text": text, "label": label, "stars": stars, "seconds": seconds}
        if faults and index == 3 * rows // 4:
            row["stars"] = str(stars)
        elif faults and index == rows // 4:
            row["text"] = ""
        line = json.dumps(row)
        if faults and index == rows // 2:
            line = line[:40]
        lines.append(line + "\n")
    path = _fresh(folder, "reviews.jsonl")
    path.write_text("".join(lines), encoding="utf-8")
    return str(path)


def saved_dataset(folder: Folder = None, *, rows: int = 80, seed: int = 0) -> str:
    """A `save_to_disk` folder with two splits of pictures, classes, tunes and colour histograms."""
    import datasets

    def split(indices: range) -> Any:
        pictures = [landscape(index, seed) for index in indices]
        columns = {
            "image": [{"bytes": _jpeg(image), "path": None} for image, _, _ in pictures],
            "scene": [label for _, label, _ in pictures],
            "caption": [caption for _, _, caption in pictures],
            "tune": [{"bytes": to_wav(melody(index, seed)[0], RATE), "path": None} for index in indices],
            "brightness": [image.convert("L").histogram() for image, _, _ in pictures],
        }
        # A cast of encoded bytes needs no audio codec.
        features = {
            "image": datasets.Image(),
            "scene": datasets.ClassLabel(names=CLASSES),
            "tune": datasets.Audio(decode=False),
        }
        dataset = datasets.Dataset.from_dict(columns)
        return dataset.cast(datasets.Features({**dataset.features, **features}))

    path = _fresh(folder, "postcards")
    with _quiet_datasets():
        splits = datasets.DatasetDict(train=split(range(rows)), test=split(range(rows, rows + max(1, rows // 4))))
        splits.save_to_disk(str(path), num_shards={"train": min(4, rows), "test": 1})
    return str(path)


def cache(folder: Folder = None, *, rows: int = 300, seed: int = 0) -> str:
    """A `cache_dir` as `load_dataset("demo/landscapes")` would leave it, with several shards in its train split."""
    import datasets

    from dsexplore.builds.tuning._internals import no_lock_beside_the_source

    class Landscapes(datasets.GeneratorBasedBuilder):
        DEFAULT_WRITER_BATCH_SIZE = 20

        def _info(self) -> Any:
            features = {"image": datasets.Image(), "scene": datasets.ClassLabel(names=CLASSES)}
            return datasets.DatasetInfo(features=datasets.Features(features))

        def _split_generators(self, _: Any) -> Any:
            spans = {"train": range(rows), "test": range(rows, rows + rows // 10 + 1)}
            return [datasets.SplitGenerator(name, gen_kwargs={"indices": span}) for name, span in spans.items()]

        def _generate_examples(self, indices: range) -> Any:
            for index in indices:
                image, label, _ = landscape(index, seed)
                yield index, {"image": {"bytes": _jpeg(image), "path": None}, "scene": label}

    path = _fresh(folder, "cache")
    with _quiet_datasets(), no_lock_beside_the_source():
        builder = Landscapes(str(path), "landscapes", hash="5ca1ab1e", repo_id="demo/landscapes")
        builder.download_and_prepare(max_shard_size=600 * rows)
    return str(path)


def hdf5_file(folder: Folder = None, *, rows: int = 60, seed: int = 0) -> str:
    """An HDF5 file of spectrograms, waveforms and labels, with chunks, filters and attributes."""
    import h5py

    waves = np.stack([melody(index, seed)[0][: 2 * RATE, 0] for index in range(rows)])
    frames = np.lib.stride_tricks.sliding_window_view(waves, 512, axis=1)[:, ::256] * np.hanning(512)
    spectra = 20 * np.log10(np.abs(np.fft.rfft(frames))[..., :96].transpose(0, 2, 1) + 1e-3)
    path = _fresh(folder, "tunes.h5")
    with h5py.File(path, "w") as file:
        file.attrs["title"] = "Pentatonic tunes"
        options = {"chunks": (min(8, rows), *spectra.shape[1:]), "compression": "gzip", "shuffle": True}
        file.create_dataset("features/spectrogram", data=spectra.astype("f4"), **options).attrs["unit"] = "dB"
        file.create_dataset("features/waveform", data=waves).attrs["sample_rate"] = RATE
        file["notes"] = [melody(index, seed)[1] for index in range(rows)]
        file["seed"] = seed
    return str(path)


def stem_file(folder: Folder = None, *, seconds: float = 20, seed: int = 0) -> str:
    """A `.stem.mp4` as in MUSDB18: five stereo AAC streams, the mixture first."""
    path = _fresh(folder, f"song-{seed}.stem.mp4")
    write_stem_file(path, band(seconds, seed), SONG_RATE)
    return str(path)


def stem_folders(folder: Folder = None, *, songs: int = 3, seconds: float = 10, seed: int = 0) -> str:
    """Songs as in MUSDB18-HQ: a folder each, with a WAV file a stem. Returns the folder that holds them."""
    root = _fresh(folder, "songs")
    for number in range(songs):
        for name, samples in band(seconds, seed + number).items():
            _fresh(root / f"song-{number}", f"{name}.wav").write_bytes(to_wav(samples, SONG_RATE))
    return str(root)


class SlowPictures:
    """A map-style dataset of (pixels, class) for a DataLoader. Each sample waits, as one on a network disk does.

    With `leak_bytes`, it also keeps that much for every sample that it has read.
    """

    def __init__(self, rows: int = 2048, *, wait_seconds: float = 0.004, leak_bytes: int = 0, seed: int = 0) -> None:
        self.rows = rows
        self.wait_seconds = wait_seconds
        self.leak_bytes = leak_bytes
        self.seed = seed
        self._kept: list[bytes] = []

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        image, label, _ = landscape(range(self.rows)[index], self.seed, size=48)
        time.sleep(self.wait_seconds)
        if self.leak_bytes:
            self._kept.append(b"x" * self.leak_bytes)
        return np.asarray(image, np.float32).transpose(2, 0, 1) / 255, label
