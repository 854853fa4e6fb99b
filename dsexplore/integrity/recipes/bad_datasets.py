import copy as _copy
import itertools as _itertools
import json as _json
from collections.abc import Iterator as _Iterator
from typing import Any as _Any

import numpy as _np


def _bad_removed(dataset: _Any, finder: _Any) -> _Any:
    """A copy of a dataset without the rows that `finder` knows as bad."""
    if _bad_is(dataset, "datasets", "DatasetDict", "IterableDatasetDict"):
        return type(dataset)({name: _bad_removed_from_split(dataset, name, finder) for name in dataset})
    if _bad_is(dataset, "datasets", "IterableDataset"):
        return _bad_removed_from_stream(dataset, finder)
    keep = _np.flatnonzero(~_bad_mask(dataset, finder))
    if _bad_is(dataset, "datasets", "Dataset"):
        return dataset.select(keep)
    if _bad_is(dataset, "torch", "Subset"):
        subset = _copy.copy(dataset)
        subset.indices = [int(dataset.indices[at]) for at in keep]
        return subset
    if type(dataset).__getitem__.__module__.startswith("torchvision."):  # a subclass may have more lists by row
        folder = _copy.copy(dataset)
        for name in vars(dataset).keys() & {"samples", "imgs", "targets"}:
            values = getattr(dataset, name)
            setattr(folder, name, [values[at] for at in keep] if isinstance(values, list) else values[keep])
        return folder
    from torch.utils.data import Subset

    return Subset(dataset, keep.tolist())


def _bad_is(value: _Any, package: str, *names: str) -> bool:
    """`isinstance`, for a library that need not be installed."""
    return any(kind.__name__ in names and kind.__module__.split(".")[0] == package for kind in type(value).__mro__)


def _bad_unclear(cause: str) -> ValueError:
    advice = "Call it on the data as it is loaded, before any map, or check this dataset itself."
    return ValueError(f"without_bad_rows cannot tell which rows are bad: {cause}. {advice}")


def _bad_removed_from_split(splits: _Any, name: str, finder: _Any) -> _Any:
    with_errors = finder.marks["splits"]
    try:
        return _bad_removed(splits[name], finder)
    except ValueError:
        if name in with_errors or not any(other in splits for other in with_errors):
            raise
        return splits[name]  # the check found no error in a split of this name


def _bad_mask(dataset: _Any, finder: _Any) -> _Any:
    """For each row of a dataset with an index, whether it is bad. No row is decoded."""
    if _bad_is(dataset, "datasets", "Dataset"):
        table = dataset.data.table  # as stored, whatever has been shuffled or selected since
        mask = _np.zeros(len(table), bool)
        mask[finder.settle(table)] = True
        return mask if dataset._indices is None else mask[dataset._indices.table.column(0).to_numpy()]
    if _bad_is(dataset, "torch", "Subset"):
        return _bad_mask(dataset.dataset, finder)[_np.asarray(dataset.indices, int)]
    if _bad_is(dataset, "torch", "ConcatDataset"):
        return _np.concatenate([_bad_mask(part, finder) for part in dataset.datasets])
    if hasattr(finder, "mask_of_files") and hasattr(dataset, "samples") and len(dataset.samples) == len(dataset):
        return finder.mask_of_files([sample[0] for sample in dataset.samples])
    raise TypeError(
        f"without_bad_rows cannot tell the rows of a {type(dataset).__name__} apart. It takes {finder.takes}. "
        "BAD_ROWS has their numbers, in the order that the comment above it names."
    )


def _bad_stored_rows(table: _Any, names: _Any = None) -> _Iterator[dict[str, _Any]]:
    """The rows of an Arrow table, with the named columns or all. Media stay bytes and paths."""
    table = table.select([name for name in table.schema.names if names is None or name in names])
    types = _bad_json_types(table.schema)
    for batch in table.to_batches(256) if hasattr(table, "to_batches") else [table]:
        for row in batch.to_pylist():
            yield _bad_parsed(row, types)


def _bad_json_types(schema: _Any) -> dict[str, _Any]:
    """`datasets` stores values of mixed types as JSON text."""
    return {field.name: field.type for field in schema if "arrow.json" in str(field.type)}


def _bad_parsed(row: dict[str, _Any], types: dict[str, _Any]) -> dict[str, _Any]:
    def parsed(value: _Any, kind: _Any) -> _Any:
        if isinstance(value, dict) and kind.num_fields:
            return _bad_parsed(value, _bad_json_types(kind))
        if isinstance(value, list) and hasattr(kind, "value_type"):
            return [parsed(item, kind.value_type) for item in value]
        return _json.loads(value) if isinstance(value, str) else value

    return {**row, **{name: parsed(row.get(name), kind) for name, kind in types.items()}} if types else row


