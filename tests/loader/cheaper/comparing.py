"""Runs a dataset and its export side by side, without a tuning."""

import random
import sys
import time

import numpy as np
import torch

from dsexplore.loader.cheaper.exporting import rendered_with
from dsexplore.loader.cheaper.forecast import Forecast, Reach
from dsexplore.loader.cheaper.indexing import indexed_at_once
from dsexplore.loader.cheaper.rewriting import Rewriter
from dsexplore.loader.cheaper.survey import Survey
from dsexplore.report.exports.assembling import assemble
from dsexplore.report.exports.pruning import prune
from dsexplore.report.exports.rendering import render

SWITCHES = dict.fromkeys(("reopens", "reseeds", "watches", "copies"), False)


def export(dataset, fewer_steps=0, fixed=(), disk_budget=None):
    """The code that keeps all that reading the source admits. Nothing is run, so no measurement can veto."""
    rewrite = Rewriter(dataset, fixed).rewrite(fewer_steps)
    survey = Survey(rewrite=rewrite, forecast=Forecast(Reach(1, 1), [], 0))
    return _joined(survey, disk_budget)


def indexing_export(dataset):
    text = indexed_at_once(dataset)
    return text and _joined(Survey(indexing=text), None)


def _joined(survey, disk_budget):
    return prune(assemble(rendered_with(survey, render("loader", {}), 1, disk_budget)), SWITCHES)


def in_a_cell(code):
    """Its names. A kept result is not worked out again as a check, which would hide a wrong one."""
    names = {"__name__": "__main__"}
    exec(code.replace("self.next_check = 0.0", "self.next_check = float('inf')"), names)
    return names


def settle(changed_at=None):
    """A file that has only just been written is not kept. `changed_at` is the time of the last change, if known."""
    age = time.time() - changed_at if changed_at else 0
    time.sleep(max(0, 0.03 - age))


def exactly(value):
    """Something that is equal only for equal types, shapes and bits."""
    if isinstance(value, torch.Tensor):
        return (
            type(value).__name__,
            value.dtype,
            exactly((value.float() if value.dtype is torch.bfloat16 else value).numpy()),
        )
    if isinstance(value, np.ndarray | np.generic):
        return type(value).__name__, value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, dict):
        return type(value).__name__, [(key, exactly(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value).__name__, list(map(exactly, value))
    if "PIL.Image" in sys.modules and isinstance(value, sys.modules["PIL.Image"].Image):
        return value.mode, value.size, value.tobytes(), value.getpalette()
    return type(value).__name__, repr(value)


def epochs(loader, count=3, before_each=lambda epoch: None):
    """Each epoch's batches, with the next draw of each global generator."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    found = []
    for epoch in range(count):
        before_each(epoch)
        found.append([*map(exactly, loader), random.random(), np.random.rand(), torch.rand(1).item()])
    return found


def stored_bytes(folder):
    return sum(each.stat().st_size for each in folder.glob("kept-samples-*/values"))
