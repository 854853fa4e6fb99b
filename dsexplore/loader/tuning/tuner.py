"""`dx.tune_loader`: workers, prefetch, persistence and pinning for a torch DataLoader."""

import dataclasses
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

from dsexplore.base import codes
from dsexplore.base.errors import OptionError
from dsexplore.base.optional import require
from dsexplore.loader.copying import packed
from dsexplore.loader.epochs import Timing
from dsexplore.loader.profiling.profiler import epoch_batches, require_step
from dsexplore.loader.structure import is_stream, needs_new_workers, torch_loader
from dsexplore.measure.allowance import core_count
from dsexplore.measure.runner import Outcome, start_method
from dsexplore.report.exports.assembling import assemble
from dsexplore.report.exports.pruning import prune
from dsexplore.report.exports.rendering import render
from dsexplore.report.findings import Finding
from dsexplore.report.results import EXPORT, Step
from dsexplore.search.comparison import CannotCompare, Comparison
from dsexplore.search.result import Settings, Trial, Tuning, as_arguments
from dsexplore.search.search import Ladder, Observe, Plan, Stage, search

if TYPE_CHECKING:
    from dsexplore.loader.tuning.sameness import Sameness

DEFAULT_PREFETCH = 2  # torch's own
MOST_WORKERS = 64  # or twice the cores: a loader that waits on storage gains from far more workers than cores
MENDS = {"reopens": "opens the dataset's files again", "reseeds": "seeds the dataset's random generators anew"}


@dataclass(frozen=True, repr=False, eq=False)
class WorkerTuning(Tuning):
    """A tuning with the settings of DataLoader's workers among its own."""

    def _changes(self, trial: Trial) -> Settings:
        changes = super()._changes(trial)
        # These come and go with the workers, unless the user has set them.
        implied = {None, DEFAULT_PREFETCH}
        if {trial.settings["prefetch_factor"], self.baseline.settings["prefetch_factor"]} == implied:
            del changes["prefetch_factor"]
        return changes


@dataclass(frozen=True, repr=False, eq=False)
class LoaderTuning(WorkerTuning):
    """A tuning whose settings are arguments of DataLoader. `mends` is what each worker of the best has to do first."""

    mends: str = ""
    call: str = "make_loader(dataset)"

    @property
    def edit(self) -> str:
        """The smallest change. Where the arguments alone would change the data, it cannot be pasted as it is."""
        return f"{super().edit} with a worker_init_fn" if self.mends else super().edit

    @property
    def training_arguments(self) -> dict[str, Any]:
        """The best settings as arguments of `transformers.TrainingArguments`."""
        if self.mends:
            raise OptionError(
                f"These settings keep your data only if each worker {self.mends}, which TrainingArguments cannot say. "
                "Return the loader of tuning.to_code() from your Trainer's get_train_dataloader."
            )
        return {f"dataloader_{name}": value for name, value in self.best.settings.items()}

    def _onward(self, name: str) -> Step:
        return Step("Next, see where its time goes:", "dx.profile_loader(loader).hotspots")

    def _next_steps(self, name: str) -> list[Step]:
        if not self.best.ok or not self.edit:
            return super()._next_steps(name)
        export = f"the measured code in a new cell ({name}.to_code() gives it as text), and call {self.call}:"
        if self.mends:
            return [
                Step(f"The settings alone would change your data: each worker also {self.mends}. Get {export}", EXPORT)
            ]
        keeps_workers = self._changes(self.best).get("persistent_workers")
        caption = "The edit, if your loop never changes the dataset between epochs:" if keeps_workers else "The edit:"
        trainer = f"TrainingArguments(..., {as_arguments(self.training_arguments)})"
        return [
            Step(caption, self.edit),
            Step("With a Hugging Face Trainer:", trainer),
            Step(f"Or get {export}", EXPORT),
        ]


def with_workers(settings: Settings, count: int) -> Settings:
    """Other settings follow the workers, as DataLoader refuses them without any."""
    if not count:
        return {**settings, "num_workers": 0, "prefetch_factor": None, "persistent_workers": False}
    return {**settings, "num_workers": count, "prefetch_factor": settings["prefetch_factor"] or DEFAULT_PREFETCH}


