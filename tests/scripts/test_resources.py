"""What a script uses up is counted from outside, against the script's own limit."""

import subprocess
import sys

import pytest

from dsexplore.loader.running_out import ResourceLog, growth_findings
from tests.support import linux_only

JOB = """
import os, resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (500, 500))
for _ in sys.stdin:
    descriptor = os.open(os.devnull, os.O_RDONLY)
    if sys.argv[1] == "closes":
        os.close(descriptor)
    print(flush=True)
"""


@linux_only
@pytest.mark.parametrize(("habit", "count"), [("keeps", 1), ("closes", 0)])
def test_the_open_files_of_another_process(habit, count):
    command = [sys.executable, "-c", JOB, habit]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as job:
        log = ResourceLog(0, job.pid)
        for batch in range(60):
            job.stdin.write(b"\n")
            job.stdout.readline()
            if log.is_due(batch, 0, is_last=False):
                log.look(batch, 0, [], 0)
    found = [each.message for each in growth_findings(log.uses(), None) if each.code == "open-files-growth"]
    assert ["the limit of 500 (ulimit -n) is hit at about batch 496" in message for message in found] == [True] * count
