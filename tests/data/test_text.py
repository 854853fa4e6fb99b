"""JSON and CSV as people save them, against the libraries that wrote them."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dsexplore as dx
from dsexplore.cli import main
from dsexplore.data.formats import json as json_format
from dsexplore.data.formats import text as text_format
from tests.support import codes, finding, run_python, slow, stack

ROWS = [
    {"id": 1, "zip": "01234", "name": "Zoë, the first", "price": 1.5, "ok": True},
    {"id": 2**63 + 1, "zip": "99999", "name": "NA", "price": None, "ok": False},
    {"id": -3, "zip": "00007", "name": 'two\nlines and a "quote"; too', "price": 1200.25, "ok": True},
]


def table(delimiter=",", rows=ROWS, **options):
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, rows[0], delimiter=delimiter, **{"lineterminator": "\n", **options})
    writer.writeheader()
    writer.writerows(rows)
    return buffer.getvalue()


def lines(rows=ROWS, end="\n"):
    return "".join(json.dumps(row, ensure_ascii=False) + end for row in rows)


def zipped(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a", content)
        archive.writestr("__MACOSX/._a", b"litter")
    return buffer.getvalue()


def save(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


SAME = {
    "clean.csv": table(),
    "bom.CSV": "\ufeff" + table(lineterminator="\r\n"),
    "mac.csv": table(lineterminator="\r", quoting=csv.QUOTE_NONNUMERIC),
    "blank.csv": "\n \n" + table(lineterminator="\n\n") + ",,,,\n",
    "semicolons.csv": table(";"),
    "commas.csv": table(";").replace("1.5", "1,5").replace("1200.25", "1.200,25"),
    "thousands.csv": table().replace("1200.25", '"1,200.25"'),
    "stated.csv": "sep=|\n" + table("|"),
    "tabs.csv": table("\t"),
    "tabs.TSV": table("\t"),
    "tabs.txt": table("\t", quoting=csv.QUOTE_ALL),
    "trailing.csv": table(lineterminator="\r").replace("\r", ",\n"),
    "unended.csv": table().rstrip(),
    "a.csv.gz": gzip.compress(table().encode()),
    "a.tsv.bz2": bz2.compress(table("\t").encode()),
    "a.csv.zip": zipped(table()),
    "clean.jsonl": lines(),
    "bom.JSONL": "\ufeff\r\n" + lines(end="\r\n \r\n"),
    "joined.ndjson": lines(ROWS[:1]) + "\ufeff" + lines(ROWS[1:]).rstrip(),
    "lines.json": lines(),
    "array.json": json.dumps(ROWS),
    "array.jsonl": "\ufeff" + json.dumps(ROWS, indent=2).replace("\n", "\r\n"),
    "jq.json": "".join(json.dumps(row, indent=2) + "\n" for row in ROWS),
    "pandas.json": json.dumps({name: {at: row[name] for at, row in enumerate(ROWS)} for name in ROWS[0]}),
    "a.jsonl.xz": lzma.compress(lines().encode()),
    "a.json.zst": pa.compress(json.dumps(ROWS).encode(), "zstd", asbytes=True),
    "part-00000": lines(),
}


@stack
@pytest.mark.parametrize("name", SAME)
def test_files_as_people_save_them(tmp_path, name):
    path = save(tmp_path, name, SAME[name])
    for litter in (".DS_Store", f"._{name}", "README.md"):
        save(tmp_path, litter, b"\0\5 litter")
    for data in (dx.open(path), dx.open(tmp_path)):
        assert repr(list(data)) == repr(ROWS) and data[-1] == ROWS[-1] and data.columns == list(ROWS[0])
        assert data.head()["id"].tolist() == [row["id"] for row in ROWS]
    assert dx.check(path).findings == []


SETTLED = [
    ("a.csv", table().encode("cp1252"), r"line 2 has the byte 0xeb.*encoding=", {"encoding": "cp1252"}),
    ("a.tsv", table("\t").encode("utf-16"), r"line 1 has the byte 0xff.*encoding=", {"encoding": "utf-16"}),
    ("a.csv", table().encode("utf-16-le"), r"line 1 has the byte 0x00.*encoding=", {"encoding": "utf-16-le"}),
    ("a.jsonl", lines(ROWS).encode("cp1252"), r"line 1 .*encoding=", {"encoding": "cp1252"}),
    ("a.json", json.dumps(ROWS, indent=1, ensure_ascii=False).encode("cp1252"), "line 5 ", {"encoding": "cp1252"}),
    ("a.json", json.dumps(ROWS).encode("utf-16"), r"line 1 .*encoding=", {"encoding": "utf-16"}),
    ("a.csv", "Sales\n\n" + table(";"), r"1 name on line 1, but 5 fields on line 3.*skip_rows=2", {"skip_rows": 2}),
    ("a.tsv", "Sales\nBy: Ann\n" + table("\t"), "skip_rows=2", {"skip_rows": 2}),
    ("a.csv", "Who,,,What,\n" + table(), "more names on line 2.*skip_rows=1", {"skip_rows": 1}),
    ("a.csv", table() + "1,2,a\0,4,true\n", "zero byte on line 6", {"bad_lines": "skip"}),
    ("a.csv", "Sales,,,,\n" + table(), "skip_rows=1", {"skip_rows": 1}),
    ("a.csv", "Sales, by day\n" + table(";"), "line 1.*skip_rows=", {"skip_rows": 1}),
    ("a.csv", table() + "1,2\n", r'2 fields on line 6, but 5 columns.*bad_lines="skip"', {"bad_lines": "skip"}),
    ("a.csv", table() + "1,2,3,4,5,6\n", "6 fields on line 6", {"bad_lines": "skip"}),
    ("a.csv", table() + table().split("\n")[0], "repeats its header on line 6", {"bad_lines": "skip"}),
    ("a.jsonl", "{oops\n" + lines(), r"not valid JSON on line 1 .*column 2", {"bad_lines": "skip"}),
    ("a.json", json.dumps({"version": 2, "data": ROWS}), 'key="data"', {"key": "data"}),
    ("a.dat", table("^"), "delimiter=", {"delimiter": "^"}),
]


@stack
@pytest.mark.parametrize(("name", "content", "message", "options"), SETTLED, ids=range(len(SETTLED)))
def test_an_ambiguous_file_names_the_option_that_settles_it(tmp_path, name, content, message, options):
    path = save(tmp_path, name, content)
    with pytest.raises(dx.DamagedFileError, match=message) as caught:
        list(dx.open(path))
    assert str(path) in str(caught.value) and not dx.check(path).ok
    assert list(dx.open(path, **options)) == ROWS
    assert dx.check(path, **options).ok and dx.check(dx.open(path, **options)).ok


@stack
@pytest.mark.parametrize(
    ("content", "message", "options", "rows"),
    [
        ("ann,30\nbo,41\n", "header=False", {"header": False}, [["ann", 30], ["bo", 41]]),
        ("a;b\nx;1,234\n", r"1,234 on line 2.*decimal=", {"decimal": ","}, [["x", 1.234]]),
        ("a;b\nx;1,234\n", "decimal=", {"decimal": "."}, [["x", 1234]]),
        ("a\n1,5\n2,5\n", "delimiter=", {"delimiter": ";"}, [[1.5], [2.5]]),
        ('a\tb\n"Hi," she said\t1\n', r"line 2.*quoted=False", {"quoted": False}, [['"Hi," she said', 1]]),
        ('a,b\n"open,1\nx,2\n', "lines 2 to 3", {"quoted": False}, [['"open', 1], ["x", 2]]),
        ("a,b\nx,1\ny\n", 'bad_lines="pad"', {"bad_lines": "pad"}, [["x", 1], ["y", None]]),
    ],
)
def test_what_else_a_table_leaves_open(tmp_path, content, message, options, rows):
    path = save(tmp_path, "a.csv", content)
    with pytest.raises(dx.DamagedFileError, match=message):
        list(dx.open(path))
    assert [list(row.values()) for row in dx.open(path, **options)] == rows


@stack
@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ('a, b\n1, "x, y"\n', [{"a": 1, "b": "x, y"}]),
        ("a\tb\n1,5\tx\n2,3,4\ty\n", [{"a": "1,5", "b": "x"}, {"a": "2,3,4", "b": "y"}]),
        ("phone,n\n+4917,NA\n+4918,3\n", [{"phone": "+4917", "n": None}, {"phone": "+4918", "n": 3}]),
        ("x\n0.5\n9007199254740993\n", [{"x": 0.5}, {"x": 9007199254740993}]),
        (",0,1\n0,5,6\n", [{"Unnamed: 0": 0, "0": 5, "1": 6}]),
        ("land,2019,2020\nfr,1,2\n", [{"land": "fr", "2019": 1, "2020": 2}]),
        ("a,a,b\n1,2,\n", [{"a": 1, "a.1": 2, "b": None}]),
        ('x\n1\n""\n', [{"x": 1}, {"x": None}]),
        ("text\none; two\nthree\nfour\n", [{"text": "one; two"}, {"text": "three"}, {"text": "four"}]),
        ("name;price, EUR\nx;1,5\n", [{"name": "x", "price, EUR": 1.5}]),
        ("a,b\n", []),
        (f"a,b\n1,{'x' * 200_000}\n", [{"a": 1, "b": "x" * 200_000}]),
    ],
    ids=range(12),
)
def test_no_cell_is_misread(tmp_path, content, rows):
    assert repr(list(dx.open(save(tmp_path, "a.csv", content)))) == repr(rows)


def test_a_cell_unlike_the_first_rows_keeps_its_value(tmp_path):
    data = dx.open(save(tmp_path, "a.csv", "n,m\n" + "1,x\n" * 5000 + "2.5,7\n007,x\nunknown,x\n"))
    assert [data[at] for at in (-3, -2, -1)] == [
        {"n": 2.5, "m": "7"},
        {"n": "007", "m": "x"},
        {"n": "unknown", "m": "x"},
    ]


@stack
def test_what_pandas_writes_reads_as_pandas_reads_it(tmp_path):
    frame = pd.DataFrame(
        {"x": [1e-30, -2.5e17, 3.0], "n": [1, 2, 3], "t": ["a b", "c\td", "é"], "b": [True, False, True]}
    )
    for options in ({}, {"sep": ";", "decimal": ","}, {"sep": "\t"}):
        frame.to_csv(tmp_path / "a.csv", **options)
        pd.testing.assert_frame_equal(dx.open(tmp_path / "a.csv").head(), pd.read_csv(tmp_path / "a.csv", **options))


WORDS = st.text('aé\n\r",; {}[]\\\u2028😀', max_size=12).map(lambda text: f"w{text}")


@slow
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(st.fixed_dictionaries({"n": st.integers(), "t": WORDS}), min_size=1, max_size=40), st.randoms())
def test_any_row_can_be_reached_from_the_marks(tmp_path_factory, rows, chance):
    folder = tmp_path_factory.mktemp("marks")
    forms = {
        "csv": table(rows=rows, lineterminator="\r\n"),
        "jsonl": lines(rows),
        "json": json.dumps(rows, ensure_ascii=False, indent=1),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_format, "MARK_CHARACTERS", 50)
        patch.setattr(json_format, "PIECE_CHARACTERS", 7)
        for name, content in forms.items():
            for encoding, pack in (("utf-8", bytes), ("utf-16", gzip.compress)):
                data = dx.open(save(folder, f"a.{name}", pack(content.encode(encoding))), encoding=encoding)
                order = chance.sample(range(len(rows)), min(6, len(rows)))
                assert [data[at] for at in order] == [rows[at] for at in order] and len(data) == len(rows)
                assert list(data.shards[0].take(sorted(order))) == [rows[at] for at in sorted(order)]


def test_a_bad_line_costs_one_row(tmp_path):
    data = dx.open(save(tmp_path, "a.jsonl", '{"n": 0}\n\n{"n": }\n{"n": 2}\n'))
    assert len(data) == 3 and data[2] == {"n": 2}
    with pytest.warns(UserWarning, match="line 3"):
        assert data.head()["n"].tolist() == [
            0,
            "unreadable: is not valid JSON on line 3 (Expecting value at column 7)",
            2,
        ]
    with pytest.raises(dx.DamagedFileError, match="line 3"):
        data[1]


@stack
@pytest.mark.parametrize(
    ("name", "content", "code", "left"),
    [
        ("a.jsonl", lines()[:-9], "truncated", 2),
        ("a.json", json.dumps(ROWS)[:-9], "truncated", 2),
        ("a.json", json.dumps(ROWS)[:-1], "truncated", 3),
        ("a.csv", table()[:-20], "truncated", 2),
        ("a.csv.gz", gzip.compress(table().encode())[:-20], "truncated", 0),
        ("a.jsonl", lines().encode() + bytes(4096), "zeroed-tail", 3),
        ("a.csv", "<!DOCTYPE html>", "html-page", 0),
        ("a.json", json.dumps(ROWS, indent=1).replace('"NA"', "NA"), "bad-line", None),
        ("a.tar", '{"error": "denied"}\n', "unknown-format", 0),
    ],
)
def test_damaged_text(tmp_path, name, content, code, left):
    report = dx.check(save(tmp_path, name, content))
    assert codes(report) == [code] and finding(report, code).rows_left == left


def test_a_folder_of_tables_has_splits_and_leaves_its_settings_out(tmp_path):
    for name, content in {
        "train.csv": table(),
        "test.csv": table(rows=ROWS[:1]),
        "info.json": '{"rows": [{}]}',
    }.items():
        save(tmp_path, name, content)
    assert (len(dx.open(tmp_path)), len(dx.open(tmp_path, split="test"))) == (3, 1)
    by_name = dx.open({"a": tmp_path / "test.csv", "b": tmp_path / "train.csv"}, split="b")
    assert by_name.splits == ["a", "b"] and list(by_name) == ROWS
    assert len(dx.open(tmp_path.glob("*.csv"))) == 4
    save(tmp_path, "more.jsonl", lines())
    with pytest.raises(dx.SourceError, match="mixes formats"):
        dx.open(tmp_path)


@slow
def test_text_through_a_url_and_a_pipe(tmp_path):
    path = save(tmp_path, "a.csv", table())
    for source in (f"file://{path}", f"pipe:cat {path}", f"pipe:gzip -c < {path} | cat"):
        assert dx.open(source)[2] == ROWS[2] and len(dx.open(source)) == 3


@pytest.mark.parametrize("option", [{"encoding": "klingon"}, {"delimiter": "::"}, {"skip_rows": -1}, {"bad_lines": 1}])
def test_a_wrong_option(tmp_path, option):
    with pytest.raises(dx.OptionError, match=f"{next(iter(option))}="):
        dx.open(save(tmp_path, "a.csv", table()), **option)


@slow
def test_load_intact_streams_the_whole_files(tmp_path):
    rows = [{"n": n, "t": "é"} for n in range(4)]
    code = f"import os; os.environ['HF_HOME'] = {str(tmp_path)!r}\n"
    for suffix, content in {"csv": table(";", rows), "jsonl": lines(rows)}.items():
        paths = [save(tmp_path, f"{name}.{suffix}", text) for name, text in {"a": content, "b": ""}.items()]
        code += f"{dx.check(paths).to_code()}\nprint(list(load_intact()))\n"
    assert run_python(code, without_dsexplore=True).splitlines()[1::2] == [str(rows)] * 2


@pytest.mark.parametrize("row", [5, 1500])
def test_a_word_among_numbers_is_named_wherever_it_stands(tmp_path, row):
    lines = [f"t{n},{'positive' if n == row else n % 2}\n" for n in range(2000)]
    (path := tmp_path / "a.csv").write_text("text,label\n" + "".join(lines))
    assert [dx.open(path)[at]["label"] for at in (1, row)] == [1, "positive"]
    assert [(each.code, each.row) for each in dx.check(path, deep=True).findings] == [("type-change", row)]


def test_labelled_text_with_no_header(tmp_path, capsys):
    (path := tmp_path / "a.tsv").write_text("".join(f"{('ham', 'spam')[n % 2]}\tmessage {n}\n" for n in range(100)))
    with pytest.raises(dx.DamagedFileError, match=r"'ham' on line 1.*header=False"):
        dx.open(path).head()
    assert len(dx.open(path, header=False)) == 100
    assert main(["check", str(path)]) == 1 and "pass --no-header." in capsys.readouterr().out


@pytest.mark.parametrize(("mark", "above"), [(",", ""), (";", "sep=;\n"), ("\t", "\ufeff")])
def test_the_exported_comment_skips_the_very_row(tmp_path, mark, above):
    lines = [f"t{n}{mark}{'nan' if n == 50 else 0.5}\r\n" for n in range(80)]
    lines[9] += f"{mark}\r\n\r\n"
    (path := tmp_path / "a.csv").write_text(f"{above}text{mark}score\r\n" + "".join(lines), encoding="utf-8")
    code = dx.check(path, deep=True).to_code().replace("#     ", "")
    exec(f"import csv, itertools\n{code}", module := {"path": path})
    assert [text for text, _ in module["rows"]] == [f"t{n}" for n in range(80) if n != 50]
    module["file"].close()
