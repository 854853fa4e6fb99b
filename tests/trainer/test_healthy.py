"""Correct set-ups, as people write them, raise nothing. And no check leaves a trace."""

import copy
import itertools
import pickle
import random

import datasets
import numpy as np
import peft
import pytest
import torch
import transformers as hf
from torch.nn.functional import cross_entropy

import dsexplore as dx
from tests.support import codes, slow, stack
from tests.trainer.trainers import (
    END,
    FORMS,
    FULL,
    PAD,
    RAW,
    Listed,
    Streamed,
    bart,
    bert,
    case,
    causal,
    copied,
    gpt2,
    learns,
    padding,
    parity,
    seq2seq,
    sized,
    statements,
    t5,
    texts,
    tokenised,
    tokenizer,
    trainer,
    with_row,
)

pytestmark = slow
ENDED = {"end": " <end>"}


def by_mask(rows):
    batch = padding("<end>")(rows)
    batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    return batch


def first_pad_as_end(rows):
    batch = padding("<end>")(rows)
    batch["labels"] = batch["input_ids"].masked_fill((batch["input_ids"] == END).cumsum(1) > 1, -100)
    return batch


def mask_from_ids(rows):
    batch = seq2seq(pad="<end>")(rows)
    return {**batch, "attention_mask": batch["input_ids"].ne(END)}


def looks_labels_up(rows):
    batch = tokenizer()([row["text"] for row in rows], padding=True, return_tensors="pt")
    return {**batch, "labels": torch.tensor([{"good": 0, "bad": 1}[row["label"]] for row in rows])}


def asks_in_vain(rows):
    assert all(row.get("text") != "never" for row in rows)
    return padding()(rows)


def chat(row, ids):
    """A masked question that ends in an end token, and an answer that counts."""
    return [-100] * 3 + ids[3:]


