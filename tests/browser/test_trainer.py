from playwright.sync_api import expect

from tests.support import ROOT


def test_the_trainer_notebook(lab):
    with lab.notebook(copy_of=ROOT / "notebooks/07-trainer.ipynb") as notebook:
        notebook.run_all()
        reports, panel = notebook.page.locator(".jp-RenderedHTML > .dsx"), notebook.page.locator(".dsx-panel")
        expect(reports.first.locator(".dsx-error")).to_have_count(3)
        expect(reports.first.locator(".dsx-error pre").first).to_contain_text("remove_unused_columns=False")
        expect(reports.first.locator(".dsx-batch .dsx-loss")).to_have_count(4)
        expect(reports.nth(1)).to_contain_text("No fault showed")
        expect(panel.locator(".dsx-batch .dsx-masked")).to_have_text(["<end>"] * 4)
        for name, part in {"trainer": reports.first, "mended": reports.nth(1), "silent": panel}.items():
            notebook.photograph(name, part)
        expect(panel.locator(".dsx-code").last).to_contain_text("'unmask_ends': True")
