"""Joins the recipes of one reader into the module that is measured and exported."""

import ast
import os
from collections.abc import Sequence
from contextlib import suppress

from dsexplore.data.formats.base import Node
from dsexplore.hdf5.recipes.h5_files import _h5_paths
from dsexplore.hdf5.tuning.pattern import Pattern
from dsexplore.report.exports.assembling import assemble
from dsexplore.report.exports.rendering import render
from dsexplore.search.result import Settings

BUILT_IN_FILTERS = {"gzip", "lzf", "szip", "shuffle", "fletcher32", "scaleoffset", "nbit"}
OF_EVERY_READER = ("run_rows", "cache_bytes")
FEW_PATHS = 2  # are named one by one
MOST_DEPTH = 3  # a folder that is further above its files may be a whole disk, too large to list
BY_OFFSET = ("mapped", "rows")  # the readers that go around HDF5
IMPORTED_READER = "h5_select"  # the recipe that `read_batches` imports, whose place the chosen reader takes


def reader_code(pattern: Pattern, arrays: Sequence[Node], settings: Settings) -> str:
    own = {name: value for name, value in settings.items() if name not in ("reader", "layouts", *OF_EVERY_READER)}
    modules = {IMPORTED_READER: render(f"h5_{settings['reader']}", own), "h5_batches": _front(pattern, settings)}
    modules["h5_dataset"] = render("h5_dataset", {"row_cache_bytes": pattern.cache_bytes})
    for name in pattern.required:
        modules["h5_dataset"] = _without_default(modules["h5_dataset"], f"_{name.upper()}")
    if layouts := settings.get("layouts"):
        modules["h5_relayout"] = render("h5_relayout", {"layouts": layouts, "source": _spelled(pattern)})
    if any(set(array.filters) - BUILT_IN_FILTERS for array in arrays):
        modules["filters"] = "import hdf5plugin\n"  # which registers the file's filter
    return assemble(modules)


def _spelled(pattern: Pattern) -> str | list[str]:
    """The files, as their folder where that has just these."""
    paths = list(pattern.in_turn or pattern.paths)
    if len(paths) == 1:
        return paths[0]
    with suppress(OSError, ValueError):
        folder = os.path.commonpath(paths)
        depth = max(path.count(os.sep) for path in paths) - folder.count(os.sep)
        if len(paths) > FEW_PATHS and depth <= MOST_DEPTH and _h5_paths(folder) == paths:
            return folder
    return paths


def _front(pattern: Pattern, settings: Settings) -> str:
    """The recipe of `read_batches` itself."""
    values = {
        "path": _spelled(pattern),
        "reads": [read.spelled() for read in pattern.reads],
        "batch_size": pattern.batch_size,
        "drop_last": pattern.drop_last,
        "run_rows": settings.get("run_rows", pattern.run_rows),
        "cache_bytes": settings.get("cache_bytes"),
        "in_turn": pattern.by_file,
        "uses_offsets": settings["reader"] in BY_OFFSET,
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
    functions = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)]
    for function in functions:
        for default in (*function.args.defaults, *function.args.kw_defaults):
            if isinstance(default, ast.Name) and default.id == constant:
                line = lines[default.lineno - 1]
                lines[default.lineno - 1] = line[: default.col_offset].rstrip("= ") + line[default.end_col_offset :]
    return "".join(lines)