class SkipsPad(hf.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        labels = inputs.pop("labels")
        outputs = model(**inputs)
        loss = cross_entropy(outputs.logits[:, :-1].transpose(1, 2), labels[:, 1:], ignore_index=PAD)
        return (loss, outputs) if return_outputs else loss


class SkipsMinusOne(hf.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, **kwargs):
        labels = inputs.pop("labels")
        outputs = model(**inputs)
        loss = cross_entropy(outputs.logits, labels, ignore_index=-1)
        self.log({"own": loss.item()})
        return (loss, outputs) if return_outputs else loss


class NeedsNoLabels(hf.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, **kwargs):
        logits = model(**inputs).logits
        (slope,) = torch.autograd.grad(logits.sum(), model.classifier.weight, create_graph=True)
        return logits.square().mean() + slope.square().mean()


class OwnLoader(hf.Trainer):
    def get_train_dataloader(self):
        return torch.utils.data.DataLoader(self.train_dataset, batch_size=2, collate_fn=looks_labels_up)


class OwnSampler(hf.Trainer):
    def get_train_dataloader(self):
        return super().get_train_dataloader()


class OwnStep(hf.Trainer):
    def training_step(self, model, inputs, num_items_in_batch=None):
        (loss := model(**inputs).logits.mean()).backward()
        return loss.detach()


class Regressor(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.BatchNorm1d(3), torch.nn.Dropout(), torch.nn.Linear(3, 1))
        self.calls = 0

    def forward(self, features, labels):
        self.calls += 1
        self.layers[2].bias.data.add_(0.01)
        return ((self.layers(features)[:, 0] - labels).square().mean(),)


def numbers():
    return [{"features": torch.rand(3), "labels": 0.5} for _ in range(8)]


def moods():
    return datasets.Dataset.from_dict({"text": texts(), "label": ["good", "bad"] * 8})


def pictures():
    def transform(rows):
        return {"pixel_values": [torch.full((3, 8, 8), shade) for shade in rows["shade"]], "labels": rows["label"]}

    return datasets.Dataset.from_dict({"shade": [0.1, 0.9] * 4, "label": [0, 1] * 4}).with_transform(transform)


def packed():
    blocks = torch.tensor([token for ids in tokenised(40, **ENDED)["input_ids"] for token in ids][:256]).view(-1, 16)
    return Listed({"input_ids": block, "labels": block} for block in blocks)


def both(model, dataset, collator=None, **options):
    return trainer(model, dataset, collator, evaluate=dataset, **options)


HEALTHY = {
    "causal": lambda: both(gpt2(), tokenised(**ENDED), causal()),
    "causal, pad is end, no end in the text": lambda: both(gpt2(), tokenised(), causal("<end>")),
    "causal, masked by attention": lambda: both(gpt2(), tokenised(**ENDED), by_mask),
    "causal, the first pad is the end": lambda: both(gpt2(), tokenised(), first_pad_as_end),
    "causal, attention from ids": lambda: both(gpt2(), tokenised(labels=copied, **ENDED), mask_from_ids),
    "causal, packed": lambda: both(gpt2(), packed()),
    "causal, flattened beyond the length": lambda: both(
        bert(hf.LlamaForCausalLM, max_position_embeddings=12), tokenised(), hf.DataCollatorWithFlattening()
    ),
    "causal, begins with the end token": lambda: both(
        gpt2(), tokenised().map(lambda row: {"input_ids": [END, *row["input_ids"][1:]]}), causal("<end>")
    ),
    "causal, chat": lambda: both(
        gpt2(),
        tokenised(labels=chat).map(lambda row: {"input_ids": [5, 6, END, *row["input_ids"][3:]]}),
        seq2seq(pad="<end>"),
    ),
    "causal, exactly as long as the model": lambda: both(gpt2(n_positions=10), tokenised(), causal()),
    "causal, a row a batch": lambda: trainer(gpt2(), tokenised(4, labels=copied), per_device_train_batch_size=1),
    "causal, smoothed": lambda: both(gpt2(), tokenised(), causal(), label_smoothing_factor=0.1),
    "causal, a loss that skips padding": lambda: both(gpt2(), tokenised(labels=copied, **FULL), kind=SkipsPad),
    "causal, prompt tuning": lambda: both(
        peft.get_peft_model(gpt2(), peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)),
        tokenised(),
        causal(),
    ),
    "masked": lambda: both(bert(hf.BertForMaskedLM), tokenised(), hf.DataCollatorForLanguageModeling(tokenizer())),
    "t5": lambda: both(model := t5(), tokenised(labels=copied, **ENDED), seq2seq(model), kind=hf.Seq2SeqTrainer),
    "bart": lambda: both(bart(), tokenised(labels=copied, **ENDED), seq2seq(pad="<end>")),
    "classes, with a spare column": lambda: both(
        bert(), tokenised(labels=parity).rename_column("labels", "label").add_column("text", texts()), asks_in_vain
    ),
    "classes, with LoRA": lambda: both(
        peft.get_peft_model(bert(), peft.LoraConfig(task_type="SEQ_CLS", r=2)), tokenised(labels=parity), padding()
    ),
    "classes, the pad token from the tokenizer": lambda: trainer(
        gpt2(hf.GPT2ForSequenceClassification), tokenised(labels=parity), extras={"processing_class": tokenizer()}
    ),
    "classes, as text": lambda: both(bert(), moods(), looks_labels_up, **RAW),
    "classes, -1 for none": lambda: both(
        bert(), with_row(tokenised(labels=parity), 3, labels=-1), padding(), kind=SkipsMinusOne
    ),
    "several classes a row": lambda: both(bert(), tokenised(labels=lambda *_: [0.0, 1.0]), padding()),
    "regression": lambda: both(bert(num_labels=1), tokenised(labels=lambda row, ids: row - 4.5), padding()),
    "tags": lambda: both(
        bert(hf.BertForTokenClassification),
        tokenised(labels=lambda row, ids: [-100] + [token % 2 for token in ids[1:]]),
        hf.DataCollatorForTokenClassification(tokenizer()),
    ),
    "answers": lambda: both(
        bert(hf.BertForQuestionAnswering),
        tokenised().map(lambda row: {"start_positions": 1, "end_positions": 2}),
        padding(),
    ),
    "pictures": lambda: both(
        hf.ViTForImageClassification(sized(hf.ViTConfig, image_size=8, patch_size=4)), pictures(), **RAW
    ),
    "a plain module": lambda: both(Regressor(), numbers()),
    "a loss with no labels": lambda: trainer(bert(), tokenised(), padding(), kind=NeedsNoLabels),
    "an own loader": lambda: trainer(bert(), moods(), kind=OwnLoader),
    "the usual loader, by way of a subclass": lambda: trainer(
        bert(), tokenised(labels=parity).add_column("text", texts()), padding(), kind=OwnSampler
    ),
    "an own step": lambda: trainer(bert(), tokenised(), padding(), kind=OwnStep),
    "bf16": lambda: trainer(gpt2(), tokenised(4), causal(), bf16=True),
    **{
        f"classes, {name}": lambda form=form: both(bert(), form(tokenised(labels=parity)), padding(), max_steps=2)
        for name, form in FORMS.items()
    },
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_correct_set_up(name):
    if "from the tokenizer" in name and hf.__version__ < "5":
        pytest.skip("this Trainer does not hand the tokenizer's pad token to the model")
    report = dx.check_trainer(target := HEALTHY[name]())
    assert report.findings == []
    forward = {stages.get("Forward pass", "")[:4] for stages in report.stages.values()}
    assert forward == ({""} if name == "an own step" else {"loss"})
    assert learns(target)
    assert dx.check_trainer(target).findings == []


def dice():
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()))


