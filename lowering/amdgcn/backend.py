"""The `Backend` for AMD's GPUs. The offsets are from LLVM's "User Guide for AMDGPU Backend"."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from xdsl.dialects import llvm
from xdsl.dialects.builtin import IntegerType, StringAttr, i1, i16, i32, i64
from xdsl.ir import Attribute, SSAValue

from ...core.abi.layout import Layout
from ...core.targets.geometry import MAX_THREADS, Axis, Coordinate
from ...core.targets.memory_model import Ordering, Scope, Update
from ...core.types.value_types import UINT32, Space
from ..backend import Access, ThreadContext, WarpOpKind, match_by_ballots
from ..emitter import Emitter, pointer_to
from ..llvm.export import CALLING_CONVENTION
from ..llvm_atomics import LlvmAtomics
from .rocm import OCML

_CONSTANT = pointer_to(4)
_BLOCK_COUNTS, _GROUP_SIZES = 0, 12
"""Offsets into the implicit kernel arguments of code object version 5."""
_GROUP_SEGMENT_SIZE = 28
"""The offset in the dispatch packet of the total size of a block's shared memory."""
_TALLY = "fencepost.tally"


class AmdgcnBackend(LlvmAtomics):
    """Emits AMDGPU intrinsics, and LLVM's own atomics."""

    ADDRESS_SPACES: ClassVar[Mapping[Space, int]] = {
        Space.GENERIC: 0,
        Space.GLOBAL: 1,
        Space.SHARED: 3,
        Space.LOCAL: 0,
    }
    SCOPES: ClassVar[Mapping[Scope, str]] = {Scope.BLOCK: "workgroup", Scope.DEVICE: "agent"}
    FUNCTION_ATTRIBUTES: ClassVar[Sequence[str]] = ("convergent",)
    # Any call that stays a call gives the kernel a stack, and every register that a callee may use.
    REPORTING_ATTRIBUTES: ClassVar[Sequence[str]] = ("alwaysinline",)

    def begin_kernel(self, name: str, slots: Sequence[Attribute], cooperates: bool) -> Emitter:
        return Emitter(name, [*self.context_types(), *slots], None)

    def end_thread(self, e: Emitter) -> None:
        e.ret()

    def finish_kernel(self, e: Emitter, layout: Layout, slots: Sequence[Attribute]) -> str:
        sizes = f'"amdgpu-flat-work-group-size"="1,{self.options.max_threads or MAX_THREADS}"'
        function = self.define(e, sizes, '"uniform-work-group-size"="true"', exported=True)
        function.attributes[CALLING_CONVENTION] = StringAttr("amdgpu_kernel")
        function.location = e.location
        return e.name

    def coordinate(
        self, e: Emitter, context: ThreadContext, name: Coordinate, axis: Axis
    ) -> SSAValue:
        if name in (Coordinate.THREAD_IDX, Coordinate.BLOCK_IDX):
            unit = "workitem" if name is Coordinate.THREAD_IDX else "workgroup"
            return e.resize(e.call(f"llvm.amdgcn.{unit}.id.{axis}", i32), i64)
        start, type = (_GROUP_SIZES, i16) if name is Coordinate.BLOCK_DIM else (_BLOCK_COUNTS, i32)
        implicit = e.call("llvm.amdgcn.implicitarg.ptr", _CONSTANT)
        return e.resize(e.load(e.offset(implicit, start + axis.position * type.size), type), i64)

    def dynamic_shared_memory(
        self, e: Emitter, context: ThreadContext
    ) -> tuple[SSAValue, SSAValue]:
        start = self.shared_variable(e, "fencepost.dynamic", 0)
        packet = e.call("llvm.amdgcn.dispatch.ptr", _CONSTANT)
        end = e.resize(e.load(e.offset(packet, _GROUP_SEGMENT_SIZE), i32), i64)
        return start, e.binary(llvm.SubOp, end, e.as_integer(start))

    @staticmethod
    def _between_fences(e: Emitter, barrier: str, scope: str) -> None:
        """Emits a barrier with fences, since the instruction itself orders no memory."""
        e.fence("release", scope)
        e.call(f"llvm.amdgcn.{barrier}.barrier", None)
        e.fence("acquire", scope)

    def barrier(self, e: Emitter) -> None:
        self._between_fences(e, "s", "workgroup")

    def barrier_count(self, e: Emitter, context: ThreadContext, value: SSAValue) -> SSAValue:
        """Counts in shared memory. Every thread clears the counter, since any may have returned."""
        self.shared_bytes += 16 * (_TALLY not in self.symbols)
        address = self.shared_variable(e, _TALLY, 4)
        tally = Access(address, UINT32, Space.SHARED, Ordering.RELAXED, Scope.BLOCK)
        self.barrier(e)  # for those that are still reading the last count
        self.atomic_store(e, tally, e.constant(0, i32))
        self.barrier(e)
        self.atomic_rmw(e, tally, Update.ADD, e.resize(value, i32))
        self.barrier(e)
        return self.atomic_load(e, tally)

    def lane(self, e: Emitter, context: ThreadContext) -> SSAValue:
        below = e.constant(0, i32)
        for half in ("lo", "hi")[: self.target.warp_size // 32]:
            below = e.call(f"llvm.amdgcn.mbcnt.{half}", i32, e.constant(-1, i32), below)
        return e.resize(below, i64)

    def warp_operation(
        self, e: Emitter, context: ThreadContext, kind: WarpOpKind, *given: SSAValue
    ) -> SSAValue | None:
        """The lanes of a wave run in lockstep, so none of them has to wait for another."""
        lanes = IntegerType(self.target.warp_size)

        def ballot(condition: SSAValue) -> SSAValue:
            votes = e.call(f"llvm.amdgcn.ballot.{lanes}", lanes, condition)
            return e.binary(llvm.AndOp, votes, given[0]) if given else votes

        match kind:
            case WarpOpKind.ACTIVE:
                return ballot(e.constant(1, i1))
            case WarpOpKind.SYNC:
                return self._between_fences(e, "wave", "wavefront")
            case WarpOpKind.BALLOT:
                return ballot(given[1])
            case WarpOpKind.SHUFFLE:
                source = e.binary(llvm.AndOp, given[2], self.target.warp_size - 1)
                return e.call("llvm.amdgcn.ds.bpermute", i32, e.times(source, 4), given[1])
            case WarpOpKind.MATCH:
                return match_by_ballots(e, given[1], ballot)

    def opaque(self, e: Emitter, value: SSAValue) -> SSAValue:
        return value  # a copy through memory would cost more than it saves

    def stack_room(self, e: Emitter, context: ThreadContext) -> SSAValue:
        return e.constant(1, i1)  # the host program sizes the stack

    def math_symbol(self, name: str, bits: int) -> str:
        return OCML.symbol(name, bits)
