"""What a batch is: its fields, however it nests them, and how many samples they hold."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dsexplore.base.aliases import Batch, Value
from dsexplore.base.optional import is_instance
from dsexplore.measure.payload import payload_bytes
from dsexplore.media import arrays
from dsexplore.media.arrays import Array
from dsexplore.media.audio import Samples
from dsexplore.media.values import channels_last, is_stored_media, untensored

MOST_PARTS = 8  # a longer list of arrays is a list of samples or of positions, not of fields
PROBE_SIZES = (2, 4)  # even, as mixup wants it
LEAST_RATE = 1000  # a smaller "rate" is that of something other than sound
LEAST_SURE_CLIP = 8193  # samples; up to here a row of floats may as well be an embedding
LEAST_SMOOTHNESS = 0.3  # the correlation of neighbours, which an embedding lacks
RATE_NAMES = re.compile(r"sampl(e|ing)_?rate|\b(sr|rate)\b", re.IGNORECASE)
SOUND_NAMES = re.compile(r"audio|wav|speech|input_values|signal|mix|flac|mp3|sources|stems", re.IGNORECASE)
SOUNDLESS_NAMES = re.compile(r"mask|emb|logit|latent|hidden|vector|ids|token|codes", re.IGNORECASE)
Members = list[tuple[str, Value]]  # each after the step that leads to it, such as ".image" or "[0]"
Layout = dict[str, int | None]  # by path: the axis of the samples, or None for a list or an array that has no such


class Field(NamedTuple):
    """`values` is an array or a list, and `axis` that of the samples, where it has one."""

    name: str
    values: Value
    type: str
    size_bytes: int
    axis: int | None = 0

    @property
    def length(self) -> int | None:
        """How many samples it may stand for."""
        if isinstance(self.values, list):
            return len(self.values)
        shape = getattr(self.values, "shape", None)
        return int(shape[self.axis]) if shape and self.axis is not None else None

    def at(self, sample: int) -> Value:
        return self.values[(slice(None),) * self.axis + (sample,)] if self.axis else self.values[sample]

    def arrays(self) -> dict[int, Array]:
        """The values that are arrays, by sample."""
        values = map(self.at, range(self.length or 0))
        return {sample: value for sample, value in enumerate(values) if isinstance(value, np.ndarray)}

    @property
    def hint(self) -> str:
        """Its name as the extension of a tar member, which it is in a pipeline that does not decode."""
        return self.name.rpartition("]")[2].removeprefix(".")

    def numbers(self) -> Array:
        """All its real numbers, in one row."""
        items = self.values if isinstance(self.values, list) else [self.values]
        rows = [np.ravel(item) for item in items if isinstance(item, np.ndarray | np.number | int | float)]
        rows = [row for row in rows if row.dtype.kind in arrays.REAL]
        return rows[0] if len(rows) == 1 else np.concatenate(rows or [np.zeros(0)])

    def is_sound(self, has_rate: bool) -> bool:
        """Whether its arrays are audio, going by its name, their length and their numbers."""
        values = [value for value in self.arrays().values() if _is_shaped_like_clips(value)]
        if not values or SOUNDLESS_NAMES.search(self.name):
            return False
        if SOUND_NAMES.search(self.name):
            return True
        if values[0].dtype.kind != "f" and values[0].dtype != np.int16:
            return False
        if not any(np.nanmin(value) < 0 for value in values) and any(value.any() for value in values):
            return False
        is_long = max(max(value.shape) for value in values) >= LEAST_SURE_CLIP
        return is_long or any(map(_is_smooth, values)) or (has_rate and all(map(arrays.is_wave, values)))

    def pictures(self) -> dict[int, Array]:
        """The arrays that are shaped like a picture, with their channels last, by sample."""
        found = {sample: arrays.pixels_of(value, arrays.BATCHED_PICTURE) for sample, value in self.arrays().items()}
        return {sample: pixels for sample, pixels in found.items() if pixels is not None}


def _is_shaped_like_clips(array: Array) -> bool:
    has_parts = array.ndim > 1 and 0 < len(array) < MOST_PARTS
    return arrays.is_shaped_like_sound(array) or (has_parts and arrays.is_shaped_like_sound(array[0]))


def clips_of(array: Array) -> list[Samples]:
    """One clip, or one for each source or channel where there are more than stereo has."""
    is_one = array.ndim == 1 or (array.ndim == 2 and min(array.shape) <= 2)
    return [channels_last(part) for part in ([array] if is_one else array)]


def _is_smooth(array: Array) -> bool:
    samples = np.nan_to_num(clips_of(array)[0][:, 0], posinf=0, neginf=0)
    samples = samples - samples.mean()
    return bool(samples[1:] @ samples[:-1] > LEAST_SMOOTHNESS * (samples @ samples))


def layout_of(small: Batch, large: Batch, path: str = "") -> Layout:
    """From two batches of PROBE_SIZES copies of one sample: what has grown so holds the samples."""
    layout: Layout = {}
    members = _members(small)
    others = _members(large)
    if members is None and isinstance(small, list | tuple):
        if (len(small), len(large)) == PROBE_SIZES:
            return {path: 0}
        layout[path] = None
        members = _numbered(small[:MOST_PARTS])
        others = _numbered(large[:MOST_PARTS])
    if members is None:
        sizes = list(zip(getattr(small, "shape", ()), getattr(large, "shape", ()), strict=False))
        return {path: sizes.index(PROBE_SIZES) if PROBE_SIZES in sizes else None}
    for (step, member), (_, other) in zip(members, others or [], strict=False):
        layout |= layout_of(member, other, path + step)
    return layout


def fields_of(batch: Batch, batch_size: int | None, layout: Layout, path: str = "") -> Iterator[Field]:
    """The fields of a batch of about `batch_size` samples. What `layout` does not tell is judged by that size."""
    members = _members(batch)
    is_list = isinstance(batch, list | tuple)
    if members is None and is_list and layout.get(path) != 0:
        if _are_positions(batch, batch_size, path):
            yield _of_positions(path, batch)
            return
        has_parts = path in layout and any(key.startswith(f"{path}[") for key in layout) and len(batch) <= MOST_PARTS
        if has_parts or _are_fields(batch, batch_size):
            members = _numbered(batch)
    if members is not None:
        for step, member in members:
            yield from fields_of(member, batch_size, layout, path + step)
    elif not is_list:
        values = _as_array(batch)
        yield Field(_name(path), values, _type(batch), payload_bytes(batch), _axis(values, batch_size, layout, path))
    elif batch and all(_members(sample) or isinstance(sample, tuple) for sample in batch):
        yield from _across_samples(path, batch)
    else:
        yield _of_list(path, batch)


def _axis(values: Value, batch_size: int | None, layout: Layout, path: str) -> int | None:
    if not isinstance(values, np.ndarray):
        return 0
    if path in layout and (layout[path] or 0) < values.ndim:
        return layout[path]
    return values.shape.index(batch_size) if batch_size in values.shape else 0


def _are_positions(items: Sequence[Value], batch_size: int | None, path: str) -> bool:
    """Of samples that are Python lists, torch's collator makes a list with one tensor for each position."""
    if not items or (not path and len(items) <= MOST_PARTS):
        return False
    if all(isinstance(item, list) and len(item) == len(items[0]) for item in items):
        return all(_are_positions(item, batch_size, f"{path}[]") for item in items)
    if all(isinstance(item, tuple) and len(item) == batch_size and isinstance(item[0], str) for item in items):
        return len(items) > MOST_PARTS and len(items) != batch_size
    is_alike = all(is_instance(item, "torch", "Tensor") and item.dtype == items[0].dtype for item in items)
    return is_alike and all(item.shape == (batch_size,) for item in items)


