"""Damages files and uses them as a person would. Usage: python -m tests.fuzz.run [CASES [FIRST_SEED [NAME…]]]

Each case runs in a fork of this process, so a crash or a hang is reported with its seed. It exits 1 on any fault.
"""

import os
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from contextlib import suppress
from itertools import islice
from pathlib import Path

import dsexplore as dx
from dsexplore.base.errors import InternalError
from tests.fuzz.damage import arguments, case
from tests.fuzz.samples import SAMPLES

HANG_SECONDS = 120  # far above what any case takes on a busy machine
MEMORY_BYTES = 16 * 2**30  # of address space: it guards the machine, and the peak is measured apart from it
DEEP_EVERY = 10  # a deep check starts processes


def use(source, deep):
    """Raises unless each step ends in a result, or in our own error that names the source. Gives the longest time."""
    times = [0.0]

    def step(action):
        began = time.perf_counter()
        try:
            return action()
        except dx.DsexploreError as error:
            assert str(source) in str(error), f"no name in: {error}"
            assert not isinstance(error, InternalError), f"damage has tripped our own code: {error}"
            return error
        finally:
            times.append(time.perf_counter() - began)

    data = step(lambda: dx.open(source))
    results = [data]
    if isinstance(data, dx.Data):
        results += map(step, [lambda: data.columns, data.head, lambda: len(data), lambda: list(islice(data, 100))])
        step(lambda: data.summary(20))
        step(lambda: (browser := dx.explore(data)).page["rows"] and browser.inspect(0))
    report = step(lambda: dx.check(source, deep=deep))
    assert isinstance(report, dx.Report), f"no report, but: {report}"
    assert "dsexplore failed" not in str(report), f"damage has tripped our own code: {report}"
    if deep and report.ok:
        assert not any(isinstance(each, dx.DamagedFileError) for each in results), f"no finding for: {results}"
    return max(times)


def in_fork(source, deep):
    """The longest step, the peak of memory, and what went wrong."""
    with tempfile.TemporaryFile("w+") as said:
        if not (pid := os.fork()):
            signal.alarm(HANG_SECONDS)
            with suppress(ValueError):  # which macOS does not allow
                resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
            try:
                said.write(f"{use(source, deep)}\n")
            except BaseException:
                said.write(f"0\n{traceback.format_exc(-4)}")
            said.flush()
            os._exit(0)
        _, status, usage = os.wait4(pid, 0)
        said.seek(0)
        seconds, _, fault = said.read().partition("\n")
    return float(seconds or 0), usage.ru_maxrss * 1024, f"ended by signal {status & 127}" if status else fault


def fuzz(name, seeds):
    """The longest step, the peak of memory, and the faults by seed."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        path = Path(folder, name)
        source = SAMPLES[name](path) or path
        content = path.read_bytes()
        outcomes = {}
        use(source, deep=False)  # which also imports all that the forks need
        assert dx.check(source).ok
        for seed in seeds:
            path.write_bytes(case(name, content, seed))
            outcomes[seed] = in_fork(source, deep=seed % DEEP_EVERY == 0)
    seconds, peaks, faults = zip(*outcomes.values(), strict=True)
    return max(seconds), max(peaks), {seed: fault for seed, fault in zip(outcomes, faults, strict=True) if fault}


if __name__ == "__main__":
    seeds, names = arguments(200, SAMPLES)
    is_sound = True
    for name in names:
        seconds, peak, faults = fuzz(name, seeds)
        print(f"{name}: {len(faults)} faults in {len(seeds)}, at most {seconds:.2f} s and {peak >> 20} MiB", flush=True)
        for seed, fault in islice(faults.items(), 5):
            print(f"  seed {seed}: {fault}", flush=True)
        is_sound &= not faults
    sys.exit(0 if is_sound else 1)
