"""A library that has lost a private name ends the check as "could not be checked", and never as the user's fault."""

import pytest
import torch

import dsexplore as dx
from dsexplore.base.optional import private
from dsexplore.trainer import _internals
from tests.support import codes, slow, stack
from tests.trainer.trainers import causal, gpt2, learns, tokenised, trainer

pytestmark = [slow, stack]
NAMES = [
    "_set_signature_columns_if_needed",
    "_signature_columns",
    "_train_batch_size",
    "_prepare_inputs",
    "_dataloaders",
    "_indices",
    "_python_dispatch",
    "DisableTorchFunction",
    "_DisableTorchDispatch",
    "_schema",
    "_cdata",
]


def test_a_trainer_without_its_private_method(monkeypatch):
    target = trainer(gpt2(), tokenised(), causal())
    before = [weight.clone() for weight in target.model.parameters()]
    with monkeypatch.context() as patch:
        patch.delattr("transformers.Trainer._prepare_inputs")
        report = dx.check(target)
    assert codes(report) == ["not-checked"] and not report.ok and "could not be checked" in report.verdict
    assert "Trainer has no _prepare_inputs" in report.findings[0].message
    assert all(map(torch.equal, before, target.model.parameters())) and learns(target)


@pytest.mark.parametrize("lost", NAMES)
def test_no_lost_name_is_swallowed_as_an_error_of_the_users(monkeypatch, lost):
    monkeypatch.setattr(_internals, "private", lambda owner, name: private(object() if name == lost else owner, name))
    report = dx.check(trainer(gpt2(), tokenised(), causal()), rows=4)
    assert codes(report) == ["not-checked"] and lost in report.findings[0].message
