"""Runs notebooks, and stores with each cell the text that nbval compares. Usage: store_outputs.py NOTEBOOK...

HTML, pictures and widgets are left out: they are large, differ from run to run, and need a kernel.
"""

import os
import re
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbval.plugin import get_sanitize_patterns

NO_BARS = ("TQDM_DISABLE", "HF_DATASETS_DISABLE_PROGRESS_BARS")  # a bar shows or not by the speed of the machine
VARYING = Path(__file__).parents[1] / "notebooks" / "varying.cfg"


def steady(text: str) -> str:
    for pattern, replacement in get_sanitize_patterns(VARYING.read_text(encoding="utf-8")):
        text = re.sub(pattern, replacement, text)
    return text


def text_of(outputs: list[nbformat.NotebookNode]) -> list[nbformat.NotebookNode]:
    kept = []
    for output in outputs:
        if "data" in output and "text/plain" in output.data:
            data = {"text/plain": steady(output.data["text/plain"])}
            kept.append(nbformat.v4.new_output(output.output_type, data))
        elif output.get("name") == "stdout":
            kept.append(nbformat.v4.new_output("stream", text=steady(output.text)))
    return kept


def store_outputs(path: str) -> None:
    notebook = nbformat.read(path, 4)
    ran = NotebookClient(nbformat.read(path, 4), coalesce_streams=True).execute()
    for cell, twin in zip(notebook.cells, ran.cells, strict=True):
        if cell.cell_type == "code":
            cell.execution_count = twin.execution_count  # without which nbval takes the cell for one that never ran
            cell.outputs = [] if "nbval-ignore-output" in cell.metadata.get("tags", []) else text_of(twin.outputs)
    nbformat.write(notebook, path)


if __name__ == "__main__":
    os.environ.update(dict.fromkeys(NO_BARS, "1"))
    for path in sys.argv[1:]:
        store_outputs(path)
