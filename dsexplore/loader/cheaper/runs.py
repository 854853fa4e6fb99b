"""Finds the longest run of fixed statements that starts at a place, and what has to move for it."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field

from dsexplore.loader.cheaper.context import Context
from dsexplore.loader.cheaper.ledger import Scope
from dsexplore.loader.cheaper.reader import Reader
from dsexplore.loader.cheaper.samples import at_entry
from dsexplore.loader.cheaper.trees import (
    assigned,
    jumps,
    live_before,
    load,
    surely_assigned,
    used,
)
from dsexplore.loader.cheaper.values import GIVEN, Doubt, Effects, Premise

ON_MEMORY = ("fromarray", "frombuffer")  # Pillow's, which may share that of their argument


@dataclass(frozen=True)
class Place:
    """Of a block: the variables that are surely set at its start, read after it, and read after an exception in it."""

    bound: set[str]
    live_after: set[str]
    live_on_error: set[str] = field(default_factory=set)
    catches: bool = False


@dataclass
class Run:
    """Statements that move `before` it, its own, and those that are put off until `after` it."""

    scope: Scope = field(default_factory=dict)
    before: list[ast.stmt] = field(default_factory=list)
    own: list[ast.stmt] = field(default_factory=list)
    after: list[ast.stmt] = field(default_factory=list)
    steps: int = 0


class RunFinder:
    """`whole` has read the function. `premises` has those of the lookups that runs rest on."""

    def __init__(self, context: Context, whole: Reader) -> None:
        self.premises: list[Premise] = []
        self._context = context
        self._scopes = whole.scopes
        self._written = whole.written
        self._alone: dict[int, tuple[Effects, bool]] = {}

    def effects_of(self, statement: ast.stmt) -> Effects:
        return self.read_alone(statement)[0]

    def read_alone(self, statement: ast.stmt) -> tuple[Effects, bool]:
        """Its effects, and whether it only looks values up."""
        if id(statement) not in self._alone:
            scope = at_entry(self._scopes[id(statement)])
            effects = Reader(self._context).read([statement], scope)
            is_lookup = effects.kind == "fixed" and not effects.has("work", "edit", "opaque") and not jumps(statement)
            is_new = isinstance(getattr(statement, "value", None), ast.List | ast.Dict)  # which a run may go on to fill
            self._alone[id(statement)] = (effects, is_lookup and not is_new)
            if effects.kind == "fixed" and not effects.has("work"):  # later statements rest on what it gives
                self.premises += effects.each(Premise)
        return self._alone[id(statement)]

    def longest_run(
        self, statements: list[ast.stmt], place: Place, most_steps: int | None = None
    ) -> tuple[Run, list[ast.stmt]]:
        """The run that starts with the first statement, and the statements that it has not reached."""
        run = Run()
        if self.read_alone(statements[0])[1]:
            return run, statements
        for at, statement in enumerate(statements):
            effects, is_lookup = self.read_alone(statement)
            may_move = not place.live_on_error & assigned(*run.own, *run.after, statement)
            may_put_off = may_move and not (place.catches and effects.has("draw"))  # an error would skip the draw
            is_done = run.steps == most_steps or bool(place.live_on_error & assigned(*run.own))
            may_leave = self.usual(*run.own) != run.own  # and then later lookups might raise
            if is_lookup and may_move and not may_leave and self._can_precede(statement, run.own + run.after):
                run.before.append(statement)
            elif not is_done and (may_move or not run.after) and self._can_join(statements[at:], run, place):
                run.scope = self._scope_with(statement, run)
                run.own.append(statement)
                run.steps += effects.has("work")
            elif run.own and not is_done and may_put_off and _can_be_put_off(statement, effects):
                run.after.append(statement)
            else:
                return self._trimmed(run), statements[at:]
        return self._trimmed(run), []

    def _scope_with(self, statement: ast.stmt, run: Run) -> Scope:
        """The run's inputs, once this statement has joined it."""
        before = self._scopes[id(statement)]
        touched = (used(statement) | assigned(statement)) - assigned(*run.own)
        return {**{name: before[name] for name in touched & before.keys()}, **run.scope}

    def _trimmed(self, run: Run) -> Run:
        """Without the gathering at its end, which would only put more into the store."""
        while run.own and not self.effects_of(last := run.own[-1]).has("work") and not _computes(last):
            run.after.insert(0, run.own.pop())
        return run

    def _can_precede(self, statement: ast.stmt, others: Sequence[ast.stmt]) -> bool:
        """Whether it may move up past these."""
        if used(statement) & assigned(*others) or assigned(statement) & (used(*others) | assigned(*others)):
            return False
        sharing = [each for each in others if self._tags(each) & self._tags(statement)]
        if not sharing:
            return True
        scope = self._scopes[id(statement)]
        moves_in_file = any(scope[name].role == "open file" for name in used(statement) & scope.keys())
        may_edit = any(self.effects_of(each).has("edits given", "draw") for each in [statement, *sharing])
        return not may_edit and not (moves_in_file and any(isinstance(each, ast.Call) for each in ast.walk(statement)))

    def _tags(self, statement: ast.stmt) -> set[str]:
        """Of the objects in the variables that it reads."""
        scope = self._scopes[id(statement)]
        return {tag for name in used(statement) & scope.keys() - {"self"} for tag in scope[name].tags}

    def _can_join(self, statements: list[ast.stmt], run: Run, place: Place) -> bool:
        """Whether the first of these statements can."""
        statement, *rest = statements
        is_plain = not any(isinstance(each, ast.Delete | ast.Import | ast.ImportFrom) for each in ast.walk(statement))
        usual = self.usual(statement)
        if any(map(jumps, usual)) or not is_plain or isinstance(statement, ast.Raise):
            return False
        is_needless = isinstance(statement, ast.If) and not run.steps
        if usual != [statement] and (run.after or is_needless):  # its other way may draw, or return
            return False
        if not self._can_precede(statement, run.after) or self._mixes_files(statement, run):
            return False
        own = self.usual(*run.own, statement)
        live = live_before(run.after + rest, place.live_after)
        outputs = assigned(*own) & live
        if not live_before(own, outputs) & assigned(*own) <= place.bound | surely_assigned(run.before):
            return False
        scope = self._scope_with(statement, run)
        effects, may_be_view = self.read_run(own, scope, outputs)
        inputs = {name: scope[name] for name in live_before(own, outputs) & scope.keys()}
        if may_be_view and self._is_input_edited(statement, inputs, live - outputs):
            return False
        makes_picture = any(getattr(node, "attr", "") in ON_MEMORY for each in own for node in ast.walk(each))
        if rest and makes_picture and self._are_edited_together(outputs, rest):
            return False
        return effects.can_be_kept and not (run.after and effects.has("opaque"))

    def _is_input_edited(self, statement: ast.stmt, inputs: Scope, live: set[str]) -> bool:
        """A later edit has to reach both a view and the input that it is a view of."""
        edited = self._written & {tag for name in inputs.keys() - {"self"} for tag in inputs[name].tags}
        scope = self._scopes[id(statement)]
        return any(scope[name].tags & edited for name in scope.keys() & live - {"self"})

    def _are_edited_together(self, outputs: set[str], rest: list[ast.stmt]) -> bool:
        """The store notices arrays that share memory, but not a picture that was made on an array's."""
        scope = self._scopes[id(rest[0])]
        written = [tag for name in outputs & scope.keys() for tag in scope[name].tags & self._written]
        return len(set(written)) < len(written) and any(self.effects_of(each).has("edits given") for each in rest)

    def usual(self, *statements: ast.stmt) -> list[ast.stmt]:
        """As they run where nothing is caught, logged or skipped. Elsewhere these raise, and the run is done again."""
        usual: list[ast.stmt] = []
        for statement in statements:
            if isinstance(statement, ast.Try) and not statement.finalbody:
                usual += statement.body + statement.orelse
            elif isinstance(statement, ast.If) and not statement.orelse and self._is_exception(statement):
                usual.append(ast.If(statement.test, [ast.Raise(load("LookupError"))], []))
            else:
                usual.append(statement)
        return usual

    def _is_exception(self, statement: ast.If) -> bool:
        only_tells = all(isinstance(each, ast.Expr) for each in statement.body)
        return jumps(statement.body[-1]) or (only_tells and self.effects_of(statement).kind == "unknown")

    def _mixes_files(self, statement: ast.stmt, run: Run) -> bool:
        """A file that is drawn at random is kept by itself, as it would seldom come again with the same other one."""
        own = Effects([event for each in run.own for event in self.effects_of(each).events])
        new = self.effects_of(statement)
        is_other_pick = new.has("picked") and not own.has("picked")
        return own.has("file") and (is_other_pick or (new.has("file") and own.has("picked")))

    def read_run(self, statements: list[ast.stmt], scope: Scope, outputs: set[str]) -> tuple[Effects, bool]:
        """Its effects, and whether an output may share memory with an input."""
        reader = Reader(self._context)
        inside = at_entry(scope)
        reader.read(statements, inside)
        values = [inside[name] for name in sorted(outputs & inside.keys())]
        for value in values:
            reader.consume(value)
        return Effects(reader.events), any(GIVEN in value.tags for value in values)


def _can_be_put_off(statement: ast.stmt, effects: Effects) -> bool:
    """Whether all that it does is known. A draw whose result is not used may shuffle anything."""
    return not (effects.each(Doubt) or effects.has("opaque", "discarded draw") or jumps(statement))


def _computes(statement: ast.stmt) -> bool:
    """Arithmetic and slicing are worth keeping, and the making of a tuple or a dict is not."""
    value = getattr(statement, "value", None)
    is_gathering = isinstance(statement, ast.Assign) and isinstance(value, ast.Tuple | ast.Dict | ast.List | ast.Name)
    return (
        not is_gathering
        and not isinstance(statement, ast.Assert)
        and not (isinstance(statement, ast.If) and not assigned(statement))
    )
