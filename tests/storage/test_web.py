"""Ordinary web servers, and the spellings of URLs."""

import gc
import json
import socket
import time
import zipfile

import fsspec
import pytest
import webdataset as wds

import dsexplore as dx
from dsexplore.storage import remote, web
from dsexplore.streaming.tuner import ShardPlan
from tests.data.layouts import picture
from tests.storage.servers import Plain, Ranges, serving
from tests.streaming.exports import code_for, keys, loader_of
from tests.support import MIB, codes, slow, stack, write_tar

pytestmark = [slow, stack]
SIGNED = ["cred=a%2Fb&sig=1", "disposition=filename*%3DUTF-8%27%27a.tar&sig=%7E", "role=arn:iam::12&ids[]=1"]


def shard(path, rows, size=600):
    return write_tar(path, {f"{path.stem}-{n}.bin": bytes([n + 1]) * size for n in range(rows)})


def cut(path):
    path.write_bytes(path.read_bytes()[:2600])
    return path


def keys_of(data):
    return [row["__key__"] for row in data]


@pytest.mark.parametrize("order", [("cut", "whole"), ("whole", "cut")])
def test_urls_that_differ_only_in_their_query(tmp_path, order):
    class ByQuery(Ranges):
        def translate_path(self, path):
            return tmp_path / f"{path.partition('=')[2]}.tar"

    shard(tmp_path / "whole.tar", 5)
    cut(shard(tmp_path / "cut.tar", 5))
    with serving(ByQuery, tmp_path) as server:
        report = dx.check([f"{server.url}/a.tar?id={name}" for name in order])
    assert codes(report) == ["truncated"] and "Whole: 1 of 2 shards, with 5 rows" in report.verdict


