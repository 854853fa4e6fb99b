"""A deep check holds each song against itself and against the others."""

import dataclasses
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import datasets
import numpy as np
import pytest
from scipy.signal import resample_poly

import dsexplore as dx
from dsexplore.demo.sounds import write_stem_file
from dsexplore.integrity.songs import measuring
from dsexplore.integrity.songs.faults import Entry, faults
from dsexplore.integrity.songs.measuring import Measured
from dsexplore.songs.analysis import Analysis
from dsexplore.songs.summing import Misfit, Sum
from dsexplore.songs.tracks import Track
from tests.songs.folders import NAMES, RATE, parts, write, write_slakh
from tests.support import codes, slow

BAD = ["train/no vocals", "train/short bass", "train/shifted", "train/fast", "train/mono", "train/cut", "test/again"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("hq")
    for seed in range(5):
        write(root / "train" / f"sound {seed}", parts(seed), "WAV" if seed == 1 else "wav")
    write(root / "train/sound 2", {"vocals old": parts(99, seconds=1)["vocals"]})
    (root / "train/sound 3/notes.txt").write_text("take 2")
    loud = {name: 7 * samples for name, samples in parts(5).items() if name != "mixture"}
    loud = {name: samples.clip(-0.99, 0.99) for name, samples in loud.items()}
    write(root / "train/clipped", {"mixture": sum(loud.values()).clip(-1, 1), **loud}, "flac")
    write(root / "test/shifted", parts(6))
    write(root / "train/no vocals", {name: each for name, each in parts(10).items() if name != "vocals"})
    write(root / "train/short bass", parts(11) | {"bass": parts(11)["bass"][:-240]})
    write(root / "train/shifted", parts(12) | {"drums": np.roll(parts(12)["drums"], 2048, axis=0)})
    write(write(root / "train/fast", parts(13)), {"other": resample_poly(parts(13)["other"], 2, 1)}, rate=2 * RATE)
    write(root / "train/mono", {name: each[:, 0] for name, each in parts(14).items()})
    cut = write(root / "train/cut", parts(15)) / "bass.wav"
    cut.write_bytes(cut.read_bytes()[:20_000])
    write(root / "test/again", {name: each / 2 for name, each in parts(0).items()}, "flac", subtype="PCM_24")
    return root


@pytest.fixture(scope="module")
def report(root):
    return dx.check(root, deep=True)


def exported(report):
    module = {}
    exec(report.to_code(), module)
    return SimpleNamespace(**module)


@slow
def test_each_fault_names_its_song_and_no_sound_one_is_named(report):
    found = {(each.code, each.key): each.message for each in report.findings if each.key in BAD}
    assert "no vocals" in found["missing-stem", "train/no vocals"]
    assert "bass 240 samples short" in found["unequal-stems", "train/short bass"]
    assert "drums is 2,048 samples late" in found["stems-do-not-sum", "train/shifted"]
    assert "other at 16,000 Hz" in found["unequal-rates", "train/fast"]
    assert "1-channel" in found["unequal-channels", "train/mono"]
    assert "train/sound 0" in found["split-overlap", "test/again"]
    assert {each.key for each in report.findings} <= {*BAD, None}
    assert "6 of 14 rows" in report.verdict


@slow
def test_stems_are_not_counted_as_rows_beside_the_songs(report):
    assert report.verdict.count("rows") == 1
    assert list(report.evidence.header) == ["split", "shards", "whole", "size"]


@slow
def test_the_export_leaves_the_songs_out_by_name(root, report):
    module = exported(report)
    assert sorted(module.BAD_SONGS) == sorted(BAD)
    folders = sorted(root.glob("*/*"))
    sound = [path for path in folders if path.relative_to(root).as_posix() not in BAD]
    assert module.without_bad_rows(folders) == sound
    assert module.without_bad_rows(["sound 1", "mono"]) == ["sound 1"]
    with pytest.raises(ValueError, match="Several songs are called shifted"):
        module.without_bad_rows(["shifted"])
    musdb = SimpleNamespace(tracks=[SimpleNamespace(name=each.name, path=f"{each}/mixture.wav") for each in folders])
    assert [track.name for track in module.without_bad_rows(musdb).tracks] == [each.name for each in sound]
    rows = datasets.Dataset.from_dict(
        {"name": [each.name for each in folders], "mix": [f"{each}/a.wav" for each in folders]}
    )
    assert module.without_bad_rows(rows.shuffle(0)).sort("mix")["name"][:] == [each.name for each in sound]


@slow
def test_a_finding_opens_in_the_player(report):
    panel = dx.explore(report)
    panel.open_finding([each.key for each in report.findings].index("train/shifted"))
    assert panel.stems["title"] == "train/shifted"
    panel._analysing.join()
    assert "drums is 2,048 samples late" in panel.overview["notes"][-1]
    panel.inspect()
    assert panel.song is None


@slow
def test_stem_files_on_an_executor(tmp_path):
    (tmp_path / "train").mkdir()
    (tmp_path / "test").mkdir()
    songs = {
        "train/a": parts(0),
        "train/b": parts(1),
        "train/late": parts(2) | {"bass": np.roll(parts(2)["bass"], 300, axis=0)},
        "train/few": parts(3, NAMES[:3]),
        "test/c": parts(4),
    }
    for name, stems in songs.items():
        write_stem_file(tmp_path / f"{name}.stem.mp4", stems, RATE)
    shutil.copy(tmp_path / "train/a.stem.mp4", tmp_path / "test/Copy.STEM.MP4")
    (tmp_path / "train/empty.stem.mp4").touch()
    with ThreadPoolExecutor(1) as executor, pytest.MonkeyPatch.context() as patch:
        patch.setattr(measuring, "TASKS_A_CORE", 1)
        patch.setattr(measuring, "core_count", lambda: 1)
        report = dx.check(tmp_path, deep=True, executor=executor)
    assert sorted(codes(report)) == ["empty-file", "missing-stem", "split-overlap", "stems-do-not-sum"]
    kept = exported(report).without_bad_rows(sorted(tmp_path.glob("*/*")))
    assert [path.name for path in kept] == ["c.stem.mp4", "a.stem.mp4", "b.stem.mp4"]


@slow
def test_numbered_stems_below_their_mixture(tmp_path):
    numbers = [(0, 1, 2), (0, 1, 2), (0, 1, 2, 3), (0, 2, 3), (0, 1, 2, 4), (1, 2)]
    songs = [write_slakh(tmp_path / f"train/Track{seed:05}", seed, own) for seed, own in enumerate(numbers)]
    (songs[4] / "stems/S04.flac").unlink()
    (songs[5] / "mix.flac").unlink()
    (songs[1] / "stems/S00.flac").rename(songs[1] / "stems/S05.flac")
    assert dx.open(tmp_path)[3].keys() >= {"mix", "S00", "S02", "S03"}
    assert dx.stems(songs[3]).names == ["mix", "S00", "S02", "S03"]
    report = dx.check(tmp_path, deep=True)
    found = {each.code: each.key for each in report.findings}
    assert found == {"stems-do-not-sum": "train/Track00004", "missing-stem": "train/Track00005/stems"}
    assert exported(report).without_bad_rows(songs) == songs[:4]
    assert exported(report).without_bad_rows(sorted(songs[4].rglob("*.flac"))) == []


def test_stems_beside_their_mixture_leave_a_subfolder_out(tmp_path):
    write(write(tmp_path, parts(0)) / "stems", parts(1, ("kick", "snare")))
    assert dx.stems(tmp_path).names == ["mixture", *NAMES]


@slow
def test_a_song_that_was_not_measured_is_not_called_sound(tmp_path, monkeypatch):
    write(tmp_path / "one", parts(0))
    monkeypatch.setattr(measuring, "_measure_on_cores", lambda *_: {})
    report = dx.check(tmp_path, deep=True)
    assert codes(report) == ["not-checked"]
    assert report.verdict.startswith("The check did not finish")


@pytest.mark.parametrize(("lengths", "columns"), [((1, 2, 3), {"erhu", "pipa"}), ((1, 1, 1), {"audio"})])
def test_folders_with_any_names_are_songs_if_their_lengths_say_so(tmp_path, lengths, columns):
    for seed, seconds in enumerate(lengths):
        stems = parts(seed, ("erhu", "pipa"), seconds)
        write(tmp_path / f"piece {seed}", {name: stems[name] for name in ("erhu", "pipa")})
    assert columns <= dx.open(tmp_path)[0].keys()


def sum_of(source, **options):
    analysis = Analysis(dx.stems(source, **options))
    list(analysis.steps())
    return analysis.sum()


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("drums", lambda stem: np.roll(stem, -3, axis=0), "drums is 3 samples early"),
        ("bass", lambda stem: -stem, "bass is inverted"),
        ("vocals", lambda stem: stem / 2, "vocals is 6.0 dB too quiet"),
        ("mixture", lambda stem: np.roll(stem, -576, axis=0), "their sum is 576 samples late"),
        ("mixture", lambda stem: stem - parts(0)["other"], "the mixture lacks other"),
        ("drums", lambda stem: parts(1)["drums"], "unless they were decoded from lossy files"),
        ("drums", lambda stem: stem, "The stems sum to the mixture exactly"),
    ],
)
def test_the_stem_at_fault_is_named(name, change, words):
    stems = parts(0)
    assert words in str(sum_of(stems | {name: change(stems[name])}, sample_rate=RATE))


