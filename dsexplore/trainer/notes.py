"""What a check gathers as it goes: findings, the settings of the safe fixes, and what each stage left."""

import dataclasses
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from dsexplore.base.errors import one_line
from dsexplore.base.units import listed
from dsexplore.base.usercode import raised_at
from dsexplore.report.checks import by_severity
from dsexplore.report.findings import Finding


class Notes:
    def __init__(self) -> None:
        self.settings: dict[str, Any] = {}  # of the recipe
        self.stages: dict[str, dict[str, str]] = defaultdict(dict)
        self.unchecked: list[str] = []
        self._found: dict[tuple[str, str], dict[str, Finding]] = defaultdict(dict)
        self._by_hand: set[str] = set()

    def add(self, where: str, finding: Finding, cause: str = "", **settings: Any) -> None:
        """A finding of one set, with the settings that mend it. Several sets share a finding of one code and cause."""
        self._found[finding.code, cause].setdefault(where, finding)
        self.settings.update(settings)
        if not settings:
            self._by_hand.add(finding.code)

    def has(self, where: str, code: str, cause: str = "") -> bool:
        return where in self._found.get((code, cause), {})

    def findings(self) -> list[Finding]:
        merged = []
        for sets in self._found.values():
            worst = by_severity(list(sets.values()))[0]
            others = [f"the {where}" for where, finding in sets.items() if finding is not worst]
            also = f" It shows in {listed(others)} too." if others else ""
            merged.append(dataclasses.replace(worst, message=worst.message + also))
        return by_severity(merged)

    def mended(self) -> list[str]:
        """The codes that `apply_fixes` mends wherever they showed."""
        return list(dict.fromkeys(code for code, _ in self._found if code not in self._by_hand))


def edit(words: str, *code: str) -> str:
    """A fix: a sentence, and below it the lines to write."""
    return words + "\n" + textwrap.indent("\n".join(code), "    ")


def quoted(names: Iterable[Any]) -> str:
    """Names of columns, which may hold spaces and commas."""
    return listed(map(repr, names), 12)


def at(row: int | None, where: str) -> str:
    """Such as "row 12 of the training set". A collator that packs or skips rows leaves no row to name."""
    return f"a batch of the {where}" if row is None else f"row {row:,} of the {where}"


def raised(error: BaseException) -> str:
    """An exception and the user's line behind it, as whole sentences."""
    line = raised_at(error)
    return one_line(error).rstrip(".") + "." + (f" Your line: {line}." if line else "")
