"""In a child: the fingerprint of a map's function as `datasets` takes it, whole and part by part."""

import shutil
from collections.abc import Collection
from typing import NamedTuple

from dsexplore.base.errors import one_line
from dsexplore.builds.tuning.fingerprints.slots import Slot, slots
from dsexplore.builds.tuning.map_runs import run_map
from dsexplore.builds.tuning.tap import build_folder
from dsexplore.search.aliases import Payload

WHOLE = ""  # the name of all that is hashed, beside those of its parts
MAPPED_ROWS = 2


class Mark(NamedTuple):
    """A hash, or why none could be taken."""

    digest: str = ""
    error: str = ""


class Marks(NamedTuple):
    """Of one process, `before` and `after` it has mapped some rows. The map did without the `unread` attributes."""

    before: dict[str, Mark]
    after: dict[str, Mark]
    parents: dict[str, str]
    unread: list[str]


def _mark(value: object) -> Mark:
    from datasets.fingerprint import Hasher

    try:
        return Mark(Hasher.hash(value))
    except Exception as error:  # at which `datasets` takes a random fingerprint
        return Mark(error=one_line(error))


def _marks(payload: Payload, parts: list[Slot]) -> dict[str, Mark]:
    whole = _mark((payload["function"], payload["options"].get("fn_kwargs")))
    return {WHOLE: whole, **{slot.name: _mark(slot.value) for slot in parts}}


def _map_some(payload: Payload) -> None:
    try:
        run_map(
            payload, range(min(MAPPED_ROWS, len(payload["dataset"]))), own=True, num_proc=None, drop_last_batch=False
        )
    finally:
        shutil.rmtree(build_folder())


def take_marks(payload: Payload, in_parts: bool, suspects: Collection[str] = ()) -> Marks:
    """`suspects` name attributes, each of which is taken away to see whether the map needs it."""
    before = _marks(payload, slots(payload) if in_parts else [])
    _map_some(payload)
    parts = slots(payload)
    after = _marks(payload, parts if in_parts else [])
    unread = [slot.name for slot in parts if slot.name in suspects and _maps_without(payload, slot)]
    return Marks(before, after, {slot.name: slot.parent for slot in parts}, unread)


def _maps_without(payload: Payload, slot: Slot) -> bool:
    held = getattr(slot.holder, "__dict__", None)
    if not isinstance(held, dict) or slot.key not in held or hasattr(type(slot.holder), slot.key):
        return False
    value = held.pop(slot.key)
    try:
        _map_some(payload)
    except Exception:
        return False
    finally:
        held[slot.key] = value
    return True
