"""Finds the thread's variables that decide what a loop does, by a backward slice of its body.

A loop whose deciding variables keep changing is making progress. Other variables change too, such
as a count of the attempts or the length of a back-off, but they cannot end a wait. Nor can a write
to an array that no loop *watches*, by reading a deciding value from it.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import i64
from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue

from ...dialects.builder import constant_value
from ...dialects.call_graph import CallGraph, ops_in
from ...dialects.effects import effects_of, is_pure
from ...dialects.ops.arrays import AccessOp, AllocOp, FieldOp, ViewOp
from ...dialects.ops.atomics import AtomicOp
from ...dialects.ops.control import BlockOp, ContinueOp, ExitOp, ForOp, IfOp, LoopOp
from ...dialects.ops.functions import ArgumentOp, CallOp, FuncOp, ReturnOp
from ...dialects.ops.messages import CheckOp, RaiseOp
from ...dialects.ops.numbers import FloorModOp
from ...dialects.traits import Allocates, Calls, Cooperates, Loops, NeverRuns, Reads, ReadsState
from ..analysis.waiting import WAITING_EFFECTS, repeats

_INVISIBLE = WAITING_EFFECTS | {Allocates, ReadsState, Loops, NeverRuns, Calls}
_INPUTS = (Reads, ReadsState, Cooperates, Calls)


def has_effect(op: Operation) -> bool:
    """Returns whether another thread or the host could observe that `op` ran.

    A call gives False, so the caller has to look at the callee's ops.
    """
    return not effects_of(op) <= _INVISIBLE


def carried(loop: ForOp | LoopOp) -> list[SSAValue]:
    """Returns the arguments of the loop's body for which each `kernel.continue` gives a value."""
    return list(loop.body.block.args[isinstance(loop, ForOp) :])


class InductionVariable(NamedTuple):
    """A loop variable that every iteration changes by the same constant."""

    step: int
    values: frozenset[SSAValue]
    """The counter before and after its step."""


def counters_of(loop: ForOp | LoopOp) -> dict[SSAValue, InductionVariable]:
    """Returns the arguments of the loop's body that are induction variables."""
    found: dict[SSAValue, InductionVariable] = {}
    if isinstance(loop, ForOp) and (step := constant_value(loop.step)):
        found[loop.body.block.args[0]] = InductionVariable(
            step, frozenset(loop.body.block.args[:1])
        )
    ends = repeats(loop)
    for at, argument in enumerate(carried(loop)):
        following = [repeat.values[at] for repeat in ends]
        steps = {_step_from(argument, value) for value in following}
        if argument.type == i64 and len(steps) == 1 and (step := steps.pop()):
            found[argument] = InductionVariable(step, frozenset([argument, *following]))
    return found


def _step_from(old: SSAValue, new: SSAValue) -> int | None:
    """Returns the constant that is added to `old` to give `new`, if there is one."""
    op = new.owner
    if isinstance(op, arith.AddiOp | arith.SubiOp) and op.lhs is old:
        step = constant_value(op.rhs)
        return step and (step if isinstance(op, arith.AddiOp) else -step)
    return None


def _is_followed_by_a_raise(op: Operation | None) -> bool:
    while op and (op := op.next_op) and is_pure(type(op)):
        pass
    return isinstance(op, RaiseOp)


def whole_array(array: SSAValue) -> SSAValue:
    """Returns the array that `array` is a view or a field of."""
    while isinstance(array.owner, ViewOp | FieldOp):
        array = array.owner.array
    return array


def _identity(array: SSAValue) -> SSAValue | str | None:
    """Returns the parameter or the allocation that an array is part of, or None if not known."""
    owner = (whole := whole_array(array)).owner
    if isinstance(owner, ArgumentOp):
        return owner.parameter_name
    is_parameter = isinstance(whole, BlockArgument) and isinstance(owner.parent_op(), FuncOp)
    return whole if is_parameter or isinstance(owner, AllocOp) else None


Watched = frozenset[SSAValue | str | None]
"""The identities of the arrays that loops watch. None stands for all arrays."""


def inputs_of(
    graph: CallGraph, loops: Sequence[ForOp | LoopOp], with_effects: Collection[FuncOp]
) -> tuple[Watched, list[Operation]]:
    """Returns the arrays that the loops watch, and the ops that bring in their deciding values."""
    readers, watched = graph.reaching(lambda op: Reads in effects_of(op)), Watched()
    while True:
        slices = (LoopSlice(graph, loop, with_effects, watched, raising=True) for loop in loops)
        inputs = list(dict.fromkeys(op for each in slices for op in each.inputs))
        found = watched | {
            _identity(op.array) if isinstance(op, AccessOp) else None
            for op in inputs
            if (graph.callee(op) in readers if isinstance(op, CallOp) else Reads in effects_of(op))
        }
        if found == watched:
            return watched, inputs
        watched = found


