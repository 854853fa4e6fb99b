"""What a Trainer's model can take, and its forward pass as the Trainer would make it."""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Literal, TypeAlias

import torch
import transformers
from torch.nn import functional
from transformers import PreTrainedModel, PreTrainedTokenizerBase, Trainer
from transformers.models.auto import modeling_auto

from dsexplore.base.aliases import Batch, Tensor, Value
from dsexplore.base.labels import IGNORED_LABEL
from dsexplore.trainer import _internals
from dsexplore.trainer.restoring import is_users, same_random_state

CLASSIFIERS = ("SequenceClassification", "ImageClassification", "AudioClassification")
Inputs: TypeAlias = dict[str, Value]  # a batch that names the model's arguments
ModelKind = Literal["causal", "masked", "seq2seq", "classifier", "tagger", "other"]


class OutOfRange(IndexError):
    """Raised in place of the kernel's own assertion, which on a GPU would break CUDA until a restart."""


@dataclasses.dataclass
class ForwardPass:
    """What came of one. `target` and `classes` are those of its cross-entropy."""

    loss: Tensor = None
    error: Exception | None = None
    target: Tensor = None
    classes: int | None = None


class _IndexGuard(torch.overrides.TorchFunctionMode):
    """Stops an index that is out of range before a kernel gets it, and records the cross-entropy."""

    def __init__(self, record: ForwardPass) -> None:
        super().__init__()
        self.record = record

    def __torch_function__(
        self, function: Callable[..., object], types: object, args: Sequence[Value] = (), kwargs: Inputs | None = None
    ) -> object:
        kwargs = kwargs or {}
        if function is functional.embedding:
            _require_below(args[0], len(args[1]), "an embedding of {:,} rows")
        elif function in (functional.cross_entropy, functional.nll_loss) and is_ids(args[1]) and args[0].ndim > 1:
            self.record.target = args[1]
            self.record.classes = args[0].shape[1]
            counted = args[1][args[1] != kwargs.get("ignore_index", IGNORED_LABEL)]
            _require_below(counted, args[0].shape[1], "a loss over {:,} classes")
        return function(*args, **kwargs)


def _require_below(ids: Tensor, limit: int, what: str) -> None:
    if is_ids(ids) and len(wrong := ids[(ids < 0) | (ids >= limit)]):
        raise OutOfRange(f"Index {int(wrong[0])} does not fit {what.format(limit)}")


def is_ids(value: Value, dimensions: int | None = None) -> bool:
    """A tensor of whole numbers that is not empty."""
    is_whole = torch.is_tensor(value) and value.dtype in (torch.int64, torch.int32, torch.int16)
    return is_whole and value.numel() > 0 and dimensions in (None, value.ndim)


def overrides(trainer: Trainer, *methods: str) -> bool:
    """Whether a subclass from outside transformers has its own version of one of these methods."""
    found = (getattr(trainer, name, None) for name in methods)
    return any(method and not getattr(method, "__module__", "").startswith("transformers.") for method in found)


def stand_in(trainer: Trainer) -> Trainer:
    """A shallow copy that takes the Trainer's notes to itself, logs nothing and waits for no other rank."""
    twin = copy.copy(trainer)
    twin.args = copy.copy(trainer.args)
    twin.args.average_tokens_across_devices = False
    twin.log = lambda *_, **__: None
    return twin


def _kind(core: torch.nn.Module) -> ModelKind:
    names = [kind.__name__ for kind in type(core).__mro__]
    if not isinstance(core, PreTrainedModel):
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


def _has_own_step(trainer: Trainer) -> bool:
    """Whether `training_step` gets its loss neither from `compute_loss` nor from the step of its base class."""
    code = getattr(inspect.unwrap(trainer.training_step), "__code__", None)
    return code is not None and not {"compute_loss", "training_step"} & set(code.co_names)


