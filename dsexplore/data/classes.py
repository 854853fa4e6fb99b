"""The classes of a folder of media, and where `datasets` and torchvision disagree about them."""

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

from dsexplore.data.splits import split_word
from dsexplore.media.arrays import Array

BySplit = Mapping[str | None, Sequence[str]]  # the folders that hold a split's files
Labels = dict[str | None, dict[str, str]]  # by split and folder
Paths = dict[str | None, dict[str, list[str]]]  # by split and folder, the names in its path that may be a class


def labels_of(folders: BySplit, aliases: Collection[str] = ()) -> Labels:
    """A class is the first folder in which a split's paths differ, that of the split aside.

    That is what torchvision gives for the folder above it. `aliases` do not count as a difference.
    """
    paths = _class_paths(folders)
    depth = _class_depth(paths, aliases)
    labels = {
        split: {folder: parts[depth] for folder, parts in own.items() if len(parts) > depth}
        for split, own in paths.items()
    }
    if len({label for own in labels.values() for label in own.values()}) < 2:
        return {split: {} for split in folders}
    return labels


def _class_paths(folders: BySplit) -> Paths:
    paths = {split: _without_split(own) for split, own in folders.items()}
    is_flat = not any("/" in folder for own in folders.values() for folder in own)
    if is_flat and any(len(own) > 1 for own in paths.values()):  # `train/` and `bullet_train/` are classes as well
        return {split: {folder: [folder] for folder in own} for split, own in paths.items()}
    return paths


def _class_depth(paths: Paths, aliases: Collection[str]) -> int:
    without_aliases = [[parts for folder, parts in own.items() if folder not in aliases] for own in paths.values()]
    with_aliases = [list(own.values()) for own in paths.values()]
    depths = _differences(without_aliases) or _differences(with_aliases)
    if not depths:  # no split has two classes, but the splits may have one each
        depths = _differences([[parts for own in with_aliases for parts in own]])
    return min(depths, default=0)


def _without_split(folders: Sequence[str]) -> dict[str, list[str]]:
    """The names in each path, without the first level on which all of them name a split, and any that repeats it."""
    paths = {folder: folder.split("/") for folder in folders if folder}
    levels = [set(names) for names in zip(*paths.values(), strict=False)]
    worded = [depth for depth, names in enumerate(levels) if all(split_word(name.lower()) for name in names)]
    dropped = {*worded[:1], *(depth for depth in worded if len(levels[depth]) == 1 and depth + 1 < len(levels))}
    return {folder: [name for at, name in enumerate(parts) if at not in dropped] for folder, parts in paths.items()}


def _differences(splits: list[list[list[str]]]) -> list[int]:
    """For each split whose paths part ways, the level on which they do."""
    depths = []
    for paths in splits:
        for depth in range(max(map(len, paths), default=0)):
            if len({parts[depth] for parts in paths if len(parts) > depth}) > 1:
                depths.append(depth)
                break
    return depths


def other_labels(folders: BySplit, labels: Labels) -> str | None:
    """`datasets` takes the folder that holds a file for its class, and only if all files lie equally deep."""
    if not any(labels.values()):
        return None
    everywhere = [(split, folder) for split, own in folders.items() for folder in own]
    depths = {len(folder.split("/")) if folder else 0 for _, folder in everywhere}
    parents = {folder.rpartition("/")[2] for _, folder in everywhere}
    if len(depths) > 1 or len(parents) == 1:
        return "The labels are those of torchvision. `datasets` gives none, as files lie at other depths."
    for split, folder in everywhere:
        ours = labels[split].get(folder)
        theirs = folder.rpartition("/")[2]
        if ours != theirs:
            return f"The files in {folder} have the label {ours}, as in torchvision. `datasets` labels them {theirs}."
    return None


def other_order(files: Mapping[str, Array], labels: Mapping[str, str]) -> str | None:
    """torchvision goes class by class and folder by folder. `files` has the sorted paths of each folder of a split."""
    theirs = sorted(labels, key=lambda folder: (labels[folder], folder))
    for first, second in pairwise(theirs):
        if files[first][-1] > files[second][0]:
            return f"The rows have the order of `datasets`. torchvision has all of {first} before {second}."
    return None
