"""Each stated limit: what lies below it reads, and what lies beyond is refused by name."""

import gzip
import io
import json
import struct
import tarfile
import zlib

import h5py
import numpy as np
import pyarrow as pa
import pytest
from braceexpand import braceexpand
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import dsexplore as dx
from dsexplore.base import limits
from dsexplore.storage.listing import _name_count
from tests.support import MIB, codes, slow, stack, write_tar


def refused(path, words, code="over-limit", deep=True):
    with pytest.raises(dx.DamagedFileError, match=words) as caught:
        list(dx.open(path))
    assert path.name in str(caught.value) and code in codes(dx.check(path, deep=deep))


@pytest.mark.parametrize(
    "pattern", ["a{0..99999999999}", "{0..999}{0..999}{0..999}", "{x,{0..99999}{0..99999}}", "{a..z}" * 9, "{a,b}" * 64]
)
def test_braces(pattern):
    for source in (f"{pattern}.tar", f"pipe:cat {pattern}", f"memory://{pattern}"):
        with pytest.raises(dx.SourceError, match="more than 1,000,000 files"):
            dx.open(source)


PATTERNS = st.recursive(
    st.sampled_from(["a", ",", "{08..11}", "{9..1..3}", "{-2..2}", "{a..e..2}", "{}"]),
    lambda inner: st.lists(inner, min_size=1, max_size=3).flatmap(
        lambda parts: st.sampled_from(["".join(parts), "{" + ",".join(parts) + "}"])
    ),
    max_leaves=6,
)


@slow
@settings(derandomize=True, database=None, deadline=None)
@given(PATTERNS)
def test_names_are_counted_as_braceexpand_gives_them(pattern):
    assert _name_count(pattern) == len(list(braceexpand(pattern)))


def test_tar_headers(tmp_path):
    write_tar(path := tmp_path / "a.tar", {"n" * 100_000 + ".txt": b"long"})
    assert dx.open(path)[0]["txt"] == b"long"
    write_tar(path, {"n" * 2 * MIB + ".txt": b"long"})
    refused(path, "over the limit of 1 MiB", "corrupt")


def test_a_member_too_large_to_preview(tmp_path):
    header = tarfile.TarInfo("0.bin")
    header.size = 64 * 2**30
    with (path := tmp_path / "a.tar").open("wb") as file:
        file.write(header.tobuf())
        file.truncate(file.tell() + header.size + 1024)
    assert dx.open(path).head()["bin"][0] == "64.0 GiB, too large to preview"


def test_a_packed_tar_that_claims_a_terabyte(tmp_path):
    header = tarfile.TarInfo("0.bin")
    header.size = 2**40
    (path := tmp_path / "a.tar.gz").write_bytes(gzip.compress(header.tobuf() + bytes(MIB)))
    with pytest.raises(dx.DamagedFileError, match=r"over the limit of 1\.0 GiB or 200 times"):
        dx.open(path).head()
    assert codes(dx.check(path)) == ["over-limit"]


def packed_lines(path, rows):
    path.write_bytes(gzip.compress(b'{"text": "%s"}\n' % (b"a" * 100_000) * rows))


def packed_arrow(path, rows):
    table = pa.table({"text": ["a" * 100_000] * rows})
    with pa.ipc.new_file(str(path), table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)


def packed_parquet(path, rows):
    import pyarrow.parquet as pq

    pq.write_table(pa.table({"text": ["a" * 100_000] * rows}), path, compression="zstd", use_dictionary=False)


def packed_hdf5(path, rows):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=np.ones((rows, 100_000), "u1"), chunks=(rows, 100_000), compression="gzip")


@slow
@stack
@pytest.mark.parametrize("write", [packed_lines, packed_arrow, packed_parquet, packed_hdf5])
def test_unpacking(write, tmp_path, monkeypatch):
    write(path := tmp_path / "packed", 100)
    assert len(list(dx.open(path))) == 100 and dx.check(path).ok
    monkeypatch.setattr(limits, "FREE_UNPACKED_BYTES", 4 * MIB)
    refused(path, "unpacks from")


