"""Batches hold the rows that `dx.open` gives, whichever parser has read them."""

import gzip
import json
import random
import warnings

import datasets
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dsexplore as dx
from dsexplore.base.errors import DamagedFileError
from dsexplore.data.formats import text_blocks
from dsexplore.data.formats.base import BadRow

ODD_CSV = [
    *(f"word,{cell},0.5" for cell in ["007", "+5", " 5", "1.5", "NA", "oops", "1_0", "9" * 25, "-0", "0x10", ""]),
    *(f"word,1,{cell}" for cell in ["1e5", ".5", "nan", "-inf", "5.", "12345678901234567", "1e999", "N/A"]),
    *['"a,b",1,2', '"a\nb",1,2', '"a""b",1,2', '5" nail,1,2', '"a"b,1,2', '"open,1,2', '"",1,2', '"a\r\nb","1","2"'],
    *["", " ", ",,", " , ,\xa0", "short,1", "long,1,2,3", "padded,1,2,,", "text,label,score", "a\rb,1,2"],
    *["zero\0,1,2", "\udcff,1,2", "\ufeffmark,1,2", "NA,1,2", "é,1,2", "\ufefftext,label,score"],
]
ODD_JSON = [
    *(f'{{"text": "a", "label": {value}}}' for value in ['"x"', "1.5", "null", "true", "9" * 25, "[1]", "Inf"]),
    *['{"score": -NaN}', '{"new": [-Inf]}'],
    *(f'{{"text": {value}}}' for value in ['"2020-01-01"', r'"\ud800"', r'"\udc00"', '"\udcff"', "5", '"é"']),
    *['{"new": 1}', '{"meta": {"a": 1, "b": "new"}}', '{"label": 1, "label": 2}', '{"score": 9007199254740993}'],
    *["", " ", "null", "[1]", "{}", '{"label": 1}{"label": 2}', '{"label":\n1}', '{"cut": ', ' {"label": 1} '],
    *['{"deep": ' + "[" * 5000 + "]" * 5000 + "}", '{"score": NaN}', '{"label": 1}\r{"label": 2}'],
]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 8000)


def plain(value):
    """An absent key is a null, and NaN equals itself."""
    if isinstance(value, BadRow):
        return str(value.error)
    if isinstance(value, dict):
        return {key: plain(part) for key, part in value.items() if part is not None}
    return "NaN" if value != value else value


