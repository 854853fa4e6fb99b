"""What is in the data: copies, classes, blanks and chats, each beside a healthy twin."""

import io
import json

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from PIL import Image, ImageDraw

import dsexplore as dx
from dsexplore.data.measurements import facts_of
from dsexplore.demo.pictures import landscape
from dsexplore.integrity import row_groups
from dsexplore.integrity.rows import senses
from dsexplore.media import images, likeness
from dsexplore.media.conversations import fault_of
from tests.data.test_everyday_sources import fill, picture, sound
from tests.data.test_text import lines, save
from tests.support import codes, finding, slow, write_tar


def encoded(image, kind="jpeg", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def reviews(count, start=0):
    return [
        {"id": at, "text": f"This is what review {at} has to say.", "label": at % 3, "score": at / 7}
        for at in range(start, start + count)
    ]


def check_splits(folder, **splits):
    for name, rows in splits.items():
        save(folder, f"{name}.jsonl", lines(rows))
    return dx.check(folder, deep=True)


def test_duplicates_and_conflicts_whatever_the_id_and_the_score(tmp_path):
    rows = reviews(60)
    assert check_splits(tmp_path, train=rows).findings == []
    rows[30] |= {"text": rows[3]["text"]}
    rows[41] |= {"text": rows[4]["text"]}
    report = check_splits(tmp_path, train=rows)
    duplicate, conflict = finding(report, "duplicate-rows"), finding(report, "label-conflict")
    assert (duplicate.rows, duplicate.twins, conflict.rows, conflict.twins) == ((30,), (3,), (4, 41), (41, 4))
    assert "line 42" in conflict.message and "has the label 2 in place of 1" in conflict.message
    assert report.ok and "BAD_ROWS = []" in report.to_code()
    panel = dx.explore(report)
    panel.open_finding(report.findings.index(conflict))
    assert panel.detail["title"] == "Row 41, beside row 4"
    assert {"label", "label in row 4"} <= {each["name"] for each in panel.detail["values"]}
    for view in panel.detail["values"]:
        assert panel.read(view["key"])[0]["text"] == view["text"]


def test_all_rows_of_a_finding_open_in_the_browser(tmp_path):
    rows = reviews(60)
    for at, part in enumerate([rows[:30], rows[30:], rows[10:40]]):
        save(tmp_path, f"part-{at}.jsonl", lines(part))
    report = dx.check(tmp_path, deep=True)
    assert "dx.explore(report.view(0))" in str(report)
    assert list(report.view(0)) == list(report.view(report.findings[0], twins=True)) == rows[10:40]
    assert report.view(0).row_numbers[0] == 60 and len(dx.explore(report.view(0), page_size=50).page["rows"]) == 30
    assert "30 of 90 rows named by duplicate-rows" in repr(report.view(0)) and "60, 61," in report.view(0).to_code()
    with pytest.raises(dx.OptionError, match="was loaded"):
        report.save(tmp_path / "report.html")
        dx.load(tmp_path / "report.html").view(0)


def test_a_table_that_was_joined_to_itself_is_one_finding():
    frame = pd.DataFrame(np.random.default_rng(0).random((500, 3)), columns=list("abc"))
    (found,) = dx.check(pd.concat([frame, frame]), deep=True).findings
    assert (found.rows, found.twins) == (tuple(range(500, 1000)), tuple(range(500)))


@pytest.mark.parametrize(
    "columns",
    [
        {"age": np.arange(900) % 70, "children": np.arange(900) % 4, "label": np.arange(900) % 11},
        {"colour": ["yellowish", "greenish"] * 50, "size": ["small"] * 100, "label": [0, 1, 1, 0] * 25},
        {"text": ["One sentence about a meal."] * 3, "aspect": ["food", "price", "staff"], "label": [0, 1, 0]},
        {"file_name": [f"{at}.jpg" for at in range(50)], "label": [0, 1] * 25},
        {"date": ["2020-01-01", "2020-01-02"], "store_id": [1, 2], "sales": [1.5, 1.5]},
    ],
    ids=["few numbers", "few words", "aspects", "files", "days"],
)
def test_rows_that_are_equal_by_chance_or_in_part_are_no_copies(columns):
    assert dx.check(pa.table(columns), deep=True).findings == []


def test_objects_that_say_nothing_of_themselves_are_not_compared():
    assert dx.check(
        pd.DataFrame({"text": ["the same long text in both rows"] * 2, "x": [object(), object()]}), deep=True
    ).ok


def test_text_that_differs_only_in_case_or_spacing_overlaps(tmp_path):
    train, test = reviews(30), reviews(9, 100)
    assert check_splits(tmp_path, train=train, test=test).findings == []
    test[1]["text"] = "  THIS is what\nreview 7 has to say ."
    test[2]["text"] = train[9]["text"]
    test[3]["text"] = train[9]["text"].replace(".", "!")
    report = check_splits(tmp_path, train=train, test=test)
    loose, relabelled = report.findings
    assert (loose.rows, loose.twins, loose.twin_split, relabelled.twins) == ((1,), (7,), "train", (9,))
    assert "has the text of row 7" in loose.message and "equals row 9" in relabelled.message
    assert [(pair.copy.row, pair.twin.row) for pair in report.pairs] == [(1, 7), (2, 9)]
    assert "THIS is what" in report._repr_html_() and train[7]["text"] in report._repr_html_()


def test_a_text_leaks_whatever_its_numbers_and_a_missing_label_is_no_other_label(tmp_path):
    train = [row | {"stars": row["id"]} for row in reviews(30)]
    test = [{"text": train[4]["text"], "stars": 4}, {"text": train[5]["text"], "stars": 0}]
    equal, loose = check_splits(tmp_path, train=train, test=test).findings
    assert equal.message.endswith("it equals row 4 (4) of train.") and loose.twins == (5,)


def chat(*roles, **contents):
    return [
        {"role": role, "content": contents.get(f"turn{at}", f"Words of turn {at}.")} for at, role in enumerate(roles, 1)
    ]


def test_chats_overlap_too(tmp_path):
    train = [{"messages": chat("user", "assistant", turn1=f"What is\n{at} times two?")} for at in range(9)]
    test = [{"messages": chat("user", "assistant", turn1=f"what is {at}  times two?")} for at in (4, 44)]
    (found,) = check_splits(tmp_path, train=train, test=test).findings
    assert (found.code, found.rows, found.twins) == ("split-overlap", (0,), (4,))


EDITS = [
    lambda image: encoded(image, quality=35),
    lambda image: encoded(image.resize((47, 47))),
    lambda image: encoded(image.resize((333, 250)), "png"),
    lambda image: encoded(image.convert("L"), "webp"),
]


@pytest.fixture(scope="module")
def landscapes():
    return [landscape(at, size=96)[0] for at in range(150)]


def sketches(contents):
    decoded = map(images.verify, contents)
    return np.array([list(likeness.sketch(each.pixels, *each.info[1:3])) for each in decoded], np.uint8)


def test_copies_of_pictures_are_told_from_pictures_of_the_same_kind(landscapes):
    originals = [*landscapes[:100], *(Image.open(io.BytesIO(picture(at, size=(64, 64)))) for at in range(20))]
    copies = [EDITS[at % 4](image) for at, image in enumerate(originals)]
    marked = landscapes[0].copy()
    ImageDraw.Draw(marked).ellipse((40, 70, 52, 82), "white")
    others = [*map(encoded, [*landscapes[100:], marked]), *(picture(at, size=(64, 64)) for at in range(20, 40))]
    found = likeness.find_copies(sketches(copies + others), sketches(encoded(each, quality=90) for each in originals))
    assert found.own.tolist() == found.originals.tolist() and len(found.own) >= 0.97 * len(copies)


@pytest.fixture(scope="module")
def spoiled(tmp_path_factory, landscapes):
    files = {f"train/{('cat', 'dog', 'emu')[at // 10]}/{at:02}.jpg": encoded(landscapes[at]) for at in range(30)}
    files |= {f"test/{('cat', 'emu')[at % 2]}/{at}.jpg": encoded(landscapes[at]) for at in range(30, 40)}
    files["test/cat/small.jpg"] = EDITS[1](landscapes[2])
    files["test/emu/wide.png"] = EDITS[2](landscapes[21])
    files["train/cat/again.jpg"] = files["train/cat/01.jpg"]
    files["train/emu/wrong.jpg"] = files["train/dog/11.jpg"]
    files["train/dog/black.jpg"] = files["test/cat/black.jpg"] = encoded(Image.new("RGB", (96, 96)))
    return dx.check(fill(tmp_path_factory.mktemp("pets"), files), deep=True)


@slow
def test_a_folder_of_pictures(spoiled):
    found = {(each.code, each.key) for each in spoiled.findings if each.code != "odd-sample"}
    assert spoiled.ok and found == {
        ("split-overlap", "test/cat/small.jpg"),
        ("split-overlap", "test/emu/wide.png"),
        ("duplicate-rows", "train/cat/again.jpg"),
        ("label-conflict", "train/emu/wrong.jpg"),
        ("blank-image", "train/dog/black.jpg"),
        ("blank-image", "test/cat/black.jpg"),
        ("class-mismatch", None),
    }
    assert "has the label emu in place of dog" in finding(spoiled, "label-conflict").message
    mismatch = finding(spoiled, "class-mismatch")
    assert "11 rows of the class 'dog'" in mismatch.message and "'emu' is 2 in train but 1 in test" in mismatch.message


@slow
def test_each_pair_of_pictures_is_shown(spoiled):
    overlaps = [(pair.copy.key, pair.twin.key) for pair in spoiled.pairs if pair.code == "split-overlap"]
    assert overlaps == [("test/cat/small.jpg", "train/cat/02.jpg"), ("test/emu/wide.png", "train/emu/21.jpg")]
    assert spoiled._repr_html_().count('src="data:image/') == 2 * len(spoiled.pairs) == 8
    panel = dx.explore(spoiled)
    panel.open_finding(codes(spoiled).index("split-overlap"))
    assert spoiled.view(panel.detail["finding"], twins=True)[0]["__key__"] == "train/cat/02.jpg"
    kinds, twin_from = [each["kind"] for each in panel.detail["values"]], panel.detail["twin_from"]
    assert kinds[:twin_from] == kinds[twin_from:] and kinds.count("image") == 2


@slow
def test_a_panel_offers_only_what_it_can_do(spoiled, tmp_path):
    assert not dx.explore(spoiled).view["note"]
    assert "has no data" in dx.explore(dx.load(spoiled.save(tmp_path / "saved.json"))).view["note"]
    for last_line, has_bad_row in [('{"text": "a"}', False), ("{", True)]:
        (tmp_path / "a.jsonl").write_text(f'{{"text": "a"}}\n{last_line}\n{{"text": "b"}}\n')
        assert dx.explore(dx.check(tmp_path / "a.jsonl", deep=True)).view["offers_code"] == has_bad_row


@slow
def test_tar_samples_with_silence_and_a_conflict(tmp_path):
    members = []
    for at in range(12):
        clip = wav(np.zeros(800)) if at == 3 else sound(5 if at == 8 else at)
        members += [(f"{at}.wav", clip), (f"{at}.cls", b"%d" % (at % 2)), (f"{at}.json", b'{"key": %d}' % at)]
    report = dx.check(write_tar(tmp_path / "a.tar", members), deep=True)
    found = [(each.code, each.rows) for each in report.findings if each.rows]
    assert report.ok and found == [("silent-audio", (3,)), ("label-conflict", (5, 8))]


def wav(samples):
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, 8000, format="wav")
    return buffer.getvalue()


