"""Writes the manifest of a source, and holds a copy against one."""

import json
import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from pathlib import Path

from dsexplore.base import codes
from dsexplore.base.aliases import Dataset
from dsexplore.base.errors import DamagedFileError, OptionError, one_line
from dsexplore.base.units import format_bytes
from dsexplore.base.writing import unwritable, write_whole
from dsexplore.data.caches import INFO
from dsexplore.data.huggingface import stays_inside
from dsexplore.data.layout import Layout
from dsexplore.data.opening import layout_on_disk
from dsexplore.data.selection import without_leftovers
from dsexplore.integrity.files import Examined, Task, examine_all
from dsexplore.report.findings import Finding
from dsexplore.storage.files import HEAD_BYTES, File
from dsexplore.storage.listing import files_in
from dsexplore.storage.manifest import FORMAT, VERSION, Entry, entries_of, manifest_of
from dsexplore.storage.urls import is_url


def relative(file: File, layout: Layout) -> str:
    """A file's name in a manifest."""
    return os.path.relpath(file.path, layout.root).replace(os.sep, "/")


def all_files(layout: Layout) -> list[File]:
    """The shards, and where the source is a folder also the metadata and whatever else lies beside them."""
    beside = without_leftovers(files_in(layout.root)) if layout.style not in ("matched", "named") else []
    shards = [file for split in layout.by_split for file in layout.files(split)]
    return list({relative(file, layout): file for file in [*(beside or layout.members()), *shards]}.values())


def write_manifest(
    source: Dataset,
    destination: str | os.PathLike[str],
    *,
    config: str | None = None,
    storage_options: Mapping[str, object] | None = None,
    executor: Executor | None = None,
) -> Path:
    """Hash every file of a source, for `dx.check(copy, manifest=destination)` to compare a copy with.

    It replaces only an earlier manifest of the same files.

    >>> dx.write_manifest("data/cc3m", "cc3m.manifest.json")
    """
    target = Path(destination).expanduser()
    _require_writable(target)
    _earlier(target)  # a wrong name is refused before the source is listed
    layout = layout_on_disk(source, config, storage_options)
    files = all_files(layout)
    if any(file.size_bytes is None for file in files):
        raise OptionError(f"{layout.name} is a pipe, which has no path and no size. Name the files or their URL.")
    files = [file for file in files if os.path.abspath(file.path) != os.path.abspath(target)]
    entries = {relative(file, layout): Entry(file.size_bytes or 0) for file in files}
    _refuse_other_record(target, layout, entries)  # by names and sizes, as hashing can take hours
    hashed = examine_all([Task(file, verify=False, hash=True) for file in files], executor, "Hashing")
    for name, each in zip(entries, hashed, strict=True):
        if damage := each.damage:
            problem = f"{damage.problem}, so no manifest was written"
            raise DamagedFileError(each.file.path, problem, damage.fix, damage.code)
        entries[name] = entries[name]._replace(sha256=each.sha256 or "")
    _refuse_other_record(target, layout, entries)
    write_whole(target, json.dumps(manifest_of(entries, _folder(target, layout)), indent=1))
    return target


def _require_writable(target: Path) -> None:
    """Before the hashing, which can take hours."""
    if not os.path.isdir(target.absolute().parent) or os.path.isdir(target):
        raise OptionError(f"{target} cannot be written. Name a file in a folder that exists.")
    try:
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise unwritable(target, error) from None


def _folder(target: Path, layout: Layout) -> str:
    """Where the data lies, as seen from its manifest, so that the two can move together."""
    if is_url(layout.root):
        return layout.root
    root = os.path.realpath(layout.root)
    try:
        return Path(os.path.relpath(root, os.path.realpath(target.parent))).as_posix()
    except ValueError:  # on another drive
        return Path(root).as_posix()


def _earlier(target: Path) -> tuple[str | None, dict[str, Entry]]:
    """The folder and the entries of the manifest that lies at `target`. Any other file there is refused."""
    if not target.exists() or not target.stat().st_size:
        return None, {}
    try:
        with target.open("rb") as stream:
            has_format = FORMAT.encode() in stream.read(HEAD_BYTES).replace(b"\0", b"")  # also in UTF-16
        content = json.loads(target.read_bytes()) if has_format else {}
        if (content["format"], content["version"]) == (FORMAT, VERSION):
            return content.get("folder"), entries_of(content)
    except (OSError, ValueError, RecursionError, OverflowError, KeyError, TypeError, AttributeError):
        pass
    raise OptionError(
        f"{target} exists and is no manifest that can be read, so it is not overwritten. "
        "Name another file, or delete that one."
    )


