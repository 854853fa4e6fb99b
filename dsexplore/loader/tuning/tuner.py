"""`dx.tune_loader`: cheaper samples, workers, prefetch, persistence and pinning for a torch DataLoader."""

import dataclasses
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from dsexplore.base import codes
from dsexplore.base.aliases import Loader, TrainingStep
from dsexplore.base.errors import OptionError
from dsexplore.base.optional import require
from dsexplore.base.usercode import name_of
from dsexplore.loader._internals import require_patched_names
from dsexplore.loader.copying import packed, start_method_of
from dsexplore.loader.epochs import EPOCHS, SLOW_START_SECONDS, FirstSample, Timing
from dsexplore.loader.frameworks import Loaders
from dsexplore.loader.steps import require_step
from dsexplore.loader.structure import buffered_batches, epoch_batches, is_stream, needs_new_workers, torch_loader
from dsexplore.loader.tuning.cheapening import DEFAULT_WISHES, Cheapening, Wishes
from dsexplore.loader.tuning.leaks import Leaks
from dsexplore.loader.tuning.result import CHEAPER, LoaderTuning
from dsexplore.loader.tuning.workers import (
    WorkerPlan,
    more_workers,
    persistence_ladders,
    prefetch_ladders,
    with_workers,
    worker_counts,
    worker_ladders,
)
from dsexplore.measure.runner import Outcome
from dsexplore.report.exports.assembling import assemble
from dsexplore.report.exports.pruning import prune
from dsexplore.report.exports.rendering import render
from dsexplore.report.findings import Finding
from dsexplore.search.comparison import CannotCompare, Comparison
from dsexplore.search.result import Settings, Trial, Tuning
from dsexplore.search.search import WIN_GAIN, Ladder, Observe, Stage, search

if TYPE_CHECKING:
    from dsexplore.loader.tuning.sameness import Sameness

SETTINGS = ("num_workers", "prefetch_factor", "persistent_workers", "pin_memory")
MENDS = {"reopens": "opens the dataset's files again", "reseeds": "seeds the dataset's random generators anew"}
OPTIMIZER_IMPORT = "torch._dynamo"  # at its first step. It is only preloaded, so it may be absent.


