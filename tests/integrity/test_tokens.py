"""Lengths in tokens, held against what the tokenizer itself gives."""

import re

import pyarrow as pa
import pytest
import tokenizers
import transformers

import dsexplore as dx
from dsexplore.cli import main
from tests.data.test_text import lines, save
from tests.support import codes, finding, slow, stack

pytestmark = [slow, stack]

TEMPLATE = (
    "<s> {% for turn in messages %}{% if turn.content == 'refused' %}{{ raise_exception('Not that word') }}{% endif %}"
    "{{ turn.role }} {{ turn.content }} </s> {% endfor %}{% if add_generation_prompt %}assistant {% endif %}"
)
LIMIT = 20
QUESTIONS = [f"q{at}" + " a" * (at % 23) for at in range(50)]
ANSWERS = ["b" + " b" * (at % 5) for at in range(50)]
CHATS = [
    [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    for question, answer in zip(QUESTIONS, ANSWERS, strict=True)
]
SHAREGPT = [[{"from": "human", "value": a["content"]}, {"from": "gpt", "value": b["content"]}] for a, b in CHATS]


def make_tokenizer(**options):
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "<s>": 1, "</s>": 2}, unk_token="?"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    backend.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>", **options)


@pytest.fixture(scope="module")
def tokenizer():
    return make_tokenizer(chat_template=TEMPLATE)


def length(tokenizer, turns, **options):
    return len(tokenizer.apply_chat_template(turns, return_dict=True, **options)["input_ids"])


@pytest.mark.parametrize(
    "columns",
    [
        {"messages": CHATS},
        {"conversations": SHAREGPT},
        {"prompt": [chat[:1] for chat in CHATS], "completion": [chat[1:] for chat in CHATS]},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_chats_go_through_the_template(tokenizer, columns):
    lengths = [length(tokenizer, chat) for chat in CHATS]
    asked = [length(tokenizer, chat[:1], add_generation_prompt=True) for chat in CHATS]
    report = dx.check(pa.table(columns), deep=True, tokenizer=tokenizer, max_length=LIMIT)
    cut, unanswered = report.findings
    assert report.ok and codes(report) == ["truncated-rows"] * 2
    assert cut.rows == tuple(at for at, own in enumerate(lengths) if own > LIMIT)
    assert unanswered.rows == tuple(at for at, own in enumerate(asked) if own >= LIMIT) != cut.rows
    (own,) = report.token_lengths
    assert (own.tokens, own.longest, sum(own.counts)) == (sum(lengths), max(lengths), 50)
    advised = int(re.search(r"max_length=(\d+)", cut.fix)[1])
    assert dx.check(pa.table(columns), tokenizer=tokenizer, max_length=advised).findings == []


def test_plain_text_against_the_limit_of_the_model(tmp_path, capsys):
    plain = make_tokenizer(model_max_length=LIMIT)
    path = save(tmp_path, "a.jsonl", lines([{"text": text} for text in QUESTIONS]))
    report = dx.check(path, tokenizer=plain)
    long = tuple(at for at, text in enumerate(QUESTIONS) if len(plain(text, verbose=False)["input_ids"]) > LIMIT)
    assert finding(report, "truncated-rows").rows == long and "Tokens a row: median" in str(report)
    assert 'class="dsx-plot"' in report._repr_html_()
    plain.save_pretrained(tmp_path / "tokenizer")
    assert main(["check", str(path), "--tokenizer", str(tmp_path / "tokenizer"), "--max-length", "22"]) == 0
    assert "--max-length 22 cuts 4 of 50 rows" in capsys.readouterr().out


def test_a_row_that_the_template_refuses(tokenizer):
    chats = [*CHATS[:5], [CHATS[5][0], {"role": "assistant", "content": "refused"}]]
    report = dx.check(pa.table({"messages": chats}), tokenizer=tokenizer)
    (found,) = report.findings
    assert (found.code, found.rows) == ("bad-conversation", (5,)) and "Not that word" in found.message


def test_what_cannot_be_counted_says_so(tokenizer):
    assert "has no chat template" in dx.check(pa.table({"messages": CHATS}), tokenizer=make_tokenizer()).verdict
    assert "no row has one of the columns" in dx.check(pa.table({"x": QUESTIONS}), tokenizer=tokenizer).verdict
    with pytest.raises(dx.OptionError, match="Pass tokenizer= too"):
        dx.check(pa.table({"text": QUESTIONS}), max_length=5)
    with pytest.raises(dx.OptionError, match="is a dict"):
        dx.check(pa.table({"text": QUESTIONS}), tokenizer={})


def test_chats_that_pandas_holds_as_arrays(tokenizer):
    (own,) = dx.check(pa.table({"messages": CHATS}).to_pandas(), tokenizer=tokenizer).token_lengths
    assert own.tokens == sum(length(tokenizer, chat) for chat in CHATS)


def test_half_an_emoji_does_not_end_the_check(tmp_path, tokenizer):
    path = tmp_path / "a.jsonl"
    path.write_text('{"text": "a b"}\n{"text": "a \\ud83d"}\n')
    (own,) = dx.check(path, tokenizer=tokenizer).token_lengths
    assert own.tokens == 2 * len(tokenizer("a b")["input_ids"])
