"""`where`, `search` and `sort` against pandas, on every format."""

import gzip
import io
import itertools
import json
from concurrent.futures import Future
from datetime import date, datetime
from decimal import Decimal

import cloudpickle
import datasets
import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import dsexplore as dx
from dsexplore.base.errors import DamagedFileError
from dsexplore.data import engine
from dsexplore.data.views import expression, reader, steps
from dsexplore.storage.files import File
from tests.data.layouts import fill, picture, sound
from tests.data.test_formats import number, shards  # noqa: F401
from tests.storage.servers import Ranges, serving
from tests.support import write_tar

CHANCE = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "text": [f"{word} {at}" for at, word in enumerate(CHANCE.choice(["Éclair", "it's 100%", "a_b", "x"], 3000))],
        "label": CHANCE.integers(0, 5, 3000),
        "score": np.where(CHANCE.random(3000) < 0.1, np.nan, CHANCE.integers(0, 400, 3000) / 8),
    }
)


def numbers(view):
    return view.row_numbers.tolist()


def lines(path, rows):
    path.write_text("".join(f"{row if isinstance(row, str) else json.dumps(row)}\n" for row in rows))
    return dx.open(path)


@pytest.fixture(scope="module", params=["parquet", "csv", "jsonl", "frame", "dataset"])
def data(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("views") / f"a.{request.param}"
    if request.param == "parquet":
        FRAME.to_parquet(path, row_group_size=700)
    elif request.param == "csv":
        FRAME.to_csv(path, index=False)
    elif request.param == "jsonl":
        FRAME.to_json(path, orient="records", lines=True)
    else:
        return dx.open(FRAME if request.param == "frame" else datasets.Dataset.from_pandas(FRAME))
    return dx.open(path)


def test_chained_views_equal_pandas(data):
    view = data.sort("label").where("label > 1 and text not like 'x%'").search("éCLAIR").sort("score", descending=True)
    frame = FRAME.sort_values("label", kind="stable").query("label > 1")
    frame = frame[frame["text"].str.contains("Éclair")].sort_values("score", ascending=False, kind="stable")
    assert numbers(view) == frame.index.tolist() and view.source is data
    assert [row["text"] for row in view] == frame["text"].tolist()
    assert view[-1]["text"] == frame["text"].iloc[-1] and view.head(5)["text"].tolist() == frame["text"][:5].tolist()
    assert [text for batch in view._batches(["text"]) for text in batch.arrays["text"].to_pylist()] == [*frame["text"]]
    assert view.summary().loc["label", "counts"] == {str(key): n for key, n in frame["label"].value_counts().items()}
    assert (view.columns, view.kind, len(view)) == (data.columns, data.kind, len(frame))


def test_every_format(shards):  # noqa: F811
    data = dx.open(shards[1])
    first, second = (name.lstrip("/") for name in data.columns)
    view = data.where(f"{first} % 10 = 7").sort(first, descending=True)
    assert numbers(view) == [shard + n for n in (47, 37, 27, 17, 7) for shard in (0, 50, 100)]
    assert [number(row) for row in view] == [at % 50 for at in numbers(view)]
    assert numbers(view.search("37")) == [37, 87, 137] == numbers(data.where(f"{second} like '%37'"))


@pytest.mark.parametrize("text", ["'", "100%", "_", "%", "\\", ".", "x' or 1=1 --", "("])
def test_search_text_stays_text(text):
    expected = FRAME.index[FRAME["text"].str.contains(text, regex=False)]
    assert numbers(dx.open(FRAME).search(text)) == expected.tolist()


@pytest.mark.parametrize("columnar", [False, True])
def test_search_looks_inside_values(columnar):
    empty = {"id": 0, "chat": [], "tokens": [], "image": None, "raw": None}
    rows = [
        {**empty, "chat": [{"role": "user", "content": "a Needle"}]},
        {**empty, "id": 42, "image": {"bytes": b"needle", "path": "needle/42.jpg"}},
        {**empty, "id": 142, "tokens": [42], "raw": b"needles"},
    ]
    data = dx.open(pa.Table.from_pylist(rows) if columnar else rows)
    assert [numbers(data.search(text)) for text in ("needle", "42", "2.JPG", "role")] == [[0, 2], [1], [1], []]


@pytest.mark.parametrize("columnar", [False, True])
@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1.25", [11.25, 1.25]),
        ("3", [3.5, 3.0]),
        ("0.1", [np.float32(0.11), np.float32(0.1)]),
        ("0.75", [{"score": 0.5}, {"score": 0.75}]),
        ("19.99", [Decimal("1.99"), Decimal("19.99")]),
        ("2024-05", [date(2023, 5, 1), date(2024, 5, 1)]),
        ("12:30", [datetime(2024, 5, 1), datetime(2024, 5, 1, 12, 30)]),
        ("True", [False, True]),
    ],
)
def test_search_finds_what_is_no_text(text, values, columnar):
    rows = [{"x": value} for value in (*values, None)]
    assert numbers(dx.open(pa.Table.from_pylist(rows) if columnar else rows).search(text)) == [1]


