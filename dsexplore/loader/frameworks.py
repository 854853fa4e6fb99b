"""Finds the loaders in what a framework hands out. Its hooks run on a copy, so the user's object stays as it was."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from dsexplore.base import codes
from dsexplore.base.aliases import Loader
from dsexplore.base.errors import OptionError, one_line, safe_cause
from dsexplore.base.optional import is_instance, require
from dsexplore.base.units import listed, require_positive
from dsexplore.base.usercode import name_of, note_expression, raised_at
from dsexplore.loader import lightning
from dsexplore.loader.scratch_copy import scratch_copy
from dsexplore.loader.structure import is_loader, torch_loader
from dsexplore.measure.randomness import OwnRandomness
from dsexplore.report.findings import Finding

Builder = Callable[[], object]  # gives a loader, or a dict or a list of them
TRAIN = "train"
ITSELF = ""  # the name of a target that holds no loader, and is taken for one


class Found(NamedTuple):
    """A loader with its name, such as "train" or "val/0", and the names of its holder's other loaders."""

    loader: Loader
    name: str = ""
    others: tuple[str, ...] = ()
    next_call: str = ""  # that gives the first of those

    @property
    def notes(self) -> list[Finding]:
        """So that a result for one loader is not taken for one of all."""
        if not self.others:
            return []
        message = f"This result covers only the loader {self.name!r}. Left out: {listed(map(repr, self.others))}."
        return [Finding.of(codes.OTHER_LOADERS, message, f"For another, pass {self.next_call}.")]


class HookError(OptionError):
    """The user's own code failed to make a loader."""


def is_holder(target: object) -> bool:
    """Whether it is no loader itself, and has some."""
    return lightning.is_lightning(target) or _is_trainer(target) or _is_collection(target)


def is_dataset(target: object) -> bool:
    """A dataset of torch's or of `datasets`, or a dict of them, which `batch_size=` turns into a loader."""
    if isinstance(target, Mapping):
        return bool(target) and all(map(is_dataset, target.values()))
    is_of_datasets = is_instance(target, "datasets", "Dataset", "IterableDataset")
    return is_of_datasets or is_instance(target, "torch.utils.data", "Dataset")


def _is_trainer(target: object) -> bool:
    return is_instance(target, "transformers.trainer", "Trainer")


def _is_collection(target: object) -> bool:
    """Its first member tells, as a list of batches may be long."""
    if lightning.is_combined(target):
        return True
    if not isinstance(target, dict | list | tuple):
        return False
    first = next(iter(target.values() if isinstance(target, dict) else target), None)
    return is_loader(first) or _is_collection(first)


def loader_of(target: object, name: str | int | None = None, *, batch_size: int | None = None) -> Loader:
    """The loader that `explore`, `check`, `profile_loader` and `tune` find in the target: its first, or that `name`.

    >>> dx.tune(dx.loader_of(datamodule, "val"))
    """
    return Loaders(target, batch_size).one(None if name is None else str(name)).loader


class Loaders:
    """The loaders of a target, each made only when it is asked for. A loader itself is its own only one."""

    def __init__(self, target: object, batch_size: int | None = None) -> None:
        self._target = target
        self._batch_size = batch_size
        self._builders = _builders(target, batch_size)
        if not self._builders:
            raise OptionError(f"This {type(target).__name__} has no loader. Pass what holds its data, or a DataLoader.")

    @property
    def roles(self) -> list[str]:
        """Such as "train" and "val". One of them may turn out to have several loaders."""
        return list(self._builders)

    def of_role(self, role: str) -> dict[str, Loader]:
        """By their names."""
        if role == ITSELF:
            return {ITSELF: self._target}
        with _reported(self._target, role):
            loaders = dict(_flattened(role, self._builders[role]()))
        if not loaders:
            raise HookError(f"This {type(self._target).__name__} gives no {role} loader. Pass a DataLoader.")
        for name, loader in loaders.items():
            if name_of(self._target, ""):
                note_expression(loader, self._call(name))
        return loaders

    def one(self, name: str | None = None) -> Found:
        """The first, unless it is named."""
        roles = [role for role in self.roles if name in (None, role) or str(name).startswith(f"{role}/")]
        loaders = self.of_role(roles[0]) if roles else {}
        chosen = next((each for each in loaders if name in (None, each, roles[0])), None)
        names = [each for role in self.roles for each in (loaders if role in roles[:1] else [role])]
        if chosen is None:
            known = listed(map(repr, names))
            raise OptionError(f"This {type(self._target).__name__} has no loader {name!r}. Give one of: {known}.")
        others = tuple(each for each in names if each != chosen)
        return Found(loaders[chosen], chosen, others, self._call(others[0]) if others else "")

    def _call(self, name: str) -> str:
        arguments = [name_of(self._target, "...")]
        if self.roles != [name]:
            arguments.append(repr(name))
        if self._batch_size is not None:
            arguments.append(f"batch_size={self._batch_size}")
        return f"dx.loader_of({', '.join(arguments)})"


