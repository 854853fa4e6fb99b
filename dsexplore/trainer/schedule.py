"""How many steps a Trainer will take, and at which learning rate."""

import math

import torch
from transformers import Trainer, TrainingArguments, get_scheduler

from dsexplore.base import codes
from dsexplore.base.units import counted
from dsexplore.report.findings import Finding
from dsexplore.trainer import _internals
from dsexplore.trainer.draft import ReportDraft
from dsexplore.trainer.model import overrides
from dsexplore.trainer.sets import SampledSet
from dsexplore.trainer.wording import edit

WARMUP_SHARE = 0.1  # the usual choice


def check_schedule(trainer: Trainer, training: SampledSet, draft: ReportDraft) -> None:
    args = trainer.args
    steps = _steps(args, training.epoch_batches)
    if steps is None:
        message = "The training set has no length, so the Trainer cannot count its steps, and max_steps is not set."
        rows = training.batch_size * args.gradient_accumulation_steps * args.world_size
        line = f"TrainingArguments(..., max_steps=ROWS // {rows})"
        fix = edit(f"Say how many, at {counted(rows, 'row')} a step:", line)
        draft.add(training.name, Finding.of(codes.NO_MAX_STEPS, message, fix))
    elif _has_own_scheduler(trainer):
        draft.unchecked.append("your own scheduler")
    else:
        _check_warmup(args, steps, training.name, draft)


def _steps(args: TrainingArguments, epoch_batches: int | None) -> int | None:
    if args.max_steps > 0:
        return args.max_steps
    if epoch_batches is None:
        return None
    return math.ceil(args.num_train_epochs * max(1, math.ceil(epoch_batches / args.gradient_accumulation_steps)))


def _has_own_scheduler(trainer: Trainer) -> bool:
    is_given = _internals.has_given_scheduler(trainer)
    return is_given or overrides(trainer, "create_scheduler", "create_optimizer_and_scheduler")


def _check_warmup(args: TrainingArguments, steps: int, where: str, draft: ReportDraft) -> None:
    warmup = args.get_warmup_steps(steps)
    if not 0 < steps <= warmup:
        return
    share = _last_share(args, warmup, steps)
    if share >= 1:
        return
    outcome = f"reaches only {share * args.learning_rate:.2g}, in place of {args.learning_rate:.2g}"
    if not share:
        outcome = "stays zero and no weight changes"
    message = f"The warm-up takes {counted(warmup, 'step')} and training {steps:,}, so the learning rate {outcome}."
    shorter = int(steps * WARMUP_SHARE)
    fix = edit("Shorten the warm-up, or train for longer:", f"TrainingArguments(..., warmup_steps={shorter})")
    finding = Finding.of(codes.WARMUP_EXCEEDS_STEPS, message, fix, severity=None if share else "error")
    draft.add(where, finding, fixes={"warmup_steps": shorter})


def _last_share(args: TrainingArguments, warmup: int, steps: int) -> float:
    """The share of the learning rate at the last step, from the real scheduler. Some have no warm-up."""
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=args.learning_rate)
    options = args.lr_scheduler_kwargs or {}
    try:
        scheduler = get_scheduler(args.lr_scheduler_type, optimizer, warmup, steps, scheduler_specific_kwargs=options)
        return scheduler.lr_lambdas[0](steps - 1)
    except (AttributeError, TypeError, ValueError):  # it has no warm-up, or wrong options that train() will name
        return 1.0
