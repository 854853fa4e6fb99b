"""Keeps keys, passwords and signatures out of all that is shown.

A secret is known by where it stands, not by its name: it is the value of a query, a header, a variable or an option.
`redact_sources` looks only inside URLs and `pipe:` commands, so any text can pass through it, data and advice included.
`redact` is for what libraries and commands say, where a header or a variable may stand anywhere.
"""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

HIDDEN = "…"
PUBLIC_OPTIONS = ("anon", "profile", "requester_pays", "endpoint_url", "region_name")  # of storage; they open nothing
SHORTEST_SECRET = 4  # a shorter value is also an ordinary word or number
SHORTEST_LOOSE_SECRET = 8  # the same, for one that is looked for in all text and code
LONGEST_WORD = 11  # letters. Such a secret, as "postgres" is, cannot be told from the word

# A quotation mark has backslashes before it where the text has been through `repr` or JSON.
_QUOTE = r"""\\{0,3}['"]"""
_QUOTED = r"""(?:"(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?|\\{1,3}'[^'\n]*'?|\\{1,3}"[^"\n]*"?)"""
_BARE = r"""(?:\$\([^()\n]*\)|\\{1,4}[^'"\n\\]|[^\s'"\\;|&])"""
# One word of the shell. A quotation mark before a space, a comma or a bracket ends the text that quotes the command.
_WORD = rf"(?:{_QUOTED}|{_BARE})(?:(?!{_QUOTE}(?:[\s,)\]}}]|$)){_QUOTED}|{_BARE})*"
_GAP = rf"(?:[ \t]+|{_QUOTE}, ?)"  # between two words of a command, or two items of its list

_LOGIN = re.compile(r"""(?<=\w://)(?:[^/\s?'"]*|[^/\s:@'"]*:(?![:/\\]|\d+[/?])[^\s@'"]{1,200})@""")
# Outside the web a question mark may be a glob's. The stop of a sentence is no part of a query.
_QUERY = re.compile(
    r"""(?P<url>https?://[^\s?#'"]{0,2000}(?=\?|#\S{1,200}=)|\w://[^\s?'"]{0,2000}(?=\?[\w.%*-]+=))"""
    r"""[?#](?:\S{0,4000}&[\w.%*-]+=)?[^\s'"]*(?<![.,:;)\]>\\])(?<![^=][?#])""",
    re.IGNORECASE,
)
_PARAMETER = re.compile(r"""(?<=\S[?&])([\w.%*-]+=)[^\s&'"]+(?<![.,:;)\]>\\])""")

# A command ends with the string that it stands in, or else with its sentence or its line.
_TO_SENTENCE_END = r"""(?:(?<=[\s=])(?:'[^'\n]*'|"[^"\n]*")|\\\n|(?!(?<=\S)\. [A-Z]){character})*"""
_IN_LINE = _TO_SENTENCE_END.format(character=".")
_IN_STRING = _TO_SENTENCE_END.format(character=r"(?:\\.|(?!\1[,)\]}])(?s:.))")
_IN_TEXT = _TO_SENTENCE_END.format(character="(?s:.)")
_PIPE = re.compile(rf"""(?<=(['"]))pipe:{_IN_STRING}|\Apipe:{_IN_TEXT}|(?<![\w-])pipe:(?=\S){_IN_LINE}""")
# As subprocess and webdataset quote a command that has failed.
_OTHER_COMMAND = re.compile(rf"""(?:\bCommand ['"\[]|\(\(['"]|\b(?:curl|wget) (?=-)){_IN_LINE}""")

