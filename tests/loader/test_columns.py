"""The cost of each column of a Hugging Face dataset, and the edits that are timed on it."""

import datasets
import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

import dsexplore as dx
from dsexplore.loader.profiling import edits
from dsexplore.loader.profiling.columns import FINDING_ROWS, Reading
from dsexplore.loader.profiling.unused import batch_keys, unused_columns
from tests.support import stack

pytestmark = stack
PICTURE = Image.new("RGB", (4, 4))


def mapped(shape, dtype="f4"):
    rows = datasets.Dataset.from_dict({"n": range(6)})
    return rows.map(lambda row: {"x": np.arange(np.prod(shape(row["n"])), dtype=dtype).reshape(shape(row["n"]))})


@pytest.fixture
def found(monkeypatch):
    """The findings where a list in a list takes a second, one without a format a tenth, and all else no time."""

    def seconds(reading, column, feature, format_type):
        is_nested = "list<item: list" in str(datasets.Features({"x": feature}).type)
        return is_nested + 0.1 * (format_type is None and bool(edits.number_depth(column.type)))

    def find(dataset, making_seconds=0.2):
        return list(edits.edit_findings(Reading.of(DataLoader(dataset, 2), True), making_seconds))

    real = Reading.column_seconds
    monkeypatch.setattr(Reading, "column_seconds", lambda *given: real(*given) * 0 + seconds(*given))
    return find


def edited(dataset, finding):
    return eval("dataset" + finding.fix.rpartition("\n    ")[2], {"dataset": dataset, "datasets": datasets, "np": np})


@pytest.mark.parametrize("format_type", [None, "torch"])
@pytest.mark.parametrize(
    ("shape", "dtype", "cure"),
    [
        (lambda _: (3, 4, 5), "f4", "'x': datasets.Array3D((3, 4, 5), 'float32')"),
        (lambda n: (n + 1, 4), "u1", "'x': datasets.Array2D((None, 4), 'uint8')"),
        (lambda n: (4, n + 1), "f4", "'x_shape'"),
    ],
)
def test_the_printed_edit_gives_the_same_numbers(found, shape, dtype, cure, format_type):
    before = mapped(shape, dtype).with_format(format_type)
    (slow,) = found(before)
    assert slow.code == "slow-column" and slow.message.startswith("Column 'x' ") and cure in slow.fix
    after = edited(before, slow)
    for old, new in zip(before.with_format("torch"), after, strict=True):
        assert torch.equal(old["x"], new["x"].reshape(old["x"].shape))
    assert found(after) == []


def test_an_edit_that_saves_little_and_ragged_rows_are_not_named(found):
    assert found(mapped(lambda _: (3, 4)).with_format("torch"), making_seconds=100) == []
    assert found(datasets.Dataset.from_dict({"x": [[[1], [1, 2]]] * 4}).with_format("torch")) == []


def test_a_format_leaves_pictures_as_they_are(found):
    rows = datasets.Dataset.from_dict({"image": [PICTURE] * 4, "ids": [[1, 2]] * 4})
    (slow,) = found(rows)
    row = edited(rows, slow)[0]
    assert slow.code == "no-tensor-format" and isinstance(row["image"], Image.Image) and torch.is_tensor(row["ids"])


class Wrapper:
    def __init__(self, rows, key="n"):
        self.rows = rows
        self.key = key

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index][self.key]


def test_a_column_is_unused_only_where_nothing_can_use_it():
    rows = datasets.Dataset.from_dict({"image": [PICTURE] * 4, "n": range(4)})

    def unused(dataset, collate=None):
        loader = DataLoader(dataset, 2, collate_fn=collate)
        return unused_columns(loader, Reading.of(loader, True), batch_keys(next(iter(loader))))

    assert unused(Wrapper(rows)) == unused(rows, lambda batch: [row["n"] for row in batch]) == ["image"]
    assert unused(rows.with_transform(lambda batch: {"y": batch["n"]})) == ["image"]
    assert unused(rows.with_transform(lambda batch: {"y": batch["n"], "z": [1 for _ in batch["image"]]})) == []
    assert unused(rows, lambda batch: [(row["n"], row) for row in batch]) == []
    assert unused(rows, lambda batch: [(row["n"], *row.values()) for row in batch]) == []
    assert unused(rows, lambda batch: len(batch)) == []


def test_a_profile_has_every_column_also_once_saved(tmp_path):
    rows = mapped(lambda _: (3, 4, 5)).add_column("<b>", ["a"] * 6).with_format("torch")
    profile = dx.load(dx.profile_loader(DataLoader(rows, 1)).save(tmp_path / "a.json"))
    stored = dict(zip(profile.columns["column"], profile.columns["stored"], strict=True))
    assert stored == {"x": "float32 in lists, 3 deep", "n": "int64", "<b>": "string", FINDING_ROWS: ""}
    assert "by column" in str(profile) and "<td>&lt;b&gt;</td>" in profile._repr_html_()
    assert dx.profile_loader(DataLoader(range(9))).columns.empty


def test_a_row_that_cannot_be_read_is_no_verdict():
    broken = datasets.Dataset.from_dict({"image": [{"bytes": b"no", "path": None}] * 2})
    reading = Reading.of(DataLoader(broken.cast_column("image", datasets.Image()), 2), True)
    assert [(each.code, each.severity) for each in edits.edit_findings(reading, 1)] == [("not-checked", "info")]
