"""Turns a recipe into exported code, by putting settings in place of its constants."""

import ast
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parents[2]


def _literal(value: Any) -> str:
    """Its repr, with a dict of long lists broken into lines."""
    if len(repr(value)) <= 100 or not isinstance(value, dict | list):
        return repr(value)
    if isinstance(value, dict):
        items = [f"{key!r}: {_literal(item)}" for key, item in value.items()]
        ends = "{}"
    else:
        items = list(map(_literal, value))
        ends = "[]"
    return ends[0] + "\n" + textwrap.indent("".join(f"{item},\n" for item in items), "    ") + ends[1]


def render(recipe: str, settings: Mapping[str, Any]) -> str:
    """A recipe's text, with each setting as the value of its top-level constant: `_NUM_WORKERS` for num_workers.

    The underscore keeps a pasted export from replacing the user's own constants. Documented names have none.
    """
    (path,) = PACKAGE.glob(f"*/recipes/{recipe}.py")  # no two subjects have a recipe of one name
    source = path.read_text(encoding="utf-8")
    values = {name.upper(): _literal(value) for name, value in settings.items()}
    lines = source.splitlines()
    for node in reversed(ast.parse(source).body):
        target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
        if isinstance(target, ast.Name) and target.id.removeprefix("_") in values:
            text = values.pop(target.id.removeprefix("_"))
            ast.literal_eval(text)  # only plain values: nothing else may travel as code
            end = node.end_lineno or node.lineno
            lines[node.lineno - 1 : end] = [f"{target.id} = {text}{lines[end - 1][node.end_col_offset :]}"]
    if values:
        raise KeyError(f"The recipe {recipe} has no constant {', '.join(values)}.")
    return "\n".join(lines) + "\n"


def call_comment(call: str, variable: str = "") -> str:
    """The last line of an exported loader."""
    if variable.endswith(")"):  # the call that made the loader
        variable = ""
    return f"\n\n# Then: {variable or 'loader'} = {call}\n"


def comment(text: str) -> str:
    """Text as one comment, whatever line breaks it holds."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    printable = re.sub("coding(?=[:=])", "coding ", printable)  # which Python would take for the file's encoding
    return "".join(f"# {line}\n" for line in textwrap.wrap(printable, 98))
