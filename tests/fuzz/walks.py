"""Fuzzes the tar and Arrow header walks in memory, against tarfile and pyarrow. Usage: python -m tests.fuzz.walks [CASES]"""

import io
import sys
import tarfile
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from dsexplore.base.errors import DamagedFileError
from dsexplore.data.formats import arrow_walk, tar_walk
from tests.fuzz.damage import case
from tests.fuzz.samples import SAMPLES


def walk_tar(content):
    """The members, and those that tarfile finds before it gives up."""
    ours = [(body, size) for _, _, body, size in tar_walk.walk(io.BytesIO(content), "", 0, len(content), strict=True)]
    theirs = []
    with suppress(tarfile.TarError, ValueError), tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive:
        theirs += ((member.offset_data, member.size) for member in archive if member.isfile())
    assert all(0 <= body <= body + size <= len(content) for body, size in ours)
    return ours, theirs


def walk_stream(content):
    """The rows of each batch, and those of the batches that pyarrow reads."""
    messages = list(arrow_walk.walk(io.BytesIO(content), "", len(content), 0))
    assert all(each.start < each.body <= each.end <= len(content) for each in messages)
    theirs = []
    with suppress(pa.ArrowException, OSError):
        theirs += (batch.num_rows for batch in pa.ipc.open_stream(content))
    return [each.rows for each in messages if each.kind == arrow_walk.BATCH], theirs


def walk_file(content):
    stream = io.BytesIO(content)
    theirs = []
    starts = arrow_walk.footer_batches(stream, "", len(content)) or []
    messages = [arrow_walk.read_message(stream, "", len(content), start) for start in starts]
    with suppress(pa.ArrowException, OSError):
        reader = pa.ipc.open_file(content)
        theirs += (reader.get_batch(index).num_rows for index in range(reader.num_record_batches))
    return [each and each.rows for each in messages], theirs


WALKS = {
    "pax.tar": walk_tar,
    "gnu.tar": walk_tar,
    "stream.arrow": walk_stream,
    "legacy.arrow": walk_stream,
    "plain.feather": walk_file,
}


def fuzz(name, seeds):
    """How many cases the walk refused, and the longest time. Where it accepts one, it has to agree with the library."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        SAMPLES[name](path)
        content = path.read_bytes()
    refused = 0
    longest = 0.0
    for seed in seeds:
        changed = case(name, content, seed)
        began = time.perf_counter()
        try:
            ours, theirs = WALKS[name](changed)
            assert ours[: len(theirs)] == theirs, f"{ours} against {theirs}"
        except DamagedFileError:
            refused += 1
        except Exception as error:
            raise AssertionError(f"{name}, seed {seed}") from error
        longest = max(longest, time.perf_counter() - began)
    return refused, longest


if __name__ == "__main__":
    cases = int(sys.argv[1]) if sys.argv[1:] else 100_000
    for name in WALKS:
        refused, longest = fuzz(name, range(cases))
        print(f"{name}: {refused:,} of {cases:,} refused, at most {longest * 1000:.0f} ms", flush=True)
