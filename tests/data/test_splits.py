"""Splits and their rows equal those of `datasets`, wherever the folder lies."""

import json
import random
import re
import uuid

import fsspec
import pytest

import dsexplore as dx
from tests.data.layouts import LITTER, files_of, of_datasets, of_ours, once, random_paths, seeds, tables, write
from tests.support import codes, finding, slow, stack, write_tar

SNAPSHOT = "datasets--me--pets/snapshots/abc123"


@pytest.fixture
def in_memory():
    """Copies a folder to `memory://`."""
    filesystem = fsspec.filesystem("memory")
    bucket = f"/{uuid.uuid4().hex}"

    def copy(root):
        for path in filter(lambda path: path.is_file(), root.rglob("*")):
            filesystem.pipe_file(f"{bucket}/{path.relative_to(root).as_posix()}", path.read_bytes())
        return f"memory:/{bucket}"

    yield copy
    if filesystem.exists(bucket):
        filesystem.rm(bucket, recursive=True)


def assert_agrees(sources, root, paths, *config):
    theirs = of_datasets(root, *config)
    absent = set(paths) - {path for own in files_of(theirs).values() for path in own}
    for source in sources:
        ours, said = of_ours(source, config=next(iter(config), None))
        assert list(ours.items()) == list(once(theirs).items()), source
        assert ("more than once" in said or "twice" in said) == (theirs != once(theirs))
        assert sum(map(int, re.findall(r"no split takes them: (\d+)", said))) == len(absent)


@slow
@pytest.mark.parametrize("seed", seeds(30))
def test_random_folders(tmp_path, in_memory, seed):
    chance = random.Random(seed)
    paths = sorted({*random_paths(chance), "b.jsonl"})
    root = tables(tmp_path / chance.choice(["plain", "train/my_test", SNAPSHOT]), paths, chance)
    write(root, dict.fromkeys(chance.sample(LITTER, 2), "litter"))
    assert_agrees([root, f"file://{root}", in_memory(root)], root, paths)


@slow
@stack
@pytest.mark.parametrize(
    "paths",
    [
        ["train.jsonl", "evaluation.jsonl"],
        ["train.jsonl", "test.jsonl", "extra.jsonl"],
        ["train/a.jsonl", "dev/a.jsonl", "test/from_train.jsonl"],
        ["data/train-00000-of-00001.jsonl", "data/holdout-00000-of-00001.jsonl", "test.jsonl"],
        ["a_train.jsonl", "train.jsonl", "training.jsonl", "dev.jsonl", "valid.jsonl"],
        ["en/train.jsonl", "fr/train.jsonl"],
        ["test.jsonl"],
    ],
    ids=" ".join,
)
def test_known_layouts(tmp_path, in_memory, paths):
    root = tables(tmp_path / "plain", paths)
    assert_agrees([root, tables(tmp_path / SNAPSHOT, paths), in_memory(root)], root, paths)


def card(configs):
    return f"---\nlicense: mit\nconfigs: {json.dumps(configs)}\n---\n# Pets\n"


@slow
@pytest.mark.parametrize("seed", seeds(8))
def test_random_cards(tmp_path, in_memory, seed):
    chance = random.Random(seed)
    paths = [
        "a.jsonl",
        "b.jsonl",
        "test.jsonl",
        "x/1.jsonl",
        "x/10.jsonl",
        "x/train.jsonl",
        "x/y/1.jsonl",
        "x/__z/1.jsonl",
    ]
    folder = chance.choice(["", "", "x"])
    patterns = ["1.jsonl", "*.jsonl", "**/1*", "./y/*"] if folder else [*paths, "x/*", "x/**", "[ab].jsonl", "**/1*"]
    config = {"config_name": chance.choice(["default", "en"]), **({"data_dir": folder} if folder else {})}
    stated = [{"split": split, "path": chance.sample(patterns, chance.randint(1, 2))} for split in ("holdout", "train")]
    if files := chance.choice([stated, stated, chance.sample(patterns, 2), chance.choice(patterns), None]):
        config["data_files"] = files
    root = tables(tmp_path / chance.choice(["plain", SNAPSHOT]), paths)
    write(root, {"README.md": card([config])})
    # `datasets` tells the format from the first config's patterns, without its data_dir.
    if folder:
        write(root, {"README.md": card([{"config_name": "first", "data_files": "a.jsonl"}, config])})
        paths.remove("a.jsonl")
    assert_agrees([root, in_memory(root)], root, paths, config["config_name"])


