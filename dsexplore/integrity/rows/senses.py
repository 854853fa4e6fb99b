"""Values that are whole, but teach nothing: a blank picture, a silent clip, a chat that is no chat."""

import re

from PIL import Image

from dsexplore.base import codes
from dsexplore.data.formats.base import Hint, Reader
from dsexplore.data.formats.song_folder import SongReader
from dsexplore.data.measurements import Fault
from dsexplore.media import audio, conversations, likeness
from dsexplore.media.values import Description

# Of a column. A mask is empty where its picture has nothing to mark. In a tuple, it follows the picture.
MASK = re.compile(r"mask|label|annot|seg|alpha|target|(?<![a-z])gt(?![a-z])|^[1-9]$", re.IGNORECASE)
CHATS = (*conversations.CHAT_COLUMNS, *conversations.PART_COLUMNS)


def fault_of(column: str, found: Description, hint: Hint, reader: Reader) -> Fault | None:
    """Of a value that has been decoded."""
    if found.kind == "image":
        blank = "" if MASK.search(column) else _blankness(found)
        return (codes.BLANK_IMAGE, f"is {blank}") if blank else None
    if isinstance(found.header, audio.AudioInfo) and found.header.seconds:
        is_silent = found.header.is_silent if found.encoded else audio.is_silent(found.value[0])
        may_rest = hint == "video" or isinstance(reader, SongReader)  # as an instrument does for a whole song
        return (codes.SILENT_AUDIO, "is silent") if is_silent and not may_rest else None
    cause = _chat_fault(column, found)
    return (codes.BAD_CONVERSATION, cause) if cause else None


def _blankness(found: Description) -> str:
    if not likeness.may_be_blank(found.pixels or found.value):
        return ""
    if not found.encoded:
        return likeness.blankness(found.value)
    with found.encoded.opener() as stream, Image.open(stream) as image:  # this time in colour, and at full size
        return likeness.blankness(image)


def _chat_fault(column: str, found: Description) -> str:
    if found.kind == "json" and isinstance(found.value, dict):  # a member of a tar sample
        causes = (conversations.fault_of(name, found.value.get(name)) for name in conversations.CHAT_COLUMNS)
        return next(filter(None, causes), "")
    return conversations.fault_of(column, found.value) if column in CHATS else ""
