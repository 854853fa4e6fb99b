"""A library that has dropped a private name is no fault of the user's, and no silent pass."""

import datasets
import pytest
from torch.utils.data import DataLoader, dataloader

import dsexplore as dx
from dsexplore.base.errors import NotCheckedError
from dsexplore.loader import _internals
from tests.support import codes, finding, slow, stack

pytestmark = stack


def test_torch_has_every_name_that_a_child_patches():
    _internals.require_patched_names()


def test_no_child_starts_without_them(monkeypatch):
    loader = DataLoader(range(9))
    profile = dx.profile_loader(loader)
    monkeypatch.delattr(dataloader._BaseDataLoaderIter, "_next_index")
    for measure in (lambda: dx.tune(loader), lambda: profile.hotspots):
        with pytest.raises(NotCheckedError, match=r"could not be checked.*_next_index"):
            measure()


def hide(monkeypatch, hidden):
    """As if the library had renamed it: its own code goes on working."""
    private = _internals.private
    monkeypatch.setattr(_internals, "private", lambda owner, name: private(object() if name == hidden else owner, name))


@pytest.mark.parametrize(("name", "workers"), [("_indices", 0), pytest.param("_task_info", 1, marks=slow)])
def test_a_profile_stands_and_says_what_it_could_not_see(monkeypatch, name, workers):
    hide(monkeypatch, name)
    rows = datasets.Dataset.from_dict({"x": range(40)}) if name == "_indices" else range(40)
    profile = dx.profile_loader(DataLoader(rows, 4, num_workers=workers))
    assert len(profile.batches) == 10 and "loader-error" not in codes(profile)
    assert "could not be checked" in str(finding(profile, "not-checked")) and name in str(profile)
