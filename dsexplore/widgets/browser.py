"""The browser: pages of rows, with a summary in each column's header, a grid of thumbnails, and a search."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

import traitlets

from dsexplore.base.errors import OptionError
from dsexplore.base.units import counted, format_bytes, listed
from dsexplore.data import opening
from dsexplore.data.data import Data
from dsexplore.data.search import search
from dsexplore.data.shard import Place
from dsexplore.data.summary import Bar, Chart, ColumnSummary, Summary, number_text, share_text
from dsexplore.media.tokens import Tokenizer
from dsexplore.report.markup import render_html
from dsexplore.storage.urls import is_url
from dsexplore.widgets.base import View, script
from dsexplore.widgets.cells import cut
from dsexplore.widgets.pages import SHOWN_COLUMNS, Pages

SUMMARY_ROWS = 1000
SUMMARY_SECONDS = 6.0  # it shares the kernel with the user's cells
GRID_ROWS = 48
MOST_MATCHES = 1000
UPDATE_SECONDS = 0.2  # Jupyter drops messages that come too fast
LABEL_CHARACTERS = 60


@dataclass
class _Search:
    """One search as it goes on. It reads through `data` of its own, as paging goes on meanwhile."""

    text: str
    data: Data
    stop: threading.Event
    found: list[Place] = field(default_factory=list)
    problems: dict[int, str] = field(default_factory=dict)  # by shard
    rows: int = 0
    shown: int | None = None  # the matches that were found when the page last took them
    is_complete: bool = False

    def closing_note(self) -> str:
        note = f"The search {'covered all' if self.is_complete else 'stopped after'} {counted(self.rows, 'row')}"
        if self.problems:
            note += f"; {counted(len(self.problems), 'shard')} could not be read to the end"
        return f"{note}."


class Browser(Pages):
    """`data` is what it shows, `page` the table, `detail` the row in the inspector, and `headers` the summaries.

    >>> browser = dx.explore("train-{0000..0006}.tar")
    >>> browser.go_to(5000); browser.inspect(0); browser.selected_row
    >>> browser.search("000123"); browser.pick_bar("cls", "7")
    """

    _esm = script("engine", "lanes", "mixer", "inspector", "headers", "browser")
    actions = (*Pages.actions, "summarise", "show_bar", "show_grid", "search", "stop_search")
    headers = traitlets.Dict().tag(sync=True)
    searching = traitlets.Dict().tag(sync=True)
    grid = traitlets.Bool(False).tag(sync=True)

    def __init__(self, data: Data, page_size: int = 10, tokenizer: Tokenizer = None) -> None:
        self._tokenizer = tokenizer
        self._summary: Summary | None = None
        self._stop = threading.Event()
        super().__init__(data, page_size)
        # Each has its own thread, so that paging waits for neither.
        self._executors |= {action: ThreadPoolExecutor(1, f"dsexplore-{action}") for action in ("summarise", "search")}

    def _executor_for(self, action: str) -> ThreadPoolExecutor:
        if action == "search":  # which would else wait for the one before
            self._stop.set()
        return super()._executor_for(action)

    def _load(self, data: Data) -> None:
        self._end_search()
        # A view asks for the summary at once, unless that costs requests to a service or runs the user's code.
        is_free = not data._lead.reader.runs_user_code and not any(is_url(shard.path) for shard in data.shards[:1])
        with self._showing, self.hold_sync():
            self._summary = None
            self.headers = {"is_due": is_free, "source": f"{data.split} {data.key}"}
            super()._load(data)

    def _rows_a_page(self) -> int:
        return max(GRID_ROWS, self.page_size) if self.grid else self.page_size

    def show_grid(self, grid: bool = True) -> None:
        """Show the rows as thumbnails, or as a table again."""
        with self._showing, self.hold_sync():
            self.grid = bool(grid)
            self._show_again()

    def summarise(self) -> None:
        """Fill the headers from a sample. It reads through readers of its own, as paging goes on meanwhile."""
        if self._summary:
            return
        data = self.data
        own = opening.open(self.data)
        summary, _ = own._summary(SUMMARY_ROWS, 0, SUMMARY_SECONDS)
        if data is self.data:
            self._summary = summary
            self._counted = own
            shown = [each for each in summary.columns if each.column.key != data._lead.reader.key_column]
            columns = {each.column.key: _header(each, summary.rows) for each in shown[:SHOWN_COLUMNS]}
            self.headers = {"note": summary.note, "columns": columns}

    def _bars(self, column: str) -> list[tuple[str, Bar]]:
        self.summarise()
        columns = {each.column.key: each for each in (self._summary.columns if self._summary else ())}
        if column not in columns:
            raise OptionError(f"There is no column {column!r}. Name one of: {listed(columns)}.")
        return _bars(columns[column])

    def show_bar(self, column: str, index: int) -> None:
        """Show the sampled rows behind a bar, by its `index` in `headers`."""
        title, bar = self._bars(column)[index]
        self._end_search()
        self._take_counts(self._counted)
        where = bar.label if title in ("", "values", "classes") else f"{title} {bar.label}"
        self._show_chosen(list(bar.places), "sampled row", f"with {column}: {cut(where, LABEL_CHARACTERS)}")

    def pick_bar(self, column: str, label: str) -> None:
        """The same by the bar's label, such as "cat", "L" or "missing"."""
        labels = [bar.label for _, bar in self._bars(column)]
        if str(label) not in labels:
            raise OptionError(f"{column} has no bar {label!r}. Name one of: {listed(labels, 20)}.")
        self.show_bar(column, labels.index(str(label)))

    def search(self, text: str) -> None:
        """Show the rows whose key or text holds `text`, in any case. The first show while it goes on."""
        self._end_search()
        text = str(text).strip()
        if not text:
            return self.show_all()
        if self._summary:
            self._take_counts(self._counted)
        run = _Search(text, opening.open(self.data), self._stop)
        try:
            with suppress(KeyboardInterrupt):
                self._run_search(run)
        finally:
            if self._stop is run.stop:
                self._pager.problems.update(run.problems)
            self._publish(run, None, run.closing_note())

    def _run_search(self, run: _Search) -> None:
        due = 0.0
        for place, is_found in search(run.data, run.text, run.problems):
            run.rows += 1
            if is_found:
                run.found.append(place)
            if run.stop.is_set() or len(run.found) == MOST_MATCHES:
                return
            if time.monotonic() > due:
                note = f"Searching: {len(run.found):,} found in {counted(run.rows, 'row')}"
                self._publish(run, self._share_before(place), note)
                due = time.monotonic() + UPDATE_SECONDS
        run.is_complete = True

    def _publish(self, run: _Search, share: float | None, note: str) -> None:
        """`share` is None at the end. New matches show unless the user has turned to other rows."""
        with self._showing:
            if self._stop is not run.stop:
                return
            self.searching = {"is_running": share is not None, "share": share or 0, "note": note}
            self._take_counts(run.data)
            if run.shown is None or (self._chosen is run.found and run.shown < len(run.found)):
                self._show_chosen(run.found, "row", f"with “{cut(run.text, LABEL_CHARACTERS)}”")
                run.shown = len(run.found)

    def _share_before(self, place: Place) -> float:
        """Of the data. Inside a shard that takes its count, which paging or the summary may have found."""
        shards = self.data.shards
        rows = shards[place.shard].known_rows
        return (place.shard + (place.row / rows if rows else 0)) / len(shards)

    def _take_counts(self, other: Data) -> None:
        """What a summary or a search has counted numbers the rows that it shows."""
        for shard, counted_shard in zip(self.data.shards, other.shards, strict=True):
            if shard.known_rows is None:
                shard.known_rows = counted_shard.known_rows

    def _end_search(self) -> None:
        """Unlike one that is stopped, it shows nothing more."""
        self._stop.set()
        self._stop = threading.Event()
        self.searching = {}

    def show_all(self) -> None:
        self._end_search()
        super().show_all()

    def stop_search(self) -> None:
        """End a search, and keep what it has found."""
        self._stop.set()

    def __repr__(self) -> str:
        return f"<Browser: {self.data._description()}>"

    def _repr_html_(self) -> str:
        return render_html("page.html", title=f"{self.source['name']}: {self.source['description']}", page=self.page)


