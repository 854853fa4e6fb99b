"""The widget for each kind of target of `dx.explore`. Each refuses the options that belong to another."""

from typing import Any

from dsexplore.base.errors import OptionError
from dsexplore.data import opening
from dsexplore.loader.frameworks import Loaders
from dsexplore.media.tokens import Tokenizer
from dsexplore.report.results import Result
from dsexplore.widgets import tokens
from dsexplore.widgets.batches import Batches
from dsexplore.widgets.browser import Browser
from dsexplore.widgets.panel import Panel


def explore_source(
    source: object, page_size: int, sample_rate: int | None, tokenizer: Tokenizer, open_options: dict[str, Any]
) -> Browser:
    _refuse_sample_rate(sample_rate)
    return Browser(opening.open(source, **open_options), page_size, tokens.checked(tokenizer))


def explore_loader(
    loader: object, page_size: int, sample_rate: int | None, tokenizer: Tokenizer, open_options: dict[str, Any]
) -> Batches:
    found = Loaders(loader, open_options.pop("batch_size", None)).one()
    _refuse_open_options(open_options)
    note = " ".join(f"{note.message} {note.fix}" for note in found.notes)
    return Batches(found.loader, page_size, sample_rate, note, tokens.checked(tokenizer))


def explore_result(
    result: Result, _page_size: int, sample_rate: int | None, tokenizer: Tokenizer, open_options: dict[str, Any]
) -> Panel:
    _refuse_open_options(open_options)
    _refuse_sample_rate(sample_rate)
    if tokenizer is not None:
        raise OptionError("tokenizer applies to a source or a loader, not to a result. Leave it out.")
    return Panel(result)


def _refuse_open_options(options: dict[str, Any]) -> None:
    if options:
        raise OptionError(f"{', '.join(options)} applies to a source, not to a result or a loader. Leave it out.")


def _refuse_sample_rate(sample_rate: int | None) -> None:
    if sample_rate is not None:
        raise OptionError("sample_rate applies to a loader. Leave it out, or pass it to dx.play.")
