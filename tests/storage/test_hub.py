"""`hf://`, against a stand-in for the Hub."""

import pytest

import dsexplore as dx
from dsexplore.storage import remote
from tests.storage.servers import Hub, Ranges, serving
from tests.support import MIB, codes, slow, stack, write_tar

pytestmark = [slow, stack]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    for name in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE"):
        monkeypatch.setenv(name, "0")
    write_tar(tmp_path / "a.tar", {"a.cls": b"1"})
    with serving(Hub, tmp_path) as server:
        server.options = {"endpoint": server.url, "token": False}
        yield server


def test_a_range_costs_what_it_costs_from_a_web_server(hub, tmp_path):
    write_tar(tmp_path / "big.tar", {f"{n}.bin": bytes([n + 1]) * 2 * MIB for n in range(6)})
    with serving(Ranges, tmp_path) as plain:
        assert dx.check(f"{plain.url}/big.tar").ok
    assert dx.check("hf://datasets/me/pets/big.tar", storage_options=hub.options).ok
    assert hub.sent_bytes < 1.1 * plain.sent_bytes < 2 * MIB


@pytest.mark.parametrize("source", ["me/pets", "hf://datasets/me/pets", "hf://datasets/me/pets/*.tar"])
@pytest.mark.parametrize(
    ("headers", "words"),
    [
        ({"X-Error-Code": "RepoNotFound"}, "is private or does not exist"),
        ({"X-Error-Code": "GatedRepo"}, "is gated. Ask for access"),
        ({"X-Error-Message": "Invalid credentials in Authorization header"}, "refused the login"),
    ],
)
def test_a_refusal_is_told_at_once_and_a_login_ends_it(hub, monkeypatch, source, headers, words):
    monkeypatch.setattr(remote, "PAUSES", (0, 0, 0))
    hub.refusals = {"/": (401, headers)}
    with pytest.raises(dx.StorageError, match=f"{words}.*hf auth login") as caught:
        dx.open(source, storage_options=hub.options)
    assert caught.value.code == "access-denied" and len(hub.requests) <= 2
    hub.refusals = {}
    assert len(dx.open(source, storage_options=hub.options)) == 1


def test_a_gated_repository_lists_its_files_and_refuses_them(hub):
    hub.refusals = {"/resolve/": (403, {"X-Error-Code": "GatedRepo"})}
    report = dx.check("me/pets", storage_options=hub.options)
    assert codes(report) == ["access-denied"] and "Ask for access" in report.findings[0].fix
