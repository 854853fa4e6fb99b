"""HDF5, with netCDF-4 and MATLAB 7.3. A row is one index into the first axis of the chosen arrays."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice

import h5py

from dsexplore.base import codes
from dsexplore.base.aliases import Value
from dsexplore.base.errors import DamagedFileError, OptionError, one_line
from dsexplore.base.limits import MAX_VALUE_BYTES, require_unpackable
from dsexplore.base.spelling import option
from dsexplore.base.units import KIB, MIB, format_bytes, listed
from dsexplore.data.formats.base import (
    NO_LIMIT,
    Column,
    FileReader,
    Keys,
    Node,
    ReadOptions,
    Row,
    Structure,
    chunk_rows,
)
from dsexplore.data.formats.hdf5_guard import Guard, Selection, short_chunk
from dsexplore.data.formats.hdf5_links import Target, dangling, follow, targets_of, way_out
from dsexplore.data.formats.hdf5_tail import last_chunk, zeroed_rows
from dsexplore.data.formats.hdf5_tree import filters_of, followed, members_of, node_of, walk
from dsexplore.data.shard import naming_failures
from dsexplore.media.values import Unread
from dsexplore.storage.files import File

with suppress(ImportError):
    import hdf5plugin  # noqa: F401  (importing it registers LZ4, Zstandard, Blosc and others)

SIGNATURE = b"\x89HDF\r\n\x1a\n"
DEFAULT_NODES = 1000  # the default arrays are chosen among these, as some files have a group for every sample
DEFAULT_COLUMNS = 50
GLANCED_NODES = 200  # verifying more would hold up the first page of a browser


class _Row(Row):
    """Takes "x" for "/x", as h5py does."""

    def __missing__(self, key: str) -> Value:
        if f"/{key}" not in self:
            raise KeyError(key)
        return self[f"/{key}"]


def _value_bytes(node: Node) -> int:
    return math.prod((node.shape or ())[1:]) * node.dtype.itemsize


def _rows_at_once(nodes: list[Node]) -> int:
    """A step within one compressed chunk would decompress it again at each step."""
    packed = [node.chunks[0] for node in nodes if node.chunks and node.filters]
    row_bytes = sum(map(_value_bytes, nodes))
    return max(chunk_rows(row_bytes, 1), min(max(packed, default=1), MAX_VALUE_BYTES // max(1, row_bytes)))


class Hdf5Reader(FileReader):
    kind = "hdf5"
    takes_key = True
    has_recipe = True
    shaped_by_file = True
    _by_name = False

    @staticmethod
    def sniff(file: File, head: bytes) -> bool:
        with file.open() as stream:  # a user block of 512 bytes, or any doubling of that, may come first
            for offset in (0, *(2**power for power in range(9, (file.size_bytes or 0).bit_length()))):
                stream.seek(offset)
                if stream.read(8) == SIGNATURE:
                    return True
        return False

    @contextmanager
    def _open(self) -> Iterator[h5py.File]:
        # Through a file object HDF5 takes no lock, but cannot find the other files that this one refers to.
        with self.file.open() as stream:
            guard = Guard(stream, self.file)
            try:
                opened = h5py.File(self.file.path if self._by_name else guard, "r")
            except OSError as error:
                if damage := self._why_unopened(str(error)):
                    raise damage from None
                raise
            with opened:
                guard.watch(opened)
                opened.guard = guard
                yield opened

    def _why_unopened(self, said: str) -> DamagedFileError | None:
        """h5py raises a bare OSError for all of these, so only HDF5's own words tell them apart."""
        if "truncated file" in said:
            size = self.file.size_bytes or 0
            stored = re.search(r"stored_eof = (\d+)", said)
            problem = f"ends {format_bytes(int(stored[1]) - size)} early" if stored else "is cut short"
            return DamagedFileError(self.file.path, f"{problem}, at byte {size:,}", code=codes.TRUNCATED, offset=size)
        if "open for write" in said or "lock" in said.split():
            fix = "Wait until the writer closes it. If the writer has died, run `h5clear -s` on the file."
            return DamagedFileError(self.file.path, "is open for writing", fix, codes.UNREADABLE)
        return None

    def tree(self, limit: int = NO_LIMIT) -> list[Node]:
        with self._open() as file:
            return [node_of(file, name, item) for name, item in islice(walk(file), limit)]

    @cached_property
    def chosen(self) -> list[Node]:
        """The arrays that make the rows."""
        key = self.options.key
        names = (key,) if isinstance(key, str) else key
        keys = ["/" + name.strip("/") for name in names or ["/"]]
        with self._open() as file:
            if any(way_out(file, name) for name in keys):  # never set back, as another thread may rely on it
                self._by_name = True
        with self._open() as file:
            arrays = {name: item for key in keys for name, item in self._arrays_at(file, key).items()}
            if len({_length(item.shape) for item in arrays.values()}) > 1:
                lengths = listed(f"{name} has {_length(item.shape):,}" for name, item in arrays.items())
                raise OptionError(f"The keys of {self.file.path} differ in rows: {lengths}. Pick keys of one length.")
            if any(item.is_virtual or item.external for item in arrays.values()):
                self._by_name = True
            return [node_of(file, name, item, attributes=False) for name, item in arrays.items()]

    def _arrays_at(self, file: h5py.File, key: str) -> dict[str, h5py.Dataset]:
        """One array, or for a group those of the length that most of its data has."""
        item = file.get(key)
        if isinstance(item, h5py.Dataset):
            return {key: item}
        if not isinstance(item, h5py.Group):
            choices = listed(_first_arrays(file, "/")) or "none"
            raise OptionError(f"{self.file.path} has no array {key}. Pass {option('key')} one of: {choices}.")
        arrays = _first_arrays(item, key)
        weights: Counter[int] = Counter()
        for array in arrays.values():
            values = array.size or 0  # a null dataspace has no size
            weights[_length(array.shape)] += values * array.dtype.itemsize
        length = max(weights, key=weights.__getitem__, default=0)
        names = [name for name, array in arrays.items() if _length(array.shape) == length]
        return {name: arrays[name] for name in names[:DEFAULT_COLUMNS]}

    def columns(self) -> list[Column]:
        return [Column(node.name, node.name, _row_type(node.type, node.shape)) for node in self.chosen]

    def count(self, limit: int = NO_LIMIT) -> int:
        return _length(self.chosen[0].shape) if self.chosen else 0

    def rows(self, start: int = 0, stop: int = NO_LIMIT, preview: bool = False) -> Iterator[Row]:
        return self._rows_of(self.chosen, start, stop, preview)

    def _rows_with(self, keys: Keys, start: int, stop: int) -> Iterator[Row]:
        nodes = [node for node in self.chosen if keys is None or node.name in keys]
        return self._rows_of(nodes or self.chosen, start, stop, False)

    @property
    def near_rows(self) -> int:
        return _rows_at_once(self.chosen)

    def _rows_of(self, nodes: list[Node], start: int, stop: int, preview: bool) -> Iterator[Row]:
        stop = min(stop, self.count())
        sizes = {node.name: _value_bytes(node) for node in nodes}
        step = _rows_at_once(nodes)
        for at in range(start, stop, step):
            end = min(stop, at + step)
            with self._open() as file:
                columns = [self._column(file, name, size, range(at, end), preview) for name, size in sizes.items()]
            yield from (_Row(zip(sizes, values, strict=True)) for values in zip(*columns, strict=True))

    def _column(self, file: h5py.File, name: str, value_bytes: int, rows: range, preview: bool) -> Sequence[Value]:
        if preview and value_bytes > MAX_VALUE_BYTES:
            return [Unread.too_large(value_bytes) for _ in rows]
        return self._read(file, name, rows.start, rows.stop, preview)

    def _values(self, file: h5py.File, array: h5py.Dataset, selection: Selection) -> Value:
        if array.chunks:
            size = math.prod(array.chunks) * array.dtype.itemsize
            require_unpackable(self.file.path, f"a chunk of {array.name}", self.file.size_bytes or 0, size)
        return file.guard.values(array, selection)

    def _read(self, file: h5py.File, name: str, start: int, stop: int, preview: bool) -> Sequence[Value]:
        array = file[name]
        try:
            values = (
                self._values(file, array, (slice(start, stop),)) if array.shape else [self._values(file, array, ())]
            )
        except (OSError, TypeError, DamagedFileError) as error:
            damage = self._explain(array, name, start, error)
            if not preview:
                raise damage from None
            if stop - start > 1 and damage is not error:  # HDF5 has kept what the guard refused, and would use it
                return [self._read(file, name, row, row + 1, preview)[0] for row in range(start, stop)]
            return [Unread(f"the file {damage.problem}. {damage.fix}")] * (stop - start)
        return [followed(file, value) for value in values] if preview and h5py.check_ref_dtype(array.dtype) else values

    def ends_well(self) -> bool:
        with self._open() as file:
            if not self.file.ends_in_zeros(64):
                return True
            # Many sound files end in unused space, which only a walk over all their arrays tells from damage.
            return next(islice(walk(file), GLANCED_NODES, None), None) is not None

    def verify(self, found: Structure, deep: bool) -> None:
        with self._open() as file:
            found.schema = {}
            found.members = {}
            targets = self._verify_below(file, "/", found, deep)
        found.doubts += follow(self.file, targets, lambda path, keys: _reader_at(path)._verify_wanted(keys, deep))
        found.rows = self.count()

    def _verify_below(self, file: h5py.File, key: str, found: Structure, deep: bool) -> list[tuple[str, Target]]:
        """An array, or all in a group. Gives what they take from elsewhere, each with its name here."""
        zeros = self.file.zeros_from()
        top = file[key]
        targets = []
        for name, item in walk(top, key) if isinstance(top, h5py.Group) else [(key, top)]:
            targets += [(name, target) for target in targets_of(item)]
            if isinstance(item, h5py.SoftLink):
                found.doubts += dangling(self.file.path, file, name, item)
            if found.members is not None:
                found.members.update(members_of(name, item))
            if not isinstance(item, h5py.Dataset):
                continue
            if found.schema is not None:
                found.schema[name] = _row_type(str(item.dtype), item.shape)
            if item.size and not item.is_virtual and not item.external:
                self._require_readable(file, name, item, zeros, deep)
                self._look_for_zeros(found, name, item, zeros)
        return targets

    def _verify_wanted(self, keys: list[str], deep: bool) -> Iterator[list[Target] | None]:
        """For another file that refers to this one: see `hdf5_links.Verify`."""
        self.file.head()  # which names an empty file, a pointer and a web page
        with naming_failures(self.file.path), self._open() as file:
            for key in keys:
                if target := way_out(file, key):
                    yield [target]
                elif key in file:
                    yield [target for _, target in self._verify_below(file, key, Structure(), deep)]
                else:
                    yield None

    def _require_readable(self, file: h5py.File, name: str, array: h5py.Dataset, zeros: int, deep: bool) -> None:
        """`zeros` is where the zeros start that the file ends in."""
        if deep:
            self._require_stored(array)
        for selection in _selections(array, deep):
            try:
                self._values(file, array, selection)
            except (OSError, DamagedFileError) as error:
                damage = self._explain(array, name, selection[0].start if selection else 0, error)
                may_be_zeros = damage.offset is None or zeros < damage.offset + 16
                if damage.code == codes.CORRUPT and may_be_zeros and self.file.ends_in_zeros(64):
                    raise self.file.zeroed() from None
                raise damage from None

    def _look_for_zeros(self, found: Structure, name: str, array: h5py.Dataset, zeros: int) -> None:
        zeroed = zeroed_rows(array, zeros, self.file.size_bytes or 0)
        if zeroed is None:
            return
        found.rows = zeroed.first
        if zeroed.is_damage:
            raise self.file.zeroed()
        problem = f"ends in zeros, from row {zeroed.first:,} of {name}, whose rows before that all hold data"
        fix = "If those rows should hold data, copy or write it again."
        found.doubts.append(DamagedFileError(self.file.path, problem, fix, codes.ZEROED_TAIL, zeros))

    def _require_stored(self, array: h5py.Dataset) -> None:
        """A damaged shape, like an array that was never written, would have a deep check read zeros for ever."""
        size = array.size * array.dtype.itemsize
        stored = array.id.get_storage_size()
        require_unpackable(self.file.path, f"an array {array.name} of shape {array.shape}", stored, size)
        if chunk := short_chunk(array):
            problem = f"has a chunk of {array.name} at byte {chunk.byte_offset:,} that is too small for its values"
            raise DamagedFileError(self.file.path, problem, offset=chunk.byte_offset)

    def _explain(self, array: h5py.Dataset, name: str, row: int, error: Exception) -> DamagedFileError:
        if isinstance(error, DamagedFileError):
            return error
        for number, label in filters_of(array).items():
            if not h5py.h5z.filter_avail(number):
                problem = f"stores {name} with the filter {label}, which is not installed"
                return DamagedFileError(self.file.path, problem, "Run `pip install hdf5plugin`.", codes.MISSING_PLUGIN)
        return DamagedFileError(self.file.path, f"cannot be read in {name}, from row {row:,} ({one_line(error)})")


