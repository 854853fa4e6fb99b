"""One suite for every format, and the corpus against the libraries that wrote its answers."""

import datetime
import gc

import datasets
import h5py
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import webdataset

import dsexplore as dx
from tests.support import corpus_entries, run_python, slow, stack, write_tar

ROWS = 50
TABLE = pa.table({"n": range(ROWS), "text": [f"row {n}" for n in range(ROWS)]})


def tar(mode):
    members = [(f"{n}.{kind}", b"%d" % n) for n in range(ROWS) for kind in ("cls", "txt")]
    return lambda path: write_tar(path, members, mode)


def zstd_tar(path):
    plain = tar("w")(path).read_bytes()
    with pa.CompressedOutputStream(str(path), "zstd") as stream:
        stream.write(plain)


def arrow(new, **options):
    def write(path):
        with new(str(path), TABLE.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(TABLE, max_chunksize=7)

    return write


def hdf5(path):
    with h5py.File(path, "w", userblock_size=2048) as file:
        file.create_dataset("n", data=np.arange(ROWS), chunks=(7,), compression="gzip")
        file["text"] = TABLE["text"].to_pylist()


def text(write, compression=None):
    def save(path):
        with pa.output_stream(str(path), compression) as stream:
            stream.write(write(TABLE.to_pandas()).encode())

    return save


def npy(path):
    with path.open("wb") as file:
        np.save(file, np.rec.fromarrays([range(ROWS), TABLE["text"].to_pylist()], names="n,text"))


def npz(path):
    with path.open("wb") as file:
        np.savez_compressed(file, n=range(ROWS), text=TABLE["text"].to_pylist())


WRITERS = {
    "tar": ("tar", tar("w")),
    "tar-gz": ("tar", tar("w:gz")),
    "tar-bz2": ("tar", tar("w:bz2")),
    "tar-xz": ("tar", tar("w:xz")),
    "tar-zstd": ("tar", zstd_tar),
    "stream": ("arrow", arrow(pa.ipc.new_stream)),
    "legacy-stream": ("arrow", arrow(pa.ipc.new_stream, use_legacy_format=True)),
    "feather": ("arrow", arrow(pa.ipc.new_file, compression="zstd")),
    "parquet": ("parquet", lambda path: pq.write_table(TABLE, path, row_group_size=7)),
    "hdf5": ("hdf5", hdf5),
    "npy": ("npy", npy),
    "npz": ("npz", npz),
    "json-lines": ("json", text(lambda frame: frame.to_json(orient="records", lines=True))),
    "json-array": ("json", text(lambda frame: frame.to_json(orient="records", indent=1))),
    "json-gzip": ("json", text(lambda frame: frame.to_json(orient="records", lines=True), "gzip")),
    "csv": ("csv", text(lambda frame: frame.to_csv(index=False))),
    "tsv-zstd": ("csv", text(lambda frame: frame.to_csv(index=False, sep="\t"), "zstd")),
}


@pytest.fixture(params=WRITERS)
def shards(request, tmp_path):
    """Three shards whose names give no hint of their format."""
    kind, write = WRITERS[request.param]
    for number in (1, 2, 3):
        write(tmp_path / f"part-{number}.data")
    return kind, tmp_path


def number(row):
    return int(next(value for key, value in row.items() if key != "__key__"))


def test_batches_hold_the_rows(shards):
    data = dx.open(shards[1])
    assert [row for batch in data._batches() for row in batch.arrays.to_pylist()] == list(data)
    key = data.columns[0]
    part = [row for batch in data.shards[1].batches([key], 5, 30) for row in batch.arrays.to_pylist()]
    assert part == [{key: data[at][key]} for at in range(5, 30)]


@stack
def test_rows_by_index_by_iteration_and_in_the_head(shards):
    kind, folder = shards
    data = dx.open(folder)
    assert data.kind == kind and len(data.columns) == 2
    assert [shard.path[-7:] for shard in data.shards] == ["-1.data", "-2.data", "-3.data"]
    assert [number(data[index]) for index in (63, 0, 6, 7, 149, -1, np.int64(50))] == [13, 0, 6, 7, 49, 49, 0]
    assert [number(row) for row in data] == [*range(ROWS)] * 3
    assert data.head(60)[data.columns[0]].tolist() == [*range(ROWS), *range(10)]
    assert len(data) == 3 * ROWS and len(data.head(0)) == 0
    for index in (150, -151):
        with pytest.raises(IndexError, match="has 150 rows"):
            data[index]


@slow
def test_a_preview_leaves_later_shards_alone_and_no_file_open(shards):
    data = dx.open(shards[1])
    (shards[1] / "part-3.data").unlink()
    assert bool(data) and repr(data) and len(data.head()) == 20 and number(next(iter(data))) == 0
    assert len(dx.explore(data).page["rows"]) == 10
    gc.collect()
    process = psutil.Process()
    assert not [each for each in process.open_files() + process.memory_maps() if str(shards[1]) in each.path]


@slow
@pytest.mark.parametrize("kept", [0, 0.1, 0.5])
def test_a_cut_shard_is_named_and_the_others_still_show(shards, kept):
    path = shards[1] / "part-2.data"
    if kept and path.read_bytes().startswith((b"n,", b"{")):
        return pytest.skip("plain lines have no end marker; test_text.py cuts them inside a row")
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept) | bool(kept)])
    with pytest.raises(dx.DamagedFileError, match=r"part-2\.data"):
        list(dx.open(shards[1]))
    with pytest.warns(UserWarning, match=r"part-2\.data"):
        assert len(dx.open(shards[1]).head(200)) >= 2 * ROWS
    browser = dx.explore(shards[1], page_size=200)
    assert "part-2.data" in browser.page["problems"][0] and len(browser.page["rows"]) >= 2 * ROWS
    assert [bool(shard["problem"]) for shard in browser.page["strip"]] == [False, True, False]


