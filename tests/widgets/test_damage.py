"""The browser on shards of which one is cut."""

import random

import pytest

import dsexplore as dx
from dsexplore.widgets import browser as browser_module
from dsexplore.widgets import strip
from tests.support import write_tar

ROWS = 12
CUTS = {
    "inside a member": ("w", lambda size: 5 * 1024 + 600),
    "between two members": ("w", lambda size: 5 * 1024),
    "compressed": ("w:gz", lambda size: size // 2),
}


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    monkeypatch.setattr(browser_module, "SUMMARY_SECONDS", 1e6)
    monkeypatch.setattr(strip, "GLANCE_SECONDS", 1e6)
    monkeypatch.setattr(strip, "STRIP_SHARDS", 3)


def keys(browser):
    return [row["cells"][0]["text"] for row in browser.page["rows"]]


@pytest.mark.parametrize("damaged", [1, 4], ids=["in the strip", "beyond it"])
@pytest.mark.parametrize("cut", CUTS)
def test_a_cut_shard_is_named_counted_once_and_passed(tmp_path, cut, damaged):
    mode, size = CUTS[cut]
    chance = random.Random(0)
    for shard in range(6):
        members = {f"{shard}-{row}.txt": chance.randbytes(200).hex().encode() for row in range(ROWS)}
        path = write_tar(tmp_path / f"{shard}.tar{'.gz' * (mode != 'w')}", members, mode)
        if shard == damaged:
            path.write_bytes(path.read_bytes()[: size(path.stat().st_size)])
    everything = keys(dx.explore(tmp_path, page_size=100))
    assert 5 * ROWS < len(everything) < 6 * ROWS

    browser = dx.explore(tmp_path)
    browser.summarise()
    rows = f"{len(everything)} readable"
    assert browser.headers["note"] == f"From all {rows} rows. 1 shard could be read only in part or not at all."
    assert browser.page["status"] == f"Rows 0–9 of {rows}"
    assert [(each["index"], "cut short" in each["problem"]) for each in browser.page["damaged"]] == [(damaged, True)]
    browser.search("5-")
    assert browser.searching["note"] == f"The search covered all {rows} rows; 1 shard could not be read to the end."

    browser = dx.explore(tmp_path)
    for row in (len(everything) - 8, -1):
        browser.go_to(row)
        assert keys(browser)[0] == everything[row] and browser.page["rows"][0]["label"] == str(row % len(everything))
    with pytest.raises(dx.OptionError, match=f"has {len(everything)} .*so there is no row"):
        browser.go_to(len(everything))
