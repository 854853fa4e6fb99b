import ast
import re

import pytest

from tests.support import ROOT, run_python

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
WORD = re.compile(r"[a-z]+(-[a-z]+)*")
# Where a call or a pair holds a finding's code: at this position, or under the keyword `code`.
MAKERS = {
    "Finding": 0,
    "Fault": 0,
    "found": 0,
    "_Case": 0,
    "of": 0,
    "fault": 0,
    "DamagedFileError": 3,
    "StorageError": 3,
}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_the_examples_run(page):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    assert run_python(code + "\nprint('done')").endswith("done")


def raised_codes(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            at = MAKERS.get(ast.unparse(node.func).rpartition(".")[2], len(node.args))
            yield from [*node.args[at : at + 1], *(each.value for each in node.keywords if each.arg == "code")]
        elif isinstance(node, ast.Tuple) and node.elts and "-" in str(getattr(node.elts[0], "value", "")):
            yield from node.elts[:1] * any(
                isinstance(each, ast.Name | ast.JoinedStr) or " " in ast.unparse(each) for each in node.elts
            )


def test_the_list_of_findings_is_complete_and_has_no_stale_code():
    trees = [ast.parse(path.read_text(encoding="utf-8")) for path in (ROOT / "dsexplore").rglob("*.py")]
    raised = {str(node.value) for tree in trees for node in raised_codes(tree) if isinstance(node, ast.Constant)}
    texts = {node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/findings.md").read_text(encoding="utf-8"), re.MULTILINE)
    listed = set(re.findall(r"`(.*?)`", " ".join(cells)))
    texts.add("step-error")  # which is put together from the stage that raised
    raised = set(filter(WORD.fullmatch, raised))
    assert len(raised) > 110 and (raised - listed, listed - texts) == (set(), set())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]
