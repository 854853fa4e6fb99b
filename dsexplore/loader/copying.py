"""The one way to copy a loader, in this process or for a child. The copy keeps its class and its wrappers."""

import copy
import multiprocessing.reduction
import os
import pickle
import sys
import types
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from dsexplore.base.aliases import Loader
from dsexplore.base.optional import is_instance
from dsexplore.base.usercode import is_user_module
from dsexplore.loader._internals import forget_iterator
from dsexplore.loader.scratch_copy import scratch_copy
from dsexplore.loader.structure import ORDERING, Part, sent_to_workers, torch_loader, wrapped_loader
from dsexplore.measure.reach import walk
from dsexplore.measure.runner import Runner, start_method
from dsexplore.measure.shipping import dumps
from dsexplore.measure.stand_ins import handle_path
from dsexplore.search.aliases import Payload

IMPORT_SECONDS = 120  # libraries on a cold network disk can take a minute
PRELOAD = ("dsexplore.loader.copying", "dsexplore.loader.fetching")


class _Handle(NamedTuple):
    """An open file, and the attribute that holds it."""

    owner: object
    name: str
    file: object


class _TorchSettings(NamedTuple):
    threads: int
    sharing_strategy: str


def start_method_of(loader: Loader) -> str:
    """How the loader starts its workers, or would if it had any."""
    context = torch_loader(loader).multiprocessing_context
    return context.get_start_method() if context else start_method()


def worker_method(loader: Loader) -> str | None:
    """How the loader starts its workers. None without any."""
    inner = torch_loader(loader)
    return None if inner is None or not inner.num_workers else start_method_of(inner)


def has_script() -> bool:
    """Whether a spawned process can run the main module again, which it cannot for a notebook."""
    return os.path.isfile(getattr(sys.modules["__main__"], "__file__", None) or "")


def twin(loader: Loader) -> Loader:
    """The same loader with workers, samplers and streams of its own, so that the original's epochs go on undisturbed.

    A dataset with an index is shared, and so is anything that holds no DataLoader and is no stream of torch's.
    """
    return _twin(loader, {}) if torch_loader(loader) is not None or _is_stream(loader) else loader


def _is_stream(value: object) -> bool:
    return is_instance(value, "torch.utils.data", "IterableDataset")


def _twin(original: Part, made: dict[int, Part]) -> Part:
    if id(original) in made:
        return made[id(original)]
    # What closes its files when it goes would close the original's.
    if not hasattr(original, "__dict__") or hasattr(type(original), "__del__") or callable(original):
        return original
    try:
        double = object.__new__(type(original))
    except TypeError:  # it extends a built-in type, as a sampler that is a list does
        return copy.copy(original)
    made[id(original)] = double
    for name, value in vars(original).items():
        if name == "pipeline" and type(value) is list:
            value = [_twin(stage, made) for stage in value]
        elif name in (*ORDERING, wrapped_loader(original)) or _is_stream(value):
            value = _twin(value, made)
        elif is_instance(value, "accelerate.state", "GradientState"):  # which tells the user's loop its epoch's end
            value = scratch_copy(value)
        elif type(value) is list and not _is_stream(original):  # a sampler may shuffle its own in place
            value = list(value)
        vars(double)[name] = value
    if is_instance(double, "torch.utils.data", "DataLoader"):
        forget_iterator(double)
    return double


def set_workers(loader: Loader, **settings: object) -> None:
    """Give a copy other settings, also those that a DataLoader refuses to change once it is built."""
    held = torch_loader(loader).__dict__
    held.update(settings)
    if not held["num_workers"]:
        held.update(timeout=0, persistent_workers=False)


def packed(loader: Loader) -> Payload:
    """A runner's payload, from which `unpacked` gives the loader."""
    # A fork skips `__getstate__`, so a handle which that leaves out reaches the workers all the same.
    handles = [
        _Handle(owner, name, value)
        for _, owner in walk(sent_to_workers(loader))
        if is_user_module(type(owner).__module__)
        for name, value in getattr(owner, "__dict__", {}).items()
        if handle_path(value)
    ]
    settings = None
    if torch := sys.modules.get("torch"):
        settings = _TorchSettings(torch.get_num_threads(), torch.multiprocessing.get_sharing_strategy())
    return {"loader": loader, "handles": handles, "torch": settings, "has_script": has_script()}


@contextmanager
def copy_runner(loader: Loader, preload: Sequence[str], **more: object) -> Iterator[Runner]:
    """A runner that is ready, and whose functions get their loader from `unpacked(payload)`. That has `more` too."""
    with Runner({**packed(loader), **more}, [*preload, *PRELOAD]) as runner:
        runner.start(IMPORT_SECONDS)
        yield runner


def unpacked(payload: Payload) -> Loader:
    """In a run: the loader, in a process that is set up as the user's."""
    for handle in payload["handles"]:
        vars(handle.owner)[handle.name] = handle.file
    if settings := payload["torch"]:
        import torch

        from dsexplore.loader.fetching import finish_samples

        torch.set_num_threads(settings.threads)
        torch.multiprocessing.set_sharing_strategy(settings.sharing_strategy)
        finish_samples()
    if payload["has_script"]:  # which a spawned worker of the user's imports, and one of ours cannot
        multiprocessing.reduction.ForkingPickler.reducer_override = _by_value  # type: ignore[method-assign]
    loader = payload["loader"]
    if (inner := torch_loader(loader)) is not None:
        forget_iterator(inner)  # it has not travelled, and a subclass may still count on it
    return loader


def _by_value(_pickler: object, value: Any) -> Any:
    """A step further than `measure.shipping`: the script's classes and functions, from a run on to its workers."""
    is_code = isinstance(value, type | types.FunctionType)
    is_spawning = multiprocessing.context.get_spawning_popen() is not None
    if is_code and is_spawning and value.__module__ == "__main__" and "<" not in value.__qualname__:
        return pickle.loads, (dumps(value),)
    return NotImplemented
