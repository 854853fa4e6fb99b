"""Library code as it is read and exported: plain functions that do what the library's own do. None is ever called."""

import bisect
import sys
from collections.abc import Callable
from typing import Any

from dsexplore.base.optional import is_instance
from dsexplore.loader.cheaper import known
from dsexplore.loader.recipes.kept_steps import _last_steps, _unloaded_rows

Model = Callable[..., Any]
ARRANGED_BY_COMPOSE = {"force_apply", "images", "masks", "volumes", "masks3d"}  # keywords, in albumentations
COMPOSES = ("torchvision.transforms.transforms", "torchvision.transforms.v2._container")


def _subset_item(self: Any, index: Any) -> Any:
    return self.dataset[self.indices[index]]


def _subset_rows(self: Any, indices: Any) -> Any:
    return self.dataset.__getitems__([self.indices[index] for index in indices])


def _concatenated_item(self: Any, index: Any) -> Any:
    row = range(self.cumulative_sizes[-1])[index]
    part = bisect.bisect_right(self.cumulative_sizes, row)
    return self.datasets[part][row - (self.cumulative_sizes[part - 1] if part else 0)]


def _formatted_rows(self: Any, indices: Any) -> Any:
    return [self[index] for index in indices]


def _transformed_rows(self: Any, indices: Any) -> Any:
    batch = _unloaded_rows(self, indices)
    batch = self._format_kwargs["transform"](batch)
    return [{name: column[at] for name, column in batch.items()} for at in range(len(batch[next(iter(batch))]))]


def _transformed_item(self: Any, index: Any) -> Any:
    batch = _unloaded_rows(self, [index])
    batch = self._format_kwargs["transform"](batch)
    return {name: column[0] for name, column in batch.items()}


def _composed(self: Any, image: Any) -> Any:
    for step in self.transforms:
        image = step(image)
    return image


def _composed_together(self: Any, *inputs: Any) -> Any:
    for step in self.transforms:
        inputs = step(*inputs)
    return inputs


def _sequence(self: Any, value: Any) -> Any:
    for step in self:
        value = step(value)
    return value


def _lambda(self: Any, image: Any) -> Any:
    return self.lambd(image)


def albumentations_steps(self: Any, count: int, /, **data: Any) -> Any:
    """The Compose draws for itself, so only the first `count` steps are taken out of it."""
    if self.p < 1 or self.processors or self.save_applied_params:
        return _last_steps(self, 0)(**data)
    for step in self.transforms[:count]:
        data = step(**data)
    return _last_steps(self, count)(**data)


def first_albumentations(compose: Any) -> int:
    """How many steps at its start are fixed, and leave arrays for the rest of it."""
    steps = compose.transforms
    can_leave = [known.nature_of(step) == "fixed" and not type(step).__name__.startswith("ToTensor") for step in steps]
    return [*can_leave, False].index(False)


def _inherits(holder: object, module: str, kind: str, method: str) -> bool:
    base = getattr(sys.modules.get(module), kind, None)
    return base is not None and isinstance(holder, base) and getattr(type(holder), method) is getattr(base, method)


def has_transform(dataset: Any) -> bool:
    """Of a dataset of `datasets`."""
    return dataset.format["type"] == "custom"


def is_table(value: object) -> bool:
    """A dataset of `datasets` whose rows depend on their number alone."""
    return _inherits(value, "datasets", "Dataset", "__getitem__") and not has_transform(value)


def model_of_item(holder: Any, method: Any) -> Model | None:
    """For the `__getitem__` or `__getitems__` of a library's dataset."""
    if not method.__module__.startswith(("torch.utils.data.", "datasets.")):
        return None
    is_batch = method.__name__ == "__getitems__"
    if method.__qualname__.startswith("Subset."):
        return _subset_rows if is_batch else _subset_item
    if method.__qualname__.startswith("ConcatDataset."):
        return _concatenated_item
    if is_table(holder):
        return _formatted_rows if is_batch else None
    if _inherits(holder, "datasets", "Dataset", "__getitem__") and not holder.format["output_all_columns"]:
        return _transformed_rows if is_batch else _transformed_item
    return None


def model_of_call(step: Any, positional: int) -> Model | None:
    """For a transform that only holds others."""
    kind = type(step)
    if kind.__module__ in COMPOSES and kind.__name__ == "Compose" and positional:
        return _composed if positional == 1 else _composed_together
    if kind.__module__ == COMPOSES[0] and kind.__name__ == "Lambda":
        return _lambda
    if _inherits(step, "torch.nn", "Sequential", "forward"):
        return _sequence
    if is_instance(step, "albumentations", "Compose") and kind.__name__ == "Compose" and not positional:
        return albumentations_steps
    return None
