"""`result.save` and `dx.load`."""

import dataclasses
import json
import math
import pickle
import pkgutil
import re
import sys
from importlib import import_module
from typing import get_args, get_type_hints

import h5py
import numpy as np
import pandas as pd
import pytest

import dsexplore as dx
from dsexplore.base import codes
from dsexplore.report.results import Result
from dsexplore.report.saving import rebuilding
from dsexplore.report.saving.catalogue import TYPES
from dsexplore.report.saving.documents import public_fields
from tests.support import slow

HOSTILE = '</template><script src="//evil.invalid/x.js"></script> &amp; $x$ é'


def tuning(**options):
    extras = {"gap": math.nan, "bound": -math.inf, "none": None, "count": np.int64(3)}
    runs = tuple(dx.Trial({"chunks": (n, 8), "keys": ["a"]}, n, 1000, f"N = {n}\n", extras=extras) for n in (1, 2, 2))
    return dx.Tuning(runs, runs[0], runs[2], 10**6, **options)


def report(text="Row 3 is NaN.", code=""):
    return dx.Report(text, [dx.Finding.of(codes.NON_FINITE, text, text, path=text, rows=(3, 4))], text, code)


def edited(result, folder, change):
    document = result.to_dict()
    change(document)
    (folder / "edited.json").write_text(json.dumps(document))
    return folder / "edited.json"


@pytest.fixture(scope="module")
def profile():
    return dx.profile_loader([np.zeros(4)] * 6, step=len)


def subclasses(kind):
    return {each for child in kind.__subclasses__() for each in (child, *subclasses(child))}


def unreadable(hint, seen):
    """The annotations in it that a load could not follow."""
    if hint is ... or isinstance(hint, str | int) or hint in seen:
        return []
    seen.add(hint)
    try:
        rebuilding._Reader({}).way_to_read(hint)
    except TypeError:
        return [hint]
    inner = list(get_args(hint))
    if dataclasses.is_dataclass(hint):
        inner = list(rebuilding.annotations_of(hint).values())
        private = [field for field in dataclasses.fields(hint) if field not in public_fields(hint)]
        assert all(field.default is not field.default_factory for field in private), f"{hint} needs defaults"
    elif hasattr(hint, "_fields"):
        inner = list(get_type_hints(hint).values())
    return [each for part in inner for each in unreadable(part, seen)]


@slow
def test_every_kind_of_result_can_be_loaded():
    for module in pkgutil.walk_packages(dx.__path__, "dsexplore."):
        path = module.module_finder.find_spec(module.name).origin
        with open(path, encoding="utf-8") as source:
            if re.search(r"^class \w+\(.*(Result|Report|Profile|Tuning)\b", source.read(), re.MULTILINE):
                import_module(module.name)
    kinds = {kind for kind in subclasses(Result) if kind.__module__.startswith("dsexplore.")}
    assert {pkgutil.resolve_name(f"dsexplore.{home}") for home in TYPES.values()} == kinds, "add it to catalogue.py"
    for kind in kinds:
        assert TYPES[kind.__name__].endswith(f":{kind.__name__}")
        assert not {"version", "kind", "type", "forms"} & {field.name for field in public_fields(kind)}
        hints = (kind, *rebuilding.statements_of(kind).values())
        assert [each for hint in hints for each in unreadable(hint, set())] == []
    assert unreadable(list[set[int]], set()) == [set[int]]


@pytest.mark.parametrize("name", ["a.json", pytest.param("new/a.HTML", marks=slow)])
def test_a_tuning_comes_back_with_what_json_cannot_say(name, tmp_path):
    saved = tuning()
    loaded = dx.load(saved.save(tmp_path / name))
    assert type(loaded) is dx.Tuning and dataclasses.replace(loaded).to_dict() == loaded.to_dict() == saved.to_dict()
    assert loaded.best is loaded.runs[2] is not loaded.runs[1] and loaded.baseline is loaded.runs[0]
    assert loaded.best.settings == {"chunks": (2, 8), "keys": ["a"]}
    assert repr(loaded.best.extras) == "{'gap': nan, 'bound': -inf, 'none': None, 'count': 3}"
    assert (str(loaded), loaded.to_code(), loaded._table()) == (str(saved), saved.to_code(), saved._table())
    assert pickle.loads(pickle.dumps(loaded)).to_dict() == saved.to_dict()


