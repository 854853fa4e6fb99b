"""Manifests, the command line, and checks on a cluster."""

import errno
import hashlib
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from distributed import Client, LocalCluster, WorkerPlugin

import dsexplore as dx
from dsexplore.cli import main
from dsexplore.integrity.files import examine_all
from tests.data.test_sources import saved
from tests.integrity.test_check_files import damaged, flipped, shards
from tests.support import codes, linux_only, slow


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    shards(tmp_path / "data", "arrow")
    return tmp_path / "data"


def test_a_manifest_holds_after_a_move_and_catches_one_byte(tmp_path):
    dx.write_manifest(saved(tmp_path / "old"), tmp_path / "old/manifest.json")
    folder = Path(shutil.move(tmp_path / "old", tmp_path / "new"))
    manifest = dx.write_manifest(folder, folder / "manifest.json")
    for entry in json.loads(manifest.read_text())["files"]:
        content = (folder / entry["path"]).read_bytes()
        assert (entry["size_bytes"], entry["sha256"]) == (len(content), hashlib.sha256(content).hexdigest())
    assert dx.check(folder, manifest=manifest).findings == []
    paths = [
        damaged(folder / "test/state.json", lambda content: content.replace(b" ", b"\t", 1)),
        damaged(folder / "train/data-00001-of-00003.arrow", lambda content: flipped(content, len(content) - 30)),
    ]
    assert dx.check(folder).ok
    assert [(each.code, each.path) for each in dx.check(folder, manifest=manifest).findings] == [
        ("checksum-mismatch", path) for path in paths
    ]


def test_a_version_1_manifest_as_stored_and_as_windows_saves_it(tmp_path):
    (tmp_path / "a.tar").write_bytes(bytes(10240))
    text = (
        '{"format": "dsexplore-manifest", "version": 1, "files": [\n{"path": "a.tar", "size_bytes": 10240,\n'
        '"sha256": "84ff92691f909a05b224e1c56abb4864f01b4f8e3c854e4bb4c7baf1d3f6d652"}]}'
    )
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (tmp_path / "m.json").write_text(text, encoding, newline="\r\n")
        assert dx.check(tmp_path, manifest=tmp_path / "m.json").findings == []


def test_files_that_went_or_came(folder, tmp_path):
    manifest = dx.write_manifest(folder / "*.arrow", tmp_path / "m.json")
    (folder / "part-002.arrow").rename(folder / "extra.arrow")
    assert codes(dx.check(folder, manifest=manifest)) == ["missing-shard", "not-in-manifest"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("}", "", "JSONDecodeError"),
        ('"version": 1', '"version": 9', "version 9"),
        ("sha256", "md5", "lacks"),
        ("part-000.arrow", "../m.json", "no file inside"),
        ("part-000.arrow", "/etc/hostname", "no file inside"),
        ("part-000.arrow", "link", "no file inside"),
    ],
)
def test_a_broken_manifest_leaves_the_files_checked(folder, tmp_path, old, new, cause):
    manifest = dx.write_manifest(folder, tmp_path / "m.json")
    manifest.write_text(manifest.read_text().replace(old, new))
    (folder / "link").symlink_to(manifest)
    (folder / "part-001.arrow").write_bytes(b"")
    report = dx.check(folder, manifest=manifest)
    assert codes(report) == ["bad-manifest", "empty-file"] and cause in report.findings[0].message


def test_a_failed_write_loses_nothing(folder, tmp_path, monkeypatch):
    with pytest.raises(dx.OptionError, match="not overwritten"):
        dx.write_manifest(folder, folder / "part-000.arrow")
    before = dx.write_manifest(folder, tmp_path / "m.json").read_text()
    (folder / "part-002.arrow").unlink()

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(dx.OptionError, match="No space"):
        dx.write_manifest(folder, tmp_path / "m.json")
    assert (tmp_path / "m.json").read_text() == before and sorted(os.listdir(tmp_path)) == ["data", "m.json"]


@slow
def test_the_command_line(folder):
    def run(*words):
        done = subprocess.run(["dsexplore", *words], cwd=folder.parent, capture_output=True, text=True)
        assert "Traceback" not in done.stderr
        return done.returncode, done.stdout + done.stderr

    assert run("manifest", "data", "m.json") == (0, "Wrote m.json\n")
    assert run("check", "data", "--manifest", "m.json")[0] == 0
    damaged(folder / "part-001.arrow", lambda content: content[:999])
    status, output = run("check", "data/part-{000..002}.arrow", "--json")
    assert status == 1 and json.loads(output)["findings"][0]["path"] == "data/part-001.arrow"
    assert "def load_intact" in run("check", "data", "--code")[1]
    assert [run(*words)[0] for words in (["check", "nowhere"], ["check"], ["check", "data", "--split", "x"])] == [
        2,
        2,
        2,
    ]


