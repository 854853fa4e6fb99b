"""The exported shard loader gives every sample, whole, on any number of ranks, and forgets nothing that it had."""

import functools
import http.server
import json
import random
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
import webdataset as wds

import dsexplore as dx
from dsexplore.streaming import tuner
from dsexplore.streaming.export import render_loader
from dsexplore.streaming.tuner import ShardPlan
from tests.integrity.test_check_webdataset import write_shards
from tests.streaming.exports import Noise, code_for, keys, loader_of
from tests.support import codes, finding, linux_only, run_python, slow, stack, write_tar
from tests.test_secrets import SECRET, forms

pytestmark = linux_only
BATCHINGS = ["loader", "pipeline", "webloader"]


def shards_in(folder, lengths):
    folder.mkdir(exist_ok=True)
    return write_shards(folder, lengths)


def stored_keys(url):
    return [sample["__key__"] for sample in wds.WebDataset(url, shardshuffle=False, nodesplitter=None)]


# Each job makes its loader before there is a group, and looks at a batch if it says so. Ranks are forked, to be quick.
RANKS = """
import json, os, sys
sys.modules["dsexplore"] = None
import torch, torch.distributed as dist, torch.multiprocessing, webdataset

def run(rank, folder, size):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), GLOO_SOCKET_IFNAME="lo")
    loaders = []
    for job in json.load(open(f"{folder}/jobs")):
        exec(job["code"], module := {})
        loaders.append(module["make_loader"](seed=rank, **job.get("arguments", {})))
        if job.get("peeks") and rank == 0:
            next(iter(loaders[-1]))
    dist.init_process_group("gloo", init_method=f"file://{folder}/meet", rank=rank, world_size=size)
    results = []
    while loaders:
        loader, epochs = loaders.pop(0), [[], []]
        try:
            for epoch in epochs:
                for batch in loader:
                    dist.all_reduce(torch.ones(1))  # as a training step would
                    epoch.append(list(zip(batch["__key__"], batch["cls"].tolist())))
        except ValueError as error:
            epochs = str(error)
        results.append(epochs)
    json.dump(results, open(f"{folder}/{rank}", "w"))
    dist.barrier()

size = int(sys.argv[2])
torch.multiprocessing.start_processes(run, (sys.argv[1], size), size, start_method="fork")
"""


def on_ranks(folder, jobs, size):
    """For each job, what each rank gave."""
    (folder / "jobs").write_text(json.dumps(jobs))
    subprocess.run([sys.executable, "-c", RANKS, folder, str(size)], check=True, timeout=200)
    return list(zip(*(json.loads((folder / str(rank)).read_text()) for rank in range(size)), strict=True))


