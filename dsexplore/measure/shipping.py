"""The one way to send the user's objects to a child process, those from notebook cells included."""

import io
import linecache
import marshal
import os
import pickle
import sys
import types
from pathlib import Path
from typing import Any, BinaryIO

import cloudpickle

from dsexplore.base.errors import NotCheckedError, OptionError, one_line, safe_cause
from dsexplore.base.usercode import is_user_module
from dsexplore.measure.stand_ins import stand_in

# In a child: the classes and functions of the user's notebook or script. Batches refer to their classes by name.
NAMED: dict[str, object] = {}


class _Shipper(cloudpickle.Pickler):
    """Notes which modules the child will need, and what the notebook or script defines."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()
        self.named: dict[str, object] = {}
        self.files: set[str] = set()

    def reducer_override(self, value: object) -> object:
        if isinstance(value, types.ModuleType):
            self.modules.add(value.__name__)
        elif isinstance(value, types.CodeType):  # cloudpickle would drop its file's name, and so the user's line
            self.files.add(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)
        elif isinstance(value, type | types.FunctionType):
            self.modules.add(value.__module__)
            name = value.__name__
            if value.__module__ == "__main__" and vars(sys.modules["__main__"]).get(name) is value:
                self.named[name] = value
        elif reduced := stand_in(value):
            return reduced
        return super().reducer_override(value)


def ship(payload: dict[str, Any], path: Path) -> list[str]:
    """Write the payload, and return the libraries that a child will import for it."""
    with path.open("wb") as file:
        shipper = _Shipper(file)
        try:
            shipper.dump(payload)
            shipper.dump(dict(shipper.named))
            shipper.dump({name: linecache.getlines(name) for name in shipper.files if not os.path.isfile(name)})
        except NotCheckedError:
            raise
        except Exception as error:
            raise OptionError(
                f"The {_culprit(payload)} cannot be sent to a child process ({one_line(error)}). "
                "Keep a path or settings in place of an open connection or a running generator, "
                "and open it on first use."
            ) from safe_cause(error)
    return _libraries(shipper.modules)


def dumps(value: object) -> bytes:
    """A pickle that has the user's classes and functions in it."""
    file = io.BytesIO()
    _Shipper(file).dump(value)
    return file.getvalue()


def receive(path: Path) -> dict[str, Any]:
    """In a child: what `ship` wrote."""
    with path.open("rb") as file:
        reader = pickle.Unpickler(file)
        payload = reader.load()
        NAMED.update(reader.load())
        cells = reader.load()  # whose source only the kernel has
    linecache.cache.update({name: (0, None, lines, name) for name, lines in cells.items()})
    vars(sys.modules["__main__"]).update(NAMED)
    return payload


def _libraries(modules: set[str]) -> list[str]:
    """Those among the modules, and those that the user's modules among them have imported."""
    names = set(modules)
    for name in filter(is_user_module, modules - {"__main__"}):
        for value in vars(sys.modules[name]).values():
            if isinstance(value, types.ModuleType | type | types.FunctionType):
                names.add(value.__name__ if isinstance(value, types.ModuleType) else value.__module__)
    return sorted(name for name in names if name in sys.modules and not is_user_module(name))


def _culprit(payload: dict[str, Any]) -> str:
    with open(os.devnull, "wb") as nowhere:
        for name, value in payload.items():
            try:
                _Shipper(nowhere).dump(value)
            except Exception:
                return name
    return "job"