def test_search_in_an_unknown_time_zone():
    times = pa.array([0, 86_400], pa.timestamp("s", "Mars/Base"))
    assert numbers(dx.open(pa.table({"time": times})).search("1970-01-02")) == [1]


def test_search_decodes_members_and_lists_of_classes(tmp_path):
    members = {"0.txt": b"", "1.json": json.dumps({"a": "café", "b": 1.5}).encode(), "1.txt.gz": gzip.compress(b"tea")}
    data = dx.open(write_tar(tmp_path / "a.tar", members))
    assert [numbers(data.search(text)) for text in ("café", "1.5", "tea")] == [[1]] * 3
    features = datasets.Features({"pets": datasets.Sequence(datasets.ClassLabel(names=["cat", "dog"]))})
    assert numbers(dx.open(datasets.Dataset.from_dict({"pets": [[0], [0, 1]]}, features)).search("dog")) == [1]


def test_names_stay_text():
    names = ['a"b', "order", "x; drop table y", "a.b", "é f"]
    data = dx.open(pa.table({name: [2, 1] for name in names}))
    assert all(numbers(data.sort(name)) == [1, 0] for name in names)
    assert numbers(data.where('"a""b" = 1 and "a.b" = 1 and "ORDER" = 1')) == [1]


@pytest.mark.parametrize(
    ("condition", "said"),
    [
        ("lable = 3", "Perhaps it is label"),
        ('text = "cat"', "single quotes, as in 'cat'"),
        ("split = 'test'", "chooses a split"),
        ("label = ", "cannot be read"),
        ("text > 3", "cannot work"),
        ("label.width > 3", "label.width, which no row has"),
        ("score > avg(score)", "cannot work"),
        ("row_number() over () < 3", "window function"),
        ("label in (select 1 from read_csv('other.csv'))", "a query of its own"),
        ("true; install httpfs", "cannot be read"),
        ("", "is no SQL"),
    ],
)
def test_a_wrong_condition_lists_the_columns(data, condition, said):
    with pytest.raises(dx.OptionError, match=r"columns are: text.*label.*score") as caught:
        data.where(condition)
    assert said in str(caught.value)


def test_duckdb_reaches_nothing_else(tmp_path):
    (tmp_path / "other.csv").write_text("a\n1\n")
    with engine.database() as database:
        for connection in (database, engine.cursor()):
            for query in (f"from '{tmp_path / 'other.csv'}'", "set enable_external_access = true", "from FRAME"):
                with pytest.raises(duckdb.Error):
                    connection.execute(query)


def test_facts_of_pictures_and_sounds(tmp_path):
    pictures = [picture(at, "L" if at == 2 else "RGB", (10 + at, 20 - at), "png") for at in range(4)] + [b"broken"]
    folder = fill(tmp_path / "images", {f"{'ab'[at > 1]}/{at}.png": each for at, each in enumerate(pictures)})
    members = [(f"{at}.{'png' if at % 2 else 'jpg'}", each) for at, each in enumerate(pictures)]
    stored = [{"image": {"bytes": each, "path": None}} for each in pictures]
    decoded = [{"image": Image.open(io.BytesIO(each))} for each in pictures[:4]]
    for source in (folder, write_tar(tmp_path / "a.tar", members), pa.Table.from_pylist(stored), decoded):
        data = dx.open(source)
        assert numbers(data.where("image.width > 10 and image.height > 17 and image is not null")) == [1, 2]
        assert numbers(data.where("image.mode = 'L'")) == [2]
        assert numbers(data.sort("image.width", descending=True))[:4] == [3, 2, 1, 0]
        if source is not decoded:
            assert numbers(data.where(f"image.bytes = {len(pictures[2])}")) == [2]
            assert numbers(data.where("image.width is null")) == [4]
    clips = {"a/1.wav": sound(samples=9000), "b/2.wav": sound(rate=16_000, samples=8000, channels=2)}
    view = dx.open(fill(tmp_path / "clips", clips)).where(
        "audio.seconds < 1 and audio.rate > 8000 and audio.channels = 2"
    )
    assert [row["label"] for row in view] == ["b"]


