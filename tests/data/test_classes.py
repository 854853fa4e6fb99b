"""Folders of media have the rows of `datasets` and the classes of torchvision, or say where the two differ."""

import cProfile
import os
import pstats
import random

import datasets
import pandas as pd
import pytest

import dsexplore as dx
from tests.data.layouts import PICTURE, PLAIN, WORDS, fill, of_datasets, of_ours, pictures, seeds, sound, write
from tests.support import codes, slow, stack

CLASSES = [name for name in PLAIN if name not in ("data", "__x", "Test")]
RISKY = ["train", "bullet_train", "test_tube", "dev board"]


def pairs(rows, column="image"):
    return [(row[column]["path"], row.get("label")) for row in rows]


def random_classes(chance, names, nests=False):
    paths = []
    for label in chance.sample(names, chance.randint(2, 4)):
        for number in chance.sample(["1", "10", "2", "Z", "more-1"], chance.randint(1, 3)):
            inner = chance.choice(["", "more/", "a/b/"]) if nests else ""
            paths.append(f"{label}/{inner}{number}.{chance.choice(['jpg', 'JPG', 'png'])}")
    return paths


@slow
@stack
@pytest.mark.parametrize("seed", seeds(8))
def test_random_folders_equal_imagefolder(tmp_path, seed):
    chance = random.Random(seed)
    words = chance.choice([["train", "test"], chance.sample(WORDS, 3), ["train2017", "val2017", "unlabeled"], [""]])
    paths = [f"{word}/{path}".lstrip("/") for word in words for path in random_classes(chance, CLASSES)]
    root = write(pictures(tmp_path / "pets", paths), {".hidden/a.jpg": PICTURE, "Thumbs.db": "x"})
    theirs = of_folder_builder(root)
    for source in (root, f"file://{root}"):
        ours, said = of_ours(source)
        found = {
            split: [(str(path).removeprefix("file://"), label) for path, label in pairs(rows)]
            for split, rows in ours.items()
        }
        assert found == theirs
        assert ("Left out" in said) == ("unlabeled" in words) and "`datasets` gives none" not in said


def of_folder_builder(root, builder="imagefolder", column="image"):
    """The path and the name of the class of each row, as `datasets` has them."""
    found = {}
    for split, rows in datasets.load_dataset(builder, data_dir=str(root), streaming=True).items():
        label = rows.features.get("label")
        stored = pairs(rows.decode(False), column)
        found[str(split)] = [(path, label and label.int2str(number)) for path, number in stored]
    return found


def of_torchvision(folder):
    dataset = pytest.importorskip("torchvision").datasets.ImageFolder(str(folder))
    return [(path, dataset.classes[number]) for path, number in dataset.samples]


def by_its_documented_rule(folder):
    """What `ImageFolder` does, for where torchvision is not installed."""
    return [
        (os.path.join(parent, name), label)
        for label in sorted(os.listdir(folder))
        for parent, _, names in sorted(os.walk(folder / label, followlinks=True))
        for name in sorted(names)
    ]


@pytest.mark.parametrize("reference", [pytest.param(of_torchvision, marks=[slow, stack]), by_its_documented_rule])
@pytest.mark.parametrize("seed", seeds(20))
def test_random_folders_have_the_classes_of_torchvision(tmp_path, seed, reference):
    chance = random.Random(seed)
    root = tmp_path / "pets"
    for split in ("train", "test"):
        paths = random_classes(chance, CLASSES + RISKY, nests=chance.random() < 0.4)
        pictures(root / split, paths)
        if chance.random() < 0.3:
            (root / split / "alias").symlink_to(paths[0].split("/")[0])
        if chance.random() < 0.3:
            (root / split / "far").symlink_to(pictures(tmp_path / "elsewhere", ["1.jpg"]))
    ours, said = of_ours(root)
    theirs = {split: reference(root / split) for split in ("train", "test")}
    assert {split: pairs(rows) for split, rows in ours.items()} == {
        split: sorted(rows) for split, rows in theirs.items()
    }
    assert ("torchvision has all of" in said) == any(rows != sorted(rows) for rows in theirs.values())


