"""How many tokens a row has once it is laid out for training, and where its answer starts."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from dsexplore.base.aliases import Value
from dsexplore.base.unicode import writable
from dsexplore.media.conversations import CHAT_COLUMNS, as_messages, is_chat

Tokenizer: TypeAlias = Any  # of transformers, which is never imported for this
# The columns of a row's question, and those of which the longest is its answer.
PAIRS = (
    (("prompt",), ("completion", "chosen", "rejected", "response")),
    (("instruction", "input", "context"), ("output", "response")),
    (("question",), ("answer", "response")),
)
TEXT_COLUMNS = ("text", "content", "sentence", "document", "review", "prompt")
KNOWN_COLUMNS = (*CHAT_COLUMNS, "instruction with output", "question with answer", *TEXT_COLUMNS)


class Laid(NamedTuple):
    """A row as one text. `question` is all before its answer, where it has one."""

    text: str
    question: str | None = None
    is_chat: bool = False  # whose template has written the special tokens


class Length(NamedTuple):
    """In tokens. `answer_start` is 0 for a row that is not a question with its answer."""

    tokens: int
    answer_start: int = 0


def lay_out(row: Mapping[str, Value], tokenizer: Tokenizer, template: str | None = None) -> Laid | None:
    """As trl does it. None for a row with no known column. The chat template may raise anything."""
    for name in CHAT_COLUMNS:
        if is_chat(row.get(name)):
            return _of_chat(as_messages(row[name]), None, row, tokenizer, template)
    for questions, answers in PAIRS:
        found = [row[name] for name in answers if isinstance(row.get(name), str) or is_chat(row.get(name))]
        answer: Value = max(found, key=lambda each: len(str(each)), default=None)
        question: Value = row.get(questions[0])
        if is_chat(answer):
            turns = as_messages(question) if is_chat(question) else []
            return _of_chat(turns + as_messages(answer), len(turns) or None, row, tokenizer, template)
        if isinstance(answer, str) and isinstance(question, str):
            question = "\n\n".join(row[name] for name in questions if isinstance(row.get(name), str) and row[name])
            end = "" if answer.endswith(tokenizer.eos_token or "") else tokenizer.eos_token
            return Laid(question + answer + end, question)
    if is_chat(row.get("prompt")):
        return _of_chat(as_messages(row["prompt"]), None, row, tokenizer, template)
    return next((Laid(row[name]) for name in TEXT_COLUMNS if isinstance(row.get(name), str)), None)


def _of_chat(
    messages: list[dict[str, Value]],
    asked: int | None,
    row: Mapping[str, Value],
    tokenizer: Tokenizer,
    template: str | None,
) -> Laid:
    """The first `asked` turns are the question. By default those are all before the assistant's first."""
    tools = json.loads(row["tools"]) if row.get("tools") and isinstance(row["tools"], str) else row.get("tools")
    options = {"tokenize": False, "tools": tools or None, "chat_template": template}
    options |= row.get("chat_template_kwargs") or {}
    if asked is None:
        asked = next((at for at, each in enumerate(messages) if each.get("role") == "assistant"), 0)
    text = tokenizer.apply_chat_template(messages, **options)
    question = tokenizer.apply_chat_template(messages[:asked], add_generation_prompt=True, **options) if asked else None
    return Laid(text, question, is_chat=True)


def lengths_of(rows: Sequence[Laid], tokenizer: Tokenizer, limit: float) -> list[Length]:
    """The start of the answer is sought only in rows of more tokens than `limit`."""
    totals = _counts(dict(enumerate(rows)), tokenizer)
    long = {at: row for at, row in enumerate(rows) if totals[at] > limit}
    starts = _counts({at: row._replace(text=row.question) for at, row in long.items() if row.question}, tokenizer)
    return [Length(totals[at], starts.get(at, 0)) for at in range(len(rows))]


def _counts(rows: Mapping[int, Laid], tokenizer: Tokenizer) -> dict[int, int]:
    counts: dict[int, int] = {}
    for has_template in (True, False):
        if texts := {at: writable(row.text) for at, row in rows.items() if row.is_chat == has_template}:
            encoded = tokenizer(list(texts.values()), add_special_tokens=not has_template, verbose=False)
            counts.update(zip(texts, map(len, encoded["input_ids"]), strict=True))
    return counts
