import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
import types

import h5py
import numpy as np
import psutil
import pytest

import dsexplore as dx
from dsexplore.base.errors import NotCheckedError
from dsexplore.measure import child
from dsexplore.measure.runner import Runner, trial_module
from tests.support import MIB, linux_only, slow, stack


def descendants():
    return {each.pid for each in psutil.Process().children(recursive=True)}


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def act(payload, what):
    helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(99)"])
    with open(payload["pids"], "a") as file:
        print(os.getpid(), helper.pid, file=file)
    time.sleep(0.1)
    return eval(what, {**globals(), "signal": signal, "module": trial_module()})


@slow
@stack
def test_every_ending_is_an_outcome_and_leaves_no_process(system, tmp_path):
    endings = [
        ("1 / 0", "failed", "ZeroDivisionError"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "failed", "killed by SIGKILL"),
        ("os._exit(3)", "failed", "exited with status 3"),
        ("sum(range(10**12))", "timed out", "hung"),
        ("[b'x' * 2**24 for _ in range(200)], time.sleep(99)", "over budget", "budget of 600 MiB"),
        ("module.ANSWER", "ok", ""),
    ]
    before = descendants()
    with Runner({"pids": tmp_path / "pids"}) as runner:
        for what, status, reason in endings:
            seconds = 1 if status == "timed out" else 60
            outcome = runner.run(act, code="ANSWER = 42", seconds=seconds, budget_bytes=600 * MIB, what=what)
            assert outcome.status == status and reason in outcome.reason and outcome.peak_bytes < 1000 * MIB
            assert not any(alive(int(pid)) for pid in (tmp_path / "pids").read_text().split())
    assert outcome.value == 42 and descendants() <= before and not runner.scratch.exists()


@slow
@linux_only
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_an_interrupt_or_the_kernel(system, tmp_path, ending):
    code = """
        import sys, time, pathlib, torch, dsexplore as dx
        mark = pathlib.Path(sys.argv[1])
        class Stuck:
            def __len__(self): return 100
            def __getitem__(self, index): mark.touch(); time.sleep(99)
        print(dx.tune(torch.utils.data.DataLoader(Stuck(), num_workers=2)).trials["status"].tolist())"""
    (tmp_path / "tmp").mkdir()
    command = [sys.executable, "-c", textwrap.dedent(code), str(tmp_path / "mark")]
    environment = {**os.environ, "TMPDIR": str(tmp_path / "tmp")}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as kernel:
        while not (tmp_path / "mark").exists():
            assert kernel.poll() is None
            time.sleep(0.05)
        children = [each.pid for each in psutil.Process(kernel.pid).children(recursive=True)]
        kernel.send_signal(ending)
        assert kernel.communicate(timeout=60)[0].strip() == ("['interrupted']" if ending == signal.SIGINT else "")
    deadline = time.monotonic() + 60
    while any(map(alive, children)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert len(children) >= 3 and not any(map(alive, children)) and not list((tmp_path / "tmp").glob("dsx-*"))


@slow
def test_open_arrays_travel_by_name(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = [1, 2, 3]
    np.save(tmp_path / "a.npy", np.arange(MIB))
    with h5py.File(tmp_path / "a.h5") as file:
        payload = {"h5": file["x"], "mapped": np.load(tmp_path / "a.npy", mmap_mode="r+")}
        with Runner(payload) as runner:
            assert (runner.scratch / "payload").stat().st_size < 2000
            outcome = runner.run(lambda p: int(p["h5"][2] + p["mapped"][9]), seconds=60, budget_bytes=2**30)
    assert outcome.value == 12


def test_what_cannot_travel_is_named():
    with (
        pytest.raises(dx.OptionError, match=r"The dataset cannot be sent.*generator"),
        Runner({"dataset": (each for each in "ab")}),
    ):
        pass


def test_a_name_that_torch_has_dropped_is_not_the_datasets_fault(monkeypatch):
    class TypedStorage:
        pass

    monkeypatch.setitem(sys.modules, "torch.storage", types.SimpleNamespace(TypedStorage=TypedStorage))
    with pytest.raises(NotCheckedError, match="_untyped_storage"), Runner({"dataset": TypedStorage()}):
        pass


def note_and_die(payload):
    child.note("begun")
    worker = multiprocessing.Process(target=child.note, args=("in a worker",))
    worker.start()
    worker.join()
    os._exit(3)


@slow
@stack
def test_the_last_note_of_a_run_or_its_workers_outlives_it():
    with Runner({}) as runner:
        outcome = runner.run(note_and_die, seconds=200, budget_bytes=2**31)
    assert (outcome.status, outcome.exit_status, outcome.note) == ("failed", 3, "in a worker")


@slow
@stack
def test_a_copy_has_what_a_fork_would_and_is_no_larger(tmp_path):
    import torch

    (tmp_path / "bytes").write_bytes(bytes(range(256)) * 4096)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = [1, 2, 3]
    whole = np.memmap(tmp_path / "bytes", "u1", "r", shape=(4096, 256))

    def look(payload):
        payload["views"][0][0] = 7
        cache = payload["h5"].file.id.get_access_plist().get_cache()[2]
        assert payload["h5"].file.driver == "core"
        with payload["lock"]:
            return payload["file"].read(1), payload["view"][0].tolist(), int(payload["base"][0, 0]), cache

    options = {"rdcc_nbytes": 2**26, "driver": "core"}
    with open(tmp_path / "bytes", "rb") as handle, h5py.File(tmp_path / "a.h5", **options) as file:
        handle.seek(5)
        base = torch.zeros(200, 256)
        payload = {"file": handle, "lock": threading.Lock(), "h5": file["x"], "base": base, "views": list(base)}
        with Runner({**payload, "view": np.asarray(whole)[1:, 9:3:-2]}) as runner:
            assert (runner.scratch / "payload").stat().st_size < 1.2 * base.nbytes
            assert runner.run(look, seconds=60, budget_bytes=2**30).value == (b"\x05", [9, 7, 5], 7, 2**26)
