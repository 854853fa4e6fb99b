"""Rows that are copies of others: in their own split, under the same label or another, and in another split."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dsexplore.base import codes
from dsexplore.base.codes import Code
from dsexplore.data.formats.batch import Numbers
from dsexplore.integrity.rows import hashing
from dsexplore.integrity.rows.check import Scanned
from dsexplore.integrity.rows.counts import Contents
from dsexplore.integrity.rows.hashing import Hashes
from dsexplore.media import likeness

# Rows that weigh little can be equal by chance. The lightest are not compared within a split, and light ones not at all
# where each content comes several times on average.
LIGHTEST = 6
LIGHT = 32
CHANCE_COPIES = 3
# How a row is like its twin.
EQUAL, OTHER_LABEL, LOOSELY, BY_LOOKS = range(4)


class Copies(NamedTuple):
    """Rising rows of a split, each with its twin and how it is like that."""

    code: Code
    split: str | None
    twin_split: str | None
    rows: Numbers
    twins: Numbers
    likenesses: Numbers


def training_first(scanned: Scanned) -> list[str | None]:
    return sorted(scanned.split_counts, key=lambda name: name != "train")


def find_copies(scanned: Scanned) -> list[Copies]:
    """A row is sought in the splits before its own."""
    order = training_first(scanned)
    found: list[Copies] = []
    for at, split in enumerate(order):
        own = scanned.split_counts[split].contents
        found += _within(own, split)
        for other in order[:at]:
            found.append(Copies(codes.SPLIT_OVERLAP, split, other, *_across(own, scanned.split_counts[other].contents)))
    found = [_of_sound_rows(each, scanned) for each in found]
    return [each for each in found if len(each.rows)]


def _of_sound_rows(copies: Copies, scanned: Scanned) -> Copies:
    """A row with an error is to go anyway, and may have lost what set it apart."""
    is_bad = np.isin(copies.rows, list(scanned.errors[copies.split]))
    is_bad |= np.isin(copies.twins, list(scanned.errors[copies.twin_split]))
    return copies._replace(
        rows=copies.rows[~is_bad], twins=copies.twins[~is_bad], likenesses=copies.likenesses[~is_bad]
    )


def _is_chance(contents: Contents, rows: int, distinct: int) -> bool:
    return contents.weight < LIGHT * rows and rows > CHANCE_COPIES * distinct


def _within(contents: Contents, split: str | None) -> Iterator[Copies]:
    digests = contents.in_order()
    rising = np.sort(digests.contents)
    rising = rising[np.searchsorted(rising, 0, side="right") :]
    again = rising[1:][rising[1:] == rising[:-1]]
    count = len(rising)
    if not len(again) or contents.weight < LIGHTEST * count or _is_chance(contents, count, count - len(again)):
        return
    places = np.flatnonzero(_places_in(again, digests.contents) >= 0)
    rows = digests.rows[places]
    own = digests.contents[places]
    labels = digests.labels[places]
    labelled = np.flatnonzero(labels)
    leads = np.append(labelled, -1)[_twins(own[labelled], own)]  # the first equal row that has a label
    has_lead = leads >= 0
    labels = np.where((labels == 0) & has_lead, labels[leads], labels)  # a missing label is no other label
    same = _firsts(hashing.mixed(labels) + own)
    later = np.flatnonzero(same != np.arange(len(rows)))
    yield Copies(codes.DUPLICATE_ROWS, split, split, rows[later], rows[same[later]], np.full(len(later), EQUAL))
    later = np.flatnonzero(has_lead & (labels != labels[leads]))
    yield Copies(codes.LABEL_CONFLICT, split, split, rows[later], rows[leads[later]], np.full(len(later), OTHER_LABEL))


def _firsts(hashes: Hashes) -> Numbers:
    """For each, the place of the first that equals it."""
    _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
    return firsts[groups]


def _places_in(rising: Hashes, sought: Hashes) -> Numbers:
    """−1 for what is not there, and for rows with no content."""
    if not len(rising):
        return np.full(len(sought), -1)
    places = np.minimum(np.searchsorted(rising, sought), len(rising) - 1)
    return np.where((rising[places] == sought) & (sought != 0), places, -1)


def _twins(known: Hashes, sought: Hashes) -> Numbers:
    """For each that is sought, the place of the first known one that equals it, or −1."""
    distinct, firsts = np.unique(known, return_index=True)
    return np.append(firsts, -1)[_places_in(distinct, sought)]


def _across(own: Contents, other: Contents) -> tuple[Numbers, Numbers, Numbers]:
    """Rows, twins and likenesses. Each row has its closest twin."""
    mine = own.in_order()
    theirs = other.in_order()
    found = []
    if not _is_chance(other, len(theirs.rows), len(np.unique(theirs.loose))):
        for how, sought, known in ((EQUAL, mine.contents, theirs.contents), (LOOSELY, mine.loose, theirs.loose)):
            twins = _twins(known, sought)
            places = np.flatnonzero(twins >= 0)
            labels = np.stack([mine.labels[places], theirs.labels[twins[places]]])
            has_other_label = (labels[0] != labels[1]) & labels.all(axis=0) & (how == EQUAL)
            found.append((mine.rows[places], theirs.rows[twins[places]], np.where(has_other_label, OTHER_LABEL, how)))
    alike = likeness.find_copies(_sketches(own), _sketches(other))
    rows = np.array(own.sketched, np.int64)[alike.own]
    found.append((rows, np.array(other.sketched, np.int64)[alike.originals], np.full(len(rows), BY_LOOKS)))
    rows, twins, likenesses = map(np.concatenate, zip(*found, strict=True))
    _, closest = np.unique(rows, return_index=True)
    return rows[closest], twins[closest], likenesses[closest]


def _sketches(contents: Contents) -> likeness.Sketches:
    return np.frombuffer(contents.sketches, np.uint8).reshape(-1, likeness.SIDE**2)
