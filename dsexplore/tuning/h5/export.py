"""Joins the recipes of one reader into the module that is measured and exported."""

import ast
import re
from collections.abc import Sequence

from dsexplore.recipes import render
from dsexplore.shards.formats.base import Node
from dsexplore.tuning.h5.pattern import Pattern
from dsexplore.tuning.result import Settings

BUILT_IN_FILTERS = {"gzip", "lzf", "szip", "shuffle", "fletcher32", "scaleoffset", "nbit"}
OF_EVERY_READER = ("run_rows", "cache_bytes")
LIBRARIES = ("h5py", "hdf5plugin", "numpy")


def reader_code(pattern: Pattern, arrays: Sequence[Node], settings: Settings) -> str:
    own = {name: value for name, value in settings.items() if name not in ("reader", "layouts", *OF_EVERY_READER)}
    modules = [render(f"h5_{settings['reader']}", own), _front(pattern, settings)]
    modules[:0] = [render(name, {}) for name in re.findall(r"^from dsexplore\.recipes\.(\w+)", modules[0], re.M)]
    if layouts := settings.get("layouts"):
        modules.append(render("h5_relayout", {"layouts": layouts, "source": pattern.paths[0]}))
    if any(set(array.filters) - BUILT_IN_FILTERS for array in arrays):
        modules.append("import hdf5plugin  # registers the file's filter\n")
    return _joined(modules)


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


def _joined(modules: Sequence[str]) -> str:
    """Modules as one, with their imports at its top. What they import from each other is then in it."""
    plain = set()
    named: dict[str, set[str]] = {}
    bodies = []
    for module in modules:
        lines = module.splitlines()
        imports = [node for node in ast.parse(module).body if isinstance(node, ast.Import | ast.ImportFrom)]
        for node in imports:
            if isinstance(node, ast.Import):
                plain.add(lines[node.lineno - 1])
            elif node.module and not node.module.startswith("dsexplore"):
                named.setdefault(node.module, set()).update(alias.name for alias in node.names)
        bodies.append("\n".join(lines[imports[-1].end_lineno :]).strip())
    libraries = sorted(line for line in plain if line.split()[1] in LIBRARIES)
    standard = sorted(plain.difference(libraries))
    standard += [f"from {module} import {', '.join(sorted(named[module]))}" for module in sorted(named)]
    head = "\n".join([*standard, "", *libraries])
    return "\n\n\n".join([head, *filter(None, bodies)]) + "\n"
