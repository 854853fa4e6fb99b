"""Time and memory at ten times the usual size of all that has a limit."""

import gzip
import io
import json

import numpy as np
import pyarrow as pa
from PIL import Image

from tests.benchmarks.harness import ms, report
from tests.support import MIB, run_python, write_tar

USE = """
    import json, re, sys, time, warnings, dsexplore as dx
    def peak():
        return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    def use(source):
        dx.explore(source), dx.check(source)
    warnings.simplefilter("ignore")
    use(dx.demo.image_shards(shards=1, rows=2))
    before, began = peak(), time.perf_counter()
    use(sys.argv[1])
    print(json.dumps([time.perf_counter() - began, peak() - before]))"""


def braces(path, scale):
    for number in range(10_000 * scale):
        if number:
            path.with_name(f"{path.name}-{number}").hardlink_to(path.with_name(f"{path.name}-{number - 1}"))
        if not number % 10_000:  # a file can have only so many names
            path.with_name(f"{path.name}-{number}").unlink(missing_ok=True)
            write_tar(path.with_name(f"{path.name}-{number}"), {"0.txt": b"a"})
    return f"{path}-{{0..{number}}}"


def tar_header(path, scale):
    return write_tar(path, {f"{number}{'n' * 4000 * scale}.txt": b"a" for number in range(100)})


def arrow_header(path, scale):
    table = pa.table({f"column {number}": [number] for number in range(1000 * scale)})
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table)
    return path


def member(path, scale):
    return write_tar(path, {"0.bin": b"\1\2" * 10 * MIB * scale})


def unpacking(path, scale):
    line = json.dumps({"text": "word " * 2000}).encode() + b"\n"
    path.write_bytes(gzip.compress(line * 5000 * scale, 1))
    return path


def pixels(path, scale):
    Image.fromarray(np.zeros((2000, 4000 * scale, 3), "u1")).save(buffer := io.BytesIO(), "png", compress_level=1)
    return write_tar(path, {"0.png": buffer.getvalue()})


def nesting(path, scale):
    path.write_text(('{"a": ' * 10 * scale + "1" + "}" * 10 * scale + "\n") * 5000)
    return path


def bench_ten_times(folder):
    for write in (braces, tar_header, arrow_header, member, unpacking, pixels, nesting):
        sources = [write(folder / f"{write.__name__}{scale}", scale) for scale in (1, 10)]
        (usual, small), (time, size) = (json.loads(run_python(USE, source)) for source in sources)
        detail = f"{ms(time, usual)}; {size / MIB:.0f} MiB against {small / MIB:.0f} MiB"
        report(f"{write.__name__} at ten times the size, times as long", time / usual, most=20, detail=detail)
