"""Reads any array as a `LazyArray`, and computes a `LazyArray` into registers or memory."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from xdsl.ir import Block, Operation
from xdsl.traits import MemoryWriteEffect

from ...core import limits
from ...core.abi.templates import literal
from ...core.types.value_types import FLOAT64, ArrayType, ElementType, ScalarType, Space
from ...dialects.attributes import array_type
from ...dialects.effects import effects_of
from ...dialects.ops.arrays import AllocOp, StoreOp
from ...dialects.ops.functions import CallOp
from ...dialects.traits import Atomic, Synchronizes, Writes
from ..evaluate.folding import at_compile_time, known_length
from ..evaluate.operators import refuse_operands
from ..evaluate.selection import as_number, as_numpy_operand, select_by_position
from ..evaluate.unions import for_each_option
from ..needs import Need
from ..numeric.arithmetic import apply_ufunc, can_fold
from ..numeric.conversions import convert, run_time, type_of_number
from ..numeric.promotion import promote
from ..objects.elements import extent, load, locate, reinterpret, store
from ..objects.iteration import fixed_items
from ..objects.tables import table
from ..origins import ELEMENTS
from ..registry import special
from ..syntax.comprehensions import reduce_items
from ..tracer import Tracer
from ..values import (
    NONE,
    ArrayValue,
    Constant,
    Group,
    LazyArray,
    Range,
    Scalar,
    SmallArray,
    Tuple,
    Union,
    Value,
    is_array,
    known_int,
    number_type,
    to_python,
    tuple_items,
)

Index: TypeAlias = Sequence[Value]
Shape: TypeAlias = tuple[Constant | Scalar, ...]
_T = TypeVar("_T")

ZERO, ONE = Constant(0), Constant(1)
_UNROLLED_IN_LOOPS = 16
"""The most elements of trailing axes that are unrolled inside a loop over the other axes."""
_EXTENT_HELP = (
    "use it in one expression with a reduction or an assignment to a slice, which needs no "
    "temporary array; or loop over it"
)


def on_host(t: Tracer, function: Callable[[], _T]) -> _T:
    """Runs NumPy on shapes or positions. Its errors become errors of the kernel."""
    try:
        return function()
    except (ArithmeticError, ValueError, IndexError) as error:
        t.throw(type(error), literal(str(error)))
    except TypeError as error:
        t.fail("E0303", str(error), "NumPy would raise the same error here")


def of_numbers(t: Tracer, ufunc: np.ufunc, *numbers: Value) -> Value:
    """Applies a ufunc to numbers, with the result that NumPy gives for elements of arrays."""
    if can_fold(numbers):
        return at_compile_time(t, ufunc, numbers)
    result = apply_ufunc(t, ufunc, numbers, as_operator=False)
    return result or refuse_operands(t, f"np.{ufunc.__name__}", numbers)


# Shapes


def constant_shape(shape: Sequence[int]) -> Shape:
    return tuple(map(Constant, shape))


def shape_of(t: Tracer, array: Value) -> Shape:
    if isinstance(array, ArrayValue):
        return tuple(extent(t, array, axis) for axis in range(array.type.ndim))
    return constant_shape(array.shape) if isinstance(array, SmallArray) else as_lazy(t, array).shape


def static_size(shape: Sequence[Value]) -> float:
    """Returns the number of elements if it is a constant, and otherwise infinity."""
    extents = [known_int(n) for n in shape]
    return math.inf if None in extents else math.prod(n or 0 for n in extents)


def is_small(shape: Sequence[Value]) -> bool:
    return static_size(shape) <= limits.SMALL_ARRAY


def known_shape(t: Tracer, shape: Sequence[Value]) -> tuple[int, ...]:
    """Returns a shape that must be known at compile time, which may specialise the kernel."""
    return tuple(known_length(t, n, "the shape of this array", _EXTENT_HELP) for n in shape)


def indices(shape: Sequence[int]) -> list[Index]:
    return [constant_shape(index) for index in np.ndindex(*shape)]


def fold(t: Tracer, shape: Shape, state: Value, step: Callable[[Value, Index], Value]) -> Value:
    """Passes `state` through `step` for each index of `shape` in C order, unrolled or in loops."""
    most = limits.SMALL_ARRAY if is_small(shape) else _UNROLLED_IN_LOOPS

    def from_axis(state: Value, *index: Value) -> Value:
        if len(index) == len(shape):
            t.step()
            return step(state, index)
        rest = shape[len(index) :]
        if static_size(rest) <= most:
            for i in range(known_int(rest[0]) or 0):
                state = from_axis(state, *index, Constant(i))
            return state
        steps = Range((ZERO, rest[0], ONE))
        return reduce_items(t, steps, state, lambda so_far, i: from_axis(so_far, *index, i), 0)

    return state if static_size(shape) == 0 else from_axis(state)


def for_indices(t: Tracer, shape: Shape, action: Callable[[Index], object]) -> None:
    fold(t, shape, NONE, lambda state, index: (action(index), state)[1])


# Reading


def as_lazy(t: Tracer, value: Value, *, for_loops: bool = False) -> LazyArray:
    """Returns an array, a number or a nest of sequences as a lazy array.

    With `for_loops`, its elements will be read at run-time indices.
    """
    if isinstance(value, LazyArray):
        _require_fresh(t, value)
        return replace(value, made=None)
    if isinstance(value, Union) and is_array(value):
        return _either(t, value)
    if not isinstance(value, ArrayValue | SmallArray):
        if type := number_type(number := as_numpy_operand(t, value)):
            return LazyArray((), type.strong, lambda _: convert(t, number, type.strong))
        value = from_nested(t, value)
    if isinstance(value, SmallArray) and for_loops and len(value.items) > _UNROLLED_IN_LOOPS:
        value = read_only_copy(t, value)
    if isinstance(found := value, SmallArray):
        return LazyArray(
            constant_shape(found.shape), found.element, lambda i: element_at(t, found, i)
        )
    assert isinstance(value, ArrayValue)
    array = value
    element: Any = array.type.element

    def at(index: Index) -> Value:
        return load(t, *locate(t, array, index))

    return LazyArray(shape_of(t, array), element, at, (array,))


def _either(t: Tracer, union: Union) -> LazyArray:
    """Reads an array that is one of several kinds, with a branch for each element."""
    shape = for_each_option(t, [union], lambda each: Tuple(shape_of(t, each)))
    options = [as_lazy(t, each) for each in union.options if not isinstance(each, ArrayValue)]
    arrays = tuple(each for each in union.options if isinstance(each, ArrayValue))
    types = {*(each.element for each in options), *(each.type.element for each in arrays)}
    if len(types) > 1:
        t.fail("E0204", f"this array may be `{union}`", "give it one dtype on every path")

    def at(index: Index) -> Value:
        return for_each_option(t, [union], lambda each: as_lazy(t, each).at(index))

    return LazyArray(cast(Any, shape).items, cast(Any, types.pop()), at, (), arrays)


def numeric(t: Tracer, value: Value, *, for_loops: bool = False) -> LazyArray:
    """Like `as_lazy`, but it refuses an array of records."""
    if isinstance(value, ArrayValue) and not isinstance(value.type.element, ScalarType):
        help = 'take one field of the records, as in `a["mass"]`'
        t.fail("E0303", f"a kernel computes with arrays of numbers, and this is a `{value}`", help)
    return as_lazy(t, value, for_loops=for_loops)


def element_at(t: Tracer, array: SmallArray, index: Index, start: int = 0, axis: int = 0) -> Value:
    """Returns an element of a small array. A run-time position selects among the candidates."""
    if axis == len(index):
        return array.items[start]
    step, position = math.prod(array.shape[axis + 1 :]), index[axis]
    if not isinstance(position, Scalar):
        return element_at(t, array, index, start + step * (known_int(position) or 0), axis + 1)
    starts = range(start, start + step * array.shape[axis], step or 1)
    options = [element_at(t, array, index, each, axis + 1) for each in starts if array.items]
    if not options:  # no index is in range, so this is never reached
        return convert(t, ZERO, array.element)
    return select_by_position(t, position.ir, options, "an element")


def _parts(t: Tracer, value: Value) -> tuple[tuple[int, ...], list[Value], list[ScalarType]]:
    """Returns the shape of a nest of sequences and arrays, its numbers, and their types."""
    value = t.settle(value)
    if is_array(value):
        array = small(t, value)
        return array.shape, list(array.items), [array.element]
    if tuple_items(value) is None and not isinstance(value, Range):
        if isinstance(value, Union):
            value = for_each_option(t, [value], lambda x: convert(t, x, type_of_number(t, x)))
        number = as_number(t, value)
        return (), [number], [type_of_number(t, number, "an element of an array").strong]
    rows = [_parts(t, item) for item in fixed_items(t, value)]
    if len({shape for shape, *_ in rows}) > 1:
        t.throw(ValueError, "the rows of this array have different shapes")
    shape = len(rows), *(rows[0][0] if rows else ())
    return (
        shape,
        [x for _, items, _ in rows for x in items],
        [x for *_, types in rows for x in types],
    )


def from_nested(t: Tracer, value: Value, element: ScalarType | None = None) -> SmallArray:
    """Implements `np.array` of a nest of sequences and arrays."""
    shape, items, types = _parts(t, value)
    element = element or functools.reduce(promote, dict.fromkeys(types or [FLOAT64]))
    return SmallArray(tuple(convert(t, item, element) for item in items), shape, element)


def _may_write(t: Tracer, op: Operation, counts_local: bool) -> bool:
    if isinstance(op, StoreOp) and array_type(op.array).space is Space.LOCAL:
        return counts_local
    if not isinstance(op, CallOp):
        is_leaf = not op.regions
        return is_leaf and not effects_of(op).isdisjoint(
            (Writes, Atomic, Synchronizes, MemoryWriteEffect)
        )
    callee = next(x for x in t.program.specialisations.values() if x.name == op.callee_name)
    if callee.may_write is None:
        callee.may_write = True  # for a recursive call
        callee.may_write = not callee.op or any(
            _may_write(t, x, True) for x in callee.op.body.walk()
        )
    return callee.may_write


def _require_fresh(t: Tracer, array: LazyArray) -> None:
    """Asks for an array expression to be computed at once, if memory has been written since."""
    if array.made:
        node, block, last = array.made
        ops: list[Operation] = [] if block is t.ir.block else list(t.ir.block.ops)
        op = last.next_op if last else block.first_op
        while op:
            ops.append(op)
            op = op.next_op
        sources = (*array.aligned, *array.scattered)
        reads_local = any(each.type.space is Space.LOCAL for each in sources)
        if any(_may_write(t, inner, reads_local) for op in ops for inner in op.walk()):
            t.program.needs.ask(Need.EAGER, node)
            message = "memory is written in the middle of this array expression"
            t.program.errors.append(t.diagnostic("E0303", message, "split the statement in two"))


# Computing


def result_of(t: Tracer, array: LazyArray) -> Value:
    """Returns an operation's result: a number, a small array, or else the array, still lazy."""
    if not array.shape:
        return array.at(())
    if is_small(array.shape) or (Need.EAGER, t.node) in t.program.needs:
        return computed(t, array)
    return replace(array, made=(t.node, t.ir.block, t.ir.block.last_op))


