"""A failure is blamed on the smallest change that removes it, and `fix_loader` has the changes that worked."""

import collections
import copy
import random

import numpy as np
import pytest
import torch
import webdataset as wds
from torch.utils import data
from torch.utils.data import DataLoader

import dsexplore as dx
from dsexplore.loader.faults import fixes, spoilers
from dsexplore.loader.faults.narrowing import fresh
from dsexplore.loader.faults.oddities import described, non_finite, set_apart
from tests.integrity.test_check_webdataset import write_shards
from tests.loader import faulty, spoiled
from tests.loader.spoiled import Rows, Stream
from tests.support import codes, finding, linux_only, run_python, slow, stack

pytestmark = linux_only
FORK = {"num_workers": 2, "multiprocessing_context": "fork"}


def check(loader, **options):
    return dx.check(loader, seconds=280, **options)  # each epoch is short, so no check waits for them


def fix_of(report):
    cell = {"__name__": "__main__"}
    exec(report.to_code(), cell)
    return cell["fix_loader"]


def collates(collate):
    def works(samples):
        try:
            collate(fresh(samples))
        except Exception:
            return False
        return True

    return works


ONES = [torch.ones(length) for length in range(3, 9)]


@pytest.mark.parametrize(
    ("collate", "images", "blame", "places"),
    [
        (data.default_collate, [ONES[1], None, ONES[1]], "rows", (1,)),
        (data.default_collate, [[1, 2, 3], [1, 2], [1, 2]], "rows", (0,)),
        (data.default_collate, ONES, "many", ()),
        (data.default_collate, [object(), object()], "all", ()),
        (faulty.pad, [torch.ones(4, 2), *ONES, None], "rows", (0, 7)),
    ],
)
def test_the_spoilers_of_a_first_batch(collate, images, blame, places):
    found = spoilers.among_strangers([{"image": image} for image in images], [], collates(collate))
    assert (found.blame, found.places) == (blame, places)


def test_a_collator_that_pops_from_encodings_leaves_them_for_another_try():
    healthy = [collections.UserDict(label=1) for _ in range(4)]
    found = spoilers.among_healthy([*healthy[1:], {"label": None}], healthy, collates(spoiled.popping))
    assert (found.blame, found.places) == ("rows", (3,))


def test_a_sampler_of_a_set_length_is_not_replaced_to_split_it():
    rows = range(99)
    assert fixes.splitting(DataLoader(rows, 4, shuffle=True), has_one_order=False)
    assert not fixes.splitting(DataLoader(rows, 4, sampler=data.RandomSampler(rows, num_samples=8)), False)


def test_one_spoiler_among_a_thousand_takes_few_tries():
    tries = []

    def works(samples):
        tries.append(len(samples))
        return 777 not in samples

    assert spoilers.among_healthy(list(range(1024)), [0] * 1024, works).places == (777,)
    assert set(tries) == {1024} and len(tries) < 25


@pytest.mark.parametrize(
    ("own", "words"),
    [
        (None, "sample['x'] has None, where most have shape (2,)"),
        (torch.ones(5, 2), "has shape (5, 2), where most have shape (any,)"),
        (torch.ones(0), "is empty"),
        (torch.zeros(3), "is 0 throughout"),
        (torch.arange(3.0).double(), "is float64, where the others are float32"),
        (torch.tensor([0.0, 99]), "reaches 99, where 3 others lie between 0 and 3"),
        (torch.linspace(0, 1, 50), "has shape (50,), and so is larger"),
    ],
)
def test_what_sets_a_sample_apart(own, words):
    others = [described({"x": torch.arange(float(length))}) for length in (2, 3, 4)]
    assert words in set_apart(described({"x": own}), others).text


def test_a_zero_comes_before_a_larger_value():
    others = [described(np.array([1.0, high])) for high in (2, 3, 4)]
    assert set_apart(described(np.array([0.0, 26])), others).text.startswith("sample goes down to 0, where 3 others")


def test_values_that_are_not_finite_at_any_depth():
    batch = {"a": [[1.0], [np.nan]], "b": (torch.tensor([np.inf]).bfloat16(), "nan"), "mask": np.array([-np.inf])}
    assert non_finite(batch) == {("a",): "NaN", ("b", 0): "infinity"}


