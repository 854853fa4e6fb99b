"""`where`, `search` and `sort`: DuckDB picks rows from the batches of a source, and a view reads them."""
