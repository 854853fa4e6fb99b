"""Rows come in the order of `datasets`, unless the user has typed another."""

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dsexplore as dx
from tests.data.layouts import fill
from tests.support import slow, stack


@pytest.fixture
def shards(tmp_path):
    for name in [*(f"shard-{number}" for number in range(1, 11)), "a/z", "a/more/b", "a-b/c", "Z"]:
        path = tmp_path / "rows" / f"{name}.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"name": [name]}), path)
    return tmp_path / "rows"


@slow
@stack
@pytest.mark.parametrize("protocol", ["", "file://"])
@pytest.mark.parametrize("pattern", ["", "/**/*.parquet"])
def test_folders_and_globs_have_the_order_of_datasets(shards, tmp_path, protocol, pattern):
    theirs = datasets.load_dataset(str(shards), split="train", cache_dir=str(tmp_path / "cache"))
    assert list(dx.open(f"{protocol}{shards}{pattern}")) == theirs.to_list()


@pytest.mark.parametrize("protocol", ["", "file://"])
def test_braces_and_lists_keep_their_order(shards, protocol):
    stem = f"{protocol}{shards}/shard-"
    for source in (stem + "{2,10,1}.parquet", [f"{stem}{number}.parquet" for number in (2, 10, 1)]):
        assert [row["name"] for row in dx.open(source)] == ["shard-2", "shard-10", "shard-1"]


@slow
@stack
def test_pictures_have_the_order_of_datasets(tmp_path):
    root = fill(tmp_path / "pets", ["cat/z.jpg", "cat/10.jpg", "cat/2.jpg", "cat/more/1.jpg", "cat-wild/1.jpg"])
    theirs = datasets.load_dataset("imagefolder", data_dir=str(root), split="train", cache_dir=str(tmp_path / "cache"))
    stored = theirs.cast_column("image", datasets.Image(decode=False))
    assert [row["image"] for row in dx.open(root)] == [row["image"] for row in stored]
