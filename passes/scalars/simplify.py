"""`simplify`: folds constants, merges equal ops and removes dead code, in one sweep."""

import struct
from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr, IntegerAttr, IntegerType, ModuleOp, i1
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects.attributes import bits_of
from ...dialects.builder import Builder, constant_value
from ...dialects.call_graph import CallGraph
from ...dialects.cleanup import remove_unused
from ...dialects.effects import is_exact, is_pure
from ...dialects.ops.arrays import AxisOp
from ...dialects.ops.control import BlockOp, ForOp, IfOp, LoopOp, YieldOp
from ...dialects.ops.functions import CallOp, FuncOp
from ...dialects.ops.messages import CheckOp
from .folding import FOLDERS

_MOST_SPECULATED = 6
"""The most ops in the second operand of an `and` or an `or` that is evaluated without a branch."""
_CHEAP = (arith.CmpiOp, arith.AddiOp, arith.SubiOp, arith.AndIOp, arith.OrIOp, arith.XOrIOp)


@dataclass(frozen=True)
class Simplify(ModulePass):
    """Folds integer constants and branches on them, merges equal pure ops, and removes dead code.

    It moves constants and the arguments' extents to the top of their function, and turns the
    branches of a cheap `and` or `or` into arithmetic. Later passes then have fewer ops to walk.
    """

    name = "simplify"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        simplify(op)


def simplify(module: ModuleOp) -> None:
    functions = [op for op in module.ops if isinstance(op, FuncOp)]
    sweeps = [_Sweep(function) for function in functions]
    for sweep in sweeps:
        sweep.run()
    if len(functions) > 1 and any(sweep.has_dropped_calls for sweep in sweeps):
        remove_uncalled(CallGraph(module))
    remove_unused(module.body.block)


def remove_uncalled(graph: CallGraph) -> None:
    """Removes the functions that the kernel does not reach."""
    reached, pending = {graph.entry}, [graph.entry]
    while pending:
        callees = {graph.callee(call) for call in graph.calls[pending.pop()]} - reached
        reached |= callees
        pending += callees
    for function in graph.ops.keys() - reached:
        Rewriter.erase_op(function)


def _discard(op: Operation) -> None:
    op.detach()
    op.drop_all_references()


def _replace(op: Operation, *values: SSAValue) -> None:
    for result, value in zip(op.results, values, strict=True):
        if value.name_hint is None and not isinstance(value.owner, arith.ConstantOp):
            value.name_hint = result.name_hint
        result.replace_all_uses_with(value)
    _discard(op)


class _Sweep:
    """Simplifies the ops of one function, in program order."""

    def __init__(self, function: FuncOp) -> None:
        self._top = function.body.block
        self._last_hoisted: Operation | None = None
        self._hoisted: dict[Hashable, SSAValue] = {}
        self._available: dict[Hashable, Operation] = {}
        """The pure ops that dominate the current one."""
        self.has_dropped_calls = False

    def run(self) -> None:
        self._block(self._top)

    def _block(self, block: Block) -> None:
        known, op = len(self._available), block.first_op
        while op is not None:
            following = op.next_op
            if type(op) is IfOp and (taken := constant_value(op.condition)) is not None:
                following = self._take_branch(op, op.regions[not taken].block)
            elif op.regions:
                self._regions(op)
            elif type(op) is CheckOp and constant_value(op.condition):
                _discard(op)
            elif op.results and not op.attributes:
                self._value(op)
            op = following
        while len(self._available) > known:
            self._available.popitem()

    def _regions(self, op: Operation) -> None:
        if isinstance(op, IfOp | ForOp | LoopOp | BlockOp) or op.dialect_name() == "kernel":
            for region in op.regions:
                self._block(region.block)
        if isinstance(op, IfOp) and list(op.result_types) == [i1] and not op.attributes:
            self._flatten(op)

    def _value(self, op: Operation) -> None:
        cls = type(op)
        if isinstance(op, arith.ConstantOp):
            return self._hoist(op, _key_of_constant(op))
        if (fold := FOLDERS.get(cls)) and (folded := fold(op)) is not None:
            if isinstance(folded, int):
                folded = self._constant(op, folded, op.results[0].type)
            return _replace(op, folded)
        if not is_pure(cls):
            return None
        key = cls, *op.operands, *op.properties.values(), *op.result_types
        if isinstance(op, AxisOp) and op.array.owner is self._top:
            return self._hoist(op, key)
        if (earlier := self._available.setdefault(key, op)) is not op:
            _replace(op, *earlier.results)
        return None

    def _constant(self, op: Operation, number: int, type: Attribute) -> SSAValue:
        bits = bits_of(type)
        if (key := (number % (1 << bits), bits)) not in self._hoisted:
            constant = Builder.before(op).constant(number, type).owner
            assert isinstance(constant, Operation)
            self._hoist(constant, key)
        return self._hoisted[key]

    def _hoist(self, op: Operation, key: Hashable) -> None:
        """Moves `op` to the top of the function, unless an equal op is there."""
        if key in self._hoisted:
            return _replace(op, self._hoisted[key])
        last = self._last_hoisted
        place = self._top.first_op if last is None else last.next_op
        if place is not op and place is not None:
            op.detach()
            self._top.insert_op_before(op, place)
        self._hoisted[key], self._last_hoisted = op.results[0], op
        return None

    def _take_branch(self, op: IfOp, taken: Block) -> Operation | None:
        """Replaces `op` by the ops of one region, and returns the next op to simplify."""
        block, previous, last = op.parent, op.prev_op, taken.last_op
        assert block is not None and last is not None
        block.insert_ops_before([taken.detach_op(each) for each in list(taken.ops)], op)
        dead: list[Operation] = [op]
        if isinstance(last, YieldOp):
            for result, value in zip(op.results, last.operands, strict=True):
                result.replace_all_uses_with(value)
            dead.append(last)
        else:
            while following := dead[-1].next_op:
                dead.append(following)
        self.has_dropped_calls |= any(type(x) is CallOp for each in dead for x in each.walk())
        for each in reversed(dead):
            _discard(each)
        return block.first_op if previous is None else previous.next_op

    def _flatten(self, op: IfOp) -> None:
        """Turns `a and b` or `a or b` into one op, if `b` is cheap and safe to evaluate."""
        for side, combine in ((0, arith.AndIOp), (1, arith.OrIOp)):
            *ops, end = op.regions[side].block.ops
            other = op.regions[1 - side].block.first_op
            if not (isinstance(end, YieldOp) and isinstance(other, YieldOp)):
                continue
            known = side if other.operands[0] is op.condition else constant_value(other.operands[0])
            is_cheap = all(type(each) in _CHEAP and not is_exact(each) for each in ops)
            if known is not None and bool(known) == side and is_cheap:
                if len(ops) <= _MOST_SPECULATED and op.parent is not None:
                    for each in ops:
                        each.detach()
                    op.parent.insert_ops_before(ops, op)
                    _replace(op, Builder.before(op).apply(combine, op.condition, end.operands[0]))
                return


def _key_of_constant(op: arith.ConstantOp) -> Hashable:
    value, type = op.properties["value"], op.result.type
    if isinstance(value, IntegerAttr) and isinstance(type, IntegerType):
        return value.value.data % (1 << bits_of(type)), bits_of(type)  # pyright: ignore
    if isinstance(value, FloatAttr):  # the bits tell -0.0 from 0.0, and a NaN equals itself
        return struct.pack("d", value.value.data), type.name  # pyright: ignore
    return op
