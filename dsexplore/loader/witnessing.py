"""Has the copy of a loader tell what its batches hide: the axis of their samples, and what the transforms were given.

Both are seen where the samples are made, which may be a worker, and travel beside the batch as far as the DataLoader.
Its wrappers get the batch alone.
"""

import copy
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, cast

import numpy as np
from PIL import Image

from dsexplore.base.aliases import Batch, Loader, Value
from dsexplore.base.optional import is_instance
from dsexplore.base.units import MIB
from dsexplore.loader.structure import Part, is_stream, settings_of, torch_loader, wrapped_loader
from dsexplore.measure.randomness import generators, set_state, state_of
from dsexplore.media import arrays, images
from dsexplore.media.batches import PROBE_SIZES, Layout, layout_of
from dsexplore.media.values import untensored

TRANSFORM_NAMES = re.compile(r"transform|tfm|^_?(tf|aug|augs)$|augment|preprocess", re.IGNORECASE)
TRANSFORM_LIBRARIES = ("torchvision.transforms", "albumentations.", "torchaudio.transforms", "audiomentations.")
KEPT_PIXELS = 192  # of a picture's longer side
KEPT_BYTES = 4 * MIB  # of any other array: a minute of sound


class Given(NamedTuple):
    """A value that a transform was given, or a small copy of it. `text` tells what it was."""

    value: Value
    text: str = ""


class Seen(NamedTuple):
    """Of one batch. `before` has an item for each sample, by the name of what a transform was given."""

    size: int
    layout: Layout
    before: dict[str, list[Given]]


class _Witnessed(NamedTuple):
    batch: Batch
    seen: Seen


Calls = list[tuple[str, Given]]


def _kept(value: Value) -> Given:
    """Taken at once, as a transform may work in place."""
    if isinstance(value, Image.Image):
        text = f"image {value.width}×{value.height} {value.mode}"
        if value.mode == "P":  # whose numbers are classes
            return _kept(np.asarray(value))._replace(text=text)
        return Given(np.asarray(images.shrink(value, KEPT_PIXELS)), text)
    value = untensored(value)
    if isinstance(value, np.ndarray):
        text = f"{value.dtype} {value.shape}"
        pixels = arrays.pixels_of(value, arrays.BATCHED_PICTURE)
        if pixels is not None:
            step = max(1, max(pixels.shape) // KEPT_PIXELS)
            return Given(pixels[::step, ::step].copy(), text)
        return Given(value.copy() if value.nbytes <= KEPT_BYTES else text)
    return Given(value if isinstance(value, str | int | float) else type(value).__name__)


class _Recorder:
    """Stands for a transform, also under `isinstance`, and notes what it is given."""

    def __init__(self, transform: Any, name: str, calls: Calls, is_batched: bool = False) -> None:
        self._recorded = (transform, name, calls, is_batched)

    def __call__(self, *arguments: Value, **named: Value) -> Value:
        transform, name, calls, is_batched = self._recorded
        with suppress(Exception):  # what cannot be read is for the transform to report
            for label, value in _labelled(name, arguments, named).items():
                calls.extend([(label, _kept(each)) for each in (value if is_batched else [value])])
        return transform(*arguments, **named)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._recorded[0])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._recorded[0], name)

    def __bool__(self) -> bool:
        return bool(self._recorded[0])

    def __getitem__(self, key: object) -> Any:
        return self._recorded[0][key]

    def __reduce_ex__(self, _protocol: object) -> tuple[Any, ...]:
        return _Recorder, self._recorded

    def __deepcopy__(self, _memo: object) -> "_Recorder":
        return self


def _labelled(name: str, arguments: tuple[Value, ...], named: dict[str, Value]) -> dict[str, Value]:
    found = {}
    for at, argument in enumerate(arguments):
        if isinstance(argument, Mapping):
            named = {**argument, **named}
        else:
            found[f"before {name}" + (f" [{at}]" if at else "")] = argument
    return found | {f"{key} before {name}": item for key, item in named.items()}