def worker_ladders(best: Settings, counts: Sequence[int]) -> Iterable[Ladder]:
    """More workers, then fewer. One worker is often slower than none where two are faster, so it comes last."""
    now = best["num_workers"]
    more = [count for count in counts if count > max(now, 1)]
    fewer = [count for count in counts if count < now]
    for ladder in (more, fewer[::-1], fewer[:1], [1] if 1 in counts and not now else []):
        yield [with_workers(best, count) for count in ladder]


def worker_counts(most: int | None) -> list[int]:
    """Powers of two and the number of cores, up to `most`."""
    top = min(max(MOST_WORKERS, 2 * core_count()), most or 2**20)
    return sorted(count for count in {0, core_count(), *(2**power for power in range(12))} if count <= top)


def prefetch_ladders(best: Settings) -> Iterable[Ladder]:
    """A longer queue evens out batches of uneven cost."""
    if best["num_workers"]:
        yield [{**best, "prefetch_factor": best["prefetch_factor"] * factor} for factor in (2, 4)]


def with_full_queue(trial: Trial, outcome: Outcome) -> Trial:
    """A timed trial's figures. A slower step than the trial's would fill the queue, so the peak allows for that."""
    timing: Timing = outcome.value
    queued = trial.settings["num_workers"] * (trial.settings["prefetch_factor"] or 0)
    private = max((reading.main_bytes + reading.worker_bytes for reading in outcome.readings), default=0)
    peak = max(trial.peak_bytes, private + (queued + 1) * timing.batch_bytes * bool(queued))
    extras = {"startup_seconds": timing.startup_seconds}
    return dataclasses.replace(
        trial, rows_per_second=timing.rows_per_second, peak_bytes=peak, predicted=not timing.whole, extras=extras
    )


