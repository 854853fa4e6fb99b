from typing import Any as _Any

from dsexplore.integrity.recipes.bad_datasets import _bad_removed, _bad_stored_rows, _bad_unclear
from dsexplore.integrity.recipes.bad_digest import _bad_digest


class _BadContents:
    """Knows a bad row by a digest of its faulty value, and then by one of all its values."""

    takes = "a Dataset, a stream or a dict of splits from `datasets`"

    def __init__(self, marks: dict[str, _Any]) -> None:
        self.marks = marks
        self.values = {name: set(" ".join(lines).split()) for name, lines in marks["values"].items()}
        self.rows = set(" ".join(marks["rows"]).split())
        # Some sound rows of each split show that a dataset still has its values as they were checked.
        self.sound = {split: set(" ".join(lines).split()) for split, lines in marks["sound"].items()}

    def digest(self, row: dict[str, _Any]) -> str:
        return _bad_digest({name: row.get(name) for name in self.marks["columns"]}, self.marks["from_csv"])

    def is_suspect(self, row: dict[str, _Any]) -> bool:
        from_csv = self.marks["from_csv"]
        return any(_bad_digest(row.get(name), from_csv) in digests for name, digests in self.values.items())

    def is_bad(self, row: dict[str, _Any]) -> bool:
        return self.is_suspect(row) and self.digest(row) in self.rows

    def splits_of(self, row: dict[str, _Any]) -> list[str]:
        digest = self.digest(row)
        return [split for split, digests in self.sound.items() if digest in digests]

    def is_known(self, row: dict[str, _Any]) -> bool:
        return bool(self.splits_of(row))

    def suspects(self, table: _Any) -> list[int]:
        return [at for at, row in enumerate(_bad_stored_rows(table, self.values)) if self.is_suspect(row)]

    def confirmed(self, table: _Any, suspects: list[int]) -> list[int]:
        return [at for at in suspects if self.digest(next(_bad_stored_rows(table.slice(at, 1)))) in self.rows]

    def find(self, table: _Any) -> list[int]:
        return self.confirmed(table, self.suspects(table))

    def settle(self, table: _Any) -> list[int]:
        """The bad rows of a whole table. It raises unless what it finds agrees with the check."""
        self.require(table, self.values)
        suspects = self.suspects(table)
        sizes = self.marks["sizes"]  # by split: its rows, and how many of them are bad
        if suspects and (len(table), len(suspects)) in sizes.values():
            return suspects  # whatever has become of the other columns
        self.require(table, self.marks["columns"])
        found = self.confirmed(table, suspects)
        if len(found) == len(table):
            return found
        splits = next(filter(None, map(self.splits_of, _bad_stored_rows(table, self.marks["columns"]))), None)
        if splits is None:
            raise _bad_unclear("the rows of the dataset are not those that were checked")
        for rows, bad in map(sizes.get, splits):
            is_doubtful = len(table) == rows or len(found) < min(bad, len(suspects))
            if len(found) == bad or not is_doubtful:
                return found
        raise _bad_unclear(f"the check found {bad:,} of them, and {len(found):,} rows look like those now")

    def require(self, table: _Any, names: _Any) -> None:
        if absent := [name for name in names if name not in table.schema.names]:
            raise _bad_unclear(f"the dataset lacks the column {absent[0]!r}, which was checked")


_BAD_MARKS: dict[str, _Any] = {}


def without_bad_rows(dataset: _Any, _marks: dict[str, _Any] = _BAD_MARKS) -> _Any:
    """A copy of a `datasets` Dataset, stream or dict of splits without the bad rows, in whatever order it has them."""
    return _bad_removed(dataset, _BadContents(_marks))
