"""Turns a recipe into exported code, by putting settings in place of its constants."""

import ast
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parents[2]
ONE_LINE_CHARACTERS = 90


def literal(value: object) -> str:
    """Its repr, with a long list or dict broken into lines."""
    text = repr(value)
    if len(text) <= ONE_LINE_CHARACTERS or not isinstance(value, dict | list):
        return text
    if isinstance(value, dict):
        lines = [f"{key!r}: {literal(item)}," for key, item in value.items()]
    elif all(type(item) is int for item in value):
        lines = textwrap.wrap(f"{text[1:-1]},", ONE_LINE_CHARACTERS)
    else:
        lines = [f"{literal(item)}," for item in value]
    return "\n".join([text[0], textwrap.indent("\n".join(lines), "    "), text[-1]])


def render(recipe: str, settings: Mapping[str, Any]) -> str:
    """A recipe's text, with each setting as the value of its top-level constant: `_NUM_WORKERS` for num_workers.

    The underscore keeps a pasted export from replacing the user's own constants. Documented names have none.
    """
    (path,) = PACKAGE.glob(f"*/recipes/{recipe}.py")  # no two subjects have a recipe of one name
    source = path.read_text(encoding="utf-8")
    values = {name.upper(): literal(value) for name, value in settings.items()}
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