def test_a_server_that_compresses_before_it_takes_a_range(tmp_path):
    rows = [{"n": n, "text": "word " * 20} for n in range(4000)]
    (tmp_path / "a b.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with serving(Ranges, tmp_path) as server:
        for options in (None, {"headers": {"Mine": "1"}}, {"http": {"headers": {"Mine": "1"}}}):
            assert list(dx.open(f"{server.url}/a b.jsonl", storage_options=options)) == rows
        assert dx.check(f"{server.url}/a b.jsonl?v=1").findings == []


def test_a_server_without_ranges_sends_a_file_once(tmp_path):
    path = shard(tmp_path / "a.tar", 17, 2 * MIB)
    with serving(Plain, tmp_path) as server:
        data = dx.open(f"{server.url}/a.tar")
        assert len(data.head(2)) == 2 and list(data) == list(dx.open(path))
        assert server.requests.count(("GET", "/a.tar")) == 1
        assert dx.check(f"{server.url}/a.tar").verdict == "No damage in 1 shard with 17 rows."
        assert server.requests.count(("GET", "/a.tar")) == 2


def test_a_tuned_loader_reads_from_a_server_without_ranges(tmp_path, monkeypatch):
    monkeypatch.setattr(ShardPlan, "stages", lambda plan: [])
    shard(tmp_path / "a.tar", 6, 2 * MIB)  # more than the first range of a stream
    with serving(Plain, tmp_path) as server:
        tuning = dx.tune_webdataset(f"{server.url}/a.tar", batch_size=2, shuffle=False, seconds=600)
        assert keys(loader_of(tuning.to_code(), num_workers=0)) == keys_of(dx.open(tmp_path / "a.tar"))


def test_copies_of_whole_files_are_few_and_go_with_their_data(tmp_path, monkeypatch):
    monkeypatch.setattr(web, "KEPT_COPIES", 2)
    monkeypatch.setattr(web, "_copies", {})
    for name in range(4):
        shard(tmp_path / f"{name}.tar", 2, 100_000)
    with serving(Plain, tmp_path) as server:
        data = dx.open(server.url + "/{0..3}.tar")
        assert len(list(data)) == 8 and len(web._copies) == 2
        del data
        gc.collect()
        assert not web._copies
        data = dx.open(server.url + "/{0..3}.tar")
        shard(tmp_path / "3.tar", 3, 100_000)
        with pytest.raises(dx.DamagedFileError, match=r"3\.tar has changed"):
            list(data)


def test_a_web_server_that_falls_silent(tmp_path, monkeypatch):
    class Silent(Ranges):
        def answer_range(self, body, headers=()):
            if self.command == "HEAD":
                return super().answer_range(body, headers)
            while not self.server.is_done:
                time.sleep(0.01)
            return None

    shard(tmp_path / "a.tar", 2)
    with serving(Silent, tmp_path) as server:
        server.is_done = False
        file = remote.Storage(server.url, None).file(f"{server.url}/a.tar")
        monkeypatch.setattr(remote, "STALL_SECONDS", 0.2)
        try:
            with pytest.raises(dx.StorageError, match="stalled"):
                file.head()
        finally:
            server.is_done = True


@pytest.mark.parametrize("caches", ["", "simplecache::"])
def test_a_glob_over_a_page_of_links(tmp_path, caches):
    (tmp_path / "d").mkdir()
    paths = [shard(tmp_path / "d" / name, 2) for name in ("0.tar", "1 b.tar")]
    with serving(Plain, tmp_path) as server:
        url = f"{caches}{server.url}/d/*.tar"
        data = dx.open(url)
        assert len(data.shards) == len(fsspec.open_files(url)) and list(data) == list(dx.open(paths))
        assert [each.size_bytes for each in data.shards] == [path.stat().st_size for path in paths]
        assert dx.check(url).verdict == "No damage in 2 shards with 4 rows."
        (tmp_path / "d/index.html").write_text('<a href="?C=N">Name</a> <a href="0.tar">0</a> <a href="x.tar">x</a>')
        assert codes(dx.check(f"{caches}{server.url}/d/*")) == ["missing-shard"]
        with pytest.raises(dx.SourceError, match="matches no object"):
            dx.open(f"{caches}{server.url}/d/*.csv")


def test_a_glob_on_a_server_that_is_down(monkeypatch):
    monkeypatch.setattr(remote, "PAUSES", ())
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(dx.StorageError, match="cannot be reached"):
            dx.open(f"http://127.0.0.1:{closed.getsockname()[1]}/d/*.tar")


@pytest.mark.parametrize("query", SIGNED)
def test_a_signed_url_is_sent_as_typed(tmp_path, query):
    class Signed(Ranges):
        def do_GET(self):
            if self.path == "/moved.tar":
                return self.answer(302, headers={"Location": f"/a.tar?{query}"})
            return super().do_GET() if self.path == f"/a.tar?{query}" else self.answer(403)

    shard(tmp_path / "a.tar", 2)
    with serving(Signed, tmp_path) as server:
        for url in (f"{server.url}/a.tar?{query}", f"{server.url}/moved.tar"):
            assert keys_of(dx.open(url)) == ["a-0", "a-1"]
            for transport in ("stream", "download"):
                code = code_for(url, decode=None, shuffle=False, num_workers=0, transport=transport)
                assert keys(loader_of(code, shards=url)) == ["a-0", "a-1"]
        with pytest.raises(dx.StorageError, match="denied access"):
            dx.open(f"{server.url}/a.tar?{query}0")


def test_the_lists_of_webdataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in range(3):
        shard(tmp_path / f"{name}.tar", 2)
    expected = keys_of(wds.WebDataset("2.tar::{0..1}.tar", shardshuffle=False))
    with serving(Ranges, tmp_path) as server:
        for start in ("", f"{tmp_path}/", f"file://{tmp_path}/", f"{server.url}/", "pipe:cat "):
            source = f"{start}2.tar::{start}{{0..1}}.tar"
            assert keys_of(dx.open(source)) == expected
            assert dx.check(source).verdict == "No damage in 3 shards with 6 rows."
    with pytest.raises(dx.SourceError, match="mixes local paths and URLs"):
        dx.open(f"file://{tmp_path}/0.tar::1.tar")
    assert len(dx.open(shard(tmp_path / "0.tar::1.tar", 1).name)) == 1


@pytest.fixture
def archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as packed:
        packed.writestr("one.csv", "word\ncat\ndog\n")
        for name in ("pets/cat/1.png", "pets/dog/1.png"):
            packed.writestr(name, picture())
        for name in ("tables/train.jsonl", "tables/test.jsonl"):
            packed.writestr(name, '{"n": 1}\n')
        packed.write(shard(tmp_path / "0.tar", 2), "tars/0.tar")
        packed.write(cut(shard(tmp_path / "1.tar", 5)), "tars/1.tar")
    return tmp_path / "a.zip"


@pytest.mark.parametrize("is_remote", [False, True])
def test_the_chains_of_fsspec(archive, tmp_path, is_remote):
    with serving(Ranges, tmp_path) as server:
        end = f"{server.url}/a.zip?sig=hush" if is_remote else archive
        assert list(dx.open(f"zip://one.csv::{end}")) == [{"word": "cat"}, {"word": "dog"}]
        for member in ("**/*.png", "pets"):
            assert [row["label"] for row in dx.open(f"zip://{member}::{end}")] == ["cat", "dog"]
            assert dx.check(f"zip://{member}::{end}", deep=True).ok
        assert sorted(dx.open(f"zip://tables::{end}").splits) == ["test", "train"]
        assert dx.check(f"zip://::{end}").findings[0].path.endswith("a.zip!/tars/1.tar")
        for member in ("tars/*.tar", "tars/{0..1}.tar"):
            report = dx.check(f"zip://{member}::{end}")
            assert codes(report) == ["truncated"] and report.verdict.startswith("1.tar is at fault. Whole: 1 of 2")
            assert "hush" not in str(report.to_dict())
        manifest = dx.write_manifest(f"zip://pets::{end}", tmp_path / "m.json")
        assert dx.check(f"zip://pets::{end}", manifest=manifest).findings == []


def test_a_chain_into_a_cut_archive(archive):
    with pytest.raises(dx.DamagedFileError, match=r"a\.zip!/one\.csv is in an archive that cannot be opened"):
        dx.open(f"zip://one.csv::{cut(archive)}")


def test_our_own_failure_is_not_the_fault_of_the_service(tmp_path, monkeypatch):
    shard(tmp_path / "a.tar", 2)
    monkeypatch.setattr(web, "_copies", None)
    with serving(Ranges, tmp_path) as server:
        report = dx.check(f"{server.url}/a.tar")
    assert codes(report) == ["not-checked"] and "dsexplore failed in storage" in report.findings[0].message
