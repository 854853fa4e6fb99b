"""The trainers of trl, which prepare their own rows and compute their own losses."""

import datasets
import pytest
import transformers as hf

import dsexplore as dx
from tests.support import codes, finding, slow, stack
from tests.trainer.trainers import FOLDER, QUIET, VOCABULARY, bert, learns, shown_edit, texts, tokenizer

trl = pytest.importorskip("trl")
pytestmark = [slow, stack]

TEMPLATE = (
    "{% for turn in messages %}{{ 'w0' if turn.role == 'user' else 'w1' }} {{ turn.content }} <end> {% endfor %}"
    "{% if add_generation_prompt %}w1 {% endif %}"
)


def llama(**options):
    return bert(hf.LlamaForCausalLM, **{"max_position_embeddings": 64} | options)


def words():
    chatting = tokenizer()
    chatting.chat_template = TEMPLATE
    return chatting


def turns(role, seed):
    return [[{"role": role, "content": text}] for text in texts(8, seed=seed)]


def sft(columns, model=None, **arguments):
    args = trl.SFTConfig(FOLDER.name, per_device_train_batch_size=4, max_steps=2, bf16=False, **QUIET, **arguments)
    dataset = datasets.Dataset.from_dict(columns)
    return trl.SFTTrainer(model or llama(), args, train_dataset=dataset, processing_class=words())


def dpo(columns, make_model=llama, **arguments):
    args = trl.DPOConfig(FOLDER.name, per_device_train_batch_size=4, max_steps=2, bf16=False, **QUIET, **arguments)
    dataset = datasets.Dataset.from_dict(columns)
    return trl.DPOTrainer(make_model(), make_model(), args, train_dataset=dataset, processing_class=words())


def narrow_llama():
    return llama(vocab_size=VOCABULARY - 30)


ROWS = {
    "text": {"text": texts(8, " ")},
    "conversations": {"messages": [a + b for a, b in zip(turns("user", 0), turns("assistant", 1), strict=True)]},
    "prompts and completions": {"prompt": turns("user", 0), "completion": turns("assistant", 1)},
}
PREFERENCES = {
    "text": {"prompt": texts(8, " "), "chosen": texts(8, " ", seed=1), "rejected": texts(8, " ", seed=2)},
    "conversations": {"prompt": turns("user", 0), "chosen": turns("assistant", 1), "rejected": turns("assistant", 2)},
}


def is_sound(target):
    report = dx.check(target)
    assert report.findings == [] and report.stages["training set"]["Forward pass"].startswith("loss ")
    return learns(target)


@pytest.mark.parametrize("rows", ROWS)
def test_a_sound_sft_trainer(rows):
    assert is_sound(sft(ROWS[rows]))


@pytest.mark.parametrize("rows", PREFERENCES)
def test_a_sound_dpo_trainer(rows):
    assert is_sound(dpo(PREFERENCES[rows]))


@pytest.mark.parametrize(
    "make",
    [
        lambda: sft(ROWS["text"], narrow_llama()),
        lambda: sft(ROWS["conversations"], narrow_llama()),
        lambda: dpo(PREFERENCES["text"], narrow_llama),
    ],
    ids=["sft text", "sft conversations", "dpo"],
)
def test_the_tokenizer_of_another_model(make):
    report = dx.check(target := make())
    assert codes(report) == ["token-out-of-range"] and "The embedding has 34 tokens" in str(report)
    with pytest.raises(IndexError):
        target.train()


def test_labels_that_are_all_masked():
    columns = {"input_ids": [[4, 5, 6, 7]] * 8, "labels": [[-100] * 4] * 8}
    assert finding(dx.check(sft(columns, max_length=None)), "all-labels-masked").severity == "error"


def test_a_cut_that_leaves_no_answer():
    """trl drops each such row, and says nothing when none is left."""
    assert codes(dx.check(sft(ROWS["prompts and completions"], max_length=3))) == ["no-batches", "truncated-rows"]


