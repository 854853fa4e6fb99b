from playwright.sync_api import expect

from tests.support import ROOT


def test_the_h5py_notebook(lab):
    with lab.notebook(copy_of=ROOT / "notebooks/06-h5py.ipynb") as notebook:
        notebook.run_all()
        profile, tuning = (notebook.page.locator(".jp-RenderedHTML > .dsx").nth(at) for at in range(2))
        expect(profile).to_contain_text("cell [2], line 7: `x = features[mask]`")
        expect(profile.locator(".dsx-code")).to_have_text("dx.tune(profile)")
        expect(tuning).to_contain_text("for features, targets in read_batches(seed=epoch)")
        notebook.photograph("reads", profile)
        notebook.photograph("readers", tuning)
        block, rows = (notebook.page.locator(".jp-RenderedHTML > .dsx").nth(at) for at in (3, 4))
        expect(block).to_contain_text("on opening files")
        notebook.photograph("block", block)
        notebook.photograph("rows", rows)
