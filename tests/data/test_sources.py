import json
import shutil

import av
import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dsexplore as dx
from tests.data.hugging_face import SPLITS, cached, numbers, saved, snapshot
from tests.support import slow, stack, write_tar


@pytest.fixture
def folder(tmp_path):
    for number in range(3):
        write_tar(tmp_path / f"train-{number:04}.tar", {f"{number}.cls": b"1"})
    for litter in ("README.md", "LICENSE", ".DS_Store", "._train-0000.tar", "stats.json", "train-0003.tar.part"):
        (tmp_path / litter).write_text("litter")
    return tmp_path


def keys(source):
    return "".join(row["__key__"] for row in dx.open(source))


def test_ways_to_name_files(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    for source in (folder, f"{folder}/", folder / "*.tar", folder / "*", "~/train-{0000..0002}.tar", folder / "**"):
        assert keys(source) == "012"
    assert keys([folder / "train-0002.tar", f"{folder}/train-000{{0,1}}.*"]) == "201"
    assert keys(write_tar(folder / "odd [1] {a,b}.TAR", {"k.cls": b"1"})) == "k"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train-000.tar", None, r"does not exist. Did you mean .*train-000\d.tar"),
        ("*.parquet", None, "matches no file"),
        ("x-{0..3}.tar", None, "matches no file"),
        ("x-{0..3.tar", None, "brace without its partner"),
        ("a.tar", b"", "is empty"),
        ("a.tar", b"\x00\x01 nothing known", "is not tar, Arrow"),
        ("a.tar", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.tar", b"\n<!DOCTYPE html><html>403", "web page"),
    ],
)
def test_bad_sources_are_named_in_a_few_lines(folder, name, content, message):
    if content is not None:
        (folder / name).write_bytes(content)
    with pytest.raises(dx.SourceError, match=message) as caught:
        dx.open(folder / name)
    assert name in str(caught.value) and len(str(caught.value)) < 400


def test_bad_folders_and_arguments(folder):
    (folder / "none").mkdir()
    for source, message in [(folder / "none", "holds no files"), ([], "list of files is empty"), (3, "not a source")]:
        with pytest.raises(dx.SourceError, match=message):
            dx.open(source)
    for option in ("split", "key", "config"):
        with pytest.raises(dx.OptionError, match=f"{option}="):
            dx.open(folder, **{option: "x"})
    pq.write_table(pa.table({"a": [1]}), folder / "index.parquet")
    with pytest.raises(dx.SourceError, match=r"mixes formats.*\*\.tar"):
        dx.open(folder)


def test_a_shard_that_braces_name_but_is_absent(folder):
    (folder / "train-0000.tar").unlink()
    page = dx.explore(folder / "train-{0000..0002}.tar").page
    assert len(page["rows"]) == 2 and "train-0000.tar does not exist" in page["problems"][0]


def streamed(_):
    return datasets.IterableDatasetDict({name: split.to_iterable_dataset(2) for name, split in SPLITS.items()})


@slow
@stack
@pytest.mark.parametrize("make", [saved, cached, snapshot, lambda _: SPLITS, streamed])
def test_hugging_face_layouts(tmp_path, make):
    source = make(tmp_path)
    data = dx.open(source)
    assert (data.kind, sorted(data.splits), data.columns) == ("hf", ["test", "train"], ["n", "label"])
    assert list(data) == SPLITS["train"].to_list() and len(data) == 30 and data[17] == SPLITS["train"][17]
    browser = dx.explore(source)
    browser.pick_split("test")
    assert [cell["text"] for cell in browser.page["rows"][1]["cells"]] == ["101", "dog (1)"]
    with pytest.raises(dx.OptionError, match=r"no split 'dev'.*test"):
        dx.open(source, split="dev")


@slow
def test_a_cache_of_several_datasets(tmp_path):
    cached(tmp_path, "pets")
    root = cached(tmp_path, "farm")
    with pytest.raises(dx.OptionError, match=r"holds 2 datasets.*farm/default.*pets/default"):
        dx.open(root)
    assert all("farm" in shard.path for shard in dx.open(root, config="farm").shards)
    assert len(dx.open(root / "pets")) == 30


def test_an_old_saved_folder_has_its_features_in_the_info_file(tmp_path):
    numbers(0, 4).save_to_disk(tmp_path)
    (tmp_path / "data-00000-of-00001.arrow").unlink()
    table = numbers(0, 4).data.table.replace_schema_metadata()
    with pa.ipc.new_stream(str(tmp_path / "dataset.arrow"), table.schema) as writer:
        writer.write_table(table)
    (tmp_path / "state.json").write_text(json.dumps({"_data_files": [{"filename": "dataset.arrow"}]}))
    assert dx.explore(tmp_path).page["rows"][3]["cells"][1]["text"] == "dog (1)"


@pytest.mark.parametrize("state", ["{", "[]", '{"_data_files": [{"filename": "../test/data-00000-of-00001.arrow"}]}'])
def test_broken_metadata_is_named(tmp_path, state):
    (saved(tmp_path) / "train/state.json").write_text(state)
    with pytest.warns(UserWarning, match=r"state\.json is broken"):
        assert list(dx.open(tmp_path)) == SPLITS["train"].to_list()


def test_a_live_dataset_shows_its_own_order_and_stored_values():
    dataset = numbers(0, 30).shuffle(seed=1).select(range(9))
    assert list(dx.open(dataset.with_transform(lambda batch: 1 / 0))) == dataset.to_list()


def test_an_endless_stream_is_never_counted():
    def forever():
        while True:
            yield {"a": 1}

    browser = dx.explore(datasets.IterableDataset.from_generator(forever))
    browser.next_page()
    assert browser.page["status"] == "Rows 10–19" and browser.data.columns == ["a"]


@pytest.mark.parametrize("sound", [True, False])
def test_a_video_counts_as_its_sound_track(tmp_path, sound):
    with av.open(str(tmp_path / "v.mkv"), "w") as container:
        video = container.add_stream("mpeg4", rate=1, width=16, height=16)
        if sound:
            audio = container.add_stream("flac", rate=8000, layout="mono")
            frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), "i2"), layout="mono")
            frame.rate, frame.pts = 8000, 0
            container.mux([*audio.encode(frame), *audio.encode()])
        container.mux([*video.encode(av.VideoFrame(16, 16, "yuv420p")), *video.encode()])
    data = dx.open(shutil.move(tmp_path / "v.mkv", tmp_path / "video"))
    if sound:
        assert (data.kind, data[0]["seconds"]) == ("audio", 1)
    else:
        with pytest.raises(dx.DamagedFileError, match="has no sound track"):
            data.head()