@special("settle", LazyArray)
def computed(t: Tracer, array: LazyArray, *, in_loops: bool = False) -> Value:
    """Returns a new array with these elements. It is in local memory if it is large."""
    _require_fresh(t, array)
    shape = known_shape(t, array.shape)
    element: object = getattr(array, "element", None)
    if math.prod(shape) <= limits.SMALL_ARRAY and not in_loops and isinstance(element, ScalarType):
        return _unrolled(t, array, shape)
    target = allocate(t, shape, array.element)

    def copy(index: Index) -> None:
        store(t, *locate(t, target, index), array.at(index))

    # Run-time extents keep the loops from being unrolled here.
    for_indices(
        t, tuple(run_time(t, Constant(n)) if in_loops else Constant(n) for n in shape), copy
    )
    return target


def _unrolled(t: Tracer, array: LazyArray, shape: tuple[int, ...]) -> SmallArray:
    items: list[Value] = []
    for index in indices(shape):
        t.step()
        items.append(array.at(index))
    return SmallArray(tuple(items), shape, array.element)


def require_unrollable(t: Tracer, size: int) -> None:
    if size > limits.VALUE_SIZE:
        message = f"this takes an array of at most {limits.VALUE_SIZE:,} elements, not of {size:,}"
        t.fail("E0105", message, "write it as a loop")