def assert_facts_of_its_format(data, entry):
    if "first_key" in entry:
        assert (data[0]["__key__"], data[-1]["__key__"]) == (entry["first_key"], entry["last_key"])
    if "seconds" in entry:
        names = ("streams", "sample_rate", "channels", "seconds")
        assert [data[0][name] for name in names] == pytest.approx([entry[name] for name in names], abs=1e-6)
    arrays = data.arrays
    assert len(arrays) == entry.get("dataset_count", 0)
    for name, facts in entry.get("datasets", {}).items():
        assert {"shape": list(arrays[name].shape), "dtype": str(arrays[name].dtype)} == facts


@slow
@pytest.mark.parametrize("entry", corpus_entries())
def test_corpus(corpus, entry):
    data = dx.open(corpus / entry["path"])
    assert data.kind == entry["kind"]
    assert data.columns == entry.get("columns", data.columns)
    assert len(data) == len(list(data)) == entry.get("rows", len(data))
    assert_facts_of_its_format(data, entry)
    for key in [None, *data.arrays]:
        browser = dx.explore(corpus / entry["path"], key=key)
        if len(browser.data):
            browser.inspect(0)
        assert len(browser.data.head()) == min(20, len(browser.data)) and not browser.page["problems"]
        assert "unreadable" not in f"{browser.page} {browser.detail} {browser.source}"


@slow
@stack
@pytest.mark.parametrize("entry", corpus_entries("tar", "arrow", "parquet", "hf"))
def test_corpus_values_equal_the_reference(corpus, entry):
    path = corpus / entry["path"]
    rows = list(dx.open(path))
    if entry["kind"] == "tar":
        samples = webdataset.WebDataset([str(path)], shardshuffle=False)
        assert rows == [{key: value for key, value in each.items() if key in rows[0]} for each in samples]
        return
    if entry["kind"] == "hf":
        table = datasets.load_from_disk(str(path)).data.table
    elif entry["kind"] == "parquet":
        table = pq.ParquetFile(path, coerce_int96_timestamp_unit="us").read()
    else:
        table = (pa.ipc.open_file if path.suffix == ".arrow_file" else pa.ipc.open_stream)(path).read_all()
    for place, column in enumerate(table.columns[:2] if "duplicate" in path.name else table.columns):
        assert repr([list(row.values())[place] for row in rows]) == repr(column.to_pylist())


