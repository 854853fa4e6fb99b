import hashlib
import json
import os
import re
import shutil
from pathlib import Path

import datasets
import pytest

import dsexplore as dx
from tests.data.test_sources import SPLITS, cached, numbers, saved, snapshot
from tests.integrity.test_check_files import damaged, flipped
from tests.support import codes, finding, run_python, slow, stack


def offline(code, tmp_path):
    setup = f"import os; os.environ.update(HF_HUB_OFFLINE='1', HF_HOME={str(tmp_path / 'home')!r}); import datasets\n"
    return run_python(setup + code, without_dsexplore=True)


def hub(folder):
    """A snapshot whose files are links to blobs, as huggingface_hub leaves it."""
    repository = next(snapshot(folder).iterdir())
    (repository / "blobs").mkdir()
    for path in [each for each in repository.glob("snapshots/**/*") if each.is_file()]:
        content = path.read_bytes()
        name = (
            hashlib.sha256(content)
            if path.suffix == ".parquet"
            else hashlib.sha1(b"blob %d\0%s" % (len(content), content))
        )
        blob = path.rename(repository / "blobs" / name.hexdigest())
        path.symlink_to(os.path.relpath(blob, path.parent))
    return folder


def generated(folder):
    datasets.Dataset.from_generator(lambda: iter(SPLITS["train"].to_list()), cache_dir=str(folder))
    return folder


@slow
@pytest.mark.parametrize(
    ("make", "words"),
    [
        (saved, "load_from_disk"),
        (cached, "cache_dir="),
        (hub, "path="),
        (generated, "from_file"),
        (lambda f: Path(dx.demo.cache(f)), "cache_dir="),
    ],
)
def test_a_healthy_folder_shows_the_call_that_loads_it(tmp_path, make, words):
    copy = shutil.copytree(make(tmp_path / "first"), tmp_path / "copy", symlinks=True)
    shutil.rmtree(tmp_path / "first")
    report = dx.check(copy, deep=True)
    assert report.findings == [] and words in report.load_call and report.load_call in report.to_code()
    code = f"data = {report.load_call}\nprint(len(data['train'] if isinstance(data, dict) else data))"
    assert int(offline(code, tmp_path)) == len(dx.open(copy))


@pytest.fixture
def cache(tmp_path):
    root = cached(tmp_path)
    return root, sorted(root.rglob("*-train-*.arrow"))


@slow
def test_a_cut_cache_is_named_from_any_folder_and_the_rest_loads(cache, tmp_path):
    root, shards = cache
    lost = datasets.Dataset.from_file(str(shards[1]))["n"][:]
    path = damaged(shards[1], lambda content: content[:-50])
    for source in (root, root / "pets", shards[0].parent):
        report = dx.check(source)
        (found,) = report.findings
        assert (found.path, found.rows_lost + found.rows_left) == (path, len(lost)) and shards[1].name in found.fix
    before = sorted(root.rglob("*"))
    use = (
        "\ndata = load_intact(); print(data['train']['n'][:], len(data['test']), data['test'].features['label'].names)"
    )
    assert offline(report.to_code() + use, tmp_path).splitlines() == [
        f"Left out: 1 shard with {len(lost)} rows.",
        f"{[n for n in range(30) if n not in lost]} 5 ['cat', 'dog']",
    ]
    assert sorted(root.rglob("*")) == before and dx.check(root, split="test").ok


def test_row_counts_excuse_a_missing_marker_and_expose_a_swapped_shard(cache):
    root, shards = cache
    damaged(shards[0], lambda content: content[:-8])
    assert dx.check(root).findings == [] and not dx.explore(root).page["strip"][0]["problem"]
    shutil.copy(next(root.rglob("*-test.arrow")), shards[1])
    assert [(each.code, each.path) for each in dx.check(root).findings] == [("row-count-mismatch", str(shards[1]))]


