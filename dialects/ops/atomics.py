"""Atomic accesses and fences."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import StringAttr, i1
from xdsl.ir import Block, Region, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import RecursiveMemoryEffect

from ...core.targets.memory_model import Ordering, Scope, Update
from ..attributes import INDEX_TYPES, KernelArrayType, ir_type, scalar_element
from ..io.syntax import KernelOp, Keyword, require
from ..traits import Atomic, OrdersMemory, Reads, Writes
from .arrays import AccessOp
from .control import TakesYield, YieldOp, print_body


class OrderedOp(KernelOp):
    """The base of ops with an `order` and a `scope`, which are always safe to strengthen."""

    order_name = prop_def(StringAttr, prop_name="order")
    scope_name = prop_def(StringAttr, prop_name="scope")

    order = Keyword("order", Ordering)
    scope = Keyword("scope", Scope)


class AtomicOp(AccessOp, OrderedOp):
    """The base of atomic accesses to one element."""

    traits = traits_def(Atomic(), OrdersMemory(unless_relaxed=True))


@irdl_op_definition
class AtomicLoadOp(AtomicOp):
    """Reads an element atomically."""

    name = "kernel.atomic.load"
    SYNTAX: ClassVar[str] = "%array[%indices] @order @scope"

    result = result_def()

    traits = traits_def(Reads("array"))

    def __init__(
        self, array: SSAValue, indices: Sequence[SSAValue], order: Ordering, scope: Scope
    ) -> None:
        self._fill([array, *indices], [ir_type(scalar_element(array))], order=order, scope=scope)

    def verify_(self) -> None:
        self._verify_keywords()
        self._verify_access(self.result.type, writes=False)


@irdl_op_definition
class AtomicStoreOp(AtomicOp):
    """Writes an element atomically."""

    name = "kernel.atomic.store"
    SYNTAX: ClassVar[str] = "%array[%indices], %value @order @scope"

    array = operand_def(KernelArrayType)
    indices = var_operand_def(INDEX_TYPES)
    value = operand_def()

    traits = traits_def(Writes("array"))

    def __init__(
        self,
        array: SSAValue,
        indices: Sequence[SSAValue],
        value: SSAValue,
        order: Ordering,
        scope: Scope,
    ) -> None:
        self._fill([array, *indices, value], order=order, scope=scope)

    def verify_(self) -> None:
        self._verify_keywords()
        self._verify_access(self.value.type, writes=True)


@irdl_op_definition
class AtomicRmwOp(AtomicOp):
    """Atomically combines an element with `value`, and gives the element's old value."""

    name = "kernel.atomic.rmw"
    SYNTAX: ClassVar[str] = "@kind %array[%indices], %value @order @scope"

    kind_name = prop_def(StringAttr, prop_name="kind")
    array = operand_def(KernelArrayType)
    indices = var_operand_def(INDEX_TYPES)
    value = operand_def()
    result = result_def()

    kind = Keyword("kind", Update)

    traits = traits_def(Reads("array"), Writes("array"))

    def __init__(
        self,
        kind: Update,
        array: SSAValue,
        indices: Sequence[SSAValue],
        value: SSAValue,
        order: Ordering,
        scope: Scope,
    ) -> None:
        self._fill([array, *indices, value], [value.type], kind=kind, order=order, scope=scope)

    def verify_(self) -> None:
        self._verify_keywords()
        self._verify_access(self.value.type, self.result.type, writes=True)


@irdl_op_definition
class AtomicCmpxchgOp(AtomicOp):
    """Atomically writes `desired` if the element has the same bits as `expected`.

    It gives the element's old value, and whether it wrote. It never fails spuriously.
    `failure_order` is its ordering when it does not write.
    """

    name = "kernel.atomic.cmpxchg"
    SYNTAX: ClassVar[str] = "%array[%indices], %expected, %desired @order @failure_order @scope"

    failure_order_name = prop_def(StringAttr, prop_name="failure_order")
    array = operand_def(KernelArrayType)
    indices = var_operand_def(INDEX_TYPES)
    expected = operand_def()
    desired = operand_def()
    old = result_def()
    succeeded = result_def(i1)

    failure_order = Keyword("failure_order", Ordering)

    traits = traits_def(Reads("array"), Writes("array"))

    def __init__(
        self,
        array: SSAValue,
        indices: Sequence[SSAValue],
        expected: SSAValue,
        desired: SSAValue,
        order: Ordering,
        failure_order: Ordering,
        scope: Scope,
    ) -> None:
        self._fill(
            [array, *indices, expected, desired],
            [desired.type, i1],
            order=order,
            failure_order=failure_order,
            scope=scope,
        )

    def verify_(self) -> None:
        self._verify_keywords()
        self._verify_access(self.expected.type, self.desired.type, self.old.type, writes=True)


@irdl_op_definition
class AtomicUpdateOp(AtomicOp, TakesYield):
    """Replaces an element with what the body yields for it, as one step, and gives the old one.

    The body may run many times.
    """

    name = "kernel.atomic.update"
    SYNTAX: ClassVar[str] = "%array[%indices] @order @scope"

    result = result_def()
    body = region_def("single_block")

    traits = traits_def(Reads("array"), Writes("array"), RecursiveMemoryEffect())

    def __init__(
        self,
        array: SSAValue,
        indices: Sequence[SSAValue],
        body: Block,
        order: Ordering,
        scope: Scope,
    ) -> None:
        self._fill([array, *indices], body.arg_types, [Region(body)], order=order, scope=scope)

    def verify_(self) -> None:
        self._verify_keywords()
        require(len(self.body.block.args) == 1, "the body takes the old element")
        require(isinstance(self.body.block.last_op, YieldOp), "the body must end in `kernel.yield`")
        self._verify_access(self.result.type, *self.body.block.arg_types, writes=True)

    def print(self, printer: Printer) -> None:
        super().print(printer)
        printer.print_string(" with ")
        printer.print_ssa_value(self.body.block.args[0])
        print_body(printer, self.body)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        op = super().parse(parser)
        parser.parse_keyword("with")
        if not op.results:
            parser.raise_error("expected a result type before `with`")
        old = parser.parse_argument(expect_type=False).resolve(op.results[0].type)
        op.add_region(parser.parse_region([old]))
        return op


@irdl_op_definition
class FenceOp(OrderedOp):
    """Orders the thread's accesses before the fence with respect to those after it."""

    name = "kernel.atomic.fence"
    SYNTAX: ClassVar[str] = "@order @scope"

    traits = traits_def(OrdersMemory())

    def __init__(self, order: Ordering, scope: Scope) -> None:
        self._fill(order=order, scope=scope)

    def verify_(self) -> None:
        self._verify_keywords()
