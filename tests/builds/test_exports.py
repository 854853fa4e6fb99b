"""The exports of `tune_map` and `tune_writer` keep what the job had, and give the data of the user's own call."""

import itertools
import random

import datasets
import numpy as np
import pytest
from datasets import ClassLabel, Features, Value

import dsexplore as dx
from dsexplore.builds.tuning.map_plan import MapPlan
from dsexplore.builds.tuning.search import BuildSearch
from dsexplore.builds.tuning.writer import WriterPlan
from dsexplore.search.trials import ChildBench, TrialRunner
from tests.builds.jobs import SECONDS
from tests.support import MIB, codes, finding, linux_only, run_python, slow, stack

pytestmark = [linux_only, slow, pytest.mark.usefixtures("any_machine", "one_runner", "no_lock_beside_the_tests")]


def on_disk(folder, values):
    datasets.Dataset.from_dict({"n": values}).save_to_disk(folder)
    return datasets.load_from_disk(folder)


def files_in(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def exported(plan, name):
    exec(plan.code(plan.baseline), module := {})
    return module[name]


def double(row):
    return {"m": 2 * row["n"]}


def test_what_belongs_to_one_dataset_is_required_and_trials_leave_it_alone(tmp_path):
    train = on_disk(tmp_path / "train", range(9))
    test = on_disk(tmp_path / "test", range(100, 103))
    options = {"cache_file_name": str(tmp_path / "train.arrow"), "new_fingerprint": "train"}
    train.map(double, **options)
    before = files_in(tmp_path)
    tuning = dx.tune_map(train, double, desc="From https://host/a?sig=hunter2", load_from_cache_file=False, **options)
    code = tuning.to_code(0)
    assert files_in(tmp_path) == before and "hunter2" not in code and "train.arrow" not in code
    exec(code, module := {})
    with pytest.raises(TypeError, match="desc, cache_file_name, new_fingerprint"):
        module["map_dataset"](test, double)
    mapped = module["map_dataset"](test, double, cache_file_name=None, new_fingerprint=None, desc="Test")
    assert mapped.to_dict() == test.map(double).to_dict()


@pytest.mark.parametrize("whole", [None, 0, -1])
def test_one_batch_of_all_rows_stays_so_on_a_longer_dataset(whole):
    def centred(batch):
        return {"n": np.array(batch["n"]) - np.mean(batch["n"])}

    short, long = (datasets.Dataset.from_dict({"n": range(rows)}) for rows in (4, 10))
    map_dataset = exported(MapPlan(short, centred, {"batched": True, "batch_size": whole}), "map_dataset")
    assert map_dataset(long, centred).to_dict() == long.map(centred, batched=True, batch_size=whole).to_dict()


def labelled(split=None, token=None):
    for name in [split] if split else ["train", "test"]:
        yield {"x": 0.5, "label": name}


class Words(datasets.GeneratorBasedBuilder):
    BUILDER_CONFIGS = (datasets.BuilderConfig("en"), datasets.BuilderConfig("fr"))
    DEFAULT_CONFIG_NAME = "en"

    def _info(self):
        return datasets.DatasetInfo()

    def _split_generators(self, _):
        return [datasets.SplitGenerator("train")]

    def _generate_examples(self):
        yield 0, {"language": self.config.name}


def test_a_generator_needs_its_arguments_and_a_builder_its_config(tmp_path):
    features = Features(x=Value("float32"), label=ClassLabel(names=["train", "test"]))
    options = {"features": features, "gen_kwargs": {"split": "train", "token": "hunter2"}}
    plan = WriterPlan(labelled, None, options)
    assert "hunter2" not in plan.code(plan.baseline)
    build_dataset = exported(plan, "build_dataset")
    with pytest.raises(TypeError, match="features, gen_kwargs"):
        build_dataset(labelled, cache_dir=str(tmp_path))
    built = build_dataset(labelled, cache_dir=str(tmp_path), **options)
    assert built.features == features and built.to_list() == [{"x": 0.5, "label": 0}]

    french = Words(cache_dir=str(tmp_path), config_name="fr")
    build_dataset = exported(WriterPlan(french, None, {}), "build_dataset")
    with pytest.raises(TypeError, match="own config"):
        build_dataset(Words, cache_dir=str(tmp_path))
    assert build_dataset(french, split="train").to_list() == [{"language": "fr"}]


def test_exports_share_a_notebook_with_each_other_and_with_the_user(tmp_path):
    mapping = MapPlan(datasets.Dataset.from_dict({"n": [1]}), double, {"remove_columns": ["n"]})
    map_code = mapping.code({"writer_batch_size": 2, "num_proc": None})
    build_code = WriterPlan(labelled, None, {}).code({"writer_batch_size": 3})
    use = f"""
print(sorted(name for name in dir() if not name.startswith("_") and name != "sys"))
built = build_dataset(lambda: ({{"n": n}} for n in range(7)), cache_dir={str(tmp_path)!r})
mapped = map_dataset(built, lambda row: {{"m": row["n"]}})
print([len(each.data.to_batches()[0]) for each in (built, mapped)], mapped.column_names)"""
    output = run_python(map_code + build_code + use, without_dsexplore=True)
    assert output.splitlines() == ["['build_dataset', 'map_dataset']", "[3, 2] ['m']"]


@stack
def test_a_job_that_uses_datasets_reads_the_caches_and_writes_none(tmp_path):
    folder = tmp_path / "data"
    source = on_disk(folder / "source", range(9))
    (folder / "rows.jsonl").write_text('{"n": 1}\n')
    calls = tmp_path / "calls"

    def counted(row):
        calls.touch()
        return row

    def job():
        yield from source.map(counted, new_fingerprint="counted").shuffle(seed=0).filter(lambda row: row["n"])
        yield from datasets.Dataset.from_json(str(folder / "rows.jsonl"), cache_dir=str(folder / "cache"))
        yield from (
            Words(cache_dir=str(folder / "cache")).as_dataset("train").map(lambda _: {"n": 5}).select_columns("n")
        )

    source.map(counted, new_fingerprint="counted")
    Words(cache_dir=str(folder / "cache")).download_and_prepare()
    calls.unlink()
    before = files_in(folder)
    assert dx.tune(job, seconds=SECONDS).rows == 10
    assert files_in(folder) == before and not calls.exists()


@pytest.fixture
def surveyed(one_runner):
    """Gives a search that has looked at the rows, so that a test names the winner whatever the machine's speed."""

    def survey(plan):
        bench = ChildBench(one_runner(plan.payload))
        search = BuildSearch(plan, TrialRunner(plan, bench, 2000 * MIB, SECONDS, bench.now()))
        search.survey()
        assert search.is_surveyed, search.findings
        return search

    return survey


def refusal(search, **changes):
    """Why these settings are dropped. Empty if they are not."""
    is_kept = search.verifier.passes({**search.plan.baseline, **changes})
    return "" if is_kept else search.verifier.refused[-1].reason


def stateful(kind):
    generator = np.random.default_rng(0)
    numbers = itertools.count()
    seen = {}
    return {
        "own generator": lambda row: {"m": row["n"] + generator.random()},
        "global generator": lambda row: {"m": bool(np.random.rand() < 0.5)},
        "counter": lambda row: {"m": next(numbers)},
        "vocabulary": lambda row: {"m": seen.setdefault(row["n"] % 150, len(seen))},
        "duplicates": lambda row: {"m": seen.setdefault(row["n"] % 101, token := object()) is not token},
        "a draw a batch": lambda batch: {"m": [generator.random()] * len(batch["n"])},
    }[kind]


def packed(batch):
    tokens = [n for n in batch["n"] for _ in range(4)]
    return {"ids": [tokens[start : start + 16] for start in range(0, len(tokens) - 15, 16)]}


def per_row(batch):
    return {"m": [[n] * (n % 3) for n in batch["n"]]}


async def seeded_by_index(row, index):
    return {"m": np.random.default_rng([0, index]).random(), "checked": 1 / (row["n"] == index)}


PACKING = {"batched": True, "remove_columns": ["n"]}
WORKERS = {"num_proc": 2}
MAPS = {
    **{kind: (stateful(kind), {}, WORKERS) for kind in ("own generator", "global generator", "counter", "vocabulary")},
    "duplicates": (stateful("duplicates"), {}, WORKERS),
    "a draw a batch": (stateful("a draw a batch"), {"batched": True, "batch_size": 100}, WORKERS),
    "rank": (lambda row, rank: {"m": rank or 0}, {"with_rank": True}, WORKERS),
    "packing": (packed, {**PACKING, "batch_size": 8}, WORKERS),
    "packing at another size": (packed, {**PACKING, "batch_size": [10]}, {"batch_size": 10}),
    "dropped batches": (per_row, {"batched": True, "batch_size": 64, "drop_last_batch": True}, WORKERS),
    "a wider type": (lambda row: {"m": 1 if row["n"] < 150 else 2.0}, {}, {"writer_batch_size": 125}),
    "by index": (seeded_by_index, {"with_indices": True}, {**WORKERS, "writer_batch_size": 7}),
    "by row": (per_row, {"batched": True, "batch_size": [10]}, {**WORKERS, "batch_size": 10}),
}


@pytest.mark.parametrize("name", MAPS)
def test_a_map_is_dropped_where_datasets_gives_other_data(name, tmp_path, surveyed):
    function, options, changes = MAPS[name]
    dataset = on_disk(tmp_path / "numbers", range(202))
    search = surveyed(MapPlan(dataset, function, options))
    reason = refusal(search, **changes)

    def whole(**settings):
        np.random.seed(0)
        fresh = stateful(name) if function.__qualname__.startswith("stateful") else function
        mapped = datasets.Dataset.from_dict(dataset[:]).map(fresh, **{**options, **search.plan.baseline, **settings})
        return mapped.features, mapped.to_dict()

    assert reason.startswith("gives other data") == (whole() != whole(**changes)) == (not name.startswith("by "))
    assert codes(search) == (["other-data"] if reason else [])


@stack
def test_fresh_draws_may_have_workers_and_repeated_ones_may_not(tmp_path, surveyed):
    class Hidden:
        """Arrives as draws that nothing can reach to seed, as those of a library's own generator are."""

        def __reduce__(self):
            return lambda: iter(np.random.default_rng().random, None), ()

    hidden = Hidden()
    dataset = on_disk(tmp_path / "numbers", range(200))
    search = surveyed(MapPlan(dataset, lambda row: {"m": row["n"] + np.random.default_rng().random()}, {}))
    assert refusal(search, num_proc=2) == ""
    search = surveyed(MapPlan(dataset, lambda row: {"m": row["n"] + next(hidden)}, {}))
    assert "draws on column 'm'" in refusal(search, num_proc=2)


@stack
@pytest.mark.parametrize("mode", ["r", "w"])
def test_workers_do_not_share_an_open_file(mode, tmp_path, surveyed):
    path = tmp_path / "lines.txt"
    with path.open("w+" if mode == "r" else "w") as file:
        file.write("kept\n")
        file.flush()

        def function(row):
            file.seek(0)
            return {"m": file.readline() if mode == "r" else file.write("more")}

        search = surveyed(MapPlan(on_disk(tmp_path / "numbers", range(9)), function, {}))
        assert str(path) in refusal(search, num_proc=2)
    assert path.read_text() == "kept\n" and "inside the function" in finding(search, "other-data").fix


def test_a_type_that_widens_in_a_long_dataset_is_found(tmp_path, surveyed, monkeypatch):
    monkeypatch.setattr("dsexplore.builds.tuning.search.MOST_SURVEY_SECONDS", 0)  # a single row
    dataset = on_disk(tmp_path / "numbers", np.arange(1_000_000))
    plan = MapPlan(dataset, lambda row: {"m": 2.0 if 905 <= row["n"] < 945 else 1}, {})
    search = surveyed(plan)
    assert "'int64'" in refusal(search, writer_batch_size=500)


@pytest.mark.parametrize(
    ("early", "late"),
    [(1, 2.0), (None, "a"), ("a", 1), ({"a": 1}, {"a": 1, "b": 2}), ({"a": 1, "b": 2}, {"a": 1}), (0.5, 1), ([1], [])],
    ids=repr,
)
def test_a_smaller_writer_batch_is_dropped_where_datasets_gives_other_data(early, late, tmp_path, surveyed):
    def job():
        for index in range(40):
            yield {"value": early if index < 30 else late}

    def whole(size):
        try:
            built = datasets.Dataset.from_generator(job, cache_dir=str(tmp_path / str(size)), writer_batch_size=size)
        except datasets.exceptions.DatasetGenerationError:
            return None
        return built.features, built.to_list()

    own = whole(None)
    search = surveyed(WriterPlan(job, None, {}))
    assert bool(refusal(search, writer_batch_size=10)) == (own is None or own != whole(10))


@stack
def test_an_unseeded_generator_may_have_a_smaller_batch(surveyed):
    def job():
        generator = np.random.default_rng()
        other = random.Random()
        for _ in range(9):
            yield {f"coin {at}": bool(generator.integers(2)) != (other.random() < 0.5) for at in range(30)}

    search = surveyed(WriterPlan(job, None, {}))
    assert refusal(search, writer_batch_size=1) == ""


def test_a_size_that_fits_and_changes_the_rows_is_not_offered(tmp_path):
    def padded(batch):
        return {"blob": [bytes([max(batch["n"])]) * MIB for _ in batch["n"]]}

    dataset = on_disk(tmp_path / "numbers", range(200))
    tuning = dx.tune_map(dataset, padded, batched=True, batch_size=[5, 20], memory_budget="300MiB", seconds=SECONDS)
    assert tuning.edit == "" and "def " not in tuning.to_code() and "no code to offer" in tuning.verdict
    assert "batch_size=20" in finding(tuning, "other-data").message and "ok" not in set(tuning.trials["status"])