class LoaderPlan(Plan):
    recipe = "loader"
    preload: Sequence[str] = ("torch.utils.data", "dsexplore.loader.tuning.runs")
    result_type = LoaderTuning

    def __init__(self, loader: Any, step: Callable[[Any], Any] | None, workers: Sequence[int] | None) -> None:
        torch = require("torch", "torch")
        from dsexplore.loader.tuning.arguments import take_apart
        from dsexplore.loader.tuning.runs import time_export

        inner = torch_loader(loader)
        self.loader = loader
        self.parts = take_apart(loader)
        self.drive = time_export  # type: ignore[method-assign]
        self.has_gpu = torch.cuda.is_available()
        self.payload = {**packed(loader), "step": step}
        if step is not None and "torch._dynamo" in sys.modules:  # which an optimizer imports at its first step
            self.preload = (*self.preload, "torch._dynamo")
        context = inner.multiprocessing_context
        self.method = context.get_start_method() if context else start_method()
        names = ("num_workers", "prefetch_factor", "persistent_workers", "pin_memory")
        self.baseline = {name: getattr(inner, name) for name in names}
        self.keeps_workers = is_stream(loader) and workers is None
        self.counts = _counts(inner, workers)
        fewest = with_workers(self.baseline, self.counts[0])
        self.smallest = {**fewest, "prefetch_factor": 1} if self.counts[0] else fewest
        self.timing: Timing | None = None  # of the first trial that got through
        self.sameness: Sameness | None = None
        self.unread = ""  # why there is no `sameness`

    def mends(self, settings: Settings) -> dict[str, bool]:
        """What each worker has to do first, so that these settings give the user's data."""
        if self.sameness is None or not settings["num_workers"] or settings == self.baseline:
            return dict.fromkeys(MENDS, False)
        return {
            "reopens": self.sameness.has_open_files and self.method == "fork" and sys.platform == "linux",
            "reseeds": self.sameness.has_lone_generators,
        }

    def code(self, settings: Settings) -> str:
        constants = {"unchanged": self.parts.plain, "required": tuple(self.parts.objects), "inner": self.parts.inner}
        mends = self.mends(settings)
        switches = {
            **mends,
            "watches": settings["persistent_workers"] and not self.baseline["persistent_workers"],
            "copies": self.parts.needs_copy,
        }
        return prune(assemble({self.recipe: render(self.recipe, {**constants, **settings})}), switches)

    def study(self, observe: Observe, seconds: float) -> None:
        from dsexplore.loader.tuning.sameness import Sameness

        shares_out = (
            is_stream(self.loader) and len({max(1, n) for n in [*self.counts, self.baseline["num_workers"]]}) > 1
        )
        try:
            self.sameness = Sameness(self.loader, self.payload["step"], observe, self.timing, seconds, shares_out)
        except CannotCompare as error:
            self.unread = str(error)

    def compare(self, observe: Observe, settings: Settings) -> Comparison:
        if self.sameness is None:
            raise CannotCompare(self.unread)
        changes_workers = any(settings[name] != self.baseline[name] for name in ("num_workers", "persistent_workers"))
        return self.sameness.compare(settings, changes_workers)

    def details(self, best: Trial) -> dict[str, Any]:
        passed = "".join(f", {name}=…" for name in self.parts.objects)
        mends = [MENDS[name] for name, is_needed in self.mends(best.settings).items() if is_needed]
        return {"mends": " and ".join(mends), "call": f"make_loader(dataset{passed})"}

    def stages(self) -> Sequence[Stage]:
        return [self._workers, self._persistence, self._more_workers, prefetch_ladders, self._pinning]

    def _workers(self, best: Settings) -> Iterable[Ladder]:
        return worker_ladders(best, self.counts)

    def _more_workers(self, best: Settings) -> Iterable[Ladder]:
        """Workers that start only once can pay in larger numbers."""
        return islice(self._workers(best), int(best["persistent_workers"]))

    def _persistence(self, best: Settings) -> Iterable[Ladder]:
        if best["num_workers"] and not needs_new_workers(self.loader) and not self.parts.needs_copy:
            yield [{**best, "persistent_workers": True}]

    def _pinning(self, best: Settings) -> Iterable[Ladder]:
        if self.has_gpu:
            yield [{**best, "pin_memory": not best["pin_memory"]}]

    def judge(self, trial: Trial, outcome: Outcome) -> Trial:
        self.timing = self.timing or outcome.value
        return with_full_queue(trial, outcome)

    def findings(self, trials: Sequence[Trial]) -> list[Finding]:
        findings = []
        if self.keeps_workers:
            message = "With an iterable dataset, the number of workers changes the batches, so it was left alone."
            fix = "If the dataset splits itself among workers and the order is free, pass workers=[2, 4, 8]."
            findings.append(Finding.of(codes.WORKERS_KEPT, message, fix))
        unsent = next(
            (trial for trial in trials if "pickl" in trial.reason.lower() or "__main__" in trial.reason), None
        )
        if unsent and self.method != "fork":
            message = (
                f"Workers start by {self.method} here, and the dataset or collator cannot reach them: {unsent.reason}"
            )
            fix = "Move each class and function that the loader uses into a .py file, import them, and use no lambda."
            findings.append(Finding(codes.SPAWN_UNSAFE, "warning", message, fix))
        return findings


def _counts(loader: Any, workers: Sequence[int] | None) -> list[int]:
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


def tune_loader(
    loader: Any,
    *,
    step: Callable[[Any], Any] | None = None,
    workers: Sequence[int] | None = None,
    memory_budget: int | str | None = None,
    seconds: float = 60,
) -> Tuning:
    """Find faster settings for a DataLoader, by trials in child processes. Only those that give its data can win.

    `step(batch)` is the training step; trials run a copy of it. `workers` lists the numbers of workers to try.

    >>> tuning = dx.tune_loader(loader, memory_budget="4GiB")
    >>> print(tuning.to_code())
    """
    if torch_loader(loader) is None:
        raise OptionError(
            f"A {type(loader).__name__} is not a torch DataLoader. Pass DataLoader(dataset, batch_size=…)."
        )
    require_step(step)
    if workers is not None and not (
        isinstance(workers, Sequence) and workers and all(isinstance(count, int) and count >= 0 for count in workers)
    ):
        raise OptionError(f"workers={workers!r} cannot work. Give a list of counts, such as [0, 2, 4].")
    return search(LoaderPlan(loader, step, workers), memory_budget, seconds)
