import copy as _copy
import os as _os
from collections.abc import Iterator as _Iterator
from typing import Any as _Any

from dsexplore.integrity.recipes.bad_datasets import _bad_is, _bad_removed, _bad_stored_rows, _bad_unclear
from dsexplore.integrity.recipes.bad_digest import _bad_hash


def _bad_shard(url: str) -> tuple[str, str, str]:
    """Digests of where a shard lies, of its folder and of its name. A URL or a command may hold a secret."""
    url = url.removeprefix("file://").removeprefix("file:")
    if "://" not in url and not url.startswith("pipe:"):
        url = _os.path.abspath(url)
        url = _os.path.join(_os.path.realpath(_os.path.dirname(url)), _os.path.basename(url))
    folder, name = _os.path.split(url.split("?")[0])
    return _bad_hash(url), _bad_hash(folder), _bad_hash(name)


def _bad_members(sample: dict[str, _Any]) -> dict[str, str]:
    """A digest of each member that is still as the shard has it. `datasets` unpacks some as it reads them."""
    digests = {}
    for name, value in sample.items():
        if isinstance(value, dict) and value.keys() == {"bytes", "path"}:
            value = value["bytes"]
        if isinstance(value, bytes) and not name.endswith((".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip")):
            digests[name] = _bad_hash(value)
    return digests


class _BadSamples:
    """Knows a bad sample by its shard and key, or in a copy of the shard by its key and content."""

    takes = "a WebDataset or its DataPipeline, or a Dataset, a stream or a dict of splits from `datasets`"

    def __init__(self, marks: dict[str, _Any]) -> None:
        self.marks = marks
        self.samples: dict[str, list[_Any]] = {}
        for key, *rest in marks["samples"]:
            self.samples.setdefault(key, []).append(rest)

    def namesakes(self, sample: dict[str, _Any]) -> list[_Any]:
        """The bad samples of the same key. In theirs, a byte that is no UTF-8 is written out."""
        key = str(sample.get("__key__")).encode(errors="surrogateescape").decode(errors="backslashreplace")
        return self.samples.get(key, [])

    def is_bad(self, sample: dict[str, _Any]) -> bool:
        if not (namesakes := self.namesakes(sample)):
            return False
        place, folder, name = _bad_shard(sample.get("__url__") or "")
        own = _bad_members(sample)
        for bad_place, bad_name, key_repeats, members in namesakes:
            compared = [own[member] == digest for member, digest in members.items() if member in own]
            if place == bad_place and (all(compared) or not key_repeats):
                return True
            if compared and all(compared) and len(compared) == len(members):
                return True
            if all(compared) and name == bad_name and folder not in self.marks["folders"]:
                if not compared:
                    raise _bad_unclear(f"{sample['__key__']!r} is in a shard elsewhere, and is decoded already")
                return True
        return False

    def is_known(self, sample: dict[str, _Any]) -> bool:
        return "__key__" in sample and "__url__" in sample

    def find(self, table: _Any) -> list[int]:
        keys = enumerate(_bad_stored_rows(table, ["__key__"]))
        suspects = [at for at, row in keys if self.namesakes(row)]
        return [at for at in suspects if self.is_bad(next(_bad_stored_rows(table.slice(at, 1))))]

    def settle(self, table: _Any) -> list[int]:
        if not self.is_known(dict.fromkeys(table.schema.names)):
            raise _bad_unclear("the dataset lacks the column __key__ or __url__")
        return self.find(table)

    def __call__(self, samples: _Any) -> _Iterator[_Any]:
        """As a stage of a pipeline."""
        return (sample for sample in samples if not self.is_bad(sample))


def _bad_removed_from_pipeline(dataset: _Any, finder: _BadSamples) -> _Any:
    """Samples are skipped as soon as they are put together, and so before anything decodes or renames them."""
    result = _copy.copy(dataset)
    if _bad_is(dataset, "webdataset", "RandomMix", "RoundRobin"):
        result.datasets = [_bad_removed_from_pipeline(part, finder) for part in dataset.datasets]
        return result
    stages = list(getattr(dataset, "pipeline", []))
    names = [getattr(getattr(stage, "f", stage), "__name__", "") for stage in stages]
    if "islice" in names:
        raise _bad_unclear("after its slice, other samples would move into the place of the bad ones")
    for rename in filter(None, (getattr(stage, "kw", {}).get("rename_files") for stage in stages)):
        for key, *_, members in finder.marks["samples"]:
            if not all(rename(f"{key}.{member}").startswith(f"{key}.") for member in members):
                raise _bad_unclear("its rename_files changes the keys")
    grouping = [at for at, name in enumerate(names) if name.startswith(("group_by_keys", "tarfile_"))]
    if grouping:
        stages.insert(grouping[0] + 1, finder)
    elif stages and _bad_is(stages[0], "webdataset", "DataPipeline", "RandomMix", "RoundRobin"):
        stages[0] = _bad_removed_from_pipeline(stages[0], finder)
    else:
        raise _bad_unclear(f"this {type(dataset).__name__} has no stage that makes samples of tar files")
    result.pipeline = stages
    return result


_BAD_MARKS: dict[str, _Any] = {}


def without_bad_rows(dataset: _Any, _marks: dict[str, _Any] = _BAD_MARKS) -> _Any:
    """A copy of a WebDataset, or of a dataset from `datasets`, without the bad samples, in any order."""
    if _bad_is(dataset, "webdataset", "DataPipeline", "RandomMix", "RoundRobin"):
        return _bad_removed_from_pipeline(dataset, _BadSamples(_marks))
    return _bad_removed(dataset, _BadSamples(_marks))
