"""The public names and signatures, as docs/api.md lists them. A change here has to keep old calls working."""

import inspect
import re

import pytest

import dsexplore as dx
from tests.support import ROOT

PAGE = (ROOT / "docs/api.md").read_text(encoding="utf-8")
CALLS = dict(re.findall(r"^dx\.([\w.]+)(\(.*?\))$", re.sub(r"\n {4}", " ", PAGE), re.MULTILINE))
ATTRIBUTES = {
    name: re.findall(r"`(\w+)", rest) for name, rest in re.findall(r"^\| `([A-Z]\w+)` \|(.*)", PAGE, re.MULTILINE)
}


def signature(function):
    plain = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(plain)).replace("'", '"')


def test_the_names():
    demo = {f"demo.{name}" for name in dx.demo.__all__}
    assert {*CALLS, *ATTRIBUTES} == {*dx.__all__, *demo} - {"demo"}


@pytest.mark.parametrize("name", CALLS)
def test_a_signature(name):
    assert signature(getattr(dx.demo if "." in name else dx, name.rpartition(".")[2])) == CALLS[name]


def test_the_attributes():
    instances = {
        "Data": dx.open([{"a": 1}]),
        "View": dx.open([1]).search("1"),
        "Song": dx.stems({"a": [0.0] * 9}, sample_rate=8000),
    }
    for name, attributes in ATTRIBUTES.items():
        kind = getattr(dx, name)
        if issubclass(kind, Exception):
            assert issubclass(kind, dx.DsexploreError)
        else:
            assert set(attributes) <= {*dir(instances.get(name, kind)), *getattr(kind, "__dataclass_fields__", ())}
