"""From a dataset to the text of its rewritten sample."""

import copy
import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from dsexplore.base.aliases import Dataset
from dsexplore.loader.cheaper.context import Context
from dsexplore.loader.cheaper.flattening import Flat, Opening, flatten
from dsexplore.loader.cheaper.keeping import Keeper, Site
from dsexplore.loader.cheaper.reader import Reader
from dsexplore.loader.cheaper.samples import first_scope, read_sample
from dsexplore.loader.cheaper.trees import text
from dsexplore.loader.cheaper.values import Choice, Doubt, Effects, Premise
from dsexplore.loader.cheaper.writing import Sample, written
from dsexplore.loader.fetching import reads_batches
from dsexplore.loader.recipes.kept_values import _mark, _settings

MOST_VARIANTS = 8  # among the parts of a concatenation; further ones run unchanged
MOST_PARTS = 64  # that are read in search of those


@dataclass(frozen=True)
class Rewrite:
    """`text` defines `_rewritten`, as in the recipe kept_lines. With `is_batch` it makes a batch of rows at once."""

    text: str
    sites: Sequence[Site]
    is_batch: bool
    needs_file_pictures: bool  # whether later lines may use what only a picture that was opened from a file has


@dataclass
class _Variant:
    """The sample of one dataset, and of all that are like it."""

    dataset: Dataset
    is_batch: bool
    context: Context
    flat: Flat


@dataclass
class Rewriter:
    """Reads a dataset, and writes its sample with more or fewer steps kept. `doubts` has what it did not follow."""

    dataset: Dataset
    vouched: Sequence[object] = ()
    doubts: list[Doubt] = field(default_factory=list)
    _variants: dict[Opening, list[_Variant]] = field(default_factory=dict)

    def rewrite(self, fewer_steps: int = 0, left_out: Collection[int] = ()) -> Rewrite:
        """Each run ends `fewer_steps` sooner than it could. Those whose numbers are `left_out` are not kept."""
        numbers = itertools.count()

        def numbering() -> int | None:
            number = next(numbers)
            return None if number in left_out else number

        samples = []
        keepers = []
        for variant in self._read("all work" if fewer_steps else "mixed work"):
            statements = copy.deepcopy(variant.flat.statements)
            whole = Reader(variant.context)
            whole.read(statements, first_scope(variant.dataset, variant.is_batch))
            keepers.append(keeper := Keeper(variant.context, whole, numbering, fewer_steps))
            statements = keeper.function(statements)
            samples.append(
                Sample(variant.dataset, variant.context, statements, variant.flat.premises + keeper.premises)
            )
        sites = [site for keeper in keepers for site in keeper.sites]
        needs_file_pictures = any(keeper.needs_file_pictures for keeper in keepers)
        return Rewrite(written(samples), sites, reads_batches(self.dataset), needs_file_pictures)

    def _read(self, opening: Opening) -> list[_Variant]:
        if opening not in self._variants:
            variants = self._variants[opening] = []
            pending = [self.dataset]
            seen = set[bytes]()
            for dataset in pending:
                is_batch = dataset is self.dataset and reads_batches(dataset)
                learner = Context(self.vouched)
                effects = read_sample(dataset, is_batch, learner)
                if (likeness := _likeness(dataset, effects)) in seen:
                    continue
                seen.add(likeness)
                self.doubts += effects.each(Doubt)
                context = Context(self.vouched, learner.moving, learner.moving_objects, learner.rebound)
                variants.append(_Variant(dataset, is_batch, context, flatten(dataset, is_batch, context, opening)))
                pending += variants[-1].flat.parts[: max(0, MOST_PARTS - len(pending))]
                if len(variants) == MOST_VARIANTS:
                    break
        return self._variants[opening]


def _likeness(dataset: Dataset, effects: Effects) -> bytes:
    """Equal for datasets with the same code and transforms. One that holds others is like none."""
    if effects.each(Choice):
        return b"%d" % id(dataset)
    return _mark([type(dataset), *([text(each.path), each.value] for each in effects.each(Premise))], _settings)