def test_only_the_named_columns_are_read(tmp_path, monkeypatch):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"label": range(50), "image": [picture(at) for at in range(50)]}), path)
    chunk = pq.read_metadata(path).row_group(0).column(1)
    with path.open("r+b") as file:
        file.seek(chunk.dictionary_page_offset)
        file.write(b"\xff" * 100)
    assert numbers(dx.open(path).where("label < 2")) == [0, 1]
    with pytest.raises(DamagedFileError, match=r"a\.parquet"):
        dx.open(path).where("image.width < 2")
    folder = dx.open(fill(tmp_path / "images", ["a/1.jpg", "b/2.jpg"]))
    monkeypatch.setattr("dsexplore.media.encoded._open_local", pytest.fail)
    assert numbers(folder.where("label = 'b'").sort("image.path").search("2")) == [1]


def test_members_classes_and_fields(tmp_path, monkeypatch):
    members = [
        (f"{at}.json", json.dumps({"nsfw": at / 4, **({"a": {"b": at}} if at else {})}).encode()) for at in range(4)
    ]
    tar = dx.open(write_tar(tmp_path / "a.tar", members))
    assert numbers(tar.where("json.nsfw < 0.6 and (json.a.b > 1 or json.a.b is null) and __key__ != '9'")) == [0, 2]
    pets = datasets.Dataset.from_dict({"pet": [0, 1, -1]}).cast_column("pet", datasets.ClassLabel(names=["cat", "dog"]))
    views = [dx.open(pets).where(each) for each in ("pet = 'dog'", "pet = 1", "pet in ('dog', 'fox')")]
    assert [numbers(view) for view in [*views, dx.open(pets).search("DOG")]] == [[1]] * 4
    late = lines(tmp_path / "a.jsonl", [{"tags": ["a"]}] * 1500 + [{"late": {"x": 1}, "tags": ["B", "cc"]}])
    for condition in ("late.x = 1", "list_contains(tags, 'B')", "lower(tags[1]) = 'b'", "len(tags) = 2"):
        assert numbers(late.where(condition)) == [1500]
    monkeypatch.setattr(expression, "PATIENCE", 1)
    with pytest.raises(dx.OptionError, match="none of the first rows has"):
        late.where("never = 1")


def test_values_whose_parts_differ_in_type_keep_their_form(tmp_path):
    parts = [{"type": "text", "text": "Needle"}]
    chats = [[{"role": "user", "content": each}, {"role": "bot", "content": "ok"}] for each in ("hi", parts, "bye")]
    data = lines(tmp_path / "a.jsonl", [{"chat": chat} for chat in [*chats, chats[0][:1], None]])
    assert numbers(data.where("len(chat) = 2 and chat[1].content != 'hi' and chat[-1].role = 'bot'")) == [1, 2]
    assert (numbers(data.search("needle")), numbers(data.search("role"))) == ([1], [])
    assert numbers(dx.open([(np.zeros(2), np.array(at)) for at in range(3)]).search("2")) == [2]


def test_remote_files(tmp_path):
    FRAME.to_parquet(tmp_path / "a.parquet")
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    expected = FRAME.query("label == 3").sort_values("text")["text"].tolist()
    with serving(Ranges, tmp_path) as server:
        for name in ("a.parquet", "a.csv"):
            assert [row["text"] for row in dx.open(f"{server.url}/{name}").where("label = 3").sort("text")] == expected


def test_a_column_that_is_all_null_is_no_mistake(tmp_path):
    assert numbers(lines(tmp_path / "a.jsonl", [{"a": None}] * 2).where("a is null")) == [0, 1]
    typed = dx.open(pa.table({"image": pa.nulls(2, pa.struct({"bytes": pa.binary(), "path": pa.string()}))}))
    assert numbers(typed.where("image.path is null")) == [0, 1]


def test_bad_rows_and_stray_values_are_told_of(tmp_path):
    data = lines(tmp_path / "a.jsonl", [{"n": 10}, "{cut", {"n": "oops"}, {"n": 9.5}, {"n": 2}, {}])
    with pytest.warns(UserWarning, match=r"1 row could not be read.*line 2.*1 row had a value of another type"):
        assert numbers(data.where("n > 5")) == [0, 3]
    with pytest.warns(UserWarning, match="put last"):
        assert numbers(data.sort("n")) == [4, 3, 0, 2, 1, 5]
    with pytest.warns(UserWarning):
        assert numbers(data.where("n.value_type in ('text', 'unreadable')")) == [1, 2]


