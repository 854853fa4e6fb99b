"""Makes one module of several recipes and of those that they import."""

import ast
from collections.abc import Mapping
from typing import Any

from dsexplore.recipes import render

PACKAGE = "dsexplore.recipes."


def assemble(recipes: Mapping[str, Mapping[str, Any]]) -> str:
    """The imports once, then each recipe after the ones that it needs. `recipes` has the settings of each."""
    imports: set[str] = set()
    bodies: dict[str, str] = {}

    def add(recipe: str) -> None:
        # The head is taken from the bare recipe, as the user's values need not be parsed for it.
        head = [node for node in ast.parse(render(recipe, {})).body if isinstance(node, ast.Import | ast.ImportFrom)]
        for node in head:
            module = getattr(node, "module", "")
            if not module.startswith(PACKAGE):
                imports.add(ast.unparse(node))
            elif module.removeprefix(PACKAGE) not in bodies:
                add(module.removeprefix(PACKAGE))
        lines = render(recipe, recipes.get(recipe, {})).split("\n")
        bodies[recipe] = "\n".join(lines[head[-1].end_lineno :]).strip()

    for recipe in recipes:
        add(recipe)
    head = "\n".join(sorted(imports, key=lambda line: (line.startswith("from"), line)))
    return "\n\n\n".join([head, *bodies.values()]) + "\n"
