"""What a tuning takes from a profile: it is what the loop had, or it is asked for."""

import _thread
import itertools
import signal
import threading

import h5py
import numpy as np
import pytest
from torch.utils import data

import dsexplore as dx
from dsexplore.hdf5.profiling import trace
from dsexplore.hdf5.tuning.pattern import pattern_of
from tests.hdf5.h5rows import Rows, exported
from tests.support import linux_only, slow, stack

ROWS = 2010
ORDER = np.random.default_rng(0).permutation(ROWS)
IN_ORDER = np.arange(ROWS)


def write(path, rows=ROWS, start=0):
    numbers = np.arange(start, start + rows)
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=numbers[:, None] + np.arange(6) / 8, chunks=(32, 6))
        file["y"] = numbers
        file["cube"] = np.arange(rows * 12).reshape(rows, 3, 4)
        file["table"] = np.rec.fromarrays([numbers, numbers / 2, -numbers], names="a,b,c")
        file["text"] = [f"café {number}" for number in numbers]
        file["mean"] = np.zeros(6)
    return str(path)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("h5") / "a.h5")


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return write(tmp_path_factory.mktemp("h5") / "b.h5", start=ROWS)


def cut(order, size=64):
    return [order[at : at + size] for at in range(0, len(order), size)]


def shuffled(rows, seed=0):
    return np.random.default_rng(seed).permutation(rows)


def by_mask(file, rows):
    mask = np.isin(IN_ORDER, rows)
    return file["x"][mask], file["y"][mask]


def by_list(file, rows):
    return file["x"][np.sort(rows)], file["y"][np.sort(rows)]


def by_slice(file, rows):
    return (file["x"][rows[0] : rows[-1] + 1],)


def sorted_rows(file, rows):
    x = file["x"]
    return (np.stack([x[row] for row in sorted(rows)]),)


def rows_of_each(file, rows):
    return [file["x"][row] for row in rows], [file["y"][row] for row in rows]


def pairs(file, rows):
    return [(file["x"][row], file["y"][row]) for row in rows]


def rows_and_a_list(file, rows):
    return [file["x"][row] for row in rows], file["y"][np.sort(rows)]


def profile_of(path, batches, read=by_list):
    with h5py.File(path) as file, dx.profile_h5() as profile:
        file["mean"][:]
        for rows in batches:
            read(file, rows)
    return profile


def facts(pattern):
    return pattern.batch_size, pattern.shuffle, pattern.run_rows, pattern.rows


RUNS = shuffled(np.arange(2000).reshape(-1, 16)).ravel()
LOOPS = {
    "masks": (cut(ORDER), by_mask, (64, "full", 1, "all")),
    "masks in order": (cut(IN_ORDER), by_mask, (64, "none", None, "all")),
    "sorted single rows": (cut(ORDER), sorted_rows, (64, "full", 1, "all")),
    "two epochs of them": (cut(ORDER) + cut(shuffled(ROWS, 1)), sorted_rows, (64, "full", 1, "all")),
    "part of sorted single rows": (cut(ORDER)[:4], sorted_rows, (64, "full", 1, None)),
    "rows of each array in turn": (cut(ORDER)[:4], rows_of_each, (64, "full", 1, None)),
    "rows of each in order": (cut(IN_ORDER)[:4], rows_of_each, (64, "none", None, None)),
    "rows and a list": (cut(ORDER)[:4], rows_and_a_list, (64, "full", 1, None)),
    "part of an epoch": (cut(ORDER)[:5], by_list, (64, "full", 1, None)),
    "part of an epoch in order": (cut(IN_ORDER)[:5], by_mask, (64, "none", None, None)),
    "a short loop, again and again": (cut(IN_ORDER)[:2] * 3, by_mask, (64, "none", None, None)),
    "the tail held out": (cut(shuffled(1024)), by_mask, (64, "full", 1, range(1024))),
    "the head held out, in order": (cut(IN_ORDER[500:]), by_slice, (64, "none", None, range(500, ROWS))),
    "a random split": (cut(ORDER[:1500]), by_list, (64, "full", 1, None)),
    "a random split, in order": (cut(np.sort(ORDER[:1500])), by_list, (64, "none", None, None)),
    "two epochs": (cut(ORDER) + cut(shuffled(ROWS, 1)), by_list, (64, "full", 1, "all")),
    "shuffled slices": ([cut(IN_ORDER)[at] for at in shuffled(32)], by_slice, (64, "block", 64, "all")),
    "some shuffled slices": ([cut(IN_ORDER)[at] for at in (7, 3, 9, 1)], by_slice, (64, "block", 64, None)),
    "shuffled runs": (cut(RUNS)[:9], by_list, (64, "block", 16, None)),
}


