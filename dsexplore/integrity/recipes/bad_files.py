import os as _os
from typing import Any as _Any

import numpy as _np

from dsexplore.integrity.recipes.bad_datasets import _bad_removed, _bad_stored_rows, _bad_unclear
from dsexplore.integrity.recipes.bad_digest import _bad_digest, _bad_hash


def _bad_file_name(path: str) -> str:
    return path.split("::")[0].replace("\\", "/").rpartition("/")[2]


def _bad_file_digest(opener: _Any) -> str:
    """Of a file's size and its first MiB."""
    try:
        with opener() as file:
            return _bad_hash(file.read(2**20) + b"%d" % file.seek(0, 2))
    except (FileNotFoundError, PermissionError, IsADirectoryError):
        return "absent"


class _BadFiles:
    """Knows a bad row by the path of its file, or in a copy of the folder by the file's name and content."""

    takes = "a Dataset, a stream or a dict of splits from `datasets`, a folder dataset of torchvision, or a Subset"

    def __init__(self, marks: dict[str, _Any]) -> None:
        self.marks = marks
        self.sound = set(" ".join(marks["sound"]).split())  # the names of some sound files
        self.files: dict[str, list[_Any]] = {}
        for path, digest, values in marks["files"]:
            self.files.setdefault(_bad_file_name(path), []).append((path, digest, values))

    def media(self, row: dict[str, _Any]) -> list[tuple[str, bytes | None]]:
        """The path of each file in a row, with its bytes where the row holds them."""
        found = []
        for value in row.values():
            if isinstance(value, dict) and value.keys() == {"bytes", "path"}:
                found.append((value["path"] or "", value["bytes"]))
            elif isinstance(value, str) and (_os.path.isabs(value) or "://" in value):
                found.append((value, None))
        return found

    def is_same(self, path: str, content: bytes | None, bad_path: str, digest: str) -> bool:
        if content is not None:
            return _bad_hash(content[: 2**20] + b"%d" % len(content)) == digest
        if "://" in path:
            import fsspec

            return path == bad_path or _bad_file_digest(lambda: fsspec.open(path)) == digest
        return _os.path.abspath(path) == bad_path or _bad_file_digest(lambda: open(path, "rb")) == digest

    def is_bad(self, row: dict[str, _Any]) -> bool:
        for path, content in self.media(row):
            for bad_path, digest, values in self.files.get(_bad_file_name(path), ()):
                if self.is_same(path, content, bad_path, digest) and self.has_values(row, values):
                    return True
        return False

    def has_values(self, row: dict[str, _Any], values: dict[str, list[str]]) -> bool:
        """Where a sound row has the same file, the faulty value of the metadata decides."""
        if absent := values.keys() - row.keys():
            raise _bad_unclear(f"several rows share a file, and the dataset lacks their column {absent.pop()!r}")
        return all(_bad_digest(row[name], True) in digests for name, digests in values.items())

    def is_known(self, row: dict[str, _Any]) -> bool:
        names = ((path, _bad_file_name(path)) for path, _ in self.media(row))
        folder = self.marks["folder"]
        return any(
            path.startswith(folder) or name in self.files or _bad_hash(name) in self.sound for path, name in names
        )

    def paths(self, table: _Any) -> _Any:
        """A table without the bytes of its media, which need not be read to get their names."""
        for at, field in enumerate(table.schema):
            if str(field.type).startswith("struct<") and sorted(part.name for part in field.type) == ["bytes", "path"]:
                table = table.set_column(at, field.name, table.select([at]).flatten().column(f"{field.name}.path"))
        return table.select([field.name for field in table.schema if str(field.type).endswith("string")])

    def find(self, table: _Any) -> list[int]:
        if not hasattr(table, "flatten"):
            import pyarrow

            table = pyarrow.Table.from_batches([table])
        found = []
        for at, texts in enumerate(_bad_stored_rows(self.paths(table))):
            is_suspect = any(text and _bad_file_name(text) in self.files for text in texts.values())
            if is_suspect and self.is_bad(next(_bad_stored_rows(table.slice(at, 1)))):
                found.append(at)
        return found

    def settle(self, table: _Any) -> list[int]:
        if len(table) and not any(map(self.is_known, _bad_stored_rows(table))):
            raise _bad_unclear("the dataset names none of the files that were checked")
        return self.find(table)

    def mask_of_files(self, paths: list[_Any]) -> _Any:
        def row(path: _Any) -> dict[str, _Any]:
            return {"file": {"path": _os.fspath(path), "bytes": None}}

        if not all(isinstance(path, str | _os.PathLike) for path in paths):
            raise _bad_unclear("the samples of the dataset are not pairs of a path and a class")
        if paths and not any(self.is_known(row(_os.path.abspath(path))) for path in paths):
            raise _bad_unclear("the dataset names none of the files that were checked")
        return _np.array([self.is_bad(row(path)) for path in paths], bool)


_BAD_MARKS: dict[str, _Any] = {}


def without_bad_rows(dataset: _Any, _marks: dict[str, _Any] = _BAD_MARKS) -> _Any:
    """A copy of a dataset from `datasets` or torchvision without the bad files, in whatever order it has them."""
    return _bad_removed(dataset, _BadFiles(_marks))
