"""Gets the loaders of Lightning's modules, by the hooks that `fit` would call."""

import logging
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from dsexplore.base.optional import is_instance
from dsexplore.loader.scratch_copy import scratch_copy
from dsexplore.loader.structure import epoch_batches, torch_loader

PACKAGES = ("lightning.pytorch", "pytorch_lightning")
STAGES = {"train": "fit", "val": "fit", "test": "test", "predict": "predict"}  # that `setup` gets for each loader
FITTED = {"train": "train_dataloader", "val": "val_dataloaders", "test": "test_dataloaders"}  # in a used Trainer


def _package_of(target: object, *classes: str) -> str | None:
    return next((package for package in PACKAGES if is_instance(target, package, *classes)), None)


def is_lightning(target: object) -> bool:
    """Lightning's Trainer or one of its modules, under either name of the package."""
    return _package_of(target, "Trainer", "LightningModule", "LightningDataModule") is not None


def is_combined(target: object) -> bool:
    """Its loader that draws on several."""
    return any(is_instance(target, f"{package}.utilities", "CombinedLoader") for package in PACKAGES)


def builders(target: Any) -> dict[str, Callable[[], object]]:
    """What makes each loader that the target has."""
    if _package_of(target, "Trainer"):
        roles = [role for role, name in FITTED.items() if getattr(target, name) is not None]
        return {role: partial(getattr, target, FITTED[role]) for role in roles}
    hooks = _Hooks(target)
    return {role: partial(hooks.loader, role) for role in STAGES if _has_hook(target, f"{role}_dataloader")}


def _has_hook(module: object, name: str) -> bool:
    """`from_datasets` sets them on the instance."""
    if name in vars(module):
        return vars(module)[name] is not None
    owner = next(kind for kind in type(module).__mro__ if name in vars(kind))
    return owner.__name__ != "DataHooks"  # whose own only raise


class _Hooks:
    """One copy is set up for each stage, so that the loaders for training and validation come from one split."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self._copies: dict[str, Any] = {}

    def loader(self, role: str) -> object:
        """`prepare_data` may download and write, so it runs only where there is no loader without it."""
        with suppress(Exception):  # which the second try raises again, if it is more than that
            loader = self._call(role, in_full=False)
            if torch_loader(loader) is None or (loader.dataset is not None and epoch_batches(loader) != 0):
                return loader
        self._copies.pop(STAGES[role], None)
        return self._call(role, in_full=True)

    def _call(self, role: str, in_full: bool) -> Any:
        stage = STAGES[role]
        if stage not in self._copies:
            copy = scratch_copy(self._module)
            if in_full:
                _attach_trainer(copy)
                copy.prepare_data()
            copy.setup(stage=stage)
            self._copies[stage] = copy
        return getattr(self._copies[stage], f"{role}_dataloader")()


def _attach_trainer(copy: Any) -> None:
    """Hooks ask their Trainer for the rank and the number of ranks. This one says that it is alone."""
    with suppress(RuntimeError):  # as a LightningModule without one raises
        if copy.trainer is not None:
            return
    package = _package_of(copy, "LightningModule", "LightningDataModule") or PACKAGES[0]
    announcer = logging.getLogger(f"{package}.utilities.rank_zero")  # of the devices that it will not use
    was_disabled = announcer.disabled
    announcer.disabled = True
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            copy.trainer = sys.modules[package].Trainer(accelerator="cpu", devices=1, barebones=True)
    finally:
        announcer.disabled = was_disabled
