"""Waits for a process to import torch. Every Python under the command imports this, so it needs only Python's own."""

import importlib.machinery
import importlib.util
import os
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from dsexplore.measure.patches import Patches

FOLDER_VARIABLE = "DSEXPLORE_SCRIPT"  # this and the next are also spelled out in boot/sitecustomize.py
PSUTIL_VARIABLE = "DSEXPLORE_PSUTIL"  # the folder in which the Python that runs dsexplore has it
FAILURE_FILE = "failure"
WISH_FILE = "wish"  # a folder that has it is for tuning
BOOT = str(Path(__file__).parents[1] / "boot")


def install() -> None:
    folder = Path(os.environ[FOLDER_VARIABLE])
    patches = Patches()

    def follow(_torch: ModuleType) -> None:
        try:
            _lend_psutil()
            from dsexplore.scripts.inside.following import follow_loaders

            follow_loaders(folder, patches)
        except Exception as error:
            patches.undo()
            note_failure(folder, error)

    patches.when_imported("torch", follow)


def _lend_psutil() -> None:
    """torch does not bring it, so many an environment for training has none. One build serves every Python 3."""
    if importlib.util.find_spec("psutil"):
        return
    spec = importlib.machinery.PathFinder.find_spec("psutil", [os.environ[PSUTIL_VARIABLE]])
    assert spec and spec.loader
    sys.modules["psutil"] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules["psutil"])
    except Exception:
        del sys.modules["psutil"]
        raise


def note_failure(folder: Path, error: Exception) -> None:
    """Of dsexplore itself. The script goes on as if it were not followed."""
    with suppress(OSError):
        (folder / FAILURE_FILE).write_text(f"{sys.executable}: {error!r}", encoding="utf-8", errors="replace")


def reaches_children() -> bool:
    """Whether a Python that this process starts now will have dsexplore too."""
    return FOLDER_VARIABLE in os.environ and BOOT in os.environ.get("PYTHONPATH", "").split(os.pathsep)
