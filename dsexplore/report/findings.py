"""One thing that a check, a profile or a tuner has to say."""

from dataclasses import dataclass, field
from typing import Any

from dsexplore.base.codes import TABLE, Code, Severity
from dsexplore.base.secrets import redact, redact_sources
from dsexplore.base.unicode import writable


@dataclass(frozen=True)
class Finding:
    """`message` says what was seen, with figures, and `fix` what to do next. `code` is stable across releases."""

    code: Code
    severity: Severity
    message: str
    fix: str
    path: str | None = None
    row: int | None = None
    # For a damaged file: the byte where the damage starts, and its rows after and before that, where they are known.
    offset: int | None = None
    rows_lost: int | None = None
    rows_left: int | None = None
    # For rows: the key and the split of `row`, and all the rows that it speaks of, which is many where it is folded.
    key: str | None = None
    split: str | None = None
    rows: tuple[int, ...] = field(default=(), repr=False)
    # For copies: the row that each of `rows` is a copy of, and the split of those.
    twins: tuple[int, ...] = field(default=(), repr=False)
    twin_split: str | None = field(default=None, repr=False)

    @classmethod
    def of(cls, code: Code, message: str, fix: str, *, severity: Severity | None = None, **place: Any) -> "Finding":
        """A finding with the usual severity of its code, unless another is given. `place` has the other fields."""
        return cls(code, severity or TABLE[code].severity, message, fix, **place)

    def __post_init__(self) -> None:
        # A message may quote an exception or a line of the user's. A fix is advice, whose settings have to stay.
        object.__setattr__(self, "message", writable(redact(self.message)))
        object.__setattr__(self, "fix", redact_sources(self.fix))

    def __str__(self) -> str:
        return f"{self.severity} {self.code}: {self.message} {self.fix}"
