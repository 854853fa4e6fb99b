"""Links, and folders that cannot be listed."""

import glob
import os
import random
import shutil

import pytest

import dsexplore as dx
from dsexplore.storage.walking import matching
from tests.data.hugging_face import saved
from tests.data.layouts import files_of, of_datasets, of_ours, pictures, random_paths, seeds, tables
from tests.support import codes, finding, run_python, slow


@pytest.fixture
def forbid(monkeypatch):
    """Takes the right to list a folder away, also from root."""
    forbidden = set()
    scandir = os.scandir

    def guarded(path="."):
        if not isinstance(path, int) and os.path.realpath(path) in forbidden:
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    return lambda path: forbidden.add(os.path.realpath(path))


def spoil(folder, code, forbid):
    if code == "unreadable":
        forbid(folder)
    else:
        shutil.rmtree(folder)
        folder.symlink_to("unmounted")


def assert_never_passed_over(source, folder, code, tmp_path):
    with pytest.raises(dx.DamagedFileError) as caught:
        dx.open(source)
    assert caught.value.path == str(folder)
    report = dx.check(source, deep=True)
    assert not report.ok and finding(report, code).path == str(folder) and "could not be listed" in report.coverage
    with pytest.raises(dx.DamagedFileError, match=folder.name):
        dx.write_manifest(source, tmp_path / "manifest.json")
    assert not (tmp_path / "manifest.json").exists()


@pytest.mark.parametrize("code", ["unreadable", "broken-link"])
@pytest.mark.parametrize("form", ["{}", "{}/*/*.E", "{}/**/*.E", "{}/*", "{}/{{a,b}}/*.E", "file://{}"])
@pytest.mark.parametrize(("make", "extension"), [(tables, "jsonl"), pytest.param(pictures, "jpg", marks=slow)])
def test_a_folder_that_cannot_be_listed(tmp_path, forbid, make, extension, form, code):
    root = make(tmp_path / "rows", [f"a/1.{extension}", f"b/1.{extension}"])
    spoil(root / "b", code, forbid)
    assert_never_passed_over(form.replace("E", extension).format(root), root / "b", code, tmp_path)


@pytest.mark.parametrize("code", ["unreadable", "broken-link"])
@pytest.mark.parametrize("kind", ["saved", "snapshot", "all of it"])
def test_a_part_of_a_dataset_that_cannot_be_listed(tmp_path, forbid, kind, code):
    if kind == "saved":
        root = saved(tmp_path / "rows")
    elif kind == "snapshot":
        root = tables(tmp_path / "datasets--me--pets/snapshots/abc", ["train/a.jsonl", "test/a.jsonl"])
    else:
        root = tables(tmp_path / "rows", ["test/a.jsonl"])
    spoil(root / "test", code, forbid)
    assert_never_passed_over(root, root / "test", code, tmp_path)


def test_links_to_files_that_are_gone(tmp_path):
    root = tables(tmp_path, ["a.jsonl"])
    for name in ("b.jsonl", "old.bak"):
        (root / name).symlink_to("gone")
    with pytest.warns(UserWarning, match=r"old\.bak is a link"), pytest.raises(dx.DamagedFileError, match=r"b\.jsonl"):
        list(dx.open(root))
    assert codes(dx.check(root)) == ["broken-link"] * 2


@pytest.mark.parametrize("form", ["{}", "{}/**/*.jsonl", "{}/**", "file://{}", "file://{}/**/*.jsonl"])
def test_loops_and_second_names_give_no_row_twice(tmp_path, form):
    paths = [f"v{number}/a.jsonl" for number in range(5)]
    root = tables(tmp_path / "rows", paths)
    tables(tmp_path, ["beside.jsonl"])
    for name, target in {"latest": ".", "again": ".", "best": "v3", "v0/up": "../.."}.items():
        (root / name).symlink_to(target)
    for one in range(5):
        for other in range(5):
            (root / f"v{one}/to{other}").symlink_to(f"../v{other}")
    ours, said = of_ours(form.format(root))
    assert files_of(ours) == {"train": paths} and not said


def test_a_linked_split_is_kept_and_its_overlap_found(tmp_path):
    root = tables(tmp_path / "rows", ["train/a.jsonl"])
    (root / "test").symlink_to("train")
    (root / "latest").symlink_to("train")
    ours, said = of_ours(root)
    assert files_of(ours) == {"train": ["train/a.jsonl"], "test": ["train/a.jsonl"]}
    assert list(of_datasets(root)) == ["train"] and "`datasets` passes over test" in said
    assert codes(dx.check(root, deep=True)) == ["split-overlap"]


def test_a_linked_class_is_kept_and_a_linked_version_is_not(tmp_path):
    root = pictures(tmp_path, ["v3/train/cat/1.jpg", "v3/train/dog/1.jpg"])
    for name, target in {"v3/train/canine": "dog", "v3/test": "train"}.items():
        (root / name).symlink_to(target)
    ours, _ = of_ours(root / "v3")
    assert [[row["label"] for row in rows] for rows in ours.values()] == [["canine", "cat", "dog"]] * 2
    root = pictures(tmp_path / "other", ["v3/cat/1.jpg", "v3/dog/1.jpg"])
    (root / "latest").symlink_to("v3")
    assert [row["__key__"] for row in dx.open(root)] == ["v3/cat/1.jpg", "v3/dog/1.jpg"]


@pytest.mark.parametrize("seed", seeds(10))
def test_globs_equal_those_of_python(tmp_path, monkeypatch, seed):
    monkeypatch.chdir(tables(tmp_path, [*random_paths(random.Random(seed)), ".h/a.jsonl", "a/.b.jsonl", "a/b/c.jsonl"]))
    for pattern in ("*", "*/", "**/*.jsonl", "./*/*", "a/**/c*", ".*/*", "*/.*", "[a-e]*/b/?.jsonl", "no/*", "a/../*"):
        for start in ("", f"{tmp_path}/"):
            assert sorted(matching(start + pattern)) == sorted(glob.glob(start + pattern, recursive=True))


@slow
@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_real_permissions():
    code = """
        import os, sys, tempfile, dsexplore as dx
        with tempfile.TemporaryDirectory() as root:
            for name in "ab":
                os.mkdir(f"{root}/{name}")
                with open(f"{root}/{name}/1.jsonl", "w") as file:
                    file.write('{"n": 1}')
            dx.check(root)  # so that all is imported
            user = os.geteuid()
            os.chmod(root, 0o755)
            for mode in (0, 0o444, 0o111):
                os.chmod(f"{root}/b", mode)
                os.seteuid(user or 65534)
                print({each.code for source in (root, f"{root}/*/*.jsonl") for each in dx.check(source).findings})
                os.seteuid(user)
            os.chmod(f"{root}/b", 0o755)"""
    assert run_python(code).splitlines() == ["{'unreadable'}"] * 3
