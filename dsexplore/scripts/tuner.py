"""`dx.tune_script`: runs a command as far as a loader's first iteration, and tunes that loader."""

import os
import pickle
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

from dsexplore.base.errors import DsexploreError, OptionError
from dsexplore.base.interrupts import stop_after_cell
from dsexplore.base.units import listed, require_positive
from dsexplore.loader.epochs import EPOCHS
from dsexplore.loader.tuning.cheapening import Wishes
from dsexplore.loader.tuning.result import LoaderTuning
from dsexplore.loader.tuning.tuner import require_counts
from dsexplore.measure.allowance import budget_bytes
from dsexplore.measure.runner import exit_words
from dsexplore.report.results import remember
from dsexplore.scripts.command import Typed, command_of
from dsexplore.scripts.inside.halting import CLAIM_FILE, Passed, Tuned, Wish, answers
from dsexplore.scripts.inside.hook import WISH_FILE
from dsexplore.scripts.job import UNSEEN_FIX, Job, escape_under, job_folder, own_failure
from dsexplore.scripts.tuning import ScriptTuning

POLL_SECONDS = 0.1
INTERRUPT_SECONDS = 10  # for a tuner that was interrupted too to say what it has measured
NAME = re.compile(r".+:\d+(#\d+)?")


def tune_script(
    command: Typed,
    loader: str | None = None,
    *,
    workers: Sequence[int] | None = None,
    epochs: int = EPOCHS,
    disk_budget: int | str | None = None,
    memory_budget: int | str | None = None,
    seconds: float = 60,
) -> ScriptTuning:
    """Tune a loader of a script that stays unchanged. The script runs until it first iterates it, and is killed there.

    `loader` is a name from a run's `loaders`; by default it is the first that is iterated. The other options are those
    of `dx.tune_loader`, and `seconds` count from that moment.

    >>> tuning = dx.tune_script("python train.py --lr 0.1", loader="train.py:21")
    >>> tuning.edit
    """
    parsed = command_of(command)
    if loader is not None and not (isinstance(loader, str) and NAME.fullmatch(loader)):
        raise OptionError(f'loader={loader!r} names no loader. Give a name from run.loaders, such as "train.py:21".')
    # The script may take minutes to get there, so a wrong option is refused now.
    require_counts(workers)
    require_positive(seconds, "seconds")
    budget_bytes(memory_budget)
    Wishes.checked(epochs, disk_budget, (), memory_budget)
    budgets = {"disk_budget": disk_budget, "memory_budget": memory_budget}
    wish = Wish(
        loader and os.path.basename(loader), {"workers": workers, "epochs": epochs, "seconds": seconds, **budgets}
    )
    with job_folder() as folder:
        (folder / WISH_FILE).write_bytes(pickle.dumps(wish))
        job = Job(parsed, folder)
        try:
            tuned = _answer(job, folder, wish)
        finally:
            job.kill()
            job.finish_output()
    if tuned.tuning is None:
        raise OptionError(f"The loader at {tuned.name} could not be tuned. {tuned.problem}")
    return remember(ScriptTuning.of(cast(LoaderTuning, tuned.tuning), tuned.name, tuned.site))


def _answer(job: Job, folder: Path, wish: Wish) -> Tuned:
    escape = ""
    try:
        while (status := job.wait(POLL_SECONDS)) is None:
            if not escape and not (folder / CLAIM_FILE).exists():
                escape = escape_under(job.process.pid)
            if tuned := _tuned(folder):
                return tuned
    except KeyboardInterrupt:
        stop_after_cell()
        deadline = time.monotonic() + INTERRUPT_SECONDS
        with suppress(KeyboardInterrupt):
            while not _tuned(folder) and job.members() and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
        if (tuned := _tuned(folder)) and tuned.tuning:
            return tuned
        raise
    raise _not_reached(folder, wish, status, escape)


def _tuned(folder: Path) -> Tuned | None:
    return next((answer for answer in answers(folder).received() if isinstance(answer, Tuned)), None)


def _not_reached(folder: Path, wish: Wish, status: int, escape: str) -> DsexploreError:
    passed = dict.fromkeys(answer.name for answer in answers(folder).received() if isinstance(answer, Passed))
    wanted = wish.loader or "a DataLoader"
    if status:
        return DsexploreError(f"The command {exit_words(status)} before {wanted} was tuned. Its own output says why.")
    if passed:
        return OptionError(f"The command ended, and never iterated {wanted}. Name one of these: {listed(passed)}.")
    why = own_failure(folder) or escape or UNSEEN_FIX
    return OptionError(f"The command ended, and no process was seen to iterate a torch DataLoader. {why}")
