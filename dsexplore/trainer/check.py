"""Sets the check up so that it changes nothing, follows each set, and words the report."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import transformers
from transformers.trainer_utils import has_length

from dsexplore.base import codes
from dsexplore.base.progress import progress
from dsexplore.base.units import counted, listed
from dsexplore.report.exports.rendering import render
from dsexplore.report.findings import Finding
from dsexplore.report.results import EXPORT, Step
from dsexplore.trainer.collating import report_unread
from dsexplore.trainer.columns import Columns
from dsexplore.trainer.follow import Follower
from dsexplore.trainer.model import Model, stand_in
from dsexplore.trainer.notes import Notes, edit, raised
from dsexplore.trainer.report import TrainerReport
from dsexplore.trainer.restoring import ENTERED_ITEMS, Keeper, same_random_state
from dsexplore.trainer.schedule import check_schedule
from dsexplore.trainer.sets import Feed, adopt_loader, feeds


def check(trainer: Any, rows: float) -> TrainerReport:
    notes = Notes()
    followers = list[Follower]()
    with _quiet(), same_random_state(trainer.args.device), Keeper() as keeper, keeper.arrays.watching():
        try:
            _follow(trainer, rows, keeper, notes, followers)
        except KeyboardInterrupt:
            notes.add("", Finding.of(codes.NOT_CHECKED, "The check was interrupted.", "Run it again."))
    return _report(notes, followers)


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


def _follow(trainer: Any, rows: float, keeper: Keeper, notes: Notes, followers: list[Follower]) -> None:
    twin = stand_in(trainer)
    sets = list(feeds(twin))
    for feed in sets:
        _pick(feed, trainer.args, rows)
    readable = _keep(trainer, sets, rows, keeper, notes)
    readable = [feed for feed in readable if _open(feed, twin, rows, notes)]
    if not sets:
        fix = edit("Give it one:", "Trainer(..., train_dataset=dataset)")
        notes.add("", Finding.of(codes.NO_BATCHES, "The Trainer has no dataset.", fix))
    model = Model(twin, next(iter(keeper.tokenizers), None))
    model.align_tokens()
    notes.unchecked += [f"the forward pass, as {model.obstacle}"] * bool(model.obstacle)
    try:
        columns = Columns(readable, model)
        with progress("Checking", sum(len(feed.groups) for feed in readable), "batch") as bar:
            for feed in readable:
                columns.report(feed, notes)
                followers.append(follower := Follower(feed, model, columns, notes))
                for number in range(len(feed.groups)):
                    follower.follow(number)
                    bar.update()
    finally:  # also after an interrupt
        for follower in followers:
            follower.report()
        if sets and sets[0].is_training:
            check_schedule(twin, sets[0], notes)


def _pick(feed: Feed, args: Any, rows: float) -> None:
    if not feed.is_stream and has_length(feed.dataset):
        in_order = not feed.is_training or getattr(args, "train_sampling_strategy", None) == "sequential"
        feed.pick(rows, in_order, args.dataloader_drop_last)


def _keep(trainer: Any, sets: list[Feed], sample: float, keeper: Keeper, notes: Notes) -> list[Feed]:
    """Record all that the check could change. Gives the sets that can be read without using them up."""
    model = trainer.model
    rows = {row for feed in sets for group in feed.groups for row in group}
    rows |= set(range(int(min(sample, ENTERED_ITEMS))))  # where a stream begins
    for weight in model.parameters():
        keeper.callback(setattr, weight, "grad", weight.grad)
        weight.grad = None
    keeper.skip(trainer.optimizer, trainer.lr_scheduler, trainer.callback_handler)
    keeper.keep_model(model)
    # The order decides whose tokenizer decodes the batch.
    can_collate = keeper.keep(trainer.data_collator)
    keeper.keep(getattr(trainer, "processing_class", None))
    can_read: dict[int, bool] = {}
    for feed in sets:
        if id(feed.dataset) not in can_read:
            can_read[id(feed.dataset)] = keeper.keep(feed.dataset, rows) and can_collate
        if not can_read[id(feed.dataset)]:
            owner = f"The {feed.name}" if can_collate else "The collator"
            message = f"{owner} draws on a running generator. To check the {feed.name} would use that up."
            fix = edit(
                "Start it anew for each pass, which a second epoch needs too:",
                "def __iter__(self):",
                "    yield from rows()",
            )
            notes.add(feed.name, Finding.of(codes.ONE_SHOT_DATA, message, fix))
            notes.unchecked.append(f"the {feed.name}")
    keeper.keep(trainer)
    keeper.keep(trainer.accelerator._dataloaders)
    keeper.allow_for_code()
    return [feed for feed in sets if can_read[id(feed.dataset)]]


def _open(feed: Feed, twin: Any, rows: float, notes: Notes) -> bool:
    """Find the batches of a set. False if it has none."""
    dataset = feed.dataset
    size = feed.batch_size
    problem = "no rows"
    try:
        adopt_loader(feed, twin)
    except Exception as error:
        message = f"Your Trainer fails to build the loader of the {feed.name}. {raised(error)}"
        notes.add(feed.name, Finding.of(codes.LOADER_ERROR, message, "Call its method alone for the whole traceback."))
        return False
    if feed.dataset is not dataset or feed.batch_size != size:
        feed.groups = []
        _pick(feed, twin.args, rows)
    if feed.is_stream:
        try:
            feed.stream(rows)
        except Exception as error:
            report_unread(feed, notes, error, len(feed.streamed))
            return bool(feed.groups)
    if not feed.groups:
        fix = "Check its source, its split and any filter."
        if not feed.is_stream and not has_length(feed.dataset):
            problem = "no length"
            fix = "Give its class a __len__, or derive it from torch's IterableDataset."
        elif not feed.is_stream and len(feed.dataset):
            problem = f"{counted(len(feed.dataset), 'row')}, which dataloader_drop_last drops from a batch of {size}"
            fix = edit("Keep the last batch:", "TrainingArguments(..., dataloader_drop_last=False)")
        notes.add(feed.name, Finding.of(codes.NO_BATCHES, f"The {feed.name} has {problem}.", fix), problem)
    return bool(feed.groups)


def _coverage(notes: Notes, followers: list[Follower]) -> str:
    covered = []
    unchecked = list(notes.unchecked)
    for each in followers:
        feed = each.feed
        seen = len({row for group in feed.groups for row in group})
        is_whole = has_length(feed.dataset) and seen >= len(feed.dataset)
        rows = f"{'all' if is_whole else 'the first' if feed.is_stream else 'a sample of'} {counted(seen, 'row')}"
        odd = f", with the oddest of {feed.scanned:,}" * bool(feed.scanned)
        covered.append(f"{rows} of the {feed.name}{odd} ({counted(each.passes, 'batch')} through the model)")
        unchecked += ["the other rows (rows= takes more)"] * (not is_whole)
    unchecked = [*dict.fromkeys(unchecked), "the backward pass", "workers", "metrics"]
    return f"Checked: {'; '.join(covered) or 'the arguments'}. Not checked: {'; '.join(unchecked)}."


def _fixes(settings: dict[str, Any]) -> str:
    return render("trainer_fixes", {"fixes": settings}) if settings else ""


def _report(notes: Notes, followers: list[Follower]) -> TrainerReport:
    findings = notes.findings()
    mended = notes.mended()
    faults = [finding.code for finding in findings if finding.severity != "info"]
    summary = f"The Trainer has {counted(len(faults), 'fault')}: {listed(dict.fromkeys(faults), 20)}."
    by_hand = [code for code in dict.fromkeys(faults) if code not in mended]
    is_evaluation = followers and not followers[0].feed.is_training
    steps = [Step("Next:", "trainer.evaluate()" if is_evaluation else "trainer.train()")]
    if notes.settings:
        rest = f" It leaves {listed(by_hand)} to you." * bool(by_hand)
        caption = f"Make the edits above, or get apply_fixes(trainer) in a new cell and call it.{rest}"
        steps = [Step(caption, EXPORT)]
    elif faults:
        steps = [Step("Make the edits above, then check again:", "dx.check(trainer)")]
    shown = next((each for each in followers if each.shown), None)
    added = ", with the labels that it lacks" if shown and shown.losses.adds_labels else ""
    shares = (each.masks.padding_share for each in followers)
    return TrainerReport(
        summary if faults else "No fault showed in the Trainer.",
        findings,
        _coverage(notes, followers),
        _fixes(notes.settings),
        steps=tuple(steps),
        stages=dict(notes.stages),
        batch=shown.shown if shown else [],
        batch_title=f"A batch of the {shown.feed.name}{added}" if shown else "",
        padding_share=next((share for share in shares if share is not None), None),
        fixable=mended,
    )
