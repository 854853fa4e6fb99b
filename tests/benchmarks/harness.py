"""Every figure is a ratio against a peer in the same run."""

import statistics
import tempfile
import time
from pathlib import Path

RESULTS = []


def picked(stem, names, words):
    """A file's benchmarks whose file or function name contains one of the words, or all."""
    for name, function in names.items():
        if name.startswith("bench_") and any(word in f"{stem} {name}" for word in words or [""]):
            yield function


def run(function):
    with tempfile.TemporaryDirectory() as folder:
        function(Path(folder))


def exit_status():
    return 0 if RESULTS and all(RESULTS) else 1


def seconds(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def race(*functions, repeats=7, before=lambda: None):
    """The median time of each, from runs in turns after one round of warm-up."""
    rounds = [[before() or seconds(function) for function in functions] for _ in range(repeats + 1)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def report(name, value, *, least=None, most=None, detail=""):
    met = (least is None or value >= least) and (most is None or value <= most)
    target = f">= {least}" if least is not None else f"<= {most}" if most is not None else "none"
    RESULTS.append(met)
    print(f"{'met   ' if met else 'MISSED'} {name}: {value:.3g} (target {target}) {detail}", flush=True)


def ms(*times):
    return " against ".join(f"{time * 1000:,.1f} ms" for time in times)
