"""Forecasts of dataset builds, against real builds whose peak the system counts."""

import shutil
import time

import dsexplore as dx
from tests.benchmarks.harness import report
from tests.builds.jobs import FEATURES, STEMS, real_build, rows_of
from tests.support import MIB, run_python


def bench_forecast(folder):
    for kind, count, size in [("audio", 120, 6_000_000), ("binary", 120, 6_000_000), ("floats", 1100, 100_000)]:
        options = {"features": FEATURES[kind], "gen_kwargs": {"kind": kind, "count": count, "size": size}}
        began = time.perf_counter()
        tuning = dx.tune(rows_of, rows=count, memory_budget="700MiB", seconds=25, **options)
        took = time.perf_counter() - began
        # Arrow's allocator gives freed memory back on a timer, so the same build does not always peak as high.
        peaks = []
        for code in (tuning.best.code, *[tuning.baseline.code] * 3):
            peaks.append(real_build(code, kind, count, size, folder / "build")[0])
            shutil.rmtree(folder / "build")
        predicted, tuned, real = tuning.baseline.peak_bytes, peaks[0], max(peaks[1:])
        detail = f"{predicted / MIB:,.0f} MiB against {min(peaks[1:]) / MIB:,.0f} to {real / MIB:,.0f}"
        report(f"{kind}: error of the forecast", abs(predicted / real - 1), most=0.15, detail=detail)
        report(f"{kind}: tuned build / budget", tuned / (700 * MIB), most=1, detail=tuning.edit)
        report(f"{kind}: seconds to an answer", took if tuning.best.ok else float("inf"), most=25)


SONGS = f"""
import stempeg
from datasets import Audio, Features
features = Features({{name: Audio() for name in {STEMS}}})
def songs(path, count):
    for _ in range(count):
        stems, rate = stempeg.read_stems(path, dtype="float32")
        yield {{name: {{"array": stem.T, "sampling_rate": int(rate)}} for name, stem in zip(features, stems)}}
"""


def bench_full_size(folder):
    """It writes 16 GB."""
    exec(SONGS, job := {})
    arguments = {"path": dx.demo.stem_file(folder, seconds=180), "count": 100}
    began = time.perf_counter()
    tuning = dx.tune(job["songs"], features=job["features"], gen_kwargs=arguments, rows=100, memory_budget="16GB")
    took = time.perf_counter() - began
    print(tuning, tuning.storage, sep="\n")
    foreseen = tuning.baseline.status == "over budget" and tuning.best.ok
    report("full size: seconds to foresee the failure", took if foreseen else float("inf"), most=60)
    use = f"""{SONGS}
import re
dataset = build_dataset(songs, features=features, gen_kwargs={arguments}, cache_dir={str(folder / "cache")!r})
peak, files = (int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) for name in ("VmHWM", "RssFile"))
print(len(dataset), 1024 * (peak - files))"""
    rows, peak = map(int, run_python(tuning.to_code() + use, without_dsexplore=True, seconds=1800).split())
    detail = f"{rows} songs, {peak / MIB:,.0f} MiB against a forecast of {tuning.best.peak_bytes / MIB:,.0f}"
    report("full size: exported build / budget", peak / 16e9 if rows == 100 else float("inf"), most=1, detail=detail)
