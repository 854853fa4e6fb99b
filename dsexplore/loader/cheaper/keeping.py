"""Finds the runs of fixed statements in a flattened sample, and puts each into a function whose result is kept."""

import ast
import copy
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from dsexplore.loader.cheaper.context import Context
from dsexplore.loader.cheaper.expressions import Scope
from dsexplore.loader.cheaper.reader import Reader, at_entry
from dsexplore.loader.cheaper.trees import (
    assigned,
    blocks,
    jumps,
    live_before,
    load,
    surely_assigned,
    text,
    used,
)
from dsexplore.loader.cheaper.values import GIVEN, NEW, Doubt, Effects, Premise

Numbering = Callable[[], int | None]  # gives the next run its number, or None where that run is not to be kept


@dataclass(frozen=True)
class Site:
    """A run that is kept. `steps` counts its statements that work, and `lines` is its text."""

    number: int
    lines: Sequence[str]
    steps: int
    has_drawn_file: bool


@dataclass(frozen=True)
class _Place:
    """Of a block: the variables that are surely set at its start, read after it, and read after an exception in it."""

    bound: set[str]
    live_after: set[str]
    live_on_error: set[str] = field(default_factory=set)
    catches: bool = False


@dataclass
class _Run:
    """Statements that move `before` it, its own, and those that are put off until `after` it."""

    scope: Scope = field(default_factory=dict)
    before: list[ast.stmt] = field(default_factory=list)
    own: list[ast.stmt] = field(default_factory=list)
    after: list[ast.stmt] = field(default_factory=list)
    steps: int = 0


