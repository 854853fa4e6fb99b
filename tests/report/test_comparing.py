"""`dx.compare` and the commands for saved results, on given figures."""

import dataclasses
import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dsexplore as dx
from dsexplore.base import codes as known
from dsexplore.cli import main
from dsexplore.loader.profiling.cores import Usage
from dsexplore.loader.recording import MEMORY_COLUMNS
from dsexplore.scripts.run import ScriptRun
from dsexplore.scripts.tables import TABLES, table
from tests.support import MIB, codes, slow

STORED = sorted((Path(__file__).parent / "stored").glob("*/*.json.gz"))
BLANKS = {str: "", bool: False}


def profile(waits=(0.02,) * 40, step=0.01, added=0, delay=0.0, **settings):
    columns = {"batch": range(len(waits)), "wait_seconds": waits, "step_seconds": step, "batch_bytes": 1}
    memory = {"memory_bytes": (400 + added) * MIB, "main_bytes": 400 * MIB, "worker_bytes": added * MIB}
    batches = pd.DataFrame(columns | dict.fromkeys(MEMORY_COLUMNS, 0) | memory)
    settings = {"batch_size": 8, "num_workers": 0} | settings
    usage = Usage(2, np.mean(waits) + step, np.mean(waits), 0, delay, 0, 0, 0)
    return dx.LoaderProfile(
        batches, 2**34, has_step=True, usage=usage, workers=settings["num_workers"], settings=settings
    )


def loader(line=21, seconds=0.04, **columns):
    timing = {"batches": 40, "batch_seconds": seconds, "batch_seconds_spread": 0.002, "wait_share": 0.5}
    return {"name": f"train.py:{line}", "line": line, "dataset": "Pictures", "batch_size": 8, **timing, **columns}


def run(*loaders, peak=400, exit_status=0):
    rows = {
        "loaders": loaders,
        "ranks": [{"rank": rank, "wait_share": 0.5} for rank in {each.get("rank", 0) for each in loaders}],
        "memory": [{"memory_bytes": peak * MIB}],
    }
    tables = {}
    for name, columns in TABLES.items():
        blank = {column: BLANKS.get(kind, 0) for column, kind in columns.items()}
        tables[name] = table(name, [blank | row for row in rows.get(name, [])])
    return ScriptRun("python train.py", 10.0, "exited", exit_status, **tables)


def tuning(own=100, best=300, workers=2):
    trials = (
        dx.Trial({"workers": 0}, own, 200 * MIB, ""),
        dx.Trial({"workers": workers}, best, workers * 200 * MIB, ""),
    )
    return dx.Tuning(trials, *trials, 2**34)


def report(*findings):
    return dx.Report("Checked.", list(findings), "Checked: every row.")


def found(code=known.NON_FINITE, path="a.csv", **place):
    return dx.Finding.of(code, f"In {path}.", "Mend it.", path=path, **place)


def bursts(seconds, workers=4):
    return [seconds * workers, *[0] * (workers - 1)] * 10


def validation(line=30, seconds=0.001):
    return loader(line, seconds, dataset="HeldOut", batches=20, batch_seconds_spread=0)


WORSE = {
    "a slower loader": (profile(), profile([0.035] * 40)),
    "a slower step": (profile(), profile(step=0.03)),
    "slower workers": (profile(bursts(0.02), 0, num_workers=4), profile(bursts(0.03), 0, num_workers=4)),
    "slower on a busy machine": (profile(), profile([0.08] * 40, delay=0.03)),
    "more memory": (profile(added=50), profile(added=200)),
    "a slower run": (run(loader()), run(loader(seconds=0.06))),
    "one slower rank": (run(loader(), loader(rank=1)), run(loader(), loader(seconds=0.06, rank=1))),
    "moved and slower": (run(loader(), validation()), run(loader(30, 0.06), validation(40))),
    "renamed and slower": (run(loader(), validation()), run(loader(25, 0.06, dataset="Kept"), validation(34))),
    "a run with more memory": (run(loader()), run(loader(), peak=600)),
    "a run that fails": (run(loader()), run(exit_status=1)),
    "a slower baseline": (tuning(), tuning(own=50)),
    "a new error": (report(), report(found())),
    "a new warning": (report(), report(found(known.ODD_SAMPLE))),
    "more rows": (report(found(rows=(1, 2))), report(found(rows=(1, 2, 3)))),
}
ALIKE = {
    "a drift": (profile(), profile([0.025] * 40)),
    "one pause": (profile(), profile([0.02] * 39 + [1.0])),
    "a busy machine": (profile(), profile([0.06] * 40, delay=0.04)),
    "jitter": (profile([0.0001] * 40, 0), profile([0.0004] * 40, 0)),
    "larger batches": (profile(), profile([0.04] * 40, 0.02, batch_size=16)),
    "a warning at its threshold": (profile([0.001] * 40), profile([0.0012] * 40)),
    "a little memory": (profile(added=10), profile(added=50)),
    "a run on a busy machine": (run(loader()), run(loader(seconds=0.09, delay_seconds=0.05))),
    "a run that drifts": (run(loader()), run(loader(seconds=0.048), peak=450)),
    "a loader that takes no time": (run(loader(), validation()), run(loader(), validation(seconds=0.003))),
    "another of the best": (tuning(), tuning(80, 250, workers=4)),
    "a copy of the data": (report(found()), report(found(path="copy.csv"))),
}


@pytest.mark.parametrize("name", WORSE)
def test_a_regression_and_its_reverse(name):
    before, after = WORSE[name]
    comparison = dx.compare(before, after)
    assert comparison.regressed and "Worse: " in comparison.verdict and comparison.findings
    reverse = dx.compare(after, before)
    assert not reverse.regressed and "Better: " in reverse.verdict