_HEADER_OPTION = re.compile(rf"(?<![\w-])(-[sSfLkv]*H|--[\w-]*headers?)(=|{_GAP}|(?=\S))({_WORD})")
_QUOTED_HEADER = re.compile(rf"""(?=({_QUOTE}(?!pipe:)[\w-]+:)(?!//)(?: |[^\s/'"]+{_QUOTE})){_WORD}""")
_ASSIGNMENT = re.compile(rf"(?<![\w/.=-])(-{{0,2}}[A-Za-z_][\w.-]*)=({_WORD})")
_LISTED_ASSIGNMENT = re.compile(r"(?:(?<=\[')|(?<=, '))([\w.-]+=)[^']*(?='[,\]])")
_OPTION = re.compile(rf"""(?<![^\s'"])(--?[A-Za-z][\w-]*)({_GAP})(?!['"]?-)({_WORD})""")
_JOINED_PAIR = re.compile(r"""(?<=\s)([\w.@-]+:)(?!//)[^\s'"/]+(?=[\s'"]|$)""")  # user:password, or Name:value
_PAIR = re.compile(rf"((?:{_QUOTE}[\w.-]+{_QUOTE}[:,] ?|(?<![\w.-])\w+=)[bf]?)(?=({_QUOTE})){_QUOTED}")
_ALREADY_HIDDEN = re.compile(rf"(?:{_QUOTE})?(?:[\w.-]+(?:=|: ?))?{HIDDEN}\W*")
# What an option may be given in the open: a URL, a file, a short word or a size.
_PLAIN = re.compile(
    r"\w+://.*|[.~]?/[a-z\d_./-]*|[^=]*\.[a-z][a-z\d]{0,6}|[a-z]{1,10}\d?|[+-]?\d{1,10}[A-Za-z]{0,3}|[-.]"
)

_MAPPING = re.compile(r"(?i)(?<![a-z])(?:headers?|cookies|params|env|environ|storage_options)\b\W{0,3}[=:({].*")
# Outside a command, capitals tell a variable from an argument. A switch or a count is advice, as in OMP_NUM_THREADS=1.
_VARIABLE = re.compile(rf"(?<![\w/.-])([A-Z][A-Z\d_]{{2,}}=)(?!(?i:\d{{1,4}}|true|false)\b){_WORD}")

# In prose nothing but its name gives a secret away, so these come on top of the rules above.
_TELLING = r"(?:secret|passw(?:or)?d|credentials?|signature|(?:access|api|account|private)[-_]?key|token)"
_SECRET_NAME = re.compile(
    r"(?i)secret|passw|credential|(?:api|access|private)[-_]?key|(?-i:_KEY)$|(?<![a-z])(?:pass|auth)$"
    r"|(?<!pad_)(?<!os_)(?<!unk_)(?<!mask_)token(?:_\d+)?$"
)
_TELLING_OPTION = re.compile(r"(?i)-[upb]|--(?:user|.*(?:secret|token|pass|key|bearer|auth|cookie|credential).*)")
_TELLING_ARGUMENT = re.compile(rf"(?i)((?<!pad_)(?<!os_)(?<!unk_)(?<!mask_){_TELLING}(?:_key|_id)?=){_WORD}")
_TELLING_HEADER = re.compile(
    r"(?i)(?<![\w./-])((?:[\w-]+-)?(?:authorization|cookie): *"
    r"|(?:x-\w+-[\w-]+|[\w-]+-(?:key|token|secret|auth)): *"
    r"""|bearer (?=\S{8}))(?:(?:bearer|basic|token) )?[^\s'"\\]+(?<![.,)])"""
)


