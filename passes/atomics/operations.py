"""Patterns for the operations that a target lacks."""

from xdsl.dialects import arith
from xdsl.dialects import complex as complex_dialect
from xdsl.dialects.builtin import f32
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, op_type_rewrite_pattern

from ...core.targets.memory_model import Ordering, Update
from ...core.types.value_types import ScalarType
from ...dialects.attributes import ir_type
from ...dialects.builder import Builder
from ...dialects.ops.atomics import (
    AtomicCmpxchgOp,
    AtomicLoadOp,
    AtomicOp,
    AtomicRmwOp,
    AtomicUpdateOp,
)
from ...dialects.ops.control import YieldOp
from ..analysis.native_atomics import has_instruction
from .pattern import AtomicPattern, bits_type, bits_view, from_bits, retry, to_bits
from .words import Word

_SAME_FOR_INTEGERS = {Update.FMIN: Update.MIN, Update.FMAX: Update.MAX}
_SAME_FOR_BOOLS = {
    **dict.fromkeys((Update.ADD, Update.MAX, Update.FMAX), Update.OR),
    **dict.fromkeys((Update.MIN, Update.FMIN), Update.AND),
}
_BITWISE = {Update.AND: arith.AndIOp, Update.OR: arith.OrIOp, Update.XOR: arith.XOrIOp}
_ON_INTEGERS = {Update.ADD: arith.AddiOp, Update.SUB: arith.SubiOp, **_BITWISE}
_ON_FLOATS = {
    Update.ADD: arith.AddfOp,
    Update.SUB: arith.SubfOp,
    Update.MIN: arith.MinimumfOp,
    Update.MAX: arith.MaximumfOp,
    Update.FMIN: arith.MinnumfOp,
    Update.FMAX: arith.MaxnumfOp,
}
_ARITHMETIC: dict[str, dict[Update, type[Operation]]] = {
    "b": {**_BITWISE},
    "i": {**_ON_INTEGERS, Update.MIN: arith.MinSIOp, Update.MAX: arith.MaxSIOp},
    "u": {**_ON_INTEGERS, Update.MIN: arith.MinUIOp, Update.MAX: arith.MaxUIOp},
    "f": {**_ON_FLOATS},
}


class UseSynonym(AtomicPattern):
    """Replaces an operation by a simpler equivalent for its type: adding bools is `or`."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: AtomicRmwOp, rewriter: PatternRewriter) -> None:
        synonyms = {"b": _SAME_FOR_BOOLS, "i": _SAME_FOR_INTEGERS, "u": _SAME_FOR_INTEGERS}
        if synonym := synonyms.get(op.element.kind, {}).get(op.kind):
            op.kind = synonym
            rewriter.notify_op_modified(op)


class BoolAsByte(AtomicPattern):
    """Rewrites an access to a bool as an access to its byte, if that keeps the byte 0 or 1."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: AtomicOp, rewriter: PatternRewriter) -> None:
        is_nand = isinstance(op, AtomicRmwOp) and op.kind is Update.NAND
        if op.element.kind != "b" or is_nand or isinstance(op, AtomicUpdateOp):
            return
        ir = Builder.before(op, rewriter)
        values = [to_bits(ir, value, op.element) for value in op.operands[1 + len(op.indices) :]]
        byte = [ir_type(bits_type(op.element))] if op.results else []
        on_bytes = type(op).create(
            operands=[bits_view(ir, op.array), *op.indices, *values],
            result_types=[*byte, *op.result_types[1:]],
            properties=op.properties,
        )
        results = list[SSAValue](ir.add(on_bytes).results)
        results[:1] = [from_bits(ir, old, op.element) for old in results[:1]]
        rewriter.replace(op, [], results)


