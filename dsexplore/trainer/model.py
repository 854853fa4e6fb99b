"""What a Trainer's model can take, and its forward pass as the Trainer would make it."""

import copy
import dataclasses
import inspect
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import torch
import transformers
from torch.nn import functional
from transformers.models.auto import modeling_auto

from dsexplore.trainer.restoring import is_users, same_random_state

IGNORED = -100
CLASSIFIERS = ("SequenceClassification", "ImageClassification", "AudioClassification")


class OutOfRange(IndexError):
    """Raised in place of the kernel's own assertion, which on a GPU would break CUDA until a restart."""


@dataclasses.dataclass
class Pass:
    """One forward pass. `target` and `classes` are those of its cross-entropy."""

    loss: Any = None
    error: Exception | None = None
    target: Any = None
    classes: int | None = None


class _Guard(torch.overrides.TorchFunctionMode):
    def __init__(self, record: Pass) -> None:
        super().__init__()
        self.record = record

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is functional.embedding:
            _require_below(args[0], len(args[1]), "an embedding of {:,} rows")
        elif function in (functional.cross_entropy, functional.nll_loss) and is_ids(args[1]) and args[0].ndim > 1:
            self.record.target = args[1]
            self.record.classes = args[0].shape[1]
            counted = args[1][args[1] != kwargs.get("ignore_index", IGNORED)]
            _require_below(counted, args[0].shape[1], "a loss over {:,} classes")
        return function(*args, **kwargs)


def _require_below(ids: Any, limit: int, what: str) -> None:
    if is_ids(ids) and len(wrong := ids[(ids < 0) | (ids >= limit)]):
        raise OutOfRange(f"Index {int(wrong[0])} does not fit {what.format(limit)}")


def is_ids(value: Any, dimensions: int | None = None) -> bool:
    """A tensor of whole numbers that is not empty."""
    is_whole = torch.is_tensor(value) and value.dtype in (torch.int64, torch.int32, torch.int16)
    return is_whole and value.numel() > 0 and dimensions in (None, value.ndim)


def overrides(trainer: Any, *methods: str) -> bool:
    """Whether a subclass from outside transformers has its own version of one of these methods."""
    found = (getattr(trainer, name, None) for name in methods)
    return any(method and not getattr(method, "__module__", "").startswith("transformers.") for method in found)


def stand_in(trainer: Any) -> Any:
    """A shallow copy that takes the Trainer's notes to itself, logs nothing and waits for no other rank."""
    twin = copy.copy(trainer)
    twin.args = copy.copy(trainer.args)
    twin.args.average_tokens_across_devices = False
    twin.log = lambda *_, **__: None
    return twin


def _uncompiled(module: Any) -> Any:
    return module._modules.get("_orig_mod", module)


def _kind(core: Any) -> str:
    names = [kind.__name__ for kind in type(core).__mro__]
    if not isinstance(core, transformers.PreTrainedModel):
        return "other"
    if any(name.endswith(CLASSIFIERS) for name in names):
        return "classifier"
    if any(name.endswith("TokenClassification") for name in names):
        return "tagger"
    if core.config.is_encoder_decoder:
        return "seq2seq" if core.can_generate() else "other"
    if set(names) & set(modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES.values()):
        return "masked"
    causal = set(modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values())
    return "causal" if any(name in causal or name.endswith("ForCausalLM") for name in names) else "other"