def assert_in_step(by_rank, expected, batch_size, may_repeat):
    size = len(by_rank)
    share = len(torch.utils.data.DistributedSampler(expected, size, 0))
    seen = [tuple(row) for batches in by_rank for batch in batches for row in batch]
    assert dict(seen) == expected
    assert len(seen) - len(expected) < (size if may_repeat else 1)
    assert len({len(batches) for batches in by_rank}) == 1
    assert len(by_rank[0]) <= -(-share // batch_size) + 2
    assert all(0 < len(batch) <= batch_size for batches in by_rank for batch in batches)


@slow
@pytest.mark.parametrize("size", [2, 3])
def test_real_ranks_see_every_sample_in_as_many_batches(tmp_path, size):
    chance = random.Random(size)
    layouts = [[100, 20], [32] * 5, [25, 17], [8, 16], [1], [9], [1, 1, 60]]
    layouts += [[chance.randint(1, 40) for _ in range(chance.randint(1, 7))] for _ in range(11)]
    jobs = []
    for at, lengths in enumerate(layouts):
        url = shards_in(tmp_path / f"job-{at}", lengths)
        workers = [2, 0, 0, 1, 0][at % 5]
        code = code_for(url, ranks=size, shuffle=at != 7, batching=BATCHINGS[at % 3], persistent_workers=True)
        arguments = {"num_workers": workers, "batch_size": 8 if at < 9 else chance.choice([1, 2, 3, 5, 64])}
        jobs.append({"code": code, "url": url, "arguments": arguments, "peeks": at % 2 == 0})
    for job, ranks in zip(jobs, on_ranks(tmp_path, jobs, size), strict=True):
        expected = {each["__key__"]: each["cls"] for each in wds.WebDataset(job["url"], shardshuffle=False).decode()}
        for epoch in zip(*ranks, strict=True):
            assert_in_step(epoch, expected, job["arguments"]["batch_size"], may_repeat=job not in jobs[:4])
        assert ranks[0][0] != ranks[0][1] or len(expected) < 20 or job is jobs[7]


@slow
def test_a_member_that_one_rank_lacks(tmp_path):
    url = shards_in(tmp_path / "data", [8, 8])
    write_tar(tmp_path / "data" / "s-0.tar", {f"0-{n}.{name}": b"1" for n in range(8) for name in ("cls", "txt")})
    [errors] = on_ranks(tmp_path, [{"code": code_for(url, ranks=2, num_workers=0)}], 2)
    assert all(error.startswith("The sample '1-") and "has no txt" in error for error in errors)


@pytest.mark.parametrize("batching", BATCHINGS)
@pytest.mark.parametrize(("lengths", "workers"), [pytest.param([100, 20], 2, marks=slow), ([17], 0), ([25, 25, 25], 0)])
def test_ranks_with_no_group(tmp_path, monkeypatch, lengths, workers, batching):
    url = write_shards(tmp_path, lengths)
    code = code_for(url, batching=batching, num_workers=workers)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    one = list(loader_of(code))
    other = list(loader_of(code, rank=1, world_size=2))
    assert len(one) == len(other)
    assert set(keys(one + other)) == set(stored_keys(url))
    assert len(keys(one + other)) <= sum(lengths) + sum(lengths) % 2


def test_ranks_that_are_not_known(tmp_path, monkeypatch):
    url = write_shards(tmp_path, [5, 5])
    code = code_for(url, ranks=2, num_workers=0)
    with pytest.raises(RuntimeError, match=r"for 2 ranks.*world_size=1"):
        keys(loader_of(code))
    assert sorted(keys(loader_of(code, world_size=1))) == stored_keys(url)
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(RuntimeError, match="for 4 ranks"):
        keys(loader_of(code_for(url, num_workers=0)))


@pytest.mark.parametrize("batching", BATCHINGS)
@pytest.mark.parametrize("lacking", [0, 3, 8, 16])
@pytest.mark.parametrize(
    "transform", [None, lambda sample: {name: sample[name] for name in sample.keys() - {"__key__"}}]
)
def test_a_sample_that_lacks_a_member(tmp_path, lacking, batching, transform):
    members = {f"k{n}.{name}": b"1" for n in range(17) for name in ("cls", "txt")}
    del members[f"k{lacking}.txt"]
    code = code_for(write_tar(tmp_path / "a.tar", members), shuffle=False, batching=batching, num_workers=0)
    with pytest.raises(ValueError, match=f"'k{lacking}' has no txt"):
        list(loader_of(code, transform=transform))
    assert len(keys(loader_of(code, transform=lambda sample: {"txt": "", **sample}))) == 17
    assert len(keys(loader_of(code, transform=lambda sample: sample if "txt" in sample else None))) == 16


@slow
def test_a_shard_that_lacks_a_member_in_a_worker_of_its_own(tmp_path):
    url = write_shards(tmp_path, [8, 8])
    write_tar(tmp_path / "s-0.tar", {f"0-{n}.{name}": b"1" for n in range(8) for name in ("cls", "txt")})
    with pytest.raises(ValueError, match=r"'1-\d' has no txt"):
        list(loader_of(code_for(url, num_workers=2)))


@slow
def test_an_export_ends_with_its_own_call(tmp_path, only_the_start, shell):
    shell.run_cell("def mark(sample):\n    return {**sample, 'marked': 1}")
    tuning = only_the_start(write_shards(tmp_path, [9]), transform=shell.user_ns["mark"])
    shell.run_cell(tuning.to_code().replace("# Then: ", "")).raise_error()
    assert [int(mark) for batch in shell.user_ns["loader"] for mark in batch["marked"]] == [1] * 9


@slow
def test_an_export_keeps_to_its_own_names(tmp_path):
    train = shards_in(tmp_path / "train", [20, 20])
    test = shards_in(tmp_path / "test", [3, 3])
    notebook = {}
    exec(code_for(train, num_workers=2), notebook)
    assert [name for name in notebook if not name.startswith("_")] == ["make_loader"]
    make_train = notebook["make_loader"]
    exec(code_for(test, decode=None, shuffle=False, batch_size=2, batching="pipeline"), notebook)
    batches = list(make_train())
    assert sorted(keys(batches)) == sorted(stored_keys(train)) and batches[0]["cls"].shape == (8,)
    assert keys(notebook["make_loader"]()) == stored_keys(test)


@slow
@stack
@pytest.mark.parametrize("batching", ["loader", "webloader"])
def test_an_export_with_workers_runs_in_a_cell(tmp_path, batching):
    url = write_shards(tmp_path, [9])
    cell = """
        import json, multiprocessing, sys
        multiprocessing.set_start_method("spawn")
        exec(sys.argv[1])
        loader = make_loader(lambda sample: {**sample, "mine": 1})
        print(json.dumps([[key for batch in loader for key in batch["__key__"]] for epoch in range(2)]))"""
    code = code_for(url, num_workers=1, persistent_workers=True, batching=batching)
    first, second = json.loads(run_python(cell, code, without_dsexplore=True))
    assert sorted(first) == sorted(second) == stored_keys(url) and first != second


@pytest.fixture
def guarded(tmp_path):
    """A web server on this machine, which wants a header."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            return super().send_head() if self.headers["Unheard-Of"] == SECRET else self.send_error(403)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def only_the_start(monkeypatch):
    """A search that ends with its starting settings."""
    monkeypatch.setattr(ShardPlan, "stages", lambda plan: [])
    monkeypatch.setattr(tuner, "COMPARED_SECONDS", 60)  # all of a small job, however slow the machine is
    return functools.partial(dx.tune_webdataset, batch_size=8, seconds=600)


@slow
def test_storage_options_are_kept_or_required(tmp_path, guarded, only_the_start):
    local = write_shards(tmp_path, [10, 10])
    options = {"headers": {"Unheard-Of": SECRET}, "encoded": True}
    tuning = only_the_start(local.replace(str(tmp_path), guarded), storage_options=options, world_size=2)
    assert SECRET not in forms(tuning) and "headers" in finding(tuning, "keys-not-exported").message
    assert "on 2 ranks" in tuning.compared and "'encoded': True" in tuning.to_code()
    for given in (None, {"encoded": True}):
        with pytest.raises(TypeError, match="headers among its storage_options"):
            loader_of(tuning.to_code(), storage_options=given)
    loader = loader_of(tuning.to_code(), storage_options=options, world_size=1, num_workers=0)
    assert sorted(keys(loader)) == sorted(stored_keys(local))


@slow
def test_keys_of_s3_in_either_spelling(tmp_path, store, s3cfg, monkeypatch):
    url = store.upload(write_tar(tmp_path / "a.tar", {"a.cls": b"1"}), "spelled")
    options = store.options
    client = {"aws_access_key_id": options["key"], "aws_secret_access_key": options["secret"]}
    for given in (options, {"client_kwargs": {**client, "endpoint_url": options["endpoint_url"]}}):
        code = code_for(url, options=given, num_workers=0)
        assert options["secret"] not in code and options["key"] not in code
        with pytest.raises(TypeError, match="storage_options"):
            loader_of(code)
        assert keys(loader_of(code, storage_options=given)) == ["a"]


@slow
@pytest.mark.parametrize("planted", ["unheard={} ", "true -H 'Unheard-Of: {}'; "])
def test_a_command_with_a_secret_is_required(tmp_path, planted):
    local = write_shards(tmp_path, [3, 3])
    command = f"pipe:{planted.format(SECRET)}cat {local}"
    code = code_for(command, num_workers=0)
    assert SECRET not in code
    with pytest.raises(TypeError, match="shards"):
        loader_of(code)
    for given in (command, [command]):
        assert sorted(keys(loader_of(code, shards=given))) == stored_keys(local)
    with pytest.raises(Exception, match=r"s-\d\.tar") as caught:
        keys(loader_of(code, shards=command.replace("cat", "head -c 600")))
    assert SECRET not in repr(caught.value.args)


def spoil(monkeypatch, right, wrong):
    monkeypatch.setattr(tuner, "render_loader", lambda each: render_loader(each).replace(right, wrong))


@slow
@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("kind", [random.Random, np.random.RandomState, np.random.default_rng, torch.manual_seed])
def test_workers_do_not_repeat_a_generator(tmp_path, kind, persistent):
    noise = Noise(torch.Generator() if kind is torch.manual_seed else kind(0))
    code = code_for(write_shards(tmp_path, [10, 10]), num_workers=2, persistent_workers=persistent)
    loader = loader_of(code, transform=lambda sample: noise(sample))
    assert len({float(value) for _ in range(2) for batch in loader for value in batch["noise"]}) == 40


@slow
def test_a_generator_is_mended_or_else_its_workers_are_dropped(tmp_path, only_the_start, monkeypatch):
    url = write_shards(tmp_path, [20, 20])
    generator = np.random.default_rng(0)

    def flip(sample):
        return {**sample, "flipped": generator.random() < 0.5, "rare": random.random() < 0.02, "x": torch.rand(2)}

    tuning = only_the_start(url, transform=flip)
    assert tuning.best.settings["num_workers"] == 2
    assert tuning.compared.startswith("40 rows in each of 2 epochs, apart from their order; from the start")

    spoil(monkeypatch, "_reseed([job.transform,", "_reseed([")
    tuning = only_the_start(url, transform=flip)
    assert tuning.best.ok and tuning.best.settings["num_workers"] == 0
    assert "draws" in finding(tuning, "other-data").message


@slow
@stack
def test_a_transform_that_draws_is_compared_in_a_worker(tmp_path, only_the_start):
    tuning = only_the_start(write_shards(tmp_path, [20]), transform=Noise(np.random.default_rng(0)))
    assert tuning.best.ok and tuning.best.settings["num_workers"] == 1, tuning
    assert tuning.compared.startswith("20 rows in each of 2 epochs")


@slow
def test_functions_with_state_get_no_workers(tmp_path, only_the_start):
    url = write_shards(tmp_path, [20, 20])
    seen = []

    def number(sample):
        seen.append(1)
        return {**sample, "step": len(seen)}

    tuning = only_the_start(url, transform=number)
    assert "other-data" in codes(tuning) and "def make_loader" not in tuning.to_code(0)
    assert [int(n) for batch in loader_of(tuning.to_code(), transform=number) for n in batch["step"]] == [*range(1, 41)]
    with open(tmp_path / "s-0.tar", "rb") as file:
        code = code_for(url, functions={"transform": lambda sample: {**sample, "at": file.seek(3)}})
    assert "_NUM_WORKERS = 0" in code


@slow
@pytest.mark.parametrize(
    ("right", "wrong", "ranks"),
    [('"data": body', '"data": body[::-1]', 1), ("own + [(url, rank, ranks)", "own + [(url, 0, ranks)", 2)],
)
def test_code_that_differs_from_webdataset_is_not_offered(tmp_path, only_the_start, monkeypatch, right, wrong, ranks):
    spoil(monkeypatch, right, wrong)
    tuning = only_the_start(write_shards(tmp_path, [14] * 3, label=lambda shard, row: row), world_size=ranks)
    assert "other-data" in codes(tuning) and "def make_loader" not in tuning.to_code()


@pytest.mark.parametrize("start", ["", "file://"])
def test_shards_may_be_a_list_as_webdataset_writes_it(tmp_path, start):
    local = write_shards(tmp_path, [3, 3, 2])
    given = f"{start}{tmp_path}/s-{{0..1}}.tar::{start}{tmp_path}/s-2.tar"
    assert sorted(keys(loader_of(code_for(local, num_workers=0), shards=given))) == stored_keys(local)
