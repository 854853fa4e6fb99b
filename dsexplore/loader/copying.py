"""The one way to copy a loader, in this process or for a child. The copy keeps its class and its wrappers."""

import copy
import multiprocessing.reduction
import os
import sys
import types
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import cloudpickle

from dsexplore.base.optional import is_instance
from dsexplore.base.usercode import is_user_module
from dsexplore.loader.structure import ORDERING, sent_to_workers, torch_loader, wrapped_loader
from dsexplore.measure.reach import walk
from dsexplore.measure.runner import Runner, start_method
from dsexplore.measure.stand_ins import handle_path

IMPORT_SECONDS = 120  # libraries on a cold network disk can take a minute
PRELOAD = ("dsexplore.loader.copying", "dsexplore.loader.fetching")


def worker_method(loader: Any) -> str | None:
    """How the loader starts its workers. None without any."""
    inner = torch_loader(loader)
    if inner is None or not inner.num_workers:
        return None
    return inner.multiprocessing_context.get_start_method() if inner.multiprocessing_context else start_method()


def has_script() -> bool:
    """Whether a spawned process can run the main module again, which it cannot for a notebook."""
    return os.path.isfile(getattr(sys.modules["__main__"], "__file__", None) or "")


def twin(loader: Any) -> Any:
    """The same loader with workers, samplers and streams of its own, so that the original's epochs go on undisturbed.

    A dataset with an index is shared, and so is anything that holds no DataLoader and is no stream of torch's.
    """
    return _twin(loader, {}) if torch_loader(loader) is not None or _is_stream(loader) else loader


def _is_stream(value: Any) -> bool:
    return is_instance(value, "torch.utils.data", "IterableDataset")


def _twin(original: Any, made: dict[int, Any]) -> Any:
    if id(original) in made:
        return made[id(original)]
    # What closes its files when it goes would close the original's.
    if not hasattr(original, "__dict__") or hasattr(type(original), "__del__") or callable(original):
        return original
    try:
        made[id(original)] = double = object.__new__(type(original))
    except TypeError:  # it extends a built-in type, as a sampler that is a list does
        return copy.copy(original)
    for name, value in vars(original).items():
        if name == "pipeline" and type(value) is list:
            value = [_twin(stage, made) for stage in value]
        elif name in (*ORDERING, wrapped_loader(original)) or _is_stream(value):
            value = _twin(value, made)
        elif type(value) is list and not _is_stream(original):  # a sampler may shuffle its own in place
            value = list(value)
        vars(double)[name] = value
    if "_iterator" in vars(double) and is_instance(double, "torch.utils.data", "DataLoader"):
        double._iterator = None
    return double


def set_workers(loader: Any, **settings: Any) -> None:
    """Give a copy other settings, also those that a DataLoader refuses to change once it is built."""
    held = vars(torch_loader(loader))
    held.update(settings)
    if not held["num_workers"]:
        held.update(timeout=0, persistent_workers=False)


def packed(loader: Any) -> dict[str, Any]:
    """A runner's payload, from which `unpacked` gives the loader."""
    # A fork skips `__getstate__`, so a handle which that leaves out reaches the workers all the same.
    handles = [
        (owner, name, value)
        for _, owner in walk(sent_to_workers(loader))
        if is_user_module(type(owner).__module__)
        for name, value in getattr(owner, "__dict__", {}).items()
        if handle_path(value)
    ]
    torch = sys.modules.get("torch")
    settings = torch and (torch.get_num_threads(), torch.multiprocessing.get_sharing_strategy())
    return {"loader": loader, "handles": handles, "torch": settings, "has_script": has_script()}


@contextmanager
def copy_runner(loader: Any, preload: Sequence[str]) -> Iterator[Runner]:
    """A runner that is ready, and whose functions get their loader from `unpacked(payload)`."""
    with Runner(packed(loader), [*preload, *PRELOAD]) as runner:
        runner.start(IMPORT_SECONDS)
        yield runner


def unpacked(payload: dict[str, Any]) -> Any:
    """In a run: the loader, in a process that is set up as the user's."""
    for owner, name, value in payload["handles"]:
        vars(owner)[name] = value
    if payload["torch"]:
        import torch

        from dsexplore.loader.fetching import finish_samples

        torch.set_num_threads(payload["torch"][0])
        torch.multiprocessing.set_sharing_strategy(payload["torch"][1])
        finish_samples()
    if payload["has_script"]:  # which a spawned worker of the user's imports, and one of ours cannot
        multiprocessing.reduction.ForkingPickler.reducer_override = _by_value  # type: ignore[method-assign]
    return payload["loader"]


def _by_value(_: Any, value: Any) -> Any:
    is_code = isinstance(value, type | types.FunctionType)
    is_spawning = multiprocessing.context.get_spawning_popen() is not None
    if is_code and is_spawning and value.__module__ == "__main__" and "<" not in value.__qualname__:
        return cloudpickle.loads, (cloudpickle.dumps(value),)
    return NotImplemented
