import gzip
import subprocess
from pathlib import Path

import datasets
import librosa
import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import dsexplore as dx
from dsexplore.demo.sounds import band, write_stem_file
from dsexplore.songs.opening import open_song
from dsexplore.songs.streams import fill_from_start
from tests.support import corpus_entries, run_python, slow, stack, write_tar

RATE = 44_100
STEMS = band(6)
WHOLE = np.stack(list(STEMS.values()))


def assert_windows_are_slices(song):
    whole = song.read()
    rate = song.sample_rate
    assert whole.dtype == np.float32 and whole.shape[1] == round(song.seconds * rate)
    for start in (0, 0.01, *np.linspace(0.3, song.seconds, 9), song.seconds - 0.05, song.seconds + 5):
        first = round(start * rate)
        assert np.array_equal(song.read(start, 0.2), whole[:, first : first + round(0.2 * rate)]), start
    assert np.array_equal(song.read(0.5), whole[:, round(0.5 * rate) :])
    return whole


@slow
@pytest.mark.parametrize("codec", ["real", "aac", "alac"])
def test_stem_files_match_stempeg(ffmpeg, tmp_path, codec):
    import stempeg

    path = stempeg.example_stem_path() if codec == "real" else tmp_path / "song.m4a"
    if codec != "real":
        write_stem_file(path, STEMS, RATE, codec)
    expected, rate = stempeg.read_stems(str(path))
    song = dx.stems(path)
    assert song.names == (["mixture", "Drums", "Bass", "Other", "Vox"] if codec == "real" else list(STEMS))
    assert (song.sample_rate, song.notes) == (rate, [])
    np.testing.assert_allclose(assert_windows_are_slices(song), expected, atol=1e-4, rtol=0)


@slow
@pytest.mark.parametrize("entry", corpus_entries("audio"))
def test_corpus(corpus, entry):
    song = dx.stems(corpus / entry["path"])
    assert (len(song.names), song.sample_rate, song.channels, song.notes) == (
        1,
        entry["sample_rate"],
        entry["channels"],
        [],
    )
    assert song.seconds == pytest.approx(entry["seconds"], abs=1e-6)
    whole = assert_windows_are_slices(song)
    if not entry["path"].endswith(("samples.flac", "12_bit.flac", ".opus")):  # beyond libsndfile, or its own Opus
        np.testing.assert_allclose(whole[0], soundfile.read(corpus / entry["path"], always_2d=True)[0], atol=1e-4)
    assert dx.play(corpus / entry["path"]).window(0)[1][0]


@stack
@pytest.mark.parametrize("channels", range(1, 9))
@pytest.mark.parametrize(
    ("kind", "subtype"), [("WAV", "PCM_U8"), ("WAV", "DOUBLE"), ("FLAC", "PCM_24"), ("NIST", "PCM_16")]
)
def test_any_number_of_channels(tmp_path, channels, kind, subtype):
    samples = np.random.default_rng(0).uniform(-1, 1, (16_000, channels))
    soundfile.write(tmp_path / "clip", samples, 8000, subtype, format=kind)
    expected = soundfile.read(tmp_path / "clip", dtype="float32", always_2d=True)[0]
    assert np.array_equal(assert_windows_are_slices(dx.stems(tmp_path / "clip"))[0], expected)


@pytest.fixture(scope="module")
def long_wav(tmp_path_factory):
    """Too long for the player to decode from its start."""
    path = tmp_path_factory.mktemp("long") / "in.wav"
    soundfile.write(path, band(36)["mixture"], RATE)
    return path


