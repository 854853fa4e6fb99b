"""The browser's condition, search and order: a pass over the rows, whose first matches show while it goes on."""

import re
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import traitlets

from dsexplore.base.errors import OptionError
from dsexplore.base.threads import Worker
from dsexplore.base.units import counted
from dsexplore.data import opening
from dsexplore.data.data import Data
from dsexplore.data.formats.batch import Numbers
from dsexplore.data.shard import Place
from dsexplore.data.views.sorting import sorted_numbers
from dsexplore.data.views.steps import NO_ROWS, Scan, Search, Sort, Step, Where
from dsexplore.data.views.view import Picked, View, view_of
from dsexplore.data.views.words import NUMBER
from dsexplore.media.tokens import Tokenizer
from dsexplore.widgets.cells import cut
from dsexplore.widgets.pages import Pages

UPDATE_SECONDS = 0.2  # Jupyter drops messages that come too fast
STEP_CHARACTERS = 60
PASSES = ("where", "search", "sort", "show_bar", "show_class")  # the actions that go through all rows


@dataclass(frozen=True)
class _Wishes:
    condition: str = ""
    text: str = ""
    column: str = ""
    descending: bool = False

    @property
    def filters(self) -> list[Where | Search]:
        steps: list[Where | Search] = [Where(self.condition)] if self.condition else []
        return [*steps, Search(self.text)] if self.text else steps

    @property
    def steps(self) -> tuple[Step, ...]:
        return (*self.filters, Sort(self.column, self.descending)) if self.column else tuple(self.filters)


class _Places(Sequence[Place]):
    """Rows by their numbers, which can grow."""

    def __init__(self, starts: list[int]) -> None:
        self.numbers = NO_ROWS
        self._starts = starts

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, where: Any) -> Any:
        numbers = self.numbers[where]
        shards = np.searchsorted(self._starts, numbers, "right") - 1
        return [Place(int(shard), int(row) - self._starts[shard]) for shard, row in zip(shards, numbers, strict=True)]


class _StoppedError(Exception):
    """Ends a pass."""


@dataclass
class _Pass:
    """It reads through data of its own, as paging goes on meanwhile."""

    wishes: _Wishes
    scan: Scan
    stop: threading.Event
    places: _Places
    found: list[Numbers] = field(default_factory=lambda: [NO_ROWS])
    steps: tuple[Step, ...] = ()  # that have been taken, wholly or in part
    is_complete: bool = False
    is_shown: bool = False
    due: float = 0  # when the page is next brought up to date

    def closing_note(self, known_damage: Iterable[int]) -> str:
        """A tar that is cut between two members reads well, so only a glance at its end has found it."""
        scan = self.scan
        damaged = {*(scan.problems or ()), *known_damage}
        rows = counted(scan.rows, "readable row" if damaged else "row")
        note = f"The search {'covered all' if self.is_complete else 'stopped after'} {rows}"
        if damaged:
            note += f"; {counted(len(damaged), 'shard')} could not be read to the end"
        if not self.wishes.filters and self.steps and not damaged:
            note = f"Sorted all {counted(scan.rows, 'row')}"
        elif self.wishes.column and self.steps != self.wishes.steps:
            note += ", and the rows are not sorted"
        fate = "left out" if self.wishes.filters else "put last"
        return cut(f"{note}. {scan.note_on_passed_rows(fate)}".strip(), 500)


