"""`dx.tune_stems`: tries each way to read an excerpt once, as they differ by far more than runs do."""

import dataclasses
import shutil
import time
from importlib.util import find_spec
from pathlib import Path

from dsexplore.base import codes
from dsexplore.base.errors import SourceError
from dsexplore.base.units import counted, format_bytes, listed, parse_bytes, require_positive
from dsexplore.excerpts import runs
from dsexplore.excerpts.finding import Songs, find_songs
from dsexplore.excerpts.result import StemTuning, is_copy
from dsexplore.excerpts.ways import SEEK, STEMPEG, WAYS, code_of, stream_names
from dsexplore.measure.scratch import scratch_folder, swept_after_a_kill
from dsexplore.report.findings import Finding
from dsexplore.search.result import Settings, Trial, Tuning, as_arguments
from dsexplore.search.search import Plan, Strategy, search
from dsexplore.search.trials import TrialRunner

COPY_GAIN = 2  # over a seek; less is not worth a second copy of the songs
SMALLER_PACE = 0.8  # of the fastest copy, from which a smaller one is taken in its place
SAME = 1e-6  # two decoders, or two resamplings, round floats differently by less
SHORT_BITS = 16
TIMED_SECONDS = 0.5  # ten reads or more of every way but stempeg
NOISE_MARGIN = 2  # the noise of one seek against that of another


class StemPlan(Plan):
    """`survey` is filled in by the first run."""

    preload = (runs.__name__,)

    def __init__(self, songs: Songs, excerpt_seconds: float, disk_bytes: int, scratch: Path) -> None:
        self.songs = songs
        self.disk_bytes = disk_bytes
        self.survey: runs.Survey | None = None
        self.payload = {"songs": songs.paths, "excerpt_seconds": excerpt_seconds, "scratch": scratch}
        has_stempeg = find_spec("stempeg") and shutil.which("ffmpeg") and shutil.which("ffprobe")
        self.baseline = {"way": STEMPEG if songs.endings and has_stempeg else SEEK}

    def ways(self, survey: runs.Survey) -> list[str]:
        """A copy would gain nothing in the format that the songs have, nor with more bits than songs of 16 have."""
        names = [self.baseline["way"], SEEK]
        for name, way in WAYS.items():
            if way.form is None or way.bits > survey.bits == SHORT_BITS:
                continue
            if way.bits != survey.bits or survey.suffixes != {f".{way.form[0]}"}:
                names.append(name)
        return list(dict.fromkeys(names))

    def code(self, settings: Settings) -> str:
        if self.survey is None:
            return ""
        streams = stream_names(self.survey.samples[0].names) if self.songs.endings else []
        return code_of(settings["way"], self.songs, streams, self.survey.suffixes)


def judged(trial: Trial, figures: runs.Figures, survey: runs.Survey) -> Trial:
    """With its figures, and rejected if it differs from the original by more than its format explains."""
    name = trial.settings["way"]
    way = WAYS[name]
    share = figures.song_seconds / survey.seconds if survey.seconds else 1
    allowed = SAME
    if way.form is None:
        allowed += NOISE_MARGIN * max(sample.seek_noise for sample in survey.samples)
    elif way.bits < runs.FLOAT_BITS:
        allowed += figures.scale * 2.0 ** (1 - way.bits)
    extras = {
        "disk_bytes": round(figures.copy_bytes / share) if way.form else survey.size_bytes,
        "convert_seconds": figures.convert_seconds / share,
        "difference": figures.difference,
        "scale": figures.scale,
        # Songs that were not compared may have more bits than those that were.
        "is_exact": name == SEEK or (way.bits >= survey.bits and figures.difference <= SAME),
    }
    trial = dataclasses.replace(trial, rows_per_second=figures.excerpts_per_second, extras=extras)
    if figures.difference > allowed:
        what = "have another shape" if figures.difference == float("inf") else f"differ by {figures.difference:.2g}"
        return dataclasses.replace(trial, status="rejected", reason=f"gives excerpts that {what}")
    return trial


def choose(trials: list[Trial], disk_bytes: int) -> Trial | None:
    """The best of those that keep the values: a copy where it pays and fits, and else the seek."""
    exact = [trial for trial in trials if trial.ok and trial.extras["is_exact"]]
    seek = next((trial for trial in exact if not is_copy(trial)), None)
    least = COPY_GAIN * seek.rows_per_second if seek else 0
    copies = [each for each in exact if is_copy(each) and each.extras["disk_bytes"] <= disk_bytes]
    least = max([least, *(SMALLER_PACE * each.rows_per_second for each in copies)])
    fast = [each for each in copies if each.rows_per_second >= least]
    return min(fast, key=lambda each: each.extras["disk_bytes"], default=seek)