class LoopSlice:
    """Finds the `arguments` of a loop's body on which its exits and its watched effects depend.

    It leaves out those that only choose which atomic is polled, since the checker watches the
    addresses themselves. Unless `raising` is set, it also ignores the exits that raise an
    exception.
    """

    def __init__(
        self,
        graph: CallGraph,
        loop: ForOp | LoopOp,
        with_effects: Collection[FuncOp],
        watched: Watched,
        *,
        raising: bool,
    ) -> None:
        self._loop, body = loop, ops_in(loop.body.block)
        self._inside, self._counters = {loop, *body}, counters_of(loop)
        self._exits: dict[Operation | None, list[ExitOp]] = {}
        for op in body:
            if isinstance(op, ExitOp):
                self._exits.setdefault(op.target(), []).append(op)
        self.moduli: dict[tuple[SSAValue, int], None] = {}
        """The counters that matter only modulo a constant, as in `if tries % 64 == 0`."""
        self._seen: set[Operation | SSAValue] = set()
        self._pending: list[Operation | SSAValue] = []
        for op in body:
            if isinstance(op, AccessOp) and _is_unwatched(op.array, watched):
                self._pending += op.indices if raising and has_effect(op) else ()
            elif has_effect(op) or (isinstance(op, CallOp) and graph.callee(op) in with_effects):
                self._pending += [op, *_inputs(op)]
            elif isinstance(op, CheckOp) and raising:
                self._pending += [op, op.condition]
            elif isinstance(op, ReturnOp) or (isinstance(op, RaiseOp) and raising):
                self._pending.append(op)
            elif isinstance(op, ExitOp) and self._leaves(op):
                self._pending += [op] if raising or not _is_followed_by_a_raise(op.target()) else []
        if isinstance(loop, ForOp) and (raising or not _is_followed_by_a_raise(loop)):
            self._pending.append(loop.body.block.args[0])
        while self._pending:
            if (item := self._pending.pop()) not in self._seen:
                self._seen.add(item)
                if isinstance(item, Operation):
                    self._follow_control(item)
                else:
                    self._follow_data(item)
        self.arguments = [each for each in loop.body.block.args if each in self._seen]
        self.inputs = [
            op
            for op in body
            if (isinstance(op, CallOp) and op in self._seen)
            or not (effects_of(op).isdisjoint(_INPUTS) or self._seen.isdisjoint(op.results))
        ]
        """The ops in the slice whose results may differ although the loop's state is the same."""

    def _leaves(self, op: ExitOp) -> bool:
        if op.target() is self._loop:
            return not isinstance(op, ContinueOp)
        return op.target() not in self._inside

    def _follow_control(self, op: Operation) -> None:
        """Adds to the slice what decides whether `op` runs, and which of the ops inside it do."""
        exits = self._exits.get(op, [])  # an exit may skip inner ops, or decide how often they run
        if op is self._loop:
            self._pending += [each for each in exits if isinstance(each, ContinueOp)]
            return
        if isinstance(op, IfOp):
            self._pending.append(op.condition)
        else:
            self._pending += exits
        if isinstance(op, ForOp):
            self._pending += [op.start, op.stop, op.step]
        if parent := op.parent_op():
            self._pending.append(parent)

    def _follow_data(self, value: SSAValue) -> None:
        """Adds to the slice the values, and the exits, from which `value` is computed."""
        op = value.op if isinstance(value, OpResult) else value.owner.parent_op()
        if op is None or op not in self._inside:
            return
        exits = self._exits.get(op, [])
        if isinstance(value, BlockArgument):
            at = value.index - isinstance(op, ForOp)
            if isinstance(op, ForOp | LoopOp) and at >= 0:
                self._add_values([x for x in exits if isinstance(x, ContinueOp)], at)
                self._pending.append(op.initial[at])
            elif isinstance(op, ForOp):
                self._pending += [op.start, op.step]
        elif isinstance(value, OpResult) and isinstance(op, IfOp | BlockOp | ForOp | LoopOp):
            at = value.index
            ends = [x for x in exits if isinstance(op, ForOp) or not isinstance(x, ContinueOp)]
            self._add_values(ends, at)
            self._pending += [op.initial[at]] if isinstance(op, ForOp) else []
        elif not self._note_modulus(op):
            self._pending += _inputs(op)

    def _add_values(self, exits: list[ExitOp], at: int) -> None:
        self._pending += [*exits, *(each.values[at] for each in exits)]

    def _note_modulus(self, op: Operation) -> bool:
        """Returns whether `op` is a counter modulo a constant, and if so adds it to `moduli`."""
        if not isinstance(op, FloorModOp | arith.RemSIOp | arith.RemUIOp | arith.AndIOp):
            return False
        counter = next((c for c, facts in self._counters.items() if op.lhs in facts.values), None)
        constant = constant_value(op.rhs)
        if counter is None or constant is None or not 0 < constant < 1 << 62:
            return False
        modulus = 1 << constant.bit_length() if isinstance(op, arith.AndIOp) else constant
        self.moduli[counter, modulus] = None
        return True


def _is_unwatched(array: SSAValue, watched: Watched) -> bool:
    return None not in watched and _identity(array) not in {None, *watched}


def _inputs(op: Operation) -> list[SSAValue]:
    """Returns the values that `op` and the ops inside it use, except the address of an atomic."""
    nested = (each for region in op.regions for block in region.blocks for each in ops_in(block))
    own = op.operands[1 + len(op.indices) if isinstance(op, AtomicOp) else 0 :]
    return [*own, *(operand for each in nested for operand in each.operands)]