def _reader_at(path: str) -> Hdf5Reader:
    return Hdf5Reader(File.at(path), ReadOptions())


def _first_arrays(group: h5py.Group, name: str) -> dict[str, h5py.Dataset]:
    return {path: item for path, item in islice(walk(group, name), DEFAULT_NODES) if isinstance(item, h5py.Dataset)}


def _row_type(word: str, shape: tuple[int, ...] | None) -> str:
    """The type of one row of an array, such as "float32 (3, 4)"."""
    return f"{word} {shape[1:]}" if shape and shape[1:] else word


def _selections(array: h5py.Dataset, deep: bool) -> Iterator[Selection]:
    """All of an array in pieces; or else its last value, and one from the chunk that lies last in the file."""
    if not deep or not array.shape:
        corners = [[length - 1 for length in array.shape]]
        if chunk := last_chunk(array):
            corners.append(chunk.chunk_offset)
        yield from (tuple(slice(at, at + 1) for at in corner) for corner in corners)
    elif array.chunks and math.prod(array.chunks) * array.dtype.itemsize > 64 * KIB:
        yield from array.iter_chunks()
    else:
        step = max(1, 16 * MIB * len(array) // (array.size * array.dtype.itemsize))
        yield from ((slice(at, at + step),) for at in range(0, len(array), step))


def _length(shape: tuple[int, ...] | None) -> int:
    """A scalar is one row, and a null dataspace none."""
    if shape is None:
        return 0
    return shape[0] if shape else 1
