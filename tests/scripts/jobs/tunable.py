import pathlib

from torch.utils.data import DataLoader


class Squares:
    def __len__(self):
        return 16

    def __getitem__(self, index):
        return index * index


def main():
    rows = Squares()
    try:
        list(DataLoader(rows, batch_size=8))  # first
        loader = DataLoader(rows, batch_size=4, collate_fn=list)  # second
        for _ in loader:
            pathlib.Path("trained").touch()
    finally:
        pathlib.Path("checkpoint").touch()


if __name__ == "__main__":
    main()
