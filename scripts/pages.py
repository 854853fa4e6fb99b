"""Reads a page of the manual as a notebook, so that its cells can be tested and its pictures made."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|bash)\n(.*?)^```\n(?:\n!\[[^\n]*\]\((\S+)\))?", re.DOTALL | re.MULTILINE)


class Cell(NamedTuple):
    code: str
    picture: Path | None  # the one that stands right below the cell, and shows its output


def cells_of(page: Path) -> list[Cell]:
    cells = []
    for language, code, picture in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "bash":
            code = f"%%bash -e\n{code}"
        cells.append(Cell(code, page.parent / picture if picture else None))
    return cells
