"""The private names of `datasets` that the tuners of builds rest on. Its wrappers last as long as the process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING
from unittest import mock

from dsexplore.base.optional import private
from dsexplore.measure.patches import Patches, Wrapper

if TYPE_CHECKING:
    from datasets import DatasetBuilder, Features
    from datasets.arrow_writer import ArrowWriter

RowGenerator = Callable[..., Iterator[object]]


def _wrap(owner: type, name: str, wrapper: Wrapper) -> None:
    private(owner, name)
    Patches().wrap(owner, name, wrapper)


def wrap_cache_file(wrapper: Wrapper) -> None:
    """`method(dataset, fingerprint)` names the file for the result of a map."""
    from datasets import Dataset

    _wrap(Dataset, "_get_cache_file_path", wrapper)


def wrap_cache_folder(wrapper: Wrapper) -> None:
    """`method(builder)` names the folder for a build."""
    from datasets import DatasetBuilder

    _wrap(DatasetBuilder, "_build_cache_dir", wrapper)


def wrap_whole_build(wrapper: Wrapper) -> None:
    """`method(builder, ...)` builds all the splits."""
    from datasets import GeneratorBasedBuilder

    _wrap(GeneratorBasedBuilder, "_download_and_prepare", wrapper)


def wrap_split_build(wrapper: Wrapper) -> None:
    """`method(builder, split_generator, ...)` builds one split."""
    from datasets import GeneratorBasedBuilder

    _wrap(GeneratorBasedBuilder, "_prepare_split", wrapper)


def wrap_table_sink(wrapper: Wrapper) -> None:
    """`method(writer, table, ...)` puts converted rows into the file."""
    from datasets.arrow_writer import ArrowWriter

    _wrap(ArrowWriter, "_write_table" if hasattr(ArrowWriter, "_write_table") else "write_table", wrapper)


def writer_path(writer: "ArrowWriter") -> str | None:
    return private(writer, "_path")


def writer_features(writer: "ArrowWriter") -> "Features | None":
    """None until they are declared or inferred."""
    return private(writer, "_features")


def output_folder(builder: "DatasetBuilder") -> str:
    return private(builder, "_output_dir")


def cache_folder(builder: "DatasetBuilder") -> str:
    return private(builder, "_cache_dir_root")


def downloads_folder(builder: "DatasetBuilder") -> str:
    return private(builder, "_cache_downloaded_dir")


def set_folders(builder: "DatasetBuilder", cache: str, downloads: str) -> None:
    builder._cache_dir_root = cache
    builder._cache_downloaded_dir = downloads


def batch_size_of(builder: "DatasetBuilder") -> int | None:
    """The one that was passed to it, or else that of its class."""
    return private(builder, "_writer_batch_size")


def row_generator(builder: "DatasetBuilder | type") -> RowGenerator:
    return private(builder, "_generate_examples")


def set_row_generator(builder: "DatasetBuilder", generator: RowGenerator) -> None:
    builder._generate_examples = generator


@contextmanager
def no_lock_beside_the_source() -> Iterator[None]:
    """Making a builder from `project/src/job.py` leaves a file `project.lock` in datasets 3. Within, it does not."""
    from datasets import streaming

    with mock.patch.object(streaming, "lock_importable_file", nullcontext, create=True):
        yield
