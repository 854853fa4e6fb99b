"""Damages files, and holds their rows against the reference library's wherever both read them to the end.

They may differ only where the library itself misreads, and a deep check names the damage.
Usage: python -m tests.fuzz.agreement [CASES [FIRST_SEED [NAME…]]]. It exits 1 on any difference.
"""

import csv
import json
import sys
import tempfile
import warnings
from itertools import islice
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import dsexplore as dx
from dsexplore.data.formats import detect
from dsexplore.data.formats.base import ReadOptions, Structure
from dsexplore.storage.files import File
from tests.fuzz.damage import arguments, case
from tests.fuzz.samples import SAMPLES

MOST_ROWS = 1000  # a damaged shape can claim billions


def by_webdataset(path, ours):
    import webdataset

    with path.open("rb") as stream:
        members = webdataset.tariterators.tar_file_expander([{"url": "", "stream": stream}])
        samples = list(webdataset.tariterators.group_by_keys(members))
    return [{_shown(key): _shown(value) for key, value in each.items() if key != "__url__"} for each in samples]


def _shown(value):
    """A name that is no UTF-8, as dsexplore spells it."""
    if isinstance(value, str):
        return value.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return value


def by_pyarrow(read):
    def rows(path, ours):
        table = read(path)
        table.validate(full=True)
        return table.to_pylist()

    return rows


def by_h5py(path, ours):
    with h5py.File(path) as file:
        columns = {name: file[name][:MOST_ROWS] for name in ours.columns}
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def by_numpy(path, ours):
    return [{"value": value} for value in np.load(path)]


def _text(path):
    with pa.input_stream(str(path)) as stream:  # which unpacks by the file's name
        return stream.read().decode()


def _as_row(value):
    return value if isinstance(value, dict) else {"value": value}


def by_json_lines(path, ours):
    return [_as_row(json.loads(line)) for line in _text(path).split("\n") if line.strip()]


def by_npz(path, ours):
    with path.open("rb") as file, np.load(file) as archive:
        return [dict(zip(archive, values, strict=True)) for values in zip(*archive.values(), strict=True)]


def by_json(path, ours):
    return [_as_row(value) for value in json.loads(_text(path))]


def by_csv(path, ours):
    """The parser gives text alone, so a cell counts as the value that dsexplore has made of it, if it spells that."""
    with path.open(newline="", encoding="utf-8") as file:
        header, *records = (cells for cells in csv.reader(file, strict=True) if cells)
    rows = [dict(zip(map(str.strip, header), cells, strict=True)) for cells in records]
    for row, typed in zip(rows, ours, strict=False):
        row.update({key: value for key, value in typed.items() if key in row and _spells(row[key], value)})
    return rows


def _spells(cell, value):
    if value is None:
        return not cell
    return isinstance(value, int | float) and float(cell) == value


def _row_groups(path):
    """One by one, as `datasets` reads them. In one piece, a surplus value would shift into the next group."""
    file = pq.ParquetFile(path)
    return pa.concat_tables(file.read_row_group(at, use_threads=False) for at in range(file.num_row_groups))


READ_STREAM = by_pyarrow(lambda path: pa.ipc.open_stream(path.read_bytes()).read_all())
READ_FILE = by_pyarrow(lambda path: pa.ipc.open_file(path.read_bytes()).read_all())
REFERENCES = {
    "pax.tar": by_webdataset,
    "gnu.tar": by_webdataset,
    "packed.tar.gz": by_webdataset,
    "stream.arrow": READ_STREAM,
    "legacy.arrow": READ_STREAM,
    "plain.feather": READ_FILE,
    "packed.feather": READ_FILE,
    "table.parquet": by_pyarrow(_row_groups),
    "old.h5": by_h5py,
    "new.h5": by_h5py,
    "array.npy": by_numpy,
    "arrays.npz": by_npz,
    "lines.jsonl": by_json_lines,
    "lines.jsonl.zst": by_json_lines,
    "array.json": by_json,
    "table.csv": by_csv,
}


def _comparable(row):
    """Text, in which NaN equals NaN. Arrays compare by their bytes."""
    return repr({key: _exact(value) for key, value in row.items()})


def _exact(value):
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return value.dtype.name, value.shape, np.asarray(value, value.dtype.newbyteorder("=")).tobytes()
    return value


def difference(path):
    """None unless both read the file. Else how their rows differ, which is empty where they agree."""
    try:
        data = dx.open(path)
        ours = list(islice(data, MOST_ROWS))
        count = min(len(dx.open(path)), MOST_ROWS)
    except dx.DsexploreError:
        return None
    try:
        theirs = REFERENCES[path.name](path, data)[:MOST_ROWS]
    except Exception:
        return None
    if not count == len(ours) == len(theirs):
        return f"a length of {count} and {len(ours)} rows, against {len(theirs)}"
    for number, (our, their) in enumerate(zip(map(_comparable, ours), map(_comparable, theirs), strict=True)):
        if our != their:
            return f"row {number} is {our[:300]}, against {their[:300]}"
    return ""


def is_found_damaged(path):
    """By the part of a deep check that needs no child process."""
    file = File.at(str(path))
    try:
        detect(file)(file, ReadOptions()).verify(Structure(), deep=True)
    except dx.DamagedFileError:
        return True
    return False


def fuzz(name, seeds):
    """The differences by seed, for the cases that both have read."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        path = Path(folder, name)
        SAMPLES[name](path)
        assert difference(path) == "", f"{name} differs before any damage: {difference(path)}"
        content = path.read_bytes()
        found = {}
        for seed in seeds:
            path.write_bytes(case(name, content, seed))
            text = difference(path)
            if text == "" or (text and not is_found_damaged(path)):
                found[seed] = text
    return found


def main():
    seeds, names = arguments(1000, REFERENCES)
    status = 0
    for name in names:
        compared = fuzz(name, seeds)
        different = {seed: text for seed, text in compared.items() if text}
        print(f"{name}: {len(different)} differ, of {len(compared)} that both read", flush=True)
        for seed, text in islice(different.items(), 5):
            print(f"  seed {seed}: {text}", flush=True)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
