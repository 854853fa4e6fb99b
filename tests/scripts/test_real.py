"""Real jobs. Each assertion is on what they did, and none on how long that took."""

import contextlib
import io
import os
import signal
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch

import dsexplore as dx
from dsexplore.scripts import profiler
from dsexplore.scripts.watch import Watch
from tests.scripts.jobs import ranks
from tests.scripts.support import CLI, JOBS, LOOPBACK, environment, name_at, torchrun, until
from tests.support import codes, finding, linux_only, slow, stack

pytestmark = [slow, linux_only]
SECRET = "s3cr3t-Tok3n-9f8e7d6c"


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    """torchrun under a shell script. Its time is up once both ranks have had two epochs."""
    folder = tmp_path_factory.mktemp("ranks")
    (folder / "job.sh").write_text(f"{torchrun()} {JOBS / 'ranks.py'}\ntouch went-on\n")
    output = io.StringIO()
    clock = Watch.seconds.fget
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        patch.chdir(folder)
        for name, value in LOOPBACK.items():
            patch.setenv(name, value)
        patch.setattr(profiler, "EXIT_SECONDS", 100)
        late = property(lambda watch: clock(watch) + 1000 * (len(list(folder.glob("ready-*"))) == 2))
        patch.setattr(Watch, "seconds", late)
        run = dx.profile_script("job.sh", seconds=1000, output="records")
    return run, folder, output.getvalue()


def test_torchrun_is_followed_and_stopped_cleanly(stopped):
    run, folder, output = stopped
    name = name_at("ranks.py", "built")
    rows = run.loaders
    expected = [(name, 0, 1), (f"{name}#2", 0, 0), (name, 1, 1), (f"{name}#2", 1, 0)]
    assert list(zip(rows["name"], rows["rank"], rows["num_workers"], strict=True)) == expected
    assert set(rows["batch_size"]) == {4} and set(rows["sampler"]) == {"DistributedSampler"}
    assert (rows["batches"] >= 40).all() and rows["wait_share"].between(0, 1).all()
    assert list(run.ranks["rank"]) == [0, 1] and run.slowest_rank in (0, 1)
    assert len(run.epochs[run.epochs["epoch"] < 2]) == 8
    assert {0, 1} <= set(run.memory["rank"]) and set(run.worker_memory["loader"]) <= {name}
    assert ("blur", "transforms[0]") in set(zip(run.steps["step"], run.steps["where"], strict=True))
    assert "not-checked" not in codes(run)

    assert (run.ending, run.exit_status) == ("stopped", None)
    assert {path.name for path in folder.glob("cleaned-*")} == {"cleaned-0", "cleaned-1"}
    assert not (folder / "went-on").exists()
    assert dx.load(folder / "records").to_dict() == run.to_dict()

    with torch.random.fork_rng():  # the same batches as without dsexplore, draws included
        torch.manual_seed(0)
        train = ranks.make_loader(160, 1, num_workers=1, multiprocessing_context="fork")
        for epoch in range(2):
            sums = [[*loader][-1].sum() for loader in (train, ranks.make_loader(160, 1))]
            assert f"rank 1 epoch {epoch} {sums[0]:.6f} {sums[1]:.6f}" in output


def test_a_job_that_is_killed_with_dsexplore_leaves_its_record(here):
    file = here / "run.json"
    words = [*CLI, "-o", file, "--", sys.executable, JOBS / "stuck.py", "--api-key", SECRET]
    with subprocess.Popen(words, env=environment(), stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            assert process.stdout.readline() == b"False\n", "pandas is not to be imported into a script"
            until(lambda: file.exists() and 10 in list(dx.load(file).loaders["batches"]))
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    run = dx.load(file)
    splits, background, faulty, last = (
        name_at("stuck.py", mark) for mark in ("splits", "background", "faulty", "last")
    )
    batches = dict(zip(run.loaders["name"], run.loaders["batches"], strict=True))
    assert batches == {splits: 6, f"{splits}#2": 4, background: 3, faulty: 2, last: 10}
    assert run.verdict.startswith("The record ends before the job did.")
    assert f"10 batches from {last}, and last held" in finding(run, "record-incomplete").message
    assert run.ranks["last_bytes"].item() > 0
    assert "at batch 2: ValueError: the server refused …" in finding(run, "loader-error").message
    assert finding(run, "not-checked").path == background
    assert run.loaders.set_index("name")["wait_share"].isna()[background]
    assert SECRET not in file.read_text()


@stack
def test_a_trainer(here):
    run = dx.profile_script([sys.executable, JOBS / "with_trainer.py"])
    name = name_at("with_trainer.py", "built")
    columns = ["name", "batch_size", "epochs", "batches", "built_by"]
    assert run.loaders[columns].to_numpy().tolist() == [
        [name, 4, 3, 12, "transformers"],
        [f"{name}#2", 8, 3, 6, "transformers"],
    ]
    assert run.exit_status == 0 and "not-checked" not in codes(run)


@stack
@pytest.mark.skipif(not (find_spec("lightning") and find_spec("torchdata")), reason="needs Lightning and torchdata")
def test_lightning_starts_its_own_second_rank_and_builds_the_loaders_anew(here):
    variables = [f"{name}={value}" for name, value in LOOPBACK.items()]
    run = dx.profile_script([*variables, sys.executable, JOBS / "with_lightning.py"])
    train, valid = (name_at("with_lightning.py", mark) for mark in ("train", "valid"))
    rows = run.loaders[["name", "rank", "batches"]].to_numpy().tolist()
    assert rows == [[valid, 0, 8], [train, 0, 8], [valid, 1, 8], [train, 1, 8]]
    assert run.exit_status == 0 and "not-checked" not in codes(run)
    assert set(run.loaders["sampler"]) == {"DistributedSampler"}


def test_a_script_is_tuned_at_its_loader_and_goes_no_further(here):
    name = name_at("tunable.py", "second")
    tuning = dx.tune_script([JOBS / "tunable.py"], loader=name, workers=[0], seconds=200)
    assert tuning.baseline.ok and tuning.baseline.settings["num_workers"] == 0
    assert (tuning.loader, tuning.file) == (name, str(JOBS / "tunable.py"))
    assert tuning.call == "make_loader(rows, collate_fn=list)"
    assert not list(here.iterdir())
    assert dx.load(tuning.save("tuning.json")).to_dict() == tuning.to_dict()
