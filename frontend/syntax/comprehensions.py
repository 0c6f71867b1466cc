"""Comprehensions and generator expressions, and the builtins' ways of consuming them."""

import ast
from collections import abc
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

from ..evaluate.closures import end_variables
from ..evaluate.joins import branch, escapable, report
from ..evaluate.operators import FALSE, TRUE
from ..objects.iteration import SHORT, check_unrolling, fixed_items
from ..source.syntax_tree import Comprehension, assigned_names, bound_names, targets_of
from ..tracer import Join, Tracer
from ..values import Binding, Constant, Scalar, Unusable, Value
from .assignment import assign
from .conditions import condition, decide
from .loops import Plan, for_each

Consumer = Callable[[Value], None]


@dataclass(frozen=True, eq=False)
class Generator(Value):
    """A generator expression that the builtin it is given to will evaluate."""

    node: Comprehension


@contextmanager
def _scope(t: Tracer, source: Value) -> abc.Generator[Value]:
    """Gives the outermost iterable, and hides the variables that a comprehension shadows."""
    if not isinstance(source, Generator):
        yield source
        return
    if any(clause.is_async for clause in source.node.generators):
        t.fail("E0103", "`async` code cannot be used in a kernel", "use a plain comprehension")
    first = t.evaluate(source.node.generators[0].iter)
    hidden = {name: t.variables.pop(name, None) for name in targets_of(source.node)}
    try:
        yield first
    finally:
        for name, binding in hidden.items():
            t.variables.pop(name, None)
            t.variables.update({name: binding} if binding else {})


def _drive(t: Tracer, source: Value, first: Value, consume: Consumer, state: set[str]) -> None:
    """Calls `consume` for each item, in loops that carry the variables in `state`."""
    if not isinstance(source, Generator):
        for_each(t, Plan(t.node, state), first, consume, SHORT)
        return
    node = source.node
    walruses = state | assigned_names([node])

    def clause(depth: int, iterable: Value) -> None:
        own = {name for c in node.generators[depth:] for name in bound_names(c.target)}
        live = (t.variables.keys() | walruses) - own

        def passing(tests: list[ast.expr]) -> None:
            if tests:
                decide(t, tests[0], lambda: passing(tests[1:]), lambda: None)
            elif depth + 1 < len(node.generators):
                clause(depth + 1, t.evaluate(node.generators[depth + 1].iter))
            else:
                consume(t.evaluate(node.elt))

        def each(item: Value) -> None:
            assign(t, node.generators[depth].target, item)
            passing(node.generators[depth].ifs)

        plan = Plan(node.generators[depth], walruses | own, live, live)
        for_each(t, plan, iterable, each, SHORT)

    clause(0, first)


def fold(t: Tracer, source: Value, initial: Value, step: Callable[[Value, Value], Value]) -> Value:
    """`functools.reduce(step, source, initial)`."""
    name = f".total{sum(name.startswith('.') for name in t.variables)}"

    def current() -> Value:
        value = t.variables[name].value
        return report(t, value) if isinstance(value, Unusable) else value

    def consume(item: Value) -> None:
        t.variables[name] = Binding(step(current(), item), t.node)

    with _scope(t, source) as first:
        t.variables[name] = Binding(initial, t.node)
        try:
            _drive(t, source, first, consume, {name})
            return current()
        finally:
            t.variables.pop(name, None)


def search(t: Tracer, source: Value, test: Callable[[Value], Constant | Scalar]) -> Value:
    """Whether any item passes `test`. Items after the first that does are not evaluated."""

    def run(found: Join) -> Value:
        def consume(item: Value) -> None:
            branch(t, test(item), lambda: found.jump(t, TRUE), lambda: None)

        _drive(t, source, first, consume, set())
        return FALSE

    with _scope(t, source) as first:
        return escapable(t, "search", run)


def collect(t: Tracer, source: Value) -> list[Value]:
    """All the items, whose number has to be known at compile time."""
    if not isinstance(source, Generator):
        return fixed_items(t, source)
    node = source.node
    values: list[Value] = []

    def clause(depth: int, iterable: Value) -> None:
        for item in fixed_items(t, iterable):
            t.step()
            assign(t, node.generators[depth].target, item)
            if not all(_passes(t, test) for test in node.generators[depth].ifs):
                continue
            if depth + 1 < len(node.generators):
                clause(depth + 1, t.evaluate(node.generators[depth + 1].iter))
            else:
                values.append(t.evaluate(node.elt))
                check_unrolling(t, len(values))

    with _scope(t, source) as first:
        clause(0, first)
        return [end_variables(t, value, targets_of(node)) for value in values]


def _passes(t: Tracer, test: ast.expr) -> bool:
    failures = t.program.failures
    outcome = condition(t, test)
    if isinstance(outcome, Constant):
        return outcome.value
    if t.program.failures > failures:
        t.abandon()
    with t.at(test):
        t.fail(
            "E0205",
            "this filter decides the result's length, so it must be known at compile time",
            "use a `for` loop with an `if`; `sum`, `any` and `all` also take run-time filters",
        )