@slow
@pytest.mark.parametrize("seed", seeds(10))
def test_a_difference_from_datasets_is_never_silent(tmp_path, seed):
    chance = random.Random(seed)
    paths = []
    for above in chance.choice([["train/", "test/"], [""], ["Train/", "Test/"], ["x/", "y/"]]):
        paths += [above + path for path in random_classes(chance, CLASSES[:4] + RISKY, nests=chance.random() < 0.3)]
    ours, said = of_ours(pictures(tmp_path, paths))
    try:
        theirs = of_folder_builder(tmp_path)
    except (KeyError, ValueError, TypeError):  # as where only some of its splits have labels
        theirs = None
    found = {split: pairs(rows) for split, rows in ours.items()}
    has_labels = any(label for rows in found.values() for _, label in rows)
    if theirs and not has_labels:  # `datasets` takes the folders of the splits for classes
        theirs = {split: [(path, None) for path, _ in rows] for split, rows in theirs.items()}
    assert found == theirs or "`datasets`" in said or (theirs is None and not has_labels)


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (
            ["train/train/1.jpg", "train/bullet_train/1.jpg", "test/test_tube/1.jpg", "test/train/1.jpg"],
            {"train": ["bullet_train", "train"], "test": ["test_tube", "train"]},
        ),
        (["apple/1.jpg", "bus/1.jpg", "train/train_s_1.jpg"], {"train": ["apple", "bus", "train"]}),
        (["train/1.jpg", "test/1.jpg", "unlabeled/1.jpg"], {"train": [None], "test": [None]}),
        (["train_images/1.jpg", "test_images/1.jpg", "a/1.jpg", "b/1.jpg"], {"train": [None], "test": [None]}),
        (["eval_set/train/a/1.jpg", "eval_set/test/b/1.jpg"], {"train": ["a"], "test": ["b"]}),
        (["a/train/1.jpg", "a/test/1.jpg", "b/train/1.jpg"], {"train": ["a", "b"], "test": ["a"]}),
        (["a/train_1.jpg", "a/test_1.jpg", "b/train_2.jpg"], {"train": ["a", "b"], "test": ["a"]}),
        (["A/train/1.jpg", "A/bus/1.jpg", "B/train/1.jpg", "B/car/1.jpg"], {"train": ["A", "A", "B", "B"]}),
        (
            ["train/1.jpg", "bullet_train/1.jpg", "test_tube/1.jpg"],
            {"train": ["train", "bullet_train"], "test": ["test_tube"]},
        ),
        (["a/my test 1.jpg", "a/2.jpg", "b/1.jpg"], {"train": ["a", "a", "b"]}),
        (
            ["x_train/x_train/a/1.jpg", "x_train/x_train/b/1.jpg", "x_test/x_test/a/1.jpg", "x_pred/x_pred/1.jpg"],
            {"train": ["a", "b"], "test": ["a"]},
        ),
    ],
)
def test_splits_among_classes(tmp_path, paths, expected):
    ours, _ = of_ours(pictures(tmp_path, paths))
    assert {split: [row.get("label") for row in rows] for split, rows in ours.items()} == expected


@slow
def test_the_leak_that_datasets_makes_of_a_class_named_train_is_a_finding(tmp_path):
    pictures(tmp_path, ["train/bus/1.jpg", "train/train/1.jpg", "test/bus/1.jpg", "test/train/1.jpg"])
    assert str(tmp_path / "test/train/1.jpg") in dict(of_folder_builder(tmp_path)["train"])
    (found,) = dx.check(tmp_path).findings
    assert found.code == "ambiguous-split" and "puts test/train/ into train, test" in found.message


@slow
def test_audio_equals_audiofolder(tmp_path):
    root = fill(tmp_path, ["train/no/1.wav", "train/yes/1.wav", "dev/yes/1.wav", "dev/no/2.wav", "extra/no/1.wav"])
    ours, said = of_ours(root)
    assert {split: pairs(rows, "audio") for split, rows in ours.items()} == of_folder_builder(
        root, "audiofolder", "audio"
    )
    assert "1 file (extra)" in said and "They were not checked" in dx.check(root).coverage