ASKED = [" ".join(["w5"] * (2 + at % 13)) for at in range(40)]
ANSWERED = [" ".join(["w6"] * (1 + at % 7)) for at in range(40)]
QUESTIONS = [[{"role": "user", "content": text}] for text in ASKED]
ANSWERS = [[{"role": "assistant", "content": text}] for text in ANSWERED]
LONG = {
    "text": {"text": [f"{a} {b} " for a, b in zip(ASKED, ANSWERED, strict=True)]},
    "conversations": {"messages": [a + b for a, b in zip(QUESTIONS, ANSWERS, strict=True)]},
    "chats in two parts": {"prompt": QUESTIONS, "completion": ANSWERS},
    "texts in two parts": {"prompt": ASKED, "completion": [f" {text} " for text in ANSWERED]},
}


@pytest.mark.parametrize("rows", LONG)
def test_cut_and_dropped_rows_are_counted_as_trl_makes_them(rows):
    lengths = [len(ids) for ids in sft(LONG[rows], max_length=None).train_dataset["input_ids"]]
    long = tuple(at for at, length in enumerate(lengths) if length > 14)
    target = sft(LONG[rows], max_length=14, shuffle_dataset=True)
    dropped = 40 - len(target.train_dataset)
    cut = finding(dx.check(target), "truncated-rows")
    assert 14 in lengths and cut.rows == long and f"cuts {len(long)} of 40 rows" in cut.message
    assert bool(dropped) == ("parts" in rows) == (f"trl drops {dropped} of those" in cut.message)
    advised = eval(shown_edit(cut).replace("...,", ""), {"SFTConfig": dict})
    assert advised == {"max_length": max(lengths)} and dx.check(sft(LONG[rows], **advised)).findings == []
    if "parts" in rows:
        (of_data,) = dx.check(LONG[rows], tokenizer=words(), max_length=14).token_lengths
        assert (of_data.truncated_rows, of_data.unanswered_rows, of_data.tokens) == (len(long), dropped, sum(lengths))


def test_cut_preferences():
    columns = {"prompt": QUESTIONS, "chosen": ANSWERS, "rejected": ANSWERS[::-1]}
    whole = dpo(columns, max_length=None).train_dataset
    long = [len(row["prompt_ids"] + max(row["chosen_ids"], row["rejected_ids"], key=len)) > 16 for row in whole]
    cut = finding(dx.check(target := dpo(columns, max_length=16)), "truncated-rows")
    assert f"cuts {sum(long)} of 40" in cut.message and f"drops {40 - len(target.train_dataset)} of" in cut.message


def test_rows_that_came_as_ids_or_were_packed():
    assert dx.check(sft({"input_ids": [[4, 5, 6, 7]] * 8}, max_length=4)).findings == []
    ragged = {"input_ids": [[4] * (2 + at) for at in range(8)]}
    assert "about 3 of 8" in finding(dx.check(sft(ragged, max_length=7)), "truncated-rows").message
    lengths = [len(ids) for ids in sft(LONG["text"], max_length=None).train_dataset["input_ids"]]
    packed = finding(dx.check(sft(LONG["text"], max_length=14, packing=True)), "truncated-rows")
    assert f"about {sum(length > 14 for length in lengths)} of 40" in packed.message


def test_a_warm_up_that_outlasts_dpo():
    report = dx.check(dpo(PREFERENCES["text"], warmup_steps=500))
    assert codes(report) == report.fixable == ["warmup-exceeds-steps"]


def test_the_metrics_that_trl_gathers_stay():
    target = sft(ROWS["text"])
    before = repr(target._metrics), target._total_train_tokens
    assert dx.check(target).ok and (repr(target._metrics), target._total_train_tokens) == before


def test_labels_that_are_shifted_already():
    columns = {"input_ids": [[2, 3, 4, 5, 6]] * 8, "labels": [[3, 4, 5, 6, 0]] * 8}
    report = dx.check(target := sft(columns))
    assert codes(report) == ["labels-shifted"]
    exec(shown_edit(report.findings[0]), {"trainer": target})
    assert is_sound(target)
