"""Patterns for the orderings and scopes that a target lacks."""

from xdsl.dialects import complex as complex_dialect
from xdsl.pattern_rewriter import PatternRewriter, op_type_rewrite_pattern

from ...core.targets.memory_model import Ordering, Update
from ...dialects.attributes import ir_type
from ...dialects.builder import Builder
from ...dialects.ops.atomics import (
    AtomicCmpxchgOp,
    AtomicLoadOp,
    AtomicOp,
    AtomicRmwOp,
    AtomicStoreOp,
    FenceOp,
    OrderedOp,
)
from ..analysis.native_atomics import recipes_for, scopes_for
from .pattern import AtomicPattern


class LoadByCompareExchange(AtomicPattern):
    """Rewrites an ordered load as a compare-exchange of zero for zero, which changes nothing."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: AtomicLoadOp, rewriter: PatternRewriter) -> None:
        if op.order is Ordering.RELAXED:
            return
        ir, element = Builder.before(op, rewriter), op.element
        zero = ir.constant(0, ir_type(element.part if element.kind == "c" else element))
        if element.kind == "c":
            zero = ir.apply(complex_dialect.CreateOp, zero, zero, to=op.result.type)
        swap = AtomicCmpxchgOp(op.array, op.indices, zero, zero, op.order, op.order, op.scope)
        rewriter.replace(op, [], [ir.add(swap).old])


class StoreByExchange(AtomicPattern):
    """Rewrites an ordered store as an exchange whose result is unused."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: AtomicStoreOp, rewriter: PatternRewriter) -> None:
        if op.order is not Ordering.RELAXED:
            swap = AtomicRmwOp(Update.EXCHANGE, op.array, op.indices, op.value, op.order, op.scope)
            Builder.before(op, rewriter).add(swap)
            rewriter.erase(op)


class WidenScope(AtomicPattern):
    """Replaces a scope that the target lacks by the next wider one that it has."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: OrderedOp, rewriter: PatternRewriter) -> None:
        scopes = scopes_for(op, self.support)
        wider = next((scope for scope in op.scope.or_wider() if scope in scopes), op.scope)
        if wider is not op.scope:
            op.scope = wider
            rewriter.notify_op_modified(op)


class OrderByFences(AtomicPattern):
    """Replaces an ordering that the target lacks by a weaker one, with fences around the access."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: AtomicOp, rewriter: PatternRewriter) -> None:
        can_fail = isinstance(op, AtomicCmpxchgOp)
        order = op.order.at_least(op.failure_order) if can_fail else op.order
        recipe = recipes_for(op, self.support).get(order)
        if recipe is None or recipe == (None, op.order, None):
            return
        for fence, anchor in ((recipe.before, op), (recipe.after, op.next_op)):
            if fence and anchor:
                ir = Builder.before(anchor, rewriter)
                ir.location = op.location
                ir.add(FenceOp(fence, op.scope))
        op.order = recipe.access
        if can_fail:
            op.failure_order = recipe.access.for_load
        rewriter.notify_op_modified(op)
