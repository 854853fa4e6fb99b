"""Each finding, and that a real Trainer really suffers its fault. The healthy twins are in test_healthy.py."""

import inspect

import datasets
import pytest
import torch
import transformers as hf

import dsexplore as dx
from tests.support import codes, finding, slow
from tests.trainer.trainers import (
    END,
    FULL,
    MOODS,
    PAD,
    RAW,
    VOCABULARY,
    Listed,
    Net,
    apply_fixes,
    bert,
    causal,
    classes,
    copied,
    first_batch,
    gpt2,
    learns,
    long_row,
    padding,
    parity,
    seq2seq,
    shown_edit,
    t5,
    texts,
    tokenised,
    tokenizer,
    trainer,
    with_row,
)

pytestmark = slow


def masks_prompts_and_ends(rows):
    batch = causal("<end>")(rows)
    batch["labels"][:, :2] = -100
    return batch


@pytest.mark.parametrize(
    ("code", "dataset", "collator"),
    [
        ("no-loss", tokenised(end=" <end>"), padding("<end>")),
        ("eos-masked", tokenised(end=" <end>"), causal("<end>")),
        ("eos-masked", tokenised(end=" <end>"), masks_prompts_and_ends),
        ("padding-in-loss", tokenised(labels=copied, **FULL), padding()),
        ("padding-in-loss", tokenised(labels=copied, **FULL).remove_columns("attention_mask"), None),
    ],
)
def test_the_shown_edit_and_apply_fixes_give_one_batch(code, dataset, collator):
    target, rows = trainer(gpt2(pad_token_id=PAD), dataset, collator), list(dataset)
    report, before = dx.check(target), target.data_collator
    assert codes(report) == [code]
    script = {"trainer": target, "batch": before(rows)}
    exec(shown_edit(report.findings[0]), script)
    by_hand = script["batch"] if target.data_collator is before else target.data_collator(rows)
    target.data_collator = before
    apply_fixes(report, target)
    assert torch.equal(target.data_collator(rows)["labels"], by_hand["labels"])


def test_faults_hide_behind_one_another():
    rows = with_row(with_row(MOODS, 3, **long_row(40)), 9, input_ids=[VOCABULARY + 1], attention_mask=[1])
    report = dx.check(trainer(bert(), rows.rename_column("labels", "label"), warmup_steps=9))
    faults = {"text-labels", "unequal-lengths", "token-out-of-range", "sequence-too-long", "warmup-exceeds-steps"}
    assert set(codes(report)) - {"mostly-padding"} == faults
    assert (finding(report, "sequence-too-long").row, finding(report, "token-out-of-range").row) == (3, 9)
    assert "loss 0." in report.stages["training set"]["Forward pass"]


@pytest.mark.parametrize("shuffled", [False, True])
def test_one_odd_row_among_thousands_is_found(shuffled):
    columns = {"input_ids": [[5, 6]] * 5000, "labels": [0, 1] * 2500}
    columns["input_ids"][1234], columns["input_ids"][2345], columns["labels"][3456] = [5] * 33, [5, 99], 2
    dataset = datasets.Dataset.from_dict(columns)
    dataset = dataset.shuffle(seed=0) if shuffled else dataset
    report = dx.check(trainer(bert(), dataset, padding()), rows=8)
    assert len(dataset[finding(report, "sequence-too-long").row]["input_ids"]) == 33
    assert dataset[finding(report, "token-out-of-range").row]["input_ids"] == [5, 99]
    assert dataset[finding(report, "label-out-of-range").row]["labels"] == 2
    assert report.padding_share == 0


def test_a_fault_of_the_evaluation_set_alone():
    sets = {"good": tokenised(labels=parity), "test": classes(labels=-1)}
    target = trainer(bert(), tokenised(labels=parity), padding(), evaluate=sets)
    (found,) = dx.check(target).findings
    assert "row 5 of the evaluation set 'test' has -1" in found.message
    with pytest.raises(IndexError):
        target.evaluate()


@pytest.mark.parametrize(("metric", "severity"), [(None, "warning"), ("loss", "error")])
def test_an_evaluation_set_with_no_labels(metric, severity):
    target = trainer(bert(), tokenised(labels=parity), padding(), evaluate=tokenised(), metric_for_best_model=metric)
    assert [(each.code, each.severity) for each in dx.check(target).findings] == [("no-loss", severity)]
    assert "eval_loss" not in target.evaluate()


