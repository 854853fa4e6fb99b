"""Faults of the usual loader, of speech models and under a loss of one's own. Each printed edit is run."""

import datasets
import pytest
import torch
import transformers as hf

import dsexplore as dx
from tests.support import codes, finding, slow, stack
from tests.trainer.trainers import (
    END,
    FORMS,
    PAD,
    RAW,
    VOCABULARY,
    Listed,
    causal,
    gpt2,
    learns,
    shown_edit,
    texts,
    tokenised,
    tokenizer,
    trainer,
    with_row,
)

pytestmark = [slow, stack]
HAS_STRATEGY = hasattr(hf.TrainingArguments, "train_sampling_strategy")
BY_LENGTH = {"train_sampling_strategy": "group_by_length"} if HAS_STRATEGY else {"group_by_length": True}
PERSISTENT = {"dataloader_persistent_workers": True}


def of_text(form=FORMS["map"], **arguments):
    words = tokenizer()

    def collate(rows):
        return causal()([words(row["text"]) for row in rows])

    return trainer(gpt2(), form(datasets.Dataset.from_dict({"text": texts()})), collate, **RAW, **arguments)


@pytest.mark.parametrize("form", ["map", "torch"])
@pytest.mark.parametrize("arguments", [BY_LENGTH, PERSISTENT, BY_LENGTH | PERSISTENT], ids="+".join)
def test_arguments_that_the_loader_refuses(arguments, form):
    report = dx.check(target := of_text(FORMS[form], **arguments))
    assert codes(report) == ["loader-error"] * len(arguments)
    with pytest.raises(ValueError) as caught:
        target.train()
    assert str(caught.value) in report.findings[0].message
    for found in report.findings:
        arguments = arguments | eval(shown_edit(found), {"TrainingArguments": lambda _, **changed: changed})
    mended = of_text(FORMS[form], **arguments)
    assert dx.check(mended).findings == [] and learns(mended)


def test_grouping_tokenised_rows_is_sound_and_reads_few_of_them():
    read = []

    class Counted(Listed):
        def __getitem__(self, index, note=read.append):
            note(index)
            assert len(read) < 500
            return super().__getitem__(index)

    dataset = Counted(list(tokenised()) * 100)
    assert dx.check(trainer(gpt2(), dataset, causal(), evaluate=tokenised(), **BY_LENGTH), rows=8).findings == []


def test_a_sampler_of_ones_own_is_named_as_unchecked():
    class Weighted(hf.Trainer):
        def _get_train_sampler(self, dataset=None):
            return torch.utils.data.WeightedRandomSampler([1.0] * len(self.train_dataset.rows), 16)

    report = dx.check(trainer(gpt2(), Listed(tokenised()), causal(), kind=Weighted))
    assert report.findings == [] and "your sampler" in report.coverage


@pytest.mark.parametrize(("shifts", "found"), [(True, ["labels-shifted"]), (False, [])])
def test_shifted_labels_under_a_loss_of_ones_own(shifts, found):
    class OwnLoss(hf.Trainer):
        def compute_loss(self, model, inputs, **_):
            logits = model(inputs["input_ids"]).logits.transpose(1, 2)
            if shifts:
                return torch.nn.functional.cross_entropy(logits[..., :-1], inputs["labels"][:, 1:])
            return torch.nn.functional.cross_entropy(logits, inputs["labels"])

    dataset = datasets.Dataset.from_dict({"input_ids": [[4, 5, 6, 7, 8]] * 8, "labels": [[5, 6, 7, 8, 9]] * 8})
    assert codes(dx.check(trainer(gpt2(), dataset, kind=OwnLoss))) == found