class LoaderPlan(WorkerPlan):
    recipe = "loader"
    preload: Sequence[str] = ("torch.utils.data", "dsexplore.loader.tuning.timing", "dsexplore.loader.cheaper.survey")
    result_type = LoaderTuning

    def __init__(
        self, loader: Loader, step: TrainingStep | None, workers: Sequence[int] | None, wishes: Wishes = DEFAULT_WISHES
    ) -> None:
        torch = require("torch", "torch")
        require_patched_names()
        from dsexplore.loader.tuning.arguments import arguments_of
        from dsexplore.loader.tuning.timing import time_export

        inner = torch_loader(loader)
        self.loader = loader
        self.passed = arguments_of(loader)
        self.drive = time_export  # type: ignore[method-assign]
        self.has_gpu = torch.cuda.is_available()
        self.payload = {**packed(loader), "step": step, "fixed": wishes.fixed}
        self.arguments = {"epochs": wishes.epochs}
        self.leaks = Leaks(wishes.epochs, buffered_batches(loader))
        self.cheapening = Cheapening(wishes, epoch_batches(inner.dataset) or 1)
        if step is not None and OPTIMIZER_IMPORT in sys.modules:
            self.preload = (*self.preload, OPTIMIZER_IMPORT)
        self.method = start_method_of(loader)
        self.baseline = {name: getattr(inner, name) for name in SETTINGS}
        self.leaves_workers_alone = is_stream(loader) and workers is None
        self.counts = _counts(inner, workers)
        fewest = with_workers(self.baseline, self.counts[0])
        self.smallest = {**fewest, "prefetch_factor": 1} if self.counts[0] else fewest
        self.timing: Timing | None = None  # of the first trial that got through
        self.late_starter = 0  # a number of workers whose slow start may be all that they lose by
        self.sameness: Sameness | None = None
        self.unread = ""  # why there is no `sameness`

    def mends(self, settings: Settings) -> dict[str, bool]:
        """What each worker has to do first, so that these settings give the user's data."""
        is_own = all(settings[name] == self.baseline[name] for name in SETTINGS)
        if self.sameness is None or not settings["num_workers"] or is_own:
            return dict.fromkeys(MENDS, False)
        return {
            "reopens": self.sameness.has_open_files and self.method == "fork" and sys.platform == "linux",
            "reseeds": self.sameness.has_lone_generators,
        }

    def code(self, settings: Settings) -> str:
        constants = {"unchanged": self.passed.plain, "required": tuple(self.passed.objects), "inner": self.passed.inner}
        mends = self.mends(settings)
        switches = {
            **mends,
            "watches": settings["persistent_workers"] and not self.baseline["persistent_workers"],
            "copies": self.passed.needs_copy,
        }
        plain = render(self.recipe, {**constants, **{name: settings[name] for name in SETTINGS}})
        return prune(
            assemble(self.cheapening.recipes(plain) if CHEAPER in settings else {self.recipe: plain}), switches
        )

    def study(self, observe: Observe, seconds: float) -> None:
        from dsexplore.loader.tuning.sameness import Sameness

        if self.timing and not is_stream(self.loader):
            self._preload(self.timing.first_sample)
            self._preload(self.cheapening.study(observe, seconds))
            self.arguments = {**self.arguments, "forecast": self.cheapening.forecast}
        # No workers and one worker read a stream alike.
        shares = {max(1, count) for count in [*self.counts, self.baseline["num_workers"]]}
        shares_out = is_stream(self.loader) and len(shares) > 1
        try:
            repeats = self.cheapening.forecast is not None
            self.sameness = Sameness(
                self.loader, self.payload["step"], observe, self.timing, seconds, shares_out, repeats
            )
        except CannotCompare as error:
            self.unread = str(error)

    def _preload(self, first: FirstSample | None) -> None:
        """Later runs find imported what a first sample imports, though the user's own workers may not."""
        if first and first.libraries:
            self.preload = (*self.preload, *first.libraries)
            if self.method == "fork" and not sys.modules.keys() >= set(first.libraries):
                self.arguments = {**self.arguments, "import_seconds": first.seconds}

    def compare(self, observe: Observe, settings: Settings) -> Comparison:
        if self.sameness is None:
            raise CannotCompare(self.unread)
        changes_workers = any(settings[name] != self.baseline[name] for name in ("num_workers", "persistent_workers"))
        return self.sameness.compare(settings, changes_workers)

    def details(self, best: Trial) -> dict[str, object]:
        names = {"loader_name": name_of(self.loader, ""), "typed": self.passed.typed(self.loader)}
        mends = [MENDS[name] for name, is_needed in self.mends(best.settings).items() if is_needed]
        return {"mends": " and ".join(mends), **names, **self.cheapening.details(best)}

    def stages(self) -> Sequence[Stage]:
        of_workers = [self._workers, self._persistence, self._more_workers, prefetch_ladders, self._pinning]
        return [self._cheaper, *of_workers]

    def _cheaper(self, best: Settings) -> Iterable[Ladder]:
        """Workers that start slowly can hide the gain."""
        yield from self.cheapening.ladders(best)
        if self.counts[0] < best["num_workers"]:
            yield from self.cheapening.ladders(with_workers(best, self.counts[0]))

    def _workers(self, best: Settings) -> Iterable[Ladder]:
        return worker_ladders(best, self.counts)

    def _more_workers(self, best: Settings) -> Iterable[Ladder]:
        """Workers that start only once can pay in larger numbers."""
        if best["persistent_workers"]:
            yield more_workers(best, self.counts)

    def _persistence(self, best: Settings) -> Iterable[Ladder]:
        if not self.passed.needs_copy and not needs_new_workers(self.loader):
            yield from persistence_ladders(best)
            if not best["num_workers"] and CHEAPER not in best and self.late_starter:
                yield from persistence_ladders(with_workers(best, self.late_starter))

    def _pinning(self, best: Settings) -> Iterable[Ladder]:
        if self.has_gpu:
            yield [{**best, "pin_memory": not best["pin_memory"]}]

    def judge(self, trial: Trial, outcome: Outcome) -> Trial:
        timing: Timing = outcome.value
        self.timing = self.timing or timing
        if not self.late_starter and _pays_if_kept(timing, self.timing):
            self.late_starter = trial.settings["num_workers"]
        trial = self.timed(trial, timing, outcome.readings)
        epochs = {"first_epoch_seconds": timing.first_epoch_seconds, "later_epoch_seconds": timing.later_epoch_seconds}
        return self.cheapening.judged(dataclasses.replace(trial, extras={**trial.extras, **epochs}))

    def findings(self, trials: Sequence[Trial]) -> list[Finding]:
        findings = [*super().findings(trials), *self.cheapening.findings()]
        if self.leaves_workers_alone:
            message = "With an iterable dataset, the number of workers changes the batches, so it was left alone."
            fix = "If the dataset splits itself among workers and the order is free, pass workers=[2, 4, 8]."
            findings.append(Finding.of(codes.WORKERS_KEPT, message, fix))
        unsent = next((trial for trial in trials if trial.raised and trial.raised.while_pickling), None)
        if unsent and self.method != "fork":
            message = (
                f"Workers start by {self.method} here, and the dataset or collator cannot reach them: {unsent.reason}"
            )
            fix = "Move each class and function that the loader uses into a .py file, import them, and use no lambda."
            findings.append(Finding.of(codes.SPAWN_UNSAFE, message, fix, severity="warning"))
        return findings


