from playwright.sync_api import expect

from tests.support import ROOT


def test_the_object_storage_notebook(lab, store):  # `store`, so that it skips where there is no server
    # nbval runs the second tuning, which shows nothing new.
    with lab.notebook(copy_of=ROOT / "notebooks/04-object-storage.ipynb", without="def decode_flac") as notebook:
        notebook.run_all()
        results, speech = notebook.page.locator(".jp-RenderedHTML > .dsx"), notebook.page.locator(".dsx-browser").nth(1)
        expect(results.first).to_contain_text("shard-size")
        speech.locator("tbody tr").first.locator("td").first.click()
        expect(speech.locator(".dsx-lane")).to_have_count(1)
        for name, part in {"shard-tuning": results.first, "speech": speech, "loader-report": results.last}.items():
            notebook.photograph(name, part)
