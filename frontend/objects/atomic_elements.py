"""The array element that an atomic operation works on.

Atomic ops take only numbers, so a record is reinterpreted as a number of the same size: its
*carrier*. An element that is a number is its own carrier.
"""

import ast
import math

from xdsl.ir import SSAValue

from ...core.messages.diagnostics import count
from ...core.types.value_types import (
    COMPLEX128,
    ArrayType,
    ElementType,
    RecordType,
    ScalarType,
    Space,
    sized,
)
from ...dialects.ops.arrays import AllocOp, LoadOp, StoreOp, field_type
from ..tracer import Tracer
from ..values import (
    ArrayValue,
    Constant,
    Record,
    Scalar,
    SmallArray,
    TileValue,
    Tuple,
    Value,
    leaves,
)
from .elements import load, record_fields, reinterpret, require_writable, store, stored_number
from .indexing import element_positions

_CARRIERS = {**{size: sized("u", size) for size in (1, 2, 4, 8)}, 16: COMPLEX128}
_FIELD_HELP = 'use the view of one field, as in `fp.atomic.add(a["count"], i, 1)`'


class AtomicElement:
    """The element `array[index]`, checked for use in an atomic operation.

    `place` holds the first operands of an atomic op: the array, viewed as `carrier`, and the
    element's positions.
    """

    def __init__(self, t: Tracer, array: Value, index: Value, *, writes: bool) -> None:
        if isinstance(array, SmallArray):
            message = (
                "an atomic operation needs an array that threads share, not one that a thread made"
            )
            t.fail("E0302", message, "pass the array in, or make it with `fp.shared`")
        if not isinstance(array, ArrayValue):
            help = "pass the array and the index apart, as in `fp.atomic.add(counts, i, 1)`"
            t.fail(
                "E0302", f"an atomic operation needs an array, not `{array}`", help, about=[array]
            )
        if writes:
            require_writable(t, array)
        first = t.node.args[0] if isinstance(t.node, ast.Call) and t.node.args else None
        is_named = isinstance(first, ast.Name | ast.Attribute | ast.Subscript)
        self._t, self._array, self._name = t, array, t.text(first) if is_named else array.origin
        positions = element_positions(t, array, index, self._name)
        if positions is None:
            t.fail(
                "E0304",
                f"an atomic operation needs one element of `{self._name}`, which has "
                f"{count(array.type.ndim, 'axis', 'axes')}",
                "a tile cannot scatter: use `fp.tile.atomic_add`, or one index in each thread"
                if any(isinstance(leaf, TileValue) for leaf in leaves(index))
                else "give one integer for each axis, in a tuple if there are several",
            )
        element = array.type.element
        if isinstance(element, RecordType) and element.size not in _CARRIERS:
            message = f"an atomic element has 1, 2, 4, 8 or 16 bytes, and these have {element.size}"
            t.fail("E0402", message, _FIELD_HELP)
        self.carrier = element if isinstance(element, ScalarType) else _CARRIERS[element.size]
        self.place = self._as_carrier(array).ir, positions

    def _as_carrier(self, array: ArrayValue) -> ArrayValue:
        if array.type.element is self.carrier:
            return array
        return reinterpret(self._t, array, field_type(array.type, self.carrier))

    def _scratch(self) -> tuple[ArrayValue, ArrayValue]:
        """Allocates a local record, and returns it and a view of its bytes as the carrier.

        LLVM keeps the allocation in registers.
        """
        type = ArrayType.dense(self._array.type.element, (), Space.LOCAL)
        record = ArrayValue(type, self._t.ir.value(AllocOp(type)), self._name)
        return record, self._as_carrier(record)

    def encode(self, value: Value) -> SSAValue:
        """Converts `value` to the element's type, and returns it as a carrier."""
        t = self._t
        if self._array.type.element is self.carrier:
            return stored_number(t, self._array, value)
        record, number = self._scratch()
        store(t, number, (), Constant(0))  # zeroes the padding
        store(t, record, (), value)
        return t.ir.value(LoadOp(number.ir, ()))

    def decode(self, bits: SSAValue) -> Value:
        """Returns the element whose carrier is `bits`."""
        t = self._t
        if self._array.type.element is self.carrier:
            return Scalar(self.carrier, bits)
        record, number = self._scratch()
        t.ir.add(StoreOp(number.ir, (), bits))
        return self._copied(load(t, record, ()))

    def _copied(self, value: Value) -> Value:
        """Copies records into tuples, since a `Record` would refer to the scratch memory."""
        if isinstance(value, Record):
            return Tuple(tuple(record_fields(self._t, value))).map(self._copied)
        if isinstance(value, ArrayValue):
            self._t.fail("E0402", f"the records of `{self._name}` hold an array", _FIELD_HELP)
        return value

    def require_number(self, operation: str) -> None:
        if self._array.type.element is not self.carrier:
            message = f"there is no atomic `{operation}` of the records in `{self._name}`"
            self._t.fail("E0402", message, _FIELD_HELP)

    def require_no_padding(self) -> None:
        element = self._array.type.element
        if _filled_bytes(element) != element.size:
            message = f"the records of `{self._name}` have padding, whose bits cannot be compared"
            self._t.fail("E0402", message, "fill the gap with a field, or use `fp.atomic.update`")


def _filled_bytes(element: ElementType) -> int:
    """Returns the size of `element` without its padding."""
    if isinstance(element, ScalarType):
        return element.size
    return sum(_filled_bytes(field.type) * math.prod(field.shape) for field in element.fields)