def cause(value, hint, column="x"):
    fault = senses.fault_of(column, facts_of(value, hint, decode=True).found, hint, None)
    return fault and fault[1]


def test_blank_pictures():
    dot = Image.new("RGB", (400, 300), "white")
    dot.putpixel((7, 5), (0, 0, 0))
    grain = Image.fromarray(np.random.default_rng(0).integers(0, 3, (64, 64, 3), "u1"))
    mask = Image.fromarray(np.eye(64, dtype="u1"))
    hidden = landscape(0, size=40)[0].convert("RGBA")
    hidden.putalpha(0)
    one_grey = Image.new("YCbCr", (64, 64), (128, 60, 128))
    one_grey.paste((128, 200, 128), (0, 0, 32, 64))
    assert cause(encoded(grain), "image") == cause(grain, "") == "is all black"
    assert cause(encoded(Image.new("P", (50, 50), "white"), "gif"), "image") == "is all white"
    assert cause(encoded(Image.new("I;16", (50, 50), 900), "png"), "image") == "is all of one colour"
    assert cause(encoded(hidden, "png"), "image") == "is wholly transparent"
    for healthy in (encoded(dot, "png"), encoded(dot), encoded(mask, "png"), encoded(one_grey), picture()):
        assert not cause(healthy, "image")
    assert not cause(encoded(Image.new("L", (50, 50)), "png"), "image", column="mask")
    pairs = [(landscape(index, size=40)[0], Image.new("L", (40, 40))) for index in range(3)]
    assert not dx.check(pairs, deep=True).findings


