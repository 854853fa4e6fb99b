"""Whether a file has the bytes that it states, for the containers whose length FFmpeg quietly fits to what is there."""

import os
from typing import BinaryIO

OGG_PAGE_BYTES = 65_536  # at most


def ends_early(stream: BinaryIO) -> bool:
    head = stream.read(12)
    size = stream.seek(0, os.SEEK_END)
    if head.startswith((b"RIFF", b"FORM")):
        stated = int.from_bytes(head[4:8], "little" if head.startswith(b"RIFF") else "big")
        return size < stated < 0x7FFF0000  # a writer into a pipe leaves a huge number
    if head.startswith(b"riff"):  # Wave64
        stream.seek(16)
        return size < int.from_bytes(stream.read(8), "little") < 2**48
    if head.startswith(b"OggS"):
        stream.seek(max(0, size - OGG_PAGE_BYTES))
        return _is_cut_page(stream.read().rpartition(b"OggS\0")[2])
    stream.seek(_id3_bytes(head))
    return size < _stated_in_mp3(stream.read(64))


def _is_cut_page(page: bytes) -> bool:
    """An Ogg page after its signature: 21 bytes, the number of its segments, the size of each, and the segments."""
    if len(page) < 22:
        return True
    segments = page[21]
    return len(page) < 22 + segments + sum(page[22 : 22 + segments])


def _id3_bytes(head: bytes) -> int:
    """The size of the tag that a file starts with, which is written with seven bits a byte."""
    if not head.startswith(b"ID3"):
        return 0
    return 10 + sum(byte << shift for byte, shift in zip(head[6:10], (21, 14, 7, 0), strict=False))


def _stated_in_mp3(frame: bytes) -> int:
    """The bytes of the file where its first frame states them, and else 0."""
    at = max(frame.find(b"Xing"), frame.find(b"Info"))
    if at <= 0 or len(frame) < at + 8:
        return 0
    states_frames_and_bytes = frame[at + 7] & 3 == 3
    return int.from_bytes(frame[at + 12 : at + 16], "big") if states_frames_and_bytes else 0
