"""The player's state and answers, with no browser."""

import json

import numpy as np
import pytest
import soundfile

import dsexplore as dx
from dsexplore.songs import spectrogram
from tests.support import MIB, linux_only, run_python, slow

RATE = 16_000


def tone(hertz, amplitude=0.25, seconds=4):
    return amplitude * np.sin(2 * np.pi * hertz * np.arange(seconds * RATE) / RATE)


def test_levels_and_notes():
    parts = {"bass": tone(100, 0.5), "vocals": tone(900), "drums": tone(0), "other": tone(0)}
    player = dx.play({"mixture": sum(parts.values()), "accompaniment": parts["bass"], **parts}, sample_rate=RATE)
    assert player.levels["bass"] == {"peak_db": -6.0, "rms_db": -9.0} and player.levels["drums"]["peak_db"] is None
    assert player.notes == ["Silent: drums, other.", "The stems sum to the mixture exactly."]
    assert player.mute == ["mixture", "accompaniment"]


@pytest.mark.parametrize(("scale", "words"), [(0.9, "20 dB below"), (0.5, "do not sum")])
def test_how_well_the_stems_sum(scale, words):
    assert words in dx.play({"mixture": tone(100), "a": scale * tone(100)}, sample_rate=RATE).notes[0]


def test_a_window_keeps_samples_over_full_scale_and_drops_nan():
    loud = tone(100, 3.0)
    player = dx.play({"loud": loud, "broken": np.full(len(loud), np.nan)}, sample_rate=RATE)
    scales, (buffer,) = player.window(1)
    received = np.frombuffer(buffer, "<i2").reshape(2, -1) * np.array(scales)[:, None]
    np.testing.assert_allclose(received, [loud[3 * RATE :], np.zeros(RATE)], atol=1e-4)
    assert "NaN or infinity, played as silence, in broken." in player.notes
    json.dumps(player.overview, allow_nan=False)


@pytest.mark.parametrize("channels", range(3, 9))
def test_every_channel_is_heard(channels):
    samples = np.eye(channels).repeat(100, axis=0)
    _, (buffer,) = dx.play(samples, sample_rate=RATE).window(0)
    assert np.frombuffer(buffer, "<i2").reshape(2, -1).any(axis=0).all()


@slow
def test_a_spectrogram_peaks_at_the_tone():
    song = dx.stems({"a": tone(300), "b": np.concatenate([tone(1000, 1), tone(4000, 1)])}, sample_rate=RATE)
    levels, frequencies = spectrogram.spectrogram(song, 1, 0, song.samples)
    assert frequencies[levels.argmax(axis=0)[[250, 750]]] == pytest.approx([1000, 4000], rel=0.04)
    assert -10 < levels.max() < 3