def _refuse_other_record(target: Path, layout: Layout, new: dict[str, Entry]) -> None:
    """A manifest is replaced only by one that repeats all of it, or that is of a later state of the same files."""
    folder, earlier = _earlier(target)
    if all(name in new and _agrees(new[name], entry) for name, entry in earlier.items()):
        return
    here = _folder(target, layout)
    if folder is None and not new.keys().isdisjoint(earlier):
        folder = "."  # a manifest that names no folder is taken for that of the files beside it
    is_same_folder = folder == here
    # A file that is still there, or may be, belongs to another selection: test-*.tar beside train-*.tar.
    unlisted = [name for name in earlier if name not in new]
    others = [name for name in unlisted if is_url(here) or os.path.lexists(os.path.join(layout.root, name))]
    if is_same_folder and not others:
        return
    subject = f"other files, such as {others[0]}" if is_same_folder else "other data"
    if folder not in (None, ".", here):
        subject += f" ({folder})"
    raise OptionError(
        f"{target} is the manifest of {subject}, so it is not overwritten. Name another file, or delete that one."
    )


def _agrees(new: Entry, earlier: Entry) -> bool:
    """As far as is known: before the hashing, an entry has only its size."""
    return new.size_bytes == earlier.size_bytes and new.sha256 in ("", earlier.sha256)


def read_manifest(file: File, layout: Layout) -> dict[str, Entry]:
    """Entries by relative path. Raises `DamagedFileError` for a manifest that cannot be used."""
    path = file.path
    entries = _parse(file)
    own = {relative(each, layout) for split in layout.by_split for each in layout.files(split)}
    for name, entry in entries.items():
        # A shard that is a link was reached by the source itself, and not by the manifest.
        if name not in own and not stays_inside(layout.root, name, os.path.join(layout.root, INFO)):
            raise _broken(path, f"{name!r} is no file inside the dataset's folder")
        if not re.fullmatch("[0-9a-f]{64}", entry.sha256):
            raise _broken(path, f"{name} has no valid SHA-256")
    return entries


def _parse(file: File) -> dict[str, Entry]:
    path = file.path
    try:
        with file.open() as stream:
            content = json.load(stream)
        if content["format"] == FORMAT and content["version"] == VERSION:
            return entries_of(content)
    except DamagedFileError as error:
        raise _broken(path, f"it {error.problem}", "Check its path.") from None
    except (ValueError, RecursionError, OverflowError) as error:
        raise _broken(path, one_line(error)) from None
    except (KeyError, TypeError, AttributeError):
        raise _broken(path, "it lacks the format, the version, or a file's path, size_bytes or sha256") from None
    if content["format"] != FORMAT:
        raise _broken(path, "it is of another format")
    cause = f"it has version {content['version']!r}, and this release reads {VERSION}"
    raise _broken(path, cause, "Upgrade dsexplore.")


def _broken(
    path: str, cause: str, fix: str = "Write it again from a good copy, with dx.write_manifest."
) -> DamagedFileError:
    return DamagedFileError(path, f"cannot serve as a manifest: {cause}", fix, codes.BAD_MANIFEST)


def compare(examined: Iterable[Examined], entries: dict[str, Entry], layout: Layout) -> list[Finding]:
    """Set the damage of each listed file by its entry, and give a finding for each other file."""
    findings = []
    for each in examined:
        entry = entries.get(relative(each.file, layout))
        if entry is None:
            message = f"{each.file.path} is not in the manifest."
            fix = "Remove it, or write the manifest again."
            findings.append(Finding.of(codes.NOT_IN_MANIFEST, message, fix, path=each.file.path))
        elif not each.damage:
            _settle(each, entry)
    return findings


def _settle(examined: Examined, entry: Entry) -> None:
    """A manifest has the last word: it finds what the structure hides, and clears what only looked wrong."""
    examined.damage = _mismatch(examined, entry)
    if examined.damage is None:
        examined.found.unfinished = False
        examined.found.doubts = []
    elif examined.damage.code == codes.CHECKSUM_MISMATCH:  # the change may lie in any row
        examined.found.rows = 0


def _mismatch(examined: Examined, entry: Entry) -> DamagedFileError | None:
    """How a file differs from its entry."""
    path = examined.file.path
    size = examined.file.size_bytes or 0
    if size != entry.size_bytes:
        change = f"{format_bytes(abs(size - entry.size_bytes))} {'shorter' if size < entry.size_bytes else 'longer'}"
        return DamagedFileError(
            path, f"is {change} than the manifest says", code=codes.SIZE_MISMATCH, offset=min(size, entry.size_bytes)
        )
    if examined.sha256 != entry.sha256:
        return DamagedFileError(
            path, "has the right size, but not the manifest's SHA-256", code=codes.CHECKSUM_MISMATCH
        )
    return None