def _builders(target: Any, batch_size: int | None) -> dict[str, Builder]:
    """That for training comes first."""
    if batch_size is not None:
        builders = _of_datasets(target, batch_size)
    elif lightning.is_lightning(target):
        builders = lightning.builders(target)
    elif _is_trainer(target):
        builders = _of_trainer(target)
    elif _is_collection(target):
        builders = {name: partial(_same, loader) for name, loader in _flattened("", target)}
    else:
        builders = {ITSELF: partial(_same, target)}
    return dict(sorted(builders.items(), key=lambda item: not item[0].lower().startswith(TRAIN)))


def _same(loader: Loader) -> Loader:
    return loader


def _of_datasets(target: Any, batch_size: int) -> dict[str, Builder]:
    require_positive(batch_size, "batch_size")
    if is_holder(target) or torch_loader(target) is not None:
        raise OptionError(
            f"batch_size= is for a bare dataset, and a {type(target).__name__} has its own. Leave it out."
        )
    if isinstance(target, str | bytes) or not (is_dataset(target) or hasattr(target, "__getitem__")):
        raise OptionError(f"A {type(target).__name__} is no dataset. Give one that a DataLoader takes.")
    require("torch", "torch")
    from torch.utils.data import DataLoader

    datasets = target if isinstance(target, Mapping) and is_dataset(target) else {TRAIN: target}
    return {str(name): partial(DataLoader, dataset, int(batch_size)) for name, dataset in datasets.items()}


def _of_trainer(trainer: Any) -> dict[str, Builder]:
    builders: dict[str, Builder] = {}
    if trainer.train_dataset is not None or trainer.eval_dataset is None:  # a subclass may need no set
        builders[TRAIN] = partial(_from_trainer, trainer, "get_train_dataloader")
    if isinstance(trainer.eval_dataset, dict):
        for key in trainer.eval_dataset:
            builders[f"eval/{key}"] = partial(_from_trainer, trainer, "get_eval_dataloader", key)
    elif trainer.eval_dataset is not None:
        builders["eval"] = partial(_from_trainer, trainer, "get_eval_dataloader")
    return builders


def _from_trainer(trainer: object, method: str, *arguments: str) -> Loader:
    """Without Accelerate's wrapper, which would take each batch to the model's device, also in a trial."""
    loader = getattr(scratch_copy(trainer), method)(*arguments)
    return getattr(loader, "base_dataloader", loader)


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Loader]]:
    if not _is_collection(value):
        if value is not None and not (isinstance(value, dict | list | tuple) and not value):
            yield name, value
        return
    members = value.iterables if lightning.is_combined(value) else value
    if is_loader(members):
        members = [members]
    for key, member in members.items() if isinstance(members, dict) else enumerate(members):
        yield from _flattened(f"{name}/{key}" if name else str(key), member)


@contextmanager
def _reported(target: object, role: str) -> Iterator[None]:
    """A hook may split or shuffle at random, and a seeded run has to go on as if it had not been called."""
    try:
        with OwnRandomness({"target": target}).swapped():
            yield
    except Exception as error:
        line = raised_at(error)
        raise HookError(
            f"The {role} loader of this {type(target).__name__} cannot be made: {one_line(error).rstrip('.')}"
            f"{f' ({line})' if line else ''}. Mend that, or make the DataLoader yourself and pass it."
        ) from safe_cause(error)
