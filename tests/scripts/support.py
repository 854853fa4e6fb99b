import os
import socket
import sys
import time
from pathlib import Path

from tests.support import ROOT

JOBS = Path(__file__).parent / "jobs"
CLI = [sys.executable, "-m", "dsexplore", "run"]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0", "MASTER_ADDR": "127.0.0.1"}


def environment(*paths):
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [*paths, ROOT]))}


def name_at(job, mark):
    """The name of the loader on the line with this comment."""
    lines = (JOBS / job).read_text().splitlines()
    return f"{job}:{next(at for at, line in enumerate(lines, 1) if line.endswith(f'# {mark}'))}"


def torchrun():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    place = f"--master-addr 127.0.0.1 --local-addr 127.0.0.1 --master-port {port}"
    return f"{sys.executable} -m torch.distributed.run --nproc-per-node 2 {place}"


def until(condition):
    """The test's own time limit ends a wait that is in vain."""
    while not (value := condition()):
        time.sleep(0.1)
    return value
