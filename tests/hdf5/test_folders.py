"""The exported code over many files, against plain h5py."""

import importlib
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from torch.utils.data import DataLoader

from dsexplore.hdf5.profiling.views import View
from dsexplore.hdf5.tuning.export import reader_code
from dsexplore.hdf5.tuning.pattern import Pattern, Read
from tests.hdf5.test_readers import READERS
from tests.hdf5.volumes import write_scans
from tests.support import linux_only, run_python, slow, stack

READS = (Read("/kspace"), Read("/reconstruction_rss"))
LAYOUTS = {"/kspace": {"chunks": (4, None, None, None), "compression": "lzf"}, "/reconstruction_rss": {}}
EVERY_READER = [*READERS, ("rows", {}), ("select", {"selection": "row", "reopen_files": True})]


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    """Contiguous, chunked and compressed, in nested folders, with other extensions, and one file with no rows."""
    root = tmp_path_factory.mktemp("scans")
    write_scans(root / "a", 3)
    write_scans(root / "b" / "deeper", 3, chunks=True)
    for path, extension in zip(write_scans(root / "c", 2, compression="gzip"), (".hdf5", ".H5"), strict=True):
        os.rename(path, path.removesuffix(".h5") + extension)
    write_scans(root / "b" / "none", 1, rows=0)
    (root / "README.md").write_text("notes")
    return sorted(str(path) for path in root.rglob("file*"))


def code_for(paths, reader="rows", reads=READS, rows="all", **settings):
    return reader_code(Pattern(tuple(paths), reads, 4, rows=rows), [], {"reader": reader, **settings})


def module_for(*arguments, **options):
    exec(code_for(*arguments, **options), module := {})
    return module


def own_rows(paths):
    found = []
    for path in paths:
        with h5py.File(path) as file:
            found += zip(file["kspace"], file["reconstruction_rss"], strict=True)
    return found


def marks(rows):
    return [[(each.shape, each.dtype.str, each.tobytes()) for each in row] for row in rows]


@slow
@pytest.mark.parametrize(("reader", "settings"), EVERY_READER)
def test_every_reader_takes_all_the_files(paths, reader, settings):
    read = module_for(paths, reader, **settings)["read_batches"]
    expected = marks(own_rows(paths))
    batches = list(read())
    assert all(isinstance(kspace, list) and target.shape[1:] == (8, 8) for kspace, target in batches)
    found = marks(row for batch in batches for row in zip(*batch, strict=True))
    assert (found == expected) == (settings.get("run_rows", 1) is None and "block_rows" not in settings)
    assert sorted(found) == sorted(expected) and {len(batch[0]) for batch in batches[:-1]} == {4}
    shares = [batch for part in range(3) for batch in read(part=part, parts=3, rows=range(5, 20))]
    assert sorted(marks(row for batch in shares for row in zip(*batch, strict=True))) == sorted(expected[5:20])


def test_rows_that_are_cut_to_one_shape_are_stacked(paths):
    view = View((0, ("slice", None, None, None), ("slice", None, 8, None)))
    batches = module_for(paths, reads=(Read("/kspace", view),), run_rows=None)["read_batches"]()
    assert (np.concatenate([x for (x,) in batches]) == [kspace[0, :, :8] for kspace, _ in own_rows(paths)]).all()


def test_rows_has_an_index_over_all_files(paths):
    module = module_for(paths, "sweeps")
    rows = module["Rows"]()
    expected = own_rows(paths)
    assert module["_PATH"] == os.path.commonpath(paths) and marks(rows) == marks(expected)
    for index in (0, 7, np.int64(20), -1):
        path, row = rows.locate(index)
        with h5py.File(path) as file:
            assert (file["kspace"][row] == rows[index][0]).all() and rows.attrs(index) == dict(file.attrs)
            assert rows.whole(index, "ismrmrd_header") == file["ismrmrd_header"][()]
    assert marks(module["Rows"](rows=[9, 2])) == marks([expected[9], expected[2]])
    assert len(module["Rows"](os.path.join(module["_PATH"], "a", "*.h5"))) == 12
    with ThreadPoolExecutor(4) as pool:
        assert marks(pool.map(rows.__getitem__, [*range(len(rows))] * 5)) == marks(expected) * 5


@pytest.mark.parametrize("held_bytes", [0, 2**16])
def test_text_and_packed_rows_are_the_same_whether_or_not_they_are_held(tmp_path, held_bytes):
    for number in range(2):
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file["text"] = [f"café {number}", "b"]
            file.create_dataset("x", data=np.full((2, 3), number), compression="gzip")
    reads = (Read("/text", View(asstr=("utf-8", "strict"))), Read("/x"))
    module = module_for([str(tmp_path / "0.h5")], reads=reads)
    module["_H5_HELD_BYTES"] = held_bytes
    rows = module["Rows"](tmp_path)
    rows[2][1][:] = 9
    assert [(text, x.tolist()) for text, x in rows][1:3] == [("b", [0] * 3), ("café 1", [1] * 3)]


def test_rows_that_are_not_known_have_to_be_given(paths):
    with pytest.raises(TypeError, match="'rows'"):
        module_for(paths, rows=None)["Rows"]()