def whisper(lengths, pad_id, mask=""):
    """Its collator pads the labels with `pad_id`, and then runs the line `mask`."""
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    sizes = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    sizes |= {"d_model": 16, "num_mel_bins": 4, "max_source_positions": 4, "max_target_positions": 16}
    ids = {"pad_token_id": pad_id, "bos_token_id": END, "eos_token_id": END, "decoder_start_token_id": 3}
    config = hf.WhisperConfig(vocab_size=VOCABULARY, begin_suppress_tokens=None, **sizes, **ids)
    rows = [{"input_features": [[0.5] * 8] * 4, "labels": [7] * (length - 1) + [END]} for length in lengths]

    def collate(rows):
        labels = [torch.tensor(row["labels"]) for row in rows]
        batch = {
            "input_features": torch.tensor([row["input_features"] for row in rows]),
            "attention_mask": torch.ones(len(rows), 8, dtype=torch.int64),
            "labels": torch.nn.utils.rnn.pad_sequence(labels, batch_first=True, padding_value=pad_id),
        }
        exec(mask, {"batch": batch})
        return batch

    return trainer(hf.WhisperForConditionalGeneration(config), datasets.Dataset.from_list(rows), collate)


@pytest.mark.parametrize("pad_id", [PAD, END])
def test_padding_in_the_transcripts(pad_id):
    report = dx.check(whisper([3, 9, 5, 12], pad_id))
    assert codes(report) == ["padding-in-loss"]
    mended = whisper([3, 9, 5, 12], pad_id, shown_edit(report.findings[0]))
    assert dx.check(mended).findings == [] and learns(mended)
    assert (mended.data_collator(list(mended.train_dataset))["labels"] != -100).sum(1).tolist() == [3, 9, 5, 12]


def test_transcripts_whose_ends_are_masked():
    by_id = f'batch["labels"][batch["labels"] == {END}] = -100'
    report = dx.check(whisper([3, 9, 5, 12], END, by_id))
    assert codes(report) == ["eos-masked"]
    assert dx.check(whisper([3, 9, 5, 12], END, f"{by_id}\n{shown_edit(report.findings[0])}")).findings == []


def test_a_transcript_that_is_too_long_goes_with_its_sound():
    target = whisper([3, 17, 16, 5], PAD, f'batch["labels"][batch["labels"] == {PAD}] = -100')
    report = dx.check(target)
    assert codes(report) == ["sequence-too-long"]
    exec(shown_edit(report.findings[0]), names := {"dataset": target.train_dataset})
    target.train_dataset = names["dataset"]
    assert [len(row["labels"]) for row in target.train_dataset] == [3, 16, 5]
    assert dx.check(target).findings == [] and learns(target)


@pytest.mark.parametrize("side", ["right", "left"])
def test_the_edit_for_shifted_labels_leaves_a_prompt_masked(side):
    def trainer_of(labels):
        words = tokenizer()
        words.padding_side = side
        return trainer(gpt2(), tokenised(labels=labels), hf.DataCollatorForSeq2Seq(words))

    def labels_of(target):
        return target.data_collator(list(target.train_dataset))["labels"].tolist()

    shifted = trainer_of(lambda _, ids: [-100, *ids[2:], 9])
    exec(shown_edit(finding(dx.check(shifted), "labels-shifted")), {"trainer": shifted})
    right = trainer_of(lambda _, ids: [-100, -100, *ids[2:]])
    assert [row[1:] for row in labels_of(shifted)] == [row[1:] for row in labels_of(right)]  # none predicts the first


def test_the_edit_reaches_the_failing_row_in_one_of_several_evaluation_sets():
    def collate(rows):
        if any(row["input_ids"] == [5] for row in rows):
            raise ArithmeticError("too short")
        return causal()(rows)

    sets = {"news": tokenised(), "chat": with_row(tokenised(), 3, input_ids=[5], attention_mask=[1])}
    target = trainer(gpt2(), tokenised(), collate, evaluate=sets)
    with pytest.raises(ArithmeticError, match="too short"):
        eval(shown_edit(finding(dx.check(target), "collator-error")), {"trainer": target})