def test_a_rotary_model_runs_beyond_its_length():
    target = trainer(bert(hf.LlamaForCausalLM), with_row(tokenised(), 5, **long_row(33)), causal())
    assert finding(dx.check(target), "sequence-too-long").severity == "warning"
    assert learns(target)


def test_rows_whose_labels_are_all_masked():
    some = with_row(tokenised(labels=copied), 0, labels=[9, -100, -100, -100])  # nothing predicts the first
    (found,) = dx.check(trainer(gpt2(), some, seq2seq())).findings
    assert (found.code, found.severity, found.row) == ("all-labels-masked", "warning", 0)
    assert gpt2()(**seq2seq()([some[0]])).loss.isnan()
    exec(shown_edit(found), script := {"dataset": some})
    assert list(script["dataset"]) == list(some)[1:]
    target = trainer(gpt2(), tokenised(labels=lambda row, ids: [-100] * len(ids)), seq2seq())
    assert [(each.code, each.severity) for each in dx.check(target).findings] == [("all-labels-masked", "error")]
    assert not learns(target)


@pytest.mark.parametrize("pad", ["<pad>", "<end>"])
@pytest.mark.parametrize("model", [gpt2, t5])
def test_padding_in_the_loss(model, pad):
    target = trainer(model(), tokenised(end=" <end>", labels=copied, pad=pad, **FULL), padding(pad))
    batch = first_batch(target)
    assert (batch["labels"][batch["attention_mask"] == 0] != -100).all()
    report = dx.check(target)
    assert codes(report) == report.fixable == ["padding-in-loss"]
    assert "padding-in-loss" in {span.mark for line in report.batch for span in line.spans}
    apply_fixes(report, target)
    batch = first_batch(target)
    assert torch.equal(batch["labels"] == -100, batch["attention_mask"] == 0)
    assert dx.check(target).findings == [] and learns(target)


def test_padding_in_a_loss_of_the_users_own():
    def loss(outputs, labels, num_items_in_batch):
        return torch.nn.functional.cross_entropy(outputs.logits[:, :-1].transpose(1, 2), labels[:, 1:])

    report = dx.check(trainer(gpt2(), tokenised(labels=copied, **FULL), extras={"compute_loss_func": loss}))
    assert codes(report) == ["padding-in-loss"] and report.fixable == []


@pytest.mark.parametrize("side", ["right", "left"])
def test_end_tokens_masked_as_padding(side):
    collator = causal("<end>")
    collator.tokenizer.padding_side = side
    target = trainer(gpt2(), tokenised(end=" <end>"), collator)
    assert not (first_batch(target)["labels"] == END).any()
    report = dx.check(target)
    assert codes(report) == ["eos-masked"] and "16 of the 16 rows" in report.findings[0].message
    apply_fixes(report, target)
    batch = first_batch(target)
    assert torch.equal(batch["labels"] == -100, batch["attention_mask"] == 0)
    assert dx.check(target).findings == []


def test_a_decoders_end_tokens_masked_as_padding():
    def collate(rows):
        batch = seq2seq(pad="<end>")(rows)
        batch["labels"][batch["labels"] == END] = -100
        return batch

    assert codes(dx.check(trainer(t5(), tokenised(end=" <end>", labels=copied), collate))) == ["eos-masked"]


def test_the_share_of_padding():
    dataset = tokenised(padding="max_length", max_length=32)
    report = dx.check(trainer(gpt2(), dataset, causal()))
    assert report.padding_share == pytest.approx((torch.tensor(list(dataset["input_ids"])) == PAD).float().mean())
    assert report.ok and codes(report) == ["mostly-padding"] and "longest" in report.findings[0].fix


def test_a_stream_with_no_max_steps():
    target = trainer(gpt2(), tokenised(), causal())
    target.train_dataset = tokenised().to_iterable_dataset()
    assert codes(dx.check(target)) == ["no-max-steps"]
    with pytest.raises(ValueError, match="max_steps"):
        target.train()


@pytest.mark.parametrize(
    "arguments",
    [
        {"warmup_steps": 500},
        {"warmup_steps": 4},
        {"warmup_steps": 3},
        {"warmup_steps": 3, "gradient_accumulation_steps": 2},
        {"warmup_steps" if hf.__version__ >= "5" else "warmup_ratio": 0.1, "max_steps": 1},
        {"warmup_steps": 500, "lr_scheduler_type": "constant"},
        {"warmup_steps": 500, "lr_scheduler_type": "constant_with_warmup"},
    ],
    ids=str,
)
def test_the_warmup_against_the_real_learning_rate(arguments):
    target = trainer(gpt2(), tokenised(), causal(), logging_strategy="steps", logging_steps=1, **arguments)
    report = dx.check(target)
    target.train()
    peak = max(entry.get("learning_rate", 0) for entry in target.state.log_history)
    assert codes(report) == (["warmup-exceeds-steps"] if peak < target.args.learning_rate else [])
    assert report.ok == (peak > 0)
    assert not (report.findings and peak) or f"only {peak:.2g}," in report.findings[0].message


