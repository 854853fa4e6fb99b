"""`dx.check_loader`: runs copies of a loader in child processes, and says why it dies, hangs or gives wrong data."""

from dsexplore.base import codes
from dsexplore.base.aliases import Loader, TrainingStep
from dsexplore.base.errors import NotCheckedError, OptionError
from dsexplore.base.interrupts import stop_after_cell
from dsexplore.base.optional import require
from dsexplore.base.progress import progress
from dsexplore.base.units import counted, listed, require_positive
from dsexplore.base.usercode import name_of
from dsexplore.loader.copying import copy_runner
from dsexplore.loader.faults import fixes, hazards
from dsexplore.loader.faults._internals import require_names
from dsexplore.loader.faults.copies import Copies
from dsexplore.loader.faults.inquiry import Inquiry
from dsexplore.loader.faults.look import Look
from dsexplore.loader.faults.several import Checked, check_each
from dsexplore.loader.frameworks import Loaders
from dsexplore.loader.steps import require_step
from dsexplore.report.checks import Report, by_severity
from dsexplore.report.exports.rendering import call_comment, comment
from dsexplore.report.findings import Finding
from dsexplore.report.results import EXPORT, Step, remember

RUNS = ("dsexplore.loader.faults.runs", "dsexplore.loader.faults.replays", "dsexplore.loader.faults.stepping")
DEFAULT_SECONDS = 30


class _Check:
    def __init__(self, loader: Loader, step: TrainingStep | None, world_size: int, seconds: float) -> None:
        self._step = step
        self.copies = Copies(loader, name_of(loader, "loader"), world_size, seconds, has_step=step is not None)
        self.look = Look(self.copies)
        self._inquiry = Inquiry(self.copies, self.look)

    def run(self) -> None:
        look = self.look
        try:
            look.look_without_a_run()
            if any(finding.severity == "error" for finding in look.findings):  # a run would only die of it
                look.uncovered.append("anything else, until that is mended")
                return
            require_names()
            with copy_runner(self.copies.loader, RUNS, step=self._step) as runner:
                self.copies.start(runner)
                look.run()
                self._inquiry.run()
        except (OptionError, NotCheckedError) as error:
            look.findings += hazards.unmeasured_handle_findings(self.copies.loader)
            look.findings.append(Finding.of(codes.NOT_CHECKED, str(error), "Then check it again."))
            look.uncovered.append("anything that needs a run")

    def _options(self) -> str:
        """Those that this check was given, for the next."""
        copies = self.copies
        given = f", step={name_of(self._step, 'step')}" if self._step else ""
        given += f", world_size={copies.world_size}" if copies.world_size > 1 else ""
        return given + (f", seconds={copies.seconds:g}" if copies.seconds != DEFAULT_SECONDS else "")

    def _next(self, caption: str, code: str) -> Step:
        has_name = bool(name_of(self.copies.loader, ""))
        return Step(f"{caption}:" if has_name else f"{caption}, with it in a variable `{self.copies.name}`:", code)

    def _export(self) -> tuple[str, list[Step]]:
        """The code of the fixes that worked, and the step that offers it."""
        worked = self._inquiry.worked
        if not worked:
            return "", []
        words = f"fix_loader {fixes.described(worked)}. That was tried on a copy, and worked."
        if any(fix.rows for fix in worked) and not self.look.is_whole:
            words += " Rows that the check did not reach may be bad too."
        name = self.copies.name
        call = call_comment(f"fix_loader({name})", name if name.isidentifier() else "")
        code = comment(words) + fixes.code_of(self.copies.loader, worked) + call
        return code, [Step(f"{words} To get it:", EXPORT)]

    def report(self) -> Report:
        name = self.copies.name
        findings = by_severity(self.look.findings)
        faults = [finding.code for finding in findings if finding.severity != "info"]
        step = self._next("After the edit, check it again", f"dx.check({name}{self._options()})")
        if faults == [codes.NOT_CHECKED]:
            summary = "The loader could not be checked."
        elif faults:
            summary = f"The loader has {counted(len(faults), 'fault')}: {listed(faults)}."
        else:
            summary = "No fault showed in the loader."
            step = self._next("Next, see where its time goes", f"dx.profile_loader({name}).hotspots")
        coverage = f"Checked: {listed(self.look.covered, 16) or 'that it starts'}."
        if self.look.uncovered:
            coverage += f" Not checked: {'; '.join(self.look.uncovered)}."
        tried = {codes.NOT_CHECKED, *(fix.code for fix in self._inquiry.worked)}
        if untried := [code for code in dict.fromkeys(faults) if code not in tried]:
            coverage += f" No fix has been shown to work for {listed(untried)}."
        code, offer = self._export()
        return Report(summary, findings, coverage, code, steps=(*offer, step))


def check_loader(
    loader: Loader,
    *,
    step: TrainingStep | None = None,
    world_size: int = 1,
    seconds: float = DEFAULT_SECONDS,
    batch_size: int | None = None,
) -> Report:
    """Run copies of a loader in child processes, and say why it dies, hangs or gives wrong data.

    `step(batch)` is the training step, which runs on a copy of all that it uses. With `world_size`, each rank's epoch
    is run in turn. It returns within `seconds` plus start-up, and `to_code()` has the fixes that worked on a copy.
    Of what holds several loaders, as a data module does, it checks each. `batch_size` is for a bare dataset.

    >>> dx.check_loader(loader, step=train_step, world_size=8).findings
    """
    require("torch", "torch")
    require_step(step)
    require_positive(world_size, "world_size")
    require_positive(seconds, "seconds")
    loaders = Loaders(loader, batch_size)
    return remember(check_each(loaders, lambda each, share: _checked(each, step, world_size, share), seconds))


def _checked(loader: Loader, step: TrainingStep | None, world_size: int, seconds: float) -> Checked:
    if isinstance(loader, str | bytes) or not hasattr(loader, "__iter__"):
        raise OptionError(
            f"A {type(loader).__name__} is not a loader. Give a DataLoader, a WebLoader or a pipeline, "
            "or a dataset with batch_size=."
        )
    check = _Check(loader, step, world_size, seconds)
    with progress("Checking", None, "run") as bar:
        check.copies.advance = bar.update
        try:
            check.run()
        except KeyboardInterrupt:
            stop_after_cell()
            check.look.findings.append(Finding.of(codes.NOT_CHECKED, "The check was interrupted.", "Run it again."))
            return Checked(check.report(), was_interrupted=True)
    return Checked(check.report(), was_interrupted=False)
