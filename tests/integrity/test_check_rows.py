"""The deep check: each fault of a row, in each format, beside a healthy twin."""

import io
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import datasets
import h5py
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import torch
import webdataset
from PIL import Image

import dsexplore as dx
from dsexplore.cli import main
from dsexplore.data.measurements import facts_of
from dsexplore.integrity.rows import children as lanes
from tests.data.test_everyday_sources import fill, picture, sound
from tests.data.test_text import lines, save
from tests.integrity.fragile import fragile
from tests.support import codes, finding, run_python, slow, stack, write_tar

ROWS, CUT, GREY = 80, 47, 71


def half(content):
    return content[: len(content) // 2]


def pictures():
    images = [picture(seed, "L" if seed == GREY else "RGB", (64, 48)) for seed in range(ROWS)]
    return [half(image) if at == CUT else image for at, image in enumerate(images)]


def as_tars(folder):
    members = [(f"k{at}.jpg", image) for at, image in enumerate(pictures())]
    write_tar(folder / "a-0.tar", members[:40])
    return folder, write_tar(folder / "a-1.tar", members[40:], "w:gz"), f"k{CUT}"


def as_folder(folder):
    fill(folder, {f"{at // 40}/{at:02}.jpg": image for at, image in enumerate(pictures())})
    return folder, folder / f"1/{CUT}.jpg", f"1/{CUT}.jpg"


def as_parquet(folder):
    pq.write_table(pa.table({"id": range(100, 100 + ROWS), "x": pictures()}), folder / "a.parquet", row_group_size=30)
    return folder, folder / "a.parquet", str(100 + CUT)


def as_saved(folder):
    column = [{"bytes": image, "path": f"{at}.jpg"} for at, image in enumerate(pictures())]
    datasets.Dataset.from_dict({"x": column}).cast_column("x", datasets.Image()).save_to_disk(folder, num_shards=2)
    return folder, folder / "data-00001-of-00002.arrow", f"{CUT}.jpg"


def as_object(_):
    return [{"key": at, "x": image} for at, image in enumerate(pictures())], "<list>", str(CUT)


def exported(report, **names):
    """What the export defines once the code of its comment has run too."""
    code = report.to_code()
    exec(code + "\n".join(re.findall(r"^#     (.*)", code, re.MULTILINE)), names)
    return names


@slow
@pytest.mark.parametrize("write", [as_tars, as_folder, as_parquet, as_saved, as_object])
def test_half_a_jpeg_and_a_grey_one_in_every_format(tmp_path, write):
    source, path, key = write(tmp_path)
    report = dx.check(source, deep=True)
    found = [(each.code, each.severity, each.row) for each in report.findings]
    assert found == [("undecodable", "error", CUT), ("odd-sample", "warning", GREY)]
    cut, grey = report.findings
    assert (cut.path, cut.key) == (str(path), key) and key in cut.message and "truncated" in cut.message
    assert "is L, where 99% are RGB" in grey.message and json.dumps(report.to_dict())
    assert report.verdict == f"1 of {ROWS} rows has an error: 1 undecodable."
    assert (
        "unreadable"
        in dx.explore(source, page_size=ROWS).page["rows"][cut.row]["cells"][-2 if write is as_folder else -1]["text"]
    )
    panel = dx.explore(report)
    panel.open_finding(1)
    assert panel.detail["title"] == f"Row {GREY}" and any("64×48 L" in each["text"] for each in panel.detail["values"])
    if write is as_tars:
        dataset = webdataset.WebDataset(sorted(map(str, tmp_path.iterdir())), shardshuffle=False)
        assert len(list(exported(report, dataset=dataset)["dataset"].decode("pil"))) == ROWS - 1
    elif write is as_saved:
        assert len(list(exported(report, dataset=datasets.load_from_disk(tmp_path))["dataset"])) == ROWS - 1
    elif write is as_folder:
        assert (
            run_python(report.to_code() + "print(BAD_ROWS, BAD_KEYS)", without_dsexplore=True) == f"[{CUT}] ['{key}']"
        )
    elif write is as_object:
        assert exported(report, dataset=source, torch=torch)["dataset"][CUT]["key"] == CUT + 1


@pytest.mark.parametrize(
    "options", [{"format": "jpeg"}, {"format": "jpeg", "progressive": True}, {"format": "png"}, {"format": "webp"}]
)
def test_the_quick_decoding_refuses_what_pillow_refuses(options):
    buffer = io.BytesIO()
    Image.open(io.BytesIO(picture(size=(160, 120)))).save(buffer, **options)
    whole = buffer.getvalue()
    for size in [*range(0, len(whole), len(whole) // 40), *range(len(whole) - 20, len(whole) + 1)]:
        try:
            is_sound = bool(Image.open(io.BytesIO(whole[:size])).convert("RGB"))
        except (OSError, SyntaxError):
            is_sound = False
        assert not facts_of(whole, "image", decode=True).fault  # so that its header is known
        assert (facts_of(whole[:size], "image", decode=True).fault is None) == is_sound
    assert facts_of(half(whole).ljust(len(whole), b"\0"), "image", decode=True).fault or options["format"] == "webp"
    assert not facts_of(whole + bytes(5000), "image", decode=True).fault


@slow
def test_a_healthy_folder_and_its_twin_with_a_row_in_two_splits(tmp_path):
    report = dx.check(dx.demo.image_folder(tmp_path, rows=20), deep=True)
    assert codes(report) == ["class-mismatch"]  # four pictures cannot test five classes
    assert report.verdict == "No damage in 24 rows, but 1 warning." and exported(report)["BAD_ROWS"] == []
    root = dx.demo.image_folder(tmp_path / "twin", rows=20, faults=True)
    report = dx.check(root, deep=True)
    overlap, cut = finding(report, "split-overlap"), finding(report, "undecodable")
    assert dx.open(root, split=overlap.split)[overlap.row]["__key__"] == overlap.key and overlap.key.endswith(
        "copy.jpg"
    )
    assert "00000.jpg) of train" in overlap.message and dx.open(root)[cut.row]["__key__"].endswith("00010.jpg")
    names = exported(report, dataset=range(20), torch=torch)
    assert names["BAD_ROWS"] == [cut.row] and names["BAD_ROWS_BY_SPLIT"] == {"test": [], "train": [cut.row]}


@slow
@pytest.mark.parametrize("has_metadata", [False, True])
def test_audio(tmp_path, has_metadata):
    clips = {f"{at:02}.wav": sound(at, samples=8000) for at in range(30)}
    loud = io.BytesIO()
    soundfile.write(loud, np.array([0.5, np.nan] * 400), 8000, "FLOAT", format="wav")
    clips |= {"02.wav": b"no sound at all", "03.wav": half(clips["03.wav"]), "05.wav": sound(samples=0)}
    clips |= {"07.wav": sound(rate=16_000), "08.wav": sound(channels=2), "09.wav": loud.getvalue()}
    fill(tmp_path, clips | ({"metadata.csv": "\n".join(["file_name", *clips, "gone.wav"])} if has_metadata else {}))
    report = dx.check(tmp_path, deep=True)
    expected = [(2, "undecodable"), (3, "undecodable"), (5, "empty-value"), (7, "odd-sample"), (8, "odd-sample")]
    expected += [(9, "non-finite"), *[(30, "missing-file")] * has_metadata]
    assert sorted((each.row, each.code) for each in report.findings if each.row is not None) == expected
    assert "16 kHz, where 96% are 8 kHz" in str(report) and finding(report, "empty-value").path == str(
        tmp_path / "05.wav"
    )
    shallow = codes(dx.check(tmp_path))
    assert shallow == ["unknown-format", "truncated", *["missing-file"] * has_metadata]


def write_hdf5(path, values):
    with h5py.File(path, "w") as file:
        file["x"] = values
    return path


NUMBERS = {
    "npy": lambda path, values: np.save(path.with_suffix(".npy"), values) or path.with_suffix(".npy"),
    "hdf5": write_hdf5,
    "parquet": lambda path, values: pq.write_table(pa.table({"x": list(values)}), path) or path,
    "json": lambda path, values: save(path.parent, "a.jsonl", lines([{"x": {"y": row}} for row in values.tolist()])),
    "csv": lambda path, values: pd.DataFrame(values).to_csv(path, na_rep="nan") or path,
    "frame": lambda path, values: pd.DataFrame({"x": list(values)}),
}


@pytest.mark.parametrize("name", NUMBERS)
def test_nan_and_infinity(tmp_path, name):
    values = np.random.default_rng(0).uniform(1, 2, (40, 12))
    assert dx.check(NUMBERS[name](tmp_path / "a", values), deep=True).findings == []
    values[3, 5], values[31, 0] = np.nan, -np.inf
    report = dx.check(NUMBERS[name](tmp_path / "a", values), deep=True)
    assert [(each.code, each.row) for each in report.findings] == [("non-finite", 3), ("non-finite", 31)]
    assert "BAD_ROWS = [3, 31]\n" in report.to_code() and not report.ok


def test_json_lines(tmp_path, capsys):
    assert dx.check(dx.demo.reviews(tmp_path, rows=400), deep=True).findings == []
    path = dx.demo.reviews(tmp_path / "twin", rows=400, faults=True)
    report = dx.check(path, deep=True)
    found = [(each.code, each.row, each.key) for each in report.findings]
    assert found == [("empty-value", 100, "r00100"), ("bad-line", 200, None), ("type-change", 300, "r00300")]
    assert "line 201" in report.findings[1].message and "line 301" in report.findings[2].message
    with open(path) as file:
        assert len(pa.Table.from_pylist(list(exported(report, file=file, json=json)["rows"]))) == 397
    assert main(["check", path, "--deep", "--bad-lines", "skip", "--code"]) == 1
    assert "BAD_ROWS = [100, 299]" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("values", "row", "bad"),
    [
        ([1, 2.5, None, 3], None, []),
        ([1] * 5 + ["a"] * 7, 5, [*range(5, 12)]),
        (["a"] + [1] * 19, 1, [0]),
        ([{"a": [1]}, {"a": []}, {"a": [True]}], 2, [2]),
        ([[1], [1, "a"], [2]], 1, [1]),
    ],
)
def test_a_type_change_is_what_pyarrow_refuses(tmp_path, values, row, bad):
    from pyarrow.json import read_json

    path = save(tmp_path, "a.jsonl", lines([{"x": value} for value in values]))
    report = dx.check(path, deep=True)
    assert [(each.code, each.row) for each in report.findings] == ([("type-change", row)] if bad else [])
    assert f"BAD_ROWS = {bad}" in report.to_code()
    if bad:
        with pytest.raises(pa.ArrowInvalid, match="changed from"):
            read_json(path)
    else:
        assert len(read_json(path)) == len(values)


@slow
def test_a_type_change_in_a_table_and_in_metadata(tmp_path):
    table = save(tmp_path, "a.csv", "n\n" + "1\n" * 1500 + "unknown\n")
    rows = [{"file_name": f"{at}.jpg", "label": label} for at, label in enumerate([1, 2, "cat"])]
    folder = fill(fill(tmp_path / "pets", [row["file_name"] for row in rows]), {"metadata.jsonl": lines(rows)})
    for source, row in ((table, 1500), (folder, 2)):
        assert [(each.code, each.row) for each in dx.check(source, deep=True).findings] == [("type-change", row)]


def test_what_varies_by_nature_is_no_oddity_and_what_is_optional_no_error(tmp_path):
    rows = [
        {"ids": [1] * (1 + at % 9), "input": "x" * (at % 2), "note": None if at % 3 else "n", "v": [at / 2] * 3}
        for at in range(60)
    ]
    report = dx.check(save(tmp_path, "a.jsonl", lines(rows)), deep=True)
    assert report.ok and codes(report) == ["empty-value"] and "30 of 60 rows" in report.findings[0].message
    rows[4]["v"], rows[9]["input"] = [0.5] * 4, None
    del rows[6]["ids"]
    report = dx.check(save(tmp_path, "a.jsonl", lines(rows)), deep=True)
    odd = {each.row: each.message for each in report.findings if len(each.rows) == 1}
    assert "is (4,), where 98% are (3,)" in odd[4] and "lacks ids" in odd[6]
    assert report.ok and 9 in finding(report, "empty-value").rows


@slow
def test_many_findings_fold_and_all_reach_the_export(tmp_path):
    bad = [at for at in range(3000) if at % 7 == 3]
    path = save(tmp_path, "a.csv", "t,x\n" + "".join("ragged\n" if at in bad else "a,1\n" for at in range(3000)))
    report = dx.check(path, deep=True)
    (found,) = report.findings
    assert found.message.startswith(f"{len(bad)} of 3,000 rows do not parse. Row 3: ") and "line 12" in found.message
    names = exported(report, path=path, csv=__import__("csv"))
    with names["file"]:
        assert names["BAD_ROWS"] == bad == list(found.rows) and {text for text, _ in names["rows"]} == {"a"}
    assert len(report.to_code().partition("\nimport ")[0].splitlines()) < 50


def test_overlap_of_tables(tmp_path):
    for name, span in {"train": range(50), "test": range(50, 70), "dev": range(70, 80)}.items():
        save(tmp_path, f"{name}.jsonl", lines([{"n": n, "t": f"text {n}"} for n in span]))
    assert dx.check(tmp_path, deep=True).findings == []
    save(tmp_path, "dev.jsonl", lines([{"n": 70, "t": "text 7"}, {"t": "text 7", "n": 7}]))
    (found,) = dx.check(tmp_path, deep=True).findings
    assert (found.code, found.split, found.row) == (
        "split-overlap",
        "validation",
        1,
    ) and "row 7 of train" in found.message


def test_rows_keep_their_numbers_beside_a_damaged_shard(tmp_path):
    for at, values in enumerate([["a"] * 5, [1.0] * 5, [1.0, np.nan], [1.0]]):
        pq.write_table(pa.table({"x": values}), tmp_path / f"part-{at}.parquet")
    report = dx.check(tmp_path, deep=True)
    assert codes(report) == ["schema-mismatch", "non-finite"] and np.isnan(
        dx.open(tmp_path)[report.findings[1].row]["x"]
    )
    names = exported(report, dataset=datasets.Dataset.from_dict({"x": range(8)}))
    assert np.isnan(names["load_intact"]()[names["BAD_ROWS"][0]]["x"])


def test_a_loaded_dataset_is_checked_in_its_own_order(tmp_path):
    datasets.Dataset.from_dict({"x": [np.nan, *range(19)]}).save_to_disk(tmp_path)
    dataset = datasets.load_from_disk(tmp_path).shuffle(seed=1, keep_in_memory=True)
    (found,) = dx.check(dataset, deep=True).findings
    assert found.row and np.isnan(dataset[found.row]["x"])


@slow
def test_a_crash_costs_one_finding(system):
    before = set(psutil.Process().children(recursive=True))
    report = dx.check(fragile(crashes={41, 99}), deep=True)
    found = [(each.row, each.code) for each in report.findings]
    assert found == [
        (20, "undecodable"),
        (40, "non-finite"),
        (41, "undecodable"),
        (42, "non-finite"),
        (99, "undecodable"),
    ]
    assert "SIGSEGV" in report.findings[2].message and "5 of 100 rows" in report.verdict
    assert re.search(r"ZeroDivisionError.*, line \d+, in __getitem__", report.findings[0].message)
    panel = dx.explore(report)
    panel.open_finding(2)
    assert "would end the kernel" in panel.detail["values"][0]["text"]
    assert set(psutil.Process().children(recursive=True)) <= before


@slow
def test_a_decoder_that_crashes_on_a_file(tmp_path, monkeypatch):
    """The children start with a Pillow whose JPEG decoder dies of one width."""
    patch = "import os; from PIL.JpegImagePlugin import JpegImageFile as J; load = J.load\n"
    fill(
        tmp_path,
        {"site/sitecustomize.py": patch + "J.load = lambda self: os.abort() if self.width == 8 else load(self)"},
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    root = fill(tmp_path / "images", {f"{at}.jpg": picture(at, size=(8 if at == 2 else 24, 16)) for at in range(6)})
    with ThreadPoolExecutor(1) as pool:
        (found,) = dx.check(root, deep=True, executor=pool).findings
    assert (found.code, found.row, found.key, found.path) == ("undecodable", 2, "2.jpg", str(root / "2.jpg"))
    assert "SIGABRT" in found.message


@slow
def test_a_row_that_hangs(monkeypatch):
    monkeypatch.setattr(lanes, "STALL_SECONDS", 3)
    report = dx.check(fragile(10, hangs={4}), deep=True)
    assert (
        "still busy" in next(each.message for each in report.findings if each.row == 4)
        and "of 10 rows" in report.verdict
    )


@slow
def test_an_interrupt_is_not_a_pass():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        report = dx.check(fragile(10, interrupts={5}, hangs={5}), deep=True)
    finally:
        signal.signal(signal.SIGINT, before)
    assert codes(report) == ["not-checked"] and "interrupted" in str(report) and "did not finish" in report.verdict


@slow
def test_a_killed_check_leaves_no_file_and_no_process(tmp_path, system):
    (scratch := tmp_path / "scratch").mkdir()
    script = """if True:
        import pathlib, sys, time
        import dsexplore as dx

        class Slow:
            def __init__(self, mark):
                self.mark = pathlib.Path(mark)

            def __len__(self):
                return 100_000

            def __getitem__(self, index):
                self.mark.touch()
                time.sleep(0.01)
                return {"x": index}

        dx.check(Slow(sys.argv[1]), deep=True)
    """
    command = [sys.executable, "-c", script, tmp_path / "began"]
    with subprocess.Popen(command, env={**os.environ, "TMPDIR": str(scratch)}) as kernel:
        while not (tmp_path / "began").exists() and kernel.poll() is None:
            time.sleep(0.05)
        children = psutil.Process(kernel.pid).children(recursive=True)
        assert children and list(scratch.iterdir())
        kernel.kill()
    deadline = time.monotonic() + 60
    while any(map(is_at_work, children)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_at_work, children)) and list(scratch.iterdir()) == []


def is_at_work(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@stack
@slow
def test_an_executor_outlives_a_crash():
    with ProcessPoolExecutor(2) as pool:
        report = dx.check(fragile(1200, crashes={700}), deep=True, executor=pool)
        assert [each.row for each in report.findings] == [20, 40, 42, 700] and pool.submit(abs, -1).result() == 1
    assert codes(dx.check(fragile(), deep=True, executor=pool)) == ["not-checked"]


def test_streams_and_what_cannot_be_sent():
    def samples():
        yield from ({"x": value} for value in (1.0, np.inf))
        raise OSError("the disk is gone")

    report = dx.check(samples(), deep=True)
    assert [(each.code, each.row) for each in report.findings] == [
        ("non-finite", 1),
        ("undecodable", 2),
        ("not-checked", None),
    ]
    assert "ran in this one" in report.coverage
    with pytest.raises(dx.OptionError, match="cannot be sent"), ThreadPoolExecutor(1) as pool:
        dx.check([threading.Lock()], deep=True, executor=pool)


def test_a_manifest_covers_the_files_of_a_folder(tmp_path):
    root = fill(tmp_path / "pets", ["cat/1.jpg", "dog/1.jpg"])
    manifests = {
        source: dx.write_manifest(source, tmp_path / f"{at}.json") for at, source in enumerate([root, root / "*/*.jpg"])
    }
    assert all(dx.check(source, manifest=manifest).findings == [] for source, manifest in manifests.items())
    fill(root, {"cat/1.jpg": picture(7), "dog/2.jpg": picture(8)})
    for source, manifest in manifests.items():
        assert codes(dx.check(source, manifest=manifest))[1:] == ["not-in-manifest"]
