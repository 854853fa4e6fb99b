"""Programs that samples start are named, and their CPU time counts."""

import dataclasses
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import dsexplore as dx
from dsexplore.loader.profiling import profiler, stacks
from dsexplore.loader.profiling.causes import program_findings
from dsexplore.loader.profiling.programs import program_of
from tests.loader.test_profile_record import IDLE, record
from tests.support import linux_only, slow, stack

BUSY = dataclasses.replace(IDLE, wait_seconds=1, batch_seconds=1, program_cpu_seconds=3.6)
WORK_SECONDS = 0.05


class Starting(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        work = f"import time\nwhile time.process_time() < {WORK_SECONDS}: pass"
        subprocess.run([sys.executable, "-S", "-c", work], check=True)
        os.system("KEY=hidden true")
        return index


@slow
@stack
@linux_only
@pytest.mark.parametrize("workers", [0, 1])
def test_programs_are_counted_where_the_samples_are_made(monkeypatch, workers):
    seen = []
    monkeypatch.setattr(profiler, "program_findings", lambda *figures: seen.extend(figures) or ())
    monkeypatch.setattr(dx.LoaderProfile, "is_hidden_by_step", False)
    before = subprocess.Popen.__init__, os.system
    loader = torch.utils.data.DataLoader(Starting(), num_workers=workers)
    dx.profile_loader(loader, step=lambda _: subprocess.run(["echo"], check=True))
    usage, _, names, starts, batches = seen
    assert (names, starts, batches) == ([Path(sys.executable).name, "true"], 8, 4)
    assert workers or usage.program_cpu_seconds > WORK_SECONDS / 2  # a worker may be ahead at the first reading
    assert (subprocess.Popen.__init__, os.system) == before


def test_only_costly_programs_of_each_batch_are_a_finding():
    (found,) = program_findings(BUSY, 4, ["ffprobe", "ffmpeg"], starts=70, batches=10)
    assert found.code == "process-per-sample"
    assert "ffprobe, ffmpeg, 70 times" in found.message
    assert "tune_stems" in found.fix
    assert not list(program_findings(BUSY, 4, ["s3cmd"], starts=4, batches=10))
    assert not list(program_findings(dataclasses.replace(BUSY, program_cpu_seconds=0.01), 4, ["cat"], 70, 10))


def test_workers_whose_programs_fill_the_cores_are_not_idle():
    assert record(1, 0.01, usage=BUSY, workers=4).more_workers_help is False
    assert record(1, 0.01, usage=dataclasses.replace(BUSY, program_cpu_seconds=0), workers=4).more_workers_help


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["/opt/my tools/ffmpeg", "-i", "a"], "ffmpeg"),
        ("TOKEN='a b' /usr/bin/sox a.wav - | head", "sox"),
        (['"/opt/my tools/convert" a.png'], "convert"),
        (Path("/bin/true"), "true"),
    ],
)
def test_only_the_name_of_a_program_is_kept(command, name):
    assert program_of(command) == name


def test_waiting_for_a_program_is_not_reading():
    def call(name, file):
        return stacks.Call(stacks.Function(name, file, 1), 1)

    own = call("__getitem__", "/home/me/train.py")
    poll = call("poll", stacks.BUILT_IN)
    assert stacks.stage([own, call("communicate", subprocess.__file__), poll]) == stacks.PROGRAMS
    assert stacks.stage([own, poll]) == stacks.READING
