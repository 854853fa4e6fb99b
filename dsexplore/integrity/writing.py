"""Tells a file that is still being written from one that was cut."""

import glob
import os
import stat
from collections.abc import Sequence
from contextlib import suppress

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError
from dsexplore.integrity.files import Examined
from dsexplore.storage.files import File

# What a file can look like before its writer has finished.
UNFINISHED = {codes.TRUNCATED, codes.EMPTY_FILE, codes.ZEROED_TAIL, codes.CHANGED, codes.CORRUPT, codes.BAD_LINE}


def excuse_unfinished(examined: Sequence[Examined], listed: Sequence[File]) -> None:
    """Replace the damage of each file that is being written. `listed` has the files as they were before the check."""
    suspects = [pair for pair in zip(examined, listed, strict=True) if _looks_unfinished(pair[0])]
    writers = _writers({os.path.realpath(before.path) for _, before in suspects if before.is_local})
    for each, before in suspects:
        now = before.again() if before.is_local else each.file
        if writer := writers.get(os.path.realpath(before.path)):
            sign = f"process {writer} has it open for writing"
        elif (now.size_bytes or 0) > (before.size_bytes or 0):
            sign = "it grew during the check"
        else:
            continue
        fix = "Check it again when its writer has closed it."
        each.damage = DamagedFileError(before.path, f"is not finished: {sign}", fix, codes.STILL_WRITTEN)


def _looks_unfinished(examined: Examined) -> bool:
    return examined.damage.code in UNFINISHED if examined.damage else examined.found.unfinished


def _writers(paths: set[str]) -> dict[str, str]:
    """A process that writes each, of those that Linux shows to this user. psutil would stat all their files too."""
    writers = {}
    for link in glob.iglob("/proc/[0-9]*/fd/*") if paths else ():
        with suppress(OSError):  # it was closed meanwhile
            path = os.readlink(link)
            if path in paths and os.lstat(link).st_mode & stat.S_IWUSR:
                writers[path] = link.split("/")[2]
    return writers
