import dataclasses
import json
import pickle
import tarfile

import pytest
import webdataset

import dsexplore as dx
from dsexplore.loader.epochs import Timing
from dsexplore.measure.runner import trial_module
from dsexplore.search.comparison import Comparison
from dsexplore.streaming import tuner
from dsexplore.streaming.export import render_loader
from dsexplore.streaming.mixing import mixing_of
from dsexplore.streaming.runs import Timed, time_export
from dsexplore.streaming.shards import survey
from dsexplore.streaming.tuner import ShardPlan
from tests.data.test_tar import Bomb
from tests.integrity.test_check_webdataset import write_shards
from tests.loader.speeds import WorkersBench
from tests.search.given import Answer
from tests.streaming.exports import code_for, keys, loader_of, make_loader_of
from tests.support import codes, linux_only, run_python, slow, stack, write_tar

pytestmark = linux_only


@slow
def test_from_an_s3cmd_pipe_to_code_that_runs_alone(store, s3cfg, monkeypatch):
    def quickest_by_stream(payload, least_seconds, **arguments):
        """A real trial of one epoch, whose speed is then given."""
        timed = time_export(payload, least_seconds=0, **arguments)
        rate = 200 if trial_module()._TRANSPORT == "stream" else 100
        return timed._replace(timing=dataclasses.replace(timed.timing, rows_per_second=rate))

    stages = ShardPlan.stages
    monkeypatch.setattr(ShardPlan, "stages", lambda plan: stages(plan)[1:4])  # the transports alone
    monkeypatch.setattr(tuner, "time_export", quickest_by_stream)
    url = store.upload(dx.demo.image_shards(shards=2, rows=50), "tuned")
    tuning = dx.tune(f"pipe:s3cmd -q get {url} -", batch_size=8, decode="rgb8", seconds=600)
    assert {"pipe", "stream"} <= set(tuning.trials["transport"]) and "shard-size" in codes(tuning)
    assert set(tuning.trials["status"]) == {"ok"} and tuning.edit == "transport='stream'"
    assert tuning.best.extras["mixing"] >= tuning.baseline.extras["mixing"] - 0.02
    shown = tuning.to_code() + tuning._repr_html_() + json.dumps(tuning.to_dict())
    assert "demo-secret" not in shown and "demo-key" not in shown
    use = """
import os; os.environ.update(AWS_ACCESS_KEY_ID="demo-key", AWS_SECRET_ACCESS_KEY="demo-secret")
loader = make_loader()
one, two = ([key for batch in loader for key in batch["__key__"]] for _ in range(2))
batch = next(iter(loader))
print(sorted(map(int, one)) == sorted(map(int, two)) == list(range(100)), one != two, *batch["jpg"].shape, batch["cls"].dtype)"""
    for code in (tuning.to_code(), tuning.to_code(0)):  # by stream, and by pipe
        assert run_python(code + use, without_dsexplore=True) == "True True 8 160 160 3 torch.int64"


@slow
@pytest.mark.parametrize("batching", ["pipeline", "loader", "webloader"])
@pytest.mark.parametrize("transport", ["stream", "download"])
def test_each_sample_once_and_a_new_order_each_epoch(tmp_path, batching, transport):
    url = write_shards(tmp_path, [20, 9, 20, 20, 3])
    loader = loader_of(code_for(url, batching=batching, transport=transport, num_workers=2, persistent_workers=True))
    epochs = [keys(loader) for _ in range(3)]
    assert all(sorted(epoch) == sorted(row["__key__"] for row in dx.open(url)) for epoch in epochs)
    assert len(set(map(tuple, epochs))) == 3
    assert keys(loader_of(code_for(url, shuffle=False, batching=batching))) == [row["__key__"] for row in dx.open(url)]


def stored(*paths):
    """The samples that an exported loader reads."""
    code = render_loader({"shards": list(map(str, paths))})
    return list(loader_of(code, collate_fn=lambda samples: samples[0]))


def by_webdataset(path):
    samples = webdataset.WebDataset(str(path), shardshuffle=False, empty_check=False)
    return [{name: each[name] for name in each if name not in ("__url__", "__local_path__")} for each in samples]


@stack
@pytest.mark.parametrize("mode", ["w", "w:gz", "w:xz"])
@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("odd", ["plain", "é", "x" * 96, "deep/" * 30 + "name", "__meta__/a"])
def test_the_export_reads_what_webdataset_reads(tmp_path, mode, form, odd):
    folder = tmp_path / "data"
    for at, key in enumerate(["a", "b/c", odd, "z"]):
        (folder / key).parent.mkdir(parents=True, exist_ok=True)
        (folder / f"{key}.cls").write_bytes(b"")
        (folder / f"{key}.BIN").write_bytes(bytes(510 + at))
    (folder / "y.txt").symlink_to("a.cls")
    with tarfile.open(path := tmp_path / "shard.tar", mode, format=form) as archive:
        for each in sorted(folder.iterdir()):
            archive.add(each, each.name)
    assert stored(path) == by_webdataset(path) != []


