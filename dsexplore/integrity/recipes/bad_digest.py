import base64 as _base64
import hashlib as _hashlib
import math as _math
import re as _re
from collections.abc import Mapping as _Mapping
from typing import Any as _Any

import numpy as _np


def _bad_hash(content: bytes | str) -> str:
    if isinstance(content, str):
        content = content.encode(errors="surrogatepass")
    return _base64.b64encode(_hashlib.sha256(content).digest()[:6]).decode()


def _bad_digest(value: _Any, from_csv: bool = False) -> str:
    """The same for a value whichever library has read it: 7 and 7.0, a list and an array, a null and no field."""
    if value is None:
        return "null"
    if isinstance(value, _np.generic):
        value = value.item()
    if isinstance(value, str):
        return _bad_text_digest(value, from_csv)
    if isinstance(value, bytes):
        return _bad_hash(b"bytes" + value)
    if isinstance(value, int | float):
        return _bad_number_digest(value)
    if isinstance(value, _Mapping) and value.keys() == {"bytes", "path"}:
        return _bad_digest(value["path"] if value["bytes"] is None else value["bytes"])
    if isinstance(value, _Mapping):
        fields = ((str(name), _bad_digest(field, from_csv)) for name, field in value.items() if field is not None)
        return _bad_hash(repr(sorted(fields)))
    if isinstance(value, list | tuple | _np.ndarray):
        return _bad_list_digest(value)
    return "other"


def _bad_number_digest(number: float) -> str:
    if isinstance(number, float) and not number.is_integer():
        is_narrow = _math.isfinite(number) and abs(number) < 1e38
        return _bad_hash(repr(float(_np.float32(number)) if is_narrow else number))
    return _bad_hash(repr(number if isinstance(number, bool) else int(number)))


def _bad_text_digest(text: str, from_csv: bool) -> str:
    if _re.fullmatch(r"\d{4}-\d\d-\d\d([T ][-+:.Z\d]+)?", text):  # which pyarrow reads as a time
        return "other"
    if from_csv:  # where each reader guesses its own types
        text = text.strip()
        if text.lower() in ("true", "false"):
            return _bad_digest(text.lower() == "true")
        try:
            return _bad_digest(int(text) if text.lstrip("-").isdecimal() else float(text))
        except ValueError:
            pass
    return _bad_hash(f"text {text}")


def _bad_list_digest(items: _Any) -> str:
    first = items
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if isinstance(first, int | float | _np.number | _np.ndarray):
        try:
            array = _np.asarray(items)
        except ValueError:  # ragged
            array = _np.empty(0, object)
        if array.dtype.kind in "biuf" and array.size:
            with _np.errstate(all="ignore"):
                array = array.astype("<f4") + 0  # so that there is one zero
            array[_np.isnan(array)] = _np.nan  # and one NaN
            return _bad_hash(repr(array.shape).encode() + array.tobytes())
    return _bad_hash(repr([_bad_digest(item) for item in items]))
