"""What a check gathers as it goes, and makes its report of at the end."""

import dataclasses
from collections import defaultdict
from typing import TypedDict

from transformers import Trainer

from dsexplore.base.codes import Code
from dsexplore.base.units import listed
from dsexplore.base.usercode import raised_at
from dsexplore.report.checks import by_severity
from dsexplore.report.findings import Finding
from dsexplore.trainer.names import in_own_names


class Fixes(TypedDict, total=False):
    """The settings of recipes/trainer_fixes.py."""

    keep_columns: bool
    hidden_columns: list[str]
    label_names: list[str]
    warmup_steps: int
    pad_rows: bool
    add_labels: bool
    mask_padding: bool
    unmask_ends: bool
    pad_id: int | None
    end_ids: list[int]
    is_seq2seq: bool


class ReportDraft:
    """The findings so far, the safe fixes for them, and what each stage left of each set."""

    def __init__(self) -> None:
        self.fixes: Fixes = {}
        self.stages: dict[str, dict[str, str]] = defaultdict(dict)
        self.unchecked: list[str] = []
        self._found: dict[tuple[Code, str], dict[str, Finding]] = defaultdict(dict)
        self._left_to_user: set[Code] = set()

    def add(self, where: str, finding: Finding, cause: str = "", fixes: Fixes | None = None) -> None:
        """A finding of one set, with the fixes that mend it. Several sets share a finding of one code and cause."""
        self._found[finding.code, cause].setdefault(where, finding)
        if fixes:
            self.fixes.update(fixes)
        else:
            self._left_to_user.add(finding.code)

    def has(self, where: str, code: Code, cause: str = "") -> bool:
        return where in self._found.get((code, cause), {})

    def findings(self, trainer: Trainer) -> list[Finding]:
        merged = []
        for sets in self._found.values():
            worst = by_severity(list(sets.values()))[0]
            place = next(where for where, finding in sets.items() if finding is worst)
            others = [f"the {where}" for where, finding in sets.items() if finding is not worst]
            also = f" It shows in {listed(others)} too." if others else ""
            merged.append(in_own_names(dataclasses.replace(worst, message=worst.message + also), trainer, place))
        return by_severity(merged)

    def fixable(self) -> list[Code]:
        """The codes that `apply_fixes` mends wherever they showed."""
        return list(dict.fromkeys(code for code, _ in self._found if code not in self._left_to_user))


def cause_of(error: BaseException) -> str:
    """What tells two exceptions apart, whatever the values in their messages."""
    return f"{type(error).__name__} {raised_at(error)}"
