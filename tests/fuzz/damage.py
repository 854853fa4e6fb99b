"""Seeded damage to bytes."""

import random
import sys

EDGES = [0, 1, 0x7F, 0x80, 0xFF]


def damaged(content, chance):
    """The bytes cut, zeroed, flipped or given an extreme number. Headers and footers are hit most."""
    data = bytearray(content)
    kind = chance.choice(["cut", "zero", "tail", "flip", "flip", "flip", "number", "number"])

    def place():
        near = int(len(data) * chance.random() ** chance.choice([1, 1, 3]))
        return near if chance.random() < 0.7 else len(data) - 1 - near

    at = place()
    if kind == "cut":
        del data[at:]
    elif kind in ("zero", "tail"):
        end = len(data) if kind == "tail" else min(len(data), at + 2 ** chance.randrange(10))
        data[at:end] = bytes(end - at)
    elif kind == "flip":
        for at in (place() for _ in range(chance.choice([1, 1, 2, 8]))):
            data[at] ^= chance.choice([1 << chance.randrange(8), 0xFF])
    else:
        at &= ~3
        width = chance.choice([2, 4, 8])
        data[at : at + width] = bytes([0xFF] * (width - 1) + [chance.choice(EDGES)])[: len(data) - at]
    return bytes(data)


def case(name, content, seed):
    """The damage that a seed does to the sample of this name."""
    changed = damaged(content, random.Random(f"{name} {seed}"))
    return with_tar_checksums(changed) if name.endswith(".tar") and seed % 2 else changed


def arguments(cases, names):
    """The seeds and the samples from a command line of [CASES [FIRST_SEED [NAME…]]], with these by default."""
    given = sys.argv[1:]
    if given:
        cases = int(given[0])
    first = int(given[1]) if len(given) > 1 else 0
    return range(first, first + cases), given[2:] or list(names)


def with_tar_checksums(content):
    """Each header with its checksum put right, so that damage gets past that guard."""
    data = bytearray(content)
    for at in range(0, len(data) - 511, 512):
        if data[at + 257 : at + 262] == b"ustar":
            data[at + 148 : at + 156] = b"%06o\0 " % (sum(data[at : at + 148] + data[at + 156 : at + 512]) + 256)
    return bytes(data)
