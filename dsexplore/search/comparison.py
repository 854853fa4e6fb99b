"""Whether exported code gives the data that the user's own code gives. Every tuner asks before it offers a winner."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from dsexplore.base.units import counted, listed
from dsexplore.search.outputs import Output, Pass

# "same" is row for row. "alike" is the same rows, in the user's order if that is fixed, and shuffled anew each epoch
# if theirs is. "any" is the same rows in any order.
Order = Literal["same", "alike", "any"]
Aspect = Literal["columns", "types", "batch size", "rows", "values", "order", "draws"]
DRAWS_SLACK = 0.1  # where the user's own draws repeat, the count of different ones may be off by this share
LEAST_VARIETY = 0.6  # of the user's different values, in a column whose values cannot be compared one by one
LEAST_SHUFFLED_ROWS = 10  # fewer can come in the same order twice by chance


@dataclass(frozen=True)
class Difference:
    """`what` completes "These settings give other data:", and `fix` is the edit that would unlock them."""

    aspect: Aspect
    what: str
    fix: str = "Keep your own settings."


@dataclass(frozen=True)
class Comparison:
    """`covered` says what was compared, as in "2 epochs of 512 rows"."""

    covered: str
    difference: Difference | None = None


class CannotCompare(Exception):
    """One of the two jobs did not run to its end. The text says why."""


def compare(own: Output, other: Output, order: Order = "same", again: Callable[[], Output] | None = None) -> Comparison:
    """Hold an export's output against the user's own. Their passes pair up in turn.

    `again` gives the output of a second run of the user's own code, and is called only where values differ. A column
    that differs between those two, as one with unseeded noise does, is then compared by its type and variety alone.
    """
    found = next(_differences(own, other, order, varying=set()), None)
    varying = set[str]()
    if found and again and found.aspect in ("values", "order"):
        second = again()
        varying = _other_values(own, second, order)
        only_moved = _is_whole(own, second) and _other_values(own, second, "any") < varying
        if order == "same" and only_moved:  # the user's own shuffle cannot be seeded
            order = "alike"
            varying = _other_values(own, second, order)
        found = next(_differences(own, other, order, varying), None)
    return Comparison(_covered(own, order, varying), found)


def _differences(own: Output, other: Output, order: Order, varying: set[str]) -> Iterator[Difference]:
    """The plainest first, as it explains those after it."""
    yield from _layout(own, other)
    yield from _sizes(own, other, order)
    yield from _draws(own, other)
    yield from _values(own, other, order, varying)
    if order != "any":
        for name in sorted(varying):
            yield from _variety(own, other, [name])
    if order != "same":  # where rows cannot be paired, a row that comes twice still shows
        yield from _variety(own, other, _row_columns(own, set()))
    if order == "alike":
        yield from _shuffles(own, other, varying)


def _pairs(own: Output, other: Output) -> Iterator[tuple[Pass, Pass]]:
    return zip(own.passes, other.passes, strict=True)


def _is_whole(*outputs: Output) -> bool:
    return all(each.whole for output in outputs for each in output.passes)


def _where(output: Output, one: Pass) -> str:
    if len(output.passes) == 1:
        return ""
    has_ranks = any(each.rank for each in output.passes)
    return f" in epoch {one.epoch + 1}" + (f" on rank {one.rank}" if has_ranks else "")


def _layout(own: Output, other: Output) -> Iterator[Difference]:
    expected = own.kinds
    found = other.kinds
    if expected.keys() != found.keys():
        yield Difference("columns", f"the columns are {listed(found, 8) or 'none'}, and not {listed(expected, 8)}")
    for name in expected:
        if found.get(name) != expected[name]:
            now = listed(sorted(found.get(name, ())))
            yield Difference("types", f"column {name!r} has the type {now}, and not {listed(sorted(expected[name]))}")


def _sizes(own: Output, other: Output, order: Order) -> Iterator[Difference]:
    if None not in (own.length, other.length) and own.length != other.length:
        yield Difference("rows", f"an epoch has {other.length:,} batches, and not {own.length:,}")
    for mine, theirs in _pairs(own, other):
        if _rows_differ(mine, theirs):
            yield Difference("rows", f"there are {theirs.rows:,} rows{_where(own, mine)}, and not {mine.rows:,}")
        expected = mine.batch_size
        found = theirs.batch_size
        # In another order, a small job may be dealt out so that no batch is full.
        may_be_smaller = order != "same" and theirs.whole and 2 * expected > theirs.rows
        if found > expected or (found < expected and not may_be_smaller):
            yield Difference("batch size", f"a batch has {counted(found, 'row')}, and not {expected:,}")


def _rows_differ(mine: Pass, theirs: Pass) -> bool:
    """The shorter of two passes may only have been cut off, unless it is whole."""
    shorter = mine if mine.rows < theirs.rows else theirs
    return mine.rows != theirs.rows and shorter.whole


def _draws(own: Output, other: Output) -> Iterator[Difference]:
    for name in sorted(own.draws.keys() & other.draws.keys()):
        expected = _distinct_share(own.draws[name])
        found = _distinct_share(other.draws[name])
        if abs(found - expected) > (DRAWS_SLACK * expected if expected < 1 else 0):
            yield Difference("draws", f"{found:.0%} of the draws on {name} are new ones, and not {expected:.0%}")


def _distinct_share(marks: Sequence[Hashable]) -> float:
    return len(set(marks)) / len(marks) if marks else 1.0


def _unmatched(mine: Pass, theirs: Pass, columns: Sequence[str], order: Order) -> int:
    """How many of the user's rows the export does not have, going by these columns."""
    expected = _rows(mine, columns)
    found = _rows(theirs, columns)
    if order == "same":
        return sum(one != other for one, other in zip(expected, found, strict=False))
    if theirs.whole:
        return (Counter(expected) - Counter(found)).total()
    if mine.whole:
        return (Counter(found) - Counter(expected)).total()
    return 0  # two parts of a shuffled epoch need have no row in common


