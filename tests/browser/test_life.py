"""A widget from its first run to a notebook that is opened again with another kernel."""

import nbformat
from nbconvert import HTMLExporter
from playwright.sync_api import expect

MAKE = """
import os, time, weakref, numpy as np, pandas as pd, dsexplore as dx
made = []
def browser():
    widget = dx.explore(pd.DataFrame({"word": [f"word-{index}" for index in range(25)]}))
    made.append(weakref.ref(widget))
    return widget
def alive():
    return [reference() is not None for reference in made]"""
PLAYER = 'dx.play({"hum": np.sin(np.arange(16000) / 9) * np.linspace(0, 0.5, 16000)}, sample_rate=8000)'
PANEL = """
slow, fast = (dx.Trial({"n": n}, n, 1000, f"N = {n}") for n in (1, 2))
dx.explore(dx.Tuning((slow, fast), slow, fast, 10**6))"""
WORK = """
from dsexplore.base.progress import progress
with progress("Working", 40, "batch") as bar:
    while not os.path.exists("released"):
        time.sleep(0.05)
        bar.update(bar.n < 39)"""
# Where comms have subshells of their own, a running cell holds no click up.
NO_SUBSHELLS = "jupyterapp.shell.currentWidget.sessionContext.session.kernel.commsOverSubshells = 'disabled'"


def save_by_keyboard(notebook):
    with notebook.page.expect_response(lambda reply: reply.request.method == "PUT" and "/api/contents/" in reply.url):
        notebook.page.keyboard.press("Control+s")
    return nbformat.read(notebook.path, 4)


def wait_for_alive(notebook, expected):
    while notebook.python("alive()") != expected:
        notebook.page.wait_for_timeout(200)


def restart(notebook):
    notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    notebook.wait()


def test_a_widget_lets_go_and_leaves_what_it_showed(lab):
    with lab.notebook([MAKE, "browser()", PLAYER, PANEL, "browser()", WORK]) as notebook:
        page = notebook.page
        page.evaluate(NO_SUBSHELLS)
        browser, still = page.locator(".dsx-browser").first, page.locator(".dsx-saved")
        for index in (0, 1, 1, 2, 3, 4):
            notebook.run(index)
        expect(page.locator(".dsx-widget:visible")).to_have_count(4)
        expect(still.filter(visible=True)).to_have_count(0)
        wait_for_alive(notebook, "[False, True, True]")
        notebook.command("notebook:clear-cell-output")
        wait_for_alive(notebook, "[False, True, False]")

        notebook.run(5, wait=False)
        expect(page.locator(".dsx-progress")).to_contain_text("39/40")
        browser.get_by_role("button", name="Next").click()
        expect(browser).to_contain_text("The kernel is busy")
        notebook.photograph("busy", browser, is_busy=True)
        notebook.photograph("progress", page.locator(".jp-Cell").nth(5), is_busy=True)
        (lab.folder / "released").touch()
        expect(browser.locator(".dsx-status")).to_contain_text("Rows 10–19")
        expect(browser.locator(".dsx-kernel")).to_be_hidden()
        expect(page.locator(".dsx-progress")).to_have_count(0)

        page.locator(".dsx-panel tbody tr").first.click()
        browser.locator("tbody tr").first.click()
        expect(still.first).to_contain_text("Row 10")
        expect(still.nth(1)).to_contain_text("peak −6.0")
        expect(still.nth(2)).to_contain_text("N = 1")
        page.keyboard.type("dd")  # which would delete the cell
        saved = save_by_keyboard(notebook)
        assert len(saved.cells) == 6
        exported = HTMLExporter().from_notebook_node(saved)[0]
        assert "word-19" in exported and "Waveform of hum" in exported and "39/40" not in exported

        restart(notebook)
        for widget in page.locator(".dsx-widget").all():
            expect(widget).to_contain_text("Run the cell again")
        browser.get_by_role("button", name="Next").click()
        page.locator(".dsx-panel tbody tr").last.click()
        notebook.photograph("gone", browser)

        notebook.command("docmanager:save")
        page.reload()
        notebook.wait()
        expect(page.get_by_text("model not found")).to_have_count(3)  # Jupyter's words, which nobody is to see
        expect(page.get_by_text("model not found").filter(visible=True)).to_have_count(0)
        expect(still.filter(visible=True)).to_have_count(3)
        expect(still.first).to_contain_text("Rows 10–19")
        notebook.photograph("saved", page.locator(".jp-Notebook"))


def test_notebook_7_shows_a_widget_and_then_its_static_form(lab):
    with lab.notebook([MAKE + "\nbrowser()"], front_end="notebook") as notebook:
        page = notebook.page
        notebook.run_all()
        expect(page.locator(".dsx-saved")).to_be_hidden()
        page.get_by_role("button", name="Next ›").click()
        expect(page.locator(".dsx-saved")).to_contain_text("Rows 10–19")
        save_by_keyboard(notebook)
        restart(notebook)
        expect(page.locator(".dsx-browser")).to_contain_text("Run the cell again")
        page.reload()
        notebook.wait()
        expect(page.get_by_text("word-19")).to_be_visible()
        expect(page.get_by_text("model not found")).to_be_hidden()
