"""Summaries against pandas on the whole data."""

import datetime
import itertools
import json
import warnings
from types import SimpleNamespace

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dsexplore as dx
from dsexplore.data import sampling, tally
from tests.data.layouts import fill, picture, sound
from tests.data.test_formats import ROWS, shards  # noqa: F401
from tests.support import corpus_entries, slow


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """A nanosecond passes at each look, so that no sample is cut short by a slow machine."""
    monkeypatch.setattr(sampling, "time", SimpleNamespace(monotonic=itertools.count(step=1e-9).__next__))


@pytest.fixture(scope="module")
def reviews(tmp_path_factory):
    return dx.demo.reviews(tmp_path_factory.mktemp("reviews"), rows=4000)


@pytest.mark.parametrize("rows", [10_000, None])
def test_a_whole_sample_equals_pandas(reviews, rows):
    frame, summary = pd.read_json(reviews, lines=True), dx.open(reviews).summary(rows)
    assert list(summary.index) == list(frame.columns) and summary.attrs["note"] == "From all 4,000 rows."
    assert summary["missing"].tolist() == frame.isna().mean().tolist()
    assert summary.loc["label", "counts"] == frame["label"].value_counts().to_dict()
    assert summary["distinct"].tolist() == frame.nunique().tolist()
    for name, values in {"seconds": frame["seconds"], "text": frame["text"].str.len()}.items():
        assert summary.loc[name, ["min", "median", "max"]].tolist() == pytest.approx(
            values.agg(["min", "median", "max"]).tolist()
        )
    assert summary.loc["text", "bytes_per_row"] == pytest.approx(frame["text"].str.len().mean(), abs=0.05)


