"""The exported reader gives what `Song.read` does, and `convert` harms nothing."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

import dsexplore as dx
from dsexplore.demo.sounds import write_stem_file
from dsexplore.excerpts.finding import find_songs
from dsexplore.excerpts.ways import code_of, stream_names
from tests.songs.folders import NAMES, RATE, parts, write, write_slakh
from tests.support import slow, stack

MUSDB = ["mixture", *NAMES]
WINDOWS = [(0, 0.5), (0.31, 1), (1.2345, 0.25), (1.9, 1), (0.7, None), (9, 1)]


def code(source, way):
    songs = find_songs(source)
    return code_of(way, songs, MUSDB if songs.endings else [], {".mp4"})


def module(source, way):
    names = {}
    exec(code(source, way), names)
    return SimpleNamespace(**names)


def assert_reads_as(read, path, original, atol=0):
    song = dx.stems(original)
    for start, seconds in WINDOWS:
        excerpt = read(path, start, seconds)
        assert excerpt.dtype == np.float32
        np.testing.assert_allclose(excerpt, song.read(start, seconds), rtol=0, atol=atol)


@pytest.fixture(scope="module")
def musdb(tmp_path_factory):
    """The first song passes full scale, as those of MUSDB18 do."""
    root = tmp_path_factory.mktemp("musdb")
    for name, level in (("test/Loud - it's 1.5.stem.mp4", 8), ("train/quiet.STEM.MP4", 1)):
        (root / name).parent.mkdir()
        write_stem_file(root / name, {key: level * each for key, each in parts(level).items()}, RATE)
    (root / "README.md").write_text("stems")
    (root / "train/._quiet.stem.mp4").write_bytes(b"\0\5\26\7")
    return root


@stack
def test_a_seek_in_a_stem_file_is_exact(musdb):
    for path in find_songs(musdb).paths:
        assert_reads_as(module(musdb, "seek").read_excerpt, path, path)


@slow
def test_a_real_stem_file_is_read_as_stempeg_reads_it(ffmpeg):
    import stempeg

    path = stempeg.example_stem_path()
    expected = stempeg.read_stems(path, dtype=np.float32)[0][:, 3 * 44_100 : 5 * 44_100]
    np.testing.assert_allclose(module(path, "seek").read_excerpt(path, 3, 2), expected, atol=1e-6)
    assert stream_names(dx.stems(path).names) == MUSDB


@pytest.mark.parametrize(
    ("extension", "subtype"), [("WAV", "PCM_16"), ("flac", "PCM_24"), ("wav", "FLOAT"), ("ogg", None), ("mp3", None)]
)
def test_an_uneven_folder_is_read_as_the_player_reads_it(tmp_path, extension, subtype):
    stems = parts(0, ("Vocals", "erhu", "drums"))
    stems |= {"erhu": stems["erhu"][:, 0], "drums": stems["drums"][:-3000]}
    song = write(tmp_path / "a", stems, extension, subtype=subtype)
    (song / "cover.txt").write_text("no stem")
    read = module(tmp_path, "seek").read_excerpt
    assert_reads_as(read, song, song, atol=1e-6)
    write(song, {"Vocals": stems["Vocals"][::2]}, extension, RATE // 2 * 3, subtype)
    assert_reads_as(read, song, song, atol=1e-6)


@pytest.mark.parametrize(
    ("way", "step"), [("wav-float32", 0), ("wav-16", 2**-15), ("flac-16", 2**-15), ("flac-24", 2**-22)]
)
def test_a_copy_is_a_folder_a_song_and_clips_nothing(musdb, tmp_path, way, step):
    export = module(musdb, way)
    loud, quiet = export.convert(tmp_path)
    extension = way.partition("-")[0]
    assert [loud, quiet] == [tmp_path / "test/Loud - it's 1.5", tmp_path / "train/quiet"]
    assert sorted(tmp_path.iterdir()) == [tmp_path / "test", tmp_path / "train"]
    assert {file.name for file in loud.iterdir()} == {f"{name}.{extension}" for name in MUSDB}
    originals = find_songs(musdb).paths
    peak = np.abs(dx.stems(originals[0]).read()).max()
    assert peak > 1.5
    assert_reads_as(export.read_excerpt, loud, originals[0], atol=step * peak)
    vocals, rate = soundfile.read(quiet / f"vocals.{extension}", dtype="float32")
    assert rate == RATE
    np.testing.assert_allclose(vocals, dx.stems(originals[1]).read()[4], rtol=0, atol=step)


@slow
def test_convert_goes_on_after_a_kill(musdb, tmp_path):
    dying = """
