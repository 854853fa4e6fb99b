"""How much a batch holds."""

import dataclasses
from collections.abc import Iterator, Mapping

from dsexplore.base.aliases import Batch, Tensor, Value
from dsexplore.base.optional import is_instance
from dsexplore.measure._internals import sparse_bytes

NUMBER_BYTES = 8  # a Python number counts as it would in a 64-bit array


def leaves(batch: Batch) -> Iterator[Value]:
    """The values in a batch, however it nests them. An object that is there twice comes once."""
    pending = [batch]
    seen = {}
    while pending:
        value: Value = pending.pop()
        if not isinstance(value, int | float | str | bytes):
            if id(value) in seen:
                continue
            seen[id(value)] = value  # kept, so that its id is not used again
        if isinstance(value, Mapping):
            pending += reversed(list(value.values()))
        elif isinstance(value, list | tuple | set | frozenset):
            pending += reversed(list(value))
        elif getattr(value, "dtype", None) == "O":
            pending += reversed(list(value.flat if hasattr(value, "flat") else value))
        elif dataclasses.is_dataclass(value):
            pending += [getattr(value, field.name, None) for field in reversed(dataclasses.fields(value))]
        elif _own_bytes(value) is None and hasattr(value, "__dict__") and not callable(value):
            pending.append(vars(value))
        else:
            yield value


def _own_bytes(value: Value) -> int | None:
    if is_instance(value, "torch", "Tensor"):
        if value.is_sparse:
            return sparse_bytes(value)
        return value.numel() * value.element_size()
    if isinstance(getattr(value, "nbytes", None), int):
        return value.nbytes
    if isinstance(value, str | bytes | bytearray):
        return len(value.encode(errors="replace") if isinstance(value, str) else value)
    if isinstance(value, int | float):
        return NUMBER_BYTES
    if is_instance(value, "PIL.Image", "Image"):
        return len(value.tobytes())
    if is_instance(value, "pandas", "DataFrame"):
        return int(value.memory_usage(index=False, deep=True).sum())
    return None


def payload_bytes(batch: Batch) -> int:
    """The bytes of all tensors, arrays, text and numbers in a batch, without Python's overhead."""
    return sum(_own_bytes(leaf) or 0 for leaf in leaves(batch))


def tensors(batch: Batch) -> list[Tensor]:
    """The dense torch tensors in a batch, which a worker hands over in shared memory."""
    return [leaf for leaf in leaves(batch) if is_instance(leaf, "torch", "Tensor") and not leaf.is_sparse]
