"""Reads a call stack of a loader at work: whose time it is, and which stage of a batch."""

import os
import re
import traceback
from collections.abc import Sequence
from types import FrameType
from typing import NamedTuple

from dsexplore.base.usercode import PACKAGE, is_user_file

READING = "reading"
DECODING = "decoding and transforms"
COLLATING = "collating"
HANDING_OVER = "handing over"
BUILT_IN = "<built-in>"
READING_CALLS = re.compile(
    r"(?!BytesIO|StringIO)(\w+\.)?(open|p?read\w*|seek|l?stat|listdir|scandir|recv\w*|sleep|acquire|poll|select"
    r"|fromfile|execute|fetch\w+)$|Transaction\.get$"
)
READING_FILES = re.compile(
    r"/(h5py|fsspec|s3fs|botocore|requests|urllib3?|httpx|http|zarr|pyarrow)/|/(socket|ssl|tarfile|zipfile|memmap"
    r"|_?npyio\w*|gopen|tariterators|datasets/table|subprocess)(/__init__)?\.py$"
)
READING_FUNCTIONS = {"query_table"}  # of `datasets`
PLUMBING_FILES = tuple(os.sep + name for name in ("dataloader.py", "fetch.py", "pipeline.py", "data_loader.py"))


class Function(NamedTuple):
    name: str
    file: str
    first_line: int


class Call(NamedTuple):
    function: Function
    line: int


def calls_of_frame(frame: FrameType) -> list[Call]:
    """The stack that ends in this frame, outermost first."""
    calls = []
    for each, line in traceback.walk_stack(frame):
        code = each.f_code
        calls.append(Call(Function(code.co_name, code.co_filename, code.co_firstlineno), line))
    return calls[::-1]


def calls_of_record(stack: Sequence[str]) -> list[Call]:
    """A stack of pyinstrument's, which gives each call as text, with its attributes after it."""
    calls = []
    for entry in stack:
        identity, *attributes = entry.split("\x01")
        name, file, first_line = identity.split("\x00")
        line = next((each[1:] for each in attributes if each[0] == "l" and each[1:].isdigit()), first_line)
        calls.append(Call(Function(name, file, int(first_line)), int(line)))
    return calls


def below(calls: list[Call], name: str, file: str) -> list[Call]:
    """The calls that this function has made. Empty if it is not on the stack."""
    for at, call in enumerate(calls):
        if call.function.name == name and call.function.file == file:
            return calls[at + 1 :]
    return []


def _is_users(function: Function) -> bool:
    is_named = not function.name.startswith("<") or function.name == "<lambda>"  # a comprehension is part of one
    return is_named and function.file != BUILT_IN and is_user_file(function.file)


def _is_librarys(function: Function) -> bool:
    return function.file != BUILT_IN and not function.file.startswith(PACKAGE)


def owner(calls: list[Call]) -> Call:
    """The innermost of the user's functions. Outside them all, the library function that the DataLoader called."""
    for call in reversed(calls):
        if _is_users(call.function):
            return call
    libraries = [call for call in calls if _is_librarys(call.function)]
    called = [call for call in libraries if not call.function.file.endswith(PLUMBING_FILES)]
    # The stages of a pipeline pull from each other, so there the innermost is the one at work.
    for call in reversed(called):
        if f"{os.sep}webdataset{os.sep}" in call.function.file:
            return call
    return (called or libraries or calls)[0]


def _is_reading(function: Function) -> bool:
    if function.file == BUILT_IN:
        return bool(READING_CALLS.match(function.name))
    return function.name in READING_FUNCTIONS or bool(READING_FILES.search(function.file.replace(os.sep, "/")))


def stage(calls: list[Call]) -> str:
    """Reading is what the innermost of the user's functions has asked of files, storage and the network."""
    if any("collat" in call.function.name for call in calls):
        return COLLATING
    for call in reversed(calls):
        if _is_users(call.function):
            break
        if _is_reading(call.function):
            return READING
    return DECODING
