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
from dsexplore.media.values import is_stored_media, untensored

MOST_PARTS = 8  # a longer list of arrays is a list of samples or of positions, not of fields
LEAST_RATE = 1000  # a smaller "rate" is that of something other than sound
RATE_NAMES = re.compile(r"sampl(e|ing)_?rate|\b(sr|rate)\b", re.IGNORECASE)
SOUND_NAMES = re.compile(r"audio|wav|speech|input_values|signal|mix|flac|mp3", re.IGNORECASE)
Members = list[tuple[str, Value]]  # each after the step that leads to it, such as ".image" or "[0]"


class Field(NamedTuple):
    """`values` is an array or a list, with an item for each sample where the field has one."""

    name: str
    values: Value
    type: str
    size_bytes: int

    @property
    def length(self) -> int | None:
        """How many samples it may stand for."""
        if isinstance(self.values, list) or getattr(self.values, "shape", None):
            return len(self.values)
        return None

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

    def is_sound(self, sample: int) -> bool:
        """Whether a sample's array is audio, going by its numbers or by the field's name."""
        value = self.values[sample]
        if not isinstance(value, np.ndarray) or not arrays.is_shaped_like_sound(value):
            return False
        is_named_so = bool(SOUND_NAMES.search(self.name)) and "mask" not in self.name
        return is_named_so or arrays.is_wave(value)

    def pixels(self, sample: int) -> Array | None:
        """A sample's array with its channels last, if it is shaped like a picture."""
        value = self.values[sample]
        return arrays.pixels_of(value, arrays.BATCHED_PICTURE) if isinstance(value, np.ndarray) else None


def fields_of(batch: Batch, batch_size: int | None, path: str = "") -> Iterator[Field]:
    """The fields of a batch of about `batch_size` samples."""
    members = _members(batch)
    is_list = isinstance(batch, list | tuple)
    if members is None and is_list and _are_fields(batch, batch_size):
        members = _numbered(batch)
    if members is not None:
        for step, member in members:
            yield from fields_of(member, batch_size, path + step)
    elif not is_list:
        yield Field(_name(path), _as_array(batch), _type(batch), payload_bytes(batch))
    elif batch and all(_members(sample) or isinstance(sample, tuple) for sample in batch):
        yield from _across_samples(path, batch)
    else:
        yield _of_list(path, batch)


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
