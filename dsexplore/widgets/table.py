"""The rows of one page of the browser, as they are gathered."""

import re
from dataclasses import dataclass, field

from dsexplore.base.errors import DamagedFileError
from dsexplore.base.extensions import IMAGES, SOUNDS
from dsexplore.data.formats.base import Column
from dsexplore.data.shard import Place
from dsexplore.widgets.base import View
from dsexplore.widgets.cells import CELL_CHARACTERS, cut

CLASS_NAMES = re.compile(r"(?i)label|class|categor|target|^(cls|y)$")
KEY_NAMES = re.compile(r"(?i)(^|[\W_])(id|idx|index|uuid|key|hash|path|url|file|filename)s?($|[\W_])")


@dataclass
class Table:
    end: Place  # where the next page starts
    columns: dict[str, Column] = field(default_factory=dict)
    cells: dict[Place, dict[str, View]] = field(default_factory=dict)
    bad: dict[Place, DamagedFileError] = field(default_factory=dict)
    shards: list[int] = field(default_factory=list)  # also those that gave no row

    def _views(self, column: Column) -> list[View]:
        return [own[column.key] for own in self.cells.values() if column.key in own]

    def heading(self, column: Column) -> View:
        """Pictures are sorted by their width, and sounds by their length."""
        kinds = {view["kind"] for view in self._views(column)}
        extension = column.hint.rpartition(".")[2]
        order = column.key
        if "image" in kinds or extension in IMAGES:
            order += ".width"
        elif "audio" in kinds or extension in SOUNDS:
            order += ".seconds"
        return {"name": column.name, "key": column.key, "type": column.type[:40], "order": order}

    def row(self, place: Place) -> list[View]:
        """A cell for each column. A bad row says in its first what is wrong."""
        if place not in self.bad:
            return [self.cells[place].get(key, {"kind": "null", "text": "absent"}) for key in self.columns]
        text = cut(f"unreadable: {self.bad[place].problem}", CELL_CHARACTERS)
        blanks = [{"kind": "null", "text": ""} for _ in range(len(self.columns) - 1)]
        return [{"kind": "error", "text": text}, *blanks]

    def caption(self) -> int | None:
        """The place of the column that goes under the pictures of the grid: a class if there is one, and a key last."""
        ranks = {}
        for at, column in enumerate(self.columns.values()):
            is_class = bool(column.class_names) or column.type == "class"
            is_named_so = bool(CLASS_NAMES.search(column.name))
            kinds = ("plain", "text", "json") if is_class or is_named_so else ("plain", "text")
            if texts := [view["text"] for view in self._views(column) if view["kind"] in kinds]:
                repeat = 1 < len(set(texts)) <= len(texts) / 2
                is_key = bool(KEY_NAMES.search(column.name))
                ranks[at] = (is_class, is_named_so, not is_key, repeat, len(set(texts)) > 1)
        return max(ranks, key=ranks.__getitem__, default=None)
