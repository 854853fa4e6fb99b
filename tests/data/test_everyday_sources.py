"""npy files, folders of media, objects in memory, and Hub names."""

import collections
import os

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import dsexplore as dx
from tests.data.hugging_face import SPLITS, snapshot
from tests.data.layouts import fill, picture, sound  # noqa: F401  (other tests take `sound` from here)
from tests.storage.servers import Hub, serving
from tests.support import codes, finding, run_python, slow, stack, write_tar

NUMBERS = np.arange(3000 * 6).reshape(3000, 3, 2)
ARRAYS = {
    "plain": NUMBERS.astype("f4"),
    "big-endian": NUMBERS.astype(">i4"),
    "fortran": np.asfortranarray(NUMBERS),
    "tall fortran": np.asfortranarray(np.arange(40_000).reshape(-1, 2)),
    "text": np.array(["a", "été"]),
    "no width": np.zeros((3, 0)),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_npy_rows_equal_numpy(tmp_path, name):
    np.save(tmp_path / "a.npy", ARRAYS[name])
    data = dx.open(tmp_path / "a.npy")
    assert (data.kind, data.columns, len(data)) == ("npy", ["value"], len(ARRAYS[name]))
    assert np.array_equal([row["value"] for row in data], ARRAYS[name])
    assert np.array_equal(data[-1]["value"], ARRAYS[name][-1]) and dx.check(tmp_path).findings == []


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
def test_npy_scalars_and_field_names(tmp_path):
    np.save(tmp_path / "a.npy", 7)
    np.save(tmp_path / "b.npy", np.array([(1,)], [("温度", "i4")]))
    assert list(dx.open(tmp_path / "a.npy")) == [{"value": 7}] and list(dx.open(tmp_path / "b.npy")) == [{"温度": 1}]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_npy_is_never_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([Trap(tmp_path / "ran")]))
    with pytest.raises(dx.DamagedFileError, match="pickled"):
        dx.open(tmp_path / "a.npy")
    assert codes(dx.check(tmp_path / "a.npy", deep=True)) == ["unsupported"] and not (tmp_path / "ran").exists()


@slow
def test_npy_that_shrinks_or_has_more_behind(tmp_path):
    np.save(tmp_path / "a.npy", NUMBERS)
    rows = iter(dx.open(tmp_path / "a.npy"))
    next(rows)
    os.truncate(tmp_path / "a.npy", 128 + 48 * 100 + 7)
    with pytest.raises(dx.DamagedFileError, match="early"):
        list(rows)
    assert finding(dx.check(tmp_path), "truncated").rows_left == 100
    with (tmp_path / "b.npy").open("wb") as file:
        np.save(file, NUMBERS)
        np.save(file, NUMBERS)
    assert codes(dx.check(tmp_path / "b.npy")) == ["trailing-data"]
    code = dx.check(tmp_path).to_code() + "print([array.shape for array in load_intact()])"
    assert run_python(code, without_dsexplore=True).endswith("[(3000, 3, 2)]")


@slow
@stack
def test_an_image_folder_equals_that_of_datasets(tmp_path):
    names = [f"{split}/{pet}/{n}.jpg" for split in ("train", "test") for pet in ("cat", "dog") for n in (1, 10, 2)]
    root = fill(tmp_path / "pets", [*names, "train/dog/B.JPG"])
    theirs = datasets.load_dataset("imagefolder", data_dir=str(root), cache_dir=str(tmp_path / "cache"))
    fill(root, dict.fromkeys(["train/cat/.DS_Store", "train/cat/._1.jpg", "__MACOSX/a.jpg", "train/Thumbs.db"], "x"))
    for split, rows in theirs.cast_column("image", datasets.Image(decode=False)).items():
        data, classes = dx.open(root, split=split), rows.features["label"].names
        assert (data.kind, data.columns) == ("folder", ["image", "label"])
        assert [(row["image"], row["label"]) for row in data] == [(r["image"], classes[r["label"]]) for r in rows]
    assert repr(dx.open(root)) == "<Data: folder, split train, 7 image files in 2 classes>"
    assert dx.open(root).head(1).iloc[0].tolist()[1].startswith("JPEG 24×16 RGB")
    assert [row["label"] for row in dx.open(root / "test/*/1.jpg")] == ["cat", "dog"]
    assert dx.open(root / names[0]).columns == dx.open(root / "train/cat").columns == ["image"]
    remote = dx.open(f"file://{root}", split="test")
    assert remote.head()["label"].tolist() == ["cat"] * 3 + ["dog"] * 3 and "24×16" in remote.head()["image"][0]


