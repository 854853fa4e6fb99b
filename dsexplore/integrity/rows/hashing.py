"""Hashes of 64 bits for many values at once. They hold within one check."""

import hashlib
import struct
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from typing import BinaryIO, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dsexplore.base.units import MIB
from dsexplore.media.arrays import Array

Hashes: TypeAlias = NDArray[np.uint64]
EXACT_INTEGER = 2**53  # up to here, a whole number equals its float
BLOCK_WORDS = 2**15  # of a large array, at a time
ODD = 0x9E3779B97F4A7C15
DOUBLE = struct.Struct("d")
# DuckDB's hash takes eight bytes at a time, and has only 8 bits for a difference in the last of them. So it is taken
# again, four bytes on.
TWO_HASHES = "hash(value, 'half'::BLOB || value) AS hashed"


def mixed(hashes: Hashes) -> Hashes:
    """Each bit spread over all."""
    hashes = (hashes ^ (hashes >> np.uint64(32))) * np.uint64(ODD)
    hashes = (hashes ^ (hashes >> np.uint64(29))) * np.uint64(ODD)
    return (hashes ^ (hashes >> np.uint64(32))) | np.uint64(1)


def of_bytes(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "big") | 1


def of_stream(stream: BinaryIO) -> int:
    """`of_bytes` for all that it gives."""
    digest = hashlib.sha256()
    while block := stream.read(MIB):
        digest.update(block)
    return int.from_bytes(digest.digest()[:8], "big") | 1


@lru_cache(maxsize=2**14)
def of_word(word: str) -> int:
    """For the few that come again and again: labels, and the names of columns."""
    return of_bytes(word.encode(errors="surrogatepass"))


def of_number(number: float) -> int:
    """The same for 1 and 1.0, as JSON does not tell them apart."""
    if isinstance(number, int | np.integer) and abs(int(number)) >= EXACT_INTEGER:
        return (int(number) % 2**64) ^ ODD
    return int.from_bytes(DOUBLE.pack(float(number) + 0.0), "little") ^ ODD


def of_numbers(numbers: Array) -> Hashes:
    """`of_number` for each."""
    floats = numbers.astype(np.float64) + 0.0  # which makes 0 of −0
    bits = floats.view(np.uint64)
    if numbers.dtype.kind in "iu" and numbers.itemsize == 8:
        bits = np.where(np.abs(floats) >= EXACT_INTEGER, numbers.view(np.uint64), bits)
    return bits ^ np.uint64(ODD)


@cache
def _factors() -> Hashes:
    return np.random.default_rng(0).integers(2**64, size=BLOCK_WORDS, dtype=np.uint64) | np.uint64(1)


def of_array(array: Array) -> int:
    """Sums of its words times random factors, which is several times as fast as SHA-256.

    As with DuckDB's hash, the words are taken a second time from their middles.
    """
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    parts = [f"{array.dtype.str}{array.shape}".encode(), data[:8].tobytes(), data[-8:].tobytes()]
    for shifted in (data, data[4:]):
        words = shifted[: len(shifted) // 8 * 8].view(np.uint64)
        for start in range(0, len(words), BLOCK_WORDS):
            block = words[start : start + BLOCK_WORDS]
            parts.append(np.dot(block, _factors()[: len(block)]).tobytes())
    return of_bytes(b"".join(parts))


def _by_duckdb(values: pa.ChunkedArray) -> Hashes:
    from dsexplore.data import engine  # a child that meets no text never needs DuckDB

    with engine.cursor() as cursor:
        return np.asarray(cursor.from_arrow(pa.table({"value": values})).select(TWO_HASHES).fetchnumpy()["hashed"])


def of_strings(columns: list[pa.Array]) -> list[Hashes]:
    """For arrays of text or bytes. One query takes them all, as a table may have thousands."""
    if not sum(map(len, columns)):
        return [np.zeros(0, np.uint64) for _ in columns]
    values = pa.chunked_array([column.cast(pa.large_binary()) for column in columns])
    with ThreadPoolExecutor(1) as pool:  # in the main thread, DuckDB would make an error of its own of an interrupt
        hashed = pool.submit(_by_duckdb, values).result()
    return np.split(hashed, np.cumsum([len(column) for column in columns[:-1]], dtype=np.int64))


def loosened(texts: pa.Array) -> pa.Array:
    """In lower case, and without any space."""
    words = pc.utf8_split_whitespace(pc.utf8_lower(texts.cast(pa.large_string())))
    return pc.binary_join(words, pa.scalar("", pa.large_string()))
