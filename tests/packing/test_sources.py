"""Each kind of source, read back with webdataset and `datasets`."""

import datetime
import io
import json
import os
import weakref
from collections import Counter

import datasets
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import torch
import webdataset as wds
from PIL import Image

import dsexplore as dx
from tests.packing.reading import loaded, paths, picture, samples, streamed, write_pictures
from tests.support import linux_only, write_tar

pytestmark = pytest.mark.stack
ODD = ["a.b.jpg", "a_b.jpg", "a.b.JPEG", "my photo 1.5.jpg", "__x__.jpg", "größe.jpg", "long" * 30 + ".jpg"]
BOTH = pytest.mark.parametrize("kind", ["tar", "parquet"])


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    names = [f"train/{name}/{at}.jpg" for name in ("cat", "dog", "St. Bernard") for at in range(60)]
    names += [f"train/cat/{name}" for name in ODD] + [f"test/{name}/0.jpg" for name in ("cat", "dog", "yak")]
    return root, write_pictures(root, names)


def test_an_image_folder_as_tars(photos, tmp_path):
    root, files = photos
    packed = dx.pack(root, tmp_path / "train-%04d.tar", shard_size="150kB")
    assert packed.class_names == ["St. Bernard", "cat", "dog", "yak"]
    assert paths(packed, "test") == [f"{tmp_path}/test-0000.tar"]
    found = {}
    for split in ("train", "test"):
        for sample in samples(paths(packed, split)):
            name = json.loads(sample["json"])["file_name"]
            assert name.split("/")[:2] == [split, packed.class_names[int(sample["cls"])]]
            assert not {".", " "} & set(sample["__key__"])
            found[sample["__key__"]] = (name, sample["jpg"])
    assert dict(found.values()) == files and len(found) == packed.rows
    assert found["train/dog/7"][0] == "train/dog/7.jpg"
    sizes = [os.path.getsize(path) for path in paths(packed)]
    assert len(sizes) == 5 and 0.9 * max(sizes) < min(sizes) and max(sizes) <= 150_000
    assert packed.mixing > 0.95 and packed.splits[0].classes == {"cat": 67, "dog": 60, "St. Bernard": 60}
    checked = dx.check(tmp_path, manifest=packed.manifest, deep=True)
    assert {each.code for each in checked.findings} == {"class-mismatch"}  # only test has a yak
    rows = list(streamed(paths(packed), "webdataset"))
    assert len(rows) == 187 and rows[0]["jpg"].size == (24, 24)


def test_an_image_folder_as_parquet_is_what_datasets_reads_from_it(photos, tmp_path):
    root, files = photos
    packed = dx.pack(root, tmp_path / "out" / "{split}-%02d.parquet", shard_size="100kB")
    theirs = datasets.load_dataset("imagefolder", data_dir=str(root), streaming=True)
    ours = datasets.load_dataset(str(tmp_path / "out"), streaming=True)
    for split in ("train", "test"):
        assert ours[split].features == theirs[split].features
        for row in ours[split].decode(False):
            assert row["image"]["bytes"] == files[row["image"]["path"]]
            assert packed.class_names[row["label"]] == row["image"]["path"].split("/")[1]
    assert packed.rows == len(files) == sum(pq.read_metadata(path).num_rows for path in packed.shards)
    assert max(map(os.path.getsize, packed.shards)) <= 100_000
    assert not dx.check(packed.shards, manifest=packed.manifest).findings


def test_row_groups_are_small(photos, tmp_path):
    for source, rows in ((photos[0], 94), (pa.table({"n": np.arange(120_000)}), 40_000)):
        packed = dx.pack(source, tmp_path / str(rows) / "%d.parquet")
        assert pq.read_metadata(paths(packed)[0]).row_group(0).num_rows == rows


def test_one_split_keeps_the_class_numbers_of_all(photos, tmp_path):
    packed = dx.pack(photos[0], tmp_path / "%d.tar", split="test", shuffle=False)
    assert [sample["cls"] for sample in samples(packed.shards)] == [b"1", b"2", b"3"]


