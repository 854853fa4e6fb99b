import functools
import importlib
import json
import sys
import tempfile
import time
from pathlib import Path

import datasets
import numpy as np
import pytest
from datasets import Audio, Features, Value

import dsexplore as dx
from dsexplore.base.errors import NotCheckedError
from dsexplore.builds.tuning import search
from dsexplore.builds.tuning.writer import WriterPlan
from dsexplore.measure.child import LONGEST_TMPDIR_BYTES
from tests.builds.jobs import FEATURES, SECONDS, real_build, rows_of
from tests.support import MIB, codes, finding, linux_only, run_python, slow, stack

pytestmark = [slow, pytest.mark.usefixtures("any_machine")]
tune = functools.partial(dx.tune, seconds=SECONDS)


def assert_costs_of_audio(storage, size):
    disk = storage.set_index("form")["disk_bytes"]
    assert disk["WAV bytes"] == pytest.approx(size, rel=0.02) == disk["arrays"] / 2 and disk["paths"] < 1000
    assert storage["peak_bytes"].idxmax() == 0 and (storage["decode_seconds"] > 0).all()


@linux_only
@pytest.mark.timeout(600)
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
    tuning = tune(rows_of, features=FEATURES[kind], gen_kwargs=arguments, rows=count, memory_budget=budget * MIB)
    baseline = tuning.baseline
    best = tuning.best
    assert (baseline.settings, baseline.status) == ({"writer_batch_size": default}, "over budget")
    assert baseline.predicted
    assert tuning.trials["measured_bytes"].max() <= budget * MIB and tuning.edit.startswith("writer_batch_size=")
    peak, *rows = real_build(baseline.code, kind, count, size, tmp_path / "default")
    assert baseline.peak_bytes == pytest.approx(peak, rel=0.3) and peak > budget * MIB
    tuned_peak, *tuned_rows = real_build(tuning.to_code(), kind, count, size, tmp_path / "tuned")
    assert tuned_peak < budget * MIB and tuned_rows == rows and best.peak_bytes == pytest.approx(tuned_peak, rel=0.2)
    assert finding(tuning, "writer-batch").row == baseline.extras["runs_out_at_row"] <= min(default, count) - 1
    assert json.loads(json.dumps(tuning.to_dict(), allow_nan=False))["edit"] in tuning._repr_html_()
    if kind == "audio":
        assert_costs_of_audio(tuning.storage, size)
    assert tuning.storage.empty == (kind != "audio")


def decoded_rows():
    """Each row is still alive while the next is made, and is far smaller once stored."""
    for index in range(6):
        samples = np.full(150 * MIB, index, "u1")
        yield {"blob": samples[:1000].tobytes()}


@linux_only
def test_a_short_build_reaches_the_peak_of_later_rows(one_runner):
    tuning = tune(decoded_rows)
    assert min(build.peak_bytes for build in tuning.short_builds) > 300 * MIB
    assert tuning.best.peak_bytes == pytest.approx(tuning.short_builds[0].peak_bytes, rel=0.1)


def test_a_slow_start_does_not_end_the_survey(one_runner):
    def job():
        time.sleep(3)
        yield from ({"n": n} for n in range(3))

    plan = WriterPlan(job, None, {})
    limits = {"seconds": SECONDS, "budget_bytes": 2**40, "span_seconds": 2.5}
    assert one_runner(plan.payload).run(plan.survey, code=plan.code(plan.baseline), **limits).value.complete


IN_A_KERNEL = """
import sys, datasets, torch, dsexplore as dx
def rows():
    for index in range(200):
        yield {"blob": bytes([index + 1]) * 2**21}
with dx.profile_memory() as empty:
    pass
limit = empty.peak_bytes + 250 * 2**20
with dx.profile_memory(limit) as stopped:
    datasets.Dataset.from_generator(rows, cache_dir=sys.argv[1])
tuning = eval(str(stopped).splitlines()[-1].replace("(rows,", "(rows, seconds=240,"))
exec(tuning.to_code())
with dx.profile_memory(limit) as tuned:
    built = build_dataset(rows, cache_dir=sys.argv[1])
print(tuning.best.peak_bytes / tuned.peak_bytes, stopped.verdict, tuning.verdict, tuned.verdict, len(built), sep="\\n")
"""


@linux_only
def test_what_is_tuned_for_a_limit_runs_under_that_limit(tmp_path):
    ratio, stopped, tuning, tuned, rows = run_python(IN_A_KERNEL, tmp_path).splitlines()
    assert stopped.startswith("Not checked in full: the limit ended the block") and "in this kernel" in tuning
    assert tuned.startswith("Memory peaks at") and rows == "200" and float(ratio) > 0.85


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
@stack
@pytest.mark.parametrize("as_instance", [False, True])
def test_builders_and_an_untouched_cache(as_instance, tmp_path, monkeypatch, no_lock_beside_the_tests):
    cache = tmp_path / "cache"
    monkeypatch.setenv("HF_HOME", str(cache))
    job = builder_class()(cache_dir=str(cache)) if as_instance else builder_class()
    before = sorted(cache.rglob("*"))
    tuning = tune(job, memory_budget="350MiB")
    assert sorted(cache.rglob("*")) == before and tuning.rows == 63
    size = tuning.best.settings["writer_batch_size"]
    assert tuning.edit == f"DEFAULT_WRITER_BATCH_SIZE = {size}" and size < 60
    exec(tuning.to_code(), module := {})
    built = module["build_dataset"](job, cache_dir=str(tmp_path / "out"))
    assert built.num_rows == {"train": 60, "test": 3} and len(built["train"].data.to_batches()[0]) == size
    assert sorted(cache.rglob("*")) == before


