"""How the browser shows conversations, tokens, long values, numbers and arrays."""

import base64
import io
import json
from functools import partial

import datasets
import numpy as np
import pyarrow as pa
import pytest
from matplotlib.colors import LogNorm, SymLogNorm
from PIL import Image

import dsexplore as dx
from dsexplore.data.charts import number_texts
from dsexplore.widgets.array_plot import plot_array
from tests.support import slow, write_tar
from tests.widgets.reading import stretches
from tests.widgets.test_tokens import TEXT, make_tokenizer

PLAIN = [{"role": "user", "content": "a\nb"}, {"role": "assistant", "content": "c"}]
CHATS = {
    "role and content": PLAIN,
    "from and value": [{"from": "human", "value": "a\nb"}, {"from": "gpt", "value": "c"}],
    "parts": [{**PLAIN[0], "content": [{"type": "text", "text": each} for each in "ab"]}, PLAIN[1]],
    "Gemini": [{"role": "user", "parts": [{"text": "a\nb"}]}, {"role": "model", "parts": ["c"]}],
    "nulls from Arrow": [{**each, "from": None, "tool_calls": None} for each in PLAIN],
    "an object of lists": {"role": ["user", "assistant"], "content": ["a\nb", "c"]},
    "inside an object": {"id": 7, "messages": PLAIN},
    "JSON text": json.dumps(PLAIN),
}


def opened(source, **options):
    """The browser, the cells of its first row, and that row's values in the inspector."""
    browser = dx.explore(source, **options)
    browser.inspect(0)
    keys = [each["key"] for each in browser.page["columns"]]
    cells = dict(zip(keys, browser.page["rows"][0]["cells"], strict=True))
    return browser, cells, {view["key"]: view for view in browser.detail["values"]}


def whole(browser, column, **options):
    return "".join(view["text"] for view in stretches(partial(browser.read, column, **options)))


def texts(source):
    return [row["cells"][-1]["text"] for row in dx.explore(source).page["rows"]]


@pytest.mark.parametrize("shape", CHATS)
def test_a_conversation_shows_as_turns(shape):
    chat = CHATS[shape]
    browser, cells, values = opened([{"chat": chat}])
    turns = [(turn["side"], turn["text"], turn["fields"]) for turn in values["chat"]["turns"]]
    assert turns == [("user", "a\nb", ""), ("assistant", "c", "")]
    assert [turn["text"] for turn in cells["chat"]["turns"]] == ["a b", "c"]
    assert values["chat"]["fields"] == ("id: 7" if shape == "inside an object" else "")
    assert json.loads(whole(browser, "chat", as_stored=True)) == (PLAIN if shape == "JSON text" else chat)


def test_calls_pictures_and_odd_turns_are_not_hidden():
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 4096}}
    chat = [
        {"role": "user", "content": [picture, {"type": "text", "text": "See https://a.example/b?token=secret"}]},
        {"role": "assistant", "tool_calls": [{"name": "zoom"}]},
        {"content": "lost"},
    ]
    browser, _, values = opened([{"chat": chat}])
    asking, call, odd = values["chat"]["turns"]
    assert asking["text"].startswith('[image_url image_url: {"url": "data:image/png;base64,… (3.0 KiB)"}]\nSee')
    assert call["fields"] == 'tool_calls: [{"name": "zoom"}]' and (odd["role"], odd["text"]) == ("no role", "lost")
    assert "secret" not in f"{browser.page} {browser.detail} {whole(browser, 'chat', as_stored=True)}"


def test_a_saved_notebook_keeps_the_turns_and_the_ids():
    chat = [*PLAIN * 2, {"role": "user", "content": "<i>last"}]
    form = opened([{"chat": chat, "input_ids": [*range(100)]}])[0]._static_form()
    assert "<b>user</b> &lt;i&gt;last" in form and " 49 50 51 " in form


