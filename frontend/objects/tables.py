"""Tables: constant arrays that are compiled into a kernel."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from ...core.types.dtypes import element_type
from ...core.types.value_types import ArrayType, ScalarType, Space
from ...dialects.builder import Builder
from ...dialects.ops.arrays import LoadOp, TableOp
from ..values import ArrayValue, Constant, Scalar, SmallArray, Value, number_type

LONGEST_SELECTION = 32
"""The most items among which a run-time index selects. More are loaded from memory."""


def constant_array(found: np.ndarray[Any, Any]) -> Value:
    """Returns an array of numbers whose elements are constants. With no axes, it is a number."""
    element = element_type(found.dtype)
    assert isinstance(element, ScalarType)
    if not found.ndim:
        return Constant(found[()])
    return SmallArray(tuple(map(Constant, found.flat)), found.shape, element)


def table(ir: Builder, found: np.ndarray[Any, Any], name: str) -> ArrayValue:
    """Returns a read-only array in the device's memory, which holds a copy of `found`."""
    type = replace(
        ArrayType.dense(element_type(found.dtype), found.shape, Space.GLOBAL), readonly=True
    )
    return ArrayValue(type, ir.value(TableOp(type, found.tobytes())), name)


def item_of_table(t: Any, items: Sequence[Value], position: SSAValue) -> Scalar | None:
    """Loads `items[position]` from a table if all are constants of one type, else returns None."""
    numbers = [item.value for item in items if isinstance(item, Constant)]
    type = number_type(items[0])
    if not type or len(numbers) < len(items) or any(number_type(x) is not type for x in items):
        return None
    if type.is_integer and not type.bounds[0] <= min(numbers) <= max(numbers) <= type.bounds[1]:
        return None
    array = table(t.ir, np.array(numbers, type.dtype), "")
    return Scalar(type, t.ir.value(LoadOp(array.ir, [position])))
