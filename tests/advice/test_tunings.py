"""A suggested tuning of each kind is really run, and its own cells and fixes are followed. Speeds are given."""

import re
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import datasets
import pytest
from torch.utils.data import DataLoader, IterableDataset

import dsexplore as dx
from dsexplore import verbs
from dsexplore.base.units import GIB
from dsexplore.demo.sounds import write_stem_file
from dsexplore.excerpts import tuner as stem_tuner
from dsexplore.hdf5.tuning.drive import Speed
from dsexplore.loader.epochs import Timing
from dsexplore.loader.profiling.causes import program_findings
from dsexplore.loader.tuning.tuner import LoaderPlan
from dsexplore.report.results import remember
from dsexplore.search.comparison import Comparison
from dsexplore.streaming.runs import Timed
from dsexplore.streaming.shards import survey
from tests.builds.test_decisions import Job
from tests.excerpts.test_tuner import given as given_stems
from tests.hdf5.test_tune_h5 import give_speeds
from tests.integrity.test_check_webdataset import write_shards
from tests.loader.speeds import WorkersBench
from tests.loader.test_decisions import SameData
from tests.loader.test_programs import BUSY
from tests.search.given import Answer, GivenBench
from tests.songs.folders import RATE, parts, write
from tests.streaming.test_tune_webdataset import SameSamples
from tests.support import MIB, codes, finding, linux_only, slow

pytestmark = [slow, linux_only]
SECONDS = 600  # the work of each search ends long before


@pytest.fixture
def tuning_notebook(notebook, monkeypatch):
    monkeypatch.setattr(dx, "tune", lambda target, **options: verbs.tune(target, seconds=SECONDS, **options))
    tune_map = dx.tune_map
    monkeypatch.setattr(dx, "tune_map", lambda *given, **options: tune_map(*given, seconds=SECONDS, **options))
    return notebook


def test_from_the_profile_of_a_loader(tuning_notebook, monkeypatch):
    notebook = tuning_notebook
    monkeypatch.setattr(LoaderPlan, "stages", lambda _: [])
    notebook.run("import torch; train_dl = torch.utils.data.DataLoader(range(64), 4); train_step = lambda batch: None")
    notebook.run("dx.profile_loader(train_dl, step=train_step)")
    assert notebook.run(notebook.suggested()[-1]).best.ok


def test_from_the_profile_of_h5py_to_another_layout(tuning_notebook, monkeypatch):
    notebook = tuning_notebook
    give_speeds(monkeypatch)
    notebook.run("""
        import h5py, numpy
        values = numpy.arange(200_000, dtype='f4').reshape(2000, 100)
        with h5py.File('a.h5', 'w') as file:
            file.create_dataset('x', data=values, chunks=(100, 100), compression='gzip')
        with h5py.File('a.h5') as file, dx.profile_h5() as mine:
            for rows in numpy.random.default_rng(0).permutation(2000).reshape(-1, 50)[:3]:
                file['x'][numpy.sort(rows)]
        mine
    """)
    tuning = notebook.run(notebook.suggested()[-1])
    export, loop = notebook.suggested()
    notebook.follow(export)
    with pytest.raises((TypeError, ValueError), match="rows"):
        notebook.run(loop)
    rows = notebook.printed(tuning, "rows-required", r'read_batches: ("\w+")')
    notebook.run(loop.replace("rows=...", f"rows={rows}"))
    assert notebook["x"].shape == (50, 100)
    notebook.run(notebook.printed(tuning, "layout-pays", r"Run (\S+)"))
    read = f"numpy.concatenate([x for x, in read_batches(rows={rows}, path='new.h5')])"
    assert notebook.run(f"numpy.array_equal(numpy.sort({read}, axis=0), values)")
    assert dx.open("new.h5").arrays["/x"].compression != "gzip"


BLOBS = """
    import datasets
    def blobs(count):
        yield from ({'blob': bytes([n]) * 2**20} for n in range(count))
    numbers = datasets.Dataset.from_dict({'n': range(48)})
    def widen(row):
        return {'blob': bytes([row['n']]) * 2**20}
"""


