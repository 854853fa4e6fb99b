"""Each kind of damage in each format, beside healthy twins."""

import ast
import json
import os
import tarfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dsexplore as dx
from dsexplore.integrity import files
from dsexplore.storage.files import File
from tests.support import codes, corpus_entries, finding, run_python, slow, write_tar

ROWS = 100
VALUES = np.random.default_rng(0).uniform(1, 2, (ROWS, 250)).astype("f4")
TABLE = pa.table({"n": range(1, ROWS + 1), "x": [row.tobytes() for row in VALUES]})


def write_arrow(path, table=TABLE, new=pa.ipc.new_stream, **options):
    with new(str(path), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=10)


def write_hdf5(path, values=VALUES, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=values, **options)


def tar_members():
    return [
        (f"{n}.{kind}", body) for n, row in enumerate(VALUES) for kind, body in (("cls", b"1"), ("bin", row.tobytes()))
    ]


WRITERS = {
    "arrow": write_arrow,
    "legacy.arrow": lambda path: write_arrow(path, use_legacy_format=True),
    "feather": lambda path: write_arrow(path, new=pa.ipc.new_file),
    "parquet": lambda path: pq.write_table(TABLE, path, row_group_size=10, write_page_checksum=True),
    "tar": lambda path: write_tar(path, tar_members()),
    "tar.gz": lambda path: write_tar(path, tar_members(), "w:gz"),
    "h5": write_hdf5,
    "chunked.h5": lambda path: write_hdf5(path, chunks=(30, 250)),
    "gzip.h5": lambda path: write_hdf5(path, chunks=(10, 250), compression="gzip"),
}
DAMAGE = {
    "truncated": lambda content: content[: len(content) // 2 + 3],
    "zeroed-tail": lambda content: content[: len(content) // 2 + 100].ljust(len(content), b"\0"),
    "empty-file": lambda content: b"",
    "lfs-pointer": lambda content: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "html-page": lambda content: b"<!doctype html><title>502</title>",
}


def shards(folder, suffix):
    paths = [folder / f"part-{number:03}.{suffix}" for number in range(3)]
    for path in paths:
        WRITERS[suffix](path)
    return paths


def damaged(path, change):
    path.write_bytes(change(path.read_bytes()))
    return str(path)


def flipped(content, at=None):
    at = len(content) // 2 if at is None else at
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("code", DAMAGE)
def test_damage_is_an_error_on_exactly_its_file(tmp_path, suffix, code):
    paths = shards(tmp_path, suffix)
    assert dx.check(tmp_path).findings == []
    (copies,) = dx.check(tmp_path, deep=True).findings  # as the shards are equal
    assert (copies.code, copies.rows) == ("duplicate-rows", tuple(range(ROWS, 3 * ROWS)))
    path = damaged(paths[1], DAMAGE[code])
    report = dx.check(tmp_path)
    (found,) = report.findings
    assert (found.code, found.severity, found.path, report.ok) == (code, "error", path, False)
    assert found.rows_left + found.rows_lost == ROWS and found.rows_left <= 0.6 * ROWS and found.offset is not None
    page = dx.explore(tmp_path, page_size=3).page
    assert [bool(shard["problem"]) for shard in page["strip"]] == [
        False,
        suffix != "tar.gz" or found.offset == 0,
        False,
    ]


@slow
@pytest.mark.parametrize("entry", corpus_entries())
def test_no_false_alarm_in_the_corpus(corpus, entry):
    real = {
        "float16_nonzeros_and_nans.parquet": {"non-finite", "empty-value"},
        "cpp-21.0.0_binary_view.arrow_file": {"empty-value"},
        "1.0.0-bigendian_dictionary.stream": {"duplicate-rows"},
        "aclImdb_v1.tar.gz": {"duplicate-rows"},
    }
    name = entry["path"].split("/")[-1]
    of_file = ["broken-source"] if name == "test_file.hdf5" else []  # its external links lead nowhere
    assert codes(dx.check(corpus / entry["path"])) == of_file
    assert set(codes(dx.check(corpus / entry["path"], deep=True))) == real.get(name, set(of_file))


@pytest.mark.parametrize("kind", ["tar", "arrow", "parquet", "hdf5", "audio"])
def test_unrelated_files_in_one_folder_are_no_alarm(corpus, kind):
    findings = dx.check(corpus / kind).findings
    assert [each for each in findings if not each.path.endswith("test_file.hdf5")] == []


def test_zeros_that_are_data_are_no_alarm(tmp_path):
    padded = VALUES.copy()
    padded[:, 100:] = 0
    write_hdf5(tmp_path / "zeros.h5", 0 * VALUES)
    write_hdf5(tmp_path / "padded.h5", padded)
    write_hdf5(tmp_path / "labels.h5", np.repeat([2, 1, 0, 0], 100))
    write_arrow(tmp_path / "zeros.arrow", pa.table({"x": np.zeros(5000)}), use_legacy_format=True)
    write_tar(tmp_path / "silence.tar", {"a.pcm": bytes(50_000)})
    write_tar(tmp_path / "nothing.tar", {})
    one = write_tar(tmp_path / "one.tar", tar_members()).read_bytes()
    (tmp_path / "records.tar").write_bytes(one.ljust(2**20, b"\0"))  # as `tar -b 2048` pads it
    assert codes(dx.check(tmp_path, deep=True)) == ["duplicate-rows"]


def test_hdf5_rows_that_may_never_have_been_written_are_a_warning(tmp_path):
    write_hdf5(tmp_path / "a.h5", np.concatenate([VALUES, 0 * VALUES]))
    assert finding(dx.check(tmp_path), "zeroed-tail").severity == "warning"


def test_a_cut_between_records(tmp_path):
    arrow, tar = shards(tmp_path, "arrow")[0], shards(tmp_path, "tar")[0]
    with pa.OSFile(str(arrow)) as source:
        messages = pa.ipc.MessageReader.open_stream(source)
        for _ in range(5):
            messages.read_next_message()
        offsets = [source.tell()]
    with tarfile.open(tar) as archive:
        offsets.append(archive.getmember("40.bin").offset)
    for path, offset in zip((arrow, tar), offsets, strict=True):
        os.truncate(path, offset)
    assert len(pa.ipc.open_stream(arrow).read_all()) == 40  # with no complaint
    found = [(each.code, each.path, each.offset, each.rows_left) for each in dx.check(tmp_path).findings]
    assert found == [("truncated", str(arrow), offsets[0], 40), ("truncated", str(tar), offsets[1], 40)]


def test_zeros_over_the_last_values_are_found_and_not_shown(tmp_path):
    path = damaged(shards(tmp_path, "arrow")[0], lambda content: content[:-1000] + bytes(1000))
    assert len(pa.ipc.open_stream(path).read_all()) == ROWS  # with wrong values
    assert finding(dx.check(path), "zeroed-tail").rows_left == 90
    page = dx.explore(path, page_size=200).page
    assert len(page["rows"]) == 90 and "of zeros" in page["problems"][0]
    path = write_tar(tmp_path / "a.tar", {"0.txt": b"x" * 900, "1.txt": b"y" * 900})
    assert (
        finding(
            dx.check(damaged(path, lambda content: content[:2500].ljust(len(content), b"\0"))), "zeroed-tail"
        ).rows_left
        == 1
    )


def test_absent_shards(tmp_path):
    shards(tmp_path, "tar")[1].unlink()
    for source, severity in (
        (tmp_path, "warning"),
        (tmp_path / "*.tar", "warning"),
        (tmp_path / "part-{000..002}.tar", "error"),
    ):
        (found,) = dx.check(source).findings
        assert (found.code, found.severity, found.path) == ("missing-shard", severity, str(tmp_path / "part-001.tar"))
    assert dx.check(list(tmp_path.iterdir())).findings == []
    with pytest.raises(dx.SourceError, match="does not exist"):
        dx.check(tmp_path / "nowhere")


@pytest.mark.parametrize(
    ("names", "absent"),
    [
        (["a-00000-of-00003", "a-00001-of-00003"], ["a-00002-of-00003"]),
        (["v2-8", "v2-9", "v2-11"], ["v2-10"]),
        (["rows-0", "rows-1000", "rows-2000"], []),
        (["day-20240131", "day-20240201"], []),
        (["speaker-19", "speaker-103", "speaker-1272"], []),
        (["file1000000", "file1000001", "file1000003"], []),
        (["a-01000", "a-01001", "a-01003"], ["a-01002"]),
        (["train/case0", "val/case1", "train/case2", "train/case3", "train/case5"], ["train/case4"]),
        (["train/a0", "train/a2", "train/a3", "val/a0", "val/a1"], ["train/a1"]),
    ],
)
def test_what_counts_as_a_gap(tmp_path, names, absent):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_hdf5(tmp_path / f"{name}.h5", [1])
    assert [each.path for each in dx.check(tmp_path).findings] == [str(tmp_path / f"{name}.h5") for name in absent]


def test_the_shard_whose_schema_differs(tmp_path):
    paths = shards(tmp_path, "parquet")
    pq.write_table(TABLE.set_column(0, "n", pa.nulls(ROWS)).select(["x", "n"]), paths[2])
    assert dx.check(tmp_path).findings == []
    WRITERS["parquet"](paths[2])
    pq.write_table(TABLE.set_column(0, "n", TABLE["n"].cast("string")), paths[0])
    (found,) = dx.check(tmp_path).findings
    assert found.path == str(paths[0]) and "n is string, not int64" in found.message


@pytest.mark.parametrize("suffix", ["parquet", "tar.gz", "gzip.h5"])
def test_deep_verifies_the_checksums_of_a_format(tmp_path, suffix):
    path = damaged(
        shards(tmp_path, suffix)[2],
        lambda content: flipped(content, content.index(VALUES[55, :4].tobytes()) if suffix == "parquet" else None),
    )
    assert [each.path for each in dx.check(tmp_path, deep=True).findings if each.row is None] == [path]


@slow
def test_a_missing_plugin(corpus):
    code = "import sys; sys.modules['hdf5plugin'] = None; import dsexplore as dx; print(repr(dx.check(sys.argv[1])))"
    assert run_python(code, corpus / "hdf5/lz4_datasets.hdf5") == "<Report: missing-plugin>"


@slow
@pytest.mark.parametrize("suffix", ["arrow", "feather", "parquet", "tar", "h5"])
def test_load_intact(tmp_path, suffix):
    folder = tmp_path / "it's [$odd]"
    folder.mkdir()
    paths = shards(folder, suffix)
    assert not ast.parse(dx.check(folder).to_code()).body
    damaged(paths[0], DAMAGE["truncated"])
    count = "sum(len(file['x']) for file in load_intact())" if suffix == "h5" else "len(list(load_intact()))"
    again = "\nprint(len(list(load_intact(streaming=True))))" if suffix == "parquet" else ""
    code = f"import os; os.environ['HF_HOME'] = {str(tmp_path / 'home')!r}\n{dx.check(folder).to_code()}\nprint({count}){again}"
    lines = run_python(code, without_dsexplore=True).splitlines()
    assert lines[0].startswith("Left out: 1 shard with about 100 rows") and set(lines[1::2]) == {"200"}


def test_one_short_read_is_not_damage(tmp_path, monkeypatch):
    path, real, calls = shards(tmp_path, "parquet")[0], File.tail, []
    monkeypatch.setattr(File, "tail", lambda *both: calls.append(1) or (real(*both) if len(calls) > 1 else b""))
    assert dx.check(path).ok and len(calls) > 1


def test_a_file_that_cannot_be_opened_leaves_the_others_checked(tmp_path):
    paths = shards(tmp_path, "tar")
    paths[0].unlink()
    paths[0].symlink_to(paths[0].name)
    damaged(paths[2], DAMAGE["empty-file"])
    assert codes(dx.check(tmp_path)) == ["unreadable", "empty-file"]


@slow
def test_an_interrupt_or_a_broken_executor_is_not_a_pass(tmp_path, monkeypatch):
    shards(tmp_path, "tar")
    with ProcessPoolExecutor(1, initializer=os._exit, initargs=(1,)) as broken:
        assert codes(dx.check(tmp_path, executor=broken)) == ["not-checked"] * 3
    real = files.examine

    def interrupted(task):
        if task.file.path.endswith("2.tar"):
            raise KeyboardInterrupt
        return real(task)

    monkeypatch.setattr(files, "examine", interrupted)
    with ThreadPoolExecutor(1) as pool:
        report = dx.check(tmp_path, executor=pool)
    assert not report.ok and "part-002.tar was not checked" in str(report) and json.dumps(report.to_dict())


def test_what_ordinary_writers_leave_is_no_alarm(tmp_path):
    for number, (index, items) in enumerate([("int8", []), ("int16", [1]), ("int16", [2])]):
        table = pa.table({"c": pa.array(["a"]).cast(pa.dictionary(index, "string")), "l": [items]})
        pq.write_table(table, tmp_path / f"part-{number}.parquet")
    pq.write_metadata(table.schema, tmp_path / "_metadata")
    assert len(dx.open(tmp_path).shards) == 3
    for blocks in (64, 126):
        content = write_tar(tmp_path / "x", {"a.txt": b"x"}).read_bytes()
        (tmp_path / "x").rename(tmp_path / f"{'b' * blocks}.tar").write_bytes(content.ljust(512 * blocks, b"\0"))
    assert dx.check(tmp_path, deep=True).findings == []


def test_zeroed_pictures_in_hdf5_and_a_virtual_array_without_its_source(tmp_path):
    write_hdf5(tmp_path / "a.h5", np.random.default_rng(0).integers(0, 256, (99, 32, 32, 3), "u1"))
    assert codes(dx.check(damaged(tmp_path / "a.h5", DAMAGE["zeroed-tail"]))) == ["zeroed-tail"]
    layout = h5py.VirtualLayout((3,), "f4")
    layout[:] = h5py.VirtualSource("gone.h5", "x", (3,))
    with h5py.File(tmp_path / "v.h5", "w") as file:
        file.create_virtual_dataset("v", layout)
    assert codes(dx.check(tmp_path / "v.h5")) == ["broken-source"]


def test_a_cut_arrow_stream_does_not_know_how_much_is_gone(tmp_path):
    path = shards(tmp_path, "arrow")[0]
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 3])
    assert "ends at least " in finding(dx.check(path), "truncated").message


def test_a_script_is_not_taken_for_a_damaged_download(tmp_path):
    (tmp_path / "train.py").write_text("import torch\nmain()\n")
    (found,) = dx.check(tmp_path / "train.py").findings
    assert "profile_script" in found.fix and "copy it again" not in found.fix
