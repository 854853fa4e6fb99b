"""Widget state and magics, with no browser."""

import io
import json
import wave

import numpy as np
import pytest
from IPython.core.error import UsageError
from torch.utils.data import DataLoader

import dsexplore as dx
from dsexplore.widgets import strip
from tests.support import slow, write_tar
from tests.widgets.waiting import WaitsWithoutWorkers


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return dx.demo.image_shards(tmp_path_factory.mktemp("with space"), shards=3, rows=15)


@pytest.fixture(autouse=True)
def unhurried_glance(monkeypatch):
    monkeypatch.setattr(strip, "GLANCE_SECONDS", 300)


def keys(browser):
    return [int(row["cells"][0]["text"]) for row in browser.page["rows"]]


def test_paging_crosses_shards_in_both_directions(shards):
    browser, seen = dx.explore(shards), []
    while browser.page["has_next"]:
        seen += keys(browser)
        browser.next_page()
    assert seen + keys(browser) == [*range(45)] and browser.page["status"] == "Rows 40–44 of 45"
    browser = dx.explore(shards)
    browser.show_shard(2)
    assert browser.page["status"] == "From row 0 of shard 2"
    browser.previous_page()
    assert keys(browser) == [*range(20, 30)]
    browser.go_to(-1)
    assert keys(browser) == [44] and not browser.page["has_next"]


def test_a_sample_is_spread_and_seeded(shards):
    browser = dx.explore(shards)
    browser.sample(1)
    first = keys(browser)
    assert len(set(first)) == 10 and len({key // 15 for key in first}) > 1
    assert [int(row["label"]) for row in browser.page["rows"]] == first
    browser.inspect(3)
    assert browser.selected_row == dx.open(shards)[first[3]]
    browser.sample(1)
    assert keys(browser) == first


def test_paging_back_into_a_cut_shard(tmp_path):
    pattern = dx.demo.image_shards(tmp_path, shards=2, rows=30)
    first = tmp_path / "landscapes-0000.tar"
    first.write_bytes(first.read_bytes()[: first.stat().st_size // 2 + 1])
    browser = dx.explore(pattern)
    browser.show_shard(1)
    browser.previous_page()
    assert 0 < keys(browser)[0] < 10 and "cut short" in browser.page["problems"][0]


def test_the_static_forms(tmp_path):
    bundle, _ = dx.explore(write_tar(tmp_path / "a.tar", {"<i>key.txt": b"<script>"}))._repr_mimebundle_()
    assert bundle["text/plain"] == "<Browser: tar, 1 shard, 10.0 KiB>"
    assert "&lt;i&gt;key" in bundle["text/html"] and "<script>" not in bundle["text/html"]


def test_audio_goes_as_a_message_and_stays_out_of_the_state(tmp_path):
    browser = dx.explore(dx.demo.audio_shards(tmp_path, shards=1, rows=2))
    browser.inspect(1)
    assert len(json.dumps([browser.page, browser.detail])) < 20_000
    sent, stored = (wave.Wave_read(io.BytesIO(wav)) for wav in (browser.clip(1, "wav")[1][0], browser.data[1]["wav"]))
    assert sent.readframes(10**6) == stored.readframes(10**6)
    peak = np.frombuffer(browser.data[1]["wav"][44:], "<i2").max() / 32768
    assert np.max(browser.detail["values"][1]["waveform"]) == pytest.approx(peak, abs=1e-3)


def test_demo_data_is_seeded_and_overwrites_nothing(tmp_path):
    def first(name, seed):
        return dx.open(dx.demo.image_shards(tmp_path / name, shards=1, rows=1, seed=seed))[0]

    assert first("a", 0) == first("b", 0) != first("c", 1)
    with pytest.raises(dx.OptionError, match="overwrites nothing"):
        first("a", 0)


@pytest.fixture
def magic(shell):
    def run(line, **variables):
        shell.user_ns.update(variables)
        return shell.run_line_magic("dsexplore", line)

    run.shell = shell
    return run


def test_a_target_is_a_path_or_a_variable(magic, shards):
    for line in (shards, f'"{shards}"', "source", "sources['a']", "source  # a comment"):
        assert len(magic(line, source=shards, sources={"a": shards}).data) == 45
    assert len(magic("source --page-size=3").page["rows"]) == 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "TARGET is a path"),
        ("tune", "needs a target"),
        ("source.tar", "source.tar does not exist"),
        ("source --colour red", "no option --colour"),
        ("tune source", "needs the size of a batch"),
        ("tune loader --memory-budget lots", "not a size"),
        ("export source", "no code to export"),
        ("export nothing", "no variable nothing"),
    ],
)
def test_a_wrong_call_is_a_usage_error(magic, shards, line, message):
    with pytest.raises(UsageError, match=message):
        magic(line, source=shards, loader=DataLoader([1]))


@slow
def test_check(magic, shards, tmp_path):
    assert magic("check --manifest m source", source=shards, m=dx.write_manifest(shards, tmp_path / "m")).ok
    assert "every byte" in magic("check --deep source", source=shards).coverage


def test_play(magic):
    player = magic("play row --sample-rate 8000", row={"a": np.ones(8000)})
    assert repr(player) == "<Player: 1 stem, 1.0 s, 8 kHz mono>"


@slow
def test_tune_and_export(magic):
    loader = DataLoader(WaitsWithoutWorkers(), batch_size=4)
    tuning = magic("tune loader --workers [4] --memory-budget 2GiB --step step --seconds 240", loader=loader, step=len)
    assert tuning.budget_bytes == 2**31 and tuning.edit.startswith("num_workers=4")
    magic("export")
    assert magic.shell.rl_next_input == tuning.to_code().rstrip()
    panel = magic("tuning", tuning=tuning)
    assert panel.code == tuning.to_code()
    panel.trial = 0
    assert tuning.baseline.code in panel.code
