"""The command line, for a node with no notebook. It exits 0 if all is well, 1 on errors found, 2 on a wrong call."""

import argparse
import json
import os
import re
import sys
from collections.abc import Sequence
from typing import Any

import dsexplore as dx
from dsexplore.base.errors import DamagedFileError, DsexploreError

READ_OPTIONS: dict[str, dict[str, Any]] = {
    "key": {"help": "the HDF5 array or the JSON list that has the rows"},
    "encoding": {"help": "of JSON and CSV, if not UTF-8"},
    "delimiter": {"help": "of CSV"},
    "decimal": {"help": "the decimal mark of CSV"},
    "header": {"action": argparse.BooleanOptionalAction, "help": "whether CSV starts with its names"},
    "skip_rows": {"type": int, "metavar": "N", "help": "the lines above the header"},
    "quoted": {"action": argparse.BooleanOptionalAction, "help": "whether fields can be in quotation marks"},
    "bad_lines": {"choices": ["skip", "pad"], "help": "what to do with a line that does not parse"},
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dsexplore", description="Name the damaged files and the bad rows of a dataset."
    )
    parser.add_argument("--version", action="version", version=dx.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    check = commands.add_parser("check", help="check the files of a source")
    manifest = commands.add_parser("manifest", help="record the size and SHA-256 of each file")
    for command in (check, manifest):
        command.add_argument("source", nargs="+", help="files, a folder, a glob or a brace pattern")
        command.add_argument("--config", help="one dataset in a cache of several")
    check.add_argument("--split", help="check only this split")
    check.add_argument("--deep", action="store_true", help="read every byte, and decode every row")
    for name, settings in READ_OPTIONS.items():
        check.add_argument(f"--{name.replace('_', '-')}", **settings)
    check.add_argument("--manifest", metavar="FILE", help="compare every file with this manifest")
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
    return parser


def _with_flags(text: str) -> str:
    """Advice for Python, with each option as its flag."""

    def flag(match: re.Match[str]) -> str:
        name, value = match[1].replace("_", "-"), match[2] or ""
        return f"--{'no-' * (value == 'False')}{name}" + f" {value}" * (value not in ("", "True", "False"))

    names = "|".join([*READ_OPTIONS, "deep", "manifest", "split", "config"])
    return re.sub(rf"""(?<= )({names})=(True|False|\d+|"[^"]*"|'[^']*')?(?=[ .,]|$)""", flag, text)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        if options.command == "manifest":
            last = options.source[-1]
            is_new = last.endswith(".json") or not (os.path.exists(last) or re.search("[*?{:]", last))
            last_is_output = not options.output and len(options.source) > 1 and is_new
            output = options.source.pop() if last_is_output else options.output or "manifest.json"
            print(f"Wrote {dx.write_manifest(options.source, output, config=options.config)}")
            return 0
        report = dx.check_data(
            options.source,
            deep=options.deep,
            manifest=options.manifest,
            split=options.split,
            config=options.config,
            **{name: getattr(options, name) for name in READ_OPTIONS},
        )
    except DsexploreError as error:
        print(f"dsexplore: {_with_flags(str(error))}", file=sys.stderr)
        return 1 if isinstance(error, DamagedFileError) else 2
    if options.json or options.code:
        print(json.dumps(report.to_dict(), indent=1) if options.json else report.to_code())
    else:
        way_on = "Add --code for a module that works round this." if report.code and not report.ok else report.load_call
        lines = [_with_flags(str(each)) for each in (report.verdict, *report.findings, report.coverage)]
        print(*lines, *filter(None, [way_on]), sep="\n")
    return 0 if report.ok else 1
