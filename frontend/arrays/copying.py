"""Assigns an array expression to an array in memory, with NumPy's result if the two overlap."""

import itertools
from collections.abc import Hashable
from dataclasses import replace

from xdsl.dialects import arith
from xdsl.ir import SSAValue

from ...core.types.value_types import BOOL, INT, ScalarType, Space
from ...dialects.attributes import KernelArrayType
from ...dialects.ops.arrays import DisjointOp, FieldOp, StrideOp, ViewOp
from ...dialects.ops.vectors import AddressOp
from ..evaluate.dependence import ask_for_short_axes, expression_key
from ..evaluate.functions import call_library
from ..evaluate.joins import branch
from ..evaluate.operators import FALSE, TRUE, truth
from ..library import overlap, primitives
from ..numeric.conversions import materialise
from ..objects.elements import locate, reinterpret, store
from ..objects.indexing import get_item
from ..registry import builtin
from ..tracer import Tracer
from ..values import ArrayValue, Constant, LazyArray, Scalar, Tuple, Value
from .broadcasting import fitted
from .lazy import ONE, ZERO, Index, as_lazy, for_indices, indices, is_small, shape_of, small

_MOST_ROOTS = 200
_OVERLAP = "the source of this assignment overlaps its target in a way that needs a temporary array"
_OVERLAP_HELP = (
    "first keep the source, or a short part of it, in a variable; or assign to another array"
)


@builtin(primitives.address)
def _address(t: Tracer, array: ArrayValue) -> Value:
    return Scalar(INT, t.ir.value(AddressOp(array.ir)))


def assign_elements(t: Tracer, target: ArrayValue, value: Value) -> None:
    """Evaluates `target[...] = value`."""
    shape = shape_of(t, target)
    source = fitted(t, as_lazy(t, value, for_loops=not is_small(shape)), shape)

    def write(index: Index, element: Value) -> None:
        store(t, *locate(t, target, index), element)

    if is_small(source.shape) and isinstance(source.element, ScalarType):  # pyright: ignore[reportUnnecessaryIsInstance]
        elements = small(t, source)  # all are read before any is written
        for index, element in zip(indices(elements.shape), elements.items, strict=True):
            write(index, element)
        return
    if _may_need_a_copy(t, target, source):
        ask_for_short_axes(t, Tuple(source.shape), rows_only=False)
    is_forward = _direction(t, target, source)

    def copy(index: Index) -> None:
        if isinstance(is_forward, Scalar):
            index = [
                _mirrored(t, is_forward, *pair) for pair in zip(index, source.shape, strict=True)
            ]
        write(index, source.at(index))

    for_indices(t, source.shape, copy)


def _may_need_a_copy(t: Tracer, target: ArrayValue, source: LazyArray) -> bool:
    """Returns whether `source` reads the target's own array so that no order of a loop may do.

    One other view with the target's strides, as in `a[1:] = a[:-1]`, leaves an order.
    """
    roots, own = _roots(t, target.ir), expression_key(target.ir)
    aligned, scattered = (
        {expression_key(x.ir): x for x in arrays if not roots.isdisjoint(_roots(t, x.ir))}
        for arrays in (source.aligned, source.scattered)
    )
    others = [_strides(x) for key, x in aligned.items() if key != own]
    return bool(scattered) or others not in ([], [_strides(target)])


def _roots(t: Tracer, array: SSAValue) -> set[SSAValue]:
    """Returns each array that `array` may be, or be a view of, also as a helper's argument."""
    found, pending = {array}, [array]
    for each in itertools.islice(pending, _MOST_ROOTS):
        op = each.owner
        sources = [op.array] if isinstance(op, ViewOp | FieldOp) else t.program.flows.get(each, ())
        pending += (new := {x for x in sources if isinstance(x.type, KernelArrayType)} - found)
        found |= new
    return found


def _strides(array: ArrayValue) -> list[Hashable]:
    """Returns a key for each stride, which is equal for strides that a view leaves as they are."""

    def key(array: SSAValue, axis: int) -> Hashable:
        if not isinstance(view := array.owner, ViewOp):
            return array, axis
        stride = view.layout[len(view.layout) // 2 + axis]
        if isinstance(op := stride.owner, StrideOp):
            return key(op.array, op.axis.value.data)
        return expression_key(stride)

    return [key(array.ir, axis) for axis in range(array.type.ndim)]


def _mirrored(t: Tracer, is_forward: Scalar, position: Value, extent: Value) -> Value:
    ir, i = t.ir, materialise(t, position)
    last = ir.apply(arith.SubiOp, materialise(t, extent), ir.constant(1))
    return Scalar(INT, ir.select(is_forward.ir, i, ir.apply(arith.SubiOp, last, i)))


def _direction(t: Tracer, target: ArrayValue, source: LazyArray) -> Constant | Scalar:
    """Returns whether a loop has to run forwards, or else backwards, to read before it writes.

    It raises `ValueError` at run time if neither will do.
    """
    if t.program.needs.is_provisional:  # the test is long, and this attempt's code is not kept
        return TRUE
    own = expression_key(target.ir)
    reads = {expression_key(x.ir): (x, TRUE) for x in source.aligned if expression_key(x.ir) != own}
    reads |= {expression_key(x.ir): (x, FALSE) for x in source.scattered}
    safe: Value = Tuple((TRUE, TRUE))
    for array, is_aligned in reads.values():
        spaces, pair = {array.type.space, target.type.space}, [target, array]
        if len(spaces) > 1 and (Space.GENERIC not in spaces or Space.LOCAL in spaces):
            continue
        if len(spaces) > 1:
            pair = [reinterpret(t, x, replace(x.type, space=Space.GENERIC)) for x in pair]
        arguments = *pair, is_aligned, safe
        safe = branch(
            t,
            Scalar(BOOL, t.ir.value(DisjointOp(target.ir, array.ir))),
            lambda safe=safe: safe,
            lambda arguments=arguments: call_library(t, overlap.safe_directions, *arguments),
        )
    forward, backward = (truth(t, get_item(t, safe, side)) for side in (ZERO, ONE))
    if isinstance(forward, Constant) and forward.value:
        return forward
    either = t.ir.apply(arith.OrIOp, materialise(t, forward), materialise(t, backward))
    t.check(either, ValueError, _OVERLAP, help=_OVERLAP_HELP)
    return Scalar(BOOL, materialise(t, forward))
