"""Arrays of numbers, texts, times or flat lists of numbers: the form of each value, and the digests of their rows."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dsexplore.integrity.rows import hashing
from dsexplore.integrity.rows.counts import Contents, Digests
from dsexplore.integrity.rows.digests import FLOAT_WEIGHT, LISTED_BYTES, LISTED_VALUES, RowDigests
from dsexplore.integrity.rows.hashing import Hashes

# Forms. That of a list is twice its length, and one more if it is faulty.
NULL, SOUND, FAULTY = -1, 0, 1
LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64())


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string())


def plain(column: pa.Array, nan_is_null: bool) -> "pa.Array | None":
    """The column in one of the few types that are counted as arrays, or None."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if isinstance(kind, LISTS):
        if not _is_number(kind.value_type) or column.flatten().null_count:
            return None
        return column if _lengths(column).max(initial=0) < LISTED_VALUES else None
    if _is_number(kind):
        return pc.if_else(pc.is_nan(column), None, column) if nan_is_null and pa.types.is_floating(kind) else column
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind) or pa.types.is_decimal(kind):
        return column if _has_python_values(column) else None
    return column if _is_text(kind) or kind in (pa.bool_(), pa.null()) else None


def _printed(column: pa.Array) -> pa.Array:
    encoded = column.dictionary_encode()
    return pa.array(map(str, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)


def _has_python_values(column: pa.Array) -> bool:
    """Python has none for the year 10000, or for a time zone that this machine lacks."""
    try:
        pc.min_max(column).as_py()
    except (pa.ArrowException, ValueError, OverflowError, KeyError):
        return False
    return True


def _lengths(lists: pa.Array) -> NDArray[np.int64]:
    return pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)


def _flags(flags: pa.Array) -> NDArray[np.bool_]:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def forms_of(column: pa.Array) -> NDArray[np.int64]:
    """Values of one form have the same traits, and the same fault."""
    kind = column.type
    forms = np.zeros(len(column), np.int64)
    if isinstance(kind, LISTS):
        lengths = _lengths(column)
        forms += 2 * lengths
        faulty = np.flatnonzero(~np.isfinite(column.flatten().to_numpy()))
        forms[np.searchsorted(np.cumsum(lengths), faulty, side="right")] |= FAULTY
    elif pa.types.is_floating(kind):
        forms += ~_flags(pc.is_finite(column))
    elif _is_text(kind):
        forms += _flags(pc.or_(pc.equal(column, ""), pc.utf8_is_space(column)))
    if column.null_count:
        forms[_flags(column.is_null())] = NULL
    return forms


def _numbers(column: pa.Array) -> Hashes:
    filled = column.fill_null(False if column.type == pa.bool_() else 0)
    return hashing.of_numbers(filled.to_numpy(zero_copy_only=False))


def _as_strings(column: pa.Array) -> "pa.Array | None":
    """The text or the bytes by which `RowDigests` hashes each value. None for numbers."""
    kind = column.type
    if isinstance(kind, LISTS):
        ends = np.concatenate([[0], np.cumsum(_lengths(column))]) * LISTED_BYTES
        floats = column.flatten().to_numpy().astype(np.float64)
        return pa.Array.from_buffers(pa.large_binary(), len(column), [None, pa.py_buffer(ends), pa.py_buffer(floats)])
    if _is_number(kind) or kind == pa.bool_():
        return None
    return (column if _is_text(kind) else _printed(column)).fill_null("")


def _is_filled(column: pa.Array, forms: NDArray[np.int64]) -> NDArray[np.bool_]:
    if isinstance(column.type, LISTS):
        return forms > FAULTY
    return forms == SOUND if _is_text(column.type) else forms > NULL


def add_digests(
    columns: Mapping[str, pa.Array],
    forms: Mapping[str, NDArray[np.int64]],
    first: int,
    digests: RowDigests,
    contents: Contents,
) -> None:
    """Of the rows from `first` on."""
    rows = len(next(iter(forms.values())))
    names, label, main = digests.roles(tuple(columns))
    filled = {name: own for name in names if (own := _is_filled(columns[name], forms[name])).any()}
    strings = {name: text for name in filled if (text := _as_strings(columns[name])) is not None}
    hashes = {name: _numbers(columns[name]) for name in filled if name not in strings}
    hashes |= zip(strings, hashing.of_strings(list(strings.values())), strict=True)
    exact = _sums(hashes, filled, rows)
    loose = np.zeros(0, np.uint64)
    if digests.has_other_splits:
        texts = {name: hashing.loosened(own) for name, own in strings.items() if _is_text(own.type)}
        hashes |= zip(texts, hashing.of_strings(list(texts.values())), strict=True)
        has_main = np.any([filled[name] for name in main if name in strings], axis=0)
        counts = {name: own if name in strings else own & ~has_main for name, own in filled.items()}
        loose = _sums(hashes, counts, rows)
    for name, is_filled in filled.items():
        if name in strings:
            contents.weight += pc.sum(pc.binary_length(strings[name])).as_py()
        else:
            contents.weight += int(is_filled.sum()) * (FLOAT_WEIGHT if pa.types.is_floating(columns[name].type) else 1)
    labels = np.zeros(rows, np.uint64)
    if label is not None:
        contents.label_column = label
        labels = _labels(columns[label], forms[label], digests)
    contents.digests.append(Digests(np.arange(first, first + rows), exact, labels, loose))


def _sums(hashes: Mapping[str, Hashes], filled: Mapping[str, NDArray[np.bool_]], rows: int) -> Hashes:
    sums = np.zeros(rows, np.uint64)
    for name, own in hashes.items():
        np.add(sums, hashing.mixed(own ^ np.uint64(hashing.of_word(name))), out=sums, where=filled[name])
    return sums


def _labels(column: pa.Array, forms: NDArray[np.int64], digests: RowDigests) -> Hashes:
    is_filled = _is_filled(column, forms)
    if not is_filled.any():
        return np.zeros(len(column), np.uint64)
    strings = _as_strings(column)
    if strings is None and not digests.has_other_splits:
        return np.where(is_filled, _numbers(column), np.uint64(0))
    encoded = (column if strings is None else strings).dictionary_encode()
    known = np.array([digests.label_digest(label) for label in encoded.dictionary.to_pylist()], np.uint64)
    return np.where(is_filled, known[encoded.indices.fill_null(0).to_numpy()], np.uint64(0))
