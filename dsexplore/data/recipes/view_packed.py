import base64 as _base64
import json as _json
import zlib as _zlib
from typing import Any as _Any


def _view_unpacked(text: str) -> _Any:
    return _json.loads(_zlib.decompress(_base64.b64decode(text)))