@pytest.mark.parametrize(
    "job",
    [
        "datasets.Dataset.from_generator(blobs, gen_kwargs={{'count': 48}}, cache_dir='c{0}', {1})",
        "numbers.map(widen, {1})",
    ],
    ids=["build", "map"],
)
def test_from_the_profile_of_a_build(tuning_notebook, monkeypatch, job):
    notebook = tuning_notebook
    monkeypatch.setattr("dsexplore.builds.profiling.profile.FILLING_SHARE", 0)  # so that the rows' sizes alone decide
    notebook.run(BLOBS)
    before = notebook.run("%%dsexplore memory\n" + job.format(1, ""))
    assert notebook.run(notebook.suggested()[-1]).best.ok
    setting = notebook.printed(before, "writer-batch", r"smaller (\w+=)")
    assert "writer-batch" not in codes(notebook.run("%%dsexplore memory\n" + job.format(2, f"{setting}4")))


@pytest.mark.parametrize(
    ("tuned", "plain", "exported"),
    [
        (lambda: Job().tune_writer(GIB), "datasets.Dataset.from_generator(few, {})", "build_dataset(few)"),
        (lambda: Job().tune_map(GIB), "numbers.select(range(8)).map(widen, {})", "map_dataset(numbers.take(8), widen)"),
    ],
    ids=["build", "map"],
)
def test_the_cells_of_a_build_tuning(notebook, tuned, plain, exported):
    notebook.run(BLOBS + "    def few(): yield from blobs(8)")
    notebook.shell.user_ns["mine"] = remember(tuned())
    notebook.run("mine")
    edit, export = notebook.suggested()
    notebook.follow(export)
    assert notebook.run(exported)[:] == notebook.run(plain.format(edit))[:]


def test_the_cells_and_the_shard_size_of_a_shard_tuning(notebook, tmp_path):
    def tuned(source):
        def answer(settings, _function, **_):
            return Answer(Timed(Timing(100, 0, 0, True), 0.9))

        return remember(WorkersBench(answer).tune(SameSamples(survey(source, None), 4, transform=notebook["mark"])))

    notebook.run("import webdataset\ndef mark(sample): return {**sample, 'seen': 1}")
    notebook.shell.user_ns["mine"] = before = tuned(write_shards(tmp_path, [64, 64]))
    notebook.run("mine")
    (export,) = notebook.suggested()
    call = notebook.follow(export).rpartition("# Then: ")[2]
    notebook.run(call)
    assert sum(batch["seen"].sum() for batch in notebook["loader"]) == 128
    size = notebook.printed(before, "shard-size", r"(maxcount=\d+)")
    notebook.run(f"""
        with webdataset.ShardWriter('new-%02d.tar', {size}, verbose=0) as writer:
            for row in range(128):
                writer.write(dict(__key__=str(row), cls=b'1'))
    """)
    assert finding(tuned("new-*.tar"), "shard-size").fix == "Keep this size."


def build(job, memory_budget=GIB, seconds=120):
    return job.tune_writer(memory_budget, seconds)


@pytest.mark.parametrize(
    ("code", "job", "options"),
    [
        ("over-budget", Job(row_bytes=400 * MIB), {"memory_budget": GIB}),
        ("out-of-time", Job(row_seconds=0.2), {"seconds": 20}),
        ("rough-forecast", Job(row_seconds=0.2), {"seconds": 20}),
        ("no-trial-finished", Job(), {"seconds": 0.5}),
    ],
)
def test_more_of_what_the_fix_names(notebook, code, job, options):
    name = notebook.printed(build(job, **options), code, r"(\w+)=")
    assert code not in codes(build(job, **{name: 100 * options[name]}))


def test_a_map_gets_the_batch_sizes_that_are_named(notebook):
    sizes = notebook.printed(Job().tune_map(GIB, batched=True), "batch-size-kept", r"(batch_size=\[.*\])")
    after = Job().tune_map(GIB, batched=True, **notebook.run(f"dict({sizes})"))
    assert after.best.ok and "batch-size-kept" not in codes(after)


def test_the_workers_of_a_stream_are_tried_once_named(notebook):
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(range(50))

    def tuned(workers=None):
        def answer(settings, function, **_):
            rate = 100 * (1 + settings["num_workers"])
            return Answer(Comparison("all") if function is Comparison else Timing(rate, 0, 0, True))

        return WorkersBench(answer).tune(SameData(DataLoader(Stream(), 5), None, workers))

    after = tuned(**notebook.run(f"dict({notebook.printed(tuned(), 'workers-kept', r'pass (.*)[.]')})"))
    assert after.edit == "num_workers=8" and "workers-kept" not in codes(after)


