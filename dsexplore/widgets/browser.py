"""The browser: pages of rows, with a summary in each column's header, its classes, and a grid of thumbnails."""

import re
from collections.abc import Iterable

import traitlets

from dsexplore.base.errors import OptionError
from dsexplore.base.threads import Worker
from dsexplore.base.units import format_bytes, listed
from dsexplore.data import opening
from dsexplore.data.charts import Bar, Chart, number_texts, share_text
from dsexplore.data.data import Data
from dsexplore.data.sampling import Sample
from dsexplore.data.summary import ColumnSummary, Summary, of_all_rows, of_sample
from dsexplore.media.tokens import Tokenizer
from dsexplore.report.markup import render_html
from dsexplore.storage.urls import is_url
from dsexplore.widgets.base import View, script
from dsexplore.widgets.cells import cut
from dsexplore.widgets.filtering import Filtering
from dsexplore.widgets.pages import SHOWN_COLUMNS

SUMMARY_ROWS = 1000
SUMMARY_SECONDS = 6.0  # it shares the kernel with the user's cells
GRID_ROWS = 48
LABEL_CHARACTERS = 60
LISTED_CLASSES = 25_000  # those of ImageNet-21k fit, in 2 MB of state


class Browser(Filtering):
    """`data` is what it shows, `page` the table, `detail` the row in the inspector, and `headers` the summaries.

    >>> browser = dx.explore("train-{0000..0006}.tar")
    >>> browser.go_to(5000); browser.inspect(0); browser.selected_row
    >>> browser.where("jpg.width < 64"); browser.pick_bar("cls", "7"); browser.view.row_numbers
    """

    _esm = script(
        "engine", "lanes", "mixer", "tokens", "reading", "inspector", "export", "headers", "filters", "browser"
    )
    actions = (*Filtering.actions, "summarise", "show_bar", "list_classes", "show_class", "show_grid")
    headers = traitlets.Dict().tag(sync=True)
    classes = traitlets.Dict().tag(sync=True)
    grid = traitlets.Bool(False).tag(sync=True)

    def __init__(self, data: Data, page_size: int = 10, tokenizer: Tokenizer = None) -> None:
        super().__init__(data, page_size, tokenizer)
        self._executors |= dict.fromkeys(("summarise", "list_classes"), Worker("dsexplore-summary"))

    def _load(self, data: Data) -> None:
        # A view asks for the summary at once, unless that costs requests to a service or runs the user's code.
        is_free = not data._lead.reader.runs_user_code and not any(is_url(shard.path) for shard in data.shards[:1])
        with self._showing, self.hold_sync():
            self._summary: Summary | None = None
            self._picked: dict[tuple[str, str], str] = {}  # the condition of the last click in each chart
            self.list_classes(None)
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
        with self._showing:  # as another split may be picked meanwhile
            data = self.data
            strip = self._strip
        own = opening.open(data)
        strip.glance_at_all(own, SUMMARY_SECONDS / 6)
        summary = of_sample(own, Sample(own.shards, SUMMARY_ROWS, 0, SUMMARY_SECONDS), [*self._pager.problems])
        with self._showing, self.hold_sync():
            if data is not self.data:
                return
            self._summary = summary
            self._take_counts(own)
            self._take_problems(summary.damage)
            self._draw(self.page["has_next"])
            shown = [each for each in summary.columns if each.column.key != data._lead.reader.key_column]
            columns = {each.column.key: _header(each, summary.rows) for each in shown[:SHOWN_COLUMNS]}
            self.headers = {"note": summary.note, "columns": columns}

    def _column(self, key: str) -> ColumnSummary:
        self.summarise()
        columns = {each.column.key: each for each in (self._summary.columns if self._summary else ())}
        if key not in columns:
            raise OptionError(f"There is no column {key!r}. Name one of: {listed(columns)}.")
        return columns[key]

    def show_bar(self, column: str, index: int) -> None:
        """Add the condition of a bar, by its `index` in `headers`. It takes the place of the last of its chart."""
        title, bar = _bars(self._column(column))[index]
        self._narrow(column, title, bar)

    def pick_bar(self, column: str, label: str) -> None:
        """The same by the label of a bar or of any class, such as "cat", "L" or "missing"."""
        summary = self._column(column)
        bars = [*_bars(summary), *(("values", bar) for bar in summary.classes)]
        if summary.classes and all(bar.label != str(label) or not bar.rows for _, bar in bars):
            self.list_classes(column)  # as the sample may lack it
            bars = [*(("values", bar) for bar in self._classes), *bars]
        for title, bar in bars:
            if bar.label == str(label):
                return self._narrow(column, title, bar)
        labels = dict.fromkeys(bar.label for _, bar in bars)
        raise OptionError(f"{column} has no bar {label!r}. Name one of: {listed(labels, 20)}.")

    def list_classes(self, column: str | None) -> None:
        """Put each value of a column into `classes`, with its rows in the whole data. None closes the list."""
        if column is None:
            self.classes = {}
            self._classes: tuple[Bar, ...] = ()
            return
        data = self.data
        name = self._column(column).column.name
        self.classes = {"column": column, "name": name, "note": "Counting all rows…", "bars": []}
        summary = of_all_rows(opening.open(data), column, [*self._pager.problems])
        if data is not self.data:
            return
        bars = summary.columns[0].classes if summary.columns else ()
        self._classes = bars[:LISTED_CLASSES]
        note = summary.note + (f" The {LISTED_CLASSES:,} commonest are listed." if len(bars) > LISTED_CLASSES else "")
        views = [_bar_view(bar, index, summary.rows) for index, bar in enumerate(self._classes)]
        self.classes = {"column": column, "name": name, "note": note, "bars": views}

    def show_class(self, index: int) -> None:
        """Add the condition of a class, by its `index` in `classes`."""
        self._narrow(self.classes["column"], "values", self._classes[index])

    def _narrow(self, column: str, title: str, bar: Bar) -> None:
        """Two bars of one chart share no row, nor does one of missing values with any other."""
        chart = "" if title in ("", "values", "classes") or len(self._column(column).charts) < 2 else title
        if _all_of(self._picked.values()) != self._wishes.condition:  # it has been typed since
            self._picked = {("", ""): self._wishes.condition}
        rivals = [own for own in self._picked if own[0] == column and (not chart or own[1] in ("", chart))]
        self._picked = {own: condition for own, condition in self._picked.items() if own not in rivals}
        self._picked[column, chart] = bar.condition
        self.where(_all_of(self._picked.values()))

    def __repr__(self) -> str:
        return f"<Browser: {self.data._description()}>"

    def _repr_html_(self) -> str:
        return render_html("page.html", title=f"{self.source['name']}: {self.source['description']}", page=self.page)


