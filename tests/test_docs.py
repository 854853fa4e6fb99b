import re
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from dsexplore.base import codes
from scripts.pages import PAGES, cells_of
from tests.support import ROOT, slow


@slow
@pytest.mark.parametrize("page", [page for page in PAGES if cells_of(page)], ids=lambda page: page.name)
def test_the_cells_run(page, tmp_path):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell.code) for cell in cells_of(page)])
    NotebookClient(notebook, allow_errors=True).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.outputs]
    assert not ["\n".join(output.traceback) for output in outputs if output.output_type == "error"]
    assert not [output.text for output in outputs if "UsageError" in output.get("text", "")]


def test_the_list_of_findings_is_complete_and_has_no_stale_code():
    page = subprocess.run([sys.executable, "-m", "scripts.findings_page"], cwd=ROOT, capture_output=True, text=True)
    assert page.stdout == (ROOT / "docs/findings.md").read_text(encoding="utf-8"), "run `make docs`"

    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "dsexplore").rglob("*.py"))
    used = {getattr(codes, name) for name in re.findall(r"\bcodes\.([A-Z_]+)\b", source) if name != "TABLE"}
    assert len(used) > 110 and used == set(codes.TABLE)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]
