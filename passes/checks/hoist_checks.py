"""`hoist-checks`: tests once, before a loop, that the loop's indices will be in range."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp, UnitAttr, i1, i64
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects.builder import Builder
from ...dialects.call_graph import CallGraph, ops_in
from ...dialects.effects import effects_of, is_speculable
from ...dialects.ops.arrays import IndexOp, LoadOp
from ...dialects.ops.control import FALLBACK, ForOp, IfOp, LoopOp, YieldOp
from ...dialects.traits import Allocates, Cooperates, Loops
from ..analysis.affine import AffineAnalysis
from ..analysis.integers.polynomials import Polynomial
from ..analysis.integers.prover import Interval, sum_of_ranges
from ..analysis.integers.relations import Relations
from ..analysis.integers.values import is_integer, signed_range
from ..analysis.launch import LaunchFacts
from ..loops.batch_loads import can_batch

VERSIONED = "versioned"
"""An attribute of both copies of a loop, so that this pass leaves them alone if it runs again."""
_MOST_OPS = 400
_MOST_CONDITIONS = 12
_DEPTH = 3
"""How many ops behind a loop's inputs are searched for values that a guard can use."""
_LARGEST_CONSTANT = 1 << 20
"""A condition with a larger constant comes from the range of a type, and would rarely hold."""


@dataclass(frozen=True)
class HoistChecks(ModulePass):
    """Gives an innermost loop a copy without bounds checks, and a guard that chooses between them.

    The guard has what the proofs of those checks need of the values from before the loop. For
    `while a < end: x[a]; a += 1` it is `a >= 0 and end <= len(x)`. A `for` loop whose indices all
    move by one is left to `batch-loads`, whose guard does not need the whole loop to be in range.
    """

    name = "hoist-checks"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        loops = {each for each in CallGraph(op).all_ops() if _is_candidate(each)}
        if not loops:
            return
        with LaunchFacts(op) as launch:
            finder = _GuardFinder(Relations(launch), loops)
            finder.known.walk(op, finder.before, finder.after)
        replaced: dict[SSAValue, SSAValue] = {}  # a guard may use an earlier loop's results
        for loop, guard in finder.guards.items():
            if not {*guard.checks} <= _left_to_batching(loop):
                guard.inputs = {k: (replaced.get(x, x), n) for k, (x, n) in guard.inputs.items()}
                replaced |= zip(loop.results, _version(loop, guard), strict=True)


def _is_candidate(op: Operation) -> bool:
    """Whether `op` is a small innermost loop with an index that a guard might cover."""
    if not isinstance(op, ForOp | LoopOp) or VERSIONED in op.attributes:
        return False
    if isinstance(op, ForOp) and op.settled:
        return False
    checks: set[Operation] = set()
    for count, each in enumerate(op.body.walk()):
        effects = effects_of(each)
        stays_a_loop = Loops in effects and not (isinstance(each, ForOp) and each.unrolled)
        if count > _MOST_OPS or stays_a_loop or Allocates in effects or Cooperates in effects:
            return False
        if isinstance(each, IndexOp) and (each.wrap or each.check) and not _is_data(each.index, op):
            checks.add(each)
    return bool(checks) and not checks <= _left_to_batching(op)


def _is_data(index: SSAValue, loop: Operation) -> bool:
    """Whether an index is a number that the loop loads, about which nothing is known."""
    while isinstance(op := index.owner, arith.ExtSIOp):
        index = op.input
    return isinstance(op, LoadOp) and loop.is_ancestor(op)


def _left_to_batching(loop: ForOp | LoopOp) -> set[Operation]:
    if not (isinstance(loop, ForOp) and can_batch(loop)):
        return set()
    body = loop.body.block
    return set(AffineAnalysis(body, body.args[0], varying=body.args[1:]).ops)


@dataclass
class _Guard:
    """The conditions before one loop, and the checks in it that they make needless."""

    inputs: dict[int, tuple[SSAValue, int]]
    """For each variable that the guard can use, a value and how much greater that is."""
    ranges: dict[int, Interval]
    """The bounds of those variables before the loop."""
    conditions: dict[Polynomial, None] = field(default_factory=dict[Polynomial, None])
    checks: list[IndexOp] = field(default_factory=list[IndexOp])


