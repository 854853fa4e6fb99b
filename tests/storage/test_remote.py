import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import psutil
import pytest

import dsexplore as dx
from dsexplore.base.secrets import redact
from dsexplore.storage import remote
from tests.data.test_sources import SPLITS, saved
from tests.integrity.test_check_files import shards as write_shards
from tests.storage.proxy import Proxy
from tests.support import MIB, codes, slow, stack, write_tar

pytestmark = slow


@pytest.fixture(scope="module")
def shards(store):
    local = dx.demo.image_shards(shards=3, rows=30)
    return local, store.upload(local, "pictures")


def test_every_spelling_gives_the_same_rows(store, shards, s3cfg):
    local, url = shards
    rows = list(dx.open(local))
    for source in (
        url,
        "s3://demo/pictures",
        "s3://demo/pictures/*.tar",
        f"file://{local}",
        f"pipe:s3cmd -q get {url} -",
    ):
        data = dx.open(source)  # by s3cmd's settings alone
        assert list(data) == rows and data[61] == rows[61] and dx.check(source).findings == []
        assert (data.shards[0].size_bytes is None) == source.startswith("pipe:")
        assert len(dx.explore(data).page["rows"]) == 10


def test_the_endpoint_comes_from_options_then_aws_then_s3cmd(store, shards, s3cfg, monkeypatch):
    with Proxy(store.options) as first, Proxy(store.options) as second:
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", store.options["key"])
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", store.options["secret"])
        (s3cfg.parent / "AWS_CONFIG_FILE").write_text(f"[default]\nendpoint_url = {second.options['endpoint_url']}\n")
        dx.open(shards[1], storage_options={"client_kwargs": {"endpoint_url": first.options["endpoint_url"]}})
        assert first.received and not second.received
        dx.open(shards[1])
        assert second.received


@pytest.mark.parametrize("suffix", ["arrow", "feather", "parquet", "tar.gz", "gzip.h5"])
def test_other_formats_and_their_damage(store, tmp_path, suffix):
    paths = write_shards(tmp_path, suffix)
    manifest = dx.write_manifest(tmp_path, tmp_path / "m.json")
    paths[1].write_bytes(paths[1].read_bytes()[:-5000])
    store.upload(tmp_path / f"part-{{000,001}}.{suffix}", suffix)
    url = f"s3://demo/{suffix}/part-{{000..002}}.{suffix}"
    assert repr(dx.open(url, storage_options=store.options)[77]) == repr(dx.open(paths[0])[77])
    assert codes(dx.check(url, storage_options=store.options, manifest=manifest)) == ["truncated", "missing-shard"]


def test_a_saved_dataset_keeps_its_splits(store, tmp_path):
    store.filesystem.put(str(saved(tmp_path)) + "/", "demo/saved", recursive=True)
    data = dx.open("s3://demo/saved", storage_options=store.options)
    assert (data.kind, data.splits, list(data)) == ("hf", ["test", "train"], SPLITS["train"].to_list())


def test_audio(store):
    path = dx.demo.stem_file(seconds=3)
    url = store.upload(path, "songs")
    whole = dx.stems(path).read()
    for source in (url, "s3://demo/songs", f"pipe:cat {path}"):
        assert np.array_equal(dx.play(source, storage_options=store.options).song.read(), whole)
    browser = dx.explore(url, storage_options=store.options)
    browser.inspect(0)
    assert np.array_equal(browser.song.read(), whole)


def test_a_page_fetches_little(store, tmp_path):
    write_tar(tmp_path / "big.tar", {f"{n}.bin": bytes([n + 1]) * 200_000 for n in range(200)})
    with Proxy(store.options) as proxy:
        assert len(dx.explore(store.upload(tmp_path / "big.tar"), storage_options=proxy.options).page["rows"]) == 10
        assert proxy.received < 2 * 2_000_000 + MIB


def test_a_long_listing_is_whole(store, tmp_path):
    content = write_tar(tmp_path / "one.tar", {"a.cls": b"1"}).read_bytes()
    store.filesystem.pipe({f"demo/many/{n:04}.tar": content for n in range(1100)}, batch_size=8)
    for source in ("s3://demo/many", "s3://demo/many/{0000..1099}.tar"):
        assert [shard.size_bytes for shard in dx.open(source, storage_options=store.options).shards] == [10240] * 1100


def failure(source, options=None):
    with pytest.raises(dx.SourceError) as caught:
        dx.open(source, storage_options=options).head()
    assert len(str(caught.value)) < 300 and "demo-secret" not in str(caught.value)
    return str(caught.value)


