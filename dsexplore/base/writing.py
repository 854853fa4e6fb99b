"""Writes a file so that it appears whole or not at all."""

import os
import uuid
from contextlib import suppress
from pathlib import Path

from dsexplore.base.errors import OptionError


def write_whole(target: Path, text: str, make_folder: bool = False) -> None:
    """A reader sees the old file or the new one, also where this process is killed."""
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        if make_folder:
            target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("w", encoding="utf-8") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        raise unwritable(target, error) from None
    finally:
        with suppress(OSError):  # a read-only file system refuses even where there is no draft
            draft.unlink()


def unwritable(target: Path, error: OSError) -> OptionError:
    """The error for a file that the user asked for, and that the system refuses."""
    return OptionError(f"{target} cannot be written: {error.strerror}. Name another place.")
