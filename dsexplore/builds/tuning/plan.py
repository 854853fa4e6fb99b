"""What the tuner of a build or a map supplies to the search."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from dsexplore.base.errors import OptionError
from dsexplore.base.units import format_bytes, parse_bytes
from dsexplore.builds.tuning.forecast import Forecast
from dsexplore.builds.tuning.parts import part_for_types
from dsexplore.builds.tuning.result import AS_ARGUMENTS, EditForm
from dsexplore.builds.tuning.survey import Survey
from dsexplore.builds.tuning.tap import Point
from dsexplore.measure.meter import MemoryMeter
from dsexplore.search.aliases import Payload
from dsexplore.search.result import Settings, changes
from dsexplore.search.search import Plan


class BuildPlan(Plan, ABC):
    """`lever` is the setting that says how many rows are held at once, and `sizes` its values if they are not free."""

    lever = "writer_batch_size"
    sizes: Sequence[int] | None = None
    rows: int | None
    edit_forms: Sequence[EditForm] = (AS_ARGUMENTS,)
    kernel_bytes = 0  # what the kernel holds, where the job has to fit beside that

    @staticmethod
    @abstractmethod
    def survey(payload: Payload, span_seconds: float) -> Survey:
        """In the child: `take_survey` of the job."""

    @staticmethod
    @abstractmethod
    def probe(payload: Payload, rows: int) -> Point:
        """In the child: a `short_build` with batches of so many rows, in one process."""

    def budget(self, memory_budget: int | str | None, memory_limit: int | str | None) -> int | str | None:
        """The one that was given. A limit counts all that this process and its children hold, as a profile's does."""
        if memory_limit is None:
            return memory_budget
        if memory_budget is not None:
            raise OptionError("memory_budget= is for a fresh process, and memory_limit= for this one. Give only one.")
        limit = parse_bytes(memory_limit, "memory_limit")
        with MemoryMeter() as meter:
            meter.correct()
            meter.sample()
        self.kernel_bytes = meter.readings()[0].memory_bytes
        if self.kernel_bytes >= limit:
            raise OptionError(
                f"memory_limit= is {format_bytes(limit)}, and this process already holds "
                f"{format_bytes(self.kernel_bytes)}. Give a higher one, or restart the kernel."
            )
        return limit

    def learn(self, survey: Survey, survey_peak_bytes: int, budget_bytes: int, seconds: float) -> None:
        """Once the rows have been surveyed, and before anything is predicted or compared."""
        self.baseline = {**self.baseline, self.lever: self.baseline[self.lever] or survey.default_size}
        rows = len(survey.held) if survey.complete else self.rows
        surplus = max(0, self.kernel_bytes - survey.start_bytes)
        self.forecast = Forecast(survey, survey_peak_bytes, rows, surplus_bytes=surplus)
        self.budget_bytes = budget_bytes
        self.seconds = seconds

    @property
    def own_size(self) -> int:
        """The user's own value of the lever."""
        return self.baseline[self.lever]

    def probing(self, size: int) -> Settings:
        """The settings of a short build."""
        return {**self.baseline, self.lever: size}

    def choices(self) -> Sequence[Settings]:
        """The settings beside the lever, those nearest to the user's own first."""
        return [self.baseline]

    def peak_bytes(self, settings: Settings) -> int:
        """Of the whole job."""
        return self.forecast.peak_bytes(settings[self.lever])

    def changed(self, settings: Settings) -> set[str]:
        """The names of the settings that are not the user's own."""
        return set(changes(settings, self.baseline))

    def needs_comparing(self, settings: Settings) -> bool:
        return bool(self.changed(settings))

    def comparing_seconds(self) -> float:
        """About how long the rows of one run of a comparison take."""
        survey = self.forecast.survey
        return (part_for_types(survey, self.own_size)[-1] + 1) * survey.row_seconds
