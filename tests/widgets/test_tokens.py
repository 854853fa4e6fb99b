"""The view of token ids."""

import numpy as np
import pytest
import tokenizers
import torch
import transformers

import dsexplore as dx
from dsexplore.widgets import tokens
from dsexplore.widgets.tokens import tokens_of

TEXT = "the café opens at nine"


def make_tokenizer(pad="<pad>"):
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    backend.decoder = tokenizers.decoders.Metaspace()
    trainer = tokenizers.trainers.BpeTrainer(special_tokens=["<pad>", "</s>"], show_progress=False)
    backend.train_from_iterator([TEXT], trainer)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token=pad, eos_token="</s>")


@pytest.fixture(scope="module")
def tokenizer():
    return make_tokenizer()


def runs(name, row, tokenizer=None):
    view = tokens_of(name, row, tokenizer).brief()
    return [(run["mark"], run.get("text", run.get("numbers"))) for run in view["runs"]]


def test_prompt_answer_and_padding(tokenizer):
    row = dict(tokenizer(TEXT, padding="max_length", max_length=45))
    row["labels"] = torch.tensor([-100] * 2 + row["input_ids"][2:5] + [-100] * 40)
    expected = [("ignored", "the café"), ("", " opens at nine"), ("padding", "<pad> ×40")]
    assert runs("input_ids", row, tokenizer) == runs("input_ids", row, tokenizer.backend_tokenizer) == expected
    assert runs("labels", row, tokenizer) == [("ignored", "-100 -100"), ("", "opens at nine"), ("ignored", "-100×40")]
    assert tokens_of("input_ids", row, tokenizer).stretch()["runs"][-1]["short"] == "<pad> ×40"
    assert runs("attention_mask", row, tokenizer) == [("", "1×5"), ("padding", "0×40")]
    assert [text for _, text in tokens_of("input_ids", row).brief()["facts"]] == [
        "45 numbers",
        "40 padding",
        "2 ignored",
    ]


def test_padding_that_the_loss_counts_stands_out():
    row = {"input_ids": [7, 8, 0, 0], "attention_mask": [1, 1, 0, 0], "labels": [7, 8, 0, 0]}
    assert runs("labels", row) == [("", "7 8"), ("padding", "0 0")]


def test_padding_with_no_named_mask(tokenizer):
    assert runs("batch[0]", {"batch[0]": [0, 0, 7], "batch[1]": [0, 0, 0], "batch[2]": [0, 0, 1]})[0][0] == "padding"
    assert runs("ids", {"ids": [7, 0, 8, 0, 0]}, tokenizer)[1:] == [("padding", "<pad><pad>")]
    assert runs("ids", {"ids": [7, 0, 8, 0, 0]}) == [("", "7 0 8 0 0")]
    assert runs("ids", {"ids": [7, 1, 1]}, make_tokenizer(pad="</s>"))[1:] == [("padding", "</s>")]


def test_what_is_no_text_stays_numbers(tokenizer):
    row = {"input_ids": [20, 21, 22], "labels": [3, 0, 2], "position_ids": [0, 1, 2], "ages": [5, 6, 7]}
    assert [runs(name, row, tokenizer)[0][1] for name in list(row)[1:]] == ["3 0 2", "0 1 2", "5 6 7"]
    assert runs("wave", {"wave": [-99, -100, 3]}) == [("", "-99 -100 3")]
    assert runs("ids", {"ids": [7, 5000, -1]}, tokenizer)[1] == ("unknown", "5000 -1")
    assert [tokens_of("a", {"a": each}) for each in ([], [0.5], "ab", 3, np.ones((2, 2), int), None)] == [None] * 6


def test_a_long_value_is_brief_and_can_be_read_to_its_end():
    ids = np.arange(20_000)
    for labels in (ids, np.where(ids % 2, ids, -100)):
        found = tokens_of("input_ids", {"input_ids": ids, "labels": labels})
        assert len(str(found.brief())) < 1000 and found.brief()["text"].endswith("19999")
        read, first = [], 0
        while first is not None:
            view = found.stretch(first)
            read += view["text"].split()
            first = view["next"]
        assert read == list(map(str, ids))


def test_a_name_is_no_tokenizer():
    with pytest.raises(dx.OptionError, match="from_pretrained"):
        dx.explore([{"ids": [1]}], tokenizer="gpt2")
    assert tokens.checked(None) is None
