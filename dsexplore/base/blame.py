"""Tells a library's refusal of some data from a failure of dsexplore itself, which says nothing of that data."""

import traceback

from dsexplore.base.errors import one_line
from dsexplore.base.usercode import PACKAGE

# No library tells of bad data with these, wherever they are raised.
NEVER_THE_DATA = (AttributeError, NameError, UnboundLocalError, ImportError, ModuleNotFoundError, MemoryError)
# Libraries do tell of it with these, as h5py does with KeyError. Raised in our own code, they are our mistakes.
GENERAL = (
    AssertionError,
    IndexError,
    KeyError,
    OverflowError,
    RuntimeError,
    StopIteration,
    TypeError,
    ValueError,
    ZeroDivisionError,
)
OWN_FAILURE_FIX = "The data may be sound. Report this as a fault of dsexplore, with the versions of your libraries."


def is_own_failure(error: BaseException) -> bool:
    """Of an exception that was caught. Types count exactly, as a subclass such as UnicodeError is a decoder's word."""
    if type(error) in NEVER_THE_DATA:
        return True
    *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
    return type(error) in GENERAL and innermost.f_code.co_filename.startswith(PACKAGE)


def own_failure(error: BaseException) -> str:
    """Such as "dsexplore failed in data/shard.py, line 12 (KeyError: 'x')"."""
    places = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__))
    *_, (file, line) = (place for place in places if place[0].startswith(PACKAGE))
    return failure_at(file, line, error)


def failure_at(file: str, line: int, error: BaseException) -> str:
    """The same, for a place that the exception's own traceback does not have."""
    return f"dsexplore failed in {file.removeprefix(PACKAGE)}, line {line} ({one_line(error)})"