@slow
@stack
def test_stereo_clips_among_mono_ones_of_varied_length():
    loader = DataLoader(spoiled.Clips(), 16, shuffle=True, collate_fn=spoiled.padded, num_workers=2)
    report = check(loader)
    (found,) = report.findings
    assert (found.code, found.rows, found.row) == ("collate-error", spoiled.STEREO, 41)
    assert "has shape (52, 2), where most have shape (any,)" in found.message and "pad_sequence" not in found.fix
    use = """
import sys; from torch.utils.data import DataLoader; from tests.loader import spoiled
loader = DataLoader(spoiled.Clips(), 16, shuffle=True, collate_fn=spoiled.padded)
fixed = fix_loader(loader)
rows = [row for _, rows in fixed for row in rows.tolist()]
print(sorted(set(range(400)) - set(rows)), len(rows), len(fixed), rows != sorted(rows), len(loader.sampler))"""
    assert run_python(report.to_code() + use, without_dsexplore=True) == "[41, 207, 388] 397 25 True 400"
    with pytest.raises(ValueError, match="a dataset of 400 rows"):
        fix_of(report)(DataLoader(range(9), 3))


@slow
def test_lengths_that_all_differ_blame_no_row():
    (found,) = check(DataLoader(spoiled.Clips(()), 16, shuffle=True)).findings
    assert found.row is None and "the samples differ" in found.message and "pad_sequence" in found.fix


@slow
def test_a_silent_clip_divided_by_its_peak(tmp_path):
    paths = spoiled.write_sounds(tmp_path)
    loader = DataLoader(spoiled.Sounds(paths), 8, shuffle=True, **FORK)
    report = check(loader)
    (found,) = report.findings
    assert (found.code, found.rows, found.path) == ("non-finite", (spoiled.SILENT,), paths[spoiled.SILENT])
    assert "batch['wave'] has NaN" in found.message and "PeakNormalize (transforms[1])" in found.message
    assert "`wave /= wave.abs().max()`" in found.message and "`wave` is 0 throughout" in found.message
    assert all(batch["wave"].isfinite().all() for batch in fix_of(report)(loader))


@slow
def test_files_that_are_drawn_at_random_are_named_in_place_of_rows(tmp_path):
    paths = spoiled.write_sounds(tmp_path, 20)
    with open(paths[3], "wb") as file:
        file.write(b"no sound")
    report = check(DataLoader(spoiled.Sounds(paths * 20, draws=True), 8))
    assert {(each.code, each.path, each.row) for each in report.findings} == {
        ("sample-error", paths[3], None),
        ("non-finite", paths[spoiled.SILENT], None),
    }
    assert "fix_loader" not in report.to_code()


@slow
def test_a_drawn_file_that_kills_its_worker_is_named(tmp_path):
    paths = spoiled.write_sounds(tmp_path)
    (found,) = check(DataLoader(Rows(spoiled.killed_by_silence, 2000, paths=paths), 50, **FORK)).findings
    assert (found.code, found.row, found.path) == ("sample-error", None, paths[spoiled.SILENT])


@slow
@pytest.mark.parametrize(
    ("make", "workers"), [(spoiled.killed_in_a_worker, 0), (spoiled.only_in_one_worker, 1)], ids=["dies", "locks"]
)
def test_a_failure_that_goes_with_a_setting(make, workers):
    dataset = Rows(make, unpicklable=lambda: None)  # which spares the test a spawn
    loader = DataLoader(dataset, 4, **FORK)
    report = check(loader)
    found = finding(report, "sample-error")
    assert found.row is None and found.fix.startswith(f"Set num_workers={workers}")
    assert torch.cat(list(fix_of(report)(loader))).tolist() == list(range(32)) and loader.num_workers == 2


@slow
def test_a_failure_that_came_by_chance_is_blamed_on_nothing(tmp_path):
    report = check(DataLoader(Rows(spoiled.killed_once, marker=tmp_path / "killed"), 4, **FORK))
    (found,) = report.findings
    assert found.row is None and "num_workers" not in found.fix and "did not come again" in report.coverage


@slow
def test_a_failure_that_goes_with_the_shuffle_keeps_the_shuffle():
    report = check(DataLoader(spoiled.Rising(None), 4, shuffle=True))
    (found,) = report.findings
    assert found.row is None and "with shuffle=False" in found.message and "fix_loader" not in report.to_code()