@pytest.mark.parametrize("name", LOOPS)
def test_batch_size_order_and_rows(path, name):
    batches, read, expected = LOOPS[name]
    pattern = pattern_of(profile_of(path, batches, read))
    assert facts(pattern) == expected
    assert not pattern.drop_last


WINDOWS = np.concatenate([shuffled(rows) for rows in cut(IN_ORDER, 300)])
DOUBTS = {
    "single rows": (cut(ORDER)[:4], pairs, "batch_size="),
    "single rows in order": (cut(IN_ORDER)[:4], sorted_rows, "batch_size="),
    "uneven batches": (np.split(ORDER, [10, 50, 70, 200]), by_list, "batch_size="),
    "draws": ([shuffled(ROWS, seed)[:64] for seed in range(9)], by_list, "draws with replacement"),
    "overlapping windows": ([IN_ORDER[at : at + 64] for at in range(0, 200, 8)], by_slice, "overlapping windows"),
    "a shuffle buffer": (cut(WINDOWS), by_list, "evenly shuffled"),
    "backwards": (cut(IN_ORDER[:1984], 16)[::-1], by_slice, "evenly shuffled"),
    "one batch": (cut(ORDER)[:1], by_list, "too few"),
}


@pytest.mark.parametrize("name", DOUBTS)
def test_what_does_not_show_is_asked_for(path, name):
    batches, read, message = DOUBTS[name]
    profile = profile_of(path, batches, read)
    with pytest.raises(dx.OptionError, match=message):
        dx.tune(profile)
    pattern = pattern_of(profile, batch_size=50, shuffle="full")
    assert facts(pattern)[:3] == (50, "full", 1)


@slow
@pytest.mark.parametrize("seed", range(12))
def test_a_true_shuffle_is_never_doubted(path, seed):
    size, count = np.random.default_rng(seed).integers([2, 3], [300, 40])
    pattern = pattern_of(profile_of(path, cut(shuffled(ROWS, seed), size)[:count]))
    assert facts(pattern)[:3] == (size, "full", 1)