def _recording(dataset: Part, calls: Calls) -> Part:
    """A shallow copy whose transforms are recorded, or the dataset itself where it has none."""
    if is_instance(dataset, "datasets", "Dataset"):
        form = dataset.format
        if form["type"] != "custom":
            return dataset
        recorder = _Recorder(form["format_kwargs"]["transform"], "transform", calls, is_batched=True)
        return dataset.with_transform(recorder, form["columns"], form["output_all_columns"])
    changed: dict[str, object] = {}
    for name, value in getattr(dataset, "__dict__", {}).items():
        if _is_transform(name, value):
            changed[name] = _Recorder(value, name, calls)
        elif name == "datasets" and isinstance(value, list):
            changed[name] = [_recording(each, calls) for each in value]
        elif _is_dataset(value) and value is not dataset and (inner := _recording(value, calls)) is not value:
            changed[name] = inner
    # What closes its files when it goes would close the original's.
    if not changed or hasattr(dataset, "__del__") or isinstance(dataset, list | dict):
        return dataset
    double = object.__new__(type(dataset))
    vars(double).update(vars(dataset), **changed)
    return double


def _is_dataset(value: object) -> bool:
    return is_instance(value, "torch.utils.data", "Dataset") or is_instance(value, "datasets", "Dataset")


def _is_transform(name: str, value: object) -> bool:
    is_named_so = TRANSFORM_NAMES.search(name) or type(value).__module__.startswith(TRANSFORM_LIBRARIES)
    return bool(is_named_so) and callable(value) and not isinstance(value, type)


class _Collator:
    """Collates as the user's own does. Once, it also has that collate copies of one sample, to see which axis grows."""

    def __init__(self, collate: Callable[[Any], Batch], calls: Calls) -> None:
        self._collate = collate
        self._calls = calls
        self._layout: Layout | None = None

    def __call__(self, samples: Any) -> _Witnessed:
        is_list = isinstance(samples, list)  # a dataset's __getitems__ may give anything
        size = len(samples) if is_list else 0
        before: dict[str, list[Given]] = {}
        for label, given in self._calls:
            before.setdefault(label, []).append(given)
        if self._layout is None and is_list:
            self._layout = self._probe(samples)  # first, as a collator may change its samples or reuse its buffer
        batch = self._collate(samples)
        self._calls.clear()
        return _Witnessed(batch, Seen(size, self._layout or {}, _by_sample(before, size)))

    def _probe(self, samples: list[Value]) -> Layout:
        states = [(each, state_of(each)) for each in generators({"collate_fn": self._collate}).values()]
        try:
            sample = next(each for each in samples if each is not None)
            return layout_of(*(self._collate([copy.deepcopy(sample) for _ in range(count)]) for count in PROBE_SIZES))
        except Exception:  # a sample that cannot be copied, or a collator that insists on its batch size
            return {}
        finally:
            for generator, state in states:
                set_state(generator, state)


def _by_sample(before: dict[str, list[Given]], size: int) -> dict[str, list[Given]]:
    """The first call for each sample. Where the calls do not share out evenly, nothing tells which was for which."""
    return {label: calls[:: len(calls) // size] for label, calls in before.items() if size and len(calls) % size == 0}


class Witness:
    """Changes `twin`, the copy of `original`. `seen` is of the last batch that its DataLoader made."""

    def __init__(self, twin: Loader, original: Loader) -> None:
        self.seen = Seen(0, {}, {})
        self.batches = 0  # of this pass
        self.iterator: object = None
        inner = _innermost(twin)
        if inner is None or inner is _innermost(original) or inner.batch_sampler is None:
            return
        import torch.utils.data

        kind = type(inner)
        if kind.__iter__ is not torch.utils.data.DataLoader.__iter__:  # which would get more than the batch
            self.seen = Seen(cast(int, settings_of(inner)["batch_size"] or 0), {}, {})
            return
        calls: Calls = []
        # A stream may shuffle after its transform.
        dataset = inner.dataset if is_stream(inner) else _recording(inner.dataset, calls)
        inner.__dict__.update(dataset=dataset, collate_fn=_Collator(inner.collate_fn, calls))
        inner.__class__ = type(kind.__name__, (kind,), {"__iter__": _batches_alone})
        inner.witness = self


def _batches_alone(loader: Loader) -> Iterator[Batch]:
    witness = loader.witness
    witness.batches = 0
    witness.iterator = type(loader).__base__.__iter__(loader)  # type: ignore[union-attr]
    for batch, seen in witness.iterator:
        witness.seen = seen
        witness.batches += 1
        yield batch


def _innermost(loader: Loader) -> Loader:
    inner = torch_loader(loader)
    while name := wrapped_loader(inner):
        inner = vars(inner)[name]
    return inner