@slow
@pytest.mark.parametrize(
    ("dataset", "options", "code", "words"),
    [
        (
            Rows(spoiled.parsed_in_place, stored=[{"x": "1"} for _ in range(32)]),
            FORK,
            "depends-on-setting",
            "fails when it is read again",
        ),
        ([{"label": row} for row in range(32)], {"collate_fn": spoiled.popping}, "collate-error", "is read again"),
        (Rows(spoiled.until_the_connection_drops, 64, calls=0), {}, "sample-error", "every sample after a while"),
    ],
    ids=["parsed", "popped", "dropped"],
)
def test_rows_that_have_worked_are_not_blamed(dataset, options, code, words):
    report = check(DataLoader(dataset, 4, **options))
    (found,) = report.findings
    assert (found.code, found.row, found.rows) == (code, None, ()) and words in found.message
    assert "fix_loader" not in report.to_code()


@slow
def test_files_that_are_left_open():
    report = check(DataLoader(Rows(spoiled.left_open, 400, descriptors=[]), 4))
    assert "rose by 4 a batch" in finding(report, "open-files-growth").message


@slow
@stack
def test_a_step_from_a_cell_need_not_reach_spawned_workers():
    cell = """
import torch, dsexplore as dx
class Net(torch.nn.Linear):
    pass
net = Net(2, 1)
def step(batch):
    return net(batch).mean()
loader = torch.utils.data.DataLoader(torch.ones(8, 2), 4, num_workers=1, multiprocessing_context="spawn")
report = dx.check(loader, step=step, seconds=280)
print(len(report.findings), "the step on all 2 batches" in report.coverage)"""
    assert run_python(cell) == "0 True"


@slow
def test_the_row_with_nan_where_the_dataset_reads_whole_batches():
    table = torch.ones(32, 2)
    table[21, 0] = torch.nan
    loader = DataLoader(table, batch_size=None, sampler=data.BatchSampler(range(32), 8, drop_last=False))
    report = check(loader)
    assert finding(report, "non-finite").rows == (21,)
    assert torch.equal(torch.cat(list(fix_of(report)(loader))), torch.ones(32, 2))


@slow
def test_the_transform_that_makes_nan_in_a_stream(tmp_path):
    with wds.TarWriter(str(tmp_path / "a.tar")) as shard:
        for row in range(40):
            shard.write({"__key__": f"clip{row}", "npy": np.arange(9.0) * (row != spoiled.SILENT)})
    clips = wds.WebDataset(str(tmp_path / "a.tar"), shardshuffle=False).decode().map(spoiled.by_its_peak)
    loader = wds.WebLoader(clips.shuffle(30).to_tuple("npy").batched(8), batch_size=None)
    found = finding(check(loader), "non-finite")
    assert len(found.rows) == 1
    assert "by_its_peak" in found.message and "is 0 throughout" in found.message and found.key == "clip17"


def training(model):
    optimizer = torch.optim.Adam(model.parameters())

    def step(batch):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(batch[0]), batch[1]).backward()
        optimizer.step()

    return step, optimizer


@slow
@stack
def test_a_step_that_fails_on_a_label_and_on_the_last_batch():
    labels = torch.arange(41) % 3
    labels[29] = 3
    loader = DataLoader(data.TensorDataset(torch.randn(41, 4), labels), 8, **FORK)
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 3))
    step, optimizer = training(model)
    before = copy.deepcopy(model.state_dict()), torch.get_rng_state(), random.getstate()
    report = check(loader, step=step)
    label, last = report.findings
    assert (label.code, label.rows) == ("step-error", (29,)) and "reaches 3, where" in label.message
    assert last.code == "step-error" and "a batch of 1 sample" in last.message and "drop_last=True" in last.fix
    assert (
        all(torch.equal(value, model.state_dict()[name]) for name, value in before[0].items()) and not optimizer.state
    )
    assert torch.equal(before[1], torch.get_rng_state()) and before[2] == random.getstate()
    assert [step(batch) for batch in fix_of(report)(loader)] == [None] * 5


@slow
def test_a_loss_or_an_accumulated_gradient_that_is_not_finite_spoils_no_later_batch():
    inputs = torch.rand(64, 4) + 1
    inputs[5] = 0
    inputs[50] = -9
    weight = torch.nn.Parameter(torch.ones(4))
    optimizer = torch.optim.SGD([weight], 1e-4)
    taken = []

    def step(batch):
        (batch * weight).sum(1).sqrt().mean().backward()
        taken.append(len(batch))
        if len(taken) % 3 == 0:
            optimizer.step()
            optimizer.zero_grad()

    gradient, loss = check(DataLoader(inputs, 8), step=step).findings
    assert gradient.rows == (5,) and "is 0 throughout" in gradient.message and "gradients have NaN" in gradient.message
    assert loss.rows == (50,) and "Its loss is NaN" in loss.message


