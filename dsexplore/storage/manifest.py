"""The format of manifests: the relative path, size and SHA-256 of each file, as versioned JSON."""

from collections.abc import Mapping
from typing import NamedTuple

from dsexplore.base.aliases import Value

FORMAT = "dsexplore-manifest"
VERSION = 1


class Entry(NamedTuple):
    """One file of a manifest. Until it has been hashed, its `sha256` is empty."""

    size_bytes: int
    sha256: str = ""


def manifest_of(entries: Mapping[str, Entry], folder: str) -> dict[str, object]:
    """The content of a manifest. `folder` is where the files lie, as seen from it."""
    listing = [{"path": name, **entry._asdict()} for name, entry in entries.items()]
    return {"format": FORMAT, "version": VERSION, "folder": folder, "files": listing}


def entries_of(content: Value) -> dict[str, Entry]:
    """Those of a manifest's content, by relative path."""
    return {each["path"]: Entry(int(each["size_bytes"]), each["sha256"].lower()) for each in content["files"]}