@pytest.mark.parametrize("read", [by_list, sorted_rows])
def test_a_dropped_last_batch_stays_dropped(path, read):
    epochs = [rows for seed in range(3) for rows in cut(shuffled(ROWS, seed))[:-1]]
    batches = list(exported(pattern_of(profile_of(path, epochs, read)))())
    assert [len(batch[0]) for batch in batches] == [64] * (ROWS // 64)


@pytest.mark.parametrize("train", [shuffled(1536), ORDER[:1500]], ids=["the tail", "a random split"])
@pytest.mark.parametrize("calls", [1, 2], ids=["one loop", "one function"])
def test_validation_rows_are_not_taken_for_training_rows(path, train, calls):
    def run(rows):
        for batch in cut(rows):
            by_list(file, batch)

    validation = np.setdiff1d(IN_ORDER, train)
    with h5py.File(path) as file, dx.profile_h5() as profile:
        if calls == 1:
            for rows in (train, validation):
                run(rows)
        else:
            run(train)
            run(validation)
    read_batches = exported(pattern_of(profile, batch_size=64, shuffle="full"))
    with pytest.raises(TypeError, match="required keyword-only argument: 'rows'"):
        read_batches()
    assert sorted(np.concatenate([y for _, y in read_batches(rows=train)])) == sorted(train)


VIEWS = {
    "inputs and target": lambda file, rows: (file["x"][rows, :-1], file["x"][rows, -1]),
    "an ellipsis": lambda file, rows: (file["cube"][rows, ..., ::2], file["y"][rows]),
    "a list of columns": lambda file, rows: (file["cube"][rows, 1, [0, 3]], file["x"][rows, np.arange(6) > 3]),
    "astype": lambda file, rows: (file["x"].astype("f4")[rows, 2:], file["y"].astype("i1")[rows]),
    "fields": lambda file, rows: (file["table"].fields("b")[rows], file["table"].fields(["c", "a"])[rows]),
    "names": lambda file, rows: (file["table"][rows, "b"], file["table"]["a", "c", rows]),
    "asstr": lambda file, rows: (file["text"].asstr()[rows], file["text"].asstr("ascii", "replace")[rows]),
    "bytes": lambda file, rows: (file["text"][rows],),
}


@slow
@pytest.mark.parametrize("name", [*VIEWS, "read_direct"])
@pytest.mark.parametrize("reader", ["select", "slabs", "sweeps", "mapped"])
def test_columns_and_conversions_are_kept(path, name, reader):
    def read(file, rows):
        if name in VIEWS:
            return VIEWS[name](file, slice(rows[0], rows[-1] + 1))
        file["x"].read_direct(target := np.empty((len(rows), 2), "f4"), np.s_[rows[0] : rows[-1] + 1, 1:3])
        return (target,)

    batches = cut(IN_ORDER, 400)
    found = list(exported(pattern_of(profile_of(path, batches, read)), reader)())
    with h5py.File(path) as file:
        expected = [read(file, rows) for rows in batches]
    assert [[(each.dtype, each.tolist()) for each in batch] for batch in found] == [
        [(each.dtype, each.tolist()) for each in batch] for batch in expected
    ]


STRAYS = {
    "random crops": (lambda file, rows: file["x"][np.sort(rows), rows[0] % 4 :], "other columns"),
    "the next row": (lambda file, rows: (file["x"][np.sort(rows)], file["y"][np.sort(rows) - 1]), "other rows"),
    "a column a sample": (
        lambda file, rows: (file["y"][np.sort(rows)], file["cube"][:, rows[0] % 3, rows[0] % 4]),
        "other rows",
    ),
}


@pytest.mark.parametrize("name", STRAYS)
def test_reads_that_cannot_be_kept_are_refused(path, name):
    read, message = STRAYS[name]
    with pytest.raises(dx.OptionError, match=rf"{message}.*in a DataLoader and pass that to dx\.tune"):
        dx.tune(profile_of(path, cut(ORDER[ORDER > 0]), read))


def test_files_in_step_are_all_kept(path, other):
    with h5py.File(path) as first, h5py.File(other) as second, dx.profile_h5() as profile:
        for rows in cut(ORDER):
            [file["x"][np.sort(rows), :-1] for file in (first, second)]
    read_batches = exported(pattern_of(profile))
    batches = list(read_batches())
    assert all(a.shape[1] == 5 and (b == a + ROWS).all() for a, b in batches)
    assert sum(len(a) for a, _ in batches) == ROWS
    with pytest.raises(ValueError, match="2 files"):
        next(read_batches(path))


@pytest.mark.parametrize("order", [ORDER, IN_ORDER], ids=["shuffled", "in order"])
def test_files_in_turn_are_all_kept(path, other, order):
    with dx.profile_h5() as profile:
        for name in (path, other) * 2:
            with h5py.File(name) as file:
                for rows in cut(order):
                    file["x"][np.sort(rows), :-1]
    values = np.concatenate([x for (x,) in exported(pattern_of(profile))()])
    assert values.shape == (2 * ROWS, 5)
    assert sorted(values[:ROWS, 0]) + sorted(values[ROWS:, 0]) == list(range(2 * ROWS))


def test_files_that_may_be_held_out_are_asked_for(path, other):
    with h5py.File(path) as train, h5py.File(other) as test, dx.profile_h5() as profile:
        for rows in cut(ORDER):
            by_list(train, rows)
        for rows in cut(IN_ORDER):
            by_list(test, rows)
    pattern = pattern_of(profile)
    assert pattern.required == ["path"]
    with pytest.raises(TypeError, match="path"):
        exported(pattern)()


def test_files_that_are_mixed_stay_mixed(path, other):
    both = data.ConcatDataset([Rows(path, ROWS), Rows(other, ROWS)])
    with dx.profile_h5() as profile:
        list(zip(range(4), data.DataLoader(both, 32, shuffle=True), strict=False))
    batches = [y for _, y in exported(pattern_of(profile))()]
    assert sorted(np.concatenate(batches)) == list(range(2 * ROWS))
    assert len(batches[0]) == 32 and batches[0].min() < ROWS <= batches[0].max()


class Clips(Rows):
    def __getitem__(self, index):
        return [Rows.__getitem__(self, 4 * index + step) for step in range(4)]


class Stream(data.IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return (self.rows[index] for index in range(len(self.rows)))


def of_loader(loader, batches=6):
    with dx.profile_h5() as profile:
        next(iter(loader))
        list(zip(range(batches), loader, strict=False))
    return pattern_of(profile)


@stack
@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=[linux_only, slow])])
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_loader_tells_its_batches_and_its_rows(path, shuffle, workers):
    pattern = of_loader(data.DataLoader(Rows(path, ROWS), 48, shuffle=shuffle, num_workers=workers, drop_last=True))
    assert facts(pattern) == ((48, "full", 1, "all") if shuffle else (48, "none", None, "all"))
    assert pattern.drop_last
    assert [read.key for read in pattern.reads] == ["/x", "/y"]