def test_pictures_of_two_formats(tmp_path):
    files = write_pictures(tmp_path / "in", ["a/1.jpg", "a/1.png", "b/1.jpg"])
    packed = dx.pack(tmp_path / "in", tmp_path / "out", shuffle=False)
    assert [each.get("jpg") or each["png"] for each in samples(packed.shards)] == list(files.values())
    assert [(row["image"].format, row["label"]) for row in loaded(packed)] == [("JPEG", 0), ("PNG", 0), ("JPEG", 1)]
    assert "Only some samples have jpg (2), png (1)" in str(packed)


@BOTH
def test_an_audio_folder_with_metadata(tmp_path, kind):
    (tmp_path / "in").mkdir()
    for at in range(3):
        soundfile.write(tmp_path / f"in/take {at}.v2.flac", np.sin(np.arange(800) * (at + 1) / 9), 8000)
    lines = ["file_name,text,speaker", "take 0.v2.flac,hello,4", "take 1.v2.flac,é,", "take 1.v2.flac,again,5"]
    (tmp_path / "in/metadata.csv").write_text("\n".join(lines), encoding="utf-8")
    packed = dx.pack(tmp_path / "in", tmp_path / f"out/%d.{kind}", shuffle=False)
    dataset = loaded(packed)
    if kind == "parquet":
        assert dataset.features["audio"] == datasets.Audio()
        dataset = ({**row, "audio": row["audio"]["bytes"]} for row in dataset.decode(False))
    else:
        assert len({sample["__key__"] for sample in samples(packed.shards)}) == 3
    clips = [(tmp_path / f"in/take {at}.v2.flac").read_bytes() for at in (0, 1, 1)]
    expected = list(zip(clips, ["hello", "é", "again"], [4, None, 5], strict=True))
    assert [(row["audio"], row["text"], row["speaker"]) for row in dataset] == expected