def small(t: Tracer, value: Value) -> SmallArray:
    """Returns the present elements of anything like an array. Its shape may have no axes."""
    if isinstance(value, SmallArray):
        return value
    if isinstance(value, Union):
        found = for_each_option(t, [value], lambda each: replace(small(t, each), origin=None))
        assert isinstance(found, SmallArray)
        return found
    array = numeric(t, value)
    shape = known_shape(t, array.shape)
    require_unrollable(t, math.prod(shape))
    return _unrolled(t, array, shape)


def present_values(t: Tracer, value: Value) -> Value:
    """Returns `value` with what is in memory loaded: its arrays of numbers, and its cells."""
    if is_array(value) and isinstance(
        getattr(getattr(value, "type", None), "element", FLOAT64), ScalarType
    ):
        array = small(t, value)
        return array if array.shape else array.items[0]
    value = t.settle(value)
    return (
        value.map(functools.partial(present_values, t))
        if isinstance(value, Group) and not is_array(value)
        else value
    )


def nested(array: SmallArray, cls: type[Tuple]) -> Value:
    """Returns the elements as a nest of tuples or lists."""

    def part(items: Sequence[Value], shape: tuple[int, ...]) -> Value:
        step = math.prod(shape[1:])
        rows = (items[i * step : (i + 1) * step] for i in range(shape[0] if shape else 0))
        return cls(tuple(part(row, shape[1:]) for row in rows)) if shape else items[0]

    return part(array.items, array.shape)