def test_the_sample_of_sorted_data_is_spread_over_shards_and_rows(tmp_path, reviews):
    summary = dx.open(reviews).summary(200)
    assert summary.loc["label", "counts"] == {"good": 130, "bad": 40, "fair": 30} and set(summary["sampled"]) == {200}
    for at in range(300):
        np.save(tmp_path / f"{at}.npy", np.full(100, at // 100))
    summary = dx.open(tmp_path).summary(90)
    assert (
        all(25 <= count <= 35 for count in summary.loc["value", "counts"].values())
        and summary.loc["value", "distinct"] == 3
    )
    assert summary.attrs["note"] == "From a sample of 90 rows, among 10,000 in 100 of 300 shards."


def test_every_format(shards):  # noqa: F811
    data = dx.open(shards[1])
    summary = data.summary(30)
    assert list(summary.index) == data.columns and "30 of 150 rows, spread over 3 shards" in summary.attrs["note"]
    assert summary.iloc[0]["min"] < 5 and summary.iloc[0]["max"] >= ROWS - 5
    wanted = [0, 6, 7, 8, 30, 49]
    assert repr(list(data.shards[0].take(wanted))) == repr([data[at] for at in wanted])


@slow
@pytest.mark.parametrize("entry", corpus_entries("arrow", "parquet", "hdf5"))
def test_the_corpus(corpus, entry):
    browser = dx.explore(corpus / entry["path"])
    browser.summarise()
    assert len(browser.headers["columns"]) == len(browser.data.columns) and "unreadable" not in json.dumps(
        browser.headers, allow_nan=False
    )


def test_media_and_classes(tmp_path):
    images = {f"a/{at}.png": picture(at, "RGB" if at else "L", (10 + at, 8), "png") for at in range(9)}
    summary = dx.open(fill(tmp_path / "images", images | {"b/0.png": b"broken"})).summary()
    expected = "width: 10 to 18, median 14; height: 8 to 8, median 8; mode: RGB 89%, L 11%; 1 unreadable"
    assert summary.loc["image", "values"] == expected and summary.loc["label", "counts"] == {"a": 9, "b": 1}
    assert summary.loc["image", "bytes_per_row"] == (sum(map(len, images.values())) + 6) / 10
    clips = fill(tmp_path / "clips", {"1.wav": sound(samples=8000), "2.wav": sound(rate=16_000, samples=8000)})
    expected = "seconds: 0.5 to 1, median 0.75; sample rate: 16 kHz 50%, 8 kHz 50%; channels: mono 100%"
    assert dx.open(clips).summary().loc["audio", "values"] == expected
    pets = datasets.Dataset.from_dict({"pet": [1, 1, None]}).cast_column(
        "pet", datasets.ClassLabel(names=["cat", "dog"])
    )
    assert dx.open(pets).summary().loc["pet", ["missing", "counts"]].tolist() == [1 / 3, {"dog": 2, "cat": 0}]


def test_streams_slow_data_and_damage_say_what_the_sample_covers(tmp_path, reviews):
    assert dx.open(iter(int, 1)).summary(7).attrs["note"] == "From the first 7 rows of a stream."
    assert "in the first rows of 1 of 1 shard. It stopped after" in dx.open(reviews).summary(seconds=1e-9).attrs["note"]
    np.save(tmp_path / "0.npy", np.arange(5))
    (tmp_path / "1.npy").touch()
    with pytest.warns(UserWarning, match="1.npy is empty"):
        assert "1 shard could be read only in part" in dx.open(tmp_path).summary().attrs["note"]
    with pytest.raises(dx.OptionError, match="rows=0"):
        dx.open(reviews).summary(0)


def test_numbers_beyond_a_float_stay_out_of_the_range():
    assert dx.open([10**400, float("inf"), 1, 3]).summary().loc["value", ["min", "max"]].tolist() == [1, 3]


def test_all_rows_as_arrays_give_what_they_give_one_by_one(monkeypatch):
    monkeypatch.setattr(tally, "WAITING_BYTES", 2000)
    table = pa.table(
        {
            "id": [2**60 + at for at in range(40)],
            "flag": [True, False, None, True] * 10,
            "score": [0.5, float("nan"), None, float("inf"), -2.25] * 8,
            "label": pa.array(["é", "b", None, "b"] * 10).dictionary_encode(),
            "text": ["x" * 70 + str(at % 30) for at in range(40)],
            "tokens": [[1] * at for at in range(40)],
            "day": [datetime.date(2020, 1, 1 + at % 7) for at in range(40)],
            "none": [None] * 40,
        }
    )
    exact = dx.open(table).summary(rows=None)
    pd.testing.assert_frame_equal(exact, dx.open(table).summary(rows=40))
    assert exact["distinct"].fillna(0).tolist() == [40, 2, 3, 2, 30, 0, 7, 0]


def test_an_exact_summary_tells_of_damage(tmp_path):
    np.save(tmp_path / "0.npy", np.arange(5))
    (tmp_path / "1.npy").touch()
    with pytest.warns(UserWarning, match="1.npy is empty"):
        assert dx.open(tmp_path).summary(rows=None).attrs["note"].startswith("From 5 rows. 1 shard could be read only")


def test_the_condition_of_each_bar_gives_its_rows(tmp_path):
    chance = np.random.default_rng(0)
    rows = [
        {
            "a score": float(chance.normal()) if at % 9 else float("nan"),
            "order": f"it's {at % 7}",
            "count": at * 3,
            "flag": at % 3 == 0,
            "text": "x" * at,
            "tokens": [1] * (at + 1),
            "box": np.zeros((1 + at % 2, 4)),
            "mixed": at if at % 5 else "five",
            "image": {
                "bytes": picture(at, "L" if at % 2 else "RGB", (8 + at % 2, 8))
                if at
                else b"\xff\xd8\xff\xe0\0\x10JFIF",
                "path": None,
            },
            "audio": {"bytes": sound(rate=8000 * (1 + at % 2), samples=800 * (1 + at % 3)), "path": None},
        }
        for at in range(14)
    ]
    data = dx.open(rows)
    for column in data._summary(None, 0, 1).columns:
        bars = [column.missing, column.unreadable, *(bar for chart in column.charts for bar in chart.bars)]
        bars = [bar for bar in bars if bar.rows]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of the text among numbers
            assert [len(data.where(bar.condition)) for bar in bars] == [bar.rows for bar in bars] != [], bars
