"""Names for the user's objects. Their libraries are optional, and wrappers stand in for them, so none has a type."""

from collections.abc import Callable
from typing import Any, TypeAlias

Loader: TypeAlias = Any  # a DataLoader, a webdataset pipeline, or whatever wraps one
Dataset: TypeAlias = Any  # of torch, `datasets` or webdataset, or the user's own
Sample: TypeAlias = Any  # what a dataset gives for one row
Batch: TypeAlias = Any  # what a loader yields
Tensor: TypeAlias = Any  # of torch
Value: TypeAlias = Any  # what one column of one row holds
Collator: TypeAlias = Callable[[list[Sample]], Batch]
TrainingStep: TypeAlias = Callable[[Batch], object]
