"""The finding `unstable-fingerprint`: which value keeps a map from finding its result again."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from dsexplore.base import codes
from dsexplore.base.units import listed
from dsexplore.base.usercode import is_user_module
from dsexplore.builds.tuning.fingerprints.hashing import MAPPED_ROWS, WHOLE, Mark, Marks, take_marks
from dsexplore.builds.tuning.fingerprints.origins import Suspect, suspects
from dsexplore.builds.tuning.fingerprints.slots import Slot, slots
from dsexplore.measure.runner import Outcome
from dsexplore.report.findings import Finding
from dsexplore.search.aliases import Payload
from dsexplore.search.search import MORE_SECONDS_FIX

MOST_NAMED = 5
EVERY_RUN = "so `datasets` maps again in every run."
OUT_OF_REACH = "Keep it out of the function's reach: write a plain function, and give it what it reads by fn_kwargs=."
SORTING_FIX = "Sort it where it is made, as in sorted(set(labels)), or write a tuple in place of the set."
CHANGING_FIX = (
    "Give it that state before the map. For a tokenizer, call it once with the same padding and truncation. "
    "A cache or a counter belongs outside the function's reach."
)


class _Cause(NamedTuple):
    message: str
    fix: str
    names: Sequence[str] = ()  # of the values that were measured


class _Unfinished(Exception):
    """A process gave no fingerprint."""


def cache_findings(payload: Payload, observe: Callable[..., Outcome]) -> list[Finding]:
    """`observe(function, **arguments)` runs that in a fresh process."""
    if not _looks_in_cache(payload["options"]):
        return []
    parts = slots(payload)
    fresh = suspects(parts)
    findings = []
    unread: list[str] = []
    causes: list[_Cause] = []
    try:
        first = _marks(observe, in_parts=False, suspects=[each.slot.name for each in fresh[:MOST_NAMED]])
        unread = first.unread
        causes += _measured(first, observe, {slot.name: slot for slot in parts})
    except _Unfinished as error:
        message = f"Whether the map has the same fingerprint in another process is not known: {error}."
        findings.append(Finding.of(codes.NOT_CHECKED, message, MORE_SECONDS_FIX, severity="info"))
    measured = [f"{name}." for cause in causes for name in cause.names]
    fresh = [each for each in fresh if not any(name.startswith(f"{each.slot.name}.") for name in measured)]
    for message, fix, _ in [*_made_anew(fresh, unread), *causes]:
        if payload["dataset"].cache_files:
            findings.append(Finding.of(codes.UNSTABLE_FINGERPRINT, message, fix))
        else:
            message += " This dataset is in memory, so that matters only for one that is on disk."
            findings.append(Finding.of(codes.UNSTABLE_FINGERPRINT, message, fix, severity="info"))
    return findings


def _looks_in_cache(options: dict[str, object]) -> bool:
    """By the fingerprint of the function."""
    import datasets

    is_wanted = options.get("load_from_cache_file")
    is_named = options.get("new_fingerprint") or options.get("cache_file_name")
    return bool(datasets.is_caching_enabled() if is_wanted is None else is_wanted) and not is_named


def _marks(observe: Callable[..., Outcome], **arguments: object) -> Marks:
    outcome = observe(take_marks, **arguments)
    if outcome.status != "ok":
        raise _Unfinished(outcome.reason)
    return outcome.value


def _measured(first: Marks, observe: Callable[..., Outcome], parts: dict[str, Slot]) -> Iterator[_Cause]:
    """The parts are hashed only where the whole gives a reason to."""
    whole = first.before[WHOLE]
    if whole.error:
        marks = _marks(observe, in_parts=True)
        names = _innermost({name for name, mark in marks.before.items() if mark.error}, marks)
        message = f"{_named(names, parts)} cannot be hashed ({whole.error}). A random fingerprint is taken, {EVERY_RUN}"
        yield _Cause(message, "Keep a path or settings in its place, and open it inside the function.")
    elif _marks(observe, in_parts=False).before[WHOLE] != whole:
        marks = _marks(observe, in_parts=True)
        names = _innermost(_differing(marks.before, _marks(observe, in_parts=True).before), marks)
        message = f"{_named(names, parts)} had another fingerprint in each of two processes, {EVERY_RUN}"
        yield _Cause(message, OUT_OF_REACH, names)
    elif first.after[WHOLE] != whole:
        marks = _marks(observe, in_parts=True)
        names = _innermost(_differing(marks.before, marks.after), marks)
        message = (
            f"{_named(names, parts)} changes as the function runs, and the fingerprint with it. So `datasets` maps "
            "again when the map is repeated in one process, or when other work has come before it."
        )
        yield _Cause(message, CHANGING_FIX)


def _differing(first: dict[str, Mark], second: dict[str, Mark]) -> set[str]:
    return {name for name, mark in second.items() if first.get(name) != mark}


def _innermost(names: set[str], marks: Marks) -> list[str]:
    """A part that leads back to its holder differs with it, so those that have no parts of their own come first."""
    outer = {marks.parents.get(name) for name in names}
    inner = [name for name in marks.parents if name in names and name not in outer]
    # What the function adds to a container is named as that container.
    added = [name for name in inner if name not in marks.before and name.endswith("]")]
    holders = set(marks.parents.values())
    leaves = [name for name in inner if name not in holders] or inner
    return list(dict.fromkeys(marks.parents[name] if name in added else name for name in leaves))


def _named(names: list[str], parts: dict[str, Slot]) -> str:
    """Such as "The attribute `self.name`"."""
    if not names:
        return "The function"
    role = parts[names[0]].role if names[0] in parts else "attribute"
    quoted = listed([f"`{name.strip()}`" for name in names], MOST_NAMED)
    if len(names) > 1:
        return f"Each of {quoted}"
    return f"The {'value' if role in ('code', 'item') else role} {quoted}"


def _made_anew(fresh: list[Suspect], unread: list[str]) -> Iterator[_Cause]:
    """One cause for all that the same edit cures."""
    named = fresh[:MOST_NAMED]
    if ordered := [each for each in named if each.is_order]:
        yield _Cause(f"{_sentences(ordered)} That enters the fingerprint, {EVERY_RUN}", SORTING_FIX)
    if not (drawn := [each for each in named if not each.is_order]):
        return
    message = (
        f"{_sentences(drawn)} That enters the fingerprint, so `datasets` maps again in every run that makes it anew. "
        "This was read from your code or the value, and not measured: a copy of your objects cannot show it."
    )
    fix = "Give it a fixed value or a seed, or keep it out of the function's reach."
    if all(each.slot.name in unread for each in drawn):
        message += f" The function does not need it: {MAPPED_ROWS} rows were mapped without."
        fix = OUT_OF_REACH
        kind = type(drawn[0].slot.holder)
        if is_user_module(kind.__module__) and all(type(each.slot.holder) is kind for each in drawn):
            keys = [each.slot.key for each in drawn]
            fix += (
                f" Or add this method to {kind.__name__}, which leaves it out of every pickle and copy:\n"
                "    def __getstate__(self):\n"
                f"        return {{name: value for name, value in vars(self).items() if name not in {keys!r}}}"
            )
    yield _Cause(message, fix)


def _sentences(fresh: list[Suspect]) -> str:
    return " ".join(f"{_named([slot.name], {slot.name: slot})} {why}." for slot, why, _ in fresh)
