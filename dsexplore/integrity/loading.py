"""What keeps `datasets` from loading whole shards, and the call that loads them."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from dsexplore.base import codes
from dsexplore.data.huggingface import DICT, STATE
from dsexplore.data.layout import Layout
from dsexplore.report.findings import Finding
from dsexplore.storage.walking import walk

# A variable, and the module and name under which it is frozen at import.
FROZEN = (
    ("HF_HOME", "huggingface_hub.constants", "HF_HOME"),
    ("HF_HUB_CACHE", "huggingface_hub.constants", "HF_HUB_CACHE"),
    ("HF_HUB_OFFLINE", "huggingface_hub.constants", "HF_HUB_OFFLINE"),
    ("HF_DATASETS_CACHE", "datasets.config", "HF_DATASETS_CACHE"),
    ("HF_DATASETS_OFFLINE", "datasets.config", "HF_DATASETS_OFFLINE"),
)
# A cache under one of these names was built from the user's own files, and no name loads it.
BUILDERS = re.compile(r"arrow|csv|generator|hdf5|json|pandas|parquet|text|webdataset|xml|\w+folder")


class LoadCall(NamedTuple):
    """A call that loads a folder. One that `asks_hub` works offline only if it is told that it is."""

    code: str
    asks_hub: bool = False


def late_variables() -> Iterator[Finding]:
    """Environment variables that say something else than what the libraries read at their import."""
    for variable, module, name in FROZEN:
        value = os.environ.get(variable)
        frozen = getattr(sys.modules.get(module), name, None)
        if not value or frozen is None:
            continue
        if isinstance(frozen, bool):
            is_late = not frozen and value.upper() in ("1", "ON", "YES", "TRUE")
        else:
            asked = os.path.expandvars(os.path.expanduser(value))
            is_late = os.path.abspath(asked) != os.path.abspath(os.path.expanduser(frozen))
        if is_late:
            library = module.split(".")[0]
            message = f"{variable} is {value}, but was set after {library} was imported, which still uses {frozen}."
            yield Finding.of(codes.ENV_SET_TOO_LATE, message, "Restart the kernel, and set it before any import.")


def unfinished(layout: Layout) -> Iterator[Finding]:
    """Builds that never finished, and in a Hub cache downloads that did not."""
    for folder in _incomplete_folders(layout):
        message = f"{folder} is left from a build that did not finish, and can break an offline load."
        fix = "Delete that folder, unless a build is running."
        yield Finding.of(codes.INCOMPLETE_FOLDER, message, fix, path=str(folder))
    if layout.style == "snapshot":
        for blob in Path(layout.root).absolute().parents[1].glob("blobs/*.incomplete"):
            message = f"{blob} is a download that did not finish, so the snapshot may lack a file."
            yield Finding.of(codes.INCOMPLETE_DOWNLOAD, message, "Run the download again; it resumes.", path=str(blob))


def _incomplete_folders(layout: Layout) -> list[Path]:
    if layout.style == "cache":  # in the build, or beside any version or config of the same dataset
        root = Path(layout.root)
        above = Path(os.path.normpath(root / "../../.." if _dataset_folder(root) else root))
        return [*filter(Path.is_dir, above.glob("*.incomplete")), *filter(Path.is_dir, above.glob("*/*/*.incomplete"))]
    if layout.style == "folder" and layout.kind != "folder":
        return [Path(parent) for parent, _, _ in walk(layout.root, []) if parent.rstrip("/\\").endswith(".incomplete")]
    return []


def _dataset_folder(build: Path) -> Path | None:
    """A build lies at <cache_dir>/<dataset>/<config>/<version>/<hash>, unless it was moved out."""
    parents = Path(os.path.abspath(build)).parents
    return parents[2] if len(parents) > 3 and re.fullmatch(r"\d+\.\d+\.\d+", parents[0].name) else None


def load_call(layout: Layout, split: str | None) -> LoadCall | None:
    """The call that loads a healthy Hugging Face folder with no network."""
    root = os.path.abspath(layout.root)
    if layout.style == "saved":
        return LoadCall(f"datasets.load_from_disk({root!r})")
    if layout.style == "snapshot":
        return _call_for_snapshot(layout, root)
    if layout.style != "cache":
        return None
    dataset = _dataset_folder(Path(root))
    config = Path(root).parent.parent.name
    paths = [os.path.abspath(part.path) for part in layout.files(layout.choose(split))]
    has_hashed_config = re.search(r"-[0-9a-f]{16}$|=", config)
    if dataset and paths[0].endswith(".arrow") and not BUILDERS.fullmatch(dataset.name) and not has_hashed_config:
        name = dataset.name.replace("___", "/")
        code = f"datasets.load_dataset({name!r}, {config!r}, cache_dir={str(dataset.parent)!r})"
        return LoadCall(code, asks_hub=True)
    return LoadCall(_call_for_files(paths))


def _call_for_snapshot(layout: Layout, root: str) -> LoadCall | None:
    """A repository may hold what `save_to_disk` wrote, which `load_dataset` refuses or takes for JSON data."""
    folders = {Path(os.path.abspath(file.path)).parent for name in layout.by_split for file in layout.files(name)}
    is_saved = folders and all((folder / STATE).exists() for folder in folders)
    if not is_saved or (layout.config and not os.path.exists(os.path.join(root, STATE))):
        arguments = {"path": root, "name": layout.config, "data_dir": layout.data_dir}
        given = ", ".join(f"{name}={value!r}" for name, value in arguments.items() if value)
        return LoadCall(f"datasets.load_dataset({given})")
    tops = {str(folder.parent if folder.with_name(DICT).exists() else folder) for folder in folders}
    return LoadCall(f"datasets.load_from_disk({tops.pop()!r})") if len(tops) == 1 else None


def _call_for_files(paths: list[str]) -> str:
    """For a cache that no name loads."""
    if paths[0].endswith(".parquet"):
        return f"datasets.load_dataset('parquet', data_files={paths!r}, split='train')"
    if len(paths) == 1:
        return f"datasets.Dataset.from_file({paths[0]!r})"
    before, _, after = paths[0].rpartition("-00000-of-")
    each = f"{before + '-'!r} + f'{{index:05}}' + {'-of-' + after!r}"
    return f"datasets.concatenate_datasets([datasets.Dataset.from_file({each}) for index in range({len(paths)})])"