def redact(text: str, options: Mapping[str, Any] | None = None) -> str:
    """A URL, a command or a message without its secrets, nor the values among the storage options.

    A URL loses its query without a mark, so that it still ends as its file does.
    """
    for value in sorted(_private_values(options or {}), key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", HIDDEN, text)
    text = _PIPE.sub(_command, _urls(text, mark=""))
    text = _OTHER_COMMAND.sub(_command, text)
    text = _HEADER_OPTION.sub(_header, text)
    text = _MAPPING.sub(lambda found: _PAIR.sub(rf"\1\2{HIDDEN}\2", found[0]), text)
    for pattern in (_PARAMETER, _VARIABLE, _TELLING_ARGUMENT, _TELLING_HEADER):
        text = pattern.sub(rf"\1{HIDDEN}", text)
    return text


def redact_sources(text: str) -> str:
    """Any text, without the secrets of the URLs and `pipe:` commands in it. All else stays as it is."""
    if "://" in text:
        text = _urls(text, mark=f"?{HIDDEN}")
    if "pipe:" in text:
        text = _PIPE.sub(_command, text)
    return text


def redact_nested(value: Any) -> Any:
    """Dicts, lists and tuples with `redact_sources` applied to each text in them."""
    if isinstance(value, str):
        return redact_sources(value)
    if type(value) is dict:
        return {redact_nested(key): redact_nested(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(redact_nested, value))
    return value


def has_secret(text: str) -> bool:
    """Whether a URL or a command has to be an argument of exported code, in place of standing in it."""
    return redact(text) != text


def values_in(command: str) -> dict[str, list[str]]:
    """What is hidden of a command, as options for `redact`, since the command may repeat it in any words."""
    pieces = re.compile(r"""[^\s'"=:&?@;|\\]+""")
    hidden = set(pieces.findall(command)) - set(pieces.findall(redact(command)))
    from_environment = [os.environ.get(name, "") for name in re.findall(r"\$\{?(\w+)", command)]
    return {"values": [*hidden, *from_environment]}


def process_secrets() -> list[str]:
    """The values of this process's variables and arguments whose names say that they are secret, longest first."""
    named = list(os.environ.items())
    for argument, following in zip(sys.argv, [*sys.argv[1:], ""], strict=False):
        name, equals, value = argument.partition("=")
        if equals or name.startswith("-"):
            named.append((name, value if equals else following))
    values = {value for name, value in named if _SECRET_NAME.search(name) and _can_be_told(value)}
    return sorted(values, key=len, reverse=True)


def _can_be_told(value: str) -> bool:
    is_word = value.isalpha() and len(value) <= LONGEST_WORD
    return len(value) >= SHORTEST_LOOSE_SECRET and not is_word and not os.path.exists(value)


def hide_values(text: str, values: Sequence[str]) -> str:
    """Any text, without these values."""
    for value in values:
        text = text.replace(value, HIDDEN)
    return text


def _private_values(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            if name not in PUBLIC_OPTIONS:
                yield from _private_values(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _private_values(item)
    elif isinstance(value, str):
        last_word = value.rpartition(" ")[2]  # the X of "Bearer X"
        yield from (each for each in (value, last_word) if len(each) >= SHORTEST_SECRET)


def _urls(text: str, mark: str) -> str:
    return _QUERY.sub(rf"\g<url>{mark}", _LOGIN.sub("", text))


def _command(found: re.Match[str]) -> str:
    command = _LISTED_ASSIGNMENT.sub(rf"\1{HIDDEN}", found[0])
    command = _HEADER_OPTION.sub(_header, command)
    command = _QUOTED_HEADER.sub(lambda header: _hidden_header(header[0]), command)
    command = _ASSIGNMENT.sub(_assignment, command)
    command = _OPTION.sub(_option, command)
    command = _JOINED_PAIR.sub(lambda pair: pair[0] if _PLAIN.fullmatch(pair[0]) else pair[1] + HIDDEN, command)
    return _PAIR.sub(rf"\1\2{HIDDEN}\2", command)


def _header(found: re.Match[str]) -> str:
    option, gap, word = found.groups()
    if ":" not in word and "$" not in word:  # another program's -H, or a header's name alone
        return found[0]
    return option + gap + _hidden_header(word)


def _hidden_header(word: str) -> str:
    """The header's name stays, as it tells the user which command this is."""
    start = re.match(rf"({_QUOTE})?([\w-]+:)?", word)
    quote, name = start.groups("") if start else ("", "")
    space = " " if quote and name else ""
    return f"{quote}{name}{space}{HIDDEN}{quote}"


def _assignment(found: re.Match[str]) -> str:
    name, word = found.groups()
    takes_file = name.startswith("-") or name == "if"  # which is how dd names its input
    if takes_file and _is_open(name, word):
        return found[0]
    return f"{name}={HIDDEN}"


def _option(found: re.Match[str]) -> str:
    name, gap, word = found.groups()
    if name in ("-c", "-lc", "-ec") and " " in word:  # a command for a shell, with options of its own
        return name + gap + _OPTION.sub(_option, word)
    if _is_open(name, word) or _ALREADY_HIDDEN.fullmatch(word):
        return found[0]
    return name + gap + HIDDEN


def _is_open(option: str, word: str) -> bool:
    value = word.strip("\\'\"").rstrip(",)]'\"")
    if _TELLING_OPTION.fullmatch(option):
        return "://" in value and not option.startswith("--")  # a switch of one letter, with the URL after it
    return _PLAIN.fullmatch(value) is not None
