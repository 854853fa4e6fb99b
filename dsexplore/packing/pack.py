"""`dx.pack`: reads every row once, plans the order and the cuts, and writes the shards that are not there yet."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np

from dsexplore.base.errors import OptionError, SourceError
from dsexplore.base.executors import executor_of
from dsexplore.base.progress import progress
from dsexplore.base.secrets import redact
from dsexplore.base.spelling import option
from dsexplore.base.units import counted, listed, parse_bytes
from dsexplore.data.data import Data
from dsexplore.packing.classes import Classes, mixing_of
from dsexplore.packing.cuts import even_cuts
from dsexplore.packing.folders import Folder, folder_at
from dsexplore.packing.journal import Journal
from dsexplore.packing.naming import Names, Series, names_of, split_in
from dsexplore.packing.packer import Packer, Sample
from dsexplore.packing.parquet import ParquetPacker
from dsexplore.packing.result import SHOWN_CLASSES, Packed, PackedShard, PackedSplit
from dsexplore.packing.skipping import source_of
from dsexplore.packing.sources import Source, splits_of
from dsexplore.packing.spool import LEAST_CHUNK_BYTES, Order, Spool, chunk_bytes
from dsexplore.packing.tars import TarPacker
from dsexplore.packing.writing import Task, write_all
from dsexplore.report.checks import Report
from dsexplore.report.exports.assembling import assemble
from dsexplore.report.exports.rendering import call_comment, render
from dsexplore.report.results import remember
from dsexplore.storage.files import StorageOptions
from dsexplore.storage.urls import is_url

PACKERS: dict[str, type[Packer]] = {"tar": TarPacker, "parquet": ParquetPacker}
MOST_SHARDS = 100_000  # of a split; more come from a size that was meant in another unit


@dataclass(frozen=True)
class _Plan:
    """Of one split. `cuts` has each shard's stretch of the order, by its name."""

    source: Source
    spool: Spool
    order: Order
    cuts: dict[str, slice]


def pack(
    source: object,
    destination: str | os.PathLike[str],
    *,
    shard_size: int | str = "500MB",
    shuffle: bool = True,
    seed: int = 0,
    skip: Report | None = None,
    storage_options: StorageOptions | None = None,
    executor: Executor | None = None,
    **open_options: Any,
) -> Packed:
    """Write a source or a view as WebDataset tars or Parquet shards, in a folder or at an fsspec URL.

    Rows are shuffled across all shards of their split, and stored bytes are copied as they are. `skip` is a report,
    whose bad rows and damaged files are left out. Nothing is overwritten, and after a failure the same call goes on
    where it stopped. The other options are those of `dx.open`.

    >>> packed = dx.pack("photos/", "out/train-%04d.tar", shard_size="200MB")
    >>> dx.pack(data.where("label = 3"), "s3://bucket/threes-%04d.parquet")
    """
    shard_bytes = parse_bytes(shard_size, "shard_size")
    if isinstance(seed, bool) or not isinstance(seed, Integral) or seed < 0:
        raise OptionError(f"{option('seed', seed)} cannot work. Give a whole number, from 0 up.")
    pool = None if executor is None else executor_of(executor)
    if storage_options and not isinstance(source, Data) and not _are_on_two_services(source, destination):
        open_options["storage_options"] = storage_options
    splits = splits_of(source, open_options)
    sources = [Source(data, skip) for data in splits]
    whole = source_of(splits[0])
    names = names_of(destination, [each.split for each in sources])
    _require_outside(whole, names)
    folder = folder_at(names.folder, storage_options)
    journal = Journal(folder, names)
    columns = [column for each in sources for column in each.columns]
    packer = PACKERS[names.format](Classes(columns, whole._folder_classes()))
    with ExitStack() as stack:
        spools = [stack.enter_context(closing(Spool(int(seed) if shuffle else None))) for _ in sources]
        for each, spool in zip(sources, spools, strict=True):
            _read(each, spool, packer)
        plans = [
            _plan(each, spool, packer, names.by_split[each.split], shard_bytes)
            for each, spool in zip(sources, spools, strict=True)
            if len(spool)
        ]
        if not plans:
            raise SourceError(f"{splits[0].name} has no rows to pack, so nothing was written.")
        journal.begin(_digest(plans, packer), [name for plan in plans for name in plan.cuts])
        _write(plans, packer, journal, folder, pool)
    manifest = journal.finish()
    empty = [each.split for each, spool in zip(sources, spools, strict=True) if not len(spool)]
    packed = Packed(
        names.format,
        [_packed_split(plan, packer.classes, journal, folder, names) for plan in plans],
        folder.shown(manifest),
        list(packer.classes.names),
        [redact(path) for each in sources for path in each.skipped_files],
        journal.found,
        [*_notes(sources, empty, whole.splits, names), *packer.notes()],
        bool(storage_options) and is_url(names.folder),
        _code(plans, packer, names, folder.has_options),
    )
    return remember(packed)


def _are_on_two_services(source: object, destination: object) -> bool:
    """Then the options are those of the destination."""
    first = source[0] if isinstance(source, list | tuple) and source else source
    services = {each.partition(":")[0] for each in (first, destination) if isinstance(each, str) and is_url(each)}
    return len(services) > 1


