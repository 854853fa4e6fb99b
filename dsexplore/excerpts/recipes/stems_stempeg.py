import os as _os
from typing import Any as _Any

import stempeg as _stempeg


def read_excerpt(path: str | _os.PathLike[str], start: float = 0, seconds: float | None = None) -> _Any:
    """The usual way, which starts ffprobe twice, and ffmpeg for each stem."""
    return _stempeg.read_stems(_os.fspath(path), start or None, seconds, always_3d=True, dtype="float32")[0]
