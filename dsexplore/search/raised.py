"""In a child: says which exception ended a trial, so that no tuner has to read that from the sentence."""

import pickle
import traceback
from dataclasses import dataclass

from dsexplore.base.errors import NotCheckedError, one_line
from dsexplore.base.usercode import root_cause
from dsexplore.search.aliases import ChildFunction, Payload

PICKLING_MODULES = ("pickle", "multiprocessing.reduction")


@dataclass(frozen=True)
class Raised:
    """`type_name` is such as "KeyError". Pickling raises several types, so `while_pickling` goes by the frames too."""

    type_name: str
    while_pickling: bool = False

    @classmethod
    def of(cls, error: BaseException) -> "Raised":
        modules = [frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)]
        in_pickle = any(module in PICKLING_MODULES for module in modules)
        return cls(type(error).__name__, in_pickle or isinstance(error, pickle.PickleError))


@dataclass(frozen=True)
class Failure:
    """What a trial returns in place of its value. If it `is_ours`, a private name of a library was missing."""

    raised: Raised
    reason: str
    is_ours: bool = False


def not_checked(error: BaseException) -> NotCheckedError | None:
    """Our own failure, which a library may have wrapped in one of its exceptions."""
    return next((each for each in (error, root_cause(error)) if isinstance(each, NotCheckedError)), None)


@dataclass(frozen=True)
class Guarded:
    """Calls `function`, and returns a `Failure` if that raises."""

    function: ChildFunction

    def __call__(self, payload: Payload, **arguments: object) -> object:
        try:
            return self.function(payload, **arguments)
        except Exception as error:
            ours = not_checked(error)
            return Failure(Raised.of(error), one_line(ours or error), is_ours=ours is not None)
