"""Chooses the arrays whose shadows have elements twice as wide as their own.

A sum stops growing once each term is less than half its last digit. For a bfloat16 that is after
256 equal terms, and each thread that reads an element adds one. A wide shadow's strides double too.
"""

from collections.abc import Collection
from dataclasses import replace

from ....core.types.value_types import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, ArrayType
from ....dialects.attributes import array_type
from ..memory import Memory, Root, is_array

_WIDER = {FLOAT16: FLOAT32, BFLOAT16: FLOAT32, FLOAT32: FLOAT64}


def shadow_type(type: ArrayType, *, is_wide: bool) -> ArrayType:
    if not is_wide:
        return replace(type, readonly=False)
    element = next(wide for narrow, wide in _WIDER.items() if narrow is type.element)
    return replace(type, element=element, alignment=element.alignment, readonly=False)


def wide_roots(memory: Memory, owned: Collection[Root], crowded: Collection[Root]) -> set[Root]:
    """Returns the arrays of 16-bit floats that gather adjoints, and the `crowded` ones of float32.

    A parameter must only be read, since the host adds a wide shadow to the real one afterwards.
    """
    found, unfit = set[Root](), set[Root]()
    for op in memory.ops:
        for array in filter(is_array, op.operands):
            origins = memory.origins(array)
            for root, type in ((memory.root(x), array_type(x)) for x in origins):
                element = type.element
                is_plain = len(origins) == 1 and array_type(array).element is element
                if not (
                    is_plain and element in _WIDER and array_type(array).alignment >= element.size
                ):
                    unfit.add(root)
                elif element is not FLOAT32 or root in crowded:
                    is_in_a_loop = memory.latest[op] != memory.position[op]
                    found.update([root] if is_in_a_loop or root not in owned else ())
    written = {x for x in found if isinstance(x, str) and memory.region(x) in memory.writers}
    return found - unfit - written