class Filtering(Pages):
    """`wishes` has the condition, the search text and the order, which all hold together."""

    actions = (*Pages.actions, "where", "search", "sort", "stop_search", "export")
    wishes = traitlets.Dict().tag(sync=True)
    searching = traitlets.Dict().tag(sync=True)

    def __init__(self, data: Data, page_size: int = 10, tokenizer: Tokenizer = None) -> None:
        self._stop = threading.Event()
        super().__init__(data, page_size, tokenizer)
        self._executors |= dict.fromkeys(PASSES, Worker("dsexplore-search"))  # paging does not wait

    def _executor_for(self, action: str) -> Worker:
        if action in PASSES:  # which would else wait for the one before
            self._stop.set()
        return super()._executor_for(action)

    def where(self, condition: str) -> None:
        """Show the rows for which an SQL condition holds, as `data.where` gives them. An empty one takes it back."""
        self._follow(replace(self._wishes, condition=str(condition).strip()))

    def search(self, text: str) -> None:
        """Show the rows whose key or text holds `text`, in any case. The first show while it goes on."""
        self._follow(replace(self._wishes, text=str(text).strip()))

    def sort(self, column: str | None, descending: bool = False) -> None:
        """Order the rows as `data.sort` does, or with None as they are stored."""
        self._follow(replace(self._wishes, column=column or "", descending=bool(descending)))

    def stop_search(self) -> None:
        """End a search, and keep what it has found."""
        self._stop.set()

    def _abandon(self) -> None:
        self.stop_search()

    @property
    def view(self) -> Data:
        """The rows that the condition, the search and the order give, or else all."""
        run = self._pass
        if run is None or not run.steps:
            return self.data
        if run.scan.problems:
            cause = next(iter(run.scan.problems.values()))
            raise OptionError(f"Rows have no sure numbers beside a damaged shard, so open the others alone. {cause}")
        picked = Picked(run.steps, run.places.numbers, run.scan.starts, run.scan.rows, run.is_complete)
        return view_of(self.data, picked)

    def export(self) -> tuple[str, list[bytes]]:
        """The view's code. It goes as a message, as it may be long."""
        if not isinstance(view := self.view, View):
            raise OptionError("All rows are shown as they are stored. Give a condition, a search or an order first.")
        return view.to_code(), []

    def _load(self, data: Data) -> None:
        self._forget()
        super()._load(data)
        self._has_lists = any(_holds_numbers(view) for row in self.page["rows"] for view in row["cells"])

    def _show_from(self, start: Place) -> None:
        self._forget()
        super()._show_from(start)

    def sample(self, seed: int | None = None) -> None:
        """Show random rows of the whole data."""
        self._forget()
        super().sample(seed)

    def _forget(self) -> None:
        """Unlike a pass that is stopped, it shows nothing more."""
        self._stop.set()
        self._stop = threading.Event()
        self._pass: _Pass | None = None
        self._wish(_Wishes())
        self.searching = {}

    def _wish(self, wishes: _Wishes) -> None:
        self._wishes = wishes
        self.wishes = vars(wishes).copy()

    def _follow(self, wishes: _Wishes) -> None:
        """Where they cannot work, the rows stay as they were."""
        if not wishes.steps:
            return self.show_all()
        self._stop.set()
        self._stop = threading.Event()
        before = self._pass
        scan = Scan(opening.open(self.data), problems={})
        run = _Pass(wishes, scan, self._stop, _Places(scan.starts))
        if before and before.is_complete and wishes.filters and before.wishes.filters == wishes.filters:
            run = replace(run, scan=before.scan, places=_Places(before.scan.starts), is_complete=True)
            run.found.append(np.sort(before.places.numbers))
        try:
            with suppress(KeyboardInterrupt, _StoppedError):
                self._filter(run)
                self._order(run)
        except Exception:
            if self._stop is run.stop:
                self.searching = {}
            raise
        self._publish(run, None, run.closing_note([*self._pager.problems]) + self._unsearched(wishes.text))

    def _unsearched(self, text: str) -> str:
        """A sentence on what the table shows, and a search for this text passes over."""
        if text and NUMBER.fullmatch(text) and self._has_lists:
            return f" Numbers in lists were not searched: use a condition, as in list_contains(column, {text})."
        if text and self._tokenizer is not None and self._has_lists:
            return " The text of token ids was not searched."
        return ""

    def _filter(self, run: _Pass) -> None:
        run.steps = tuple(run.wishes.filters)
        if not run.steps or run.is_complete:
            return
        with closing(run.scan.matches(run.wishes.filters)) as matches:
            for numbers in matches:
                run.found.append(numbers)
                self._report(run, run.scan, f"Searching: {sum(map(len, run.found)):,} found in")
        run.is_complete = True

    def _order(self, run: _Pass) -> None:
        if not run.wishes.column:
            return
        scan = run.scan
        if run.wishes.filters:
            scan = Scan(scan.data, np.concatenate(run.found), starts=scan.starts)
        scan.on_batch = lambda _: self._report(run, scan, "Sorting:")
        run.found = [sorted_numbers(scan, Sort(run.wishes.column, run.wishes.descending))]
        run.steps = run.wishes.steps
        run.is_complete = True
        run.is_shown = False
        run.places = _Places(scan.starts)

    def _report(self, run: _Pass, scan: Scan, words: str) -> None:
        if run.stop.is_set():
            raise _StoppedError
        if time.monotonic() > run.due:
            self._publish(run, self._share_of(scan), f"{words} {counted(scan.rows, 'row')}")
            run.due = time.monotonic() + UPDATE_SECONDS

    def _share_of(self, scan: Scan) -> float:
        """Inside a shard that takes its count, which paging or the summary may have found."""
        if scan.among is not None:
            return scan.rows / len(scan.among)
        rows = self.data.shards[scan.shard].known_rows
        return (scan.shard + ((scan.rows - scan.starts[scan.shard]) / rows if rows else 0)) / len(self.data.shards)

    def _publish(self, run: _Pass, share: float | None, note: str) -> None:
        """`share` is None at the end. Until a row matches, the page stays, as the condition may yet prove wrong."""
        with self._showing:
            if self._stop is not run.stop:
                return
            self.searching = {"is_running": share is not None, "share": share or 0, "note": note}
            self._take_counts(run.scan.data)
            self._take_problems(run.scan.problems or {})
            run.found = [np.concatenate(run.found)]
            has_grown = len(run.found[0]) > len(run.places)
            if run.steps and (has_grown or (share is None and not run.is_shown)):
                run.places.numbers = run.found[0]
                run.is_shown = True
                self._pass = run
                self._wish(run.wishes if share is not None or run.steps == run.wishes.steps else _unsorted(run.wishes))
                words = ", ".join(cut(str(step), STEP_CHARACTERS) for step in run.steps)
                self._show_chosen(run.places, "row", words)

    def _take_problems(self, problems: Mapping[int, object]) -> None:
        """What a glance has said of a shard stays, as that also tells how many rows are left."""
        for index, problem in list(problems.items()):
            self._pager.problems.setdefault(index, str(problem))

    def _take_counts(self, other: Data) -> None:
        """What a summary or a search has counted numbers the rows that it shows."""
        for shard, counted_shard in zip(self.data.shards, other.shards, strict=True):
            if shard.known_rows is None:
                shard.known_rows = counted_shard.known_rows
            if shard.rows_left is None:
                shard.rows_left = counted_shard.rows_left


def _holds_numbers(view: dict[str, Any]) -> bool:
    if view["kind"] == "json":
        return re.search(r"\[-?\d", view["text"]) is not None
    return view["kind"] in ("tokens", "array") and "image" not in view


def _unsorted(wishes: _Wishes) -> _Wishes:
    return replace(wishes, column="", descending=False)
