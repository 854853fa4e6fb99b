"""What the player sounds like, from the output of its audio graph."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser.hearing import TAP, forget, recording
from tests.support import ROOT

RATE = 44_100
# Each stem is a tone. The one of "clock" rises by 100 Hz every 10 s, and so tells the position.
SONG = f"""
import numpy as np, dsexplore as dx
time = np.arange(60 * {RATE}) / {RATE}
tone = lambda hertz: 0.2 * np.sin(2 * np.pi * hertz * time)
parts = {{"low": tone(221.3), "high": tone(3001.7), "clock": tone(1000 + 100 * (time // 10))}}
player = dx.play({{"mixture": sum(parts.values()), **parts}}, sample_rate={RATE})
player"""

# Requests for audio are lost until `reconnect`, as on a line that has died unnoticed.
DROP = """() => {
  const send = WebSocket.prototype.send;
  WebSocket.prototype.send = function (data) {
    if ((typeof data === "string" ? data : new TextDecoder().decode(data)).includes('"action":"window"')) window.dropped = true;
    else send.call(this, data);
  };
  window.reconnect = async () => {
    WebSocket.prototype.send = send;
    await jupyterapp.shell.currentWidget.sessionContext.session.kernel.reconnect();
  };
}"""


def tones(page):
    """The amplitude of each tone that sounds, after whatever was just clicked has settled."""
    forget(page)
    samples = recording(page, RATE * 0.7)[-RATE // 4 :]
    time, window = np.arange(len(samples)) / RATE, np.hanning(len(samples))
    found = {
        round(hertz): 2 * abs(np.sum(samples * window * np.exp(2j * np.pi * hertz * time))) / window.sum()
        for hertz in (221.3, 3001.7, *range(1000, 1600, 100))
    }
    return {hertz: round(amplitude, 2) for hertz, amplitude in found.items() if amplitude > 0.002}


def comes_to_sound(page, expected):
    """It is silent for as long as the kernel takes to send the sound."""
    for _ in range(40):
        if (found := tones(page)) == expected:
            return
    assert found == expected


def spot(surface, seconds):
    box = surface.bounding_box()
    return box["x"] + box["width"] * seconds / 60, box["y"] + 60


@pytest.fixture
def notebook(lab):
    with lab.notebook([SONG], init_script=TAP) as opened:
        opened.run_all()
        expect(opened.page.locator(".dsx-player")).to_contain_text("sum to the mixture exactly")
        yield opened


def test_mute_solo_gain_seek_and_loop_change_what_is_heard(notebook):
    page = notebook.page
    surface = page.get_by_role("slider", name="Position")
    page.get_by_role("button", name="Play", exact=True).click()
    page.mouse.click(*spot(surface, 21))
    comes_to_sound(page, {221: 0.2, 3002: 0.2, 1200: 0.2})  # twice that, were the mixture to sound too
    page.get_by_label("Mute low").click()
    comes_to_sound(page, {3002: 0.2, 1200: 0.2})
    page.get_by_label("Solo high").click()
    page.get_by_label("Gain of high").fill("-6")
    comes_to_sound(page, {3002: 0.1})
    assert notebook.python("player.mute, player.solo, player.gain") == "(['mixture', 'low'], ['high'], {'high': -6.0})"
    notebook.python("setattr(player, 'solo', ['clock'])")

    page.mouse.move(*spot(surface, 38.5))
    page.mouse.down()
    page.mouse.move(*spot(surface, 39.7), steps=3)
    page.mouse.up()
    while not tones(page):  # until the kernel has sent it
        pass
    heard = [tones(page) for _ in range(5)]  # for far longer than the loop lasts
    assert [max(each, key=each.get) for each in heard] == [1300] * 5
    page.get_by_role("button", name="Clear loop").click()
    comes_to_sound(page, {1400: 0.2})
    surface.press(" ")
    assert tones(page) == {} and 40 < float(notebook.python("player.position")) < 50

    notebook.python("setattr(player, 'zoom', [40, 44])")
    expect(page.get_by_role("button", name="Fit")).to_be_enabled()
    surface.press("Home")
    expect(page.locator(".dsx-ruler")).to_contain_text("0:01")

    notebook.python("setattr(player, 'loop', [38, 40]), setattr(player, 'zoom', [39, 41])")
    expect(page.locator(".dsx-ruler")).to_contain_text("0:40")
    surface.press(" ")
    expect(page.locator(".dsx-ruler")).to_contain_text("0:38")  # the view goes back with the loop
    surface.press(" ")

    notebook.python("setattr(player, 'spectrogram', lambda *_: 1 / 0)")
    page.get_by_label("Spectrogram of low").click()
    expect(page.get_by_role("alert")).to_contain_text("division by zero")
    expect(page.get_by_text("Computing the spectrogram")).to_have_count(0)
    # The playhead is black in this theme, and so is a spectrogram.
    expect(page.locator(".dsx-playhead")).to_have_css("box-shadow", re.compile(r"^rgb\(255, 255, 255\)"))


def test_windows_join_without_a_seam_and_switches_do_not_click(notebook):
    page = notebook.page
    page.get_by_label("Mute clock").click()
    page.get_by_role("button", name="Play", exact=True).click()
    page.wait_for_function("heard.some((block) => block[0] > 0.1)")
    recording(page, RATE // 2)
    forget(page)
    samples = recording(page, 7 * RATE)  # across two joins
    phases = 2 * np.pi * np.arange(len(samples))[:, None] / RATE * [221.3, 3001.7]
    basis = np.hstack([np.sin(phases), np.cos(phases)])
    weights = np.linalg.lstsq(basis, samples, rcond=None)[0]
    assert np.hypot(weights[:2], weights[2:]) == pytest.approx([0.2, 0.2], abs=1e-3)
    assert np.abs(samples - basis @ weights).max() < 1e-3  # one lost sample would leave 0.08

    page.get_by_label("Solo low").click()
    tones(page)
    page.get_by_label("Mute high").click()
    forget(page)
    for label in ("Solo low", "Mute low", "Mute low", "Solo low"):
        page.get_by_label(label).click()
        page.wait_for_timeout(80)
    page.get_by_role("slider", name="Position").press("ArrowLeft")
    samples = recording(page, 1.5 * RATE)
    assert np.abs(np.diff(samples)).max() < 0.009  # the tone's own steepest step is 0.0063


def test_it_plays_after_a_reload_and_saves_no_audio(notebook):
    page = notebook.page
    page.get_by_label("Solo low").click()
    notebook.command("docmanager:save")
    assert notebook.path.stat().st_size < 100_000
    notebook.python("setattr(player, 'playing', True)")  # as a reload in mid-play leaves it
    page.reload()
    notebook.wait()
    expect(page.get_by_label("Solo low")).to_be_visible()
    assert any(notebook.python("player.playing") == "False" for _ in range(1000))  # once the view's word is there
    surface = page.get_by_role("slider", name="Position")
    page.evaluate(DROP)
    page.get_by_role("button", name="Play", exact=True).click()
    page.wait_for_function("window.dropped")
    page.evaluate("reconnect()")
    page.wait_for_function("surface => surface.ariaValueNow > 6.5", arg=surface.element_handle())
    assert tones(page) == {221: 0.2}


def test_an_hour_keeps_few_windows_in_the_browser(lab):
    count = """
    window.buffers = [];
    window.AudioBuffer = class extends AudioBuffer { constructor(o) { super(o); buffers.push(new WeakRef(this)); } };"""
    hour = "import numpy as np, dsexplore as dx\ndx.play(np.full(3600 * 8000, 9000, 'i2'), sample_rate=8000)"
    with lab.notebook([hour], init_script=TAP + count) as notebook:
        notebook.run_all()
        page = notebook.page
        page.get_by_role("button", name="Play", exact=True).click()
        for seeks in range(1, 9):
            page.wait_for_function("least => buffers.length >= least", arg=10 * seeks)
            page.get_by_role("slider", name="Position").press("ArrowRight")
        forget(page)
        assert recording(page, 8000)[-1] == pytest.approx(9000 / 32768, abs=1e-3)
        page.request_gc()
        assert page.evaluate("buffers.filter((each) => each.deref()).length") <= 18


def test_the_stems_notebook(lab):
    with lab.notebook(copy_of=ROOT / "notebooks/02-stems.ipynb", init_script=TAP, without="tuning") as notebook:
        notebook.run_all()
        page = notebook.page
        player = page.locator(".dsx-player").first
        player.get_by_label("Spectrogram of vocals").click()
        player.get_by_role("button", name="Play", exact=True).click()
        page.wait_for_function("heard.some((block) => block[0] > 0.02)")
        expect(player.get_by_alt_text("Mel spectrogram of vocals")).to_be_visible(timeout=120_000)
        player.get_by_role("button", name="Pause").click()
        notebook.photograph("player", player)
        before = player.locator("canvas").first.evaluate("canvas => canvas.toDataURL()")
        player.get_by_label("Zoom in").click()
        expect(player.get_by_role("button", name="Fit")).to_be_enabled()
        assert player.locator("canvas").first.evaluate("canvas => canvas.toDataURL()") != before
        browser = page.locator(".dsx-browser")
        browser.locator("tbody tr").nth(1).locator("td").first.click()
        expect(browser.locator(".dsx-lane")).to_have_count(5)
        expect(browser).to_contain_text("sum to the mixture")
        notebook.photograph("songs", browser)
        report = page.locator(".dsx-panel")
        report.locator(".dsx-finding", has_text="stems-do-not-sum").click()
        expect(report.locator(".dsx-lane")).to_have_count(5)
        expect(report.locator(".dsx-mixer")).to_contain_text("drums is 2,048 samples late")
        notebook.python("setattr(player, 'loop', [0, 1])")  # so that it does not end by itself
        player.get_by_role("button", name="Play", exact=True).click()
        browser.locator(".dsx-play").first.click()
        expect(player.locator(".dsx-transport")).to_have_text("Play")
        notebook.photograph("song-finding", report)
