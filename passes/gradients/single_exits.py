"""Copies inlined code into a form that can be run backwards.

An early exit becomes an assignment to the thread's *state*, which says where it is going, and the
code that it skips tests that state. An array that passes through control flow becomes integers:
which root it views, its offset and its layout. So only numbers ever have to be saved.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

from xdsl.dialects import arith
from xdsl.dialects.builtin import i1, i32, i64
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...dialects.attributes import array_type
from ...dialects.builder import Builder
from ...dialects.call_graph import ops_in
from ...dialects.effects import is_pure
from ...dialects.ops.arrays import AllocOp, ExtentOp, FieldOp, StrideOp, ViewOp
from ...dialects.ops.control import (
    BlockOp,
    BreakOp,
    ContinueOp,
    ExitOp,
    ForOp,
    IfOp,
    UndefinedOp,
    UnreachableOp,
    YieldOp,
    ancestors,
)
from ...dialects.ops.functions import ReturnOp
from ...dialects.ops.messages import CheckOp, PrintOp, RaiseOp
from ..analysis.flow import carried_values
from .memory import Memory, is_array
from .variables import Loop, Variables, terminator, zero_of

STATE = "state"
"""The variable that is 0 while the thread runs, and otherwise the code of its `Target`."""
_MOST_NESTED = 16


class Target(NamedTuple):
    """Where an exit goes: to the end of an op, or to a loop's next iteration or an `else`."""

    op: Operation | None
    is_inside: bool = False


Ends: TypeAlias = frozenset[Target]
"""The targets that a thread reaches by just running off the end of the present block."""


def _target_of(op: Operation) -> Target | None:
    if isinstance(op, ExitOp):
        return Target(op.target(), isinstance(op, ContinueOp))
    return Target(None) if isinstance(op, ReturnOp) else None


def _is_view(op: object) -> bool:
    is_choice = isinstance(op, arith.SelectOp) and is_array(op.result)
    return is_choice or isinstance(op, ViewOp | FieldOp)


def _receivers(target: Target) -> Sequence[SSAValue]:
    """Returns the values that an exit assigns. A `for` loop's results are its carried values."""
    op = target.op
    if isinstance(op, Loop) and (target.is_inside or isinstance(op, ForOp)):
        return carried_values(op)
    if isinstance(op, Loop):
        return _shared_results(op)
    return op.results if op and not target.is_inside else ()


def _shared_results(loop: Loop) -> list[SSAValue]:
    """Returns the results of a `while` loop, or for each the carried value that its test passes on.

    With one variable for both, a loop that only sums can be seen to do so.
    """
    ends = (x.block.last_op for op in loop.body.ops if isinstance(op, IfOp) for x in op.regions)
    passed = next((end.operands for end in ends if isinstance(end, BreakOp)), loop.results)
    free, found = {x for x in carried_values(loop) if not is_array(x)}, list[SSAValue]()
    for result, value in zip(loop.results, passed, strict=True):
        found.append(value if value in free else result)
        free.discard(value)
    return found


