"""Tables that could be misread with no word. Each gives the right rows, or names the cell and the option."""

import csv
import json
import os
import re
import sys
import zipfile
from functools import partial

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import dsexplore as dx
from dsexplore.cli import main
from tests.data.test_text import save
from tests.support import codes, finding, stack

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
PRICES = [1300.25, -3.75, 0.5, 99.0]


def values(path, **options):
    return [list(row.values()) for row in dx.open(path, **options)]


def prices(folder, cells, delimiter=","):
    lines = [f"item {n}{delimiter}{cell}\n" for n, cell in enumerate(cells)]
    return save(folder, "a.csv", f"name{delimiter}price\n" + "".join(lines))


@pytest.mark.parametrize(
    ("cells", "delimiter", "expected"),
    [
        (["1300.25", "\u22123.75", "0.5", "99"], ",", PRICES),
        (["1\xa0300,25", "-3,75", "0,5", "99"], ";", PRICES),
        (["1\u202f300", "12"], "\t", [1300, 12]),
        (["1.250.000", "950"], ";", [1250000, 950]),
        (["1.200", "0.125"], ";", [1.2, 0.125]),
        (["1.200", "3.400"], ",", [1.2, 3.4]),
        (["01234", "12345", "23456", "34567"], ",", ["01234", "12345", "23456", "34567"]),
        (["12 345 6", "7 8", "9"], ",", ["12 345 6", "7 8", "9"]),
    ],
)
def test_cells_with_one_meaning(tmp_path, cells, delimiter, expected):
    path = prices(tmp_path, cells, delimiter)
    assert repr([price for _, price in values(path)]) == repr(expected) and dx.check(path).findings == []


@pytest.mark.parametrize(
    ("cells", "delimiter", "named", "expected"),
    [
        (["1300.25", "(3.75)", "0.5", "99"], ",", 1, PRICES),
        (["1300.25", "3.75-", "0.5", "99"], ",", 1, PRICES),
        (["$1300.25", "-$3.75", "$0.5", "$99"], ",", 0, PRICES),
        (['"$1,300.25"', "($3.75)", "$0.5", "$99"], ",", 0, PRICES),
        (["1 300,25", "-3,75", "0,5", "99"], ";", 0, PRICES),
        (["1.300,25 €", "-3,75 €", "0,5 €", "99 €"], ";", 0, PRICES),
        (["1'300.25", "-3.75", "\uff10\uff0e\uff15", "99"], "\t", 0, PRICES),
        (["1 300,25", "-3,75", "0,5", "99"], "\t", 0, PRICES),
        (["1300,25", "-3,75", "0,5", "99"], "\t", 0, PRICES),
        (["1.5", "2.5", "#DIV/0!", "4.5"], ",", 2, [1.5, 2.5, "#DIV/0!", 4.5]),
        (["1,5", "about 2", "3,5", "4,5"], ";", 1, [1.5, "about 2", 3.5, 4.5]),
    ],
)
def test_a_cell_that_makes_its_column_text_is_named(tmp_path, cells, delimiter, named, expected):
    path = prices(tmp_path, cells, delimiter)
    texts = [cell.strip('"') for cell in cells]
    message = f"{texts[named]!r} on line {named + 2}"
    with pytest.warns(UserWarning, match=re.escape(message)):
        assert [price for _, price in values(path)] == texts
    found = finding(dx.check(path), "numbers-as-text")
    assert message in found.message and "'price'" in found.message
    advised, _, _ = found.fix.partition("To keep")
    options = dict(re.findall(r'(\w+)="(.+?)"', advised))
    assert [price for _, price in values(path, **options)] == expected
    assert [price for _, price in values(path, numbers="strict")] == texts
    assert dx.check(path, **options).findings == dx.check(path, numbers="strict").findings == []


def test_the_command_line_names_and_takes_the_flag(tmp_path, capsys):
    path = str(prices(tmp_path, ["$1", "$2"]))
    main(["check", path])
    assert '--numbers "loose"' in capsys.readouterr().out
    assert main(["check", path, "--numbers", "loose"]) == 0 and "$1" not in capsys.readouterr().out


