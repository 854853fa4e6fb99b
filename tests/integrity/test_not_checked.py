"""A check of data has three outcomes. A failure of dsexplore itself is never the fault of a file or of a row."""

import sys

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import ImageFile, JpegImagePlugin

import dsexplore as dx
from dsexplore.data import measurements
from dsexplore.data.formats import parquet
from dsexplore.integrity.rows import by_rows
from dsexplore.media import images
from tests.data.test_everyday_sources import picture
from tests.data.test_text import lines, save
from tests.support import codes, finding, slow


def gone(*arguments, **options):
    raise AttributeError("a name is gone")


def write_parquet(path):
    pq.write_table(pa.table({"x": [1, 2, 3]}), path)
    return path


# A library that has changed, and our own code with a KeyError and a TypeError.
@pytest.mark.parametrize(
    "patch", [(pq.ParquetFile, "__init__", gone), (parquet, "_groups", {}.__getitem__), (parquet, "_groups", None)]
)
def test_our_failure_on_a_file_blames_no_file(tmp_path, monkeypatch, patch):
    path = write_parquet(tmp_path / "a.parquet")
    assert dx.check(path).verdict == "No damage in 1 shard with 3 rows."
    monkeypatch.setattr(*patch)
    report = dx.check(path)
    assert codes(report) == ["not-checked"] and not report.ok and report.verdict == "a.parquet could not be checked."
    assert "dsexplore failed in data/formats/parquet.py" in report.findings[0].message
    assert "Copy" not in str(report) and report.code == "" and report.findings[0].rows_left is None
    assert report.coverage.startswith("Checked, except")
    with pytest.raises(dx.DsexploreError, match="may be sound"):
        list(dx.open(path))


def test_the_librarys_own_refusal_is_damage(tmp_path):
    path = write_parquet(tmp_path / "a.parquet")
    path.write_bytes(path.read_bytes()[:-60] + b"\xff" * 52 + path.read_bytes()[-8:])
    with pytest.raises((pa.ArrowException, OSError)):
        pq.read_table(path)
    assert codes(dx.check(path)) == ["corrupt"]


def test_what_was_not_checked_stands_before_what_is_damaged(tmp_path, monkeypatch):
    write_parquet(tmp_path / "b.parquet")
    (tmp_path / "a.parquet").touch()
    monkeypatch.setattr(pq.ParquetFile, "__init__", gone)
    assert dx.check(tmp_path).verdict.startswith("b.parquet could not be checked. a.parquet is at fault.")


@pytest.mark.parametrize(
    "patch", [(measurements, "_of_array", gone), (measurements, "_non_finite", None), (by_rows, "_types", None)]
)
def test_our_failure_on_a_row_makes_no_bad_row(tmp_path, monkeypatch, patch):
    path = save(tmp_path, "a.jsonl", lines([{"x": [at, 2.0]} for at in range(3)]))
    assert "BAD_ROWS = []" in dx.check(path, deep=True).to_code()
    monkeypatch.setattr(*patch)
    report = dx.check(path, deep=True)
    assert set(codes(report)) == {"not-checked"} and not report.ok and "BAD_ROWS =" not in report.to_code()
    assert report.verdict in ("3 rows could not be checked.", "The check did not finish: it covered 0 rows.")
    assert "dsexplore failed in" in report.findings[0].message


@pytest.mark.parametrize(("owner", "name"), [(images, "_info"), (ImageFile.ImageFile, "load")])
def test_our_failure_on_a_picture_is_no_broken_picture(monkeypatch, owner, name):
    content = picture()
    monkeypatch.setattr(images, "_last_jpeg", None)
    monkeypatch.setattr(owner, name, gone)
    assert measurements.facts_of(content, "image", decode=True).fault[0] == "not-checked"


def test_jpegs_are_checked_without_pillows_inner_state(monkeypatch):
    def tile(image):
        if not sys._getframe(1).f_globals["__name__"].startswith("PIL"):
            raise AttributeError("tile")
        return vars(image)["tile"]

    content = picture(size=(64, 48))
    hidden = property(tile, lambda image, value: vars(image).update(tile=value))
    monkeypatch.setattr(JpegImagePlugin.JpegImageFile, "tile", hidden, raising=False)
    monkeypatch.setattr(images, "_last_jpeg", None)
    assert measurements.facts_of(content, "image", decode=True).fault is None
    assert measurements.facts_of(content[:-200], "image", decode=True).fault[0] == "undecodable"


def test_a_mistake_in_the_users_own_code_stays_theirs():
    stream = datasets.Dataset.from_dict({"x": [1]}).to_iterable_dataset().map(lambda row: row.x)
    with pytest.raises(dx.DamagedFileError, match="AttributeError") as caught:
        list(dx.open(stream))
    assert "dsexplore" not in str(caught.value)


@slow
def test_media_in_an_archive_are_said_to_be_unchecked(tmp_path):
    values = [{"bytes": picture(at), "path": None} for at in range(6)]
    values[1] = {"bytes": None, "path": f"zip://1.jpg::{tmp_path}/a.zip"}
    dataset = datasets.Dataset.from_dict({"image": values}).cast_column("image", datasets.Image())
    report = dx.check(dataset, deep=True)
    assert codes(report) == ["not-fetched"] and finding(report, "not-fetched").rows == (1,)
    assert report.verdict.startswith("The media of 1 row were not checked.") and "except" in report.coverage
    assert "BAD_ROWS = []" in report.to_code()
