"""The user's training step, as a profile and a trial run it."""

import sys

from dsexplore.base.errors import OptionError


def require_step(step: object) -> None:
    """Refuse a step that cannot be called."""
    if step is not None and not callable(step):
        raise OptionError(f"step= is a {type(step).__name__}. Give a function that takes a batch, without calling it.")


def wait_for_gpu() -> None:
    """A step only queues its work on a GPU, and that time would otherwise count as waiting for data."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        torch.cuda.synchronize()
