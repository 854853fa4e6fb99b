"""Files that are still being written."""

import os

import pytest
import webdataset as wds

import dsexplore as dx
from dsexplore.integrity import files
from tests.support import codes, linux_only, write_tar


@linux_only
@pytest.mark.parametrize("samples", [0, 5])
def test_a_tar_whose_writer_is_open(tmp_path, samples):
    write_tar(tmp_path / "0.tar", {"a.bin": b"1"})
    with wds.TarWriter(str(tmp_path / "1.tar")) as writer:
        for n in range(samples):
            writer.write({"__key__": str(n), "bin": b"1" * 30_000})
        report = dx.check(tmp_path, deep=True)
        assert codes(report) == ["still-written"] and f"process {os.getpid()} " in report.findings[0].message
        assert not report.ok and "at fault" not in report.verdict and "opy" not in report.findings[0].fix
        writer.write({"__key__": "last", "bin": b"1"})
    assert dx.check(tmp_path).ok


@pytest.mark.parametrize("start", ["", "file://"])
@pytest.mark.parametrize(("step", "code"), [(100, "still-written"), (0, "truncated")])
def test_a_tar_that_grows_during_the_check(tmp_path, monkeypatch, start, step, code):
    path = write_tar(tmp_path / "a.tar", {"a.bin": b"1" * 30_000})
    os.truncate(path, 20_000)
    examine_once = files._examine_once

    def while_it_grows(*arguments):
        result = examine_once(*arguments)
        with path.open("ab") as stream:
            stream.write(b"1" * step)
        return result

    monkeypatch.setattr(files, "_examine_once", while_it_grows)
    with path.open("rb"):  # a reader is no writer
        assert codes(dx.check(f"{start}{path}")) == [code]


def test_a_whole_file_may_be_open_for_writing(tmp_path):
    path = write_tar(tmp_path / "a.tar", {"a.bin": b"1"})
    with path.open("ab"):
        assert dx.check(path).findings == []
