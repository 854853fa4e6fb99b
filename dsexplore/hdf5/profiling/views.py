"""What a read takes of each row, and the type that it converts that to."""

from typing import Any, NamedTuple

import numpy as np


class View(NamedTuple):
    """Plain values, as they go into exported code.

    `columns` has an entry for each axis after the first: a number, ("slice", start, stop, step) or ("list", numbers).
    `obstacle` names what cannot be put that way.
    """

    columns: tuple[Any, ...] = ()
    astype: str | None = None
    fields: str | tuple[str, ...] | None = None
    asstr: tuple[str, str] | None = None
    obstacle: str = ""


WHOLE_ROWS = View()
WHOLE_AXIS = ("slice", None, None, None)


def view_of(index: Any, ndim: int, stored: Any, converted: Any, wrapper: Any) -> View:
    """`converted` is the dtype that h5py was asked for, if any. `wrapper` is what `fields` or `asstr` returned."""
    parts = index if type(index) is tuple else (index,)
    names = tuple(part for part in parts if isinstance(part, str))
    fields: Any = names[0] if len(names) == 1 else names or None
    converted = None if converted is None else np.dtype(converted)
    astype = None
    if converted is not None and converted.names:
        if not all(name in (stored.names or ()) and stored[name] == converted[name] for name in converted.names):
            return View(obstacle="converts the fields of a compound type")
        fields = fields or getattr(wrapper, "extract_field", None) or converted.names
    elif converted is not None and converted != stored:
        if converted.kind not in "biufcST":
            return View(obstacle=f"converts to {converted}")
        astype = "T" if converted.kind == "T" else converted.str
    asstr = (wrapper.encoding, wrapper.errors) if hasattr(wrapper, "encoding") else None
    try:
        columns = _columns([part for part in parts if not isinstance(part, str)], ndim)
    except (TypeError, ValueError):
        return View(obstacle="selects by something other than numbers, slices, lists or masks")
    return View(columns, astype, fields, asstr)


def _columns(parts: list[Any], ndim: int) -> tuple[Any, ...]:
    for at, part in enumerate(parts):
        if part is Ellipsis:
            parts[at : at + 1] = [slice(None)] * (ndim - len(parts) + 1)
            break
    columns = [_plain(part) for part in parts[1:]]
    while columns and columns[-1] == WHOLE_AXIS:
        columns.pop()
    return tuple(columns)


def _plain(part: Any) -> Any:
    if isinstance(part, slice):
        return ("slice", *(None if end is None else int(end) for end in (part.start, part.stop, part.step)))
    given = np.asarray(part)
    if given.ndim == 0:
        return int(part)
    numbers = np.flatnonzero(given) if given.dtype == bool else given.astype(np.int64)
    return ("list", tuple(numbers.tolist()))
