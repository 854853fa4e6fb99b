"""What `dx.tune_webdataset` returns."""

from dataclasses import dataclass

from dsexplore.loader.tuning.workers import WorkerTuning
from dsexplore.report.exports.rendering import call_comment, comment
from dsexplore.report.results import EXPORT, Step
from dsexplore.search.result import Trial, as_arguments


@dataclass(frozen=True, repr=False, eq=False)
class ShardTuning(WorkerTuning):
    """The user has no loader yet, so there is always code, and the baseline is no settings of theirs."""

    call: str = "make_loader()"  # in the user's names

    @property
    def verdict(self) -> str:
        best = self.best
        if not best.ok or self._not_checked():
            return super().verdict
        if not self.edit:
            speed = f"The starting settings are the best tried: {self._figures(best)}."
        elif self.baseline.ok:
            speed = f"{self.edit} is {self._gain_words()} as the starting settings: {self._figures(best)}."
        else:
            speed = self._choice()
        return f"{speed}{self._doubts()} Batches are {best.extras['mixing']:.0%} mixed."

    def to_code(self, trial: int | None = None) -> str:
        if trial is None and self.best.ok:
            return comment(f"{self.verdict} {self._sameness(self.best)}") + self.best.code + call_comment(self.call)
        return super().to_code(trial)

    def _sameness(self, trial: Trial) -> str:
        if covered := self.comparisons.get(as_arguments(trial.settings)):
            return f"It gave the same samples as webdataset: {covered}."
        return "Its samples were not compared with webdataset's."

    def _label(self, trial: Trial) -> str:
        return as_arguments(self._changes(trial)) or "starting settings"

    def _next_steps(self, name: str) -> list[Step]:
        export = Step(f"Get the code in a new cell ({name}.to_code() gives it as text), and call {self.call}:", EXPORT)
        return [export] if self.best.ok else super()._next_steps(name)
