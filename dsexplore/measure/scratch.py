"""A recorder's scratch folder: a full disk must not harm the block, and a killed kernel must leave nothing."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dsexplore.base.errors import DsexploreError

SPARE_FOLDER = "/dev/shm"
# It imports nothing of ours, so it starts in milliseconds. Forks of the kernel hold its input open, hence the polling.
SWEEPER = """
import os, shutil, sys, threading
reader = threading.Thread(target=os.read, args=(0, 1), daemon=True)
reader.start()
while reader.is_alive() and (os.name != "posix" or os.getppid() == int(sys.argv[1])):
    reader.join(0.2)
shutil.rmtree(sys.argv[2], ignore_errors=True)
"""


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A new folder, which is removed at the end."""
    try:
        folder = tempfile.mkdtemp(prefix="dsx-")
    except OSError as error:
        try:
            folder = tempfile.mkdtemp(prefix="dsx-", dir=SPARE_FOLDER)
        except OSError:
            problem = f"The profile needs a temporary folder, and none could be made: {error}."
            raise DsexploreError(f"{problem} Free some space there, or set TMPDIR to another folder.") from None
    try:
        yield Path(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def swept_after_a_kill(folder: Path) -> Iterator[None]:
    """Meanwhile, a small process waits to remove the folder if this one dies."""
    sweeper = subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", SWEEPER, str(os.getpid()), str(folder)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=os.name == "posix",  # out of reach of what ends the kernel's group
    )
    with sweeper:
        try:
            yield
        finally:
            sweeper.kill()
