"""Work on a stream of items that other threads do ahead of the one who asks."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")
MOST_THREADS = 8  # beyond which reading the items is the slower part


def map_ahead(work: Callable[[ItemT], ResultT], items: Iterable[ItemT], threads: int) -> Generator[ResultT, None, None]:
    """In order, and where the items give out, those before come first.

    Few are ahead at first, as the caller may want only the first.
    """
    threads = min(threads, MOST_THREADS)
    ahead: deque[Future[ResultT]] = deque()
    pool = ThreadPoolExecutor(threads, "dsexplore-ahead")
    failure = None
    remaining = iter(items)
    done = 0
    try:
        while True:
            try:
                ahead.append(pool.submit(work, next(remaining)))
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            if len(ahead) > min(done, threads + 1):
                yield ahead.popleft().result()
                done += 1
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
    if failure:
        raise failure