BODY = "1,a,2.5\n2,b,4\n3,c,1\n"
ROWS = [[1, "a", 2.5], [2, "b", 4.0], [3, "c", 1.0]]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (BODY + "Total,,7.5\n", "totals, starting with 'Total', on line 5"),
        (BODY + ",Summe,7.5\n", "totals, starting with 'Summe', on line 5"),
        (BODY + "Yhteensä,,7.5\n", "totals, starting with 'Yhteensä', on line 5"),
        (BODY + ",,7.5\n", "totals, starting with '7.5', on line 5"),
        (",,kg\n" + BODY, "units such as 'kg' on line 2"),
        ("#,text,[m/s]\n" + BODY + "Total,,7.5\n", "units such as '#' on line 2"),
    ],
)
def test_a_line_of_units_or_totals(tmp_path, body, message):
    path = save(tmp_path, "a.csv", "id,name,weight\n" + body)
    with pytest.raises(dx.DamagedFileError, match=f'{message}.*bad_lines="skip".*numbers="strict"'):
        values(path)
    assert message in finding(dx.check(path), "bad-line").message and message in str(dx.check(path, deep=True))
    assert repr(values(path, bad_lines="skip")) == repr(ROWS)
    assert len(values(path, numbers="strict")) == body.count("\n")


@pytest.mark.parametrize(
    "content", ["word,n\nthe,9\nof,5\nto,4\ntotal,3\n", "name,n\na,1\nb,2\nc,3\nd,6\n", "n,m\nNA,\n1,2\n3,4\n5,6\n"]
)
def test_rows_that_only_look_like_those(tmp_path, content):
    assert len(values(save(tmp_path, "a.csv", content))) == 4


@pytest.mark.parametrize("rows", [999, 1000, 1001, 2500])
@pytest.mark.parametrize("line", ["{},2\n", "w{},2\r\n"])
def test_totals_far_down(tmp_path, line, rows):
    body = "id,n\n" + "".join(map(line.format, range(rows)))
    path = save(tmp_path, "a.csv", f'{body}"Total",{2 * rows}\n,\n')
    assert f"totals, starting with 'Total', on line {rows + 2:,}" in finding(dx.check(path), "bad-line").message
    assert len(values(path, bad_lines="skip")) == rows and len(values(path, numbers="strict")) == rows + 1


def test_a_last_word_that_is_no_total_stays_a_row(tmp_path):
    path = save(tmp_path, "a.csv", "word,n\n" + "".join(f"{chr(0x4E00 + n)},2\n" for n in range(1500)) + "total,2\n")
    assert values(path)[1500] == ["total", 2]


def test_totals_of_a_file_too_large_to_add_up_are_named_by_a_deep_check(tmp_path, monkeypatch):
    monkeypatch.setattr("dsexplore.data.formats.csv.SUMMED_BYTES", 1000)
    path = save(tmp_path, "a.csv", "id,n\n" + "".join(f"{n},1\n" for n in range(1500)) + "Total,1500\n")
    assert dx.open(path)[0] == {"id": 0, "n": 1} and finding(dx.check(path, deep=True), "type-change").row == 1500


SPEECH = "LJ001-0001|Printing, in 1 sense|Printing, in one sense\nLJ001-0002|being modern|being modern\n"
WOW = 'n\ttext\n1\t"wow\n2\tso\n3\t5"\n4\tend\n'


