"""A loader's batches, as the model gets them."""

import threading
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import traitlets

from dsexplore.base.aliases import Batch, Loader
from dsexplore.base.errors import OptionError, one_line, safe_cause
from dsexplore.base.threads import call_later
from dsexplore.base.units import counted, format_bytes
from dsexplore.loader.copying import set_workers, twin
from dsexplore.loader.structure import epoch_batches, torch_loader
from dsexplore.loader.witnessing import Given, Seen, Witness
from dsexplore.measure.randomness import OwnRandomness
from dsexplore.media.audio import to_wav
from dsexplore.media.batches import Field, fields_of, sample_count, stated_rate
from dsexplore.media.tokens import Tokenizer
from dsexplore.report.markup import render_html
from dsexplore.widgets import batch_columns, batch_views
from dsexplore.widgets._internals import end_workers
from dsexplore.widgets.base import STATIC, Answer, View, Widget, script
from dsexplore.widgets.batch_columns import Columns
from dsexplore.widgets.normalising import normalizes_of

KEPT_BATCHES = 4  # to go back to
IDLE_SECONDS = 120  # after which the workers end, as a widget in an old cell would keep them for ever
MOST_FIELDS = 40


class _Kept(NamedTuple):
    """A batch, with its pass over the loader from 1, and its place in that pass from 0."""

    pass_number: int
    number: int
    batch: Batch
    seen: Seen


class Batches(Widget):
    """`batch` is the batch on show, as the loader gave it, and `page` its description.

    >>> batches = dx.explore(loader)
    >>> batches.next_batch(); batches.batch
    """

    _esm = script("tokens", "reading", "batches")
    _css = Widget._css + (STATIC / "batches.css").read_text(encoding="utf-8")
    actions = ("next_batch", "previous_batch", "show_samples", "clip", "read")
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
        self._normalizes = normalizes_of(loader)
        self._randomness = OwnRandomness({"loader": self._loader})
        self._witness = Witness(self._loader, loader)
        self._iterator: Iterator[Batch] | None = None
        self._kept: deque[_Kept] = deque(maxlen=KEPT_BATCHES)
        self._pass = 0
        self._count = 0
        self._at = -1
        self._lock = threading.RLock()
        self._timer = call_later(IDLE_SECONDS, self.stop)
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
                self._kept.append(_Kept(self._pass, self._count - 1, batch, self._seen()))
                self._timer = call_later(IDLE_SECONDS, self.stop)
            self._at = min(self._at + 1, len(self._kept) - 1)
            self.show_samples(0)

    def _seen(self) -> Seen:
        """A wrapper that reads ahead or passes batches over would pair a sample with another's past."""
        seen = self._witness.seen
        return seen if self._witness.batches == self._count else seen._replace(before={})

    def previous_batch(self) -> None:
        """Go back, by up to three batches."""
        self._at = max(0, self._at - 1)
        self.show_samples(0)

    def stop(self) -> None:
        """End the workers. The next batch then begins another pass."""
        with self._lock:
            self._timer.cancel()
            end_workers(self._iterator if self._witness.iterator is None else self._witness.iterator)
            self._witness.iterator = None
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
        size = kept.seen.size or None
        # A collator that packs its samples leaves no axis of them, and then its own rows show.
        layout = kept.seen.layout if set(kept.seen.layout.values()) != {None} else {}
        fields = list(fields_of(kept.batch, size, layout))
        self._fields = fields[:MOST_FIELDS]
        count = sample_count(self._fields, size)
        before = {name: given for name, given in kept.seen.before.items() if len(given) == count}
        columns = [field for field in self._fields if field.length == count]
        columns += [Field(name, [each.value for each in given], "", 0) for name, given in before.items()]
        self._columns = Columns(columns, before.keys(), self._normalizes, self._tokenizer, bool(self._rate(0)))
        first = max(0, min(first, count - 1))
        rows = [self._row(sample, before) for sample in range(first, min(count, first + self.page_size))]
        self.page = {
            "title": self._title(kept),
            "description": "; ".join([_description(fields, count), *self._columns.how_drawn()]) + self._note,
            "fields": [batch_views.summary(field, count) for field in self._fields],
            "columns": [{"name": field.name, "is_before": field.name in before} for field in self._columns.fields],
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

    def _row(self, sample: int, before: dict[str, list[Given]]) -> View:
        cells = []
        for field in self._columns.fields:
            view = self._columns.view(field, sample, self._rate(sample, field))
            if field.name in before and view["kind"] == "image":
                view["text"] = before[field.name][sample].text
            cells.append(view)
        return {"label": str(sample), "cells": cells}

    def _rate(self, sample: int, field: Field | None = None) -> int | None:
        if field and field.name in self._columns.before:  # the transform may have resampled it
            return None
        return self.sample_rate or stated_rate(self._fields, sample)

    def clip(self, sample: int, column: int, part: int = 0) -> Answer:
        """What a play button plays, as a WAV file. It goes as a message, so that no saved notebook holds it."""
        field = self._columns.fields[column]
        return None, [to_wav(*batch_columns.clip(field, sample, part, self._rate(sample, field)))]

    def read(self, sample: int, column: int, first: int = 0, as_stored: bool = False) -> Answer:
        """A long value from `first` on. The answer's "next" is where to go on, and None at the end."""
        return self._columns.read(self._columns.fields[column], sample, first, as_stored), []

    def __repr__(self) -> str:
        return f"<Batches: {', '.join(field['name'] for field in self.page.get('fields', []))}>"

    def _repr_html_(self) -> str:
        lines = [
            f"{each['name']}: {each['type']} {each['shape']} {each['range']}".strip() for each in self.page["fields"]
        ]
        problems = [f"{each['name']} has {each['problem']}." for each in self.page["fields"] if each["problem"]]
        title = f"{self.page['title']}: {self.page['description']}. {'; '.join(lines)}"
        return render_html("page.html", title=title, page={**self.page, "problems": problems})


def _description(fields: list[Field], count: int) -> str:
    text = f"{counted(count, 'sample')}, {format_bytes(sum(field.size_bytes for field in fields))}"
    if len(fields) > MOST_FIELDS:
        text += f", {len(fields)} fields"
    return text