def test_a_loss_that_is_not_finite():
    target = trainer(
        bert(num_labels=1), with_row(tokenised(8, labels=lambda *_: 0.5), 5, labels=float("nan")), padding()
    )
    (found,) = dx.check(target).findings
    assert (found.code, found.row) == ("loss-not-finite", 5) and "'labels'" in found.message
    target.train()
    assert target.model.classifier.weight.isnan().any()


def names_the_line(found, function, text):
    lines, first = inspect.getsourcelines(function)
    number = first + next(at for at, line in enumerate(lines) if text in line)
    return f"test_faults.py, line {number}, in {function.__name__}: `" in found.message


def test_an_exception_names_its_stage_row_and_line():
    class Rows(Listed):
        def __getitem__(self, index):
            return {**self.rows[index], "labels": 0 * (1 // (index - 2))}

    def collate(rows):
        assert all(row["input_ids"] != [8] for row in rows), "too short"
        return {name: value for name, value in padding()(rows).items() if name != "attention_mask"}

    class Picky(Net):
        def forward(self, input_ids, labels=None):
            if (input_ids == 2).any():
                raise ValueError("a mask token")
            return super().forward(input_ids, labels)

    rows = with_row(with_row(tokenised(8), 4, input_ids=[8]), 6, input_ids=[2, 9])
    report = dx.check(trainer(Picky(), Rows(rows), collate))
    for code, row, function, text in [
        ("dataset-error", 2, Rows.__getitem__, "1 //"),
        ("collator-error", 4, collate, "assert"),
        ("model-error", 6, Picky.forward, "raise"),
    ]:
        assert finding(report, code).row == row and names_the_line(finding(report, code), function, text)


def test_a_stream_that_breaks():
    def rows():
        yield from tokenised(6)
        raise OSError("cut short")

    report = dx.check(trainer(gpt2(), datasets.IterableDataset.from_generator(rows), padding(), max_steps=9))
    assert codes(report) == ["dataset-error", "no-loss"] and report.findings[0].row == 6


def test_interleaving_fills_a_missing_column_with_none():
    words = tokenizer()
    parts = [datasets.Dataset.from_dict({name: texts(300)}) for name in ("text", "content")]
    target = trainer(
        gpt2(),
        datasets.interleave_datasets(parts),
        lambda rows: causal()([words(row["text"] + "") for row in rows]),
        **RAW,
    )
    (found,) = dx.check(target).findings
    assert found.code == "collator-error" and found.row % 2 and "None in 'text'" in found.message


def test_too_few_rows_for_one_whole_batch():
    target = trainer(gpt2(), tokenised(3), causal(), dataloader_drop_last=True)
    assert len(target.get_train_dataloader()) == 0
    assert "dataloader_drop_last" in finding(dx.check(target), "no-batches").message


def test_labels_that_are_shifted_already():
    def checked(labels):
        dataset = tokenised().map(lambda row: {"labels": labels(row["input_ids"])})
        target = trainer(model, dataset, hf.DataCollatorForSeq2Seq(tokenizer()))
        return codes(dx.check(target)), first_batch(target)

    model = gpt2().eval()
    (healthy, _), (shifted, batch) = checked(list), checked(lambda ids: [*ids[1:], -100])
    assert (healthy, shifted) == ([], ["labels-shifted"])
    output = model(**batch)
    two_ahead = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)[:, 2:]
    assert output.loss.item() == pytest.approx(
        torch.nn.functional.cross_entropy(output.logits[:, :-2].mT, two_ahead).item()
    )


def test_the_loss_that_is_shown_is_that_of_the_first_step():
    config = hf.LlamaConfig(
        vocab_size=len(tokenizer()), hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2
    )
    target = trainer(hf.LlamaForCausalLM(config), tokenised(4), causal(), max_steps=1)
    shown = float(dx.check(target).stages["training set"]["Forward pass"].split()[1])
    assert shown == pytest.approx(target.train().training_loss, abs=0.02)