def _of_positions(path: str, items: Sequence[Value]) -> Field:
    def stacked(item: Value) -> Value:
        is_nested = isinstance(item, list | tuple)
        return np.stack([stacked(each) for each in item]) if is_nested else np.asarray(_as_array(item))

    values = stacked(items)
    return Field(_name(path), values, f"list of {len(items):,} × {_type(items[0])}", values.nbytes, values.ndim - 1)


def sample_count(fields: Sequence[Field], batch_size: int | None) -> int:
    """The loader's batch size where a field has that length, and else the commonest length."""
    lengths = Counter(field.length for field in fields if field.length is not None)
    if batch_size and batch_size in lengths:
        return batch_size
    return max(lengths, key=lengths.__getitem__, default=0)


def stated_rate(fields: Sequence[Field], sample: int) -> int | None:
    """The sample rate that the batch itself gives."""
    for field in fields:
        if RATE_NAMES.search(field.name):
            rates = field.numbers()
            if len(rates) and rates.min() >= LEAST_RATE:
                return int(rates[min(sample, len(rates) - 1)])
    return None


def _members(value: Value) -> Members | None:
    if isinstance(value, Mapping) and not is_stored_media(value):
        return [(f".{key}", item) for key, item in value.items()]
    if dataclasses.is_dataclass(value):
        return [(f".{field.name}", getattr(value, field.name)) for field in dataclasses.fields(value)]
    if hasattr(value, "_fields"):  # a named tuple
        return [(f".{name}", item) for name, item in zip(value._fields, value, strict=True)]
    return None


def _numbered(items: Sequence[Value]) -> Members:
    return [(f"[{at}]", item) for at, item in enumerate(items)]


def _are_fields(items: Sequence[Value], batch_size: int | None) -> bool:
    """A collator's list holds either the fields of the batch, which are of one length, or its samples."""
    if not 0 < len(items) <= MOST_PARTS or isinstance(items[0], str | bytes | int | float):
        return False
    lengths = {len(item) for item in items if isinstance(item, list | tuple) or getattr(item, "shape", None)}
    differ_in_type = len(set(map(_type, items))) > 1
    if len(items) != batch_size:
        return len(lengths) == 1 or (len(lengths) > 1 and differ_in_type)
    differ_in_axes = len({getattr(item, "ndim", None) for item in items}) > 1
    return differ_in_type or (lengths == {batch_size} and (differ_in_axes or len(items) <= 2))


def _across_samples(path: str, samples: Sequence[Value]) -> Iterator[Field]:
    """The fields of samples that were not collated."""
    rows = [dict(_members(sample) or _numbered(sample)) for sample in samples]
    for step in dict.fromkeys(step for row in rows for step in row):
        yield _of_list(f"{path}[:]{step}", [row.get(step) for row in rows])


def _of_list(path: str, items: Sequence[Value]) -> Field:
    types = " or ".join(dict.fromkeys(map(_type, items))) or "nothing"
    return Field(_name(path), [_as_array(item) for item in items], f"list of {types}", payload_bytes(items))


def _name(path: str) -> str:
    return path[1:] if path.startswith(".") else f"batch{path}"


def _type(value: Value) -> str:
    is_array = isinstance(value, np.ndarray) or is_instance(value, "torch", "Tensor")
    return str(value.dtype) if is_array else type(value).__name__


def _as_array(value: Value) -> Value:
    """A batch fits the model's memory, so unlike a stored value it may be made dense."""
    if not is_instance(value, "torch", "Tensor"):
        return value
    tensor = value.detach().cpu()
    if tensor.is_nested:
        return [_as_array(part) for part in tensor.unbind()]
    tensor = tensor.to_dense()
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return untensored(tensor.float() if is_narrow else tensor)
