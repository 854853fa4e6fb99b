"""What a job gave, as fingerprints: small enough to leave a child process, and enough to tell two jobs apart."""

import dataclasses
import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dsexplore.base.aliases import Sample, Tensor, Value
from dsexplore.base.optional import is_instance

MARK_BYTES = 8
MOST_DEPTH = 16  # an object in a batch may refer back to itself
SCALARS = (str, bytes, int, float, complex, type(None), np.generic, os.PathLike)
ABSENT = b""  # the mark of a column that a sample lacks


def fingerprint(value: object) -> bytes:
    """A mark that two values share if they have the same types, shapes and content, in whichever process."""
    digest = hashlib.sha256()
    for piece in _pieces(value, MOST_DEPTH):
        digest.update(piece)
    return digest.digest()[:MARK_BYTES]


def _pieces(value: object, depth: int) -> Iterator[bytes]:
    yield _kind(value).encode()
    if isinstance(value, bytes | bytearray):
        yield f"{len(value)}:".encode() + value
    elif isinstance(value, SCALARS):
        yield ascii(value).encode()
    elif (array := _plain_array(value)) is not None:
        yield repr(array.shape).encode()
        yield array.tobytes()
    elif depth:
        for name, member in _members(value):
            yield ascii(name).encode()
            yield from _pieces(member, depth - 1)


def _kind(value: Value) -> str:
    """Such as "str" or "Tensor of float32"."""
    if isinstance(value, np.ndarray) or is_instance(value, "torch", "Tensor"):
        is_text = getattr(value.dtype, "kind", "") == "U"  # whose width is that of its longest value
        return f"{type(value).__name__} of {'str' if is_text else str(value.dtype).removeprefix('torch.')}"
    if is_instance(value, "PIL.Image", "Image"):
        return f"{value.mode} picture"
    return type(value).__name__


def _is_dense_tensor(value: Value) -> bool:
    return is_instance(value, "torch", "Tensor") and str(value.layout) == "torch.strided" and not value.is_nested


def _plain_array(value: Value) -> np.ndarray | None:
    """The numbers of an array, a dense tensor or a picture."""
    if _is_dense_tensor(value):
        tensor = value.detach().cpu()
        try:
            return tensor.numpy(force=True)
        except TypeError:  # NumPy has no bfloat16
            return (tensor.dequantize() if tensor.is_quantized else tensor.float()).numpy()
    if is_instance(value, "PIL.Image", "Image"):
        return np.asarray(value)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject and not value.dtype.names:
        return value
    return None


def _members(value: Value) -> Iterable[tuple[object, object]]:
    if isinstance(value, Mapping):
        return sorted(value.items(), key=lambda item: str(item[0]))
    if isinstance(value, list | tuple | range):
        return enumerate(value)
    if isinstance(value, set | frozenset):
        return enumerate(sorted(value, key=repr))
    if isinstance(value, np.ndarray):  # of objects, or of records with padding between their fields
        return [("items", value.tolist())]
    if is_instance(value, "torch", "Tensor"):
        return enumerate(_tensor_parts(value))
    if is_instance(value, "pandas", "DataFrame", "Series"):
        return _members(value.to_dict())
    if hasattr(value, "to_pylist"):
        return enumerate(value.to_pylist())
    return _attributes(value)


def _tensor_parts(tensor: Tensor) -> Sequence[object]:
    """Of one that is nested or sparse."""
    if tensor.is_nested:
        return tensor.unbind()
    sparse = tensor.to_sparse().coalesce()
    return [tuple(tensor.shape), sparse.indices(), sparse.values()]


def _attributes(value: object) -> Iterable[tuple[object, object]]:
    if dataclasses.is_dataclass(value):
        return [(each.name, getattr(value, each.name, None)) for each in dataclasses.fields(value)]
    if getattr(value, "__dict__", None) and not callable(value):
        return vars(value).items()
    has_own_text = not callable(value) and " at 0x" not in repr(value)  # an address differs from run to run
    return [("text", repr(value))] if has_own_text else []


def _fields(value: Value, name: str = "", depth: int = MOST_DEPTH) -> Iterator[tuple[str, object]]:
    """The columns of a batch or a sample, with names such as "image", "0" or "target.boxes"."""
    is_sequence = isinstance(value, list | tuple)
    is_column = is_sequence and all(isinstance(item, SCALARS) for item in value) and (name or isinstance(value, list))
    has_fields = is_sequence or isinstance(value, Mapping) or dataclasses.is_dataclass(value)
    if is_column or not has_fields or not depth:
        yield name or "value", value
        return
    for key, member in _members(value):
        yield from _fields(member, f"{name}.{key}" if name else str(key), depth - 1)


class Column(NamedTuple):
    """The types of a column's values, and a mark for each of its rows."""

    kinds: frozenset[str]
    marks: tuple[bytes, ...]


@dataclass(frozen=True)
class Batch:
    size: int
    columns: Mapping[str, Column]

    @classmethod
    def of(cls, batch: object) -> "Batch":
        """Of a collated batch, whose arrays and lists have a row a sample."""
        columns = {name: _column(value) for name, value in _fields(batch)}
        lengths = Counter(len(column.marks) for column in columns.values())
        return cls(max(lengths, key=lengths.__getitem__, default=0), columns)

    @classmethod
    def of_samples(cls, samples: Sequence[Sample]) -> "Batch":
        """Of samples that are not collated. Padding has not yet made a row depend on the others in its batch."""
        kinds = defaultdict[str, set[str]](set)
        marks = defaultdict[str, list[bytes]](lambda: [ABSENT] * len(samples))
        for row, sample in enumerate(samples):
            for name, value in _fields(sample):
                kinds[name].add(_kind(value))
                marks[name][row] = fingerprint(value)
        return cls(len(samples), {name: Column(frozenset(kinds[name]), tuple(marks[name])) for name in marks})


def _column(value: Value) -> Column:
    if isinstance(value, list | tuple):
        return Column(frozenset(map(_kind, value)), tuple(map(fingerprint, value)))
    rows: Value = _plain_array(value) if _is_dense_tensor(value) else value
    if not isinstance(rows, np.ndarray) or not rows.ndim:
        rows = [value]
    return Column(frozenset([_kind(value)]), tuple(map(fingerprint, rows)))


@dataclass(frozen=True)
class Pass:
    """One epoch on one rank. Unless it is `whole`, it has the first batches only."""

    batches: Sequence[Batch]
    whole: bool = True
    epoch: int = 0
    rank: int = 0

    @property
    def rows(self) -> int:
        return sum(batch.size for batch in self.batches)

    @property
    def batch_size(self) -> int:
        """That of its largest batch."""
        return max((batch.size for batch in self.batches), default=0)

    def marks(self, column: str) -> list[bytes]:
        """Those of one column, in the order of the rows."""
        return [mark for batch in self.batches if column in batch.columns for mark in batch.columns[column].marks]


@dataclass(frozen=True)
class Output:
    """All that a job gave. `length` is the number of batches that it says an epoch has.

    `draws` has, for each random generator by name, a mark for each time that it was drawn on. Equal marks mean that it
    gave the same numbers again.
    """

    passes: Sequence[Pass]
    length: int | None = None
    draws: Mapping[str, Sequence[bytes]] = field(default_factory=dict)

    @property
    def kinds(self) -> dict[str, set[str]]:
        """The types in each column."""
        found = defaultdict[str, set[str]](set)
        for each in self.passes:
            for batch in each.batches:
                for name, column in batch.columns.items():
                    found[name] |= column.kinds
        return dict(found)