@slow
@pytest.mark.parametrize("name", ["a.mp3", "a.ogg", "a.opus", "a.webm", "a.mka", "a.aac", "a.aiff", "a.m4a"])
def test_long_files_seek_to_the_sample(ffmpeg, long_wav, tmp_path, name):
    options = {"a.mp3": ["-q:a", "7"], "a.aac": ["-aac_pns", "0", "-aac_coder", "fast"]}.get(name, [])
    subprocess.run(["ffmpeg", "-v", "error", "-i", long_wav, *options, tmp_path / name], check=True)
    whole = assert_windows_are_slices(dx.stems(tmp_path / name))
    quick = open_song(tmp_path / name, exact=False)  # as the player reads
    assert (quick.samples, quick.notes) == (whole.shape[1], [])
    if name == "a.m4a":  # whose substituted noise differs after a seek
        return
    for start in range(1, 35):
        expected = whole[:, start * quick.sample_rate :][:, : quick.sample_rate]
        np.testing.assert_allclose(quick.read(start, 1), expected, atol=2e-3, err_msg=str(start))


@slow
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.sampled_from([8000, 22_050, 48_000]), st.sampled_from([16_000, RATE]), st.floats(0, 1.2), st.floats(0, 0.5))
def test_a_resampled_window_is_a_slice_of_what_librosa_gives(rate, wanted, start, seconds):
    samples = np.random.default_rng(0).uniform(-1, 1, rate + 7).astype("f4")
    song = dx.stems({"array": samples, "sampling_rate": rate}, sample_rate=wanted)
    expected = librosa.resample(samples, orig_sr=rate, target_sr=wanted, res_type="polyphase")
    assert np.array_equal(
        song.read(start, seconds)[0, :, 0], expected[round(start * wanted) :][: round(seconds * wanted)]
    )


@pytest.fixture
def folder(tmp_path):
    for name, samples in STEMS.items():
        soundfile.write(tmp_path / f"{name}.wav", samples, RATE, "FLOAT")
    (tmp_path / "._vocals.wav").write_text("litter")
    (tmp_path / "notes.txt").write_text("litter")
    return tmp_path


def each(make):
    return lambda folder: {name: make(folder / f"{name}.wav") for name in STEMS}


def tar_sample(folder):
    members = {f"song.{name}.wav.gz": gzip.compress((folder / f"{name}.wav").read_bytes(), 1) for name in STEMS}
    return dx.open(write_tar(folder / "a.tar", {**members, "song.txt": b"words", "song.cls": b"1"}))[0]


SOURCES = {
    "folder": lambda folder: folder,
    "list": lambda folder: [folder / f"{name}.wav" for name in STEMS],
    "paths": each(str),
    "bytes": each(Path.read_bytes),
    "stored bytes": each(lambda path: {"bytes": path.read_bytes(), "path": path.name}),
    "stored paths": each(lambda path: {"bytes": None, "path": str(path)}),
    "decoded": each(lambda path: {"array": STEMS[path.stem].T, "sampling_rate": RATE, "path": "gone.wav"}),
    "pairs": each(soundfile.read),
    "channels last": each(lambda path: STEMS[path.stem]),
    "tensors": each(lambda path: torch.tensor(STEMS[path.stem].T, requires_grad=True)),
    "lists": each(lambda path: STEMS[path.stem].T.tolist()),
    "tar sample": tar_sample,
}


@slow
@stack
@pytest.mark.parametrize("kind", SOURCES)
def test_every_source_gives_the_same_song(folder, kind):
    source = SOURCES[kind](folder)
    if isinstance(source, dict):
        source.update(title="a song", label=3, input_ids=list(range(20_000)), file="/elsewhere/song.wav")
    song = dx.stems(source, sample_rate=RATE if kind in ("channels last", "tensors", "lists") else None)
    assert (song.names, song.sample_rate, song.notes) == (list(STEMS), RATE, [])
    assert np.array_equal(song.read(), WHOLE)


@slow
def test_a_row_of_decoders(ffmpeg, folder):
    dataset = datasets.Dataset.from_list([SOURCES["stored bytes"](folder)])
    stereo = datasets.Audio(mono=False) if datasets.__version__ < "4" else datasets.Audio()
    row = dataset.cast(datasets.Features(dict.fromkeys(STEMS, stereo)))[0]
    np.testing.assert_allclose(dx.stems(row).read(), WHOLE, atol=1e-6)


