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
    try:
        levels, frequencies = spectrogram.spectrogram(song, 1, 0, song.samples)
    finally:
        spectrogram.release()
    assert frequencies[levels.argmax(axis=0)[[250, 750]]] == pytest.approx([1000, 4000], rel=0.04)
    assert -10 < levels.max() < 3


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
