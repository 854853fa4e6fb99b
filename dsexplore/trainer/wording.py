"""Phrases that the findings of a Trainer share."""

import textwrap
from collections.abc import Iterable

from dsexplore.base.errors import one_line
from dsexplore.base.units import listed
from dsexplore.base.usercode import raised_at


def edit(words: str, *code: str) -> str:
    """A fix: a sentence, and below it the lines to write."""
    return words + "\n" + textwrap.indent("\n".join(code), "    ")


def quoted(names: Iterable[object]) -> str:
    """Names of columns, which may hold spaces and commas."""
    return listed(map(repr, names), 12)


def at(row: int | None, where: str) -> str:
    """Such as "row 12 of the training set". A collator that packs or skips rows leaves no row to name."""
    return f"a batch of the {where}" if row is None else f"row {row:,} of the {where}"


def raised(error: BaseException) -> str:
    """An exception and the user's line behind it, as whole sentences."""
    line = raised_at(error)
    return one_line(error).rstrip(".") + "." + (f" Your line: {line}." if line else "")
