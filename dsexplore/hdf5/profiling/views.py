"""What a read takes of each row, and the type that it converts that to."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dsexplore.hdf5.profiling.selections import Index

Wrapper: TypeAlias = Any  # what h5py's `fields` or `asstr` returns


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


def view_of(index: Index, ndim: int, stored: np.dtype, asked_for: np.dtype | None, wrapper: Wrapper) -> View:
    """`asked_for` is the type that h5py is to convert to, if any."""
    view = WHOLE_ROWS if asked_for is None else _conversion(stored, np.dtype(asked_for), wrapper)
    if view.obstacle:
        return view
    parts = index if type(index) is tuple else (index,)
    try:
        columns = _columns([part for part in parts if not isinstance(part, str)], ndim)
    except (TypeError, ValueError):
        return View(obstacle="selects by something other than numbers, slices, lists or masks")
    names = tuple(part for part in parts if isinstance(part, str))
    fields = names[0] if len(names) == 1 else names
    asstr = (wrapper.encoding, wrapper.errors) if hasattr(wrapper, "encoding") else None
    return View(columns, view.astype, fields or view.fields, asstr)


def _conversion(stored: np.dtype, converted: np.dtype, wrapper: Wrapper) -> View:
    """The view of whole rows that are read as another type."""
    if converted.names:
        if not all(name in (stored.names or ()) and stored[name] == converted[name] for name in converted.names):
            return View(obstacle="converts the fields of a compound type")
        return View(fields=getattr(wrapper, "extract_field", None) or converted.names)
    if converted == stored:
        return WHOLE_ROWS
    if converted.kind not in "biufcST":
        return View(obstacle=f"converts to {converted}")
    return View(astype="T" if converted.kind == "T" else converted.str)


def _columns(parts: list[Index], ndim: int) -> tuple[object, ...]:
    for at, part in enumerate(parts):
        if part is Ellipsis:
            parts[at : at + 1] = [slice(None)] * (ndim - len(parts) + 1)
            break
    columns = [_plain(part) for part in parts[1:]]
    while columns and columns[-1] == WHOLE_AXIS:
        columns.pop()
    return tuple(columns)


def _plain(part: Index) -> object:
    if isinstance(part, slice):
        return ("slice", *(None if end is None else int(end) for end in (part.start, part.stop, part.step)))
    given = np.asarray(part)
    if given.ndim == 0:
        return int(part)
    numbers = np.flatnonzero(given) if given.dtype == bool else given.astype(np.int64)
    return ("list", tuple(numbers.tolist()))
