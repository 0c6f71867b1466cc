"""The `Backend` for NVIDIA GPUs."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from xdsl.dialects import llvm
from xdsl.dialects.builtin import StringAttr, bf16, f16, f32, f64, i1, i16, i32, i64
from xdsl.ir import Attribute, SSAValue

from ...core.abi.layout import Layout
from ...core.targets.geometry import Axis, Coordinate
from ...core.types.value_types import Space
from ...dialects.attributes import bits_of
from ...dialects.ops.foreign import PLACEHOLDER
from ..backend import ThreadContext
from ..emitter import Emitter, struct_of
from ..llvm.export import CALLING_CONVENTION
from .export_policy import REGISTER_CLASSES
from .libdevice import LIBDEVICE
from .tensor_cores import PtxTensorCores
from .text import without_markers

_REGISTERS = {
    Coordinate.THREAD_IDX: "tid",
    Coordinate.BLOCK_IDX: "ctaid",
    Coordinate.BLOCK_DIM: "ntid",
    Coordinate.GRID_DIM: "nctaid",
}
_RESERVED_IN_PTX = ("WARP_SZ", "function_name", "inlined_at", "A7")
_THREADS_WITH_ALL_REGISTERS = 256


class NvptxBackend(PtxTensorCores):
    """Emits NVVM intrinsics, and inline PTX where those do not suffice."""

    ADDRESS_SPACES: ClassVar[Mapping[Space, int]] = {
        Space.GENERIC: 0,
        Space.GLOBAL: 1,
        Space.SHARED: 3,
        Space.LOCAL: 0,
    }
    FUNCTION_ATTRIBUTES: ClassVar[Sequence[str]] = ("convergent",)
    # Even a call that never runs would double a small kernel's registers, and halve its speed.
    REPORTING_ATTRIBUTES: ClassVar[Sequence[str]] = ("alwaysinline",)

    def begin_kernel(self, name: str, slots: Sequence[Attribute], cooperates: bool) -> Emitter:
        return Emitter(
            name + "_" * (name in _RESERVED_IN_PTX), [*self.context_types(), *slots], None
        )

    def end_thread(self, e: Emitter) -> None:
        e.ret()

    def finish_kernel(self, e: Emitter, layout: Layout, slots: Sequence[Attribute]) -> str:
        # With a bound, ptxas takes more registers. Any number of them fits a small block.
        is_large = self.tiling.threads > _THREADS_WITH_ALL_REGISTERS
        threads = self.tiling.threads if is_large else self.options.max_threads
        bounds = {"maxntid": threads, "minctasm": self.options.min_blocks}
        attributes = [f'"nvvm.{name}"="{value}"' for name, value in bounds.items() if value]
        function = self.define(e, *attributes, exported=True)
        function.attributes[CALLING_CONVENTION] = StringAttr("ptx_kernel")
        function.location = e.location
        return e.name

    def coordinate(
        self, e: Emitter, context: ThreadContext, name: Coordinate, axis: Axis
    ) -> SSAValue:
        return e.resize(e.call(f"llvm.nvvm.read.ptx.sreg.{_REGISTERS[name]}.{axis}", i32), i64)

    def dynamic_shared_memory(
        self, e: Emitter, context: ThreadContext
    ) -> tuple[SSAValue, SSAValue]:
        self.need_ptx(41)
        size = e.assembly("mov.u32 $0, %dynamic_smem_size;", "=r", i32, pure=True)
        return self.shared_variable(e, "fencepost$dynamic", 0), e.resize(size, i64)

    def barrier(self, e: Emitter) -> None:
        # Unlike `bar.sync`, this lets the threads of a warp arrive apart, but only from sm_70 on.
        self.need_ptx(60)
        e.call("llvm.nvvm.barrier.cta.sync.all", None, e.constant(0, i32))

    def assembly(
        self,
        e: Emitter,
        code: str,
        arguments: Sequence[SSAValue],
        results: Sequence[Attribute],
        pure: bool,
    ) -> Sequence[SSAValue]:
        # Every driver reads PTX 8.0, and nvJitLink reports if the instructions need a later one. It
        # does not know the targets below sm_75, so those get the last version that has them.
        self.need_ptx(80 if self.target.capability >= 75 else 88)
        code = without_markers(code)
        text = PLACEHOLDER.sub(
            lambda m: "%" if m[1] == "%" else f"${{{int(m[1])}}}", code.replace("$", "$$")
        )
        given = [
            e.as_integer(a)
            if a.type in (f16, bf16) or isinstance(a.type, llvm.LLVMPointerType)
            else a
            for a in arguments
        ]
        wanted = [i16 if type in (f16, bf16) else type for type in results]
        constraints = [f"={REGISTER_CLASSES[t]}" for t in wanted] + [
            REGISTER_CLASSES[a.type] for a in given
        ]
        packed = struct_of(wanted) if len(wanted) > 1 else next(iter(wanted), None)
        value = e.assembly(text, ",".join(constraints), packed, *given, pure=pure, convergent=True)
        values = e.unpack(value) if len(wanted) > 1 else [value] * len(wanted)
        return [e.bitcast(*pair) for pair in zip(values, results, strict=True)]

    def opaque(self, e: Emitter, value: SSAValue) -> SSAValue:
        kind = "pred" if value.type == i1 else f"b{bits_of(value.type)}"
        constraints = "={0},{0}".format(REGISTER_CLASSES[value.type])
        return e.assembly(f"mov.{kind} $0, $1;", constraints, value.type, value, pure=True)

    def site_number(self, e: Emitter, site: int) -> SSAValue:
        # With a plain constant the failing path would be empty, and the moves that set up the
        # handler's arguments would run in front of every check.
        return e.assembly(f"mov.b32 $0, {site};", "=r", i32)

    def stack_room(self, e: Emitter, context: ThreadContext) -> SSAValue:
        return e.constant(1, i1)  # the launch sizes the stack for the greatest depth

    def math_symbol(self, name: str, bits: int) -> str:
        return LIBDEVICE.symbol(name, bits)

    def sine_and_cosine(self, e: Emitter, angle: SSAValue) -> Sequence[SSAValue]:
        bits = bits_of(angle.type)
        cells = [e.stack(bits // 8, bits // 8) for _ in range(2)]
        self.external(e, self.math_symbol("sincos", bits), None, angle, *cells)
        return [e.load(cell, angle.type) for cell in cells]

    def absolute_difference(self, e: Emitter, a: SSAValue, b: SSAValue) -> SSAValue | None:
        """For widened bytes LLVM would take a 16-bit maximum and minimum, in eight instructions."""
        if any(isinstance(x.owner, llvm.ConstantOp) for x in (a, b)):
            return None
        return e.call("llvm.nvvm.sad.i", i32, a, b, e.constant(0, i32))

    def to_integer(self, e: Emitter, value: SSAValue, type: Attribute, *, signed: bool) -> SSAValue:
        """`cvt` saturates by itself, where LLVM would add two comparisons."""
        is_native = value.type in (f32, f64) and type in (i32, i64)
        if not is_native or isinstance(value.owner, llvm.ConstantOp):
            return super().to_integer(e, value, type, signed=signed)
        opcode = f"cvt.rzi.{'s' if signed else 'u'}{bits_of(type)}.{value.type}"
        constraints = f"={REGISTER_CLASSES[type]},{REGISTER_CLASSES[value.type]}"
        result = e.assembly(f"{opcode} $0, $1;", constraints, type, value, pure=True)
        if (value.type, type) == (f32, i32):
            return result
        # With 64 bits on either side, `cvt` turns a NaN into the integer's top bit.
        return e.select(e.compare("uno", value, value), e.constant(0, type), result)
