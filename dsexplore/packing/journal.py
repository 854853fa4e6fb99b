"""Which shards of a job are there. The journal is a manifest of those so far, and becomes the manifest at the end."""

import json
import posixpath
import re
from contextlib import suppress
from typing import NamedTuple

from dsexplore.base.errors import OptionError
from dsexplore.packing.folders import DRAFT, Folder
from dsexplore.packing.naming import Names
from dsexplore.storage.manifest import Entry, entries_of, manifest_of

USUAL_MANIFEST = ".manifest.json"  # hidden, as `datasets` and pyarrow take any other file of a folder for data
SAVED_GROWTH = 1.02  # saving after each of many thousand shards would take longer than writing them
PLAN = "packing_plan"  # the field that tells one job from another: a digest of the rows, their order and the cuts


class _Record(NamedTuple):
    """A journal or a manifest that packing has written."""

    name: str
    plan: str
    entries: dict[str, Entry]


class Journal:
    """Refuses a folder that holds the shards of another job under the same names."""

    def __init__(self, folder: Folder, names: Names) -> None:
        self._folder = folder
        self._series = list(names.by_split.values())
        first = self._series[0]
        stem = re.sub(r"[^\w-]+", "-", first.before + first.after).replace("--", "-").strip("-")
        self._name = f".packing-{stem}.json"
        self._manifests = (USUAL_MANIFEST, f".manifest-{stem}.json")  # the second is for a folder that jobs share
        self._plan = ""
        self._manifest = ""
        self._saved = 0
        self._order: list[str] = []
        self.entries: dict[str, Entry] = {}
        self._look()

    def _look(self) -> None:
        self._sizes: dict[str, int] = {}
        for below in {"", *(posixpath.dirname(series.before) for series in self._series)}:
            self._sizes |= self._folder.sizes(below)
        self._present = sorted(filter(self._is_shard, self._sizes))
        records = (self._read(name) for name in (*self._manifests, self._name) if name in self._sizes)
        self._record = next(filter(None, records), None)
        if self._present and not self._record:
            raise self._folder.taken(self._present[0])

    def _is_shard(self, name: str) -> bool:
        return any(series.has(name) for series in self._series)

    def _read(self, name: str) -> _Record | None:
        with suppress(ValueError, KeyError, TypeError, AttributeError), self._folder.file(name).open() as stream:
            content = json.loads(stream.read())
            record = _Record(name, content[PLAN], entries_of(content))
            if name == self._name or any(map(self._is_shard, record.entries)):
                return record
        return None

    def begin(self, plan: str, shards: list[str]) -> None:
        """Take over what an earlier call with this plan has written."""
        self._look()  # again, as reading the source may have taken hours
        self._plan = plan
        self._order = shards
        record = self._record
        if record and record.plan != plan and (self._present or record.name != self._name):
            raise OptionError(
                f"{self._folder.shown([*self._present, record.name][0])} was packed from other rows or with other "
                f"options, and is not overwritten. Name another place, or delete those shards and {record.name}."
            )
        if strays := sorted(set(self._present) - set(shards)):
            raise self._folder.taken(strays[0])
        known = record.entries if record else {}
        self.entries = {name: known[name] for name in self._present if name in known}
        for name, entry in self.entries.items():
            if entry.size_bytes != self._sizes[name]:
                raise self._changed(name)
        self._manifest = self._manifest_name()
        self._remove_drafts()
        self._save()

    def _changed(self, name: str) -> OptionError:
        return OptionError(
            f"{self._folder.shown(name)} is not the shard that was packed, and is not overwritten. "
            "Delete it, and the same call writes it again."
        )

    def _manifest_name(self) -> str:
        if self._record and self._record.name != self._name:
            return self._record.name
        for name in self._manifests:
            if name not in self._sizes:
                return name
        raise self._folder.taken(self._manifests[-1])

    def _remove_drafts(self) -> None:
        """Those that a kill has left."""
        for draft in filter(None, map(DRAFT.fullmatch, self._sizes)):
            name = draft["folder"] + draft["name"]
            if self._is_shard(name) or name in (self._name, self._manifest):
                self._folder.remove(draft[0])

    def add(self, name: str, entry: Entry) -> None:
        """Note a shard that has appeared. One that a kill leaves unnoted is encoded again, and compared."""
        self.entries[name] = entry
        if len(self.entries) >= SAVED_GROWTH * self._saved:
            self._save()

    @property
    def found(self) -> int:
        """How many shards were there before this call."""
        return len(self._present)

    @property
    def _was_finished(self) -> bool:
        return self._manifest in self._sizes

    def _save(self) -> None:
        self._saved = len(self.entries)
        if not self._was_finished:
            self._write(self._name, replace=True)

    def _write(self, name: str, replace: bool) -> None:
        entries = {shard: self.entries[shard] for shard in self._order if shard in self.entries}
        with self._folder.create(name, replace) as stream:
            stream.write(json.dumps({**manifest_of(entries, "."), PLAN: self._plan}, indent=1).encode())

    def finish(self) -> str:
        """Write the manifest, and give its name."""
        if not self._was_finished:
            if self._folder.file(self._manifest).size_bytes:  # a job beside this one has ended first
                self._manifest = self._manifests[-1]
            self._write(self._manifest, replace=False)
        elif self._record and self._record.entries != self.entries:  # another pyarrow has written a shard again
            self._write(self._manifest, replace=True)
        self._folder.remove(self._name)
        return self._manifest