@pytest.mark.parametrize(
    "value", [[{"from": "0x12", "value": "5"}], [{"role": "lead", "name": "Ann"}], '{"role": broken', [], {}]
)
def test_what_is_no_conversation(value):
    assert opened([{"a": value}])[1]["a"]["kind"] in ("json", "text")


def test_a_long_conversation_is_read_to_its_end():
    contents = ["x" * 19_800, "", "é" * 70_000 + "end", *map(str, range(900))]
    browser, _, values = opened([{"chat": [{"role": "user", "content": each} for each in contents]}])
    read = []
    for view in stretches(partial(browser.read, "chat")):
        for turn in view["turns"]:
            read.append(turn["text"] if turn["role"] else read.pop() + turn["text"])
    assert read == contents and len(json.dumps(values)) < 25_000


@slow
def test_any_long_value_is_read_to_its_end():
    row = {
        "text": "é" * 100_000 + "end",
        "floats": np.random.default_rng(0).random((40, 90)),
        "object": {"ids": np.arange(9000), "tags": [{"a": None}, []]},
        "raw": bytes(range(256)) * 3,
    }
    browser, cells, values = opened([row])
    assert values["text"]["extent"] == "20,000 of 100,003 characters" and whole(browser, "text") == row["text"]
    assert str(row["floats"][0, 0]) in cells["floats"]["text"] and values["floats"]["content"]["next"]
    assert np.array_equal(np.loadtxt(io.StringIO(whole(browser, "floats"))), row["floats"])
    assert json.loads(whole(browser, "object")) == {**row["object"], "ids": [*range(9000)]}
    assert bytes.fromhex(whole(browser, "raw")) == row["raw"]
    with pytest.raises(dx.OptionError, match="Name one of: text"):
        browser.read("txt")
    browser.inspect(None)
    with pytest.raises(dx.OptionError, match="No row is open"):
        browser.read("text")


def test_a_secret_across_two_stretches_is_hidden():
    browser, _, _ = opened([{"text": "x" * 19_970 + " https://a.example/b?signature=hunter2 end"}])
    assert whole(browser, "text").endswith("https://a.example/b?… end")


@pytest.mark.parametrize("kind", ["objects", "arrow", "tar"])
def test_token_ids(kind, tmp_path):
    tokenizer = make_tokenizer()
    row = dict(tokenizer(TEXT, padding="max_length", max_length=30))
    row["labels"] = [-100] * 2 + row["input_ids"][2:5] + [-100] * 25
    source = pa.Table.from_pylist([row]) if kind == "arrow" else [row]
    if kind == "tar":
        source = write_tar(tmp_path / "a.tar", {f"0.{key}.json": json.dumps(row[key]).encode() for key in row})
    key = "input_ids.json" if kind == "tar" else "input_ids"
    _, cells, _ = opened(source)
    assert cells[key]["text"] == f"{' '.join(map(str, row['input_ids'][:5]))} 0×25"
    browser, cells, values = opened(source, tokenizer=tokenizer)
    runs = [(run["mark"], run["text"]) for run in cells[key]["runs"]]
    assert runs == [("ignored", "the café"), ("", " opens at nine"), ("padding", "<pad> ×25")]
    assert "".join(run["text"] for run in values[key].get("content", values[key])["runs"]) == tokenizer.decode(
        row["input_ids"]
    )
    browser.search("café")
    assert browser.searching["note"].endswith("The text of token ids was not searched.")


def test_a_tokenizer_reads_ids_of_any_name_but_no_classes(tmp_path):
    tokenizer = make_tokenizer()
    np.save(tmp_path / "shard.npy", np.array([tokenizer(TEXT)["input_ids"]], "u2"))
    assert dx.explore(tmp_path / "shard.npy", tokenizer=tokenizer).page["rows"][0]["cells"][0]["text"] == TEXT
    features = datasets.Features({"labels": datasets.Sequence(datasets.ClassLabel(names=list("abc")))})
    tagged = datasets.Dataset.from_dict({"labels": [[2, 1]]}, features)
    assert opened(tagged, tokenizer=tokenizer)[1]["labels"]["text"] == '["c", "b"]'