@BOTH
@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl.gz", "rows.parquet", "frame"])
def test_tables_with_missing_values(tmp_path, kind, name):
    rows = [{"id": at, "a.b": f"text {at}", "label": "xyz"[at // 100], "score": at / 8 or None} for at in range(300)]
    frame = pd.DataFrame(rows).astype({"label": "category"})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    frame.to_json(tmp_path / "rows.jsonl.gz", orient="records", lines=True)
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=70)
    size = {"tar": "100kB", "parquet": "5kB"}[kind]
    packed = dx.pack(frame if name == "frame" else tmp_path / name, tmp_path / f"out/%d.{kind}", shard_size=size)
    found = list(loaded(packed))
    assert found != rows and sorted(found, key=lambda row: row["id"]) == rows
    assert len(packed.shards) > 1 and packed.mixing > 0.9


def test_columns_that_show_their_type_late(tmp_path, monkeypatch):
    monkeypatch.setattr("dsexplore.packing.spool.LEAST_CHUNK_BYTES", 1)
    parts = [
        {"a": None, "b": 1, "meta": {"x": 1}, "tags": []},
        {"a": "text", "b": 0.5, "meta": {"y": "z"}, "tags": ["t"], "late": True},
    ]
    for at, row in enumerate(parts):
        (tmp_path / f"{at}.jsonl").write_text(json.dumps(row) + "\n")
    packed = dx.pack(f"{tmp_path}/*.jsonl", tmp_path / "out/%d.parquet", shuffle=False, shard_size=1)
    assert list(loaded(packed)) == [
        {"a": None, "b": 1.0, "meta": {"x": 1, "y": None}, "tags": [], "late": None},
        {"a": "text", "b": 0.5, "meta": {"x": None, "y": "z"}, "tags": ["t"], "late": True},
    ]


def test_a_column_of_two_types_fits_only_tars(tmp_path):
    rows = [{"a": 1}, {"a": "x"}]
    with pytest.raises(dx.SourceError, match=r"column a .* \(int, str\).*pack to \.tar"):
        dx.pack(rows, tmp_path / "%d.parquet")
    assert not os.listdir(tmp_path)
    assert list(loaded(dx.pack(rows, tmp_path / "%d.tar", shuffle=False))) == rows


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    """With pictures as bytes, as a path, in a list and missing."""
    root = tmp_path_factory.mktemp("rich")
    (root / "on.disk.jpg").write_bytes(picture(1))
    held, on_disk = {"bytes": picture(0), "path": "held.jpg"}, {"bytes": None, "path": str(root / "on.disk.jpg")}
    features = {
        "Photo": datasets.Image(),
        "label": datasets.ClassLabel(names=["no", "yes"]),
        "views": [datasets.Image()],
        "tags": datasets.Sequence(datasets.ClassLabel(names=["o", "per"])),
        "grid": datasets.Array2D((1, 2), "float32"),
        "when": datasets.Value("timestamp[us]"),
    }
    columns = {
        "Photo": [held, on_disk, None],
        "label": [1, 0, None],
        "views": [[on_disk, held], [], [held]],
        "tags": [[0, 1], [], [1]],
        "grid": [[[0.5, 1]]] * 3,
        "when": [datetime.datetime(2020, 1, 2)] * 3,
    }
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


@pytest.mark.parametrize("form", ["object", "stream", "saved", "parquet"])
def test_parquet_keeps_the_features(rich, tmp_path, form):
    rich.save_to_disk(tmp_path / "saved")
    rich.to_parquet(tmp_path / "parquet")
    source = {"object": rich, "stream": rich.to_iterable_dataset()}.get(form, tmp_path / form)
    dataset = loaded(dx.pack(source, tmp_path / "out/%d.parquet", shuffle=False))
    assert dataset.features == rich.features
    rows = list(dataset.decode(False))
    assert [row["Photo"] and row["Photo"]["bytes"] for row in rows] == [picture(0), picture(1), None]
    assert [view["bytes"] for view in rows[0]["views"]] == [picture(1), picture(0)]
    assert [row["label"] for row in rows] == [1, 0, None]


def test_a_dataset_dict_as_tars(rich, tmp_path):
    splits = datasets.DatasetDict(train=rich.select([1, 0]), validation=rich.select([2]), unused=rich.select([]))
    packed = dx.pack(splits, tmp_path / "{split}" / "part-%03d.tar", shuffle=False)
    assert packed.shards == [f"{tmp_path}/{name}/part-000.tar" for name in ("train", "validation")]
    assert [sample["jpg"] for sample in samples(paths(packed))] == [picture(1), picture(0)]
    second = list(loaded(packed))[1]
    assert (second["label"], second["tags"], second["when"]) == (1, [0, 1], "2020-01-02T00:00:00")
    assert [view.size for view in second["views"]] == [(24, 24)] * 2
    [missing] = loaded(packed, "validation")
    assert missing["Photo"] is None and missing["label"] is None
    assert "no shards of unused" in str(packed)
    assert dx.check(tmp_path, manifest=packed.manifest).ok


@BOTH
def test_tars_whose_keys_start_again_in_each(tmp_path, kind):
    def members(shard, at):
        return {"waveform.flac": b"fLaC%d %d" % (shard, at), "transcript.text": b"words", "speaker.id": b"%d" % shard}

    for shard, mode in enumerate(["w", "w:gz"]):
        listing = {f"./v1.0/{at}.{name}": each for at in range(9) for name, each in members(shard, at).items()}
        write_tar(tmp_path / f"speech-{shard}.tar", listing, mode)
    packed = dx.pack(f"{tmp_path}/speech-{{0..1}}.tar", tmp_path / f"out/%d.{kind}", shard_size="20kB")
    expected = Counter(tuple(members(shard, at).values()) for shard in range(2) for at in range(9))
    if kind == "tar":
        found = samples(packed.shards)
        assert len({sample["__key__"] for sample in found}) == 18
        assert Counter(tuple(sample[name] for name in members(0, 0)) for sample in found) == expected
        assert {row["speaker.id"] for row in loaded(packed)} == {0, 1}
    else:
        rows = list(loaded(packed).decode(False))
        assert {(row["waveform.flac"]["bytes"], row["transcript.text"], row["speaker.id"]) for row in rows} == {
            (sound, "words", int(speaker)) for sound, _, speaker in expected
        }


@BOTH
def test_arrays_keep_their_values_and_types(tmp_path, kind):
    x = np.random.default_rng(0).normal(size=(40, 2, 3)).astype(">f4")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"], file["y"], file["name"] = x, np.arange(40, dtype="u1") // 20, ["é"] * 40
    np.save(tmp_path / "a.npy", x)
    for name, key, options in (("a.h5", "/x", {"key": ["x", "y", "name"]}), ("a.npy", "value", {})):
        packed = dx.pack(tmp_path / name, tmp_path / f"{name}.out/%d.{kind}", shuffle=False, **options)
        rows = list(loaded(packed))
        assert np.array_equal([row[key] for row in rows], x)
        if kind == "tar":
            assert rows[0][key].dtype == x.dtype
        else:
            assert pq.read_schema(packed.shards[0]).field(key).type.value_type.value_type == pa.float32()
        if options:
            assert (rows[39]["/y"], rows[39]["/name"]) == (1, "é".encode()) and packed.mixing < 0.2


@BOTH
def test_a_torch_dataset_of_decoded_pictures(tmp_path, kind):
    image = Image.open(io.BytesIO(picture(0))).convert("L")
    packed = dx.pack([(image, torch.ones(2), torch.tensor(3))] * 2, tmp_path / f"%d.{kind}")
    row = next(iter(loaded(packed)))
    assert (row["0"].tobytes(), list(row["1"]), row["2"]) == (image.tobytes(), [1, 1], 3)


class Tracked(dict):
    """A dict that a weak reference can follow."""


def test_a_generator_of_samples_is_written_as_by_shard_writer_and_not_kept(tmp_path):
    seen = []

    def speech():
        for at in range(20):
            sample = Tracked(
                {"__key__": f"u{at}", "waveform.flac": b"fLaC%d" % at, "transcript.text": "é", "speaker.id": at}
            )
            sample.update(json={"a": [1]}, npy=np.arange(3))
            seen.append(weakref.ref(sample))
            yield sample
        alive.append(sum(each() is not None for each in seen))

    alive = []
    packed = dx.pack(speech(), tmp_path / "ours/%d.tar", shuffle=False)
    with wds.TarWriter(str(tmp_path / "theirs.tar")) as writer:
        for sample in speech():
            writer.write(dict(sample))
    through = dx.pack(packed.shards, tmp_path / "parquet/%d.parquet", shuffle=False)
    back = dx.pack(through.shards, tmp_path / "back/%d.tar", shuffle=False)
    assert list(dx.open(packed.shards)) == list(dx.open(tmp_path / "theirs.tar")) == list(dx.open(back.shards))
    assert alive[0] < 10 and loaded(packed)[3]["json"] == {"a": [1]}


def test_a_webdataset_object_is_packed_as_its_tars(tmp_path):
    source = str(write_tar(tmp_path / "a.tar", {"a.jpg": picture(0), "a.cls": b"3"}))
    for name, each in (("files", source), ("object", wds.WebDataset(source, shardshuffle=False))):
        packed = dx.pack(each, tmp_path / name / "%d.parquet")
        assert list(dx.open(packed.shards)) == [{"__key__": "a", "jpg": {"bytes": picture(0), "path": None}, "cls": 3}]


def test_targets_that_never_repeat_are_no_classes(tmp_path):
    packed = dx.pack([{"target": f"summary {at}", "file": tmp_path} for at in range(20)], tmp_path / "%d.parquet")
    assert packed.mixing is None and "class" not in packed.verdict


def test_nothing_is_pickled(tmp_path):
    with pytest.raises(dx.SourceError, match="Row 1 of list has a set"):
        dx.pack([{"a": 1}, {"a": {2}}], tmp_path / "%d.tar")


@BOTH
def test_a_row_cannot_name_any_file(tmp_path, kind):
    (tmp_path / "notes").write_text("private")
    for path, cause in ((tmp_path / "notes", "no picture"), ("s3://bucket/a.jpg", "no file on this machine")):
        table = pa.table({"image": [{"bytes": None, "path": str(path)}]})
        source = datasets.Dataset(table).cast_column("image", datasets.Image())
        with pytest.raises(dx.DamagedFileError, match=cause):
            dx.pack(source, tmp_path / f"out/%d.{kind}")


@pytest.mark.slow
@linux_only
def test_workers_share_the_shards(photos, tmp_path):
    module = {}
    exec(dx.pack(photos[0], tmp_path, shard_size="150kB").to_code(), module)
    loader = torch.utils.data.DataLoader(module["load_shards"](), None, num_workers=2, multiprocessing_context="fork")
    assert sorted(row["file_name"] for row in loader) == sorted(name for name in photos[1] if name.startswith("train"))