@stack
@pytest.mark.parametrize(
    ("content", "message", "options", "rows"),
    [
        ("a;b\nx;1.200\ny;3.400\nz;950\n", r"1\.200 on line 2.*decimal=", {"decimal": ","}, [1200, 3400, 950]),
        ("a;b\nx;1.200\ny;3.400\nz;950\n", "decimal=", {"decimal": "."}, [1.2, 3.4, 950.0]),
        (WOW, "join lines 2 to 4.*quoted=False", {"quoted": False}, ['"wow', "so", '5"', "end"]),
        ("Prices\n\na;b\nx;1,5\ny;2,5\n", "skip_rows=2", {"skip_rows": 2}, [1.5, 2.5]),
        (WOW, "quoted=True", {"quoted": True}, ["wow\n2\tso\n3\t5", "end"]),
        (SPEECH, "'LJ001-0001' on line 1.*header=False", {"header": False}, ["Printing, in one sense", "being modern"]),
        ("wavs/9.wav|one\nwavs/10.wav|two\n", "header=False", {"header": False}, ["one", "two"]),
        ("a;b,c\nx;y;,z\nx,;,,z\nx;;;z\n", "';' and ','.*delimiter=", None, None),
    ],
)
def test_what_takes_an_option(tmp_path, content, message, options, rows):
    path = save(tmp_path, "a.csv", content)
    with pytest.raises(dx.DamagedFileError, match=message):
        values(path)
    assert codes(dx.check(path)) == ["ambiguous"]
    if options:
        assert repr([row[-1] for row in values(path, **options)]) == repr(rows) and dx.check(path, **options).ok


@pytest.mark.parametrize(
    ("name", "content", "rows"),
    [
        ("a.tsv", 'n\ttext\n1\t"two\nlines"\n', [[1, "two\nlines"]]),
        ("a.tsv", 'n\ttext\tm\n1\t"two\nlines"\t2\n', [[1, "two\nlines", 2]]),
        ("a.csv", 'n,text\n1,"one\ntwo, three"\n', [[1, "one\ntwo, three"]]),
        ("a.csv", "id|text1\nLJ001-0001|one\n", [["LJ001-0001", "one"]]),
        ("a.csv", "PAR1,PAR2\n1,2\n", [[1, 2]]),
        ("a.txt", "PAR1\tPAR2\n1\t2\n3\t4\n", [[1, 2], [3, 4]]),
        ("a.csv", "ARROW1,ARROW2\n1,2\n", [[1, 2]]),
        ("a.csv", "BZh,n\n1,2\n", [[1, 2]]),
        ("a.csv", "RIFF,n\n1,2\n", [[1, 2]]),
    ],
)
def test_their_healthy_twins(tmp_path, name, content, rows):
    path = save(tmp_path, name, content)
    assert values(path) == rows and dx.check(path).findings == []


def test_a_zip_as_the_finder_makes_it(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "Archive.zip", "w") as archive:
        archive.writestr("__MACOSX/._a.csv", b"\0\5litter")
        archive.writestr("a.csv", "a,b\n1,2\n")
    assert values(path) == [[1, 2]] and dx.check(path).findings == []
    path.write_bytes(path.read_bytes()[:-30])
    assert codes(dx.check(path)) == ["truncated"]


def test_a_field_over_the_limit_is_not_blamed_on_quotation_marks(tmp_path, monkeypatch, request):
    monkeypatch.setattr("dsexplore.data.formats.csv.FIELD_CHARACTERS", 1024)
    request.addfinalizer(partial(csv.field_size_limit, csv.field_size_limit(1024)))
    path = save(tmp_path, "a.csv", f"a,b\n1,{'x' * 1025}\n2,y\n")
    found = finding(dx.check(path), "over-limit")
    assert "KiB on line 2" in found.message and "quoted" not in found.fix
    assert values(path, bad_lines="skip") == [[2, "y"]]


FRAME = pd.DataFrame({"n": [1, 2, 3], "text": ["a", "b", "c"], "ids": [[1], [2, 3], []]})


@stack
@pytest.mark.parametrize("orient", ["list", "columns", "index", "split", "records"])
def test_json_as_pandas_writes_it(tmp_path, orient):
    content = json.dumps(FRAME.to_dict("list")) if orient == "list" else FRAME.to_json(orient=orient)
    path = save(tmp_path, "a.json", content)
    assert list(dx.open(path)) == FRAME.to_dict("records") and dx.check(path).ok
    if orient != "records":
        assert list(dx.open(path, key="/")) == [json.loads(content)]