@stack
def test_each_fault_has_its_own_message(store, shards, monkeypatch):
    monkeypatch.setattr(remote, "PAUSES", (0, 0, 0))
    assert "bucket that" in failure("s3://nowhere/a.tar", store.options)
    assert "matches no object" in failure("s3://demo/nothing.tar", store.options)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "connection to" in failure(
            shards[1], {**store.options, "endpoint_url": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        )
    assert "failed with status 3: no such thing" in failure("pipe:echo no such thing >&2; exit 3")
    assert "Protocol not known" in failure("nonsense://a.tar")
    if store.server == "seaweedfs":  # moto takes any key
        assert "denied access" in failure(shards[1], {**store.options, "secret": "wrong"})


@stack
def test_a_service_or_a_command_that_sends_nothing(store, shards, monkeypatch):
    with Proxy(store.options) as proxy:
        data = dx.open(shards[1], storage_options=proxy.options)
        proxy.stalls = True
        monkeypatch.setattr(remote, "STALL_SECONDS", 0.2)  # only now, when no answer has to come in time
        with pytest.raises(dx.StorageError, match="stalled"):
            list(data)
    assert "stalled" in failure("pipe:sleep 99")


class AnswersWithItsFolder(BaseHTTPRequestHandler):
    """The status of /503/a.tar is 503."""

    def do_GET(self):
        self.send_error(int(self.path.split("/")[1]))

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def web_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), AnswersWithItsFolder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@stack
@pytest.mark.parametrize("name", ["a", "shard-0404", "Timeout", "NoSuchBucket", "PermissionError"])
def test_the_status_tells_the_fault_whatever_the_name_is(web_server, name, monkeypatch):
    monkeypatch.setattr(remote, "PAUSES", (0,))
    assert "cannot be read (ClientResponseError: 503" in failure(f"{web_server}/503/{name}.tar")
    assert "denied access" in failure(f"{web_server}/403/{name}.tar")
    assert "matches no object" in failure(f"{web_server}/404/{name}.tar")


def test_absent_keys_are_named(store, s3cfg):
    s3cfg.unlink()
    assert "needs keys" in failure("s3://demo/a.tar", {"endpoint_url": store.options["endpoint_url"]})


def test_passing_faults_are_retried(store, shards, monkeypatch):
    monkeypatch.setattr(remote, "PAUSES", (0, 0, 0))
    with Proxy(store.options) as proxy:
        data = dx.open(shards[1], storage_options=proxy.options)
        proxy.drops = 2
        assert len(list(data)) == 90 and not proxy.drops


def test_a_pipe_is_read_in_part_and_always_ended(shards, tmp_path):
    first = sorted(Path(shards[0]).parent.iterdir())[0]
    endless = f"pipe:echo $$ >> {tmp_path}/pids; while true; do cat {first}; done"
    browser = dx.explore(endless)
    browser.next_page()
    rows = iter(browser.data)
    assert [next(rows)["__key__"] for _ in range(95)][-1] == "000004"
    del rows
    assert not any(psutil.pid_exists(int(pid)) for pid in (tmp_path / "pids").read_text().split())
    assert codes(dx.check(f"pipe:head -c 50000 {first}")) == ["truncated"]
    assert codes(dx.check(f"pipe:head -c 50000 {first}; false")) == ["pipe-failed"]


def test_data_never_names_a_command(tmp_path):
    command = f"pipe:touch {tmp_path}/ran #.wav"
    with pytest.raises(dx.SourceError):
        dx.stems({"vocals": {"bytes": None, "path": command}, "bass": command})
    assert not (tmp_path / "ran").exists()


def test_no_secret_shows(store, shards):
    signed = store.filesystem.sign("demo/pictures/landscapes-0000.tar")
    sources = [signed]
    if shutil.which("curl"):
        sources.append(f"pipe:curl -s '{signed}'")
    for source in sources:
        browser = dx.explore(source)
        shown = f"{browser.get_state()} {browser.data.shards} {browser._repr_html_()} {dx.check(source).to_dict()}"
        assert len(browser.page["rows"]) == 10 and "Signature" not in shown and "demo-key" not in shown
    assert "Signature" not in failure(signed.replace("0000.tar", "0009.tar"))
    for text in (
        "s3cmd --secret_key=HIDE",
        "X_TOKEN=HIDE get",
        "curl -H 'Authorization: Bearer HIDE' -u me:HIDE",
        "ftp://me:HIDE@host",
    ):
        assert "HIDE" not in redact(text)
