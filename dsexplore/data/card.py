"""The `configs:` of a dataset card, which is the YAML at the top of a README."""

import glob
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError, OptionError, one_line
from dsexplore.base.spelling import option
from dsexplore.base.units import MIB, listed
from dsexplore.data import splits
from dsexplore.data.splits import Division
from dsexplore.storage.files import File

README = "README.md"
CARD_BYTES = 16 * MIB  # cards of thousands of configs have a few
FRONT_MATTER = re.compile(r"\s*---\n(.*?)\n---[ \t]*(\n|$)", re.DOTALL)


@dataclass(frozen=True)
class Config:
    """The files of one dataset: those below `folder`, and with `patterns` only those that a split's patterns match."""

    name: str | None = None
    folder: str = ""  # with its slash at the end
    patterns: dict[str, list[str]] | None = None  # which start at the root, and not at `folder`
    is_default: bool = False

    @cached_property
    def _matchers(self) -> dict[str, list[re.Pattern[str]]]:
        return {split: [_matcher(pattern) for pattern in own] for split, own in (self.patterns or {}).items()}

    @property
    def named_paths(self) -> list[str]:
        """The files that it names without a wildcard, which have to exist."""
        return [path for own in (self.patterns or {}).values() for path in own if not glob.has_magic(path)]

    @property
    def takes_all(self) -> bool:
        return self.patterns is None and not self.folder

    def below(self, folder: str) -> str:
        """A folder's path from where the config starts."""
        return f"{folder}/".removeprefix(self.folder)

    def takes(self, path: str) -> bool:
        if self.patterns is None:
            return path.startswith(self.folder)
        return any(matcher.match(path) for own in self._matchers.values() for matcher in own)

    def divide(self, paths: Sequence[str], has_classes: bool = False) -> Division:
        """The splits of sorted paths that it takes."""
        if self.patterns is not None:
            return self._as_stated(paths)
        if not self.folder:
            return splits.divide(paths, has_classes)
        inner = splits.divide([path.removeprefix(self.folder) for path in paths], has_classes)
        groups = {
            split: [[self.folder + path for path in group] for group in own] for split, own in inner.groups.items()
        }
        return Division(groups, [self.folder + path for path in inner.left_out], inner.doubts)

    def _as_stated(self, paths: Sequence[str]) -> Division:
        groups: splits.Groups = {
            split: [list(filter(matcher.match, paths)) for matcher in own] for split, own in self._matchers.items()
        }
        division = splits.of_groups(groups, paths)
        for split, own in groups.items():
            if sum(map(len, own)) > len(division.paths(split)):
                problem = f"the patterns of {split} overlap. `datasets` gives such a file twice; here it comes once."
                division.doubts.append(splits.Doubt(problem, "Let one pattern match each file."))
        return division


def _matcher(pattern: str) -> re.Pattern[str]:
    """As in `datasets`, a wildcard does not reach into a folder such as `__pycache__`."""
    from fsspec.utils import glob_translate

    special = "" if "__" in pattern else "(?!(.*/)?__.*/)"
    return re.compile(special + glob_translate(pattern))


def read_configs(readme: File) -> list[Config]:
    """Raises `DamagedFileError` for a card that has configs which cannot be used."""
    with readme.open() as stream:
        text = stream.read(CARD_BYTES).decode("utf-8-sig", "replace").replace("\r\n", "\n")
    front = FRONT_MATTER.match(text)
    if not front or "configs" not in front[1]:
        return []
    import yaml

    try:
        card = yaml.safe_load(front[1])
        entries = card.get("configs") if isinstance(card, dict) else None
        configs = [_config(entry) for entry in _as_list(entries or [])]
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        problem = f"has configs that cannot be used ({one_line(error)}), so splits are told from names"
        raise DamagedFileError(readme.path, problem, "Mend the YAML at its top.", codes.BAD_METADATA) from None
    return configs


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _config(entry: object) -> Config:
    if not isinstance(entry, dict) or not isinstance(entry.get("config_name"), str | int | float):
        raise ValueError("each needs a config_name")
    name = str(entry["config_name"])
    is_default = name == "default" or bool(entry.get("default"))
    folder = f"{_inside('', entry.get('data_dir') or '.')}/".removeprefix("./")
    if entry.get("data_files") is None:
        return Config(name, folder, None, is_default)
    stated = _as_list(entry["data_files"])
    if not any(isinstance(each, dict) for each in stated):
        stated = [{"split": "train", "path": stated}]
    patterns = {}
    for each in stated:
        if not isinstance(each, dict) or "path" not in each or not isinstance(each.get("split"), str | int):
            raise ValueError(f"each entry in the data_files of {name} needs a split and a path")
        if str(each["split"]) in patterns:
            raise ValueError(f"{name} has the split {each['split']} twice")
        patterns[str(each["split"])] = [_inside(folder, path) for path in _as_list(each["path"])]
    return Config(name, folder, patterns, is_default)


def _inside(folder: str, path: object) -> str:
    if not isinstance(path, str):
        raise ValueError("a path has to be text")
    joined = posixpath.normpath(posixpath.join(folder, path))
    if joined.startswith("/") or "://" in path or "\0" in path or ".." in re.split(r"[/\\]", joined):
        raise ValueError(f"{path!r} is no path inside the dataset's folder")
    if any("**" in name and name != "**" for name in joined.split("/")):
        raise ValueError(f"in {path!r}, ** has to stand alone between slashes")
    return joined


def choose(configs: list[Config], wanted: str | None, source: str) -> Config:
    """The config that was asked for, or else the default."""
    if wanted is None:
        found = [config for config in configs if config.is_default or len(configs) == 1]
    else:
        found = [config for config in configs if config.name == wanted]
    if len(found) != 1:
        problem = f"holds {len(configs)} configs" if wanted is None else f"has no config {wanted!r}"
        names = listed((config.name or "" for config in configs), 12)
        raise OptionError(f"{source} {problem}. Pass {option('config')} one of: {names}.")
    return found[0]
