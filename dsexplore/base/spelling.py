"""An option in a message, spelled as its reader types it: an argument in Python, and a flag on the command line."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

# A variable of the environment, as the threads and the child processes of a check word messages too.
AS_FLAGS = "DSEXPLORE_SPELL_FLAGS"


def option(name: str, value: str | int | None = None) -> str:
    """`skip_rows=2` or `--skip-rows 2`. With no value, `delimiter=` or `--delimiter`.

    Call it where the message is made: a constant of a module is spelled before the command line has begun.
    """
    if value is None:
        text = ""
    elif isinstance(value, str) and value.isprintable() and not {'"', "\\"} & set(value):
        text = f'"{value}"'
    else:
        text = repr(value)
    if AS_FLAGS not in os.environ:
        return f"{name}={text}"
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    return f"--{flag} {text}".rstrip()


@contextmanager
def as_flags() -> Iterator[None]:
    """Spell options as flags in every message that is made within."""
    os.environ[AS_FLAGS] = "1"
    try:
        yield
    finally:
        del os.environ[AS_FLAGS]