def _bad_removed_from_stream(stream: _Any, finder: _Any) -> _Any:
    """A stream is a chain of steps. Rows are skipped before any step decodes or changes them."""
    top = stream._ex_iterable
    is_cut = any(_bad_is_step(step, "Skip", "Take", "Step") and _bad_changes_rows(step) for step in _bad_all_steps(top))
    if is_cut and any(map(_bad_decodes, _bad_all_steps(top))):
        raise _bad_unclear("the stream has take or skip after a step that decodes its rows")
    # Below a take or a skip, other rows would move into the place of the bad ones.
    on_top = is_cut or finder.marks["mapped"]
    sources = [top] if on_top else [step for step in _bad_all_steps(top) if not _bad_sources(step)]
    for source in sources:
        if (types := _bad_recognise(source, finder)) is not None:
            break
    else:
        raise _bad_unclear("the first rows of the stream are not those that were checked")

    def cleaned(step: _Any) -> _Any:
        if on_top or not (_bad_changes_rows(step) or _bad_is_step(step, "Rebatched")):
            return _BadSkipping(_bad_copied(step), finder, types)
        return _bad_copied(step, cleaned)

    twin = object.__new__(type(stream))
    vars(twin).update(vars(stream), _ex_iterable=cleaned(top))
    result = twin.with_format(None)  # a dataset with a state and an epoch of its own
    result._formatting = stream._formatting
    result.set_epoch(stream.epoch)
    return result


def _bad_sources(step: _Any) -> list[_Any]:
    return [step.ex_iterable] if hasattr(step, "ex_iterable") else list(getattr(step, "ex_iterables", []))


def _bad_all_steps(step: _Any) -> list[_Any]:
    return [step, *(below for source in _bad_sources(step) for below in _bad_all_steps(source))]


def _bad_is_step(step: _Any, *kinds: str) -> bool:
    return type(step).__name__.startswith(kinds)


def _bad_changes_rows(top: _Any) -> bool:
    return any(_bad_is_step(step, "Mapped", "Filtered", "Formatted", "Select") for step in _bad_all_steps(top))


def _bad_decodes(step: _Any) -> bool:
    return _bad_is_step(step, "Formatted") and "decode=True" in repr(step.features).replace("Json(decode=True", "")


def _bad_copied(step: _Any, copy_source: _Any = None) -> _Any:
    """Steps keep their place in the stream, so the user's own are never run."""
    copy_source = copy_source or _bad_copied
    copied = _copy.copy(step)
    if hasattr(step, "ex_iterable"):
        copied.ex_iterable = copy_source(step.ex_iterable)
    elif hasattr(step, "ex_iterables"):
        copied.ex_iterables = [copy_source(source) for source in step.ex_iterables]
    return copied


def _bad_recognise(source: _Any, finder: _Any) -> dict[str, _Any] | None:
    """The JSON columns of a step that gives rows as they were checked, and None for any other."""
    source = _bad_copied(source)
    source._init_state_dict()
    types = {}
    if source.iter_arrow:
        for _, table in _itertools.islice(source.iter_arrow(), 1):
            types = _bad_json_types(table.schema)
        source._init_state_dict()
    rows = _itertools.islice(source, finder.marks["patience"])
    return types if any(finder.is_known(_bad_parsed(row, types)) for _, row in rows) else None


class _BadSkipping:
    """A step of a `datasets` stream. Its own filter would decode each row before it asks."""

    def __init__(self, source: _Any, finder: _Any, types: dict[str, _Any]) -> None:
        self.ex_iterable = source
        self.finder = finder
        self.types = types

    def __iter__(self) -> _Iterator[_Any]:
        return (each for each in self.ex_iterable if not self.finder.is_bad(_bad_parsed(each[1], self.types)))

    @property
    def iter_arrow(self) -> _Any:
        return self._iter_arrow if self.ex_iterable.iter_arrow else None

    def _iter_arrow(self) -> _Iterator[_Any]:
        for key, table in self.ex_iterable.iter_arrow():
            keep = _np.ones(len(table), bool)
            keep[self.finder.find(table)] = False
            if keep.any():
                yield key, table if keep.all() else table.filter(keep)

    def __getattr__(self, name: str) -> _Any:
        if name.endswith("_data_sources"):  # which give another step, for an epoch or a worker
            method = getattr(self.ex_iterable, name)
            return lambda *args, **kwargs: _BadSkipping(method(*args, **kwargs), self.finder, self.types)
        shared = ("is_typed", "features", "num_shards", "split_shard_indices_by_worker", "sleep_on_threads_shutdown")
        if name in shared or name.endswith("state_dict"):
            return getattr(self.ex_iterable, name)
        raise AttributeError(name)
