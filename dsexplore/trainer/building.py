"""Whether the Trainer can build its usual loader from its arguments."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from transformers import Trainer, TrainingArguments

from dsexplore.base import codes
from dsexplore.base.aliases import Dataset
from dsexplore.base.usercode import raised_at
from dsexplore.report.findings import Finding
from dsexplore.trainer import _internals
from dsexplore.trainer.draft import ReportDraft
from dsexplore.trainer.model import overrides, stand_in
from dsexplore.trainer.sets import SampledSet
from dsexplore.trainer.wording import edit, raised

NO_WORKERS = "Only workers can persist. Set dataloader_num_workers, or:"
NO_LENGTHS = "Rows are batched by length before the collator sees them. Tokenise the dataset first, or:"


class Suspect(NamedTuple):
    """An argument that may keep the loader from being built, with the value that would not."""

    name: str
    sound: object
    advice: str


def _suspects(args: TrainingArguments) -> Iterator[Suspect]:
    """In the order in which the Trainer meets them."""
    if getattr(args, "train_sampling_strategy", None) in ("group_by_length", "batch_rebalance"):
        yield Suspect("train_sampling_strategy", "random", NO_LENGTHS)
    elif getattr(args, "group_by_length", False):
        yield Suspect("group_by_length", False, NO_LENGTHS)
    if args.dataloader_persistent_workers and not args.dataloader_num_workers:
        yield Suspect("dataloader_persistent_workers", False, NO_WORKERS)


def check_building(sampled: SampledSet, trainer: Trainer, draft: ReportDraft) -> None:
    """An argument is blamed only if the failure goes with it. A subclass's own loader is built by `adopt_loader`."""
    methods = ["get_train_dataloader"] if sampled.is_training else ["get_eval_dataloader", "get_test_dataloader"]
    if overrides(trainer, *methods):
        return
    probe = stand_in(trainer)
    if _internals.drop_own_sampler(probe, sampled.is_training):
        draft.unchecked.append("your sampler")
    if sampled.is_table and not set(sampled.dataset.column_names) & set(sampled.kept_columns or ()):
        probe.args.remove_unused_columns = False  # a set with no column left has its own finding
    error = _failure(probe, sampled)
    for suspect in _suspects(trainer.args):
        if error is None:
            return
        setattr(probe.args, suspect.name, suspect.sound)
        left = _failure(probe, sampled)
        if repr(left) != repr(error):
            fix = edit(suspect.advice, f"TrainingArguments(..., {suspect.name}={suspect.sound!r})")
            _report(sampled, error, fix, draft)
        error = left
    if error is not None:
        _report(sampled, error, "Look at the dataloader_ options of TrainingArguments.", draft)


def _first_rows(sampled: SampledSet) -> Dataset:
    """A sampler that groups by length reads every row that it is given."""
    if sampled.is_stream:
        return sampled.dataset
    rows = sampled.batch_rows[0]
    if sampled.is_table:
        return sampled.dataset.select(rows, keep_in_memory=True, new_fingerprint="dsexplore")
    return torch.utils.data.Subset(sampled.dataset, rows)


def _failure(probe: Trainer, sampled: SampledSet) -> Exception | None:
    dataset = _first_rows(sampled)
    probe.train_dataset = dataset
    try:
        if sampled.is_training:
            probe.get_train_dataloader()
        else:
            probe.get_test_dataloader(dataset)  # built as that of evaluation is, but not kept
    except Exception as error:
        return error
    return None


def _report(sampled: SampledSet, error: Exception, fix: str, draft: ReportDraft) -> None:
    if raised_at(error):  # a row that raises is reported when its batch is read
        return
    message = f"The Trainer cannot build the loader of the {sampled.name}. {raised(error)}"
    draft.add(sampled.name, Finding.of(codes.LOADER_ERROR, message, fix), fix)
