"""`mma`, `wgmma`, `mbarrier` and bulk tensor copies in PTX."""

from abc import ABC
from collections.abc import Iterator, Sequence
from itertools import count, islice

from xdsl.dialects import llvm
from xdsl.dialects.builtin import i32, i64
from xdsl.ir import Attribute, SSAValue

from ...core.targets.tensor_cores import DEPTH_BYTES
from ...core.types.value_types import ScalarType
from ...dialects.attributes import array_type, ir_type, scalar_element
from ...dialects.tiles.copy_engine import PhaseAction
from ...dialects.tiles.ops import type_of_sums
from ...dialects.tiles.tensor_cores import GroupProductOp, Panels
from ..emitter import Emitter, struct_of
from .export_policy import REGISTER_CLASSES
from .warps import PtxWarps

_TYPES = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
    "int8": "s8",
    "uint8": "u8",
    "float32": "f32",
    "int32": "s32",
}
_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}
_PHASE_ACTIONS = {
    PhaseAction.START: "mbarrier.init.shared::cta.b64 [$0], $1;",
    PhaseAction.ARRIVE: "mbarrier.arrive.shared::cta.b64 _, [$0];",
    PhaseAction.EXPECT: "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;",
    PhaseAction.WAIT: "{ .reg .pred done; again: "
    "mbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1; @!done bra again; }",
    PhaseAction.END: "mbarrier.inval.shared::cta.b64 [$0];",
}


def _operands(numbers: Iterator[int], length: int) -> str:
    """Returns the next placeholders: one alone, and several as a vector."""
    names = ", ".join(f"${number}" for number in islice(numbers, length))
    return f"{{{names}}}" if length > 1 else names


def _constraints(values: Sequence[SSAValue]) -> list[str]:
    return [REGISTER_CLASSES[value.type] for value in values]


def _shared_address(e: Emitter, pointer: SSAValue) -> SSAValue:
    return e.resize(e.as_integer(pointer), i32)


