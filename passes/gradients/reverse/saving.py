"""Makes the forward sweep keep the values that the reverse sweep cannot compute again.

Such a value comes from memory that changes, or from another thread. Outside loops it stays in a
register. In a loop, each iteration pushes it on the thread's stack for its type, and the reversed
iteration pops it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import i64
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from ....core.types.value_types import Space
from ....dialects.builder import Builder
from ....dialects.ops.arrays import LoadOp, StoreOp
from ....dialects.ops.control import ForOp, IfOp, UndefinedOp, ancestors
from ..exchanges import new_array
from ..variables import Loop, add_result, constant_trips, ends_of, exit_test, terminator, zero_of


class Stack(NamedTuple):
    """One thread's stack for one type. A push past `capacity` is only counted."""

    array: SSAValue
    thread: Sequence[SSAValue]
    """The indices that follow the position in the stack."""
    capacity: SSAValue
    size: SSAValue
    """A local array with no axes."""


def new_stack(
    ir: Builder, array: SSAValue, thread: Sequence[SSAValue], capacity: SSAValue
) -> Stack:
    size = new_array(ir, i64, (), Space.LOCAL)
    ir.add(StoreOp(size, [], ir.constant(0)))
    return Stack(array, thread, capacity, size)


class Saved:
    """The placeholders by which the reverse sweep asks for values of the forward sweep."""

    def __init__(self, top: Block) -> None:
        self._top = top
        self.placeholders: dict[Operation, SSAValue] = {}
        self.reversed_bodies: dict[Loop, Block] = {}
        self._frames = defaultdict[Loop, dict[SSAValue, list[Operation]]](dict)
        self._hoisted: dict[SSAValue, SSAValue] = {}

    def ask_for(self, ir: Builder, value: SSAValue) -> SSAValue:
        op = ir.add(UndefinedOp(value.type))
        self.placeholders[op] = value
        return op.result

    def keep(self, is_live: Callable[[Operation], bool]) -> None:
        """Replaces the live placeholders outside loops, and plans the frames of the others."""
        for op, wanted in self.placeholders.items():
            if is_live(op):
                value = self._out_of_branches(wanted)
                home = _block_of(value)
                if home is not self._top and isinstance(loop := home.parent_op(), Loop):
                    self._frames[loop].setdefault(value, []).append(op)
                else:
                    Rewriter.replace_op(op, [], [value])

    def _out_of_branches(self, value: SSAValue) -> SSAValue:
        while isinstance(branch := _block_of(value).parent_op(), IfOp):
            if _block_of(value) is self._top:
                break
            if value not in self._hoisted:
                ends = ends_of(branch)
                given = [
                    value
                    if x.parent is _block_of(value)
                    else zero_of(Builder.before(x), value.type)
                    for x in ends
                ]
                self._hoisted[value] = add_result(branch, given)
            value = self._hoisted[value]
        return value

    def kept_by_loops(self) -> list[tuple[Loop, SSAValue]]:
        """Returns each value that a loop saves in every iteration, with that loop."""
        return [(loop, value) for loop, frame in self._frames.items() for value in frame]

    def depths(self) -> dict[Attribute, int | None]:
        """Returns the most values of each type that a thread pushes, or None if it is not known."""
        totals, unknown = Counter[Attribute](), set[Attribute]()
        for loop, frame in self._frames.items():
            repeats = 1
            for op in (loop, *ancestors(loop)):
                if isinstance(op, Loop):
                    known = constant_trips(*op.operands[:3]) if isinstance(op, ForOp) else None
                    unknown.update(value.type for value in frame if known is None)
                    repeats *= known or 1
                if op.parent is self._top:
                    break
            for value in frame:
                totals[value.type] += repeats
        return {type: None if type in unknown else total for type, total in totals.items()}

    def push_and_pop(self, stacks: dict[Attribute, Stack]) -> None:
        for loop, frame in self._frames.items():
            forward = Builder.before(exit_test(loop) or terminator(loop.body.block))
            first = self.reversed_bodies[loop].first_op
            assert first is not None
            backward = Builder.before(first)
            forward.location = backward.location = loop.location
            replacements: list[tuple[Operation, SSAValue]] = []
            for type, stack in stacks.items():
                if values := [value for value in frame if value.type == type]:
                    _push(forward, stack, values)
                    popped = zip(values, _pop(backward, stack, len(values)), strict=True)
                    replacements += [(op, new) for value, new in popped for op in frame[value]]
            for op, value in replacements:
                Rewriter.replace_op(op, [], [value])


def _block_of(value: SSAValue) -> Block:
    block = value.owner if isinstance(value.owner, Block) else value.owner.parent
    assert block is not None
    return block


def _slot(ir: Builder, stack: Stack, start: SSAValue, at: int) -> list[SSAValue]:
    return [ir.apply(arith.AddiOp, start, ir.constant(at)), *stack.thread]


def _push(ir: Builder, stack: Stack, values: Sequence[SSAValue]) -> None:
    start = ir.value(LoadOp(stack.size, []))
    end = ir.apply(arith.AddiOp, start, ir.constant(len(values)))
    ir.add(StoreOp(stack.size, [], end))
    with ir.when(ir.compare("sle", end, stack.capacity)):
        for at, value in enumerate(values):
            ir.add(StoreOp(stack.array, _slot(ir, stack, start, at), value))


def _pop(ir: Builder, stack: Stack, count: int) -> list[SSAValue]:
    start = ir.apply(arith.SubiOp, ir.value(LoadOp(stack.size, [])), ir.constant(count))
    ir.add(StoreOp(stack.size, [], start))
    return [ir.value(LoadOp(stack.array, _slot(ir, stack, start, at))) for at in range(count)]
