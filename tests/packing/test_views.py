"""A view is packed as its source would be, with only its rows."""

import json

import datasets
import pytest

import dsexplore as dx
from tests.packing.reading import loaded, picture, samples, write_pictures
from tests.support import write_tar

pytestmark = pytest.mark.parametrize("kind", ["tar", "parquet"])


def test_a_view_of_a_folder_keeps_the_bytes_and_the_class_numbers(tmp_path, kind):
    files = write_pictures(
        tmp_path / "in",
        [f"{split}/{name}/{at}.jpg" for split in ("train", "test") for name in "abc" for at in range(3)],
    )
    (tmp_path / "in/train/c/1.jpg").write_bytes(picture(0, side=8))
    view = dx.open(tmp_path / "in").where("label <> 'a' and image.width > 8")
    packed = dx.pack(view, tmp_path / f"out/%d.{kind}", shuffle=False)
    if kind == "tar":
        found = [
            (json.loads(each["json"])["file_name"], each["jpg"], int(each["cls"])) for each in samples(packed.shards)
        ]
    else:
        found = [(row["image"]["path"], row["image"]["bytes"], row["label"]) for row in loaded(packed).decode(False)]
    names = ["train/b/0.jpg", "train/b/1.jpg", "train/b/2.jpg", "train/c/0.jpg", "train/c/2.jpg"]
    assert found == [(name, files[name], "abc".index(name[6])) for name in names]
    assert packed.class_names == ["a", "b", "c"] and "only train was packed" in str(packed)


@pytest.mark.parametrize("form", ["parquet", "object"])
def test_a_sorted_view_keeps_its_order_and_its_features(tmp_path, kind, form):
    features = datasets.Features(
        n=datasets.Value("int8"), image=datasets.Image(mode="L"), label=datasets.ClassLabel(names=["x", "y"])
    )
    columns = {
        "n": range(9),
        "image": [{"bytes": picture(at), "path": None} for at in range(9)],
        "label": [0, 1, 1] * 3,
    }
    dataset = datasets.Dataset.from_dict(columns, features)
    dataset.to_parquet(tmp_path / "a.parquet", batch_size=4)
    view = dx.open(dataset if form == "object" else tmp_path / "a.parquet").where("n > 4").sort("n", descending=True)
    packed = dx.pack(view, tmp_path / f"out/%d.{kind}", shuffle=False)
    assert [row["n"] for row in loaded(packed)] == [8, 7, 6, 5]
    if kind == "tar":
        assert next((each["__key__"], each["jpg"]) for each in samples(packed.shards)) == (
            "train_000000008",
            picture(8),
        )
    else:
        assert loaded(packed).features == features


def test_a_search_in_tars(tmp_path, kind):
    write_tar(tmp_path / "a.tar", {"a.txt": b"hay", "b.txt": b"a Needle"})
    packed = dx.pack(dx.open(tmp_path / "a.tar").search("needle"), tmp_path / f"out/%d.{kind}")
    assert [row["txt"] for row in loaded(packed)] == ["a Needle"]


def test_the_report_may_be_of_the_view_or_of_its_source(tmp_path, kind):
    lines = (json.dumps({"n": n, "x": float("nan") if n in (2, 30) else 0.5}) for n in range(40))
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    data = dx.open(tmp_path / "a.jsonl")
    wider = data.where("n >= 20")
    view = wider.where("n >= 28 and n < 33").sort("n", descending=True)
    for at, checked in enumerate([tmp_path / "a.jsonl", wider]):
        report = dx.check(checked, deep=True)
        packed = dx.pack(view, tmp_path / f"{at}/%d.{kind}", skip=report, shuffle=False)
        assert [row["n"] for row in loaded(packed)] == [32, 31, 29, 28] and packed.skipped_rows == 1
    with pytest.raises(dx.OptionError, match="a view that lacks some"):
        dx.pack(data, tmp_path / f"all/%d.{kind}", skip=report)
    with pytest.raises(dx.SourceError, match="no rows to pack"):
        dx.pack(data.where("n < 0"), tmp_path / f"none/%d.{kind}")
