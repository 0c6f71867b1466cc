"""Vector loads and stores, asynchronous copies, and `array.view(dtype)`."""

import ast
from dataclasses import replace

from xdsl.dialects import arith

from ...core.abi.templates import literal
from ...core.types.value_types import INT, VECTOR_BYTES, ScalarType, Space
from ...dialects.ops import vectors
from ...dialects.ops.arrays import IndexOp, ViewOp, field_type
from ...language import memory
from ..evaluate.folding import known
from ..numeric.conversions import materialise
from ..objects.elements import (
    extent,
    reinterpret,
    require_writable,
    resolve_element_type,
    stored_number,
    stride,
    view,
)
from ..objects.indexing import element_positions, python_int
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

_ZERO, _ONE = Constant(0), Constant(1)


def _vector_array(t: Tracer, value: Value) -> ArrayValue:
    """Returns `value`, which must be an array of integers or floats with at least one axis."""
    element = value.type.element if isinstance(value, ArrayValue) else None
    if not (
        isinstance(value, ArrayValue)
        and value.type.ndim
        and isinstance(element, ScalarType)
        and element.kind in "iuf"
    ):
        help = "pass an array of integers or floats, and the index apart; `a.view(dtype)` makes one"
        t.fail("E0303", f"a `{value}` cannot be accessed as a vector", help, about=[value])
    return value


def _require_adjacent(t: Tracer, array: ArrayValue, name: str) -> None:
    """Emits a check that the last axis has unit stride, unless the array's type says so."""
    last, size = array.type.ndim - 1, array.type.element.size
    if array.type.unit_axis != last:
        adjacent = t.ir.compare("eq", stride(t, array, last), size)
        message = literal(f"the last axis of `{name}` is strided, so its elements are not adjacent")
        t.check(adjacent, ValueError, message)


def _require_aligned(t: Tracer, array: ArrayValue, size: int, name: str) -> None:
    """Emits a check that the array's address is a multiple of `size`, a power of two."""
    excess = t.ir.apply(
        arith.AndIOp, t.ir.value(vectors.AddressOp(array.ir)), t.ir.constant(size - 1)
    )
    message = (
        literal(f"this place in `{name}` is not aligned to {size} bytes") + ": it is {int} past"
    )
    help = "start at an element whose address is a multiple of the size of the access"
    t.check(t.ir.compare("eq", excess, 0), ValueError, message, excess, help=help)


def _first_element(
    t: Tracer, array: ArrayValue, index: Value, count: int, argument: int = 0
) -> ArrayValue:
    """Returns a 0-d view of the first of `count` adjacent elements, after checking the access.

    `argument` is the array's position in the call, whose source text names it in errors.
    """
    size, last = count * array.type.element.size, array.type.ndim - 1
    if size not in VECTOR_BYTES:
        help = f"take {16 // array.type.element.size} at a time, for 16"
        t.fail("E0302", f"a vector has 4, 8 or 16 bytes, and this would have {size}", help)
    nodes = t.node.args[argument : argument + 1] if isinstance(t.node, ast.Call) else []
    name = t.text(nodes[0]) if nodes and not isinstance(nodes[0], ast.Starred) else array.origin
    positions = element_positions(t, array, index, name)
    if positions is None:
        help = "give one integer for each axis, in a tuple if there are several"
        t.fail("E0304", f"a vector starts at one element of `{name}`", help)
    first = view(t, array, list(enumerate(positions)), (), None)
    if count > 1:
        _require_adjacent(t, array, name)
    if t.checked:
        end = t.ir.apply(arith.AddiOp, positions[-1], t.ir.constant(count - 1))
        length = materialise(t, extent(t, array, last))
        t.ir.add(IndexOp(end, length, f"axis {last} of `{name}`", wrap=False, check=True))
        _require_aligned(t, first, size, name)
    return first


def _known_count(t: Tracer, count: Value) -> int:
    return known(t, python_int(t, count, "a count"), "the count")


