"""Every private name of transformers, accelerate, datasets and torch that a Trainer check rests on.

A missing one raises `NotCheckedError`. So each is fetched outside the blocks that catch the user's own exceptions.
"""

import copy
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import pyarrow as pa
import torch
from transformers import PreTrainedTokenizerBase, Trainer, trainer_utils

from dsexplore.base.aliases import Batch, Dataset, Loader
from dsexplore.base.optional import private

Operator: TypeAlias = Any  # one overload of an operator of torch, or one of higher order
OperatorHook: TypeAlias = Callable[[Operator, Sequence[object], Mapping[str, object]], object]


def kept_columns(trainer: Trainer) -> list[str]:
    """The columns that `remove_unused_columns` leaves."""
    private(trainer, "_set_signature_columns_if_needed")()
    return private(trainer, "_signature_columns")


def train_batch_size(trainer: Trainer) -> int:
    """It differs from that of the arguments once `auto_find_batch_size` has been at work."""
    return private(trainer, "_train_batch_size")


def input_preparer(trainer: Trainer) -> Callable[[Batch], Batch]:
    """What takes a batch to the model's device and type. The stock one is tried here, where no batch is to blame."""
    prepare = private(trainer, "_prepare_inputs")
    if _is_stock(prepare):
        prepare({"input_ids": torch.zeros(1, 1, dtype=torch.int64)})
    return prepare


def drop_own_sampler(trainer: Trainer, is_training: bool) -> bool:
    """Whether a subclass has its own, which may need the whole set. It then makes none."""
    name = "_get_train_sampler" if is_training else "_get_eval_sampler"
    if _is_stock(private(trainer, name)):
        return False
    setattr(trainer, name, lambda *_: None)
    return True


def _is_stock(method: object) -> bool:
    return getattr(method, "__module__", "").startswith("transformers.")


def prepared_loaders(trainer: Trainer) -> list[Loader]:
    """The list to which accelerate adds each loader that the Trainer builds."""
    return private(trainer.accelerator, "_dataloaders")


def counts_shifted_labels(trainer: Trainer) -> bool:
    """Whether the first label of a row is left out of the loss's divisor. Releases without the name count it."""
    return getattr(trainer, "_loss_shifts_labels", False)


def has_given_scheduler(trainer: Trainer) -> bool:
    """Whether its scheduler is the user's, and not one that an earlier `train()` has left."""
    return trainer.lr_scheduler is not None and not private(trainer, "_created_lr_scheduler")


def align_special_tokens(trainer: Trainer, model: torch.nn.Module) -> None:
    """Releases do it in a function or in a method, and the oldest not at all."""
    if hasattr(trainer_utils, "align_special_tokens"):
        trainer_utils.align_special_tokens(model, trainer.processing_class)
    elif hasattr(trainer, "_align_special_tokens"):
        trainer._align_special_tokens()


def copy_backend(tokenizer: PreTrainedTokenizerBase) -> None:
    """Give a fast tokenizer a copy of its vocabulary to work on. A slow one has its own in plain attributes."""
    if hasattr(type(tokenizer), "backend_tokenizer"):
        tokenizer._tokenizer = copy.deepcopy(private(tokenizer, "_tokenizer"))


def stored_positions(dataset: Dataset) -> "pa.ChunkedArray | None":
    """Where each row lies in its table after a shuffle, a split, a filter or an interleave. None before any."""
    indices = private(dataset, "_indices")
    return None if indices is None else indices.table.column(0)


def uncompiled(module: torch.nn.Module) -> torch.nn.Module:
    """The module behind `torch.compile`, or else the module itself."""
    if not has_compiler() or not isinstance(module, private(private(torch, "_dynamo"), "OptimizedModule")):
        return module
    return private(module, "_orig_mod")


def has_compiler() -> bool:
    """Whether torch has loaded its compiler, which takes seconds. Until then nothing is compiled."""
    return "torch._dynamo" in sys.modules


def hooking_operators(hook: OperatorHook) -> AbstractContextManager[object]:
    """In this block, `hook` runs in place of each operator.

    What a hook needs is tried here first, as inside the user's code its failure would seem to be theirs.
    """
    with without_function_hooks(), without_operator_hooks():
        storage_id(torch.empty(0))
    private(torch.ops.aten.add_.Tensor, "_schema")
    dispatch_mode = private(private(torch.utils, "_python_dispatch"), "TorchDispatchMode")

    class Hooked(dispatch_mode):  # type: ignore[misc, valid-type]
        supports_higher_order_operators = True

        def __torch_dispatch__(
            self,
            operator: Operator,
            types: object,
            args: Sequence[object] = (),
            kwargs: Mapping[str, object] | None = None,
        ) -> object:
            return hook(operator, args, kwargs or {})

    return Hooked()


def without_function_hooks() -> AbstractContextManager[object]:
    return private(private(torch, "_C"), "DisableTorchFunction")()


def without_operator_hooks() -> AbstractContextManager[object]:
    return private(private(torch, "_C"), "_DisableTorchDispatch")()


def schema_of(operator: Operator) -> "torch.FunctionSchema | None":
    """None for an operator of higher order."""
    return getattr(operator, "_schema", None)


def storage_id(tensor: torch.Tensor) -> int:
    """What a tensor shares with its views. Unlike an address, it also tells empty storages apart."""
    return private(tensor.untyped_storage(), "_cdata")