def test_rows_that_take_no_room(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((2**40, 0)))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (2**40, 4), "f4", chunks=(64, 4))
    for path in tmp_path.iterdir():
        assert len(dx.open(path).head()) == 20 and codes(dx.check(path, deep=True)) == ["over-limit"]


def png_of(side):
    Image.new("1", (1, 1)).save(buffer := io.BytesIO(), "png")
    header = b"IHDR" + struct.pack(">II", side, side) + buffer.getvalue()[24:29]
    return buffer.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + buffer.getvalue()[33:]


@slow
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [11_000, 100_000])
def test_pixels(tmp_path, side):
    path = write_tar(tmp_path / "a.tar", {"0.png": png_of(side)})
    assert "over the limit of 100,000,000 pixels" in dx.explore(path).page["rows"][0]["cells"][1]["text"]
    assert codes(dx.check(path, deep=True)) == ["undecodable"]


@slow
def test_a_member_that_unpacks_without_end(tmp_path):
    packer = zlib.compressobj(1, wbits=31)
    bomb = b"".join([*(packer.compress(bytes(MIB)) for _ in range(300)), packer.flush()])
    path = write_tar(tmp_path / "a.tar", {"0.txt.gz": bomb, "0.txt.gz.gz": gzip.compress(bomb)})
    assert [value.split(",")[0] for value in dx.open(path).head().iloc[0, 1:]] == ["gzip", "binary"]


def nested(depth):
    return '{"a": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


@stack
@pytest.mark.parametrize("depth", [101, 900, 200_000])
def test_nested_json(tmp_path, depth):
    for name, form in {"a.jsonl": "{}\n", "a.json": "[{}]"}.items():
        (path := tmp_path / name).write_text(form.format(nested(100)))
        assert dx.open(path)[0] == json.loads(nested(100)) and dx.check(path, deep=True).ok
        assert dx.explore(path).page["rows"][0]["cells"][0]["kind"] == "json"
        path.write_text(form.format(nested(depth)))
        refused(path, "over the limit of 100 levels")
    path = write_tar(tmp_path / "a.tar", {"0.json": nested(depth).encode()})
    assert dx.open(path).head()["json"][0].startswith("unreadable")
    assert codes(dx.check(path, deep=True)) == ["undecodable"]


def test_nested_groups(tmp_path):
    for depth in (100, 2000):
        with h5py.File(path := tmp_path / f"{depth}.h5", "w") as file:
            file["g/" * depth + "x"] = [1, 2]
    assert len(dx.open(tmp_path / "100.h5")) == 2
    refused(path, "over the limit of 100 levels")


@stack
@pytest.mark.parametrize("layout", [{}, {"chunks": (4,)}], ids=["contiguous", "chunked"])
@pytest.mark.parametrize("damage", ["heap", "length", "length and address"])
def test_text_in_hdf5_that_would_hang_or_exhaust_the_library(tmp_path, layout, damage):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("text", data=[f"row {n}" for n in range(8)], **layout)
    content = path.read_bytes()
    heap = content.index(b"GCOL")
    at = content.rindex(struct.pack("<IQ", 5, heap))
    at, new = {"heap": (heap + 40, bytes(16)), "length": (at, b"\xff" * 4)}.get(damage, (at, b"\xff" * 8))
    path.write_bytes(content[:at] + new + content[at + len(new) :])
    refused(path, "broken heap" if damage == "heap" else "claims a value of 4.0 GiB", "corrupt")
    assert dx.open(path).head()["/text"].str.startswith("unreadable: the file ").all()
    assert "unreadable" in dx.open(path).summary().loc["/text", "values"]


@stack
def test_an_attribute_that_claims_gigabytes(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=[1]).attrs["unit"] = "metre"
    content = path.read_bytes()
    path.write_bytes(content.replace(struct.pack("<II", 5, content.index(b"GCOL")), b"\xff" * 8))
    with pytest.raises(dx.DamagedFileError, match="claims a value"):
        dx.open(path).arrays  # noqa: B018
    assert not dx.check(path).ok