def test_silent_clips():
    dither = np.random.default_rng(0).uniform(-1e-4, 1e-4, 20_000)
    late = np.append(np.zeros(20_000), [0.01])
    for hold in (wav, lambda samples: {"array": samples, "sampling_rate": 8000}):
        assert cause(hold(dither), "audio") == "is silent"
        assert not cause(hold(late), "audio") and not cause(hold(np.stack([0 * dither, 99 * dither], 1)), "audio")


def test_classes_of_tables(tmp_path):
    train, test = reviews(30), reviews(9, 100)
    assert check_splits(tmp_path, train=train, test=[row | {"label": -1} for row in test]).findings == []
    assert check_splits(tmp_path, train=train, test=test[:2]).findings == []
    assert check_splits(tmp_path, train=train, test=[row | {"label": row["score"]} for row in test]).findings == []
    untrained, untested = check_splits(tmp_path, test=[row | {"label": row["label"] or 3} for row in test]).findings
    assert (untrained.split, untrained.rows, untested.split, len(untested.rows)) == ("test", (2, 5, 8), "train", 10)
    assert "never learns" in untrained.message and "never tests" in untested.message


def test_class_labels_that_each_split_has_numbered_by_itself():
    def split(start, names):
        rows = [row | {"label": names[row["id"] % len(names)]} for row in reviews(12, start)]
        return datasets.Dataset.from_list(rows).class_encode_column("label")

    splits = datasets.DatasetDict(train=split(0, "abc"), test=split(50, "cba"))
    assert dx.check(splits, deep=True).findings == []
    splits["test"] = split(50, "ac")
    (found,) = dx.check(splits, deep=True).findings
    assert found.message == "The id 1 is 'b' in train, but 'c' in test."