def test_no_stem_is_dropped_in_silence(folder):
    lead = {"bytes": b"RIFF, and then nothing", "path": "lead.wav"}
    pcm = {"array": [16384] * RATE, "sampling_rate": RATE}
    song = dx.stems(
        {"mixture": folder / "mixture.wav", "pcm": pcm, "guess": STEMS["bass"][None], "lead": lead, "rate": 4}
    )
    assert song.names == ["mixture", "pcm", "guess"] and song.seconds == 6 and "lead is unreadable" in song.notes[0]
    assert song.read(0, 1)[1].min() == 0.5


def test_a_stem_is_missed_whatever_the_path_of_a_damaged_one_says(folder):
    song = folder / "drums and more"
    song.mkdir()
    for name in ("mixture", "bass", "other"):
        (folder / f"{name}.wav").rename(song / f"{name}.wav")
    (song / "vocals.wav").write_bytes(b"")
    notes = dx.stems(song).notes
    assert len(notes) == 2 and "vocals.wav is empty" in notes[0] and notes[1].endswith('has no stem named "drums".')


def test_bare_arrays():
    assert np.array_equal(dx.stems(WHOLE, sample_rate=RATE).read(), WHOLE)
    assert dx.stems({"a": np.full(99, -16384, "i2"), "sr": 8000}).read()[0, 0, 0] == -0.5
    with pytest.raises(dx.OptionError, match="sample_rate=44100"):
        dx.stems(STEMS)
    with pytest.raises(dx.SourceError, match=r"shape \(80, 3000\)"):
        dx.stems({"mel": np.zeros((80, 3000))}, sample_rate=RATE)


@slow
def test_unequal_stems_are_aligned_with_notes(folder):
    low = librosa.resample(STEMS["bass"][:, 0], orig_sr=RATE, target_sr=8000, res_type="polyphase")
    soundfile.write(folder / "bass.wav", low, 8000, "FLOAT")
    soundfile.write(folder / "drums.wav", STEMS["drums"][:RATE], RATE, "FLOAT")
    (folder / "vocals.wav").unlink()
    song = dx.stems(folder)
    whole = assert_windows_are_slices(song)
    np.testing.assert_allclose(whole[2, :-99], STEMS["bass"][:-99], atol=2e-3)
    assert np.array_equal(whole[1, :RATE], STEMS["drums"][:RATE]) and not whole[1, RATE:].any()
    for note, words in zip(
        song.notes, ['no stem named "vocals"', "drums 1.000 s", "bass 8,000 Hz", "channels in bass"], strict=True
    ):
        assert words in note


@slow
@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3", "a.ogg", "a.m4a", "a.sph"])
def test_a_cut_file_is_named_and_plays_as_far_as_it_decodes(ffmpeg, folder, name):
    path = folder / name
    if name == "a.sph":
        soundfile.write(path, STEMS["mixture"], RATE, format="NIST")
    else:
        subprocess.run(
            ["ffmpeg", "-v", "error", "-i", folder / "mixture.wav", "-movflags", "faststart", path], check=True
        )
    whole = dx.stems(path).read()
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    song = dx.stems(path)
    assert [each.code for each in dx.check(path).findings] == ["truncated"]
    assert f"{name} is cut short" in song.notes[0] and 1.5 < song.seconds < 4
    assert np.array_equal(song.read()[:, :-5000], whole[:, : song.samples - 5000])


