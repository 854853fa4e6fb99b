"""The browser's pages: a strip of shards, a page of rows, and an inspector for one row."""

import os
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress

import traitlets

from dsexplore.base.errors import DsexploreError, OptionError, SourceError
from dsexplore.base.extensions import SOUNDS
from dsexplore.base.units import counted
from dsexplore.data import opening
from dsexplore.data.data import Data
from dsexplore.data.formats.base import BadRow, Column, Row
from dsexplore.data.paging import Pager
from dsexplore.data.shard import Place
from dsexplore.data.views.view import View as DataView
from dsexplore.media.audio import to_wav
from dsexplore.media.tokens import Tokenizer
from dsexplore.media.values import Unread, understand
from dsexplore.songs.opening import open_song
from dsexplore.widgets import cells
from dsexplore.widgets.base import Answer, View
from dsexplore.widgets.player import Playing
from dsexplore.widgets.strip import Strip
from dsexplore.widgets.table import Table

TREE_NODES = 500
SHOWN_COLUMNS = 100  # in the table; the inspector has them all


class Pages(Playing):
    """It pages through all rows, or through some that were chosen."""

    actions = (
        *Playing.actions,
        "next_page",
        "previous_page",
        "go_to",
        "show_shard",
        "sample",
        "show_all",
        "inspect",
        "read",
        "pick_split",
        "pick_key",
        "clip",
    )
    source = traitlets.Dict().tag(sync=True)
    page = traitlets.Dict().tag(sync=True)
    detail = traitlets.Dict().tag(sync=True)
    _chosen: Sequence[Place] | None = None
    _first = 0  # of the chosen rows, on this page
    _places: Sequence[Place] = ()  # of the rows on this page
    _inspected: cells.Cells | None = None

    def __init__(self, data: Data, page_size: int = 10, tokenizer: Tokenizer = None) -> None:
        super().__init__()
        self._tokenizer = tokenizer
        self.page_size = page_size
        self._showing = threading.RLock()  # a search shows its rows from another thread
        self._load(data)

    def _load(self, data: Data) -> None:
        self.data = data
        self._pager = Pager(data)
        self._strip = Strip(self._pager)
        tree = []
        with suppress(DsexploreError):  # the page says what is wrong
            tree = [cells.tree_entry(node) for node in data._lead.tree(TREE_NODES + 1)]
        with self.hold_sync():
            self.inspect(None)
            self.source = {
                "name": os.path.basename(data.name.rstrip("/\\")) or data.name,
                "path": data.name,
                "description": data._description(),
                "splits": data.splits,
                "split": data.split,
                "key": data.key if isinstance(data.key, str) else "",
                "tree": tree[:TREE_NODES],
                "tree_is_cut": len(tree) > TREE_NODES,
                "can_sample": data._lead.reader.can_count,
            }
            self.show_shard(0)

    def pick_split(self, split: str) -> None:
        """Show another split."""
        self._load(opening.open(self.data, split=split))

    def pick_key(self, key: str | Sequence[str]) -> None:
        """Take the rows from other HDF5 arrays, or from a group."""
        self._load(opening.open(self.data, key=key or "/"))

    def show_shard(self, shard: int) -> None:
        """Go to the start of a shard, without counting those before it."""
        self._show_from(Place(range(len(self.data.shards))[shard], 0))

    def go_to(self, row: int) -> None:
        """Start the page at `data[row]`. Beyond a damaged shard, only the rows that can be read are counted."""
        self._show_from(self._pager.locate(row))

    def _rows_a_page(self) -> int:
        return self.page_size

    def next_page(self) -> None:
        if not self.page["has_next"]:
            return
        if self._chosen is None:
            self._show_from(self._table.end)
        else:
            self._show_chosen_from(self._first + self._rows_a_page())

    def previous_page(self) -> None:
        """The page before; from a random sample, the page that it replaced."""
        if self._chosen is not None and self._first:
            self._show_chosen_from(max(0, self._first - self._rows_a_page()))
        else:
            self._show_from(self._pager.back(self._start, 0 if self.page["is_sample"] else self._rows_a_page()))

    def show_all(self) -> None:
        """From chosen rows back to the page that they replaced."""
        self._show_from(self._start)

    def sample(self, seed: int | None = None) -> None:
        """Show random rows."""
        self._show_chosen(self._pager.sample(self._rows_a_page(), seed), "random row")

    def _show_chosen(self, places: Sequence[Place], noun: str, condition: str = "") -> None:
        """The same list again, which has grown meanwhile, stays on its page."""
        with self._showing:
            if places is self._chosen and len(self._places) == self._rows_a_page():
                self._draw(self._has_more_chosen())
                return
            first = self._first if places is self._chosen else 0
            self._chosen = places
            self._noun = noun
            self._condition = condition
            self._show_chosen_from(first)

    def _show_chosen_from(self, first: int) -> None:
        with self._showing:
            self._first = first
            places = (self._chosen or [])[first : first + self._rows_a_page()]
            self._show(self._pager.rows_at(sorted(places)), places)

    def _has_more_chosen(self) -> bool:
        return self._first + self._rows_a_page() < len(self._chosen or [])

    def _show_again(self) -> None:
        if self._chosen is None:
            self._show_from(self._start)
        else:
            self._show_chosen_from(self._first)

    def _show_from(self, start: Place) -> None:
        with self._showing:
            self._start = start
            self._chosen = None
            self.error = ""
            self._strip.glance_around(start.shard)
            self._show(self._pager.rows_from(start, self._rows_a_page()))

    def _show(self, rows: Iterable[tuple[Place, Row | None]], order: Sequence[Place] = ()) -> None:
        """Rows are read as they are stored, whatever the `order` in which they are to stand."""
        table = self._table_of(rows)
        inspected = self._places[self.detail["position"]] if self.detail else None
        self._places = [place for place in order or table.cells if place in table.cells]
        self._table = table
        with self.hold_sync():
            if inspected in self._places:  # as while a search adds rows
                self.detail = {**self.detail, "position": self._places.index(inspected)}
            else:
                self.inspect(None)
            self._draw(self._has_next(table))

    def _draw(self, has_next: bool) -> None:
        """It reads nothing, and so can follow whatever has been counted or found damaged since."""
        table = self._table
        status = self._status()
        if len(table.columns) >= SHOWN_COLUMNS:
            status += f"; first {SHOWN_COLUMNS} columns"
        self.page = {
            "columns": [table.heading(column) for column in table.columns.values()],
            "rows": [{"label": self._label(place), "cells": table.row(place)} for place in self._places],
            "caption": table.caption(),
            "status": status,
            "problems": self._problems(table),
            **self._strip.views(self._start.shard, set(table.shards)),
            "is_sample": self._chosen is not None,
            "has_next": has_next,
            "has_previous": self._has_previous(),
        }

    def _table_of(self, rows: Iterable[tuple[Place, Row | None]]) -> Table:
        table = Table(end=self._start)
        for place, row in rows:  # one at a time, as a page of media may not fit in memory
            table.shards.append(place.shard)
            table.end = Place(place.shard + 1, 0) if row is None else Place(place.shard, place.row + 1)
            if isinstance(row, BadRow):
                table.cells[place] = {}
                table.bad[place] = row.error
            elif row is not None:
                columns = self._columns(place, row)[:SHOWN_COLUMNS]
                table.columns |= {column.key: column for column in columns}
                table.cells[place] = cells.Cells(row, columns, self._tokenizer).briefs()
        if len(table.cells) == len(table.bad):  # so that no row has told the columns
            with suppress(DsexploreError):
                table.columns = {column.key: column for column in self.data._columns()[:SHOWN_COLUMNS]}
        if table.bad and not table.columns:
            table.columns = {"": Column("", "")}
        return table

    def _problems(self, table: Table) -> list[str]:
        """Those of the page's shards, and that of its first bad row."""
        problems = [self._pager.problems[at] for at in dict.fromkeys(table.shards) if at in self._pager.problems]
        return problems + [cells.cut(str(error), cells.DETAIL_CHARACTERS) for error in list(table.bad.values())[:1]]

    def _has_next(self, table: Table) -> bool:
        if self._chosen is not None:
            return self._has_more_chosen()
        if not table.shards or table.end.shard >= len(self.data.shards):
            return False
        return self._pager.has_rows_from(table.end)

    def _has_previous(self) -> bool:
        if self._chosen is None:
            return self._start != Place(0, 0)
        return self._first > 0 or not self._condition

    def _columns(self, place: Place, row: Row) -> list[Column]:
        return self.data._columns([row], self.data.shards[place.shard])

    def _label(self, place: Place) -> str:
        number = self._pager.number(place)
        return f"shard {place.shard}, {place.row:,}" if number is None else f"{number:,}"

    def _status(self) -> str:
        if self._chosen is not None and self._condition:
            whole = f"{counted(len(self._chosen), self._noun)} {self._condition}"
            if len(self._places) >= len(self._chosen):
                return whole
            return f"{self._first + 1:,}–{self._first + len(self._places):,} of {whole}"
        if not self._places:
            return "No rows"
        first = self._places[0]
        last = self._places[-1]
        count = self._pager.total()
        total = "" if count is None else f" of {count:,}{' readable' * bool(self._pager.problems)}"
        if self._chosen is not None:
            shards = counted(len({place.shard for place in self._places}), "shard")
            return f"{counted(len(self._places), self._noun)}{total}, from {shards}"
        if self._pager.number(last) is None:
            return f"From row {first.row:,} of shard {first.shard}"
        return f"Rows {self._label(first)}–{self._label(last)}{total}"

    def _read(self, position: int, preview: bool = True) -> tuple[Place, Row]:
        if not 0 <= position < len(self._places):
            raise OptionError(f"The page has {counted(len(self._places), 'row')}, so none at position {position}.")
        place = self._places[position]
        return place, next(self.data.shards[place.shard].rows(place.row, place.row + 1, preview))

    def inspect(self, position: int | None) -> None:
        """Open the inspector on the row at this position of the page, or close it with None.

        Its audio opens in the player.
        """
        with self._showing:
            if position is not None:
                self._inspect(position)
                return
            self._inspected = None
            self.detail = {}
            self._load_song(None)

    def _inspect(self, position: int) -> None:
        place, row = self._read(position)
        columns = [] if isinstance(row, BadRow) else self._columns(place, row)
        shard = os.path.basename(self.data.shards[place.shard].path)
        if isinstance(self.data, DataView):
            origin, number = self.data._reader.origin(place.row)
            shard = f"row {number:,} of the source, in {os.path.basename(origin.path)}"
        self._inspected = cells.Cells(row, columns, self._tokenizer)
        values = self._inspected.details()
        self.detail = {"position": position, "title": f"Row {self._label(place)}", "shard": shard, "values": values}

        self._load_song(None)
        self._play_sounds(position, row, _sound_keys(columns, values))

    def _play_sounds(self, position: int, row: Row, keys: list[str]) -> None:
        if not keys:
            return
        if any(isinstance(row.get(key), Unread) for key in keys):
            _, row = self._read(position, preview=False)
        name = row.get("__key__", row.get("name", self.detail["title"]))
        stems = {key: value for key, value in row.items() if key in keys}
        with suppress(SourceError):  # nothing of it plays, as the inspector says
            self._load_song(open_song({"name": name, **stems}, exact=False))

    @property
    def selected_row(self) -> Row | None:
        """The stored values of the row in the inspector."""
        return self._read(self.detail["position"], preview=False)[1] if self.detail else None

    def read(self, column: str, first: int = 0, as_stored: bool = False) -> Answer:
        """A long value of the row in the inspector, from `first` on. The answer's "next" is where to go on."""
        if self._inspected is None:
            raise OptionError("No row is open. Click on one, or call inspect(0).")
        return self._inspected.read(column, first, as_stored), []

    def clip(self, position: int, column: str) -> Answer:
        """What a play button plays, as a WAV file. It goes as a message, so that no saved notebook holds it."""
        place, row = self._read(position)
        found = next(each for each in self._columns(place, row) if each.name == column)
        return None, [to_wav(*cells.clip(understand(row[found.key], found.hint)))]


def _sound_keys(columns: list[Column], views: list[View]) -> list[str]:
    """Also what the preview left unread for its size, and what is damaged, which the player then names."""
    return [
        column.key
        for column, view in zip(columns, views, strict=False)
        if view["kind"] == "audio" or column.hint.rpartition(".")[2] in SOUNDS
    ]
