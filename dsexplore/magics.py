"""`%dsexplore`: parses a line and calls one function."""

import ast
import inspect
import os
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_cell_magic, magics_class, no_var_expand

import dsexplore as dx
from dsexplore.base.errors import DsexploreError
from dsexplore.base.secrets import redact
from dsexplore.base.units import listed

USAGE = """%dsexplore TARGET [--split NAME] [--key NAME]   browse a source, or open a result's panel
%dsexplore play TARGET [--sample-rate 44100]
%dsexplore check TARGET [--deep] [--manifest FILE] [--split NAME] [--config NAME]
%dsexplore tune TARGET [--memory-budget 4GiB] [--seconds 60] [--step FUNCTION]
%dsexplore run [--seconds 60] [-o FILE] COMMAND   profile a script, such as train.py --lr 0.1
%dsexplore export [VARIABLE]                   the latest result's code, in a new cell
%%dsexplore memory [NAME] [--limit 12GiB]      profile this cell, and keep the profile in NAME
%%dsexplore h5 [NAME] [--seconds 30]
TARGET is a path or a variable."""
PROFILERS = ("memory", "h5")
COMMANDS = ("explore", "play", "check", "tune")
TEXT_OPTIONS = {"split", "key", "config"}  # `--split train` means the word, even beside a variable of that name
SWITCHES = {"deep", "again"}  # they take no value, so the target may follow
# The options of `run` stand before its command, whose own flags follow it.
RUN = re.compile(
    r"""run(?P<options>(?:\s+(?:--seconds|--output|-o)[\s=]+(?:"[^"]*"|'[^']*'|\S+))*)(?P<command>\s.+|$)"""
)
REFERENCE = (ast.Expression, ast.Name, ast.Attribute, ast.Subscript, ast.Constant, ast.Load)


@magics_class
class DsexploreMagics(Magics):
    _exported: set[tuple[str, str]]

    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self._exported = set()

    @no_var_expand  # braces name shards here
    @line_cell_magic
    def dsexplore(self, line: str, cell: str | None = None) -> Any:
        """Browse TARGET, or: `play|check|tune TARGET`, `run COMMAND`, `export [VARIABLE]`.

        Options are flags: `--seconds 30`. `%%dsexplore memory` and `%%dsexplore h5` profile the rest of their cell.
        """
        found = RUN.fullmatch(line.strip()) if cell is None else None
        if found and (found["command"] or "run" not in self.shell.user_ns):  # alone, it may be a variable
            return _run(found["options"], found["command"])
        words, flags = _parse(line)
        if not words or "help" in flags:
            raise UsageError(USAGE)
        command = words.pop(0) if words[0] in (*COMMANDS, "export") and cell is None else "explore"
        if cell is not None:
            return self._profile(words, flags, cell)
        if words[:1] and words[0] in PROFILERS and words[0] not in self.shell.user_ns and not os.path.exists(words[0]):
            raise UsageError(f"That profiles a whole cell. Make `%%dsexplore {words[0]}` the cell's first line.")
        try:
            if command == "export":
                return self._export(" ".join(words), flags)
            if not words:
                raise UsageError(f"%dsexplore {command} needs a target.\n{USAGE}")
            function = getattr(dx, command)
            target = self._target(words)
            options = {name: text if name in TEXT_OPTIONS else self._value(text) for name, text in flags.items()}
            _refuse_unknown(options, _takers(command, target, options))
            return function(target, **options)
        except DsexploreError as error:
            raise UsageError(str(error)) from None

    def _profile(self, words: list[str], flags: dict[str, str], cell: str) -> Any:
        from IPython.display import display

        kind, name = [*words, f"{words[0]}_profile"][:2]
        if kind not in PROFILERS or len(words) > 2 or not name.isidentifier():
            raise UsageError(USAGE)
        profiler = getattr(dx, f"profile_{kind}")
        _refuse_unknown(flags, [profiler], skip=0)
        # Not `run_cell`, whose traceback would keep alive all that a stopped cell held. The blank line is the magic's.
        shell = self.shell
        source = "\n" + self.shell.transform_cell(cell)
        code = compile(source, shell.compile.cache(source, shell.displayhook.prompt_count, source), "exec")
        profile = None
        try:
            with profiler(**{option: self._value(text) for option, text in flags.items()}) as profile:
                shell.user_ns[name] = profile
                exec(code, shell.user_global_ns, shell.user_ns)
        except Exception as error:
            if profile is None and isinstance(error, DsexploreError):
                raise UsageError(str(error)) from None
            display(profile)
            raise
        return profile

    def _variable(self, text: str) -> Any:
        """The value of `name`, `name.attribute` or `name["key"]`. Raises LookupError for any other text."""
        with suppress(SyntaxError, ValueError, NameError, AttributeError, TypeError):
            tree = ast.parse(text, mode="eval")
            if all(isinstance(node, REFERENCE) for node in ast.walk(tree)) and not isinstance(tree.body, ast.Constant):
                return eval(text, {"__builtins__": {}}, self.shell.user_ns)
        raise LookupError(text)

    def _target(self, words: list[str]) -> Any:
        text = " ".join(words)
        if text.startswith("pipe:"):
            return text
        if text.isidentifier() or not os.path.exists(text):
            with suppress(LookupError):
                return self._variable(text.removeprefix("$"))
        if text.isidentifier() and not os.path.exists(text):
            raise UsageError(f"{text} is neither a variable nor a file. Check its name.")
        paths = [_unquoted(word) for word in words]
        return paths if len(paths) > 1 and os.path.exists(paths[0]) and not os.path.exists(text) else " ".join(paths)

    def _value(self, text: str) -> Any:
        with suppress(LookupError):
            return self._variable(text.removeprefix("$"))
        with suppress(ValueError, SyntaxError):
            return ast.literal_eval(text)
        return text

    def _export(self, name: str, flags: dict[str, str]) -> None:
        from dsexplore.report.results import Result, latest, picked_trials

        _refuse_unknown(flags, [lambda _, again=False: None])
        try:
            result = self._variable(name) if name else latest()
        except LookupError:
            raise UsageError(f"There is no variable {name}. Name a result, or leave the name out.") from None
        if not hasattr(result, "to_code"):
            problem = f"{name} has no code to export" if name else "There is no result to export yet"
            raise UsageError(f"{problem}. Run `%dsexplore tune loader` first.")
        trial = picked_trials.get(result) if isinstance(result, Result) else None
        code: str = (result.to_code() if trial is None else result.to_code(trial)).rstrip()  # type: ignore[union-attr]
        # Each Run All would add one more cell. The comment is left out, as its figures differ from run to run.
        cell = (getattr(self.shell, "parent_header", None) or {}).get("metadata", {}).get("cellId")
        mark = (cell, "".join(line for line in code.splitlines() if not line.startswith("#")))
        if cell and mark in self._exported and "again" not in flags:
            print("This cell has exported the same code before. `%dsexplore export --again` adds it once more.")
            return
        self._exported.add(mark)
        self.shell.set_next_input(code, replace=False)