def test_the_file_is_strict_json_and_is_what_to_dict_gives(tmp_path):
    text = tuning().save(str(tmp_path / "a.json")).read_text()
    assert json.loads(text, parse_constant=pytest.fail) == tuning().to_dict()
    assert [file.name for file in tmp_path.iterdir()] == ["a.json"]


def test_a_table_keeps_its_columns_types_gaps_and_index(tmp_path):
    columns = {"memory_bytes": [1, 2, 2**60 + 1], "seconds": [0.0, 1, 2], "late": [math.nan, 1, math.inf]}
    columns |= {"shape": [(1, 2), (), None], "name": ["a", "b", None], "rank": pd.array([None, 1, 2], "Int64")}
    samples = pd.DataFrame(columns).assign(on=True).iloc[::-1]
    loaded = dx.load(dx.MemoryProfile(samples, pd.DataFrame({"source": [], "rows": []})).save(tmp_path / "a.json"))
    pd.testing.assert_frame_equal(loaded.samples, samples)
    assert list(loaded.batches) == ["source", "rows"]


@slow
def test_a_profile_has_the_same_plot(profile, tmp_path):
    loaded = dx.load(profile.save(tmp_path / "a.json"))
    assert loaded.plot()._repr_png_() == profile._shown_plot()._repr_png_()
    pd.testing.assert_frame_equal(loaded.batches, profile.batches)
    with pytest.raises(dx.OptionError, match=r"Run dx.profile_loader again"):
        _ = loaded.hotspots


@slow
def test_a_loaded_h5_profile_leads_to_its_file(tmp_path):
    path = str(tmp_path / "rows.h5")
    with h5py.File(path, "w") as file:
        file["a"] = np.arange(4)
    with dx.profile_h5() as recorded, h5py.File(path) as file:
        file["a"][:2]
    loaded = dx.load(recorded.save(tmp_path / "a.json"))
    assert str(loaded).endswith(f"dx.tune({path!r})") and str(recorded).endswith("dx.tune(profile)")
    with pytest.raises(dx.OptionError, match="Profile the loop again"):
        dx.tune(loaded)


def test_a_loaded_result_says_what_its_file_said(profile, tmp_path):
    said = {"verdict": "As judged then.", "findings": report().to_dict()["findings"], "wait_share": 0.5, "gone": [1]}

    def as_of_another_release(document):
        document.update(said)
        del document["settling"]  # a field that came later

    loaded = dx.load(edited(profile, tmp_path, as_of_another_release))
    assert (loaded.verdict, loaded.findings, loaded.wait_share) == ("As judged then.", report().findings, 0.5)
    assert loaded.to_dict().items() >= said.items() and dataclasses.replace(loaded).verdict.startswith("Memory")


def test_a_page_needs_no_other_file_and_keeps_text_as_text(tmp_path):
    saved = report(HOSTILE, code=f"TEXT = {HOSTILE!r}\n")
    page = saved.save(tmp_path / "a.html").read_text(encoding="utf-8")
    tags = re.findall(r"<\w[^>]*>", page)
    assert not [tag for tag in tags if re.search("<script|<link|src=|href=", tag)] and "url(" not in page
    assert page.count("</template>") == 1 and "The exported code" in page
    assert dx.load(tmp_path / "a.html").to_dict() == saved.to_dict()


@pytest.mark.parametrize("name", ["a.json", "a.html"])
def test_no_secret_of_the_process_is_saved(name, tmp_path, monkeypatch):
    secret = {"HF_TOKEN": "hf_9fQ2xLm77", "WANDB_API_KEY": "0a1b2c3d4e", "DB_PASSWORD": "correcthorsebattery"}
    plain = {"TOKENIZERS_PARALLELISM": "false-ish", "PGPASSWORD": "postgres", "SECRET_FOLDER": str(tmp_path)}
    for variable, value in (secret | plain).items():
        monkeypatch.setenv(variable, value)
    arguments = ["--hub-token", "tok-123456", "api_key=key-123456", "--pad_token", "<|endoftext|>"]
    monkeypatch.setattr(sys, "argv", ["train.py", *arguments])
    hidden = [*secret.values(), "tok-123456", "key-123456"]
    text = " ".join([*hidden, *plain.values(), "<|endoftext|>"])
    path = report(f"{text} https://me:word77@host/a?sig=abc987", code=f"# {text}\nA = 1").save(tmp_path / name)
    assert not [value for value in (*hidden, "word77", "abc987") if value in path.read_text(encoding="utf-8")]
    assert all(value in dx.load(path).code for value in (*plain.values(), "<|endoftext|>"))