@slow
def test_a_spectrogram_has_every_hit_and_channels_do_not_cancel():
    hits = np.zeros(240 * RATE, "f4")
    starts = np.arange(24) * 159_731 + 5000
    hits[starts[:, None] + np.arange(80)] = tone(3000)[:80]
    song = dx.stems({"hits": np.stack([hits, -hits])}, sample_rate=RATE)
    is_loud = spectrogram.spectrogram(song, 0, 0, song.samples).levels.max(axis=0) > -45
    assert is_loud[(starts + 40) * spectrogram.COLUMNS // song.samples].all() and is_loud.sum() <= 2 * 24
    assert spectrogram.spectrogram(song, 0, song.samples - 1, song.samples).levels.max() < -100


@pytest.mark.parametrize("rate", [4000, 192_000])
def test_a_rate_that_browsers_do_not_take_is_labelled_and_measured_as_it_is(rate):
    player = dx.play(np.tile([0.5, -0.5], rate // 2), sample_rate=rate)
    assert player.stems["description"].endswith(f"{rate // 1000} kHz mono, played at 48 kHz")
    assert player.levels["audio"] == {"peak_db": -6.0, "rms_db": -6.0}
    assert len(player.window(0)[1][0]) == 2 * player.stems["samples"] == 2 * 48_000


@pytest.mark.parametrize("group", [list, np.stack, np.column_stack, lambda parts: [each.tolist() for each in parts]])
def test_sources_are_stems_and_a_mask_is_none(group):
    parts = [tone(100, seconds=1), tone(900, seconds=1)]
    row = {"mixture": sum(parts), "sources": group(parts), "attention_mask": np.ones(RATE, "i4")}
    player = dx.play(row, sample_rate=RATE)
    assert player.song.names == ["mixture", "sources 0", "sources 1"] and player.song.channels == 1
    assert player.notes == ["The stems sum to the mixture exactly."]


def test_other_makes_of_a_row():
    stereo = np.stack([tone(100), tone(200)])
    whole = (tone(100) * 32768).astype("i8")
    rows = {
        ("mixture", "sources"): {"mixture": stereo, "sources": stereo},
        ("a", "b"): {"stems": {"a": stereo, "b": stereo}},
        ("parts 0", "parts 1"): {"parts": [tone(100), tone(100, seconds=1)]},
        ("noisy", "clean"): {"noisy": tone(100), "clean": whole, "labels": np.array([-100, 5] * RATE)},
    }
    assert [tuple(dx.stems(row, sample_rate=RATE).names) for row in rows.values()] == list(rows)


def test_what_python_sets_is_checked():
    player = dx.play({"drums": tone(100), "bass": tone(50)}, sample_rate=RATE)
    player.solo, player.gain, player.zoom = ["Drums"], {"BASS": -3}, [2, 99]
    assert (player.solo, player.gain, player.zoom) == (["drums"], {"bass": -3}, [2, 4])
    for name, value, words in [
        ("mute", ["piano"], "'drums', 'bass'"),
        ("zoom", [5, 9], "to 4 s"),
        ("loop", [1], "an end"),
    ]:
        with pytest.raises(dx.OptionError, match=words):
            setattr(player, name, value)
    player.playing, player.position = True, 3
    player.position = 3
    assert player.returns == 1


@slow
@linux_only
def test_an_hour_is_measured_and_played_in_bounded_memory(tmp_path):
    minute = (np.stack([tone(200, seconds=60)] * 2, axis=1) * 32768).round().astype("i2")
    with soundfile.SoundFile(tmp_path / "hour.wav", "w", RATE, 2, "PCM_16") as file:
        for _ in range(60):
            file.write(minute)
    code = """
        import re, sys, dsexplore as dx
        peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
        dx.play
        before, player = peak(), dx.play(sys.argv[1])
        assert player.levels["hour"]["peak_db"] == -12 and player.window(1199)[1][0] and len(str(player.overview)) < 20_000
        print(peak() - before)"""
    assert int(run_python(code, tmp_path / "hour.wav")) < 120 * MIB  # decoded, it is 440 MiB


@slow
def test_folders_of_songs_are_tables_and_a_row_opens_in_the_player(tmp_path):
    browser = dx.explore(dx.demo.stem_folders(tmp_path, songs=2, seconds=1))
    assert browser.data.columns == ["name", "seconds", "mixture", "drums", "bass", "other", "vocals"]
    assert browser.data.head()["name"].tolist() == ["song-0", "song-1"]
    browser.inspect(1)
    assert np.array_equal(browser.song.read(), dx.stems(tmp_path / "songs/song-1").read())
    browser.inspect(None)
    assert browser.song is None and browser.stems == {}
    for seed in (0, 1):
        dx.demo.stem_file(tmp_path / "mp4", seconds=1, seed=seed)
    browser = dx.explore(tmp_path / "mp4")
    browser.inspect(1)
    assert (browser.stems["title"], len(browser.stems["names"])) == ("song-1.stem.mp4", 5)
    with pytest.raises(dx.SourceError, match="several songs"):
        dx.play(tmp_path / "mp4")
