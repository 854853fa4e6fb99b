"""Leaves in an export only what its job needs, so that one recipe serves many jobs and each export stays short."""

import ast
import re
from collections.abc import Iterator, Mapping

INDENT = 4
SWITCH_HEADING = "# Switches."  # the comment above them, which goes with them


def prune(source: str, switches: Mapping[str, bool]) -> str:
    """Settle each `if _SWITCH:`, and drop the imports and private names that nothing uses any more."""
    text = _without_unused(prune_switches(source, switches).splitlines())
    text = re.sub(r"\n{4,}", "\n\n\n", text).strip()
    return re.sub(r"\n{3}(?=_[A-Z_]+ =|from |import )", "\n\n", text) + "\n"


def prune_switches(source: str, switches: Mapping[str, bool]) -> str:
    """Only settle them, as for a recipe that is yet to be joined with those that use it."""
    known = {f"_{name.upper()}": value for name, value in switches.items()}
    lines = [line for line in source.splitlines() if not line.startswith(SWITCH_HEADING)]
    return "\n".join(_settled(lines, known)) + "\n"


def _settled(lines: list[str], switches: Mapping[str, bool]) -> list[str]:
    """Switches stand directly in a function's body."""
    functions = [node for node in ast.walk(ast.parse("\n".join(lines))) if isinstance(node, ast.FunctionDef)]
    for function in sorted(functions, key=lambda node: -node.lineno):  # from the end, so that line numbers hold
        kept: list[str] = []
        at = function.lineno  # the first line that has not been dealt with, from 0
        for node in function.body:
            if not (isinstance(node, ast.If) and isinstance(node.test, ast.Name) and node.test.id in switches):
                continue
            body_end = node.body[-1].end_lineno or 0
            is_on = switches[node.test.id]
            branch = lines[node.lineno : body_end] if is_on else lines[body_end + 1 : node.end_lineno]
            kept += lines[at : node.lineno - 1] + [line[INDENT:] for line in branch]
            at = node.end_lineno or 0
            if is_on and isinstance(node.body[-1], ast.Return):  # the rest cannot be reached
                at = function.end_lineno or 0
                break
        lines[function.lineno : at] = kept
    return lines


def _without_unused(lines: list[str]) -> str:
    statements = ast.parse("\n".join(lines)).body
    used = set[str]()
    for node in reversed(statements):  # a recipe defines each name above the places that use it
        names = set(_bound_names(node))
        is_public = not isinstance(node, ast.Import | ast.ImportFrom) and not any(n.startswith("_") for n in names)
        if is_public or names & used:
            used |= {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
        else:
            del lines[node.lineno - 1 : node.end_lineno]
    return "\n".join(lines)


def _bound_names(node: ast.stmt) -> Iterator[str]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield from ((alias.asname or alias.name).partition(".")[0] for alias in node.names)
    elif isinstance(node, ast.FunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.AnnAssign | ast.Assign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        yield from (target.id for target in targets if isinstance(target, ast.Name))
