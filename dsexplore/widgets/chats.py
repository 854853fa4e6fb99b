"""Conversations for a view, as turns with their roles. static/reading.js draws them."""

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from dsexplore.base.aliases import Value
from dsexplore.base.secrets import redact_nested, redact_sources
from dsexplore.base.unicode import writable
from dsexplore.base.units import counted, format_bytes
from dsexplore.media.conversations import SHAREGPT_ROLES
from dsexplore.widgets.base import View

ROLE_KEYS = ("role", "from", "speaker")
CONTENT_KEYS = ("content", "value", "text", "parts", "utterance")
BRIEF_TURNS = 3  # in a cell
BRIEF_CHARACTERS = 100  # of each
ROLE_CHARACTERS = 40
TURN_CHARACTERS = 100  # what a turn counts for in a stretch, beside its text
INLINE_FILE = re.compile(r"(data:[\w/+.-]+;base64,)([A-Za-z0-9+/=]{100,})")


class Turn(NamedTuple):
    """`fields` are its other entries, such as calls of tools, a line each."""

    role: str
    text: str
    fields: str = ""

    def view(self, text: str, fields: str = "") -> View:
        side = SHAREGPT_ROLES.get(self.role.lower(), "other")
        return writable({"role": self.role[:ROLE_CHARACTERS], "side": side, "text": text, "fields": fields})


class Chat(NamedTuple):
    """`fields` are what stands beside the turns, where they are part of an object."""

    turns: list[Turn]
    fields: str = ""

    def brief(self) -> View:
        """For a cell. Its "text" is for where only plain text shows."""
        turns = [turn.view(_one_line(turn.text or turn.fields)) for turn in self.turns[:BRIEF_TURNS]]
        text = " ".join(f"{turn['role']}: {turn['text']}" for turn in turns)
        more = len(self.turns) - len(turns)
        rest = f"… {counted(more, 'more turn')}" if more else ""
        return {"kind": "chat", "text": f"{text} {rest}".strip(), "turns": turns, "rest": rest}

    def stretch(self, first: int, characters: int) -> View:
        """About so many characters from `first` on. A turn whose role is None goes on with the one before."""
        stop = first + characters
        views = []
        start = 0
        for turn in self.turns:
            begins = start
            text_start = begins + TURN_CHARACTERS
            fields_start = text_start + len(turn.text)
            start = fields_start + len(turn.fields)
            if start > first and begins < stop:
                text = turn.text[max(0, first - text_start) : max(0, stop - text_start)]
                view = turn.view(text, turn.fields[max(0, first - fields_start) : max(0, stop - fields_start)])
                views.append(view if begins >= first else {**view, "role": None})
        length = sum(len(turn.text) for turn in self.turns)
        return {
            "kind": "chat",
            "text": f"{counted(len(self.turns), 'turn')}, {counted(length, 'character')}",
            "fields": writable(self.fields[:characters] + "…" * (len(self.fields) > characters)),
            "turns": views,
            "next": stop if stop < start else None,
        }


def chat_of(value: Value) -> Chat | None:
    """Of plain values: a list of turns, an object with one such list, or JSON text of either."""
    if isinstance(value, str):
        value = _parsed(value)
    if turns := _turns(value):
        return Chat(turns)
    if not isinstance(value, dict):
        return None
    found = {key: turns for key, part in value.items() if (turns := _turns(part))}
    if len(found) != 1:
        return None
    key, turns = found.popitem()
    return Chat(turns, _fields(value, key))


def _parsed(text: str) -> Value:
    """As a CSV holds a chat."""
    if not text.startswith(("[", "{")) or not any(f'"{key}"' in text for key in ROLE_KEYS):
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _turns(value: Value) -> list[Turn]:
    if isinstance(value, dict):
        value = _records(value)
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        return []
    return [_turn(item) for item in value] if any(map(_is_turn, value)) else []


def _records(columns: dict[str, Value]) -> list[dict[str, Value]] | None:
    """`datasets` stores a Sequence of objects as an object of lists."""
    lengths = {len(each) if isinstance(each, list) else None for each in columns.values()}
    if len(lengths) != 1 or None in lengths or not any(key in columns for key in ROLE_KEYS):
        return None
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _first_key(item: Mapping[str, Value], keys: tuple[str, ...]) -> str | None:
    """Arrow gives each turn the fields of all, with nulls."""
    return next((key for key in keys if item.get(key) is not None), None)


def _is_turn(item: Mapping[str, Value]) -> bool:
    """A payment has "from" and "value" too, so there the name has to be a known role."""
    role = _first_key(item, ROLE_KEYS)
    content = _first_key(item, CONTENT_KEYS)
    if role is None or content is None or not isinstance(item[content], str | list):
        return False
    return role != "from" or str(item[role]).lower() in SHAREGPT_ROLES


def _turn(item: Mapping[str, Value]) -> Turn:
    role = _first_key(item, ROLE_KEYS)
    content = _first_key(item, CONTENT_KEYS)
    text = _tidy(_text(item[content])) if content else ""
    return Turn(redact_sources(str(item[role])) if role else "no role", text, _fields(item, role, content))


def _text(content: Value) -> str:
    """A content is text, or a list of parts such as {"type": "image"}."""
    if isinstance(content, list):
        return "\n".join(map(_text, content))
    if not isinstance(content, dict):
        return _json(content)
    kind = content.get("type")
    if kind in (None, "text", "input_text", "output_text") and isinstance(content.get("text"), str):
        return "\n".join(filter(None, [content["text"], _fields(content, "type", "text")]))
    return f"[{' '.join(filter(None, [kind and str(kind), _fields(content, 'type')]))}]"


def _fields(item: Mapping[str, Value], *without: str | None) -> str:
    lines = [f"{key}: {_json(part)}" for key, part in item.items() if key not in without and part not in (None, [])]
    return _tidy("\n".join(lines))


def _json(value: Value) -> str:
    return value if isinstance(value, str) else json.dumps(redact_nested(value), ensure_ascii=False, default=str)


def _tidy(text: str) -> str:
    """Without secrets, and without the body of a picture that is written into it."""
    text = INLINE_FILE.sub(lambda found: f"{found[1]}… ({format_bytes(len(found[2]) * 3 // 4)})", text)
    return redact_sources(text)


def _one_line(text: str) -> str:
    return " ".join(text[:BRIEF_CHARACTERS].split()) + "…" * (len(text) > BRIEF_CHARACTERS)
