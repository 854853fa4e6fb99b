"""Files that change under an open `Data`, and threads that share one."""

import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

import dsexplore as dx
from dsexplore.demo.storage import BUCKET
from tests.data.test_formats import ROWS, WRITERS, number
from tests.support import slow, write_tar


@pytest.fixture(params=WRITERS)
def path(request, tmp_path):
    WRITERS[request.param][1](tmp_path / "rows.data")
    return tmp_path / "rows.data"


@pytest.mark.parametrize("change", ["cut", "grown", "rewritten"])
def test_a_file_that_has_changed_gives_no_rows(path, change):
    data = dx.open(path)
    assert len(data) == ROWS
    content = path.read_bytes()
    later = path.stat().st_mtime + 1
    path.write_bytes({"cut": content[: len(content) // 2], "grown": content * 2, "rewritten": content[::-1]}[change])
    os.utime(path, (later, later))
    for read in (list, lambda data: data[3]):
        with pytest.raises(dx.DamagedFileError, match=r"rows\.data has (shrunk|changed) since it was opened"):
            read(data)


def lines(path):
    path.write_text("n,m\n" + "1234,12\n" * 20_000)
    return 4 + 8 * 10_000


def members(path):
    write_tar(path, {f"{n}.cls": b"1" for n in range(100)})
    return 50 * 1024


@pytest.mark.parametrize(("name", "write"), [("a.csv", lines), ("a.tar", members)])
def test_a_file_that_is_cut_between_rows_while_it_is_read(tmp_path, name, write):
    middle = write(tmp_path / name)
    rows = iter(dx.open(tmp_path / name))
    next(rows)
    os.truncate(tmp_path / name, middle)
    with pytest.raises(dx.DamagedFileError, match="has shrunk"):
        list(rows)


@pytest.mark.parametrize("is_counted", [False, True])
def test_a_remote_file_that_is_cut_between_rows(tmp_path, is_counted):
    middle = lines(tmp_path / "a.csv")
    data = dx.open(f"file://{tmp_path}/a.csv")
    assert not is_counted or len(data) == 20_000
    os.truncate(tmp_path / "a.csv", middle)
    with pytest.raises(dx.DamagedFileError, match="has shrunk"):
        list(data)


def test_a_check_of_open_data_sees_the_files_as_they_are_now(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    data = dx.open(tmp_path / "a.csv")
    (tmp_path / "a.csv").write_text("x,y\n1,2\n3,4\n")
    assert dx.check(data, deep=True).verdict == "No damage in 1 shard with 2 rows."


@pytest.fixture
def quick_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


def assert_safe_in_threads(path, rows, runs):
    for run in range(runs):
        data = dx.open(path)
        wanted = sorted(random.Random(run).sample(range(rows), 4)) * 2 + [rows - 1] * 4
        with ThreadPoolExecutor(4) as pool:
            assert [number(row) for row in pool.map(data.__getitem__, wanted[::-1])] == wanted[::-1]
        assert len(data) == rows and [number(row) for row in data] == list(range(rows))


def test_threads_share_data_of_any_format(path, quick_switches):
    assert_safe_in_threads(path, ROWS, 2)


@slow
@pytest.mark.parametrize("kind", ["tar", "stream", "file", "jsonl"])
def test_threads_build_one_long_index(tmp_path, quick_switches, kind):
    path = tmp_path / f"rows.{kind}"
    if kind == "tar":
        write_tar(path, {f"{n}.cls": b"%d" % n for n in range(1000)})
    elif kind == "jsonl":
        path.write_text("".join(f'{{"n": {n}, "text": "{"x" * 500}"}}\n' for n in range(1000)))
    else:
        table = pa.table({"n": range(1000)})
        with getattr(pa.ipc, f"new_{kind}")(str(path), table.schema) as writer:
            writer.write_table(table, 4)
    assert_safe_in_threads(path, 1000, 5)


@slow
def test_an_object_that_is_rewritten_at_the_same_size(store):
    path = f"{BUCKET}/changes/a.csv"
    store.filesystem.pipe_file(path, b"x,y\n1,2\n")
    sources = [f"s3://{path}", f"s3://{BUCKET}/changes"]
    opened = [dx.open(source, storage_options=store.options) for source in sources]
    assert [list(data) for data in opened] == [[{"x": 1, "y": 2}]] * 2
    store.filesystem.pipe_file(path, b"x,y\n3,4\n")
    for data in opened:
        with pytest.raises(dx.DamagedFileError, match="has changed"):
            list(data)
