"""How well a whole archive's members form samples."""

import re
from collections import Counter
from collections.abc import Iterator

from dsexplore.base import codes
from dsexplore.base.units import counted, listed
from dsexplore.report.findings import Finding


class Samples:
    """Takes each member's key and extension, in order."""

    def __init__(self) -> None:
        self.count = 0
        self.key: str | None = None
        self.extensions: list[str] = []  # of the present sample
        self.usual = 0  # how many the one before had
        self.members = Counter[str]()
        self._earlier: dict[str, tuple[str, ...]] = {}
        self._shapes: dict[tuple[str, ...], tuple[str, ...]] = {}  # so that a million samples share one tuple
        self._apart: list[str] = []
        self._repeated: list[str] = []
        self._doubled: list[str] = []
        self._litter = ""

    def add(self, key: str, extension: str) -> None:
        if key != self.key or extension in self.extensions:
            self._doubled += [key] * (key == self.key)
            self._close()
            self.count = self.count + 1
            self.key = key
        self.extensions.append(extension)
        self.members[extension] += 1

    def add_litter(self, name: str) -> None:
        """A member that is no data, but which webdataset takes for a sample."""
        self._litter = self._litter or name

    def _close(self) -> None:
        if self.key is not None:
            before = self._earlier.get(self.key, ())
            if before:
                (self._repeated if set(before) & set(self.extensions) else self._apart).append(self.key)
            shape = tuple(dict.fromkeys((*before, *self.extensions)))
            self._earlier[self.key] = self._shapes.setdefault(shape, shape)
        self.usual = len(self.extensions)
        self.extensions = []

    def findings(self, path: str) -> Iterator[Finding]:
        """Call it once, after the last member."""
        self._close()
        # "img.001.jpg" has the key "img", and so many extensions that each occur once.
        split = [
            name
            for name, count in self.members.items()
            if re.search(r"\d.*\.", name) and count <= max(1, len(self._earlier) // 20)
        ]
        if len(split) > 2 or (split and len(self._earlier) >= 20):
            key = next(key for key, shape in self._earlier.items() if split[0] in shape)
            message = (
                f"In {path}, a dot splits the names of "
                f"{counted(len(split), 'member')}: {key}.{split[0]} has the key {key}."
            )
            yield Finding(codes.DOTTED_KEY, "warning", message, "Write it again with no dot in a key.", path)
        if self._apart:
            message = (
                f"In {path}, the members of "
                f"{counted(len(set(self._apart)), 'sample')} are not adjacent ({listed(self._apart, 3)})."
            )
            yield Finding(codes.MEMBERS_NOT_ADJACENT, "warning", message, "Pack it again with `tar --sort=name`.", path)
        if self._litter:
            message = (
                f"In {path}, members that macOS has added are passed over, such as {self._litter}. "
                "webdataset takes them for samples, which also break up the real ones."
            )
            yield Finding(codes.MACOS_MEMBERS, "warning", message, "Pack it again with COPYFILE_DISABLE=1 set.", path)
        if self._repeated:
            message = f"In {path}, {counted(len(self._repeated), 'key')} come again ({listed(self._repeated, 3)})."
            message += " webdataset raises where they are adjacent, as here." * bool(self._doubled)
            yield Finding(
                codes.REPEATED_KEYS,
                "error" if self._doubled else "warning",
                message,
                "Write it again with unique keys.",
                path,
            )
        shapes = Counter(self._earlier.values())
        having = Counter(name for shape, count in shapes.items() for name in shape * count)
        # JPEG beside PNG is one column in two formats: such a sample has as many members as the others.
        usual = {name for name, count in having.items() if 2 * count > len(self._earlier)}
        short = {key: usual - set(shape) for key, shape in self._earlier.items() if len(shape) < len(usual)}
        if short and not split:
            examples = listed((f"{key} has no {listed(sorted(absent))}" for key, absent in short.items()), 3)
            message = f"In {path}, {len(short):,} of {counted(len(self._earlier), 'sample')} lack members: {examples}."
            yield Finding(
                codes.MISSING_MEMBERS, "warning", message, "Write them again, or skip them with `.select`.", path
            )
