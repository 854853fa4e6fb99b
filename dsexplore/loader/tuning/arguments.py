"""The arguments with which an export builds a loader again.

`loader.copying` copies a live loader. An export is text that runs without dsexplore, so it has to name what it can.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from torch.utils import data

from dsexplore.base.aliases import Loader
from dsexplore.base.errors import OptionError
from dsexplore.base.usercode import name_of
from dsexplore.loader._internals import ITERATOR, has_set_length
from dsexplore.loader.structure import Sampler, torch_loader, wrapped_loader

CLASS_BOOKKEEPING = {"__init__", "__module__", "__doc__", "__parameters__", "__firstlineno__", "__static_attributes__"}


@dataclass(frozen=True)
class Arguments:
    """`plain` values are written into the export, and `objects` are passed to it.

    A subclass or a wrapper is itself the one object, as only a copy of it is sure to do what it does. `inner` then has
    the attributes that lead to its DataLoader.
    """

    plain: dict[str, object]
    objects: dict[str, object]
    inner: tuple[str, ...] = ()

    @property
    def needs_copy(self) -> bool:
        return "loader" in self.objects

    def typed(self, loader: Loader) -> dict[str, str]:
        """The dataset and the `objects` as the user would type them, with "..." for what no variable leads to."""
        name = name_of(loader, "")
        typed = {}
        for key, value in {"dataset": torch_loader(loader).dataset, **self.objects}.items():
            if own_name := "" if value is loader else name_of(value, ""):
                typed[key] = own_name
                continue
            source = name
            if name.endswith(")") and self.objects:  # a second call would make a second loader, with another dataset
                source = f"(loader := {name})"
                name = "loader"
            path = [source] if value is loader else [source, *self.inner, key]
            typed[key] = ".".join(path) if name else "..."
        return typed


def arguments_of(loader: Loader) -> Arguments:
    if _is_plain_loader(loader):
        return _plain_arguments(loader)
    inner = list[str]()
    holder = loader
    while holder is not torch_loader(loader):
        if not (name := wrapped_loader(holder)):
            raise OptionError(
                f"A {type(loader).__name__} cannot be built again with other settings. Tune the DataLoader in it."
            )
        _refuse_running(holder)
        inner.append(name)
        holder = vars(holder)[name]
    _refuse_running(holder)
    return Arguments({}, {"loader": loader}, tuple(inner))


def _refuse_running(holder: Loader) -> None:
    for name, value in vars(holder).items():
        if name != ITERATOR and isinstance(value, Iterator) and not hasattr(value, "read"):
            raise OptionError(
                f"This {type(holder).__name__} keeps a running iterator in `{name}`, which other settings would not "
                "reach. Tune a plain DataLoader with the same arguments, and make the edit where you build this one."
            )


def _is_plain_loader(loader: Loader) -> bool:
    """A DataLoader, or a subclass that does no more than fill in its arguments."""
    kinds = type(loader).__mro__
    if data.DataLoader not in kinds or torch_loader(loader) is not loader:
        return False
    added = {name for kind in kinds if kind not in data.DataLoader.__mro__ for name in vars(kind)}
    if not added <= CLASS_BOOKKEEPING:
        return False
    return type(loader) is data.DataLoader or vars(loader).keys() <= vars(data.DataLoader([])).keys()


def _plain_arguments(loader: Loader) -> Arguments:
    plain: dict[str, object] = {}
    objects = {"worker_init_fn": loader.worker_init_fn, "generator": loader.generator}
    if loader.collate_fn is not (data.default_convert if loader.batch_sampler is None else data.default_collate):
        objects["collate_fn"] = loader.collate_fn
    if loader.batch_size is None and loader.batch_sampler is not None:
        objects["batch_sampler"] = loader.batch_sampler
    else:
        plain["batch_size"] = None if loader.batch_size is None else int(loader.batch_size)
        if _is_plain_shuffle(loader):
            plain["shuffle"] = True
        elif not isinstance(loader.dataset, data.IterableDataset) and not _covers(loader, data.SequentialSampler):
            objects["sampler"] = loader.sampler
    context = loader.multiprocessing_context
    optional = {
        "drop_last": loader.drop_last,
        "timeout": loader.timeout,
        "multiprocessing_context": context.get_start_method() if context else None,
        "pin_memory_device": loader.pin_memory_device,
    }
    plain.update({name: value for name, value in optional.items() if value})
    if not getattr(loader, "in_order", True):
        plain["in_order"] = False
    return Arguments(plain, {name: value for name, value in objects.items() if value is not None})


def _covers(loader: Loader, kind: type[Sampler]) -> bool:
    """Whether the sampler is of this kind, and over the loader's whole dataset."""
    return type(loader.sampler) is kind and loader.sampler.data_source is loader.dataset


def _is_plain_shuffle(loader: Loader) -> bool:
    sampler = loader.sampler
    if not _covers(loader, data.RandomSampler) or sampler.replacement:
        return False
    return not has_set_length(sampler) and sampler.generator is loader.generator
