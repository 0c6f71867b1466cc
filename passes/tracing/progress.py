"""Instruments loops to tell the race checker whether they are making progress or only waiting."""

from collections.abc import Collection, Iterable
from functools import cached_property

from xdsl.dialects import arith
from xdsl.dialects.builtin import i64
from xdsl.ir import Operation, OpResult, SSAValue

from ...core.abi import tracing
from ...core.abi.tracing import Kind
from ...core.types.value_types import INT64, ArrayType, Space
from ...dialects.builder import Builder, constant_value
from ...dialects.call_graph import CallGraph, ops_in
from ...dialects.effects import is_pure
from ...dialects.ops.arrays import AccessOp, AllocOp
from ...dialects.ops.atomics import AtomicRmwOp
from ...dialects.ops.control import BreakOp, ContinueOp, ExitOp, ForOp, LoopOp
from ...dialects.ops.functions import CallOp, FuncOp
from ...dialects.ops.messages import ExceptionOp
from ...dialects.ops.vectors import AddressOp
from ..analysis.waiting import leaves, may_be_a_poll, waiting_loops
from .emitting import differ, emit_event, hashed
from .loop_state import LoopSlice, Watched, carried, counters_of, has_effect

_MARGIN = 2
"""A counter may be compared before or after its step, and with `<` or `<=`. So a bound still
applies for this many steps past it, and a skip stops this many steps short of it."""


def functions_with_effects(graph: CallGraph) -> set[FuncOp]:
    """Returns the functions whose execution another thread or the host could observe."""
    return graph.reaching(has_effect)


def note_inputs(
    graph: CallGraph, inputs: Iterable[Operation], with_effects: Collection[FuncOp]
) -> None:
    """Reports the results of the ops that bring deciding values into a loop."""
    for op in inputs:
        ir = Builder.after(op)
        if isinstance(op, CallOp) and graph.callee(op) in with_effects:
            emit_event(ir, Kind.UNKNOWN_EFFECT)
        elif op.results:
            emit_event(
                ir,
                Kind.INPUT,
                hashed(ir, op.results[:1] if isinstance(op, AccessOp) else op.results),
            )


def polling_exchanges(graph: CallGraph) -> set[Operation]:
    """Returns the exchanges that try to take a lock by writing a loop-invariant value.

    If that value is the thread's own, such as its number, each attempt changes memory although the
    thread only waits.
    """
    found: set[Operation] = set()
    for loop in waiting_loops(graph):
        for op in ops_in(loop.body.block):
            is_try = isinstance(op, AtomicRmwOp) and may_be_a_poll(op) and op.result.first_use
            if is_try and _innermost_loop(op) is loop and _is_invariant(op.operands[-1], loop):
                found.add(op)
    return found


def _innermost_loop(op: Operation) -> Operation | None:
    parent = op.parent_op()
    while parent and not isinstance(parent, ForOp | LoopOp):
        parent = parent.parent_op()
    return parent


def _is_invariant(value: SSAValue, loop: Operation) -> bool:
    pending, seen = [value], set[SSAValue]()
    while pending:
        if (value := pending.pop()) not in seen and loop.is_ancestor(value.owner):
            if not (isinstance(value, OpResult) and is_pure(type(value.op))):
                return False
            seen.add(value)
            pending += value.op.operands
    return True


def _is_signed_comparison(op: Operation) -> bool:
    """Returns whether `op` is an integer comparison other than an unsigned inequality.

    An unsigned one would also change its outcome where the counter passes zero.
    """
    if not isinstance(op, arith.CmpiOp):
        return False
    return not arith.CMPI_COMPARISON_OPERATIONS[op.predicate.value.data].startswith("u")


