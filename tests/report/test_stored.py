"""stored/to_dict-1.json is what commit 77328de gave for these results. Version 1 may gain keys, and loses none."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import dsexplore as dx

STORED = Path(__file__).parent / "stored" / "to_dict-1.json"
pytestmark = pytest.mark.slow


def report():
    Path("rows.jsonl").write_text('{"a": 1}\n{"a"\n{"a": 3}\n')
    return dx.check("rows.jsonl", deep=True)


def loader_profile():
    return dx.profile_loader([np.zeros(4)] * 2)


def memory_profile():
    with dx.profile_memory() as profile:
        pass
    return profile


def h5_profile():
    with h5py.File("rows.h5", "w") as file:
        file["a"] = np.arange(4)
    with dx.profile_h5() as profile, h5py.File("rows.h5") as file:
        file["a"][:2]
    return profile


def tuning():
    slow, fast = (dx.Trial({"n": n}, n, 1000, f"N = {n}") for n in (1, 2))
    return dx.Tuning((slow, fast), slow, fast, 10**6)


RESULTS = [report, loader_profile, memory_profile, h5_profile, tuning]


def keys_of(value, path=""):
    if isinstance(value, dict):
        return {each for key, item in value.items() for each in (f"{path}/{key}", *keys_of(item, f"{path}/{key}"))}
    if isinstance(value, list):
        return {each for item in value for each in keys_of(item, path)}
    return set()


@pytest.mark.parametrize("make", RESULTS)
def test_a_result_has_every_key_that_its_version_had(make, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored = json.loads(STORED.read_text(encoding="utf-8"))[make.__name__]
    today = json.loads(json.dumps(make().to_dict()))
    assert (today["version"], today["kind"]) == (1, stored["kind"])
    assert keys_of(stored) - keys_of(today) == set()
