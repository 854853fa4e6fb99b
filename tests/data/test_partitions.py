"""Hive partitions are columns, with the values and types of pyarrow."""

import random

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import dsexplore as dx
from tests.data.layouts import of_ours, seeds, write
from tests.support import slow, stack

VALUES = [[1, 10, 2], [-1, None, 7], ["007", "8"], ["a b", "c/d", "é=%"], [0.5, 1.0], [True, False], [1, 2**40]]


@slow
@stack
@pytest.mark.parametrize("seed", seeds(20))
def test_random_partitions(tmp_path, seed):
    chance = random.Random(seed)
    keys = chance.sample(["label", "year", "the key"], chance.randint(1, 2))
    table = pa.table({"n": range(12)} | {key: (chance.choice(VALUES) * 6)[:12] for key in keys})
    kind = chance.choice(["parquet", "arrow", "csv"])
    root = tmp_path / "run=1" / "rows"
    ds.write_dataset(table, root, format=kind, partitioning=keys, partitioning_flavor="hive")
    write(root, {"_SUCCESS": "", f"_temporary/0/part.{kind}": "half"})
    theirs = ds.dataset(root, format=kind, partitioning="hive").to_table()
    for source in (root, f"file://{root}", root / "[!_]*" / "**" / f"*.{kind}"):
        data = dx.open(source)
        assert repr(list(data)) == repr(theirs.to_pylist()) and data[-1] == theirs.to_pylist()[-1]
        assert data.columns == list(data.head().columns) == theirs.column_names
    assert [data.summary().loc[key, "type"] for key in keys] == [str(theirs.schema.field(key).type) for key in keys]


def test_what_pandas_writes(tmp_path):
    frame = pd.DataFrame({"x": [0.5, 1.5, 2.5], "label": ["bullet_train", "cat", "test_tube"]})
    frame.to_parquet(tmp_path, partition_cols=["label"])
    ours, said = of_ours(tmp_path)
    assert ours == {"train": pq.read_table(tmp_path).to_pylist()} and "`datasets` leaves out label=cat" in said
    one = next(tmp_path.glob("label=cat/*"))
    assert list(dx.open(one)) == list(dx.open(one.parent)) == pq.read_table(one.parent).to_pylist()
    assert list(dx.open(one.parent / "*")) == [{"x": 1.5, "label": "cat"}]


def test_partitions_inside_splits_and_a_check_of_them(tmp_path):
    for split, labels in {"train": [1, 2], "test": ["x", "y"]}.items():
        pd.DataFrame({"x": [0.5, 1.5], "label": labels}).to_parquet(tmp_path / split, partition_cols=["label"])
    theirs = pq.read_table(tmp_path).to_pylist()
    assert of_ours(tmp_path) == ({"train": theirs[2:], "test": theirs[:2]}, "")
    assert {each.code for each in dx.check(tmp_path, deep=True).findings} == {"split-overlap"}  # x is the same in both
