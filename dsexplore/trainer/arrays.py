"""Puts the values of tensors and NumPy arrays back, whatever their size, without holding a second model in memory.

A tensor is saved just before torch first writes to it. NumPy has no such hook, so an array is saved when it is met.
"""

import math
import os
import sys
import tempfile
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import BinaryIO, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.overrides import TorchFunctionMode

from dsexplore.base.aliases import Value
from dsexplore.base.units import KIB, MIB
from dsexplore.trainer import _internals
from dsexplore.trainer._internals import Operator

IN_MEMORY_BYTES = 64 * MIB  # of saved values; the rest goes to a temporary file
CHUNK_BYTES = 4 * MIB
SMALL_BYTES = 64 * KIB  # such a tensor is saved at once, in case that a thread of DataParallel updates it
# What hands a tensor's memory to code that torch does not see.
EXPOSING = {"numpy", "__array__", "__dlpack__", "data_ptr", "storage", "untyped_storage", "apply_", "map_"}
LIFT_FRESH = torch.ops.aten.lift_fresh.default  # hands on what torch.tensor has made
STATISTICS = ("running_mean", "running_var")  # a batch norm writes to them, though its schema does not say so


class SavedArrays:
    """Saves values, and has `stack` put them back when it closes.

    It looks at a tensor without the function hooks, as its own look must not count as an exposure.
    """

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._room_bytes = IN_MEMORY_BYTES
        self._file: BinaryIO | None = None  # it has no name, so a kill leaves nothing
        self._large: list[torch.Tensor] = []
        self._saved: set[Hashable] = set()
        self._made_here: set[int] = set()  # the storages of tensors that the check itself has brought about
        self._pid = os.getpid()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """In this block, any older tensor is saved before it is written to."""
        with _internals.hooking_operators(self._run_operator), _Exposures(self):
            yield

    def keep_tensor(self, tensor: torch.Tensor) -> None:
        """Record what no operator tells of: `tensor.data = …`, `requires_grad`, and a lazy weight's first use."""
        with _internals.without_function_hooks():
            self._stack.callback(_rebind, tensor, type(tensor), tensor.data, tensor.requires_grad)
            if tensor.numel() * tensor.element_size() <= SMALL_BYTES:
                self.save_tensor(tensor)
            else:
                self._large.append(tensor)

    def save_large_tensors(self) -> None:
        """For code that starts threads, in which no write is seen."""
        for tensor in self._large:
            self.save_tensor(tensor)

    def save_tensor(self, tensor: torch.Tensor) -> None:
        """Save the values as they are now, unless that has been done."""
        if os.getpid() != self._pid:  # a forked worker has tensors of its own
            return
        with _internals.without_function_hooks():
            if tensor.is_meta or torch.nn.parameter.is_lazy(tensor):
                return
            storage = _storage(tensor)
            if storage in self._made_here:
                return
            key = id(tensor) if storage is None else _place(tensor)
            if key in self._saved:
                return
            self._saved.add(key)
            if storage is None:
                self._stack.callback(_write_tensor, tensor, tensor.detach().clone())
                return
            with _internals.without_operator_hooks():
                for chunk in _chunks(_without_repeats(tensor.data), tensor.element_size()):
                    self._stack.callback(_restore_tensor, chunk, self._store(_tensor_bytes(chunk)))

    def save_array(self, array: NDArray[np.generic]) -> None:
        if not array.flags.writeable or not array.nbytes:
            return
        if array.dtype.hasobject:
            self._stack.callback(np.copyto, array, array.copy())
            return
        for chunk in _chunks(np.asarray(array), array.itemsize):
            self._stack.callback(_restore_array, chunk, self._store(chunk.tobytes()))

    def _run_operator(self, operator: Operator, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        for position, name in _written_arguments(operator):
            for tensor in _tensors(args[position] if position < len(args) else kwargs.get(name)):
                self.save_tensor(tensor)
        results = operator(*args, **kwargs)
        if operator is LIFT_FRESH:
            self._note_new(results, ())
        elif not _gives_views(operator):
            self._note_new(results, args)
        return results

    def _note_new(self, results: object, arguments: object) -> None:
        """A result is new unless it is a view of an argument, which not every schema admits."""
        with _internals.without_function_hooks():
            given = [_storage(tensor) for tensor in _tensors(arguments)]
            for tensor in _tensors(results):
                if (storage := _storage(tensor)) is not None and storage not in given:
                    self._made_here.add(storage)

    def _store(self, content: bytes) -> Callable[[], bytes]:
        """A function that gives `content` again."""
        if len(content) > self._room_bytes:
            try:
                return self._spill(content)
            except OSError:  # with no room on the disk, more memory is the lesser harm
                self._room_bytes = sys.maxsize
        self._room_bytes -= len(content)
        return lambda: content

    def _spill(self, content: bytes) -> Callable[[], bytes]:
        if self._file is None:
            self._file = self._stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        file = self._file
        offset = file.seek(0, os.SEEK_END)
        size = len(content)
        if file.write(content) != size:
            raise OSError("the disk is full")

        def read() -> bytes:
            file.seek(offset)
            return file.read(size)

        return read


class _Exposures(TorchFunctionMode):
    def __init__(self, arrays: SavedArrays) -> None:
        super().__init__()
        self._arrays = arrays

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        if getattr(function, "__name__", "") in EXPOSING and args and isinstance(args[0], torch.Tensor):
            self._arrays.save_tensor(args[0])
        return function(*args, **kwargs or {})


@cache
def _written_arguments(operator: Operator) -> list[tuple[int, str]]:
    """The position and the name of each argument that an operator writes to."""
    schema = _internals.schema_of(operator)
    if schema is None:
        return []
    return [
        (position, argument.name)
        for position, argument in enumerate(schema.arguments)
        if (argument.alias_info is not None and argument.alias_info.is_write) or argument.name in STATISTICS
    ]


@cache
def _gives_views(operator: Operator) -> bool:
    schema = _internals.schema_of(operator)
    return schema is None or any(each.alias_info is not None for each in schema.returns)


def _tensors(value: object) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    found = []
    if isinstance(value, (list, tuple)):
        for item in value:
            if not isinstance(item, int):
                found += _tensors(item)
    return found


def _storage(tensor: torch.Tensor) -> int | None:
    """What a tensor shares with its views. None for one that is sparse, nested or quantised, or wraps others."""
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if is_wrapper or tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        return None
    try:
        return _internals.storage_id(tensor)
    except (RuntimeError, NotImplementedError):  # inside torch.func
        return None


def _without_repeats(tensor: torch.Tensor) -> torch.Tensor:
    """torch refuses to copy into an expanded tensor."""
    for dimension, stride in enumerate(tensor.stride()):
        if stride == 0 and tensor.shape[dimension] > 1:
            tensor = tensor.narrow(dimension, 0, 1)
    return tensor


def _chunks(array: Value, item_bytes: int) -> Iterator[Value]:
    """Views of a tensor or an array that cover it, each of at most `CHUNK_BYTES` or one value."""
    size_bytes = item_bytes * math.prod(array.shape)
    if size_bytes <= max(CHUNK_BYTES, item_bytes):
        if size_bytes:
            yield array
    elif len(array) == 1:
        yield from _chunks(array[0], item_bytes)
    else:
        step = max(1, len(array) * CHUNK_BYTES // size_bytes)
        for start in range(0, len(array), step):
            yield from _chunks(array[start : start + step], item_bytes)


def _tensor_bytes(tensor: torch.Tensor) -> bytes:
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu")
    flat.view(tensor.shape).copy_(tensor)
    return flat.view(torch.uint8).numpy().tobytes()


def _restore_tensor(tensor: torch.Tensor, read: Callable[[], bytes]) -> None:
    if (content := read()) != _tensor_bytes(tensor):
        saved = torch.frombuffer(bytearray(content), dtype=torch.uint8).view(tensor.dtype)
        _write_tensor(tensor, saved.view(tensor.shape))


def _write_tensor(tensor: torch.Tensor, saved: torch.Tensor) -> None:
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        tensor.copy_(saved)


def _restore_array(array: NDArray[np.generic], read: Callable[[], bytes]) -> None:
    if (content := read()) != array.tobytes():
        array[...] = np.frombuffer(content, array.dtype).reshape(array.shape)


def _rebind(tensor: torch.Tensor, kind: type, data: torch.Tensor, requires_grad: bool) -> None:
    if _storage(data) is not None and _place(tensor.data) != _place(data):
        tensor.data = data
    if type(tensor) is not kind:
        tensor.__class__ = kind
    if tensor.requires_grad != requires_grad and tensor.is_leaf:
        tensor.requires_grad = requires_grad


class _Place(NamedTuple):
    """Two tensors with the same place show the same values."""

    storage: int | None
    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def _place(tensor: torch.Tensor) -> _Place:
    return _Place(_storage(tensor), tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride())
