"""Whatever reading the source admits gives the batches of the dataset itself."""

import functools
import importlib.util
import itertools
import sys
import warnings

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import ImageFile
from torch.utils.data import DataLoader

from tests.loader.cheaper import generated
from tests.loader.cheaper.comparing import epochs, export, in_a_cell, indexing_export, settle, stored_bytes
from tests.loader.cheaper.jobs import JOBS, TRAP_EPOCHS, TRAPS

pytestmark = pytest.mark.slow
IN_MEMORY = ("table_of_arrays", "table_of_tensors", "table_cast_by_row", "split_tensors")
# Beside the jobs that need its libraries, the newest stack runs one for each other kind of data.
ALSO_ON_NEWEST = ("own_compose", "utterances", "h5_volumes", "hub_with_transform", "table_of_tensors")
NUMBERS = itertools.count()


def built(job, folder):
    folder.mkdir()
    return job.build(folder)


def exported_loader(dataset, fewer_steps):
    return in_a_cell(export(dataset, fewer_steps))["make_loader"]


def marked(names):
    return [
        pytest.param(name, marks=[pytest.mark.stack] if JOBS[name].needs or name in ALSO_ON_NEWEST else [])
        for name in sorted(names)
    ]


@pytest.mark.parametrize("name", marked(JOBS.keys() - set(IN_MEMORY)))
def test_a_job_gives_its_batches_from_the_store(name, tmp_path):
    job = JOBS[name]
    for module in job.needs:
        pytest.importorskip(module)
    options = {"batch_size": 4, "shuffle": True, "collate_fn": job.collate}
    datasets = [built(job, tmp_path / str(fewer_steps)) for fewer_steps in (0, 1)]
    expected = epochs(DataLoader(built(job, tmp_path / "own"), **options), 2)
    settle()
    for fewer_steps, dataset in enumerate(datasets):
        make_loader = exported_loader(dataset, fewer_steps)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "The source or the transforms")
            loader = make_loader(dataset, store_folder=tmp_path / f"store{fewer_steps}", **options)
            assert epochs(loader, 2) == expected
        assert stored_bytes(tmp_path / f"store{fewer_steps}") or not job.pays


@pytest.mark.parametrize("name", marked(IN_MEMORY))
def test_rows_in_memory_are_taken_a_batch_at_once(name, tmp_path):
    dataset = built(JOBS[name], tmp_path / "own")
    options = {"batch_size": 50, "shuffle": True}
    loader = in_a_cell(indexing_export(dataset))["make_loader"](dataset, **options)
    assert epochs(loader, 2) == epochs(DataLoader(dataset, **options), 2)
    assert len(loader.dataset.__getitems__(range(7))) < 7  # its columns, and no list of rows


def changed_at(folder):
    return max(path.stat().st_ctime for path in [folder, *folder.iterdir()])


@pytest.mark.filterwarnings("ignore:The source or the transforms")
@pytest.mark.parametrize("name", sorted(TRAPS))
def test_a_trap_gives_its_own_batches(name, tmp_path):
    trap = TRAPS[name]

    def run(folder, make_loader):
        dataset = built(trap, folder)
        loader = make_loader(dataset)(dataset, batch_size=2, collate_fn=list)

        def before_each(epoch):
            if trap.between_epochs:
                trap.between_epochs(dataset, epoch)
            settle(changed_at(folder))

        return epochs(loader, TRAP_EPOCHS, before_each), trap.effects and trap.effects(dataset)

    expected = run(tmp_path / "own", lambda _: DataLoader)
    for fewer_steps in (0, 1):
        found = run(tmp_path / str(fewer_steps), functools.partial(exported_loader, fewer_steps=fewer_steps))
        if trap.repeatable:
            assert found == expected
        else:
            assert len({repr(epoch[0]) for epoch in found[0]}) == TRAP_EPOCHS


def imported(source, folder):
    path = folder / f"generated_{next(NUMBERS)}.py"
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.filterwarnings("ignore:The source or the transforms")
@settings(max_examples=30, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(source=generated.generated_jobs(), fewer_steps=st.integers(0, 2))
def test_a_generated_dataset_gives_its_own_batches(source, fewer_steps, tmp_path_factory):
    def run(make_loader):
        folder = tmp_path_factory.mktemp("generated")
        generated.write_files(folder)
        module = imported(source, folder)
        dataset = module.Job(folder)
        loader = make_loader(dataset)(dataset, batch_size=2, collate_fn=list)
        settle(changed_at(folder))
        return epochs(loader, generated.EPOCHS, lambda epoch: module.between_epochs(dataset, epoch))

    assert run(functools.partial(exported_loader, fewer_steps=fewer_steps)) == run(lambda _: DataLoader)


@pytest.mark.parametrize("fewer_steps", [0, 1])
def test_a_transform_of_datasets_finds_its_pictures_without_decoding_them(fewer_steps, tmp_path, monkeypatch):
    dataset = built(JOBS["hub_with_transform"], tmp_path / "own")
    loader = in_a_cell(export(dataset, fewer_steps))["make_loader"](dataset, batch_size=4)
    expected = epochs(loader, 1)
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("a picture was decoded"))
    assert epochs(loader, 1) == expected
