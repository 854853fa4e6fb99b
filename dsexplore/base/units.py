"""Sizes, times and counts as people read and type them."""

import numbers
import re
from collections.abc import Iterable

from dsexplore.base.errors import OptionError

KIB = 2**10
MIB = 2**20
GIB = 2**30


def format_bytes(size: float) -> str:
    """`format_bytes(1288490189)` is "1.2 GiB"."""
    unit = "B"
    for larger in ("KiB", "MiB", "GiB", "TiB", "PiB"):
        if abs(size) < 1024:
            break
        size = size / 1024
        unit = larger
    return f"{size:.0f} {unit}" if unit == "B" or abs(size) >= 100 else f"{size:.1f} {unit}"


def parse_bytes(size: float | str, name: str) -> int:
    """Bytes from a number, or from text such as "4GiB" or "500 MB". A bare "4G" is binary, as in Slurm and Docker."""
    value = float(size) if isinstance(size, numbers.Real) and not isinstance(size, bool) else 0.0
    if match := re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(ib|i|b)?|b)?\s*", str(size).lower()):
        number, prefix, suffix = match.groups()
        base = 1000 if suffix == "b" else 1024
        power = "kmgt".index(prefix) + 1 if prefix else 0
        value = float(number) * base**power
    if not 1 <= value < float("inf"):
        raise OptionError(f"{name}={size!r} is not a size. Give a number of bytes, or text such as '4GiB'.")
    return int(value)


def format_seconds(seconds: float) -> str:
    """A duration to about three digits: "4.2 ms", "1.5 s", "3:07"."""
    if seconds < 1:
        return f"{seconds * 1000:.{1 if seconds < 0.1 else 0}f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}:{rest:02}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def format_rate(rate: float) -> str:
    """A rate, with decimals only where it is small."""
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"


def counted(count: int, noun: str) -> str:
    """`counted(1200, "batch")` is "1,200 batches"."""
    if count == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith(("ch", "s")) and not noun.endswith("epoch") else "s"
    return f"{count:,} {noun}{ending}"


def listed(names: Iterable[str], most: int = 8) -> str:
    """The first few names, and how many more there are."""
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def printable(line: str) -> str:
    """With line breaks and a terminal's control characters spelled out, as a file's name may hold any."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in line)


def require_positive(value: object, name: str) -> None:
    """Refuse an argument that is not a number above zero."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not float(value) > 0:
        raise OptionError(f"{name}={value!r} cannot work. Give a number above zero.")