@pytest.mark.parametrize("name", ["a.json", "a.html"])
def test_a_file_that_is_cut_anywhere_is_damaged(name, tmp_path):
    path = report().save(tmp_path / name)
    content = path.read_bytes()
    end = content.rindex(b"}")
    for damaged in (b"", content[:70], content[: end // 2], content[:end], bytes(end), content[:-99] + b"\xff" * 99):
        path.write_bytes(damaged)
        with pytest.raises(dx.DamagedFileError, match=f"{name} is damaged or cut short"):
            dx.load(path)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda document: document.pop("batches"), "batches is missing"),
        (lambda document: document.pop("verdict"), "verdict is missing"),
        (lambda document: document.update(findings="none"), "findings is no list"),
        (lambda document: document.update(available_bytes="9"), "available_bytes is no int"),
        (lambda document: document.update(notes=[{"code": "a", "severity": "bad"}]), "notes/0/severity is none of"),
        (lambda document: document["batches"][2].update(wait_seconds="x"), "wrong or missing wait_seconds"),
        (lambda document: document["forms"]["/batches"]["columns"].pop("batch"), "cannot be shown"),
        (lambda document: document.update(forms=[]), "cannot be shown"),
        (lambda document: document.update(kind="tuning"), "kind is not 'loader-profile'"),
        (lambda document: document.update(version="1"), "version is no whole number"),
    ],
)
def test_damage_is_named(change, words, profile, tmp_path):
    with pytest.raises(dx.DamagedFileError, match=f"edited.json is damaged: .*{words}"):
        dx.load(edited(profile, tmp_path, change))


@pytest.mark.parametrize("changes", [{"version": 2}, {"type": "this:s"}, {"type": "report.checks:Report"}])
def test_a_newer_file_is_refused_and_nothing_that_it_names_is_imported(changes, tmp_path):
    with pytest.raises(dx.SourceError, match="upgrade dsexplore"):
        dx.load(edited(report(), tmp_path, lambda document: document.update(changes)))
    assert "this" not in sys.modules


@pytest.mark.parametrize("content", [b"[1]", b'{"version": 1}', b'{"a": 1}\n{"a": 2}', b"<p>", pickle.dumps(1)])
def test_another_file_is_no_result(content, tmp_path):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(dx.SourceError, match=r"a.json is no saved result"):
        dx.load(tmp_path / "a.json")


def test_wrong_calls(tmp_path):
    with pytest.raises(dx.SourceError, match=r"a.json cannot be read: No such file"):
        dx.load(tmp_path / "a.json")
    with pytest.raises(dx.OptionError, match=r"End its name with .json or .html"):
        report().save(tmp_path / "a.pkl")
    with pytest.raises(dx.OptionError, match="is a URL"):
        report().save("memory://a.json")
    with pytest.raises(dx.OptionError, match="cannot be written"):
        report().save(report().save(tmp_path / "a.json") / "b.json")


def test_a_folder_is_merged_by_its_kind_of_result(tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text('{"lr": 0.1}')
    with pytest.raises(dx.SourceError, match="holds no saved result"):
        dx.load(tmp_path)
    for name in ("a.html", "a.json"):
        report("A").save(tmp_path / name)
        assert dx.load(tmp_path).verdict == "A"
    report("B").save(tmp_path / "b.json")
    with pytest.raises(dx.SourceError, match=r"several results: a.json, b.json. .* cannot be merged"):
        dx.load(tmp_path)
    monkeypatch.setattr(dx.Report, "merged", lambda parts: report("".join(part.verdict for part in parts)))
    assert dx.load(tmp_path).verdict == "AB"
    tuning().save(tmp_path / "c.json")
    with pytest.raises(dx.SourceError, match="of different kinds"):
        dx.load(tmp_path)