@pytest.mark.skipif(datasets.__version__ < "4", reason="older releases need no torchcodec")
def test_audio_is_stored_without_torchcodec(notebook, tmp_path, monkeypatch):
    from dsexplore.builds.tuning.faults import TORCHCODEC_FIX

    (tmp_path / "torchcodec.py").write_text("raise ImportError('no FFmpeg')")
    monkeypatch.syspath_prepend(tmp_path)
    for name in [name for name in sys.modules if name.partition(".")[0] == "torchcodec"]:
        monkeypatch.delitem(sys.modules, name)
    value, call = re.search(r"store (\{.*\}) .* call (.*)\.", TORCHCODEC_FIX).groups()
    notebook.run("from datasets import Audio, Dataset; encoded = b'RIFF'; name = 'sound'")
    notebook.run(f"dataset = Dataset.from_list([{{name: {value}}}])")
    assert notebook.run(call)[0]["sound"]["bytes"] == b"RIFF"


@pytest.fixture
def blocks_win(monkeypatch):
    """Searches of HDF5 files run no trial."""

    def answer(settings, function, **arguments):
        if "job" in arguments:
            return Answer(Comparison("all"))
        return Answer(Speed({"select": 100, "blocks": 900}.get(settings["reader"], 200), True, 0, False, 1000))

    def search(plan, budget, seconds, began, kind):
        return GivenBench(answer).tune(plan, kind)

    monkeypatch.setattr("dsexplore.hdf5.tuning.tuner.search", search)


def test_a_block_shuffle_is_taken_once_named(notebook, blocks_win):
    notebook.run(
        "import h5py\nwith h5py.File('a.h5', 'w') as file: file.create_dataset('x', (2000, 9), 'f4', chunks=(99, 9))"
    )
    shuffle = notebook.printed(dx.tune_h5("a.h5"), "block-shuffle-faster", r'(shuffle="\w+")')
    after = notebook.run(f"dx.tune_h5('a.h5', {shuffle})")
    assert after.best.settings["reader"] == "blocks" and "block-shuffle-faster" not in codes(after)


def test_the_files_of_an_epoch_are_passed_as_printed(notebook, blocks_win):
    notebook.run("""
        import h5py, numpy
        for part in range(3):
            with h5py.File(f'{part}.h5', 'w') as file:
                file['x'] = numpy.arange(100) + 100 * part
        with dx.profile_h5() as mine:
            for part in range(2):
                with h5py.File(f'{part}.h5') as file:
                    [file['x'][at:at + 10] for at in range(0, 50, 10)]
    """)
    tuning = dx.tune_h5(notebook["mine"])
    notebook.run(tuning.to_code())
    name = notebook.printed(tuning, "path-required", r"(\w+=) to read_batches")
    read = f"read_batches({name}['0.h5', '2.h5'], rows='all')"
    assert notebook.run(f"[int(n) for x, in {read} for n in x]") == [*range(100), *range(200, 300)]


def test_from_a_program_for_each_sample_to_a_reader_of_excerpts(notebook, monkeypatch):
    monkeypatch.setattr(stem_tuner, "find_spec", lambda _: None)  # stempeg takes seconds
    monkeypatch.setattr(stem_tuner, "WAYS", {"seek": stem_tuner.WAYS["seek"]})
    monkeypatch.setattr(stem_tuner, "TIMED_SECONDS", 0)
    monkeypatch.setattr(dx, "tune_stems", partial(dx.tune_stems, seconds=SECONDS))
    Path("songs").mkdir()
    write_stem_file(Path("songs/a.stem.mp4"), parts(0), RATE)
    before = SimpleNamespace(findings=list(program_findings(BUSY, 4, ["ffmpeg"], starts=70, batches=10)))
    notebook.run("import torch; folder = 'songs'")
    notebook.run(notebook.printed(before, "process-per-sample", r"(dx\.\S+\))"))
    use, export = notebook.suggested()
    notebook.follow(export)
    assert notebook.run(use).shape[0] == 5
    after = notebook.run(f"dx.profile_loader(torch.utils.data.DataLoader(range(2), collate_fn=lambda _: {use}))")
    assert len(after.batches) == 2 and "process-per-sample" not in codes(after)


def test_a_copy_of_the_songs_is_taken_once_it_may_have_the_disk(notebook, monkeypatch):
    monkeypatch.setattr(stem_tuner, "search", lambda plan, *_: given_stems(disk=plan.disk_bytes))
    write(Path("songs/a"), parts(0))
    name = notebook.printed(dx.tune_stems("songs", disk_budget="900MiB"), "copy-too-large", r"larger (\w+=)")
    after = notebook.run(f"dx.tune_stems('songs', {name}'2GiB')")
    assert (after.best.settings, codes(after)) == ({"way": "wav-float32"}, [])
