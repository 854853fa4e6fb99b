"""Writes rewritten samples as the function `_rewritten` of an export."""

import ast
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

from dsexplore.base.aliases import Dataset
from dsexplore.loader.cheaper.context import Context
from dsexplore.loader.cheaper.trees import expression, text, used
from dsexplore.loader.cheaper.values import Premise
from dsexplore.loader.recipes.kept_values import _mark, _settings

WIDTH = 112  # of a line in a sample, before its indent
HEAD = 'def _rewritten(_kept, _item):\n    """Your own lines, and what has to be as it was for them to hold."""\n'


class Sample(NamedTuple):
    """The statements that make a sample of this dataset, and of any other for which the premises hold."""

    dataset: Dataset
    context: Context
    statements: list[ast.stmt]
    premises: list[Premise]


def written(samples: Sequence[Sample]) -> str:
    functions = []
    choices = []
    for number, sample in enumerate(samples, start=1):
        suffix = f"_{number}" if len(samples) > 1 else ""
        kind = Premise(expression("type(self)"), type(sample.dataset))
        premises = {text(each.path): each for each in [kind, *sample.premises]}
        paths = [each.path for each in premises.values()]
        relies_on = [*_imports(sample.context, used(*paths)), _listed("return [", list(premises), "]")]
        functions.append(_function(f"_relies_on{suffix}(self)", relies_on))
        functions.append(_function(f"_sample{suffix}(self, index)", _lines(sample)))
        mark = _mark([each.value for each in premises.values()], _settings).hex()
        choices.append(f'("{mark}", _relies_on{suffix}, _sample{suffix})')
    return HEAD + textwrap.indent("\n" + "\n\n".join([*functions, _listed("return [", choices, "]")]), "    ") + "\n"


def _function(signature: str, lines: Sequence[str]) -> str:
    return f"def {signature}:\n" + textwrap.indent("\n".join(lines), "    ")


def _imports(context: Context, names: set[str]) -> list[str]:
    return sorted(line for name, line in context.imports.items() if name in names)


def _lines(sample: Sample) -> list[str]:
    names = used(*sample.statements)
    outer = {name: value.path for name, value in sample.context.outer.items() if name in names and value.path}
    lines = _imports(sample.context, names | used(*outer.values()))
    lines += [f"{name} = {text(path)}" for name, path in outer.items() if text(path) != name]
    for line in text(ast.Module(sample.statements, [])).splitlines():
        opening, found, rest = line.partition(", _fixed, lambda: [")
        if found and "= _kept(" in opening and line.endswith("])"):
            reads: Any = ast.parse(f"[{rest[:-1]}", mode="eval").body
            indent = line[: len(line) - len(line.lstrip())]
            line = "\n" + _listed(opening + found, list(map(text, reads.elts)), "])", indent)
        lines.append(line)
    return lines


def _listed(opening: str, items: Sequence[str], closing: str, indent: str = "") -> str:
    """On one line if that fits, and otherwise with as many items on each line as do."""
    whole = f"{opening}{', '.join(items)}{closing}"
    if len(whole) <= WIDTH:
        return whole
    lines = [f"{indent}   "]
    for item in items:
        if lines[-1].strip() and len(lines[-1]) + len(item) + 2 > WIDTH:
            lines.append(f"{indent}   ")
        lines[-1] += f" {item},"
    return "\n".join([opening, *lines, indent + closing])
