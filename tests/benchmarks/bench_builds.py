"""A build of full songs that cannot fit as it is, and its export, whose peak the system counts."""

import time

import dsexplore as dx
from tests.benchmarks.bench_forecasts import report_peak
from tests.benchmarks.harness import report
from tests.builds.jobs import STEMS
from tests.support import run_python

SONGS = f"""
import stempeg
from datasets import Audio, Features
features = Features({{name: Audio() for name in {STEMS}}})
def songs(path, count):
    for _ in range(count):
        stems, rate = stempeg.read_stems(path, dtype="float32")
        yield {{name: {{"array": stem.T, "sampling_rate": int(rate)}} for name, stem in zip(features, stems)}}
"""


def bench_full_size(folder, count=100):
    """It writes 160 MB a song."""
    exec(SONGS, job := {})
    arguments = {"path": dx.demo.stem_file(folder, seconds=180), "count": count}
    began = time.perf_counter()
    tuning = dx.tune(job["songs"], features=job["features"], gen_kwargs=arguments, rows=count, memory_budget="16GB")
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
    report_peak("full size", tuning.best.peak_bytes, peak, f"at {tuning.edit}", most=1.15)
    report("full size: exported build / budget", peak / 16e9 if rows == count else float("inf"), most=1)
