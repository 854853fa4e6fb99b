import itertools as _itertools
import os as _os
import pickle as _pickle
from collections.abc import Iterable as _Iterable
from collections.abc import Iterator as _Iterator
from typing import Any as _Any

import torch as _torch
import torch.distributed as _dist


def _shard_find_rank(job: _Any) -> tuple[int, int, bool]:
    """This rank, the number of ranks, and whether they can talk. A group may start after the loader is made."""
    if job.world_size == 1:
        return 0, 1, False
    if job.rank is None and _dist.is_available() and _dist.group.WORLD is not None:
        return _dist.get_rank(), _dist.get_world_size(), _dist.get_world_size() > 1
    ranks = int(job.world_size or _os.environ.get("WORLD_SIZE") or 0)
    rank = _os.environ.get("RANK") if job.rank is None else job.rank
    if ranks == 1 or (not ranks and job.rank is None and job.tuned_ranks == 1):
        return 0, 1, False
    if rank is None or not 0 <= int(rank) < ranks:
        raise RuntimeError(
            f"This loader is for {ranks or job.tuned_ranks} ranks, and cannot tell which of them this process is. "
            "Call init_process_group before the first epoch, or pass rank= and world_size= to make_loader. "
            "With world_size=1 one process reads everything."
        )
    return int(rank), ranks, False


def _shard_turns(samples: _Iterable[_Any], rank: int, ranks: int, batch_size: int) -> _Iterator[_Any]:
    """For ranks that cannot talk: all read the same samples, and take them in turn."""
    count = 0
    for count, sample in enumerate(samples, 1):
        if (count - 1) % ranks == rank:
            yield sample
    rounds, rest = divmod(count, ranks)
    if 0 < rest <= rank and rounds % batch_size == 0:  # the ranks before this one have a batch more
        yield sample


def _shard_marked(samples: _Iterable[_Any]) -> _Iterator[tuple[_Any, bool]]:
    """Each sample, with whether it is one of the last two."""
    samples = iter(samples)
    ahead = list(_itertools.islice(samples, 2))
    for sample in samples:
        yield ahead.pop(0), False
        ahead.append(sample)
    yield from ((sample, True) for sample in ahead)


def _shard_pack(collate: _Any, marked: list[tuple[_Any, bool]]) -> tuple[_Any, bytes]:
    """A batch, or else a worker's last samples, which stay apart so that they can make one batch or two."""
    samples = [sample for sample, _ in marked]
    _, is_at_end = marked[-1]
    if is_at_end:
        return None, _pickle.dumps(samples)  # as it is, each tensor would take a file descriptor
    return collate(samples), b""


def _shard_unpack(packs: _Iterable[_Any], tail: list[_Any], job: _Any) -> _Iterator[_Any]:
    """The batches of a rank. Its last samples are left in `tail`."""
    for batch, samples in packs:
        if not samples:
            yield batch
            continue
        tail += _pickle.loads(samples)
        while len(tail) > job.batch_size:
            size = min(job.batch_size, max(1, len(tail) - 2))
            yield job.collate(tail[:size])
            del tail[:size]


def _shard_gather(number: int, group: _Any) -> list[int]:
    numbers = _torch.zeros(_dist.get_world_size(), dtype=_torch.int64, device="cpu")
    numbers[_dist.get_rank()] = number
    _dist.all_reduce(numbers, group=group)
    return numbers.tolist()


def _shard_send(value: _Any, rank: int, group: _Any) -> None:
    content = _torch.frombuffer(bytearray(_pickle.dumps(value)), dtype=_torch.uint8)
    _dist.send(_torch.tensor(len(content), device="cpu"), rank, group)
    _dist.send(content, rank, group)


def _shard_receive(rank: int, group: _Any) -> _Any:
    size = _torch.tensor(0, device="cpu")
    _dist.recv(size, rank, group)
    content = _torch.empty(int(size), dtype=_torch.uint8, device="cpu")
    _dist.recv(content, rank, group)
    return _pickle.loads(content.numpy())


def _shard_share(held: list[_Any], batches: _Iterator[_Any], group: _Any) -> int:
    """Have each rank hold a batch: those that have run out get one from the others. Gives the number held by all."""
    for wanted in _itertools.count(1):
        held += _itertools.islice(batches, max(0, wanted - len(held)))
        counts = _shard_gather(len(held), group)
        if sum(counts) >= len(counts) or max(counts) < wanted:
            break
    givers = [rank for rank, count in enumerate(counts) for _ in range(count - 1)]
    takers = [rank for rank, count in enumerate(counts) if not count]
    for giver, taker in zip(givers, takers, strict=False):
        if giver == _dist.get_rank():
            _shard_send(held.pop(), taker, group)
        elif taker == _dist.get_rank():
            held.append(_shard_receive(giver, group))
    return sum(counts)


def _shard_in_step(packs: _Iterable[_Any], job: _Any, group: _Any) -> _Iterator[_Any]:
    """As many batches on every rank. A sample comes twice only where a rank would else have an empty batch."""
    tail: list[_Any] = []
    held: list[_Any] = []
    batches = _shard_unpack(packs, tail, job)
    while (count := _shard_share(held, batches, group)) >= _dist.get_world_size():
        yield held.pop(0)
    sizes = _shard_gather(len(tail), group)
    if not any(sizes):
        return
    if not all(sizes):
        spare = tail[:1] or [None]
        _dist.broadcast_object_list(spare, sizes.index(max(sizes)), group)
        tail = tail or spare
    if held:
        yield held.pop()
    elif count:  # other ranks have a batch before their tail, so this one makes two of its own
        half = (len(tail) + 1) // 2
        yield job.collate(tail[:half])
        tail = tail[half:] or tail
    yield job.collate(tail)
