"""Comprehensions and generator expressions, and the three ways in which builtins consume them.

`reduce_items`, `any_item` and `collect_items` each take a `source`, which is a `Generator` or any
other iterable value.
"""

import ast
from collections import abc
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

from ..evaluate.closures import seal_comprehension_variables
from ..evaluate.joins import branch, labelled_block, report_unusable
from ..evaluate.operators import FALSE, TRUE
from ..objects.iteration import SHORT_LENGTH, check_unrolling, fixed_items
from ..source.syntax_tree import Comprehension, assigned_names, bound_names, targets_of
from ..tracer import Join, Tracer
from ..values import Binding, Constant, Scalar, Unusable, Value
from .assignment import assign
from .conditions import branch_on, condition
from .loops import LoopInfo, for_each

Consumer = Callable[[Value], None]


@dataclass(frozen=True, eq=False)
class Generator(Value):
    """An unevaluated comprehension or generator expression, which its consumer evaluates inline."""

    node: Comprehension


@contextmanager
def _scope(t: Tracer, source: Value) -> abc.Generator[Value]:
    """Yields the outermost iterable, and meanwhile hides the variables that `source` shadows."""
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


def _iterate(
    t: Tracer,
    source: Value,
    first: Value,
    consume: Consumer,
    state: set[str],
    most: int = SHORT_LENGTH,
) -> None:
    """Calls `consume` for each item, in loops that carry the variables named in `state`.

    `first` is the outermost iterable, from `_scope`. A `source` of up to `most` items is unrolled.
    """
    if not isinstance(source, Generator):
        for_each(t, LoopInfo(t.node, state), first, consume, most)
        return
    node = source.node
    carried = state | assigned_names([node])

    def clause(depth: int, iterable: Value) -> None:
        own = {name for c in node.generators[depth:] for name in bound_names(c.target)}
        live = (t.variables.keys() | carried) - own

        def apply_filters(tests: list[ast.expr]) -> None:
            if tests:
                branch_on(t, tests[0], lambda: apply_filters(tests[1:]), lambda: None)
            elif depth + 1 < len(node.generators):
                clause(depth + 1, t.evaluate(node.generators[depth + 1].iter))
            else:
                consume(t.evaluate(node.elt))

        def each(item: Value) -> None:
            assign(t, node.generators[depth].target, item)
            apply_filters(node.generators[depth].ifs)

        info = LoopInfo(node.generators[depth], carried | own, live, live)
        for_each(t, info, iterable, each, SHORT_LENGTH)

    clause(0, first)


def reduce_items(
    t: Tracer,
    source: Value,
    initial: Value,
    step: Callable[[Value, Value], Value],
    unroll_up_to: int = SHORT_LENGTH,
) -> Value:
    """Evaluates `functools.reduce(step, source, initial)`."""
    # The accumulator is a hidden variable, so that loops carry it like any other.
    name = f".total{sum(name.startswith('.') for name in t.variables)}"

    def current() -> Value:
        value = t.variables[name].value
        return report_unusable(t, value) if isinstance(value, Unusable) else value

    def consume(item: Value) -> None:
        t.variables[name] = Binding(t.settle(step(current(), item)), t.node)

    with _scope(t, source) as first:
        t.variables[name] = Binding(t.settle(initial), t.node)
        try:
            _iterate(t, source, first, consume, {name}, unroll_up_to)
            return current()
        finally:
            t.variables.pop(name, None)


def any_item(t: Tracer, source: Value, test: Callable[[Value], Constant | Scalar]) -> Value:
    """Returns whether any item passes `test`. Items after the first that does are not evaluated."""

    def run(found: Join) -> Value:
        def consume(item: Value) -> None:
            branch(t, test(item), lambda: found.jump(t, TRUE), lambda: None)

        _iterate(t, source, first, consume, set())
        return FALSE

    with _scope(t, source) as first:
        return labelled_block(t, "search", run)


def collect_items(t: Tracer, source: Value) -> list[Value]:
    """Returns all the items, whose number must be known at compile time."""
    if not isinstance(source, Generator):
        return fixed_items(t, source)
    node = source.node
    values: list[Value] = []

    def clause(depth: int, iterable: Value) -> None:
        for item in fixed_items(t, iterable):
            t.step()
            assign(t, node.generators[depth].target, item)
            if not all(_passes_filter(t, test) for test in node.generators[depth].ifs):
                continue
            if depth + 1 < len(node.generators):
                clause(depth + 1, t.evaluate(node.generators[depth + 1].iter))
            else:
                values.append(t.evaluate(node.elt))
                check_unrolling(t, len(values))

    with _scope(t, source) as first:
        clause(0, first)
        return [seal_comprehension_variables(t, value, targets_of(node)) for value in values]


def _passes_filter(t: Tracer, test: ast.expr) -> bool:
    """Evaluates a comprehension's `if` clause, which must be known at compile time."""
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
