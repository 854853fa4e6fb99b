"""How a profile divides its block, and where it sends the user. Times are given, and the calls are real."""

import dataclasses
import re
import zlib

import h5py
import numpy as np
import pytest
from torch.utils.data import DataLoader

import dsexplore as dx
from dsexplore.hdf5.profiling.parts import ATTRIBUTES, FINDING, OPENING, READING, REST, Tally, block_parts
from tests.hdf5.volumes import Slices, write_scans
from tests.support import codes, finding, linux_only, slow, stack


def given(profile, call_seconds=0.0, **shares):
    """With these parts of the block, and this time for each call."""
    names = {"opening": OPENING, "finding": FINDING, "attributes": ATTRIBUTES, "reading": READING, "rest": REST}
    parts = {part: shares.get(name, 0) for name, part in names.items()}
    calls = profile.calls.assign(seconds=profile.calls["calls"] * call_seconds)
    return dataclasses.replace(profile, parts=parts, calls=calls)


def counts(profile):
    return profile.calls.groupby("call")["calls"].sum().to_dict()


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    write_scans(folder := tmp_path_factory.mktemp("scans"), 24)
    return Slices(folder)


@pytest.fixture(scope="module")
def reopening(dataset):
    with dx.profile_h5() as profile:
        list(dataset)
    return profile


@stack
def test_each_call_counts_once_and_the_parts_are_the_block(reopening):
    assert counts(reopening) == {"open": 108, "close": 108, "lookup": 4 * 108, "attribute": 3 * 108}
    assert all(reopening.parts[part] > 0 for part in (OPENING, FINDING, ATTRIBUTES, READING))
    assert sum(reopening.parts.values()) <= reopening.seconds and sum(reopening.shares.values()) == pytest.approx(1)
    assert "/kspace in 24 files" in reopening._repr_html_()


@slow
@linux_only
def test_the_calls_of_workers_count(dataset, reopening):
    with dx.profile_h5() as profile:
        list(DataLoader(dataset, 4, collate_fn=len, num_workers=2))
    assert counts(profile) == counts(reopening) and profile.parts[OPENING] > 0


def test_workers_count_as_far_as_the_block_waited_for_them():
    workers = [Tally({"fetch": 8, "open": 3, "close": 1, READING: 2}, 0, 10)] * 2
    starved = block_parts(10, Tally({"next": 8}, 0, 0), workers)
    assert starved == {OPENING: 4, FINDING: 0, ATTRIBUTES: 0, READING: 2, REST: 4}
    assert block_parts(10, Tally({"next": 0}, 0, 0), workers)[REST] == 10
    pool = [Tally({"lookup": 4}, 1, 5)] * 2
    assert block_parts(10, Tally({}, 0, 0), pool) == {OPENING: 0, FINDING: 4, ATTRIBUTES: 0, READING: 0, REST: 5}


def test_opening_comes_before_reads_that_took_little(reopening):
    profile = given(reopening, opening=60, finding=20, reading=8, rest=12)
    assert codes(profile)[0] == "open-per-sample"
    assert "108 times, which took 60%" in profile.findings[0].message and "20% more" in profile.findings[0].message
    assert finding(profile, "tiny-reads").severity == "info" and "only 8%" in finding(profile, "tiny-reads").fix
    assert "60% on opening files, 20% on finding objects, 12% on the rest, 8% on reading" in profile.verdict
    healthy = given(reopening, opening=5, finding=5, reading=80, rest=10)
    assert "open-per-sample" not in codes(healthy) and finding(healthy, "tiny-reads").severity == "warning"


def test_a_block_that_is_slow_elsewhere_is_not_sent_to_the_tuner(reopening):
    assert "dx.tune" not in str(given(reopening, reading=8, rest=92)._next_steps("profile"))
    assert "dx.profile_loader" in str(given(reopening, reading=8, rest=92))
    assert given(reopening, reading=80, rest=20)._next_steps("profile")[-1].code == "dx.tune(profile)"


def test_listing_and_attributes_in_a_loop(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=[1]).attrs["unit"] = "dB"
        x = file["x"]
        with dx.profile_h5() as profile:
            for _ in range(200):
                next(iter(file)), x.attrs["unit"], x[0]
    assert "List the names once" in finding(given(profile, finding=90, rest=10), "slow-lookups").fix
    assert "into a dict" in finding(given(profile, attributes=90, rest=10), "slow-lookups").fix


NAMES = [f"{number:05}" + "_utterance" * 50 for number in range(2500)]


def looked_up(path, place=str, **options):
    with h5py.File(path, "w", **options) as file:
        array = file.create_dataset("array", data=np.ones(3))
        for name in NAMES:
            file[place(name)] = array
    with h5py.File(path) as file, dx.profile_h5() as profile:
        for name in NAMES[:20]:
            file[place(name)][:]
    return profile


@slow
def test_a_large_group_and_both_of_its_cures(tmp_path):
    path = tmp_path / "a.h5"
    profile = looked_up(path)
    slowed = given(profile, 0.01, finding=97, reading=3)
    found = finding(slowed, "large-group")
    assert "/ in a.h5 has 2,501 names" in found.message and "97%" in found.message and "dx.tune" not in str(slowed)
    assert not codes(given(profile, 1e-5, finding=50, reading=50))
    subgroup, opening = re.findall("`(.*?)`", found.fix)
    spread = looked_up(path, lambda name: eval(subgroup, {"zlib": zlib, "name": name}))
    indexed = looked_up(path, **eval(opening.replace('h5py.File(path, "w", ', "dict(")))
    assert not codes(given(spread, 0.01, finding=97, reading=3)) + codes(given(indexed, 0.01, finding=97, reading=3))
