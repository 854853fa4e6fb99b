"""`dx.check_trainer`: follows a few batches of a Trainer from its datasets into its model."""

from typing import TYPE_CHECKING

from dsexplore.base.errors import OptionError
from dsexplore.base.optional import is_instance, require
from dsexplore.base.units import require_positive
from dsexplore.report.results import remember

if TYPE_CHECKING:
    from dsexplore.trainer.report import TrainerReport


def is_trainer(target: object) -> bool:
    """A Trainer of transformers, or of a subclass."""
    return is_instance(target, "transformers.trainer", "Trainer")


def check_trainer(trainer: object, *, rows: int = 128) -> "TrainerReport":
    """Say what would go wrong with a Trainer's data, also behind the first fault. It changes nothing.

    About `rows` rows of each set go through the collator, and a few of their batches through the model.

    >>> print(dx.check_trainer(trainer).to_code())
    """
    if type(trainer).__module__.partition(".")[0] in ("lightning", "pytorch_lightning"):
        raise OptionError(
            f"This {type(trainer).__name__} is Lightning's, and only the Trainer of transformers can be checked. "
            "Check its loaders, as in dx.check(datamodule)."
        )
    require("transformers", "torch")
    if not is_trainer(trainer):
        given = f"the class {trainer.__name__}" if isinstance(trainer, type) else f"of type {type(trainer).__name__}"
        raise OptionError(f"This is {given}, not a Trainer of transformers. Give what Trainer(...) returns.")
    require_positive(rows, "rows")
    from dsexplore.trainer.check import check  # which imports torch

    return remember(check(trainer, rows))
