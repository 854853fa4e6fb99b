"""Whether a step of a sample is fixed, random or unknown, by reading its code."""

import ast
import inspect
from typing import Any

from dsexplore.base.aliases import Dataset
from dsexplore.base.optional import is_instance
from dsexplore.loader.cheaper import known
from dsexplore.loader.cheaper.context import Context
from dsexplore.loader.cheaper.reader import Reader
from dsexplore.loader.cheaper.samples import read_sample
from dsexplore.loader.cheaper.trees import load
from dsexplore.loader.cheaper.values import Choice, Kind, Value

MOST_PARTS = 16  # of a concatenation, that are read


def kind_of(step: Any) -> Kind:
    """Of a transform, a Compose, a loader of files or any other function. Its arguments are taken to be fixed."""
    if is_instance(step, "albumentations", "Compose"):
        kinds = {kind_of(each) for each in step.transforms}
        return "random" if "random" in kinds or step.p < 1 else "unknown" if "unknown" in kinds else "fixed"
    names = [f"value_{at}" for at in range(_required_arguments(step))]
    statements = ast.parse(f"return self({', '.join(names)})").body
    context = Context()
    for _ in range(2):  # the second time with what the first has seen to change
        scope = {"self": Value(load("self"), load("self"), step), **{name: Value(load(name)) for name in names}}
        kind = Reader(context).read(statements, scope).kind
    return kind


def _required_arguments(step: Any) -> int:
    if known.nature_of(step) != "unknown":
        return 1
    try:
        parameters = inspect.signature(getattr(step, "forward", step)).parameters.values()
    except (TypeError, ValueError):
        return 1
    return max(1, sum(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters))


def line_kinds(dataset: Dataset) -> dict[tuple[str, int], Kind]:
    """By file and number, for each line of the user's code that a sample reaches."""
    from dsexplore.loader.fetching import reads_batches

    kinds = {}
    pending = [dataset]
    for part in pending:
        context = Context()
        effects = read_sample(part, part is dataset and reads_batches(part), context)
        kinds.update(context.line_kinds)
        others = [each for choice in effects.each(Choice) for each in choice.datasets]
        pending += others[: max(0, MOST_PARTS - len(pending))]
    return kinds
