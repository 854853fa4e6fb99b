"""The export of a deep check finds the bad rows by what they are, in the datasets of the real libraries."""

import random
import shutil

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import webdataset as wds
from PIL import Image

import dsexplore as dx
from dsexplore.base.optional import private
from dsexplore.integrity.rows import _internals
from tests.data.test_everyday_sources import fill, picture, sound
from tests.data.test_text import lines, save
from tests.integrity.exports import defined, skipper
from tests.support import run_python, slow, stack, write_tar

pytestmark = slow


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "SLEEP_TIME_ON_THREADS_SHUTDOWN", 0, raising=False)


def load(kind, files, **options):
    return datasets.load_dataset(kind, data_files=list(map(str, files)), split="train", **options)


def ids(dataset, column="id"):
    return [row[column] for row in dataset]


def cut(content):
    return content[: len(content) // 2]


BAD_IDS = {12, 47, 95}


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """Ten shards with unpadded numbers. One row has NaN, one a null text, and one a cut picture."""
    folder = tmp_path_factory.mktemp("tables")
    features = {"id": datasets.Value("int64"), "text": datasets.Value("string"), "image": datasets.Image()}
    schema = datasets.Features({**features, "x": datasets.Sequence(datasets.Value("float64"))}).arrow_schema
    for shard in range(10):
        rows = [
            {
                "id": at,
                "text": None if at == 47 else f"text {at}",
                "image": {"bytes": cut(picture(at)) if at == 95 else picture(at), "path": None},
                "x": [np.nan if at == 12 else at / 7] * 50,
            }
            for at in range(10 * shard, 10 * shard + 10)
        ]
        pq.write_table(pa.Table.from_pylist(rows, schema), folder / f"shard-{shard + 1}.parquet")
    report = dx.check(folder, deep=True)
    return folder, defined(report) | {"_code": report.to_code()}


def undecoded(dataset):
    return dataset.cast_column("image", datasets.Image(decode=False))


def test_the_numbers_are_those_of_load_dataset(tables):
    folder, names = tables
    dataset = datasets.load_dataset(str(folder), split="train")
    assert set(dataset.select(names["BAD_ROWS"])["id"]) == BAD_IDS
    assert {name for name in names if not name.startswith("_")} == {"BAD_ROWS", "without_bad_rows"}


CHANGES = {
    "as loaded": lambda data: data,
    "shuffled": lambda data: data.shuffle(seed=1),
    "filtered": lambda data: data.filter(lambda at: at % 4 != 0, input_columns="id"),
    "filtered and flattened": lambda data: data.filter(lambda at: at % 4 != 0, input_columns="id").flatten_indices(),
    "a slice with no bad row": lambda data: data.select(range(30, 33)),
    "oversampled": lambda data: datasets.concatenate_datasets([data, data.shuffle(seed=0)]),
    "with a new column": lambda data: data.add_column("more", [1] * 100).shuffle(seed=0).select(range(70)),
    "another column cast": lambda data: data.cast_column("id", datasets.Value("float32")),
    "as tensors": lambda data: data.with_format("torch", columns=["id", "image"]),
}


@stack
@pytest.mark.parametrize("change", CHANGES)
def test_a_dataset_in_any_order(tables, change):
    folder, names = tables
    dataset = CHANGES[change](load("parquet", sorted(folder.iterdir(), reverse=True)))
    before = dataset.with_format("arrow")[:]["id"].to_pylist(), dataset._fingerprint
    result = names["without_bad_rows"](dataset)
    assert ids(result) == [at for at in before[0] if at not in BAD_IDS]  # which decodes every picture
    assert result.format["type"] == dataset.format["type"] and result.features == dataset.features
    assert (dataset.with_format("arrow")[:]["id"].to_pylist(), dataset._fingerprint) == before


STREAMS = {
    "as loaded": lambda data: data,
    "shuffled": lambda data: data.shuffle(seed=1, buffer_size=7),
    "skipped": lambda data: data.skip(15).take(60),
    "interleaved": lambda data: datasets.interleave_datasets([data, data.shuffle(seed=0, buffer_size=3)]),
    "as tensors": lambda data: data.with_format("torch"),
}


@stack
@pytest.mark.parametrize("change", STREAMS)
def test_a_stream_keeps_its_order(tables, change):
    folder, names = tables
    stream = load("parquet", sorted(folder.iterdir(), reverse=True), streaming=True)
    expected = [at for at in ids(STREAMS[change](undecoded(stream))) if int(at) not in BAD_IDS]
    assert ids(names["without_bad_rows"](STREAMS[change](stream))) == expected


@stack
def test_a_stream_skips_before_its_own_steps_decode(tables):
    folder, names = tables
    stream = load("parquet", sorted(folder.iterdir()), streaming=True).shuffle(seed=0, buffer_size=5)
    stream = stream.filter(lambda row: len(row["text"]) > 6).map(
        lambda row: {"n": row["id"], "size": row["image"].size}
    )
    stream = stream.remove_columns(["id", "text", "x", "image"])
    result = names["without_bad_rows"](stream)
    expected = sorted(set(range(10, 100)) - BAD_IDS)
    result.set_epoch(3)
    assert sorted(ids(result, "n")) == expected and stream.epoch == 0
    loader = torch.utils.data.DataLoader(result, None, num_workers=2, multiprocessing_context="fork")  # for the lambdas
    assert sorted(ids(loader, "n")) == expected
    with pytest.raises((OSError, TypeError)):
        list(stream)
    with pytest.raises(ValueError, match="take or skip"):
        names["without_bad_rows"](stream.take(5))


def test_a_stream_resumes(tables):
    folder, names = tables
    make = lambda: names["without_bad_rows"](load("parquet", sorted(folder.iterdir()), streaming=True))  # noqa: E731
    rows = iter(first := make())
    start = [next(rows)["id"] for _ in range(25)]
    (second := make()).load_state_dict(first.state_dict())
    assert sorted(start + ids(second)) == sorted(set(range(100)) - BAD_IDS)


def test_it_raises_where_it_cannot_tell(tables):
    folder, names = tables
    dataset = undecoded(load("parquet", sorted(folder.iterdir())))
    prefixed = dataset.map(lambda row: {"text": f"Q: {row['text']}"})
    unclear = [
        dataset.remove_columns("text"),
        prefixed,
        prefixed.select(range(5, 90)).flatten_indices(),
        prefixed.to_iterable_dataset(),
        dataset.map(lambda row: {"text": row["text"] or "none"}),
    ]
    for each in unclear:
        with pytest.raises(ValueError, match="cannot tell"):
            names["without_bad_rows"](each)
    with pytest.raises(TypeError, match="cannot tell the rows of a list"):
        names["without_bad_rows"]([1, 2])
    assert len(names["without_bad_rows"](dataset.rename_column("id", "number"))) == 97


def test_a_null_that_is_an_error_in_one_split_alone(tmp_path):
    train = [{"id": at, "answer": None if at == 4 else f"a{at}"} for at in range(20)]
    test = [{"id": at, "answer": "b" if at == 120 else None} for at in range(101, 121)]
    files = {
        name: str(save(tmp_path, f"{name}.jsonl", lines(rows))) for name, rows in (("train", train), ("test", test))
    }
    for checked in (tmp_path / "train.jsonl", files):
        skip = skipper(checked)
        for streaming in (False, True):
            loaded = datasets.load_dataset("json", data_files=files, streaming=streaming)
            result = skip(loaded)
            assert type(result) is type(loaded) and len(ids(result["test"])) == 20
            assert ids(result["train"]) == [at for at in range(20) if at != 4]
    assert len(ids(skip(loaded["test"]))) == 20


def test_csv_as_pandas_reads_it(tmp_path):
    rows = ["1,007,NA,1.5", ",,,", "2,008,b,nan", "3,009,c,", "4,010,d", *(f"{at},0{at},e,0.1" for at in range(10, 60))]
    path = save(tmp_path, "a.csv", "\n".join(["id,code,country,score", *rows]))
    skip = skipper(path)
    for streaming in (False, True):
        assert ids(skip(load("csv", [path], streaming=streaming))) == [1, 3, *range(10, 60)]


@pytest.mark.skipif(not hasattr(datasets, "Json"), reason="this `datasets` refuses mixed types")
def test_json_of_mixed_types(tmp_path):
    rows = [
        {"id": at, "label": "one" if at == 7 else 1, "on": "2020-01-01", "more": {f"k{at % 3}": 1}} for at in range(30)
    ]
    skip = skipper(path := save(tmp_path, "a.jsonl", lines(rows)))
    for streaming in (False, True):
        assert ids(skip(load("json", [path], streaming=streaming))) == [at for at in range(30) if at != 7]


def test_many_scattered_nulls_are_all_counted(tmp_path):
    """Many separate runs of bad rows."""
    texts = [None if at % 60 == 5 else "t" for at in range(264_000)]
    pq.write_table(pa.table({"text": texts}), tmp_path / "a.parquet")
    report = dx.check(tmp_path, deep=True)
    names = defined(report)
    assert names["BAD_ROWS"] == list(range(5, 264_000, 60)) == list(report.findings[0].rows)
    assert report.verdict == "4,400 of 264,000 rows have an error: 4,400 empty-value."


def test_a_row_with_two_type_changes_counts_once(tmp_path):
    rows = [{"a": "x", "b": "x"} if at == 3 else {"a": 1, "b": 2} for at in range(20)]
    report = dx.check(save(tmp_path, "a.jsonl", lines(rows)), deep=True)
    assert report.verdict == "1 of 20 rows has an error: 1 type-change."


@pytest.mark.parametrize("seed", range(4))
def test_generated_tables(tmp_path, seed):
    dice = random.Random(seed)
    bad = set(dice.sample(range(300), 9))
    faults = [{"text": None}, {"text": " "}, {"score": float("inf")}, {"nest": {"v": [1.0, float("nan")], "w": "a"}}]
    rows = [
        {"id": at, "text": f"t{at % 5}", "score": dice.random(), "nest": {"v": [at / 3, 2], "w": None}}
        for at in range(300)
    ]
    rows = [row | dice.choice(faults) if row["id"] in bad else row for row in rows]
    files = [tmp_path / f"{dice.choice(['a', 'a-b', 'B', 'a_'])}{number}.parquet" for number in (1, 10, 2)]
    for at, path in enumerate(files):
        pq.write_table(pa.Table.from_pylist(rows).slice(100 * at, 100), path)
    names = defined(dx.check(tmp_path / "*.parquet", deep=True))
    assert set(load("parquet", [tmp_path / "*.parquet"]).select(names["BAD_ROWS"])["id"]) == bad
    chosen = load("parquet", dice.sample(files, 2)).shuffle(seed=seed)
    for dataset in (chosen, chosen.flatten_indices(), chosen.to_iterable_dataset(3)):
        assert ids(names["without_bad_rows"](dataset)) == [at for at in ids(chosen) if at not in bad]


def test_objects_that_were_checked_themselves():
    dataset = datasets.Dataset.from_dict({"id": range(40), "x": [np.inf if at == 9 else 1.0 for at in range(40)]})
    mapped = dataset.to_iterable_dataset().map(lambda row: {"x": np.inf if row["id"] == 30 else row["x"]})
    assert ids(skipper(dataset.shuffle(seed=0))(dataset)) == [at for at in range(40) if at != 9]
    assert ids(skipper(dataset.to_pandas())(dataset)) == [at for at in range(40) if at != 9]
    assert ids(skipper(mapped)(mapped)) == [at for at in range(40) if at not in (9, 30)]
    names = defined(dx.check(dataset.to_list(), deep=True))
    with pytest.raises(ValueError, match="only by its number"):
        names["without_bad_rows"](dataset)
    assert names["BAD_ROWS"] == [9]


def test_a_stream_whose_private_name_is_gone(monkeypatch):
    monkeypatch.setattr(_internals, "private", lambda owner, name: private(object(), name))
    stream = datasets.Dataset.from_dict({"x": [1.0, np.nan]}).to_iterable_dataset()
    names = defined(dx.check(stream, deep=True))
    assert names["BAD_ROWS"] == [1]
    with pytest.raises(ValueError, match=r"could not be checked, as \w+ has no _ex_iterable"):
        names["without_bad_rows"](stream)


def test_an_unfinished_check_exports_no_partial_list():
    def rows():
        yield {"x": np.nan}
        raise OSError("the disk is gone")

    names = defined(dx.check(rows(), deep=True))
    with pytest.raises(ValueError, match="not checked"):
        names["without_bad_rows"](datasets.Dataset.from_dict({"x": [1]}))
    assert "BAD_ROWS" not in names


def test_two_exports_in_one_notebook(tables, tmp_path):
    folder, names = tables
    exec(names["_code"], names := {})
    first = names["without_bad_rows"]
    stream = first(load("parquet", sorted(folder.iterdir()), streaming=True))
    exec(dx.check(pd.DataFrame({"id": [0.0, np.nan]}), deep=True).to_code(), names)
    assert len(ids(stream)) == len(first(load("parquet", sorted(folder.iterdir())))) == 97


PETS = ["train/cat/1.png", "train/cat/z.png", "train/cat/more/1.png", "train/cat-wild/1.png", "train/dog/1.png"]
PETS += ["test/cat/1.png", "test/dog/1.png"]


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    """The first two are cut. Their names come again, in another class and another split."""
    contents = {name: picture(seed, kind="png") for seed, name in enumerate(PETS)}
    root = fill(tmp_path_factory.mktemp("pets"), contents | {name: cut(contents[name]) for name in PETS[:2]})
    return root, dx.check(root, deep=True)


def names_of(dataset):
    paths = (row["image"]["path"] for row in undecoded(dataset))
    return sorted(path[path.rindex("/train/" if "/train/" in path else "/test/") + 1 :] for path in paths)


def test_an_image_folder_in_datasets(pets, tmp_path):
    root, report = pets
    names = defined(report)
    moved = shutil.copytree(root, tmp_path / "moved")
    for folder, streaming in ((root, False), (root, True), (moved, False)):
        loaded = datasets.load_dataset("imagefolder", data_dir=str(folder), streaming=streaming)
        result = names["without_bad_rows"](loaded.shuffle(seed=0))
        assert names_of(result["train"]) + names_of(result["test"]) == sorted(PETS[2:5]) + PETS[5:]
        assert all(row["image"].size == (24, 16) for row in result["train"])
    assert names_of(loaded["train"].select(names["BAD_ROWS"])) == PETS[:2]
    loaded.save_to_disk(tmp_path / "saved")  # which holds the bytes, and of each path only the name
    assert names["without_bad_rows"](datasets.load_from_disk(tmp_path / "saved")).num_rows == {"train": 3, "test": 2}
    with pytest.raises(ValueError, match="names none of the files"):
        names["without_bad_rows"](loaded["train"].add_column("id", range(5)).select_columns("id"))


class Listing(torch.utils.data.Dataset):
    """A folder dataset as people derive it from torchvision's."""

    def __init__(self, root):
        self.samples = [(path, 0) for path in sorted(root.rglob("*.png"), reverse=True)]

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        with Image.open(path := self.samples[index][0]) as image:
            image.load()
        return "/".join(path.parts[path.parts.index("train") :])


@stack
def test_a_folder_dataset_behind_subsets(pets):
    root, report = pets
    skip = defined(report)["without_bad_rows"]
    subset = torch.utils.data.Subset(torch.utils.data.Subset(Listing(root / "train"), [4, 3, 2, 1, 0]), [1, 0, 2, 3, 4])
    assert sorted(skip(Listing(root / "train"))) == sorted(skip(subset)) == sorted(PETS[2:5])
    assert len(skip(subset + subset)) == 6 and subset.indices == [1, 0, 2, 3, 4]


@stack
def test_torchvision(pets, tmp_path):
    vision = pytest.importorskip("torchvision.datasets")
    root, report = pets
    train = vision.ImageFolder(root / "train")
    moved = shutil.copytree(root, tmp_path / "moved")
    for skip in (defined(report)["without_bad_rows"], skipper(train)):
        result = skip(train)
        assert [label for _, label in result] == result.targets == [0, 1, 2] and result.classes == train.classes
        assert len(train) == len(train.targets) == 5 and len(list(skip(vision.ImageFolder(moved / "train")))) == 3
        assert len(list(skip(vision.ImageFolder(moved / "test")))) == 2
        assert sum(len(list(skip(part))) for part in torch.utils.data.random_split(train, [3, 2])) == 3


def test_one_empty_caption_of_several_for_a_picture(tmp_path):
    rows = [{"file_name": f"{at // 2}.jpg", "id": at, "text": "" if at == 3 else "words"} for at in range(12)]
    root = fill(fill(tmp_path / "pets", [f"{at}.jpg" for at in range(6)]), {"metadata.jsonl": lines(rows)})
    names = defined(dx.check(root, deep=True))
    dataset = datasets.load_dataset("imagefolder", data_dir=str(root), split="train")
    assert ids(names["without_bad_rows"](dataset)) == [at for at in range(12) if at != 3] and "BAD_KEYS" not in names


def test_clips_of_audio(tmp_path):
    clips = {f"{at}.wav": sound(at, samples=800) for at in range(4)}
    fill(tmp_path, clips | {"1.wav": b"no sound at all", "2.wav": sound(samples=0)})
    column = pa.array([{"bytes": None, "path": str(tmp_path / name)} for name in clips])
    assert ids(skipper(tmp_path)(datasets.Dataset(pa.table({"id": range(4), "audio": column})))) == [0, 3]


@pytest.fixture(scope="module")
def tars(tmp_path_factory):
    """Four shards whose keys each start at 0000. The sample 0002 of the third has a cut picture."""
    folder = tmp_path_factory.mktemp("tars")
    for shard in range(4):
        members = {}
        for at in range(5):
            members[f"{at:04}.jpg"] = cut(picture(at)) if (shard, at) == (2, 2) else picture(at)
            members[f"{at:04}.cls"] = b"%d" % (5 * shard + at)
        write_tar(folder / f"part-{shard}.tar", members)
    return folder, dx.check(folder, deep=True)


SOUND = [at for at in range(20) if at != 12]


def pipeline(folder, start=""):
    urls = [f"{start}{path}" for path in sorted(folder.iterdir(), reverse=True)]
    return wds.WebDataset(urls, shardshuffle=2).shuffle(5).decode("pil").to_tuple("cls", "jpg")


@stack
def test_keys_that_repeat_over_shards(tars, tmp_path):
    folder, report = tars
    names = defined(report)
    moved = shutil.copytree(folder, tmp_path / "moved")
    (moved / "part-2.tar").rename(moved / "other.tar")
    staged = wds.DataPipeline(
        wds.SimpleShardList(f"{folder}/part-{{0..3}}.tar"),
        wds.tarfile_to_samples(),
        wds.decode("pil"),
        wds.to_tuple("cls"),
    )
    for dataset in (pipeline(folder), pipeline(moved), pipeline(folder, "pipe:cat "), staged):
        stages = list(dataset.pipeline)
        assert sorted(sample[0] for sample in names["without_bad_rows"](dataset)) == SOUND
        assert dataset.pipeline == stages
    assert "BAD_KEYS" not in names and names["BAD_ROWS"] == [12]
    renaming = wds.WebDataset(f"{folder}/part-2.tar", shardshuffle=False, rename_files=lambda name: f"x{name}")
    for unclear in (renaming, pipeline(folder).slice(3)):
        with pytest.raises(ValueError, match="cannot tell"):
            names["without_bad_rows"](unclear)


def test_shards_in_datasets(tars, tmp_path):
    folder, report = tars
    skip = defined(report)["without_bad_rows"]
    moved = shutil.copytree(folder, tmp_path / "moved")
    for files, streaming in ((folder, False), (folder, True), (moved, False)):
        dataset = load("webdataset", sorted(files.iterdir()), streaming=streaming).shuffle(seed=0)
        assert sorted(ids(skip(dataset), "cls")) == SOUND
    with pytest.raises(ValueError, match="lacks the column __key__"):
        skip(dataset.remove_columns("__key__"))


def test_a_pipeline_that_was_checked_itself(tars):
    dataset = wds.WebDataset(f"{tars[0]}/part-{{0..3}}.tar", shardshuffle=4).shuffle(9)
    skip = defined(dx.check_data(dataset, deep=True))["without_bad_rows"]
    assert sorted(ids(skip(dataset.decode("pil")), "cls")) == SOUND


def test_the_export_needs_no_dsexplore_and_travels_to_workers(tars, tmp_path):
    folder, report = tars
    (tmp_path / "skipping.py").write_text(report.to_code())
    script = """
        import pickle, sys
        sys.path.insert(0, sys.argv[1])
        import skipping
        assert not {"datasets", "torch", "webdataset"} & set(sys.modules)
        import webdataset as wds
        dataset = skipping.without_bad_rows(wds.WebDataset(sys.argv[2], shardshuffle=False))
        print(len(list(pickle.loads(pickle.dumps(dataset)).decode("pil"))))
    """
    assert run_python(script, tmp_path, f"{folder}/part-{{0..3}}.tar", without_dsexplore=True) == "19"
