import json

from playwright.sync_api import expect

from tests.support import ROOT


def test_the_first_notebook_goes_round_the_loop(lab):
    with lab.notebook(copy_of=ROOT / "notebooks/01-the-loop.ipynb") as notebook:
        page, before = notebook.page, len(notebook.sources())
        notebook.run_all()
        assert "def make_loader" in notebook.sources()[before]

        shards, postcards, hdf5 = (page.locator(".dsx-browser").nth(index) for index in range(3))
        expect(shards.locator(".dsx-thumb")).to_have_count(10)
        assert shards.locator(".dsx-thumb").first.evaluate("image => image.naturalWidth") > 0
        shards.get_by_role("button", name="Next").click()
        expect(shards.locator(".dsx-status")).to_contain_text("Rows 10–19")
        shards.get_by_label("Go to row").fill("125")
        shards.get_by_label("Go to row").press("Enter")
        expect(shards.locator("tbody tr").first).to_contain_text("000125")
        shards.locator("tbody tr").first.press("ArrowDown")
        page.keyboard.press("Enter")
        expect(shards.locator(".dsx-inspector")).to_contain_text("Row 126")
        notebook.photograph("shards", shards)
        shards.locator(".dsx-shard").nth(5).click()
        expect(shards.locator("tbody tr").first).to_contain_text("000300")
        shards.get_by_role("button", name="Random sample").click()
        expect(shards.locator(".dsx-status")).to_contain_text("10 random rows of 360")
        shards.get_by_label("Go to row").fill("999")
        shards.get_by_label("Go to row").press("Enter")
        expect(shards.get_by_role("alert")).to_contain_text("has 360 rows")

        postcards.get_by_label("Split").select_option("train")
        expect(postcards.locator(".dsx-shard")).to_have_count(4)
        postcards.get_by_label("Play tune").first.click()
        page.wait_for_function("audio => audio.currentTime > 0.1", arg=postcards.locator("audio").element_handle())
        postcards.locator("tbody tr").nth(1).locator("td").first.click()
        expect(postcards.locator(".dsx-waveform")).to_be_visible()
        notebook.photograph("postcards", postcards)

        expect(hdf5.locator(".dsx-tree")).to_contain_text("chunks (8, 96, 124) · shuffle + gzip")
        hdf5.get_by_label("Array").select_option("/features/spectrogram")
        expect(hdf5.locator("th")).to_have_count(2)
        hdf5.locator("tbody tr").first.click()
        expect(hdf5.locator(".dsx-inspector .dsx-plot")).to_be_visible()
        notebook.photograph("hdf5", hdf5)

        profiles = page.locator(".jp-RenderedHTML > .dsx")
        expect(profiles.first).to_contain_text("data-bound")
        notebook.photograph("profile", profiles.first)
        notebook.photograph("leak", profiles.nth(1))

        panel = page.locator(".dsx-panel")
        notebook.photograph("panel", panel)
        panel.locator("tbody tr").nth(1).click()
        expect(panel.locator(".dsx-code").last).to_contain_text("NUM_WORKERS = 2")
        panel.get_by_role("button", name="Copy").click()
        expect(panel.get_by_role("status")).to_have_text("Copied.")
        code = page.evaluate("navigator.clipboard.readText()").rstrip()
        sources = notebook.sources()
        panel.get_by_role("button", name="Export to a new cell").click()
        for command in ("insert-cell-below", "replace-selection"):  # JupyterLab asks, as this notebook is not trusted
            page.locator(".jp-Dialog", has_text=command).get_by_role("button", name="Run Once").click()
        expect(panel.get_by_role("status")).to_contain_text("in the cell below")
        at = next(index for index, source in enumerate(sources) if "dx.explore(tuning)" in source) + 1
        assert notebook.sources() == [*sources[:at], code, *sources[at:]]

        notebook.command("docmanager:save")
        saved = notebook.path.read_text()
        assert json.loads(saved)["cells"][3]["outputs"]
        assert "UklGR" not in saved  # how a WAV file starts in base 64


def test_the_export_button_asks_nothing_in_a_trusted_notebook(lab):
    make = """
import dsexplore as dx
slow, fast = (dx.Trial({"n": n}, n, 1000, f"N = {n}") for n in (1, 2))
panel = dx.explore(dx.Tuning((slow, fast), slow, fast, 10**6))
panel"""
    with lab.notebook([make, "dx.Tuning((slow, fast), slow, fast, 10**6)"]) as notebook:
        notebook.run_all()
        expect(notebook.page.get_by_text("%dsexplore export Out[2]")).to_be_visible()  # as no variable holds it
        panel = notebook.page.locator(".dsx-panel")
        panel.get_by_role("button", name="Export to a new cell").press("Enter")
        expect(panel.get_by_role("status")).to_contain_text("in the cell below")
        assert notebook.sources()[1:-1] == [notebook.python("panel.code.rstrip()")[1:-1].replace("\\n", "\n")]
        panel.locator("tbody tr").first.click()
        assert notebook.python("panel.trial") == "0"
        expect(panel.get_by_role("status")).to_be_empty()
        panel.get_by_role("button", name="Export to a new cell").dblclick()
        expect(panel.get_by_role("status")).to_contain_text("in the cell below")
        assert [source.splitlines()[-1] for source in notebook.sources()[1:-1]] == ["N = 1", "N = 2"]


def test_export_adds_one_cell_however_often_it_runs(lab):
    make = """
%load_ext dsexplore
class Result:
    def to_code(self): return "ANSWER = 42"
result = Result()"""
    with lab.notebook([make, "%dsexplore export result", "pass"]) as notebook:
        notebook.run_all()
        notebook.run_all()
        assert notebook.sources().count("ANSWER = 42") == 1
        notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel().then(() => {})")
        notebook.wait()
        notebook.run_all()
        assert notebook.sources().count("ANSWER = 42") == 1
        notebook.page.locator(".jp-InputPrompt").nth(2).click()
        notebook.command("notebook:delete-cell")
        assert "ANSWER = 42" not in notebook.sources()
        notebook.run_all()
        assert notebook.sources().count("ANSWER = 42") == 1


def test_damage_and_markup_show_as_text(lab):
    make = """
import pathlib, tarfile, io, dsexplore as dx
pattern = dx.demo.image_shards("damaged", shards=3, rows=3)
pathlib.Path("damaged/landscapes-0001.tar").write_bytes(b"")
with tarfile.open("damaged/landscapes-0000.tar", "a") as archive:
    for name, content in {"<b>x.jpg": b"half a picture", "<b>x.txt": b"<img src=x onerror=alert(1)> $a$"}.items():
        header = tarfile.TarInfo(name); header.size = len(content)
        archive.addfile(header, io.BytesIO(content))
widget = dx.explore(pattern)
widget"""
    with lab.notebook([make]) as notebook:
        notebook.run_all()
        browser = notebook.page.locator(".dsx-browser")
        expect(browser.get_by_role("alert")).to_contain_text("landscapes-0001.tar is empty")
        expect(browser.locator(".dsx-damaged")).to_have_count(1)
        expect(browser.locator(".dsx-thumb")).to_have_count(6)
        expect(browser.locator(".dsx-is-error")).to_contain_text("unreadable")
        expect(browser.locator("tbody tr").nth(3)).to_contain_text("<img src=x onerror=alert(1)> $a$")
        notebook.photograph("damaged", browser)
        browser.locator("tbody tr").nth(3).click()
        expect(browser.locator(".dsx-inspector")).to_be_visible()
        assert notebook.python("widget.selected_row['__key__']") == "'<b>x'"
