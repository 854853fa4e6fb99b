"""One small dataset, in each of the forms in which the Hugging Face libraries store it."""

import datasets

FEATURES = datasets.Features({"n": datasets.Value("int64"), "label": datasets.ClassLabel(names=["cat", "dog"])})


def numbers(start, stop):
    columns = {"n": range(start, stop), "label": [n % 2 for n in range(start, stop)]}
    return datasets.Dataset.from_dict(columns, FEATURES)


SPLITS = datasets.DatasetDict(test=numbers(100, 105), train=numbers(0, 30))


def saved(folder):
    SPLITS.save_to_disk(folder, num_shards={"train": 3, "test": 1})
    return folder


def cached(folder, name="pets"):
    (folder / name).mkdir(parents=True)
    for split, dataset in SPLITS.items():
        dataset.to_parquet(folder / name / f"{split}.parquet", batch_size=10)
    builder = datasets.load_dataset_builder(str(folder / name), cache_dir=str(folder / "cache"))
    builder.download_and_prepare(max_shard_size=200)
    builder.as_dataset().map(lambda row: row)  # leaves cache-*.arrow files beside the shards
    return folder / "cache"


def snapshot(folder):
    files = folder / "datasets--me--pets/snapshots/abc123/data"
    files.mkdir(parents=True)
    for split, dataset in SPLITS.items():
        dataset.to_parquet(files / f"{split}-00000-of-00001.parquet")
    (files.parent / "README.md").write_text("pets")
    return folder
