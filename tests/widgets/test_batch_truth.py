"""A batch shows as the model gets it: its samples, their colours, masks, sounds and tokens."""

import io
from functools import partial

import accelerate
import datasets
import numpy as np
import pytest
import soundfile
import torch
import transformers
from PIL import Image
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import ConcatDataset, DataLoader, Subset

import dsexplore as dx
from tests.support import slow, stack
from tests.widgets.reading import stretches
from tests.widgets.test_tokens import TEXT, make_tokenizer
from tests.widgets.test_vision_libraries import MASK, PIXELS, cells, pixels_of

IMAGENET = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
WAVE = torch.sin(torch.arange(4000) / 10)


def texts(widget, sample):
    return {name: cell["text"] for name, cell in cells(widget, sample).items()}


class OnDevice:
    """Reads one batch ahead, as a prefetcher does."""

    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        batches = iter(self.loader)
        ahead = next(batches)
        for batch in batches:
            yield ahead
            ahead = batch
        yield ahead


def time_first(rows):
    return pad_sequence([ids for ids, _ in rows]), torch.tensor([label for _, label in rows])


@stack
@pytest.mark.parametrize("length", [3, 4, 30])
@pytest.mark.parametrize("wrap", [lambda loader: loader, OnDevice, accelerate.data_loader.prepare_data_loader])
def test_time_comes_first(length, wrap):
    rows = [(torch.full([length], n + 2), n) for n in range(7)]
    widget = dx.explore(wrap(DataLoader(rows, 4, collate_fn=time_first)))
    assert widget.page["count"] == 4 and widget.page["fields"][0]["samples"] == "samples on axis 1"
    widget.next_batch()
    assert widget.page["count"] == 3 and texts(widget, 2)["batch[1]"] == "6"
    assert widget.read(2, 0)[0]["text"] == ("8 8 8" if length == 3 else f"8×{length}")


@pytest.mark.parametrize("collate", [pad_sequence, lambda clips: {"x": pad_sequence(clips), "weights": torch.ones(4)}])
def test_padded_clips(collate):
    widget = dx.explore(DataLoader([WAVE[: 4000 - n] for n in range(4)], 4, collate_fn=collate))
    assert [[cell["kind"] for cell in row["cells"]] for row in widget.page["rows"]] == [["audio"]] * 4


def test_as_many_fields_as_samples_and_a_last_batch_of_one():
    widget = dx.explore(DataLoader([(torch.arange(3) + n,) * 3 for n in range(3)], 3))
    assert texts(widget, 2) == {f"batch[{at}]": "[2, 3, 4]" for at in range(3)}
    widget = dx.explore(DataLoader([(torch.rand(3, 16, 24), torch.rand(1, 16, 24))] * 3, 2))
    widget.next_batch()
    assert widget.page["count"] == 1 and [cell["kind"] for cell in cells(widget).values()] == ["image"] * 2


@stack
@pytest.mark.parametrize("length", [2, 4, 12])
def test_a_dataset_with_no_format(length):
    ids = np.arange(4 * length).reshape(4, length)
    table = datasets.Dataset.from_dict({"input_ids": ids, "boxes": np.stack([ids] * 3, 1), "text": list("abcd")})
    widget = dx.explore(DataLoader(table, 4))
    assert widget.read(1, 0)[0]["text"].split() == list(map(str, ids[1]))
    assert widget.read(1, 1)[0]["text"].splitlines() == [" ".join(map(str, ids[1]))] * 3
    assert texts(widget, 1)["text"] == "b"


def test_lists_of_words():
    widget = dx.explore(DataLoader([{"words": list("abcdefghij")}, {"words": list("klmnopqrst")}], 2))
    assert texts(widget, 1)["words"].startswith('["k", "l"')


def test_collators_that_drop_change_pack_or_insist():
    def dropping(rows):
        return torch.stack([row.pop("x") for row in rows if row])

    def insisting(rows):
        return torch.stack(rows).reshape(3, 5).T

    assert (
        dx.explore(DataLoader([None, {"x": torch.ones(3)}, {"x": torch.ones(3)}], 3, collate_fn=dropping)).page["count"]
        == 2
    )
    assert dx.explore(DataLoader([torch.ones(5)] * 3, 3, collate_fn=insisting)).page["count"] == 3
    packed = dx.explore(DataLoader([torch.arange(5)] * 3, 3, collate_fn=lambda rows: {"ids": torch.cat(rows)[None]}))
    assert packed.page["count"] == 1 and cells(packed)["ids"]["facts"] == [["", "15 numbers"]]