def _pays_if_kept(timing: Timing, baseline: Timing) -> bool:
    """Whether a later epoch would beat the baseline's, if it did not have this slow start."""
    if timing.startup_seconds < SLOW_START_SECONDS or not timing.later_epoch_seconds:
        return False
    return WIN_GAIN * (timing.later_epoch_seconds - timing.startup_seconds) < (baseline.later_epoch_seconds or 0)


def _counts(loader: Loader, workers: Sequence[int] | None) -> list[int]:
    """The numbers of workers to try."""
    if workers is not None:
        counts = sorted(workers)
    elif is_stream(loader):  # each worker makes whole batches of its own share, so their number changes the batches
        counts = [0, 1] if loader.num_workers <= 1 else [loader.num_workers]
    else:
        counts = worker_counts(epoch_batches(loader))
    if loader.num_workers and loader.worker_init_fn is not None:  # which no main process would call
        return [count for count in counts if count] or [loader.num_workers]
    return counts


def require_counts(workers: object) -> None:
    """Refuse a `workers=` that is given, and is no list of counts."""
    counts = workers if isinstance(workers, Sequence) else ()
    if workers is not None and not (counts and all(isinstance(count, int) and count >= 0 for count in counts)):
        raise OptionError(f"workers={workers!r} cannot work. Give a list of counts, such as [0, 2, 4].")


def tune_loader(
    loader: Loader,
    *,
    step: TrainingStep | None = None,
    workers: Sequence[int] | None = None,
    epochs: int = EPOCHS,
    disk_budget: int | str | None = None,
    fixed: Sequence[Callable[..., object]] = (),
    memory_budget: int | str | None = None,
    seconds: float = 60,
    batch_size: int | None = None,
) -> Tuning:
    """Make a DataLoader faster, by cheaper samples and other settings. Only what gives its data can win.

    `step(batch)` is the training step; trials run a copy of it. `workers` lists the numbers of workers to try.
    Trials are ranked by the time of so many `epochs`. What is the same in each of them may be kept on disk, up to
    `disk_budget`. `fixed` lists further functions whose results depend on their arguments alone.
    Of what holds several loaders, it takes that for training. `batch_size` is for a bare dataset.

    >>> tuning = dx.tune_loader(loader, memory_budget="4GiB")
    >>> print(tuning.to_code())
    """
    found = Loaders(loader, batch_size).one()
    loader = found.loader
    if torch_loader(loader) is None:
        raise OptionError(
            f"A {type(loader).__name__} is not a torch DataLoader. Pass one, or a dataset with batch_size=."
        )
    require_step(step)
    require_counts(workers)
    wishes = Wishes.checked(epochs, disk_budget, fixed, memory_budget)
    tuning = search(LoaderPlan(loader, step, workers, wishes), memory_budget, seconds)
    tuning.findings.extend(found.notes)
    return tuning