def test_a_file_that_does_not_fit_is_named(paths, tmp_path):
    rows = module_for(paths)["Rows"]
    (path,) = write_scans(tmp_path, 1)
    made = rows(path)
    with h5py.File(path, "a") as file:
        del file["reconstruction_rss"]
        file["longer"] = np.zeros(10_000)
    with pytest.raises(OSError, match=r"1000\.h5 has changed"):
        made[0]
    with pytest.raises(ValueError, match=r"1000\.h5 has no rows under /reconstruction_rss"):
        rows([*paths, path])
    os.truncate(path, 3000)
    with pytest.raises(OSError, match=r"1000\.h5 cannot be opened"):
        rows([*paths, path])
    with pytest.raises(FileNotFoundError, match="no HDF5 file"):
        rows(tmp_path / "*.hdf5")


@slow
@stack
@pytest.mark.parametrize("method", [pytest.param("fork", marks=linux_only), "spawn"])
def test_rows_in_workers_after_it_was_used(paths, tmp_path, monkeypatch, method):
    (tmp_path / f"rows_{method}.py").write_text(code_for(paths) + "_H5_HELD_BYTES = 0", encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    rows = importlib.import_module(f"rows_{method}").Rows()
    expected = marks(rows)
    assert marks(pickle.loads(pickle.dumps(rows))) == expected
    workers = 2 if method == "fork" else 1
    loader = DataLoader(rows, 2, num_workers=workers, multiprocessing_context=method, collate_fn=list)
    assert marks(row for batch in loader for row in batch) == expected


@slow
@linux_only
def test_more_files_than_descriptors(tmp_path):
    seeds = [*write_scans(tmp_path / "seed", 1), *write_scans(tmp_path / "packed", 1, compression="lzf")]
    (tmp_path / "many").mkdir()
    paths = [shutil.copy(seeds[number % 2], tmp_path / "many" / f"{number:03}.h5") for number in range(150)]
    use = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
print(sum(len(batch[0]) for batch in read_batches()), sum(1 for _ in Rows()))"""
    assert (
        run_python(code_for(map(str, paths), "mapped") + "_H5_HELD_BYTES = 0" + use, without_dsexplore=True)
        == "450 450"
    )


def test_relayout_takes_the_folder_and_goes_on_where_it_was_ended(paths, tmp_path):
    module = module_for(paths, layouts=LAYOUTS)
    copy_file = module["_h5_copy_file"]
    copied = []

    def ended_at_the_fourth(source, *arguments):
        copied.append(source)
        if len(copied) == 4:
            raise KeyboardInterrupt
        copy_file(source, *arguments)

    module["_h5_copy_file"] = ended_at_the_fourth
    with pytest.raises(KeyboardInterrupt):
        module["relayout"](tmp_path / "new")
    assert os.listdir(tmp_path) == ["new.partial"]
    (tmp_path / "new.partial" / "a" / "file1003.h5.0123abcd.partial").touch()  # as a kill leaves it on NFS or macOS
    copies = module["relayout"](tmp_path / "new")
    assert copied == [*paths[:4], *paths[3:]] and os.listdir(tmp_path) == ["new"]
    assert not list(tmp_path.rglob("*.partial"))
    assert [os.path.relpath(each, tmp_path / "new") for each in copies] == [
        os.path.relpath(each, module["_PATH"]) for each in paths
    ]
    assert marks(module["Rows"](tmp_path / "new")) == marks(own_rows(paths))
    for copy in copies[:3]:
        with h5py.File(copy) as file:
            assert file["kspace"].chunks == (min(4, len(file["kspace"])), *file["kspace"].shape[1:])
            assert "ismrmrd_header" in file and "max" in file.attrs
    with pytest.raises(FileExistsError, match="never overwritten"):
        module["relayout"](tmp_path / "new")
    with pytest.raises(ValueError, match="count twice"):
        module["relayout"](os.path.join(module["_PATH"], "inside"))


def test_relayout_keeps_no_copy_of_other_data(paths, tmp_path):
    relayout = module_for(paths, layouts=LAYOUTS)["relayout"]
    (tmp_path / "new.partial" / "a").mkdir(parents=True)
    left = shutil.copy(paths[1], tmp_path / "new.partial" / "a" / os.path.basename(paths[0]))
    with pytest.raises(FileExistsError, match="is no copy of"):
        relayout(tmp_path / "new")
    os.rename(left, tmp_path / "new.partial" / "other.h5")
    with pytest.raises(FileExistsError, match="files of another copy"):
        relayout(tmp_path / "new")


def test_relayout_of_files_that_lack_a_key_or_have_references(paths, tmp_path):
    relayout = module_for(paths, layouts=LAYOUTS)["relayout"]
    (path,) = write_scans(tmp_path / "test", 1)
    with h5py.File(path, "a") as file:
        del file["reconstruction_rss"]
    with h5py.File(*relayout(tmp_path / "new", tmp_path / "test")) as file:
        assert file["kspace"].compression == "lzf"
    with h5py.File(path, "a") as file:
        file.attrs["best"] = file["kspace"].ref
    with pytest.raises(ValueError, match="has references in /"):
        relayout(tmp_path / "newer.h5", path)
