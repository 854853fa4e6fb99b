"""Names, values and paths that look like markup or code stay text, and every result ends with a cell."""

import ast
import json
import os
import shlex
from html.parser import HTMLParser

import h5py
import numpy as np
import pyarrow as pa
import pytest
from matplotlib.text import Text

import dsexplore as dx
from dsexplore.report.results import Table
from tests.support import run_python, slow, write_tar

NASTY = '<img src=x onerror="a()"> \'$\\frac$\' `$(id)` {{7*7}} {0} coding=none\n"""; boom()'
pytestmark = pytest.mark.skipif(os.name != "posix", reason="Windows allows no such file name")


def assert_inert(result):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda _, attributes: tags.append(dict(attributes))
    parser.feed(result._repr_html_())
    assert not [tag for tag in tags if "onerror" in tag] and "mathjax_ignore" in tags[1]["class"]
    if not hasattr(result, "findings"):
        return
    assert json.dumps(result.to_dict()) and result._next_steps("result")[-1][1]
    if figure := result.plot():
        assert not [text for text in figure.findobj(Text) if "frac" in text.get_text() and text.get_parse_math()]
    if hasattr(result, "to_code"):
        assert "boom" not in [getattr(node, "id", "") for node in ast.walk(ast.parse(result.to_code().encode()))]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / NASTY).mkdir()
    return tmp_path / NASTY


def write_arrow(path):
    table = pa.table({NASTY: [NASTY] * 3})
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table)


@slow
def test_damaged_shards(folder):
    write_arrow(folder / f"{NASTY}-0.arrow")
    (folder / f"{NASTY}-1.arrow").touch()
    report = dx.check(folder)
    for each in (report, dx.explore(report), dx.explore(folder), dx.check(folder / f"{NASTY}-1.arrow")):
        assert_inert(each)
    use = f"print(load_intact()[2] == {{{NASTY!r}: {NASTY!r}}})"
    assert run_python(report.to_code() + use, without_dsexplore=True).endswith("True")


@slow
def test_bad_rows(folder):
    report = dx.check(
        write_tar(folder / "a.tar", {f"{NASTY}.txt": b"", "b.txt": b"b", "c.txt": b"c", "d.txt": b"d"}), deep=True
    )
    assert_inert(report)
    exec(report.to_code(), module := {})
    assert module["BAD_KEYS"] == [NASTY]


def test_quoted_code_shows_as_code_and_stays_text():
    quoting = dx.Finding("step-error", "error", "At `a < b & '<i>'`, in x`y`z.", "Use (`f()`), not ```.")
    html = dx.Report("One fault.", [quoting], "All.")._repr_html_()
    assert "At <code>a &lt; b &amp; &#39;&lt;i&gt;&#39;</code>, in x`y`z." in html
    assert "Use (<code>f()</code>), not ```." in html


def test_a_table_shows_no_empty_column():
    html = dx.Report(
        "Fine.", [], "All.", evidence=Table("T", ["a", "b", "c"], [["1", "", ""], ["", "", "2"]])
    )._repr_html_()
    assert "<tr><th>a</th><th>c</th></tr>" in html and "<tr><td></td><td>2</td></tr>" in html


def test_the_command_that_fetches_a_file_again(tmp_path):
    (snapshot := tmp_path / "datasets--owner--name" / "snapshots" / "abc").mkdir(parents=True)
    (snapshot / f"{NASTY}.parquet").touch()
    command = dx.check(snapshot).findings[0].fix.rpartition(" again: ")[2]
    assert shlex.split(command)[:4] == ["hf", "download", "owner/name", f"{NASTY}.parquet"]


@slow
def test_hdf5_profiles_and_readers(folder):
    with h5py.File(path := folder / f"{NASTY}.h5", "w") as file:
        file[NASTY[:50]] = file["class"] = np.arange(600.0)
    with dx.profile_h5() as profile, h5py.File(path) as file:
        [file[NASTY[:50]][row] for row in range(200)]
    tuning = dx.tune(path, keys=[NASTY[:50], "class"], batch_size=600, shuffle="none", seconds=60)
    for each in (profile, tuning, dx.explore(path)):
        assert_inert(each)
    assert ast.parse(tuning.edit) and run_python(tuning.to_code() + "print(next(read_batches())[0][7])") == "7.0"


@slow
def test_errors_and_empty_profiles():
    def batches():
        yield np.zeros(3)
        raise ValueError(NASTY)

    with dx.profile_memory() as memory, dx.profile_h5() as reads:
        pass
    for each in (dx.profile_loader(batches()), memory, reads, dx.play({NASTY: np.zeros(900, "f4")}, sample_rate=8000)):
        assert_inert(each)
    with pytest.raises(dx.OptionError, match="no reads of rows"):
        dx.tune(reads)
