"""A Hub dataset by its name: in the local caches if it is there, and else behind fsspec's `hf://`."""

import os
import re

from dsexplore.base.errors import DsexploreError
from dsexplore.data import huggingface
from dsexplore.data.formats import kind_by_name
from dsexplore.data.formats.folder import medium
from dsexplore.data.layout import Layout
from dsexplore.data.selection import NoDataError

NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
REPOSITORY = re.compile(r"hf://datasets/[^/*{]+/[^/*{]+/?")


def is_name(text: str) -> bool:
    """A mistyped path is no name: its first folder exists, or it ends as a data file does."""
    return bool(NAME.fullmatch(text)) and not (
        os.path.lexists(text.split("/")[0]) or kind_by_name(text) or medium(text)
    )


def is_offline() -> bool:
    """Whether the user has told the Hugging Face libraries to stay off the network."""
    values = (os.environ.get(name, "").upper() for name in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE"))
    return any(value in ("1", "ON", "YES", "TRUE") for value in values)


def _folder(variable: str, default: str) -> str:
    return os.path.expandvars(os.path.expanduser(os.environ.get(variable) or default))


def caches() -> tuple[str, str]:
    """Where `datasets` keeps what it has built, and `huggingface_hub` what it has downloaded."""
    home = _folder("HF_HOME", os.path.join(_folder("XDG_CACHE_HOME", "~/.cache"), "huggingface"))
    downloads = _folder("HF_HUB_CACHE", _folder("HUGGINGFACE_HUB_CACHE", os.path.join(home, "hub")))
    return _folder("HF_DATASETS_CACHE", os.path.join(home, "datasets")), downloads


def _plain(name: str) -> str:
    """`datasets` turns CamelCase into snake_case."""
    return name.replace("___", "/").replace("--", "/").replace("_", "").lower()


def cached(name: str, config: str | None) -> Layout | None:
    """The dataset as `load_dataset` built it, or else as it was downloaded."""
    refusal = None
    for cache, prefix in zip(caches(), ("", "datasets/"), strict=True):
        entries = sorted(os.listdir(cache)) if os.path.isdir(cache) else []
        for entry in (entry for entry in entries if _plain(entry) == _plain(prefix + name)):
            try:
                if layout := huggingface.layout_of(os.path.join(cache, entry), config):
                    return layout
            except NoDataError:  # `load_dataset` downloads a README even where it streams
                continue
            except DsexploreError as error:
                refusal = refusal or error
    if refusal and (config is None or is_offline()):  # a config that is not here may be on the Hub
        raise refusal
    return None
