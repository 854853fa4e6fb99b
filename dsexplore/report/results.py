"""The base of every result: its text, HTML and JSON forms."""

import base64
import dataclasses
import math
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from dsexplore.base.secrets import redact_nested, redact_sources
from dsexplore.base.usercode import name_of, output_name
from dsexplore.report.findings import Finding
from dsexplore.report.markup import render_html

if TYPE_CHECKING:
    from dsexplore.report.canvas import Plot

DICT_VERSION = 1
EXPORT = "%dsexplore export"  # shown with the name of its result, as a later one may have come since
CODE_FIELD = "code"  # it has to run as it is, so an export takes each secret as an argument
SHOWN_FINDINGS = 30  # more would bury the next step


@dataclass(frozen=True)
class Table:
    """A result's evidence, as text."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    open: bool = False


class Step(NamedTuple):
    """What to do next: a sentence, and the cell that does it."""

    caption: str
    code: str


class Result(ABC):
    """A frozen dataclass of measurements, shown as a verdict, the evidence and the next step."""

    kind: ClassVar[str]
    label: ClassVar[str] = ""  # in its repr, where that is not the name of its class
    variable: ClassVar[str] = "profile"  # what its next steps call it, where the user has no name for it
    derived: ClassVar[tuple[str, ...]] = ()  # the properties that `to_dict` gives beside the fields
    findings: Sequence[Finding]

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, str) and name != CODE_FIELD:
                object.__setattr__(self, name, redact_sources(value))

    @property
    @abstractmethod
    def verdict(self) -> str:
        """The outcome in one sentence."""

    def plot(self) -> "Plot | None":
        """The evidence as a matplotlib figure."""
        return None

    def _shown_plot(self) -> "Plot | None":
        """The figure in its HTML."""
        return self.plot()

    def _table(self) -> Table | None:
        return None

    def _exhibit(self) -> str:
        """Evidence that is neither a plot nor a table, as HTML from `render_html`."""
        return ""

    def _exhibit_text(self) -> list[str]:
        """The lines of evidence that `print` shows."""
        return []

    @abstractmethod
    def _next_steps(self, name: str) -> list[Step]:
        """The last is the cell to run next. `name` is the user's variable that holds this result."""

    def _shown_steps(self, output: str = "", in_panel: bool = False) -> list[Step]:
        """The next steps in the user's names. `output` reaches a result that no variable holds."""
        known = name_of(self, output)
        name = known or self.variable
        steps = self._next_steps(name)
        if in_panel:  # which is open already, and has a button that exports
            steps = [step for step in steps if step.code not in (EXPORT, f"dx.explore({name})")]
        steps = [step._replace(code=f"{EXPORT} {name}") if step.code == EXPORT else step for step in steps]
        if not known and any(re.search(rf"(^|\(|{EXPORT} ){name}\b", step.code) for step in steps):
            steps.insert(0, Step(f"For the cells below, keep this result in a variable named {name}.", ""))
        return steps

    def _code_choices(self) -> list[str]:
        """The code behind each row of the table, where rows can be exported."""
        return []

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values, with the version of their layout."""
        derived = {name: _plain(getattr(self, name)) for name in ("kind", "verdict", "findings", *self.derived)}
        return {"version": DICT_VERSION, **derived, **_plain(self)}

    def __repr__(self) -> str:
        # No measured figure, so that notebooks diff well; `print` gives the figures.
        codes = ", ".join(dict.fromkeys(finding.code for finding in self.findings))
        return f"<{self.label or type(self).__name__}: {codes or 'no findings'}>"

    def __str__(self) -> str:
        steps = [f"{caption}\n{code}".strip() for caption, code in self._shown_steps()]
        return "\n".join(redact_nested([self.verdict, *self._finding_lines(), *self._exhibit_text(), *steps]))

    def _finding_lines(self) -> list[str]:
        lines = [str(finding) for finding in self.findings[:SHOWN_FINDINGS]]
        if more := Counter(finding.code for finding in self.findings[SHOWN_FINDINGS:]):
            counts = ", ".join(f"{count:,} {code}" for code, count in more.items())
            lines.append(f"{more.total():,} more in .findings: {counts}.")
        return lines

    def _repr_html_(self) -> str:
        return self._html(standalone=True, output=output_name())

    def _html(self, standalone: bool, output: str = "") -> str:
        """Without `standalone`, the part that the live panel does not draw for itself."""
        plot = None
        if figure := self._shown_plot():
            png, sizes = figure._repr_png_()
            plot = {"uri": "data:image/png;base64," + base64.b64encode(png).decode(), "width": sizes["width"]}
        return render_html(
            "result.html",
            standalone=standalone,
            verdict=self.verdict,
            plot=plot,
            findings=self.findings[:SHOWN_FINDINGS],
            more_findings=max(0, len(self.findings) - SHOWN_FINDINGS),
            table=self._table(),
            exhibit=self._exhibit(),
            next_steps=self._shown_steps(output, in_panel=not standalone),
        )


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value))
        public = {name: getattr(value, name) for name in names if not name.startswith("_")}
        return {name: item if name == CODE_FIELD else _plain(item) for name, item in public.items()}
    if isinstance(value, str):
        return redact_sources(value)
    if isinstance(value, pd.DataFrame):
        return _plain(value.to_dict("records"))
    if isinstance(value, Mapping):
        return {_plain(str(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        return _plain(value.item())
    return None if isinstance(value, float) and not math.isfinite(value) else value


R = TypeVar("R", bound=Result)
_latest: Result | None = None
picked_trials: WeakKeyDictionary[Result, int | None] = WeakKeyDictionary()  # in a panel, and so the ones to export


def remember(result: R) -> R:
    """Make this the result that `%dsexplore export` exports."""
    global _latest
    _latest = result
    return result


def latest() -> Result | None:
    """The last result that had code to export."""
    return _latest
