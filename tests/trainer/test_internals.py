"""A library that has lost a private name ends the check as "could not be checked", and never as the user's fault."""

import datasets
import pytest
import torch
import transformers as hf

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
    "_get_train_sampler",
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


def broken(*_):
    raise AttributeError("a slip")


@pytest.mark.parametrize("name", ["model.CheckedModel._loss", "model.CheckedModel._label_count", "masks.padding_of"])
@pytest.mark.parametrize("spare", [{}, {"source": ["a"] * 16}], ids=["plain", "with a column to drop"])
def test_our_own_exception_is_no_fault_of_the_trainer(monkeypatch, name, spare):
    class OwnLoss(hf.Trainer):
        def compute_loss(self, model, inputs, **options):
            return super().compute_loss(model, inputs, **options)

    dataset = datasets.Dataset.from_dict(tokenised().to_dict() | spare)
    monkeypatch.setattr(f"dsexplore.trainer.{name}", broken)
    report = dx.check(trainer(gpt2(), dataset, causal(), kind=OwnLoss))
    assert codes(report) == ["not-checked"] and "could not be checked" in report.verdict
    assert "dsexplore itself failed (AttributeError: a slip)" in report.findings[0].message


def test_an_exception_leaves_no_autocast_on(monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "no")  # which the arguments overwrite
    monkeypatch.setattr("dsexplore.trainer.model.CheckedModel._loss", broken)
    assert codes(dx.check(trainer(gpt2(), tokenised(), causal(), bf16=True))) == ["not-checked"]
    assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.float32


def test_a_private_method_that_takes_other_arguments(monkeypatch):
    monkeypatch.setattr(hf.Trainer, "_prepare_inputs", hf.Trainer.is_world_process_zero)
    assert codes(dx.check(trainer(gpt2(), tokenised(), causal()))) == ["not-checked"]
