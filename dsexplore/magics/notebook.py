"""Whether the notebook holds some exported code already, so that Run All adds no second cell.

A kernel cannot see its notebook. It can read the saved file, and JupyterLab tells it which cells were deleted. What was
exported since the last save is noted beside the kernel's connection file, which outlasts a restart.
"""

import hashlib
import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from dsexplore.base.usercode import cell_request

NOTES_SUFFIX = ".dsexplore"


class Notebook:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._deleted_at: dict[str, float] = {}  # by the id of the cell
        self._exported_at: dict[str, float] = {}  # by `_mark`
        self._notes = _notes_file(shell)
        with suppress(OSError, ValueError):
            self._exported_at = json.loads(self._notes.read_text(encoding="utf-8")) if self._notes else {}
        self.note_deletions()

    def note_deletions(self, *_: object) -> None:
        """Call it before each cell, as only the first run after a deletion hears of it."""
        for cell in cell_request(self._shell).get("deletedCells", ()):
            self._deleted_at.setdefault(cell, time.time())

    def holds(self, code: str) -> bool:
        """As far as can be told."""
        if "cellId" not in cell_request(self._shell):
            return False
        saved, saved_at = self._saved()
        exported_at = self._exported_at.get(self._mark(code), 0)
        if exported_at > saved_at:  # so a deleted cell that was never saved may be the exported one
            return not any(at > exported_at and cell not in saved for cell, at in self._deleted_at.items())
        return any(_bare(source) == _bare(code) for cell, source in saved.items() if cell not in self._deleted_at)

    def note_export(self, code: str) -> None:
        self._exported_at[self._mark(code)] = time.time()
        if self._notes:
            with suppress(OSError):
                self._notes.write_text(json.dumps(self._exported_at), encoding="utf-8")

    def _mark(self, code: str) -> str:
        return hashlib.sha256(repr((cell_request(self._shell).get("cellId"), _bare(code))).encode()).hexdigest()

    def _saved(self) -> tuple[dict[str, str], float]:
        """The code cells of the notebook's file by their ids, and when it was written."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            path = Path(os.environ["JPY_SESSION_NAME"])
            cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
            sources = {cell["id"]: "".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"}
            if cell_request(self._shell)["cellId"] in sources:  # else it is older than this cell, or another notebook
                return sources, path.stat().st_mtime
        return {}, 0


def _notes_file(shell: Any) -> Path | None:
    application = getattr(getattr(shell, "kernel", None), "parent", None)
    connection = getattr(application, "abs_connection_file", None)
    return Path(connection).with_suffix(NOTES_SUFFIX) if connection else None


def _bare(code: str) -> list[str]:
    """Without the comments, whose figures differ from run to run. Code that is only comments keeps them."""
    lines = code.strip().splitlines()
    return [line for line in lines if line and not line.startswith("#")] or lines
