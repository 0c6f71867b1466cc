"""`legalize-atomics`: rewrites atomics into those that the target has natively."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import GreedyRewritePatternApplier, PatternRewriteWalker, RewritePattern

from ...core.errors import CompileError
from ...core.messages.diagnostics import listing
from ...core.targets.memory_model import Ordering
from ...dialects.call_graph import CallGraph
from ...dialects.module import fix_target, target_of
from ...dialects.ops.atomics import AtomicLoadOp, AtomicStoreOp, OrderedOp
from ...dialects.ops.tracing import atomics_for
from ...dialects.reporting import diagnose
from .operations import BoolAsByte, SpellOutUpdate, SubtractByAdding, UpdateByLoop, UseSynonym
from .orderings import LoadByCompareExchange, OrderByFences, StoreByExchange, WidenScope
from .pattern import AtomicPattern
from .rules import atomic_faults, faults_as_update
from .words import BitwiseOnWord, CompareExchangeOnWord

Loads = Literal["native", "monotonic", "cmpxchg"]
Stores = Literal["native", "monotonic", "exchange"]

# The first pattern that matches is applied. Fences are added before compare-exchange loops are
# built, so that the fences stay outside those loops.
_PATTERNS: tuple[type[AtomicPattern], ...] = (
    WidenScope,
    OrderByFences,
    UseSynonym,
    BoolAsByte,
    SubtractByAdding,
    BitwiseOnWord,
    CompareExchangeOnWord,
    SpellOutUpdate,
    UpdateByLoop,
)


@dataclass(frozen=True)
class LegalizeAtomics(ModulePass):
    """Rewrites atomics until only those that the target supports natively are left.

    `loads` and `stores` choose how loads and stores that are not relaxed are implemented. `native`
    is the best that the target has, `monotonic` is a relaxed access with fences, and `cmpxchg` or
    `exchange` is a read-modify-write.
    """

    name = "legalize-atomics"

    loads: Loads = "native"
    stores: Stores = "native"

    def __post_init__(self) -> None:
        for name, choices in (("loads", get_args(Loads)), ("stores", get_args(Stores))):
            if (given := getattr(self, name)) not in choices:
                raise ValueError(f"`{name}` is {listing(choices)}, not `{given}`")

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not self._check(CallGraph(op)):
            return
        support = atomics_for(op)
        if self.loads == "monotonic":
            support = replace(support, loads=support.fenced_loads)
        if self.stores == "monotonic":
            support = replace(support, stores=support.fenced_stores)
        chosen: list[type[AtomicPattern]] = []
        if self.loads == "cmpxchg":
            chosen.append(LoadByCompareExchange)
        if self.stores == "exchange":
            chosen.append(StoreByExchange)
        patterns: list[RewritePattern] = [pattern(support) for pattern in (*chosen, *_PATTERNS)]
        applier = GreedyRewritePatternApplier(patterns, dce_enabled=False)
        if PatternRewriteWalker(applier).rewrite_module(op):
            fix_target(op)

    def _check(self, graph: CallGraph) -> bool:
        """Raises for atomics that no pattern can legalize. Returns whether there are atomics."""
        target = target_of(graph.module)
        atomics = [op for op in graph.all_ops() if isinstance(op, OrderedOp)]
        faults = [(op, fault) for op in atomics for fault in atomic_faults(op, target)]
        for op in atomics:
            by_cmpxchg = isinstance(op, AtomicLoadOp) and self.loads == "cmpxchg"
            by_exchange = isinstance(op, AtomicStoreOp) and self.stores == "exchange"
            is_access = isinstance(op, AtomicLoadOp | AtomicStoreOp)
            if is_access and (by_cmpxchg or by_exchange) and op.order is not Ordering.RELAXED:
                option = "loads=cmpxchg" if by_cmpxchg else "stores=exchange"
                help = f"use `{option.partition('=')[0]}=monotonic`, or the default"
                notes = (f"`{option}` makes this a read-modify-write",)
                faults += [
                    (op, f._replace(help=help, notes=notes)) for f in faults_as_update(op, target)
                ]
        if faults:
            raise CompileError(diagnose(graph, op, *fault) for op, fault in faults)
        return bool(atomics)
