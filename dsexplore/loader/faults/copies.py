"""The runs of one check: each on a new copy of the loader, and all within one deadline."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from dsexplore.base.aliases import Loader
from dsexplore.loader.faults.blaming import Wording
from dsexplore.loader.faults.failures import Ending
from dsexplore.loader.faults.traces import Traces
from dsexplore.measure.allowance import budget_bytes
from dsexplore.measure.runner import Outcome, Runner

STACK_SECONDS = 0.6  # for a stuck run to write its stacks before it is killed
TRIAL_SHARE = 0.6  # of the time that is left, for a run with fixes, with the step, or with the likely cause


@dataclass
class Copies:
    """`name` is the user's for the loader. `advance` is called after each run."""

    loader: Loader
    name: str
    world_size: int
    seconds: float
    has_step: bool
    advance: Callable[[], object] = lambda: None
    _runner: Runner = field(init=False)
    _deadline: float = 0.0

    def start(self, runner: Runner) -> None:
        self._runner = runner
        self._deadline = time.monotonic() + self.seconds

    @property
    def left_seconds(self) -> float:
        return max(0, self._deadline - time.monotonic())

    def run(self, function: Callable[..., object], code: str, seconds: float, **arguments: object) -> Outcome:
        """`code` defines the `fix_loader` that the copy goes through, or is empty."""
        outcome = self._runner.run(function, code=code, seconds=seconds, budget_bytes=budget_bytes(None), **arguments)
        self.advance()
        if outcome.status == "interrupted":
            raise KeyboardInterrupt
        return outcome

    def watched(
        self, function: Callable[..., object], code: str, share: float, wording: Wording, **arguments: object
    ) -> Ending:
        """A run with this share of the time that is left."""
        seconds = share * self.left_seconds
        traces = Traces(Path(tempfile.mkdtemp(dir=self._runner.scratch)))
        deadline = time.monotonic() + max(seconds - STACK_SECONDS, seconds / 2)
        outcome = self.run(function, code, seconds, traces=traces, deadline=deadline, **arguments)
        return Ending(outcome, traces, deadline, seconds, wording)