CALL = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "add"}}]}


@pytest.mark.parametrize(
    ("turns", "fault"),
    [
        (chat("system", "user", "assistant", "user", "assistant", turn1=""), ""),
        ([*chat("user"), CALL, *chat("tool", "tool", "assistant")], ""),
        (chat("user", "assistant", turn1=[{"type": "image"}, {"type": "text", "text": ""}]), ""),
        ([{"from": who, "value": "x"} for who in ("system", "human", "function_call", "observation", "gpt")], ""),
        (chat("user", "assistant", turn2=" \n"), "has an empty turn 2, by assistant"),
        ([{"from": "human", "value": None}, {"from": "gpt", "value": "x"}], "has an empty turn 1, by human"),
        (chat("system", "user"), "has no answer"),
        (chat("user", "assistant", "user"), "has no answer to its last turn"),
        (chat("user", "bot"), "has the unknown role 'bot' in turn 2"),
        ([*chat("user"), {"content": "x"}], "has no role in turn 2"),
        (chat("assistant", "user"), "has turns out of order: it starts with assistant"),
        (chat("user", "user", "assistant"), "has turns out of order: turns 1 and 2 are both by user"),
        (chat("user", "system", "assistant"), "has turns out of order: turn 2, by system, comes after the start"),
        ([], "has no turns"),
        (["a list", "of texts"], ""),
    ],
)
def test_conversations(turns, fault):
    assert fault_of("messages", turns) == fault


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_file_of_conversations(tmp_path, suffix):
    rows = [
        {
            "prompt": chat("user", turn1=f"Question {at}"),
            "completion": chat("assistant"),
            "messages": chat("user", "assistant"),
        }
        for at in range(20)
    ]

    def check():
        if suffix == "parquet":
            pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
        else:
            save(tmp_path, "a.jsonl", lines(rows))
        return dx.check(tmp_path, deep=True)

    assert check().findings == []
    rows[4]["messages"], rows[9]["completion"] = chat("user"), chat("assistant", turn1="")
    report = check()
    assert report.ok and [(each.code, each.row) for each in report.findings] == [
        ("bad-conversation", at) for at in (4, 9)
    ]
    assert json.dumps(report.to_dict()) and "messages has no answer" in report.findings[0].message


