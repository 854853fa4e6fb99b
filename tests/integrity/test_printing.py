"""A report as text, from Python and on the command line."""

import pytest

import dsexplore as dx
from dsexplore.cli import main
from tests.support import linux_only


@linux_only
@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("a\x1b[2J\nb.csv", r"a\x1b[2J\nb.csv"),
        ("caf\udce9.csv", r"caf\udce9.csv"),
        ("my split=1 b.csv", "my split=1 b.csv"),
        ("été 猫.csv", "été 猫.csv"),
    ],
)
def test_the_command_line_shows_a_name_as_it_is_and_on_one_line(tmp_path, capsys, name, shown):
    path = tmp_path / name
    assert main(["check", str(path)]) == 2
    [error] = capsys.readouterr().err.splitlines()
    path.touch()
    assert main(["check", str(path)]) == 1
    verdict, finding, *_ = capsys.readouterr().out.splitlines()
    assert main(["manifest", str(path), "-o", f"{path}.json"]) == 0
    [written] = capsys.readouterr().out.splitlines()
    assert all(shown in line for line in (error, verdict, finding, written))


def test_print_counts_the_findings_that_it_leaves_out(tmp_path):
    (tmp_path / "0.jsonl").write_text('{"n": 1}\n')
    report = dx.check(tmp_path / "{0..200}.jsonl")
    assert len(report.findings) == 200 and str(report).count("error missing-shard") == 30
    assert "\n170 more in .findings: 170 missing-shard.\n" in str(report)
    assert "more in" not in str(dx.check(tmp_path / "{0..30}.jsonl"))
