"""`dx.tune`: picks a tuner by the target's type."""

import inspect
import os
from collections.abc import Callable
from typing import Any

import h5py

from dsexplore.errors import OptionError
from dsexplore.optional import is_instance
from dsexplore.profiling.anatomy import torch_loader
from dsexplore.profiling.h5.profile import H5Profile
from dsexplore.shards.data import Data
from dsexplore.shards.formats import kind_by_name
from dsexplore.tuning.h5.tuner import tune_h5
from dsexplore.tuning.loader import tune_loader
from dsexplore.tuning.mapping import tune_map
from dsexplore.tuning.result import Tuning
from dsexplore.tuning.webdataset import tune_webdataset
from dsexplore.tuning.writer import is_builder, tune_writer

NEEDED = {
    "tune_webdataset": ("batch_size", "Tuning shards needs the size of a batch. Pass it, as in batch_size=32."),
    "tune_map": ("function", "Tuning a dataset's .map needs its function=. To tune loading, pass a DataLoader."),
}


def _is_hdf5(target: Any) -> bool:
    if isinstance(target, str | os.PathLike):
        path = os.path.expanduser(target)
        return kind_by_name(path) == "hdf5" or h5py.is_hdf5(path)
    return isinstance(target, H5Profile | h5py.Group | h5py.Dataset) or (
        isinstance(target, Data) and target.kind == "hdf5"
    )


def tuner_for(target: Any) -> Callable[..., Tuning]:
    """The tuner that takes this target."""
    if torch_loader(target) is not None:
        return tune_loader
    if is_instance(target, "datasets", "Dataset", "DatasetDict"):
        return tune_map
    if is_builder(target) or callable(target) or inspect.isgenerator(target):
        return tune_writer
    if _is_hdf5(target):
        return tune_h5
    if isinstance(target, str | os.PathLike | list | tuple | Data):
        return tune_webdataset
    raise OptionError(
        f"No tuner takes a {type(target).__name__}. Pass a torch DataLoader, WebDataset shards, an HDF5 file or its "
        "profile, a generator function, a builder, or a Dataset with function=."
    )


def tune(target: Any, **options: Any) -> Tuning:
    """Measure other settings for the target, and return the best with its code. `options` go to the tuner.

    >>> dx.tune(loader, memory_budget="4GiB", seconds=30)
    """
    tuner = tuner_for(target)
    option, message = NEEDED.get(tuner.__name__, ("", ""))
    if option and option not in options:
        raise OptionError(message)
    return tuner(target, **options)