def opened(path, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return dx.open(path, **options)


def held_against_rows(path, keys=None, **options):
    """Gives the batches. Reading them leaves marks, from which rows and batches have to go on rightly."""
    rows = list(opened(path, **options).shards[0].reader.rows())
    shard = opened(path, **options).shards[0]
    batches = list(shard.batches(keys, keeps_bad=True))
    picked = [row if keys is None or isinstance(row, BadRow) else {key: row.get(key) for key in keys} for row in rows]
    assert [plain(row) for batch in batches for row in batch.rows()] == [plain(row) for row in picked]
    assert [len(batch.arrays) for batch in batches] == [len(batch) for batch in batches]
    start = len(rows) - 150
    assert list(map(plain, shard.reader.rows(start))) == list(map(plain, rows[start:]))
    again = shard.batches(keys, start, start + 100, keeps_bad=True)
    assert [plain(row) for batch in again for row in batch.rows()] == list(map(plain, picked[start : start + 100]))
    return batches


def write(path, lines, end="\n", encoding="utf-8"):
    path.write_bytes(end.join(lines).encode(encoding, "surrogateescape"))
    return path


def csv_lines(count):
    return [f"some words {at},{at % 7},{at / 8}" for at in range(count)]


def json_lines(count):
    return [json.dumps({"text": f"w{at}", "label": at % 7, "score": at / 8, "meta": {"a": at}}) for at in range(count)]


@pytest.mark.slow
@pytest.mark.parametrize(("keys", "options"), [(None, {}), (["label"], {"bad_lines": "skip"})])
def test_odd_lines_of_csv_are_read_as_the_rows_have_them(tmp_path, keys, options):
    lines = ["text,label,score", *csv_lines(1001)]
    for odd in ODD_CSV:
        lines += [odd, *csv_lines(350)]
    batches = held_against_rows(write(tmp_path / "a.csv", lines), keys, **options)
    assert {batch.is_columnar for batch in batches} == {True, False}


@pytest.mark.slow
@pytest.mark.parametrize("keys", [None, ["meta", "absent"]])
def test_odd_json_lines_are_read_as_the_rows_have_them(tmp_path, keys):
    lines = json_lines(10)
    for odd in ODD_JSON:
        lines += [odd, *json_lines(130)]
    batches = held_against_rows(write(tmp_path / "a.jsonl", lines), keys)
    assert {batch.is_columnar for batch in batches} == {True, False}


@pytest.mark.parametrize(
    ("end", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r", "utf-8"), ("\n", "utf-16")]
)
@pytest.mark.parametrize("keys", [None, ["label"], []])
def test_a_healthy_csv_is_all_arrays(tmp_path, end, encoding, keys):
    lines = ["text,label,score", *csv_lines(600), '"é, ""a""",NA,', *csv_lines(200)]
    batches = held_against_rows(write(tmp_path / "a.csv", lines, end, encoding), keys, encoding=encoding)
    assert len(batches) > 1
    assert all(batch.is_columnar for batch in batches)


@pytest.mark.parametrize("keys", [None, ["label"], ["meta"], []])
def test_healthy_json_lines_are_all_arrays(tmp_path, keys):
    lines = [*json_lines(300), "", '{"text": "2020-01-01", "label": 0.5, "late": [1]}', *json_lines(100)]
    batches = held_against_rows(write(tmp_path / "a.jsonl", lines, "\r\n"), keys)
    assert all(batch.is_columnar for batch in batches)


def test_fields_of_several_lines_across_blocks(tmp_path):
    chance = random.Random(0)
    texts = ["\n".join(["a, line"] * chance.randrange(1, 9)) for _ in range(900)]
    pd.DataFrame({"text": texts, "label": range(900)}).to_csv(tmp_path / "a.csv", index=False)
    assert all(batch.is_columnar for batch in held_against_rows(tmp_path / "a.csv"))


def test_the_rows_before_damage_come_first(tmp_path):
    packed = gzip.compress("\n".join(json_lines(9000)).encode())
    (tmp_path / "a.jsonl.gz").write_bytes(packed[:-300])
    rows = []
    batches = []
    with pytest.raises(DamagedFileError, match="cut short"):
        rows.extend(iter(dx.open(tmp_path / "a.jsonl.gz")))
    with pytest.raises(DamagedFileError, match="cut short"):
        batches.extend(dx.open(tmp_path / "a.jsonl.gz")._batches())
    assert sum(map(len, batches)) >= len(rows) > 8000


def test_a_bad_row_raises_unless_it_is_kept(tmp_path):
    data = dx.open(write(tmp_path / "a.jsonl", [*json_lines(5), "{", *json_lines(5)]))
    batches = data._batches()
    assert len(next(batches)) == 5
    with pytest.raises(DamagedFileError, match="line 6"):
        next(batches)


def test_partitions_and_objects(tmp_path):
    table = pa.table({"text": ["a", None, "c"], "score": [0.5, float("nan"), None]})
    for label in (1, 2):
        (tmp_path / f"label={label}").mkdir()
        pq.write_table(table, tmp_path / f"label={label}" / "a.parquet", row_group_size=2)
    shuffled = datasets.Dataset(table).shuffle(seed=0)
    for source in (tmp_path, table, table.to_pandas(), shuffled, table.to_pylist()):
        data = dx.open(source)
        assert [plain(row) for batch in data._batches() for row in batch.arrays.to_pylist()] == list(map(plain, data))
        labels = [label for batch in data._batches(["label"]) for label in batch.arrays["label"].to_pylist()]
        assert labels == [row.get("label") for row in data]


def test_a_column_of_several_types_is_text():
    [batch] = dx.open([{"a": 1, "b": 1}, {"a": "x", "b": 2.5}])._batches()
    assert batch.mixed == ["a"]
    assert batch.arrays.to_pydict() == {"a": ["1", "x"], "b": [1.0, 2.5]}
