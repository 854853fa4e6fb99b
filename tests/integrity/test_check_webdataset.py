import io
import random

import numpy as np
import pytest
import soundfile
import torch
import webdataset as wds
from torch.utils import data
from torch.utils.data import DataLoader

import dsexplore as dx
from dsexplore.demo.sounds import melody
from tests.support import codes, finding, linux_only, slow, write_tar

NAMES = [f"{n:02}.{kind}" for n in range(30) for kind in ("cls", "left.jpg")]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (NAMES, []),
        ([*NAMES, "30.cls", "30.left.png"], []),
        (NAMES[:5] + NAMES[6:], ["missing-members"]),
        (NAMES[::2] + NAMES[1::2], ["members-not-adjacent"]),
        ([f"img.{name}" for name in NAMES], ["dotted-key"]),
        (NAMES + NAMES[:2], ["repeated-keys"]),
    ],
)
def test_how_members_form_samples(tmp_path, names, expected):
    assert codes(dx.check(write_tar(tmp_path / "a.tar", [(name, b"1") for name in names]))) == expected


def write_shards(folder, lengths, label=lambda shard, row: row % 4):
    for shard, length in enumerate(lengths):
        write_tar(folder / f"s-{shard}.tar", {f"{shard}-{row}.cls": b"%d" % label(shard, row) for row in range(length)})
    return f"{folder}/s-{{0..{len(lengths) - 1}}}.tar"


@pytest.mark.parametrize(("lengths", "expected"), [([20, 20, 2], []), ([20, 90, 20], ["uneven-shards"])])
def test_uneven_shards(tmp_path, lengths, expected):
    assert codes(dx.check(write_shards(tmp_path, lengths))) == expected


@pytest.mark.parametrize("name", ["wav", "waveform.pth", "audio.npy", "flac"])
def test_the_saving_of_flac_is_measured(tmp_path, name):
    def encoded(kind, index):
        samples, buffer = melody(index)[0], io.BytesIO()
        if kind.endswith("pth"):
            torch.save(torch.from_numpy(samples.T), buffer)
        elif kind.endswith("npy"):
            np.save(buffer, samples)
        else:
            soundfile.write(buffer, samples, 16_000, format=kind)
        return buffer.getvalue()

    report = dx.check(write_tar(tmp_path / "a.tar", {f"{n}.{name}": encoded(name, n) for n in range(4)}))
    assert codes(report) == ([] if name == "flac" else ["raw-audio"])
    for found in report.findings:
        saving = 1 - sum(len(encoded("flac", n)) for n in range(4)) / sum(len(encoded(name, n)) for n in range(4))
        assert int(found.message.split("by ")[1].split("%")[0]) == pytest.approx(100 * saving, abs=8)


def stream(values, split, endless=False):
    class Stream(data.IterableDataset):
        def __iter__(self):
            info = data.get_worker_info()
            own = values[info.id :: info.num_workers] if split else values
            yield from own
            while endless:
                yield from own

    return DataLoader(Stream(), 4, num_workers=2)


@slow
@linux_only
@pytest.mark.parametrize("endless", [False, True])
@pytest.mark.parametrize(("values", "split"), [(range(50), False), (range(50), True), ([7] * 50, True)])
def test_duplicates_and_mere_repeats(values, split, endless):
    seconds = 9 if endless else 120  # an endless stream is read for a share of them, and any other to its end
    assert ("duplicate-samples" in codes(dx.check(stream(values, split, endless), seconds=seconds))) == (not split)


def pipeline(url, workers=2, buffer=100, **options):
    dataset = wds.WebDataset(url, **{"shardshuffle": 100, **options})
    return DataLoader((dataset.shuffle(buffer) if buffer else dataset).decode(), 16, num_workers=workers)


@slow
@linux_only
def test_too_few_shards(tmp_path):
    url = write_shards(tmp_path, [64, 64])
    with pytest.raises(ValueError, match="empty_check"):
        list(pipeline(url, 3))
    assert codes(dx.check(pipeline(url, 3))) == ["too-few-shards"]
    healthy, state = pipeline(url), random.getstate()
    assert codes(dx.check(healthy)) == [] and random.getstate() == state
    batched = wds.WebDataset(url, shardshuffle=100).shuffle(100).decode().batched(8)
    assert codes(dx.check(wds.WebLoader(batched, batch_size=None, num_workers=3))) == ["too-few-shards"]


@slow
@linux_only
def test_the_same_order_and_a_weak_shuffle(tmp_path):
    url = write_shards(tmp_path, [200] * 4, label=lambda shard, row: shard)
    assert {"same-order", "weak-shuffle"} == set(codes(dx.check(pipeline(url, 0, buffer=0, shardshuffle=False))))
    assert codes(dx.check(pipeline(url, buffer=20))) == ["weak-shuffle"]
    rows = [(float(n), n // 100) for n in range(400)]
    assert codes(dx.check(DataLoader(rows, 16))) == ["weak-shuffle"]
    used = DataLoader(rows, 16, shuffle=True, num_workers=1, persistent_workers=True)
    list(used)
    assert codes(dx.check(used)) == []


@slow
@linux_only
def test_ranks(tmp_path):
    def check(lengths, **options):
        return dx.check(pipeline(write_shards(tmp_path, lengths), 1, **options), world_size=2)

    assert codes(check([64] * 4)) == ["no-rank-split"]
    assert codes(check([64] * 4, nodesplitter=wds.split_by_node)) == []
    assert "8, 4 batches" in finding(check([64] * 3, nodesplitter=wds.split_by_node), "unequal-ranks").message
