"""Runs pages of the manual in JupyterLab, and makes their pictures. Usage: python -m scripts.pictures [PAGE...]"""

import io
import sys
import tempfile
from pathlib import Path

from PIL import Image

from scripts.pages import PAGES, Cell, cells_of
from tests.browser.lab import Notebook, jupyterlab

WINDOW = {"width": 1180, "height": 2400}  # an output is then about as wide as a page on GitHub
DRAWING_MILLISECONDS = 3000  # a widget fetches its thumbnails and sounds after it is shown


def save_picture(notebook: Notebook, cell: Cell, picture: Path) -> None:
    place = notebook.sources().index(cell.code)  # an export may have added cells
    outputs = notebook.page.locator(".jp-Notebook .jp-Cell").nth(place).locator(".jp-OutputArea-output:visible")
    outputs.last.scroll_into_view_if_needed()
    notebook.page.wait_for_timeout(DRAWING_MILLISECONDS)
    shot = Image.open(io.BytesIO(outputs.last.screenshot())).convert("RGB")
    shot.quantize(dither=Image.Dither.NONE).save(picture, optimize=True)
    print(picture)


def make_pictures(page: Path) -> None:
    cells = cells_of(page)
    if not any(cell.picture for cell in cells):
        return
    with (
        tempfile.TemporaryDirectory() as folder,
        jupyterlab(Path(folder)) as lab,
        lab.notebook([cell.code for cell in cells]) as notebook,
    ):
        notebook.page.set_viewport_size(WINDOW)
        notebook.run_all()
        for cell in cells:
            if cell.picture:
                save_picture(notebook, cell, cell.picture)


if __name__ == "__main__":
    for page in sys.argv[1:] or PAGES:
        make_pictures(Path(page))
