"""The shuffles, reductions and scans of `fp.warp` and `fp.block`.

Each call becomes one op of `dialects/ops/collectives.py`, which `expand-collectives` later replaces
with the code in `library/collectives.py` and `library/block_collectives.py`.
"""

import ast
import operator
from typing import NamedTuple

import numpy as np
from xdsl.ir import Block, SSAValue

from ...core.messages.diagnostics import Diagnostic
from ...dialects.ops.collectives import (
    CollectiveReduceOp,
    CollectiveScanOp,
    CollectiveShuffleOp,
    ThreadGroup,
)
from ...dialects.ops.control import YieldOp
from ...language import block, warp
from ..arrays.lazy import present_values
from ..evaluate.calls import call
from ..evaluate.closures import seal
from ..evaluate.folding import known
from ..evaluate.functions import call_library, definition_of, run_body
from ..evaluate.joins import RESULT, Merge
from ..evaluate.operators import FALSE, OPERATORS, binary
from ..evaluate.unification import MismatchError, coerce, generalised, ir_types, unify
from ..library import collectives
from ..library.block_collectives import REDUCE, SCAN
from ..numeric.conversions import materialise, run_time
from ..numeric.promotion import promote
from ..objects.indexing import python_int
from ..registry import builtin
from ..tracer import Binding, Tracer
from ..values import (
    NONE,
    Constant,
    Function,
    Group,
    Scalar,
    SmallArray,
    Unusable,
    Value,
    copied,
    is_array,
    leaves,
    with_leaves,
)
from .threads import exchanged_numbers, lane_mask, own_lane

_IDENTITIES = {id(operator.add): 0, id(np.add): 0, id(operator.mul): 1, id(np.multiply): 1}


def _mask_operand(t: Tracer, mask: Value) -> SSAValue | None:
    return None if mask.key == NONE.key else materialise(t, lane_mask(t, mask))


# Shuffles


@builtin(warp.shuffle)
def _shuffle(t: Tracer, v: Value, lane: Value, *, mask: Value = NONE) -> Value:
    source = materialise(t, python_int(t, lane, "a lane"))
    lanes, v = _mask_operand(t, mask), exchanged_numbers(t, v)
    op = t.ir.add(CollectiveShuffleOp([leaf.ir for leaf in leaves(v)], source, lanes))
    return with_leaves(v, iter(op.results))


def _relative(t: Tracer, kind: type[ast.operator], amount: Value) -> Value:
    distance = python_int(t, amount, "a distance between lanes")
    return binary(t, OPERATORS[kind], own_lane(t), distance)


@builtin(warp.shuffle_up)
def _shuffle_up(t: Tracer, v: Value, delta: Value, *, mask: Value = NONE) -> Value:
    return _shuffle(t, v, _relative(t, ast.Sub, delta), mask=mask)


@builtin(warp.shuffle_down)
def _shuffle_down(t: Tracer, v: Value, delta: Value, *, mask: Value = NONE) -> Value:
    return _shuffle(t, v, _relative(t, ast.Add, delta), mask=mask)


@builtin(warp.shuffle_xor)
def _shuffle_xor(t: Tracer, v: Value, bits: Value, *, mask: Value = NONE) -> Value:
    return _shuffle(t, v, _relative(t, ast.BitXor, bits), mask=mask)


# The combining function


class _Combiner(NamedTuple):
    """A combining function as the body of an op, and the op's operands in the body's types."""

    template: Value
    body: Block
    values: list[SSAValue]
    initial: list[SSAValue]


def _library_tracer(t: Tracer, block: Block) -> Tracer:
    """A tracer for `collectives.combine`, which adds its ops to `block` at the user's location.

    The user did not write this call of the function, so it should give no remarks.
    """
    definition = definition_of(t.program, collectives.combine)
    assert not isinstance(definition, Diagnostic)
    inner = Tracer(t.program, definition, Function(collectives.combine, None), block, t)
    inner.ir.location = t.ir.location
    return inner


