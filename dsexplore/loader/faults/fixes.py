"""The changes that a check tries on a copy of a loader. Each is tried as the `fix_loader` that would be exported."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from dsexplore.base import codes
from dsexplore.base.aliases import Loader
from dsexplore.base.codes import Code
from dsexplore.base.optional import is_instance
from dsexplore.base.units import counted, listed
from dsexplore.loader._internals import has_set_length
from dsexplore.loader.structure import is_stream, torch_loader, wrapped_loader
from dsexplore.report.exports.assembling import assemble
from dsexplore.report.exports.pruning import prune
from dsexplore.report.exports.rendering import render
from dsexplore.search.result import as_arguments

RECIPE = "fixed_loader"
EVENING_SWITCHES = ("evens_rows", "evens_stream", "evens_web_loader")
RANK_SWITCHES = ("splits_rows", "splits_datasets", "splits_shards", "splits_items", *EVENING_SWITCHES)
SAMPLER_SWITCHES = ("keeps_order", "splits_rows", "skips", "drops_last")
SWITCHES = (*RANK_SWITCHES, *SAMPLER_SWITCHES, "sets", "reopens", "reseeds")


@dataclass(frozen=True)
class Fix:
    """It is meant to end the finding of `code`. `words` finish the sentence "fix_loader …"."""

    code: Code
    switch: str
    words: str
    rows: tuple[int, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    constants: dict[str, Any] = field(default_factory=dict)


RESEEDING = Fix(codes.REPEATED_RANDOMNESS, "reseeds", "seeds every generator anew in each worker")
REOPENING = Fix(codes.SHARED_HANDLE, "reopens", "gives each worker its own position in each open file")


def skipping(code: Code, rows: Sequence[int]) -> Fix:
    return Fix(code, "skips", "", rows=tuple(rows))


def dropping_last(code: Code) -> Fix:
    return Fix(code, "drops_last", "drops a short last batch")


def keeping_order(code: Code) -> Fix:
    return Fix(code, "keeps_order", "reads the rows in their stored order")


def setting(code: Code, **settings: object) -> Fix:
    return Fix(code, "sets", f"sets {as_arguments(settings)}", settings=settings)


def splitting(loader: Loader, has_one_order: bool) -> Fix | None:
    """Ranks can take turns in a stream only where it `has_one_order` on all of them."""
    inner = torch_loader(loader)
    if inner is None:
        return None
    dataset = inner.dataset
    if is_instance(dataset, "datasets", "IterableDataset"):
        switch = "splits_datasets"
    elif is_instance(dataset, "webdataset", "DataPipeline"):
        switch = "splits_shards"
    elif is_stream(loader):
        switch = "splits_items" if has_one_order else ""
    else:
        sampler = inner.sampler
        is_random = type(sampler).__name__ == "RandomSampler" and not (sampler.replacement or has_set_length(sampler))
        is_plain = is_random or type(sampler).__name__ == "SequentialSampler"
        switch = "splits_rows" if is_plain and (inner.batch_size or inner.batch_sampler is None) else ""
    return Fix(codes.NO_RANK_SPLIT, switch, "gives each rank its share of the rows") if switch else None


def evening(loader: Loader, counts: list[int]) -> Fix:
    switch = "evens_stream" if is_stream(loader) else "evens_rows"
    if _is_web_loader(loader):
        switch = "evens_web_loader"
    constants = {"rank_batches": max(counts), "ranks": len(counts)}
    words = f"gives each of {len(counts)} ranks {counted(max(counts), 'batch')}"
    return Fix(codes.UNEQUAL_RANKS, switch, words, constants=constants)


def described(fixes: Sequence[Fix]) -> str:
    """Such as "leaves out 2 rows (7, 9) and drops a short last batch"."""
    rows = sorted({row for fix in fixes for row in fix.rows})
    words = [f"leaves out {counted(len(rows), 'row')} ({listed(map(str, rows))})"] if rows else []
    return ", and ".join(dict.fromkeys([*words, *(fix.words for fix in fixes if fix.words)]))


def _is_web_loader(loader: Loader) -> bool:
    return is_instance(loader, "webdataset", "DataPipeline") and loader.pipeline[:1] == [torch_loader(loader)]


def _way_in(loader: Loader) -> tuple[str, ...] | None:
    if loader is torch_loader(loader) or _is_web_loader(loader):
        return ()
    name = wrapped_loader(loader)
    rest = _way_in(vars(loader)[name]) if name else None
    return (name, *rest) if name and rest is not None else None


def can_be_fixed(loader: Loader) -> bool:
    """Whether a copy of it can be given another DataLoader."""
    return _way_in(loader) is not None


def code_of(loader: Loader, fixes: Sequence[Fix]) -> str:
    """A module that defines `fix_loader`. Empty without fixes."""
    if not fixes:
        return ""
    inner = torch_loader(loader)
    used = {fix.switch for fix in fixes}
    switches = {name: name in used for name in SWITCHES}
    switches["has_ranks"] = not used.isdisjoint(RANK_SWITCHES)
    switches["batches_anew"] = inner.batch_size is not None and not used.isdisjoint(SAMPLER_SWITCHES)
    switches["opens_web_loader"] = _is_web_loader(loader)
    constants = {
        "way_in": _way_in(loader),
        "new_settings": {name: value for fix in fixes for name, value in fix.settings.items()},
        "left_out_rows": sorted({row for fix in fixes for row in fix.rows}),
        "dataset_rows": len(inner.dataset) if "skips" in used and hasattr(inner.dataset, "__len__") else None,
        **{name: value for fix in fixes for name, value in fix.constants.items()},
    }
    return prune(assemble({RECIPE: render(RECIPE, constants)}), switches)


def applied(loader: Loader, code: str, world_size: int) -> Loader:
    """As its first rank, for what can be told without a run."""
    module: dict[str, Any] = {"__name__": __name__}
    exec(code, module)
    return module["fix_loader"](loader, 0, world_size)
