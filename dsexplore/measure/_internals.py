"""The private names of torch and `datasets` that measuring and shipping rest on."""

from types import ModuleType
from typing import Any, TypeAlias

from dsexplore.base.aliases import Loader, Tensor
from dsexplore.base.optional import is_instance, private

Storage: TypeAlias = Any  # of torch, typed or untyped


def iterator_class(dataloader: ModuleType) -> type:
    """The base of every DataLoader's iterator."""
    return private(dataloader, "_BaseDataLoaderIter")


def sparse_bytes(tensor: Tensor) -> int:
    """The public `values` and `indices` refuse a tensor that is not coalesced."""
    return private(tensor, "_values")().nbytes + private(tensor, "_indices")().nbytes


def untyped(storage: Storage) -> Storage:
    """The bytes behind a typed storage. The public way warns that such storages will go."""
    return private(storage, "_untyped_storage")


def typed(storage: Storage, dtype: object) -> Storage:
    """The reverse of `untyped`, also without the warning."""
    import torch

    return torch.storage.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def patched_module(value: object) -> ModuleType | None:
    """`datasets` replaces `os`, `np` and others in any module that defines a builder. The module behind such a one."""
    is_patched = is_instance(value, "datasets.utils.patching", "_PatchedModuleObj")
    return private(value, "_original_module") if is_patched else None


def state_without_workers(loader: Loader) -> dict[str, object] | None:
    """A DataLoader's attributes, less its persistent workers. None for a wrapper, which has no place for any."""
    return {**vars(loader), "_iterator": None} if "_iterator" in vars(loader) else None