def test_songs_keep_their_splits(tmp_path):
    songs = ["train/A - dev null", "train/B", "test/C"]
    write(tmp_path, {f"{song}/{stem}.wav": sound() for song in songs for stem in ("drums", "vocals")})
    ours, _ = of_ours(tmp_path)
    assert {split: [row["name"] for row in rows] for split, rows in ours.items()} == {
        "train": songs[:2],
        "test": songs[2:],
    }


def test_a_list_of_pictures_keeps_its_order(tmp_path):
    paths = ["dog/2.jpg", "cat/1.jpg", "dog/1.jpg"]
    pictures(tmp_path, paths)
    assert [row["__key__"] for row in dx.open([tmp_path / path for path in paths])] == paths


@slow
@pytest.mark.parametrize("count", [3, 12])
def test_metadata_in_parquet(tmp_path, count):
    names = [f"{number}.jpg" for number in range(count)]
    pictures(tmp_path, names)
    pd.DataFrame({"file_name": names[:0:-1], "text": names[1:]}).to_parquet(tmp_path / "metadata.parquet")
    theirs = of_datasets("imagefolder", data_dir=str(tmp_path))["train"]
    assert [{"image": row["image"], "text": row["text"]} for row in dx.open(tmp_path)] == theirs
    (tmp_path / "1.jpg").unlink()
    assert sorted(codes(dx.check(tmp_path))) == ["missing-file", "not-in-metadata"]


def test_a_table_named_metadata_beside_a_plot_stays_a_table(tmp_path):
    pd.DataFrame({"n": [1, 2]}).to_parquet(pictures(tmp_path, ["plot.jpg"]) / "metadata.parquet")
    assert list(dx.open(tmp_path)) == [{"n": 1}, {"n": 2}]


def test_shared_metadata_brings_no_left_out_file_into_a_split(tmp_path):
    pictures(tmp_path, ["train/a.jpg", "test/a.jpg", "extra/a.jpg"])
    write(tmp_path, {"metadata.csv": "file_name,n\nextra/a.jpg,0\ntrain/a.jpg,1\ntest/a.jpg,2\ntest/gone.jpg,3\n"})
    ours, said = of_ours(tmp_path)
    assert {split: [row["n"] for row in rows] for split, rows in ours.items()} == {"train": [1], "test": [2, 3]}
    assert "(extra)" in said and "reads it only inside a split" in said


def test_pictures_below_no_metadata_are_not_lost_in_silence(tmp_path):
    write(pictures(tmp_path, ["cat/a.jpg", "dog/a.jpg"]), {"cat/metadata.csv": "file_name,n\na.jpg,1\n"})
    ours, said = of_ours(tmp_path)
    assert len(ours["train"]) == len(of_datasets("imagefolder", data_dir=str(tmp_path))["train"]) and "(dog)" in said


def test_a_card_states_the_splits_of_pictures(tmp_path):
    front = (
        "configs: [{config_name: default, data_files: [{split: seen, path: 'a/**'}, {split: new, path: 'b/*/1.jpg'}]}]"
    )
    pictures(tmp_path, ["a/cat/1.jpg", "a/dog/1.jpg", "b/cat/1.jpg", "b/dog/1.jpg", "b/dog/2.jpg"])
    ours, said = of_ours(write(tmp_path, {"README.md": f"---\n{front}\n---\n"}))
    theirs = {
        split: [(path, ["cat", "dog"][n]) for path, n in pairs(rows)] for split, rows in of_datasets(tmp_path).items()
    }
    assert {split: pairs(rows) for split, rows in ours.items()} == theirs and "1 file" in said


def test_the_work_for_each_metadata_file_does_not_grow_with_their_number(tmp_path):
    def calls(folders):
        root = pictures(tmp_path / str(folders), [f"{number}/a.jpg" for number in range(folders)])
        for number in range(folders):
            (root / f"{number}/metadata.csv").write_text("file_name,n\na.jpg,1\n")
        with cProfile.Profile() as profile:
            assert len(dx.open(root).shards) == folders
        return pstats.Stats(profile).total_calls

    calls(2)  # which imports all that is needed
    assert calls(200) < 4.5 * calls(50)