class _GuardFinder:
    def __init__(self, known: Relations, loops: set[Operation]) -> None:
        self.known, self._loops = known, loops
        self.guards: dict[ForOp | LoopOp, _Guard] = {}
        self._current: _Guard | None = None

    def before(self, op: Operation) -> None:
        if isinstance(op, ForOp | LoopOp) and op in self._loops:
            inputs, prover = self._inputs(op), self.known.prover
            ranges = {number: prover.interval(Polynomial.variable(number)) for number in inputs}
            self.guards[op] = self._current = _Guard(inputs, ranges)
        elif self._current and isinstance(op, IndexOp) and (op.wrap or op.check):
            self._add(self._current, op)

    def after(self, op: Operation) -> None:
        if op in self._loops:
            self._current = None

    def _inputs(self, loop: Operation) -> dict[int, tuple[SSAValue, int]]:
        used = (x for op in loop.walk() for x in op.operands if not loop.is_ancestor(x.owner))
        values, inputs = list(dict.fromkeys(used)), dict[int, tuple[SSAValue, int]]()
        for _ in range(_DEPTH):
            for value in filter(is_integer, values):
                form = self.known[value]
                if form.terms and form - form.constant == Polynomial.variable(form.newest):
                    inputs.setdefault(form.newest, (value, form.constant))
            makers = (x.owner for x in values if isinstance(x.owner, Operation))
            values = list({x: None for op in makers if is_speculable(op) for x in op.operands})
        return inputs

    def _add(self, guard: _Guard, op: IndexOp) -> None:
        prover, index, extent = self.known.prover, self.known[op.index], self.known[op.extent]
        whole = signed_range(64)

        def can_test(goal: Polynomial) -> bool:
            if not goal.variables <= guard.inputs.keys():
                return False
            # A test that overflowed would pass by mistake only if `goal` could be far below zero.
            is_exact = sum_of_ranges(goal, guard.ranges).low >= whole.low
            return is_exact and abs(goal.constant) < _LARGEST_CONSTANT

        needed: dict[Polynomial, None] = {}
        for goal in (index, extent - 1 - index) if op.check else (index,):
            if (conditions := prover.find_conditions(goal, can_test)) is None:
                return
            needed |= dict.fromkeys(conditions)
        if len(guard.conditions | needed) <= _MOST_CONDITIONS:
            guard.conditions |= needed
            guard.checks.append(op)


def _evaluate(ir: Builder, polynomial: Polynomial, guard: _Guard) -> SSAValue:
    total = ir.constant(polynomial.constant)
    for monomial, coefficient in polynomial.terms.items():
        product = ir.constant(coefficient)
        for value, excess in (guard.inputs[variable] for variable in monomial):
            factor = ir.apply(arith.SubiOp, ir.resize(value, i64, signed=True), ir.constant(excess))
            product = ir.apply(arith.MuliOp, product, factor)
        total = ir.apply(arith.AddiOp, total, product)
    return total


def _version(loop: ForOp | LoopOp, guard: _Guard) -> Sequence[SSAValue]:
    """Replaces a loop with a guard and two copies, and returns what replaces its results."""
    loop.attributes[VERSIONED] = UnitAttr()
    ir, values = Builder.before(loop), dict[SSAValue, SSAValue]()
    tests = [ir.compare("sge", _evaluate(ir, each, guard), 0) for each in guard.conditions]
    holds = functools.reduce(functools.partial(ir.apply, arith.AndIOp), tests, ir.constant(1, i1))
    fast, slow = loop.clone(values), loop.clone()
    needless = {values[op.result] for op in guard.checks}
    for op in ops_in(fast.body.block):
        if isinstance(op, IndexOp) and op.result in needless:
            Rewriter.replace_op(op, [], [op.index])
    slow.attributes[FALLBACK] = UnitAttr()
    if isinstance(slow, ForOp):
        slow.settled = UnitAttr()
    sides = Block(), Block()
    for side, copy in zip(sides, (fast, slow), strict=True):
        with ir.inside(side):
            ir.add(YieldOp(ir.add(copy).results))
    results = ir.add(IfOp(holds, *sides, loop.result_types)).results
    Rewriter.replace_op(loop, [], results)
    return results
