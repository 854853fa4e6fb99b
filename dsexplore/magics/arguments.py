"""The words and flags of a magic's line, and the variables that they name."""

import ast
import re
import shlex
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from IPython.core.error import UsageError

from dsexplore.base.secrets import redact

SWITCHES = {"deep", "again", "header", "quoted"}  # they need no value, so the target may follow
LISTS = {"workers", "fixed", "keys", "key"}  # they take several, as in `--workers 0 2`
TEXTS = {"split", "key", "config", "output"}  # `--split train` means the word, even beside a variable of that name
TRUTHS = {"true": True, "false": False}
SIZE = re.compile(r"[\d.]+ [kmgt]?i?b?", re.IGNORECASE)  # as in `--limit 2 GiB`
PLACEHOLDER = re.compile(r"(?<!\$)\{([^\W\d][^{}]*)\}|\$([^\W\d]\w*)")
REFERENCE = (ast.Expression, ast.Name, ast.Attribute, ast.Subscript, ast.Constant, ast.Load)

Flags = dict[str, list[str]]
Variables = dict[str, Any]


def parse(line: str, commands: Collection[str] = ()) -> tuple[list[str], Flags]:
    """A flag takes one value, unless it is a switch or a list. All else is a word, wherever it stands."""
    words: list[str] = []
    flags: Flags = {}
    name = ""
    for token in _tokens(line):
        if token.startswith("--"):
            name, _, value = token[2:].partition("=")
            name = name.replace("-", "_")
            if name.startswith("no_") and not value:
                name, value = name.removeprefix("no_"), "False"
            flags[name] = [value] if value else []
        elif name.endswith(("limit", "budget")) and SIZE.fullmatch(" ".join([*flags[name], token])):
            flags[name] = [f"{flags[name][0]} {token}"]
        elif name and _takes(name, flags[name], token):
            flags[name].append(token)
        else:
            words.append(token)
            name = ""
    lists = [values for values in flags.values() if len(values) > 1]
    if lists and set(words) <= set(commands):  # the target is the last of a list
        words.append(lists[-1].pop())
    return words, flags


def _takes(name: str, values: list[str], token: str) -> bool:
    if name in SWITCHES:
        return not values and token.lower() in TRUTHS
    if name == "workers" and values:
        return token.isdigit()
    return name in LISTS or not values


def _tokens(line: str) -> list[str]:
    """Split at spaces outside quotes and brackets, as far as a comment."""
    try:
        parts = shlex.split(line, posix=False)  # which keeps the backslashes of Windows paths
    except ValueError as error:
        raise UsageError(f"{error} in: {redact(line)}") from None
    tokens: list[str] = []
    for part in parts:
        if part.startswith("#"):
            break
        if tokens and _is_open(tokens[-1]) and not part.startswith("--"):
            tokens[-1] += f" {part}"
        else:
            tokens.append(part)
    return tokens


def _is_open(token: str) -> bool:
    if unquoted(token) != token:
        return False
    bare = re.sub(r""""[^"]*"|'[^']*'""", "", token)
    in_quotes = re.search("""[=:,[({]["']""", bare)  # as in --split="a b"
    return bool(in_quotes) or token[1:].endswith(",") or sum(map(bare.count, "([{")) > sum(map(bare.count, ")]}"))


def unquoted(word: str) -> str:
    return word[1:-1] if len(word) > 1 and word[0] == word[-1] and word[0] in "'\"" else word


def variable(text: str, variables: Variables) -> Any:
    """The value of `name`, `name.attribute` or `name["key"]`. Raises LookupError for any other text."""
    with suppress(SyntaxError, ValueError, NameError, AttributeError, TypeError):
        tree = ast.parse(text, mode="eval")
        if all(isinstance(node, REFERENCE) for node in ast.walk(tree)) and not isinstance(tree.body, ast.Constant):
            return eval(text, {"__builtins__": {}}, variables)
    raise LookupError(text)


def bare_name(text: str) -> str:
    """`path` for `{path}` and `$path`, as other magics name a variable."""
    found = PLACEHOLDER.fullmatch(text)
    return (found[1] or found[2]) if found and "," not in text and ".." not in text else text.removeprefix("$")


def expanded(text: str, variables: Variables) -> str:
    """With each `{name}` and `$name` that is a variable filled in. Other braces name shards, and stay."""

    def filled(found: re.Match[str]) -> str:
        try:
            return str(variable(found[1] or found[2], variables))
        except LookupError:
            return found[0]

    return PLACEHOLDER.sub(filled, text)


def options_of(flags: Flags, variables: Variables) -> dict[str, Any]:
    """The keyword arguments for these flags."""
    options: dict[str, Any] = {}
    for name, texts in flags.items():
        read: Callable[[str, Variables], Any] = _text if name in TEXTS else _value
        values = [read(text, variables) for text in texts]
        if not values and name in LISTS | TEXTS:
            raise UsageError(f"--{name} needs a value.")
        is_list = len(values) > 1 or (name in ("workers", "fixed") and not isinstance(values[0], list | tuple | range))
        options[name] = values if is_list else next(iter(values), True)
    return options


def _text(text: str, variables: Variables) -> str:
    return expanded(unquoted(text), variables)


def _value(text: str, variables: Variables) -> Any:
    text = unquoted(text)
    with suppress(LookupError):
        return variable(bare_name(text), variables)
    with suppress(ValueError, SyntaxError, TypeError):
        return ast.literal_eval(text)
    return TRUTHS.get(text.lower(), expanded(text, variables))
