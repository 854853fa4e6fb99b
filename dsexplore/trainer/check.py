"""Sets the check up so that it changes nothing, checks each set, and words the report."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import transformers
from transformers import Trainer, TrainingArguments
from transformers.trainer_utils import has_length

from dsexplore.base import codes
from dsexplore.base.codes import Code
from dsexplore.base.errors import NotCheckedError, one_line
from dsexplore.base.interrupts import stop_after_cell
from dsexplore.base.progress import progress
from dsexplore.base.units import counted, listed
from dsexplore.base.usercode import name_of
from dsexplore.report.exports.rendering import render
from dsexplore.report.findings import Finding
from dsexplore.report.results import EXPORT, Step
from dsexplore.trainer import _internals
from dsexplore.trainer.building import check_building
from dsexplore.trainer.collating import report_columns, report_unread
from dsexplore.trainer.columns import ColumnRemoval
from dsexplore.trainer.draft import ReportDraft
from dsexplore.trainer.model import CheckedModel, stand_in
from dsexplore.trainer.report import TrainerReport
from dsexplore.trainer.restoring import ENTERED_ITEMS, Snapshot, same_random_state
from dsexplore.trainer.schedule import check_schedule
from dsexplore.trainer.set_check import SetCheck
from dsexplore.trainer.sets import SampledSet, adopt_loader, sets_of
from dsexplore.trainer.truncation import check_truncation
from dsexplore.trainer.wording import edit, raised


def check(trainer: Trainer, rows: float) -> TrainerReport:
    draft = ReportDraft()
    checks: list[SetCheck] = []
    try:
        with _quiet(), same_random_state(trainer.args.device), Snapshot() as snapshot, snapshot.arrays.watching():
            try:
                _check_sets(trainer, rows, snapshot, draft, checks)
            except KeyboardInterrupt:  # caught inside the snapshot, as one that cuts its restoring short has to show
                stop_after_cell()
                draft.add("", Finding.of(codes.NOT_CHECKED, "The check was interrupted.", "Run it again."))
    except NotCheckedError as error:
        draft.add("", Finding.of(codes.NOT_CHECKED, str(error), "Your Trainer may be sound."))
    except Exception as error:  # the user's code runs only inside blocks that catch its exceptions
        message = f"dsexplore itself failed ({one_line(error)})."
        draft.add("", Finding.of(codes.NOT_CHECKED, message, "Your Trainer may be sound."))
    return _report(trainer, draft, checks)


@contextmanager
def _quiet() -> Iterator[None]:
    """What a collator prints for each batch, and the warnings of a dozen tries, would bury the report."""
    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity(logging.ERROR)
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        transformers.logging.set_verbosity(level)


def _check_sets(trainer: Trainer, rows: float, snapshot: Snapshot, draft: ReportDraft, checks: list[SetCheck]) -> None:
    """It adds to `draft` and `checks` as it goes, so that an interrupt loses nothing."""
    twin = stand_in(trainer)
    sets = list(sets_of(twin))
    for sampled in sets:
        _pick_batches(sampled, trainer.args, rows)
    readable = _record_state(trainer, sets, rows, snapshot, draft)
    for sampled in sets:
        check_truncation(sampled, trainer, draft)
    readable = [sampled for sampled in readable if _find_batches(sampled, twin, rows, draft)]
    if not sets:
        fix = edit("Give it one:", "Trainer(..., train_dataset=dataset)")
        draft.add("", Finding.of(codes.NO_BATCHES, "The Trainer has no dataset.", fix))
    model = CheckedModel(twin, next(iter(snapshot.tokenizers), None))
    model.align_tokens()
    if model.obstacle:
        draft.unchecked.append(f"the forward pass, as {model.obstacle}")
    try:
        _check_batches(readable, model, draft, checks)
    finally:  # also after an interrupt
        for each in checks:
            each.report()
        if sets and sets[0].is_training:
            check_schedule(twin, sets[0], draft)


def _check_batches(sets: list[SampledSet], model: CheckedModel, draft: ReportDraft, checks: list[SetCheck]) -> None:
    removal = ColumnRemoval(sets, model)
    with progress("Checking", sum(len(sampled.batch_rows) for sampled in sets), "batch") as bar:
        for sampled in sets:
            check_building(sampled, model.trainer, draft)
            removal.report(sampled, draft)
            set_check = SetCheck(sampled, model, removal, draft)
            checks.append(set_check)
            for number in range(len(sampled.batch_rows)):
                set_check.check_batch(number)
                bar.update()


def _pick_batches(sampled: SampledSet, args: TrainingArguments, rows: float) -> None:
    if not sampled.is_stream and has_length(sampled.dataset):
        in_order = not sampled.is_training or getattr(args, "train_sampling_strategy", None) == "sequential"
        sampled.pick(rows, in_order, args.dataloader_drop_last)


def _record_state(
    trainer: Trainer, sets: list[SampledSet], sample_rows: float, snapshot: Snapshot, draft: ReportDraft
) -> list[SampledSet]:
    """Record all that the check could change. Gives the sets that can be read without using them up."""
    rows = {row for sampled in sets for row in sampled.rows}
    rows |= set(range(int(min(sample_rows, ENTERED_ITEMS))))  # where a stream begins
    for weight in trainer.model.parameters():
        snapshot.callback(setattr, weight, "grad", weight.grad)
        weight.grad = None
    snapshot.skip(trainer.optimizer, trainer.lr_scheduler, trainer.callback_handler)
    snapshot.keep_model(trainer.model)
    # The order decides whose tokenizer decodes the batch.
    can_collate = snapshot.keep(trainer.data_collator)
    snapshot.keep(getattr(trainer, "processing_class", None))
    can_read: dict[int, bool] = {}
    for sampled in sets:
        if id(sampled.dataset) not in can_read:
            can_read[id(sampled.dataset)] = snapshot.keep(sampled.dataset, rows) and can_collate
        if not can_read[id(sampled.dataset)]:
            _report_generator(sampled.name, f"The {sampled.name}" if can_collate else "The collator", draft)
    snapshot.keep(trainer)
    snapshot.keep(_internals.prepared_loaders(trainer))
    snapshot.allow_for_code()
    return [sampled for sampled in sets if can_read[id(sampled.dataset)]]


def _report_generator(where: str, owner: str, draft: ReportDraft) -> None:
    message = f"{owner} draws on a running generator. To check the {where} would use that up."
    fix = edit(
        "Start it anew for each pass, which a second epoch needs too:", "def __iter__(self):", "    yield from rows()"
    )
    draft.add(where, Finding.of(codes.ONE_SHOT_DATA, message, fix))
    draft.unchecked.append(f"the {where}")


def _find_batches(sampled: SampledSet, twin: Trainer, rows: float, draft: ReportDraft) -> bool:
    """False if the set has none."""
    dataset = sampled.dataset
    size = sampled.batch_size
    if isinstance(dataset, transformers.BatchEncoding):  # which a number does index, but gives no row
        report_columns(sampled, draft)
        return False
    try:
        adopt_loader(sampled, twin)
    except Exception as error:
        message = f"Your Trainer fails to build the loader of the {sampled.name}. {raised(error)}"
        fix = "Call its method alone for the whole traceback."
        draft.add(sampled.name, Finding.of(codes.LOADER_ERROR, message, fix))
        return False
    if sampled.dataset is not dataset or sampled.batch_size != size:
        sampled.batch_rows = []
        _pick_batches(sampled, twin.args, rows)
    if sampled.is_stream:
        try:
            sampled.stream(rows)
        except Exception as error:
            report_unread(sampled, draft, error, len(sampled.streamed))
            return bool(sampled.batch_rows)
    if not sampled.batch_rows:
        _report_no_batches(sampled, size, draft)
    return bool(sampled.batch_rows)


def _report_no_batches(sampled: SampledSet, batch_size: int, draft: ReportDraft) -> None:
    if not sampled.is_stream and not has_length(sampled.dataset):
        problem = "no length"
        fix = "Give its class a __len__, or derive it from torch's IterableDataset."
    elif not sampled.is_stream and len(sampled.dataset):
        rows = counted(len(sampled.dataset), "row")
        problem = f"{rows}, which dataloader_drop_last drops from a batch of {batch_size}"
        fix = edit("Keep the last batch:", "TrainingArguments(..., dataloader_drop_last=False)")
    else:
        problem = "no rows"
        fix = "Check its source, its split and any filter."
    draft.add(sampled.name, Finding.of(codes.NO_BATCHES, f"The {sampled.name} has {problem}.", fix), problem)


def _report(trainer: Trainer, draft: ReportDraft, checks: list[SetCheck]) -> TrainerReport:
    findings = draft.findings(trainer)
    faults = [finding.code for finding in findings if finding.severity != "info"]
    shown = next((each for each in checks if each.shown), None)
    shares = (each.masks.padding_share for each in checks)
    return TrainerReport(
        _summary(faults),
        findings,
        _coverage(draft, checks),
        render("trainer_fixes", {"fixes": draft.fixes}) if draft.fixes else "",
        steps=(_next_step(name_of(trainer, "trainer"), faults, draft, checks),),
        stages=dict(draft.stages),
        batch=shown.shown if shown else [],
        batch_title=_batch_title(shown) if shown else "",
        padding_share=next((share for share in shares if share is not None), None),
        fixable=draft.fixable(),
    )


def _summary(faults: list[Code]) -> str:
    if not faults:
        return "No fault showed in the Trainer."
    found = [code for code in faults if code != codes.NOT_CHECKED]
    sentences = ["The Trainer could not be checked to the end."] if found != faults else []
    if found:
        sentences.append(f"The Trainer has {counted(len(found), 'fault')}: {listed(dict.fromkeys(found), 20)}.")
    return " ".join(sentences)


def _coverage(draft: ReportDraft, checks: list[SetCheck]) -> str:
    covered = "; ".join(map(_covered, checks)) or "the arguments"
    unchecked = list(dict.fromkeys(draft.unchecked))
    if not all(each.sampled.is_whole for each in checks):
        unchecked.append("the other rows (rows= takes more)")
    unchecked += ["the backward pass", "workers", "metrics"]
    return f"Checked: {covered}. Not checked: {'; '.join(unchecked)}."


def _covered(set_check: SetCheck) -> str:
    sampled = set_check.sampled
    if sampled.is_whole:
        extent = "all"
    elif sampled.is_stream:
        extent = "the first"
    else:
        extent = "a sample of"
    rows = f"{extent} {counted(len(sampled.rows), 'row')} of the {sampled.name}"
    if sampled.searched_rows:
        rows += f", with the oddest of {sampled.searched_rows:,}"
    return f"{rows} ({counted(set_check.passes, 'batch')} through the model)"


def _next_step(name: str, faults: list[Code], draft: ReportDraft, checks: list[SetCheck]) -> Step:
    if draft.fixes:
        caption = f"Make the edits above, or get apply_fixes({name}) in a new cell and call it."
        if left := [code for code in dict.fromkeys(faults) if code not in draft.fixable()]:
            caption += f" It leaves {listed(left)} to you."
        return Step(caption, EXPORT)
    if faults == [codes.NOT_CHECKED]:
        return Step("Check again:", f"dx.check({name})")
    if faults:
        return Step("Make the edits above, then check again:", f"dx.check({name})")
    if checks and not checks[0].sampled.is_training:
        return Step("Next:", f"{name}.evaluate()")
    return Step("Next:", f"{name}.train()")


def _batch_title(shown: SetCheck) -> str:
    added = ", with the labels that it lacks" if shown.losses.adds_labels else ""
    return f"A batch of the {shown.sampled.name}{added}"