@pytest.mark.parametrize(
    ("names", "kind", "labels"),
    [
        (["yes/1.wav", "no/1.wav", "no/cover.jpg"], "folder", ["no", "yes"]),
        (["1.wav", "2.wav"], "audio", [None, None]),
        (["data/n1/images/a.jpg", "data/n2/images/a.jpg"], "folder", ["n1", "n2"]),
        (["test_tube/a.jpg", "train/a.jpg", "bus/a.jpg"], "folder", ["bus", "test_tube", "train"]),
        (["train/a/1.jpg", "train/b/1.jpg", "test/1.jpg", "preview.jpg"], "folder", ["a", "b"]),
    ],
)
def test_classes(tmp_path, names, kind, labels):
    data = dx.open(fill(tmp_path, names))
    assert (data.kind, [row.get("label") for row in data]) == (kind, labels)


def test_pictures_beside_shards_or_a_table_are_not_the_data(tmp_path):
    fill(tmp_path, {"plot.png": picture(), "cover.jpg": picture(), "data.csv": "a,b\n1,2\n"})
    assert dx.open(tmp_path).kind == "csv"
    write_tar(tmp_path / "a.tar", {"0.cls": b"1"})
    assert dx.open(tmp_path).kind == "tar"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.csv", "file_name,text\nb.wav,two\nclips/a.wav,one\n"),
        ("METADATA.CSV", "\ufefftext;File_Name\r\ntwo;./b.wav\r\n\r\none;clips\\a.wav\r\n"),
        ("metadata.jsonl", '{"file_name": "b.wav", "text": "two"}\n{"text": "one", "file_name": "clips/a.wav"}'),
    ],
)
def test_metadata(tmp_path, name, content):
    data = dx.open(fill(fill(tmp_path, ["clips/a.wav", "b.wav"]), {name: content}))
    assert (data.kind, data.columns, len(data)) == ("folder", ["audio", "text"], 2)
    path = str(tmp_path / "clips/a.wav")
    assert data[1] == {"__key__": "clips/a.wav", "audio": {"bytes": None, "path": path}, "text": "one"}
    assert dx.check(tmp_path).findings == []


@pytest.mark.parametrize("is_shared", [True, False])
def test_metadata_of_splits(tmp_path, is_shared):
    fill(tmp_path, ["train/a.jpg", "test/b.jpg", "train/c.jpg"])
    shared = {"metadata.csv": "file_name,n\ntrain/a.jpg,1\ntest/b.jpg,2\ntrain/c.jpg,3"}
    apart = {"train/metadata.csv": "file_name,n\na.jpg,1\nc.jpg,3", "test/metadata.csv": "file_name,n\nb.jpg,2"}
    fill(tmp_path, shared if is_shared else apart)
    assert [[row["n"] for row in dx.open(tmp_path, split=split)] for split in ("train", "test")] == [[1, 3], [2]]
    assert dx.check(tmp_path).findings == []


def test_metadata_at_fault(tmp_path):
    fill(tmp_path, ["a.jpg", "b.jpg"])
    fill(tmp_path, {"metadata.csv": "file_name,t\na.jpg,é\n../secret.jpg,x\n".encode("cp1252")})
    with pytest.raises(dx.DamagedFileError, match=r"metadata\.csv.*line 2.*encoding="):
        dx.open(tmp_path)[0]
    data = dx.open(tmp_path, encoding="cp1252")
    assert data[0]["t"] == "é" and sorted(codes(dx.check(data))) == ["bad-metadata", "not-in-metadata"]
    fill(tmp_path, {"metadata.csv": "a|the first\nb|the second\n"})
    with pytest.warns(UserWarning, match="no column file_name"):
        assert len(dx.open(tmp_path)) == 2
    assert dx.check(tmp_path).ok and codes(dx.check(tmp_path)) == ["metadata-unused"]


class Counting(torch.utils.data.IterableDataset):
    def __iter__(self):
        return ({"n": n} for n in range(3))


