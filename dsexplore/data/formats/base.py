"""The protocol that every format follows."""

import codecs
import io
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, TypeAlias

from dsexplore.base.aliases import Value
from dsexplore.base.errors import DamagedFileError, OptionError
from dsexplore.base.spelling import option
from dsexplore.base.units import MIB
from dsexplore.base.usercode import Line
from dsexplore.report.findings import Finding
from dsexplore.storage.files import File

if TYPE_CHECKING:
    from dsexplore.data.formats.batch import Batch, Numbers
    from dsexplore.data.formats.order import Order

Row = dict[str, Value]
Keys: TypeAlias = Sequence[str] | None  # of the columns that are wanted; None is all
# What a value is promised to be, such as "image". That of a list holds for its items, and an object has one a field.
Hint: TypeAlias = "str | Mapping[str, Hint]"
NO_LIMIT = 2**62
CHUNK_BYTES = 2 * MIB  # rows are read about this much at a time, so that huge rows come one by one
CHUNK_ROWS = 1024
NEAR_BYTES = MIB // 4  # reading so much takes about as long as opening a file again
BATCH_BYTES = 16 * MIB  # of arrays, which are cheap to hold and cost a call each
BATCH_ROWS = 2**20


@dataclass(frozen=True)
class Column:
    """`key` finds the value in a row, and differs from `name` only where names repeat."""

    name: str
    key: str
    type: str = ""
    hint: str = ""  # see `media.values.understand`
    class_names: tuple[str, ...] = ()
    inner_hint: Hint = field(default="", compare=False, repr=False)  # of the media inside its lists and objects


@dataclass(frozen=True)
class Node:
    """One entry in the tree of a file that holds many arrays. Only an array has a dtype."""

    name: str
    kind: str  # "group", "array", "type" or "link"
    shape: tuple[int, ...] | None = None
    dtype: Any = None  # NumPy's, with what h5py notes in it
    chunks: tuple[int, ...] | None = None
    compression: str | None = None
    filters: tuple[str, ...] = ()
    attributes: dict[str, Value] | None = None
    target: str | None = None  # of a link
    type: str = ""  # the dtype in a word


@dataclass(frozen=True)
class ReadOptions:
    """The user's choices that a format may need. All but `key` are for text; `dx.open` explains them."""

    key: str | tuple[str, ...] | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    quoted: bool | None = None
    bad_lines: str | None = None
    numbers: str | None = None
    orient: Literal["index", "columns"] | None = None

    def __post_init__(self) -> None:
        self._require(
            "delimiter", self.delimiter is None or _is_delimiter(self.delimiter), 'one character, such as ";"'
        )
        self._require("decimal", self.decimal in (None, ".", ","), '"." or ","')
        self._require("header", isinstance(self.header, bool | None), "True or False")
        self._require(
            "skip_rows", isinstance(self.skip_rows, int) and self.skip_rows >= 0, "the lines above the header"
        )
        self._require("quoted", isinstance(self.quoted, bool | None), "True or False")
        self._require("bad_lines", self.bad_lines in (None, "skip", "pad"), '"skip" or "pad"')
        self._require("numbers", self.numbers in (None, "loose", "strict"), '"loose" or "strict"')
        self._require("orient", self.orient in (None, "index", "columns"), '"index" or "columns"')
        self._require("encoding", _is_encoding(self.encoding or "utf-8"), 'the name of one, such as "cp1252"')

    def _require(self, name: str, is_valid: bool, wanted: str) -> None:
        if not is_valid:
            raise OptionError(f"{option(name, getattr(self, name))} cannot work. Give {wanted}.")

    def but(self, **changes: Any) -> "ReadOptions":
        """With those of the changes that are not None."""
        if changes.get("delimiter") == "\\t":  # as a shell or a magic hands it over
            changes["delimiter"] = "\t"
        if not isinstance(changes.get("key"), str | None):
            changes["key"] = tuple(changes["key"])
        return replace(self, **{name: value for name, value in changes.items() if value is not None})

    @property
    def codec(self) -> str:
        """The encoding to read with. UTF-8 may start with a byte order mark."""
        name = codecs.lookup(self.encoding or "utf-8").name
        return "utf-8-sig" if name == "utf-8" else name


