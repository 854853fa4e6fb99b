"""Finds the line of the user's that made a value, and reads from it whether the next run would make the same."""

import ast
import copy
import linecache
import re
import sys
import types
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from dsexplore.base.usercode import cell_files, is_user_file
from dsexplore.builds.tuning.fingerprints.slots import Slot

FRESH_CALLS = re.compile(
    r"(.*\.)?(uuid[14]|time_ns|perf_counter|monotonic|now|utcnow|today|getpid|mkdtemp|mkstemp|mktemp|urandom"
    r"|TemporaryDirectory|NamedTemporaryFile|token_hex|token_urlsafe|generate_id)|(time\.)?time"
)
WITHOUT_SEED = re.compile(r"(.*\.)?(default_rng|Random|RandomState)|time\.(ctime|asctime|localtime|gmtime)")
DRAWS = re.compile(r"((np|numpy)\.)?random\.[a-z_]+|torch\.rand\w*")
SEEDING = re.compile(r"seed\w*\(")
MOST_VARIABLES = 30  # that are followed from one line
ORDERING_CALLS = ("list", "tuple", "enumerate", "zip")


class Assignment(NamedTuple):
    """`scope` has the names of the classes and functions around it. `target` is such as "x", ".x" or "x="."""

    file: str
    scope: tuple[str, ...]
    target: str
    value: ast.expr


class Source:
    """The user's files and cells that the slots come from."""

    def __init__(self, slots: list[Slot]) -> None:
        things = [slot.value for slot in slots]
        things += [member for thing in things for kind in type(thing).__mro__ for member in vars(kind).values()]
        files = [thing.__code__.co_filename for thing in things if type(thing) is types.FunctionType]
        files += [getattr(thing, "__file__", "") for thing in things if type(thing) is types.ModuleType]
        files = [*cell_files(), getattr(sys.modules["__main__"], "__file__", ""), *files]
        self._texts = {file: "".join(linecache.getlines(file)) for file in files if file and is_user_file(file)}

    def has(self, text: str) -> bool:
        return any(text in source for source in self._texts.values())

    @cached_property
    def _assignments(self) -> dict[str, list[Assignment]]:
        found: dict[str, list[Assignment]] = {}
        for file, text in self._texts.items():
            with suppress(SyntaxError, ValueError):
                for each in _assignments(file, (), ast.parse(text)):
                    found.setdefault(each.target, []).append(each)
        return found

    def lines_that_make(self, slot: Slot) -> Iterator[Assignment]:
        """The last line of each kind that gives it a value, with what its variables stand for written out."""
        for made in self._own_lines(slot):
            scope = made.scope[:-1] if made.target.endswith("=") else made.scope
            yield made._replace(value=_Expander(self, scope).visit(copy.deepcopy(made.value)))

    def last_value(self, name: str, scope: tuple[str, ...]) -> ast.expr | None:
        """Of a variable of that scope, or of a constant of the module. None for a list that is sorted afterwards."""
        lines = [each for each in self._assignments.get(name, []) if each.scope == (() if name.isupper() else scope)]
        return lines[-1].value if lines and not self.has(f"{name}.sort(") else None

    def _own_lines(self, slot: Slot) -> Iterator[Assignment]:
        holder = slot.holder
        names = self._assignments.get(slot.key, [])
        keywords = self._assignments.get(f"{slot.key}=", [])
        if slot.role == "attribute":
            classes = {kind.__name__ for kind in (holder if isinstance(holder, type) else type(holder)).__mro__}
            own = [each for each in self._assignments.get(f".{slot.key}", []) if classes.intersection(each.scope)]
            yield from own or [each for each in names if classes.intersection(each.scope[-1:])][-1:]
            yield from [each for each in keywords if classes.intersection(each.scope[-1:])][-1:]
        elif slot.role == "global":
            file = getattr(holder, "__file__", None)  # of a module, whose variables are its own
            yield from [each for each in names if not each.scope and file in (None, each.file)][-1:]
        elif slot.role == "closure variable":
            around = set(holder.__qualname__.split(".")[:-1])
            yield from [each for each in names if around.intersection(each.scope[-1:])][-1:]
        elif slot.role == "default":
            yield from [each for each in keywords if each.scope[-1:] == (holder.__name__,)][-1:]
        elif slot.key:
            yield from [each for each in keywords if each.scope[-1:] in (("dict",), ("partial",))][-1:]

    def is_fresh(self, node: ast.AST) -> bool:
        """Whether it gives another value in each run. What an object or a dict is given has a slot of its own."""
        if isinstance(node, ast.Lambda | ast.Dict):
            return False
        if not isinstance(node, ast.Call):
            return any(map(self.is_fresh, ast.iter_child_nodes(node)))
        name = ast.unparse(node.func)
        if FRESH_CALLS.fullmatch(name) or (name in ("time.strftime", "strftime") and len(node.args) == 1):
            return True
        if WITHOUT_SEED.fullmatch(name):
            return not node.args and not node.keywords
        if DRAWS.fullmatch(name):
            return not any(map(SEEDING.search, self._texts.values()))
        for factory in (each.value for each in node.keywords if each.arg == "default_factory"):
            return self.is_fresh(factory.body if isinstance(factory, ast.Lambda) else ast.Call(factory, [], []))
        is_wrapper = name in ("str", "int", "Path", "pathlib.Path") or name.endswith((".join", ".format"))
        return any(map(self.is_fresh, [node.func, *(node.args if is_wrapper else ())]))