def _rows(one: Pass, columns: Sequence[str]) -> list[tuple[bytes, ...]]:
    return list(zip(*map(one.marks, columns), strict=False))


def _other_values(own: Output, other: Output, order: Order) -> set[str]:
    return {name for name in own.kinds if any(_unmatched(*pair, [name], order) for pair in _pairs(own, other))}


def _row_columns(output: Output, varying: set[str]) -> list[str]:
    """Those that have a value for each row, and the same one in every run."""
    steady = [name for name in output.kinds if name not in varying]
    return [name for name in steady if all(len(each.marks(name)) == each.rows for each in output.passes)]


def _values(own: Output, other: Output, order: Order, varying: set[str]) -> Iterator[Difference]:
    steady = [name for name in own.kinds if name not in varying]
    together = _row_columns(own, varying)
    for mine, theirs in _pairs(own, other):
        where = _where(own, mine)
        for name in steady:
            if not (count := _unmatched(mine, theirs, [name], order)):
                continue
            if order == "same" and mine.whole and theirs.whole and not _unmatched(mine, theirs, [name], "any"):
                yield Difference("order", f"the rows come in another order{where}")
            yield Difference("values", f"{count:,} of {len(mine.marks(name)):,} values of {name!r} differ{where}")
        if count := _unmatched(mine, theirs, together, order):
            yield Difference("values", f"{counted(count, 'row')} pair up other values of {listed(together)}{where}")


def _variety(own: Output, other: Output, columns: Sequence[str]) -> Iterator[Difference]:
    expected = _distinct_share([row for each in own.passes for row in _rows(each, columns)])
    found = _distinct_share([row for each in other.passes for row in _rows(each, columns)])
    if found <= LEAST_VARIETY * expected:
        names = listed(map(repr, columns))
        yield Difference("draws", f"{found:.0%} of the values of {names} are new ones, and not {expected:.0%}")


def _shuffles(own: Output, other: Output, varying: set[str]) -> Iterator[Difference]:
    columns = _row_columns(own, varying)
    expected = _is_reshuffled(own, columns)
    found = _is_reshuffled(other, columns)
    if expected is None or found is None:
        return
    if expected and not found:
        yield Difference("order", "every epoch comes in the same order, and yours are shuffled anew")
    elif not expected and (found or any(_unmatched(*pair, columns, "same") for pair in _pairs(own, other))):
        yield Difference("order", "the rows come in another order than yours, which is the same in every epoch")


def _is_reshuffled(output: Output, columns: Sequence[str]) -> bool | None:
    """Whether the first rank's first two epochs differ in order. None where that cannot be told."""
    epochs = [_rows(each, columns) for each in output.passes if each.rank == output.passes[0].rank][:2]
    if len(epochs) < 2 or len(set(epochs[0])) < LEAST_SHUFFLED_ROWS:
        return None
    return any(one != other for one, other in zip(*epochs, strict=False))


def _covered(own: Output, order: Order, varying: set[str]) -> str:
    epochs = len({each.epoch for each in own.passes})
    ranks = len({each.rank for each in own.passes})
    text = counted(own.passes[0].rows, "row")
    if not _is_whole(own):
        text = f"the first {text}"
    if epochs > 1:
        text += f" in each of {epochs} epochs"
    if ranks > 1:
        text += f" on each of {ranks} ranks"
    if order != "same":
        text += ", apart from their order"
    if varying:
        text += f"; of {listed(map(repr, sorted(varying)))} only type and variety, as two runs of your own code differ"
    return text
