"""Puts each run of fixed statements in a flattened sample into a function whose result is kept."""

import ast
import copy
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dsexplore.loader.cheaper.context import Context
from dsexplore.loader.cheaper.reader import Reader
from dsexplore.loader.cheaper.runs import Place, Run, RunFinder
from dsexplore.loader.cheaper.samples import at_entry
from dsexplore.loader.cheaper.trees import (
    assigned,
    blocks,
    live_before,
    load,
    surely_assigned,
    text,
    used,
)
from dsexplore.loader.cheaper.values import Premise

Numbering = Callable[[], int | None]  # gives the next run its number, or None where that run is not to be kept


@dataclass(frozen=True)
class Site:
    """A run that is kept. `steps` counts its statements that work, and `lines` is its text."""

    number: int
    lines: Sequence[str]
    steps: int
    has_drawn_file: bool


class Keeper(RunFinder):
    """`fewer_steps` leaves that many of each run's last steps out of it."""

    def __init__(self, context: Context, whole: Reader, numbering: Numbering, fewer_steps: int) -> None:
        super().__init__(context, whole)
        self.sites: list[Site] = []
        self.needs_file_pictures = False  # whether code outside the runs may use what only an opened file has
        self._numbering = numbering
        self._fewer_steps = fewer_steps

    def function(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return self._block(statements, Place({"self", "index"}, set()))

    def _block(self, statements: list[ast.stmt], place: Place) -> list[ast.stmt]:
        if any(id(each) not in self._scopes for each in statements):  # it only raises
            return statements
        statements = self._without_idle(statements, place)
        done: list[ast.stmt] = []
        while statements:
            here = dataclasses.replace(place, bound=place.bound | surely_assigned(done))
            run, rest = self.longest_run(statements, here)
            if run.steps and self._fewer_steps:
                run, rest = self.longest_run(statements, here, max(1, run.steps - self._fewer_steps))
            while run.steps and self._gives_step(run, live_before(run.after + rest, place.live_after)):
                run, rest = self.longest_run(statements, here, run.steps - 1)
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

    def _gives_step(self, run: Run, live_after: set[str]) -> bool:
        """Whether a transform that it makes is used after it. No store can hold that."""
        scope = at_entry(run.scope)
        Reader(self._context).read(self.usual(*run.own), scope)
        return any(scope[name].role == "fixed step" for name in assigned(*run.own) & live_after & scope.keys())

    def _goes_on(self, run: Run, statement: ast.stmt) -> bool:
        """Whether it is one of the steps that were left out of a run."""
        return bool(used(statement) & assigned(*run.own)) and self.effects_of(statement).can_be_kept

    def _without_idle(self, statements: list[ast.stmt], place: Place) -> list[ast.stmt]:
        """Flattening leaves assignments that do nothing."""
        needed = []
        for at, statement in enumerate(statements):
            if isinstance(statement, ast.Assign) and len(statement.targets) == 1:
                live = live_before(statements[at + 1 :], place.live_after) | place.live_on_error
                is_same = text(statement.targets[0]) == text(statement.value)
                is_step = isinstance(statement.value, ast.Subscript | ast.Constant)
                is_unused = isinstance(statement.targets[0], ast.Name) and not assigned(statement) & live
                if (is_same or (is_step and is_unused)) and self.read_alone(statement)[1]:
                    continue
            needed.append(statement)
        return needed or [statements[0]]

    def _left_as_it_is(self, statement: ast.stmt) -> ast.stmt:
        self.needs_file_pictures |= self.effects_of(statement).has("file picture")
        return statement

    def _within(self, statement: ast.stmt, rest: list[ast.stmt], place: Place) -> ast.stmt:
        """A statement that is not kept itself, with the runs in its blocks kept."""
        self._left_as_it_is(statement)
        if not blocks(statement) or not self.effects_of(statement).has("work"):
            return statement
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
                block, Place(bound, live_after, on_error, place.catches or isinstance(statement, ast.Try))
            )
        return statement

    def _kept(self, run: Run, live_after: set[str]) -> list[ast.stmt]:
        usual = self.usual(*run.own)
        outputs = assigned(*usual) & live_after
        effects, _ = self.read_run(usual, run.scope, outputs)
        inputs = live_before(usual, outputs) & assigned(*usual)
        number = self._numbering() if outputs and effects.can_be_kept else None
        for statement in run.after:
            self.premises += self.effects_of(statement).each(Premise)
        self.premises += effects.each(Premise)
        if number is None:
            return [self._left_as_it_is(each) for each in run.own]
        lines = [line for statement in run.own for line in text(statement).splitlines()]
        self.sites.append(Site(number, lines, run.steps, effects.has("picked")))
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