@stack
def test_tokens_of_a_real_collator_and_long_values():
    tokenizer = make_tokenizer()
    rows = [dict(tokenizer(" ".join([TEXT] * times))) for times in (1, 20)]
    collate = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    shown = cells(dx.explore(DataLoader(rows, 2, collate_fn=collate), tokenizer=tokenizer))
    assert shown["input_ids"]["text"] == f"{TEXT} <pad> ×95" and shown["labels"]["text"] == f"{TEXT} -100×95"

    numbers = np.arange(5000) + 1.7e9
    widget = dx.explore(DataLoader([{"text": "é" * 60_000 + "end", "times": numbers}], 1))
    assert widget.page["fields"][1]["range"] == "1700000000.0 to 1700004999.0"
    assert all(cell["is_cut"] for cell in cells(widget).values())
    for column, whole in enumerate(["é" * 60_000 + "end", " ".join(map(str, numbers)) + "\n"]):
        assert "".join(each["text"] for each in stretches(partial(widget.read, 0, column))) == whole


def kinds(value, name=None):
    return [cell["kind"] for cell in cells(dx.explore(DataLoader([{name: value} if name else value] * 2, 2))).values()]


def test_what_can_be_played():
    noise = torch.randn(16_000, generator=torch.Generator().manual_seed(0))
    assert kinds((WAVE * 4, noise, torch.zeros(16_000), noise[:2048] / 9, noise.abs())) == ["audio"] * 3 + ["json"] * 2
    assert kinds(noise, "audio_embedding") == ["json"] and kinds(noise[:2048], "audio") == ["audio"]
    sources = torch.stack([WAVE.repeat(2, 1) / (n + 1) for n in range(4)])
    widget = dx.explore(DataLoader([sources] * 2, 2))
    assert len(cells(widget)["batch"]["further"]) == 3
    assert np.allclose(soundfile.read(io.BytesIO(widget.clip(1, 0, 3)[1][0]))[0], sources[3].T, atol=1e-3)


def test_night_grey_and_snow_keep_their_colours():
    pictures = [np.full_like(PIXELS, level) for level in (0, 128, 255)]
    by_hand = [((each / 255 - IMAGENET[0]) / IMAGENET[1]).astype("f4") for each in pictures]
    for values, words in [(by_hand, "ImageNet's"), ([each * 3.0 - 7 for each in pictures], "stretched from -7")]:
        widget = dx.explore(DataLoader(values, 3))
        assert np.array_equal([pixels_of(cells(widget, n)["batch"]) for n in range(3)], pictures)
        assert words in widget.page["description"]


class Photos(torch.utils.data.Dataset):
    def __init__(self, transform):
        self.transform = transform
        self.mean, self.std = (0.3, 0.2, 0.6), (0.1, 0.3, 0.2)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        assert isinstance(self.transform, Flip)
        pixels = self.transform(PIXELS // (index + 1))
        return ((pixels / 255 - self.mean) / self.std).astype("f4")


class Flip:
    def __call__(self, pixels):
        pixels[:] = pixels[:, ::-1]
        return pixels


@stack
@pytest.mark.parametrize("options", [{}, pytest.param({"num_workers": 1}, marks=slow)])
def test_before_and_after_the_transform(options):
    photos = Photos(Flip())
    widget = dx.explore(DataLoader(Subset(ConcatDataset([photos]), [3, 2, 1, 0]), 2, **options))
    widget.next_batch()
    widget.close()
    assert np.array_equal(pixels_of(cells(widget, is_before=True)["before transform"]), PIXELS // 2)
    assert np.array_equal(pixels_of(cells(widget)["batch"]), PIXELS[:, ::-1] // 2)
    assert type(photos.transform) is Flip and "Normalize undone" in widget.page["description"]


def test_no_past_is_shown_that_may_be_another_samples():
    assert not cells(dx.explore(OnDevice(DataLoader(Photos(Flip()), 2))), is_before=True)


@stack
def test_before_the_transform_of_a_table():
    table = datasets.Dataset.from_dict({"image": [Image.fromarray(PIXELS)] * 2, "text": ["a", "b"]})
    table.set_transform(lambda rows: {"x": [np.array(each)[::-1].copy() for each in rows["image"]]})
    before = cells(dx.explore(DataLoader(table, 2)), 1, is_before=True)
    assert np.array_equal(pixels_of(before["image before transform"]), PIXELS)
    assert before["text before transform"]["text"] == "b"


@pytest.mark.parametrize(
    "mask", [MASK, MASK * 7, MASK[None].astype("f4"), MASK > 0, np.stack([1 - MASK, MASK]), MASK.astype("i8") * -100]
)
def test_a_mask_lies_over_its_picture(mask):
    picture, shown = cells(dx.explore(DataLoader([(PIXELS, mask)] * 2, 2))).values()
    is_tinted = (pixels_of({"image": shown["over"]}) != PIXELS).any(axis=2)
    assert np.array_equal(is_tinted, MASK) and shown["under"] == "batch[0]" and "over" not in picture


def test_a_grey_picture_or_a_depth_map_is_no_mask():
    widget = dx.explore(DataLoader([(PIXELS, PIXELS[..., 0], PIXELS[..., 0] / 7)] * 2, 2))
    assert not any("over" in cell for cell in cells(widget).values())
