"""`dx.explore`, `dx.check` and `dx.tune`: one table from a kind of target to the function that takes it."""

import glob
import inspect
import os
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal

from dsexplore.base.errors import OptionError, SourceError
from dsexplore.base.optional import is_instance
from dsexplore.base.units import require_positive
from dsexplore.builds import is_builder
from dsexplore.loader.frameworks import is_dataset, is_holder
from dsexplore.loader.structure import is_loader, torch_loader
from dsexplore.trainer import is_trainer

if TYPE_CHECKING:
    from dsexplore.report.checks import Report
    from dsexplore.search.result import Tuning
    from dsexplore.widgets.batches import Batches
    from dsexplore.widgets.browser import Browser
    from dsexplore.widgets.panel import Panel

Verb = Literal["explore", "check", "tune"]


def _is_result(target: object) -> bool:
    return is_instance(target, "dsexplore.report.results", "Result")


def _holds_loader(target: object) -> bool:
    return torch_loader(target) is not None


def _wraps_loader(target: object) -> bool:
    return hasattr(target, "__iter__") and _holds_loader(target)


def _is_dataset(target: object) -> bool:
    return is_instance(target, "datasets", "Dataset", "DatasetDict")


def _is_build(target: object) -> bool:
    return is_builder(target) or callable(target) or inspect.isgenerator(target)


def _are_hdf5_files(source: object) -> bool:
    """Whether it is a local file, folder, glob or list of them."""
    import h5py

    from dsexplore.data import opening
    from dsexplore.data.formats import kind_by_name
    from dsexplore.storage.urls import is_url

    first = next(iter(source), None) if isinstance(source, list | tuple) else source
    if not isinstance(first, str | os.PathLike):
        return False
    path = os.path.expanduser(first)
    if is_url(path):
        return kind_by_name(path) == "hdf5"
    if os.path.isdir(path) or glob.has_magic(path):
        with suppress(SourceError):
            layout = opening.layout_of(path)
            path = next((file.path for split in layout.by_split for file in layout.files(split)), path)
    return kind_by_name(path) == "hdf5" or h5py.is_hdf5(path)


def _is_hdf5(target: object) -> bool:
    import h5py

    from dsexplore.data.data import Data

    if isinstance(target, str | os.PathLike | list | tuple):
        return _are_hdf5_files(target)
    if isinstance(target, Data):
        return target.kind == "hdf5"
    is_profile = is_instance(target, "dsexplore.hdf5.profiling.profile", "H5Profile")
    return is_profile or isinstance(target, h5py.Group | h5py.Dataset)


def _holds_songs(target: object) -> bool:
    from dsexplore.excerpts.finding import holds_songs

    return holds_songs(target)


def _is_source(target: object) -> bool:
    return isinstance(target, str | os.PathLike | list | tuple) or is_instance(target, "dsexplore.data.data", "Data")


def _is_anything(_target: object) -> bool:
    return True


@dataclass(frozen=True)
class Kind:
    """A kind of target. Its functions are named and not imported, so that a call loads only its own subject."""

    matches: Callable[[object], bool]
    explore: str | None = None
    check: str | None = None
    tune: str | None = None


LOADERS = Kind(
    is_holder,
    explore="widgets.opening:explore_loader",
    check="loader.faults.check:check_loader",
    tune="loader.tuning.tuner:tune_loader",
)
# For each verb, the first line that has it and matches takes the target.
KINDS = (
    Kind(_is_result, explore="widgets.opening:explore_result"),
    Kind(is_trainer, check="trainer:check_trainer"),
    LOADERS,
    Kind(is_loader, explore="widgets.opening:explore_loader", check="loader.faults.check:check_loader"),
    Kind(_wraps_loader, explore="widgets.opening:explore_loader"),
    Kind(_holds_loader, check="loader.faults.check:check_loader", tune="loader.tuning.tuner:tune_loader"),
    Kind(_is_dataset, tune="builds.tuning.mapping:tune_map"),
    Kind(_is_build, tune="builds.tuning.writer:tune_writer"),
    Kind(_is_hdf5, tune="hdf5.tuning.tuner:tune_h5"),
    Kind(_holds_songs, tune="excerpts.tuner:tune_stems"),
    Kind(_is_source, tune="streaming.tuner:tune_webdataset"),
    Kind(_is_anything, explore="widgets.opening:explore_source", check="integrity.check:check_data"),
)
# The options that a tuner cannot do without, each with what to say where it is left out.
REQUIRED = {
    "tune_webdataset": {"batch_size": "Tuning shards needs the size of a batch. Pass it, as in batch_size=32."},
    "tune_map": {"function": "Tuning a dataset's .map needs its function=. To tune loading, pass batch_size=."},
}


def _is_bare_dataset(target: object, options: Collection[str]) -> bool:
    """`batch_size=` asks for a loader, except where it is an option of a map, or of a tuner of files."""
    if "batch_size" not in options or "function" in options:
        return False
    return is_dataset(target) or (hasattr(target, "__getitem__") and not _is_source(target) and not _is_hdf5(target))


def function_for(verb: Verb, target: object, options: Collection[str] = ()) -> Callable[..., Any]:
    """The function that explores, checks or tunes this target, when it is given options of these names."""
    if _is_bare_dataset(target, options):
        return resolve_name(f"dsexplore.{getattr(LOADERS, verb)}")
    for kind in KINDS:
        name = getattr(kind, verb)
        if name and kind.matches(target):
            return resolve_name(f"dsexplore.{name}")
    raise OptionError(
        f"No tuner takes a {type(target).__name__}. Pass a torch DataLoader, a dataset with batch_size=, "
        "WebDataset shards, HDF5 files or their profile, a generator function, a builder, or a Dataset with function=."
    )


def explore(
    target: object,
    *,
    page_size: int = 10,
    sample_rate: int | None = None,
    tokenizer: object = None,
    **open_options: Any,
) -> "Browser | Batches | Panel":
    """The browser for anything that `dx.open` takes, the batches of a loader, or the live panel for a result.

    `sample_rate` is that of a loader's audio, where its batches do not say. `batch_size=` batches a bare dataset.
    With a `tokenizer`, token ids show as text.

    >>> dx.explore("train-{0000..0006}.tar")
    >>> dx.explore(loader)
    >>> dx.explore(dx.tune(loader))
    """
    require_positive(page_size, "page_size")
    if sample_rate is not None:
        require_positive(sample_rate, "sample_rate")
        sample_rate = int(sample_rate)
    return function_for("explore", target, open_options)(target, int(page_size), sample_rate, tokenizer, open_options)


def check(target: object, **options: Any) -> "Report":
    """Say what is wrong with the target, and what to do about it. `options` go to the check.

    >>> dx.check("hf_cache").ok
    """
    return function_for("check", target, options)(target, **options)


def tune(target: object, **options: Any) -> "Tuning":
    """Measure other settings for the target, and return the best with its code. `options` go to the tuner.

    >>> dx.tune(loader, memory_budget="4GiB", seconds=30)
    """
    tuner = function_for("tune", target, options)
    for option, message in REQUIRED.get(tuner.__name__, {}).items():
        if option not in options:
            raise OptionError(message)
    return tuner(target, **options)
