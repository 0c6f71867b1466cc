"""Sums in a register what a loop adds to one element, for `aggregate-atomics`."""

from xdsl.dialects import arith
from xdsl.ir import OpResult, SSAValue, SSAValues
from xdsl.rewriter import Rewriter

from ...dialects.builder import Builder, constant_value
from ...dialects.call_graph import ops_in
from ...dialects.ops.atomics import AtomicRmwOp
from ...dialects.ops.control import ContinueOp, ForOp, IfOp, YieldOp
from ..analysis.aliasing import ArrayOrigins
from .relaxed_adds import MOST_ADDS, is_plain_add, may_see

_MOST_OPS = 2000
"""A longer loop is left alone, so that nests take linear time."""


def sink_adds(loop: ForOp, origins: ArrayOrigins) -> None:
    """Replaces the adds that each iteration makes to a fixed element with one after the loop."""
    body = loop.body.block
    adds = [op for op in body.ops if isinstance(op, AtomicRmwOp) and is_plain_add(op)]
    adds = [op for op in adds if all(_is_outside(x, loop) for x in op.operands[:-1])][:MOST_ADDS]
    is_ascending = loop.ascending or (constant_value(loop.step) or 0) > 0
    if not (adds and is_ascending and isinstance(end := body.last_op, ContinueOp)):
        return
    ops = [op for op in ops_in(body) if op is not end]
    if len(ops) > _MOST_OPS:
        return
    # An inner loop or an early exit counts as something that may see the add.
    others = [op for op in ops if not (is_plain_add(op) or isinstance(op, IfOp | YieldOp))]
    for add in adds:
        if not any(may_see(op, add.array, origins) for op in others):
            _sink(add, loop, end)


def _is_outside(value: SSAValue, loop: ForOp) -> bool:
    return not loop.is_ancestor(value.owner)


def _sink(add: AtomicRmwOp, loop: ForOp, end: ContinueOp) -> None:
    type, body = add.value.type, loop.body.block
    loop.operands = [*loop.operands, Builder.before(loop).constant(-0.0, type)]
    total = Builder.before(add).apply(
        arith.AddfOp, body.insert_arg(type, len(body.args)), add.value
    )
    end.operands = [*end.operands, total]
    loop.results = SSAValues((*loop.results, OpResult(type, loop, len(loop.results))))
    ir = Builder.after(loop)
    ir.location = add.location
    with ir.when(ir.compare("slt", loop.start, loop.stop)):  # or else the index may be invalid
        ir.add(add.clone({add.value: loop.results[-1]}))
    Rewriter.erase_op(add)
