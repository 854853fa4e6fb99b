"""The command line, when what reads its output has left, as `| head` does."""

import os
import subprocess
import sys

import pytest

from tests.support import slow


@slow
@pytest.mark.parametrize(("lines", "status"), [('{"a": 1}\n', 0), ('{"a": 1}\n{"a": \n{"a": 3}\n', 1)])
def test_the_status_stays_that_of_the_check(tmp_path, lines, status):
    (tmp_path / "rows.jsonl").write_text(lines)
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "dsexplore", "check", tmp_path / "rows.jsonl"]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert (done.returncode, done.stderr) == (status, "")
