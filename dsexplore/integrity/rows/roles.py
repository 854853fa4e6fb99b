"""Which columns are a row's content, and which is its label."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from dsexplore.base.extensions import MEDIA
from dsexplore.base.labels import LABEL_NAMES
from dsexplore.data.formats.base import Column

# Each goes by a column's whole name, in lower case.
OTHER_LABEL = re.compile(r"(label|class)_?(text|name|id|idx|index)|\w+_label")
NUMBERING = re.compile(r"u?u?id|guid|idx|index|key|row(_?id)?|unnamed: 0|__\w+__")
MAIN = re.compile(
    r"text|content|body|review|comment|tweet|document|sentence\d?|premise|prompt|question|instruction"
    r"|messages|conversations?|image|img|audio"
)
# Beside a main column, these only say where a row came from or how good it is.
ABOUT = re.compile(
    r"\w+_(id|at|url|path)|(file_?)?(name|path)|file|url|source|split|score|weight|date|time(stamp)?|meta(data)?|json"
)
# Unless the row holds its media itself, these stand for them.
NAMES_MEDIA = re.compile(r"(image|img|photo|audio|wav|video|clip)_(id|url|path)")


class Roles(NamedTuple):
    """The keys of columns."""

    content: tuple[str, ...]
    label: str | None
    main: tuple[str, ...] = ()  # beside a text or media in one, single numbers are not what another split could leak


def roles_of(columns: Sequence[Column]) -> Roles:
    names = {column.key: column.key.lower() for column in columns}
    media = {column.key for column in columns if column.hint.rpartition(".")[2] in MEDIA}
    if list(names) == ["0", "1"] and "1" not in media:  # a pair, as torchvision gives it
        return Roles(("0",), "1")
    labels = _labels([column for column in columns if column.key not in media])
    aside = {*labels[:1], *(key for key in labels if OTHER_LABEL.fullmatch(names[key]))}
    rest = [key for key in names if key not in aside]
    content = [key for key in rest if not NUMBERING.fullmatch(names[key])]
    main = tuple(key for key in content if key in media or MAIN.fullmatch(names[key]))
    if main:
        content = [key for key in content if key in media or not _is_about(names[key], names.values(), bool(media))]
    return Roles(tuple(content or rest), labels[0] if labels else None, main)


def _is_about(name: str, names: Collection[str], has_media: bool) -> bool:
    if name == "source" and "target" in names:  # as in a translation
        return False
    return bool(ABOUT.fullmatch(name)) and (has_media or not NAMES_MEDIA.fullmatch(name))


def _labels(columns: list[Column]) -> list[str]:
    """The likeliest first."""
    keys = {column.key.lower(): column.key for column in columns}
    if "x" in keys and len(keys) > 2:  # then y is a coordinate
        keys.pop("y", None)
    others = [each.key for each in columns if each.type == "ClassLabel" or OTHER_LABEL.fullmatch(each.key.lower())]
    return [*(keys[name] for name in LABEL_NAMES if name in keys), *others]
