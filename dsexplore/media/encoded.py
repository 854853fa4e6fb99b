"""Bytes or a file that may hold an image or audio."""

import io
import os
from functools import partial
from typing import BinaryIO, NamedTuple

from dsexplore.media import images
from dsexplore.media.audio import Link, Opener

HEAD_BYTES = 1024  # holds the signature of every image and container


class Encoded(NamedTuple):
    """`hint` is what its name or its column promises, such as "jpg" or "audio"."""

    opener: Opener
    head: bytes
    size_bytes: int
    hint: str

    @classmethod
    def of_bytes(cls, data: bytes, hint: str) -> "Encoded":
        return cls(partial(io.BytesIO, data), data[:HEAD_BYTES], len(data), hint)

    @classmethod
    def of_file(cls, path: str, hint: str, whole_image: bool) -> "Encoded":
        """With `whole_image`, an image is read at once, which saves opening it a second time."""
        opener = path.opener if isinstance(path, Link) else partial(_open_local, path)
        with opener() as stream:
            head = stream.read(HEAD_BYTES)
            if whole_image and images.looks_like_image(head):
                return cls.of_bytes(head + stream.read(), hint)
            return cls(opener, head, stream.seek(0, os.SEEK_END), hint)


def _open_local(path: str) -> BinaryIO:
    return open(path, "rb")