def _bars(summary: ColumnSummary) -> list[tuple[str, Bar]]:
    """Every bar of a column, after its chart's title."""
    charted = [(chart.title, bar) for chart in summary.charts for bar in chart.bars]
    return [("", summary.missing), ("", summary.unreadable), *charted]


def _header(summary: ColumnSummary, rows: int) -> View:
    indices = {id(bar): index for index, (_, bar) in enumerate(_bars(summary))}

    def bar(each: Bar, total: int) -> View:
        count = len(each.places)
        label = cut(each.label, LABEL_CHARACTERS)
        return {"index": indices[id(each)], "label": label, "count": count, "share": share_text(count, total)}

    def chart(each: Chart) -> View:
        total = sum(len(one.places) for one in each.bars)
        # A histogram of one bar reads better as that one value.
        ends = None
        if each.spread and len(each.bars) > 1:
            ends = [number_text(each.spread.least), number_text(each.spread.greatest)]
        return {"title": each.title, "ends": ends, "bars": [bar(one, total) for one in each.bars]}

    return {
        "type": cut(summary.type, 40),
        "size": format_bytes(summary.bytes_per_row),
        "faults": [bar(each, rows) for each in (summary.missing, summary.unreadable) if each.places],
        "charts": [chart(each) for each in summary.charts],
    }