@slow
def test_the_export_reads_the_corpus_as_webdataset_does(corpus):
    paths = sorted((corpus / "tar").iterdir())
    assert paths and all(stored(path) == by_webdataset(path) for path in paths)


@stack
def test_the_export_reads_joined_archives_and_those_from_macos(tmp_path):
    members = {f"set/{key}.{extension}": key.encode() for key in "ab" for extension in ("cls", "txt")}
    clean = write_tar(tmp_path / "clean.tar", members)
    strays = [pair for name in members for pair in ((name.replace("/", "/._"), b"\0\5"), (name, members[name]))]
    assert stored(write_tar(tmp_path / "mac.tar", [("set/.DS_Store", b"x"), *strays])) == by_webdataset(clean)
    (tmp_path / "joined.tar").write_bytes(2 * clean.read_bytes())
    assert stored(tmp_path / "joined.tar") == 2 * by_webdataset(clean)


@stack
@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:700], lambda data: data[:1100], lambda data: data[:1600], None]
)
def test_the_export_raises_on_a_damaged_shard(tmp_path, damage):
    path = write_tar(tmp_path / "a.tar", {f"{key}.txt": 100 * b"x" for key in "abc"})
    data = path.read_bytes()
    path.write_bytes(damage(data) if damage else data.replace(b"b.txt", b"B.txt"))
    with pytest.raises(tarfile.ReadError, match=r"a\.tar"):
        stored(path)


@stack
def test_functions_travel_as_arguments_and_nothing_is_unpickled(tmp_path):
    path = write_tar(tmp_path / "odd {name}.tar", {"a.pyd": pickle.dumps(Bomb()), "a.raw": b"xyz"})
    functions = {
        "transform": lambda sample: {**sample, "raw": sample["raw"] + 1},
        "collate_fn": lambda samples: samples[0],
    }
    decode = lambda name, content: len(content) if name.endswith("raw") else None  # noqa: E731
    code = code_for(path, decode, functions=functions, num_workers=0, prefetch_factor=None)
    with pytest.raises(TypeError, match="transform, collate_fn, decode"):
        loader_of(code)
    assert list(loader_of(code, decode=decode, **functions)) == [
        {"__key__": "a", "pyd": pickle.dumps(Bomb()), "raw": 4}
    ]


@slow
def test_a_failing_command_and_a_signed_url(store, tmp_path):
    path = write_tar(tmp_path / "a.tar", {"a.cls": b"1"})
    with pytest.raises(OSError, match="status 1"):
        keys(loader_of(code_for(f"pipe:cat {path}"), shards=[f"pipe:cat {path}; false"]))
    signed = store.filesystem.sign(store.upload(path))
    code = code_for(signed)
    assert "Signature" not in code and keys(loader_of(code, shards=[signed])) == ["a"]


class SameSamples(ShardPlan):
    def compare(self, observe, settings):
        return Comparison("all")


@slow
def test_a_weaker_shuffle_never_wins(tmp_path):
    class Buffers(SameSamples):
        def stages(self):
            return super().stages()[-1:]

    plan = Buffers(survey(write_shards(tmp_path, [500] * 2), None), 16, shuffle=16)

    def answer(settings, _function, shard_rows, **_):
        """The real mixing, and a speed by which the smaller buffer would win."""
        mixing = mixing_of(make_loader_of(plan.code(settings)), shard_rows)
        return Answer(Timed(Timing(1000 / settings["shuffle_buffer"], 0, 0, True), mixing))

    tuning = WorkersBench(answer).tune(plan)
    floor = tuning.baseline.extras["mixing"] - 0.02
    assert (tuning.trials["mixing"] < floor).any() and tuning.best is tuning.baseline
    assert all((run.status == "rejected") == (run.extras["mixing"] < floor) for run in tuning.runs)
    assert tuning.verdict.startswith("The starting settings are the best tried")


def test_a_gain_is_told_against_the_starting_settings(tmp_path):
    def answer(settings, _function, **_):
        return Answer(Timed(Timing(200 if settings["batching"] == "pipeline" else 100, 0, 0, True), 0.9))

    tuning = WorkersBench(answer).tune(SameSamples(survey(write_shards(tmp_path, [9, 9]), None), 4))
    assert tuning.verdict.startswith("batching='pipeline' is 2.0× as fast as the starting settings: 200 rows a second")
    assert tuning.verdict.endswith("Batches are 90% mixed.") and tuning._table().rows[0][0] == "starting settings"
