"""Changes one thing about a loader and looks again: to find why it fails, and which fixes work."""

import dataclasses
import multiprocessing
from collections.abc import Iterator

from dsexplore.base import codes
from dsexplore.base.units import counted
from dsexplore.loader.copying import worker_method
from dsexplore.loader.faults import fixes, hazards
from dsexplore.loader.faults.blaming import with_origin
from dsexplore.loader.faults.copies import Copies
from dsexplore.loader.faults.failures import Failure
from dsexplore.loader.faults.fixes import Fix
from dsexplore.loader.faults.look import Look
from dsexplore.loader.structure import is_stream, torch_loader
from dsexplore.report.findings import Finding

CURABLE = (codes.SAMPLE_ERROR, codes.COLLATE_ERROR, codes.LOADER_HANG, codes.LOADER_ERROR)
ROUNDS = 4  # of fixes, as a loader that gets further may show more; a split may leave the ranks uneven
LEAST_SECONDS = 1.0  # for another look
TRACING_SHARE = 0.4  # of the time that is left; the rest is for trying fixes
IN_ORDER = "The dataset needs the indices of a batch in rising order, or its rows in turn. Sort them where it reads."


class Inquiry:
    """`worked` has the fixes that ended their findings on a copy."""

    def __init__(self, copies: Copies, first: Look) -> None:
        self.worked: list[Fix] = []
        self._copies = copies
        self._first = first
        self._inner = torch_loader(copies.loader)

    def run(self) -> None:
        look = self._first
        self._follow_stream()
        if not fixes.can_be_fixed(self._copies.loader):
            return
        if look.failure and look.failure.finding.code in CURABLE and not look.failure.is_explained:
            self._find_setting(look.failure)
        wanted = [*self.worked, *look.wanted]
        for _ in range(ROUNDS):
            if wanted == self.worked or self._copies.left_seconds < LEAST_SECONDS:
                return
            trial = Look(self._copies, wanted)
            trial.run()
            if not self._is_no_worse(trial):
                return
            worked = [fix for fix in wanted if fix in self.worked or trial.is_cured(fix, self._first)]
            if worked == wanted:  # or else the rest are tried again by themselves, as only that is what is exported
                self.worked = worked
                self._first.learn(trial)
                worked = [*worked, *(fix for fix in trial.wanted if fix not in worked)]
            wanted = worked

    def _follow_stream(self) -> None:
        """An item cannot be made again, so a second pass looks for the step that spoils it."""
        from dsexplore.loader.faults import replays

        findings = self._first.findings
        places = [at for at, finding in enumerate(findings) if finding.code == codes.NON_FINITE]
        if not places or not is_stream(self._copies.loader) or self._copies.left_seconds < LEAST_SECONDS:
            return
        culprit = self._copies.run(replays.origin_in_stream, "", TRACING_SHARE * self._copies.left_seconds).value
        if culprit:
            findings[places[0]] = with_origin(findings[places[0]], culprit)
        else:
            self._first.uncovered.append("which transform brings the NaN or infinity")

    def _is_no_worse(self, trial: Look) -> bool:
        """A fix may bring a fault of its own, as where workers that are seeded apart no longer share one shuffle."""
        known = {finding.code for finding in self._first.findings}
        new = {finding.code for finding in trial.findings if finding.severity != "info"} - known
        harms = {codes.DEPENDS_ON_SETTING, codes.DUPLICATE_SAMPLES, codes.TOO_FEW_SHARDS, codes.LOADER_ERROR}
        return new.isdisjoint(harms)

    def _gets_through(self, fix: Fix) -> Look | None:
        """The look, if with this change the loader gets well past the place where it failed."""
        if self._copies.left_seconds < LEAST_SECONDS:
            return None
        trial = Look(self._copies, [fix])
        trial.read()
        return trial if trial.got_further_than(self._first) else None

    def _fails_again(self, code: codes.Code) -> bool:
        """Or else the change only had luck, as with a connection that drops. A hang would use up the time."""
        if code == codes.LOADER_HANG:
            return True
        again = Look(self._copies)
        again.read()
        if again.failure and again.failure.finding.code == code:
            return True
        self._first.uncovered.append("the cause, as the failure did not come again in a second run")
        return False

    def _smaller_changes(self, code: codes.Code) -> Iterator[Fix]:
        """Than to do without workers, the smallest first."""
        loader = self._copies.loader
        if any(finding.code == codes.SHARED_HANDLE for finding in self._first.findings):
            yield dataclasses.replace(fixes.REOPENING, code=code)
        if self._inner.persistent_workers:
            yield fixes.setting(code, persistent_workers=False)
        if worker_method(loader) != "fork" and "fork" in multiprocessing.get_all_start_methods():
            yield fixes.setting(code, multiprocessing_context="fork")
        elif worker_method(loader) == "fork" and not any(hazards.spawn_findings(loader)):
            yield fixes.setting(code, multiprocessing_context="spawn")
        if self._inner.num_workers > 1:
            yield fixes.setting(code, num_workers=1)

    def _without_workers(self) -> dict[str, object]:
        """With the settings that a DataLoader refuses then."""
        defaults = {"prefetch_factor": 2, "persistent_workers": False, "timeout": 0, "multiprocessing_context": None}
        given = [name for name, default in defaults.items() if getattr(self._inner, name) != default]
        return {"num_workers": 0} | {name: None if name == "prefetch_factor" else defaults[name] for name in given}

    def _find_setting(self, failure: Failure) -> None:
        code = failure.finding.code
        cure = fixes.setting(code, **self._without_workers())
        if self._inner.num_workers and (trial := self._gets_through(cure)):
            if not self._fails_again(code):
                return
            for fix in self._smaller_changes(code):
                if smaller := self._gets_through(fix):
                    cure = fix
                    trial = smaller
                    break
            self.worked = [cure]
            edit = cure.words.replace("sets", "Set", 1) if cure.settings else "Open its files in each worker"
            self._blame(failure.finding, f"on a copy that {cure.words}", trial, f"{edit}.")
        elif type(self._inner.sampler).__name__ == "RandomSampler":
            trial = self._gets_through(fixes.keeping_order(code))
            if trial and trial.is_whole and self._fails_again(code):  # not exported, as training needs its shuffle
                self._blame(failure.finding, "with shuffle=False", trial, IN_ORDER)

    def _blame(self, finding: Finding, change: str, trial: Look, fix: str) -> None:
        reach = f"{'a whole epoch of ' if trial.is_whole else ''}{counted(trial.batches, 'batch')}"
        message = f"{finding.message} No row is at fault: {change}, {reach} came."
        blamed = dataclasses.replace(finding, message=message, fix=fix, row=None, rows=())
        self._first.findings[self._first.findings.index(finding)] = blamed
