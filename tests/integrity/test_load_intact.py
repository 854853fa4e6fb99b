"""`load_intact()` gives the values, the rows and the splits that `dx.open` gives for the whole shards."""

import gzip
import json
import lzma
import zipfile

import datasets
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as pads
import pyarrow.parquet as pq
import pytest

import dsexplore as dx
from tests.data.test_text import lines
from tests.integrity.exports import defined
from tests.support import slow, stack, write_tar

pytestmark = [slow, stack]


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path_factory.mktemp("cache"))


def beside_an_empty_file(folder, name, content):
    (path := folder / f"a.{name}").write_bytes(content.encode() if isinstance(content, str) else content)
    (folder / f"b.{name}").touch()
    return path


ODD = [{"on": "2020-01-01", "n": 1, "big": 2**63 + 1, "m": {"a": 1}}, {"on": "x", "n": 2.5, "m": {"b": "c"}}]
TEXTS = {
    "codes": ("csv", "code,country,x\n007,NA,1\n,,\n\n010,,2.5\n8,null,\n", {}),
    "German": (
        "csv",
        "sep=;\nname;preis;ok\nä;1.200,5;true\nb;0,25;FALSE\nc;NA;\n".encode("cp1252"),
        {"encoding": "cp1252"},
    ),
    "a title": ("csv", 'Report\n\na,a,\n1,"x\ny",\n2,z,\n', {"skip_rows": 2}),
    "no header": ("tsv", '\ufeff1\t"a\n2\tb"\n', {"header": False, "quoted": False}),
    "skipped": ("csv", 'a,b\n1,x\n2\n3,"y"z\na,b\n4,w,v\n5,u\n', {"bad_lines": "skip"}),
    "padded": ("csv.gz", gzip.compress(b"a,b\n1,x\n2\n3,y\n"), {"bad_lines": "pad"}),
    "long numbers": ("csv", "a\n1.5\n12345678901234567890\n" + '""\n', {}),
    "lines": ("jsonl", lines(ODD) + "\n\n", {}),
    "bad lines": ("jsonl.xz", lzma.compress(b'{"a": 1}\n{"a"\n{"a": "\xff"}\n[2]\n'), {"bad_lines": "skip"}),
    "an array": ("json", json.dumps(ODD, indent=1), {}),
    "values": ("json", "\n".join(json.dumps(row, indent=1) for row in ODD), {}),
    "a key": ("json", json.dumps({"version": 1, "rows": ODD}).encode("utf-16"), {"key": "rows", "encoding": "utf-16"}),
    "columns": ("json", pd.DataFrame({"a": [1, 2], "b": ["007", None]}).to_json(), {}),
    "lists": ("json", json.dumps({"a": [1, 2], "b": ["x", None]}), {}),
    "split": ("json", pd.DataFrame({"a": [1, 2]}, ["x", "y"]).to_json(orient="split"), {}),
    "index": ("json", pd.DataFrame({"a": [1, 2]}, ["x", "y"]).to_json(orient="index"), {"orient": "index"}),
    "formatted": ("csv", "a;b\n1.200;(1 300,5)\n\u22123;2,5 €\n", {"numbers": "loose"}),
    "units and totals": ("csv", "n,x\n,kg\n1,2\n2,5\n3,1\nTotal,8\n", {"bad_lines": "skip"}),
    "one object": ("json", json.dumps(ODD[0]), {}),
}


@pytest.mark.parametrize("case", TEXTS)
def test_text(tmp_path, case):
    name, content, options = TEXTS[case]
    path = beside_an_empty_file(tmp_path, name, content)
    names = defined(dx.check(sorted(tmp_path.iterdir()), **options))
    expected = list(dx.open(path, **options))
    assert expected and repr(list(names["load_intact"]())) == repr(expected)
    assert {name for name in names if not name.startswith("_")} == {"load_intact"}


def test_each_file_has_its_own_dialect(tmp_path):
    with zipfile.ZipFile(tmp_path / "c.csv.zip", "w") as archive:
        archive.writestr("c.csv", "b;a\n1,5;007\n")
    beside_an_empty_file(tmp_path, "csv", "a,b\n1,2\n")
    assert list(defined(dx.check(tmp_path))["load_intact"]()) == [{"a": 1, "b": 2}, {"b": 1.5, "a": "007"}]


