import functools
import gc
import pickle
import time

import datasets
import numpy as np
import pytest
import torch

import dsexplore as dx
from dsexplore.measure.allowance import core_count
from dsexplore.measure.runner import Runner
from tests.loader import faulty
from tests.loader.faulty import loader
from tests.support import alone, codes, finding, linux_only, slow, stack

pytestmark = slow


@pytest.fixture(autouse=True)
def no_pause():
    """A full collection among all that the suite has imported takes longer than some of these runs."""
    gc.collect()


def assert_the_same_once_saved(profile, folder):
    saved = profile.to_dict()
    plain = dx.load(profile.save(folder / "profile.json"))
    profile = pickle.loads(pickle.dumps(profile))  # which has no loader to suggest cells for either
    assert plain.to_dict() == saved and str(plain) == str(profile) and plain._repr_html_() == profile._repr_html_()
    assert plain.plot()._repr_png_() == profile.plot()._repr_png_()


def assert_that_fetch_is_slowest(top):
    assert top["function"][:3].tolist() == ["fetch", "work", "slow_collate"] and top["share"].sum() == pytest.approx(1)
    assert top["share"][0] == pytest.approx(0.7, abs=0.15)
    assert (top["file"][0], top["line"][0]) == (faulty.__file__, faulty.fetch.__code__.co_firstlineno)
    assert top["slowest_line"][0].endswith("`threading.Event().wait(0.035)`")


@alone
@stack
def test_hotspots_and_stages_are_measured_when_first_asked_for(monkeypatch, tmp_path):
    runs = []
    run = Runner.run
    monkeypatch.setattr(Runner, "run", lambda *arguments, **options: runs.append(1) or run(*arguments, **options))
    staged = loader(faulty.Staged(), collate_fn=faulty.slow_collate, worker_init_fn=faulty.get_ready)
    profile = dx.profile_loader(staged, batches=6)
    assert "profile.steps" in profile._repr_html_() and "more_workers_help" in profile.to_dict() and not runs

    state = torch.get_rng_state()
    top = profile.hotspots
    assert_that_fetch_is_slowest(top)

    labels = [text.get_text().rpartition(" ")[0] for text in profile.plot().axes[2].get_legend().get_texts()]
    assert labels == list(profile.stages) == ["reading", "decoding and transforms", "collating", "handing over"]
    assert profile.stages["reading"] > profile.stages["decoding and transforms"] > profile.stages["collating"] > 0.01
    assert "Where the time goes" in profile._repr_html_() and runs == [1] and torch.equal(state, torch.get_rng_state())
    assert pickle.loads(pickle.dumps(profile)).hotspots.equals(top)
    assert_the_same_once_saved(profile, tmp_path)
    assert runs == [1]


def test_a_generator_cannot_be_run_again():
    profile = dx.profile_loader(number for number in range(9))
    with pytest.raises(dx.OptionError, match="not a generator"):
        _ = profile.hotspots
    assert len(profile.plot().axes) == 2 and profile.more_workers_help is None


class SlowToReceive:
    def __reduce__(self):
        return faulty.work, (0.03,)


def slow_to_receive(_):
    return SlowToReceive()


@alone
@linux_only
def test_a_real_run_shows_whether_workers_can_help():
    def verdict(dataset, workers, **options):
        return dx.profile_loader(loader(dataset, workers, **options), batches=12).verdict

    assert "can help: the main process makes every batch" in verdict(faulty.Blocks(), 0)
    assert "cannot help: the main process is busy" in verdict(faulty.Blocks(wait=0), 2, collate_fn=slow_to_receive)
    one_thread = functools.partial(faulty.limit_threads, 1)
    crowd = loader(faulty.Products(800), 2 * core_count(), batch_size=8, worker_init_fn=one_thread)
    assert "cannot help: these already fill" in dx.profile_loader(crowd, batches=8 * core_count()).verdict


@alone
@linux_only
@pytest.mark.skipif(core_count() > 16, reason="it would start hundreds of threads")
def test_thread_pools_that_fight():
    def found(threads, side, batches):
        limit = functools.partial(faulty.limit_threads, threads)
        return codes(dx.profile_loader(loader(faulty.Products(side), 2, 2, worker_init_fn=limit), batches=batches))

    assert "thread-contention" in found(2 * core_count(), 400, 50)
    # In the shorter runs, the threads that the limit leaves idle still spin from their start.
    for side, batches in [(400, 50), (400, 12), (300, 12), (200, 12)]:
        assert "thread-contention" not in found(1, side, batches)


@alone
def test_workers_that_restart():
    def found(**options):
        slow = loader(faulty.Blocks(rows=48), worker_init_fn=faulty.start_slowly, **options)
        return [each.fix for each in dx.profile_loader(slow).findings if each.code == "workers-restart"]

    assert ["persistent_workers=True" in fix for fix in found()] == [True] and found(persistent_workers=True) == []


@alone
@stack
def test_an_indices_mapping():
    rows = datasets.Dataset.from_dict({"x": range(20_000)})

    def found(dataset, **options):
        return codes(dx.profile_loader(loader(dataset, 0, 1024, shuffle=False), batches=6, **options))

    assert found(rows.shuffle(seed=0)) == found(rows.select(range(0, 20_000, 2))) == ["indices-mapping"]
    assert found(rows.shuffle(seed=0).flatten_indices()) == []
    assert found(rows.shuffle(seed=0).with_transform(lambda batch: time.sleep(0.3) or batch).select(range(2048))) == []


@alone
def test_lists_that_become_tensors():
    rows = datasets.Dataset.from_dict({"ids": np.ones((256, 4096), int), "text": ["a"] * 256})

    def profile(dataset):
        def collate(samples):
            texts = [sample["text"] for sample in samples]  # unused, it would be a slow column on a slow machine
            return torch.stack([torch.as_tensor(sample["ids"]) for sample in samples]), texts

        return dx.profile_loader(loader(dataset, 0, 32, collate_fn=collate))

    assert finding(profile(rows), "no-tensor-format").message.startswith("ids: ")
    assert codes(profile(rows.with_format("torch"))) == [] and rows.format["type"] is None
