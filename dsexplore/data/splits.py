"""The split rules of `datasets`, for every kind of folder. Paths lie below the folder, and have forward slashes.

The first rule that matches anything decides, and what it does not match is in no split:

1. names such as `data/holdout-00000-of-00002.jsonl`,
2. a split's word in the name of a folder,
3. a split's word in the name of a file.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from dsexplore.base.units import listed
from dsexplore.data.partitions import is_partition

WORDS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "dev", "val"),
    "test": ("test", "testing", "eval", "evaluation"),
}
SEPARATOR = "[-._ 0-9]"
SHARDED = re.compile(r"data/(?P<split>[^/]*)-[0-9]{5}-of-[0-9]{5}[^/]*\.[^/]*")
SPLIT_NAME = re.compile(r"\w+(\.\w+)*")

SPLIT_OF_WORD = {word: split for split, words in WORDS.items() for word in words}
WORD = re.compile(rf"(?:^|(?<={SEPARATOR}))(?:{'|'.join(SPLIT_OF_WORD)})(?={SEPARATOR}|\Z)")
Groups = dict[str | None, list[list[str]]]
Deciding = Callable[[list[str]], list[str]]  # of the names of the folders above a file, those that may name its split


class Hit(NamedTuple):
    """A split, and which of its patterns has matched. `datasets` lists a split's files one pattern after another."""

    split: str
    pattern: tuple[int, ...] = ()


class Doubt(NamedTuple):
    """What the user should know of the splits, and what to do."""

    problem: str
    fix: str


@dataclass
class Division:
    """For each split, its paths in groups. The rows follow the groups, and within a group the order of paths."""

    groups: Groups
    left_out: list[str] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)

    def paths(self, split: str | None) -> list[str]:
        return [path for group in self.groups[split] for path in group]


def split_word(name: str) -> str | None:
    """The split that the first split's word in a name stands for."""
    match = WORD.search(name)
    return SPLIT_OF_WORD[match[0]] if match else None


def has_word(names: Iterable[str]) -> bool:
    """A quick test of many names, which may say yes where none names a split."""
    text = "/".join(names)
    return any(word in text for word in SPLIT_OF_WORD)


def _hits(name: str, is_file: bool) -> set[Hit]:
    hits: set[Hit] = set()
    for match in WORD.finditer(name):
        split = SPLIT_OF_WORD[match[0]]
        has_more = match.end() < len(name)
        if has_more or not is_file:
            hits.add(Hit(split, (WORDS[split].index(match[0]), match.start() > 0, has_more)))
    return hits


def _grouped(paths: Sequence[str], hits_of: Callable[[str], set[Hit]]) -> Groups:
    found = defaultdict(list)
    for path in paths:
        for hit in hits_of(path):
            found[hit].append(path)
    names = {hit.split for hit in found}
    in_order = [split for split in WORDS if split in names] + sorted(names - WORDS.keys())
    return {split: [found[hit] for hit in sorted(found) if hit.split == split] for split in in_order}


def _by_shard_names(paths: Sequence[str]) -> Groups:
    def hits_of(path: str) -> set[Hit]:
        match = SHARDED.fullmatch(path)
        return {Hit(match["split"])} if match else set()

    groups = _grouped(paths, hits_of)
    return groups if all(SPLIT_NAME.fullmatch(split or "") for split in groups) else {}


def _by_folders(paths: Sequence[str], deciding: Deciding = list) -> Groups:
    @cache
    def hits_of(folder: str) -> set[Hit]:
        return {hit for name in deciding(folder.split("/")) for hit in _hits(name, is_file=False)}

    return _grouped(paths, lambda path: hits_of(folder_of(path)))


def _by_file_names(paths: Sequence[str]) -> Groups:
    return _grouped(paths, lambda path: _hits(path.rpartition("/")[2], is_file=True))


def folder_of(path: str) -> str:
    """The folder that holds a file, which is "" at the top."""
    return path.rpartition("/")[0]


def top_folder(path: str) -> str:
    """The first name in a path."""
    return path.partition("/")[0]


def _is_special(path: str) -> bool:
    return "/__" in f"/{folder_of(path)}"


def divide(paths: Sequence[str], has_classes: bool = False) -> Division:
    """The splits of sorted paths. With none, the one split is named None.

    It differs from `datasets`, and then says so, only where that gives a file twice, or takes a class (for torchvision)
    or a partition (for pyarrow) for a split.
    """
    usual = [path for path in paths if not _is_special(path)] or list(paths)
    theirs = _by_shard_names(usual)
    ours = theirs
    if not theirs:
        by_folders = _by_folders(usual)
        by_names = {} if by_folders else _by_file_names(usual)
        theirs = by_folders or by_names
        if has_classes:
            ours = _among_classes(usual, by_names)
        else:
            ours = _by_folders(usual, _without_partitions) or by_names or _by_file_names(usual)
    division = of_groups(ours or {None: [usual]}, paths)
    if theirs and theirs != division.groups:
        division.doubts += _difference(theirs, division.groups)
    if not theirs:
        division.doubts += _capitals(usual)
    return division


