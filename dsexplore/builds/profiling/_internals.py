"""The private names of torch and `datasets` that the events of a block rest on."""

import sys
import traceback
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

from dsexplore.base.aliases import Sample
from dsexplore.base.optional import private

Writer: TypeAlias = Any  # an ArrowWriter of `datasets`
Builder: TypeAlias = Any  # a DatasetBuilder
FLUSHES = ("write_examples_on_file", "write_rows_on_file", "write_batch", "write_table")


class Written(NamedTuple):
    rows: int
    size_bytes: int


def batch_size(iterator: object) -> int:
    """1 where the loader makes no batches of its own."""
    return getattr(private(iterator, "_index_sampler"), "batch_size", 1)


def writer_class(arrow_writer: ModuleType) -> type:
    """With `write` and all of `FLUSHES`."""
    kind = private(arrow_writer, "ArrowWriter")
    for name in ("write", *FLUSHES):
        private(kind, name)
    return kind


def written(writer: Writer) -> Written:
    return Written(private(writer, "_num_examples"), private(writer, "_num_bytes"))


def waiting_examples(writer: Writer) -> list[Sample]:
    """The rows that it holds as Python objects."""
    return private(writer, "current_examples")


def waiting_tables(writer: Writer) -> list[Sample]:
    """The rows that it holds in Arrow already."""
    return private(writer, "current_rows")


def drop_waiting(writer: Writer) -> None:
    writer.current_examples = []
    writer.current_rows = []


def running_builder() -> Builder | None:
    """The one that has called this thread's writer."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "_prepare_split_single":
            return frame.f_locals["self"]
    return None


def generates_examples(builder: Builder) -> bool:
    return hasattr(builder, "_generate_examples")