def test_a_large_row_group_is_measured_as_it_is_held_and_its_fix_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(row_groups, "LARGE_BYTES", 500_000)
    monkeypatch.setattr(row_groups, "ADVISED_BYTES", 100_000)
    monkeypatch.chdir(tmp_path)
    table = pa.table({f"f{at}": np.arange(10_000.0) % 2 for at in range(8)})  # which a dictionary stores in a bit each
    pq.write_table(table, "a.parquet")
    report = dx.check("a.parquet")
    (found,) = report.findings
    assert report.ok and f"10,000 rows, which takes {table.nbytes // 1024} KiB" in found.message
    exec(found.fix.partition("\n")[2].replace("\n    ", "\n").strip())
    assert dx.check("regrouped.parquet").findings == [] and pq.read_table("regrouped.parquet") == table


def test_a_copy_without_a_label_is_no_conflict(tmp_path):
    rows = reviews(20)
    rows[2]["label"] = rows[11]["label"] = None
    for copy, original in ((8, 2), (9, 2), (11, 4)):
        rows[copy]["text"] = rows[original]["text"]
    report = check_splits(tmp_path, train=rows)
    found = [(each.code, each.rows, each.twins) for each in report.findings if each.twins]
    assert found == [
        ("duplicate-rows", (8,), (2,)),
        ("label-conflict", (8, 9), (9, 8)),
        ("duplicate-rows", (11,), (4,)),
    ]


@pytest.mark.parametrize("column", ["image_path", "audio_url", "video_id", "source"])
def test_what_a_question_is_asked_of_is_content(column):
    question = "What is it that goes on here, in one word?"
    table = pa.table({column: list("abcda"), "question": [question] * 5, "target": list("xyxyx")})
    (found,) = dx.check(table, deep=True).findings
    assert (found.code, found.rows, found.twins) == ("duplicate-rows", (4,), (0,))


@pytest.mark.parametrize("tags", [{}, {"tags": ["new"]}], ids=["as arrays", "row by row"])
@pytest.mark.parametrize("main", [{"comment": None}, {"review": 4}], ids=["empty", "a number"])
def test_rows_without_a_main_text_overlap_only_by_their_numbers(tmp_path, main, tags):
    numbers = np.random.default_rng(0).random((30, 8)).tolist()
    rows = [{"town": "Oslo", **main, **tags, **dict(zip("abcdefgh", own, strict=True))} for own in numbers]
    (found,) = check_splits(tmp_path, train=rows[:20], test=[*rows[20:], rows[3] | {"town": "OSLO"}]).findings
    assert (found.code, found.rows, found.twins) == ("split-overlap", (10,), (3,))


def test_long_arrays_inside_an_array_are_compared_by_their_numbers():
    tracks = np.random.default_rng(0).random((3, 2, 1001)).tolist()
    frame = pa.table({"tracks": [*tracks, tracks[1]]}).to_pandas()
    assert [(each.rows, each.twins) for each in dx.check(frame, deep=True).findings] == [((3,), (1,))]