class LoopInstrumenter:
    """Instruments one loop. `waits` says whether the result of an atomic could end the loop.

    Each iteration reports a hash of the variables that decide what the loop does, and the checker
    looks for a cycle in those hashes. If only a counter can end a wait, each iteration also reports
    how many remain, so that the checker can skip them.
    """

    def __init__(
        self,
        graph: CallGraph,
        loop: ForOp | LoopOp,
        with_effects: Collection[FuncOp],
        watched: Watched,
        *,
        waits: bool,
    ) -> None:
        self._loop, self._counters = loop, counters_of(loop)
        # An unused argument may be undefined, so it must not be hashed or compared.
        self._used = [each for each in carried(loop) if each.first_use]
        every = LoopSlice(graph, loop, with_effects, watched, raising=True)
        self._state: list[SSAValue] = list(every.arguments)
        self._state_with_timeouts = self._state
        self._moduli = list(every.moduli)
        self._bounded: SSAValue | None = None
        """The counter that ends the wait, if only a counter can."""
        self._bounds: list[SSAValue] = []
        self._hidden_effects: list[Operation] = []
        """The ops whose effects are not writes that the checker sees, such as prints."""
        if not waits:
            return
        # A counter that only leads to an exception is a timeout, which does not end a deadlock.
        some = LoopSlice(graph, loop, with_effects, watched, raising=False)
        index = loop.body.block.args[0] if isinstance(loop, ForOp) else None
        timeouts = {*self._counters, index} - {*some.arguments}
        self._state = [each for each in every.arguments if each not in timeouts]
        counters = [each for each in self._state if each in self._counters]
        self._bounds = self._bounds_of(counters[0]) if counters else []
        self._bounded = counters[0] if self._bounds else None
        self._hidden_effects = [
            op
            for op in ops_in(loop.body.block)
            if (has_effect(op) and not isinstance(op, AccessOp))
            or (isinstance(op, CallOp) and graph.callee(op) in with_effects)
        ]

    def _bounds_of(self, counter: SSAValue) -> list[SSAValue]:
        """Returns the values that `counter` is compared with, or none if it has other uses."""
        loop, (step, values) = self._loop, self._counters[counter]
        is_index = counter not in carried(loop)
        if not is_index and (abs(step) != 1 or isinstance(loop, ForOp)):
            return []
        bounds = [loop.stop] if isinstance(loop, ForOp) else []
        ordered = sorted(values, key=lambda value: value is not counter)
        for use in (use for value in ordered for use in value.uses):
            op = use.operation
            if isinstance(op, ContinueOp) and op.target() is loop:
                if is_index or carried(loop)[use.index] is not counter:
                    return []
            elif _is_signed_comparison(op) and not is_index:
                bounds.append(bound := op.operands[1 - use.index])
                if constant_value(bound) is None and loop.is_ancestor(bound.owner):
                    return []
            elif not (
                isinstance(op, ExceptionOp)
                or (isinstance(op, ExitOp) and leaves(op, loop))
                or (op.results and op.results[0] in values)
            ):
                return []
        return bounds

    @cached_property
    def _record(self) -> SSAValue:
        """The address of the loop's record. The first use inserts the ops that initialise it."""
        ir = Builder.before(self._loop)
        memory = ir.value(AllocOp(ArrayType.dense(INT64, (tracing.LOOP_WORDS,), Space.LOCAL)))
        record = ir.value(AddressOp(memory))
        emit_event(ir, Kind.ENTER_LOOP, record)
        if self._bounded and (first := self._loop.body.block.first_op):
            emit_event(Builder.before(first), Kind.BEGIN_TRY, record)
            for op in self._hidden_effects:  # an iteration that has one cannot be skipped
                emit_event(Builder.before(op), Kind.CHANGE, 1, 1)
        return record

    def note_repeat(self, ir: Builder, repeat: ExitOp) -> None:
        """Inserts the reports for one of the terminators that start the next iteration."""
        loop = self._loop
        following = dict[SSAValue, SSAValue](zip(carried(loop), repeat.values, strict=True))
        if self._bounded:
            self._offer_to_skip(ir, repeat, self._bounded, following)
        if state := self._hash_of(ir, repeat, self._state):
            emit_event(ir, Kind.REPEAT, self._record, state)

    def end_try(self, ir: Builder, repeat: ExitOp) -> None:
        """Inserts the report that every iteration makes, even where `note_repeat` is sampled.

        It matters while memory changes. A loop that writes up to a bound is then at work.
        """
        if state := self._hash_of(ir, repeat, self._state_with_timeouts):
            emit_event(ir, Kind.END_TRY, self._record, state)
        else:
            emit_event(ir, Kind.UNKNOWN_EFFECT)

    def _hash_of(self, ir: Builder, repeat: ExitOp, variables: list[SSAValue]) -> SSAValue | None:
        """Builds a hash of the variables' next values, unless the loop's index is among them."""
        loop = self._loop
        if isinstance(loop, ForOp) and loop.body.block.args[0] in variables:
            return None
        following = dict[SSAValue, SSAValue](zip(carried(loop), repeat.values, strict=True))
        state = [following[each] for each in variables]
        for counter, modulus in self._moduli:
            value = following.get(counter, counter)
            state.append(ir.apply(arith.RemSIOp, value, ir.constant(modulus)))
        return hashed(ir, state)

    def _offer_to_skip(
        self, ir: Builder, repeat: ExitOp, counter: SSAValue, following: dict[SSAValue, SSAValue]
    ) -> None:
        """Reports how many iterations remain, and skips them if the checker says to."""
        step, now = self._counters[counter].step, following.get(counter, counter)
        # Distances are unsigned, so a bound that the counter has passed counts as very far away.
        tries = ir.constant(-1)
        for given in self._bounds:
            known = constant_value(given)  # rebuilt here, since it may be defined inside a branch
            bound = given if known is None else ir.constant(known)
            distance = ir.apply(arith.SubiOp, *((bound, now) if step > 0 else (now, bound)))
            distance = ir.apply(arith.DivUIOp, distance, ir.constant(abs(step)))
            tries = ir.apply(
                arith.MinUIOp, tries, ir.apply(arith.AddiOp, distance, ir.constant(_MARGIN))
            )
        others = [each for each in self._used if each is not counter]
        has_changed = differ(ir, others, [following[each] for each in others])
        is_near = ir.compare("ule", tries, 2 * _MARGIN)
        tries = ir.select(ir.apply(arith.OrIOp, has_changed, is_near), ir.constant(0, i64), tries)
        skips = emit_event(ir, Kind.SKIP_TRIES, self._record, tries).results[0]
        if isinstance(self._loop, ForOp):
            with ir.when(skips):
                ir.add(BreakOp(repeat.values))
            return
        jump = ir.apply(arith.SubiOp, tries, ir.constant(2 * _MARGIN))
        later = ir.apply(arith.AddiOp if step > 0 else arith.SubiOp, now, jump)
        repeat.operands[carried(self._loop).index(counter)] = ir.select(skips, later, now)