@builtin(memory.load_vector)
def _load_vector(t: Tracer, a: Value, i: Value, count: Value) -> Value:
    array, number = _vector_array(t, a), _known_count(t, count)
    op = t.ir.add(vectors.LoadVectorOp(_first_element(t, array, i, number).ir, number))
    element = array.type.element
    assert isinstance(element, ScalarType)
    return Tuple(tuple(Scalar(element, result) for result in op.results))


@builtin(memory.store_vector)
def _store_vector(t: Tracer, a: Value, i: Value, values: Value) -> Value:
    array, items = _vector_array(t, a), tuple_items(values)
    require_writable(t, array)
    if items is None:
        t.fail(
            "E0303",
            f"a vector is a tuple of numbers, not a `{values}`",
            "pass a tuple",
            about=[values],
        )
    numbers = [stored_number(t, array, item) for item in items]
    t.ir.add(vectors.StoreVectorOp(_first_element(t, array, i, len(items)).ir, numbers))
    return NONE


@builtin(memory.copy_async)
def _copy_async(
    t: Tracer, target: Value, i: Value, source: Value, j: Value, count: Value = _ONE
) -> Value:
    to, given, number = _vector_array(t, target), _vector_array(t, source), _known_count(t, count)
    if (to.type.space, given.type.space, to.type.element) != (
        Space.SHARED,
        Space.GLOBAL,
        given.type.element,
    ):
        help = "the target is a shared array, and the source an argument of the same dtype"
        t.fail("E0303", f"a `{given}` cannot be copied asynchronously to a `{to}`", help)
    ends = _first_element(t, to, i, number).ir, _first_element(t, given, j, number, argument=2).ir
    t.ir.add(vectors.CopyAsyncOp(*ends, number * to.type.element.size))
    return NONE


@builtin(memory.commit_copies)
def _commit_copies(t: Tracer) -> Value:
    t.ir.add(vectors.CommitCopiesOp())
    return NONE


@builtin(memory.wait_copies)
def _wait_copies(t: Tracer, pending: Value = _ZERO) -> Value:
    if not 0 <= (groups := _known_count(t, pending)) < 64:
        t.fail("E0302", f"`pending` cannot be {groups}", "give a number from 0 to 63")
    if not groups:
        _commit_copies(t)
    t.ir.add(vectors.WaitCopiesOp(groups))
    return NONE


def _view_as(t: Tracer, array: ArrayValue, dtype: Value) -> Value:
    """Implements `array.view(dtype)`. Only a 1-d array can change the size of its elements."""
    element, before, ir = resolve_element_type(t, dtype), array.type.element.size, t.ir
    if element.size == before:
        return reinterpret(t, array, field_type(array.type, element))
    if array.type.ndim != 1 or not element.size:
        help = "view one row at a time"
        t.fail("E0303", f"a `{array}` cannot be viewed as elements of another size", help)
    _require_adjacent(t, array, array.origin)
    size = ir.apply(arith.MuliOp, materialise(t, extent(t, array, 0), INT), ir.constant(before))
    rest = ir.apply(arith.RemUIOp, size, ir.constant(element.size))
    message = f"{{int}} bytes are not a whole number of elements of {element.size}"
    t.check(ir.compare("eq", rest, 0), ValueError, message, size)
    if array.type.alignment < element.alignment:
        _require_aligned(t, array, element.alignment, array.origin)
    type = replace(
        array.type, element=element, shape=(None,), unit_axis=0, alignment=element.alignment
    )
    layout = [ir.apply(arith.DivUIOp, size, ir.constant(element.size)), ir.constant(element.size)]
    return ArrayValue(type, ir.value(ViewOp(array.ir, ir.constant(0), layout, type)), array.origin)


@attribute("array", "view")
def _view_method(t: Tracer, array: ArrayValue) -> Value:
    return Partial((Intrinsic("view", _view_as), array))
