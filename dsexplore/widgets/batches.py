"""A loader's batches, as the model gets them."""

import threading
from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

import traitlets

from dsexplore.base.errors import OptionError, one_line, safe_cause
from dsexplore.base.units import counted, format_bytes
from dsexplore.loader.copying import set_workers, twin
from dsexplore.loader.profiling.profiler import epoch_batches
from dsexplore.loader.structure import parts, torch_loader
from dsexplore.measure.randomness import OwnRandomness
from dsexplore.media.audio import to_wav
from dsexplore.report.markup import render_html
from dsexplore.widgets import batch_views
from dsexplore.widgets.base import STATIC, Widget, script

KEPT_BATCHES = 4  # to go back to
IDLE_SECONDS = 120  # after which the workers end, as a widget in an old cell would keep them for ever


class Batches(Widget):
    """`batch` is the batch on show, as the loader gave it, and `page` its description.

    >>> batches = dx.explore(loader)
    >>> batches.next_batch(); batches.batch
    """

    _esm = script("batches")
    _css = Widget._css + (STATIC / "batches.css").read_text(encoding="utf-8")
    actions = ("next_batch", "previous_batch", "show_samples", "clip")
    page = traitlets.Dict().tag(sync=True)

    def __init__(self, loader: Any, page_size: int = 10, sample_rate: int | None = None) -> None:
        super().__init__()
        self.page_size = page_size
        self.sample_rate = sample_rate
        self._loader = twin(loader)
        if torch_loader(self._loader) is not torch_loader(loader):
            set_workers(self._loader, persistent_workers=False)  # so that `stop` ends them
        self._size = getattr(next(parts(loader)), "batch_size", None)
        self._randomness = OwnRandomness({"loader": self._loader})
        self._iterator: Iterator[Any] | None = None
        self._kept: deque[tuple[int, int, Any]] = deque(maxlen=KEPT_BATCHES)
        self._pass = 0
        self._count = 0
        self._at = -1
        self._lock = threading.RLock()
        self._timer = threading.Timer(0, self.stop)
        self.next_batch()

    def _fetch(self) -> Any:
        for _ in range(2):
            if self._iterator is None:
                self._pass, self._count, self._iterator = self._pass + 1, 0, iter(self._loader)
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
                        "dx.check(loader) names the sample and your line."
                    ) from safe_cause(error)
                self._kept.append((self._pass, self._count - 1, batch))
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
            getattr(self._iterator, "_shutdown_workers", lambda: None)()
            self._iterator = None

    def close(self) -> None:
        if hasattr(self, "_timer"):
            self.stop()
        super().close()

    @property
    def batch(self) -> Any:
        return self._kept[self._at][2]

    def show_samples(self, first: int) -> None:
        """Start the table at this sample of the batch."""
        lap, number, batch = self._kept[self._at]
        found = list(batch_views.fields(batch, self._size))
        self._fields = shown = found[: batch_views.MOST_FIELDS]
        lengths = Counter(rows for field in shown if (rows := batch_views.length(field)) is not None)
        count = self._size if self._size and self._size in lengths else max(lengths, key=lengths.__getitem__, default=0)
        self._columns = [field for field in shown if batch_views.length(field) == count]
        first = max(0, min(first, count - 1))
        of_all = "" if (length := epoch_batches(self._loader)) is None else f" ({length:,} in an epoch)"
        size = format_bytes(sum(field.size_bytes for field in found))
        self.page = {
            "title": f"Batch {number:,}{of_all}" + f", pass {lap}" * (lap > 1),
            "description": f"{counted(count, 'sample')}, {size}" + f", {len(found)} fields" * (len(found) > len(shown)),
            "fields": [batch_views.summary(field) for field in shown],
            "columns": [{"name": field.name} for field in self._columns],
            "rows": [
                {
                    "label": str(at),
                    "cells": [batch_views.sample_view(each, at, self._rate(at)) for each in self._columns],
                }
                for at in range(first, min(count, first + self.page_size))
            ],
            "first": first,
            "count": count,
            "page_size": self.page_size,
            "has_previous": self._at > 0,
        }

    def _rate(self, sample: int) -> int | None:
        return self.sample_rate or batch_views.stated_rate(self._fields, sample)

    def clip(self, sample: int, column: int) -> tuple[None, list[bytes]]:
        """What a play button plays, as a WAV file. It goes as a message, so that no saved notebook holds it."""
        return None, [to_wav(*batch_views.sound(self._columns[column], sample, self._rate(sample)))]

    def __repr__(self) -> str:
        return f"<Batches: {', '.join(field['name'] for field in self.page.get('fields', []))}>"

    def _repr_html_(self) -> str:
        lines = [
            f"{each['name']}: {each['type']} {each['shape']} {each['range']}".strip() for each in self.page["fields"]
        ]
        problems = [f"{each['name']} has {each['problem']}." for each in self.page["fields"] if each["problem"]]
        title = f"{self.page['title']}: {self.page['description']}. {'; '.join(lines)}"
        return render_html("page.html", title=title, page={**self.page, "problems": problems})
