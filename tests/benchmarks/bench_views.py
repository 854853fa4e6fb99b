import os

import duckdb
import numpy as np
import pandas as pd

import dsexplore as dx
from tests.benchmarks.harness import ms, race, report

ROWS = int(os.environ.get("BENCH_ROWS", "1000000"))
QUERIES = {"where": ("label = 3", "label = 3"), "search": ("W123word", "contains(lower(text), 'w123word')")}


def reviews(rows):
    chance = np.random.default_rng(0)
    words = np.array([f"w{at}word" for at in range(5000)])
    texts = map(" ".join, words[chance.integers(0, len(words), (rows, 12))].tolist())
    return pd.DataFrame({"text": list(texts), "label": chance.integers(0, 10, rows), "score": chance.random(rows)})


def bench_where_and_search(folder):
    """Both sides start from the path, and end with the numbers of the rows."""
    frame = reviews(ROWS)
    frame.to_parquet(folder / "a.parquet")
    frame.to_csv(folder / "a.csv", index=False)
    frame.to_json(folder / "a.jsonl", orient="records", lines=True)
    connection = duckdb.connect()
    for path in sorted(folder.iterdir()):
        for verb, (argument, condition) in QUERIES.items():

            def ours(path=path, verb=verb, argument=argument):
                return getattr(dx.open(path), verb)(argument).row_numbers

            def peer(path=path, condition=condition):
                # Numbering the rows in SQL would keep DuckDB to one thread.
                found = connection.sql(f"select {condition} as found from '{path}'").to_arrow_table()["found"]
                return np.flatnonzero(found.to_numpy())

            assert np.array_equal(ours(), peer())
            own, theirs = race(ours, peer, repeats=5)
            report(
                f"{verb} in {ROWS:,} rows of {path.suffix[1:]} / DuckDB", own / theirs, most=3, detail=ms(own, theirs)
            )
