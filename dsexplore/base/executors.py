"""Work on the user's own cluster."""

from concurrent.futures import Executor

from dsexplore.base.errors import OptionError


def executor_of(executor: Executor) -> Executor:
    """What the user has passed as `executor=`."""
    if hasattr(executor, "get_executor"):  # a Dask client
        return executor.get_executor()
    if not hasattr(executor, "submit"):
        raise OptionError(
            f"executor= is a {type(executor).__name__}. Give a concurrent.futures.Executor or a Dask client."
        )
    return executor