@slow
def test_a_healthy_job_with_a_step(tmp_path):
    model = torch.nn.Linear(400, 1)
    sounds = spoiled.Sounds(spoiled.write_sounds(tmp_path, silent=()))
    report = check(
        DataLoader(sounds, 8, shuffle=True, **FORK),
        step=lambda batch: {"loss": model(batch["wave"]).mean(), "recall": torch.nan},
    )
    assert codes(report) == [] and "the step on all 5 batches" in report.coverage and "8 rows read" in report.coverage


@slow
@pytest.mark.parametrize(
    ("dataset", "options", "words"),
    [
        (
            Rows(spoiled.normalised_in_place, stored=np.full((32, 2), 255.0)),
            {},
            "a mean of 1 at first, and then 0.0039",
        ),
        (Rows(spoiled.scaled, scale=1), {"worker_init_fn": spoiled.halve, **FORK}, "of 1 with num_workers=0, and 0.5"),
        (Rows(spoiled.unseeded_noise, calls=0), FORK, ""),
        (spoiled.OneShot(), {}, "has 10 batches, and the second 0"),
        (Stream(103, spoiled.rounded_down), FORK, "102 items with 2 workers, and 103 with one"),
        (Stream(100, spoiled.shuffled_first), FORK, "different items with 2 workers, and 100 with one"),
    ],
    ids=["in place", "workers", "noise", "one shot", "rest", "shuffled first"],
)
def test_what_should_not_depend_on_a_setting(dataset, options, words):
    found = [
        each.message for each in check(DataLoader(dataset, 4, **options)).findings if each.code == "depends-on-setting"
    ]
    assert [words in message for message in found] == ([True] if words else [])


@slow
@pytest.mark.parametrize(
    ("wrap", "buffer", "expected"),
    [
        (spoiled.augmented_text, 10, ["weak-shuffle"]),
        (spoiled.nested_label, 10, ["weak-shuffle"]),
        (spoiled.augmented_text, 400, []),
    ],
)
def test_a_weak_shuffle_where_the_label_is_nested_or_absent(wrap, buffer, expected):
    report = check(DataLoader(Stream(800, spoiled.in_turn, buffer, wrap), 16, **FORK))
    assert codes(report) == expected and "the shuffle, as fewer" not in report.coverage


@slow
def test_the_export_seeds_the_workers_and_splits_the_rows():
    loader = DataLoader(faulty.Masked(), 4, shuffle=True, collate_fn=faulty.Jitter(), **FORK)
    report = check(loader, world_size=2)
    assert {"repeated-randomness", "no-rank-split"} <= set(codes(report))
    fix_loader = fix_of(report)
    fixed = fix_loader(loader, 0, 1)
    values = torch.cat([*fixed, *fixed]).tolist()
    assert len(set(values)) == len(values) == 64
    ranks = [fix_loader(DataLoader(range(32), 4, shuffle=True, **FORK), rank, 2) for rank in (0, 1)]
    first, second = ([torch.cat(list(rank)).tolist() for rank in ranks] for _ in range(2))
    assert sorted(first[0] + first[1]) == sorted(second[0] + second[1]) == list(range(32)) and first != second


@slow
def test_the_export_splits_shards_and_then_evens_the_ranks(tmp_path, monkeypatch):
    dataset = wds.WebDataset(write_shards(tmp_path, [12, 4, 12, 4]), shardshuffle=False)
    loader = wds.WebLoader(dataset.to_tuple("__url__", "__key__").batched(2), batch_size=None)
    report = check(loader, world_size=2)
    assert {"no-rank-split", "unequal-ranks"} <= set(codes(report))
    monkeypatch.setenv("WORLD_SIZE", "2")
    keys = []
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        batches = list(fix_of(report)(loader))
        assert len(batches) == 12
        keys.append({sample for batch in batches for sample in zip(*batch, strict=True)})
    assert len(keys[0] | keys[1]) == len(keys[0]) + len(keys[1]) == 32
