"""Data that libraries load as it is meant, each beside the fault that it resembles."""

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dsexplore as dx
from tests.data.test_text import lines, save
from tests.integrity.exports import defined
from tests.support import codes, slow, stack


@pytest.mark.parametrize(
    ("blanks", "rows", "is_error"),
    [
        ([""] * 4, 20, False),
        ([None] * 2, 20, False),
        (["", None], 20, False),
        ([""], 20, True),
        ([None] * 2, 200, True),
    ],
)
def test_a_text_that_is_often_blank_is_optional(tmp_path, blanks, rows, is_error):
    notes = ["a note"] * (rows - len(blanks)) + blanks
    report = dx.check(save(tmp_path, "a.jsonl", lines([{"text": "t", "note": note} for note in notes])), deep=True)
    assert set(codes(report)) == {"empty-value"} and report.ok != is_error
    assert defined(report)["BAD_ROWS"] == list(range(rows - len(blanks), rows) if is_error else [])


@pytest.mark.parametrize("missing", [1, 6])
def test_a_frame_is_judged_as_its_files_are(tmp_path, missing):
    frame = pd.DataFrame({"id": range(20), "age": [np.nan] * missing + [30.5] * (20 - missing)})
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    reports = [dx.check(source, deep=True) for source in (frame, tmp_path / "a.csv", tmp_path / "a.parquet")]
    assert all(report.ok and codes(report) == codes(reports[0]) for report in reports)
    assert "non-finite" in codes(dx.check(frame.replace(30.5, np.inf), deep=True))


CHAT = [[{"role": "user", "content": "Hi"}], [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]]
PAIRS = [[["a", 0], ["b", 1]], [["c", 2], ["d", 3]]]


@slow
@stack
@pytest.mark.parametrize("values", [CHAT, PAIRS])
def test_types_that_are_mixed_by_design(tmp_path, values):
    path = save(tmp_path, "a.jsonl", lines([{"x": value} for value in values]))
    report = dx.check(path, deep=True)
    assert codes(report) == ["mixed-types"] and report.verdict == "No damage in 1 shard with 2 rows."
    assert defined(report)["BAD_ROWS"] == []
    if hasattr(datasets, "Json"):
        assert [row["x"] for row in datasets.Dataset.from_json(str(path), cache_dir=str(tmp_path / "cache"))] == values


@pytest.mark.parametrize("values", [["a", "b", ["c"]], [[1, 2], [3], ["4"]]])
def test_types_that_are_mixed_by_mistake(tmp_path, values):
    report = dx.check(save(tmp_path, "a.jsonl", lines([{"x": value} for value in values])), deep=True)
    assert [(each.code, each.row) for each in report.findings] == [("type-change", 2)]


@slow
@stack
@pytest.mark.parametrize(
    ("value", "small", "large"),
    [
        ("a", pa.string(), pa.large_string()),
        (b"a", pa.binary(), pa.large_binary()),
        (["a"], pa.list_(pa.string()), pa.large_list(pa.large_string())),
    ],
)
def test_parquet_shards_may_differ_in_the_width_of_their_offsets(tmp_path, value, small, large):
    (folder := tmp_path / "data").mkdir()
    for number, kind in enumerate([small, large]):
        pq.write_table(pa.table({"x": pa.array([value], kind)}), folder / f"part-{number}.parquet")
    loaded = datasets.load_dataset(str(folder), split="train", cache_dir=str(tmp_path / "cache"))
    assert list(loaded) == [{"x": value}] * 2 and dx.check(folder).verdict == "No damage in 2 shards with 2 rows."
    pq.write_table(pa.table({"x": [1]}), folder / "part-2.parquet")
    report = dx.check(folder)
    assert codes(report) == ["schema-mismatch"]
    for streaming in (False, True):
        assert list(defined(report)["load_intact"](streaming)) == list(loaded)
