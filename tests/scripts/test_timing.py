"""The division of time, on a given clock. The GPU is a model of a queue, as the tests have no real one."""

import itertools

import pytest
import torch

from dsexplore.scripts.inside import gpu as gpu_module
from dsexplore.scripts.inside.messages import Figure
from dsexplore.scripts.inside.timing import Account, Timing


class Loop:
    def __init__(self):
        self.now = 0.0
        self.timing = Timing()
        self.accounts = []

    def loader(self):
        self.accounts.append(Account([0.0] * len(Figure)))
        return self.accounts[-1]

    def call(self, account, seconds, starts=False, gives=True):
        self.timing.begin(account, self.now, starts)
        self.now += seconds
        self.timing.end(account, self.now, gave_batch=gives and not starts)
        if gives and not starts:
            account.figures[Figure.BATCHES] += 1
            account.figures[Figure.EPOCH_BATCHES] += 1
        self.timing.resume(account, self.now)

    def epoch(self, account, batches, wait, start=0.0):
        account.figures[Figure.EPOCH_BATCHES] = 0
        self.call(account, start, starts=True)
        for _ in range(batches):
            self.call(account, wait)
            yield
        self.call(account, 0, gives=False)

    @property
    def share(self):
        waits = sum(account.figures[Figure.RANK_WAIT_SECONDS] for account in self.accounts)
        return waits / sum(account.figures[Figure.RANK_SECONDS] for account in self.accounts)


def share(account):
    return account.figures[Figure.WAIT_SECONDS] / account.figures[Figure.INTERVAL_SECONDS]


@pytest.fixture
def loop():
    return Loop()


def test_start_up_counts_nowhere_and_a_later_start_does(loop):
    train = loop.loader()
    for _ in loop.epoch(train, 11, wait=3, start=500):
        loop.now += 1
    assert share(train) == 0.75
    for _ in loop.epoch(train, 10, wait=3, start=20):
        loop.now += 1
    assert share(train) == 0.8


def test_the_time_after_a_look_at_one_batch_is_no_step(loop):
    train = loop.loader()
    next(loop.epoch(train, 10, wait=1))
    loop.now += 500  # building the model
    for _ in loop.epoch(train, 100, wait=1):
        loop.now += 1
    assert (share(train), loop.share) == pytest.approx((0.5, 0.5), abs=0.01)


def test_a_checkpoint_between_epochs_counts_for_the_rank_alone(loop):
    train = loop.loader()
    for _ in range(2):
        for _ in loop.epoch(train, 100, wait=1):
            loop.now += 1
        loop.now += 400
    assert (share(train), loop.share) == pytest.approx((0.5, 0.25), abs=0.01)


def test_loaders_that_are_zipped_share_one_step(loop):
    first = loop.loader()
    second = loop.loader()
    for _ in zip(loop.epoch(first, 100, wait=1), loop.epoch(second, 100, wait=2), strict=True):
        loop.now += 7
    assert (share(first), share(second), loop.share) == pytest.approx((0.1, 0.2, 0.3), abs=0.01)


def test_a_new_iterator_for_every_step(loop):
    train = loop.loader()
    for _ in range(200):
        next(loop.epoch(train, 10, wait=1, start=2))
        loop.now += 1
    assert (share(train), loop.share) == pytest.approx((0.75, 0.75), abs=0.01)


class Gpu:
    """Work and events take their turn. It has no way to be waited for, and an event cannot be read too soon."""

    def __init__(self, loop):
        self.loop = loop
        self.free_at = 0.0
        self.is_capturing = False
        self.streams = set()

    def queue(self, seconds):
        self.free_at = max(self.free_at, self.loop.now) + seconds

    def is_initialized(self):
        return True

    def device_count(self):
        return 2

    def memory_reserved(self, device):
        return 1000 * device

    def default_stream(self, device):
        return f"default of {device}"

    def is_current_stream_capturing(self):
        return self.is_capturing

    def Event(self, enable_timing):
        assert enable_timing
        return Event(self)


class Event:
    def __init__(self, gpu):
        self.gpu = gpu

    def record(self, stream):
        assert not self.gpu.is_capturing
        self.gpu.streams.add(stream)
        self.at = max(self.gpu.free_at, self.gpu.loop.now)

    def query(self):
        assert not self.gpu.is_capturing
        return self.at <= self.gpu.loop.now

    def elapsed_time(self, later):
        assert self.query() and later.query()
        return 1000 * (later.at - self.at)


@pytest.fixture
def gpu(monkeypatch):
    model = Gpu(None)
    monkeypatch.setattr(torch, "cuda", model)
    model.loop = Loop()
    return model


def test_the_model_of_a_gpu_has_only_what_torch_has():
    assert all(hasattr(torch.cuda, name) for name in vars(Gpu) if not name.startswith("_") and name != "queue")
    assert all(hasattr(torch.cuda.Event, name) for name in vars(Event) if not name.startswith("_"))


@pytest.mark.parametrize(
    ("wait", "reads_loss", "expected"),
    [(8, False, 0), (20, False, 0.5), (40, False, 0.75), (10, True, 0.5)],
)
def test_only_the_wait_that_leaves_the_gpu_idle_counts(gpu, wait, reads_loss, expected):
    loop = gpu.loop
    train = loop.loader()
    for _ in loop.epoch(train, 200, wait):
        gpu.queue(10)
        if reads_loss:
            loop.now = gpu.free_at
    assert share(train) == pytest.approx(expected, abs=0.01)
    assert gpu.streams == {"default of 1"}


def test_events_do_not_pile_up_and_stay_out_of_a_graph(gpu):
    loop = gpu.loop
    train = loop.loader()
    gpu.queue(10**9)
    for at, _ in zip(itertools.count(), loop.epoch(train, 1000, wait=1)):
        gpu.is_capturing = at == 5
    assert train.figures[Figure.INTERVALS] >= 998 - gpu_module.MOST_UNREAD
    assert share(train) < 0.01
