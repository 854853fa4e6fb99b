"""Where a loader was built, and the name that this gives it."""

import os
import sys
import weakref
from dataclasses import dataclass
from itertools import takewhile
from types import FrameType
from typing import NamedTuple

from dsexplore.base.aliases import Loader
from dsexplore.base.usercode import PACKAGE, is_user_file
from dsexplore.loader.profiling.places import module_of
from dsexplore.loader.profiling.stacks import own_object
from dsexplore.loader.structure import settings_of

ATTRIBUTE = "_dsexplore_site"  # of the loader. It is a plain tuple, so a pickle of the loader needs no dsexplore
REBUILDING_FRAMES = 4  # Accelerate and Lightning have the loader that they build anew within so many calls
MOST_ALIKE = 8  # loaders with names of their own from one place, as from a comprehension over the splits
MOST_LOADERS = 64  # of one process, as each keeps a file open


class Site(NamedTuple):
    """The user's line. `library` built the loader on its behalf, if any did."""

    file: str
    line: int
    library: str
    route: tuple[str, ...]  # the calls that led there, which tell the loaders of one helper function apart


def note_site(loader: Loader) -> None:
    """Call it as the loader is built."""
    loader.__dict__[ATTRIBUTE] = tuple(_site_now(loader))


def site_of(loader: Loader) -> Site:
    """One that was unpickled from a file has only the line that iterates it."""
    if ATTRIBUTE not in vars(loader):
        note_site(loader)
    return Site(*vars(loader)[ATTRIBUTE])


def _callers(loader: Loader) -> list[FrameType]:
    """Innermost first, without our own frames and the methods of the loader's classes."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe()
    while frame:
        if not frame.f_code.co_filename.startswith(PACKAGE) and (frames or own_object(frame) is not loader):
            frames.append(frame)
        frame = frame.f_back
    return frames


def _is_users(frame: FrameType) -> bool:
    return is_user_file(frame.f_code.co_filename)


def _site_now(loader: Loader) -> Site:
    frames = _callers(loader)
    libraries = list(takewhile(lambda frame: not _is_users(frame), frames))
    if original := _original(loader, libraries[:REBUILDING_FRAMES]):
        return original
    users = [frame for frame in frames if _is_users(frame)]
    route = [frame.f_code.co_name for frame in libraries if "dataloader" in frame.f_code.co_name]
    route += [f"{frame.f_code.co_filename}:{frame.f_lineno}" for frame in users]
    line = (users or frames)[0]  # a program that is installed has no line of the user's
    library = module_of(libraries[0]).partition(".")[0] if libraries and users else ""
    return Site(os.path.abspath(line.f_code.co_filename), line.f_lineno, library, tuple(route))


def _original(loader: Loader, frames: list[FrameType]) -> Site | None:
    """The site of a loader over the same data that a library has in hand."""
    dataset = vars(loader).get("dataset")
    datasets = (dataset, getattr(dataset, "__dict__", {}).get("dataset"))  # Accelerate wraps a stream
    loader_type = sys.modules["torch.utils.data"].DataLoader
    for frame in frames:
        for value in frame.f_locals.values():
            held = vars(value) if issubclass(type(value), loader_type) and value is not loader else {}
            if ATTRIBUTE in held and any(held["dataset"] is each for each in datasets):
                return Site(*held[ATTRIBUTE])
    return None


@dataclass
class _Named:
    name: str
    holder: "weakref.ref[Loader]"

    def goes_on_in(self, loader: Loader, site: Site) -> bool:
        """Whether this is the same loader, built again for another epoch."""
        holder = self.holder()
        return holder is None or holder.dataset is loader.dataset or bool(site.library)


class Names:
    """Such as "train.py:21", and "train.py:21#2" for the next that is iterated from that line."""

    def __init__(self) -> None:
        self._alike: dict[object, list[_Named]] = {}
        self._taken: list[str] = []

    def of(self, loader: Loader) -> str | None:
        """None for a further loader, once there are too many."""
        site = site_of(loader)
        likeness = (site.route, site.line, type(loader.dataset).__name__, *settings_of(loader).values())
        alike = self._alike.get(likeness, [])
        named = next((each for each in alike if each.holder() is loader), None)
        named = named or next((each for each in alike if each.goes_on_in(loader, site)), None)
        if named is None and len(alike) >= MOST_ALIKE:
            named = alike[-1]
        if named:
            named.holder = weakref.ref(loader)
            return named.name
        if len(self._taken) >= MOST_LOADERS:
            return None
        place = f"{os.path.basename(site.file)}:{site.line}"
        self._taken.append(place)
        count = self._taken.count(place)
        name = place if count == 1 else f"{place}#{count}"
        self._alike[likeness] = [*alike, _Named(name, weakref.ref(loader))]
        return name
