"""In a child: says which exception ended a trial, so that no tuner has to read that from the sentence."""

import os
import pickle
import re
import traceback
from dataclasses import dataclass

from dsexplore.base.blame import GENERAL, NEVER_THE_DATA, failure_at
from dsexplore.base.errors import NotCheckedError, one_line
from dsexplore.base.usercode import PACKAGE, TRIAL_MODULE, is_user_file, root_cause
from dsexplore.measure import gate
from dsexplore.search.aliases import ChildFunction, Payload

PICKLING_MODULES = ("pickle", "multiprocessing.reduction")
WORKER_FRAME = re.compile(r'^  File "(.+)", line (\d+)', re.MULTILINE)  # torch gives a worker's traceback only as text
WRONG_CALL = re.compile(r"\(\) (takes|missing|got) ")  # raised in the caller, where a user's function does not fit


@dataclass(frozen=True)
class Raised:
    """`type_name` is such as "KeyError". Pickling raises several types, so `while_pickling` goes by the frames too."""

    type_name: str
    while_pickling: bool = False
    is_ours: bool = False

    @classmethod
    def of(cls, error: BaseException) -> "Raised":
        modules = [frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)]
        in_pickle = any(module in PICKLING_MODULES for module in modules)
        return cls(type(error).__name__, in_pickle or isinstance(error, pickle.PickleError), bool(own_mistake(error)))


@dataclass(frozen=True)
class Failure:
    """What a trial returns in place of its value. If it `lacks_name`, a private name of a library was missing."""

    raised: Raised
    reason: str
    lacks_name: bool = False


def not_checked(error: BaseException) -> NotCheckedError | None:
    """Our own failure, which a library may have wrapped in one of its exceptions."""
    return next((each for each in (error, root_cause(error)) if isinstance(each, NotCheckedError)), None)


def own_mistake(error: BaseException) -> str:
    """Where dsexplore itself failed, and how. Empty for an exception of the user's code or of a library."""
    error = root_cause(error)
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    places += [(file, int(line)) for file, line in WORKER_FRAME.findall(str(error))]
    if not places or WRONG_CALL.search(one_line(error)):
        return ""
    file, line = places[-1]
    if os.path.basename(file) == f"{TRIAL_MODULE}.py":  # an export refuses bad data with the usual types
        return failure_at("its exported code", line, error) if isinstance(error, NameError) else ""
    # The gate only passes a call on, so it is the last frame where the user's dataset is a list or an array.
    is_our_file = file.startswith(PACKAGE) and not is_user_file(file) and file != gate.__file__
    return failure_at(file, line, error) if is_our_file and type(error) in (*NEVER_THE_DATA, *GENERAL) else ""


@dataclass(frozen=True)
class Guarded:
    """Calls `function`, and returns a `Failure` if that raises."""

    function: ChildFunction

    def __call__(self, payload: Payload, **arguments: object) -> object:
        try:
            return self.function(payload, **arguments)
        except Exception as error:
            if missing := not_checked(error):
                return Failure(Raised.of(error), one_line(missing), lacks_name=True)
            return Failure(Raised.of(error), own_mistake(error) or one_line(error))