def test_absent_shards_and_an_unfinished_build(cache):
    root, shards = cache
    shards[-1].unlink()
    leftover = Path(f"{shards[0].parent}.incomplete")
    leftover.mkdir()
    expected = [("incomplete-folder", str(leftover)), ("missing-shard", str(shards[-1]))]
    for source in (root, shards[0].parent):
        assert [(each.code, each.path) for each in dx.check(source).findings] == expected


def test_stale_row_counts_in_a_saved_folder_are_no_damage(cache, tmp_path):
    datasets.load_dataset(str(tmp_path / "pets"), cache_dir=str(cache[0]), split="train").select(range(7)).save_to_disk(
        tmp_path / "saved"
    )
    assert json.loads((tmp_path / "saved/dataset_info.json").read_text())["splits"]["train"]["num_examples"] == 30
    assert dx.check(tmp_path / "saved").findings == []


@pytest.mark.parametrize("name", ["train/state.json", "train/dataset_info.json", "dataset_dict.json"])
@pytest.mark.parametrize("content", ["", '{"_data_files": 3, "spl', "[]"])
def test_broken_metadata_leaves_the_shards_checked(tmp_path, name, content):
    (saved(tmp_path) / name).write_text(content)
    path = damaged(tmp_path / "train/data-00002-of-00003.arrow", lambda content: content[:-50])
    found = [(each.code, each.path) for each in dx.check(tmp_path).findings]
    assert found == [("bad-metadata", str(tmp_path / name)), ("truncated", path)]


@pytest.mark.parametrize("name", ["../other/data-00000-of-00001.arrow", "ABSOLUTE", "link.arrow", "..\\other\\x"])
def test_metadata_cannot_lead_outside(tmp_path, name):
    numbers(0, 3).save_to_disk(tmp_path / "own")
    numbers(0, 9).save_to_disk(tmp_path / "other")
    outside = tmp_path / "other/data-00000-of-00001.arrow"
    (tmp_path / "own/link.arrow").symlink_to(outside)
    (tmp_path / "own/state.json").write_text(
        json.dumps({"_data_files": [{"filename": name.replace("ABSOLUTE", str(outside))}]})
    )
    report = dx.check(tmp_path / "own")
    assert codes(report) == ["bad-metadata"] and "with 3 rows" in report.verdict


def test_hub_blobs_and_links(tmp_path):
    train, readme = next(hub(tmp_path).rglob("train-*")), next(tmp_path.rglob("README.md"))
    damaged(train, lambda content: flipped(content, content.rindex(b"parquet-cpp")))
    damaged(readme, flipped)
    assert dx.check(tmp_path).ok and codes(dx.check(tmp_path, deep=True)) == ["checksum-mismatch"] * 2
    for path in (train, readme):
        path.resolve().unlink()
    report = dx.check(tmp_path)
    assert codes(report) == ["broken-link"] * 2
    assert "hf download me/pets data/train-00000-of-00001.parquet --repo-type dataset" in report.findings[1].fix


@stack
def test_a_blob_in_the_store_that_repositories_share(tmp_path):
    shared = pytest.importorskip("huggingface_hub.utils._shared_blobs")
    train = next(hub(tmp_path).rglob("train-*"))
    blob = train.resolve()
    size = blob.stat().st_size
    assert shared.publish_blob_to_shared_store(
        blob_path=str(blob), xet_hash="ab" * 32, cache_dir=tmp_path, expected_size=size
    )
    assert train.resolve().name == "ab" * 32 and dx.check(tmp_path, deep=True).findings == []
    train.chmod(0o644)
    damaged(train, lambda content: flipped(content, content.rindex(b"parquet-cpp")))
    assert codes(dx.check(tmp_path, deep=True)) == ["checksum-mismatch"]


