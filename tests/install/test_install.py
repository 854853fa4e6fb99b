"""Installs as a user does, into new environments outside the checkout. `make test-install` runs these."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from playwright.sync_api import expect

from scripts.pages import cells_of
from tests.browser.lab import jupyterlab
from tests.support import ROOT

pytestmark = pytest.mark.timeout(1800)  # each downloads and installs a whole environment
WITHOUT_EXTRAS = """
import importlib.util, subprocess, sys
import h5py, numpy as np
from IPython.core.interactiveshell import InteractiveShell
import dsexplore as dx

assert "site-packages" in dx.__file__ and not any(map(importlib.util.find_spec, ["torch", "s3fs", "hdf5plugin"]))
shell = InteractiveShell.instance()
shell.run_line_magic("load_ext", "dsexplore")
sources = [make("data") for make in (dx.demo.image_shards, dx.demo.saved_dataset, dx.demo.hdf5_file, dx.demo.reviews)]
for source in sources:
    assert shell.run_line_magic("dsexplore", source).page["rows"] and dx.check(source, deep=True).ok
assert shell.run_line_magic("dsexplore", f"play {dx.demo.stem_file(seconds=2)}").song.read().shape[0] == 5
assert "<img" in dx.profile_loader([np.zeros(9)] * 9)._repr_html_()
assert shell.run_cell_magic("dsexplore", "memory", "kept = bytes(9)").peak_bytes
assert dx.tune_writer(lambda: ({"n": n} for n in range(9)), seconds=20).best.ok

tuning = dx.tune(sources[2], seconds=10)
use = "import sys; sys.modules['dsexplore'] = None\\n" + tuning.to_code() + "assert next(read_batches())"
subprocess.run([sys.executable, "-c", use], check=True)

needs = [
    ("torch", lambda: dx.tune(sources[0], batch_size=8)),
    ("torch", lambda: dx.check_trainer(object())),
    ("torch", lambda: dx.check_loader([1, 2])),
    ("s3", lambda: dx.open("s3://bucket/a.tar", storage_options={"endpoint_url": "http://127.0.0.1:9"})),
]
for extra, call in needs:
    try:
        call()
    except dx.MissingDependencyError as error:
        assert f"[{extra}]" in str(error), error
    else:
        raise AssertionError(extra)
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


def try_first_jobs(python, folder):
    """The README's example, and then the commands that run a script and pack a folder."""
    folder.mkdir()
    command = python.with_name("dsexplore")
    run(python, "-c", cells_of(ROOT / "README.md")[0].code + "assert tuning.best.ok", cwd=folder)

    (folder / "train.py").write_text("from torch.utils.data import DataLoader\nlist(DataLoader(range(40), 4))")
    run(command, "run", "-o", "run.json", "--", python, "train.py", cwd=folder)
    run(python, "-c", "import dsexplore as dx; assert list(dx.load('run.json').loaders.batches) == [10]", cwd=folder)

    pictures = run(python, "-c", "import dsexplore as dx; print(dx.demo.image_folder('.', rows=20))", cwd=folder)
    run(command, "pack", pictures.strip(), "out/{split}/%04d.tar", cwd=folder)
    names = [name for shard in folder.glob("out/**/*.tar") for name in run("tar", "-tf", shard).split()]
    assert sum(name.endswith(".jpg") for name in names) == len(list(folder.glob("*/*/*/*.jpg"))) > 0


@pytest.fixture
def clone(tmp_path):
    """The files that Git would track, in a repository of their own."""
    shutil.copytree(ROOT, clone := tmp_path / "clone", ignore=shutil.ignore_patterns(".git", ".venv*", ".*_cache"))
    for words in (["init"], ["add", "."], ["commit", "-m", "Copy"], ["clean", "-fdx"]):
        run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", *words, cwd=clone)
    return clone


@pytest.fixture
def python(tmp_path, monkeypatch):
    """That of a new environment, which is first on the PATH."""
    run(sys.executable, "-m", "venv", tmp_path / "env")
    monkeypatch.setenv("PATH", f"{tmp_path / 'env/bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PIP_COMPILE", "false")  # half of pip's time, for modules of which few are imported
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "env/bin/python"


def test_a_wheel_without_extras_and_then_a_git_url_with_jupyterlab(clone, python, tmp_path):
    run(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, clone)
    (wheel,) = tmp_path.glob("*.whl")
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert shipped == set(run("git", "ls-files", "dsexplore", cwd=clone).splitlines()) > {"dsexplore/py.typed"}

    run(python, "-m", "pip", "install", wheel)
    run(python, "-c", WITHOUT_EXTRAS)
    run(python, "-c", "from scripts.setup_env import TORCH, install_cpu_torch; install_cpu_torch(TORCH)", cwd=clone)
    run(python, "-m", "pip", "install", "torch")  # where there is no CPU build
    try_first_jobs(python, tmp_path / "wheel")
    run(python, "-m", "pip", "uninstall", "--yes", "dsexplore")
    run(python, "-m", "pip", "install", f"dsexplore[lab] @ git+file://localhost{clone}")
    shutil.rmtree(clone)
    try_first_jobs(python, tmp_path / "git")
    assert json.loads(run(python.with_name("dsexplore"), "check", "data/reviews.jsonl", "--json"))["ok"]
    cells = [
        "%load_ext dsexplore\nimport dsexplore as dx\nassert 'site-packages' in dx.__file__",
        "shards = dx.demo.image_shards(shards=1)\n%dsexplore shards",
        "dx.check(dx.demo.reviews(faults=True), deep=True);\n%dsexplore export",
    ]
    with jupyterlab(tmp_path / "work", python) as lab, lab.notebook(cells) as notebook:
        notebook.run_all()
        expect(notebook.page.locator(".dsx-browser .dsx-thumb")).to_have_count(10)
        assert "BAD_ROWS = [" in notebook.sources()[3]


def test_the_steps_of_binder_end_on_the_first_notebook(clone, python, monkeypatch):
    assert (clone / "binder/runtime.txt").read_text().startswith("python-3.")
    run(
        clone / "binder/postBuild",
        cwd=clone,
        env=os.environ | {"JUPYTER_CONFIG_DIR": str(clone / ".state/JUPYTER_CONFIG_DIR")},
    )
    with jupyterlab(clone, python) as lab, lab.start_page() as notebook:
        assert notebook.page.evaluate("jupyterapp.shell.currentWidget.context.path") == "notebooks/01-the-loop.ipynb"
        notebook.run_all()
        assert any("def make_loader" in source for source in notebook.sources())
