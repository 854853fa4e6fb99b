"""What a widget keeps and what it leaves behind, in a real kernel with no browser."""

import gc
import threading
import time
import weakref

import pandas as pd
import pytest
from jupyter_client.manager import start_new_kernel

import dsexplore as dx
from dsexplore.base.threads import Worker
from tests.support import ROOT, slow

VIEW = "application/vnd.jupyter.widget-view+json"
SETUP = f"""
import os, sys; sys.path.insert(0, {str(ROOT)!r}); os.environ.pop("TQDM_DISABLE", None)
import gc, multiprocessing, weakref, numpy as np, pandas as pd, dsexplore as dx
from torch.utils.data import DataLoader
from dsexplore.base import progress
gc.disable()  # so that nothing goes by luck
progress.QUIET_SECONDS, progress.FRAME_SECONDS = 1e-9, 0
def watched(value):
    made.append(weakref.ref(value))
    return value
frame = lambda: watched(pd.DataFrame({{"word": [f"word-{{index}}" for index in range(25)]}}))
alive = lambda: [reference() is not None for reference in made]"""


class Kernel:
    """Runs cells as JupyterLab does, and keeps their outputs as a notebook would."""

    def __init__(self, client):
        self.client, self.displays, self.updates = client, {}, []

    def run(self, code, **metadata):
        content = {"code": code, "silent": False, "store_history": True, "stop_on_error": False}
        request = self.client.session.msg("execute_request", content, metadata=metadata)
        self.client.shell_channel.send(request)
        outputs = []
        while True:
            message = self.client.get_iopub_msg(timeout=240)
            kind, content = message["msg_type"], message["content"]
            assert kind != "error" and "Error" not in content.get("text", ""), content
            if kind == "update_display_data":
                self.displays[content["transient"]["display_id"]].update(content["data"])
                self.updates.append(content["data"])
            elif kind in ("display_data", "execute_result"):
                outputs.append(content["data"])
                self.displays[content.get("transient", {}).get("display_id")] = content["data"]
            elif (
                content.get("execution_state") == "idle" and message["parent_header"].get("msg_id") == request["msg_id"]
            ):
                return outputs

    def value(self, expression):
        return self.run(expression)[0]["text/plain"]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(tmp_path_factory.mktemp("ipython")))
        manager, client = start_new_kernel(startup_timeout=240)
    try:
        kernel = Kernel(client)
        kernel.run(SETUP)
        yield kernel
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.fixture
def kernel(running):
    running.run("made = []")
    running.updates.clear()
    return running


@slow
def test_a_widget_that_was_never_shown_goes_with_its_name(kernel):
    for _ in range(3):
        kernel.run("data = frame(); b = dx.explore(data); b.search('word-1')")
    assert kernel.value("alive()") == "[False, False, True]"
    kernel.run("del data, b")
    assert kernel.value("alive()") == "[False, False, False]"


@slow
def test_a_shown_widget_stays_until_its_cell_runs_again_or_is_deleted(kernel):
    for cell in ("one", "one", "two"):
        kernel.run("dx.explore(frame())", cellId=cell)
    assert kernel.value("alive()") == "[False, True, True]"
    kernel.run("kept = Out[max(key for key in Out if hasattr(Out[key], 'page'))]", deletedCells=["one"])
    assert kernel.value("alive()") == "[False, False, True]"
    kernel.run("kept.next_page()", cellId="two")
    assert kernel.value("kept.page['rows'][0]['label'], kept.comm is None") == "('10', False)"
    kernel.run("del kept")
    assert kernel.value("alive()") == "[False, False, False]"


@slow
def test_one_that_is_dropped_in_the_middle_of_a_click_goes_when_that_is_served(kernel):
    kernel.run("import threading; gate = threading.Event(); b = dx.explore(frame()); b.itself = b")
    kernel.run("b._worker.submit(lambda _: gate.wait(), b); del b")
    assert kernel.value("alive()") == "[True]"
    kernel.run("gate.set(); [each.join() for each in threading.enumerate() if each.name == 'dsexplore-widget'];")
    assert kernel.value("alive()") == "[False]"


@slow
def test_batches_end_their_workers_and_a_player_drops_its_song(kernel):
    kernel.run("dx.explore(DataLoader(range(99), num_workers=1))", cellId="batches")
    kernel.run("p = dx.play({'hum': np.ones(8000) / 2}, sample_rate=8000); watched(p.song); p.levels; p", cellId="song")
    assert kernel.value("len(multiprocessing.active_children()), alive()") == "(1, [True])"
    kernel.run("del p", deletedCells=["batches", "song"])
    assert kernel.value("len(multiprocessing.active_children()), alive()") == "(0, [False])"


@slow
def test_the_static_form_is_an_output_of_its_own_and_follows_the_widget(kernel):
    still, view = kernel.run("b = dx.explore(pd.DataFrame({'<b>': [f'<i>{n}' for n in range(25)]})); b", cellId="b")
    assert VIEW not in still and "&lt;i&gt;9<" in still["text/html"] and still["text/plain"].startswith("<Browser")
    assert VIEW in view and view["text/html"] == ""
    kernel.run("b.next_page(); b.inspect(2)")
    assert "&lt;i&gt;19<" in still["text/html"] and "Row 12" in still["text/html"] and "<i>" not in still["text/html"]
    kernel.run("b.close()")
    assert still["text/html"] == ""
    (closed,) = kernel.run("b")
    assert VIEW not in closed and "&lt;i&gt;19<" in closed["text/html"]


@slow
def test_a_progress_bar_counts_the_batches_there_are_and_leaves_nothing(kernel):
    outputs = kernel.run("profile = dx.profile_loader(DataLoader(range(20)))")
    assert any("19/20" in update["text/html"] for update in kernel.updates)
    assert outputs == [{"text/html": ""}]


@slow
@pytest.mark.parametrize("total", [5, None])
def test_so_does_one_whose_work_fails(kernel, total):
    work = f"""
from contextlib import suppress
with suppress(KeyError), progress.progress("Reading <b>", {total}, "row") as bar:
    bar.update(), bar.update()
    raise KeyError"""
    assert kernel.run(work) == [{"text/html": ""}]
    assert "Reading &lt;b&gt;" in kernel.updates[0]["text/html"] and "<progress" in kernel.updates[0]["text/html"]


def test_outside_a_notebook_a_widget_is_collected_like_any_object():
    data = pd.DataFrame({"n": [1, 2]})
    widget = dx.explore(data)
    reference, layout = weakref.ref(data), widget.layout
    del data, widget
    gc.collect()
    assert reference() is None and layout.comm is None


def test_a_worker_keeps_the_order_and_has_no_thread_while_it_is_idle():
    worker, done = Worker("counting"), []
    for first in (0, 100):
        for number in range(first, first + 100):
            worker.submit(done.append, number)
        while any(thread.name == "counting" for thread in threading.enumerate()):
            time.sleep(0.01)
        assert done == [*range(first + 100)]
