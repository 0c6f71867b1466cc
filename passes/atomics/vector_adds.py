"""Joins a thread's atomic adds to adjacent elements into one, for `aggregate-atomics`."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import replace

from xdsl.dialects import arith
from xdsl.dialects.builtin import UnitAttr, f32, i64
from xdsl.ir import Block, SSAValue
from xdsl.rewriter import Rewriter

from ...core.targets.memory_model import Scope
from ...core.types.value_types import Space
from ...dialects.attributes import array_type
from ...dialects.builder import Builder, constant_value
from ...dialects.ops.arrays import StrideOp, ViewOp
from ...dialects.ops.atomics import AtomicRmwOp
from ...dialects.ops.control import FALLBACK, IfOp, YieldOp
from ...dialects.ops.vectors import AddressOp, AddVectorOp
from ..analysis.aliasing import ArrayOrigins
from .relaxed_adds import groups_of_adds, split_constant

_WIDTHS, _DEPTH = (4, 2), 4


def join_adds(block: Block, origins: ArrayOrigins) -> bool:
    """Joins the adds of a block that fill whole vectors, and returns whether there were any."""
    vectors = [x for group in groups_of_adds(block, origins, _row_of) for x in _vectors(group)]
    for vector, last in vectors:
        _join(Builder.before(last), vector)
    for op in (op for vector, _ in vectors for op in vector):
        Rewriter.erase_op(op)
    return bool(vectors)


def _row_of(op: AtomicRmwOp) -> Hashable:
    """Returns what adds have in common if their elements are a constant distance apart in a row."""
    type = array_type(op.array)
    is_fit = op.value.type == f32 and type.space is Space.GLOBAL and op.scope is Scope.DEVICE
    if not is_fit or type.unit_axis is None or op.attributes:
        return None
    parts = [split_constant(index) for index in op.indices]
    return tuple(part[0] if axis == type.unit_axis else part for axis, part in enumerate(parts))


def _column_of(op: AtomicRmwOp) -> tuple[SSAValue | None, int]:
    return split_constant(op.indices[array_type(op.array).unit_axis or 0])


def _vectors(group: Sequence[AtomicRmwOp]) -> list[tuple[Sequence[AtomicRmwOp], AtomicRmwOp]]:
    """Divides all adds of a group into vectors, or none. Each comes with the last add in it.

    In a row of three, or in a stencil, most threads would find their vectors misaligned.
    """
    ordered = sorted(group, key=lambda op: _column_of(op)[1])
    for width in _WIDTHS:
        vectors = [ordered[at : at + width] for at in range(0, len(ordered), width)]
        if all(_is_vector(each, width) for each in vectors):
            return [(each, max(each, key=group.index)) for each in vectors]
    return []


def _is_vector(adds: Sequence[AtomicRmwOp], width: int) -> bool:
    base, first = _column_of(adds[0])
    is_adjacent = [_column_of(op)[1] for op in adds] == list(range(first, first + width))
    return is_adjacent and not first % width and (base is None or _is_multiple(base, width, _DEPTH))


def _is_multiple(value: SSAValue, width: int, depth: int) -> bool:
    if (known := constant_value(value)) is not None:
        return not known % width
    op = value.owner
    if not (depth and isinstance(op, arith.AddiOp | arith.MuliOp | arith.AndIOp)):
        return False
    sides = [_is_multiple(x, width, depth - 1) for x in op.operands]
    return all(sides) if isinstance(op, arith.AddiOp) else any(sides)


def _join(ir: Builder, adds: Sequence[AtomicRmwOp]) -> None:
    """Inserts one add of a vector if that is aligned, and otherwise copies of the adds."""
    array = adds[0].array
    terms = [
        ir.apply(arith.MuliOp, ir.resize(x, i64, signed=True), ir.value(StrideOp(array, axis)))
        for axis, x in enumerate(adds[0].indices)
    ]
    offset = functools.reduce(functools.partial(ir.apply, arith.AddiOp), terms)
    first = ir.value(
        ViewOp(array, offset, [], replace(array_type(array), shape=(), unit_axis=None))
    )
    excess = ir.apply(arith.AndIOp, ir.value(AddressOp(first)), ir.constant(4 * len(adds) - 1))
    is_aligned = ir.compare("eq", excess, 0)
    with ir.inside(together := Block()):
        ir.add(AddVectorOp(first, [op.value for op in adds]))
        ir.add(YieldOp())
    with ir.inside(apart := Block()):
        for op in adds:
            ir.add(op.clone()).attributes[FALLBACK] = UnitAttr()
        ir.add(YieldOp())
    ir.add(IfOp(is_aligned, together, apart))
