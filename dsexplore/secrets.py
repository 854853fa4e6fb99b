"""Keeps keys, passwords and signatures out of all that is shown."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

WORDS = "secret|token|passw|credential|signature|authorization|(access|api|account)[-_]?key|^key$|sas|connection_string"
PATTERNS = (
    (r"(://)[^/\s@]+@", r"\1"),
    (r"""(\w://[^\s?'"]*)\?[^\s'"]*=[^\s'"]*""", r"\1"),
    (r"""(?i)((?:authorization|cookie|x-[\w-]*(?:key|token)):\s*)[^'"]+""", r"\1…"),
    (
        r"""(?i)((?:\w*(?:secret|token|passw|access_key)\w*=|"""
        r"""--[\w-]*(?:secret|token|passw|key|bearer)[\w-]*[= ]))('[^']*'|"[^"]*"|\S+)""",
        r"\1…",
    ),
    (r"(\s(?:-u|--user)[= ]?)\S+:\S+", r"\1…"),
)


def redact(text: str, options: Mapping[str, Any] | None = None) -> str:
    """A URL, a command or a message without its secrets, nor those among the storage options."""
    for value in _secret_values(options or {}):
        text = text.replace(value, "…")
    for pattern, replacement in PATTERNS:
        text = re.sub(pattern, replacement, text)
    return text


def _secret_values(options: Mapping[str, Any]) -> Iterable[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secret_values(value)
        elif isinstance(value, str) and len(value) > 3 and re.search(WORDS, str(name).lower()):
            yield value
