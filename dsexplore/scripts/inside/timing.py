"""Divides the time of a process into waits and steps, for each loader and for the rank."""

from collections.abc import MutableSequence
from dataclasses import dataclass
from typing import NamedTuple

from dsexplore.scripts.inside.gpu import IdleClock
from dsexplore.scripts.inside.messages import Figure


@dataclass(eq=False)
class Account:
    """One loader's. Its time runs while an epoch of it is open, whatever other loaders do meanwhile."""

    figures: MutableSequence[float]
    counted_until: float | None = None  # None between its epochs
    step_seconds: float = 0.0  # not yet part of a `_Call`
    interval_seconds: float = 0.0  # this and the next are since its last batch
    interval_wait_seconds: float = 0.0


class _Call(NamedTuple):
    """One `iter` or `next`, with the time that led up to it."""

    account: Account
    seconds: float
    step_seconds: float
    rank_step_seconds: float
    gave_batch: bool


class Timing:
    """The wait for a loader's very first batch is start-up, and counts nowhere. That at a later epoch's start does."""

    def __init__(self) -> None:
        self._gpu = IdleClock[_Call | None]()
        self._began = 0.0
        self._ended = 0.0
        self._previous: Account | None = None  # if the last call gave a batch
        self._is_training = False  # a look at one batch, with the model built after it, is not yet that

    def begin(self, account: Account, now: float, starts_epoch: bool) -> None:
        figures = account.figures
        has_loop = figures[Figure.BATCHES] > 1 or (not starts_epoch and figures[Figure.EPOCH_BATCHES] > 0)
        self._is_training = self._is_training or has_loop
        if self._previous and self._is_training:  # its step, even if the loop never comes back to it
            self._count_step(self._previous, now)
        if starts_epoch:
            account.counted_until = None
        self._count_step(account, now)
        self._began = now
        self._gpu.begin()

    def _count_step(self, account: Account, now: float) -> None:
        if account.counted_until is not None:
            account.step_seconds += now - account.counted_until
            account.counted_until = now

    def end(self, account: Account, now: float, gave_batch: bool) -> None:
        """Call it before the batch is counted."""
        seconds = now - self._began
        rank_step_seconds = self._began - self._ended if self._is_training else 0.0
        call = _Call(account, seconds, account.step_seconds, rank_step_seconds, gave_batch)
        if not account.figures[Figure.BATCHES]:
            account.figures[Figure.RANK_SECONDS] += rank_step_seconds
        self._gpu.end(call if account.figures[Figure.BATCHES] else None, seconds)
        account.step_seconds = 0.0
        self._previous = account if gave_batch else None
        for finished, idle_seconds in self._gpu.finished():
            if finished:
                _book(finished, idle_seconds)

    def resume(self, account: Account, now: float) -> None:
        """The script goes on. Our own work since `end` is neither a wait nor a step."""
        self._ended = now
        account.counted_until = now if self._previous else None


def _book(call: _Call, wait_seconds: float) -> None:
    """What a call took beyond `wait_seconds` was hidden by the GPU's work, and so is part of the step."""
    account = call.account
    figures = account.figures
    figures[Figure.RANK_SECONDS] += call.rank_step_seconds + call.seconds
    figures[Figure.RANK_WAIT_SECONDS] += wait_seconds
    account.interval_seconds += call.step_seconds + call.seconds
    account.interval_wait_seconds += wait_seconds
    if call.gave_batch:
        figures[Figure.INTERVALS] += 1
        figures[Figure.INTERVAL_SECONDS] += account.interval_seconds
        figures[Figure.INTERVAL_SQUARES] += account.interval_seconds**2
        figures[Figure.WAIT_SECONDS] += account.interval_wait_seconds
        account.interval_seconds = 0.0
        account.interval_wait_seconds = 0.0