@pytest.mark.parametrize("name", ALIKE)
def test_noise_is_no_change(name):
    before, after = ALIKE[name]
    for comparison in (dx.compare(before, after), dx.compare(after, before)):
        assert not comparison.regressed and comparison.verdict.startswith("No change")


def test_what_changed_is_shown(tmp_path):
    comparison = dx.compare(profile(), profile([0.0] * 40, added=300, pin_memory=True))
    assert comparison.verdict == (
        "Worse: peak memory from 400 MiB to 700 MiB, memory that the loader adds from 0 B to 300 MiB. "
        "Better: rows a second from 267 to 800."
    )
    assert comparison.settings.to_numpy().tolist() == [["", "pin_memory", "", "True"]]
    assert [finding.code for finding in comparison.resolved_findings] == ["data-bound"]
    assert codes(comparison) == ["regression"] * 2 and "3×, better" in str(comparison)
    loaded = dx.load(comparison.save(tmp_path / "a.json"))
    assert dataclasses.replace(loaded).to_dict() == comparison.to_dict() and len(loaded.plot().axes[0].patches) == 6


def test_memory_for_workers_is_a_regression_only_without_a_gain():
    gain = dx.compare(profile(), profile([0.0] * 40, added=300, num_workers=4))
    assert not gain.regressed and gain.verdict.endswith("That takes peak memory from 400 MiB to 700 MiB.")
    assert dx.compare(profile(), profile(added=300, num_workers=4)).regressed


@pytest.mark.parametrize(("peak", "regressed"), [(410, False), (450, True)])
def test_a_new_leak_counts_once_it_shows_in_the_peak(peak, regressed):
    leaking = dataclasses.replace(run(loader(), peak=peak), notes=(found(known.MEMORY_GROWTH),))
    assert dx.compare(run(loader()), leaking).regressed is regressed


def test_a_wide_noise_is_named():
    assert "wide enough to cover rows a second from 267 to 114" in dx.compare(*ALIKE["a busy machine"]).verdict
    assert dx.compare(*ALIKE["a drift"]).verdict == "No change beyond the noise."


def test_too_short_a_run_is_not_checked():
    assert dx.compare(run(loader()), run()).verdict.startswith("Not checked")
    short = dx.compare(profile(), profile([0.5] * 3))
    assert not short.regressed and short.verdict.startswith("Not checked")
    unchecked = dx.compare(report(), report(found(known.NOT_CHECKED)))
    assert not unchecked.regressed and unchecked.verdict.startswith("Not checked")


def test_different_kinds_are_refused():
    with pytest.raises(dx.OptionError, match="A LoaderProfile cannot be compared with a Report"):
        dx.compare(profile(), report())


@slow
def test_each_stored_result_is_as_good_as_itself(tmp_path):
    for file in STORED:
        (tmp_path / "a.json").write_bytes(gzip.decompress(file.read_bytes()))
        if not isinstance(result := dx.load(tmp_path / "a.json"), dx.Comparison):
            comparison = dx.compare(result, result)
            assert not comparison.regressed and comparison.settings.empty and result.verdict in str(comparison), file


def test_the_status_of_compare(tmp_path, capsys):
    results = {"quick": run(loader()), "slow": run(loader(seconds=0.1)), "none": run(), "report": report()}
    files = {name: str(result.save(tmp_path / f"{name}.json")) for name, result in results.items()}
    (tmp_path / "cut.json").write_text('{"version": 1, "ki')
    files["cut"] = str(tmp_path / "cut.json")
    statuses = {name: main(["compare", files["quick"], file]) for name, file in files.items()}
    assert statuses == {"quick": 0, "slow": 1, "none": 2, "report": 2, "cut": 2}
    assert "Worse: rows a second of train.py:21 from 200 to 80." in capsys.readouterr().out
    assert main(["compare", files["slow"], files["quick"], "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["regressed"] is False


def test_show(tmp_path, capsys):
    saved = report(found(path="\x1b[2Jé.csv"))
    file = str(saved.save(tmp_path / "a.json"))
    assert main(["show", file]) == 0 and r"In \x1b[2Jé.csv." in capsys.readouterr().out
    main(["show", file, "--html"])
    (tmp_path / "printed.html").write_text(capsys.readouterr().out)
    main(["show", file, "-o", str(tmp_path / "written.html")])
    assert all(dx.load(page).to_dict() == saved.to_dict() for page in sorted(tmp_path.glob("*.html")))
    tuned = str(tuning().save(tmp_path / "tuning.json"))
    assert main(["show", tuned]) == 0 and f"\ntuning = dx.load({tuned!r})\n" in capsys.readouterr().out
    assert main(["show", str(tmp_path / "absent.json")]) == 2


def test_fail_on(tmp_path, capsys):
    for name in ("a-00.jsonl", "a-01.jsonl", "a-03.jsonl"):
        (tmp_path / name).write_text('{"a": 1}\n')
    assert {finding.severity for finding in dx.check(tmp_path).findings} == {"warning"}
    statuses = [main(["check", str(tmp_path), "--fail-on", least]) for least in ("error", "warning", "info")]
    assert statuses == [0, 1, 1] and main(["check", str(tmp_path)]) == 0
    (tmp_path / "a-02.jsonl").write_text('{"a": 1}\n{"a')
    assert [main(["check", str(tmp_path), "--fail-on", least]) for least in ("error", "never")] == [1, 0]
    capsys.readouterr()
    main(["check", str(tmp_path), "--json"])
    (tmp_path / "report.json").write_text(capsys.readouterr().out)
    assert not dx.load(tmp_path / "report.json").ok