@pytest.mark.parametrize("is_training", [True, False])
def test_the_model_and_the_arguments_stay(is_training):
    for target in (both(Regressor(), numbers()), both(bert(), tokenised(labels=parity), padding()), case()):
        model = target.model.train(is_training)
        list(model.modules())[-1].train(not is_training)
        next(model.parameters()).grad = torch.ones_like(next(model.parameters()))

        def state(target=target, model=model):
            tensors = {name: value.tolist() for name, value in model.state_dict().items()}
            gradients = [weight.grad is None or weight.grad.tolist() for weight in model.parameters()]
            own = getattr(model, "calls", None), str(getattr(model, "config", None)), target.args.to_dict()
            held = {name: id(value) for name, value in vars(target).items()}
            return tensors, gradients, [part.training for part in model.modules()], own, held, dice()

        before = state()
        assert dx.check(target).stages["training set"]["Forward pass"]
        assert state() == before


def test_a_subclass_logs_nothing():
    target = trainer(bert(), tokenised(labels=parity), padding(), kind=SkipsMinusOne)
    assert dx.check(target).ok and target.state.log_history == []


def test_the_tokenizer_stays():
    words = tokenizer(pad=None)
    before = words.backend_tokenizer.to_str()
    assert "no-loss" in codes(dx.check(case(words=words)))
    assert words.pad_token is None and words.backend_tokenizer.to_str() == before

    def collate(rows):
        words.add_special_tokens({"pad_token": "[PAD]"})
        return words.pad(rows, return_tensors="pt")

    assert codes(dx.check(trainer(bert(), tokenised(labels=parity), collate))) == ["token-out-of-range"]
    assert words.pad_token is None and words.backend_tokenizer.to_str() == before


CALLS = 0


def restless():
    """A Trainer whose every part draws random numbers, counts, or changes what it is given."""
    counter, seen, generator = itertools.count(), [], np.random.default_rng(0)
    masking = hf.DataCollatorForLanguageModeling(tokenizer(), mlm_probability=0.5, seed=1)

    class Shuffled(Streamed):
        epochs = 0

        def __iter__(self):
            Shuffled.epochs += 1
            self.dice.shuffle(self.rows)
            np.random.shuffle(self.offsets)
            for row in self.rows:
                row["input_ids"][0] = 4 + (row["input_ids"][0] + int(self.offsets[0]) + Shuffled.epochs) % 50
                yield row

    def collate(rows):
        global CALLS
        CALLS += 1
        seen.append(len(rows))
        draws = [CALLS, len(seen), next(counter), generator.integers(9), random.randrange(9), np.random.randint(9)]
        for row in rows:
            row.pop("attention_mask", None)
            row["input_ids"][1] = 4 + int(sum(draws) + torch.randint(9, ())) % 50
        return masking(rows)

    global CALLS
    CALLS, dataset = 0, Shuffled(tokenised())
    dataset.dice, dataset.offsets = random.Random(0), np.arange(9)
    hf.set_seed(0)
    return trainer(bert(hf.BertForMaskedLM), dataset, collate, max_steps=6)


@stack
def test_training_is_the_same_with_and_without_a_check():
    (plain := restless()).train()
    checked = restless()
    assert dx.check(checked).findings == []
    checked.train()
    assert all(map(torch.equal, plain.model.parameters(), checked.model.parameters()))


def test_rows_in_memory_stay():
    class Grows(Listed):
        def __getitem__(self, index):
            self.rows[index]["input_ids"].append(END)
            return self.rows[index]

    dataset = Grows({"input_ids": [5, 6]} for _ in range(3000))
    before = copy.deepcopy(dataset.rows)
    assert dx.check(trainer(gpt2(), dataset, causal())).ok
    assert dataset.rows == before


def test_the_sets_of_datasets_stay():
    table, stream = statements().with_format("torch"), statements().to_iterable_dataset(2)
    next(itertools.islice(stream, 4, None))
    before = table.format, table.column_names, table._fingerprint, stream.state_dict()
    assert not dx.check(case(table, evaluate=stream)).ok
    assert (table.format, table.column_names, table._fingerprint, stream.state_dict()) == before


def test_a_running_generator_is_not_used_up():
    dataset = Streamed([])
    dataset.rows = (row for row in tokenised())
    report = dx.check(trainer(gpt2(), dataset, causal(), max_steps=2))
    assert codes(report) == ["one-shot-data"] and "Not checked: the training set" in report.coverage
    assert len(list(dataset)) == 16
    dataset.rows = iter(list(tokenised()))  # which can be copied
    assert dx.check(trainer(gpt2(), dataset, causal(), max_steps=2)).findings == []
    assert len(list(dataset)) == 16