class Keeper:
    """`fewer_steps` leaves that many of each run's last steps out of it."""

    def __init__(self, context: Context, whole: Reader, numbering: Numbering, fewer_steps: int) -> None:
        self.sites: list[Site] = []
        self.premises: list[Premise] = []
        self.needs_file_pictures = False  # whether code outside the runs may use what only an opened file has
        self._context = context
        self._scopes = whole.scopes
        self._edited = whole.edited
        self._numbering = numbering
        self._fewer_steps = fewer_steps
        self._alone: dict[int, tuple[Effects, bool]] = {}

    def function(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return self._block(statements, _Place({"self", "index"}, set()))

    def _effects(self, statement: ast.stmt) -> Effects:
        return self._read_alone(statement)[0]

    def _read_alone(self, statement: ast.stmt) -> tuple[Effects, bool]:
        """Its effects, and whether it only looks values up."""
        if id(statement) not in self._alone:
            scope = at_entry(self._scopes[id(statement)])
            effects = Reader(self._context).read([statement], scope)
            values = [scope[name] for name in assigned(statement) if name in scope]
            is_lookup = effects.kind == "fixed" and not effects.has("work", "edit", "opaque") and not jumps(statement)
            makes_container = isinstance(getattr(statement, "value", None), ast.List | ast.Dict)
            is_new = makes_container and any(tag.startswith(NEW) for value in values for tag in value.owner)
            self._alone[id(statement)] = (effects, is_lookup and not is_new)
            if effects.kind == "fixed" and not effects.has("work"):  # later statements rest on what it gives
                self.premises += effects.each(Premise)
        return self._alone[id(statement)]

    def _block(self, statements: list[ast.stmt], place: _Place) -> list[ast.stmt]:
        if any(id(each) not in self._scopes for each in statements):  # it only raises
            return statements
        statements = self._without_idle(statements, place)
        done: list[ast.stmt] = []
        while statements:
            here = dataclasses.replace(place, bound=place.bound | surely_assigned(done))
            run, rest = self._longest_run(statements, here)
            if run.steps and self._fewer_steps:
                run, rest = self._longest_run(statements, here, max(1, run.steps - self._fewer_steps))
            while run.steps and self._gives_step(run, live_before(run.after + rest, place.live_after)):
                run, rest = self._longest_run(statements, here, run.steps - 1)
            if not run.steps:
                done.append(self._within(statements[0], statements[1:], here))
                statements = statements[1:]
                continue
            statements = run.after + rest
            done += run.before + self._kept(run, live_before(statements, place.live_after))
            while self._fewer_steps and statements and self._goes_on(run, statements[0]):
                run.own.append(statements[0])
                done.append(self._left_as_it_is(statements[0]))
                statements = statements[1:]
        return done

    def _gives_step(self, run: _Run, live_after: set[str]) -> bool:
        """Whether a transform that it makes is used after it. No store can hold that."""
        scope = at_entry(run.scope)
        Reader(self._context).read(self._usual(*run.own), scope)
        return any(scope[name].role == "fixed step" for name in assigned(*run.own) & live_after & scope.keys())

    def _goes_on(self, run: _Run, statement: ast.stmt) -> bool:
        """Whether it is one of the steps that were left out of a run."""
        return bool(used(statement) & assigned(*run.own)) and self._effects(statement).can_be_kept

    def _without_idle(self, statements: list[ast.stmt], place: _Place) -> list[ast.stmt]:
        """Flattening leaves assignments that do nothing."""
        needed = []
        for at, statement in enumerate(statements):
            if isinstance(statement, ast.Assign) and len(statement.targets) == 1:
                live = live_before(statements[at + 1 :], place.live_after) | place.live_on_error
                is_same = text(statement.targets[0]) == text(statement.value)
                is_step = isinstance(statement.value, ast.Subscript | ast.Constant)
                is_unused = isinstance(statement.targets[0], ast.Name) and not assigned(statement) & live
                if (is_same or (is_step and is_unused)) and self._read_alone(statement)[1]:
                    continue
            needed.append(statement)
        return needed or [statements[0]]

    def _left_as_it_is(self, statement: ast.stmt) -> ast.stmt:
        self.needs_file_pictures |= self._effects(statement).has("file picture")
        return statement

    def _within(self, statement: ast.stmt, rest: list[ast.stmt], place: _Place) -> ast.stmt:
        """A statement that is not kept itself, with the runs in its blocks kept."""
        if not blocks(statement) or not self._effects(statement).has("work"):
            return self._left_as_it_is(statement)
        live_after = live_before(rest, place.live_after)
        on_error = set(place.live_on_error)
        bound = set(place.bound)
        if isinstance(statement, ast.For | ast.While):
            live_after |= live_before([statement], live_after)
            bound |= assigned(statement.target) if isinstance(statement, ast.For) else set()
        elif isinstance(statement, ast.With):
            bound |= assigned(*statement.items)
            on_error |= live_after if "suppress" in text(statement.items[0]) else set()
        elif isinstance(statement, ast.Try):
            live_after |= used(*statement.finalbody, *statement.orelse)
            on_error |= used(*statement.finalbody)
            on_error |= set().union(
                *(live_before(each.body, live_after | place.live_after) for each in statement.handlers)
            )
        for block in blocks(statement):
            block[:] = self._block(
                block, _Place(bound, live_after, on_error, place.catches or isinstance(statement, ast.Try))
            )
        return statement

    def _longest_run(
        self, statements: list[ast.stmt], place: _Place, most_steps: int | None = None
    ) -> tuple[_Run, list[ast.stmt]]:
        """The run that starts with the first statement, and the statements that it has not reached."""
        run = _Run()
        if self._read_alone(statements[0])[1]:
            return run, statements
        for at, statement in enumerate(statements):
            effects, is_lookup = self._read_alone(statement)
            may_move = not place.live_on_error & assigned(*run.own, *run.after, statement)
            may_put_off = may_move and not (place.catches and effects.has("draw"))  # an error would skip the draw
            is_done = run.steps == most_steps or bool(place.live_on_error & assigned(*run.own))
            if is_lookup and may_move and self._can_precede(statement, run.own + run.after):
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

    def _scope_with(self, statement: ast.stmt, run: _Run) -> Scope:
        """The run's inputs, once this statement has joined it."""
        before = self._scopes[id(statement)]
        touched = (used(statement) | assigned(statement)) - assigned(*run.own)
        return {**{name: before[name] for name in touched & before.keys()}, **run.scope}

    def _trimmed(self, run: _Run) -> _Run:
        """Without the gathering at its end, which would only put more into the store."""
        while run.own and not self._effects(last := run.own[-1]).has("work") and not _computes(last):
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
        may_edit = any(self._effects(each).has("edits given", "draw") for each in [statement, *sharing])
        return not may_edit and not (moves_in_file and self._effects(statement).has("work"))

    def _tags(self, statement: ast.stmt) -> set[str]:
        """Of the objects in the variables that it reads."""
        scope = self._scopes[id(statement)]
        return {tag for name in used(statement) & scope.keys() - {"self"} for tag in scope[name].tags}

    def _can_join(self, statements: list[ast.stmt], run: _Run, place: _Place) -> bool:
        """Whether the first of these statements can."""
        statement, *rest = statements
        is_plain = not any(isinstance(each, ast.Delete | ast.Import | ast.ImportFrom) for each in ast.walk(statement))
        usual = self._usual(statement)
        if any(map(jumps, usual)) or not is_plain or isinstance(statement, ast.Raise):
            return False
        if usual != [statement] and run.after:  # its other way may draw, or return
            return False
        if not self._can_precede(statement, run.after) or self._mixes_files(statement, run):
            return False
        own = self._usual(*run.own, statement)
        live = live_before(run.after + rest, place.live_after)
        outputs = assigned(*own) & live
        if not live_before(own, outputs) & assigned(*own) <= place.bound | surely_assigned(run.before):
            return False
        scope = self._scope_with(statement, run)
        effects, may_be_view = self._read_run(own, scope, outputs)
        # A later edit of a view has to reach the input that it is a view of.
        edited = self._edited & {tag for name in scope.keys() - {"self"} for tag in scope[name].tags}
        others = self._scopes[id(statement)]
        if may_be_view and any(others[name].tags & edited for name in others.keys() & live - outputs - {"self"}):
            return False
        return effects.can_be_kept and not (run.after and effects.has("opaque"))

    def _usual(self, *statements: ast.stmt) -> list[ast.stmt]:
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
        return jumps(statement.body[-1]) or (only_tells and self._effects(statement).kind == "unknown")

    def _mixes_files(self, statement: ast.stmt, run: _Run) -> bool:
        """A file that is drawn at random is kept by itself, as it would seldom come again with the same other one."""
        own = Effects([event for each in run.own for event in self._effects(each).events])
        new = self._effects(statement)
        return own.has("file") and new.has("file") and (own.has("drawn file") or new.has("drawn file"))

    def _read_run(self, statements: list[ast.stmt], scope: Scope, outputs: set[str]) -> tuple[Effects, bool]:
        """Its effects, and whether an output may share memory with an input."""
        reader = Reader(self._context)
        inside = at_entry(scope)
        reader.read(statements, inside)
        values = [inside[name] for name in sorted(outputs & inside.keys())]
        for value in values:
            reader.consume(value)
        return Effects(reader.events), any(GIVEN in value.tags for value in values)

    def _kept(self, run: _Run, live_after: set[str]) -> list[ast.stmt]:
        usual = self._usual(*run.own)
        outputs = assigned(*usual) & live_after
        effects, _ = self._read_run(usual, run.scope, outputs)
        inputs = live_before(usual, outputs) & assigned(*usual)
        number = self._numbering() if outputs and effects.can_be_kept else None
        for statement in run.after:
            self.premises += self._effects(statement).each(Premise)
        self.premises += effects.each(Premise)
        if number is None:
            return [self._left_as_it_is(each) for each in run.own]
        lines = [line for statement in run.own for line in text(statement).splitlines()]
        self.sites.append(Site(number, lines, run.steps, effects.has("drawn file")))
        names = ", ".join(sorted(outputs))
        defaults = ", ".join(f"{name}={name}" for name in sorted(inputs))
        reads = ", ".join(dict.fromkeys(map(text, effects.each(ast.expr))))
        template = f"def _fixed({defaults}): return {names}\n{names} = _kept({number}, _fixed, lambda: [{reads}])"
        function, call = ast.parse(template).body
        assert isinstance(function, ast.FunctionDef)
        function.body[:0] = copy.deepcopy(usual)
        if usual == run.own:
            return [function, call]
        return [function, ast.Try([call], [ast.ExceptHandler(load("Exception"), None, run.own)], [], [])]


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
