import io
import tarfile
from functools import partial

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import webdataset
from PIL import Image

import dsexplore as dx
from tests.benchmarks.harness import ms, race, report
from tests.support import write_tar


def pictures(count):
    """32 × 32 PNG files of noise, about 3 KB each and all different."""
    buffer = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 32, 3), "u1")).save(buffer, "png")
    return [buffer.getvalue() + np.random.default_rng(index).bytes(8) for index in range(count)]


def write_text(kind, path, megabytes):
    """A block of about 1 MB, over and over."""
    frame = pd.DataFrame({"n": range(5000), "x": np.random.default_rng(0).random(5000), "text": "some, words " * 14})
    block = frame.to_csv(index=False, header=False) if kind == "csv" else frame.to_json(orient="records", lines=True)
    start, end = {"csv": ("n,x,text\n", ""), "json": ("[", "{}]")}.get(kind, ("", ""))
    block = block.replace("\n", ",") if kind == "json" else block
    with path.open("w") as file:
        file.writelines([start, *[block] * round(megabytes * 10**6 / len(block)), end])
    return path


def write(kind, path, megabytes):
    if kind == "tar":
        images = enumerate(pictures(megabytes * 10**6 // 5120))
        return write_tar(
            path, ((f"{n:06}.{e}", body) for n, png in images for e, body in (("cls", b"1"), ("png", png)))
        )
    if kind == "npy":
        np.save(path, np.random.default_rng(0).random((megabytes * 500, 500), "f4"))
        return path
    if kind in ("jsonl", "json", "csv"):
        return write_text(kind, path, megabytes)
    images = pictures(megabytes * 10**6 // 3200)
    table = pa.table({"png": images, "cls": range(len(images))})
    if kind == "parquet":
        pq.write_table(table, path, row_group_size=len(table), compression="none")
    else:  # one batch, the hardest case
        with pa.ipc.new_stream(str(path), table.schema) as writer:
            writer.write_table(table)
    return path


def head(path):
    assert len(dx.open(path).head(20)) == 20


def flat(folder, kinds):
    for kind in kinds:
        paths = [write(kind, folder / f"{size}.{kind}", size) for size in (4, 400)]
        small, large = race(*(partial(head, path) for path in paths), repeats=21)
        report(
            f"head(20) of 400 MB {kind} / (2 × 4 MB + 5 ms)",
            large / (2 * small + 0.005),
            most=1,
            detail=ms(large, small),
        )


def bench_everyday_head(folder):
    flat(folder, ("jsonl", "json", "csv", "npy"))


def bench_head(folder):
    flat(folder, ("tar", "arrow", "parquet"))
    path = folder / "400.tar"

    def stream():
        options = {"data_files": str(path), "split": "train", "streaming": True, "cache_dir": str(folder / "cache")}
        return datasets.load_dataset("webdataset", **options)

    ready = stream()
    ours, whole, rows = race(
        partial(head, path), lambda: list(stream().take(20)), lambda: list(ready.take(20)), repeats=21
    )
    report(
        "open and head(20) of a tar, times as fast as datasets streaming", whole / ours, least=3, detail=ms(ours, whole)
    )
    report("the same, with the peer's load_dataset left out", rows / ours, detail=ms(ours, rows))


def bench_index(folder):
    with webdataset.TarWriter(str(folder / "webdataset.tar")) as writer:
        for index in range(50_000):
            writer.write({"__key__": f"{index:06}", "cls": 1, "txt": "x" * 900})
    write_tar(folder / "plain.tar", ((f"{n:06}.{e}", b"x" * 900) for n in range(50_000) for e in ("cls", "txt")))
    for path in sorted(folder.iterdir()):

        def ours(path=path):
            assert len(dx.open(path)) == 50_000

        def peer(path=path):
            with tarfile.open(path) as archive:
                assert len(archive.getmembers()) == 100_000

        fast, slow = race(ours, peer, repeats=3)
        report(f"indexing {path.name}, times as fast as tarfile", slow / fast, least=10, detail=ms(fast, slow))
