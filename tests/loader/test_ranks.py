"""Checks with `world_size`: each fault beside a healthy twin, and the printed edits applied."""

import itertools
import re

import datasets
import pytest
import torch
import webdataset as wds
from datasets.distributed import split_dataset_by_node
from torch.utils import data

import dsexplore as dx
from dsexplore.loader.faults.cuts import looks_cut
from tests.integrity.test_check_webdataset import write_shards
from tests.loader import faulty
from tests.support import codes, finding, linux_only, slow

pytestmark = [linux_only, slow]
ROWS = list(range(40))


def check(loader):
    return dx.check(loader, world_size=2, seconds=240)  # each epoch is short, so no check waits for them


def faults(report):
    return [each.code for each in report.findings if each.severity != "info"]


def edit_of(report):
    return re.search("`(.*)`", finding(report, "unequal-ranks").fix)[1]


def test_rows_that_no_sampler_splits(monkeypatch):
    train_dl = data.DataLoader(ROWS, 4, shuffle=True)
    monkeypatch.setattr("__main__.train_dl", train_dl, raising=False)
    report = check(train_dl)
    assert codes(report) == ["no-rank-split"] and "all 40 rows" in report.findings[0].message
    assert report.findings[0].severity == "warning" and "a dataset of its own" in report.findings[0].message
    assert report.steps[-1].code == "dx.check(train_dl, world_size=2, seconds=240)"
    report = check(data.DataLoader(ROWS, 4, sampler=data.DistributedSampler(ROWS, 2, 0)))
    assert codes(report) == [] and "the ranks" not in report.coverage
    report = dx.check(train_dl, seconds=240)
    assert codes(report) == [] and "world_size=" in report.coverage.partition("Not checked")[2]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"sampler": data.SubsetRandomSampler(ROWS), "batch_size": 3, "drop_last": True}, ["no-rank-split"]),
        ({"batch_sampler": [ROWS[:20], ROWS[20:]]}, ["no-rank-split"]),
        ({"sampler": faulty.ByRank(40)}, []),
        ({"sampler": faulty.ByRank(39)}, ["unequal-ranks"]),
    ],
)
def test_other_samplers_are_run_as_each_rank(options, expected):
    assert faults(check(data.DataLoader(ROWS, **options))) == expected


@pytest.mark.parametrize(
    ("loader", "words"),
    [
        (data.DataLoader(ROWS, sampler=data.DistributedSampler(ROWS, 1, 0)), "its sampler was made for 1 rank"),
        (data.DataLoader(data.Subset(ROWS, range(0, 40, 2))), "its Subset"),
    ],
)
def test_what_was_made_for_one_rank_is_not_judged(loader, words):
    report = check(loader)
    assert codes(report) == [] and f"the ranks, as {words}" in report.coverage


class OwnShare(data.Dataset):
    def __init__(self, rank):
        self.rank = rank


@pytest.mark.parametrize("world_size", [2, 3, 8])
def test_the_signs_of_a_cut_for_one_rank(world_size, tmp_path):
    def rows():
        return ({"n": n, "text": "word " * (n % 7)} for n in range(2001))

    held = datasets.Dataset.from_list(list(rows()))
    built = datasets.Dataset.from_generator(rows, cache_dir=str(tmp_path))
    for rank in (0, world_size - 1):
        cuts = [OwnShare(rank), data.Subset(held, torch.randperm(2001)[rank::world_size])]
        for table in (held, built, built.shuffle(seed=0)):
            cuts += [split_dataset_by_node(table, rank, world_size), table.shard(world_size, rank, contiguous=False)]
        assert [cut for cut in cuts if not looks_cut(cut, world_size)] == []
    others = [ROWS, held, built, built.train_test_split(0.2)["train"], *data.random_split(ROWS, [0.8, 0.2])]
    others += [held.select(range(1500)), held.remove_columns("text")]
    assert [other for other in others if looks_cut(other, world_size)] == []


def stream(lengths):
    def rows(shards):
        return ({"x": 100 * shard + row} for shard in shards for row in range(lengths[shard]))

    return datasets.IterableDataset.from_generator(rows, gen_kwargs={"shards": list(range(len(lengths)))})


def test_streams_that_nothing_splits(tmp_path):
    report = check(data.DataLoader(stream([8, 8]), 4))
    assert faults(report) == ["no-rank-split"] and "split_dataset_by_node" in finding(report, "no-rank-split").fix
    shuffled = wds.WebDataset(write_shards(tmp_path, [16, 16]), shardshuffle=9, nodesplitter=None).shuffle(20)
    assert faults(check(shuffled)) == ["no-rank-split"]


def test_examples_that_are_dealt_out_need_no_shard_a_rank():
    dealt = split_dataset_by_node(stream([8]), 0, 2)
    assert len(list(dealt)) == 4 and faults(check(data.DataLoader(dealt, 2))) == []


def test_a_worker_that_only_idles_is_a_warning(tmp_path):
    dataset = wds.WebDataset(write_shards(tmp_path, [8]), shardshuffle=9, empty_check=False).shuffle(8).decode()
    loader = data.DataLoader(dataset, 2, num_workers=2)
    report = dx.check(loader, seconds=240)
    assert len(list(loader)) == 4 and report.ok and faults(report) == ["too-few-shards"]
    assert "a whole epoch of 4 batches" in report.coverage


@pytest.mark.parametrize(("lengths", "workers", "batches"), [([12, 4, 6, 2], 2, 10), ([9], 0, 3)])
def test_the_edit_evens_the_ranks_of_a_datasets_stream(lengths, workers, batches):
    def loader(rows):
        return data.DataLoader(rows, 2, num_workers=workers, multiprocessing_context="fork" if workers else None)

    cells = [{"stream": split_dataset_by_node(stream(lengths), rank, 2)} for rank in (0, 1)]
    report = check(loader(cells[0]["stream"]))
    assert "too-few-shards" not in codes(report)
    try:
        cells[0]["stream"].repeat(None)
    except NotImplementedError:  # in the oldest `datasets`
        shortest = min(len(list(loader(cell["stream"]))) for cell in cells)
        assert edit_of(report) == f"itertools.islice(loader, {shortest})"
        return
    for cell in cells:
        exec(edit_of(report), cell)
        assert len(list(loader(cell["stream"]))) == batches


def test_the_edit_evens_the_ranks_of_a_webdataset(tmp_path, monkeypatch):
    shards = write_shards(tmp_path, [12, 4, 12, 4])
    cell = {"dataset": wds.WebDataset(shards, shardshuffle=9, nodesplitter=wds.split_by_node).shuffle(9).decode()}
    exec(edit_of(check(data.DataLoader(cell["dataset"], 2, num_workers=2))), cell)
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        assert len(list(data.DataLoader(cell["dataset"], 2, num_workers=2, multiprocessing_context="fork"))) == 12


def test_the_edit_evens_the_ranks_of_any_other_loader(monkeypatch):
    loader = data.DataLoader(ROWS, sampler=faulty.ByRank(39))
    edit = edit_of(check(loader))
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    for rank in (0, 1):
        monkeypatch.setattr(torch.distributed, "get_rank", lambda rank=rank: rank)
        assert len(list(eval(edit, {"itertools": itertools, "loader": loader}))) == 19
