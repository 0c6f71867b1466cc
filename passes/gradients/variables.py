"""Builds structured control flow from variables that can be assigned more than once.

Every loop that it builds has the *normal form*, on which the rest of this folder relies. Its body
ends in a `kernel.continue`, perhaps after an *exit test*: a `kernel.if` that holds only a
`kernel.break` with the same values. There is no other exit.
"""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeAlias

from xdsl.dialects import arith
from xdsl.dialects import complex as complex_dialect
from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue, SSAValues

from ...dialects.attributes import ir_type, number_type_for
from ...dialects.builder import Builder, constant_value
from ...dialects.ops.control import (
    BreakOp,
    ContinueOp,
    ForOp,
    IfOp,
    LoopOp,
    TakesYield,
    YieldOp,
    ancestors,
)
from ...dialects.tiles.building import map_tiles
from ...dialects.tiles.types import TileValueType

Loop: TypeAlias = ForOp | LoopOp


def zero_of(ir: Builder, type: Attribute) -> SSAValue:
    """Inserts the number zero of any type, or a tile of zeros."""
    if isinstance(type, TileValueType):
        element, shape = type.data.element, type.data.shape
        return map_tiles(ir, element, [], lambda: ir.constant(0, ir_type(element)), shape)
    if (number := number_type_for(type)) and number.kind == "c":
        zero = ir.constant(0, ir_type(number.part))
        return ir.apply(complex_dialect.CreateOp, zero, zero, to=type)
    return ir.constant(0, type)


def terminator(block: Block) -> Operation:
    assert block.last_op is not None
    return block.last_op


def exit_test(loop: Loop) -> IfOp | None:
    """Returns the exit test of a loop in normal form, if it has one."""
    last = terminator(loop.body.block).prev_op
    is_test = isinstance(last, IfOp) and isinstance(last.then_region.block.last_op, BreakOp)
    return last if is_test and isinstance(last, IfOp) else None


def ends_of(op: Operation) -> list[Operation]:
    """Returns the terminators that give an `if`, or a loop in normal form, its values."""
    test = exit_test(op) if isinstance(op, Loop) else None
    return [
        terminator(region.block) for region in (*op.regions, *(test.regions if test else ())[:1])
    ]


def ops_of(block: Block) -> list[Operation]:
    """Returns the ops of a block, without its terminator and any exit test."""
    parent = block.parent_op()
    has_test = isinstance(parent, Loop) and exit_test(parent)
    return list(block.ops)[: -2 if has_test else -1]


def with_ancestors(ops: Iterable[Operation]) -> set[Operation]:
    """Returns the ops, and the branches and loops around them up to a region that is a function."""
    found: set[Operation] = set()
    for op in ops:
        for each in (op, *ancestors(op)):
            if each in found or (each is not op and isinstance(each, TakesYield)):
                break
            found.add(each)
    return found


def add_result(op: Operation, given: Sequence[SSAValue]) -> SSAValue:
    """Gives `op` one more result. `given` has its value at each of `ends_of(op)`."""
    for end, value in zip(ends_of(op), given, strict=True):
        end.operands = [*end.operands, value]
    op.results = SSAValues((*op.results, OpResult(given[0].type, op, len(op.results))))
    return op.results[-1]


def constant_trips(start: SSAValue, stop: SSAValue, step: SSAValue) -> int | None:
    """Returns the length of a range, if that is a constant."""
    first, last, stride = map(constant_value, (start, stop, step))
    if first is None or last is None or not stride:
        return None
    return max(0, -((first - last) // stride))


def trips(ir: Builder, start: SSAValue, stop: SSAValue, step: SSAValue) -> SSAValue:
    """Inserts code for the length of a range."""
    if (known := constant_trips(start, stop, step)) is not None:
        return ir.constant(known)
    zero, one = ir.constant(0), ir.constant(1)
    if constant_value(step) == 1:
        return ir.select(ir.compare("slt", start, stop), ir.apply(arith.SubiOp, stop, start), zero)
    ascends = ir.compare("sgt", step, 0)
    low, high = ir.select(ascends, start, stop), ir.select(ascends, stop, start)
    stride = ir.select(ascends, step, ir.apply(arith.SubiOp, zero, step))
    reach = ir.apply(arith.SubiOp, ir.apply(arith.SubiOp, high, low), one)
    count = ir.apply(arith.AddiOp, ir.apply(arith.DivUIOp, reach, stride), one)
    return ir.select(ir.compare("slt", low, high), count, zero)


class Variables:
    """The present value of each variable, at the place where a builder inserts."""

    def __init__(self, ir: Builder) -> None:
        self.ir = ir
        self.values = ChainMap[Hashable, SSAValue]()

    def __getitem__(self, name: Hashable) -> SSAValue:
        return self.values[name]

    def __setitem__(self, name: Hashable, value: SSAValue) -> None:
        self.values[name] = value

    def get(self, name: Hashable, type: Attribute) -> SSAValue:
        """Returns a variable's value, or zero if no path to here has assigned it."""
        return self.values.get(name) or zero_of(self.ir, type)

    def forget(self, names: Iterable[Hashable]) -> None:
        """Ends variables that were first assigned in the block that is being built."""
        for name in names:
            self.values.maps[0].pop(name, None)

    def within(self, block: Block, build: Callable[[], object]) -> dict[Hashable, SSAValue]:
        """Builds `block`, and returns the assignments made there, which do not outlast it."""
        outer, location = self.values, self.ir.location
        self.values = outer.new_child()
        with self.ir.inside(block):
            build()
        changed, self.values, self.ir.location = self.values.maps[0], outer, location
        return dict(changed)

    def branch(
        self, condition: SSAValue, then: Callable[[], object], otherwise: Callable[[], object] = int
    ) -> None:
        """Inserts a `kernel.if`, whose results are the variables that either side assigns."""
        ir, blocks = self.ir, (Block(), Block())
        sides = self.within(blocks[0], then), self.within(blocks[1], otherwise)
        types = {name: value.type for side in sides for name, value in side.items()}
        for block, side in zip(blocks, sides, strict=True):
            with ir.inside(block):
                ir.add(YieldOp([side.get(x) or self.get(x, type) for x, type in types.items()]))
        op = ir.add(IfOp(condition, *blocks, list(types.values())))
        self.values.update(zip(types, op.results, strict=True))

    def loop(
        self,
        carried: Sequence[Hashable],
        bounds: Sequence[SSAValue],
        body: Callable[..., SSAValue | None],
    ) -> None:
        """Inserts a loop that carries these variables: over a range, or with no `bounds` endless.

        `body` is given the index, if there is one. It may return the condition of an exit test.
        """
        ir, initial = self.ir, [self[name] for name in carried]
        types = [value.type for value in initial]
        block = Block(arg_types=[*(value.type for value in bounds[:1]), *types])
        first, location = len(block.args) - len(types), ir.location

        def build() -> None:
            self.values.update(zip(carried, block.args[first:], strict=True))
            stops = body(*block.args[:first])
            following, ir.location = [self[name] for name in carried], location
            if stops is not None:
                with ir.when(stops):
                    ir.add(BreakOp(following))
            ir.add(ContinueOp(following))

        self.within(block, build)
        made = ForOp(bounds[0], bounds[1], bounds[2], initial, block) if bounds else None
        op = ir.add(made or LoopOp(initial, block, types))
        self.values.update(zip(carried, op.results, strict=True))
