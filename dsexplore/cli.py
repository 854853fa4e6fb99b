"""The command line, for a node with no notebook. It exits 0 if all is well, 1 on errors found, 2 on a wrong call."""

import argparse
import json
import os
import re
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import dsexplore as dx
from dsexplore.base.errors import DamagedFileError, DsexploreError, OptionError
from dsexplore.base.spelling import as_flags
from dsexplore.base.units import printable

if TYPE_CHECKING:
    from dsexplore.report.results import Result

FAILING = {"error": ("error",), "warning": ("error", "warning"), "info": ("error", "warning", "info"), "never": ()}
READ_OPTIONS: dict[str, dict[str, Any]] = {
    "key": {"help": "the HDF5 array or the JSON list that has the rows"},
    "encoding": {"help": "of JSON and CSV, if not UTF-8"},
    "delimiter": {"help": "of CSV"},
    "decimal": {"help": "the decimal mark of CSV"},
    "header": {"action": argparse.BooleanOptionalAction, "help": "whether CSV starts with its names"},
    "skip_rows": {"type": int, "metavar": "N", "help": "the lines above the header"},
    "quoted": {"action": argparse.BooleanOptionalAction, "help": "whether fields can be in quotation marks"},
    "bad_lines": {"choices": ["skip", "pad"], "help": "what to do with a line that does not parse"},
    "numbers": {"choices": ["loose", "strict"], "help": "whether $5, (5) and 5 000 in CSV are numbers"},
    "orient": {"choices": ["index", "columns"], "help": "what the outer names of a JSON object of objects are"},
}
# The flags that take no value, each with how to turn it off.
SWITCHES = {
    **{f"--{name}": "Leave it out." for name in ("deep", "skip", "code", "json", "html")},
    **{f"--{name}": f"Write --no-{name}." for name in ("header", "quoted", "shuffle")},
}


