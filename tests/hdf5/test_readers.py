"""The exported readers and `relayout`, against plain h5py."""

import functools
import os
import subprocess
import sys

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsexplore.hdf5.tuning.export import reader_code
from dsexplore.hdf5.tuning.pattern import Pattern, Read
from dsexplore.report.exports.rendering import render
from tests.hdf5.h5rows import exported, on_small_disk
from tests.support import linux_only, slow, stack

DTYPES = [
    "<f4",
    ">f8",
    ">i2",
    "u1",
    "?",
    "c8",
    "S5",
    "f2",
    h5py.string_dtype(),
    [("a", ">i4"), ("b", "f8")],
    ("f4", (2,)),
]
FILTERS = [{}, {}, {"compression": "gzip", "shuffle": True}, {"compression": "lzf"}, {"fletcher32": True}]
READERS = [
    *(("select", {"selection": each, "run_rows": 1}) for each in ("list", "mask", "row")),
    ("select", {"selection": "slice", "run_rows": None, "reopen": True}),
    ("select", {"selection": "list", "run_rows": 3, "cache_bytes": 2**16}),
    ("slabs", {"read_batches": 3, "run_rows": None}),
    ("slabs", {"read_direct": True, "run_rows": None, "cache_bytes": 0}),
    ("slabs", {"run_rows": 5}),
    ("blocks", {"block_rows": 2, "run_rows": None}),
    ("blocks", {"block_rows": 7, "run_rows": None, "cache_bytes": 0}),
    ("sweeps", {"held_batches": 2, "read_rows": 8}),
    ("mapped", {}),
    ("mapped", {"block_rows": 3, "run_rows": None}),
    ("mapped", {"by_offset": True, "run_rows": None}),
]


@functools.cache
def reader(path, keys, batch_size, recipe, **constants):
    return exported(Pattern((str(path),), tuple(map(Read, keys)), batch_size), recipe, **constants)


def relayout_of(source, layouts):
    exec(render("h5_relayout", {"source": str(source), "layouts": layouts}), module := {})
    return module["relayout"]


