"""The tracks of a song as they are found, and what is wrong with those that cannot play."""

import io
import os
from functools import partial

from dsexplore.base import codes, extensions
from dsexplore.base.errors import DamagedFileError, SourceError, one_line
from dsexplore.media import audio
from dsexplore.songs.decoding import EncodedSource
from dsexplore.songs.tracks import Source
from dsexplore.storage.files import HEAD_BYTES, File

PICK_SOUND = "Pick a file with sound."


def extension_of(path: str) -> str:
    return os.path.splitext(path)[1][1:].lower()


def is_named_as_audio(path: str) -> bool:
    return extension_of(path) in extensions.STEMS


class Gathering:
    """Collects what decodes, and the problems of what does not."""

    def __init__(self, exact: bool) -> None:
        self._exact = exact
        self.sources: list[Source] = []
        self.problems: list[SourceError] = []
        self.failed_names: list[str] = []  # of the stems that the problems are about

    def refuse(self, name: str, problem: SourceError) -> None:
        self.failed_names.append(name)
        self.problems.append(problem)

    def add_file(self, file: File, name: str) -> None:
        try:
            file.head()
            opener: audio.Opener = file.open
            if file.size_bytes is None:  # a pipe, whose command would run again for every window
                with file.open() as stream:
                    opener = partial(io.BytesIO, stream.read())
            self.add_encoded(opener, file.path, name, file.path if file.is_local else None)
        except DamagedFileError as error:
            self.refuse(name, error)

    def add_encoded(self, opener: audio.Opener, label: str, name: str, path: str | None = None) -> None:
        try:
            self.sources.append(EncodedSource(opener, label, name, self._exact, path))
        except audio.NoAudioError as error:
            self.refuse(name, DamagedFileError(label, f"has no audio: {error}", PICK_SOUND, codes.NO_AUDIO))
        except Exception as error:
            self.refuse(name, _undecodable(opener, label, error))


def _undecodable(opener: audio.Opener, label: str, error: Exception) -> DamagedFileError:
    with opener() as stream:
        head = stream.read(HEAD_BYTES)
    if audio.looks_like_audio(head):
        return DamagedFileError(label, f"is cut short or damaged ({one_line(error)})")
    return DamagedFileError(label, f"is not audio: it starts with {head[:16]!r}", PICK_SOUND, codes.NO_AUDIO)