def _run(options: str, command: str) -> Any:
    _, flags = _parse(re.sub(r"\s-o(?=[\s=])", " --output", options))
    command = command.strip().removeprefix("-- ")
    if not command or command.startswith("--"):
        raise UsageError(f"%dsexplore run needs a command, after --seconds and -o.\n{USAGE}")
    seconds: Any = flags.get("seconds")
    with suppress(TypeError, ValueError):
        seconds = float(seconds)
    try:
        return dx.profile_script(command, seconds=seconds, output=flags.get("output"))
    except DsexploreError as error:
        raise UsageError(str(error)) from None


def _unquoted(word: str) -> str:
    return word[1:-1] if len(word) > 1 and word[0] == word[-1] and word[0] in "'\"" else word


def _parse(line: str) -> tuple[list[str], dict[str, str]]:
    try:
        tokens = shlex.split(line, posix=False)  # which keeps the backslashes of Windows paths
    except ValueError as error:
        raise UsageError(f"{error} in: {redact(line)}") from None
    words: list[str] = []
    flags: dict[str, list[str]] = {}
    values = words
    for token in tokens:
        if token.startswith("#"):
            break
        if token.startswith("--"):
            name, _, value = token[2:].partition("=")
            values = flags[name.replace("-", "_")] = [value] if value else []
            values = words if name in SWITCHES else values
        else:
            values.append(token)
    if values is not words and len(values) > 1 and set(words) <= set(COMMANDS):  # the target follows the flags
        words.append(values.pop())
    return words, {name: _unquoted(" ".join(parts)) if parts else "True" for name, parts in flags.items()}


def _takers(command: str, target: object, options: dict[str, Any]) -> list[Callable[..., Any]]:
    """The functions whose keyword arguments a command passes on."""
    from dsexplore.verbs import function_for

    if command == "check":
        return [function_for("check", target, options)]
    if command == "tune":
        return [function_for("tune", target, options)]
    return [dx.explore, dx.open, lambda _, batch_size=None: None] if command == "explore" else [dx.play]


def _refuse_unknown(options: dict[str, Any], takers: list[Callable[..., Any]], skip: int = 1) -> None:
    parameters = [each for taker in takers for each in list(inspect.signature(taker).parameters.values())[skip:]]
    if any(each.name == "map_options" for each in parameters):  # which tune_map checks for itself
        return
    known = [each.name for each in parameters if each.kind is not each.VAR_KEYWORD]
    for name in options.keys() - known:
        flags = listed((f"--{each.replace('_', '-')}" for each in known), 20)
        raise UsageError(f"There is no option --{name.replace('_', '-')} here. The options are: {flags}.")
