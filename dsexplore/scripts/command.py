"""The command that the user has typed: what to run, and what of it may be shown."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from dsexplore.base.errors import OptionError
from dsexplore.base.secrets import HIDDEN, SHORTEST_SECRET, hide_values, process_secrets, redact_sources

Typed: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

EXAMPLE = '"python train.py --lr 0.1"'
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\$`]|\\.)*"|\\.""", re.DOTALL)  # in which a shell would do nothing
FOR_A_SHELL = re.compile(r"[|&;<>()$`*?~\n]")
SHELL_WORD = re.compile(r"""(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|\S)+""", re.DOTALL)
OPERATOR = re.compile(r"\d?[|&;<>]+\d?|\$\{?\w+\}?")
PIECE = re.compile(r"[\w+%!#^-]+")
TELLING_NAME = re.compile(
    r"(?i)secret|passw|passphrase|credential|cookie|bearer|header|(?:token|key|pass|pwd?|auth|creds)(?![a-z])|^-H$"
)
LOGIN_NAME = re.compile(r"(?i)^-u$|(?:user|login)$")  # whose value is secret where it has a colon
# Between its dots, dashes and slashes, a value that is shown has only numbers, and words that may end in one.
PLAIN_PIECE = re.compile(r"\d{0,6}(?:e\d{1,3}|[A-Za-z]{1,3})?|(?:[A-Z]{1,5}|[A-Z]?[a-z]{1,15})(?:\d{1,3}[a-z]?)?")


@dataclass(frozen=True)
class Command:
    """`variables` were set before its first word. `shown` is the text without its secrets."""

    words: list[str]
    variables: dict[str, str]
    shown: str

    def without_secrets(self, text: str) -> str:
        """Any text, such as an error of the script, without what `shown` hides."""
        pieces = {piece for word in (*self.words, *self.variables.values()) for piece in PIECE.findall(word)}
        public = f"{self.shown} {self.words[0]} {sys.executable}"
        hidden = {piece for piece in pieces if len(piece) >= SHORTEST_SECRET and piece not in public}
        return PIECE.sub(lambda found: HIDDEN if found[0] in hidden else found[0], text)


def command_of(typed: Typed) -> Command:
    """Text is read as a shell reads it. A .py file or `-m` in the first place gets this Python."""
    text = _text_of(typed)
    if HIDDEN in text:
        raise OptionError(f"The command has {HIDDEN} where a result hid a value. Put that value back.")
    try:
        words = _split(text)
    except ValueError as error:
        raise OptionError(f"The command cannot be read: {error}. Check its quotation marks.") from None
    word_count = len(words)
    variables = {}
    if len(words) > 1 and words[0] == "env" and ASSIGNMENT.match(words[1]):
        words.pop(0)
    while words and (assigned := ASSIGNMENT.fullmatch(words[0])):
        variables[assigned[1]] = assigned[2]
        words.pop(0)
    interpreter = _interpreter(words[0]) if words else []
    if os.name == "posix" and FOR_A_SHELL.search(QUOTED.sub("", text)):
        start = [*SHELL_WORD.finditer(text)][word_count - len(words)].start() if interpreter else 0
        line = f"{text[:start]}{shlex.join(interpreter)} {text[start:]}"
        shell = shutil.which("bash") if "PYTHONPATH=" in text else None  # only bash can be made to keep our entry
        return Command([shell or "/bin/sh", "-c", line], {}, shown(text))
    if not words:
        raise OptionError(f"The command names no program. Give one such as {EXAMPLE}.")
    return Command([*interpreter, *words], variables, shown(text))


def _text_of(typed: object) -> str:
    if isinstance(typed, str):
        return typed.strip()
    words = [typed] if isinstance(typed, os.PathLike) else typed
    if not isinstance(words, list | tuple) or not all(
        isinstance(word, str | os.PathLike | int | float) for word in words
    ):
        raise OptionError(
            f"A {type(typed).__name__} is no command. Type the command itself, as text or a list: {EXAMPLE}. "
            "The one in a result is never run."
        )
    return shlex.join(map(str, words))


def _split(text: str) -> list[str]:
    if os.name == "posix":
        return shlex.split(text)
    return [word.strip("\"'") for word in shlex.split(text, posix=False)]  # which keeps the backslashes of paths


def _interpreter(first: str) -> list[str]:
    if first.endswith(".py") or first == "-m":
        return [sys.executable]
    is_found_as_program = os.path.dirname(first) and os.access(first, os.X_OK)
    return ["bash"] if first.endswith(".sh") and os.path.isfile(first) and not is_found_as_program else []


def shown(text: str) -> str:
    """A value stays only if it is a number, a file or plain words, and its option is not named like a secret."""
    words = []
    option = ""
    for word in SHELL_WORD.findall(text):
        words.append(_shown_word(word, option))
        option = word if word.startswith("-") and "=" not in word else ""
    return hide_values(" ".join(words), process_secrets())


def _shown_word(word: str, option: str) -> str:
    quote = word[0] if len(word) > 1 and word[0] == word[-1] and word[0] in "'\"" else ""
    bare = word[1:-1] if quote else word
    if OPERATOR.fullmatch(bare) or os.path.exists(bare):
        return word
    if TELLING_NAME.search(option) and not bare.startswith("--"):
        return HIDDEN
    if LOGIN_NAME.search(option) and re.fullmatch(r"[\w@.-]+:[^/].*", bare):
        return HIDDEN
    if quote and option in ("-c", "-lc", "-ec"):  # a command for a shell, or code
        return quote + shown(bare) + quote
    if found := re.fullmatch(r"([-+\w.]+)=(.*)", bare, re.DOTALL):
        return f"{quote}{found[1]}={_shown_word(found[2], found[1]) if found[2] else ''}{quote}"
    public = redact_sources(bare)
    unknown = os.path.basename(public) if os.path.isdir(os.path.dirname(public)) else public
    is_plain = all(PLAIN_PIECE.fullmatch(piece) for piece in re.split(rf"[-_/.,:;*~?+\[\]{{}}{HIDDEN}]", unknown))
    is_option = re.fullmatch(r"--[A-Za-z][\w.-]*", bare)
    return quote + public + quote if is_plain or is_option else HIDDEN
