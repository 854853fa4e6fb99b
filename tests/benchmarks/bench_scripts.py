import os
import statistics
import subprocess
import sys

import dsexplore as dx
from tests.benchmarks.harness import ms, report
from tests.scripts.support import LOOPBACK, torchrun

STEPS = int(os.environ.get("BENCH_STEPS", 250))
REPEATS = 3
SCRIPT = """
import os, pathlib, sys, time
import torch
from torch.utils.data import DataLoader

steps, workers = int(sys.argv[1]), int(sys.argv[2])
wait_seconds = float(sys.argv[3 + int(os.environ.get("RANK", 0))])


class Pictures:
    def __len__(self):
        return 8 * steps

    def __getitem__(self, index):
        if wait_seconds and not index % 8:
            time.sleep(wait_seconds)
        return torch.zeros(3, 32, 32), index


if __name__ == "__main__":
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
    loader = DataLoader(Pictures(), batch_size=8, num_workers=workers)
    began = time.perf_counter()
    for batch in loader:
        time.sleep(0.02)
    pathlib.Path(__file__).with_suffix(".txt").write_text(str(time.perf_counter() - began))
"""


def bench_script_overhead(folder):
    """The script times its own loop, with the start of its workers. The record is written meanwhile."""
    script = folder / "train.py"
    script.write_text(SCRIPT)

    def loop_seconds(words):
        subprocess.run(words, check=True, capture_output=True)
        return float(script.with_suffix(".txt").read_text())

    for workers in (0, 2):
        plain = [sys.executable, script, str(STEPS), str(workers), "0"]
        followed = [sys.executable, "-m", "dsexplore", "run", "-o", folder / "run.json", "--", *plain]
        rounds = [(loop_seconds(followed), loop_seconds(plain)) for _ in range(REPEATS)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        assert dx.load(folder / "run.json").loaders["batches"].item() == STEPS
        name = f"a loop of 20 ms steps under dsexplore run, {workers} workers"
        report(name, ours / theirs, most=1.02, detail=ms(ours / STEPS, theirs / STEPS))


def bench_script_waits(folder):
    script = folder / "train.py"
    script.write_text(SCRIPT)
    variables = " ".join(f"{name}={value}" for name, value in LOOPBACK.items())
    run = dx.profile_script(f"{variables} {torchrun()} {script} {STEPS // 2} 0 0.02 0.06")
    assert run.slowest_rank == 1
    for known, read in zip((50, 75), 100 * run.loaders["wait_share"], strict=True):
        report(f"a known wait of {known}%, points off", abs(read - known), most=5, detail=f"read {read:.1f}%")
