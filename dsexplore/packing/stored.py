"""Pictures and sounds as they are stored: bytes, or a file that is read only when its shard is written."""

import io
import os
import re
import stat
from typing import NamedTuple

from PIL import Image

from dsexplore.base import codes
from dsexplore.base.aliases import Value
from dsexplore.base.errors import DamagedFileError
from dsexplore.base.extensions import FOLDER_KINDS, STEMS
from dsexplore.media import audio, images
from dsexplore.media.encoded import HEAD_BYTES
from dsexplore.packing.skipping import skip_fix

MEDIA_HINTS = ("image", "audio", "video", "media")
SAME_FORMAT = {"jpeg": "jpg", "jpe": "jpg", "jfif": "jpg", "tif": "tiff"}  # so that samples have the same members
# Only signatures that other bytes do not start with by chance.
SIGNATURES = re.compile(
    rb"(?P<jpg>\xff\xd8\xff)|(?P<png>\x89PNG)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)|(?P<tiff>II\*\0|MM\0\*)"
    rb"|(?P<bmp>BM....\0\0\0\0)|(?P<ppm>P6\s\d)|(?P<pgm>P5\s\d)|(?P<avif>....ftypavi[fs])|(?P<wav>RIFF....WAVE)"
    rb"|(?P<flac>fLaC)|(?P<ogg>OggS\0)|(?P<mp3>ID3[\2-\4])|(?P<m4a>....ftypM4A)|(?P<mp4>....ftyp)|(?P<npy>\x93NUMPY)",
    re.DOTALL,
)
PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")  # TIFF holds the others without loss


class Named(NamedTuple):
    """A file that a row names."""

    path: str
    size_bytes: int
    modified_ns: int


def extension_of_name(path: str | None) -> str | None:
    """That of a picture, a sound or a video."""
    extension = (path or "").rpartition(".")[2].lower()
    return SAME_FORMAT.get(extension, extension) if extension in FOLDER_KINDS or extension in STEMS else None


def extension_of(content: bytes) -> str | None:
    match = SIGNATURES.match(content)
    return match.lastgroup if match else None


def content_of(media: Value) -> bytes | Named | None:
    """Of `{"bytes", "path"}` in a column of media."""
    path = media["path"]
    if media["bytes"] is not None or path is None:
        return media["bytes"]
    if isinstance(path, audio.Link):
        with path.opener() as stream:
            return stream.read()
    return named(os.fspath(path))


def named(path: str) -> Named:
    """Data must not make us fetch a URL, or put a file into the shards that is no media."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        status = None
    if status is None or not stat.S_ISREG(status.st_mode):
        raise DamagedFileError(
            path, "is named by a row, but is no file on this machine", f"Copy it. {skip_fix()}", codes.MISSING_FILE
        )
    if not extension_of_name(path) and not _starts_as_media(path):
        raise DamagedFileError(
            path,
            "is named by a row, but is no picture, sound or video",
            f"Mend the row. {skip_fix()}",
            codes.UNDECODABLE,
        )
    return Named(os.path.abspath(path), status.st_size, status.st_mtime_ns)


def _starts_as_media(path: str) -> bool:
    head = _read(path, HEAD_BYTES)
    return images.looks_like_image(head) or audio.looks_like_audio(head)


def _read(path: str, most_bytes: int) -> bytes:
    try:
        with open(path, "rb") as stream:
            return stream.read(most_bytes)
    except OSError as error:
        fix = "Check its permissions, and that any workers see it under this path."
        raise DamagedFileError(path, f"cannot be read: {error.strerror}", fix, codes.UNREADABLE) from None


def read(path: str, size_bytes: int) -> bytes:
    """A file that had this size when the shards were planned."""
    content = _read(path, size_bytes + 1)
    if len(content) != size_bytes:
        raise DamagedFileError(path, "has changed while it was packed", "Pack again to a new place.", codes.CHANGED)
    return content


def encoded(image: Image.Image) -> bytes:
    """A picture that comes decoded, and so has no stored bytes."""
    content = io.BytesIO()
    image.save(content, "PNG" if image.mode in PNG_MODES else "TIFF")
    return content.getvalue()
