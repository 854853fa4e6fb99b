from playwright.sync_api import expect

from tests.support import ROOT


def test_the_damaged_cache_notebook(lab):
    with lab.notebook(copy_of=ROOT / "notebooks/03-damaged-cache.ipynb") as notebook:
        notebook.run_all()
        reports, browser = notebook.page.locator(".jp-RenderedHTML > .dsx"), notebook.page.locator(".dsx-browser")
        expect(reports.first).to_contain_text("cache_dir=")
        expect(reports.nth(1).locator(".dsx-error")).to_contain_text("landscapes-train-00002")
        expect(browser.locator(".dsx-damaged")).to_have_count(1)
        expect(browser.locator(".dsx-thumb")).to_have_count(5)
        for name, part in {"healthy": reports.first, "report": reports.nth(1), "marked": browser}.items():
            notebook.photograph(name, part)
