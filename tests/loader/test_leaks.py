"""A dataset that keeps its samples, beside healthy loaders whose workers grow at first as fast as that."""

import json
import re

import pytest
import webdataset as wds
from torch.utils.data import DataLoader

import dsexplore as dx
from dsexplore.loader.structure import buffered_batches
from tests.loader.faulty import Blocks
from tests.support import MIB, codes, finding, linux_only, run_python, slow

# Each in a fork of a fresh process, as what one test has freed would hide the start of the next one's leak.
PROFILES = """
import json, os, sys, torch, dsexplore as dx
from tests.loader import faulty
dx.profile_loader([0])
for case in json.loads(sys.argv[1]):
    if not os.fork():
        torch.set_num_threads(1)
        dataset = faulty.Samples(case["kib"], case.get("keeps", False), case.get("rows", 50_000))
        collate = getattr(faulty, case.get("collate", ""), None)
        loader = torch.utils.data.DataLoader(dataset, case["size"], num_workers=case["workers"], collate_fn=collate)
        profile = dx.profile_loader(loader)
        needed = profile.needed_batches
        assert not needed or f"batches={needed}" in profile.verdict
        if needed and case.get("again"):
            profile = dx.profile_loader(loader, batches=needed)
        share = profile.growth_bytes_per_batch / (1024 * case["kib"] * (case["size"] or 1))
        print(json.dumps([share, needed, profile.needed_batches]), flush=True)
        del profile
        os._exit(0)
    assert not os.wait()[1]
"""


def profiled(cases):
    """For each: the growth in samples a row, and the batches that the first and the last run asked for."""
    return [json.loads(line) for line in run_python(PROFILES, json.dumps(cases)).splitlines()]


@slow
@linux_only
def test_a_leak_of_a_sample_a_row_is_measured_with_default_options():
    shapes = [(4, 32, 50_000), (12, 32, 50_000), (256, 16, 50_000), (4096, 6, 120)]
    cases = [
        {"kib": kib, "size": size, "rows": rows, "workers": workers, "keeps": True}
        for kib, size, rows in shapes
        for workers in (0, 2)
    ]
    cases.append({"kib": 600, "size": 1, "workers": 2, "keeps": True})
    assert [share for share, *_ in profiled(cases)] == pytest.approx([1] * len(cases), rel=0.25)


@slow
@linux_only
def test_a_run_that_is_too_short_says_how_long_to_run():
    case = {"kib": 4, "size": 4, "workers": 2, "again": True}
    leak, gaps = profiled([{**case, "keeps": True}, {**case, "kib": 64, "size": 1}])
    assert leak[0] == pytest.approx(1, rel=0.25) and leak[1] and not leak[2]
    assert gaps[0] == 0 and not gaps[2]


@slow
@linux_only
def test_the_gaps_in_a_healthy_workers_heap_are_no_leak():
    shapes = [(4, 32, ""), (600, 1, ""), (600, None, ""), (600, 8, ""), (64, 8, "normalised"), (600, 8, "normalised")]
    cases = [{"kib": kib, "size": size, "workers": 2, "collate": collate} for kib, size, collate in shapes]
    cases += [{"kib": kib, "size": 8, "workers": 0} for kib in (4, 600)]
    assert [share for share, *_ in profiled(cases)] == [0] * len(cases)


@slow
def test_the_profiles_own_records_are_no_leak():
    code = "import dsexplore as dx; p = dx.profile_loader(range(30_000), batches=30_000); print(repr(p), p.verdict)"
    shown = run_python(f"{code}; print(p.batches.main_bytes.iloc[-1] - p.batches.main_bytes.iloc[0])")
    assert "no findings" in shown and "rising" not in shown and int(shown.split()[-1]) < 30_000 * 256


@slow
@linux_only
@pytest.mark.parametrize("persists", [False, True])
def test_only_workers_that_restart_give_the_memory_back(persists):
    loader = DataLoader(Blocks(leak=MIB // 2, rows=160), 4, num_workers=2, persistent_workers=persists)
    assert ("restart" in finding(dx.profile_loader(loader), "memory-growth").message) != persists


@pytest.mark.parametrize(
    ("stages", "batches"),
    [
        ([wds.shuffle(bufsize=5000, initial=1000), wds.batched(10)], 500),
        ([wds.shuffle(5000), wds.batched(batchsize=10)], 500),
        ([wds.detshuffle(bufsize=5000), wds.batched(10)], 500),
        ([wds.shuffle(), wds.batched()], 50),
    ],
)
def test_the_sizes_of_a_pipeline_count_however_they_are_passed(stages, batches):
    assert buffered_batches(wds.DataPipeline(lambda: range(10), *stages)) == batches


def test_a_shuffle_buffer_that_fills_is_no_leak():
    def samples():
        return (bytes([row % 256]) * 2**16 for row in range(2000))

    pipeline = wds.DataPipeline(samples, wds.shuffle(400, initial=4), wds.batched(4, collation_fn=list))
    assert buffered_batches(pipeline) == 100
    profile = dx.profile_loader(pipeline)
    assert codes(profile) == []
    if needed := re.search(r"batches=(\d+)", profile.verdict):  # unless the buffer took memory that was free
        longer = dx.profile_loader(pipeline, batches=int(needed[1]))
        assert codes(longer) == [] and longer.needed_batches is None
