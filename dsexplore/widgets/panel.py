"""The live panel of a result: its plot and table, a choice of trial, and its code to copy or export."""

import dataclasses
import os

import traitlets

from dsexplore.base.aliases import Value
from dsexplore.base.errors import OptionError
from dsexplore.data.formats.arrow_values import with_feature
from dsexplore.data.formats.base import Column
from dsexplore.integrity.report import DataReport
from dsexplore.integrity.rows.check import Scanned
from dsexplore.integrity.songs.check import song_at
from dsexplore.media.audio import to_wav
from dsexplore.media.values import understand
from dsexplore.report.results import SHOWN_FINDINGS, Result, picked_trials, remember
from dsexplore.widgets import cells
from dsexplore.widgets.base import Answer, View, script
from dsexplore.widgets.player import Playing

LINKED_ROWS = 12  # of a folded finding
NO_DATA = "A loaded report has no data with it. To open the row of a finding, run the deep check again."


class Panel(Playing):
    """`trial` is the chosen row of the table, or None for the result's own choice; `code` is what would be exported.

    In the report of a deep check, `detail` is the row of the finding that was opened. A song opens in the player.
    """

    _esm = script("engine", "lanes", "mixer", "export", "tokens", "reading", "inspector", "panel")
    actions = (*Playing.actions, "open_finding", "inspect", "read", "clip")
    view = traitlets.Dict().tag(sync=True, verbatim=True)
    trial = traitlets.Int(None, allow_none=True).tag(sync=True)
    detail = traitlets.Dict().tag(sync=True)
    _page = ""

    def __init__(self, result: Result) -> None:
        self.result = result
        self._scanned = result._scanned if isinstance(result, DataReport) else None
        is_loaded = isinstance(result, DataReport) and "_document" in vars(result)
        # Everything goes at once, so that choosing and exporting work while the kernel is busy.
        view = {
            "html": result._html(standalone=False),
            "offers_code": result._offers_code(),
            "note": NO_DATA if is_loaded and any(each.rows for each in result.findings) else "",
            "choices": result._code_choices(),
            "code": result.to_code() if hasattr(result, "to_code") else "",
            "rows": [
                list(each.rows[:LINKED_ROWS]) if self._scanned else [] for each in result.findings[:SHOWN_FINDINGS]
            ],
        }
        super().__init__(view=view)
        picked_trials.pop(result, None)

    @traitlets.observe("trial")
    def _export_what_is_shown(self, _change: object) -> None:
        picked_trials[remember(self.result)] = self.trial

    @traitlets.validate("trial")
    def _known_trial(self, proposal: dict[str, int | None]) -> int | None:
        if proposal["value"] is not None and not 0 <= proposal["value"] < len(self.view["choices"]):
            raise traitlets.TraitError(
                f"There are {len(self.view['choices'])} trials, so no trial {proposal['value']}."
            )
        return proposal["value"]

    @property
    def code(self) -> str:
        return self.view["code"] if self.trial is None else self.view["choices"][self.trial]

    def open_finding(self, index: int, row: int | None = None) -> None:
        """Show the row of `result.findings[index]`, or another of its `rows`, in `detail`."""
        finding = self.result.findings[index]
        row = finding.row if row is None else row
        if self._scanned is None or row is None or row not in (finding.row, *finding.rows):
            raise OptionError(f"The finding {finding.code} has no row{'' if row is None else f' {row}'} to open.")
        self._values: list[tuple[Column, Value]] = []
        self._cells: dict[str, tuple[cells.Cells, str]] = {}  # with the column's key, by the key of its view
        values = self._opened(self._scanned, finding.split, row)
        title = self._called(self._scanned, finding.split, row)
        own_values = len(values)
        if finding.twins:
            twin = finding.twins[finding.rows.index(row)]
            name = self._called(self._scanned, finding.twin_split, twin)
            values += self._opened(self._scanned, finding.twin_split, twin, f" in {name}")
            title += f", beside {name}"
        self._load_song(song_at(self._scanned, finding.split, row))
        if self.song:  # whose stems the player shows
            values = [view for view in values if view["kind"] != "audio"]
        self.detail = {
            "finding": index % len(self.result.findings),
            "position": row,
            "title": title[0].upper() + title[1:],
            "shard": os.path.basename(self._scanned.locate(finding.split, row)[0].shard.path),
            "values": values,
            "twin_from": own_values if finding.twins and not self.song else None,  # the first of the twin's values
        }

    @staticmethod
    def _called(scanned: Scanned, split: str | None, row: int) -> str:
        return f"row {row:,} of {split}" if len(scanned.split_counts) > 1 else f"row {row:,}"

    def _opened(self, scanned: Scanned, split: str | None, row: int, suffix: str = "") -> list[View]:
        """A row's values, which are also kept for playing. `suffix` goes after the name of each."""
        if row in scanned.split_counts[split].crashed:
            return [{"name": "not shown", "kind": "error", "text": "Decoding this row here would end the kernel."}]
        piece, at = scanned.locate(split, row)
        stored = next(piece.shard.rows(at, at + 1, preview=True))
        features = scanned.layout.features(split)
        columns = [with_feature(each, features.get(each.name)) for each in piece.shard.columns([stored])]
        columns = [dataclasses.replace(each, name=each.name + suffix) for each in columns]
        self._values += [(each, stored.get(each.key)) for each in columns]
        row_cells = cells.Cells(stored, columns)
        self._cells |= {each.key + suffix: (row_cells, each.key) for each in columns}
        return [{**view, "key": view.get("key", "") + suffix} for view in row_cells.details()]

    def read(self, column: str, first: int = 0, as_stored: bool = False) -> Answer:
        """A long value of the open row, from `first` on."""
        row_cells, key = self._cells[column]
        return row_cells.read(key, first, as_stored), []

    def inspect(self, _position: None = None) -> None:
        """Close the row."""
        self._load_song(None)
        self.detail = {}
        self._values = []
        self._cells = {}

    def clip(self, _row: int, column: str) -> Answer:
        """What a play button of the open row plays, as a WAV file."""
        content = next(understand(value, each.hint) for each, value in self._values if each.name == column)
        return None, [to_wav(*cells.clip(content))]

    def __repr__(self) -> str:
        return f"<Panel of {self.result!r}>"

    def _repr_html_(self) -> str:
        self._page = self._page or self.result._html(standalone=True)  # once, as it draws a plot
        return self._page