import os, sys
write = _soundfile.SoundFile.write
def write_and_die(file, samples):
    write(file, samples)
    if file.name.endswith("bass.wav") and os.path.exists(sys.argv[1] + "/test"):
        os._exit(9)
_soundfile.SoundFile.write = write_and_die
convert(sys.argv[1])
"""
    script = "import sys; sys.modules['dsexplore'] = None\n" + code(musdb, "wav-16") + dying
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == 9
    assert sorted(each.name for each in tmp_path.iterdir()) == [".unfinished", "test"]
    before = {file: file.stat().st_mtime_ns for file in tmp_path.glob("test/*/*")}
    assert len(module(musdb, "wav-16").convert(tmp_path)) == 2
    assert len(list(tmp_path.rglob("*.wav"))) == 10
    assert before == {file: file.stat().st_mtime_ns for file in before}


def test_convert_overwrites_nothing_and_names_what_it_left(tmp_path):
    source = tmp_path / "source"
    for seed, name in enumerate(("broken", "sound", "taken")):
        write(source / name, parts(seed), "flac")
    (source / "broken/bass.flac").write_bytes(b"fLaC")
    mine = write(tmp_path / "copy/taken", {"vocals": parts(9)["vocals"]}) / "vocals.wav"
    content = mine.read_bytes()
    convert = module(source, "wav-16").convert
    with pytest.raises(RuntimeError, match=r"(?s)broken: .*taken exists and is no such copy"):
        convert(tmp_path / "copy")
    assert mine.read_bytes() == content
    assert sorted(each.name for each in (tmp_path / "copy").iterdir()) == ["sound", "taken"]
    assert np.array_equal(dx.stems(tmp_path / "copy/sound").read(), dx.stems(source / "sound").read())
    assert convert(tmp_path / "some", [source / "sound"]) == [tmp_path / "some/sound"]
    with pytest.raises(ValueError, match="among the songs"):
        convert(source / "wav")


def test_convert_takes_no_old_copy_for_a_song_that_was_mended(tmp_path):
    song = write(tmp_path / "source/a", parts(0), "flac")
    convert = module(song.parent, "wav-16").convert
    (copy,) = convert(tmp_path / "copy")
    assert convert(tmp_path / "copy") == [copy]
    os.utime(song / "bass.flac", (0, (copy / "bass.wav").stat().st_mtime + 60))
    with pytest.raises(RuntimeError, match="it has changed since"):
        convert(tmp_path / "copy")


def test_stems_below_their_mixture_stay_there_in_the_copy(tmp_path):
    songs = [write_slakh(tmp_path / f"slakh/train/Track{seed}", seed, range(2 + seed)) for seed in range(2)]
    export = module(tmp_path / "slakh", "wav-16")
    copies = export.convert(tmp_path / "copy")
    assert copies == export.convert(tmp_path / "copy") == [tmp_path / "copy/train" / song.name for song in songs]
    names = ["mix", "stems/S00", "stems/S01"]
    expected = [soundfile.read(songs[0] / f"{name}.flac", dtype="float32")[0] for name in names]
    assert np.array_equal([soundfile.read(copies[0] / f"{name}.wav")[0] for name in names], expected)
    assert np.array_equal(export.read_excerpt(songs[0]), expected)
    assert_reads_as(export.read_excerpt, copies[1], songs[1])


def test_a_glob_converts_only_what_it_matches(musdb, tmp_path):
    assert module(musdb / "test/*.mp4", "wav-16").convert(tmp_path) == [tmp_path / "Loud - it's 1.5"]