def _say(text: str) -> None:
    """A reader that leaves early, as `| head` does, must not change the exit status."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dsexplore", description="Check and pack a dataset, profile a training script, and compare results."
    )
    parser.add_argument("--version", action="version", version=dx.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    check = commands.add_parser("check", help="check the files of a source")
    manifest = commands.add_parser("manifest", help="record the size and SHA-256 of each file")
    pack = commands.add_parser("pack", help="write a source as WebDataset or Parquet shards")
    for command in (check, manifest, pack):
        command.add_argument("source", nargs="+", help="files, a folder, a glob or a brace pattern")
        command.add_argument("--config", help="one dataset in a cache of several")
    check.add_argument("--split", help="check only this split")
    check.add_argument("--deep", action="store_true", help="read every byte, and decode every row")
    check.add_argument("--tokenizer", metavar="FOLDER", help="count the tokens of each row; implies --deep")
    check.add_argument("--max-length", type=int, metavar="TOKENS", help="name the rows that are longer")
    for name, settings in READ_OPTIONS.items():
        check.add_argument(f"--{name.replace('_', '-')}", **settings)
    check.add_argument("--manifest", metavar="FILE", help="compare every file with this manifest")
    check.add_argument(
        "--fail-on", choices=FAILING, default="error", help="the least severity of a finding that makes it exit 1"
    )
    output = check.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print the report as JSON")
    output.add_argument("--code", action="store_true", help="print the module with load_intact() or without_bad_rows()")
    manifest.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="where to write it; else a last argument that is no source, or manifest.json. "
        "The manifest of other data is never replaced",
    )
    _add_saved(commands)
    _add_pack_options(pack)
    _add_run_options(commands.add_parser("run", help="profile a training script, and end with its own status"))
    return parser


def _add_run_options(run: argparse.ArgumentParser) -> None:
    run.add_argument("-o", "--output", metavar="FILE", help="a .json or .html file, or a folder for several nodes")
    run.add_argument("--seconds", type=float, help="end the script after this time")
    run.add_argument("words", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="such as: -- python train.py")


def _run(options: argparse.Namespace) -> int:
    from dsexplore.scripts.profiler import run_from_shell

    words = options.words[1:] if options.words[:1] == ["--"] else options.words
    return run_from_shell(words, options.seconds, options.output)


def _add_pack_options(pack: argparse.ArgumentParser) -> None:
    pack.add_argument("destination", help="a path or a URL, such as out/train-%%04d.tar or out/train-%%04d.parquet")
    pack.add_argument("--shard-size", default="500MB", metavar="SIZE", help="the most for a shard (500MB)")
    pack.add_argument("--shuffle", action=argparse.BooleanOptionalAction, default=True, help="across all shards")
    pack.add_argument("--seed", type=int, default=0, help="of the shuffle")
    pack.add_argument("--split", help="pack only this split")
    pack.add_argument("--where", metavar="CONDITION", help="pack only the rows of one split that meet it, in SQL")
    pack.add_argument("--skip", action="store_true", help="run a deep check first, and leave out what is at fault")
    pack.add_argument("--code", action="store_true", help="print the module with load_shards()")
    for name, settings in READ_OPTIONS.items():
        pack.add_argument(f"--{name.replace('_', '-')}", **settings)


def _pack(options: argparse.Namespace) -> int:
    reading = {name: getattr(options, name) for name in ("split", "config", *READ_OPTIONS)}
    writing = {name: getattr(options, name) for name in ("shard_size", "shuffle", "seed")}
    report = dx.check_data(options.source, deep=True, **reading) if options.skip else None
    if options.where:
        view = dx.open(options.source, **reading).where(options.where)
        packed = dx.pack(view, options.destination, skip=report, **writing)
    else:
        packed = dx.pack(options.source, options.destination, skip=report, **writing, **reading)
    if options.code:
        _say(packed.to_code())
        return 0
    last = f"The manifest is {packed.manifest}. Add --code for the module that loads the shards."
    for line in (packed.verdict, *packed.splits, *packed.notes, last):
        _say(printable(str(line)))
    return 0


def _add_saved(commands: Any) -> None:
    show = commands.add_parser("show", help="print a saved result")
    show.add_argument("file", help="what save() or run wrote, or a folder with the files of a job's nodes")
    compare = commands.add_parser("compare", help="compare two saved results, and exit 1 on a regression")
    compare.add_argument("before", help="a file or a folder, as for show")
    compare.add_argument("after")
    for command in (show, compare):
        command.add_argument("-o", "--output", metavar="FILE", help="also save it, as .json or .html")
        form = command.add_mutually_exclusive_group()
        form.add_argument("--html", action="store_true", help="print it as one page")
        form.add_argument("--json", action="store_true", help="print it as JSON")


def _print(result: "Result", options: argparse.Namespace) -> None:
    from dsexplore.report.saving.files import page_of, shown_from

    if options.output:
        result.save(options.output)
    if options.json:
        _say(json.dumps(result.to_dict(), indent=1))
    elif options.html:  # in ASCII, whatever the terminal's encoding
        _say(page_of(result, "page.html").encode("ascii", "xmlcharrefreplace").decode())
    else:
        text = str(shown_from(result, options.file)) if options.command == "show" else result._text(with_steps=False)
        _say("\n".join(map(printable, text.split("\n"))))


def _show(options: argparse.Namespace) -> int:
    _print(_saved(options.file), options)
    return 0


def _compare(options: argparse.Namespace) -> int:
    comparison = dx.compare(_saved(options.before), _saved(options.after))
    _print(comparison, options)
    if comparison.regressed:
        return 1
    return 2 if comparison.gap else 0


def _saved(path: str) -> "Result":
    """A damaged file is a wrong call here, as status 1 would read as a regression."""
    try:
        result: Result = dx.load(path)
    except DamagedFileError as error:
        raise OptionError(str(error)) from None
    return result


def _write_manifest(options: argparse.Namespace) -> int:
    sources = options.source
    output = options.output
    if not output and len(sources) > 1 and _is_output(sources[-1]):
        output = sources.pop()
    written = dx.write_manifest(sources, output or "manifest.json", config=options.config)
    _say(printable(f"Wrote {written}"))
    return 0


def _is_output(argument: str) -> bool:
    """Whether a last argument names the manifest, and not one more source."""
    is_source = os.path.exists(argument) or re.search("[*?{:]", argument)
    return argument.endswith(".json") or not is_source


def _check(options: argparse.Namespace) -> int:
    passed_on = ("deep", "tokenizer", "max_length", "manifest", "split", "config", *READ_OPTIONS)
    report = dx.check_data(options.source, **{name: getattr(options, name) for name in passed_on})
    if options.json:
        _say(json.dumps(report.to_dict(), indent=1))
    elif options.code:
        _say(report.to_code())
    else:
        for line in (report.verdict, *report.findings, report.coverage):
            _say(printable(str(line)))
        if report.code and not report.ok:
            _say("Add --code for a module that works round this.")
        elif report.load_call:
            _say(report.load_call)
    return int(any(finding.severity in FAILING[options.fail_on] for finding in report.findings))


def _parsed(arguments: Sequence[str]) -> argparse.Namespace:
    """The False of `--deep False` would pass for a source, or for where to write."""
    parser = _parser()
    for flag, word in pairwise(arguments if arguments[:1] != ["run"] else ()):
        if flag in SWITCHES and word.lower() in ("true", "false") and not os.path.exists(word):
            advice = f"Write {flag} alone." if word.lower() == "true" else SWITCHES[flag]
            parser.error(f"{flag} takes no value. {advice}")
    return parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parsed(list(sys.argv[1:] if arguments is None else arguments))
    commands = {
        "check": _check,
        "manifest": _write_manifest,
        "pack": _pack,
        "show": _show,
        "compare": _compare,
        "run": _run,
    }
    command = commands[options.command]
    # What --json and --code print is for Python, and is the same as from Python.
    is_for_python = command in (_show, _compare) or (command is _check and (options.json or options.code))
    try:
        # A script would inherit the variable that `as_flags` sets.
        with nullcontext() if is_for_python or command is _run else as_flags():
            return command(options)
    except DsexploreError as error:
        print(printable(f"dsexplore: {error}"), file=sys.stderr)
        return 1 if isinstance(error, DamagedFileError) else 2
