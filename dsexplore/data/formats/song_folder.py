"""A folder of stem files, as in MUSDB18-HQ, as one row."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from dsexplore.data.formats.base import NO_LIMIT, Column, Reader, Row
from dsexplore.media import audio, stem_names
from dsexplore.storage.files import File


class SongReader(Reader):
    kind = "audio"

    def __init__(self, name: str, files: Sequence[File]) -> None:
        self._name = name
        stems = {stem_names.of_file(file.path): file for file in files}
        self.stems = {name: stems[name] for name in sorted(stems, key=stem_names.order)}

    def columns(self) -> list[Column]:
        stems = [Column(name, name, "Audio", "audio") for name in self.stems]
        return [Column("name", "name"), Column("seconds", "seconds"), *stems]

    def count(self, limit: int = NO_LIMIT) -> int:
        return 1

    def rows(self, start: int = 0, stop: int = NO_LIMIT, preview: bool = False) -> Iterator[Row]:
        if start <= 0 < stop:
            stems = {name: {"bytes": None, "path": file.path} for name, file in self.stems.items()}
            yield {"name": self._name, "seconds": self._seconds(), **stems}

    def _seconds(self) -> float | None:
        for file in self.stems.values():
            with suppress(Exception):  # a damaged stem shows in its own column
                return audio.probe(file.open).seconds
        return None
