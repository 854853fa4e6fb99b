"""Each suggested cell of each kind of result runs as it is shown, on the user's own objects."""

import ast
import re

import pytest

from tests.support import ROOT, slow

pytestmark = slow
LOADER = """
    import torch
    def pack(rows):
        return torch.tensor(rows)
    def train_step(batch):
        pass
    train_dl = torch.utils.data.DataLoader(list(range(64)), 4, collate_fn=pack)
    from tests.advice.tunings import tuned
"""
TRAINER = "from tests.trainer import trainers as t\nfit = t.trainer({})"
H5 = "import h5py, numpy\nwith h5py.File('a.h5', 'w') as file: file['x'] = numpy.arange(99)\n"
BAD_ROW = "open('a.csv', 'w').write('name,score\\na,inf\\nb,1.5\\n')"
# For each: the cell that comes first, the one that shows the result, and how its last suggestion starts.
RESULTS = {
    "whole files": ("open('a.csv', 'w').write('a,b\\n1,2\\n')", "dx.check('a.csv')", "dx.explore('a.csv')"),
    "a list with no name": (
        "open('a.csv', 'w').write('a,b\\n1,2\\n'); import pathlib",
        "dx.check(list(pathlib.Path().glob('*.csv')))",
        "dx.explore(['a.csv'])",
    ),
    "a bad row": (BAD_ROW, "dx.check('a.csv', deep=True)", "%dsexplore export Out["),
    "a named report": (BAD_ROW, "mine = dx.check('a.csv', deep=True); mine", "%dsexplore export mine"),
    "a saved folder": (
        "from datasets import Dataset; Dataset.from_dict({'n': [1]}).save_to_disk('saved')",
        "dx.check('saved')",
        "import datasets",
    ),
    "a loader": (LOADER, "dx.check(train_dl)", "dx.profile_loader(train_dl)"),
    "a profile": (LOADER, "dx.profile_loader(train_dl, step=train_step)", "dx.tune(train_dl, step=train_step)"),
    "a profile of a loader with no name": (
        LOADER,
        "dx.profile_loader(torch.utils.data.DataLoader(range(9)))",
        "dx.tune(Out[",
    ),
    "a tuning that keeps": (LOADER, "tuned(train_dl, gain=1)", "dx.profile_loader(train_dl)"),
    "memory": (LOADER, "%%dsexplore memory mine\nlist(train_dl)", "mine.samples"),
    "h5py": (H5, "%%dsexplore h5 mine\nwith h5py.File('a.h5') as file: file['x'][:9]", "dx.tune(mine)"),
    "a sound Trainer": (TRAINER.format("t.gpt2(), t.tokenised(), t.causal()"), "dx.check(fit)", "fit.train()"),
    "a Trainer to edit": (TRAINER.format("t.bert(), t.MOODS, t.padding()"), "dx.check(fit)", "dx.check(fit)"),
    "a Trainer with fixes": (TRAINER.format("t.bert(), t.classes()"), "dx.check(fit)", "%dsexplore export Out["),
}


@pytest.mark.parametrize("kind", RESULTS)
def test_every_suggested_cell_runs(notebook, kind):
    setup, showing, last = RESULTS[kind]
    notebook.run(setup)
    notebook.run(showing)
    cells = notebook.suggested()
    assert cells[-1].startswith(last)
    notebook.run("for _ in range(2): pass")
    for cell in cells:
        notebook.follow(cell)


def test_an_exported_loader_shows_its_own_call(notebook):
    notebook.run(LOADER)
    before = [batch.tolist() for batch in notebook["train_dl"]]
    notebook.run("tuned(train_dl)")
    edit, for_a_trainer, export = notebook.suggested()
    assert notebook.run(f"torch.utils.data.DataLoader([], {edit})").num_workers == 1
    assert notebook.run(for_a_trainer.replace("TrainingArguments(...,", "dict("))["dataloader_num_workers"] == 1
    call = notebook.follow(export).rpartition("# Then: ")[2]
    assert call == "train_dl = make_loader(train_dl.dataset, collate_fn=pack)"
    notebook.run(call)
    assert notebook["train_dl"].num_workers == 1
    notebook.run(call.replace("pack", "pack, num_workers=0"))
    assert [batch.tolist() for batch in notebook["train_dl"]] == before


def test_an_earlier_report_exports_its_own_code(notebook):
    notebook.run(BAD_ROW)
    first = notebook.run("dx.check('a.csv', deep=True)")
    export = notebook.suggested()[-1]
    notebook.run("open('b.csv', 'w').write('a,b\\n1,2\\n'); dx.check('b.csv')")
    assert notebook.follow(export) == first.to_code().rstrip() and notebook["BAD_ROWS"] == [0]


@pytest.mark.parametrize("export", ["%dsexplore export", "%dsexplore export mine"])
def test_the_trial_that_is_picked_in_the_panel_is_exported(notebook, export):
    notebook.run(LOADER)
    notebook.run("mine = tuned(train_dl); panel = dx.explore(mine); tuned(train_dl, gain=1); panel.trial = 0")
    assert notebook.follow(export) == notebook["mine"].to_code(0).rstrip() and notebook["_NUM_WORKERS"] == 0
    notebook.run("panel.trial = None")
    assert notebook.follow(export) == notebook["mine"].to_code().rstrip() and notebook["_NUM_WORKERS"] == 1


def test_a_result_that_nothing_holds_asks_for_a_variable(notebook):
    notebook.run(BAD_ROW)
    asked = "keep this result in a variable named report"
    assert asked in notebook.run("str(dx.check('a.csv', deep=True))")
    notebook.run("dx.explore(dx.check('a.csv', deep=True))")
    assert "Out[" not in notebook.shown
    assert asked not in notebook.run("mine = dx.check('a.csv', deep=True); str(mine)")


def test_no_message_passes_a_name_of_ours_to_a_call():
    guessed = re.compile(r"dx\.\w+\((loader|dataset|trainer|profile|tuning|report|_)[,)]")
    for path in (ROOT / "dsexplore").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
        assert not [text for text in texts if isinstance(text, str) and guessed.search(text)], path
