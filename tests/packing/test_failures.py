"""Nothing is overwritten, a shard is whole or absent, and the same call goes on."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest
from distributed import Client, LocalCluster

import dsexplore as dx
from dsexplore.cli import main
from dsexplore.packing.journal import Journal
from tests.packing.reading import contents, loaded, state, write_pictures
from tests.support import linux_only, run_python, slow, write_tar

BOTH = pytest.mark.parametrize("kind", ["tar", "parquet"])
SIZE = {"tar": 60_000, "parquet": 12_000}
ROWS = [{"n": at} for at in range(50)]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    write_pictures(root, [f"{name}/{at}.jpg" for name in "abc" for at in range(20)])
    return root


@pytest.fixture(scope="module")
def whole(photos, tmp_path_factory):
    """What a call leaves that nothing has disturbed."""
    root = tmp_path_factory.mktemp("whole")
    for kind in SIZE:
        pack(photos, root / kind, kind)
    return {kind: contents(root / kind) for kind in SIZE}


def pack(source, folder, kind="tar", **options):
    return dx.pack(source, f"{folder}/train-%04d.{kind}", shard_size=SIZE[kind], **options)


def shards(folder):
    return {name: each for name, each in state(folder).items() if name.startswith("train")}


@pytest.mark.parametrize("name", ["train-0000.tar", "train-0099.tar"])
def test_a_file_with_a_shard_s_name_is_refused(photos, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(dx.OptionError, match=f"{name} exists, and is not overwritten"):
        pack(photos, tmp_path)
    assert contents(tmp_path) == {name: b"mine"}


def test_a_finished_job_is_left_as_it_is(photos, tmp_path):
    pack(photos, tmp_path)
    before = state(tmp_path)
    assert pack(photos, tmp_path).reused_shards == 4
    for source, options in ((photos, {"seed": 1}), (ROWS, {})):
        with pytest.raises(dx.OptionError, match="other rows or with other options"):
            pack(source, tmp_path, **options)
    assert state(tmp_path) == before
    os.truncate(tmp_path / "train-0001.tar", 512)
    with pytest.raises(dx.OptionError, match="Delete it, and the same call writes it again"):
        pack(photos, tmp_path)
    os.unlink(tmp_path / "train-0001.tar")
    assert dx.check(tmp_path, manifest=pack(photos, tmp_path).manifest).ok


@BOTH
def test_a_changed_file_of_the_same_size_is_another_source(tmp_path, kind):
    write_pictures(tmp_path / "in", ["a.jpg"])
    pack(tmp_path / "in", tmp_path / "out", kind)
    os.utime(tmp_path / "in/a.jpg", (1, 1))
    with pytest.raises(dx.OptionError, match="other rows"):
        pack(tmp_path / "in", tmp_path / "out", kind)


def test_two_jobs_share_a_folder(photos, tmp_path):
    first = pack(photos, tmp_path)
    before = state(tmp_path)
    second = dx.pack(ROWS, tmp_path / "val-%d.tar")
    assert before.items() <= state(tmp_path).items()
    assert all(not dx.check(each.shards, manifest=each.manifest).findings for each in (first, second))
    assert dx.pack(ROWS, tmp_path / "val-%d.tar").manifest == second.manifest


@BOTH
def test_a_shard_that_appeared_without_its_record(photos, whole, tmp_path, monkeypatch, kind):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "add", interrupt)
        pack(photos, tmp_path, kind)
    [path] = tmp_path.glob("train*")
    content = path.read_bytes()
    path.write_bytes(content[::-1])
    with pytest.raises(dx.OptionError, match="not overwritten"):
        pack(photos, tmp_path, kind)
    path.write_bytes(content)
    pack(photos, tmp_path, kind)
    assert contents(tmp_path) == whole[kind]


@slow
@linux_only
def test_a_kill(photos, whole, tmp_path):
    """In the middle of the third shard, with the rows of a Parquet file, which wait in the temporary folder."""
    (tmp_path / "tmp").mkdir()
    source = pack(photos, tmp_path / "in", "parquet").shards
    code = f"""
import os, dsexplore as dx
fsync = os.fsync
def die(descriptor):
    if "0002" in os.readlink(f"/proc/self/fd/{{descriptor}}"):
        os.ftruncate(descriptor, 999)
        os.kill(os.getpid(), 9)
    fsync(descriptor)
os.fsync = die
dx.pack({source!r}, "{tmp_path}/out/train-%04d.parquet", shard_size={SIZE["parquet"]})
"""
    environment = {**os.environ, "TMPDIR": str(tmp_path / "tmp")}
    assert subprocess.run([sys.executable, "-c", code], env=environment).returncode == -signal.SIGKILL
    before = shards(tmp_path / "out")
    assert len(before) == 2 and dx.check(tmp_path / "out").ok and not os.listdir(tmp_path / "tmp")
    assert not (tmp_path / "out/.manifest.json").exists()
    assert pack(source, tmp_path / "out", "parquet").reused_shards == 2
    assert before.items() <= state(tmp_path / "out").items()
    pack(source, tmp_path / "whole", "parquet")
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


@linux_only
@BOTH
def test_a_full_disk(photos, whole, tmp_path, monkeypatch, kind):
    """The third shard goes to /dev/full, so that the system's own error is raised."""

    def opened(path, mode):
        stream = open(path, mode)  # noqa: SIM115
        if "0002" in path:
            with open("/dev/full", "wb") as full:
                os.dup2(full.fileno(), stream.fileno())
        return stream

    with monkeypatch.context() as patch, pytest.raises(dx.DsexploreError, match=r"0002.* No space left.*goes on"):
        patch.setattr("dsexplore.packing.folders.open", opened, raising=False)
        pack(photos, tmp_path, kind)
    before = shards(tmp_path)
    assert len(before) == 2 and not list(tmp_path.glob(".*.tmp"))
    assert pack(photos, tmp_path, kind).reused_shards == 2
    assert before.items() <= state(tmp_path).items() and contents(tmp_path) == whole[kind]


