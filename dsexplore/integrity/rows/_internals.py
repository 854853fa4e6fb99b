"""The private names of other libraries that the check of rows reads. A missing one raises `NotCheckedError`."""

from dsexplore.base.aliases import Dataset
from dsexplore.base.optional import private
from dsexplore.integrity.recipes.bad_datasets import _bad_changes_rows


def changes_its_rows(stream: Dataset) -> bool:
    """Whether a stream of `datasets` has a step that maps, filters or formats its rows."""
    return _bad_changes_rows(private(stream, "_ex_iterable"))