@stack
@pytest.mark.parametrize("orient", ["columns", "index"])
def test_json_with_named_rows(tmp_path, orient):
    frame = FRAME.set_axis(["x", "y", "z"])
    path = save(tmp_path, "a.json", frame.to_json(orient=orient))
    with pytest.raises(dx.DamagedFileError, match=f'orient="{orient}"'):
        values(path)
    assert list(dx.open(path, orient=orient)) == frame.reset_index().to_dict("records")
    assert codes(dx.check(path)) == ["ambiguous"] and dx.check(path, orient=orient).ok


@pytest.mark.parametrize("row", [{"a": [1, 2], "b": [1]}, {"a": [1, 2], "b": 3}, {"a": {"x": 1}, "b": {"y": 2}}])
def test_an_object_that_is_no_table_is_one_row(tmp_path, row):
    assert list(dx.open(save(tmp_path, "a.json", json.dumps(row)))) == [row]


def shows(data):
    """As a notebook sends it, which takes UTF-8."""
    report = dx.check(data, deep=True)
    frames = (data.head(), data.summary())
    return "".join([*map(str, frames), *(each._repr_html_() for each in (*frames, report)), str(report)]).encode()


def test_half_an_emoji(tmp_path):
    row = {"text": "hi \ud83d", "\ud83d": 1, "inner": {"a": ["\ud83d"]}}
    data = dx.open(save(tmp_path, "a.jsonl", json.dumps(row) + "\n"))
    assert data[0] == row and data.head()["text"][0] == "hi \\ud83d" and shows(data)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_picture_with_a_latin_1_name(tmp_path):
    for name in (b"caf\xe9/caf\xe9.png", b"dog/a.png"):
        (path := tmp_path / os.fsdecode(name)).parent.mkdir()
        Image.new("RGB", (4, 4)).save(path)
    assert b"caf\\udce9" in shows(dx.open(tmp_path))


@stack
@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_npz_rows_equal_numpy(tmp_path, write):
    arrays = {"x": np.asfortranarray(np.arange(9000.0).reshape(1500, 2, 3)), "y": np.arange(1500)}
    write(path := tmp_path / "a.npz", **arrays)
    data = dx.open(path)
    assert (data.kind, data.columns, len(data)) == ("npz", ["x", "y"], 1500)
    for name, array in arrays.items():
        assert np.array_equal([row[name] for row in data], array) and np.array_equal(data[-1][name], array[-1])
    assert dx.check(path, deep=True).findings == []


def test_npz_says_which_arrays_it_leaves_out(tmp_path):
    np.savez(path := tmp_path / "a.npz", x=np.ones((5, 3)), y=range(5), y_test=[7, 8], notes=np.array([{}] * 5))
    with pytest.warns(UserWarning, match="left out: y_test.*notes.*key="):
        assert dx.open(path).columns == ["x", "y"]
    assert values(path, key="y_test") == [[7], [8]] and dx.check(path).findings == []
    for key, message in [("z", "no array 'z'"), (["y", "y_test"], "y has 5"), ("notes", "pickled")]:
        with pytest.raises(dx.DsexploreError, match=message):
            dx.open(path, key=key)


def test_a_damaged_npz(tmp_path):
    np.savez(path := tmp_path / "a.npz", x=np.arange(9000))
    whole = path.read_bytes()
    path.write_bytes(whole[:50_000] + b"\xff" + whole[50_001:])
    assert codes(dx.check(path, deep=True)) == ["corrupt"]
    path.write_bytes(whole[:50_000] + b"\xff" * 8)
    assert codes(dx.check(path)) == ["truncated"]


def test_an_npz_beside_a_table_is_passed_over(tmp_path):
    np.savez(tmp_path / "statistics.npz", mean=[1.0])
    save(tmp_path, "a.csv", "a,b\n1,2\n")
    assert values(tmp_path) == [[1, 2]]
