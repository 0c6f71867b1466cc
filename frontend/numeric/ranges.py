"""The length and the items of a range, exact for any bounds that fit in int64.

A range may have up to 2**64 - 1 items, and the distance between its bounds need not fit in int64.
"""

from xdsl.dialects import arith
from xdsl.ir import SSAValue

from ...core.types.value_types import INT, UINT64
from ..evaluate.functions import call_library
from ..library import primitives, sequences
from ..registry import builtin
from ..tracer import Tracer
from ..values import Constant, Range, Scalar, Value, known_int, leaves
from .conversions import fits, materialise


def iterations(t: Tracer, value: Range) -> Value:
    """Returns the range's length, capped at the largest int64, which no loop ever reaches."""
    return call_library(t, sequences.range_length, *value.items)


def item_from_start(t: Tracer, value: Range, position: Value) -> Value:
    """Returns the item at `position`, which must be in bounds."""
    start, _, step = value.items
    return _replace_unreachable(t, value, _advance(t, start, position, step))


def item_from_end(t: Tracer, value: Range, position: Value) -> Value:
    """Returns the item at `position` of the reversed range."""
    return call_library(t, sequences.range_item_from_end, *value.items, position)


def item_at(t: Tracer, value: Range, index: Value) -> Value:
    """Returns `value[index]`, with Python's negative indices and its `IndexError`."""
    return _replace_unreachable(
        t, value, call_library(t, sequences.range_item, *value.items, index)
    )


def _replace_unreachable(t: Tracer, value: Range, item: Value) -> Value:
    """Returns `item`, or 0 in place of a constant that overflows int64 in a run-time range.

    A run-time stop fits in int64, so execution never reaches such an item.
    """
    is_unreachable = isinstance(item, Constant) and not fits(item.value, INT) and any(leaves(value))
    return Scalar(INT, t.ir.constant(0)) if is_unreachable else item


@builtin(primitives.advance)
def _advance(t: Tracer, start: Value, count: Value, step: Value) -> Value:
    first, steps, size = map(known_int, (start, count, step))
    if first is not None and steps is not None and size is not None:
        return Constant(first + steps * size)
    # The product may wrap. The sum is still correct, since its true value fits in int64.
    offset = t.ir.apply(arith.MuliOp, _low_bits(t, count), materialise(t, step))
    return Scalar(INT, t.ir.apply(arith.AddiOp, materialise(t, start), offset))


def _low_bits(t: Tracer, value: Value) -> SSAValue:
    """Returns the low 64 bits of an integer, without checking that a constant fits in int64."""
    return materialise(t, value) if (known := known_int(value)) is None else t.ir.constant(known)


@builtin(primitives.as_unsigned)
def _as_unsigned(t: Tracer, value: Value) -> Value:
    return Scalar(UINT64, value.ir) if isinstance(value, Scalar) else value


@builtin(primitives.as_signed)
def _as_signed(t: Tracer, value: Value) -> Value:
    return Scalar(INT, value.ir) if isinstance(value, Scalar) else Constant(known_int(value))
