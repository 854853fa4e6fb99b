"""Text that is no valid Unicode: half an emoji from JSON, or a byte of a file name that is no UTF-8."""

from typing import Any


def writable(value: Any) -> Any:
    """With an escape for each such character, which neither pandas nor a notebook takes. Also inside containers."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if type(value) is dict:
        return {writable(key): writable(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(writable, value))
    return value