def _is_delimiter(text: object) -> bool:
    return isinstance(text, str) and len(text) == 1 and text not in '"\r\n'


def _is_encoding(name: str) -> bool:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except (LookupError, TypeError):
        return False
    return True


class LineRow(Row):
    """A row of a preview that knows its line in a text file."""

    def __init__(self, values: Row, line: int) -> None:
        super().__init__(values)
        self.line = line


class BadRow(LineRow):
    """Stands for a row that cannot be read. `code_line` is where the user's own code raised."""

    is_last = False  # whether the rows after it are out of reach

    def __init__(self, error: DamagedFileError, line: int = 0, code_line: Line | None = None) -> None:
        super().__init__({}, line)
        self.error = error
        self.code_line = code_line


class Member(NamedTuple):
    """What a file that holds many arrays has under one name. Only an array has a `type`, which includes its axes."""

    kind: str  # "array", "link" or "attribute"
    type: str = ""
    shape: tuple[int, ...] = ()


@dataclass
class Structure:
    """What verifying a file has found so far. It stays valid where damage ends the walk."""

    rows: int = 0
    schema: dict[str, str] | None = None  # types by column
    members: dict[str, Member] | None = None  # by name; files that have these are compared by them
    unfinished: bool = False  # it lacks an end marker, which only a row count can excuse
    memory_bytes: int = 0  # what the rows would take once loaded, where that differs from the file's size
    group_bytes: int = 0  # the same of its largest row group, which a stream reads at once
    group_rows: int = 0
    doubts: list[DamagedFileError] = field(default_factory=list)  # what may be damage, or may be the data
    remarks: list[Finding] = field(default_factory=list)  # on a file that is whole


class Reader(ABC):
    """One shard in one format. A reader holds no file open between calls."""

    kind: ClassVar[str]
    key_column: ClassVar[str | None] = None  # names a row, and is not one of the columns
    takes_key: ClassVar[bool] = False
    typed_by_value: ClassVar[bool] = False  # so that a column can change its type from row to row
    shaped_by_file: ClassVar[bool] = False  # a file's rows have one shape, and another file may well have another
    runs_user_code: ClassVar[bool] = False
    nan_is_null: ClassVar[bool] = False  # as in pandas, which also writes it to a file as a null
    order: "Order | None" = None  # of a stream, which may shuffle
    description: str = ""  # what a shard is that is no file
    skipped_as: str = ""  # what its rows are skipped in, where its kind does not say: "frame" or "stream"
    can_count: bool = True  # False for a stream that may never end
    can_seek: bool = True  # False where reaching a row means reading all before it, each time
    has_arrays: ClassVar[bool] = False  # whether `batches` reads arrays, which is faster than reading rows

    @property
    def near_rows(self) -> int:
        """Up to so many rows ahead, reading on costs less than starting anew."""
        return 1 if self.can_seek else NO_LIMIT

    @abstractmethod
    def columns(self) -> list[Column]:
        """The columns in stored order, at a cost that does not grow with the file."""

    @abstractmethod
    def count(self, limit: int = NO_LIMIT) -> int:
        """The number of rows. It may stop early and give any number from `limit` up, once it knows of so many."""

    @abstractmethod
    def rows(self, start: int = 0, stop: int = NO_LIMIT, preview: bool = False) -> Iterator[Row]:
        """Stored values; damage raises once the rows before it are out.

        With `preview`, long lists of numbers may come as arrays, and a huge value as `Unread`. A row that
        is broken by itself comes as a `BadRow`.
        """

    def batches(self, keys: Keys = None, start: int = 0, stop: int = NO_LIMIT) -> "Iterator[Batch]":
        """The same rows in batches, with only these columns. A format that has arrays reads those, and no others."""
        from dsexplore.data.formats.batch import of_rows

        return of_rows(start, self._rows_with(keys, start, stop), keys)

    def _rows_with(self, keys: Keys, start: int, stop: int) -> Iterator[Row]:
        """Rows that have at least these columns."""
        return self.rows(start, stop)

    def batches_at(self, wanted: "Numbers", keys: Keys = None) -> "Iterator[Batch]":
        """The rows with these rising indices, in one pass. The batches do not say where they start."""
        from dsexplore.data.formats.batch import of_rows

        if not self.has_arrays:
            yield from of_rows(0, self.rows_at(wanted, keys), keys)
            return
        for run in self._runs(wanted):
            for batch in self.batches(keys, int(run[0]), int(run[-1]) + 1):
                first, last = run.searchsorted([batch.start, batch.start + len(batch)])
                if first < last:
                    yield batch.taken(run[first:last] - batch.start, 0)

    def rows_at(self, wanted: "Numbers", keys: Keys = None) -> Iterator[Row]:
        """The same as stored values, of at least these columns."""
        if self.has_arrays:
            for batch in self.batches_at(wanted, keys):
                for at in range(0, len(batch), CHUNK_ROWS):
                    yield from batch.cut(at, at + CHUNK_ROWS).rows()
            return
        for run in self._runs(wanted):
            place = 0
            for at, row in enumerate(self._rows_with(keys, int(run[0]), int(run[-1]) + 1), int(run[0])):
                if at == run[place]:
                    yield row
                    place += 1

    def _runs(self, wanted: "Numbers") -> "Iterator[Numbers]":
        """Those that are near enough to be read in one go."""
        ends = (wanted[1:] - wanted[:-1] > self.near_rows).nonzero()[0] + 1
        return (wanted[first:last] for first, last in pairwise([0, *ends.tolist(), len(wanted)]) if first < last)

    def take(self, wanted: Sequence[int]) -> Iterator[Row]:
        """Previews of the rows with these rising indices."""
        if self.can_seek:
            return (row for at in wanted for row in self.rows(at, at + 1, True))
        chosen = set(wanted)
        return (row for at, row in enumerate(self.rows(0, max(wanted, default=-1) + 1, True)) if at in chosen)

    def columns_of(self, rows: list[Row]) -> list[Column]:
        """The columns that show these rows. Formats whose rows can differ take them from the rows."""
        return self.columns()

    def doubts(self) -> list[DamagedFileError]:
        """What a user may have meant to be read in another way. `dx.open` warns of it."""
        return []

    def tree(self, limit: int = NO_LIMIT) -> list[Node]:
        """The first `limit` entries of the file's tree."""
        return []