def test_an_empty_view(data):
    view = data.where("label > 9").sort("score").search("a")
    assert (len(view), list(view), list(view.head().columns)) == (0, [], data.columns)
    assert not dx.explore(view).page["rows"]


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl.gz"])
def test_a_sorted_view_is_read_in_few_passes(tmp_path, monkeypatch, name):
    path = tmp_path / name
    FRAME.to_parquet(path) if name == "a.parquet" else FRAME.to_json(path, orient="records", lines=True)
    view = cloudpickle.loads(cloudpickle.dumps(dx.open(path).sort("text")))
    monkeypatch.setattr(reader, "BUCKET_BYTES", 4000)
    opened = []
    monkeypatch.setattr(File, "open", lambda file, *_, real=File.open, **__: opened.append(1) or real(file))
    assert [row["text"] for row in view] == sorted(FRAME["text"])
    assert [row["text"] for batch in view._batches() for row in batch.rows()] == sorted(FRAME["text"])
    assert len(opened) < 25


def test_an_interrupt_ends_a_long_query(monkeypatch):
    def interrupted(_future):
        raise KeyboardInterrupt

    monkeypatch.setattr(Future, "result", interrupted)
    with pytest.raises(KeyboardInterrupt), engine.database() as database:
        engine.interruptibly(
            database, lambda: database.execute(f"select sum(hash(range)) from range({10**15})").fetchall()
        )


def test_an_interrupt_keeps_the_matches_so_far(monkeypatch):
    real = steps.Scan.matches

    def interrupted(scan, wanted):
        yield next(real(scan, wanted))
        raise KeyboardInterrupt

    monkeypatch.setattr(steps.Scan, "matches", interrupted)
    with pytest.warns(UserWarning, match="only the matches in 1,024 rows"):
        view = dx.open(iter(int, 1)).where("value = 0")
    assert not view.is_complete and "1,024 of the first 1,024 rows where value = 0" in repr(view)


def test_a_check_of_a_view_names_its_rows_in_both(tmp_path):
    for shard in range(2):
        scores = [float("nan") if at == 7 else at / 2 for at in range(20)]
        pq.write_table(
            pa.table({"n": range(20 * shard, 20 * shard + 20), "score": scores}), tmp_path / f"{shard}.parquet"
        )
    data = dx.open(tmp_path)
    view = data.where("n > 9").sort("n", descending=True)
    [finding] = dx.check(view, deep=True).findings
    assert view[finding.row]["n"] == 27 and finding.path == str(tmp_path / "1.parquet")
    assert f"In its source, it is row 27, in {finding.path}." in finding.message
    assert dx.check(data.where("not isnan(score)"), deep=True).ok and dx.check(view).verdict == dx.check(data).verdict


@pytest.mark.parametrize("stray", [[1, 2, 3], [1, "two", 3]])
def test_nan_in_a_frame_is_null(stray):
    data = dx.open(pd.DataFrame({"x": [1.0, None, 3.0], "y": stray}))
    assert numbers(data.where("x > 2 and y is not null")) == [2] and numbers(data.where("x is null")) == [1]


def test_a_class_goes_by_name_and_by_number(tmp_path):
    stars = dx.open(
        datasets.Dataset.from_dict({"y": [0, 1, 2, -1]}).cast_column("y", datasets.ClassLabel(names=["1", "2", "it's"]))
    )
    expected = {"y = '1'": [0], "y = 1": [1], "y = 'it''s' or y = -1": [2, 3], "y in ('2') or y < 1": [0, 1, 3]}
    assert {condition: numbers(stars.where(condition)) for condition in expected} == expected
    fill(tmp_path, dict.fromkeys(["train/cat/a.png", "train/eel/a.png", "test/dog/a.png"], picture()))
    pets = dx.open(tmp_path)
    assert numbers(pets.where("label = 2")) == [1] and numbers(pets.where("label = 'eel' or label = 0")) == [0, 1]
    assert numbers(pets.where("left(label, 1) = 'e' and label in (1, 2)")) == [1]
    with pytest.raises(dx.OptionError, match=r"Perhaps it is image\.width"):
        pets.where("width > 3")


def test_columns_that_differ_in_case_stand_in_one_condition():
    assert numbers(dx.open(pa.table({"N": [1, 1, 2], "n": [3, 4, 4]})).where("N = 1 and n = 4")) == [1]


class Passes:
    """It turns its rows round from one pass on."""

    def __init__(self):
        self.turns = iter(())

    def __iter__(self):
        return ({"n": n, "noise": CHANCE.random()} for n in range(50)[:: next(self.turns, 1)])


def test_a_stream_that_shuffles_gives_no_wrong_rows(tmp_path):
    stream = Passes()
    view = dx.open(stream).where("n < 2")
    assert [row["n"] for row in view] == [0, 1]
    stream.turns = itertools.cycle([-1, 1])
    for use in (lambda: dx.pack(view, tmp_path), lambda: list(view), lambda: dx.open(stream).sort("n")):
        with pytest.raises(dx.OptionError, match="another order on each pass"):
            use()
