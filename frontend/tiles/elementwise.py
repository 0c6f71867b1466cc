"""Functions of numbers, operators and the matrix product, on tiles."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import cast

import numpy as np
from xdsl.ir import Block, Operation

from ...core.types.value_types import BOOL_, FLOAT8_E4M3FN, FLOAT16, INT8, INT32, UINT8, ScalarType
from ...dialects.attributes import ir_type
from ...dialects.ops.control import YieldOp
from ...dialects.tiles.layouts import Shape
from ...dialects.tiles.ops import DotOp, MapOp, ReshapeOp, type_of_sums
from ...dialects.tiles.types import TileType, tile_type
from ...language import tile as stubs
from ..arrays.lazy import of_numbers
from ..evaluate.calls import call
from ..evaluate.operators import Operator, truth
from ..evaluate.selection import as_numpy_operand
from ..evaluate.unions import for_each_option
from ..numeric.conversions import convert, materialise, run_time, type_of_number
from ..numeric.promotion import promote
from ..registry import builtin, special
from ..tracer import Tracer
from ..values import (
    ArrayValue,
    Constant,
    Intrinsic,
    Scalar,
    TileValue,
    Union,
    Value,
    is_array,
    number_type,
)

_LOAD_HELP = "read the array as a tile, with `fp.tile.load`"
_MAKE_HELP = "make a tile with `fp.tile.arange` or `fp.tile.full`, or load one from an argument"


def checked_type(t: Tracer, element: ScalarType, shape: Shape) -> TileType:
    """Returns the type of a tile, or reports why there can be no such tile."""
    type = TileType(element.strong, shape)
    if fault := type.fault():
        help = "keep the two parts in two tiles" if element.kind == "c" else "choose another shape"
        t.fail(
            "E0412",
            fault,
            help,
            notes=["each extent counts as the next power of two"][: "bytes" in fault],
        )
    return type


def added(t: Tracer, op: Operation) -> TileValue:
    """Emits an op, and returns its tile."""
    return TileValue(tile_type(value := t.ir.value(op)), value)


def reshaped(t: Tracer, tile: TileValue, shape: Shape) -> TileValue:
    if shape == tile.type.shape:
        return tile
    return added(t, ReshapeOp(tile.ir, checked_type(t, tile.type.element, shape).shape))


def _broadcast(t: Tracer, tiles: Sequence[TileValue]) -> Shape:
    try:
        return np.broadcast_shapes(*(tile.type.shape for tile in tiles))
    except ValueError:
        shapes = " and ".join(str(tile.type.shape) for tile in tiles)
        help = "along each axis, the extents must be equal or 1; `t[:, None]` adds an axis"
        t.fail("E0412", f"tiles of the shapes {shapes} do not broadcast", help)


def mapped(
    t: Tracer, function: Callable[..., Value], operands: Sequence[Value], shape: Shape | None = None
) -> TileValue:
    """Returns `function` of the elements of the tiles among `operands`, and of the others whole."""
    given = {at: x for at, x in enumerate(operands) if isinstance(x, TileValue)}
    shape = shape or _broadcast(t, [*given.values()])
    tiles = [
        reshaped(t, x, (1,) * (len(shape) - len(x.type.shape)) + x.type.shape)
        for x in given.values()
    ]

    def result_for(elements: Sequence[Value]) -> Value:
        numbers = dict(zip(given, elements, strict=True))
        result = t.settle(function(*(numbers.get(at, x) for at, x in enumerate(operands))))
        if isinstance(result, Union):
            result = for_each_option(t, [result], lambda x: convert(t, x, type_of_number(t, x)))
        return convert(t, result, type_of_number(t, result, "an element of a tile").strong)

    body, results = Block(arg_types=[ir_type(x.type.element) for x in tiles]), list[Value]()
    with t.inside(body):
        elements = [Scalar(x.type.element, body.args[at]) for at, x in enumerate(tiles)]
        results.append(result_for(elements))
        t.ir.add(YieldOp([materialise(t, results[0])]))
    if not results:  # the function always raises, so this ends the path
        results.append(result_for([run_time(t, Constant(0), x.type.element) for x in tiles]))
    element = type_of_number(t, results[0])
    return added(t, MapOp([x.ir for x in tiles], body, checked_type(t, element, shape)))


def converted(t: Tracer, tile: TileValue, element: ScalarType) -> TileValue:
    if tile.type.element is element.strong:
        return tile
    return mapped(t, functools.partial(convert, t, to=element.strong), [tile])


def filled(t: Tracer, shape: Shape, number: Value, element: ScalarType) -> TileValue:
    return mapped(t, lambda: convert(t, number, element.strong), [], shape)


def _ufunc_of(t: Tracer, ufunc: np.ufunc, *operands: Value) -> Value:
    numbers = [as_numpy_operand(t, operand) for operand in operands]
    _note_lost_constants(t, numbers)
    return mapped(t, functools.partial(of_numbers, t, ufunc), numbers)


def _refuse_arrays(t: Tracer, operands: Sequence[Value]) -> None:
    for array in filter(is_array, operands):
        help = _LOAD_HELP if isinstance(array, ArrayValue) else _MAKE_HELP
        t.fail("E0412", f"a tile cannot be combined with a `{array}`", help)


def becomes_nan(t: Tracer, number: Value, element: ScalarType) -> bool:
    """Returns whether a constant is too large for a float type that has no infinity."""
    if not (element is FLOAT8_E4M3FN and isinstance(number, Constant) and number_type(number)):
        return False
    given = number.value
    return given == given and bool(np.isnan(cast(Constant, convert(t, number, element)).value))


def _note_lost_constants(t: Tracer, operands: Sequence[Value]) -> None:
    """Remarks on a Python number that takes the type of the tiles, and becomes NaN there."""
    elements = {x.type.element for x in operands if isinstance(x, TileValue)} - {BOOL_}
    for number in operands if elements == {FLOAT8_E4M3FN} else ():
        if number.python_type in (int, float) and becomes_nan(t, number, FLOAT8_E4M3FN):
            message = f"`{cast(Constant, number).value!r}` becomes NaN as a `{FLOAT8_E4M3FN}`"
            t.remark("R0105", message, "convert the tile first, with `.astype(np.float32)`")


@builtin(stubs.map)
def _map(t: Tracer, f: Value, /, *tiles: Value) -> Value:
    if not any(isinstance(each, TileValue) for each in tiles):
        t.fail("E0412", "`fp.tile.map` needs at least one tile", _LOAD_HELP, about=tiles)
    return mapped(t, lambda *numbers: call(t, f, numbers), tiles)


@special("unary", TileValue)
def _unary(t: Tracer, op: Operator, tile: Value) -> Value:
    assert op.ufunc
    return _ufunc_of(t, op.ufunc, tile)


@special("binary", TileValue)
def _binary(t: Tracer, op: Operator, left: Value, right: Value) -> Value | None:
    _refuse_arrays(t, [left, right])
    if not all(
        isinstance(x, TileValue) or number_type(as_numpy_operand(t, x)) for x in (left, right)
    ):
        return None
    if op.ufunc is None:
        return product(t, left, right)
    # NumPy's `**` has these shortcuts, whose types and special values differ from `np.power`'s.
    if op.ufunc is np.power and isinstance(right, Constant) and isinstance(left, TileValue):
        if type(right.value) is int and right.value == 2:
            return _ufunc_of(t, np.square, left)
        if type(right.value) is float and right.value == 0.5 and left.type.element.kind == "f":
            return _ufunc_of(t, np.sqrt, left)
    return _ufunc_of(t, op.ufunc, left, right)


@special("elementwise", TileValue)
def _elementwise(
    t: Tracer, function: Intrinsic, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> Value:
    plain, count = Intrinsic(function.name, function.handler), len(arguments)
    _refuse_arrays(t, operands := [*arguments, *keywords.values()])
    if "out" in keywords:
        t.fail("E0412", "a tile never changes, so it cannot be an `out`", "assign the result")
    _note_lost_constants(t, operands)

    def of_elements(*numbers: Value) -> Value:
        return call(t, plain, numbers[:count], dict(zip(keywords, numbers[count:], strict=True)))

    return mapped(t, of_elements, operands)


@special("truth", TileValue)
def _truth(t: Tracer, tile: TileValue) -> Value:
    help = "test `.any()` or `.all()`, or choose for each element with `np.where` or `np.maximum`"
    return t.fail("E0303", f"a `{tile}` is neither true nor false", help)


def as_bools(t: Tracer, tile: TileValue) -> TileValue:
    return tile if tile.type.element.kind == "b" else mapped(t, functools.partial(truth, t), [tile])


def _type_of_factors(a: ScalarType, b: ScalarType) -> ScalarType:
    """Returns a type that holds both. Narrow ones stay narrow if they can, for the tensor cores."""
    small, large = sorted((a, b), key=lambda type: type.size)
    if a is not b and small.size == 1 and small.is_narrow_float and large.is_narrow_float:
        return FLOAT16 if large.size == 1 else large
    return INT32 if {a, b} == {INT8, UINT8} else promote(a, b)


def product(t: Tracer, a: Value, b: Value, /) -> Value:
    """Implements `a @ b`."""
    if not (
        isinstance(a, TileValue)
        and isinstance(b, TileValue)
        and len(a.type.shape) == len(b.type.shape) == 2
        and a.type.shape[1] == b.type.shape[0]
    ):
        help = "multiply a tile of shape (m, k) by one of shape (k, n); `t[:, None]` adds an axis"
        t.fail("E0412", f"a `{a}` cannot be multiplied by a `{b}`", help, about=[a, b])
    if (element := _type_of_factors(a.type.element, b.type.element)).kind == "b":
        t.fail("E0412", "tiles of bools have no product", "convert them with `.astype(np.int8)`")
    shape = a.type.shape[0], b.type.shape[1]
    sums = filled(t, shape, Constant(0), type_of_sums(element))
    return added(t, DotOp(converted(t, a, element).ir, converted(t, b, element).ir, sums.ir))
