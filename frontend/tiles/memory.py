"""The functions of `fp.tile` that make a tile, or that write one to an array."""

from typing import cast

from xdsl.ir import SSAValue

from ...core.types.value_types import INT64, ScalarType, Space
from ...dialects.tiles.layouts import Shape
from ...dialects.tiles.ops import ArangeOp, TileAtomicAddOp, TileLoadOp, TileStoreOp, TileWriteOp
from ...language import tile as stubs
from ..arrays.making import number_dtype
from ..evaluate.folding import known, known_length
from ..evaluate.operators import ADD, MUL, binary
from ..evaluate.selection import as_number
from ..numeric.conversions import convert, fits, materialise, type_of_number
from ..objects.elements import require_writable, stored_number
from ..objects.indexing import python_int
from ..registry import builtin
from ..tracer import Tracer
from ..values import NONE, ArrayValue, Constant, TileValue, Value, is_none, tuple_items
from .elementwise import added, becomes_nan, checked_type, converted, filled, mapped

_ZERO, _ONE = Constant(0), Constant(1)


def _items(value: Value) -> tuple[Value, ...]:
    return (value,) if (items := tuple_items(value)) is None else items


def known_shape(t: Tracer, shape: Value) -> Shape:
    help = "use a constant or a global, or annotate the kernel's parameter with `fp.Const`"
    extents = (python_int(t, each, "an extent") for each in _items(shape))
    return tuple(known_length(t, each, "the shape of a tile", help) for each in extents)


def _array(t: Tracer, a: Value) -> tuple[ArrayValue, ScalarType]:
    is_shared = isinstance(a, ArrayValue) and a.type.space is not Space.LOCAL
    if not (is_shared and isinstance(a, ArrayValue) and isinstance(a.type.element, ScalarType)):
        help = "pass an argument or a shared array, or a view of one, that holds numbers"
        t.fail("E0412", f"a tile cannot be read from or written to a `{a}`", help, about=[a])
    return a, a.type.element


def _start(t: Tracer, array: ArrayValue, start: Value, shape: Shape) -> list[SSAValue]:
    positions, rank = _items(start), array.type.ndim
    for tile in (each for each in positions if isinstance(each, TileValue)):
        help = "give only the first element's position; `fp.tile.map(lambda i: a[i], t)` gathers"
        t.fail("E0412", f"a position must be an integer, not a `{tile}`", help)
    if len(positions) != rank or len(shape) > rank:
        message = f"`{array.origin}` has {rank} axes, the start {len(positions)}"
        help = "give a position for each axis of the array; the tile covers the last axes"
        t.fail("E0412", f"{message}, and the tile {len(shape)}", help)
    return [materialise(t, python_int(t, each, "a position")) for each in positions]


@builtin(stubs.load)
def _load(t: Tracer, a: Value, start: Value, shape: Value, fill: Value = _ZERO) -> Value:
    array, element = _array(t, a)
    type = checked_type(t, element, known_shape(t, shape))
    positions = _start(t, array, start, type.shape)
    is_a_float = isinstance(fill, Constant) and isinstance(fill.value, float)
    if becomes_nan(t, fill, element) or (is_a_float and element.kind == "b"):
        help = "use `False` or `True`" if element.kind == "b" else "use a number from -448 to 448"
        t.fail("E0412", f"`{element}` cannot hold the `fill` {cast(Constant, fill).value}", help)
    return added(t, TileLoadOp(array.ir, positions, stored_number(t, array, fill), type))


def _write(t: Tracer, cls: type[TileWriteOp], a: Value, start: Value, tile: Value) -> Value:
    array, element = _array(t, a)
    require_writable(t, array)
    if not isinstance(tile, TileValue):
        help = "make one with `fp.tile.full`, or assign to an element in one thread"
        if isinstance(start, TileValue):
            help = "give the array first, then the start, and the tile last"
        t.fail("E0412", f"a `{tile}` is not a tile", help, about=[tile])
    positions = _start(t, array, start, tile.type.shape)
    t.ir.add(cls(array.ir, positions, converted(t, tile, element).ir))
    return NONE


@builtin(stubs.store)
def _store(tracer: Tracer, /, a: Value, start: Value, t: Value) -> Value:
    return _write(tracer, TileStoreOp, a, start, t)


@builtin(stubs.atomic_add)
def _atomic_add(tracer: Tracer, /, a: Value, start: Value, t: Value) -> Value:
    return _write(tracer, TileAtomicAddOp, a, start, t)


@builtin(stubs.full)
def _full(t: Tracer, shape: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    number = as_number(t, fill_value)
    element = number_dtype(t, dtype) or type_of_number(t, number, "`fill_value`")
    return filled(t, checked_type(t, element, known_shape(t, shape)).shape, number, element)


@builtin(stubs.zeros)
def _zeros(t: Tracer, shape: Value, dtype: Value = NONE) -> Value:
    return _full(t, shape, Constant(0.0), dtype)


@builtin(stubs.arange)
def _arange(
    t: Tracer, start: Value, stop: Value = NONE, step: Value = _ONE, dtype: Value = NONE
) -> Value:
    bounds = (_ZERO, start, step) if is_none(stop) else (start, stop, step)
    what = "the range of a tile, to which you can add a run-time start,"
    first, last, stride = (known(t, python_int(t, x, "a bound"), what) for x in bounds)
    element = number_dtype(t, dtype) or INT64
    count = -((first - last) // stride) if stride else 0
    if not all(fits(end, element) for end in (first, first + (count - 1) * stride)):
        t.fail("E0412", f"this range does not fit `{element}`", "choose a wider dtype")
    counting = added(t, ArangeOp(checked_type(t, INT64, (count,))))

    def scaled(number: Value) -> Value:
        product = binary(t, MUL, number, Constant(stride))
        return convert(t, binary(t, ADD, product, Constant(first)), element)

    return counting if (first, stride, element) == (0, 1, INT64) else mapped(t, scaled, [counting])
