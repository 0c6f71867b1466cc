"""The derivatives of accesses to memory.

The adjoints of an array's elements lie in its *shadow*, an array with the same layout. A load adds
to the shadow, and a store takes what is there and leaves zero. Both are atomic, unless no other
thread can touch the element: threads that read one element become threads that write it.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import UnitAttr, i1
from xdsl.ir import Operation, SSAValue

from ....core.targets.geometry import Coordinate
from ....core.targets.memory_model import Ordering, Scope, Update
from ....core.types.value_types import UINT8, UINT32, ArrayType, ScalarType, Space
from ....dialects.attributes import array_type, ir_type, scalar_element
from ....dialects.builder import Builder, name_value
from ....dialects.ops.arrays import (
    AccessOp,
    AllocOp,
    FieldOp,
    LoadOp,
    StoreOp,
    ViewOp,
    field_type,
)
from ....dialects.ops.atomics import AtomicLoadOp, AtomicRmwOp
from ....dialects.ops.threads import BarrierOp
from ...atomics.aggregate import CONTENDED
from ..exchanges import flat_position
from ..flows import Activity
from ..memory import Root
from ..variables import Variables, zero_of
from .numbers import adjoint_type, converted, from_parts, parts_of
from .ownership import lane_dependent
from .stand_ins import shadow_type

EXTREMES = (Update.MIN, Update.MAX, Update.FMIN, Update.FMAX)

ValueOf = Callable[[SSAValue], SSAValue]


def is_extreme(op: Operation) -> bool:
    return isinstance(op, AtomicRmwOp) and op.kind in EXTREMES


def allocate_shadows(ir: Builder, activity: Activity, wide: set[Root]) -> dict[Root, SSAValue]:
    """Inserts a shadow of zeros for each active local or shared array."""
    found: dict[Root, SSAValue] = {}
    for op in activity.memory.ops:
        if isinstance(op, AllocOp) and activity.holds(op.result):
            location, ir.location = ir.location, op.location
            found[op.result] = shadow = ir.value(
                AllocOp(shadow_type(array_type(op.result), is_wide=op.result in wide))
            )
            name_value(shadow, f"d_{op.result.name_hint or 'array'}")
            clear(ir, shadow)
            ir.location = location
    if any(array_type(shadow).space is Space.SHARED for shadow in found.values()):
        ir.add(BarrierOp())
    return found


def clear(ir: Builder, array: SSAValue) -> None:
    """Fills a new array with zeros. All threads of the block fill a shared one together."""
    type = array_type(array)
    element = type.element
    if not isinstance(element, ScalarType):
        element = UINT8 if type.nbytes % 4 or type.alignment % 4 else UINT32
    count = type.nbytes // element.size
    flat = ArrayType(element, (count,), 0, element.alignment, False, type.space)
    layout = [ir.constant(count), ir.constant(element.size)]
    words = ir.value(ViewOp(array, ir.constant(0), layout, flat))
    start, step = ir.constant(0), ir.constant(1)
    if type.space is Space.SHARED:
        start, step = flat_position(ir, Coordinate.THREAD_IDX, Coordinate.BLOCK_DIM)
    zero = zero_of(ir, ir_type(element))

    def store(at: SSAValue) -> None:
        ir.add(StoreOp(words, [at], zero))

    Variables(ir).loop([], [start, layout[0], step], store)


class _Place(NamedTuple):
    """The shadow of one real number in memory."""

    array: SSAValue
    indices: list[SSAValue]
    is_own: bool
    is_contended: bool

    def update(self, ir: Builder, kind: Update, value: SSAValue) -> SSAValue:
        """Adds or exchanges a value, and returns the old one."""
        array, indices, is_own, is_contended = self
        element = ir_type(scalar_element(array))
        if not is_own:
            value = converted(ir, value, element)
            scope = Scope.BLOCK if array_type(array).space is Space.SHARED else Scope.DEVICE
            op = ir.add(AtomicRmwOp(kind, array, indices, value, Ordering.RELAXED, scope))
            op.attributes.update(
                {CONTENDED: UnitAttr()} if is_contended and kind is Update.ADD else {}
            )
            return op.result
        old = ir.value(LoadOp(array, indices))
        if kind is Update.ADD:
            wide = (converted(ir, x, adjoint_type(element)) for x in (old, value))
            value = ir.apply(arith.AddfOp, *wide)
        elif array_type(array).space is not Space.LOCAL:
            # A GPU is several times slower if a store overtakes the load of its element. So the
            # zero is made to depend on the old value, which it replaces unless that is zero too.
            is_zero = ir.compare("oeq", converted(ir, old, adjoint_type(element)), 0)
            value = ir.select(is_zero, old, value)
        ir.add(StoreOp(array, indices, converted(ir, value, element)))
        return old


class Shadows:
    """Emits the reverse of accesses. No two threads share an element of the roots in `owned`."""

    def __init__(
        self, ir: Builder, activity: Activity, arrays: Mapping[Root, SSAValue], owned: set[Root]
    ) -> None:
        self._ir, self._memory, self._arrays, self._owned = ir, activity.memory, arrays, owned
        self._by_lane = lane_dependent(activity.memory.ops)

    def shadow_of(
        self, array: SSAValue, value_of: ValueOf
    ) -> tuple[SSAValue, SSAValue | None] | None:
        """Returns the shadow of a view, and the condition if only some of its roots have one."""
        ir, op = self._ir, array.owner
        if op in self._memory.position and isinstance(op, ViewOp | FieldOp):
            if (found := self.shadow_of(op.array, value_of)) is None:
                return None
            is_wide = array_type(found[0]).element != array_type(op.array).element
            type = shadow_type(array_type(array), is_wide=is_wide)
            if isinstance(op, FieldOp):
                return ir.value(FieldOp(found[0], op.offset.value.data, type)), found[1]
            offset, *layout = map(value_of, op.operands[1:])
            if is_wide:
                offset, *strides = (
                    ir.apply(arith.AddiOp, x, x) for x in (offset, *layout[type.ndim :])
                )
                layout[type.ndim :] = strides
            return ir.value(ViewOp(found[0], offset, layout, type)), found[1]
        if op in self._memory.position and isinstance(op, arith.SelectOp):
            a, b = (self.shadow_of(x, value_of) for x in (op.lhs, op.rhs))
            if (either := a or b) is None:
                return None
            condition = value_of(op.cond)
            chosen = ir.select(condition, (a or either)[0], (b or either)[0])
            if a and b and not (a[1] or b[1]):
                return chosen, None
            exist = ((x and x[1]) or ir.constant(x is not None, i1) for x in (a, b))
            return chosen, ir.select(condition, *exist)
        root = self._arrays.get(self._memory.root(array))
        return root and (root, None)

    def _each_part(
        self,
        op: AccessOp,
        value_of: ValueOf,
        visit: Callable[[int, _Place], SSAValue | None],
        condition: SSAValue | None = None,
    ) -> list[SSAValue]:
        """Visits the shadow of an element, or of its two parts. Zero stands for a skipped visit."""
        ir, variables = self._ir, Variables(self._ir)
        if (found := self.shadow_of(op.array, value_of)) is None:
            return []
        type = array_type(found[0])
        is_own = type.space is Space.LOCAL or self._owned.issuperset(self._memory.roots([op.array]))
        indices = [value_of(x) for x in op.indices]
        is_contended = self._by_lane.isdisjoint([op.array, *op.indices])

        def build() -> None:
            for at, part in enumerate(self._parts(found[0])):
                if (value := visit(at, _Place(part, indices, is_own, is_contended))) is not None:
                    variables[at] = value

        if condition and found[1]:
            condition = ir.apply(arith.AndIOp, condition, found[1])
        if condition := condition or found[1]:
            variables.branch(condition, build)
        else:
            build()
        return [variables[at] for at in range(len(variables.values))]

    def _parts(self, array: SSAValue) -> Iterator[SSAValue]:
        if (element := scalar_element(array)).kind != "c":
            yield array
            return
        for offset in (0, element.part.size):
            type = field_type(array_type(array), element.part, offset)
            yield self._ir.value(FieldOp(array, offset, type))

    def reverse_load(self, op: AccessOp, adjoint: SSAValue, value_of: ValueOf) -> None:
        ir = self._ir
        parts = parts_of(ir, adjoint)

        def add(at: int, place: _Place) -> None:
            place.update(ir, Update.ADD, parts[at])

        self._each_part(op, value_of, add)

    def reverse_write(self, op: AccessOp, value_of: ValueOf) -> SSAValue | None:
        """Returns the adjoint of the value that a store or an atomic update has written."""
        ir, value = self._ir, op.operands[-1]
        wins = None
        kind = op.kind if isinstance(op, AtomicRmwOp) else Update.EXCHANGE
        if kind in EXTREMES:  # of the threads that offered the final value, the first takes all
            where = value_of(op.array), [value_of(x) for x in op.indices]
            final = ir.value(AtomicLoadOp(*where, Ordering.RELAXED, Scope.DEVICE))
            wide = (converted(ir, x, adjoint_type(x.type)) for x in (final, value_of(value)))
            wins = ir.compare("oeq", *wide)

        def visit(at: int, place: _Place) -> SSAValue:
            if kind in (Update.ADD, Update.SUB):
                found = ir.value(LoadOp(place.array, place.indices))
            else:
                found = place.update(
                    ir, Update.EXCHANGE, ir.constant(0, ir_type(scalar_element(place.array)))
                )
            found = converted(ir, found, adjoint_type(found.type))
            return ir.apply(arith.NegfOp, found) if kind is Update.SUB else found

        parts = self._each_part(op, value_of, visit, wins)
        return from_parts(ir, parts) if parts else None