def test_bad_rows_count_what_it_gives(tmp_path, capsys):
    beside_an_empty_file(tmp_path, "csv", "code,country,x\n007,NA,1.5\n,,\n008,b,2.5\nragged\n009,c,nan\n010,d,4.5\n")
    names = defined(dx.check(tmp_path, deep=True))
    rows = list(dataset := names["load_intact"]())
    assert [row["code"] for row in rows] == ["007", "008", "009", "010"] and rows[0]["country"] == "NA"
    assert names["BAD_ROWS"] == [2] and "1 line that cannot be parsed" in capsys.readouterr().out
    assert [row["code"] for row in names["without_bad_rows"](dataset)] == ["007", "008", "010"]


def test_tars_that_webdataset_reads_otherwise(tmp_path):
    members = {"d/._a.txt": b"fork", "d/a.TXT": b"1", "d/a.x.json": b"{}", "README": b"", "é.txt": b"2"}
    content = (
        write_tar(tmp_path / "one", members).read_bytes() + write_tar(tmp_path / "two", {"c.txt": b"3"}).read_bytes()
    )
    (folder := tmp_path / "data").mkdir()
    beside_an_empty_file(folder, "tar.gz", gzip.compress(content[:4096]) + gzip.compress(content[4096:]))
    with pa.output_stream(folder / "c.tar.zst") as stream:
        stream.write(content)
    samples = list(defined(dx.check(folder))["load_intact"]())
    assert [sample.pop("__url__")[-3:] for sample in samples] == [".gz"] * 3 + ["zst"] * 3
    assert samples == list(dx.open([folder / "a.tar.gz", folder / "c.tar.zst"]))


def write_hdf5(path, values):
    with h5py.File(path, "w") as file:
        file["x"] = values


WRITERS = {
    "h5": (write_hdf5, lambda files: [value for file in files for value in file["x"]]),
    "npy": (np.save, lambda arrays: np.concatenate(arrays).tolist()),
    "parquet": (lambda path, values: pq.write_table(pa.table({"x": values}), path), None),
    "jsonl": (lambda path, values: path.write_text(lines([{"x": value} for value in values])), None),
    "csv": (lambda path, values: pd.DataFrame({"x": values}).to_csv(path, index=False), None),
    "tar": (lambda path, values: write_tar(path, {f"{value}.x": b"%d" % value for value in values}), None),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_splits_stay_apart(tmp_path, suffix):
    write, read = WRITERS[suffix]
    for name, values in {"train-0": [1, 2], "train-2": [3], "test-0": [4, 5]}.items():
        write(tmp_path / f"{name}.{suffix}", values)
    (tmp_path / f"train-1.{suffix}").touch()
    splits = defined(dx.check(tmp_path))["load_intact"]()
    found = {name: read(split) if read else [int(row["x"]) for row in split] for name, split in splits.items()}
    assert found == {"train": [1, 2, 3], "test": [4, 5]}


@pytest.mark.parametrize("kind", ["parquet", "ipc", "csv"])
def test_partitions_are_columns(tmp_path, kind):
    table = pa.table({"x": [1.5, np.nan, 3.5, 4.5], "label": pa.array([7, 7, 10, 2], pa.int32()), "tag": list("abba")})
    pads.write_dataset(table, tmp_path, format=kind, partitioning=["label", "tag"], partitioning_flavor="hive")
    broken = next((tmp_path / "label=2/tag=a").iterdir())
    broken.unlink()
    expected = pads.dataset(tmp_path, format=kind, partitioning="hive").to_table().to_pylist()
    broken.touch()
    names = defined(dx.check(tmp_path, deep=True))
    for dataset in [names["load_intact"]()] + ([names["load_intact"](streaming=True)] if kind == "parquet" else []):
        assert [(row["label"], row["tag"]) for row in dataset] == [(row["label"], row["tag"]) for row in expected]
        assert np.isnan(list(dataset)[names["BAD_ROWS"][0]]["x"])
        assert [row["x"] for row in names["without_bad_rows"](dataset)] == [3.5, 1.5]


def test_the_files_of_loaded_splits_are_not_poured_together(tmp_path):
    splits = {name: datasets.Dataset.from_dict({"x": range(4)}) for name in ("train", "test")}
    datasets.DatasetDict(splits).save_to_disk(tmp_path, num_shards={"train": 2, "test": 1})
    loaded = datasets.load_from_disk(tmp_path)
    (tmp_path / "train/data-00001-of-00002.arrow").unlink()
    report = dx.check(loaded)
    assert not report.ok and "load_intact" not in defined(report)
    assert defined(dx.check(tmp_path))["load_intact"]().num_rows == {"train": 2, "test": 4}
