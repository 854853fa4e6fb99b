"""What `dx.tune_loader` returns."""

import math
import sys
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from dsexplore.base.errors import OptionError
from dsexplore.base.units import counted, format_bytes, format_seconds
from dsexplore.loader.epochs import EPOCHS
from dsexplore.loader.tuning.workers import WorkerTuning
from dsexplore.report.exports.rendering import call_comment
from dsexplore.report.markup import render_html
from dsexplore.report.results import EXPORT, Step
from dsexplore.search.result import Settings, Trial, as_arguments

CHEAPER = "cheaper"  # the setting that only a trial with a rewritten sample has
KEEP = "keep"
INDEX = "index"
REWRITES = {KEEP: "keeping the fixed part of each sample", INDEX: "taking a batch's rows at once"}
LABELS = {KEEP: "fixed part kept", INDEX: "rows at once"}


@dataclass(frozen=True, repr=False, eq=False)
class LoaderTuning(WorkerTuning):
    """A tuning whose settings are arguments of DataLoader, and `cheaper` where the sample is rewritten.

    `mends` is what each worker of the best has to do first. `kept` has each run of lines whose result it keeps, and
    `disk_bytes` is what that takes for the whole dataset.
    """

    derived = (*WorkerTuning.derived, "call", "first_epoch_seconds", "later_epoch_seconds", "pays_from_epoch")
    mends: str = ""
    loader_name: str = ""  # the user's variable, if one holds it
    typed: Mapping[str, str] = field(default_factory=lambda: {"dataset": "..."})  # what `make_loader` has to be given
    epochs: int = EPOCHS
    kept: tuple[str, ...] = ()
    disk_bytes: int = 0
    disk_budget_bytes: int = 0
    store_takes_memory: bool = False

    @property
    def trials(self) -> pd.DataFrame:
        """A row a trial, in the order in which they ran."""
        return super().trials.fillna({CHEAPER: ""})

    @property
    def first_epoch_seconds(self) -> float | None:
        """Of the best. None where the length of an epoch is not known."""
        return self.best.extras.get("first_epoch_seconds")

    @property
    def later_epoch_seconds(self) -> float | None:
        """The mean of those after the first."""
        return self.best.extras.get("later_epoch_seconds")

    @property
    def pays_from_epoch(self) -> int | None:
        """The first epoch, from 1, by whose end the best has taken less time than the current settings."""
        own = self.baseline.extras
        if self.first_epoch_seconds is None or self.later_epoch_seconds is None or not own.get("first_epoch_seconds"):
            return None
        lost = self.first_epoch_seconds - own["first_epoch_seconds"]
        won = own["later_epoch_seconds"] - self.later_epoch_seconds
        if lost < 0:
            return 1
        return 2 + math.floor(lost / won) if won > 0 else None

    def _changes(self, trial: Trial) -> Settings:
        return {name: value for name, value in super()._changes(trial).items() if name != CHEAPER}

    def _label(self, trial: Trial) -> str:
        parts = [LABELS.get(trial.settings.get(CHEAPER, "")), as_arguments(self._changes(trial))]
        return ", ".join(filter(None, parts)) or super()._label(trial)

    @property
    def edit(self) -> str:
        """The smallest change. Where the arguments alone would change the data, it cannot be pasted as it is."""
        arguments = f"{super().edit} with a worker_init_fn" if self.mends else super().edit
        return " with ".join(filter(None, [REWRITES.get(self.best.settings.get(CHEAPER, "")), arguments]))

    @property
    def verdict(self) -> str:
        verdict = super().verdict
        if CHEAPER not in self.best.settings:
            return verdict
        return verdict[0].upper() + verdict[1:]

    def _gain_words(self) -> str:
        words = super()._gain_words()
        return f"{words} over {counted(self.epochs, 'epoch')}" if CHEAPER in self.best.settings else words

    def _epoch_lines(self) -> list[str]:
        own = self.baseline.extras
        if not self.kept or self.first_epoch_seconds is None or self.later_epoch_seconds is None:
            return []
        first = format_seconds(self.first_epoch_seconds)
        times = f"The first epoch takes {first}, and a later one {format_seconds(self.later_epoch_seconds)}"
        if self.pays_from_epoch:
            gain = own["later_epoch_seconds"] / self.later_epoch_seconds
            times += f" in place of {format_seconds(own['later_epoch_seconds'])} ({gain:.1f}× as fast)."
            times += f" It pays from epoch {self.pays_from_epoch}"
        place = "memory, as the temporary folder is in memory" if self.store_takes_memory else "disk"
        disk = f"The whole dataset needs {format_bytes(self.disk_bytes)} of {place}"
        if self.disk_bytes > self.disk_budget_bytes:
            share = self.disk_budget_bytes / self.disk_bytes
            disk += f". The budget of {format_bytes(self.disk_budget_bytes)} holds {share:.0%} of that"
        return [f"{times}.", f"{disk}."]

    def _exhibit_text(self) -> list[str]:
        kept = [f"Kept:\n{textwrap.indent(lines, '    ')}" for lines in self.kept]
        return [*self._epoch_lines(), *super()._exhibit_text(), *kept]

    def _exhibit(self) -> str:
        lines = [*self._epoch_lines(), *super()._exhibit_text()]
        return render_html("kept.html", lines=lines, kept=self.kept)

    @property
    def training_arguments(self) -> Settings:
        """The best settings as arguments of `transformers.TrainingArguments`."""
        if self.mends:
            raise OptionError(
                f"These settings keep your data only if each worker {self.mends}, which TrainingArguments cannot say. "
                "Return the loader of to_code() from your Trainer's get_train_dataloader."
            )
        return {f"dataloader_{name}": value for name, value in self.best.settings.items() if name != CHEAPER}

    @property
    def call(self) -> str:
        """Of the exported `make_loader`, in the user's names."""
        arguments = [text if name == "dataset" else f"{name}={text}" for name, text in self.typed.items()]
        return f"make_loader({', '.join(arguments)})"

    def to_code(self, trial: int | None = None) -> str:
        code = super().to_code(trial)
        if not code.endswith((self.best if trial is None else self.runs[trial]).code):
            return code
        return code + call_comment(self.call, self.loader_name)

    def _for_a_trainer(self) -> list[Step]:
        if not self.kept or self.mends or "transformers" not in sys.modules:
            return []
        arguments = f"TrainingArguments(..., {as_arguments(self.training_arguments)})"
        call = f"Trainer(..., args={arguments}, train_dataset=cheaper_dataset({self.typed['dataset']}))"
        return [Step("With a Hugging Face Trainer, and the code below:", call)]

    def _onward(self, name: str) -> Step:
        if not self.loader_name:
            return super()._onward(name)
        return Step("Next, see where its time goes:", f"dx.profile_loader({self.loader_name}).hotspots")

    def _next_steps(self, name: str) -> list[Step]:
        if not self.best.ok or not self.edit:
            return super()._next_steps(name)
        export = f"the measured code in a new cell ({name}.to_code() gives it as text), and call {self.call}:"
        if CHEAPER in self.best.settings:
            return [*self._for_a_trainer(), Step(f"Get {export}", EXPORT)]
        if self.mends:
            return [
                Step(f"The settings alone would change your data: each worker also {self.mends}. Get {export}", EXPORT)
            ]
        caption = "The edit:"
        if self._changes(self.best).get("persistent_workers"):
            caption = "The edit, if your loop never changes the dataset between epochs:"
        trainer = f"TrainingArguments(..., {as_arguments(self.training_arguments)})"
        return [
            Step(caption, self.edit),
            Step("With a Hugging Face Trainer:", trainer),
            Step(f"Or get {export}", EXPORT),
        ]
