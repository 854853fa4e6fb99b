"""Small datasets, each with one way of writing that is easy to rewrite wrongly, or to rewrite to no gain."""

import importlib

import pytest
from torch.utils.data import DataLoader

from tests.loader.cheaper import hazards, savings, small
from tests.loader.cheaper.comparing import epochs, export, in_a_cell, indexing_export, settle, stored_bytes

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The source or the transforms")]
EPOCHS = 4
BY_ROW = {"batch_size": 3, "collate_fn": list}
SMALLEST_DECODED_BYTES = small.HEIGHT * small.WIDTH  # one mask; the small results of all rows take less together

LIBRARY_HAZARDS = [
    "ShuffledLibrarySteps",
    "DrawnSizeOfStep",
    "SizeSetInsideCompose",
    "ErasesItsOwnRows",
    "FixedUpToTensor",
    "FixedUpToTensorWithMask",
    "ListOfMasks",
    "ListOfMasksToTensor",
]
LIBRARY_SAVINGS = [
    "ComposeMadeInSample",
    "RandomComposeMadeInMethod",
    "AlbumentationsAfterPillow",
    "AlbumentationsOnTable",
]


def below(base):
    for kind in base.__subclasses__():
        yield pytest.param(kind, id=kind.__name__)
        yield from below(kind)


def on_libraries(module, names):
    return [pytest.param(f"{module}.{name}", id=name, marks=pytest.mark.stack) for name in names]


@pytest.fixture
def kind(request):
    """A class, or its name where its module needs libraries that may be absent."""
    if isinstance(request.param, type):
        return request.param
    for library in ("torchvision", "cv2", "albumentations"):
        pytest.importorskip(library)
    module, name = request.param.split(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), name)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("small")
    small.write_files(made)
    settle()
    return made


def batches(make_loader, dataset, **options):
    return epochs(make_loader(dataset, **options), EPOCHS, dataset.before_epoch)


@pytest.mark.parametrize(
    "kind", [*below(hazards.Hazard), *on_libraries("hazards_libraries", LIBRARY_HAZARDS)], indirect=True
)
def test_a_hazard_gives_its_own_batches(kind, folder, tmp_path):
    expected = batches(DataLoader, kind(folder), **BY_ROW)
    for fewer_steps in (0, 1):
        dataset = kind(folder)
        make_loader = in_a_cell(export(dataset, fewer_steps))["make_loader"]
        assert batches(make_loader, dataset, store_folder=tmp_path / str(fewer_steps), **BY_ROW) == expected


@pytest.mark.parametrize("kind", list(below(hazards.Indexed)))
def test_rows_in_memory_are_indexed_at_once_only_where_that_gives_their_batches(kind, folder):
    dataset = kind(folder)
    code = indexing_export(dataset)
    make_loader = in_a_cell(code)["make_loader"] if code else DataLoader
    assert batches(make_loader, dataset, batch_size=3) == batches(DataLoader, kind(folder), batch_size=3)


@pytest.mark.parametrize(
    "kind", [*below(savings.Saving), *on_libraries("savings_libraries", LIBRARY_SAVINGS)], indirect=True
)
def test_the_store_holds_the_small_result_and_not_the_decoded_file(kind, folder, tmp_path):
    own = kind(folder)
    dataset = kind(folder)
    own[0], dataset[0]  # the tuner too takes a sample before it reads the source
    expected = epochs(DataLoader(own, **BY_ROW), EPOCHS)
    loader = in_a_cell(export(dataset))["make_loader"](dataset, store_folder=tmp_path, **BY_ROW)
    assert epochs(loader, EPOCHS) == expected
    assert 0 < stored_bytes(tmp_path) < SMALLEST_DECODED_BYTES
