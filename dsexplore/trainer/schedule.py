"""How many steps a Trainer will take, and at which learning rate."""

import math
from typing import Any

import torch
from transformers import get_scheduler

from dsexplore.base import codes
from dsexplore.base.codes import Severity
from dsexplore.base.units import counted
from dsexplore.report.findings import Finding
from dsexplore.trainer.model import overrides
from dsexplore.trainer.notes import Notes, edit
from dsexplore.trainer.sets import Feed

WARMUP_SHARE = 0.1  # the usual choice


def check_schedule(trainer: Any, feed: Feed, notes: Notes) -> None:
    args = trainer.args
    steps = trainer.args.max_steps
    if steps <= 0 and feed.batches is None:
        message = "The training set has no length, so the Trainer cannot count its steps, and max_steps is not set."
        rows = feed.batch_size * args.gradient_accumulation_steps * args.world_size
        fix = edit(
            f"Say how many, at {counted(rows, 'row')} a step:", f"TrainingArguments(..., max_steps=ROWS // {rows})"
        )
        notes.add(feed.name, Finding.of(codes.NO_MAX_STEPS, message, fix))
        return
    if steps <= 0:
        steps = math.ceil(
            args.num_train_epochs * max(1, math.ceil((feed.batches or 0) / args.gradient_accumulation_steps))
        )
    is_given = trainer.lr_scheduler is not None and not getattr(trainer, "_created_lr_scheduler", False)
    if is_given or overrides(trainer, "create_scheduler", "create_optimizer_and_scheduler"):
        notes.unchecked.append("your own scheduler")
        return
    warmup = args.get_warmup_steps(steps)
    if not 0 < steps <= warmup or (share := _last_share(args, warmup, steps)) >= 1:
        return
    outcome = f"the learning rate reaches only {share * args.learning_rate:.2g}, in place of {args.learning_rate:.2g}"
    message = f"The warm-up takes {counted(warmup, 'step')} and training {steps:,}, so "
    message += f"{outcome}." if share else "the learning rate stays zero and no weight changes."
    severity: Severity = "warning" if share else "error"
    shorter = int(steps * WARMUP_SHARE)
    fix = edit("Shorten the warm-up, or train for longer:", f"TrainingArguments(..., warmup_steps={shorter})")
    notes.add(feed.name, Finding(codes.WARMUP_EXCEEDS_STEPS, severity, message, fix), warmup_steps=shorter)


def _last_share(args: Any, warmup: int, steps: int) -> float:
    """The share of the learning rate at the last step, from the real scheduler. Some have no warm-up."""
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=args.learning_rate)
    options = args.lr_scheduler_kwargs or {}
    try:
        scheduler = get_scheduler(args.lr_scheduler_type, optimizer, warmup, steps, scheduler_specific_kwargs=options)
        return scheduler.lr_lambdas[0](steps - 1)
    except (AttributeError, TypeError, ValueError):  # it has no warm-up, or wrong options that train() will name
        return 1.0