@pytest.mark.parametrize("numbers", [[1700000001.5, 1700000002.0], [1234567.89, 1234567.88], [0.1, 0.1000000001]])
def test_numbers_keep_their_digits(numbers):
    table = pa.table({"x": numbers})
    assert texts(table) == list(map(str, numbers))
    assert len(set(number_texts(numbers))) == 2


def test_headers_keep_their_digits(monkeypatch):
    monkeypatch.setattr("dsexplore.widgets.browser.SUMMARY_SECONDS", 1e6)
    times = np.linspace(1700000001.25, 1700000002.5, 24)
    browser = dx.explore(pa.table({"time": times}))
    browser.summarise()
    chart = browser.headers["columns"]["time"]["charts"][0]
    assert len(set(chart["ends"])) == 2 and len({bar["label"] for bar in chart["bars"]}) == 12
    assert number_texts([0.123456, 1234.56]) == ["0.1235", "1,235"]


def test_a_float32_is_not_widened():
    numbers = pa.array([0.1, 1700000128.0], pa.float32())
    assert texts(pa.table({"x": numbers})) == ["0.1", "1700000128.0"]
    assert texts(pa.table({"x": pa.ListArray.from_arrays([0, 2], numbers)})) == ["[0.1, 1700000128.0]"]


@pytest.mark.parametrize("make", [list, pa.Table.from_pylist])
def test_a_name_and_a_size_are_no_stored_file(make):
    entry = {"path": "a/b.txt", "bytes": 1234}
    source = make([{"file": entry}])
    assert json.loads(texts(source)[0]) == entry
    assert len(dx.open(source).where("file.bytes = 1234").search("a/b")) == 1


@slow
def test_grey_pictures_get_thumbnails_and_features_do_not():
    digit = np.random.default_rng(0).integers(0, 256, (28, 28), "u1")
    row = {"bytes": digit, "floats": digit / 255, "channel": digit[None], "features": np.ones((12, 80))}
    _, cells, values = opened([row])
    assert ["image" in view for view in cells.values()] == [True, True, True, False]
    drawn = Image.open(io.BytesIO(base64.b64decode(cells["bytes"]["image"].partition(",")[2])))
    assert np.array_equal(np.asarray(drawn)[..., 0], digit)
    assert ["plot" in view for view in values.values()] == [False, True, False, True]


@pytest.mark.parametrize(("name", "classes"), [("label", [3] * 6), ("animal", ["tabby cat", "dachshund"] * 3)])
def test_the_grid_names_the_class(name, classes):
    rows = [{"id": at, "split": "a", "n": at, "x": np.ones((9, 9)), name: each} for at, each in enumerate(classes)]
    page = dx.explore(rows).page
    assert page["columns"][page["caption"]]["name"] == name


@slow
def test_a_wide_range_gets_a_log_scale_and_a_square_stays_square():
    noise = np.random.default_rng(0).normal(size=(64, 64))
    spectrum = np.fft.fft2(noise + 50)
    scales = []
    for array in (noise, spectrum, spectrum.real):
        figure = plot_array(array)
        figure.draw_without_rendering()
        box = figure.axes[0].get_window_extent()
        assert box.width == pytest.approx(box.height)
        scales.append(figure.axes[0].images[0].norm)
    assert [isinstance(each, LogNorm | SymLogNorm) for each in scales] == [False, True, True]
    assert np.ma.median(scales[1](np.abs(spectrum))) > 0.1
    assert [plot_array(each[0]).axes[0].get_yscale() for each in (noise, spectrum)] == ["linear", "log"]
    assert plot_array(spectrum[0]).axes[0].get_ylabel() == "magnitude, log scale"
