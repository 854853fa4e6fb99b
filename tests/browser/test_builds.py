from playwright.sync_api import expect


def test_the_live_plot_gives_way_to_the_profile_and_the_forecast_shows(lab):
    make = """
%load_ext dsexplore
import os, time, datasets, dsexplore as dx
from IPython.display import clear_output
datasets.disable_progress_bars()
sound = open(dx.demo.stem_folders(songs=1, seconds=12) + "/song-0/bass.wav", "rb").read()
features = datasets.Features(clip=datasets.Value("binary"))
def clips():
    for index in range(130):
        yield {"clip": sound + bytes([index])}"""
    watch = """%%dsexplore memory --limit 100GiB
datasets.Dataset.from_generator(clips, features=features, writer_batch_size=50, cache_dir="built")
clear_output()
print("cleared")
while not os.path.exists("seen"):
    time.sleep(0.1)"""
    with lab.notebook(
        [make, watch, 'dx.explore(dx.tune(clips, features=features, memory_budget="400MiB"))']
    ) as notebook:
        page = notebook.page
        page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells') }")
        live = page.get_by_alt_text("Memory over time")
        expect(page.locator(".jp-OutputArea").get_by_text("cleared")).to_be_visible(timeout=120_000)
        expect(page.get_by_text("the limit is 100 GiB")).to_be_visible()
        page.wait_for_function("document.querySelector('[alt=\"Memory over time\"]')?.naturalWidth > 0")
        notebook.photograph("live", page.locator(".jp-Cell").nth(1), is_busy=True)
        (lab.folder / "seen").touch()
        profile, panel = page.locator(".jp-RenderedHTML > .dsx"), page.locator(".dsx-panel")
        expect(profile).to_contain_text("dx.tune(clips, features=features")
        expect(live).to_have_count(0)
        expect(panel).to_contain_text("The current settings would need", timeout=120_000)
        expect(panel.locator(".dsx-code").last).to_contain_text("def build_dataset")
        notebook.photograph("memory", profile)
        notebook.photograph("forecast", panel)
