"""The shuffle, the cuts, the names, and what is left out."""

import json
import os
import tarfile
from collections import Counter
from contextlib import closing

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dsexplore as dx
from dsexplore.cli import main
from dsexplore.packing.cuts import even_cuts
from dsexplore.packing.naming import names_of
from dsexplore.packing.spool import Chunk, Spool
from dsexplore.packing.tars import _header
from tests.packing.reading import contents, paths, samples, write_pictures
from tests.support import slow, write_tar

BOTH = pytest.mark.parametrize("kind", ["tar", "parquet"])
ROWS = [{"n": at, "label": at // 100, "x": 1 / (at + 3)} for at in range(400)]


def numbers(packed, split="train"):
    if packed.format == "tar":
        return [json.loads(sample["json"])["n"] for sample in samples(paths(packed, split))]
    return [row["n"] for row in dx.open(paths(packed, split))]


@pytest.mark.parametrize("name", ["a.jpg", "z" * 100, "z" * 101, "é.jpg"])
@pytest.mark.parametrize("size", [0, 123_456, 8**11 - 1, 8**11])
def test_a_header_is_that_of_tarfile(name, size):
    header = tarfile.TarInfo(name)
    header.size = size
    assert _header(name, size) == header.tobuf(tarfile.PAX_FORMAT, "utf-8")


def test_every_order_has_the_same_chance():
    def order(seed):
        with closing(Spool(seed)) as spool:
            for rows in ([0, 1], [2]):
                spool.add(Chunk(pa.table({"n": rows}), np.array(rows), np.array(rows, "i2")))
            return tuple(spool.order().sizes)

    counts = Counter(map(order, range(600)))
    assert len(counts) == 6 and min(counts.values()) > 70


@BOTH
def test_the_seed_settles_the_order_across_chunks_and_shards(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("dsexplore.data.formats.batch.CHUNK_ROWS", 30)
    monkeypatch.setattr("dsexplore.packing.spool.LEAST_CHUNK_BYTES", {"tar": 20_000, "parquet": 1000}[kind])

    def packed(name, **options):
        return dx.pack(
            ROWS, tmp_path / name / f"%02d.{kind}", shard_size={"tar": 110_000, "parquet": 2500}[kind], **options
        )

    first, again, other, plain = packed("a"), packed("b"), packed("c", seed=1), packed("d", shuffle=False)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert numbers(again) != numbers(other) and sorted(numbers(other)) == numbers(plain) == list(range(400))
    assert len(first.shards) > 2 and first.mixing > 0.95 and plain.mixing < 0.3
    for shard in first.splits[0].shards:
        rows = numbers(
            dx.pack(shard.path, tmp_path / "e" / os.path.basename(shard.path).replace(".", "") / f"%d.{kind}")
        )
        assert shard.classes == Counter(str(n // 100) for n in rows) and len(shard.classes) == 4
    assert "well mixed" in first.verdict and "poorly mixed" in plain.verdict
    assert "<img" in first._repr_html_()
    assert dx.load(first.save(tmp_path / "packed.json")).to_dict() == first.to_dict()


@pytest.mark.parametrize(
    ("sizes", "limit", "lengths"),
    [([1] * 101, 100, [51, 50]), ([1] * 100, 100, [100]), ([6] * 3, 10, [1, 1, 1]), ([1, 1, 50, 1, 1], 10, [2, 1, 2])],
)
def test_cuts(sizes, limit, lengths):
    assert [cut.stop - cut.start for cut in even_cuts(np.array(sizes), limit)] == lengths


@pytest.mark.parametrize(
    ("destination", "splits", "names"),
    [
        ("s3://b/out/train-%04d.tar", ["train", "test"], ["out/train-0007.tar", "out/test-0007.tar"]),
        ("s3://b/cifar_val_%d.tar", ["a", "b"], ["cifar_a_7.tar", "cifar_b_7.tar"]),
        ("s3://b/constraint-%d.tar", ["train", "../x"], ["train-constraint-7.tar", "_._x-constraint-7.tar"]),
        ("s3://b/{split}/x/%02d.parquet", ["a", "b"], ["a/x/07.parquet", "b/x/07.parquet"]),
        ("s3://b/{split}/shard-%d.tar", ["test"], ["test/shard-7.tar"]),
        ("s3://b/out", ["train"], ["out/train-00007.tar"]),
    ],
)
def test_names(destination, splits, names):
    found = names_of(destination, splits)
    assert [f"{found.folder}/{each.name(7)}" for each in found.by_split.values()] == [
        f"s3://b/{name}" for name in names
    ]


@pytest.mark.parametrize(
    ("destination", "options", "message"),
    [
        ("a.tar", {}, "one place for the number"),
        ("a-%d.tar.gz", {}, "ends in .tar or .parquet"),
        ("pipe:cat > a-%d.tar", {}, "to appear whole"),
        ("a-%d.tar", {"shard_size": "large"}, "not a size"),
        ("a-%d.tar", {"seed": None}, "whole number"),
        ("a-%d.tar", {"skip": [3]}, "deep=True"),
        ("a-%d.tar", {"executor": 4}, "Executor"),
        ("in/out/a-%d.tar", {}, "inside the source"),
    ],
)
def test_a_wrong_call_writes_nothing(tmp_path, monkeypatch, destination, options, message):
    monkeypatch.chdir(tmp_path)
    write_pictures(tmp_path / "in", ["a.jpg"])
    with pytest.raises(dx.OptionError, match=message):
        dx.pack("in", destination, **options)
    assert list(contents(tmp_path)) == ["a.jpg"]


@BOTH
def test_lines_that_do_not_parse_are_skipped(tmp_path, kind):
    lines = [json.dumps(row) for row in ROWS[:40]]
    lines[0] = lines[17] = lines[18] = lines[39] = '{"n": '
    for name, own in (("train-0", lines[1:20]), ("train-1", lines[20:]), ("test", lines[1:3] + lines[:1])):
        (tmp_path / f"{name}.jsonl").write_text("\n".join(own).replace("label", "y" if name == "test" else "label"))
    source = {"train": f"{tmp_path}/train-*.jsonl", "test": f"{tmp_path}/test.jsonl"}
    with pytest.raises(dx.DamagedFileError, match=r"train-0.jsonl.* line 17.*skip="):
        dx.pack(source, tmp_path / f"out/%d.{kind}")
    packed = dx.pack(source, tmp_path / f"out/%d.{kind}", skip=dx.check(source, deep=True), shuffle=False)
    assert numbers(packed) == [n for n in range(1, 39) if n not in (17, 18)] and numbers(packed, "test") == [1, 2]
    assert "Left out 4 bad rows" in packed.verdict


@slow
def test_bad_pictures_and_a_cut_shard_are_skipped(tmp_path):
    good = write_pictures(tmp_path / "in", [f"{at}.jpg" for at in range(30)])
    for shard in range(3):
        own = {name: b"no picture" if name == "25.jpg" else good[name] for name in list(good)[shard * 10 :][:10]}
        write_tar(tmp_path / f"{shard}.tar", own)
    os.truncate(tmp_path / "1.tar", 5000)
    report = dx.check(f"{tmp_path}/*.tar", deep=True)
    packed = dx.pack(f"{tmp_path}/*.tar", tmp_path / "out", skip=report, shuffle=False)
    assert [int(sample["__key__"]) for sample in samples(packed.shards)] == [
        *range(10),
        20,
        21,
        22,
        23,
        24,
        26,
        27,
        28,
        29,
    ]
    assert "1 damaged file" in str(packed)
    with pytest.raises(dx.OptionError, match="other rows"):
        dx.pack(tmp_path / "2.tar", tmp_path / "other", skip=report)


@BOTH
def test_a_damaged_first_file_is_skipped(tmp_path, kind):
    for at in range(2):
        pq.write_table(pa.table({"n": [at]}), tmp_path / f"{at}.parquet")
    os.truncate(tmp_path / "0.parquet", 50)
    report = dx.load(dx.check(f"{tmp_path}/*.parquet").save(tmp_path / "report.json"))
    assert numbers(dx.pack(f"{tmp_path}/*.parquet", tmp_path / f"out/%d.{kind}", skip=report)) == [1]


def test_packing_mends_repeated_keys_and_so_does_not_skip_them(tmp_path):
    source = write_tar(tmp_path / "a.tar", [("a.txt", b"one"), ("a.txt", b"two")])
    report = dx.check(source)
    packed = dx.pack(source, tmp_path / "out", skip=report, shuffle=False)
    assert not report.ok and [sample["txt"] for sample in samples(packed.shards)] == [b"one", b"two"]


def test_splits_with_other_classes_are_refused(tmp_path):
    splits = {name: datasets.Dataset.from_dict({"y": [name]}).class_encode_column("y") for name in ("train", "test")}
    with pytest.raises(dx.SourceError, match="other classes in y"):
        dx.pack(splits, tmp_path)


def test_a_report_of_another_order_is_refused(tmp_path):
    dataset = datasets.Dataset.from_dict({"n": range(50), "x": [0.5] * 49 + [float("nan")]})
    report = dx.check(dataset, deep=True)
    with pytest.raises(dx.OptionError, match="another order"):
        dx.pack(dataset.shuffle(seed=0), tmp_path / "%d.parquet", skip=report)
    assert sorted(numbers(dx.pack(dataset, tmp_path / "%d.parquet", skip=report))) == list(range(49))


def test_a_report_skips_only_the_rows_that_it_has_counted(tmp_path):
    source = tmp_path / "a.jsonl"
    source.write_text('{"n": 0}\n{"n": \n{"n": 2}\n{"n": 3}\n')
    (tmp_path / "b.jsonl").write_text('{"n": 0}\n{"n": 1}\n')
    report = dx.check(source, deep=True)
    saved = dx.load(report.save(tmp_path / "report.json"))
    assert numbers(dx.pack(source, tmp_path / "out/%d.tar", skip=saved, shuffle=False)) == [0, 2, 3]
    for other, skip in ((tmp_path / "b.jsonl", saved), (dx.open(source, bad_lines="skip"), report)):
        with pytest.raises(dx.OptionError, match="other rows"):
            dx.pack(other, tmp_path / "other", skip=skip)
    with pytest.warns(UserWarning, match="put last"):
        view = dx.open(source).sort("n", descending=True)
    assert numbers(dx.pack(view, tmp_path / "view/%d.tar", skip=saved, shuffle=False)) == [3, 2, 0]
    of_view = dx.load(dx.check(view, deep=True).save(tmp_path / "of_view.json"))
    with pytest.raises(dx.OptionError, match="loaded report"):
        dx.pack(source, tmp_path / "other", skip=of_view)


@slow
def test_a_report_of_rows_that_were_mended_since_is_refused(tmp_path):
    lines = tmp_path / "a.jsonl"
    lines.write_text('{"n": 0}\n{"n": ??\n')
    os.utime(lines, (1, 1))
    report = dx.check(lines, deep=True)
    lines.write_text('{"n": 0}\n{"n": 1}\n')
    with pytest.raises(dx.OptionError, match="has changed since"):
        dx.pack(lines, tmp_path / "out", skip=report)
    write_pictures(tmp_path / "in", ["a.jpg", "c.jpg"])
    (tmp_path / "in/b.jpg").write_bytes(b"")
    report = dx.check(tmp_path / "in")
    view = dx.open(tmp_path / "in").where("__key__ > 'b'")
    assert dx.pack(view, tmp_path / "before", skip=report).splits[0].rows == 1
    write_pictures(tmp_path / "in", ["d.jpg"])
    (tmp_path / "in/b.jpg").unlink()
    with pytest.raises(dx.OptionError, match=r"is b\.jpg, and here it is c\.jpg"):
        dx.pack(dx.open(tmp_path / "in").where("__key__ > 'b'"), tmp_path / "out", skip=report)


@slow
def test_the_command(tmp_path, capsys):
    write_pictures(tmp_path / "in", [f"{name}/{at}.jpg" for name in "ab" for at in range(5)])
    (tmp_path / "in/a/3.jpg").write_bytes(b"cut")
    call = ["pack", f"{tmp_path}/in", f"{tmp_path}/out/train-%04d.tar", "--shard-size", "20kB"]
    assert main([*call, "--skip"]) == 0
    assert "Packed 9 rows into 2 WebDataset shards" in capsys.readouterr().out
    assert main(["check", f"{tmp_path}/out", "--manifest", f"{tmp_path}/out/.manifest.json"]) == 0
    assert main([*call[:2], f"{tmp_path}/b/%d.parquet", "--where", "label = 'b'"]) == 0
    assert "Packed 5 rows into 1 Parquet shard" in capsys.readouterr().out
    assert main(call) == 2
    assert "not overwritten" in capsys.readouterr().err


@pytest.fixture
def reviews(tmp_path):
    """Two splits, each with a row of no finite score."""
    (tmp_path / "in").mkdir()
    for split, start in (("train", 0), ("test", 100)):
        rows = "".join(f"{start + at},{'inf' if at == 7 else at / 3}\n" for at in range(20))
        (tmp_path / f"in/{split}.csv").write_text(f"n,score\n{rows}")
    return tmp_path / "in"


@slow
def test_other_libraries_read_the_folder_of_two_jobs(reviews, tmp_path):
    for split in ("train", "test"):
        dx.pack(reviews, tmp_path / f"out/{split}-%d.parquet", split=split)
    assert pq.read_table(tmp_path / "out").num_rows == 40
    loaded = datasets.load_dataset("parquet", data_dir=str(tmp_path / "out"), cache_dir=str(tmp_path / "cache"))
    assert loaded.num_rows == {"train": 20, "test": 20}


def test_a_dict_of_views_takes_its_own_report_and_no_other(reviews, tmp_path):
    def views(condition):
        return {split: dx.open(reviews, split=split).where(condition) for split in ("train", "test")}

    odd = views("n % 2 = 1")
    report = dx.check(odd, deep=True)
    packed = dx.pack(odd, tmp_path / "out/train-%d.parquet", skip=report, shuffle=False)
    assert numbers(packed, "test") == [n for n in range(101, 120, 2) if n != 107] and packed.skipped_rows == 2
    for condition in ("n % 2 = 0", "n % 2 = 1 and n % 100 <> 19 or n % 100 = 18"):
        with pytest.raises(dx.OptionError, match="other rows"):
            dx.pack(views(condition), tmp_path / "other/train-%d.parquet", skip=report)


def test_a_split_under_the_name_of_another_is_said(reviews, tmp_path):
    assert "named as those of train" in str(dx.pack(reviews, tmp_path / "a/train-%d.tar", split="test"))
    assert "named as" not in str(dx.pack(reviews, tmp_path / "b/test-%d.tar", split="test"))
