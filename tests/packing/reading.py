"""Sources to pack, and shards as the real libraries read them."""

import io
from pathlib import Path

import datasets
import numpy as np
import webdataset as wds
from PIL import Image


def picture(seed, kind="JPEG", side=24):
    content = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (side, side, 3), "u1")).save(content, kind)
    return content.getvalue()


def write_pictures(root, names):
    """Each has bytes of its own, by which it is found again."""
    contents = {name: picture(at, "PNG" if name.endswith("png") else "JPEG") for at, name in enumerate(names)}
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return contents


def samples(paths):
    return list(wds.WebDataset([str(path) for path in paths], shardshuffle=False))


def paths(packed, split="train"):
    return [shard.path for each in packed.splits if each.name == split for shard in each.shards]


def streamed(files, builder="parquet", **options):
    return datasets.load_dataset(builder, data_files=files, split="train", streaming=True, **options)


def loaded(packed, *arguments, **options):
    """By the exported code, in the stored order."""
    module = {}
    exec(packed.to_code(), module)
    if packed.format == "parquet":
        return module["load_shards"](*arguments, **options)
    rows = module["load_shards"](*arguments, shuffle=False, **options)
    return [{key: value for key, value in row.items() if key != "__key__"} for row in rows]


def state(folder):
    """Each file's bytes and identity."""
    files = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {path.name: (path.read_bytes(), path.stat().st_ino, path.stat().st_mtime_ns) for path in files}


def contents(folder):
    return {name: content for name, (content, *_) in state(folder).items()}
