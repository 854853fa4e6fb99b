import re as _re
import tarfile as _tarfile
from collections.abc import Iterator as _Iterator
from typing import Any as _Any

from dsexplore.integrity.recipes.intact_packed import _intact_open
from dsexplore.integrity.recipes.intact_streams import _intact_streams

_INTACT: dict[str, _Any] = {}


def _intact_members(shard: dict[str, _Any]) -> _Iterator[tuple[str, str, bytes]]:
    """The key, the extension and the bytes of each member of a sample."""
    with _intact_open(shard["path"]) as file:
        # Archives that were joined with `cat` have zeros between them.
        archive: _Any = _tarfile.open(fileobj=file, mode="r|", ignore_zeros=True, encoding="utf-8")  # noqa: SIM115
        while member := archive.next():
            archive.members.clear()  # or the headers of a large shard would add up
            name = member.name.encode("utf-8", "surrogateescape")
            parts = _re.fullmatch(shard["sample_name"], name, _re.DOTALL)
            if member.isreg() and parts and not _re.match(shard["no_sample"], name, _re.DOTALL):
                key = parts[1].decode("utf-8", "backslashreplace")
                extension = parts[2].lower().decode("utf-8", "backslashreplace")
                yield key, extension, archive.extractfile(member).read()


def _intact_samples(shards: list[dict[str, _Any]]) -> _Iterator[dict[str, _Any]]:
    for shard in shards:
        sample: dict[str, _Any] = {}
        for key, extension, content in _intact_members(shard):
            if key != sample.get("__key__") or extension in sample:
                if sample:
                    yield sample
                sample = {"__key__": key, "__url__": shard["path"]}
            sample[extension] = content
        if sample:
            yield sample


def load_intact(*, _settings: dict[str, _Any] = _INTACT) -> _Any:
    """The whole shards as a stream of samples with the bytes of each member, or a dict of splits."""
    return _intact_streams(_settings, _intact_samples)
