import re
import subprocess
import sys

import pytest

from dsexplore.base import codes
from tests.support import ROOT, run_python, slow

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


@slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_the_examples_run(page):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    assert run_python(code + "\nprint('done')").endswith("done")


def test_the_list_of_findings_is_complete_and_has_no_stale_code():
    page = subprocess.run([sys.executable, "-m", "scripts.findings_page"], cwd=ROOT, capture_output=True, text=True)
    assert page.stdout == (ROOT / "docs/findings.md").read_text(encoding="utf-8"), "run `make docs`"

    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "dsexplore").rglob("*.py"))
    used = {getattr(codes, name) for name in re.findall(r"\bcodes\.([A-Z_]+)\b", source) if name != "TABLE"}
    assert len(used) > 110 and used == set(codes.TABLE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]
