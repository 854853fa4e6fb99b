"""DuckDB, shut off from all but the arrays that it is handed: it opens no file or URL, and installs nothing."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import TypeAlias, TypeVar

import duckdb
import pyarrow as pa

from dsexplore.base.errors import DsexploreError, one_line
from dsexplore.base.unicode import writable
from dsexplore.base.units import MIB

Connection: TypeAlias = duckdb.DuckDBPyConnection
ResultT = TypeVar("ResultT")
INTERRUPT_SECONDS = 0.02  # it is repeated, as one between two queries is lost
MEMORY_BYTES = 512 * MIB  # beyond which sorting and counting go on in a temporary folder
SORTING_THREADS = 4  # each needs its own share of that memory
SHUT_OFF = """
set autoinstall_known_extensions = false;
set autoload_known_extensions = false;
set enable_external_access = false;  -- which also hides our variables from a query
set lock_configuration = true;
"""


def _connect(threads: int, folder: str) -> Connection:
    connection = duckdb.connect(config={"threads": threads, "memory_limit": f"{MEMORY_BYTES}B"})
    return connection.execute(f"set temp_directory = {text_in_sql(folder)}; {SHUT_OFF}")


@cache
def _shared(_process: int) -> Connection:
    """Starting one takes longer than a condition on a million rows. It has no threads, so a fork does it no harm."""
    return _connect(1, "")


def cursor() -> Connection:
    """For one thread's queries on single batches."""
    return _shared(os.getpid()).cursor()


@contextmanager
def database() -> Iterator[Connection]:
    """For tables of all rows. It is gone afterwards, with all that it wrote."""
    with (
        tempfile.TemporaryDirectory(prefix="dsexplore-") as folder,
        _connect(min(SORTING_THREADS, pa.cpu_count()), folder) as connection,
    ):
        try:
            yield connection
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise DsexploreError(
                f"There is too little room in {os.path.dirname(folder)} for this work ({one_line(error)}). "
                "Set TMPDIR to a larger disk, or filter the rows first."
            ) from None
        except RuntimeError as error:
            if isinstance(error.__cause__, KeyboardInterrupt):  # as DuckDB 1 reports one
                raise KeyboardInterrupt from None
            raise


def interruptibly(connection: Connection, work: Callable[[], ResultT]) -> ResultT:
    """For long queries, during which DuckDB would not hear an interrupt. They run in another thread."""
    with ThreadPoolExecutor(1, "dsexplore-query") as pool:
        future = pool.submit(work)
        try:
            return future.result()
        except KeyboardInterrupt:
            while wait([future], INTERRUPT_SECONDS).not_done:
                connection.interrupt()
            raise


def relation(connection: Connection, table: pa.Table) -> duckdb.DuckDBPyRelation:
    """It can be read once. Given the table itself, DuckDB would leave comparisons to pyarrow, which has other rules."""
    return connection.from_arrow(table.__arrow_c_stream__())


@cache
def _keywords() -> frozenset[str]:
    query = "select keyword_name from duckdb_keywords() where keyword_category in ('reserved', 'type_function')"
    return frozenset(word for (word,) in cursor().execute(query).fetchall())


def name_in_sql(name: str) -> str:
    """A column's name, in quotation marks where it needs them."""
    if re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name) and name.lower() not in _keywords():
        return name
    return '"' + writable(name).replace('"', '""') + '"'


def text_in_sql(text: str) -> str:
    return "'" + writable(text).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"