class EachWay(Strategy):
    """Each trial compares its own excerpts with the original, as only it has the copy."""

    plan: StemPlan

    def __init__(self, plan: StemPlan, runner: TrialRunner) -> None:
        super().__init__(plan, runner)
        self._compared: dict[str, str] = {}

    def explore(self) -> None:
        trial, outcome = self.runner.run_to_its_end(self.plan.baseline, runs.survey, {})
        if not trial.ok:
            self.runner.record(trial)
            return
        survey: runs.Survey = outcome.value
        if not survey.samples:
            raise SourceError(f"No song could be read. {survey.unread[0].rstrip('.')}. dx.check names each fault.")
        self.plan.survey = survey
        for name in self.plan.ways(survey):
            self._try({"way": name}, survey)

    def _try(self, settings: Settings, survey: runs.Survey) -> None:
        runner = self.runner
        arguments = {
            "samples": survey.samples,
            "compares": settings["way"] != STEMPEG,
            "least_seconds": min(TIMED_SECONDS, runner.seconds / 40),
            "most_seconds": runner.seconds / 40,
        }
        trial, outcome = runner.run_to_its_end(settings, runs.drive, arguments)
        if settings == self.plan.baseline:
            trial = dataclasses.replace(trial, stage="baseline")
        if trial.ok:
            figures: runs.Figures = outcome.value
            trial = judged(trial, figures, survey)
            if trial.ok and figures.excerpts:
                covered = f"{counted(figures.excerpts, 'excerpt')} of {counted(figures.songs, 'song')}"
                self._compared[as_arguments(settings)] = covered
        runner.record(trial)

    def confirm(self) -> None:
        """A copy has to gain more than any noise, so no way is run again."""

    def result(self) -> Tuning:
        plan = self.plan
        trials = self.runner.trials or [self.runner.unrun(plan.baseline, "baseline")]
        baseline = next((trial for trial in trials if trial.ok and not is_copy(trial)), trials[0])
        best = choose(trials, plan.disk_bytes) or baseline
        return StemTuning(
            tuple(trials),
            baseline,
            best,
            self.runner.budget_bytes,
            [*self._findings(trials, best), *self.findings],
            comparisons=self._compared,
            songs=len(plan.songs.paths),
            excerpt_seconds=plan.payload["excerpt_seconds"],
            example=str(plan.survey.samples[0].path) if plan.survey else "",
        )

    def _findings(self, trials: list[Trial], best: Trial) -> list[Finding]:
        found = []
        for trial in trials:
            message = f"{WAYS[trial.settings['way']].label} was dropped, as it {trial.reason}."
            if trial.status == "rejected":
                found.append(Finding.of(codes.OTHER_DATA, message[0].upper() + message[1:], "Use another way."))
        if best.status in ("failed", "over budget"):
            fix = "dx.check(source, deep=True) names the songs that do not decode."
            found.append(Finding.of(codes.NO_TRIAL_FINISHED, f"Reading the songs gave: {best.reason}.", fix))
        roomy = choose(trials, 2**63)
        if roomy and roomy is not best:
            message = (
                f"As {WAYS[roomy.settings['way']].label}, the songs are read faster, but take about "
                f"{format_bytes(roomy.extras['disk_bytes'])}, over the budget of {format_bytes(self.plan.disk_bytes)}."
            )
            fix = "Pass a larger disk_budget=, or export a smaller copy from the table, which rounds the values."
            found.append(Finding.of(codes.COPY_TOO_LARGE, message, fix))
        if self.plan.survey and (unread := self.plan.survey.unread):
            message = (
                f"{counted(len(unread), 'song')} could not be read: {listed([each.rstrip('.') for each in unread], 2)}."
            )
            fix = "dx.check(source, deep=True) names each, and its export leaves them out."
            found.append(Finding.of(codes.UNDECODABLE, message, fix, severity="warning"))
        return found


def tune_stems(
    source: object,
    *,
    excerpt_seconds: float = 6,
    disk_budget: int | str | None = None,
    memory_budget: int | str | None = None,
    seconds: float = 60,
) -> Tuning:
    """Measure the ways to read an excerpt of all stems from a folder of songs: a seek, and copies as WAV or FLAC.

    A copy has to fit `disk_budget`, which is half of the free space beside the songs unless it is given.

    >>> tuning = dx.tune_stems("musdb18", excerpt_seconds=6)
    >>> print(tuning.to_code())  # read_excerpt(path, start, seconds), and convert(destination) where that pays
    """
    began = time.monotonic()
    require_positive(excerpt_seconds, "excerpt_seconds")
    songs = find_songs(source)
    disk_bytes = shutil.disk_usage(songs.root).free // 2
    if disk_budget is not None:
        disk_bytes = 0 if disk_budget == 0 else parse_bytes(disk_budget, "disk_budget")
    with scratch_folder() as scratch, swept_after_a_kill(scratch):
        return search(StemPlan(songs, excerpt_seconds, disk_bytes, scratch), memory_budget, seconds, began, EachWay)
