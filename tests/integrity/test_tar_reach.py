"""Whole tars of which webdataset gives less than they hold."""

import bz2
import gzip
import lzma
import re
import shutil
import subprocess
import tarfile
from contextlib import suppress

import pyarrow as pa
import pytest
import webdataset

import dsexplore as dx
from tests.integrity.exports import defined
from tests.support import codes, finding, linux_only, stack, write_tar

pytestmark = stack


def archive(path, keys):
    return write_tar(path, {f"{key}.{kind}": b"1" for key in keys for kind in ("cls", "txt")}).read_bytes()


def by_webdataset(path):
    """How many samples it gives before it ends or raises."""
    samples = []
    with path.open("rb") as stream, suppress(tarfile.ReadError, tarfile.CompressionError, EOFError):
        members = webdataset.tariterators.tar_file_expander([{"url": "", "stream": stream}])
        samples.extend(webdataset.tariterators.group_by_keys(members))
    return len(samples)


def unpacked_as_advised(path, fix):
    command = re.search("`(.*)`", fix)[1].split()
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    plain = path.with_name("plain.tar")
    plain.write_bytes(subprocess.run(command, input=path.read_bytes(), capture_output=True, check=True).stdout)
    return plain


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_joined_archives(tmp_path, pack):
    path = tmp_path / "c.tar"
    path.write_bytes(pack(archive(tmp_path / "a.tar", "ab") + archive(tmp_path / "b.tar", "cde")))
    report = dx.check(path)
    assert codes(report) == ["hidden-samples"] and not report.ok
    assert f"after {by_webdataset(path)} of 5 samples" in report.findings[0].message
    assert len(list(defined(report)["load_intact"]())) == 5


@linux_only
def test_archives_that_tar_has_joined_are_whole(tmp_path):
    archive(tmp_path / "a.tar", "ab"), archive(tmp_path / "b.tar", "cde")
    subprocess.run(["tar", "--concatenate", "-f", "a.tar", "b.tar"], cwd=tmp_path, check=True)
    assert by_webdataset(tmp_path / "a.tar") == 5 and codes(dx.check(tmp_path / "a.tar")) == []


@pytest.mark.parametrize("seam", [4096, 4700, -512, None])
@pytest.mark.parametrize("codec", [gzip, bz2, lzma])
def test_several_streams(tmp_path, codec, seam):
    content = archive(tmp_path / "a.tar", "abcd").ljust(20480, b"\0")[:10240]
    path = tmp_path / "b.tar"
    path.write_bytes(b"".join(map(codec.compress, [content[:seam], content[seam:]] if seam else [content])))
    report = dx.check(path)
    assert codes(report) == ([] if by_webdataset(path) == 4 else ["hidden-samples"])
    assert report.ok == (seam in (-512, None))
    if not report.ok:
        plain = unpacked_as_advised(path, report.findings[0].fix)
        assert by_webdataset(plain) == 4 and codes(dx.check(plain)) == []


@pytest.mark.parametrize("codec", ["zstd", "lz4"])
def test_compression_that_webdataset_may_lack(tmp_path, codec):
    path = tmp_path / "b.tar"
    with pa.CompressedOutputStream(str(path), codec) as stream:
        stream.write(archive(tmp_path / "a.tar", "ab"))
    report = dx.check(path)
    assert codes(report) == ([] if by_webdataset(path) == 2 else ["unread-compression"])
    if report.findings:
        assert by_webdataset(unpacked_as_advised(path, finding(report, "unread-compression").fix)) == 2
