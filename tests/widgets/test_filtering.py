"""The browser's condition, search, order, bars and classes."""

import datasets
import numpy as np
import pandas as pd
import pytest

import dsexplore as dx
from dsexplore.data.formats import text_blocks
from dsexplore.widgets import browser as browser_module
from dsexplore.widgets import filtering


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    monkeypatch.setattr(browser_module, "SUMMARY_SECONDS", 1e6)


@pytest.fixture(scope="module")
def reviews(tmp_path_factory):
    return dx.demo.reviews(tmp_path_factory.mktemp("reviews"), rows=4000)


@pytest.fixture(scope="module")
def frame(reviews):
    return pd.read_json(reviews, lines=True)


def column(browser, name):
    at = [each["name"] for each in browser.page["columns"]].index(name)
    return [row["cells"][at]["text"] for row in browser.page["rows"]]


def test_a_bar_filters_all_rows(reviews, frame):
    browser = dx.explore(reviews)
    browser.pick_bar("label", "bad")
    browser.pick_bar("label", "fair")
    browser.next_page()
    fair = frame[frame["label"] == "fair"]
    assert browser.page["status"] == "11–20 of 600 rows where label = 'fair'"
    assert column(browser, "id") == fair["id"][10:20].tolist()
    bar = browser.headers["columns"]["text"]["charts"][0]["bars"][2]
    browser.show_bar("text", bar["index"])
    low, high = map(int, bar["label"].split(" to "))
    assert browser.view.row_numbers.tolist() == fair.index[fair["text"].str.len().between(low, high)].tolist()
    browser.where("label = 'good' or label = 'bad'")
    browser.pick_bar("seconds", "missing")
    assert len(browser.view) == (frame["seconds"].isna() & (frame["label"] != "fair")).sum()
    browser.show_all()
    assert browser.page["status"] == "Rows 0–9 of 4,000" and browser.view is browser.data
    assert browser.wishes["condition"] == ""


def test_a_condition_a_search_and_an_order_hold_together(reviews, frame):
    browser = dx.explore(reviews)
    browser.sort("seconds", descending=True)
    assert column(browser, "id") == frame.sort_values("seconds", ascending=False, kind="stable")["id"][:10].tolist()
    browser.where("label = 'good'")
    browser.search(" NIGHT looks")
    found = frame[(frame["label"] == "good") & frame["text"].str.lower().str.contains("night looks")]
    assert browser.searching["note"] == "The search covered all 4,000 rows."
    browser.sort("seconds")
    expected = found.sort_values("seconds", kind="stable")
    assert column(browser, "id") == expected["id"][:10].tolist()
    browser.inspect(1)
    assert browser.selected_row["id"] == expected["id"].iloc[1]
    names = {}
    exec(browser.export()[0], names)
    assert names["select_rows"](frame).equals(expected)
    with pytest.raises(dx.OptionError, match="Perhaps it is label"):
        browser.where("lable = 1")
    assert browser.wishes["condition"] == "label = 'good'" and len(browser.view) == len(expected)
    browser.sort(None)
    assert browser.view.row_numbers.tolist() == found.index.tolist()
    browser.search("nowhere")
    assert browser.page["status"] == "0 rows where label = 'good', with “nowhere”" and not browser.page["rows"]


def test_first_matches_show_while_it_goes_on(reviews, monkeypatch):
    monkeypatch.setattr(filtering, "UPDATE_SECONDS", -1)
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 5000)
    browser = dx.explore(reviews)
    seen = []

    def stop_at_the_third(change):
        seen.append(browser.page["status"])
        if len(seen) == 3:
            browser.stop_search()

    browser.observe(stop_at_the_third, "searching")
    browser.search("r0")
    assert "rows with “r0”" in seen[1] and browser.searching["note"].startswith("The search stopped after")
    assert not browser.view.is_complete


