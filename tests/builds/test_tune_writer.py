import json
import sys
from pathlib import Path

import datasets
import numpy as np
import pytest
from datasets import Audio, Features, Value

import dsexplore as dx
from dsexplore.builds.tuning.forecast import Forecast
from dsexplore.builds.tuning.survey import Survey
from tests.builds.jobs import FEATURES, real_build, rows_of
from tests.support import MIB, codes, finding, linux_only


@linux_only
@pytest.mark.parametrize(
    ("kind", "count", "size", "default", "budget"),
    [
        ("audio", 60, 2 * MIB, 100, 300 if datasets.__version__ < "4" else 480),
        ("binary", 120, 2 * MIB, 100, 420),
        ("floats", 60, MIB // 6, 1000, 200),
    ],
)
def test_the_forecast_and_the_export_hold_in_real_builds(kind, count, size, default, budget, tmp_path, ffmpeg):
    arguments = {"kind": kind, "count": count, "size": size}
    tuning = dx.tune(rows_of, features=FEATURES[kind], gen_kwargs=arguments, rows=count, memory_budget=budget * MIB)
    baseline, best = tuning.baseline, tuning.best
    assert (
        baseline.settings == {"writer_batch_size": default} and baseline.status == "over budget" and baseline.predicted
    )
    assert tuning.trials["measured_bytes"].max() <= budget * MIB and tuning.edit.startswith("writer_batch_size=")
    peak, *rows = real_build(baseline.code, kind, count, size, tmp_path / "default")
    assert baseline.peak_bytes == pytest.approx(peak, rel=0.3) and peak > budget * MIB
    tuned_peak, *tuned_rows = real_build(tuning.to_code(), kind, count, size, tmp_path / "tuned")
    assert tuned_peak < budget * MIB and tuned_rows == rows and best.peak_bytes == pytest.approx(tuned_peak, rel=0.2)
    assert finding(tuning, "writer-batch").row == baseline.extras["runs_out_at_row"] <= min(default, count) - 1
    assert json.loads(json.dumps(tuning.to_dict(), allow_nan=False))["edit"] in tuning._repr_html_()
    if kind == "audio":
        disk = tuning.storage.set_index("form")["disk_bytes"]
        assert disk["WAV bytes"] == pytest.approx(size, rel=0.02) == disk["arrays"] / 2 and disk["paths"] < 1000
        assert tuning.storage["peak_bytes"].idxmax() == 0 and (tuning.storage["decode_seconds"] > 0).all()
    assert tuning.storage.empty == (kind != "audio")


def builder_class():
    class Blobs(datasets.GeneratorBasedBuilder):
        def _info(self):
            return datasets.DatasetInfo(features=Features(blob=Value("binary")))

        def _split_generators(self, _):
            return [datasets.SplitGenerator(name, gen_kwargs={"count": n}) for name, n in [("train", 60), ("test", 3)]]

        def _generate_examples(self, count):
            for index in range(count):
                yield index, {"blob": bytes([index + 1]) * 2**21}

    return Blobs


@linux_only
@pytest.mark.parametrize("as_instance", [False, True])
def test_builders_and_an_untouched_cache(as_instance, tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    monkeypatch.setenv("HF_HOME", str(cache))
    job = builder_class()(cache_dir=str(cache)) if as_instance else builder_class()
    before = sorted(cache.rglob("*"))
    tuning = dx.tune(job, memory_budget="350MiB")
    assert sorted(cache.rglob("*")) == before and tuning.rows == 63
    size = tuning.best.settings["writer_batch_size"]
    assert tuning.edit == f"DEFAULT_WRITER_BATCH_SIZE = {size}" and size < 60
    exec(tuning.to_code(), module := {})
    built = module["build_dataset"](job, cache_dir=str(tmp_path / "out"))
    assert built.num_rows == {"train": 60, "test": 3} and len(built["train"].data.to_batches()[0]) == size
    assert sorted(cache.rglob("*")) == before


def test_a_job_that_fits_is_left_alone_and_may_use_datasets_itself(system):
    tuning = dx.tune(lambda: iter(datasets.Dataset.from_dict({"n": range(9)}).shuffle().map(lambda _: {"m": 1})))
    assert tuning.rows == 9
    assert tuning.best is tuning.baseline and not tuning.findings and tuning.to_code().startswith("# Keep")


@linux_only
def test_one_late_heavy_stretch_decides():
    def job():
        for index in range(400):
            yield {"blob": bytes([1]) * (2**22 if 300 <= index < 350 else 1000)}

    tuning = dx.tune(job, features=FEATURES["binary"], memory_budget="400MiB")
    assert tuning.baseline.status == "over budget" and 300 <= tuning.baseline.extras["runs_out_at_row"] < 400
    assert tuning.best.ok and tuning.best.settings["writer_batch_size"] <= 25


@pytest.mark.parametrize("seed", range(5))
def test_the_heaviest_batch_of_unseen_rows_is_allowed_for(seed):
    sizes = np.random.default_rng(seed).lognormal(0, 0.6, 5000)
    forecast = Forecast(Survey(0, held=list(sizes[:300])), 0, rows=5000)
    for size in (20, 100):
        assert forecast.held(size) == pytest.approx(sizes.reshape(-1, size).sum(axis=1).max(), rel=0.2)


@linux_only
def test_the_limit_on_one_column():
    def job():
        while True:
            yield {"clip": {"bytes": bytes([1]) * 31_750_000, "path": None}}

    features = Features(clip={"bytes": Value("binary"), "path": Value("string")})
    tuning = dx.tune(job, features=features, rows=150, memory_budget="1000GiB", seconds=12)
    assert (
        "'clip'" in finding(tuning, "column-overflow").message
        and "67 or less" in finding(tuning, "column-overflow").fix
    )
    assert tuning.baseline.status == "rejected" and tuning.best.ok and tuning.best.settings["writer_batch_size"] <= 67


@linux_only
def test_a_leak_and_types_that_widen():
    def job(kept=[]):  # noqa: B006
        for index in range(100):
            kept.append(b"x" * 2**20)
            yield {"blob": bytes([1]) * 2**21, "score": 1 if index < 3 else 0.5}

    tuning = dx.tune(job, memory_budget="520MiB")
    assert (
        "'score'" in finding(tuning, "types-inferred").message and "a row" in finding(tuning, "memory-growth").message
    )
    assert set(tuning.trials.query("writer_batch_size <= 3")["status"]) == {"rejected"} and tuning.best.ok


def third(value):
    def job():
        for index in range(5):
            yield value() if index == 3 else {"n": index}

    return job


NUMBERS = Features(n=Value("int32"))


@pytest.mark.parametrize(
    ("job", "features", "code", "row", "words"),
    [
        (third(lambda: 1 / 0), NUMBERS, "job-error", 3, ["ZeroDivisionError", "1 / 0", "test_tune_writer.py"]),
        (third(lambda: {"n": "three"}), NUMBERS, "feature-mismatch", 3, ["column 'n'", "int32", "yield value()"]),
        (third(lambda: {"n": 2**40}), NUMBERS, "feature-mismatch", 3, ["column 'n'", "yield value()"]),
        (third(lambda: {"m": 3}), NUMBERS, "feature-mismatch", 3, ["'m'", "yield value()"]),
        (third(lambda: (3, {"n": 3})), None, "feature-mismatch", 3, ["tuple"]),
        (third(lambda: {"n": b"x" * 2**29}), None, "over-budget", 3, ["single row"]),
        (lambda: iter([]), NUMBERS, "no-rows", 0, []),
    ],
)
def test_bad_jobs(job, features, code, row, words):
    tuning = dx.tune(job, features=features, memory_budget="400MiB")
    found = finding(tuning, code)
    assert found.row == row and all(word in found.message for word in words) and found.fix in str(tuning)
    assert tuning._repr_html_() and tuning.to_code().startswith("#")


@pytest.mark.skipif(datasets.__version__ < "4", reason="older releases take channels last, and need no torchcodec")
@pytest.mark.parametrize("fault", ["channels-last", "missing-torchcodec"])
def test_audio_faults(fault, tmp_path, monkeypatch):
    def job():
        yield {
            "sound": {"array": np.zeros((4410, 2) if fault == "channels-last" else (2, 4410)), "sampling_rate": 44100}
        }

    if fault == "missing-torchcodec":
        Path(tmp_path / "torchcodec.py").write_text("raise ImportError('no such module')")
        monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    tuning = dx.tune(job, features=Features(sound=Audio()))
    assert codes(tuning) == [fault] and (".T" if fault == "channels-last" else "decode=False") in tuning.findings[0].fix


def test_wrong_calls():
    for job, problem in [(rows_of("binary", 1, 1), "already been called"), (dict, "neither"), (3, "neither")]:
        with pytest.raises(dx.OptionError, match=problem):
            dx.tune_writer(job)