def test_configs_are_picked_as_datasets_picks_them(tmp_path):
    root = tables(tmp_path / SNAPSHOT, ["a.jsonl", "b.jsonl"])
    configs = [{"config_name": name, "data_files": f"{name}.jsonl"} for name in "ab"]
    write(root, {"README.md": card(configs).replace("\n", "\r\n")})
    for options in ({}, {"config": "c"}):
        with pytest.raises(dx.OptionError, match="config= one of: a, b"):
            dx.open(root, **options)
    configs[1]["default"] = True
    write(root, {"README.md": card(configs)})
    assert of_ours(root) == (of_datasets(root), "")
    report = dx.check(root, config="a")
    assert "only a was checked, and not b" in report.coverage and "name='a'" in report.load_call
    (root / "a.jsonl").unlink()
    assert codes(dx.check(root, config="a")) == ["missing-shard"]


@pytest.mark.parametrize("present", [[], ["train/a.jsonl"], ["train/a.jpg"]])
def test_a_stated_split_with_no_file_is_an_error(tmp_path, present):
    stated = [{"split": split, "path": f"{split}/*"} for split in ("train", "test")]
    write(tables(tmp_path, present), {"README.md": card([{"config_name": "default", "data_files": stated}])})
    report = dx.check(tmp_path)
    assert codes(report) == ["missing-shard"] * (2 - len(present)) and "test/*" in report.findings[-1].message


def test_a_folder_of_a_snapshot_serves_as_a_config(tmp_path):
    root = tables(tmp_path / SNAPSHOT, ["en/train.jsonl", "en/test.jsonl", "fr/train.jsonl"])
    assert of_ours(root, config="en") == (of_datasets(root, data_dir="en"), "")
    assert "data_dir='en'" in dx.check(root, config="en").load_call


@pytest.mark.parametrize(
    "front",
    [
        "configs: [",
        "configs: 3",
        "configs: [{data_files: a.jsonl}]",
        "configs: [{config_name: a, data_files: ../secret.jsonl}]",
        "configs: [{config_name: a, data_files: [{split: train}]}]",
        "configs: [{config_name: a, data_files: 'a**'}]",
        "configs: !!python/object/apply:os.getcwd []",
    ],
)
def test_a_card_that_cannot_be_used_is_named(tmp_path, front):
    root = write(tables(tmp_path, ["train.jsonl"]), {"README.md": f"---\n{front}\n---\n"})
    assert "README.md has configs that cannot be used" in of_ours(root)[1]
    assert codes(dx.check(root)) == ["bad-metadata"]


def test_what_is_left_out_is_named_and_opens_as_the_user_is_told(tmp_path):
    root = tables(tmp_path, ["train/a.jsonl", "test/a.jsonl", "extra/a.jsonl", "extra/b.jsonl"])
    report = dx.check(root, deep=True)
    found = finding(report, "left-out")
    assert "2 files (extra)" in found.message and "Only the structure of 2 files" in report.coverage
    assert "2 shards with 2 rows" in report.verdict
    assert len(eval(found.fix[found.fix.index("dx.open") : -1])) == 2
    (root / "extra/b.jsonl").write_text('{"cut')
    assert codes(dx.check(root)) == ["truncated", "left-out"]


def test_tables_beside_a_shard(tmp_path):
    root = tables(tmp_path / "rows", ["train.jsonl", "test.jsonl"])
    write_tar(root / "backup.tar", {"0.cls": b"1"})
    ours, said = of_ours(root)
    assert ours == of_datasets(root) and "backup.tar" in said
    for number in range(2):
        write_tar(root / f"{number}.tar", {"0.cls": b"1"})
    ours, said = of_ours(root)
    assert len(ours["train"]) == 3 and "test.jsonl, train.jsonl" in said


@pytest.mark.parametrize(
    ("paths", "words"),
    [
        (["Train/a.jsonl", "Test/a.jsonl"], "only in lower case"),
        (["train_val/a.jsonl", "test/a.jsonl"], "in both train and validation"),
    ],
)
def test_splits_that_their_owner_will_not_expect(tmp_path, paths, words):
    ours, said = of_ours(tables(tmp_path, paths))
    assert ours == of_datasets(tmp_path) and words in said
    assert codes(dx.check(tmp_path)) == ["ambiguous-split"]


def test_a_glob_leaves_nothing_out(tmp_path):
    root = tables(tmp_path / "rows", ["train.jsonl", "test.jsonl", "extra.jsonl"])
    assert of_ours(root / "*.jsonl") == (of_datasets("json", data_files=str(root / "*.jsonl")), "")