class SubtractByAdding(AtomicPattern):
    """Rewrites a subtraction as adding the negated value, which is exact for floats too."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: AtomicRmwOp, rewriter: PatternRewriter) -> None:
        can_add = (Update.ADD, op.element) in self.support.operations
        if op.kind is not Update.SUB or has_instruction(op, self.support) or not can_add:
            return
        ir = Builder.before(op, rewriter)
        if op.element.kind == "f":
            negated = ir.apply(arith.NegfOp, op.value)
        else:
            negated = ir.apply(arith.SubiOp, ir.constant(0, op.value.type), op.value)
        add = AtomicRmwOp(Update.ADD, op.array, op.indices, negated, op.order, op.scope)
        rewriter.replace(op, [], ir.add(add).results)


class SpellOutUpdate(AtomicPattern):
    """Rewrites an operation that has no instruction as a `kernel.atomic.update`."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: AtomicRmwOp, rewriter: PatternRewriter) -> None:
        if has_instruction(op, self.support):
            return
        ir = Builder.before(op, rewriter)
        with ir.inside(Block(arg_types=[op.value.type])) as body:
            ir.add(YieldOp([_combine(ir, op.kind, op.element, body.args[0], op.value)]))
        update = AtomicUpdateOp(op.array, op.indices, body, op.order, op.scope)
        rewriter.replace(op, [], ir.add(update).results)


def _combine(
    ir: Builder, kind: Update, type: ScalarType, old: SSAValue, value: SSAValue
) -> SSAValue:
    """Builds the value that a read-modify-write of this `kind` stores in place of `old`."""
    if kind is Update.EXCHANGE:
        return value
    if type.kind == "c":
        real, imag = (
            _combine(
                ir,
                kind,
                type.part,
                *(ir.apply(get, z, to=ir_type(type.part)) for z in (old, value)),
            )
            for get in (complex_dialect.ReOp, complex_dialect.ImOp)
        )
        return ir.apply(complex_dialect.CreateOp, real, imag, to=old.type)
    if type.is_narrow_float:
        wide = [ir.apply(arith.ExtFOp, x, to=f32) for x in (old, value)]
        return ir.apply(arith.TruncFOp, ir.apply(_ON_FLOATS[kind], *wide), to=old.type)
    if kind is Update.NAND:
        return ir.invert(ir.apply(arith.AndIOp, old, value))
    if kind not in (Update.INC, Update.DEC):
        return ir.apply(_ARITHMETIC[type.kind][kind], old, value)
    sign, zero, one = (
        "s" if type.kind == "i" else "u",
        ir.constant(0, old.type),
        ir.constant(1, old.type),
    )
    if kind is Update.INC:
        return ir.select(
            ir.compare(f"{sign}ge", old, value), zero, ir.apply(arith.AddiOp, old, one)
        )
    wraps = ir.apply(arith.OrIOp, ir.compare("eq", old, zero), ir.compare(f"{sign}gt", old, value))
    return ir.select(wraps, value, ir.apply(arith.SubiOp, old, one))


class UpdateByLoop(AtomicPattern):
    """Rewrites an update as a compare-exchange loop.

    The loop compares bits, so it also ends if the element is NaN. If the element is too narrow for
    a compare-exchange, the loop works on the word that contains it.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: AtomicUpdateOp, rewriter: PatternRewriter) -> None:
        ir, element = Builder.before(op, rewriter), op.element
        is_narrow = element.bits < min(self.support.compare_exchange_bits)
        word = Word(ir, op) if is_narrow else None
        place = (word.array, ()) if word else (bits_view(ir, op.array), op.indices)

        def attempt(seen: SSAValue) -> tuple[SSAValue, SSAValue, list[SSAValue]]:
            old = from_bits(ir, word.extract(seen) if word else seen, element)
            new = to_bits(ir, _splice(ir, op.body.block, old), element)
            new = word.insert(seen, new) if word else new
            swap = ir.add(AtomicCmpxchgOp(*place, seen, new, op.order, Ordering.RELAXED, op.scope))
            return swap.succeeded, swap.old, [old]

        first = ir.value(AtomicLoadOp(*place, Ordering.RELAXED, op.scope))
        rewriter.replace(op, [], retry(ir, first, attempt))


def _splice(ir: Builder, body: Block, argument: SSAValue) -> SSAValue:
    """Moves the ops of an update's body to the builder, and returns the value that it yields."""
    body.args[0].replace_all_uses_with(argument)
    *ops, last = body.ops
    assert isinstance(last, YieldOp)
    for op in ops:
        op.detach()
        ir.block.add_op(op)
    return last.values[0]
