"""A loader's batches, as the model gets them."""

import threading
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import traitlets

from dsexplore.base.aliases import Batch, Loader
from dsexplore.base.errors import OptionError, one_line, safe_cause
from dsexplore.base.units import counted, format_bytes
from dsexplore.loader.copying import set_workers, twin
from dsexplore.loader.structure import epoch_batches, parts, torch_loader
from dsexplore.measure.randomness import OwnRandomness
from dsexplore.media.audio import to_wav
from dsexplore.media.batches import Field, fields_of, sample_count, stated_rate
from dsexplore.media.tokens import Tokenizer
from dsexplore.report.markup import render_html
from dsexplore.widgets import batch_views
from dsexplore.widgets._internals import end_workers
from dsexplore.widgets.base import STATIC, Answer, View, Widget, script
from dsexplore.widgets.normalising import Normalize, normalize_of

KEPT_BATCHES = 4  # to go back to
IDLE_SECONDS = 120  # after which the workers end, as a widget in an old cell would keep them for ever
MOST_FIELDS = 40


class _Kept(NamedTuple):
    """A batch, with its pass over the loader from 1, and its place in that pass from 0."""

    pass_number: int
    number: int
    batch: Batch


class Batches(Widget):
    """`batch` is the batch on show, as the loader gave it, and `page` its description.

    >>> batches = dx.explore(loader)
    >>> batches.next_batch(); batches.batch
    """

    _esm = script("batches")
    _css = Widget._css + (STATIC / "batches.css").read_text(encoding="utf-8")
    actions = ("next_batch", "previous_batch", "show_samples", "clip")
    page = traitlets.Dict().tag(sync=True)

    def __init__(
        self,
        loader: Loader,
        page_size: int = 10,
        sample_rate: int | None = None,
        note: str = "",
        tokenizer: Tokenizer = None,
    ) -> None:
        super().__init__()
        self._tokenizer = tokenizer
        self._note = note and f" · {note}"
        self.page_size = page_size
        self.sample_rate = sample_rate
        self._loader = twin(loader)
        if torch_loader(self._loader) is not torch_loader(loader):
            set_workers(self._loader, persistent_workers=False)  # so that `stop` ends them
        self._size = getattr(next(parts(loader)), "batch_size", None)
        self._normalize = normalize_of(loader)
        self._randomness = OwnRandomness({"loader": self._loader})
        self._iterator: Iterator[Batch] | None = None
        self._kept: deque[_Kept] = deque(maxlen=KEPT_BATCHES)
        self._pass = 0
        self._count = 0
        self._at = -1
        self._lock = threading.RLock()
        self._timer = threading.Timer(0, self.stop)
        self.next_batch()

    def _fetch(self) -> Batch:
        for _ in range(2):
            if self._iterator is None:
                self._iterator = iter(self._loader)
                self._pass += 1
                self._count = 0
            for batch in islice(self._iterator, 1):
                self._count += 1
                return batch
            self._iterator = None
            if not self._count:
                break
        raise ValueError("it yields no batch")

    def next_batch(self) -> None:
        """After the last batch, another pass over the loader begins."""
        with self._lock:
            if self._at == len(self._kept) - 1:
                self._timer.cancel()
                try:
                    with self._randomness.swapped():
                        batch = self._fetch()
                except BaseException as error:
                    self.stop()
                    if not isinstance(error, Exception):
                        raise
                    raise OptionError(
                        f"The loader fails at batch {self._count:,}: {one_line(error)}. "
                        "dx.check names the sample and your line."
                    ) from safe_cause(error)
                self._kept.append(_Kept(self._pass, self._count - 1, batch))
                self._timer = threading.Timer(IDLE_SECONDS, self.stop)
                self._timer.daemon = True
                self._timer.start()
            self._at = min(self._at + 1, len(self._kept) - 1)
            self.show_samples(0)

    def previous_batch(self) -> None:
        """Go back, by up to three batches."""
        self._at = max(0, self._at - 1)
        self.show_samples(0)

    def stop(self) -> None:
        """End the workers. The next batch then begins another pass."""
        with self._lock:
            self._timer.cancel()
            end_workers(self._iterator)
            self._iterator = None

    def close(self) -> None:
        if hasattr(self, "_timer"):
            self.stop()
        super().close()

    @property
    def batch(self) -> Batch:
        return self._kept[self._at].batch

    def show_samples(self, first: int) -> None:
        """Start the table at this sample of the batch."""
        kept = self._kept[self._at]
        fields = list(fields_of(kept.batch, self._size))
        self._fields = fields[:MOST_FIELDS]
        count = sample_count(self._fields, self._size)
        self._columns = [field for field in self._fields if field.length == count]
        first = max(0, min(first, count - 1))
        # Judged by the whole batch, as one grey picture stays within 0 to 1 when it is normalised.
        plain = [batch_views.is_from_0_to_1(field.numbers()) for field in self._columns]
        undoing = [None if is_plain else self._normalize for is_plain in plain]
        rows = [self._row(sample, undoing) for sample in range(first, min(count, first + self.page_size))]
        self.page = {
            "title": self._title(kept),
            "description": _description(fields, count) + _how_drawn(self._columns, rows) + self._note,
            "fields": [batch_views.summary(field) for field in self._fields],
            "columns": [{"name": field.name} for field in self._columns],
            "rows": rows,
            "first": first,
            "count": count,
            "page_size": self.page_size,
            "has_previous": self._at > 0,
        }

    def _title(self, kept: _Kept) -> str:
        title = f"Batch {kept.number:,}"
        length = epoch_batches(self._loader)
        if length is not None:
            title += f" ({length:,} in an epoch)"
        if kept.pass_number > 1:
            title += f", pass {kept.pass_number}"
        return title

    def _row(self, sample: int, undoing: list[Normalize | None]) -> View:
        rate = self._rate(sample)
        cells = [
            batch_views.sample_view(field, sample, rate, normalize)
            for field, normalize in zip(self._columns, undoing, strict=True)
        ]
        return {"label": str(sample), "cells": cells}

    def _rate(self, sample: int) -> int | None:
        return self.sample_rate or stated_rate(self._fields, sample)

    def clip(self, sample: int, column: int) -> Answer:
        """What a play button plays, as a WAV file. It goes as a message, so that no saved notebook holds it."""
        return None, [to_wav(*batch_views.clip(self._columns[column], sample, self._rate(sample)))]

    def __repr__(self) -> str:
        return f"<Batches: {', '.join(field['name'] for field in self.page.get('fields', []))}>"

    def _repr_html_(self) -> str:
        lines = [
            f"{each['name']}: {each['type']} {each['shape']} {each['range']}".strip() for each in self.page["fields"]
        ]
        problems = [f"{each['name']} has {each['problem']}." for each in self.page["fields"] if each["problem"]]
        title = f"{self.page['title']}: {self.page['description']}. {'; '.join(lines)}"
        return render_html("page.html", title=title, page={**self.page, "problems": problems})


def _how_drawn(columns: list[Field], rows: list[View]) -> str:
    """For each field whose pictures are not drawn as they are."""
    ways = {
        (field.name, cell["drawn"]): None
        for row in rows
        for field, cell in zip(columns, row["cells"], strict=True)
        if cell.get("drawn")
    }
    return "".join(f"; {name} is drawn {way}" for name, way in ways)


def _description(fields: list[Field], count: int) -> str:
    text = f"{counted(count, 'sample')}, {format_bytes(sum(field.size_bytes for field in fields))}"
    if len(fields) > MOST_FIELDS:
        text += f", {len(fields)} fields"
    return text