@slow
@pytest.mark.parametrize("config", [None, "en"])
@pytest.mark.parametrize("form", ["jsonl", "dataset", "dict"])
def test_the_call_for_a_snapshot_loads_it(tmp_path, form, config):
    root = tmp_path / "datasets--me--pets/snapshots/abc123"
    for name in ("en", "fr") if config else ("",):
        rows = numbers(0, 3 if name == "fr" else 5)
        if form == "jsonl":
            (root / name).mkdir(parents=True)
            rows.to_json(root / name / "train.jsonl")
        else:
            (rows if form == "dataset" else datasets.DatasetDict(train=rows, test=rows)).save_to_disk(root / name)
    call = dx.check(tmp_path, config=config).load_call
    loaded = eval(call)
    assert list((loaded["train"] if isinstance(loaded, dict) else loaded)["n"]) == [0, 1, 2, 3, 4]


def thousand_rows():
    return ({"n": n} for n in range(1000))


@slow
@pytest.mark.parametrize("checked", ["folder", "dataset", "mapped"])
def test_a_cache_that_was_built_here_is_built_again(tmp_path, checked):
    def build():
        built = datasets.Dataset.from_generator(thousand_rows, cache_dir=str(tmp_path))
        return built.map(dict) if checked == "mapped" else built

    dataset = build()
    shard = Path(dataset.cache_files[0]["filename"])
    content = shard.read_bytes()
    shard.unlink()  # as it is mapped into memory
    shard.write_bytes(content[:4000])
    fix = finding(dx.check(tmp_path if checked == "folder" else dataset), "truncated").fix
    doomed = Path(re.search("built here, delete (?:the folder )?(.+), and repeat", fix)[1])
    if checked == "mapped":
        doomed.unlink()
    else:
        shutil.rmtree(doomed)
    assert dx.check(build()).verdict == "No damage in 1 shard with 1,000 rows."


def test_several_datasets_and_a_live_one(cache, tmp_path):
    cached(tmp_path, "farm")
    live = datasets.load_dataset(str(tmp_path / "pets"), cache_dir=str(cache[0]))
    with cache[1][0].open("r+b") as file:
        file.seek(-8, 2)
        file.write(bytes(8))
    with pytest.raises(dx.OptionError, match=r"farm.*pets"):
        dx.check(cache[0])
    assert dx.check(cache[0], config="farm").ok and not dx.check(cache[0], config="pets").ok
    assert codes(dx.check(live)) == ["zeroed-tail"]


@slow
def test_a_variable_that_was_set_too_late(tmp_path, monkeypatch):
    code = """
        import os, sys, dsexplore as dx
        os.environ["HF_HOME"] = sys.argv[1] + "/home"
        dx.check(sys.argv[1])
        assert "datasets" not in sys.modules and "huggingface_hub" not in sys.modules
        import datasets
        print(repr(dx.check(sys.argv[1])))"""
    assert run_python(code, saved(tmp_path)) == "<Report: no findings>"
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path))
    assert "HF_DATASETS_CACHE" in finding(dx.check(tmp_path), "env-set-too-late").message


@slow
def test_a_lost_split_is_never_taken_for_another(tmp_path):
    shutil.rmtree(saved(tmp_path / "saved") / "train")
    plain = shutil.copytree(next(snapshot(tmp_path / "hub").rglob("data")), tmp_path / "plain")
    (plain / "dataset_info.json").write_text("{}")
    assert len(dx.open(plain)) == 30 and dx.check(plain).findings == []
    damaged(plain / "train-00000-of-00001.parquet", lambda content: content[:-50])
    for folder, words in ((tmp_path / "saved", "the absent train"), (plain, "an unknown number of rows")):
        said, splits = offline(dx.check(folder).to_code() + "\nprint(list(load_intact()))", tmp_path).splitlines()
        assert words in said and splits == "['test']"


def test_a_dataset_does_not_hide_the_shards_beside_it(tmp_path):
    saved(tmp_path / "eval")
    dx.demo.image_shards(tmp_path / "shards", shards=1, rows=1)
    with pytest.raises(dx.OptionError, match=r"eval and also other data.*landscapes"):
        dx.check(tmp_path)
