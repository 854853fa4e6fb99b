"""The judgement of given figures."""

import ast
import dataclasses
from types import SimpleNamespace

import pytest
from torch.utils.data import DataLoader

import dsexplore as dx
from dsexplore.loader.structure import settings_of
from dsexplore.measure.meter import Reading
from dsexplore.scripts.feed import Feed
from dsexplore.scripts.inside.messages import Described, Figure, Key
from dsexplore.scripts.inside.sites import Site
from dsexplore.scripts.memory import Held
from dsexplore.scripts.tables import TABLES, table
from dsexplore.scripts.thinning import MOST_POINTS, Thinned
from dsexplore.scripts.tuning import ScriptTuning
from dsexplore.search.result import Trial
from tests.support import MIB, codes, finding


def given(*shares, node="a", first_rank=0, **fields):
    """A run with a rank for each share of waiting. Its second loader costs less."""
    rows = {name: [] for name in TABLES}
    for rank, share in enumerate(shares, first_rank):
        whose = {"rank": rank, "node": node}
        loader = {**dict.fromkeys(TABLES["loaders"], 1), **whose, "batches": 100, "wait_share": share}
        rows["loaders"].append({**loader, "name": "train.py:30", "wait_seconds": share})
        rows["loaders"].append({**loader, "name": "train.py:21", "wait_seconds": 100 * share, "last_seconds": 2})
        rows["ranks"].append({**whose, "batches": 200, "wait_share": share, "peak_bytes": MIB, "last_bytes": MIB})
        rows["memory"].append({**dict.fromkeys(TABLES["memory"], MIB), **whose, "seconds": 1})
        step = {"step": "<b>blur</b>", "where": "", "seconds": 0.1, "share": 1, "gives": ""}
        rows["steps"].append({"loader": "train.py:21", **whose, **step})
    usual = {"command": "python train.py --name 'a \"b\"'", "seconds": 9.0, "ending": "exited", "exit_status": 0}
    return dx.ScriptRun(**{**usual, **fields}, **{name: table(name, each) for name, each in rows.items()})


def test_the_verdict_names_the_slowest_rank_the_loader_and_the_most_gain():
    run = given(0.5, 0.75)
    assert (run.slowest_rank, run.wait_share, run.most_gain, run.peak_bytes) == (1, 0.75, 4, 2 * MIB)
    assert "rank 1, waits 75% of the time, most of that for train.py:21" in run.verdict and "4.0×" in run.verdict
    assert codes(run) == ["data-bound", "slow-rank"]
    assert "750 ms a batch, against 250 ms" in finding(run, "data-bound").message
    assert "&lt;b&gt;blur" in run._repr_html_()


@pytest.mark.parametrize(
    ("shares", "words"),
    [
        ((0.75,), "it would be at most 4.0× as fast."),
        ((0.25, 0.25), "1.3× as fast, and up to 2.0× if the ranks wait in turns."),
        ((0.5, 0.75), "4.0× as fast, and more if the ranks wait in turns."),
        ((0.04, 0.04), "gains 9% at most."),
        ((0.05,) * 10, "gains 5% if the ranks wait at the same time, and up to 100% if they wait in turns."),
    ],
)
def test_the_most_gain_holds_where_ranks_wait_in_turns(shares, words):
    assert words in given(*shares).verdict


def test_the_verdict_says_what_was_not_followed():
    gap = dx.Finding.of("not-checked", "A process was not followed.", "")
    assert given(0.02, notes=(gap,)).verdict.startswith("Not all of the job was checked. Data is not")
    assert given(0.02, escape="Leave it out.").verdict.startswith("Not all of the job was checked.")
    assert given(escape="Leave it out.").verdict == "Not checked: no DataLoader was seen at work. Leave it out."


def test_healthy_twins():
    assert given(0.02, 0.05).verdict.startswith("Data is not the bottleneck") and not given(0.02, 0.05).findings
    assert "slow-rank" not in codes(given(0.5, 0.55))
    assert given().verdict.startswith("Not checked") and given().wait_share is None
    assert given(float("nan")).verdict.startswith("Not checked")


def test_the_next_step_is_the_call_for_the_costliest_loader_and_a_result_is_never_run():
    run = given(0.5)
    typed = SimpleNamespace(tune_script=lambda command, loader: (command, loader))
    assert eval(str(run).splitlines()[-1], {"dx": typed}) == (run.command, "train.py:21")
    with pytest.raises(dx.OptionError, match="never run"):
        dx.tune_script(run)