Pair = collections.namedtuple("Pair", "n m")
OBJECTS = {
    "frame": lambda: pd.DataFrame({"n": range(3)}),
    "series": lambda: pd.Series(range(3), name="n"),
    "table": lambda: pa.table({"n": range(3)}),
    "columns": lambda: {"n": np.arange(3), "m": pd.Series([1, 2, 3], [7, 8, 9])},
    "dicts": lambda: [{"n": n} for n in range(3)],
    "tuples": lambda: [Pair(n, 0) for n in range(3)],
    "array": lambda: np.arange(3),
    "torch": lambda: torch.utils.data.TensorDataset(torch.arange(3), torch.ones(3, 20)),
    "iterable": Counting,
    "generator": lambda: ({"n": n} for n in range(3)),
}


@pytest.mark.parametrize("name", OBJECTS)
def test_objects(name):
    data = dx.open(OBJECTS[name]())
    first = data.columns[0]
    assert data.kind == "object" and data.head()[first].tolist() == [row[first] for row in data] == [0, 1, 2]
    assert len(data) == 3 and data[-1][first] == 2 and len(dx.explore(data).page["rows"]) == 3


def test_a_frame_keeps_its_values():
    columns = {"big": pd.array([2**62 + 1, None]), "t": ["a", None], "x": [0.5, np.nan], 3: pd.to_datetime([None, 0])}
    data = dx.open(pd.DataFrame(columns, pd.Index(["p", "q"], name="id")))
    assert data[0] == {"id": "p", "big": 2**62 + 1, "t": "a", "x": 0.5, "3": None}
    assert data[1]["big"] is data[1]["t"] is None and np.isnan(data[1]["x"])
    assert dx.open({"train_loss": [1, 2], "val_loss": [3, 4]})[1] == {"train_loss": 2, "val_loss": 4}
    assert dx.open({"train": [1, 2], "test": pd.DataFrame({"a": [1]})}, split="test")[0] == {"a": 1}


def test_a_sample_that_raises_costs_one_row():
    class Inverses:
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return 1 / (index - 1)

    data = dx.open(Inverses())
    with pytest.warns(UserWarning, match=r"row 1 \(ZeroDivisionError"):
        assert data.head()["value"].tolist()[::2] == [-1, 1]
    assert "ZeroDivisionError" in dx.explore(data).page["rows"][1]["cells"][0]["text"]


@slow
def test_a_hub_name_in_the_local_caches(tmp_path):
    os.rename(dx.demo.cache(tmp_path, rows=20), tmp_path / "datasets")
    snapshot(tmp_path / "hub")
    fill(tmp_path / "hub/datasets--demo--landscapes/snapshots/abc", {"README.md": "only this"})
    code = """
        import os, sys; os.environ.update(HF_HOME=sys.argv[1], HF_HUB_OFFLINE="1")
        import dsexplore as dx
        print(len(dx.open("demo/Landscapes")), len(dx.open("me/pets", split="test")), dx.check("me/pets").ok)
        try: dx.open("me/nothing")
        except dx.SourceError as error: print(error)
        print([name for name in ("datasets", "huggingface_hub") if name in sys.modules])"""
    found, absent, imported = run_python(code, tmp_path).splitlines()
    assert found == "20 5 True" and f"Nor is it a dataset in {tmp_path}" in absent and imported == "[]"


@pytest.fixture
def hub(tmp_path):
    with serving(Hub, snapshot(tmp_path) / "datasets--me--pets/snapshots/abc123") as server:
        yield server


@slow
@stack
def test_a_hub_name_that_is_not_cached_is_read_through_fsspec(hub, tmp_path):
    code = """
        import os, sys
        os.environ.update(HF_HOME=sys.argv[1], HF_ENDPOINT=sys.argv[2], HF_HUB_OFFLINE="0", HF_DATASETS_OFFLINE="0")
        os.environ["NO_PROXY"] = "127.0.0.1"
        import dsexplore as dx
        data = dx.open("me/pets", split="test")
        print(data.kind, sorted(data.splits), list(data), dx.check("hf://datasets/me/pets").ok)
        os.chdir(sys.argv[1])
        for name in ("me/nothing", "data/typo", "other/typo.csv"):
            try: dx.open(name)
            except dx.SourceError as error: print("Hub" in str(error))"""
    (tmp_path / "home/data").mkdir(parents=True)
    found, *absent = run_python(code, tmp_path / "home", hub.url).splitlines()
    assert found == f"hf ['test', 'train'] {SPLITS['test'].to_list()} True"
    assert absent == ["True", "False", "False"] and not [path for _, path in hub.requests if "typo" in path]
