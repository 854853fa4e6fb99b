"""What the rows that a loop read say of its batch size, its kind of order and its epoch. Nothing here is a guess."""

import math
from dataclasses import dataclass

import numpy as np

from dsexplore.hdf5.profiling.loaders import Loader
from dsexplore.hdf5.tuning.loops import Meetings, Traced

LEAST_SORTED_ROWS = 32  # in rising runs of one length, which chance does not give
LEAST_RISING_RUNS = 10  # fewer may come in order by chance
LEAST_SHUFFLED_ROWS = 32  # with no gap among as many, a shuffled epoch was seen to its end
SPREAD_GROUPS = 8
SPREAD_SIGMAS = 5


@dataclass(frozen=True)
class Habit:
    """None is what the reads do not show. `size_doubt` and `order_doubt` then complete "The reads of x …"."""

    batch_size: int | None
    shuffle: str | None
    run_rows: int | None = None
    rows: range | None = None
    drop_last: bool = False
    reshuffles: bool = True
    size_doubt: str = ""
    order_doubt: str = ""


@dataclass(frozen=True)
class _Rows:
    """Rows in the order of their batches. Where those do not show, each read has a number of its own in `batches`."""

    rows: np.ndarray
    batches: np.ndarray
    threads: np.ndarray
    has_batches: bool

    def __getitem__(self, index: np.ndarray) -> "_Rows":
        return _Rows(self.rows[index], self.batches[index], self.threads[index], self.has_batches)


def habit_of(traced: Traced, meetings: Meetings, given_size: int | None) -> Habit:
    """`given_size` is the user's word for the batch size."""
    loader = traced.stream.loader or Loader()
    seen = _in_batches(traced, meetings)
    epoch = _first_epoch(seen)
    size, size_doubt = _batch_size(traced, epoch)
    run_rows = None
    order_doubt = _order_doubt(traced, seen, epoch, size or given_size or 1)
    if not order_doubt:
        run_rows, order_doubt = _order(epoch, loader)
    if order_doubt:
        return Habit(size, None, rows=_rows_of_loader(traced), size_doubt=size_doubt, order_doubt=order_doubt)
    shuffle = _shuffle_of(run_rows)
    rows = _rows_of_loader(traced)
    if rows is None and not (epoch.has_batches and size_doubt):  # uneven batches may be training and then validation
        rows = _rows_seen(traced, epoch, size, shuffle)
    again = seen.rows[len(epoch.rows) :][: len(epoch.rows)]
    reshuffles = len(again) < LEAST_SHUFFLED_ROWS or not np.array_equal(again, epoch.rows[: len(again)])
    is_short = rows is not None and len(epoch.rows) < len(rows) and not traced.stream.loader
    return Habit(size, shuffle, run_rows, rows, loader.drop_last or is_short, reshuffles, size_doubt)


def _shuffle_of(run_rows: int | None) -> str:
    if run_rows is None:
        return "none"
    return "full" if run_rows == 1 else "block"


def _in_batches(traced: Traced, meetings: Meetings) -> _Rows:
    reads = traced.reads
    lengths = reads["length"].to_numpy()
    threads = np.repeat(reads["thread"].to_numpy(), lengths)
    loader = traced.stream.loader
    by_read = _Rows(traced.rows, np.repeat(np.arange(len(reads)), lengths), threads, bool(lengths.max() > 1))
    if loader and reads["fetch"].any() and not loader.is_iterable:
        return _numbered(by_read, np.repeat(reads["fetch"].to_numpy(), lengths))
    # Arrays that take turns show where a batch ends, if they do so after more than one read.
    turns = sum(map(len, meetings.values()))
    if len(meetings) < turns <= 0.75 * len(reads):
        labels = np.zeros(len(threads), int)
        for thread, counts in meetings.items():
            labels[threads == thread] = np.searchsorted(counts, np.arange((threads == thread).sum()), "right")
        by_turn = _numbered(by_read, labels)
        if len(np.unique(_first_epoch(by_turn).batches)) > 1:
            return by_turn
    return by_read if by_read.has_batches else _in_sorted_batches(by_read)


