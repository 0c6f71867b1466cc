"""`legalize-atomics`."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import (
    GreedyRewritePatternApplier,
    PatternRewriter,
    PatternRewriteWalker,
    RewritePattern,
    op_type_rewrite_pattern,
)

from ..core.atomic_support import AtomicSupport
from ..core.memory_model import Ordering, Update
from ..dialects.atomics import (
    AtomicCmpxchgOp,
    AtomicLoadOp,
    AtomicOp,
    AtomicRmwOp,
    AtomicStoreOp,
    FenceOp,
    OrderedOp,
)
from ..dialects.builder import Builder
from ..dialects.control import BreakOp, ContinueOp, IfOp, LoopOp, YieldOp
from ..dialects.module import target_of
from ..dialects.native import recipes_for


@dataclass(frozen=True)
class LegalizeAtomics(ModulePass):
    """Rewrites atomics until only what the target does natively is left."""

    name = "legalize-atomics"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        support = target_of(op).atomics
        patterns: list[RewritePattern] = [
            p(support) for p in (SubtractByAdding, AddByLoop, WidenScope, OrderByFences)
        ]
        applier = GreedyRewritePatternApplier(patterns, folding_enabled=False, dce_enabled=False)
        PatternRewriteWalker(applier).rewrite_module(op)


@dataclass
class AtomicPattern(RewritePattern):
    support: AtomicSupport


class SubtractByAdding(AtomicPattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: AtomicRmwOp, rewriter: PatternRewriter) -> None:
        if op.kind is not Update.SUB or (op.kind, op.element) in self.support.operations:
            return
        ir = Builder.before(op, rewriter)
        if op.element.kind == "f":
            negated = ir.apply(arith.NegfOp, op.value)
        else:
            negated = ir.apply(arith.SubiOp, ir.constant(0, op.value.type), op.value)
        add = AtomicRmwOp(Update.ADD, op.array, op.indices, negated, op.order, op.scope)
        rewriter.replace(op, [], ir.add(add).results)


class AddByLoop(AtomicPattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: AtomicRmwOp, rewriter: PatternRewriter) -> None:
        if op.kind is not Update.ADD or (op.kind, op.element) in self.support.operations:
            return
        ir = Builder.before(op, rewriter)
        first = ir.value(AtomicLoadOp(op.array, op.indices, Ordering.RELAXED, op.scope))
        with ir.inside(Block(arg_types=[first.type])) as body:
            new = ir.apply(arith.AddfOp, body.args[0], op.value)
            orders = op.order, Ordering.RELAXED, op.scope
            swap = ir.add(AtomicCmpxchgOp(op.array, op.indices, body.args[0], new, *orders))
            with ir.inside(Block()) as done:
                ir.add(BreakOp([swap.old]))
            with ir.inside(Block()) as again:
                ir.add(YieldOp())
            ir.add(IfOp(swap.succeeded, done, again))
            ir.add(ContinueOp([swap.old]))
        rewriter.replace(op, [], ir.add(LoopOp([first], body, [first.type])).results)


class WidenScope(AtomicPattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: OrderedOp, rewriter: PatternRewriter) -> None:
        plain = isinstance(op, AtomicLoadOp | AtomicStoreOp | FenceOp)
        scopes = self.support.access_scopes if plain else self.support.update_scopes
        wider = next((scope for scope in op.scope.or_wider() if scope in scopes), op.scope)
        if wider is not op.scope:
            op.scope = wider
            rewriter.notify_op_modified(op)


class OrderByFences(AtomicPattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: AtomicOp, rewriter: PatternRewriter) -> None:
        support = self.support
        order = op.order.at_least(op.failure_order) if isinstance(op, AtomicCmpxchgOp) else op.order
        recipe = recipes_for(op, support).get(order)
        if recipe is None or recipe == (None, op.order, None):
            return
        for fence, anchor in ((recipe.before, op), (recipe.after, op.next_op)):
            if fence and anchor:
                ir = Builder.before(anchor, rewriter)
                ir.location = op.location
                ir.add(FenceOp(fence, op.scope))
        op.order = recipe.access
        if isinstance(op, AtomicCmpxchgOp):
            op.failure_order = recipe.access.for_load
        rewriter.notify_op_modified(op)