BUILDER_MODULE = """
from pathlib import Path

import datasets
from datasets import streaming


def lock_as_in_datasets_3(file):
    return open(f"{Path(file).parents[1]}.lock", "w")


vars(streaming).setdefault("lock_importable_file", lock_as_in_datasets_3)


class Numbers(datasets.GeneratorBasedBuilder):
    def _info(self):
        with streaming.lock_importable_file(__file__):
            return datasets.DatasetInfo()

    def _split_generators(self, _):
        return [datasets.SplitGenerator("train")]

    def _generate_examples(self):
        yield 0, {"n": 0}
"""


def test_nothing_is_written_in_or_beside_the_working_folder(tmp_path, monkeypatch, no_lock_beside_the_tests):
    project = tmp_path / "project"
    (project / "src").mkdir(parents=True)
    (project / "src" / "numbers_builder.py").write_text(BUILDER_MODULE)
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.chdir(project)
    monkeypatch.syspath_prepend(project / "src")
    job = importlib.import_module("numbers_builder").Numbers
    before = sorted(tmp_path.rglob("*"))
    assert tune(job).rows == 1
    assert sorted(tmp_path.rglob("*")) == before


@linux_only
def test_a_job_that_uses_datasets_under_a_long_temporary_folder(monkeypatch):
    def job():
        yield from datasets.Dataset.from_generator(lambda: iter([{"n": 0}]))

    with tempfile.TemporaryDirectory(prefix="x" * (LONGEST_TMPDIR_BYTES - len("/tmp/12345678")), dir="/tmp") as folder:
        monkeypatch.setattr(tempfile, "tempdir", folder)
        assert tune(job).rows == 1


def test_a_private_name_that_is_gone_is_no_fault_of_the_job(one_runner):
    def job():
        import datasets.arrow_writer

        def gone(writer):
            raise AttributeError

        datasets.arrow_writer.ArrowWriter._path = property(gone)
        yield {"n": 0}

    with pytest.raises(NotCheckedError, match="could not be checked, as ArrowWriter has no _path"):
        tune(job)


def test_a_job_that_fits_is_left_alone_and_may_use_datasets_itself(system):
    tuning = tune(lambda: iter(datasets.Dataset.from_dict({"n": range(9)}).shuffle().map(lambda _: {"m": 1})))
    assert tuning.rows == 9
    assert tuning.best is tuning.baseline and not tuning.findings and tuning.to_code().startswith("# Keep")


@linux_only
def test_one_late_heavy_stretch_decides(one_runner):
    def job():
        for index in range(400):
            yield {"blob": bytes([1]) * (2**22 if 300 <= index < 350 else 1000)}

    tuning = tune(job, features=FEATURES["binary"], memory_budget="400MiB")
    assert tuning.baseline.status == "over budget" and 300 <= tuning.baseline.extras["runs_out_at_row"] < 400
    assert tuning.best.ok and tuning.best.settings["writer_batch_size"] <= 25


@linux_only
def test_the_limit_on_one_column(one_runner, monkeypatch):
    def job():
        while True:
            yield {"clip": {"bytes": bytes([1]) * 31_750_000, "path": None}}

    monkeypatch.setattr(search, "MOST_SURVEY_SECONDS", 0)  # two rows
    monkeypatch.setattr(search, "LARGE_BATCH_BYTES", 50 * MIB)
    features = Features(clip={"bytes": Value("binary"), "path": Value("string")})
    tuning = tune(job, features=features, rows=150, memory_budget="1000GiB")
    assert (
        "'clip'" in finding(tuning, "column-overflow").message
        and "67 or less" in finding(tuning, "column-overflow").fix
    )
    assert tuning.baseline.status == "rejected" and tuning.best.ok and tuning.best.settings["writer_batch_size"] <= 67


@linux_only
def test_a_leak_and_types_that_widen(one_runner):
    def job(kept=[]):  # noqa: B006
        for index in range(100):
            kept.append(b"x" * 2**20)
            yield {"blob": bytes([1]) * 2**21, "score": 1 if index < 3 else 0.5}

    tuning = tune(job, memory_budget="520MiB")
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


@stack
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
def test_bad_jobs(job, features, code, row, words, one_runner):
    tuning = tune(job, features=features, memory_budget="400MiB")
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
    tuning = tune(job, features=Features(sound=Audio()))
    assert codes(tuning) == [fault] and (".T" if fault == "channels-last" else "decode=False") in tuning.findings[0].fix


def test_wrong_calls():
    for job, problem in [(rows_of("binary", 1, 1), "already been called"), (dict, "neither"), (3, "neither")]:
        with pytest.raises(dx.OptionError, match=problem):
            dx.tune_writer(job)
    with pytest.raises(dx.OptionError, match="already holds"):
        dx.tune_writer(rows_of, memory_limit="1MiB")
    with pytest.raises(dx.OptionError, match="only one"):
        dx.tune_writer(rows_of, memory_limit="1000GiB", memory_budget="1GiB")
