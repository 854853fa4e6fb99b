"""Jobs with each kind of column, for tests and benchmarks of dataset builds."""

import json

import datasets
import numpy as np
from datasets import Audio, Features, Sequence, Value

from tests.support import ROOT, run_python

SECONDS = 240  # for a real search, whose work ends long before
STEMS = ["mixture", "drums", "bass", "other", "vocals"]
FEATURES = {
    "audio": Features({name: Audio() for name in STEMS}),
    "binary": Features(blob=Value("binary")),
    "floats": Features(wave=Sequence(Value("float32"))),
}


def rows_of(kind, count, size):
    """Rows that take `size` bytes each when stored."""
    chance = np.random.default_rng(0)
    for index in range(count):
        if kind == "audio":
            stems = chance.random((5, 2, size // 20), "f4") - 0.5
            if datasets.__version__ < "4":
                stems = stems.swapaxes(1, 2)
            yield {name: {"array": stem, "sampling_rate": 44100} for name, stem in zip(STEMS, stems, strict=True)}
        elif kind == "binary":
            yield {"blob": bytes([index % 250 + 1]) * size}
        else:
            yield {"wave": chance.random(size // 4, "f4")}


def real_build(code, kind, count, size, folder):
    """The peak as the system counts it, the rows and a checksum, of `build_dataset` in a fresh process."""
    use = f"""
import json, re, sys, zlib
sys.path.append({str(ROOT)!r})
from tests.builds.jobs import FEATURES, rows_of
options = {{"kind": {kind!r}, "count": {count}, "size": {size}}}
dataset = build_dataset(rows_of, features=FEATURES[{kind!r}], gen_kwargs=options, cache_dir={str(folder)!r})
peak, files = (int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) for name in ("VmHWM", "RssFile"))
print(json.dumps([1024 * (peak - files), len(dataset), zlib.crc32(repr(dataset.data.slice(len(dataset) - 1).to_pylist()).encode())]))
"""
    return json.loads(run_python(code + use, without_dsexplore=True).splitlines()[-1])
