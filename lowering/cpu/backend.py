"""The hooks for the CPU. If its threads wait for each other, a kernel becomes an LLVM coroutine."""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects import llvm
from xdsl.dialects.builtin import IntegerType, StringAttr, i1, i8, i32, i64
from xdsl.ir import Attribute, Block, SSAValue

from ...core.geometry import Axis, Coordinate
from ...core.layout import Layout
from ...core.memory_model import Ordering, Scope, Update
from ...core.targets import Target
from ...dialects import llvm_ext
from ..backend import Access, Backend, Context
from ..emitter import POINTER, Emitter
from . import worker
from .half_floats import define_conversions, uses_half_floats

_OPERATIONS = {Update.EXCHANGE: "xchg", Update.INC: "uinc_wrap", Update.DEC: "udec_wrap"}


def _ordering(order: Ordering) -> str:
    return "monotonic" if order is Ordering.RELAXED else order.value


class CpuBackend(Backend):
    OWN_CONTEXT: ClassVar[Sequence[Attribute]] = worker.OWN_CONTEXT

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._shared_bytes = 0
        self._suspended: Block | None = None
        """In a coroutine, the block that returns to the worker."""

    def begin_kernel(self, name: str, slots: Sequence[Attribute], cooperates: bool) -> Emitter:
        arguments = [*self.context_types(), *slots]
        if not cooperates:
            return Emitter(f"fp.{name}", arguments, None)
        # A coroutine also takes its state and its frame, and returns its handle: unless that is
        # used, LLVM drops every store to the frame. Given no frame, it returns the size of one.
        e = Emitter(f"fp.{name}", [*arguments, POINTER, POINTER], POINTER)
        token, frame = llvm_ext.TokenType(), e.arguments[-1]
        identity = e.call("llvm.coro.id", token, e.constant(16, i32), e.null(), e.null(), e.null())
        with e.when(e.compare("eq", e.as_integer(frame), 0)):
            e.ret(e.make(llvm.IntToPtrOp, POINTER, e.call("llvm.coro.size.i64", i64)))
        handle = e.call("llvm.coro.begin", POINTER, identity, frame)
        body, self._suspended = Block(), Block()
        e.jump(body)
        e.start(self._suspended)
        e.call(
            "llvm.coro.end", None, handle, e.constant(0, i1), e.make(llvm_ext.NoneTokenOp, token)
        )
        e.ret(handle)
        e.start(body)
        return e

    def end_thread(self, e: Emitter) -> None:
        if self._suspended is None:
            e.ret()
        else:
            e.store(e.arguments[-2], e.constant(worker.DONE, i8))
            e.jump(self._suspended)

    def _suspend(self, e: Emitter, state: int) -> None:
        assert self._suspended is not None
        e.store(e.arguments[-2], e.constant(state, i8))
        none = e.make(llvm_ext.NoneTokenOp, llvm_ext.TokenType())
        outcome, resumed = e.call("llvm.coro.suspend", i8, none, e.constant(0, i1)), Block()
        e.branch(e.compare("eq", outcome, 0), resumed, self._suspended)
        e.start(resumed)

    def finish_kernel(self, e: Emitter, layout: Layout, slots: Sequence[Attribute]) -> str:
        is_coroutine = self._suspended is not None
        self.define(
            e, "presplitcoroutine" if is_coroutine else "alwaysinline"
        ).location = e.location
        if uses_half_floats(self.symbols.values()):
            define_conversions(self)
        return worker.define_worker(self, e, layout, slots, self._shared_bytes, is_coroutine)

    def coordinate(self, e: Emitter, context: Context, name: Coordinate, axis: Axis) -> SSAValue:
        return context.own[3 * worker.COORDINATES.index(name) + axis.position]

    def shared_memory(self, e: Emitter, context: Context, size: int) -> SSAValue:
        offset = self._shared_bytes
        self._shared_bytes += size + -size % 16
        return e.offset(context.own[worker.SHARED], offset)

    def barrier(self, e: Emitter) -> None:
        self._suspend(e, worker.AT_BARRIER)

    def give_way(self, e: Emitter) -> bool:
        self._suspend(e, worker.SPINNING)
        return True

    def stack_room(self, e: Emitter, context: Context) -> SSAValue:
        here = e.call("llvm.frameaddress.p0", POINTER, e.constant(0, i32))
        return e.compare("ugt", e.as_integer(here), context.own[worker.STACK_LIMIT])

    def math_symbol(self, name: str) -> str:
        return name

    def atomic_load(self, e: Emitter, access: Access) -> SSAValue:
        bits = IntegerType(access.element.bits)
        return e.load(access.address, bits, ordering=_ordering(access.order))

    def atomic_store(self, e: Emitter, access: Access, value: SSAValue) -> None:
        e.store(access.address, value, ordering=_ordering(access.order))

    def atomic_rmw(self, e: Emitter, access: Access, kind: Update, value: SSAValue) -> SSAValue:
        element, operation = access.element, _OPERATIONS.get(kind, kind.value)
        if element.kind == "u" and kind in (Update.MIN, Update.MAX):
            operation = f"u{operation}"
        return e.make(
            llvm_ext.AtomicRMWOp,
            value.type,
            access.address,
            value,
            operation=StringAttr(operation),
            ordering=StringAttr(_ordering(access.order)),
        )

    def atomic_cmpxchg(
        self, e: Emitter, access: Access, expected: SSAValue, desired: SSAValue, failure: Ordering
    ) -> tuple[SSAValue, SSAValue]:
        op = llvm_ext.CmpXchgOp.create(
            operands=[access.address, expected, desired],
            result_types=[desired.type, i1],
            properties={
                "ordering": StringAttr(_ordering(access.order)),
                "failure_ordering": StringAttr(_ordering(failure)),
            },
        )
        e.add(op)
        return op.old, op.succeeded

    def fence(self, e: Emitter, order: Ordering, scope: Scope) -> None:
        e.add(llvm_ext.LLVMFenceOp.create(properties={"ordering": StringAttr(_ordering(order))}))
