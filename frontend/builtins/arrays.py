"""The builtins that allocate arrays or name dtypes, and the attributes of arrays."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.types import dtypes
from ...core.types.value_types import INT, ArrayType, ElementType, Field, ScalarType, Space
from ...dialects.ops.arrays import AllocOp, DynamicSharedOp, dynamic_shared_type
from ...language import memory
from ..evaluate.folding import known
from ..evaluate.operators import MUL, binary
from ..objects.class_queries import watch_dtype
from ..objects.elements import extent, field_view, stride, view
from ..objects.indexing import python_int, set_item
from ..registry import attribute, builtin
from ..tracer import Tracer
from ..values import (
    NONE,
    ArrayValue,
    Constant,
    Intrinsic,
    Partial,
    Scalar,
    Tuple,
    Value,
    tuple_items,
)


def resolve_element_type(t: Tracer, dtype: Value) -> ElementType:
    """Returns the element type that a `dtype` argument names."""
    spec = known(t, dtype, "a dtype")
    watch_dtype(t.program.host, spec)
    try:
        if spec is None:
            raise TypeError("None is not a dtype")
        return dtypes.element_type(dtypes.dtype(spec))
    except dtypes.UnsupportedDtypeError as error:
        t.fail("E0307", error.reason, error.help)
    except (TypeError, ValueError) as error:
        t.fail("E0307", str(error), "name a NumPy type, such as `np.float32`")


def _allocate(t: Tracer, space: Space, shape: Value, dtype: Value) -> Value:
    what = f"the shape of a {space} array"
    parts = tuple_items(shape)
    sizes = [python_int(t, part, "an extent") for part in ([shape] if parts is None else parts)]
    extents = tuple(known(t, size, what) for size in sizes)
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


@attribute("array", "shape")
def _shape(t: Tracer, array: ArrayValue) -> Tuple:
    return Tuple(tuple(extent(t, array, axis) for axis in range(array.type.ndim)))


@attribute("array", "strides")
def _strides(t: Tracer, array: ArrayValue) -> Value:
    return Tuple(tuple(Scalar(INT, stride(t, array, axis)) for axis in range(array.type.ndim)))


@attribute("array", "size")
def _size(t: Tracer, array: ArrayValue) -> Value:
    extents = _shape(t, array).items or (Constant(1),)
    return functools.reduce(functools.partial(binary, t, MUL), extents)


@attribute("array", "nbytes")
def _nbytes(t: Tracer, array: ArrayValue) -> Value:
    return binary(t, MUL, _size(t, array), Constant(array.type.element.size))


@attribute("array", "T")
def _transposed(t: Tracer, array: ArrayValue) -> Value:
    ndim, unit = array.type.ndim, array.type.unit_axis
    axes = [(extent(t, array, axis), stride(t, array, axis)) for axis in reversed(range(ndim))]
    return view(t, array, (), axes, None if unit is None else ndim - 1 - unit)


def _complex_part(name: str, t: Tracer, array: ArrayValue) -> Value:
    """Implements `array.real` and `array.imag`, which are views."""
    element = array.type.element
    if isinstance(element, ScalarType) and element.kind == "c":
        return field_view(t, array, Field(name, element.part, element.part.size * (name == "imag")))
    if name == "imag":
        t.fail("E0206", f"a `{array}` has no imaginary part", "take `.imag` of one element")
    return array


def _fill(t: Tracer, array: Value, value: Value) -> Value:
    set_item(t, array, Constant(...), value)
    return NONE


def _type_attribute(get: Callable[[ArrayType], Any]) -> Callable[[Tracer, ArrayValue], Value]:
    """Returns the handler for an attribute that `get` reads from the array's type."""
    return lambda _, array: Constant(get(array.type))


@attribute("array", "fill")
def _fill_method(t: Tracer, array: ArrayValue) -> Value:
    return Partial((Intrinsic("fill", _fill), array))


attribute("array", "ndim")(_type_attribute(lambda type: type.ndim))
attribute("array", "itemsize")(_type_attribute(lambda type: type.element.size))
attribute("array", "dtype")(_type_attribute(lambda type: dtypes.dtype_of(type.element)))
attribute("array", "real")(functools.partial(_complex_part, "real"))
attribute("array", "imag")(functools.partial(_complex_part, "imag"))
