"""Summaries against pandas on the whole data, and the browser's headers, grid and search."""

import itertools
import json
from types import SimpleNamespace

import datasets
import numpy as np
import pandas as pd
import pytest

import dsexplore as dx
from dsexplore.data import sampling
from dsexplore.widgets import browser as browser_module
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


def test_a_whole_sample_equals_pandas(reviews):
    frame, summary = pd.read_json(reviews, lines=True), dx.open(reviews).summary(10_000)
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


def column(browser, name):
    at = [each["name"] for each in browser.page["columns"]].index(name)
    return [row["cells"][at]["text"] for row in browser.page["rows"]]


def test_a_bar_shows_its_rows(reviews):
    browser, data = dx.explore(reviews), dx.open(reviews)
    browser.summarise()
    assert browser.headers["note"] == "From a sample of 1,000 of 4,000 rows."
    browser.pick_bar("label", "fair")
    browser.next_page()
    assert browser.page["status"] == "11–20 of 150 sampled rows with label: fair" and set(column(browser, "label")) == {
        "fair"
    }
    assert column(browser, "id") == [data[int(row["label"].replace(",", ""))]["id"] for row in browser.page["rows"]]
    bar = browser.headers["columns"]["text"]["charts"][0]["bars"][2]
    browser.show_bar("text", bar["index"])
    low, high = map(int, bar["label"].split(" to "))
    assert (
        all(low <= len(text) <= high for text in column(browser, "text"))
        and f"{bar['count']} sampled" in browser.page["status"]
    )
    browser.pick_bar("seconds", "missing")
    assert set(column(browser, "seconds")) == {"null"}
    browser.show_all()
    assert browser.page["status"] == "Rows 0–9 of 4,000"


def test_search(reviews, monkeypatch):
    browser, frame = dx.explore(reviews), pd.read_json(reviews, lines=True)
    browser.search(" NIGHT looks plain. The dawn")
    expected = frame["id"][frame["text"].str.contains("night looks plain. The dawn", regex=False)].tolist()
    assert column(browser, "id") == expected[:10] and f"of {len(expected)} rows with" in browser.page["status"]
    assert browser.searching["note"] == "The search covered all 4,000 rows."
    browser.search("nowhere")
    assert browser.page["status"] == "0 rows with “nowhere”" and not browser.page["rows"]
    monkeypatch.setattr(browser_module, "UPDATE_SECONDS", 0)
    shares = []

    def stop_after_fifty(change):
        shares.append(change["new"].get("share"))
        if len(shares) >= 50:
            browser.stop_search()

    browser.observe(stop_after_fifty, "searching")
    browser.search("r0")
    assert 0 < shares[10] < shares[20] and browser.searching["note"].startswith("The search stopped after")


def test_search_by_key_and_class_and_the_grid(tmp_path):
    browser = dx.explore(dx.demo.image_shards(tmp_path, shards=2, rows=30))
    browser.search("000047")
    browser.inspect(0)
    assert browser.selected_row["__key__"] == "000047" and browser.detail["title"] == "Row 47"
    browser.search("JFIF")
    assert not browser.page["rows"]
    browser.search("")
    browser.show_grid()
    assert len(browser.page["rows"]) == 48 and browser.grid
    pets = datasets.Dataset.from_dict({"pet": [0, 1, 0]}).cast_column("pet", datasets.ClassLabel(names=["cat", "dog"]))
    browser = dx.explore(pets)
    browser.search("Dog")
    assert [row["label"] for row in browser.page["rows"]] == ["1"]
