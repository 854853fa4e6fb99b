"""A small healthy file of every format, with as many of the format's features as fit."""

import datetime
import io
import json
import tarfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from tests.support import write_tar

ROWS = 24


def picture(kind):
    buffer = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (12, 12, 3), "u1")).save(buffer, kind)
    return buffer.getvalue()


def array_bytes(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def table():
    rows = range(ROWS)
    return pa.table(
        {
            "n": rows,
            "text": [None if n % 5 == 0 else f"row {n}" for n in rows],
            "tokens": [list(range(n % 4)) for n in rows],
            "nested": [{"words": ["a"] * (n % 3), "ok": n % 2 == 0} for n in rows],
            "class": pa.array([("cat", "dog")[n % 2] for n in rows]).dictionary_encode(),
            "day": [datetime.date(2020, 1, 1 + n) for n in rows],
        }
    )


def tar(mode, **options):
    members = {"cls": b"3", "json": b'{"a": [1]}', "png": picture("png"), "npy": array_bytes(np.arange(9.0))}
    named = [(f"{'folder/' * 20 * (n % 2)}{n}.{kind}", value) for n in range(4) for kind, value in members.items()]
    return lambda path: write_tar(path, named, mode, **options)


def arrow(new, **options):
    def write(path):
        with new(str(path), table().schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(table(), max_chunksize=9)

    return write


def hdf5(libver):
    def write(path):
        with h5py.File(path, "w", libver=libver) as file:
            file.create_dataset(
                "x", data=np.arange(ROWS * 6.0).reshape(ROWS, 6), chunks=(8, 3), compression="gzip", maxshape=(None, 6)
            )
            file.create_dataset(
                "ragged", data=np.array([np.arange(n % 3) for n in range(ROWS)], object), dtype=h5py.vlen_dtype("i8")
            )
            file["group/y"] = np.arange(ROWS)
            file["group/text"] = [f"row {n}" for n in range(ROWS)]
            file["link"] = h5py.SoftLink("/x")
            file["x"].attrs.update(unit="metres", scale=[1.0, 2.0])

    return write


def audio(container, codec):
    def write(path):
        import av

        tone = (8000 * np.sin(np.arange(8000) / 9)).astype("i2")
        with av.open(str(path), "w", format=container) as output:
            stream = output.add_stream(codec, rate=16_000, layout="mono")
            frame = av.AudioFrame.from_ndarray(tone[None], "s16", "mono")
            frame.rate = 16_000
            frame.pts = 0
            output.mux([*stream.encode(frame), *stream.encode()])

    return write


def text(content, compression=None):
    def write(path):
        with pa.output_stream(str(path), compression) as stream:
            stream.write(content().encode())

    return write


def records():
    return table().drop_columns("day").to_pylist()


def in_folder(prepare):
    """A file that is read as a part of the folder around it."""

    def write(path):
        prepare(path.parent)
        return path.parent

    return write


def saved(folder):
    arrow(pa.ipc.new_stream)(folder / "data-00000-of-00001.arrow")
    features = {"n": {"_type": "ClassLabel", "names": ["a", "b"]}, "text": {"_type": "Value", "dtype": "string"}}
    info = {"features": features, "splits": {"train": {"num_examples": ROWS}}}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    (folder / "state.json").write_text(
        '{"_data_files": [{"filename": "data-00000-of-00001.arrow"}], "_split": "train"}'
    )


def pictures(folder):
    for name in ("a.jpeg", "b.png"):
        (folder / name).write_bytes(picture(name[2:]))
    (folder / "metadata.csv").write_text('file_name,caption,n\na.jpeg,"A cat, asleep",1\nb.png,A dog,2\n')


# By the name of the file that is damaged. A writer may return the folder to open in its place.
SAMPLES = {
    "pax.tar": tar("w"),
    "gnu.tar": tar("w", format=tarfile.GNU_FORMAT),
    "packed.tar.gz": tar("w:gz"),
    "packed.tar.xz": tar("w:xz"),
    "stream.arrow": arrow(pa.ipc.new_stream),
    "legacy.arrow": arrow(pa.ipc.new_stream, use_legacy_format=True),
    "plain.feather": arrow(pa.ipc.new_file),
    "packed.feather": arrow(pa.ipc.new_file, compression="zstd"),
    "table.parquet": lambda path: pq.write_table(table(), path, row_group_size=9),
    "old.h5": hdf5("earliest"),
    "new.h5": hdf5("latest"),
    "array.npy": lambda path: np.save(path, np.arange(ROWS * 4.0).reshape(ROWS, 2, 2)),
    "arrays.npz": lambda path: np.savez_compressed(path, x=np.arange(ROWS * 2.0).reshape(ROWS, 2), y=range(ROWS)),
    "lines.jsonl": text(lambda: "".join(json.dumps(row) + "\n" for row in records())),
    "lines.jsonl.zst": text(lambda: "".join(json.dumps(row) + "\n" for row in records()), "zstd"),
    "array.json": text(lambda: json.dumps(records(), indent=1)),
    "table.csv": text(lambda: table().to_pandas().to_csv(index=False)),
    "tone.wav": audio("wav", "pcm_s16le"),
    "tone.flac": audio("flac", "flac"),
    "tone.mp3": audio("mp3", "libmp3lame"),
    "tone.m4a": audio("mp4", "aac"),
    "state.json": in_folder(saved),
    "dataset_info.json": in_folder(saved),
    "a.jpeg": in_folder(pictures),
    "b.png": in_folder(pictures),
    "metadata.csv": in_folder(pictures),
}
