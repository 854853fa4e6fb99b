"""How well a whole archive's members form samples."""

import re
from collections import Counter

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
        self._has_adjacent_repeat = False
        self._litter = ""

    def add(self, key: str, extension: str) -> None:
        if key != self.key or extension in self.extensions:
            if key == self.key:
                self._has_adjacent_repeat = True
            self._close()
            self.count += 1
            self.key = key
        self.extensions.append(extension)
        self.members[extension] += 1

    def add_litter(self, name: str) -> None:
        """A member that is no data, but which webdataset takes for a sample."""
        self._litter = self._litter or name

    def _close(self) -> None:
        if self.key is not None:
            before = self._earlier.get(self.key, ())
            if before and set(before) & set(self.extensions):
                self._repeated.append(self.key)
            elif before:
                self._apart.append(self.key)
            shape = tuple(dict.fromkeys((*before, *self.extensions)))
            self._earlier[self.key] = self._shapes.setdefault(shape, shape)
        self.usual = len(self.extensions)
        self.extensions = []

    def findings(self, path: str) -> list[Finding]:
        """Call it once, after the last member."""
        self._close()
        dotted = self._dotted_keys(path)
        found = [dotted, self._members_apart(path), self._macos_members(path), self._repeated_keys(path)]
        if not dotted:  # which leave every sample short of members
            found.append(self._missing_members(path))
        return [finding for finding in found if finding]

    def _dotted_keys(self, path: str) -> Finding | None:
        """A name such as img.001.jpg has the key "img", and so there are many extensions that each occur once."""
        rare = max(1, len(self._earlier) // 20)
        split = [name for name, count in self.members.items() if re.search(r"\d.*\.", name) and count <= rare]
        if not split or (len(split) <= 2 and len(self._earlier) < 20):
            return None
        key = next(key for key, shape in self._earlier.items() if split[0] in shape)
        message = (
            f"In {path}, a dot splits the names of {counted(len(split), 'member')}: {key}.{split[0]} has the key {key}."
        )
        return Finding.of(codes.DOTTED_KEY, message, "Write it again with no dot in a key.", path=path)

    def _members_apart(self, path: str) -> Finding | None:
        if not self._apart:
            return None
        samples = counted(len(set(self._apart)), "sample")
        message = f"In {path}, the members of {samples} are not adjacent ({listed(self._apart, 3)})."
        return Finding.of(codes.MEMBERS_NOT_ADJACENT, message, "Pack it again with `tar --sort=name`.", path=path)

    def _macos_members(self, path: str) -> Finding | None:
        if not self._litter:
            return None
        message = (
            f"In {path}, members that macOS has added are passed over, such as {self._litter}. "
            "webdataset takes them for samples, which also break up the real ones."
        )
        # macOS makes them as it packs. Any other system has unpacked them as files.
        fix = "Pack it again with `COPYFILE_DISABLE=1 tar --exclude='._*'`."
        return Finding.of(codes.MACOS_MEMBERS, message, fix, path=path)

    def _repeated_keys(self, path: str) -> Finding | None:
        if not self._repeated:
            return None
        message = f"In {path}, {counted(len(self._repeated), 'key')} come again ({listed(self._repeated, 3)})."
        fix = "Write it again with unique keys."
        if self._has_adjacent_repeat:
            message += " webdataset raises where they are adjacent, as here."
            return Finding.of(codes.REPEATED_KEYS, message, fix, severity="error", path=path)
        return Finding.of(codes.REPEATED_KEYS, message, fix, path=path)

    def _missing_members(self, path: str) -> Finding | None:
        shapes = Counter(self._earlier.values())
        having = Counter[str]()
        for shape, count in shapes.items():
            having.update(dict.fromkeys(shape, count))
        # JPEG beside PNG is one column in two formats: such a sample has as many members as the others.
        usual = {name for name, count in having.items() if 2 * count > len(self._earlier)}
        short = {key: usual - set(shape) for key, shape in self._earlier.items() if len(shape) < len(usual)}
        if not short:
            return None
        examples = listed((f"{key} has no {listed(sorted(absent))}" for key, absent in short.items()), 3)
        message = f"In {path}, {len(short):,} of {counted(len(self._earlier), 'sample')} lack members: {examples}."
        return Finding.of(codes.MISSING_MEMBERS, message, "Write them again, or skip them with `.select`.", path=path)