def of_groups(groups: Groups, paths: Sequence[str]) -> Division:
    """The division of `paths` in which each split has the files of its groups, each of them once."""
    once: Groups = {}
    home: dict[str, str | None] = {}
    shared = []
    for split, own in groups.items():
        once[split] = []
        for group in own:
            fresh = [path for path in group if path not in home or home[path] != split]
            shared += [(path, home[path], split) for path in fresh if path in home]
            home.update(dict.fromkeys(fresh, split))
            if fresh:
                once[split].append(fresh)
    division = Division(once, [path for path in paths if path not in home])
    if shared:
        path, one, other = shared[0]
        problem = f"{path} is in both {one} and {other}, here as in `datasets`."
        division.doubts.append(Doubt(problem, "Give it a name or a pattern that fits one split."))
    return division


def _without_partitions(names: list[str]) -> list[str]:
    return [name for name in names if not is_partition(name)]


def _among_classes(paths: Sequence[str], by_names: Groups) -> Groups:
    """Only the outermost folder names a split, as `test/train/` holds pictures of trains for testing."""
    folders = list(dict.fromkeys(map(folder_of, paths)))
    if by_names:
        return by_names if _names_decide(by_names, paths, folders) else {}
    if _are_classes(folders):
        return {}
    above = _wrapping_depth(folders)
    return _by_folders(paths, lambda names: [name for name in names[above:] if split_word(name)][:1])


def _wrapping_depth(folders: Sequence[str]) -> int:
    """How many folders only wrap those of the splits, as `eval_set/` does around `train/` and `test/`."""
    parts = [folder.split("/") for folder in folders if folder]
    depth = 0
    while parts and all(len(names) > depth + 1 and names[depth] == parts[0][depth] for names in parts):
        depth += 1
    inside = {split_word(names[depth]) for names in parts}
    return depth if len(inside) > 1 and None not in inside else 0


def _are_classes(folders: Sequence[str]) -> bool:
    """Whether folders such as `bullet_train/` and `test_tube/` are classes among others, and no splits."""
    named = [folder for folder in folders if any(map(split_word, folder.split("/")))]
    others = {folder.rpartition("/")[2] for folder in set(folders) - {"", *named}}
    names = {folder.rpartition("/")[2] for folder in named}
    if not others or len(others) + len(names) < 3:
        return False
    if any(split_word(name) for folder in named for name in folder.split("/")[:-1]):
        return False
    rests = {name: re.sub(SEPARATOR, "", WORD.sub("", name)) for name in names}
    is_held_out = any(not rest and split_word(name) != "train" for name, rest in rests.items())
    has_twins = len(set(rests.values())) < len(rests)  # train_images and test_images
    return not is_held_out and not has_twins


def _names_decide(by_names: Groups, paths: Sequence[str], folders: Sequence[str]) -> bool:
    """Among classes, or beside metadata, one `my test 1.jpg` does not put all other pictures out."""
    named = {path for groups in by_names.values() for group in groups for path in group}
    metadata = {path for path in paths if path.rpartition("/")[2].lower().startswith("metadata.")}
    if named | metadata == set(paths) or (len(folders) == 1 and not metadata):
        return True
    return len(by_names) > 1 and set(map(folder_of, named)) >= set(folders) - {""}


def _places(groups: Groups) -> dict[str, list[str]]:
    places = defaultdict(list)
    for split, own in groups.items():
        for path in (path for group in own for path in group):
            places[path].append(split or "train")
    return places


def _difference(theirs: Groups, ours: Groups) -> list[Doubt]:
    """One of the files that `datasets` has elsewhere stands for all."""
    there = _places(theirs)
    here = _places(ours)
    odd = [path for path in here if there[path] != here[path]]
    if not odd:
        return []
    path = max(odd, key=lambda path: len(set(there[path]) - set(here[path])))
    splits = list(dict.fromkeys(there[path]))
    if not splits:
        verdict = f"leaves out {path}"
    elif splits == here[path]:
        verdict = f"gives {path} more than once"
    else:
        verdict = f"puts {path} into {listed(splits)}"
    own = "all files are rows of one dataset" if None in ours else f"it is once in {listed(here[path])}"
    problem = f"`datasets` {verdict}, as it takes every split's word in a name for a split. Here {own}."
    return [Doubt(problem, "Give `load_dataset` the files of each split as data_files=.")]


def _capitals(paths: Sequence[str]) -> list[Doubt]:
    """`Train/` and `Test/` are no splits for `datasets`, which their owner will hardly expect."""
    lower = [path.lower() for path in paths]
    if not has_word(lower):
        return []
    groups = _by_folders(lower, _without_partitions) or _by_file_names(lower)
    if len(groups) < 2:
        return []
    examples = listed(paths[lower.index(own[0][0])] for own in groups.values())
    problem = f"{examples} are in one split, here as in `datasets`, which knows the words of splits only in lower case."
    return [Doubt(problem, 'Rename them, or give each split its source: dx.open({"train": ..., "test": ...}).')]
