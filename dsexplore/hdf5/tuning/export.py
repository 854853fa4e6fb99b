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


def reader_code(pattern: Pattern, arrays: Sequence[Node], settings: Settings) -> str:
    own = {name: value for name, value in settings.items() if name not in ("reader", "layouts", *OF_EVERY_READER)}
    reader = f"h5_{settings['reader']}"
    modules = {reader: render(reader, own), "h5_batches": _front(pattern, settings)}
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
    lines = render("h5_batches", values).splitlines()
    lines.remove("from dsexplore.hdf5.recipes.h5_select import _h5_reader")  # it stands for whichever reader is chosen
    if isinstance(pattern.rows, range):
        lines[lines.index('_ROWS: Any = "all"')] = f"_ROWS = {pattern.rows!r}"
    for name in pattern.required:
        constant = f"_{name.upper()}"
        lines[lines.index(f"    {name}: Any = {constant},")] = f"    {name}: Any,"
    text = "\n".join(lines)
    unused = {f"_{name.upper()}" for name in pattern.required}
    for node in reversed(ast.parse(text).body):
        target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
        if getattr(target, "id", None) in unused:
            del lines[node.lineno - 1 : node.end_lineno]
    return "\n".join(lines) + "\n"