class SingleExits:
    """Copies a block to the place where a builder inserts."""

    def __init__(self, block: Block, memory: Memory, ir: Builder, *, prints: bool) -> None:
        self.ir, self.variables = ir, Variables(ir)
        self.pending: set[Target] = set()
        """The targets that the thread may be going to."""
        self._block, self._memory, self._prints = block, memory, prints
        self._codes: dict[Target, int] = {}
        self._numbers: dict[SSAValue, int] = {}
        self._fixed: dict[SSAValue, SSAValue] = {}
        """The copies that are made once, at the start: constants, allocations and the like."""
        self._depth = 0
        self.escapes = defaultdict[Operation, dict[Target, None]](dict)
        """For each op, the targets of the exits that leave it or, for a loop, that end it."""
        for op in ops_in(block):
            if (target := _target_of(op)) and not isinstance(op, YieldOp):
                for outer in ancestors(op):
                    if outer is not target.op or (isinstance(outer, Loop) and not target.is_inside):
                        self.escapes[outer][target] = None
                    if outer is target.op:
                        break

    def copy(self, arguments: Sequence[SSAValue]) -> list[SSAValue]:
        """Copies the block for these arguments, and returns the values that it yields."""
        self._fixed.update(zip(self._block.args, arguments, strict=True))
        location = self.ir.location
        for op in ops_in(self._block):
            is_leaf = not op.operands and not op.regions and len(op.results) == 1
            if isinstance(op, AllocOp) or (is_leaf and is_pure(type(op))):
                self.ir.location = op.location
                if not isinstance(op, UndefinedOp):
                    self._fixed[op.results[0]] = self.ir.value(op.clone())
        self.ir.location = location
        self.variables[STATE] = self.ir.constant(0, i32)
        return self._function_body(self._block)

    def _function_body(self, block: Block) -> list[SSAValue]:
        last, ops = terminator(block), list(block.ops)
        if not isinstance(last, YieldOp):
            self.run(ops, frozenset([Target(None)]))
            return []
        self.run(ops[:-1], frozenset(), keeps=True)
        return [self.value(x) for x in last.operands]

    # Values

    def value(self, original: SSAValue) -> SSAValue:
        """Returns the copy of a value. A view is made again for each use."""
        if fixed := self._fixed.get(original):
            return fixed
        owner = original.owner
        if not self._is_inside(original):
            return original
        if not is_array(original):
            return self.variables.get(original, original.type)
        if isinstance(owner, Operation) and _is_view(owner):
            return self.ir.value(self.copy_of(owner))
        which, offset, *layout = self._parts(original)
        views: list[SSAValue] = []
        for origin in self._memory.origins(original):
            if not isinstance(origin.owner, UndefinedOp):
                view = self.ir.value(
                    ViewOp(self.value(origin), offset, layout, array_type(original))
                )
                chosen = self.ir.compare("eq", which, self._number_of(origin))
                views.append(self.ir.select(chosen, view, views[-1]) if views else view)
        return views[-1] if views else self.ir.value(UndefinedOp(original.type))

    def _is_inside(self, value: SSAValue) -> bool:
        owner = value.owner
        return (owner if isinstance(owner, Operation) else owner.first_op) in self._memory.position

    def _number_of(self, origin: SSAValue) -> int:
        return self._numbers.setdefault(origin, len(self._numbers))

    def _names(self, value: SSAValue) -> dict[Hashable, Attribute]:
        """Returns the variables that hold a value, with their types."""
        if not is_array(value):
            return {value: value.type}
        return {(value, at): i64 for at in range(2 + 2 * array_type(value).ndim)}

    def _parts(self, value: SSAValue) -> list[SSAValue]:
        """Returns the numbers that stand for a value in variables."""
        ir, op = self.ir, value.owner
        if not is_array(value):
            return [self.value(value)]
        if isinstance(op, arith.SelectOp) and self._is_inside(value):
            pairs = zip(self._parts(op.lhs), self._parts(op.rhs), strict=True)
            return [ir.select(self.value(op.cond), a, b) for a, b in pairs]
        if isinstance(op, ViewOp | FieldOp) and self._is_inside(value):
            which, offset, *_ = self._parts(op.array)
            further = ir.constant(op.offset.value.data) if isinstance(op, FieldOp) else None
            offset = ir.apply(arith.AddiOp, offset, further or self.value(op.operands[1]))
        elif value in self._fixed or not self._is_inside(value):
            which, offset = ir.constant(self._number_of(value)), ir.constant(0)
        else:
            return [self.variables.get(name, i64) for name in self._names(value)]
        array, axes = self.value(value), range(array_type(value).ndim)
        return [
            which,
            offset,
            *(ir.value(x(array, at)) for x in (ExtentOp, StrideOp) for at in axes),
        ]

    def assign(self, receivers: Iterable[SSAValue], values: Iterable[SSAValue]) -> None:
        """Assigns the copies of `values` to the variables of `receivers`, all at once."""
        parts = [part for value in values for part in self._parts(value)]
        names = [name for receiver in receivers for name in self._names(receiver)]
        self.variables.values.update(zip(names, parts, strict=True))

    def forget(self, values: Iterable[SSAValue]) -> None:
        self.variables.forget([name for value in values for name in self._names(value)])

    def copy_of(self, op: Operation) -> Operation:
        """Returns a copy of an op that is not control flow. Any region of it is a function."""
        copy = op.clone_without_regions({x: self.value(x) for x in op.operands})
        for region, copied in zip(op.regions, copy.regions, strict=True):
            copied.add_block(body := Block(arg_types=region.block.arg_types))
            self._fixed.update(zip(region.block.args, body.args, strict=True))
            pending, self.pending = self.pending, set()

            def build(block: Block = region.block) -> None:
                self.variables[STATE] = self.ir.constant(0, i32)
                self.ir.add(YieldOp(self._function_body(block)))

            self.variables.within(body, build)
            self.pending = pending
        return copy

    # The state

    def code(self, target: Target) -> SSAValue:
        return self.ir.constant(self._codes.setdefault(target, len(self._codes) + 1), i32)

    def is_running(self) -> SSAValue:
        return self.ir.compare("eq", self.variables[STATE], 0)

    def resume(self, target: Target) -> None:
        """Lets the threads that are going to `target` run again."""
        if target in self.pending:
            self.pending.remove(target)
            ir, state = self.ir, self.variables[STATE]
            zero = ir.constant(0, i32)
            has_arrived = ir.compare("eq", state, self.code(target))
            self.variables[STATE] = ir.select(has_arrived, zero, state) if self.pending else zero

    def guarded(self, build: Callable[[], object]) -> None:
        """Builds code that only a running thread runs."""
        before, self.pending = self.pending, set()
        if before:
            self.variables.branch(self.is_running(), build)
        else:
            build()
        self.pending |= before

    # Control flow

    def is_for_all_threads(self, op: Operation) -> bool:
        """Returns whether the threads that have left early must run the copy of `op` too."""
        return False

    def for_all_threads(self, op: Operation) -> None:
        raise NotImplementedError

    def run(self, ops: Sequence[Operation], ends: Ends, *, keeps: bool = False) -> None:
        """Copies ops of one block. Unless it `keeps` them, their values end afterwards."""
        last_shared = max(
            (at for at, op in enumerate(ops) if self.is_for_all_threads(op)), default=0
        )
        start = 0
        while start < len(ops):
            stop = start
            while stop < len(ops) and not self.is_for_all_threads(ops[stop]):
                stop += 1
                if self.escapes.get(ops[stop - 1]):
                    break
            if stop == start:
                self.ir.location = ops[start].location
                self.for_all_threads(ops[start])
                start += 1
            elif stop > last_shared and self._can_take_the_rest(ops[stop - 1]):
                self.guarded(partial(self._straight, ops[start:stop], ends, ops[stop:]))
                break
            else:
                self.guarded(partial(self._straight, ops[start:stop], ends, None))
                start = stop
        self.forget(() if keeps else (result for op in ops for result in op.results))

    def _can_take_the_rest(self, op: Operation) -> bool:
        """Returns whether `op` is an `if` that goes on to the ops after it from one side only."""
        if not (isinstance(op, IfOp) and self.escapes.get(op)) or self._depth >= _MOST_NESTED:
            return False
        return sum(isinstance(region.block.last_op, YieldOp) for region in op.regions) < 2

    def _straight(
        self, ops: Sequence[Operation], ends: Ends, rest: Sequence[Operation] | None
    ) -> None:
        """Copies ops of which only the last may exit. That one takes in the `rest`, if given."""
        for op in ops:
            self.ir.location = op.location
            if isinstance(op, IfOp):
                self._if(op, ends, rest if op is ops[-1] else None)
            elif isinstance(op, Loop):
                self._loop(op)
            elif isinstance(op, BlockOp):
                self.run(list(op.body.block.ops), frozenset([Target(op)]))
                self.resume(Target(op))
            elif target := _target_of(op):
                self.assign(_receivers(target), op.operands)
                if target not in ends:
                    self.variables[STATE] = self.code(target)
                    self.pending.add(target)
            else:
                self.plain(op)

    def plain(self, op: Operation) -> None:
        """Copies an op that does not choose which op runs next, except by raising."""
        ir = self.ir
        if isinstance(op, RaiseOp):
            operands = [ir.constant(0, i1), *map(self.value, op.operands)]
            ir.add(CheckOp.create(operands=operands, properties=dict(op.properties)))
        elif isinstance(op, UndefinedOp):
            if not is_array(op.result):
                self.variables[op.result] = zero_of(ir, op.result.type)
        elif isinstance(op, UnreachableOp) or (isinstance(op, PrintOp) and not self._prints):
            return
        elif not (_is_view(op) or (op.results and op.results[0] in self._fixed)):
            copy = ir.add(self.copy_of(op))
            self.variables.values.update(zip(op.results, copy.results, strict=True))

    def _if(self, op: IfOp, ends: Ends, rest: Sequence[Operation] | None) -> None:
        found: set[Target] = set()

        def side(block: Block) -> None:
            self.pending, ops = set(), list(block.ops)
            if rest is None:
                self.run(ops, frozenset([Target(op)]))
            elif isinstance(block.last_op, YieldOp):
                self.run(ops, frozenset([Target(op)]))
                self.run(rest, ends)
                self.forget(op.results)
            else:
                self.run(ops, ends)
            found.update(self.pending)

        self._depth += rest is not None
        sides = (partial(side, region.block) for region in op.regions)
        self.variables.branch(self.value(op.condition), *sides)
        self._depth -= rest is not None
        self.pending = found

    def carried_by(self, loop: Loop) -> list[Hashable]:
        """Assigns the variables that a loop has to carry, and returns them."""
        self.assign(carried_values(loop), loop.initial)
        targets = (Target(loop, is_inside=True), *self.escapes.get(loop, ()))
        names = {
            x: t for each in targets for v in _receivers(each) for x, t in self._names(v).items()
        }
        for name, type in names.items():
            self.variables[name] = self.variables.get(name, type)
        return [*names, STATE]

    def finish(self, loop: Loop) -> None:
        """Gives a loop its results, once it has been copied."""
        self.resume(Target(loop))
        for result, carried in zip(loop.results, _receivers(Target(loop)), strict=True):
            for name, source in zip(self._names(result), self._names(carried), strict=True):
                if source in self.variables.values:
                    self.variables[name] = self.variables[source]
        self.forget(carried_values(loop))

    def iteration(self, loop: Loop, index: Sequence[SSAValue]) -> None:
        """Copies the body of a loop. `index` holds the index of a `for` loop."""
        self.variables.values.update(zip(loop.body.block.args, index, strict=False))
        self.run(list(loop.body.block.ops), frozenset([again := Target(loop, is_inside=True)]))
        self.resume(again)

    def _loop(self, loop: Loop) -> None:
        ir, bounds = self.ir, loop.operands[:3] if isinstance(loop, ForOp) else ()

        def body(*index: SSAValue) -> SSAValue | None:
            self.variables[STATE] = ir.constant(0, i32)
            self.iteration(loop, index)
            return ir.invert(self.is_running()) if self.pending or not bounds else None

        self.variables.loop(self.carried_by(loop), [self.value(x) for x in bounds], body)
        self.finish(loop)
