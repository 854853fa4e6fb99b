"""An exported shard loader, without a search."""

import torch

from dsexplore.streaming.shards import survey
from dsexplore.streaming.tuner import ShardPlan


def code_for(source, decode="rgb8", shuffle=True, options=None, functions=(), ranks=1, **settings):
    shards = survey(source, options)
    shards.urls.setdefault("download", shards.urls.get("stream"))  # which local files are not offered
    plan = ShardPlan(shards, 8, decode=decode, shuffle=shuffle, world_size=ranks, **dict(functions))
    return plan.code({**plan.baseline, **settings})


def make_loader_of(code):
    module = {}
    exec(code, module)
    return module["make_loader"]


def loader_of(code, **arguments):
    return make_loader_of(code)(**arguments)


def keys(loader):
    return [key for batch in loader for key in batch["__key__"]]


class Noise:
    def __init__(self, generator):
        self.steps = [{"generator": generator}]

    def __call__(self, sample):
        generator = self.steps[0]["generator"]
        is_torch = isinstance(generator, torch.Generator)
        return {**sample, "noise": torch.rand((), generator=generator, dtype=float) if is_torch else generator.random()}