def test_a_running_search_leaves_the_inspector_open(reviews, monkeypatch):
    monkeypatch.setattr(filtering, "UPDATE_SECONDS", -1)
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 5000)
    browser = dx.explore(reviews)
    opened = []

    def open_the_first_match(change):
        if browser.wishes["condition"] and not opened:
            browser.inspect(0)
            opened.append(len(browser.page["rows"]))

    browser.observe(open_the_first_match, "searching")
    browser.where("id like '%000'")
    assert opened[0] < len(browser.page["rows"]) == 4 and browser.selected_row["id"] == "r00000"
    browser.sort("id", descending=True)
    assert browser.detail["position"] == 3 and browser.selected_row["id"] == "r00000"
    browser.go_to(50)
    assert not browser.detail


@pytest.mark.parametrize("leave", [("show_all",), ("go_to", 1), ("show_shard", 0), ("pick_split", "test")])
def test_a_search_and_an_error_go_with_their_rows(leave):
    split = datasets.Dataset.from_dict({"text": ["a", "b"]})
    browser = dx.explore(datasets.DatasetDict(train=split, test=split))
    browser.search("b")
    browser.error = "There is no row 9."
    getattr(browser, leave[0])(*leave[1:])
    assert (browser.wishes["text"], browser.searching, browser.error) == ("", {}, "")


def test_a_search_says_that_it_passes_over_lists():
    browser = dx.explore([{"id": 7, "ids": [7, 42]}])
    browser.search("42")
    assert "list_contains(column, 42)" in browser.searching["note"] and not browser.page["rows"]
    browser.where("list_contains(ids, 42)")
    browser.search("")
    assert len(browser.view) == 1


def test_the_other_classes_open_their_list():
    browser = dx.explore([{"digit": at % 10, "half": at % 2} for at in range(40)])
    browser.summarise()
    assert [each["charts"][0]["lists_classes"] for each in browser.headers["columns"].values()] == [True, False]


def test_all_classes_are_counted_in_all_rows():
    names = [f"class {at}" for at in range(300)]
    labels = [*np.random.default_rng(0).integers(0, 290, 5000).tolist(), 295]
    dataset = datasets.Dataset.from_dict({"pet": labels}).cast_column("pet", datasets.ClassLabel(names=names))
    browser = dx.explore(dataset)
    browser.list_classes("pet")
    bars = browser.classes["bars"]
    assert {bar["label"]: bar["count"] for bar in bars} == {name: labels.count(at) for at, name in enumerate(names)}
    browser.show_class(0)
    assert len(browser.view) == bars[0]["count"]
    browser.pick_bar("pet", "class 295")
    assert [row["label"] for row in browser.page["rows"]] == ["5,000"]


def test_shards_keys_and_the_grid(tmp_path):
    source = dx.demo.image_shards(tmp_path, shards=3, rows=30)
    browser = dx.explore(source)
    assert {each["order"] for each in browser.page["columns"]} >= {"jpg.width", "cls"}
    browser.search("000047")
    browser.inspect(0)
    assert browser.selected_row["__key__"] == "000047" and browser.detail["title"] == "Row 47"
    browser.search("JFIF")
    assert not browser.page["rows"]
    browser.search("")
    browser.show_grid()
    assert len(browser.page["rows"]) == 48 and browser.grid

    inner = dx.explore(dx.open(source).sort("__key__", descending=True))
    inner.search("00004")
    inner.inspect(0)
    assert (
        inner.view.row_numbers.tolist() == [*range(49, 39, -1), 4] and "row 49 of the source" in inner.detail["shard"]
    )

    middle = sorted(tmp_path.rglob("*.tar"))[1]
    middle.write_bytes(middle.read_bytes()[:9000])
    browser = dx.explore(source)
    browser.sort("__key__", descending=True)
    browser.search("00008")
    assert column(browser, "__key__")[0] == "000089" and "1 shard could not be read" in browser.searching["note"]
    with pytest.raises(dx.OptionError, match="no sure numbers"):
        browser.export()
