"""Finds the arrays of which each thread touches only elements that no other thread does.

That holds if all accesses have, along the same axes, the thread's own position plus the same
constants. The index of a grid-stride loop counts as that position. An array that may overlap
itself or another does not qualify.
"""

from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import product

from xdsl.dialects import arith
from xdsl.ir import Block, Operation, SSAValue

from ....core.targets.geometry import Axis, Coordinate
from ....dialects.builder import constant_value
from ....dialects.ops.arrays import AccessOp, FieldOp, IndexOp, StrideOp, ViewOp
from ....dialects.ops.control import ForOp
from ....dialects.ops.over import OverIndexOp
from ....dialects.ops.threads import CoordinateOp
from ....dialects.ops.warps import LaneOp
from ...analysis.flow import Edge, control_edges, reached
from ..memory import Memory, Root

_Pin = tuple[int, int, int]
"""An axis of the array, the axis of the launch that gives the position along it, and an offset."""
_AXES = list(Axis)
_ALONG_A_WARP = ((Coordinate.THREAD_IDX, Axis.X), (Coordinate.GLOBAL_IDX, Axis.X))


def owned_roots(memory: Memory, axes: int, overlapping: Collection[Root]) -> set[Root]:
    """Returns the owned parameters, if the first `axes` of a thread's position identify it."""
    return {
        root
        for root in set(memory.names.values()) - set(overlapping)
        if are_apart([*memory.readers.get(root, ()), *memory.writers.get(root, ())], axes)
    }


def are_apart(ops: Sequence[Operation], axes: int, *, in_a_block: bool = False) -> bool:
    """Returns whether no two threads, of the launch or of one block, meet in these accesses."""
    own = Coordinate.THREAD_IDX if in_a_block else Coordinate.GLOBAL_IDX
    pins = [_pins(op, own) for op in ops]
    return bool(ops) and {axis for _, axis, _ in pins[0].intersection(*pins)} >= set(range(axes))


def lane_dependent(ops: Sequence[Operation]) -> set[SSAValue]:
    """Returns the values that are likely to differ between the lanes of a warp."""
    last = max((op.axis.value.data for op in ops if isinstance(op, OverIndexOp)), default=0)
    starts: list[SSAValue] = []
    edges: list[Edge] = []
    for op in ops:
        is_position = isinstance(op, CoordinateOp) and (op.coordinate, op.axis) in _ALONG_A_WARP
        is_index = isinstance(op, OverIndexOp) and op.axis.value.data == last
        starts += op.results if is_position or is_index or isinstance(op, LaneOp) else ()
        if isinstance(op, ForOp):
            edges.append((op.start, op.body.block.args[0]))
        edges += (
            control_edges(op) if op.regions or not op.results else product(op.operands, op.results)
        )
    return reached(starts, edges)


def _pins(op: Operation, own: Coordinate) -> set[_Pin]:
    if not isinstance(op, AccessOp):
        return set()
    array, indices = _without_fields(op.array), dict[int, SSAValue](enumerate(op.indices))
    if isinstance(view := array.owner, ViewOp):  # a row, whose own axes must be others
        array = _without_fields(view.array)
        steps = [_axis_of(x, array) for x in view.layout[len(view.layout) // 2 :]]
        terms = list(_terms(view.offset, array))
        indices = {axis: index for axis, index in terms if axis is not None and axis not in steps}
        if None in steps or len(indices) != len(terms):
            return set()
    if isinstance(array.owner, ViewOp | arith.SelectOp):
        return set()
    return {(axis, *pin) for axis, index in indices.items() if (pin := _position(index, own))}


def _without_fields(array: SSAValue) -> SSAValue:
    while isinstance(array.owner, FieldOp):
        array = array.owner.array
    return array


def _axis_of(stride: SSAValue, array: SSAValue) -> int | None:
    op = stride.owner
    is_stride = isinstance(op, StrideOp) and _without_fields(op.array) is array
    return op.axis.value.data if is_stride and isinstance(op, StrideOp) else None


def _terms(offset: SSAValue, array: SSAValue) -> Iterator[tuple[int | None, SSAValue]]:
    """Yields the axis and the index of each term of an offset. The axis is None for other terms."""
    op = offset.owner
    if isinstance(op, arith.AddiOp):
        for side in op.operands:
            yield from _terms(side, array)
    else:
        yield (_axis_of(op.rhs, array), op.lhs) if isinstance(op, arith.MuliOp) else (None, offset)


def _position(index: SSAValue, own: Coordinate) -> tuple[int, int] | None:
    """Returns the axis and the offset, if `index` is the thread's position plus a constant."""
    op = index.owner
    if isinstance(op, IndexOp):
        return _position(op.index, own)
    if isinstance(op, OverIndexOp):
        return op.axis.value.data, 0
    if isinstance(op, Block) and isinstance(loop := op.parent_op(), ForOp) and index is op.args[0]:
        start = _position(loop.start, own)
        return start if start and _is_count(loop.step, _AXES[start[0]], own) else None
    if isinstance(op, CoordinateOp) and op.coordinate is own:
        return _AXES.index(op.axis), 0
    for a, b in (op.operands, op.operands[::-1]) if isinstance(op, arith.AddiOp) else ():
        if 0 <= (offset := constant_value(b) or -1) < 2**32 and (inner := _position(a, own)):
            return inner[0], inner[1] + offset
        for axis in (
            _AXES if own is Coordinate.GLOBAL_IDX and isinstance(a.owner, arith.MuliOp) else ()
        ):
            factors = {(Coordinate.BLOCK_IDX, axis), (Coordinate.BLOCK_DIM, axis)}
            if _key(b) == (Coordinate.THREAD_IDX, axis) and {*map(_key, _operands(a))} == factors:
                return _AXES.index(axis), 0
    return None


def _is_count(step: SSAValue, axis: Axis, own: Coordinate) -> bool:
    """Returns whether `step` is the number of positions along an axis, as in a grid-stride loop."""
    if own is Coordinate.THREAD_IDX:
        return _key(step) == (Coordinate.BLOCK_DIM, axis)
    factors = {(Coordinate.GRID_DIM, axis), (Coordinate.BLOCK_DIM, axis)}
    is_product = isinstance(step.owner, arith.MuliOp) and {*map(_key, _operands(step))} == factors
    return is_product or _key(step) == (Coordinate.GLOBAL_DIM, axis)


def _operands(value: SSAValue) -> Sequence[SSAValue]:
    return value.owner.operands if isinstance(value.owner, Operation) else ()


def _key(value: SSAValue) -> Hashable:
    op = value.owner
    return (op.coordinate, op.axis) if isinstance(op, CoordinateOp) else value
