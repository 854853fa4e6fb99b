"""A cell that is profiled, and a cell that is interrupted."""

import json
import os

import pytest
from IPython.utils.capture import capture_output

from tests.support import codes, slow


def shown(shell, cell):
    with capture_output() as captured:
        done = shell.run_cell(cell, store_history=True)
    return done, [output.data["text/plain"] for output in captured.outputs]


@slow
@pytest.mark.parametrize(
    ("body", "values"),
    [
        ("x = 6\nx * 7", ["42"]),
        ("x = 6\nx * 7;  # quiet", []),
        ("import asyncio\nx = await asyncio.sleep(0, 6)\nawait asyncio.sleep(0, x * 7)", ["42"]),
    ],
)
def test_the_last_expression_shows_above_the_profile(shell, body, values):
    done, outputs = shown(shell, f"%%dsexplore memory --limit 1000GiB mine\n{body}")
    assert done.success and shell.user_ns["x"] == 6
    assert outputs == values and shell.user_ns["mine"].peak_bytes


@slow
def test_the_limit_ends_a_block_that_awaits_and_spares_the_event_loop(shell):
    # The recorder is told to stop from the loop itself, so the block is waiting at that moment.
    body = "import asyncio\nasyncio.get_running_loop().call_soon(mine._stop)\nawait asyncio.Event().wait()"
    done, _ = shown(shell, f"%%dsexplore memory mine --limit 1000GiB\n{body}")
    assert done.success and "memory-limit" in codes(shell.user_ns["mine"])


@slow
def test_the_cell_that_is_suggested_after_an_error_runs(shell):
    shell.display_formatter.active_types = ["text/plain", "text/html"]
    with capture_output() as captured:
        assert isinstance(shell.run_cell("%%dsexplore memory\n1 / 0").error_in_exec, ZeroDivisionError)
    suggested = str(shell.user_ns["memory_profile"]).splitlines()[-1]
    assert suggested.partition("(")[0] in captured.outputs[0].data["text/html"]
    assert "memory_bytes" in shell.run_cell(suggested).result


STOPPED = {
    "block": "with dx.profile_memory() as result:\n    raise KeyboardInterrupt",
    "wrapped": "with dx.profile_memory() as result:\n    raise OSError from KeyboardInterrupt()",
    "profile": "result = dx.profile_loader(loader, step=stop)",
    "tuning": "dsexplore.search.trials.TrialRunner._explore = stop\nresult = dx.tune(loader)",
}


@slow
@pytest.mark.parametrize("kind", STOPPED)
def test_an_interrupt_keeps_the_result_and_fails_the_cell(shell, monkeypatch, capsys, kind):
    from dsexplore.search.trials import TrialRunner

    monkeypatch.setattr(TrialRunner, "_explore", TrialRunner._explore)
    setup = "import dsexplore, torch, dsexplore as dx\nloader = torch.utils.data.DataLoader(range(9))\n"
    shell.run_cell(setup + "def stop(*_): raise KeyboardInterrupt").raise_error()
    done = shell.run_cell(STOPPED[kind] + "\nresult")
    assert isinstance(done.error_in_exec, KeyboardInterrupt) and "interrupted" in codes(done.result)
    assert capsys.readouterr().out.count("the cells after it were not run") == 1
    assert shell.run_cell("result").success


@pytest.mark.filterwarnings("ignore:Interrupted")
@pytest.mark.parametrize("call", ["where('n > 1')", "summary(rows=None)"])
def test_a_query_that_is_interrupted_fails_the_cell(shell, monkeypatch, call):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("dsexplore.data.views.view._watched", stop)
    monkeypatch.setattr("dsexplore.data.summary._add_shard", stop)
    done = shell.run_cell(f"import dsexplore as dx\ndx.open([{{'n': 1}}, {{'n': 2}}]).{call}")
    assert isinstance(done.error_in_exec, KeyboardInterrupt) and done.result is not None


def test_export_goes_by_the_saved_notebook(shell, tmp_path, monkeypatch):
    def adds_a_cell(saved, deleted=()):
        cells = [{"id": name, "cell_type": "code", "source": [text]} for name, text in {"own": "", **saved}.items()]
        path.write_text(json.dumps({"cells": cells}))
        os.utime(path, (2**32, 2**32))  # saved after any export
        shell.parent_header = {"metadata": {"cellId": "own", "deletedCells": list(deleted)}}
        shell.rl_next_input = None
        shell.run_cell("%dsexplore export result").raise_error()
        return shell.rl_next_input is not None

    path = tmp_path / "a.ipynb"
    monkeypatch.setenv("JPY_SESSION_NAME", str(path))
    shell.run_cell("class result:\n    def to_code(): return '# 2.1 times as fast\\nN = 2'")
    assert not adds_a_cell({"code": "# 1.9 times as fast\nN = 2"})
    assert adds_a_cell({"code": "N = 4"})
    assert adds_a_cell({})
    assert adds_a_cell({"code": "N = 2"}, deleted=["code"])
