"""The builtins that allocate arrays or name dtypes."""

import numpy as np

from ...core.types import dtypes
from ...core.types.value_types import ArrayType, Space
from ...dialects.ops.arrays import AllocOp, DynamicSharedOp, dynamic_shared_type
from ...language import memory
from ..evaluate.folding import known_length
from ..objects.elements import resolve_element_type
from ..objects.indexing import python_int
from ..registry import builtin
from ..tracer import Tracer
from ..values import (
    ArrayValue,
    Constant,
    Value,
    tuple_items,
)


def _allocate(t: Tracer, space: Space, shape: Value, dtype: Value) -> Value:
    what = f"the shape of a {space} array"
    parts = tuple_items(shape)
    sizes = [python_int(t, part, "an extent") for part in ([shape] if parts is None else parts)]
    help = "use a constant or a global, or annotate the kernel's parameter with `fp.Const`"
    if space is Space.SHARED:
        help += "; for a size that depends on the launch, use `fp.dynamic_shared`"
    extents = tuple(known_length(t, size, what, help) for size in sizes)
    if any(not 0 <= n < 2**31 for n in extents):
        t.fail("E0302", f"{what} is {extents}", "each extent must be from 0 to 2**31 - 1")
    type = ArrayType.dense(resolve_element_type(t, dtype), extents, space)
    return ArrayValue(type, t.ir.value(AllocOp(type)), f"fp.{space}(...)")


@builtin(memory.shared)
def _shared(t: Tracer, shape: Value, dtype: Value) -> Value:
    return _allocate(t, Space.SHARED, shape, dtype)


@builtin(memory.local)
def _local(t: Tracer, shape: Value, dtype: Value) -> Value:
    return _allocate(t, Space.LOCAL, shape, dtype)


@builtin(memory.dynamic_shared)
def _dynamic_shared(t: Tracer, dtype: Value) -> Value:
    element = resolve_element_type(t, dtype)
    op = DynamicSharedOp(element)
    return ArrayValue(dynamic_shared_type(element), t.ir.value(op), "fp.dynamic_shared(...)")


@builtin(dtypes.dtype, np.dtype)
def _dtype(t: Tracer, spec: Value) -> Value:
    return Constant(dtypes.dtype_of(resolve_element_type(t, spec)))
