"""`guard-conversions`: tests that the ints made from floats are small, to compute with 32 bits."""

import functools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp, UnitAttr, i32, i64
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ...dialects import module as header
from ...dialects.attributes import KernelArrayType
from ...dialects.builder import Builder
from ...dialects.call_graph import ops_in
from ...dialects.effects import effects_of, is_speculable
from ...dialects.ops.control import FALLBACK, UNLIKELY, ForOp, IfOp, YieldOp, ancestors
from ...dialects.ops.foreign import AsmOp, ExternCallOp
from ...dialects.ops.functions import CallOp
from ...dialects.ops.threads import SpinOp
from ...dialects.traits import Allocates, Cooperates
from ..analysis.integers.relations import Relations
from ..analysis.integers.values import SMALL
from ..analysis.launch import LaunchFacts
from .conversions import SaturatingConversions

_FEWEST_USES = 8
"""With fewer 64-bit ops than this to save, a guard is not worth its own instructions."""
_MOST_CONVERSIONS = 12
_MOST_OPS = 1200
"""The most ops that are copied for one guard."""
_MOST_GUARDS, _MOST_TRIES = 4, 64
_MAY_WAIT = (SpinOp, AsmOp, CallOp, ExternCallOp)
"""The threads of a warp may have to run one copy of these ops together."""


@dataclass(frozen=True)
class GuardConversions(ModulePass):
    """Copies the code after `math.floor(x)` and its like, for results of at most 2**30.

    Nothing bounds a float, so the int and all that is computed from it would take 64 bits. In the
    copy, `narrow-integers` can prove that they fit in 32. The original runs for any larger value.
    """

    name = "guard-conversions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not (header.target_of(op).vector_bytes and any(map(_converts, ops_in(op.body.block)))):
            return
        with LaunchFacts(op) as launch:
            uses = _WideUses(Relations(launch))
            uses.known.walk(op, uses.visit)
        counts, guards = uses.counts(), 0
        for first in [each for each in counts if counts[each]][:_MOST_TRIES]:
            if guards == _MOST_GUARDS:
                break
            if not any(FALLBACK in each.attributes for each in ancestors(first)):
                guards += _guard(first, counts)


def _converts(op: Operation) -> bool:
    return type(op) is arith.FPToSIOp and op.result.type == i64


class _WideUses:
    """Counts the ops that would take 64 bits because of each conversion."""

    def __init__(self, known: Relations) -> None:
        self.known, self._saturating = known, SaturatingConversions(known)
        self._origins: dict[SSAValue, Operation] = {}
        self._counts = Counter[Operation]()

    def visit(self, op: Operation) -> None:
        self._saturating.visit(op)
        if _converts(op):
            self._origins[op.results[0]], self._counts[op] = op, 0
        for value in op.operands:
            if (origin := self._origins.get(value)) and not self.known.fits(value, 32):
                self._counts[origin] += 1
                self._origins |= {x: origin for x in op.results if x.type == i64}

    def counts(self) -> dict[Operation, int]:
        """Returns the count for each conversion that needs a guard, in program order."""
        narrow = set(self._saturating.to_narrow())
        return {op: count for op, count in self._counts.items() if op not in narrow}


def _following(op: Operation | None) -> Iterator[Operation]:
    """Yields `op` and the ops after it in its block, as far as they can be copied."""
    size = 0
    while op is not None and op.next_op is not None:
        for each in op.walk():
            size += 1
            is_single = not effects_of(each).isdisjoint((Allocates, Cooperates))
            if size > _MOST_OPS or is_single or isinstance(each, _MAY_WAIT):
                return
        yield op
        op = op.next_op


def _guard(first: Operation, counts: dict[Operation, int]) -> bool:
    """Adds one guard for `first` and the conversions after it. Returns whether that was useful."""
    ops = list(_following(first))
    conversions, before = _gather(ops, counts)
    if sum(counts[each] for each in conversions) < _FEWEST_USES:
        return False
    body = [op for op in ops if op not in before]
    inside = {each for op in body for each in op.walk()}
    results: list[SSAValue] = [
        x for op in body for x in op.results if any(u.operation not in inside for u in x.uses)
    ]
    if any(isinstance(x.type, KernelArrayType) for x in results):
        return False
    ir = Builder.after(ops[-1])
    ir.location = first.location
    short = [ir.apply(arith.FPToSIOp, each.operands[0], to=i32) for each in conversions]
    tests = [ir.compare(*test) for x in short for test in (("slt", x, -SMALL), ("sge", x, SMALL))]
    is_large = functools.reduce(functools.partial(ir.apply, arith.OrIOp), tests)
    with ir.inside(Block()) as fast:
        pairs = zip(conversions, short, strict=True)
        values: dict[SSAValue, SSAValue] = {
            op.results[0]: ir.resize(x, i64, signed=True) for op, x in pairs
        }
        fast.add_ops([op.clone(values) for op in body if op not in conversions])
        ir.add(YieldOp([values[x] for x in results]))
    with ir.inside(Block()) as slow:
        for op in body:
            op.detach()
        slow.add_ops(body)
        inside.add(ir.add(YieldOp(results)))
    choice = ir.add(IfOp(is_large, slow, fast, [x.type for x in results]))
    choice.attributes[UNLIKELY] = choice.attributes[FALLBACK] = UnitAttr()
    for old, new in zip(results, choice.results, strict=True):
        old.replace_uses_with_if(new, lambda use: use.operation not in inside)
    for op in inside:
        if isinstance(op, ForOp) and not op.unrolled:
            op.settled = UnitAttr()
    return True


def _gather(
    ops: list[Operation], counts: dict[Operation, int]
) -> tuple[list[Operation], set[Operation]]:
    """Returns the conversions that can share a guard, and the other ops that run before it.

    The ops among them that need a conversion's result move behind the guard, so must be pure.
    """
    conversions, delayed, before, count = list[Operation](), set[SSAValue](), list[Operation](), 0
    for op in ops:
        if any(x in delayed for each in op.walk() for x in each.operands):
            if op.regions or not is_speculable(op):
                break
        elif op in counts and len(conversions) < _MOST_CONVERSIONS:
            conversions.append(op)
            count = len(before)
        else:
            before.append(op)
            continue
        delayed.update(op.results)
    return conversions, set(before[:count])
