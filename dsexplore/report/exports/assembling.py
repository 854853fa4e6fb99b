"""Makes one module of several recipes and of those that they import."""

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Mapping

from dsexplore.report.exports.rendering import render

# A recipe is cut at these without being parsed, as the user's values in it can be many megabytes.
AFTER_IMPORTS = re.compile(r"^(?!import |from |[ )]|$)|\Z", re.MULTILINE)
AFTER_SETTINGS = re.compile(r"^(?=def |class |@)|\Z", re.MULTILINE)


def assemble(rendered: Mapping[str, str]) -> str:
    """The imports once, the settings, and then each recipe after the ones that it needs. `rendered` is by name."""
    imports: list[ast.stmt] = []
    settings: dict[str, str] = dict.fromkeys(rendered, "")
    bodies: dict[str, str] = {}

    def add(recipe: str) -> None:
        head, rest = _cut(rendered.get(recipe) or render(recipe, {}), AFTER_IMPORTS)
        for node in ast.parse(head).body:
            module = getattr(node, "module", "")
            name = module.rpartition(".")[2]
            if not module.startswith("dsexplore."):
                imports.append(node)
            elif name not in bodies:
                add(name)
        settings[recipe], bodies[recipe] = _cut(rest, AFTER_SETTINGS)

    for recipe in rendered:
        add(recipe)
    top = "\n\n".join(filter(None, [*_import_blocks(imports), "\n".join(filter(None, settings.values()))]))
    return "\n\n\n".join(filter(None, [top, *bodies.values()])) + "\n"


def _cut(text: str, place: re.Pattern[str]) -> tuple[str, str]:
    at = next(place.finditer(text)).start()
    return text[:at].strip(), text[at:].strip()


def _import_blocks(imports: list[ast.stmt]) -> list[str]:
    """Python's own modules, and then the libraries."""
    lines = defaultdict[str, set[str]](set)
    for node in imports:
        if isinstance(node, ast.ImportFrom):
            lines[str(node.module)] |= {f"from {node.module} import {ast.unparse(alias)}" for alias in node.names}
        elif isinstance(node, ast.Import):
            lines[node.names[0].name].add(ast.unparse(node))
    blocks: dict[bool, list[str]] = {True: [], False: []}
    for module, own in lines.items():
        blocks[module.partition(".")[0] in sys.stdlib_module_names] += own
    return ["\n".join(sorted(block, key=lambda line: (line.startswith("from"), line))) for block in blocks.values()]
