"""Calls of functions that yield, which are evaluated inline where they are consumed.

The generator gets a `Tracer` of its own, which emits into the consumer's function. Each `yield`
evaluates the consumer's code in place. The consumer's variables that this code changes are *lent*
to the generator under hidden names, so that its loops and joins carry them.
"""

import ast
from collections.abc import Callable, Set

from ...core import limits
from ...core.stack import deep_stack
from ...dialects.ops.control import UnreachableOp
from ..evaluate.closures import sealed_closures
from ..evaluate.functions import bind_inputs
from ..evaluate.joins import labelled_block
from ..registry import special
from ..tracer import Join, JumpTargets, PathEnded, Tracer
from ..values import NONE, UNBOUND, Binding, GeneratorCall, Value


def _start(t: Tracer, call: GeneratorCall) -> Tracer:
    """Returns the tracer of a generator that begins at the current point of `t`."""
    if t.call_depth >= limits.CALL_DEPTH:
        t.limit(f"generators nest more than {limits.CALL_DEPTH} deep", "use a loop")
    inner = Tracer(t.program, call.definition, call.owner, t.ir.block, t)
    location, inner.nesting, inner.remarks = t.ir.location, t.nesting, t.remarks
    inner.ir.location = location
    bind_inputs(inner, call.items)
    return inner


def run_generator(
    t: Tracer,
    call: GeneratorCall,
    assigned: Set[str],
    live: Set[str] | None,
    each: Callable[[Value], None],
    breaks: Join,
) -> None:
    """Calls `each` for every item that the generator yields.

    `each` may change the variables in `assigned`, of which those in `live` are read afterwards.
    """
    for closure in sealed_closures(call):
        if closure.home is t.definition and (
            shared := assigned & {*(closure.names or ())} - t.definition.rebound_inside
        ):
            message = f"the generator reads `{min(shared)}`, which the loop over it assigns"
            t.fail("E0207", message, "use another variable in the loop")
    names = [name for name in sorted(assigned) if live is None or name in live]
    hidden = {f".{t.call_depth}.{name}": name for name in names}
    inner = _start(t, call)
    inner.lent = frozenset(hidden)

    def lend() -> None:
        for own, name in hidden.items():
            inner.variables[own] = t.variables.get(name) or Binding(UNBOUND, t.node)

    def take_back() -> None:
        for name in assigned:
            t.variables.pop(name, None)
        t.variables |= {name: inner.variables[own] for own, name in hidden.items()}

    def body(item: Value, continues: Join) -> None:
        t.loops.append(JumpTargets(breaks, continues))
        try:
            each(item)
        finally:
            t.loops.pop()

    def consume(item: Value) -> None:
        in_use = [binding.value for name, binding in inner.variables.items() if name not in hidden]
        nesting, t.nesting = t.nesting, inner.nesting
        goes_on = False
        with t.inside(inner.ir.block), t.holding(*in_use, *inner.held):
            take_back()
            labelled_block(t, "iteration", lambda continues: body(item, continues), live)
            lend()
            goes_on = True
        t.nesting = nesting
        if not goes_on:
            raise PathEnded

    def run(_: Join) -> Value:
        inner.joins += t.joins  # a loop that is traced again drops its edges to these too
        try:
            inner.run(inner.definition.body)
        finally:
            del inner.joins[1:]
        return NONE

    inner.consumer = consume
    lend()
    with deep_stack():
        labelled_block(inner, "generator", run, inner.lent)
    take_back()


@special("all_items", GeneratorCall)
def yielded_items(t: Tracer, call: GeneratorCall) -> list[Value]:
    """Returns all the items of a generator, whose number must be known at compile time."""
    inner, items = _start(t, call), list[Value]()
    inner.joins.append(returns := Join(inner, frozenset()))
    inner.unrolls_up_to, block, failures = limits.UNROLL, t.ir.block, t.program.failures

    def refuse(node: ast.AST) -> None:
        with inner.at(node):
            message = "the number of items that this generator yields must be known at compile time"
            inner.fail(
                "E0205", message, "consume it in a `for` loop, or with `sum`, `min` or `any`"
            )

    def consume(item: Value) -> None:
        if inner.ir.block is not block:
            refuse(inner.node)
        items.append(item)
        inner.held.append(item)

    inner.consumer = consume
    try:
        with deep_stack():
            inner.run(inner.definition.body)
    except PathEnded:
        if not returns.edges:
            raise
    if others := [edge for edge in returns.edges if edge.block is not block]:
        for edge in others:
            edge.block.add_op(UnreachableOp())  # the IR is still validated
        refuse(others[0].node)
    return t.abandon() if t.program.failures > failures else items
