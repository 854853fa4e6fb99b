"""Work that other threads do: ahead of the one who asks, or in the background."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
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


def call_later(seconds: float, method: Callable[[], object]) -> threading.Timer:
    """A started timer that does not keep the method's object alive."""
    reference = weakref.WeakMethod(method)

    def call() -> None:
        if found := reference():
            found()

    timer = threading.Timer(seconds, call)
    timer.daemon = True
    timer.start()
    return timer


class _WorkerThread(threading.Thread):
    """The thread of a `Worker`."""


class Worker:
    """Runs jobs one after another, in a thread that lasts only while there are some. A job handles its own errors."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._jobs: deque[Callable[[], object]] = deque()
        self._lock = threading.Lock()
        self.is_running = False

    @staticmethod
    def is_current() -> bool:
        """Whether a worker runs the caller."""
        return isinstance(threading.current_thread(), _WorkerThread)

    def submit(self, job: Callable[..., object], *arguments: object) -> None:
        with self._lock:
            self._jobs.append(partial(job, *arguments))
            if not self.is_running:
                self._start()

    def _start(self) -> None:
        _WorkerThread(target=self._run, name=self._name, daemon=True).start()
        self.is_running = True

    def _run(self) -> None:
        try:
            while self._jobs:
                self._jobs.popleft()()
        finally:
            with self._lock:
                self.is_running = False
                if self._jobs:  # one came just now, or the last one raised
                    self._start()