@slow
def test_a_real_stem_file_is_sound(ffmpeg):
    import stempeg

    assert "usual for lossy stems" in str(sum_of(stempeg.example_stem_path()))


def judged(*songs):
    """Each is the names of its stems, and its sum."""
    entries = []
    for row, (names, total) in enumerate(songs):
        measured = Measured([Track(name, RATE, 2) for name in names], [RATE] * len(names), total)
        entries.append(Entry(None, row, str(row), "", frozenset(names), measured))
    return [(fault.code, fault.song.row, fault.may_be_meant) for fault in faults(entries)]


def test_what_most_songs_share_is_no_error():
    names = ("mixture", *NAMES)
    decoded = Sum(16, -35, is_lossless=True)
    exact = Sum(70, -90, is_lossless=True)
    late = dataclasses.replace(decoded, misfit=Misfit("bass", 9, 1))
    assert judged(*[(names, decoded)] * 4) == []
    assert judged(*[(names, decoded)] * 4, (names, late)) == [("stems-do-not-sum", 4, False)]
    assert judged(*[(names, exact)] * 4, (names, decoded)) == [("stems-do-not-sum", 4, False)]
    assert {meant for *_, meant in judged(*[(names, Sum(3, -20, is_lossless=True))] * 4)} == {True}
    bands = ["mix drums bass", "mix drums piano", "mix cello piano", "mix drums bass vocals", "mix drums sax"]
    assert judged(*[(each.split(), exact) for each in bands]) == []
    assert judged((names[:-1], decoded)) == [("missing-stem", 0, False)]