@slow
@linux_only
def test_a_cluster_that_loses_a_worker_midway(tmp_path):
    mark = tmp_path / "killed"

    class DieOnce(WorkerPlugin):
        done = 0

        def transition(self, key, start, finish, **_):
            self.done += finish == "executing"
            if self.done == 4 and not mark.exists():
                mark.touch()
                os.kill(os.getpid(), signal.SIGKILL)

    dx.demo.image_shards(tmp_path / "data", shards=60, rows=1)
    path = damaged(tmp_path / "data/landscapes-0041.tar", lambda content: content[:999])
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, local_directory=str(tmp_path), **options) as cluster,
        Client(cluster) as client,
    ):
        client.register_plugin(DieOnce())
        report = dx.check(tmp_path / "data", executor=client.get_executor())
        assert mark.exists() and [each.path for each in report.findings] == [path] and "59 of 60" in report.verdict
        manifest = dx.write_manifest(tmp_path / "data", tmp_path / "m.json", executor=client)
    assert len(json.loads(manifest.read_text())["files"]) == 60


def two_datasets(root):
    """With the same names and sizes, so that only the folder and the hashes tell them apart."""
    for name in "ab":
        (root / name).mkdir()
        for part in ("one", "two"):
            (root / name / f"{part}.jsonl").write_text(json.dumps({"text": name + part}) + "\n")


def test_the_command_line_keeps_the_record_of_other_data(tmp_path, monkeypatch, capsys):
    two_datasets(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert main(["manifest", "a"]) == 0
    before = Path("manifest.json").read_bytes()
    assert main(["manifest", "b"]) == 2 and "manifest of other data (a)" in capsys.readouterr().err
    assert main(["manifest", "b", "manifest.json"]) == main(["manifest", "."]) == 2
    assert Path("manifest.json").read_bytes() == before
    assert main(["manifest", "b", "-o", "b.json"]) == main(["check", "a", "--manifest", "manifest.json"]) == 0


def test_a_manifest_is_replaced_only_by_one_of_the_same_files(tmp_path):
    two_datasets(tmp_path)
    target = dx.write_manifest(tmp_path / "a/one*", tmp_path / "m.json")
    with pytest.raises(dx.OptionError, match=r"other files, such as one\.jsonl"):
        dx.write_manifest(tmp_path / "a/two*", target)
    dx.write_manifest(tmp_path / "a", target)
    (tmp_path / "a/one.jsonl").unlink()
    (tmp_path / "a/two.jsonl").write_text('{"text": "changed"}\n')
    assert dx.check(tmp_path / "a", manifest=dx.write_manifest(tmp_path / "a", target)).findings == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_manifest_that_names_no_folder_is_kept_too(tmp_path, encoding):
    two_datasets(tmp_path)
    content = json.loads(dx.write_manifest(tmp_path / "a", tmp_path / "m.json").read_text())
    del content["folder"]
    (tmp_path / "m.json").write_text(json.dumps(content), encoding)
    with pytest.raises(dx.OptionError, match="other data"):
        dx.write_manifest(tmp_path / "b", tmp_path / "m.json")
    dx.write_manifest(tmp_path / "a", tmp_path / "m.json")


def test_data_that_speaks_of_manifests_is_no_manifest(folder, tmp_path):
    (tmp_path / "notes.json").write_text('[{"text": "the format is dsexplore-manifest"}]')
    with pytest.raises(dx.OptionError, match="not overwritten"):
        dx.write_manifest(folder, tmp_path / "notes.json")


@pytest.mark.parametrize("is_early", [True, False])
def test_a_read_only_file_system(tmp_path, monkeypatch, is_early):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    def remount():
        for name in ("tempfile.TemporaryFile", "pathlib.Path.open", "pathlib.Path.unlink"):
            monkeypatch.setattr(name, refuse)

    def hashing(*arguments):
        assert not is_early, "hours of hashing would be lost"
        remount()
        return examine_all(*arguments)

    (tmp_path / "a.jsonl").write_text('{"n": 1}\n')
    monkeypatch.setattr("dsexplore.integrity.manifest.examine_all", hashing)
    if is_early:
        remount()
    with pytest.raises(dx.OptionError, match=r"m\.json cannot be written: Read-only file system\. Name another"):
        dx.write_manifest(tmp_path, tmp_path / "m.json")
