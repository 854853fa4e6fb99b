"""The code of a view, run on the libraries' own objects."""

import datasets
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import webdataset

import dsexplore as dx
from tests.data.layouts import fill
from tests.support import stack, write_tar


def selector(view):
    code = view.to_code()
    assert "dsexplore" not in code
    names = {}
    exec(code, names)
    assert names["ROW_NUMBERS"] == view.row_numbers.tolist()
    return names["select_rows"]


@stack
@pytest.mark.parametrize("rows", [200, 9000])
def test_tables(tmp_path, rows):
    frame = pd.DataFrame({"n": np.random.default_rng(0).permutation(rows)})
    frame.to_parquet(path := tmp_path / "a.parquet")
    filtered = dx.open(path).where("n % 3 = 0 -- a comment\nand true")
    select = selector(filtered.sort("n"))
    expected = list(range(0, rows, 3))
    dataset = datasets.Dataset.from_pandas(frame)
    assert select(frame)["n"].tolist() == select(pq.read_table(path))["n"].to_pylist() == expected
    assert list(select(dataset)["n"]) == select(frame["n"].to_numpy()).tolist() == expected
    assert list(selector(filtered)(dataset.to_iterable_dataset())) == list(filtered)
    with pytest.raises(ValueError, match="cannot be sorted"):
        select(dataset.to_iterable_dataset())
    with pytest.raises(ValueError, match="but this has 5"):
        select(frame[:5])


@stack
def test_shards_that_repeat_their_keys_and_names(tmp_path):
    paths = []
    for shard, folder in enumerate("ab"):
        (tmp_path / folder).mkdir()
        members = [(f"{at}.cls", b"%d" % (5 * shard + at)) for at in range(5)]
        paths.append(str(write_tar(tmp_path / folder / "0.tar", members)))
    select = selector(dx.open(paths).where("cls in (1, 7, 8)"))
    for urls in (paths, [f"pipe:cat {path}" for path in paths]):
        dataset = webdataset.WebDataset(urls, shardshuffle=False).decode().to_tuple("cls")
        assert list(select(dataset)) == [(1,), (7,), (8,)] and len(list(dataset)) == 10


@stack
def test_a_folder_in_the_order_of_torchvision(tmp_path):
    torchvision = pytest.importorskip("torchvision")
    fill(tmp_path, ["a/1.jpg", "a/2.jpg", "a-b/1.jpg", "b/1.jpg"])
    with pytest.warns(UserWarning):
        view = dx.open(tmp_path).search("1.jpg").sort("label", descending=True)
    dataset = torchvision.datasets.ImageFolder(tmp_path)
    assert [dataset.classes[label] for _, label in selector(view)(dataset)] == ["b", "a-b", "a"]