def test_the_nodes_of_a_folder_are_merged(tmp_path):
    given(0.6, 0.1, node="b", first_rank=2, exit_status=-9).save(tmp_path / "1.json")
    given(0.1, 0.1, node="a").save(tmp_path / "2.json")
    run = dx.load(tmp_path)
    assert list(run.ranks["rank"]) == [0, 1, 2, 3] and run.slowest_rank == 2 and run.peak_bytes == 2 * MIB
    assert run.verdict.startswith("The command was killed by SIGKILL.")
    assert "Rank 2 on b" in finding(run, "slow-rank").message
    given(0.1, 0.1, node="a").save(tmp_path / "3.json")
    with pytest.raises(dx.SourceError, match="runs of their own"):
        dx.load(tmp_path)


def test_a_series_stays_short_and_keeps_its_peak_and_its_end():
    series = Thinned(lambda point: point[1])
    for at in range(50_000):
        series.add((at, at == 31_337))
    points = series.points()
    assert MOST_POINTS / 2 <= len(points) <= MOST_POINTS + 1 and points == sorted(points)
    assert (31_337, True) in points and points[-1][0] == 49_999


def judged(folder, main=0, worker=0, start=0.01, noted=range(1000)):
    """The findings of five epochs, in which memory grows by so much a batch."""
    settings = settings_of(DataLoader([1], num_workers=1))
    site = Site("train.py", 21, "", ())
    feed = Feed(
        Described(Key("train.py:21", 0, 1), "none", site, "", settings, 200, False, True, 0, True, None), folder
    )
    for batch in noted:
        epoch, at = divmod(batch, 200)
        seconds = 0.01 * batch + start * epoch
        figures = {"BATCHES": batch + 1, "EPOCHS": epoch + 1, "EPOCH_BATCHES": at + 1, "HELD_BYTES": worker * batch}
        figures |= {"BATCH_BYTES": 1000, "INTERVALS": batch, "INTERVAL_SECONDS": seconds, "WAIT_SECONDS": seconds / 2}
        feed.figures = tuple(figures.get(figure.name, 0) for figure in Figure)
        sizes = {epoch: 50 * MIB + worker * at}
        feed.note(Held(Reading(0, 100 * MIB + main * batch, sizes[epoch], 0, 0), sizes, sizes), [epoch])
    return {each.code: each.message for each in feed.findings([start] * 5, 10_000 * MIB, leads=True)}


def test_the_loader_profilers_findings_over_several_epochs(tmp_path):
    assert judged(tmp_path) == {}
    assert "1.0 MiB a batch, mostly in the main process" in judged(tmp_path, main=MIB)["memory-growth"]
    assert "1.0 MiB a batch, mostly in the workers" in judged(tmp_path, worker=MIB)["memory-growth"]
    assert "50% of the epoch" in judged(tmp_path, start=2)["workers-restart"]


def test_a_steep_rise_in_too_few_looks_is_said_and_not_judged(tmp_path):
    few = range(0, 200, 45)
    found = judged(tmp_path, main=3 * MIB, noted=few)
    assert list(found) == ["not-checked"] and "rose by 270 MiB" in found["not-checked"]
    assert judged(tmp_path, main=MIB // 10, noted=few) == {}


def tuned(source, own, best, **fields):
    unset = {"num_workers": 0, "prefetch_factor": None, "persistent_workers": False, "pin_memory": False}
    baseline = Trial({**unset, **own}, 10, 1, "")
    winner = Trial({**unset, **best}, 20, 1, "")
    place = {"loader": "train.py:21", "file": "/job/train.py", "line": 21, "source": source}
    return ScriptTuning((baseline, winner), baseline, winner, MIB, **place, **fields)


@pytest.mark.parametrize(
    ("source", "own", "best"),
    [
        ("DataLoader(rows, 4, num_workers=len(''))", {}, {"num_workers": 2, "prefetch_factor": 4}),
        ("DataLoader(rows, 4, num_workers=2, prefetch_factor=2)", {"num_workers": 2, "prefetch_factor": 2}, {}),
    ],
)
def test_the_edit_is_the_users_own_call_and_runs(source, own, best):
    tuning = tuned(source, own, best)
    assert tuning.edit.endswith(" at train.py:21") and tuning.edit in tuning.verdict
    (step,) = tuning._next_steps("tuning")
    loader = eval(step.code, {"DataLoader": DataLoader, "rows": [1]})
    assert "/job/train.py, line 21" in step.caption and loader.batch_size == 4
    assert {name: getattr(loader, name) for name in tuning.best.settings} == tuning.best.settings


def test_the_edit_for_cheaper_samples_and_for_a_trainer():
    kept = tuned("DataLoader(dataset=rows)", {}, {"cheaper": "keep"}, kept=("x = read()",))
    assert kept._next_steps("tuning")[0].code == "DataLoader(dataset=cheaper_dataset(rows))"
    trainer = tuned("", {}, {"num_workers": 2}, built_by="transformers")
    assert "dataloader_num_workers=2" in trainer._next_steps("tuning")[0].code
    assert ast.parse(dataclasses.replace(trainer, kept=("x",))._next_steps("tuning")[0].code)