def _in_sorted_batches(seen: _Rows) -> _Rows:
    epoch = _first_epoch(seen)
    size = _sorted_batch_size(epoch)
    if size is None:
        return seen
    count = len(epoch.rows)
    if count < len(seen.rows) and seen.rows[count] > seen.rows[count - 1]:
        count -= count % size  # the next epoch began with rows that this one had dropped
    epochs, places = np.divmod(np.arange(len(seen.rows)), count)
    return _numbered(seen, epochs * count + places // size)


def _numbered(seen: _Rows, labels: np.ndarray) -> _Rows:
    """With a batch for each label of each thread, numbered by its start."""
    _, starts, inverse = np.unique(seen.threads * (labels.max() + 1) + labels, return_index=True, return_inverse=True)
    batches = np.argsort(np.argsort(starts))[inverse]
    return _Rows(seen.rows, batches, seen.threads, True)[np.argsort(batches, kind="stable")]


def _first_epoch(seen: _Rows) -> _Rows:
    """The batches before the first that has a row again. It has the first batch in any case."""
    is_new = np.zeros(len(seen.rows), bool)
    is_new[np.unique(seen.rows, return_index=True)[1]] = True
    if is_new.all():
        return seen
    return seen[seen.batches < max(1, seen.batches[np.argmin(is_new)])]


def _sorted_batch_size(epoch: _Rows) -> int | None:
    """Single rows that rise and then start low again, at even steps, are shuffled batches that were each sorted."""
    falls = np.flatnonzero(np.diff(epoch.rows) < 0) + 1
    if len(falls) < 2 or len(np.unique(epoch.threads)) > 1:
        return None
    size = int(np.gcd.reduce(falls))
    is_scattered = epoch.rows[size - 1] - epoch.rows[0] >= size
    is_even = 2 * len(falls) >= len(epoch.rows) // size
    return size if size > 1 and is_scattered and is_even and size * len(falls) >= LEAST_SORTED_ROWS else None


def _batch_size(traced: Traced, epoch: _Rows) -> tuple[int | None, str]:
    loader = traced.stream.loader or Loader()
    if loader.is_iterable and loader.batch_size:
        return loader.batch_size, ""
    if not epoch.has_batches:
        return None, "take one row at a time, which does not show the size of a batch"
    sizes = np.bincount(epoch.batches)
    size = int(sizes.max())
    if loader.batch_size and size > loader.batch_size:
        return None, f"take {size:,} rows for a batch of {loader.batch_size:,} samples"
    if loader.batch_size:
        return loader.batch_size, ""
    # A batch may be short at the end of the rows, and where the block ended.
    may_be_short = [epoch.batches[epoch.threads == thread][-1] for thread in np.unique(epoch.threads)]
    may_be_short.append(epoch.batches[epoch.rows.argmax()])
    if (np.delete(sizes, may_be_short) < size).any():
        return None, f"come in batches of {sizes.min():,} to {size:,} rows"
    if traced.reads["length"].max() < size and traced.reads["length"].max() > 1 and not traced.stream.loader:
        return None, f"take {traced.reads['length'].max():,} rows at a time, and those of another array {size:,}"
    return size, ""


def _order_doubt(traced: Traced, seen: _Rows, epoch: _Rows, size: int) -> str:
    """Why the loop is no plain pass over its rows, if it is not."""
    loader = traced.stream.loader or Loader()
    if loader.odd_sampler:
        return f"follow {loader.odd_sampler}, which no exported reader does"
    count = len(epoch.rows)
    following = seen.rows[count : 2 * count]
    new = len(np.unique(seen.rows)) - count  # a short last batch that was dropped leaves a few for the next epoch
    has_repeats = any(len(np.unique(rows)) < len(rows) for rows in (epoch.rows, following))
    if has_repeats or new >= size or 2 * new > len(seen.rows) - count:
        return "take some rows again before others once, as draws with replacement and overlapping windows do"
    if loader.batch_size and not loader.is_iterable and np.bincount(epoch.batches).max() > loader.batch_size:
        return "take several rows for each sample, and an exported reader takes one"
    if loader.is_iterable and loader.batch_size and traced.reads["length"].max() > 1:
        return "feed an IterableDataset, which may shuffle the rows after it has read them"
    return ""


def _order(epoch: _Rows, loader: Loader) -> tuple[int | None, str]:
    """The rows in a run that is shuffled as one, or None for the file's order; and else the doubt."""
    if epoch.has_batches:
        epoch = epoch[np.lexsort((epoch.rows, epoch.batches))]
    by_thread = [epoch[epoch.threads == thread] for thread in np.unique(epoch.threads)]
    is_rising = all((np.diff(each.rows) > 0).all() for each in by_thread)
    if loader.shuffle == "none":
        doubt = "" if is_rising else "are out of order, though their DataLoader does not shuffle"
        return None, doubt
    if is_rising and not loader.shuffle:
        runs = 1 + np.count_nonzero(np.diff(np.sort(epoch.rows)) != 1)
        if epoch.batches.max() < len(by_thread) or 1 < runs < LEAST_RISING_RUNS:
            return None, "are too few to show their order"
        if loader.is_iterable:
            return None, "feed an IterableDataset, which may shuffle the rows after it has read them"
        return None, ""
    run_rows = _run_rows(epoch)
    is_head = (epoch.rows - epoch.rows.min()) % run_rows == 0
    if not _is_spread(epoch[is_head]):
        return None, "are neither in order nor evenly shuffled"
    return run_rows, ""


def _run_rows(epoch: _Rows) -> int:
    """The most rows such that each batch is made of whole runs of them, on one grid."""
    is_break = np.diff(epoch.rows) != 1
    if epoch.has_batches:
        is_break |= np.diff(epoch.batches) != 0
    starts = np.flatnonzero(np.concatenate([[True], is_break]))
    lengths = np.diff(starts, append=len(epoch.rows))
    is_whole = epoch.rows[starts] + lengths <= epoch.rows.max()  # the file's last run may be short
    is_whole[-1] &= epoch.has_batches  # and so may one that the block's end cut
    return int(np.gcd.reduce(np.concatenate([lengths[is_whole], epoch.rows[starts] - epoch.rows.min()]))) or 1


def _is_spread(epoch: _Rows) -> bool:
    """Whether rows that are neighbours in the file share a batch, or a part of the epoch, as often as by chance."""
    batches = epoch.batches[np.argsort(epoch.rows)]
    for groups in (batches, batches * SPREAD_GROUPS // (batches.max() + 1)):
        sizes = np.bincount(groups)
        expected = (sizes * (sizes - 1)).sum() / len(groups)
        found = np.count_nonzero(np.diff(groups) == 0)
        if abs(found - expected) > SPREAD_SIGMAS * math.sqrt(expected) + 3:
            return False
    return True


def _rows_of_loader(traced: Traced) -> range | None:
    """A sampler that is as long as the array, and takes each sample once, leaves no row out."""
    loader = traced.stream.loader or Loader()
    length = traced.stream.array.shape[0]
    return range(length) if loader.batch_size and loader.length == length else None


def _rows_seen(traced: Traced, epoch: _Rows, size: int | None, shuffle: str) -> range | None:
    """The rows of an epoch, if they have no gap and the epoch is known to end with them."""
    distinct = traced.distinct
    rows = range(int(distinct[0]), int(distinct[-1]) + 1)
    if len(rows) > len(distinct):
        return None
    if len(rows) == traced.stream.array.shape[0]:
        return rows
    if loader := traced.stream.loader:
        samples = len(epoch.rows) if loader.batch_size else epoch.batches.max() + 1
        return rows if samples == loader.length else None
    has_short_batch = size and len(epoch.rows) % size and traced.reads["length"].max() == size
    return rows if has_short_batch or (shuffle == "full" and len(rows) >= LEAST_SHUFFLED_ROWS) else None
