"""How the lines of a CSV file are split, told from the first of them."""

import csv
import re
from contextlib import suppress
from itertools import islice
from typing import Literal, NamedTuple, TypedDict

from dsexplore.base.errors import DamagedFileError
from dsexplore.data.formats.base import ReadOptions
from dsexplore.data.formats.text import Mark, Text

DELIMITERS = "\t;|,"  # a comma last, as it is the likeliest to stand inside values
SNIFFED_LINES = 20
SNIFFED_CHARACTERS = 4096  # the sniffer's time grows faster than its sample
STATED = re.compile(r'"?sep=(.)"?[\r\n]*')  # a first line that names the delimiter, as Excel reads it


class ParserSettings(TypedDict):
    """The arguments of `csv.reader`."""

    delimiter: str
    skipinitialspace: bool
    quoting: Literal[0, 1, 2, 3]
    strict: bool


class Dialect(NamedTuple):
    start: Mark  # of the table, which a title may stand above
    settings: ParserSettings


def sniffed(lines: list[str], delimiters: str) -> str | None:
    """The one of `delimiters` that splits these lines alike."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(DELIMITERS)
    with suppress(csv.Error):
        sample = "\n".join(line.rstrip("\r\n") for line in lines)[:SNIFFED_CHARACTERS]
        return sniffer.sniff(sample, delimiters).delimiter
    return None


def dialect_of(text: Text, options: ReadOptions) -> Dialect:
    """`text` is at the file's start."""
    list(islice(text, options.skip_rows))
    start = text.mark(0)
    text.fault = None
    filled = (line for line in text if line.strip())
    lines = list(islice(filled, 1))
    if text.fault:
        raise text.fault
    delimiter = options.delimiter
    if lines and (stated := STATED.fullmatch(lines[0])):
        start = text.mark(0)
        delimiter = delimiter or stated[1]
        lines = []
    with suppress(DamagedFileError):  # damage is reported when the rows reach it
        lines += islice(filled, SNIFFED_LINES)
    first = re.sub(r'"[^"]*"', '""', lines[0]) if lines else ""
    delimiter = delimiter or _likeliest_delimiter(first, lines)
    settings = ParserSettings(
        delimiter=delimiter,
        skipinitialspace=first.count(delimiter) == first.count(f"{delimiter} ") > 0,
        quoting=csv.QUOTE_NONE if options.quoted is False else csv.QUOTE_MINIMAL,
        strict=True,
    )
    return Dialect(start, settings)


def _likeliest_delimiter(first: str, lines: list[str]) -> str:
    """`first` is the first of the lines, without what it has in quotation marks."""
    if present := "".join(mark for mark in DELIMITERS if mark in first):
        return sniffed(lines, present) or max(present, key=first.count)
    # A first line with no delimiter is a title, or the name of the only column.
    usual = (mark for mark in DELIMITERS if 2 * sum(mark in line for line in lines) >= len(lines) > 1)
    return next(usual, ",")
