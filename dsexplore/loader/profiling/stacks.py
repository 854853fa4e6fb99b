"""Reads a call stack of a loader at work: whose time it is, and which stage of a batch."""

import os
import re
from collections.abc import Iterable, Sequence
from itertools import takewhile
from types import FrameType
from typing import Any, NamedTuple

from dsexplore.base.usercode import PACKAGE, is_user_file

READING = "reading"
DECODING = "decoding and transforms"
PROGRAMS = "other programs"
COLLATING = "collating"
HANDING_OVER = "handing over"
BUILT_IN = "<built-in>"
READING_CALLS = re.compile(
    r"(?!BytesIO|StringIO)(\w+\.)?(open|p?read\w*|seek|l?stat|listdir|scandir|recv\w*|sleep|acquire|poll|select"
    r"|fromfile|execute|fetch\w+)$|Transaction\.get$"
)
READING_FILES = re.compile(
    r"/(h5py|fsspec|s3fs|botocore|requests|urllib3?|httpx|http|zarr|pyarrow)/|/(socket|ssl|tarfile|zipfile|memmap"
    r"|_?npyio\w*|gopen|tariterators|datasets/table)(/__init__)?\.py$"
)
READING_FUNCTIONS = {"query_table"}  # of `datasets`
PLUMBING_FILES = tuple(os.sep + name for name in ("dataloader.py", "fetch.py", "pipeline.py", "data_loader.py"))
CALL_METHODS = ("__call__", "forward")
SEQUENCES = ("Compose", "Sequential")  # how the name of a class ends that only runs its members in turn
PASSING_CALLS = re.compile(rf"(__getitems?__|<listcomp>|_(wrapped_)?call_impl|\w*({'|'.join(SEQUENCES)})\.\w+)$")
VISION_DATASETS = os.path.join("", "torchvision", "datasets", "")
COLUMN_DECODERS = tuple(os.path.join("datasets", "features", name) for name in ("image.py", "audio.py"))


class Function(NamedTuple):
    name: str
    file: str
    first_line: int


class Call(NamedTuple):
    function: Function
    line: int


def own_object(frame: FrameType) -> Any:
    """The `self` of a method."""
    code = frame.f_code
    return frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None


def _is_named_by_class(name: str, file: str) -> bool:
    """Every transform of a library has a method of the same name."""
    return name in CALL_METHODS and not is_user_file(file)


def calls_of_frames(frames: Iterable[tuple[FrameType, int]]) -> list[Call]:
    """`frames` come with their lines, outermost first."""
    calls = []
    for frame, line in frames:
        code = frame.f_code
        name = code.co_name
        if _is_named_by_class(name, code.co_filename) and code.co_varnames[:1] == ("self",):
            name = f"{type(own_object(frame)).__name__}.{name}"
        calls.append(Call(Function(name, code.co_filename, code.co_firstlineno), line))
    return calls


def calls_of_record(stack: Sequence[str]) -> list[Call]:
    """A stack of pyinstrument's, which gives each call as text, with its attributes after it."""
    calls = []
    for entry in stack:
        identity, *attributes = entry.split("\x01")
        name, file, first_line = identity.split("\x00")
        line = next((each[1:] for each in attributes if each[0] == "l" and each[1:].isdigit()), first_line)
        kind = next((each[1:] for each in attributes if each[0] == "c"), None)
        if kind and _is_named_by_class(name, file):
            name = f"{kind.rpartition('.')[2]}.{name}"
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
    """The innermost of the user's functions. Outside them all, the library function that the DataLoader called.

    A library's dataset only passes the work on, so below one it is the file's loader, the transform or the decoder.
    """
    for at, call in reversed(list(enumerate(calls))):
        if _is_users(call.function):
            return call
        if call.function.name == "decode_example" and call.function.file.endswith(COLUMN_DECODERS):
            return call
        if call.function.name == "__getitem__" and VISION_DATASETS in call.function.file:
            below = (each for each in calls[at:] if _is_librarys(each.function))
            return next((each for each in below if not PASSING_CALLS.match(each.function.name)), call)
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


def _runs_program(function: Function) -> bool:
    return os.path.basename(function.file) == "subprocess.py" or (function.file, function.name) == (BUILT_IN, "system")


def stage(calls: list[Call]) -> str:
    """Reading is what the innermost of the user's functions has asked of files, storage and the network."""
    if any("collat" in call.function.name for call in calls):
        return COLLATING
    asked = [call.function for call in takewhile(lambda call: not _is_users(call.function), reversed(calls))]
    if any(map(_runs_program, asked)):
        return PROGRAMS
    return READING if any(map(_is_reading, asked)) else DECODING
