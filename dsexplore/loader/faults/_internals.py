"""The private names of torch's DataLoader and of `datasets` that a check rests on."""

from collections.abc import Callable
from typing import Any

from dsexplore.base.aliases import Collator, Dataset
from dsexplore.base.optional import private
from dsexplore.loader._internals import Fetcher

# From a dataset, whether it is read in batches, the collator, and whether a short last batch is dropped.
MakeFetcher = Callable[[Dataset, bool, Collator, bool], Fetcher]
# The same, with the way in which torch would make it, and whether the dataset is a stream, in front.
FetcherHook = Callable[[MakeFetcher, bool, Dataset, bool, Collator, bool], Fetcher]
STATUS_SECONDS = 0.2  # between the loop's looks at whether its workers live


def _utils(name: str) -> Any:
    from torch.utils import data

    return private(private(data, "_utils"), name)


def _dataset_kinds() -> Any:
    from torch.utils import data

    return private(data.dataloader, "_DatasetKind")


def require_names() -> None:
    """Raises NotCheckedError before a run, in which a missing name would look like a fault of the loader."""
    private(_utils("signal_handling"), "_SIGCHLD_handler_set")
    private(_utils("worker"), "_worker_info")
    _utils("MP_STATUS_CHECK_INTERVAL")
    private(_dataset_kinds(), "create_fetcher")
    private(_dataset_kinds(), "Iterable")


def leave_deaths_to_the_loop() -> None:
    """torch's handler would raise a worker's death at any line of ours. Its loop sees that too, if it looks often."""
    from torch.utils import data

    _utils("signal_handling")._SIGCHLD_handler_set = True
    private(data, "_utils").MP_STATUS_CHECK_INTERVAL = STATUS_SECONDS


def hook_fetchers(hook: FetcherHook) -> None:
    """From now on `hook` makes each fetcher of this process, in place of any hook that a fork has inherited.

    `around_fetch` cannot do this job: it sees whole batches of every loader, and a check follows each sample of one.
    """
    kinds = _dataset_kinds()
    create = getattr(kinds.create_fetcher, "plain", kinds.create_fetcher)

    def create_hooked(kind: int, dataset: Dataset, batches: bool, collate: Collator, drop_last: bool) -> Fetcher:
        return hook(lambda *given: create(kind, *given), kind == kinds.Iterable, dataset, batches, collate, drop_last)

    vars(create_hooked)["plain"] = create
    kinds.create_fetcher = staticmethod(create_hooked)


def unsplit_shards(stream: Dataset) -> int:
    """Of a `datasets` stream. Its public `num_shards` is that of one rank in some releases, and of all in others."""
    return private(stream, "_ex_iterable").num_shards
