"""`dx.tune_stems`: one real run, and its decisions on given figures."""

import math
from pathlib import Path

import numpy as np
import pytest

import dsexplore as dx
from dsexplore.demo.sounds import write_stem_file
from dsexplore.excerpts import runs, tuner
from dsexplore.excerpts.finding import Songs
from dsexplore.verbs import function_for
from tests.search.given import Answer, GivenBench
from tests.songs.folders import RATE, parts, write, write_slakh
from tests.support import MIB, codes, slow, write_tar

SPEEDS = {"stempeg": 1, "seek": 30, "wav-float32": 300, "wav-16": 400, "flac-16": 50, "flac-24": 40}
SIZES = {"wav-float32": 100, "wav-16": 50, "flac-16": 25, "flac-24": 45}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("musdb")
    for seed in range(3):
        write_stem_file(root / f"{seed}.stem.mp4", {name: 8 * each for name, each in parts(seed).items()}, RATE)
    (root / "3.stem.mp4").write_bytes((root / "0.stem.mp4").read_bytes()[:900])
    return root


@slow
def test_a_real_run_measures_each_way(root, tmp_path, monkeypatch):
    monkeypatch.setattr(tuner, "find_spec", lambda _: None)  # stempeg takes seconds
    monkeypatch.setattr(tuner, "TIMED_SECONDS", 0)
    before = sorted(root.iterdir())
    tuning = dx.tune(root, excerpt_seconds=0.5, seconds=3600)  # the work ends long before
    trials = tuning.trials.set_index("way")
    assert list(trials.index) == list(SPEEDS)[1:]
    assert set(trials["status"]) == {"ok"}
    assert list(trials.index[trials["difference"] == 0]) == ["seek", "wav-float32"]
    assert 0 < trials["difference"]["wav-16"] < 1e-4 < 1 < trials["scale"]["wav-16"]
    assert trials["disk_bytes"]["wav-float32"] == pytest.approx(3 * 5 * 2 * RATE * 2 * 4, rel=0.15)
    assert codes(tuning) == ["undecodable"]
    assert sorted(root.iterdir()) == before
    names = {}
    exec(tuning.to_code(), names)
    assert {name for name in names if not name.startswith("_")} - {"convert"} == {"read_excerpt"}
    assert np.array_equal(names["read_excerpt"](before[1], 1, 0.5), dx.stems(before[1]).read(1, 0.5))
    assert "Nothing is clipped" in tuning.to_code(2).replace("\n# ", " ")
    tuning.save(tmp_path / "run.json")
    assert dx.load(tmp_path / "run.json").to_code() == tuning.to_code()
    assert "16-bit FLAC" in tuning._repr_html_()


def given(disk=10**12, bits=32, suffix=".mp4", noise=0, seconds=120, speeds=(), differences=(), failing=()):
    """Of 10 songs, of which one is converted."""
    sample = runs.Sample(Path("a"), 100, ["mixture", "Drums"], [0], Path(), noise)
    survey = runs.Survey([sample], 1000, 90 * MIB, bits, frozenset([suffix]), [])

    def answer(settings, function, **_):
        way = settings["way"]
        if function is runs.survey:
            return Answer(survey)
        rounding = 2**-16 if "16" in way and bits > 16 else 0
        difference = {"stempeg": math.nan, way: rounding, **dict(differences)}[way]
        speed = {**SPEEDS, **dict(speeds)}[way]
        figures = runs.Figures(speed, difference, 3, 1, 100, SIZES.get(way, 0) * MIB, 1, 1)
        return Answer(figures, status="failed" if way in failing else "ok")

    plan = tuner.StemPlan(Songs(Path("songs"), [Path("a")] * 10, [], []), 6, disk, Path())
    plan.baseline = {"way": "stempeg" if suffix == ".mp4" else "seek"}
    return GivenBench(answer).tune(plan, tuner.EachWay, seconds=seconds)


def test_the_fastest_way_that_keeps_the_values_wins():
    tuning = given()
    assert tuning.verdict.startswith("A copy as float32 WAV is 300× as fast as stempeg")
    assert "about 1000 MiB for 10 songs" in tuning.verdict
    assert "def convert" in tuning.to_code()
    assert given(failing=["stempeg"]).baseline.settings == {"way": "seek"}


def test_a_copy_has_to_fit_and_to_pay():
    tight = given(disk=900 * MIB)
    assert (tight.best.settings, codes(tight)) == ({"way": "seek"}, ["copy-too-large"])
    assert "def convert" not in tight.to_code()
    assert given(speeds={"wav-float32": 50}).best.settings == {"way": "seek"}


def test_files_of_16_bits_are_copied_only_into_another_format():
    wav = given(bits=16, suffix=".wav")
    assert list(wav.trials["way"]) == ["seek", "flac-16"]
    assert wav.verdict.startswith("Read the files as they are")
    assert "def read_excerpt" in wav.to_code()
    assert "import av" not in wav.to_code()
    assert given(bits=16, suffix=".flac").best.settings == {"way": "wav-16"}


def test_other_values_are_dropped_unless_the_codec_explains_them():
    clipped = given(differences={"wav-float32": 0.2, "seek": 0.01})
    assert clipped.best.settings == {"way": "stempeg"}
    assert "def read_excerpt" not in clipped.to_code() + clipped.to_code(1)
    noisy = given(disk=0, noise=0.01, differences={"seek": 0.01})
    assert noisy.best.settings == {"way": "seek"}
    assert "makes up some noise" in str(noisy)


@pytest.mark.parametrize("seconds", [0.1, 2.2])
def test_too_little_time_is_not_a_verdict(seconds):
    tuning = given(seconds=seconds)
    assert tuning.verdict.startswith("Not checked")
    assert tuning._repr_html_()


def test_tune_picks_it_for_songs_alone(root, tmp_path):
    write(tmp_path / "hq/train/a", parts(0), "FLAC")
    write(tmp_path / "clips/cat", {"1": np.zeros(9), "2": np.zeros(9)})
    write(tmp_path / "shards/example", parts(0))
    write_tar(tmp_path / "shards/0.tar", {"0.txt": b"a"})
    for source in (root, str(root / "*.mp4"), tmp_path / "hq", tmp_path / "hq/train/a", dx.open(tmp_path / "hq")):
        assert function_for("tune", source) is dx.tune_stems
    assert function_for("tune", write_slakh(tmp_path / "slakh/a", 0, range(3)).parent) is dx.tune_stems
    for name in ("clips", "shards", "absent"):
        assert function_for("tune", tmp_path / name) is not dx.tune_stems
    with pytest.raises(dx.SourceError, match="has no songs"):
        dx.tune_stems(tmp_path / "clips")
