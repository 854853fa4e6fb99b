"""The columns of a run's tables. Seconds that name a moment count from the start of the node's command."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

OTHER_PROCESSES = -1  # the `rank` of those with no loader, such as torchrun itself
SETTINGS: dict[str, Any] = {
    "batch_size": "Int64",
    "num_workers": int,
    "prefetch_factor": "Int64",
    "persistent_workers": bool,
    "pin_memory": bool,
    "drop_last": bool,
    "sampler": str,
}
_WHOSE: dict[str, Any] = {"rank": int, "node": str}
TABLES: dict[str, dict[str, Any]] = {
    "loaders": {
        "name": str,
        "rank": int,
        "batches": int,
        "wait_share": float,
        "wait_seconds": float,  # in all, without that for the very first batch
        "batch_seconds": float,  # the mean of wait and step together
        "batch_seconds_spread": float,  # its standard deviation
        "delay_seconds": float,  # the most of `batch_seconds` that was lost in line for a core
        "start_seconds": float,  # the mean wait for an epoch's first batch
        "epochs": int,  # that were begun
        "last_seconds": float,  # when its last batch came
        **SETTINGS,
        "dataset": str,
        "built_by": str,  # the library that built it for the user's line, if any did
        "file": str,
        "line": int,
        "node": str,
    },
    "ranks": {**_WHOSE, "batches": int, "wait_share": float, "peak_bytes": int, "last_bytes": int},
    "epochs": {"loader": str, **_WHOSE, "epoch": int, "start_seconds": float},
    "steps": {"loader": str, **_WHOSE, "step": str, "where": str, "seconds": float, "share": float, "gives": str},
    "memory": {
        "seconds": float,
        **_WHOSE,
        **dict.fromkeys(("memory_bytes", "main_bytes", "worker_bytes", "shared_bytes", "mapped_bytes"), int),
    },
    "worker_memory": {"seconds": float, **_WHOSE, "loader": str, "worker": int, "memory_bytes": int},
}


def table(name: str, rows: Iterable[Mapping[str, object]]) -> pd.DataFrame:
    """A column has the same type with any rows or none, so that the tables of several nodes can be joined."""
    return pd.DataFrame(list(rows), columns=list(TABLES[name])).astype(TABLES[name])


def empty(name: str) -> pd.DataFrame:
    return table(name, [])
