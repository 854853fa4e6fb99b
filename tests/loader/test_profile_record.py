"""A profile is a plain record: all that it says and draws follows from its fields."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import dsexplore as dx
from dsexplore.loader.growth import Settling
from dsexplore.loader.profiling.causes import thread_findings
from dsexplore.loader.profiling.cores import Usage
from dsexplore.loader.profiling.hotspots import Breakdown
from dsexplore.loader.profiling.places import Place
from dsexplore.loader.profiling.steps import steps_frame
from dsexplore.loader.profiling.timed import Timed
from tests.support import MIB, codes, finding

IDLE = Usage(
    cores=4,
    batch_seconds=0.1,
    wait_seconds=0.1,
    wait_cpu_seconds=0.001,
    wait_delay_seconds=0,
    worker_cpu_seconds=0.1,
    worker_delay_seconds=0,
    pool_cpu_seconds=0,
)


def record(wait, step, **fields):
    times = {"wait_seconds": [9, *[wait] * 19], "step_seconds": step}
    sizes = {"batch_bytes": 1, "memory_bytes": 1, "main_bytes": 1, "worker_bytes": 0, "shared_bytes": 0}
    frame = pd.DataFrame({"batch": range(20), **times, **sizes, "mapped_bytes": 0})
    return dx.LoaderProfile(frame, 100, has_step=True, **fields)


@pytest.mark.parametrize(("part", "ready"), [("resident_bytes", 1), ("shared_bytes", 1), ("main_bytes", 0)])
def test_a_queue_that_fills_does_not_tilt_the_rate(part, ready):
    batch = np.arange(40)
    sizes = dict.fromkeys(["main_bytes", "worker_bytes", "shared_bytes", "resident_bytes"], 0)
    sizes[part] = 4 * MIB * (batch + ready * batch // 5)
    frame = pd.DataFrame({"batch": batch, "batch_bytes": 4 * MIB, "ready_batches": batch // 5, **sizes})
    assert dx.LoaderProfile(frame, 100, 8, 1000).growth_bytes_per_batch == pytest.approx(4 * MIB)


@pytest.mark.parametrize(("held", "gaps", "growth"), [(0, 500, 0), (4, 500, 4), (0, 50, 4)])
def test_batches_that_wander_through_old_gaps_are_no_leak(held, gaps, growth):
    batch = np.arange(40)
    sizes = {"main_bytes": 4 * MIB * batch, "main_held_bytes": held * MIB * batch, "worker_bytes": 0, "shared_bytes": 0}
    frame = pd.DataFrame({"batch": batch, "batch_bytes": 4 * MIB, **sizes})
    profile = dx.LoaderProfile(frame, 100, settling=Settling(gap_bytes=gaps * MIB))
    assert profile.growth_bytes_per_batch == pytest.approx(growth * MIB)


def test_data_bound_gives_the_share_without_start_up():
    assert "75% of the time" in finding(record(0.03, 0.01), "data-bound").message
    assert codes(record(0.0001, 0.01)) == []


@pytest.mark.parametrize(
    ("wait", "usage", "fields", "words"),
    [
        (0.0001, {}, {"workers": 2}, "cannot help: training hardly waits"),
        (0.1, {}, {"workers": 0}, "can help: the main process makes every batch"),
        (0.1, {"wait_seconds": 1e-4, "wait_cpu_seconds": 1e-4}, {"workers": 0}, "cannot help: a batch is made sooner"),
        (0.1, {"cores": 1, "wait_cpu_seconds": 0.1}, {"workers": 0}, "cannot help: the only core is busy"),
        (0.1, {"wait_cpu_seconds": 0.09}, {"workers": 2}, "cannot help: the main process is busy"),
        (0.1, {"worker_cpu_seconds": 0.4}, {"workers": 4}, "cannot help: these already fill 4 cores"),
        (0.1, {"worker_cpu_seconds": 0.4, "wait_delay_seconds": 0.099}, {"workers": 8}, "cannot help: these already"),
        (0.1, {"cores": 2, "ranks": 2}, {"workers": 1}, "cannot help: these already fill this rank's 1 of 2 cores"),
        (0.1, {"ranks": 2}, {"workers": 1}, "can help: these use 1.0 of this rank's 2 of 4 cores"),
        (0.1, {}, {"workers": 2, "shards": 2}, "cannot help: 2 shards leave none"),
        (0.1, {}, {"workers": 2, "shards": 3}, "can help: these use 1.0 of 4 cores"),
    ],
)
def test_the_verdict_says_whether_workers_can_help(wait, usage, fields, words):
    profile = record(wait, 0.01, usage=dataclasses.replace(IDLE, **usage), **fields)
    assert words in profile.verdict and profile.more_workers_help == words.startswith("can help")


def test_workers_that_rest_while_the_profile_works_are_not_called_too_few():
    def without_step(wait):
        profile = record(wait, 0, usage=dataclasses.replace(IDLE, wait_seconds=wait), workers=2)
        return dataclasses.replace(profile, has_step=False)

    assert without_step(0.01).more_workers_help is None and "More workers" not in without_step(0.01).verdict
    assert without_step(0.09).more_workers_help


@pytest.mark.parametrize(("pool_cpu_seconds", "expected"), [(0.3, ["thread-contention"]), (0, [])])
def test_only_thread_pools_are_said_to_fight(pool_cpu_seconds, expected):
    usage = dataclasses.replace(
        IDLE, worker_cpu_seconds=0.4, worker_delay_seconds=0.4, pool_cpu_seconds=pool_cpu_seconds
    )
    assert [each.code for each in thread_findings(usage, workers=2)] == expected


def test_a_record_has_its_hotspots_and_stages_without_a_loader(tmp_path):
    hotspots = pd.DataFrame({"function": ["read"], "file": "a.py", "line": 3, "share": 1.0, "slowest_line": "a.py"})
    steps = steps_frame([Timed(Place("Resize", "transform[0]"), 0.1, "fixed", "")])
    breakdown = Breakdown(hotspots, {"reading": 0.1, "handing over": 0.2}, steps)
    profile = dx.load(record(0.1, 0.01, usage=IDLE, workers=0, breakdown=breakdown).save(tmp_path / "profile.json"))
    assert profile.hotspots.equals(hotspots) and profile.stages == {"reading": 0.1}
    assert "a batch is made sooner" in profile.verdict and len(profile.plot().axes) == 4
    assert profile.steps.equals(steps) and "100  Resize  fixed  transform[0]" in str(profile)
    with pytest.raises(dx.OptionError, match="has no loader"):
        _ = record(0.1, 0.01).hotspots