def _require_outside(data: Data, names: Names) -> None:
    """Shards in the source's folder would be part of the source the next time."""
    layout = data._layout
    if layout.style in ("live", "named", "matched"):
        return
    root, folder = (path if is_url(path) else os.path.realpath(path) for path in (layout.root, names.folder))
    if (folder + "/").replace(os.sep, "/").startswith(root.replace(os.sep, "/").rstrip("/") + "/"):
        raise OptionError(f"{names.folder} lies inside the source {data.name}. Name a folder outside it.")


def _read(source: Source, spool: Spool, packer: Packer) -> None:
    with progress(f"Reading {source.split}", None, "row") as bar:
        source.advance = bar.update
        for chunk in packer.chunks(source):
            spool.add(chunk)


def _sample(spool: Spool, order: Order, packer: Packer, size_bytes: float) -> Sample:
    rows = max(1, int(np.searchsorted(np.cumsum(order.sizes), min(LEAST_CHUNK_BYTES, size_bytes))))
    return Sample(packer.table(spool, order.slots[:rows]), int(order.sizes[:rows].sum()))


def _plan(source: Source, spool: Spool, packer: Packer, series: Series, shard_bytes: int) -> _Plan:
    order = spool.order()
    room = packer.room(shard_bytes, partial(_sample, spool, order, packer))
    if min(len(spool), order.sizes.sum() / room) > MOST_SHARDS:
        problem = f"{option('shard_size')} is {counted(shard_bytes, 'byte')}, which makes over {MOST_SHARDS:,} shards."
        raise OptionError(f'{problem} Give a larger size, such as "500MB".')
    cuts = even_cuts(order.sizes, room)
    return _Plan(source, spool, order, {series.name(number): cut for number, cut in enumerate(cuts)})


def _digest(plans: Sequence[_Plan], packer: Packer) -> str:
    """It is the same only where every shard would get the same rows."""
    digest = hashlib.sha256(repr(packer.classes.names).encode())
    for plan in plans:
        digest.update(plan.spool.digest.digest())
        digest.update(plan.order.slots.data)
        digest.update(repr(plan.cuts).encode())
    return digest.hexdigest()


def _tasks(plans: Sequence[_Plan], packer: Packer, done: set[str]) -> Iterator[Task]:
    for plan in plans:
        part_bytes = chunk_bytes(int(plan.order.sizes.sum()))
        for name, cut in plan.cuts.items():
            if name not in done:
                slots = plan.order.slots[cut]
                parts = [slots[part] for part in even_cuts(plan.order.sizes[cut], part_bytes)]
                yield Task(name, packer.encoder(), map(partial(packer.table, plan.spool), parts))


def _write(plans: Sequence[_Plan], packer: Packer, journal: Journal, folder: Folder, pool: Executor | None) -> None:
    done = set(journal.entries)
    written = write_all(_tasks(plans, packer, done), folder, pool)
    total = sum(len(plan.cuts) for plan in plans)
    with progress("Writing", total, "shard", initial=len(done)) as bar, closing(written):
        for name, entry in written:
            journal.add(name, entry)
            bar.update()


def _packed_split(plan: _Plan, classes: Classes, journal: Journal, folder: Folder, names: Names) -> PackedSplit:
    labels = plan.order.labels
    counts = classes.counts(labels)
    shards = []
    for name, cut in plan.cuts.items():
        own = classes.counts(labels[cut])
        commonest = {each: own.get(each, 0) for each in islice(counts, SHOWN_CLASSES)}
        shards.append(
            PackedShard(folder.shown(name), cut.stop - cut.start, journal.entries[name].size_bytes, commonest)
        )
    pattern = folder.shown(names.by_split[plan.source.split].braces(len(shards)))
    mixing = mixing_of(labels) if len(counts) > 1 else None
    return PackedSplit(plan.source.split, pattern, len(labels), plan.source.skipped_rows, shards, counts, mixing)


def _notes(sources: Sequence[Source], empty: list[str], splits: list[str], names: Names) -> Iterator[str]:
    if len(splits) > len(sources):
        yield f"Of the splits {listed(splits)}, only {sources[0].split} was packed."
        ((own, series),) = names.by_split.items()
        if other := split_in(series.before, [split for split in splits if split != own]):
            yield f"Its files are named as those of {other[0]}, for which `datasets` will take them."
    if empty:
        yield f"There are no shards of {listed(empty)}, which has no rows."


def _code(plans: Sequence[_Plan], packer: Packer, names: Names, has_options: bool) -> str:
    shards = {plan.source.split: [names.by_split[plan.source.split].template, len(plan.cuts)] for plan in plans}
    folder = redact(names.folder)
    settings = {"folder": folder, "split": "train" if "train" in shards else next(iter(shards)), "shards": shards}
    arguments = ["folder=folder"] if folder != names.folder else []
    if has_options:
        arguments.append("storage_options=storage_options")
    call = call_comment(f"load_shards({', '.join(arguments)})", "dataset")
    return assemble({packer.recipe: render(packer.recipe, settings | packer.settings())}) + call
