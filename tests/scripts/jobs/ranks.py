"""Two ranks that exchange gradients, and never end by themselves."""

import itertools
import pathlib
import time

import torch
from torch import distributed
from torch.utils.data import DataLoader, DistributedSampler


def blur(picture):
    time.sleep(0.01)  # long enough for the looks at the stack, however busy the machine is
    return picture


class Pictures:
    def __init__(self, rows):
        self.rows = rows
        self.transforms = [blur]

    def __len__(self):
        return self.rows

    def __getitem__(self, index):
        picture = torch.rand(4)
        for transform in self.transforms:
            picture = transform(picture)
        return picture


def make_loader(rows, rank, **options):
    dataset = Pictures(rows)
    return DataLoader(dataset, 4, sampler=DistributedSampler(dataset, 2, rank), **options)  # built


def main():
    distributed.init_process_group("gloo")
    rank = distributed.get_rank()
    torch.manual_seed(0)
    train = make_loader(160, rank, num_workers=1)
    try:
        for epoch in itertools.count():
            for batch in train:
                distributed.all_reduce(batch.clone())
            last = [*make_loader(160, rank)][-1]
            print(f"rank {rank} epoch {epoch} {batch.sum():.6f} {last.sum():.6f}\n", end="", flush=True)
            if epoch == 1:
                pathlib.Path(f"ready-{rank}").touch()
    finally:
        pathlib.Path(f"cleaned-{rank}").touch()
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
