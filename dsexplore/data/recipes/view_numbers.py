from typing import Any as _Any


def _view_by_number(dataset: _Any, rows: list[int], count: int | None) -> _Any:
    """`count` is how many rows the data had."""
    library = {kind.__module__.partition(".")[0] for kind in type(dataset).__mro__}
    if "datasets" in library and not hasattr(dataset, "select"):
        if rows != sorted(rows):
            raise ValueError("A stream cannot be sorted. Load the dataset without streaming=True.")
        wanted = set(rows)
        return dataset.filter(lambda _, at: at in wanted, with_indices=True)
    if isinstance(dataset, dict) or not hasattr(dataset, "__len__") or not hasattr(dataset, "__getitem__"):
        raise TypeError(f"A {type(dataset).__name__} has no rows by number. Pass one split, a table or a dataset.")
    if count is not None and len(dataset) != count:
        raise ValueError(f"The rows were chosen among {count:,}, but this has {len(dataset):,}. Load it as a whole.")
    if "datasets" in library:
        return dataset.select(rows)
    if "pandas" in library:
        return dataset.iloc[rows]
    if "pyarrow" in library:
        return dataset.take(rows) if rows else dataset[:0]
    if "numpy" in library or "polars" in library:
        return dataset[rows]
    if isinstance(dataset, list | tuple) or "h5py" in library:
        return [dataset[row] for row in rows]
    import torch.utils.data

    return torch.utils.data.Subset(dataset, rows)
