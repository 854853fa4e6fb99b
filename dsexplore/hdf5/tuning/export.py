"""Joins the recipes of one reader into the module that is measured and exported."""

import ast
from collections.abc import Sequence

from dsexplore.data.formats.base import Node
from dsexplore.hdf5.tuning.pattern import Pattern
from dsexplore.report.exports.assembling import assemble
from dsexplore.report.exports.rendering import render
from dsexplore.search.result import Settings

BUILT_IN_FILTERS = {"gzip", "lzf", "szip", "shuffle", "fletcher32", "scaleoffset", "nbit"}
OF_EVERY_READER = ("run_rows", "cache_bytes")
IMPORTED_READER = "h5_select"  # the recipe that `read_batches` imports, whose place the chosen reader takes


def reader_code(pattern: Pattern, arrays: Sequence[Node], settings: Settings) -> str:
    own = {name: value for name, value in settings.items() if name not in ("reader", "layouts", *OF_EVERY_READER)}
    modules = {IMPORTED_READER: render(f"h5_{settings['reader']}", own), "h5_batches": _front(pattern, settings)}
    if layouts := settings.get("layouts"):
        modules["h5_relayout"] = render("h5_relayout", {"layouts": layouts, "source": pattern.paths[0]})
    if any(set(array.filters) - BUILT_IN_FILTERS for array in arrays):
        modules["filters"] = "import hdf5plugin\n"  # which registers the file's filter
    return assemble(modules)


def _front(pattern: Pattern, settings: Settings) -> str:
    """The recipe of `read_batches` itself."""
    paths = pattern.in_turn or pattern.paths
    values = {
        "path": list(paths) if len(paths) > 1 else paths[0],
        "reads": [read.spelled() for read in pattern.reads],
        "batch_size": pattern.batch_size,
        "drop_last": pattern.drop_last,
        "run_rows": settings.get("run_rows", pattern.run_rows),
        "cache_bytes": settings.get("cache_bytes"),
    }
    source = render("h5_batches", values)
    if isinstance(pattern.rows, range):  # which is no literal, and so is beyond `render`
        source = _with_statement(source, "_ROWS", f"_ROWS = {pattern.rows!r}\n")
    for name in pattern.required:
        constant = f"_{name.upper()}"
        source = _with_statement(_without_default(source, constant), constant, "")
    return source


def _with_statement(source: str, constant: str, statement: str) -> str:
    """With another statement in place of the one that defines a constant."""
    lines = source.splitlines(keepends=True)
    for node in ast.parse(source).body:
        target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
        if isinstance(target, ast.Name) and target.id == constant:
            lines[node.lineno - 1 : node.end_lineno] = [statement]
    return "".join(lines)


def _without_default(source: str, constant: str) -> str:
    """The argument whose default is this constant becomes a required one."""
    lines = source.splitlines(keepends=True)
    functions = [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)]
    for function in functions:
        for default in (*function.args.defaults, *function.args.kw_defaults):
            if isinstance(default, ast.Name) and default.id == constant:
                line = lines[default.lineno - 1]
                lines[default.lineno - 1] = line[: default.col_offset].rstrip("= ") + line[default.end_col_offset :]
    return "".join(lines)
