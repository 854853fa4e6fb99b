"""An audio file, or a video's sound track, as one row."""

import os
from collections.abc import Iterator

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError
from dsexplore.data.formats.base import NO_LIMIT, Column, FileReader, Row, Structure
from dsexplore.media import audio
from dsexplore.storage.files import File

TYPES = {"name": "", "audio": "Audio", "seconds": "", "sample_rate": "", "channels": "", "streams": ""}


class AudioReader(FileReader):
    kind = "audio"
    needs_size = False

    @staticmethod
    def sniff(file: File, head: bytes) -> bool:
        return audio.looks_like_audio(head)

    def columns(self) -> list[Column]:
        return [Column(name, name, kind, kind.lower()) for name, kind in TYPES.items()]

    def count(self, limit: int = NO_LIMIT) -> int:
        return 1

    def rows(self, start: int = 0, stop: int = NO_LIMIT, preview: bool = False) -> Iterator[Row]:
        if not start <= 0 < stop:
            return
        path = self.file.path
        try:
            info = audio.probe(self.file.open, exact=not preview)
        except audio.NoAudioError:
            raise DamagedFileError(path, "has no sound track", "Pick a file with audio.", codes.NO_AUDIO) from None
        yield {
            "name": os.path.basename(path),
            "audio": {"bytes": None, "path": path if self.file.is_local else audio.Link(path, self.file.open)},
            "seconds": info.seconds,
            "sample_rate": info.sample_rate,
            "channels": info.channels,
            "streams": info.streams,
        }

    def verify(self, found: Structure, deep: bool) -> None:
        from dsexplore.songs.decoding import EncodedSource

        has_samples = next(self.rows(preview=not deep))["seconds"] and self.file.size_bytes
        if has_samples and (cut := EncodedSource(self.file.open, self.file.path, "", exact=False).cut()):
            raise DamagedFileError(self.file.path, cut, code=codes.TRUNCATED, offset=self.file.size_bytes)
        found.rows = 1
