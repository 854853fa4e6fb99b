"""Loaders as people misuse them, and then a hang."""

import sys
import threading
import time

from torch.utils.data import DataLoader


class Faulty:
    def __len__(self):
        return 8

    def __getitem__(self, index):
        if index == 5:
            raise ValueError(f"the server refused {sys.argv[-1]}")
        return sum(DataLoader([1, 2]))


class Loader(DataLoader):
    def __init__(self, rows):
        super().__init__(range(rows), batch_size=2)


if __name__ == "__main__":
    splits = {name: Loader(rows) for name, rows in {"train": 6, "valid": 4}.items()}  # splits
    for _ in range(2):
        for loader in splits.values():
            list(loader)
    prefetcher = threading.Thread(target=list, args=(DataLoader(range(3)),))  # background
    prefetcher.start()
    prefetcher.join()
    try:
        list(DataLoader(Faulty(), batch_size=2))  # faulty
    except ValueError:
        print("pandas" in sys.modules, flush=True)
    for number, _ in enumerate(DataLoader(range(100)), 1):  # last
        if number == 10:
            time.sleep(600)
