"""Faults that stop a real Trainer, each with its finding and its way out."""

import datasets
import pytest
import torch
import transformers as hf

import dsexplore as dx
from tests.support import codes, slow
from tests.trainer.trainers import (
    FULL,
    MOODS,
    RAW,
    VOCABULARY,
    Listed,
    Net,
    apply_fixes,
    bart,
    bert,
    causal,
    classes,
    copied,
    gpt2,
    learns,
    long_row,
    padding,
    parity,
    seq2seq,
    shown_edit,
    statements,
    t5,
    texts,
    tokenised,
    tokenizer,
    trainer,
    with_row,
)

pytestmark = slow


class OldLoss(hf.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False):
        return model(**inputs).loss


class Weighted(hf.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        return inputs.pop("weight").mean() * model(**inputs).loss


class Wrapper(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = bert()

    def forward(self, **inputs):
        return self.inner(**{name: inputs[name] for name in inputs.keys() - {"num_items_in_batch"}})


def transformed(hands_on=False):
    words = tokenizer()
    return statements().with_transform(lambda rows: {**(rows if hands_on else {}), **words(rows["formal statement"])})


def by_values(rows):
    return causal()([tokenizer()(" ".join(row.values())) for row in rows])


def unpadded(rows):
    batch = tokenizer()([row["formal statement"] for row in rows], return_tensors="pt")
    return {**batch, "labels": batch["input_ids"]}


# For each: the codes, the row of the first, whether apply_fixes mends them, and the Trainer.
CRASHES = {
    "text labels": (["text-labels"], 0, False, lambda: trainer(bert(), MOODS, padding())),
    "text labels that vanish": (
        ["text-labels"],
        0,
        False,
        lambda: trainer(bert(), tokenised(labels=lambda row, ids: "good", **FULL)),
    ),
    "text targets": (["text-labels"], 0, False, lambda: trainer(t5(), MOODS, seq2seq())),
    "text tags": (
        ["text-labels"],
        0,
        False,
        lambda: trainer(
            bert(hf.BertForTokenClassification),
            tokenised(labels=lambda row, ids: ["O"] * len(ids)),
            hf.DataCollatorForTokenClassification(tokenizer()),
        ),
    ),
    "a class too many": (["label-out-of-range"], 5, False, lambda: trainer(bert(), classes(labels=2), padding())),
    "a class of -1": (["label-out-of-range"], 5, False, lambda: trainer(bert(), classes(labels=-1), padding())),
    "a class of an own model": (
        ["label-out-of-range"],
        5,
        False,
        lambda: trainer(Net(), with_row(tokenised(labels=parity, **FULL), 5, labels=2)),
    ),
    "a target beyond the vocabulary": (
        ["label-out-of-range"],
        5,
        False,
        lambda: trainer(model := t5(), with_row(tokenised(labels=copied), 5, labels=[VOCABULARY, 4]), seq2seq(model)),
    ),
    "an added token": (
        ["token-out-of-range"],
        5,
        False,
        lambda: trainer(bert(), classes(input_ids=[VOCABULARY], attention_mask=[1]), padding()),
    ),
    "an added token that is its own label": (
        ["token-out-of-range"],
        5,
        False,
        lambda: trainer(gpt2(), with_row(tokenised(), 5, input_ids=[4, VOCABULARY], attention_mask=[1, 1]), causal()),
    ),
    "too long": (["sequence-too-long"], 5, False, lambda: trainer(bert(), classes(**long_row(33)), padding())),
    "too long for RoBERTa": (
        ["sequence-too-long"],
        5,
        False,
        lambda: trainer(bert(hf.RobertaForSequenceClassification), classes(**long_row(31)), padding()),
    ),
    "too long a target": (
        ["sequence-too-long"],
        5,
        False,
        lambda: trainer(model := bart(), with_row(tokenised(labels=copied), 5, labels=[7] * 33), seq2seq(model)),
    ),
    "no padding": (["unequal-lengths"], ..., True, lambda: trainer(bert(), tokenised(labels=parity))),
    "no padding of labels": (
        ["unequal-lengths"],
        ...,
        True,
        lambda: trainer(gpt2(), tokenised(labels=copied), causal()),
    ),
    "no padding of targets": (
        ["unequal-lengths"],
        ...,
        True,
        lambda: trainer(t5(), tokenised(labels=copied), padding()),
    ),
    "no padding by a tokenizer": (
        ["unequal-lengths"],
        ...,
        True,
        lambda: trainer(gpt2(), statements(), unpadded, **RAW),
    ),
    "no padding and no labels": (["unequal-lengths", "no-loss"], ..., True, lambda: trainer(gpt2(), tokenised())),
    "no pad token": (["no-pad-token", "no-loss"], None, False, lambda: trainer(gpt2(), tokenised(), padding(None))),
    "no classes": (["no-loss"], None, False, lambda: trainer(bert(), tokenised(), padding())),
    "no targets": (["no-loss"], None, False, lambda: trainer(t5(), tokenised(), padding())),
    "no masking": (["no-loss"], None, False, lambda: trainer(bert(hf.BertForMaskedLM), tokenised(), padding())),
    "a decoder that does not shift": (
        ["no-loss"],
        None,
        False,
        lambda: trainer(bart(hf.BartForCausalLM), tokenised(), padding()),
    ),
    "labels that the collator loses": (
        ["no-loss"],
        None,
        False,
        lambda: trainer(gpt2(), tokenised(labels=copied, **FULL), lambda rows: {"input_ids": torch.ones(4, 4).long()}),
    ),
    "no answer positions": (
        ["no-loss"],
        None,
        False,
        lambda: trainer(bert(hf.BertForQuestionAnswering), tokenised(), padding()),
    ),
    "a transform's column": (["columns-dropped"], None, True, lambda: trainer(gpt2(), transformed(), causal())),
    "a transform that hands its column on": (
        ["columns-dropped"],
        None,
        True,
        lambda: trainer(gpt2(), transformed(True), causal()),
    ),
    "a collator that names no column": (
        ["columns-dropped"],
        None,
        True,
        lambda: trainer(gpt2(), statements(), by_values),
    ),
    "a loss's column": (
        ["columns-dropped"],
        None,
        True,
        lambda: trainer(
            bert(),
            tokenised(labels=parity).add_column("weight", [1.0] * 16).add_column("id", texts()),
            padding(),
            kind=Weighted,
        ),
    ),
    "kwargs": (["columns-dropped"], None, True, lambda: trainer(Wrapper(), tokenised(labels=parity), padding())),
    "not tokenised": (["columns-dropped"], None, False, lambda: trainer(gpt2(), statements(), causal())),
    "not tokenised, with classes": (
        ["columns-dropped"],
        None,
        False,
        lambda: trainer(bert(), statements().add_column("label", [0] * 16)),
    ),
    "a row with no label": (["collator-error"], 5, False, lambda: trainer(bert(), classes(labels=None), padding())),
    "an old compute_loss": (["model-error"], ..., False, lambda: trainer(gpt2(), tokenised(), causal(), kind=OldLoss)),
    "a model with no pad token": (
        ["model-error"],
        None,
        False,
        lambda: trainer(gpt2(hf.GPT2ForSequenceClassification), tokenised(labels=parity), padding()),
    ),
    "a tuple for a batch": (["model-error"], None, False, lambda: trainer(gpt2(), tokenised(), lambda rows: (1, 2))),
    "lists for a batch": (
        ["model-error"],
        None,
        False,
        lambda: trainer(bert(), tokenised(labels=parity), lambda rows: dict(tokenizer().pad(rows))),
    ),
    "all splits at once": (
        ["dataset-error"],
        0,
        False,
        lambda: trainer(gpt2(), datasets.DatasetDict(train=tokenised()), causal()),
    ),
    "no rows": (["no-batches"], None, False, lambda: trainer(gpt2(), Listed([]), causal())),
}


@pytest.mark.parametrize("name", CRASHES)
def test_a_fault_that_stops_training(name):
    expected, row, is_mended, make = CRASHES[name]
    with pytest.raises((ValueError, TypeError, LookupError, RuntimeError, AttributeError)):
        make().train()
    report = dx.check_trainer(target := make())
    assert codes(report) == expected and not report.ok
    assert row is ... or report.findings[0].row == row
    assert (report.fixable == expected) == is_mended
    assert report._repr_html_().count("dsx-finding dsx-error") == len(expected)
    if is_mended:
        apply_fixes(report, target)
        assert dx.check_trainer(target).findings == []
        assert learns(target)
    elif expected == ["no-loss"]:
        assert "apply_fixes" not in report.to_code()


@pytest.mark.parametrize(
    "name", ["text labels", "text targets", "a class of -1", "a row with no label", "a model with no pad token"]
)
def test_an_edit_that_is_left_to_the_user_works_as_shown(name):
    target = CRASHES[name][-1]()
    script = {"dataset": target.train_dataset, "model": target.model, "tokenizer": tokenizer()}
    exec(shown_edit(dx.check(target).findings[0]), script)
    target.train_dataset = script["dataset"]
    assert dx.check(target).findings == [] and learns(target)


def test_the_reader_of_a_dropped_column_is_named():
    def read_by(dataset):
        return dx.check(trainer(gpt2(), dataset, causal())).findings[0].message

    assert "transform reads 'formal statement'." in read_by(transformed())
    assert "transform reads 'formal statement'." in read_by(transformed().add_column("label", [0] * 16))
