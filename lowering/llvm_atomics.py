"""Atomics as LLVM's own instructions, for the back ends that keep their orderings and scopes."""

from abc import ABC
from collections.abc import Mapping
from typing import ClassVar

from xdsl.dialects.builtin import IntegerType, StringAttr, i1
from xdsl.ir import Operation, SSAValue

from ..core.targets.memory_model import Ordering, Scope, Update
from ..dialects import llvm_ext
from ..dialects.attributes import ir_type
from .backend import Access, Backend
from .emitter import SCOPE, Emitter

_OPERATIONS = {Update.EXCHANGE: "xchg", Update.INC: "uinc_wrap", Update.DEC: "udec_wrap"}


def _llvm_name(order: Ordering) -> str:
    return "monotonic" if order is Ordering.RELAXED else order.value


class LlvmAtomics(Backend, ABC):
    """The atomic hooks of a `Backend`, as `atomicrmw`, `cmpxchg`, `load`, `store` and `fence`."""

    SCOPES: ClassVar[Mapping[Scope, str]] = {}
    """LLVM's name for each scope that is narrower than the system."""

    def _set_scope(self, e: Emitter, scope: Scope) -> Operation:
        """Sets the scope of the op that was just emitted, and returns that op."""
        op = e.block.last_op
        assert op is not None
        if scope in self.SCOPES:
            op.attributes[SCOPE] = StringAttr(self.SCOPES[scope])
        return op

    def atomic_load(self, e: Emitter, access: Access) -> SSAValue:
        e.load(access.address, IntegerType(access.element.bits), ordering=_llvm_name(access.order))
        return self._set_scope(e, access.scope).results[0]

    def atomic_store(self, e: Emitter, access: Access, value: SSAValue) -> None:
        e.store(access.address, value, ordering=_llvm_name(access.order))
        self._set_scope(e, access.scope)

    def atomic_rmw(self, e: Emitter, access: Access, kind: Update, value: SSAValue) -> SSAValue:
        element, operation, bits = access.element, _OPERATIONS.get(kind, kind.value), value.type
        if element.kind == "u" and kind in (Update.MIN, Update.MAX):
            operation = f"u{operation}"
        elif element.kind == "f" and kind is Update.ADD:
            operation, value = "fadd", e.bitcast(value, ir_type(element))
        e.make(
            llvm_ext.AtomicRMWOp,
            value.type,
            access.address,
            value,
            operation=StringAttr(operation),
            ordering=StringAttr(_llvm_name(access.order)),
        )
        return e.bitcast(self._set_scope(e, access.scope).results[0], bits)

    def atomic_cmpxchg(
        self, e: Emitter, access: Access, expected: SSAValue, desired: SSAValue, failure: Ordering
    ) -> tuple[SSAValue, SSAValue]:
        op = llvm_ext.CmpXchgOp.create(
            operands=[access.address, expected, desired],
            result_types=[desired.type, i1],
            properties={
                "ordering": StringAttr(_llvm_name(access.order)),
                "failure_ordering": StringAttr(_llvm_name(failure)),
            },
        )
        e.add(op)
        self._set_scope(e, access.scope)
        return op.old, op.succeeded

    def fence(self, e: Emitter, order: Ordering, scope: Scope) -> None:
        e.fence(_llvm_name(order), self.SCOPES.get(scope))
