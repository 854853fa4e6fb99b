"""The base of every result: its text, HTML and JSON forms."""

import base64
import copy
import inspect
import os
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from dsexplore.base.errors import OptionError
from dsexplore.base.secrets import redact_nested, redact_sources
from dsexplore.base.usercode import name_of, output_name
from dsexplore.report.comparing.sheets import Sheet
from dsexplore.report.findings import Finding
from dsexplore.report.markup import render_html
from dsexplore.report.saving.documents import CODE_FIELD, Document, document_of

if TYPE_CHECKING:
    from dsexplore.report.canvas import Plot

EXPORT = "%dsexplore export"  # shown with the name of its result, as a later one may have come since
SHOWN_FINDINGS = 30  # more would bury the next step

R = TypeVar("R", bound="Result")


@dataclass(frozen=True)
class Table:
    """A result's evidence, as text."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    open: bool = False

    def without_empty_columns(self) -> "Table":
        kept = [at for at in range(len(self.header)) if not self.rows or any(row[at] for row in self.rows)]
        header, *rows = ([row[at] for at in kept] for row in (self.header, *self.rows))
        return Table(self.title, header, rows, self.open)

    def lines(self) -> list[str]:
        """As `print` shows it."""
        rows = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]
        return [self.title, *(f"  {line.rstrip()}" for line in lines)]


class Step(NamedTuple):
    """What to do next: a sentence, and the cell that does it."""

    caption: str
    code: str


class _Statement:
    """A property that gives way to a value in the instance, which is where a loaded result has what its file said."""

    def __init__(self, func: Callable[[Any], Any]) -> None:
        self.func = func  # as `cached_property` names it
        self.__doc__ = func.__doc__

    def __get__(self, result: object, _owner: type | None = None) -> Any:
        return self if result is None else self.func(result)


class Result(ABC):
    """A frozen dataclass of measurements, shown as a verdict, the evidence and the next step.

    Its public fields are saved by their annotations. To be loaded again, it needs a line in `saving/catalogue.py`.
    """

    kind: ClassVar[str]
    label: ClassVar[str] = ""  # in its repr, where that is not the name of its class
    variable: ClassVar[str] = "profile"  # what its next steps call it, where the user has no name for it
    derived: ClassVar[tuple[str, ...]] = ()  # the properties that `to_dict` gives beside the fields
    findings: Sequence[Finding]

    def __init_subclass__(cls) -> None:
        for name in ("verdict", "findings", *cls.derived):
            found = inspect.getattr_static(cls, name, None)
            if isinstance(found, property) and found.fget and found is not vars(Result).get(name):
                setattr(cls, name, _Statement(found.fget))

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
        if in_panel:  # which is open already, and ends with a button that exports
            exporting = [Step(step.caption, "") for step in steps if step.code == EXPORT and known]
            steps = [step for step in steps if step.code not in (EXPORT, f"dx.explore({name})")] + exporting
        steps = [step._replace(code=f"{EXPORT} {name}") if step.code == EXPORT else step for step in steps]
        needing = [at for at, step in enumerate(steps) if re.search(rf"(^|\(|{EXPORT} ){name}\b", step.code)]
        if needing and not known:
            keeping = Step(f"For the cells below, keep this result in a variable named {name}.", "")
            if file := vars(self).get("_shown_from"):  # outside Python, on a page or in a terminal
                keeping = Step("For the cells below, load it in a notebook:", f"{name} = dx.load({file!r})")
            steps.insert(needing[0], keeping)
        return steps

    def _offers_code(self) -> bool:
        """Whether there is anything to export. A healthy report has only a comment, or code that does nothing."""
        return bool(self._code_choices()) or any(step.code == EXPORT for step in self._next_steps(self.variable))

    def _code_choices(self) -> list[str]:
        """The code behind each row of the table, where rows can be exported."""
        return []

    def _sheets(self) -> list[Sheet]:
        """The settings and figures that `dx.compare` holds against those of another. Findings it compares anyway."""
        return []

    def to_dict(self) -> Document:
        """Plain JSON values, with the version of their layout."""
        loaded = vars(self).get("_document")  # which may hold more than this release has fields for
        return copy.deepcopy(loaded) if loaded else document_of(self)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write it as JSON, or as one page of HTML, by the ending of `path`. `dx.load` reads both.

        >>> dx.profile_loader(loader).save("profile.json")
        """
        from dsexplore.report.saving.files import save

        return save(self, path)

    @classmethod
    def merged(cls: type[R], parts: Sequence[R]) -> R:
        """What `dx.load` makes of the files in a folder. A kind of result that is written in parts overrides this."""
        if len(parts) > 1:
            raise OptionError(f"Results of the kind {cls.kind!r} cannot be merged.")
        return parts[0]

    def __repr__(self) -> str:
        # No measured figure, so that notebooks diff well; `print` gives the figures.
        codes = ", ".join(dict.fromkeys(finding.code for finding in self.findings))
        return f"<{self.label or type(self).__name__}: {codes or 'no findings'}>"

    def __str__(self) -> str:
        return self._text(with_steps=True)

    def _text(self, with_steps: bool) -> str:
        steps = [f"{caption}\n{code}".strip() for caption, code in self._shown_steps() if with_steps]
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
        """Without `standalone`, as the live panel has it."""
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