@st.composite
def files(draw):
    rows = draw(st.integers(1, 120))
    shape = tuple(draw(st.lists(st.integers(1, 4), max_size=2)))
    dtype = np.dtype(draw(st.sampled_from(DTYPES)))
    layout = {}
    if draw(st.booleans()):
        sides = shape if draw(st.booleans()) else [draw(st.integers(1, side + 1)) for side in shape]
        layout = {"chunks": (draw(st.integers(1, 50)), *sides), "maxshape": (None,) * (1 + len(shape))}
        layout |= {} if dtype.hasobject else draw(st.sampled_from(FILTERS))
    written = draw(st.sampled_from([rows, rows, rows // 2, 0]))
    return rows, shape, dtype, layout, written, draw(st.sampled_from([0, 0, 512]))


def write(path, rows, shape, dtype, layout, written, user_block):
    with h5py.File(path, "w", userblock_size=user_block) as file:
        file["index"] = np.arange(rows)
        array = file.create_dataset("group/x", (rows, *shape), dtype, **layout)
        numbers = np.random.default_rng(0).integers(0, 100, (written, *shape, *dtype.shape))
        if written:
            array[:written] = numbers.astype(str).astype(dtype) if dtype.hasobject else numbers.astype(dtype.base)
    with h5py.File(path) as file:
        return file["group/x"][:]


@slow
@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(files(), st.sampled_from([1, 3, 16, 40]), st.integers(1, 3), st.sampled_from([1, 0.7, 0.15]))
def test_every_reader_gives_what_h5py_does(tmp_path_factory, description, batch_size, parts, share):
    expected = write(path := tmp_path_factory.getbasetemp() / "reader.h5", *description)
    is_wanted = np.random.default_rng(0).random(len(expected)) < share
    is_wanted[-1] = True
    for recipe, constants in READERS:
        read = reader(path, ("/group/x", "/index"), batch_size, recipe, **constants)
        batches = [batch for part in range(parts) for batch in read(seed=3, part=part, parts=parts, rows=is_wanted)]
        order = np.concatenate([index for _, index in batches])
        assert sorted(order) == np.flatnonzero(is_wanted).tolist(), recipe
        for values, index in batches:  # all are read by now, so each has stayed valid
            assert values.dtype == expected.dtype, recipe
            assert values.tolist() == expected[index].tolist() and values.flags.writeable, recipe
        if parts == 1:
            assert [len(index) for _, index in batches[:-1]] == [batch_size] * (len(batches) - 1)
            assert order.tolist() == sorted(order) or constants.get("run_rows", 1) or "block_rows" in constants


def test_the_forms_of_rows(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["index"] = np.arange(10)
    read = reader(path, ("index",), 10, "slabs", run_rows=None)
    for rows in (range(2, 9, 3), slice(-3, None), [7, 1, 4], np.arange(10) > 5, range(9, 0, -2)):
        assert next(read(rows=rows))[0].tolist() == np.arange(10)[rows].tolist()
    for rows in (range(11), [-1], [1, 1], [0.5], 5, None, "some", [True, False]):
        with pytest.raises(ValueError, match="rows="):
            next(read(rows=rows))


@stack
def test_exports_leave_the_notebook_and_each_other_alone(tmp_path):
    notebook = {"PATH": "mine", "KEYS": ["mine"], "BATCH_SIZE": 1}
    readers = {}
    for size, (recipe, constants) in enumerate(READERS, 2):
        with h5py.File(path := tmp_path / f"{size}.h5", "w") as file:
            file[f"key{size}"] = np.full(100, size)
        pattern = Pattern((str(path),), (Read(f"key{size}"),), size, rows=range(3 * size))
        exec(reader_code(pattern, [], {"reader": recipe, **constants, "layouts": {f"key{size}": {}}}), notebook)
        readers[size] = notebook["read_batches"]
    assert (notebook["PATH"], notebook["KEYS"], notebook["BATCH_SIZE"]) == ("mine", ["mine"], 1)
    assert [name for name in notebook if name.isupper() and name[0] != "_"] == ["PATH", "KEYS", "BATCH_SIZE"]
    for size, read in readers.items():
        assert [values.tolist() for (values,) in read()] == [[size] * size] * 3


@pytest.mark.parametrize(
    ("recipe", "constants"),
    [("mapped", {}), ("sweeps", {"held_batches": 9}), *((name, {"block_rows": 64}) for name in ("blocks", "mapped"))],
)
@pytest.mark.parametrize("batch_size", [16, 100])
def test_shuffles(tmp_path, recipe, constants, batch_size):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("index", data=np.arange(5003), chunks=(64,))
    read = reader(tmp_path / "a.h5", ("index",), batch_size, recipe, **constants)
    first, again, other = (np.concatenate([index for (index,) in read(seed=seed)]) for seed in (0, 0, 1))
    assert (first == again).all() and (first == other).mean() < 0.01
    if "block_rows" in constants:
        assert min(len(set(index // 64)) for (index,) in list(read())[:-1]) >= 16
    else:
        expected = np.arange(5003)
        np.random.default_rng(0).shuffle(expected)
        assert (first == expected).all()


def test_a_file_that_shrinks_gives_no_made_up_rows(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["x"] = np.ones((1000, 100))
    batches = reader(path, ("x",), 500, "mapped", by_offset=True, run_rows=None)()
    next(batches)
    os.truncate(path, 500_000)
    with pytest.raises(OSError, match=r"a\.h5 became shorter"):
        next(batches)


def test_virtual_external_and_linked_arrays_are_not_mapped(tmp_path):
    values = np.arange(60.0).reshape(20, 3)
    with h5py.File(tmp_path / "other.h5", "w") as other, h5py.File(tmp_path / "a.h5", "w") as file:
        other["x"] = values
        layout = h5py.VirtualLayout(values.shape, "f8")
        layout[:] = h5py.VirtualSource(other["x"])
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("external", data=values, external=str(tmp_path / "raw"))
        file["linked"] = h5py.ExternalLink("other.h5", "x")
        file["plain"] = values
    read = reader(tmp_path / "a.h5", ("plain", "virtual", "external", "linked"), 20, "mapped")
    for read.__globals__["_H5_SMALL_BYTES"] in (0, 1000):
        ((plain, *others),) = read()
        assert all((each == plain).all() for each in others) and sorted(plain[:, 0]) == list(values[:, 0])


@slow
@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(files())
def test_relayout_keeps_the_values(tmp_path_factory, description):
    folder = tmp_path_factory.mktemp("relayout")
    expected = write(folder / "a.h5", *description)
    relayout_of(folder / "a.h5", {"/group/x": {}})(folder / "b.h5")
    with h5py.File(folder / "b.h5") as file:
        assert file["group/x"].chunks is None and file["group/x"][:].tolist() == expected.tolist()


@pytest.mark.parametrize("has_unnamed_files", [True, False])
def test_relayout_keeps_the_rest_and_never_overwrites(tmp_path, monkeypatch, has_unnamed_files):
    if not has_unnamed_files:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        file.create_dataset("g/x", data=np.arange(9), compression="gzip").attrs.update(unit="dB", rate=np.int16(3))
        file["g"].attrs["none"] = h5py.Empty("f4")
        file.attrs["tags"] = np.array([b"a", b"bc"])
        file["other"] = [1.5]
        file["soft"] = h5py.SoftLink("/g/x")
        file["hard"] = file["g/x"]
        file["g/loop"] = file["g"]
    with open(tmp_path / "a.h5", "r+b") as stream:
        stream.write(b"MATLAB 7.3")
    relayout = relayout_of(tmp_path / "a.h5", {"/g/x": {"chunks": (3,)}})
    relayout(tmp_path / "b.h5")
    with h5py.File(tmp_path / "b.h5") as file:
        assert (
            file["hard"] == file["soft"] == file["g/loop/x"] and file["g/x"].chunks == (3,) and file["other"][0] == 1.5
        )
        assert dict(file["g/x"].attrs) == {"unit": "dB", "rate": 3} and file["g/x"].attrs["rate"].dtype == "i2"
        assert file.attrs["tags"].dtype == "S2" and file["g"].attrs["none"] == h5py.Empty("f4")
    copy = (tmp_path / "b.h5").read_bytes()
    for name in ("a.h5", "b.h5"):
        with pytest.raises(OSError):
            relayout(tmp_path / name)
    assert copy.startswith(b"MATLAB 7.3") and (tmp_path / "b.h5").read_bytes() == copy and (tmp_path / "a.h5").exists()
    relayout = relayout_of(tmp_path / "a.h5", {"/g/x": {"scaleoffset": 1}})  # which keeps one bit of each number
    with pytest.raises(OSError, match="differs"):
        relayout(tmp_path / "c.h5")
    assert sorted(os.listdir(tmp_path)) == ["a.h5", "b.h5"]


@pytest.mark.parametrize("is_virtual", [False, True])
def test_relayout_does_not_cut_relative_links(tmp_path, is_virtual):
    with h5py.File(tmp_path / "labels.h5", "w") as labels, h5py.File(tmp_path / "a.h5", "w") as file:
        labels["y"] = file["x"] = [1, 2]
        if is_virtual:
            layout = h5py.VirtualLayout((2,), "i8")
            layout[:] = h5py.VirtualSource("labels.h5", "y", (2,))
            file.create_virtual_dataset("g/y", layout)
        else:
            file["g/y"] = h5py.ExternalLink("labels.h5", "y")
    (tmp_path / "elsewhere").mkdir()
    relayout = relayout_of(tmp_path / "a.h5", {"x": {}})
    with pytest.raises(ValueError, match=r"refers to labels\.h5"):
        relayout(tmp_path / "elsewhere" / "b.h5")
    relayout(tmp_path / "b.h5")
    with h5py.File(tmp_path / "b.h5") as file:
        assert file["g/y"][:].tolist() == [1, 2]


@pytest.fixture
def relayout_code(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = np.random.default_rng(0).random((500, 100))
    layouts = {"x": {"chunks": (50, 100), "compression": "lzf"}}
    return render("h5_relayout", {"source": str(tmp_path / "a.h5"), "layouts": layouts})


@slow
@linux_only
def test_relayout_on_a_full_disk_leaves_nothing_and_can_be_retried(tmp_path, relayout_code):
    use = """
for taken in (2**20, 900_000, 0):
    with open(DISK + "/filler", "wb") as filler:
        filler.write(bytes(taken))
    try:
        relayout(DISK + "/b.h5")
    except OSError as error:
        print("b.h5 could not be written: No space" in str(error), end=" ")
    print(sorted(os.listdir(DISK)))"""
    lines = on_small_disk(relayout_code + use, tmp_path, 2**20).splitlines()
    assert lines == ["True ['filler']", "True ['filler']", "['b.h5', 'filler']"]


@slow
@linux_only
@pytest.mark.parametrize("number", [9, 2], ids=["a kill", "an interrupt"])
def test_relayout_that_is_ended_leaves_nothing(tmp_path, relayout_code, number):
    use = f"""
import signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)
def _h5_same(*_):  # everything is written, and not yet compared
    os.kill(os.getpid(), {number})
    time.sleep(0.3)
    return True
relayout({str(tmp_path / "b.h5")!r})"""
    assert subprocess.run([sys.executable, "-c", relayout_code + use], capture_output=True).returncode == -number
    assert os.listdir(tmp_path) == ["a.h5"]


def test_relayout_does_not_replace_a_file_that_appears_meanwhile(tmp_path, relayout_code):
    exec(relayout_code, module := {})
    module["_h5_same"] = lambda *_: (tmp_path / "b.h5").write_text("theirs")
    with pytest.raises(FileExistsError):
        module["relayout"](tmp_path / "b.h5")
    assert (tmp_path / "b.h5").read_text() == "theirs"