def test_loaders_over_part_of_the_rows(path):
    rows = Rows(path, ROWS)
    assert of_loader(data.DataLoader(data.Subset(rows, ORDER[:1500]), 48, shuffle=True)).rows is None
    assert of_loader(data.DataLoader(rows, 48, sampler=data.SubsetRandomSampler(ORDER[:1500]))).rows is None
    assert of_loader(data.DataLoader(data.Subset(rows, range(96)), 48)).rows == range(96)


@stack
def test_loaders_that_no_reader_imitates(path):
    rows = Rows(path, ROWS)
    weighted = data.WeightedRandomSampler(np.arange(ROWS), ROWS)
    for loader, message in [
        (data.DataLoader(rows, 8, sampler=weighted), "WeightedRandomSampler"),
        (data.DataLoader(Clips(path, 500), 8), "32 rows for a batch of 8"),
        (data.DataLoader(Stream(rows), 8), "may shuffle"),
    ]:
        with pytest.raises(dx.OptionError, match=message):
            of_loader(loader)


@pytest.fixture
def interruptible():
    """A process that a shell starts in the background ignores interrupts."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)


@slow
def test_an_interrupt_at_any_moment_leaves_a_true_pattern(path, interruptible):
    for attempt in range(10):
        with h5py.File(path) as file, dx.profile_h5() as profile:
            x = file["x"]
            y = file["y"]
            for count, row in enumerate(itertools.cycle(ORDER.tolist())):
                x[row], y[row]
                if count == 400:
                    threading.Timer(attempt / 1000, _thread.interrupt_main).start()
        pattern = pattern_of(profile, batch_size=8)
        assert (len(pattern.reads), pattern.shuffle) == (2, "full")


@slow
def test_a_trace_that_is_cut_claims_no_more_than_it_has(path, monkeypatch):
    monkeypatch.setattr(trace, "STREAM_READS", 300)
    pattern = pattern_of(profile_of(path, cut(ORDER), rows_and_a_list))
    assert facts(pattern) == (64, "full", 1, None)
    assert len(pattern.reads) == 2
