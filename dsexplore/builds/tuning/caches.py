"""In a child: lets the job read what `datasets` has cached for the user, and write only to the runner's scratch folder.

A job may itself call `load_dataset`, `map` or `shuffle`. Trials are stopped in mid-work, and would leave half-written
files beside the user's. The runs of one search share the scratch folder, so only the first pays for a new result.
"""

import glob
import hashlib
import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from dsexplore.base.aliases import Dataset
from dsexplore.builds.tuning import _internals
from dsexplore.measure.patches import Method

if TYPE_CHECKING:
    from datasets import DatasetBuilder

NOT_DOWNLOADS = (".lock", ".incomplete", ".json")


def _scratch() -> Path:
    return Path(tempfile.gettempdir()).resolve().parent  # the name of a run's folder may be a short link to it


def _twin(folder: str | Path) -> Path:
    """What stands in for one of the user's folders."""
    name = hashlib.sha256(os.fsencode(os.path.abspath(folder))).hexdigest()[:8]
    return _scratch() / "caches" / name


def _link(paths: Iterable[Path], folder: Path) -> None:
    """`datasets` finishes a file by renaming it, which replaces the link and leaves the user's file alone."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        with suppress(OSError):  # it is there already, or this system has no links and the work is done again
            (folder / path.name).symlink_to(path.absolute(), target_is_directory=path.is_dir())


def downloads_like(theirs: str | Path) -> str:
    """A folder for downloads, which starts with links to those that the user has."""
    ours = _twin(theirs)
    if not ours.exists():
        _link((path for path in Path(theirs).glob("*") if path.is_file() and path.suffix not in NOT_DOWNLOADS), ours)
    return str(ours)


def _cache_file(original: Method) -> Method:
    def cache_file(dataset: Dataset, fingerprint: str) -> str:
        theirs = Path(original(dataset, fingerprint))
        ours = _twin(theirs.parent)
        _link(theirs.parent.glob(f"{glob.escape(theirs.stem)}*.arrow"), ours)  # workers leave a file each
        return str(ours / theirs.name)

    return cache_file


def _build_folder(original: Method) -> Method:
    def build_folder(builder: "DatasetBuilder") -> str:
        theirs = Path(original(builder))
        if not theirs.resolve().is_relative_to(_scratch()):
            cache = str(_twin(_internals.cache_folder(builder)))
            _internals.set_folders(builder, cache, downloads_like(_internals.downloads_folder(builder)))
            if (theirs / "dataset_info.json").exists():
                _link([theirs], Path(original(builder)).parent)
        return original(builder)

    return build_folder


def spare_caches() -> None:
    """For the rest of this process."""
    _internals.wrap_cache_file(_cache_file)
    _internals.wrap_cache_folder(_build_folder)