class _Expander(ast.NodeTransformer):
    """Puts its value in the place of each variable, once."""

    def __init__(self, source: Source, scope: tuple[str, ...]) -> None:
        self._source = source
        self._scope = scope
        self._seen: set[str] = set()

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self._seen or len(self._seen) >= MOST_VARIABLES:
            return node
        self._seen.add(node.id)
        value = self._source.last_value(node.id, self._scope)
        return ast.copy_location(self.visit(copy.deepcopy(value)), node) if value else node


def is_conditional(node: ast.AST) -> bool:
    return any(isinstance(each, ast.BoolOp | ast.IfExp) for each in ast.walk(node))


def _is_set(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_set(node.left) or _is_set(node.right)
    return isinstance(node, ast.Set | ast.SetComp) or (isinstance(node, ast.Call) and ast.unparse(node.func) == "set")


def orders_a_set(node: ast.AST) -> bool:
    """As `list(set(labels))` does, and `sorted(list(set(labels)))` does not."""
    if isinstance(node, ast.Call):
        inner = node.args if ast.unparse(node.func) in (*ORDERING_CALLS, "dict") else []
    elif isinstance(node, ast.ListComp | ast.DictComp):
        inner = [each.iter for each in node.generators]
    else:
        return isinstance(node, ast.BinOp) and (orders_a_set(node.left) or orders_a_set(node.right))
    return any(_is_set(each) or orders_a_set(each) for each in inner)


def _assignments(file: str, scope: tuple[str, ...], node: ast.AST) -> Iterator[Assignment]:
    if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
        scope = (*scope, node.name)
    for inner, target, value in _targets(node):
        yield Assignment(file, scope + inner, target, value)
    for child in ast.iter_child_nodes(node):
        yield from _assignments(file, scope, child)


def _targets(node: ast.AST) -> Iterator[tuple[tuple[str, ...], str, ast.expr]]:
    """A keyword and a key of a dict have what they are given to as a further scope."""
    if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            if isinstance(target, ast.Name | ast.Attribute):
                yield (), target.id if isinstance(target, ast.Name) else f".{target.attr}", node.value
    elif isinstance(node, ast.Call):
        called = getattr(node.func, "attr", getattr(node.func, "id", ""))
        yield from (((called,), f"{each.arg}=", each.value) for each in node.keywords)
    elif isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        yield from ((("dict",), f"{key.value!s}=", value) for key, value in pairs if isinstance(key, ast.Constant))
    elif isinstance(node, ast.arguments):
        defaults = zip(reversed(node.args), reversed(node.defaults), strict=False)
        yield from (((), f"{argument.arg}=", value) for argument, value in defaults)