def _descriptors(e: Emitter, views: Sequence[SSAValue], panels: Panels) -> list[SSAValue]:
    """Returns a matrix descriptor for each view.

    A descriptor's address, its panels' pitch and that of eight rows count by 16 bytes. The views
    lie at constant distances from the first, so each further descriptor costs one addition.
    """
    first, *_ = addresses = [_shared_address(e, view) for view in views]
    low = e.binary(llvm.AndOp, e.binary(llvm.LShrOp, first, 4), 0x3FFF)
    low = e.binary(llvm.OrOp, low, panels.pitch // 16 << 16)
    high = panels.width // 2 << 32 | _SWIZZLE_MODES[panels.width] << 62
    steps = (e.binary(llvm.LShrOp, e.binary(llvm.SubOp, x, first), 4) for x in addresses)
    return [e.binary(llvm.OrOp, e.resize(e.plus(low, step), i64), high) for step in steps]


class PtxTensorCores(PtxWarps, ABC):
    """The part of `NvptxBackend` that only the expansion of tiles needs."""

    def load_fragments(self, e: Emitter, row: SSAValue, *, transposed: bool) -> Sequence[SSAValue]:
        opcode = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * transposed}.shared.b16"
        text, result = f"{opcode} {_operands(count(), 4)}, [$4];", struct_of([i32] * 4)
        address = _shared_address(e, row)
        return e.unpack(e.assembly(text, "=r,=r,=r,=r,r", result, address, convergent=True))

    def multiply_fragments(
        self, e: Emitter, element: ScalarType, values: Sequence[SSAValue]
    ) -> Sequence[SSAValue]:
        """`values` has four words of the first matrix, two of the second, and four sums."""
        self.need_ptx(84 if (element.kind, element.size) == ("f", 1) else 70)
        own, sums, numbers = _TYPES[element.name], _TYPES[type_of_sums(element).name], count()
        shape = f"m16n8k{DEPTH_BYTES // element.size}"
        opcode = f"mma.sync.aligned.{shape}.row.col.{sums}.{own}.{own}.{sums}"
        text = f"{opcode} {', '.join(_operands(numbers, n) for n in (4, 4, 2, 4))};"
        constraints = [f"={each}" for each in _constraints(values[6:])] + _constraints(values)
        result = struct_of([value.type for value in values[6:]])
        return e.unpack(
            e.assembly(text, ",".join(constraints), result, *values, pure=True, convergent=True)
        )

    def multiply_in_group(
        self,
        e: Emitter,
        op: GroupProductOp,
        steps: Sequence[Sequence[SSAValue]],
        sums: Sequence[SSAValue],
    ) -> SSAValue:
        """Returns a struct of the new sums. Without `sums`, the first step starts from zero."""
        element, total, numbers = op.element, scalar_element(op.sums), count()
        length, own = array_type(op.sums).shape[0] or 0, _TYPES[element.name]
        shape = f"m64n{2 * length}k{DEPTH_BYTES // element.size}"
        opcode = f"wgmma.mma_async.sync.aligned.{shape}.{_TYPES[total.name]}.{own}.{own}"
        (a, b), results = op.panels, _operands(numbers, length)
        assert b is not None
        options = ", 1, 1" * (element.kind == "f")
        options += "".join(f", {int(x.is_transposed)}" for x in (a, b) if x and element.size == 2)
        lines, given = ["wgmma.fence.sync.aligned"], list[SSAValue]()
        lefts = [step[:-1] for step in steps]
        lefts = [[x] for x in _descriptors(e, [x for (x,) in lefts], a)] if a else lefts
        rights = _descriptors(e, [step[-1] for step in steps], b)
        for at, (left, right) in enumerate(zip(lefts, rights, strict=True)):
            given += [*left, right]
            factors = f"{_operands(numbers, len(left))}, {_operands(numbers, 1)}"
            lines.append(f"{opcode} {results}, {factors}, {int(bool(sums or at))}{options}")
        lines.append("wgmma.commit_group.sync.aligned")
        lines += ["wgmma.wait_group.sync.aligned 0"] if op.waits else []
        return self._on_sums(e, lines, [ir_type(total)] * length, given, sums)

    def wait_for_products(
        self, e: Emitter, pending: int, sums: Sequence[SSAValue]
    ) -> SSAValue | None:
        """The sums pass through the instruction, so that LLVM moves no use of them before it."""
        lines = [f"wgmma.wait_group.sync.aligned {pending}"]
        return self._on_sums(e, lines, [value.type for value in sums], [], sums)

    def _on_sums(
        self,
        e: Emitter,
        lines: Sequence[str],
        types: Sequence[Attribute],
        given: Sequence[SSAValue],
        sums: Sequence[SSAValue],
    ) -> SSAValue:
        """Emits instructions whose results start in the registers of `sums`, if there are any."""
        constraints = [f"={REGISTER_CLASSES[type]}" for type in types] + _constraints(given)
        constraints += map(str, range(len(sums)))
        text, result = "".join(f"{line};\n\t" for line in lines).rstrip(), struct_of(types)
        return e.assembly(
            text, ",".join(constraints), result if types else None, *given, *sums, convergent=True
        )

    def async_fence(self, e: Emitter) -> None:
        self.need_ptx(80)
        e.assembly("fence.proxy.async.shared::cta;", "", None)

    def phase_barrier(
        self, e: Emitter, action: PhaseAction, barrier: SSAValue, number: SSAValue
    ) -> None:
        self.need_ptx(80)
        e.assembly(_PHASE_ACTIONS[action], "r,r", None, _shared_address(e, barrier), number)

    def copy_box(
        self,
        e: Emitter,
        map: SSAValue,
        start: Sequence[SSAValue],
        target: SSAValue,
        barrier: SSAValue,
    ) -> None:
        self.need_ptx(80)
        opcode = f"cp.async.bulk.tensor.{len(start)}d.shared::cluster.global"
        position = ", ".join(f"${3 + at}" for at in range(len(start)))
        addresses = _shared_address(e, target), _shared_address(e, barrier)
        text = f"{opcode}.mbarrier::complete_tx::bytes [$0], [$2, {{{position}}}], [$1];"
        e.assembly(text, "r,r,l" + ",r" * len(start), None, *addresses, map, *start)
