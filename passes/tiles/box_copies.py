"""Describes a load of a tile to the copy engine, if the launch's array allows that."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import i32
from xdsl.ir import SSAValue

from ...core.abi.tiling import TensorMap
from ...dialects.attributes import array_type
from ...dialects.builder import Builder, constant_value
from ...dialects.ops.arrays import AxisOp, ExtentOp, StrideOp, ViewOp
from ...dialects.tiles.copy_engine import CopyBoxOp
from ...dialects.tiles.layouts import InShared, padded
from ...dialects.tiles.ops import TileLoadOp
from ..analysis.launch import LaunchFacts
from .alignment import Alignment, adjacent_axis, through_views
from .expand.threads import view_at

_ALIGNMENT, _MOST_AXES, _MOST_ROWS, _LEAST_WIDTH = 16, 5, 256, 32
_MOST_EXTENT, _MOST_STRIDE = 1 << 30, (1 << 40) - 1


class _Selection(NamedTuple):
    """A view that fixes the position along some axes of an array, and takes all of the others."""

    root: SSAValue
    axes: list[int]
    """The root's axis for each of the view's."""
    fixed: dict[int, SSAValue]


def _root_axis(value: SSAValue, query: type[AxisOp], root: SSAValue) -> int | None:
    op = through_views(value).owner
    return op.axis.value.data if isinstance(op, query) and op.array is root else None


def _terms(offset: SSAValue) -> Iterator[SSAValue]:
    if isinstance(op := offset.owner, arith.AddiOp):
        yield from (term for side in op.operands for term in _terms(side))
    elif constant_value(offset) != 0:
        yield offset


def _selection(array: SSAValue) -> _Selection | None:
    view, type = array.owner, array_type(array)
    if not isinstance(view, ViewOp):
        return _Selection(array, [*range(type.ndim)], {})
    if (outer := _selection(view.array)) is None or type.element != array_type(outer.root).element:
        return None
    root, fixed, axes = outer.root, dict(outer.fixed), list[int]()
    for at, stride in enumerate(view.layout[type.ndim :]):
        axis = _root_axis(view.layout[at], ExtentOp, root)
        is_adjacent = at == type.unit_axis and axis == array_type(root).unit_axis
        if axis is None or not (is_adjacent or _root_axis(stride, StrideOp, root) == axis):
            return None
        axes.append(axis)
    for term in _terms(view.offset):
        index, stride = (
            term.owner.operands if isinstance(term.owner, arith.MuliOp) else (None, term)
        )
        if (axis := _root_axis(stride, StrideOp, root)) is None or axis in fixed or axis in axes:
            return None
        fixed[axis] = index or Builder.before(view).constant(1)
    return _Selection(root, axes, fixed) if len({*axes}) == len(axes) else None


class BoxCopy(NamedTuple):
    """How the copy engine carries out one load."""

    load: TileLoadOp
    selection: _Selection
    map: TensorMap

    @property
    def inputs(self) -> list[SSAValue]:
        """The values that `start` needs copies of."""
        return [self.selection.root, *self.selection.fixed.values(), *self.load.start]

    def start(
        self,
        ir: Builder,
        values: Mapping[SSAValue, SSAValue],
        at: int,
        memory: SSAValue,
        barrier: SSAValue,
    ) -> None:
        """Inserts the copies of all boxes of the tile. `at` is the number of the tensor map."""
        (root, axes, fixed), type = self.selection, self.load.accessed
        given = fixed | dict(zip(axes, self.load.start, strict=True))
        first = [
            _clamped(ir, values[given[x]] if x in given else ir.constant(0)) for x in self.map.axes
        ]
        assert isinstance(type.layout, InShared)
        columns, rows = type.shape[type.layout.axis], type.shape[1 - type.layout.axis]
        for column in range(0, columns, self.map.box[0]):
            for row in range(0, rows, self.map.box[1]):
                steps = (ir.constant(step, i32) for step in (column, row))
                start = [
                    *(ir.apply(arith.AddiOp, *x) for x in zip(first, steps, strict=False)),
                    *first[2:],
                ]
                offset = column * type.element.size * rows + row * self.map.swizzle
                target = view_at(ir, memory, ir.constant(offset), type.element)
                ir.add(CopyBoxOp(values[root], start, at, target, barrier))


def _clamped(ir: Builder, position: SSAValue) -> SSAValue:
    """Returns a position in 32 bits. One that is far outside the array stays outside it."""
    position = ir.apply(arith.MinSIOp, position, ir.constant(_MOST_EXTENT))
    return ir.resize(ir.apply(arith.MaxSIOp, position, ir.constant(-_MOST_EXTENT)), i32)


def box_copy_for(
    load: TileLoadOp, launch: LaunchFacts, alignment: Alignment, names: Mapping[SSAValue, str]
) -> BoxCopy | None:
    """Returns the copy for a load into shared memory, and assumes what that needs of the launch."""
    type, axis, selection = load.accessed, adjacent_axis(load), _selection(load.array)
    assert isinstance(type.layout, InShared)
    if selection is None or axis != type.layout.axis or selection.root not in names:
        return None
    root, size, width = (
        selection.root,
        type.element.size,
        type.layout.width(type.shape, type.element.size),
    )
    name, rank = launch.name_of(root), array_type(root).ndim
    inner, outer = (selection.axes[at - 2] for at in (type.layout.axis, 1 - type.layout.axis))
    order = (inner, outer, *(at for at in reversed(range(rank)) if at not in (inner, outer)))
    is_possible = (
        name
        and rank <= _MOST_AXES
        and inner == array_type(root).unit_axis
        and width >= _LEAST_WIDTH
        and all(n == padded(n) for n in type.shape)
        and alignment.is_multiple(load.start[type.layout.axis - 2], _ALIGNMENT // size)
        and alignment.has_aligned_rows(root, _ALIGNMENT)
        and all(launch.assume_within(f"{name}.shape[{at}]", 1, _MOST_EXTENT) for at in order)
        and all(launch.assume_within(f"{name}.strides[{at}]", 1, _MOST_STRIDE) for at in order[1:])
    )
    box = (width // size, min(type.shape[1 - type.layout.axis], _MOST_ROWS), *[1] * (rank - 2))
    return (
        BoxCopy(load, selection, TensorMap(names[root], order, box, width)) if is_possible else None
    )
