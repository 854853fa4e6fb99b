import io
import os
import warnings
from functools import partial

import numpy as np
import soundfile
import torch
import webdataset as wds
from torch.utils.data import DataLoader

import dsexplore as dx
from dsexplore.demo.sounds import melody
from tests.benchmarks.harness import ms, race, report
from tests.storage.proxy import Proxy
from tests.support import MIB, write_s3cfg, write_tar


def bench_first_page(folder):
    body = np.random.default_rng(0).bytes(100_000)
    path = write_tar(folder / "big.tar", ((f"{n:05}.bin", body) for n in range(10_000)))
    with dx.demo.ObjectStore() as store, Proxy(store.options) as proxy:
        shown = len(dx.explore(store.upload(path), storage_options=proxy.options).page["rows"]) * len(body)
        detail = f"{proxy.received:,} bytes for {shown:,}"
        report(
            "first page of 1 GB: fetched / (2 × shown + 1 MiB)",
            proxy.received / (2 * shown + MIB),
            most=1,
            detail=detail,
        )


def flac(name, content):
    return torch.from_numpy(soundfile.read(io.BytesIO(content), dtype="float32")[0]) if name.endswith("flac") else None


def padded(samples):
    clips = torch.nn.utils.rnn.pad_sequence([sample["flac"] for sample in samples], batch_first=True)
    return {"flac": clips, "cls": torch.tensor([sample["cls"] for sample in samples])}


def write(folder, kind, rows):
    if kind == "ppm":
        bodies = [b"P6 32 32 255\n" + np.random.default_rng(n).bytes(3072) for n in range(20)]
    else:
        buffers = [io.BytesIO() for _ in range(20)]
        for n, buffer in enumerate(buffers):
            soundfile.write(buffer, np.tile(melody(n)[0], (4, 1)), 16_000, format="flac")
        bodies = [buffer.getvalue() for buffer in buffers]
    for shard in range(8):
        members = (
            (f"{shard}-{n}.{e}", body) for n in range(rows) for e, body in ((kind, bodies[n % 20]), ("cls", b"1"))
        )
        write_tar(folder / f"{kind}-{shard:04}.tar", members)
    return folder / f"{kind}-{{0000..0007}}.tar"


def epochs(make, rows):
    loader = make()
    for _ in range(2):
        assert sum(len(batch["cls"]) for batch in loader) == rows


def bench_pipelines(folder):
    warnings.filterwarnings("ignore", "The given NumPy array")  # from the peer
    with dx.demo.ObjectStore() as store:
        for kind, rows, decode, collate in (("ppm", 1500, "rgb8", None), ("flac", 120, flac, padded)):
            url = store.upload(write(folder, kind, rows))
            for delay in (0, 0.03):
                with Proxy(store.options, delay) as proxy:
                    options = proxy.options if delay else store.options
                    os.environ["S3CMD_CONFIG"] = str(write_s3cfg(folder / "s3cfg", options))
                    pipe = f"pipe:s3cmd -q get {url} -"
                    tuning, module = dx.tune(pipe, batch_size=32, decode=decode, collate_fn=collate), {}
                    exec(tuning.to_code(), module)
                    tuned = partial(module["make_loader"], decode=decode, collate_fn=collate, storage_options=options)
                    dataset = wds.WebDataset(pipe, shardshuffle=100).shuffle(1000).decode(decode)
                    case = partial(DataLoader, dataset, 32, num_workers=4, collate_fn=collate)
                    ours, peer = race(partial(epochs, tuned, 8 * rows), partial(epochs, case, 8 * rows), repeats=1)
                    name = f"{kind}, {delay * 1000:.0f} ms added: times as fast as pipe:s3cmd"
                    report(name, peer / ours, least=1.5, detail=f"{ms(ours, peer)}; {tuning.edit}")
