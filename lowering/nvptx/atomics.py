"""Lowers atomics to inline PTX, since LLVM drops ordering and scope from a native `atomicrmw`."""

from abc import ABC
from collections.abc import Sequence

from xdsl.dialects import llvm
from xdsl.dialects.builtin import IntegerType, i16, i64
from xdsl.ir import SSAValue

from ...core.targets.memory_model import Ordering, Scope, Update
from ...core.types.value_types import BFLOAT16, FLOAT16, Space
from ..backend import Access, Backend
from ..emitter import Emitter, struct_of

_SCOPES = {Scope.BLOCK: "cta", Scope.CLUSTER: "cluster", Scope.DEVICE: "gpu", Scope.SYSTEM: "sys"}
_MEMBAR_LEVELS = {Scope.BLOCK: "cta", Scope.DEVICE: "gl", Scope.SYSTEM: "sys"}
_SPACES = {Space.GLOBAL: ".global", Space.SHARED: ".shared", Space.GENERIC: ""}
_REGISTER_CLASSES = {8: "h", 16: "h", 32: "r", 64: "l"}


class PtxAtomics(Backend, ABC):
    """The atomic and fence hooks of the NVIDIA back end."""

    def need_ptx(self, version: int) -> None:
        """Raises the module's PTX version to at least `version`, which is given times ten."""
        self.isa_version = max(self.isa_version, version)

    @property
    def _has_orderings(self) -> bool:
        """Whether the target's instructions take qualifiers such as `.acquire`, as from sm_70."""
        return Ordering.ACQUIRE in (recipe.access for recipe in self.target.atomics.loads.values())

    def _qualifiers(self, access: Access, *, is_update: bool) -> str:
        """Returns the ordering, scope and address space, as in `.relaxed.gpu.global`."""
        if self._has_orderings:
            ordered = f".{access.order}.{_SCOPES[access.scope]}"
        elif not is_update:
            ordered = ".volatile"
        else:
            ordered = "" if access.scope is Scope.DEVICE else f".{_SCOPES[access.scope]}"
        return ordered + _SPACES[access.space]

    def _instruction(
        self, e: Emitter, opcode: str, access: Access, *values: SSAValue, reads: bool = True
    ) -> SSAValue:
        """Emits `opcode result, [address], values`, on integers of the element's width.

        Unless it `reads`, the instruction has no result.
        """
        bits = access.element.bits
        if bits == 128:
            return self._instruction_128(e, opcode, access, values, reads)
        register = i16 if bits == 8 else IntegerType(bits)
        classes = _REGISTER_CLASSES[bits]
        operands = ["$0", "[$1]"] if reads else ["[$0]"]
        operands += [f"${reads + 1 + i}" for i in range(len(values))]
        constraints = ([f"={classes}", "l"] if reads else ["l"]) + [classes] * len(values)
        text = f"{opcode} {', '.join(operands)};"
        if bits == 8 and not reads:
            # The register may hold a float16, and `ptxas_faults.py` does not rewrite inline
            # assembly. So this applies its workaround for narrow stores itself.
            text = f"{{ .reg .b16 bits; mov.b16 bits, $1; {opcode} [$0], bits; }}"
        result = e.assembly(
            text,
            ",".join(constraints),
            register if reads else None,
            access.address,
            *(e.resize(value, register) for value in values),
        )
        return result and e.resize(result, IntegerType(bits))

    def _instruction_128(
        self, e: Emitter, opcode: str, access: Access, values: tuple[SSAValue, ...], reads: bool
    ) -> SSAValue:
        """Like `_instruction` for 128 bits. LLVM passes each value as two 64-bit halves."""
        self.need_ptx(84 if access.scope is Scope.SYSTEM else 83)
        address = 2 if reads else 0  # the operand number, after the halves of the result
        first = address + 1
        names = [f"v{i}" for i in range(len(values))]
        lines = [f".reg .b128 {', '.join(['old', *names])}"]
        lines += [
            f"mov.b128 {n}, {{${first + 2 * i}, ${first + 2 * i + 1}}}" for i, n in enumerate(names)
        ]
        operands = ", ".join([f"[${address}]", *names])
        if reads:
            lines += [f"{opcode} old, {operands}", "mov.b128 {$0, $1}, old"]
        else:
            lines.append(f"{opcode} {operands}")
        halves = [e.resize(x, i64) for v in values for x in (v, e.binary(llvm.LShrOp, v, 64))]
        result = e.assembly(
            f"{{ {'; '.join(lines)}; }}",
            ",".join((["=l", "=l"] if reads else []) + ["l"] * (1 + len(halves))),
            struct_of([i64, i64]) if reads else None,
            access.address,
            *halves,
        )
        if not reads:
            return result
        low, high = (e.resize(half, IntegerType(128)) for half in e.unpack(result))
        return e.binary(llvm.OrOp, low, e.binary(llvm.ShlOp, high, 64))

    def atomic_load(self, e: Emitter, access: Access) -> SSAValue:
        qualifiers = self._qualifiers(access, is_update=False)
        return self._instruction(e, f"ld{qualifiers}.b{access.element.bits}", access)

    def atomic_store(self, e: Emitter, access: Access, value: SSAValue) -> None:
        qualifiers = self._qualifiers(access, is_update=False)
        self._instruction(e, f"st{qualifiers}.b{access.element.bits}", access, value, reads=False)

    def atomic_rmw(self, e: Emitter, access: Access, kind: Update, value: SSAValue) -> SSAValue:
        return self._instruction(e, f"atom{self._update(access, kind)}", access, value)

    def atomic_reduce(self, e: Emitter, access: Access, kind: Update, value: SSAValue) -> None:
        """With `red`, no value travels back. ptxas does not infer it from an ordered `atom`."""
        is_plain = access.order is Ordering.RELAXED and access.space is Space.GLOBAL
        reads = not is_plain or kind is Update.EXCHANGE
        opcode = f"{'atom' if reads else 'red'}{self._update(access, kind)}"
        self._instruction(e, opcode, access, value, reads=reads)

    def atomic_add_vector(self, e: Emitter, address: SSAValue, values: Sequence[SSAValue]) -> None:
        self.need_ptx(81)
        operands = ", ".join(f"${1 + at}" for at in range(len(values)))
        text = f"red.relaxed.gpu.global.add.v{len(values)}.f32 [$0], {{{operands}}};"
        e.assembly(text, "l" + ",f" * len(values), None, address, *values)

    def _update(self, access: Access, kind: Update) -> str:
        """Returns what follows `atom` or `red` in the opcode."""
        element = access.element
        if kind in (Update.AND, Update.OR, Update.XOR, Update.EXCHANGE):
            operation = f"{'exch' if kind is Update.EXCHANGE else kind}.b{element.bits}"
        elif element in (FLOAT16, BFLOAT16):
            self.need_ptx(63)
            operation = f"{kind}.noftz.{'bf16' if element is BFLOAT16 else 'f16'}"
        else:
            signed = element.kind == "i" and kind in (Update.MIN, Update.MAX)
            operation = (
                f"{kind}.{'f' if element.kind == 'f' else 's' if signed else 'u'}{element.bits}"
            )
        return f"{self._qualifiers(access, is_update=True)}.{operation}"

    def atomic_cmpxchg(
        self, e: Emitter, access: Access, expected: SSAValue, desired: SSAValue, failure: Ordering
    ) -> tuple[SSAValue, SSAValue]:
        bits = access.element.bits
        self.need_ptx(63 if bits == 16 else 0)
        qualifiers = self._qualifiers(access, is_update=True)
        old = self._instruction(e, f"atom{qualifiers}.cas.b{bits}", access, expected, desired)
        return old, e.compare("eq", old, expected)

    def fence(self, e: Emitter, order: Ordering, scope: Scope) -> None:
        if self._has_orderings:
            text = f"fence.{'sc' if order is Ordering.SEQ_CST else 'acq_rel'}.{_SCOPES[scope]};"
        else:
            text = f"membar.{_MEMBAR_LEVELS[scope]};"
        e.assembly(text, "", None)