def _all_of(conditions: Iterable[str]) -> str:
    parts = list(filter(None, conditions))
    return " and ".join(f"({part})" if len(parts) > 1 and re.search(r"(?i)\bor\b", part) else part for part in parts)


def _bars(summary: ColumnSummary) -> list[tuple[str, Bar]]:
    """Every bar of a column, after its chart's title."""
    charted = [(chart.title, bar) for chart in summary.charts for bar in chart.bars]
    return [("", summary.missing), ("", summary.unreadable), *charted]


def _bar_view(bar: Bar, index: int, total: int) -> View:
    label = cut(bar.label, LABEL_CHARACTERS)
    return {"index": index, "label": label, "count": bar.rows, "share": share_text(bar.rows, total)}


def _header(summary: ColumnSummary, rows: int) -> View:
    indices = {id(bar): index for index, (_, bar) in enumerate(_bars(summary))}
    classes = set(summary.classes)

    def chart(each: Chart) -> View:
        total = sum(bar.rows for bar in each.bars)
        # A histogram of one bar reads better as that one value.
        ends = None
        if each.spread and len(each.bars) > 1:
            ends = number_texts([each.spread.least, each.spread.greatest])
        return {
            "title": each.title,
            "ends": ends,
            "lists_classes": each.bars[0] in classes and each.bars[-1] not in classes,  # by its last bar, the others
            "bars": [_bar_view(bar, indices[id(bar)], total) for bar in each.bars],
        }

    return {
        "type": cut(summary.type, 40),
        "size": format_bytes(summary.bytes_per_row),
        "faults": [_bar_view(bar, indices[id(bar)], rows) for bar in (summary.missing, summary.unreadable) if bar.rows],
        "charts": [chart(each) for each in summary.charts],
        "has_classes": bool(summary.classes),
    }
