"""Values that will differ in the next run, though two copies of this run's objects agree on them.

A run name is drawn as its object is built, and cannot be drawn again here. So it is told by the line that made it, or
else by the value itself. This has to run in the user's own process, which has the cells, its start and its hash seed.
"""

import datetime
import os
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import psutil

from dsexplore.base.usercode import Line
from dsexplore.builds.tuning.fingerprints.slots import Slot
from dsexplore.builds.tuning.fingerprints.source import Source, is_conditional, orders_a_set

UUID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}")
DRAWN_TEXT = re.compile(r"[0-9a-f]{6}|\d{4}|tmp\w{8}")
STAMP = re.compile(r"(\d{4}[-_/]?\d\d[-_/]?\d\d|[A-Z][a-z]{2}\d\d)[-_T /]?(\d\d)[-_:]?(\d\d)")
DATE_FORMS = ("%Y%m%d", "%Y-%m-%d", "%Y_%m_%d", "%Y/%m/%d", "%Y%b%d")  # the last as in a Trainer's logging_dir
LEAST_ORDERED_WORDS = 12  # fewer can lie in the order of a set by chance
LEAST_COPIED_CHARACTERS = 6  # a shorter text is in others by chance


class Suspect(NamedTuple):
    """`why` goes on from the name of its slot. With `is_order`, only the order of its items will differ."""

    slot: Slot
    why: str
    is_order: bool = False


def suspects(slots: list[Slot]) -> list[Suspect]:
    """With each text that has the value of a suspect in it, as a folder has the name of its run."""
    source = Source(slots)
    started = psutil.Process().create_time() - 2  # which is known only to the second
    found = [suspect for slot in slots if (suspect := _by_line(slot, source) or _by_value(slot, source, started))]
    for first in list(found):
        drawn = first.slot.value
        if isinstance(drawn, str) and len(drawn) >= LEAST_COPIED_CHARACTERS:
            known = {each.slot.name for each in found}
            copies = [slot for slot in slots if drawn in _text(slot.value) and slot.name not in known]
            found += [Suspect(slot, f"has the value of `{first.slot.name.strip()}` in it") for slot in copies]
    names = {each.slot.name for each in found}
    return [each for each in found if each.slot.parent not in names]


def _text(value: object) -> str:
    return str(value) if isinstance(value, str | os.PathLike | uuid.UUID) else ""


def _words(value: object) -> list[str]:
    """The texts of a container, in its order. A table from numbers to texts has them as its values."""
    if not isinstance(value, list | tuple | dict | frozenset):
        return []
    for items in (value, value.values() if isinstance(value, dict) else ()):
        if all(isinstance(item, str) for item in items):
            return list(items)
    return []


def _shuffles_sets() -> bool:
    return not os.environ.get("PYTHONHASHSEED", "").isdigit()


def _by_line(slot: Slot, source: Source) -> Suspect | None:
    value = slot.value
    if value is None or (isinstance(value, int | float | str) and not value):  # the line has not run yet
        return None
    words = _words(value)
    has_order = len(words) > 1 and _shuffles_sets() and not source.has(f"{slot.key}.sort(")
    shown = str(value) if isinstance(value, int | float) else _text(value)
    for made in source.lines_that_make(slot):
        line = Line(made.file, made.value.lineno, "<module>")
        # Another dict may have the same key, and in `name or uuid4().hex` the call may not have been made.
        is_doubtful = slot.role == "item" or is_conditional(made.value)
        if source.is_fresh(made.value) and (not is_doubtful or DRAWN_TEXT.search(shown)):
            return Suspect(slot, f"is made anew in each run ({line})")
        if has_order and orders_a_set(made.value):
            return Suspect(slot, f"has the order of a set, which each process draws anew ({line})", True)
    return None


def _by_value(slot: Slot, source: Source, started: float) -> Suspect | None:
    value = slot.value
    words = _words(value)
    if len(words) > 1 and _shuffles_sets():
        if isinstance(value, frozenset) and _hashes_order():
            return Suspect(slot, "is a frozen set of text, which is hashed in an order that each process draws", True)
        if not isinstance(value, frozenset) and _is_in_hash_order(words):
            return Suspect(slot, "has its texts in the order of a set, which each process draws anew", True)
    if isinstance(value, np.random.Generator):
        entropy = getattr(value.bit_generator.seed_seq, "entropy", 0)
        is_drawn = isinstance(entropy, int) and entropy.bit_length() > 64 and not source.has(str(entropy))
        return Suspect(slot, "is a generator without a seed") if is_drawn else None
    if (drawn := UUID.search(_text(value))) and slot.key and not source.has(drawn[0]):
        return Suspect(slot, "looks like a random UUID")
    return Suspect(slot, "holds a time at which this process was running") if _is_recent(value, started) else None


def _hashes_order() -> bool:
    """`datasets` sorts a set. These two are equal, and list their items in different orders."""
    from datasets.fingerprint import Hasher

    return Hasher.hash(frozenset([0, 8])) != Hasher.hash(frozenset([8, 0]))


def _is_in_hash_order(words: list[str]) -> bool:
    """A set lists its items by the last bits of their hashes, apart from those that met another there."""
    count = len(words)
    if count < LEAST_ORDERED_WORDS or len(set(words)) < count:
        return False
    hashes = np.array([hash(word) for word in words[:: max(1, count // 1000)]])
    for bits in range(count.bit_length(), count.bit_length() + 4):
        places = (hashes & (2**bits - 1)) / 2**bits
        agreement = np.corrcoef(np.arange(len(places)), places)[0, 1] if np.ptp(places) else 0
        if np.arctanh(min(agreement, 0.9999)) * np.sqrt(len(places) - 3) > 6:  # standard deviations of chance
            return True
    return False


def _is_recent(value: object, started: float) -> bool:
    now = time.time()
    if isinstance(value, datetime.datetime):
        value = value.timestamp()
    if isinstance(value, int | float):
        return started <= value <= now
    text = _text(value)
    if any(started <= int(number) <= now for number in re.findall(r"(?<!\d)\d{10}(?!\d)", text)):
        return True
    return any(started - 60 <= moment <= now for moment in _moments(text))


def _moments(text: str) -> Iterator[float]:
    """The dates in it that have an hour and a minute. One without a year is of this year."""
    for day, hour, minute in STAMP.findall(text):
        year = "" if day[0].isdigit() else time.strftime("%Y")
        for form in DATE_FORMS:
            with suppress(ValueError, OverflowError):
                yield time.mktime(time.strptime(f"{year}{day} {hour} {minute}", f"{form} %H %M"))
