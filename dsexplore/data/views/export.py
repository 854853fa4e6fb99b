"""A view as code: the numbers of its rows, and their keys where a library has another order."""

import base64
import json
import os
import re
import zlib
from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from dsexplore.base.secrets import redact
from dsexplore.report.exports.assembling import assemble
from dsexplore.report.exports.rendering import comment, literal, render

if TYPE_CHECKING:
    from dsexplore.data.views.view import View

PLAIN_CHARACTERS = 5000  # a longer constant is compressed, and stands on one line
RECIPES = {"tar": "view_samples", "folder": "view_files"}


def code_of(view: "View") -> str:
    source = view.source
    recipe = RECIPES.get(source.kind, "view_rows")
    constants: dict[str, object] = {"ROW_NUMBERS": view.row_numbers.tolist()}
    if source.kind == "folder":
        constants["KEYS"] = _keys(view)
    elif source.kind == "tar":
        constants["KEYS"] = _keys_by_shard(view)
    counts = [shard.known_rows for shard in source.shards]
    count = None if None in counts else sum(filter(None, counts))
    code = assemble({recipe: render(recipe, {"view_count": count})})
    literals = {name: _constant(value) for name, value in constants.items()}
    head, first, rest = code.partition("\nROW_NUMBERS")
    if any(text.startswith("_view_unpacked") for text in literals.values()):
        imports, _, function = render("view_packed", {}).partition("from typing import Any as _Any\n")
        head = f"{imports}{head}{function}\n"
    rest = re.sub(r"^(ROW_NUMBERS|KEYS): .*", lambda line: f"{line[1]} = {literals[line[1]]}", first + rest, flags=re.M)
    title = comment(f"From {redact(source.name)}: {view._description()}.")
    return f"{title}{head}{rest}\n\n# Then: dataset = select_rows(dataset)\n"


def _keys(view: "View") -> list[str]:
    return [row["__key__"] for row in view.shards[0].rows_at(np.arange(len(view)), ["__key__"])]


def _keys_by_shard(view: "View") -> dict[str, list[str]]:
    """A shard goes by as much of the end of its path as tells it from the others."""
    paths = [redact(shard.path).split("?")[0].replace(os.sep, "/").split("/") for shard in view.source.shards]
    depth = 1
    while len({tuple(path[-depth:]) for path in paths}) < len(set(map(tuple, paths))):
        depth += 1
    names = {shard: "/".join(path[-depth:]) for shard, path in zip(view.source.shards, paths, strict=True)}
    keys = defaultdict(list)
    rising = np.argsort(view.row_numbers)
    for at, row in zip(rising, view.shards[0].rows_at(rising, ["__key__"]), strict=True):
        keys[names[view._reader.origin(at)[0]].removesuffix(" -").strip("'\"")].append(row["__key__"])
    return dict(keys)


def _constant(value: object) -> str:
    if len(repr(value)) <= PLAIN_CHARACTERS:
        return literal(value)
    packed = zlib.compress(json.dumps(value, separators=(",", ":")).encode())
    return f'_view_unpacked("{base64.b64encode(packed).decode()}")'