def allocate(t: Tracer, shape: tuple[int, ...], element: ElementType) -> ArrayValue:
    type = ArrayType.dense(element, shape, Space.LOCAL)
    return ArrayValue(type, t.ir.value(AllocOp(type)), "a local array")


def in_memory(t: Tracer, array: SmallArray) -> ArrayValue:
    """Returns a copy of a small array in local memory."""
    target = allocate(t, array.shape, array.element)
    for index, item in zip(indices(array.shape), array.items, strict=True):
        store(t, *locate(t, target, index), item)
    return target


def view_without_axes(t: Tracer, array: SmallArray) -> None:
    """Asks for an array to be in memory, since only there can a view have no axes."""
    if array.origin and not t.definition.internal:
        array.origin.want_in_memory(ELEMENTS)


@special("moved", SmallArray)
def _moved(t: Tracer, array: SmallArray, place: Any) -> Value:
    return in_memory(t, array) if (Need.IN_MEMORY, place, ELEMENTS) in t.program.needs else array


def host_array(array: SmallArray) -> np.ndarray[Any, Any] | None:
    """Returns the NumPy array with these elements, or None unless they are all constants."""
    if not all(isinstance(item, Constant) for item in array.items):
        return None
    return np.array([*map(to_python, array.items)], array.element.dtype).reshape(array.shape)


def read_only_copy(t: Tracer, array: SmallArray) -> ArrayValue:
    """Copies a small array to where it can be indexed at run time: a table or a local array."""
    if (constants := host_array(array)) is not None:
        return table(t.ir, constants, "a table")
    copy = in_memory(t, array)
    return reinterpret(t, copy, replace(copy.type, readonly=True))


def element_type_of(t: Tracer, compute: Callable[[], Value]) -> ScalarType:
    """Returns the NumPy type of what `compute` gives, and discards the code that it emits."""
    with t.inside(Block()):
        return type_of_number(t, compute(), "an element of an array").strong
    return type_of_number(t, compute()).strong  # it always raises, so this ends the path
