"""Chats, as `messages` with a role and a content or in the form of ShareGPT, and what can be wrong with one."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dsexplore.base.aliases import Value

CHAT_COLUMNS = ("messages", "conversations", "conversation")  # each holds a whole chat, with its answer
PART_COLUMNS = ("prompt", "completion", "chosen", "rejected")  # each may hold only some turns of one
ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    "user": "user",
    "assistant": "assistant",
    **dict.fromkeys(("tool", "function", "ipython"), "tool"),
}
SHAREGPT_ROLES = {
    **ROLES,
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "function_response"), "tool"),
}
CALLS = ("tool_calls", "function_call")  # a turn with one of these needs no text
SHOWN_CHARACTERS = 40  # of a role


class Turn(NamedTuple):
    """`role` is one of system, user, assistant and tool, or None where `stored_role` is unknown."""

    role: str | None
    stored_role: Value
    is_empty: bool
    is_call: bool


def is_chat(value: Value) -> bool:
    """Whether it is a list with turns in it."""
    return isinstance(value, list | tuple) and any(map(_is_turn, value))


def _is_turn(item: Value) -> bool:
    return isinstance(item, dict) and (("role" in item and "content" in item) or ("from" in item and "value" in item))


def _is_sharegpt(item: Mapping[str, Value]) -> bool:
    return item.get("role") is None and "from" in item


def as_messages(chat: Sequence[Mapping[str, Value]]) -> list[dict[str, Value]]:
    """As a chat template takes them. Arrow gives each turn the fields of all, with nulls."""
    return [
        {"role": SHAREGPT_ROLES.get(item["from"], item["from"]), "content": item.get("value")}
        if _is_sharegpt(item)
        else {name: part for name, part in item.items() if part is not None or name == "content"}
        for item in chat
    ]


def _turn(item: Value) -> Turn:
    if not isinstance(item, dict):
        return Turn(None, None, is_empty=True, is_call=False)
    if _is_sharegpt(item):
        stored, content, roles = item["from"], item.get("value"), SHAREGPT_ROLES
    else:
        stored, content, roles = item.get("role"), item.get("content"), ROLES
    role = roles.get(stored) if isinstance(stored, str) else None
    is_call = stored == "function_call" or (len(item) > 2 and any(map(item.get, CALLS)))
    return Turn(role, stored, _is_empty(content), is_call)


def _is_empty(content: Value) -> bool:
    """A content is text, or a list of parts such as {"type": "image"}."""
    if isinstance(content, str):
        return not content or content.isspace()
    if isinstance(content, list):
        return all(map(_is_empty, content))
    if isinstance(content, dict) and content.get("type") == "text":
        return _is_empty(content.get("text"))
    return content is None


def fault_of(column: str, value: Value) -> str:
    """What is wrong with the chat in a column, such as "has no answer". Nothing for a sound chat, or another value."""
    is_whole = column in CHAT_COLUMNS
    if not is_chat(value):
        return "has no turns" if is_whole and isinstance(value, list) and not value else ""
    turns = [_turn(item) for item in value]
    for number, turn in enumerate(turns, 1):
        if turn.stored_role is None:
            return f"has no role in turn {number}"
        if turn.role is None:
            return f"has the unknown role {str(turn.stored_role)[:SHOWN_CHARACTERS]!r} in turn {number}"
        if turn.is_empty and not turn.is_call and turn.role in ("user", "assistant"):
            return f"has an empty turn {number}, by {turn.stored_role}"
    if column != "prompt" and all(turn.role != "assistant" for turn in turns):
        return "has no answer"
    if disorder := _disorder(turns, starts_chat=is_whole or column == "prompt"):
        return f"has turns out of order: {disorder}"
    return "has no answer to its last turn" if is_whole and turns[-1].role == "user" else ""


def _disorder(turns: list[Turn], starts_chat: bool) -> str:
    before = None  # the last turn that is not the system's
    for number, turn in enumerate(turns, 1):
        if turn.role == "system":
            if before:
                return f"turn {number}, by {turn.stored_role}, comes after the start"
            continue
        if before is None:
            if starts_chat and turn.role != "user":
                return f"it starts with {turn.stored_role}"
        elif turn.role == "tool":
            if before.role == "user":
                return f"turn {number}, by {turn.stored_role}, answers no call"
        elif turn.role == before.role and not (turn.is_call or before.is_call):
            return f"turns {number - 1} and {number} are both by {turn.stored_role}"
        before = turn
    return ""
