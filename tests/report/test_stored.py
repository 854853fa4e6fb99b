"""stored/ has what earlier commits gave, and all of it has to open whole. Version 1 may gain keys, and loses none."""

import dataclasses
import gzip
import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import dsexplore as dx
from tests.support import run_python

STORED = Path(__file__).parent / "stored" / "to_dict-1.json"
FILES = sorted(STORED.parent.glob("*/*.json.gz"))  # each folder is from stored/make.py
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
    assert dx.load(written(stored, tmp_path)).verdict == stored["verdict"]


def written(document, folder):
    path = folder / "result.json"
    path.write_text(json.dumps(document))
    return path


def assert_holds(value, stored):
    """The live value has all that the stored one had, and maybe more."""
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    if isinstance(stored, dict):
        for name, item in stored.items():
            assert_holds(value[name] if isinstance(value, dict) else getattr(value, name), item)
    elif isinstance(stored, list):
        for each, item in zip(value, stored, strict=True):
            assert_holds(each, item)
    else:
        assert value == stored or (stored is None and (pd.isna(value) or np.isinf(value)))


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}-{file.name.partition('.')[0]}")
def test_a_stored_result_opens_whole(file, tmp_path):
    stored = json.loads(gzip.decompress(file.read_bytes()))
    result = dx.load(written(stored, tmp_path))
    assert result.to_dict() == stored == dx.load(result.save(tmp_path / "again.json")).to_dict()
    said = {name: item for name, item in stored.items() if name not in ("version", "type", "forms")}
    assert_holds(result, said)
    assert stored["verdict"] in str(result)
    has_figures = stored["kind"] != "report" and stored.get("forecast", "lever" not in stored)
    assert (result.plot() is not None) == bool(has_figures)
    if stored["kind"] == "tuning":
        assert len(result.trials) == len(result._code_choices()) == len(stored["runs"])
        assert stored["best"]["code"] in result.to_code() or not stored["edit"]
        assert any(run is result.best for run in result.runs) == (stored["best"] in stored["runs"])
    if "type" in stored:  # so its fields alone give every key again
        assert keys_of({**stored, "forms": {}}) <= keys_of(dataclasses.replace(result).to_dict())


def test_every_stored_result_opens_without_the_users_libraries(tmp_path):
    for number, file in enumerate(FILES):
        (tmp_path / f"{number}.json").write_bytes(gzip.decompress(file.read_bytes()))
    code = """
        import pathlib, sys
        sys.modules.update(dict.fromkeys(["torch", "transformers", "webdataset", "accelerate", "datasets"]))
        import dsexplore as dx
        results = [dx.load(file) for file in pathlib.Path(sys.argv[1]).iterdir()]
        for result in {type(result): result for result in results}.values():
            result.plot(), result._exhibit(), result._code_choices()
        print(len(results))
    """
    assert run_python(code, tmp_path) == str(len(FILES))
