"""What ops do besides giving values, as far as it limits how early a load can be made."""

from xdsl.dialects import arith
from xdsl.dialects.builtin import i1
from xdsl.ir import Operation, SSAValue

from ...core.targets.memory_model import Ordering
from ...core.types.value_types import Space
from ...dialects.attributes import array_type
from ...dialects.builder import Builder
from ...dialects.call_graph import CallGraph
from ...dialects.cleanup import is_pure
from ...dialects.ops.arrays import ExtentOp, FieldOp, IndexOp, LoadOp, StoreOp, StrideOp, ViewOp
from ...dialects.ops.atomics import AtomicOp
from ...dialects.ops.control import BlockOp, ExitOp, IfOp
from ...dialects.ops.functions import CallOp, ReturnOp
from ...dialects.ops.messages import ExceptionOp, can_raise
from ...dialects.ops.vectors import AddressOp, LoadVectorOp

_HARMLESS = (LoadOp, LoadVectorOp, IndexOp, ExceptionOp, IfOp, BlockOp, ExitOp, ReturnOp)


class Effects:
    def __init__(self, graph: CallGraph) -> None:
        self._graph = graph
        self._raising = graph.reaching(can_raise)
        self._acting = graph.reaching(lambda op: not isinstance(op, CallOp) and _acts(op))

    def may_raise(self, op: Operation) -> bool:
        return self._graph.callee(op) in self._raising if isinstance(op, CallOp) else can_raise(op)

    def is_opaque(self, op: Operation) -> bool:
        """Whether it may do more than raise, read, or write one element in no particular order."""
        if isinstance(op, CallOp):
            return self._graph.callee(op) in self._acting
        if isinstance(op, AtomicOp):
            orders = {op.order, getattr(op, "failure_order", op.order)}
            return orders != {Ordering.RELAXED}
        return _acts(op) and not isinstance(op, StoreOp)


def _acts(op: Operation) -> bool:
    return not (isinstance(op, _HARMLESS) or is_pure(type(op)))


def writes_global_memory(op: Operation) -> bool:
    if not isinstance(op, StoreOp | AtomicOp):
        return False
    return array_type(op.array).space in (Space.GLOBAL, Space.GENERIC)


def whole_of(array: SSAValue, inside: set[Operation]) -> SSAValue | None:
    """The array from before a loop that this is a view of, given the loop's ops."""
    while isinstance(op := array.owner, ViewOp | FieldOp) and op in inside:
        array = op.array
    owner = array.owner
    return None if (owner if isinstance(owner, Operation) else owner.first_op) in inside else array


def are_apart(ir: Builder, pairs: list[tuple[SSAValue, SSAValue]]) -> SSAValue:
    """Builds the test that the two arrays of each pair share no byte."""
    ranges = {array: _byte_range(ir, array) for array in dict.fromkeys(x for p in pairs for x in p)}
    holds = ir.constant(1, i1)
    for a, b in pairs:
        either = (
            ir.compare("sle", ranges[a][1], ranges[b][0]),
            ir.compare("sle", ranges[b][1], ranges[a][0]),
        )
        holds = ir.apply(arith.AndIOp, holds, ir.apply(arith.OrIOp, *either))
    return holds


def _byte_range(ir: Builder, array: SSAValue) -> tuple[SSAValue, SSAValue]:
    type, zero = array_type(array), ir.constant(0)
    low = ir.value(AddressOp(array))
    high = ir.apply(arith.AddiOp, low, ir.constant(type.element.size))
    for axis in range(type.ndim):
        last = ir.apply(arith.SubiOp, ir.value(ExtentOp(array, axis)), ir.constant(1))
        reach = ir.apply(arith.MuliOp, last, ir.value(StrideOp(array, axis)))
        if axis != type.unit_axis:
            low = ir.apply(arith.AddiOp, low, ir.apply(arith.MinSIOp, reach, zero))
            reach = ir.apply(arith.MaxSIOp, reach, zero)
        high = ir.apply(arith.AddiOp, high, reach)
    return low, high