def _capture_combiner(t: Tracer, function: Value, v: Value, init: Value) -> _Combiner | None:
    """Captures `function` for the one type that holds `v`, `init` and the function's results.

    That type is found as a fixed point: adding bools, for instance, is captured for ints. Returns
    None if there is no such type, or if the function always raises. The caller then calls the
    library itself, which is specialised for each pair of types or reports the mismatch.
    """
    has_init, function = init.key != NONE.key, seal(t, function)
    template = _common_type(v, init) if has_init else v
    while template:
        body = Block(arg_types=ir_types(template) * 2)
        inner, arguments = _library_tracer(t, body), iter(body.args)
        sides = [inner.settle(copied(with_leaves(template, arguments))) for _ in range(2)]
        returns = run_body(inner, [function, *sides]).edges
        result = returns[0].variables[RESULT].value if returns else NONE
        if isinstance(result, Unusable):
            t.abandon()
        wider = _common_type(template, result)
        if wider and wider.key == template.key:
            # From `init`, every thread's result is the function's, which may be a narrower type.
            if not has_init or generalised(result).key == template.key:
                Merge({RESULT: Binding(template, inner.node)}).close(inner, returns, YieldOp)
                outer = _library_tracer(t, t.ir.block)
                initial = coerce(outer, init, template) if has_init else []
                return _Combiner(template, body, coerce(outer, v, template), initial)
            wider = None
        body.drop_all_references()
        template = wider
    return None


def _common_type(first: Value, second: Value) -> Value | None:
    try:
        return generalised(unify([first, second], compromises=False))
    except MismatchError:
        return None


# Reductions and scans


@builtin(warp.reduce)
def _warp_reduce(t: Tracer, op: Value, v: Value, *, mask: Value = NONE) -> Value:
    return _reduce(t, ThreadGroup.WARP, op, v, mask)


@builtin(block.reduce)
def _block_reduce(t: Tracer, op: Value, v: Value) -> Value:
    return _reduce(t, ThreadGroup.BLOCK, op, v, NONE)


@builtin(warp.scan)
def _warp_scan(
    t: Tracer,
    op: Value,
    v: Value,
    *,
    init: Value = NONE,
    exclusive: Value = FALSE,
    mask: Value = NONE,
) -> Value:
    return _scan(t, ThreadGroup.WARP, op, v, init, exclusive, mask)


@builtin(block.scan)
def _block_scan(
    t: Tracer, op: Value, v: Value, *, init: Value = NONE, exclusive: Value = FALSE
) -> Value:
    return _scan(t, ThreadGroup.BLOCK, op, v, init, exclusive, NONE)


def _reduce(t: Tracer, group: ThreadGroup, function: Value, v: Value, mask: Value) -> Value:
    v = exchanged_numbers(t, v)
    if not (found := _capture_combiner(t, function, v, NONE)):
        return call_library(t, REDUCE[group], lane_mask(t, mask), function, v)
    op = t.ir.add(CollectiveReduceOp(group, found.values, found.body, _mask_operand(t, mask)))
    return copied(with_leaves(found.template, iter(op.results)))


def _scan(
    t: Tracer,
    group: ThreadGroup,
    function: Value,
    v: Value,
    init: Value,
    exclusive: Value,
    mask: Value,
) -> Value:
    is_exclusive = bool(known(t, exclusive, "`exclusive`"))
    if is_exclusive and init.key == NONE.key:
        init = _identity(t, function, v)
    init = present_values(t, init)
    v = _as_wide_as(t, exchanged_numbers(t, v), init)
    if not (found := _capture_combiner(t, function, v, init)):
        arguments = lane_mask(t, mask), function, v, init, Constant(is_exclusive)
        return call_library(t, SCAN[group], *arguments)
    lanes = _mask_operand(t, mask)
    op = CollectiveScanOp(
        group, found.values, found.body, lanes, initial=found.initial, exclusive=is_exclusive
    )
    return copied(with_leaves(found.template, iter(t.ir.add(op).results)))


def _identity(t: Tracer, function: Value, v: Value) -> Value:
    """What the first thread gets from an exclusive scan that was given no `init`."""
    identity = _IDENTITIES.get(id(function.value)) if isinstance(function, Constant) else None
    if identity is not None and is_array(v):
        return call(t, Constant(np.full_like), [v, Constant(identity)])
    if identity is None or not isinstance(v, Scalar | Constant):
        help = "give `init=`, which is what the first thread gets"
        t.fail("E0302", "an exclusive scan with this function has no first value", help)
    return Constant(identity)


def _as_wide_as(t: Tracer, v: Value, init: Value) -> Value:
    """Converts `v` to the type in which a sequential loop that starts from `init` would compute."""
    if isinstance(v, Scalar) and isinstance(start := generalised(init), Scalar):
        return run_time(t, v, promote(start.type, v.type))
    if isinstance(v, SmallArray) and isinstance(init, SmallArray):
        wide = promote(init.element, v.element)
        return SmallArray(tuple(run_time(t, x, wide) for x in v.items), v.shape, wide)
    if isinstance(v, Group) and isinstance(init, Group) and len(v.items) == len(init.items):
        starts = iter(init.items)
        return v.map(lambda item: _as_wide_as(t, item, next(starts)))
    return v