class FileReader(Reader):
    """A reader of a file that it recognises by its content."""

    has_recipe: ClassVar[bool] = False  # recipes/intact_<kind>.py, which loads a list of such files
    needs_size: ClassVar[bool] = True  # and so cannot read a pipe
    strict_schema: ClassVar[bool] = False  # whether shards have to agree in it to be loaded together

    def __init__(self, file: File, options: ReadOptions) -> None:
        self.file = file
        self.options = options

    @staticmethod
    @abstractmethod
    def sniff(file: File, head: bytes) -> bool:
        """Whether the file, which starts with `head`, is of this format."""

    def verify(self, found: Structure, deep: bool) -> None:
        """Fill `found`, and raise at damage. Only `deep` reads more than the structure."""
        found.rows = sum(1 for _ in self.rows(preview=not deep))

    def ends_well(self) -> bool:
        """A glance at the file's end, at a cost that does not grow with it. False calls for `verify`."""
        return True


def unique_keys(names: Iterable[str]) -> list[str]:
    """Names as dict keys: a second "a" becomes "a.1", as in pandas."""
    names = list(names)
    taken = set(names)
    keys = dict[str, None]()
    for name in names:
        key = name
        copy = 0
        while key in keys or (copy and key in taken):
            copy += 1
            key = f"{name}.{copy}"
        keys[key] = None
    return list(keys)


def columns_in(rows: Iterable[Row]) -> list[Column]:
    """A column for each key of these rows, in the order in which they first stand."""
    return [Column(key, key) for key in {key: None for row in rows for key in row}]


def chunk_rows(total_bytes: int, rows: int) -> int:
    """How many of these rows to read at a time."""
    return max(1, min(CHUNK_ROWS, CHUNK_BYTES * rows // max(1, total_bytes)))


def batch_rows(total_bytes: int, rows: int) -> int:
    """How many of these rows to read at a time as arrays."""
    return max(1, min(BATCH_ROWS, BATCH_BYTES * rows // max(1, total_bytes)))