class Model:
    """`kind` is "causal", "masked", "seq2seq", "classifier", "tagger" or "other"."""

    def __init__(self, trainer: Any, tokenizer: Any) -> None:
        self.trainer = trainer
        self.tokenizer = tokenizer
        self.module = _uncompiled(trainer.model)
        base = getattr(self.module, "get_base_model", lambda: self.module)()  # behind PEFT
        self.core = _uncompiled(base)
        self.is_compiled = self.module is not trainer.model or self.core is not base
        self.name = type(self.core).__name__
        self.kind = _kind(self.core)
        self.parameters = inspect.signature(self.core.forward).parameters
        inner = next((part for part in self.core.modules() if isinstance(part, transformers.PreTrainedModel)), None)
        self.config = (
            inner.config.get_text_config() if inner and self.kind != "seq2seq" else getattr(inner, "config", None)
        )
        self.has_own_forward = is_users(type(self.core).forward)
        step = getattr(inspect.unwrap(trainer.training_step), "__code__", None)
        self.has_own_step = step is not None and not {"compute_loss", "training_step"} & set(step.co_names)
        has_own_function = overrides(trainer, "compute_loss") or getattr(trainer, "compute_loss_func", None) is not None
        self.has_own_loss = self.has_own_forward or self.has_own_step or has_own_function
        self.vocabulary = self._vocabulary(inner)
        self.classes = self._classes()
        self.length = self._length()
        self.obstacle = self._obstacle()

    def _vocabulary(self, inner: Any) -> int | None:
        try:
            return inner.get_input_embeddings().num_embeddings
        except (AttributeError, NotImplementedError):
            tables = (part for part in self.core.modules() if isinstance(part, torch.nn.Embedding))
            return next((table.num_embeddings for table in tables), None)

    def _classes(self) -> int | None:
        if self.kind in ("classifier", "tagger"):
            is_plain = getattr(self.core.config, "problem_type", None) in (None, "single_label_classification")
            return self.core.config.num_labels if is_plain and self.core.config.num_labels > 1 else None
        if self.kind == "other":
            return None
        return getattr(self.core.get_output_embeddings(), "out_features", getattr(self.config, "vocab_size", None))

    def _length(self) -> int | None:
        length = getattr(self.config, "max_position_embeddings", None) or getattr(
            self.config, "max_target_positions", 0
        )
        for name, part in self.core.named_modules():
            if name.endswith("position_embeddings") and getattr(part, "padding_idx", None) is not None:
                return part.num_embeddings - part.padding_idx - 1  # RoBERTa counts from after its pad id
        return length if length > 0 else None

    def _obstacle(self) -> str:
        """Why no forward pass can be made before `train()`."""
        trainer = self.trainer
        weight = next(self.module.parameters(), None)
        if trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled:
            return "DeepSpeed or FSDP sets the model up only in train()"
        if weight is not None and weight.device.type != trainer.args.device.type and not trainer.is_model_parallel:
            return "the model moves to its device only in train()"
        if not hasattr(torch.compiler, "set_stance") and any(
            hasattr(each, "_orig_mod") for each in self.module.modules()
        ):
            return "torch before 2.6 would compile the model for it"
        if self.has_own_step:
            return "your training_step makes its own, and would change the gradients"
        return ""

    @property
    def is_rotary(self) -> bool:
        return any(getattr(self.config, name, None) for name in ("rope_parameters", "rope_theta"))

    @property
    def pad_id(self) -> int | None:
        """Read anew each time, as some collators set the pad token at their first call."""
        ids = (getattr(owner, "pad_token_id", None) for owner in (self.tokenizer, self.config))
        return next((each for each in ids if each is not None), None)

    @property
    def end_ids(self) -> list[int]:
        ids = getattr(self.config if self.tokenizer is None else self.tokenizer, "eos_token_id", None)
        return [] if ids is None else [ids] if isinstance(ids, int) else list(ids)

    def align_tokens(self) -> None:
        """`train()` begins by giving the model its tokenizer's special tokens."""
        align = getattr(transformers.trainer_utils, "align_special_tokens", None)
        processor = getattr(self.trainer, "processing_class", None)
        has_tokens = isinstance(getattr(processor, "tokenizer", processor), transformers.PreTrainedTokenizerBase)
        if has_tokens and isinstance(self.core, transformers.PreTrainedModel):
            align(self.core, processor) if align else getattr(self.trainer, "_align_special_tokens", tuple)()

    def run(self, batch: Any, is_training: bool) -> Pass:
        """A forward pass. Each draws the same dropout, so two losses compare."""
        record = self._run(batch, is_training, with_graph=False)
        if "require grad" in str(record.error):  # a loss that holds a gradient
            record = self._run(batch, is_training, with_graph=True)
        return record

    def _run(self, batch: Any, is_training: bool, with_graph: bool) -> Pass:
        trainer = self.trainer
        record = Pass()
        if self.obstacle:
            return record
        with ExitStack() as stack:
            stack.enter_context(same_random_state(trainer.args.device))
            stack.enter_context(torch.set_grad_enabled(with_graph))
            stack.enter_context(trainer.accelerator.autocast())
            if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
                stack.enter_context(torch.compiler.set_stance("force_eager"))  # compiling takes minutes
            self.module.train(is_training)
            try:
                with _Guard(record):
                    record.loss = self._loss(fresh(batch), is_training)
            except Exception as error:
                record.error = error
        return record

    def _loss(self, batch: Any, is_training: bool) -> Any:
        trainer = self.trainer
        if not is_training:
            return trainer.prediction_step(self.module, batch, prediction_loss_only=True)[0]
        inputs = trainer._prepare_inputs(batch)
        labels = inputs.get("labels") if isinstance(inputs, Mapping) else None
        is_counted = getattr(trainer, "model_accepts_loss_kwargs", False) or getattr(trainer, "compute_loss_func", None)
        if isinstance(labels, torch.Tensor) and getattr(trainer, "_loss_shifts_labels", False):
            labels = labels[..., 1:]
        count = labels.ne(IGNORED).sum() if is_counted and isinstance(labels, torch.Tensor) else None
        with trainer.compute_loss_context_manager():
            return trainer.compute_loss(self.module, inputs, num_items_in_batch=count)


def fresh(value: Any) -> Any:
    """A copy of rows or of a batch, for code that changes what it is given. Pictures and the like are shared."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    if type(value) in (list, tuple):
        return type(value)(value if value and isinstance(value[0], int | float | str) else map(fresh, value))
    if isinstance(value, dict | transformers.BatchEncoding | transformers.BatchFeature):
        copied: Any = copy.copy(value)
        if not isinstance(value, dict):
            copied.data = {}
        copied.update({name: fresh(item) for name, item in value.items()})
        return copied
    is_owned = hasattr(value, "__array_priority__") or dataclasses.is_dataclass(value)
    return copy.deepcopy(value) if is_owned else value
