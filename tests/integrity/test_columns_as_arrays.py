"""A table that is checked as arrays has the findings and the export that it has when checked row by row."""

import datetime
import decimal
import gzip
import json

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dsexplore as dx
from dsexplore.data.formats import text_blocks
from dsexplore.data.formats.base import ReadOptions, Structure
from dsexplore.data.formats.csv import CsvReader
from dsexplore.integrity.rows import by_rows, check, hashing
from dsexplore.storage.files import File
from tests.support import codes, finding

ROWS = 400


def table(start=0):
    """Each column has some fault, and the last rows are copies."""
    chance = np.random.default_rng(start)
    rows = [
        {
            "id": at,
            "text": f"Café number {at},\n with a line more" if at % 50 == 7 else f"review number {at}",
            "note": "" if at % 3 else "a note",
            "label": at % 4,
            "big": 2**60 + at,
            "x": round(chance.random(), 6),
            "ok": at % 2 == 0,
            "vector": chance.random(3).round(3).tolist(),
        }
        for at in range(start, start + ROWS)
    ]
    rows[20]["text"], rows[21]["text"], rows[222]["text"] = "", " \u2003\t", None
    rows[30]["x"], rows[231]["x"], rows[32]["x"] = float("inf"), float("nan"), None
    rows[40]["vector"], rows[241]["vector"], rows[42]["vector"] = [0.5] * 4, [0.5, float("nan"), 1.0], []
    rows[-1] = rows[5] | {"id": -1}
    rows[-2] = rows[100] | {"id": -2, "label": 3}
    return rows


def as_json(path, rows):
    lines = [json.dumps({name: value for name, value in row.items() if (row["id"], name) != (60, "x")}) for row in rows]
    lines[150] = lines[150][:30] if path.stem != "test" else lines[150]
    lines[300] = json.dumps(rows[300] | {"x": "0.5"})
    path.with_suffix(".jsonl").write_text("\n".join([*lines[:10], "", *lines[10:]]))


def as_packed_json(path, rows):
    as_json(path, rows)
    path.with_suffix(".jsonl.gz").write_bytes(gzip.compress(path.with_suffix(".jsonl").read_bytes()))
    path.with_suffix(".jsonl").unlink()


def as_csv(path, rows):
    text = pd.DataFrame(rows).drop(columns="vector").to_csv(index=False, lineterminator="\n")
    path.with_suffix(".csv").write_text(text.replace("\n150,", "\nshort\n150,"), encoding="utf-8")


def as_arrow(rows):
    days = [datetime.date(2020, 1, 1 + row["big"] % 28) for row in rows]
    prices = [decimal.Decimal(row["big"] % 7) for row in rows]
    whole = pa.Table.from_pylist(rows).append_column("day", [days]).append_column("price", [prices])
    return whole.set_column(2, "note", whole["note"].dictionary_encode())


def as_parquet(path, rows):
    pq.write_table(as_arrow(rows), path.with_suffix(".parquet"), row_group_size=150)


def both_ways(source, monkeypatch):
    """Also how many rows went one by one, though arrays were allowed."""
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 3000)
    singly = []
    add = by_rows.RowCounter.add
    monkeypatch.setattr(by_rows.RowCounter, "add", lambda *arguments: singly.append(1) or add(*arguments))
    by_arrays = dx.check(source, deep=True)
    count = len(singly)
    monkeypatch.setattr(check, "is_plain", lambda shard: False)
    assert dx.check(source, deep=True).to_dict() == by_arrays.to_dict()
    return by_arrays, count


@pytest.mark.parametrize("write", [as_json, as_packed_json, as_csv, as_parquet])
def test_files(tmp_path, monkeypatch, write):
    train, test = table(), table(ROWS)
    test[3], test[4] = train[9] | {"id": 900}, train[8] | {"text": train[8]["text"].upper().replace(" ", "  ")}
    test[6]["label"] = 9
    write(tmp_path / "train", train)
    write(tmp_path / "test", test)
    report, singly = both_ways(tmp_path, monkeypatch)
    expected = {"empty-value", "non-finite", "duplicate-rows", "label-conflict", "split-overlap", "class-mismatch"}
    assert set(codes(report)) >= expected
    assert [(each.row, each.twins) for each in report.findings if each.code == "split-overlap"] == [
        (3, (9,)),
        (4, (8,)),
    ]
    assert singly < ROWS / 2 or write is as_packed_json


@pytest.mark.parametrize("hold", [as_arrow, pd.DataFrame, lambda rows: datasets.Dataset.from_list(rows).shuffle(0)])
def test_objects(monkeypatch, hold):
    report, singly = both_ways(hold(table()), monkeypatch)
    assert not singly and len(finding(report, "duplicate-rows").rows) == 1


def test_a_copy_is_found_where_only_its_twin_lies_beside_a_bad_line(tmp_path, monkeypatch):
    rows = table()
    rows[-3] = rows[151] | {"label": float(rows[151]["label"])}
    as_json(tmp_path / "a", rows)
    report, _ = both_ways(tmp_path, monkeypatch)
    assert [each.twins for each in report.findings if each.code == "duplicate-rows"] == [(151,), (5,)]


def test_values_that_differ_only_at_the_ends_of_words_have_other_hashes():
    texts = [f"aaaaaaa{a}aaaaaaa{b}aaaaaaaa" for a in map(chr, range(48, 120)) for b in map(chr, range(48, 120))]
    assert len(set(hashing.of_strings([pa.array(texts)])[0].tolist())) == len(texts)
    signs = np.array([[(at >> bit & 1) * 2.0 - 1 for bit in range(8)] for at in range(256)])
    assert len({hashing.of_array(row) for row in signs}) == len(signs)


@pytest.mark.parametrize("is_plain", [True, False])
def test_the_work_on_a_row_is_linear_in_its_columns(tmp_path, monkeypatch, is_plain):
    """A row's key is sought among all its values, so that must not be done for each of them."""
    pd.DataFrame(np.random.default_rng(0).random((12, 200))).add_prefix("c").to_csv(tmp_path / "a.csv", index=False)
    sought = []
    monkeypatch.setattr(by_rows, "key_of", sought.append)
    monkeypatch.setattr(check, "is_plain", lambda shard: is_plain)
    assert dx.check(tmp_path / "a.csv", deep=True).findings == [] and len(sought) <= 12


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(["a", "1", ",", ",", '"', '""', "\n", "\n", "\r\n", "\r", " ", "\u2003"]), max_size=25))
def test_any_lines_of_csv_are_counted_as_they_are_read(tmp_path_factory, parts):
    path = tmp_path_factory.getbasetemp() / "counted.csv"
    path.write_bytes(("x,y\nb,c\n" + "".join(parts)).encode())
    reader = CsvReader(File.at(str(path)), ReadOptions(header=True, delimiter=",", quoted=True, numbers="strict"))
    found = Structure()
    reader.verify(found, deep=True)
    rows = list(CsvReader(reader.file, reader.options).rows())
    assert found.rows == len(rows) and [row for batch in reader.batches() for row in batch.rows()] == rows
