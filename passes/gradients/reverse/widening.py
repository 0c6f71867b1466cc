"""Chooses the arrays whose shadows have elements twice as wide as their own.

A sum stops growing once each term is less than half its last digit. For a bfloat16 that is after
256 equal terms, and each thread that reads an element adds one. A wide shadow's strides double too.
"""

from collections.abc import Collection, Hashable
from dataclasses import replace

from xdsl.ir import Operation

from ....core.types.value_types import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, ArrayType, Space
from ....dialects.attributes import array_type
from ....dialects.ops.arrays import AccessOp
from ...analysis.flow import reached
from ..faults import refuse
from ..flows import Activity
from ..memory import Root, is_array

_WIDER = {FLOAT16: FLOAT32, BFLOAT16: FLOAT32, FLOAT32: FLOAT64}
_HALVES = FLOAT16, BFLOAT16
_NARROW = "the adjoints of these 16-bit floats cannot be summed in float32, and the sum would stall"
_NARROW_HELP = "keep them in an aligned array of their own, not in a record, or use float32"


def shadow_type(type: ArrayType, *, is_wide: bool) -> ArrayType:
    if not is_wide:
        return replace(type, readonly=False)
    element = next(wide for narrow, wide in _WIDER.items() if narrow is type.element)
    return replace(type, element=element, alignment=element.alignment, readonly=False)


def wide_roots(activity: Activity, owned: Collection[Root], crowded: Collection[Root]) -> set[Root]:
    """Returns the arrays of 16-bit floats that gather adjoints, and the `crowded` ones of float32.

    Arrays that may overlap, or that one value may stand for, are all wide or all narrow.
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
                is_narrow = own.element in _HALVES or (own.element is FLOAT32 and root in crowded)
                if is_narrow and is_repeated and isinstance(op, AccessOp) and activity.gives(op):
                    gathering.setdefault(root, op)
    halves = {x: op for x, op in gathering.items() if array_type(op.operands[0]).element in _HALVES}
    stuck = reached(unfit, edges)
    refuse((op, _NARROW, _NARROW_HELP) for root, op in halves.items() if root in stuck)
    # The host adds a shadow of float64 to the real one afterwards, so its array must only be read.
    read = {x for x in gathering.keys() - halves.keys() if memory.region(x) not in memory.writers}
    return roots.intersection(reached(halves, edges)) | (read - unfit - mixed)
