"""The files that `datasets` writes into its cache, and how it is made to write one anew."""

import os
import re
from pathlib import Path

INFO = "dataset_info.json"
CACHED_SHARD = re.compile(r".+-[A-Za-z][\w.]*(-\d{5}-of-\d{5})?\.arrow")
MAPPED = re.compile(r"cache-[0-9a-f]+(_\d+_of_\d+)?\.arrow")


def cache_fix(path: str, style: str) -> str | None:
    """For a damaged file of a cache, in a layout of this style. `datasets` reuses what it finds there, whole or not."""
    file = Path(os.path.abspath(path))
    is_in_cache = CACHED_SHARD.fullmatch(file.name) and file.with_name(INFO).exists()  # as a loaded dataset's file is
    if MAPPED.fullmatch(file.name):
        rebuild = f"delete {file}, and repeat the `map` or `filter` that wrote it"
    elif style == "cache" or (style == "named" and is_in_cache):
        rebuild = f"delete the folder {file.parent}, and repeat the call that built it"
    else:
        return None
    return f"If this cache is a copy, copy {file.name} again. If it was built here, {rebuild}."
