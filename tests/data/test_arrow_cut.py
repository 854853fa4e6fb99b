"""Rows that are cut out of a large Arrow batch, against pyarrow's reading of the whole."""

import datetime
import decimal
import struct

import numpy as np
import pyarrow as pa
import pytest

import dsexplore as dx
from dsexplore.data.formats import arrow
from tests.support import corpus_entries, stack

pytestmark = stack
ROWS = 70


def column(make, kind=None):
    return pa.array([None if n % 7 == 3 else make(n) for n in range(ROWS)], kind)


COLUMNS = {
    "int": column(int, pa.int16()),
    "bool": column(lambda n: n % 3 == 0),
    "null": pa.nulls(ROWS),
    "text": column(lambda n: "é" * n),
    "large": column(lambda n: b"x" * n, pa.large_binary()),
    "view": column(lambda n: str(n) * (n % 20), pa.string_view()),
    "fixed": column(lambda n: b"%03d" % n, pa.binary(3)),
    "decimal": column(lambda n: decimal.Decimal(n) / 4, pa.decimal128(9, 2)),
    "time": column(lambda n: datetime.datetime(2020, 1, 1, n % 24)),
    "lists": column(lambda n: [["a"] * k for k in range(n % 4)]),
    "large list": column(lambda n: [True, None] * (n % 3), pa.large_list(pa.bool_())),
    "pairs": column(lambda n: [n, -n], pa.list_(pa.float32(), 2)),
    "struct": column(lambda n: {"bytes": b"y" * n, "inner": {"n": n}}),
    "map": column(lambda n: [(str(k), k) for k in range(n % 3)], pa.map_(pa.string(), pa.int64())),
    "class": column(lambda n: "abc"[n % 3]).dictionary_encode(),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(ROWS * 6.0).reshape(ROWS, 2, 3)),
    "union": pa.UnionArray.from_sparse(pa.array([n % 2 for n in range(ROWS)], pa.int8()), [column(int), column(str)]),
}


@pytest.fixture(autouse=True)
def every_batch_is_large(monkeypatch):
    monkeypatch.setattr(arrow, "WHOLE_BYTES", 0)


def write(path, table, new=pa.ipc.new_stream):
    with new(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=50)
    return path


@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
def test_every_type_and_every_start(tmp_path, new):
    table = pa.table(COLUMNS)
    data = dx.open(write(tmp_path / "a.arrow", table, new))
    assert [data[row] for row in range(ROWS)] == list(data) == table.to_pylist()


@pytest.mark.parametrize("entry", corpus_entries("arrow"))
def test_the_corpus_reads_as_in_whole_batches(entry, corpus, monkeypatch):
    cut = repr(dx.open(corpus / entry["path"]).head(40).to_numpy().tolist())
    monkeypatch.setattr(arrow, "WHOLE_BYTES", 2**40)
    assert cut == repr(dx.open(corpus / entry["path"]).head(40).to_numpy().tolist())


@pytest.mark.parametrize("wrong", [-5, 2**30])
def test_an_offset_outside_its_buffer(tmp_path, wrong):
    path = write(tmp_path / "a.arrow", pa.table({"text": ["a" * 11, "b" * 12, "c" * 13]}))
    path.write_bytes(path.read_bytes().replace(struct.pack("<3i", 11, 23, 36), struct.pack("<3i", 11, 23, wrong)))
    data = dx.open(path)
    assert data[1] == {"text": "b" * 12}
    with pytest.raises(dx.DamagedFileError, match="outside its buffer"):
        data[2]