@stack
def test_what_cannot_play_is_named(folder, tmp_path_factory):
    (folder / "drums.wav").write_bytes(b"")
    (folder / "bass.wav").write_bytes(b"no sound here")
    song = dx.stems(folder)
    assert song.names == ["mixture", "other", "vocals"] and len(song.notes) == 2
    assert "drums.wav is empty" in song.notes[0] and "bass.wav is not audio" in song.notes[1]
    row = {"vocals": folder / "vocals.wav", "bass": None, "drums": "/gone/drums.wav"}
    assert [note.split(".")[0] for note in dx.stems(row).notes] == [
        "The row has no bass: its value is null",
        "/gone/drums",
    ]
    cut = Path(dx.demo.stem_file(tmp_path_factory.mktemp("cut"), seconds=1))
    cut.write_bytes(cut.read_bytes()[:9000])
    for source, message in [
        (cut, "stem.mp4 is cut short"),
        (folder / "notes.txt", "not audio"),
        ({"a": 1}, "holds no audio"),
    ]:
        with pytest.raises(dx.SourceError, match=message):
            dx.play(source)


@slow
def test_no_system_ffmpeg_and_no_librosa_for_sound_and_waveforms():
    code = """
        import os, sys, dsexplore as dx
        os.environ["PATH"] = ""
        player = dx.play(dx.demo.stem_file(seconds=2))
        print(len(player.window(0)[0]), len(player.levels), "librosa" in sys.modules)"""
    assert run_python(code) == "5 5 False"


@stack
@pytest.mark.parametrize("name", ["song.wav", "song.stem.mp4"])
def test_tags_that_are_not_utf_8(name, tmp_path):
    path = tmp_path / name
    if name.endswith(".wav"):
        with soundfile.SoundFile(path, "w", RATE, 2) as file:
            file.title = "cafX"
            file.write(STEMS["bass"][:RATE])
    else:
        write_stem_file(path, {"cafX": STEMS["bass"][:RATE], "drums": STEMS["drums"][:RATE]}, RATE)
    clean = dx.stems(path).read()
    assert b"cafX" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"cafX", "café".encode("latin-1")))
    song = dx.stems(path)
    assert np.array_equal(song.read(), clean) and dx.check(path, deep=True).ok
    assert " ".join(song.names).encode()  # a lone surrogate could not be sent to a widget


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "PCM_32", "FLOAT"])
def test_wav_windows_need_no_decoder_and_end_with_the_samples(tmp_path, monkeypatch, subtype):
    path = tmp_path / "a.wav"
    soundfile.write(path, np.random.default_rng(0).uniform(-1, 1, (70_001, 3)), 8000, subtype)
    expected = soundfile.read(path, dtype="float32")[0]
    with path.open("ab") as file:
        file.write(b"LIST\4\0\0\0INFO")
    song = dx.stems(path)
    monkeypatch.delattr("av.open")
    assert np.array_equal(song.read()[0], expected)
    assert np.array_equal(song.read(8, 2)[0], expected[64_000:])


@slow
@pytest.mark.parametrize("is_damaged", [False, True])
def test_streams_decoded_side_by_side_equal_those_decoded_in_turn(tmp_path, is_damaged):
    path = tmp_path / "it's [a]; b:c,ü.stem.mp4"
    write_stem_file(path, dict(list(band(7).items())[:2]), 44_100)
    content = bytearray(path.read_bytes())
    if is_damaged:
        content[len(content) // 3 : len(content) // 3 + 2000] = b"\xff" * 2000
        path.write_bytes(content)
    in_turn = dx.stems({"audio": bytes(content)})
    song = dx.stems(path)
    for seconds in (None, 5.5):
        assert np.array_equal(song.read(0, seconds), in_turn.read(0, seconds))
    assert bool(song.notes) == is_damaged
    if not is_damaged:
        path = path.rename(str(path).replace("ü", "u"))  # older PyAV takes only ASCII here, and then decodes in turn
        assert fill_from_start(str(path), {1: np.zeros((400_000, 2), np.float32)}) == {1: song.samples}


def test_streams_that_stempeg_has_only_numbered_get_the_names_of_musdb(tmp_path):
    write_stem_file(tmp_path / "a.stem.mp4", {f"Stem {at}": np.zeros((2000, 2), np.float32) for at in range(5)}, 8000)
    assert dx.stems(tmp_path / "a.stem.mp4").names == ["mixture", "drums", "bass", "other", "vocals"]
