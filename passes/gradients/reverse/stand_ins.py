"""Chooses the arrays whose shadows differ from them in layout, since many threads add to those.

A *wide* shadow has elements and strides of twice the size. A sum stops growing once each term is
less than half its last digit, which for a bfloat16 is after 256 equal terms.

A *striped* shadow has a further axis in front, along which each block picks a copy to add to. The
host sums the copies afterwards. Atomics on a few cache lines are several times slower than on many.
"""

from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue

from ....core.targets.geometry import Axis, Coordinate
from ....core.types.value_types import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, ArrayType, Space
from ....dialects.attributes import array_type
from ....dialects.builder import Builder
from ....dialects.ops.arrays import AccessOp, ExtentOp, StrideOp, ViewOp
from ....dialects.ops.threads import ANY_VALUE, CoordinateOp
from ....dialects.tiles.ops import TileLoadOp
from ...analysis.flow import reached
from ...atomics.aggregate import STRIPE
from ..faults import refuse
from ..flows import Activity
from ..memory import Root, is_array

_WIDER = {FLOAT16: FLOAT32, BFLOAT16: FLOAT32, FLOAT32: FLOAT64}
_HALVES = FLOAT16, BFLOAT16
_SCATTERING = 1, 19, 107
"""Odd factors for a block's x, y and z, so that neighbours along any axis get different stripes."""
_NARROW = "the adjoints of these 16-bit floats cannot be summed in float32, and the sum would stall"
_NARROW_HELP = "keep them in an aligned array of their own, not in a record, or use float32"

_TINY = "the adjoints of 8-bit floats would be summed in 8 bits, and the sum would stall"
_TINY_HELP = "keep the array in bfloat16, and convert its elements in the kernel"


class StandIns(NamedTuple):
    wide: set[Root]
    striped: set[Root]


def shadow_type(type: ArrayType, *, is_wide: bool) -> ArrayType:
    if not is_wide:
        return replace(type, readonly=False)
    element = next(wide for narrow, wide in _WIDER.items() if narrow is type.element)
    return replace(type, element=element, alignment=element.alignment, readonly=False)


def with_stripes(type: ArrayType) -> ArrayType:
    unit_axis = None if type.unit_axis is None else type.unit_axis + 1
    return replace(type, shape=(None, *type.shape), unit_axis=unit_axis)


def own_stripe(ir: Builder, stripes: SSAValue, type: ArrayType) -> SSAValue:
    """Inserts the view of the stripe that this block adds to. Their number is a power of two."""
    last = ir.apply(arith.SubiOp, ir.value(ExtentOp(stripes, 0)), ir.constant(1))
    block = ir.constant(0)
    for axis, factor in zip(Axis, _SCATTERING, strict=True):
        position = ir.add(CoordinateOp(Coordinate.BLOCK_IDX, axis))
        position.attributes[ANY_VALUE] = UnitAttr()
        term = ir.apply(arith.MuliOp, position.result, ir.constant(factor))
        block = ir.apply(arith.AddiOp, block, term)
    stripe = ir.apply(arith.AndIOp, block, last)
    offset = ir.apply(arith.MuliOp, stripe, ir.value(StrideOp(stripes, 0)))
    axes = range(1, 1 + type.ndim)
    layout = [ir.value(query(stripes, axis)) for query in (ExtentOp, StrideOp) for axis in axes]
    view = ir.add(ViewOp(stripes, offset, layout, type))
    view.attributes[STRIPE] = UnitAttr()
    return view.result


def choose_stand_ins(
    activity: Activity, owned: Collection[Root], crowded: Collection[Root], small: Collection[Root]
) -> StandIns:
    """Widens the arrays of 16-bit floats that gather adjoints, and the `crowded` ones of float32.

    The latter get stripes too, as do the `small` arrays. Arrays that may overlap, or that one value
    may stand for, are all wide or all narrow if they hold 16-bit floats.
    """
    memory, gathering = activity.memory, dict[Root, Operation]()
    roots, unfit, mixed = set[Root](), set[Root](), set[Root]()
    edges: list[tuple[Hashable, Hashable]] = []
    for op in memory.ops:
        for array in filter(is_array, op.operands):
            own, origins = array_type(array), memory.origins(array)
            for root, type in ((memory.root(x), array_type(x)) for x in origins):
                roots.add(root)
                if own.element is not type.element or own.alignment < own.element.size:
                    unfit.add(root)
                links = [array] * (len(origins) > 1) + [(memory.region(root), own.element)]
                edges += [pair for link in links for pair in ((root, link), (link, root))]
                mixed.update([root] * (len(origins) > 1))
                is_alone = root in owned or type.space is Space.LOCAL
                is_repeated = not is_alone or memory.latest[op] != memory.position[op]
                if is_repeated and isinstance(op, AccessOp | TileLoadOp) and activity.gives(op):
                    gathering.setdefault(root, op)
    elements = {root: array_type(op.operands[0]).element for root, op in gathering.items()}
    halves = [root for root, element in elements.items() if element in _HALVES]
    refuse((gathering[root], _TINY, _TINY_HELP) for root, x in elements.items() if x.size == 1)
    stuck = reached(unfit, edges)
    refuse((gathering[root], _NARROW, _NARROW_HELP) for root in halves if root in stuck)
    # The host adds the stripes to the real shadow afterwards, so their array must only be read.
    read = {x for x in gathering.keys() - unfit - mixed if memory.region(x) not in memory.writers}
    doubles = {x for x in read.intersection(crowded) if elements[x] is FLOAT32}
    striped = doubles | read.intersection(small).difference(owned)
    return StandIns(roots.intersection(reached(halves, edges)) | doubles, striped)
