"""Expands `tile.map` and `tile.arange`."""

import math
from collections.abc import Collection, Sequence

from xdsl.dialects import arith
from xdsl.dialects import math as math_dialect
from xdsl.dialects.builtin import f32, i1
from xdsl.ir import Operation, SSAValue

from ....core.types.value_types import BOOL_
from ....dialects import module as header
from ....dialects.attributes import ir_type
from ....dialects.builder import Builder
from ....dialects.ops.control import YieldOp
from ....dialects.tiles.layouts import InRegisters
from ....dialects.tiles.ops import ArangeOp, MapOp
from ....dialects.tiles.types import tile_type
from ...expand.rewriting import when_unlikely
from ..fuse import only_computes
from .threads import Index, Registers, ThreadCode, image_of, steps_along

_SHARING_BITS = 3
"""A reciprocal pays once 2 to the power of this many elements of a thread have one divisor."""


def _thread(code: ThreadCode, tile: SSAValue) -> Index:
    layout = tile_type(tile).layout
    assert isinstance(layout, InRegisters)
    return code.thread(layout)


def arange(code: ThreadCode, op: ArangeOp) -> Registers:
    ir, type, result = code.ir, tile_type(op.result), code.registers_for(op.result)
    with code.each(result.bits) as index:
        parts, steps = (_thread(code, op.result), index), steps_along(type.shape, 0)
        position = ir.apply(arith.AddiOp, *(image_of(ir, [x], steps) for x in parts))
        result.put(ir, [index], [ir.resize(position, ir_type(type.element))])
    return result


def map_elements(code: ThreadCode, op: MapOp, given: Sequence[Registers]) -> Registers:
    ir, result = code.ir, code.registers_for(op.result)
    if not (divisions := _with_shared_divisors(code, op, given, result)):
        with code.each(result.bits) as index:
            _plainly(code, op, given, result, [index])
        return result
    # A group's operands stay in registers until all its quotients are known to be right.
    with code.each(result.bits[_SHARING_BITS:]) as group:
        verdict = code.new_registers(BOOL_, [])
        verdict.put(ir, [], [ir.constant(1, i1)])
        with code.each(result.bits[:_SHARING_BITS]) as index:
            for holds in _by_reciprocals(code, op, given, result, [group, index], divisions):
                verdict.put(ir, [], [ir.apply(arith.AndIOp, *verdict.get(ir, []), holds)])
        with when_unlikely(ir, ir.invert(*verdict.get(ir, []))):
            with code.each(result.bits[:_SHARING_BITS]) as index:
                _plainly(code, op, given, result, [group, index])
            ir.add(YieldOp())
    return result


def _is_real(code: ThreadCode, op: MapOp, parts: Sequence[Index]) -> SSAValue | None:
    return code.is_real(tile_type(op.result).shape, [_thread(code, op.result), *parts])


def _plainly(
    code: ThreadCode, op: MapOp, given: Sequence[Registers], result: Registers, at: Sequence[Index]
) -> None:
    """Computes one element, by moving the body here."""
    ir, body = code.ir, op.body.block
    # A body that reads or raises must not see the padding.
    if is_real := None if only_computes(op) else _is_real(code, op, at):
        result.put(ir, at, [ir.constant(0, ir_type(tile_type(op.result).element))])
    with code.when(is_real):
        for argument, operand in zip(body.args, given, strict=True):
            argument.replace_all_uses_with(operand.get(ir, at)[0])
        *inner, end = body.ops
        for each in inner:
            location = each.location
            ir.add(each).location = location
        result.put(ir, at, end.operands)


def _with_shared_divisors(
    code: ThreadCode, op: MapOp, given: Sequence[Registers], result: Registers
) -> list[Operation]:
    """Returns the float32 divisions in which many of a thread's elements have one divisor."""
    if not (code.target.vector_bytes and only_computes(op)) or header.options_of(op).fastmath:
        return []
    body = op.body.block
    bits = dict[SSAValue, int](zip(body.args, (len(x.bits) for x in given), strict=True))

    def is_shared(value: SSAValue) -> bool:
        is_given = value in bits or not op.is_ancestor(value.owner)
        return is_given and bits.get(value, 0) + _SHARING_BITS <= len(result.bits)

    divisions = (x for x in body.ops if isinstance(x, arith.DivfOp))
    return [x for x in divisions if x.result.type == f32 and is_shared(x.rhs)]


def _by_reciprocals(
    code: ThreadCode,
    op: MapOp,
    given: Sequence[Registers],
    result: Registers,
    at: Sequence[Index],
    divisions: Collection[Operation],
) -> list[SSAValue]:
    """Computes one element without those divisions, and returns whether each quotient is right."""
    ir, body, is_real, tests = code.ir, op.body.block, _is_real(code, op, at), list[SSAValue]()
    values: dict[SSAValue, SSAValue] = {
        argument: x.get(ir, at)[0] for argument, x in zip(body.args, given, strict=True)
    }
    *inner, end = body.ops
    for each in inner:
        if each in divisions:
            values[each.results[0]], test = _quotient(
                ir, *(values.get(x, x) for x in each.operands)
            )
            tests.append(ir.apply(arith.OrIOp, test, ir.invert(is_real)) if is_real else test)
        else:
            ir.add(each.clone(values)).location = each.location
    result.put(ir, at, [values.get(x, x) for x in end.operands])
    return tests


def _quotient(ir: Builder, x: SSAValue, divisor: SSAValue) -> tuple[SSAValue, SSAValue]:
    """Inserts code for `x / divisor`, and for whether that is sure to be correctly rounded.

    Brisebarre, Muller and Raina (IEEE Transactions on Computers 53(8), 2004) prove the three steps
    right where nothing overflows or underflows. An overflow gives NaN, which fails the test. LLVM
    computes what depends on the divisor alone only once.
    """
    reciprocal = ir.apply(arith.DivfOp, ir.constant(1.0, f32), divisor)
    size, tiny = ir.apply(math_dialect.AbsFOp, reciprocal), ir.constant(2.0**-120, f32)
    # With a quotient above this, `x` exceeds 2**-100, so that the remainder is exact.
    least = ir.apply(
        arith.MaximumfOp, ir.apply(arith.MulfOp, size, ir.constant(2.0**-100, f32)), tiny
    )
    least = ir.select(ir.compare("ogt", size, tiny), least, ir.constant(math.inf, f32))
    estimate = ir.apply(arith.MulfOp, x, reciprocal)
    remainder = ir.apply(math_dialect.FmaOp, ir.apply(arith.NegfOp, estimate), divisor, x)
    quotient = ir.apply(math_dialect.FmaOp, remainder, reciprocal, estimate)
    return quotient, ir.compare("ogt", ir.apply(math_dialect.AbsFOp, quotient), least)