def write_stream(path, table):
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table)
    return path


@stack
def test_values_that_pandas_or_python_cannot_hold(tmp_path):
    columns = [
        pa.array([2**62 + 1, None]),
        pa.DictionaryArray.from_arrays(pa.array([1, None]), pa.array([None, "b"])),
        pa.array([datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1)]),
        pa.array([3_000_000, 0], pa.date32()),
        pa.array([[2**45], []], pa.list_(pa.timestamp("s"))),
        pa.StructArray.from_arrays([pa.array([1, 2]), pa.array(["x", "y"])], ["f", "f"]),
    ]
    data = dx.open(write_stream(tmp_path / "odd", pa.table(columns, ["a", "a", "a.1", "far", "nested", "struct"])))
    assert data[0] == {
        "a": 2**62 + 1,
        "a.2": "b",
        "a.1": datetime.datetime(9999, 12, 31),
        "far": np.datetime64(3_000_000, "D"),
        "nested": [np.datetime64(2**45, "s")],
        "struct": {"f": 1, "f.1": "x"},
    }
    head = data.head()
    assert list(head.columns) == data.columns == ["a", "a", "a.1", "far", "nested", "struct"]
    assert head.iloc[:, 0].tolist() == [2**62 + 1, None] and head.iloc[:, 1].tolist() == ["b", None]


def test_spark_timestamps_do_not_wrap_round(tmp_path):
    moment = datetime.datetime(9999, 12, 31)
    pq.write_table(pa.table({"t": [moment]}), tmp_path / "t", use_deprecated_int96_timestamps=True, store_schema=False)
    assert dx.open(tmp_path / "t")[0] == {"t": moment}


def test_one_invalid_string_costs_one_value(tmp_path):
    strings = pa.array([b"good", b"\xff\xfe", b"fine"]).view(pa.string())
    head = dx.open(write_stream(tmp_path / "s", pa.table({"s": strings}))).head()["s"].tolist()
    assert head[::2] == ["good", "fine"] and head[1].startswith("unreadable")


def test_a_dictionary_that_changes_between_batches(tmp_path):
    table = pa.table({"d": pa.chunked_array([pa.array(list(word)).dictionary_encode() for word in ("ab", "cd", "ef")])})
    data = dx.open(write_stream(tmp_path / "d", table))
    assert [data[index]["d"] for index in (5, 2, 0)] == ["f", "c", "a"]


@slow
def test_one_huge_batch_is_not_loaded_and_survives_shrinking(tmp_path):
    values = np.arange(4000 * 4000, dtype="f4")
    path = write_stream(tmp_path / "big", pa.table({"x": pa.FixedSizeListArray.from_arrays(values, 4000)}))
    code = """
        import sys, os, pyarrow as pa, dsexplore as dx
        data = dx.open(sys.argv[1])
        print(data.head()["x"][0], data[3999]["x"][-1], pa.default_memory_pool().max_memory() < 2**22)
        rows = iter(data); next(rows); os.truncate(sys.argv[1], 1000)
        try: list(rows)
        except dx.DamagedFileError as error: print(error.code)"""
    assert run_python(code, path) == f"float32 (4000,) {values[-1].item()} True\ntruncated"


@slow
def test_looking_imports_only_what_it_needs(tmp_path):
    datasets.Dataset.from_dict({"a": [1]}).save_to_disk(tmp_path)
    code = """
        import sys, dsexplore as dx
        print([name for name in ("numpy", "pandas", "pyarrow", "IPython") if name in sys.modules])
        dx.explore(sys.argv[1]).data.head()
        print([name for name in ("datasets", "huggingface_hub", "torch") if name in sys.modules])"""
    assert run_python(code, tmp_path) == "[]\n[]"