@linux_only
def test_a_full_temporary_folder(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: open("/dev/full", "wb", buffering=0))  # noqa: SIM115
    with pytest.raises(dx.DsexploreError, match=r"No space left.*TMPDIR"):
        pack(photos, tmp_path)
    assert not os.listdir(tmp_path)


def test_any_file_system(photos, whole, tmp_path):
    memory = fsspec.filesystem("memory")
    packed = pack(photos, f"memory://{tmp_path.name}")
    found = {
        path.rpartition("/")[2]: content
        for path, content in memory.cat(f"/{tmp_path.name}", recursive=True, on_error="omit").items()
    }
    assert found == whole["tar"] and len(list(loaded(packed))) == 60
    memory.rm(f"/{tmp_path.name}", recursive=True)


@slow
def test_s3(photos, whole, store, tmp_path):
    """Also from it, and through the exported code in a process without dsexplore."""
    options = store.options
    base = f"s3://demo/{tmp_path.name}"
    store.filesystem.put(str(photos), f"{base}/photos", recursive=True)
    for kind in SIZE:
        packed = pack(f"{base}/photos", f"{base}/{kind}", kind, storage_options=options)
        assert not dx.check(packed.shards, manifest=packed.manifest, storage_options=options).findings
        assert options["secret"] not in packed.to_code() + str(packed) + packed._repr_html_()
        names = [path.rpartition("/")[2] for path in store.filesystem.ls(f"{base}/{kind}")]
        assert sorted(names) == list(whole[kind])
        store.filesystem.rm(packed.shards[1])
        assert pack(f"{base}/photos", f"{base}/{kind}", kind, storage_options=options).reused_shards == len(names) - 2
        (tmp_path / f"load_{kind}.py").write_text(packed.to_code())
    with pytest.raises(dx.OptionError, match="not overwritten"):
        pack(ROWS, f"{base}/tar", storage_options=options)
    with pytest.raises(dx.StorageError, match="denied access"):
        pack(ROWS, f"{base}/other", storage_options={**options, "secret": "wrong"})
    code = """
        import json, pathlib, sys, torch
        options = json.loads(sys.argv[2])
        exec(pathlib.Path(sys.argv[1], "load_tar.py").read_text())  # as in a cell, which a new worker cannot import
        dataset = load_shards(storage_options=options)
        loader = torch.utils.data.DataLoader(dataset, None, num_workers=1, multiprocessing_context="spawn", persistent_workers=True)
        first, second = ([row["file_name"] for row in loader] for _ in range(2))
        assert first != second and sorted(first) == sorted(second)
        exec(pathlib.Path(sys.argv[1], "load_parquet.py").read_text())
        rows = list(load_shards(storage_options=options))
        print(len(set(first)), len(first), CLASS_NAMES, len(rows), rows[0]["image"].size)
    """
    printed = run_python(code, tmp_path, json.dumps(options), without_dsexplore=True)
    assert printed == "60 60 ['a', 'b', 'c'] 60 (24, 24)"


@slow
def test_the_command_reads_a_pipe_and_writes_where_s3cmd_is_set_up(store, s3cfg, tmp_path, capsys):
    source = write_tar(tmp_path / "a.tar", {"a.txt": b"words"})
    assert main(["pack", f"pipe:cat {source}", f"s3://demo/{tmp_path.name}/%d.tar", "--code"]) == 0
    assert "load_shards(storage_options=storage_options)" in capsys.readouterr().out
    assert dx.open(f"s3://demo/{tmp_path.name}/0.tar", storage_options=store.options)[0]["txt"] == b"words"


@slow
def test_dask_workers_write_the_same_bytes(photos, whole, store, tmp_path, monkeypatch):
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    monkeypatch.setattr("dsexplore.packing.writing._write", None)  # in this process
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, local_directory=str(tmp_path), **options) as cluster,
        Client(cluster) as client,
    ):
        monkeypatch.chdir(photos.parent)  # which the workers do not follow
        pack(photos.name, tmp_path / "out", executor=client)
        url = f"s3://demo/{tmp_path.name}"
        packed = pack(photos.name, url, "parquet", executor=client.get_executor(), storage_options=store.options)
    assert contents(tmp_path / "out") == whole["tar"]
    assert (
        json.loads(store.filesystem.cat(packed.manifest))["files"]
        == json.loads(whole["parquet"][".manifest.json"])["files"]
    )


def test_few_rows_wait_on_an_executor_and_its_failure_is_told(photos, whole, tmp_path, monkeypatch):
    monkeypatch.setattr("dsexplore.packing.writing.SENT_BYTES", 1)

    class Ending(ThreadPoolExecutor):
        calls = 0

        def submit(self, *arguments):
            self.calls += 1
            if self.calls == 4:
                assert len(list(tmp_path.glob("train*"))) >= 2
                self.shutdown()
            return super().submit(*arguments)

    with pytest.raises(dx.DsexploreError, match=r"0003.tar was not written: the executor failed"):
        pack(photos, tmp_path, executor=Ending(2))
    pack(photos, tmp_path)
    assert contents(tmp_path) == whole["tar"]
