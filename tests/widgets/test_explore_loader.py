import base64
import dataclasses
import io
import json
import random

import numpy as np
import psutil
import pytest
import soundfile
import torch
import webdataset as wds
from PIL import Image
from torch.utils.data import DataLoader
from transformers import BatchEncoding

import dsexplore as dx
from tests.loader import faulty
from tests.support import slow, stack


def facts(widget):
    return {field["name"]: field for field in widget.page["fields"]}


@stack
def test_shapes_types_ranges_and_pictures():
    pixels = torch.rand(6, 3, 16, 24)
    depth = torch.tensor([1.0, float("nan"), 3, 4, 5, 6]).bfloat16()
    rows = [{"image": pixels[n], "meta": {"depth": depth[n], "name": f"<b>{n}"}, "label": n} for n in range(6)]
    widget = dx.explore(DataLoader(rows, 4), page_size=3)
    image, found = facts(widget)["image"], facts(widget)
    assert (image["type"], image["shape"]) == ("torch.float32", "(4, 3, 16, 24)")
    assert image["range"] == f"{pixels[:4].min():.4g} to {pixels[:4].max():.4g}"
    assert (found["meta.depth"]["type"], found["meta.depth"]["problem"]) == ("torch.bfloat16", "1 NaN or infinite")
    shown = Image.open(io.BytesIO(base64.b64decode(widget.page["rows"][1]["cells"][0]["image"].partition(",")[2])))
    assert np.array_equal(shown, (pixels[1].permute(1, 2, 0) * 255).round())
    html = widget._repr_mimebundle_()[0]["text/html"]
    assert "(4, 3, 16, 24)" in html and "<b>0" not in html and json.dumps(widget.page, allow_nan=False)

    widget.show_samples(3)
    assert [row["label"] for row in widget.page["rows"]] == ["3"]
    widget.next_batch()
    assert widget.batch["label"].tolist() == [4, 5] and len(widget.page["rows"]) == 2
    widget.next_batch()
    assert widget.page["title"] == "Batch 0 (2 in an epoch), pass 2"
    widget.previous_batch()
    assert (
        widget.page["title"] == "Batch 1 (2 in an epoch)"
        and repr(widget) == "<Batches: image, meta.depth, meta.name, label>"
    )


@pytest.mark.parametrize(
    ("extra", "options", "rate"), [({"sampling_rate": 8000}, {}, 8000), ({}, {"sample_rate": 22050}, 22050)]
)
def test_audio_plays_at_its_rate(extra, options, rate):
    wave = torch.sin(torch.arange(8000) / 10).repeat(2, 1) / 2
    widget = dx.explore(DataLoader([{"x": wave, "ids": torch.arange(4096), **extra}] * 2, 2), **options)
    assert [view["kind"] for view in widget.page["rows"][0]["cells"][:2]] == ["audio", "tokens"]
    samples, heard = soundfile.read(io.BytesIO(widget.clip(1, 0)[1][0]))
    assert heard == rate and np.allclose(samples, wave.T, atol=1e-3)


@dataclasses.dataclass
class Pair:
    left: object
    right: object


@stack
@pytest.mark.parametrize(
    ("size", "collate", "shapes"),
    [
        (2, None, {"batch[0]": "(2, 3, 8, 8)", "batch[1]": "(2,)"}),
        (3, list, {"batch[:][0]": "3 × (3, 8, 8)", "batch[:][1]": "3"}),
        (2, lambda rows: tuple(zip(*rows, strict=True)), {"batch[0]": "2 × (3, 8, 8)", "batch[1]": "2"}),
        (3, lambda rows: [image[:, : 1 + n] for image, n in rows], {"batch": "3 × (3, 1, 8) to (3, 3, 8)"}),
        (3, lambda rows: BatchEncoding({"ids": torch.ones(3, 5)}), {"ids": "(3, 5)"}),
        (3, lambda rows: Pair(np.ones((3, 0)), None), {"left": "(3, 0)", "right": ""}),
    ],
)
def test_batches_of_any_make(size, collate, shapes):
    widget = dx.explore(DataLoader([(torch.ones(3, 8, 8), n) for n in range(6)], size, collate_fn=collate))
    assert {name: field["shape"] for name, field in facts(widget).items()} == shapes and len(
        widget.page["rows"]
    ) == size


def test_undecoded_members_of_a_pipeline(tmp_path):
    dataset = wds.WebDataset(dx.demo.audio_shards(tmp_path, shards=1, rows=4), shardshuffle=False)
    widget = dx.explore(wds.WebLoader(dataset, batch_size=2))
    column = [each["name"] for each in widget.page["columns"]].index("wav")
    assert len(soundfile.read(io.BytesIO(widget.clip(0, column)[1][0]))[0]) > 1000


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=[slow, stack])])
def test_looking_leaves_the_loader_and_random_state_alone(workers):
    generator = torch.Generator()
    loader = faulty.loader(faulty.Pictures(), workers, generator=generator, persistent_workers=bool(workers))
    under_way = iter(loader)
    seen = next(under_way)["index"].tolist()
    children = psutil.Process().children(recursive=True)  # a fork server's workers are grandchildren
    before = generator.get_state().tolist(), torch.get_rng_state().tolist(), random.getstate()
    widget = dx.explore(loader)
    widget.next_batch()
    widget.close()
    assert before == (generator.get_state().tolist(), torch.get_rng_state().tolist(), random.getstate())
    assert set(psutil.Process().children(recursive=True)) <= set(children)
    assert sorted(seen + [index for batch in under_way for index in batch["index"].tolist()]) == list(range(32))


@slow
def test_workers_end_also_where_torch_has_renamed_its_way_to_end_them(monkeypatch):
    kind = torch.utils.data.dataloader._MultiProcessingDataLoaderIter
    monkeypatch.setattr(kind, "__del__", kind._shutdown_workers)
    monkeypatch.delattr(kind, "_shutdown_workers")
    children = psutil.Process().children(recursive=True)
    widget = dx.explore(DataLoader(range(64), 2, num_workers=1))
    workers = set(psutil.Process().children(recursive=True)) - set(children)
    widget.close()
    assert not widget.error and not all(worker.is_running() for worker in workers)


def test_failures_point_to_the_check():
    widget = dx.explore(DataLoader(faulty.Pictures(faulty.unreadable), 8))
    with pytest.raises(dx.OptionError, match=r"batch 1: OSError: image file is truncated\. dx\.check"):
        widget.next_batch()
    for target, options in [(DataLoader([]), {}), (DataLoader([1]), {"split": "a"}), ("a.tar", {"sample_rate": 1})]:
        with pytest.raises(dx.OptionError):
            dx.explore(target, **options)
