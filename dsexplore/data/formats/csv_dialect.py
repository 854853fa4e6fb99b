"""How the lines of a CSV file are split, told from the first of them."""

import csv
import re
from contextlib import suppress
from itertools import islice
from typing import Literal, NamedTuple, TypedDict

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError
from dsexplore.base.spelling import option
from dsexplore.data.formats.base import ReadOptions
from dsexplore.data.formats.text import Mark, Text

DELIMITERS = "\t;|,"  # a comma last, as it is the likeliest to stand inside values
SNIFFED_LINES = 20
QUOTED = re.compile(r'"[^"]*"')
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
    """The one of `delimiters` that splits these lines alike. The sniffer sees no other text, which misleads it."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(DELIMITERS)
    sample = "\n".join(re.sub(f"[^{delimiters}]+", "x", line) for line in lines)
    with suppress(csv.Error):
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
    lines = re.split(r"[\r\n]+", QUOTED.sub('""', "".join(lines)).rstrip("\r\n"))
    first = lines[0]
    delimiter = delimiter or _delimiter(lines, text.file.path)
    settings = ParserSettings(
        delimiter=delimiter,
        skipinitialspace=first.count(delimiter) == first.count(f"{delimiter} ") > 0,
        quoting=csv.QUOTE_NONE if options.quoted is False else csv.QUOTE_MINIMAL,
        strict=True,
    )
    return Dialect(start, settings)


def _delimiter(lines: list[str], path: str) -> str:
    """The lines are without what they have in quotation marks."""
    marks = "".join(mark for mark in DELIMITERS if mark in lines[0])
    if not marks:  # the first line is a title, or the name of the only column
        marks = "".join(mark for mark in DELIMITERS if 2 * sum(mark in line for line in lines) >= len(lines))
    if len(marks) < 2:
        return marks or ","
    without_titles = [line for line in lines if set(marks) & set(line)]
    if found := sniffed(without_titles, marks):
        return found
    problem = f"has {' and '.join(map(repr, marks))} in its first lines, and none of them splits those alike"
    fix = (
        f"Pass the {option('delimiter')} that separates the fields. "
        f"If a title stands above the header, pass its number of lines as {option('skip_rows')}."
    )
    raise DamagedFileError(path, problem, fix, codes.AMBIGUOUS)
