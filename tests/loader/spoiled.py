"""Jobs that fail, or spoil training, for a reason that only an experiment shows. Child processes import this."""

import os
import random
import signal

import numpy as np
import soundfile
import torch
from torch.utils import data

STEREO = (41, 207, 388)
SILENT = 17


class Clips:
    """Mono clips of varied length, with a few stereo ones."""

    def __init__(self, stereo=STEREO):
        self.stereo = stereo

    def __len__(self):
        return 400

    def __getitem__(self, index):
        length = 50 + index * 37 % 101
        return torch.ones((length, 2) if index in self.stereo else (length,)), index


def padded(samples):
    clips, rows = zip(*samples, strict=True)
    return torch.nn.utils.rnn.pad_sequence(list(clips), batch_first=True), torch.tensor(rows)


def write_sounds(folder, count=40, silent=(SILENT,)):
    paths = [str(folder / f"clip-{at:02}.wav") for at in range(count)]
    for at, path in enumerate(paths):
        soundfile.write(path, np.random.default_rng(at).uniform(-0.5, 0.5, 400) * (at not in silent), 8000)
    return paths


class Gain:
    def __call__(self, wave):
        return wave * random.uniform(0.5, 1)


class PeakNormalize:
    def __call__(self, wave):
        wave /= wave.abs().max()
        return wave


class Sounds:
    def __init__(self, paths, draws=False):
        self.paths = paths
        self.draws = draws
        self.transforms = [Gain(), PeakNormalize(), torch.nn.Tanh()]

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        wave = torch.from_numpy(soundfile.read(random.choice(self.paths) if self.draws else self.paths[index])[0])
        for transform in self.transforms:
            wave = transform(wave)
        return {"wave": wave.float(), "row": index, "attention_mask": torch.tensor([0, -torch.inf])}


class Rows:
    """`make(self, index)` gives a row."""

    def __init__(self, make, rows=32, **attributes):
        self.make = make
        self.rows = rows
        vars(self).update(attributes)

    def __len__(self):
        return self.rows

    def __getitem__(self, index):
        return self.make(self, index)


def only_in_the_main_process(_, index):
    if data.get_worker_info():
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")
    return index


def killed_in_a_worker(_, index):
    if data.get_worker_info():
        os.kill(os.getpid(), signal.SIGKILL)
    return index


def killed_by_silence(dataset, index):
    if not soundfile.read(random.choice(dataset.paths))[0].any():
        os.kill(os.getpid(), signal.SIGKILL)
    return index


def killed_once(dataset, index):
    if index == 9 and not dataset.marker.exists():
        dataset.marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return index


def only_in_one_worker(_, index):
    if (info := data.get_worker_info()) and info.id:
        raise BlockingIOError("unable to lock file")
    return index


class Rising(Rows):
    def __getitems__(self, indices):
        if indices != sorted(indices):
            raise TypeError("Indexing elements must be in increasing order")
        return indices


def normalised_in_place(dataset, index):
    row = dataset.stored[index]
    row /= 255
    return torch.tensor(row)


def normalised(dataset, index):
    return dataset.stored[index] / 255


def unseeded_noise(dataset, index):
    dataset.calls += 1
    return np.random.default_rng().integers(2, size=1) + np.random.default_rng(dataset.calls).random(1)


def scaled(dataset, index):
    return torch.full((2,), dataset.scale * (1.0 + index))


def halve(_):
    data.get_worker_info().dataset.scale = 0.5


class Stream(data.IterableDataset):
    """`share(rows, worker, workers)` gives a worker's rows, which pass through a shuffle buffer."""

    def __init__(self, rows, share=None, buffer=1, wrap=int):
        self.rows = rows
        self.share = share
        self.buffer = buffer
        self.wrap = wrap

    def __iter__(self):
        info = data.get_worker_info()
        rows = list(range(self.rows))
        held = []
        for row in self.share(rows, info.id, info.num_workers) if info and self.share else rows:
            held.append(self.wrap(row))
            if len(held) >= self.buffer:
                yield held.pop(random.randrange(len(held)))
        yield from random.sample(held, len(held))


def in_turn(rows, worker, workers):
    return rows[worker::workers]


def rounded_down(rows, worker, workers):
    size = len(rows) // workers
    return rows[worker * size : (worker + 1) * size]


def shuffled_first(rows, worker, workers):
    return random.sample(rows, len(rows))[worker::workers]


def augmented_text(row):
    return {"text": f"row {row}", "noise": torch.rand(3)}


def nested_label(row):
    return {"x": torch.rand(3), "meta": {"label": f"class {row // 100}"}}


class OneShot(data.IterableDataset):
    def __init__(self):
        self.rows = iter(range(40))

    def __iter__(self):
        return self.rows


def parsed_in_place(dataset, index):
    row = dataset.stored[index]
    row["x"] = float(row["x"].strip())
    return row


def until_the_connection_drops(dataset, index):
    dataset.calls += 1
    if dataset.calls > 50:
        raise ConnectionResetError("The server has gone away")
    return index


def left_open(dataset, index):
    dataset.descriptors.append(os.open(__file__, os.O_RDONLY))
    return index


def popping(samples):
    return torch.tensor([sample.pop("label") for sample in samples])


def by_its_peak(sample):
    wave = sample["npy"]
    sample["npy"] = wave / np.abs(wave).max()
    return sample
