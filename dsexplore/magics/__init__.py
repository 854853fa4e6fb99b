"""`%dsexplore`: parses a line and calls one function."""

import inspect
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_cell_magic, magics_class, no_var_expand

import dsexplore as dx
from dsexplore.base.errors import DsexploreError
from dsexplore.base.units import listed
from dsexplore.magics.arguments import Flags, bare_name, expanded, options_of, parse, unquoted, variable
from dsexplore.magics.cells import await_where_needed, profile_cell
from dsexplore.magics.notebook import Notebook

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
# The options of `run` stand before its command, whose own flags follow it.
RUN = re.compile(
    r"""run(?P<options>(?:\s+(?:--seconds|--output|-o)[\s=]+(?:"[^"]*"|'[^']*'|\S+))*)(?P<command>\s.+|$)"""
)


@magics_class
class DsexploreMagics(Magics):
    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self._notebook = Notebook(shell)
        shell.events.register("pre_run_cell", self._notebook.note_deletions)
        shell.input_transformers_post.append(partial(await_where_needed, shell))

    @no_var_expand  # braces name shards here
    @line_cell_magic
    def dsexplore(self, line: str, cell: str | None = None) -> Any:
        """Browse TARGET, or: `play|check|tune TARGET`, `run COMMAND`, `export [VARIABLE]`.

        Options are flags: `--seconds 30`. `%%dsexplore memory` and `%%dsexplore h5` profile the rest of their cell.
        """
        __tracebackhide__ = True  # the error of a profiled cell is the user's own
        found = RUN.fullmatch(line.strip()) if cell is None else None
        if found and (found["command"] or "run" not in self.shell.user_ns):  # alone, it may be a variable
            return _run(*(expanded(part, self.shell.user_ns) for part in found.group("options", "command")))
        words, flags = parse(line, COMMANDS)
        if not words or "help" in flags:
            raise UsageError(USAGE)
        command = words.pop(0) if words[0] in (*COMMANDS, "export") and cell is None else "explore"
        if cell is not None:
            return self._profile(words, flags, cell)
        if words[:1] and words[0] in PROFILERS and words[0] not in self.shell.user_ns and not os.path.exists(words[0]):
            raise UsageError(f"That profiles a whole cell. Make `%%dsexplore {words[0]}` the cell's first line.")
        try:
            if command == "export":
                return self._export(" ".join(words), options_of(flags, self.shell.user_ns))
            if not words:
                raise UsageError(f"%dsexplore {command} needs a target.\n{USAGE}")
            function = getattr(dx, command)
            target = self._target(words)
            options = options_of(flags, self.shell.user_ns)
            _refuse_unknown(options, _takers(command, target, options))
            return function(target, **options)
        except DsexploreError as error:
            raise UsageError(str(error)) from None

    def _profile(self, words: list[str], flags: Flags, cell: str) -> Any:
        __tracebackhide__ = True
        kind, name = [*words, f"{words[0]}_profile"][:2]
        if kind not in PROFILERS or len(words) > 2 or not name.isidentifier():
            raise UsageError(USAGE)
        profiler = getattr(dx, f"profile_{kind}")
        _refuse_unknown(flags, [profiler], skip=0)
        try:
            recorder = profiler(**options_of(flags, self.shell.user_ns))
        except DsexploreError as error:
            raise UsageError(str(error)) from None
        return profile_cell(self.shell, recorder, name, cell)

    def _target(self, words: list[str]) -> Any:
        text = " ".join(words)
        if text.startswith("pipe:"):
            return expanded(text, self.shell.user_ns)
        if os.path.exists(text) and not text.isidentifier():
            return text
        name = bare_name(text)
        with suppress(LookupError):
            return variable(name, self.shell.user_ns)
        if name.isidentifier() and not os.path.exists(text):
            raise UsageError(f"{name} is neither a variable nor a file. Check its name.")
        paths = [expanded(unquoted(word), self.shell.user_ns) for word in words]
        joined = " ".join(paths)
        return paths if len(paths) > 1 and os.path.exists(paths[0]) and not os.path.exists(joined) else joined

    def _export(self, name: str, options: dict[str, Any]) -> None:
        from dsexplore.report.results import Result, latest, picked_trials

        _refuse_unknown(options, [lambda _, again=False: None])
        try:
            result = variable(bare_name(name), self.shell.user_ns) if name else latest()
        except LookupError:
            raise UsageError(f"There is no variable {name}. Name a result, or leave the name out.") from None
        if not hasattr(result, "to_code"):
            problem = f"{name} has no code to export" if name else "There is no result to export yet"
            raise UsageError(f"{problem}. Run `%dsexplore tune loader` first.")
        trial = picked_trials.get(result) if isinstance(result, Result) else None
        code: str = (result.to_code() if trial is None else result.to_code(trial)).rstrip()  # type: ignore[union-attr]
        if not options.get("again") and self._notebook.holds(code):
            print("This code has a cell already. `%dsexplore export --again` adds it once more.")
            return
        self._notebook.note_export(code)
        self.shell.set_next_input(code, replace=False)


def _run(options: str, command: str) -> Any:
    _, flags = parse(re.sub(r"\s-o(?=[\s=])", " --output", options))
    command = command.strip().removeprefix("-- ")
    if not command or command.startswith("--"):
        raise UsageError(f"%dsexplore run needs a command, after --seconds and -o.\n{USAGE}")
    try:
        return dx.profile_script(command, **options_of(flags, {}))
    except DsexploreError as error:
        raise UsageError(str(error)) from None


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