class CheckedModel:
    """A Trainer's model. `module` is what the Trainer calls, and `core` the same without PEFT; neither is compiled."""

    def __init__(self, trainer: Trainer, tokenizer: PreTrainedTokenizerBase | None) -> None:
        self.trainer = trainer
        self.tokenizer = tokenizer
        self._prepare_inputs = _internals.input_preparer(trainer)
        self.module = _internals.uncompiled(trainer.model)
        base = self.module.get_base_model() if hasattr(self.module, "get_base_model") else self.module
        self.core = _internals.uncompiled(base)
        self.is_compiled = self.module is not trainer.model or self.core is not base
        self.name = type(self.core).__name__
        self.kind = _kind(self.core)
        self.parameters = inspect.signature(self.core.forward).parameters
        pretrained = next((part for part in self.core.modules() if isinstance(part, PreTrainedModel)), None)
        self.config = getattr(pretrained, "config", None)
        if pretrained is not None and self.kind != "seq2seq":
            self.config = pretrained.config.get_text_config()
        self.has_own_forward = is_users(type(self.core).forward)
        self.has_own_step = _has_own_step(trainer)
        has_own_function = overrides(trainer, "compute_loss") or getattr(trainer, "compute_loss_func", None) is not None
        self.has_own_loss = self.has_own_forward or self.has_own_step or has_own_function
        self.vocabulary = self._vocabulary(pretrained)
        self.classes = self._classes()
        self.length = self._length()
        self.obstacle = self._obstacle()

    def _vocabulary(self, pretrained: PreTrainedModel | None) -> int | None:
        if pretrained is not None:
            with suppress(AttributeError, NotImplementedError):  # a model of pictures or sound
                return pretrained.get_input_embeddings().num_embeddings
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
        for name, part in self.core.named_modules():
            if name.endswith("position_embeddings") and getattr(part, "padding_idx", None) is not None:
                return part.num_embeddings - part.padding_idx - 1  # RoBERTa counts from after its pad id
        length = getattr(self.config, "max_position_embeddings", 0) or getattr(self.config, "max_target_positions", 0)
        return length if length > 0 else None

    def _obstacle(self) -> str:
        """Why no forward pass can be made before `train()`."""
        trainer = self.trainer
        weight = next(self.module.parameters(), None)
        if trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled:
            return "DeepSpeed or FSDP sets the model up only in train()"
        if weight is not None and weight.device.type != trainer.args.device.type and not trainer.is_model_parallel:
            return "the model moves to its device only in train()"
        compiled_layers = (layer for layer in self.module.modules() if _internals.uncompiled(layer) is not layer)
        if not hasattr(torch.compiler, "set_stance") and next(compiled_layers, None) is not None:
            return "torch before 2.6 would compile the model for it"
        if self.has_own_step:
            return "your training_step makes its own, and would change the gradients"
        return ""

    @property
    def is_rotary(self) -> bool:
        return any(getattr(self.config, name, None) for name in ("rope_parameters", "rope_theta"))

    @property
    def writes_down_media(self) -> bool:
        """Whether its decoder's text belongs to sound or pictures, as Whisper's does."""
        return self.kind == "seq2seq" and self.core.main_input_name != "input_ids"

    @property
    def passes_keywords_on(self) -> bool:
        """Whether it is a wrapper of the user's whose `forward` takes **kwargs."""
        return self.has_own_forward and any(each.kind is each.VAR_KEYWORD for each in self.parameters.values())

    @property
    def pad_id(self) -> int | None:
        """Read anew each time, as some collators set the pad token at their first call."""
        ids = (getattr(owner, "pad_token_id", None) for owner in (self.tokenizer, self.config))
        return next((each for each in ids if each is not None), None)

    @property
    def end_ids(self) -> list[int]:
        ids = getattr(self.config if self.tokenizer is None else self.tokenizer, "eos_token_id", None)
        if ids is None:
            return []
        return [ids] if isinstance(ids, int) else list(ids)

    def takes_input_of(self, batch: Batch) -> bool:
        """Whether the batch holds any input of the model. A loss of the user's own may take anything."""
        names = set(batch) - {"labels"} if isinstance(batch, Mapping) else set()
        return self.has_own_loss or bool(names & self.parameters.keys())

    def align_tokens(self) -> None:
        """`train()` begins by giving the model its tokenizer's special tokens."""
        processor = getattr(self.trainer, "processing_class", None)
        has_tokens = isinstance(getattr(processor, "tokenizer", processor), PreTrainedTokenizerBase)
        if has_tokens and isinstance(self.core, PreTrainedModel):
            _internals.align_special_tokens(self.trainer, self.core)

    def run(self, batch: Batch, is_training: bool = True) -> ForwardPass:
        """A forward pass. Each draws the same dropout, so two losses compare."""
        record = self._run(batch, is_training, with_graph=False)
        if "require grad" in str(record.error):  # a loss that holds a gradient; torch's error has no type of its own
            record = self._run(batch, is_training, with_graph=True)
        return record

    def _run(self, batch: Batch, is_training: bool, with_graph: bool) -> ForwardPass:
        trainer = self.trainer
        record = ForwardPass()
        if self.obstacle:
            return record
        with ExitStack() as stack:
            stack.enter_context(same_random_state(trainer.args.device))
            stack.enter_context(torch.set_grad_enabled(with_graph))
            autocast = trainer.accelerator.autocast()
            autocast.__enter__()
            stack.callback(autocast.__exit__, None, None, None)  # given an exception, older accelerate leaves it on
            if _internals.has_compiler() and hasattr(torch.compiler, "set_stance"):
                stack.enter_context(torch.compiler.set_stance("force_eager"))  # compiling takes minutes
            self.module.train(is_training)
            with _IndexGuard(record):
                self._loss(fresh(batch), is_training, record)
        return record

    def _loss(self, batch: Batch, is_training: bool, record: ForwardPass) -> None:
        """Only what the Trainer's own calls raise is recorded as the model's error."""
        trainer = self.trainer
        count = self._label_count(batch) if is_training else None
        try:
            if is_training:
                inputs = self._prepare_inputs(batch)
                with trainer.compute_loss_context_manager():
                    record.loss = trainer.compute_loss(self.module, inputs, num_items_in_batch=count)
            else:
                record.loss = trainer.prediction_step(self.module, batch, prediction_loss_only=True)[0]
        except Exception as error:
            record.error = error

    def _label_count(self, inputs: Batch) -> Tensor:
        """What the loss divides by, or None where the Trainer would not tell it."""
        trainer = self.trainer
        labels = inputs.get("labels") if isinstance(inputs, Mapping) else None
        is_counted = getattr(trainer, "model_accepts_loss_kwargs", False) or getattr(trainer, "compute_loss_func", None)
        if not is_counted or not isinstance(labels, torch.Tensor):
            return None
        if _internals.counts_shifted_labels(trainer):
            labels = labels[..., 1:]
        return labels.ne(IGNORED_LABEL).sum().to(trainer.args.device)


def fresh(value: Value) -> Value:
    """A copy of rows or of a batch, for code that changes what it is given. Pictures and the like are shared."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    if type(value) in (list, tuple):
        is_flat = bool(value) and isinstance(value[0], int | float | str)
        return type(value)(value if is_flat else map(fresh, value))
    if isinstance(value, dict | transformers.BatchEncoding | transformers.BatchFeature):
        copied: Value = copy.copy(value)
        if not isinstance(value, dict):
            copied.data = {}
        copied.update({name: fresh(item) for name, item in value.items()})
        return copied
    is_owned = hasattr(value, "__array_priority__") or dataclasses.is_dataclass(value)
    return copy.deepcopy(value) if is_owned else value
