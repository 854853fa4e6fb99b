"""Whether the splits have the same classes, under the same ids."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dsexplore.base import codes
from dsexplore.base.labels import IGNORED_LABEL
from dsexplore.base.units import counted, listed
from dsexplore.data.formats.arrow_values import with_feature
from dsexplore.data.formats.folder import FolderReader
from dsexplore.integrity.rows.check import Scanned
from dsexplore.integrity.rows.copies import training_first
from dsexplore.integrity.rows.counts import MOST_CLASSES
from dsexplore.report.findings import Finding

UNLABELLED = (-1, IGNORED_LABEL, "-1")  # what a split has whose labels are withheld
ROWS_A_CLASS = 2  # with fewer in training, the labels are values or answers, and no classes
NAME_CHARACTERS = 40
Label = str | int


class _Classes(NamedTuple):
    """Of one split."""

    split: str | None
    digests: dict[Label, int]  # of those that its rows have
    names: tuple[str, ...]  # that its `ClassLabel` declares
    are_folders: bool

    def called(self, labels: list[Label]) -> str:
        names = (self.names[each] if each in range(len(self.names)) else str(each) for each in labels)  # type: ignore[index]
        kind = "the class" if len(labels) == 1 else "the classes"
        return f"{kind} {listed(repr(name[:NAME_CHARACTERS]) for name in names)}"


def class_findings(scanned: Scanned) -> Iterator[Finding]:
    """Each split is held against the training split. Rows that were not read could have any class."""
    training, *others = (_classes(scanned, split) for split in training_first(scanned))
    if not training.digests or scanned.failure or scanned.has_damaged:
        return
    for other in others:
        if training.names and other.names and training.names != other.names:
            yield _other_ids(training, other)
        elif other.digests:
            yield from _other_classes(scanned, training, other)


def _classes(scanned: Scanned, split: str | None) -> _Classes:
    row_counts = scanned.split_counts[split]
    contents = row_counts.contents
    digests = {label: digest for digest, label in contents.classes.items() if label not in UNLABELLED}
    if not contents.classes or len(digests) >= MOST_CLASSES or row_counts.stops:
        return _Classes(split, {}, (), are_folders=False)
    shard = scanned.wholes[split][0].shard
    if isinstance(shard.reader, FolderReader) and shard.reader.classes:  # also those of files that do not decode
        return _Classes(split, dict.fromkeys(shard.reader.classes, 0) | digests, (), are_folders=True)
    labels = contents.in_order().labels
    known = np.array([0, *contents.classes], np.uint64)
    if not np.isin(labels, known).all():  # some are fractions, or lists
        digests = {}
    features = scanned.layout.features(split)
    columns = [] if shard.reader.runs_user_code else shard.columns()
    declared = [with_feature(each, features.get(each.name)) for each in columns if each.key == contents.label_column]
    return _Classes(split, digests, declared[0].class_names if declared else (), are_folders=False)


def _other_ids(training: _Classes, other: _Classes) -> Finding:
    ids = range(max(len(training.names), len(other.names)))
    first = next(at for at in ids if training.names[at : at + 1] != other.names[at : at + 1])
    meanings = [repr(each.names[first]) if first < len(each.names) else "no class" for each in (training, other)]
    message = f"The id {first} is {meanings[0]} in {training.split}, but {meanings[1]} in {other.split}."
    fix = f"Number the classes of {other.split} as those of {training.split}, by their names."
    return Finding.of(codes.CLASS_MISMATCH, message, fix, split=other.split)


def _other_classes(scanned: Scanned, training: _Classes, other: _Classes) -> Iterator[Finding]:
    if not training.are_folders and scanned.split_counts[training.split].rows < ROWS_A_CLASS * len(training.digests):
        return
    shift = _shift(training, other)
    if untrained := sorted(other.digests.keys() - training.digests.keys(), key=str):
        fix = f"Add rows to {training.split}, or remove these. If a class is only spelled in another way, rename it."
        yield _finding(
            scanned, other, untrained, f"{training.split} has none, so the model never learns to give", shift, fix
        )
    can_have_all = other.are_folders or scanned.split_counts[other.split].rows >= len(training.digests)
    untested = sorted(training.digests.keys() - other.digests.keys(), key=str)
    if untested and can_have_all:
        fix = f"Add rows to {other.split}, as by a split that is stratified by the label."
        yield _finding(scanned, training, untested, f"{other.split} has none, so it never tests", shift, fix)


def _shift(training: _Classes, other: _Classes) -> str:
    """Of the first class whose id differs, where each split numbers its own sorted names."""
    own = sorted(label for label in training.digests if isinstance(label, str))
    theirs = {label: at for at, label in enumerate(sorted(each for each in other.digests if isinstance(each, str)))}
    moved = next(((at, label) for at, label in enumerate(own) if theirs.get(label, at) != at), None)
    if moved is None:
        return ""
    at, label = moved
    who = "torchvision's ImageFolder does" if other.are_folders else "class_encode_column does"
    return (
        f" Where each split numbers its own classes, as {who}, "
        f"{label[:NAME_CHARACTERS]!r} is {at} in {training.split} but {theirs[label]} in {other.split}."
    )


def _finding(scanned: Scanned, owner: _Classes, labels: list[Label], outcome: str, shift: str, fix: str) -> Finding:
    digests = scanned.split_counts[owner.split].contents.in_order()
    wanted = np.array([owner.digests[label] for label in labels], np.uint64)
    rows = tuple(digests.rows[np.isin(digests.labels, wanted[wanted != 0])].tolist())
    message = (
        f"{owner.split} has {counted(len(rows), 'row')} of {owner.called(labels)}. "
        f"{outcome} {'that class' if len(labels) == 1 else 'those classes'}.{shift}"
    )
    if shift:
        fix += " Give all splits one list of classes."
    return Finding.of(codes.CLASS_MISMATCH, message, fix, split=owner.split, row=rows[0] if rows else None, rows=rows)
