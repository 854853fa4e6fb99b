"""A DataReport is a plain record, and words its next steps for whoever reads it."""

import json
import sys

import dsexplore as dx
from dsexplore.base import codes
from dsexplore.base.spelling import as_flags
from dsexplore.integrity.report import DataReport
from dsexplore.report.findings import Finding
from dsexplore.report.results import Table


def test_a_report_that_was_built_by_hand():
    found = Finding.of(codes.NON_FINITE, "Row 3 is NaN.", "Fill it.", path="a.csv", row=3, rows=(3,))
    table = Table("Each split", ["split", "rows"], [["<train>", "9"]])
    report = DataReport("1 of 9 rows has an error.", [found], "Checked: every row.", "BAD_ROWS = [3]\n", evidence=table)
    assert not report.ok and repr(report) == "<Report: non-finite>" and "dx.explore" not in str(report)
    assert "&lt;train&gt;" in report._repr_html_() and report.to_code().endswith("BAD_ROWS = [3]\n")
    assert json.loads(json.dumps(report.to_dict()))["findings"][0]["rows"] == [3]


def test_the_export_is_offered_under_the_users_name(tmp_path, monkeypatch):
    (tmp_path / "a.jsonl").write_text('{"x": NaN}\n{"x": 1}\n')
    report = dx.check(tmp_path, deep=True)
    assert "skips the bad rows (report.to_code() gives it as text):" in str(report)
    monkeypatch.setattr(sys.modules["__main__"], "checked", report, raising=False)
    assert "(checked.to_code() gives it as text):" in str(report) and "report.to_code" not in report._repr_html_()


def test_the_coverage_spells_options_as_its_reader_types_them(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"x": 1}\n')
    assert "which deep=True and manifest= read" in dx.check(tmp_path).coverage
    with as_flags():
        assert "which --deep and --manifest read" in dx.check(tmp_path).coverage
        assert "which only --manifest finds" in dx.check(tmp_path, deep=True).coverage
