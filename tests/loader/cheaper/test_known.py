"""What is listed about libraries is held against the libraries themselves."""

import ast
import importlib

import pytest

from dsexplore.loader.cheaper.known import nature_of


def judge(source, **names):
    """The nature of the outermost call in `source`, whose first name is a module unless it is among `names`."""
    call = ast.parse(source, mode="eval").body
    package = source.split(".")[0].split("(")[0]
    if package not in names and package != "open":
        names[package] = importlib.import_module(package)
    return nature_of(eval(ast.unparse(call.func), names), call)


@pytest.mark.parametrize(
    ("source", "nature"),
    [
        ("os.path.join(a, b)", "lookup"),
        ("open(p, 'rb')", "reads"),
        ("open(p, 'w')", "unknown"),
        ("numpy.clip(a, 0, 1)", "fixed"),
        ("numpy.clip(a, 0, 1, a)", "changes"),
        ("numpy.add(a, b, a)", "changes"),
        ("numpy.random.rand(3)", "random"),
        ("random.random()", "random"),
        ("numpy.empty(3)", "unknown"),
    ],
)
def test_a_call_has_its_nature(source, nature):
    assert judge(source) == nature
