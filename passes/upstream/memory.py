"""Converts `memref`, and the accesses of `affine`. Every index and every view is checked."""

import functools
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any, cast

from xdsl.dialects import arith
from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseIntOrFPElementsAttr, MemRefType, NoneAttr, i1
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...core.targets.memory_model import Ordering, Scope, Update
from ...core.types.value_types import ArrayType, Space, sized
from ...dialects.attributes import array_type, scalar_element
from ...dialects.builder import Builder, constant_value
from ...dialects.ops import arrays
from ...dialects.ops.atomics import AtomicRmwOp, AtomicUpdateOp
from ...dialects.ops.control import YieldOp
from ...dialects.ops.vectors import AddressOp
from ...dialects.upstream.parser import name_of
from ...dialects.upstream.syntax import ATOMIC_KINDS
from .converter import Converter, part, rule
from .numbers import REDUCTIONS, combined, mapped

_SHARED = ("3 : i64", "3 : i32", "#gpu.address_space<workgroup>", "#gpu<address_space workgroup>")
_UPDATES = {
    **dict.fromkeys(("addf", "addi"), Update.ADD),
    **dict.fromkeys(("maxs", "maxu", "maximumf"), Update.MAX),
    **dict.fromkeys(("mins", "minu", "minimumf"), Update.MIN),
    "maxnumf": Update.FMAX,
    "minnumf": Update.FMIN,
    "assign": Update.EXCHANGE,
    "andi": Update.AND,
    "ori": Update.OR,
    "xori": Update.XOR,
}
_AS_IN_LLVM = Ordering.ACQ_REL, Scope.DEVICE
"""MLIR's own lowering gives its atomics this ordering."""


def _strides_in(c: Converter, type: MemRefType) -> Sequence[int | None]:
    """Returns the strides that a type promises, counted in elements."""
    try:
        return type.get_strides() or ()
    except NotImplementedError:
        c.refuse(f"the layout of `{type}` is not strided", "run `mlir-opt --normalize-memrefs`")


def array_of(c: Converter, type: Attribute, space: Space, *, readonly: bool = False) -> ArrayType:
    if not isinstance(type, MemRefType):
        c.scalar_type(type)  # this refuses an unranked memref
    given = cast(Any, type)
    element, strides = c.scalar_type(given.element_type), [*_strides_in(c, given)]
    shape = tuple(None if n == DYNAMIC_INDEX else n for n in given.get_shape())
    unit = max((axis for axis, stride in enumerate(strides) if stride == 1), default=None)
    return ArrayType(element, shape, unit, element.alignment, readonly, space)


def is_shared(type: Any) -> bool:
    return str(type.memory_space) in _SHARED


def allocate(c: Converter, type: Any, space: Space) -> SSAValue:
    """Inserts a new array. Shared memory is one array for the whole kernel, wherever it is made."""
    if DYNAMIC_INDEX in type.get_shape() or not isinstance(type.layout, NoneAttr):
        help = "give it a fixed shape and no layout, or pass it as an argument"
        c.refuse(f"a kernel cannot allocate a `{type}`", help)
    c.declared[array := c.ir.value(arrays.AllocOp(array_of(c, type, space)))] = type
    return array


@rule("memref", "alloc alloca")
def _allocate(c: Converter, op: Operation) -> SSAValue:
    return allocate(c, type := op.results[0].type, Space.SHARED if is_shared(type) else Space.LOCAL)


@rule("memref", "dealloc")
def _nothing(c: Converter, op: Operation) -> None:
    """A kernel's arrays end with it."""


@rule("memref", "assume_alignment")
def _itself(c: Converter, op: Operation) -> Sequence[SSAValue]:
    return c.all(op.operands[: len(op.results)])


@rule("memref", "get_global")
def _global(c: Converter, op: Operation) -> SSAValue:
    name = part(op, "name").root_reference.data
    if name not in c.globals:
        type, data = (part(c.symbols[name], x) for x in ("type", "initial_value"))
        location, inner = c.ir.location, c.ir
        c.ir = Builder.before(c.body.first_op) if c.body.first_op else Builder(c.body, location)
        c.ir.location = location
        if is_shared(type):
            c.globals[name] = allocate(c, type, Space.SHARED)
        elif part(c.symbols[name], "constant") and isinstance(data, DenseIntOrFPElementsAttr):
            table = arrays.TableOp(array_of(c, type, Space.GLOBAL, readonly=True), data.data.data)
            c.globals[name], c.declared[table.result] = c.ir.value(table), type
        else:
            c.refuse(
                f"the global `{name}` is neither constant nor shared", "pass it as an argument"
            )
        c.ir = inner
    return c.globals[name]


@rule("gpu", "dynamic_shared_memory")
def _dynamic(c: Converter, op: Operation) -> SSAValue:
    c.uses_threads = True
    c.declared[array := c.ir.value(arrays.DynamicSharedOp(sized("i", 1)))] = op.results[0].type
    return array


# Accesses


def _extent(ir: Builder, array: SSAValue, axis: int) -> SSAValue:
    known = array_type(array).shape[axis]
    return ir.value(arrays.ExtentOp(array, axis)) if known is None else ir.constant(known)


def _checked(c: Converter, array: SSAValue, indices: Sequence[SSAValue]) -> list[SSAValue]:
    name = array.name_hint or "the array"
    return [
        c.ir.value(
            arrays.IndexOp(
                at, _extent(c.ir, array, axis), f"axis {axis} of `{name}`", wrap=False, check=True
            )
        )
        for axis, at in enumerate(indices)
    ]


def _place(c: Converter, op: Operation, first: int) -> tuple[SSAValue, list[SSAValue]]:
    """Returns the array and the checked indices, which are the operands from `first` on."""
    array, *indices = c.all(op.operands[first:])
    if name_of(op).startswith("affine"):
        indices = mapped(c, part(op, "map"), indices)
    return array, _checked(c, array, indices)


@rule("memref", "load")
@rule("affine", "load")
def _load(c: Converter, op: Operation) -> SSAValue:
    return c.ir.value(arrays.LoadOp(*_place(c, op, 0)))


@rule("memref", "store")
@rule("affine", "store")
def _store(c: Converter, op: Operation) -> None:
    c.ir.add(arrays.StoreOp(*_place(c, op, 1), c[op.operands[0]]))


@rule("memref", "atomic_rmw")
def _atomic(c: Converter, op: Operation) -> SSAValue:
    kind, value = ATOMIC_KINDS[int(part(op, "kind").value.data)], c[op.operands[0]]
    array, indices = _place(c, op, 1)
    if kind in ("maxu", "minu"):
        unsigned = arrays.field_type(array_type(array), sized("u", scalar_element(array).size))
        array = c.ir.value(arrays.FieldOp(array, 0, unsigned))
    if kind in _UPDATES:
        return c.ir.value(AtomicRmwOp(_UPDATES[kind], array, indices, value, *_AS_IN_LLVM))
    with c.ir.inside(Block(arg_types=[value.type])) as body:
        c.ir.add(YieldOp([combined(c.ir, REDUCTIONS[kind], body.args[0], value)]))
    return c.ir.value(AtomicUpdateOp(array, indices, body, *_AS_IN_LLVM))


@rule("memref", "generic_atomic_rmw")
def _update(c: Converter, op: Operation) -> SSAValue:
    array, indices = _place(c, op, 0)
    with c.ir.inside(Block(arg_types=[c.type(op.results[0].type)])) as body:
        c.ir.add(YieldOp(c.inline(op.regions[0], body.args)))
    return c.ir.value(AtomicUpdateOp(array, indices, body, *_AS_IN_LLVM))


@rule("memref", "copy")
def _copy(c: Converter, op: Operation) -> None:
    ir, (source, target) = c.ir, c.all(op.operands)
    extents, others = (_layout(ir, x)[0] for x in (source, target))
    pairs = zip(extents, others, strict=True)
    c.check(
        _all(ir, (ir.compare("eq", *x) for x in pairs)), ValueError, "the shapes of a copy differ"
    )
    with ExitStack() as loops:
        indices = [loops.enter_context(ir.loop(0, extent)).index for extent in extents]
        ir.add(arrays.StoreOp(target, indices, ir.value(arrays.LoadOp(source, indices))))


@rule("memref", "dim")
def _dimension(c: Converter, op: Operation) -> SSAValue:
    ir, (array, axis) = c.ir, c.all(op.operands)
    result, *others = extents = _layout(ir, array)[0]
    if (known := constant_value(axis)) in range(len(extents)):
        return extents[known or 0]
    c.check(ir.compare("ult", axis, len(extents)), IndexError, "the array has no such axis")
    for at, other in enumerate(others, 1):
        result = ir.select(ir.compare("eq", axis, at), other, result)
    return result


@rule("memref", "rank")
def _rank(c: Converter, op: Operation) -> SSAValue:
    return c.ir.constant(array_type(c[op.operands[0]]).ndim)


# Views. Below, an offset or a stride counts bytes.


def _layout(ir: Builder, array: SSAValue) -> tuple[list[SSAValue], list[SSAValue]]:
    type, axes = array_type(array), range(array_type(array).ndim)
    size = ir.constant(type.element.size)
    strides = [size if x == type.unit_axis else ir.value(arrays.StrideOp(array, x)) for x in axes]
    return [_extent(ir, array, axis) for axis in axes], strides


def _fold(
    ir: Builder, cls: type[Operation], first: SSAValue, values: Iterable[SSAValue]
) -> SSAValue:
    return functools.reduce(functools.partial(ir.apply, cls), values, first)


def _all(ir: Builder, conditions: Iterable[SSAValue]) -> SSAValue:
    return _fold(ir, arith.AndIOp, ir.constant(1, i1), conditions)


def _times(ir: Builder, a: SSAValue, b: SSAValue | int) -> SSAValue:
    return ir.apply(arith.MuliOp, a, ir.constant(b) if isinstance(b, int) else b)


def _has_stride(ir: Builder, extent: SSAValue, own: SSAValue, wanted: SSAValue) -> SSAValue:
    """Along an axis of one element or none, any stride will do."""
    return ir.apply(arith.OrIOp, ir.compare("sle", extent, 1), ir.compare("eq", own, wanted))


def _dense_strides(ir: Builder, extents: Sequence[SSAValue], last: SSAValue) -> list[SSAValue]:
    strides = [last]
    for extent in extents[:0:-1]:
        strides.insert(0, _times(ir, strides[0], extent))
    return strides[: len(extents)]


def _view(
    c: Converter,
    op: Operation,
    array: SSAValue,
    offset: SSAValue | None,
    extents: Sequence[SSAValue],
    strides: Sequence[SSAValue],
) -> SSAValue:
    """Inserts a view that has the type of the op's result, and checks what that type promises."""
    ir, whole, strides = c.ir, array_type(array), list(strides)
    type = array_of(c, op.results[0].type, whole.space, readonly=whole.readonly)
    pairs = zip(extents, type.shape, strict=True)
    holds = [ir.compare("sge", x, 0) if n is None else ir.compare("eq", x, n) for x, n in pairs]
    if (axis := type.unit_axis) is not None:
        given, strides[axis] = strides[axis], ir.constant(type.element.size)
        holds.append(_has_stride(ir, extents[axis], given, strides[axis]))
    c.check(_all(ir, holds), ValueError, f"the result of `{name_of(op)}` does not fit its type")
    return ir.value(arrays.ViewOp(array, offset or ir.constant(0), [*extents, *strides], type))


@rule("memref", "cast memory_space_cast")
def _cast(c: Converter, op: Operation) -> SSAValue:
    return _view(c, op, array := c[op.operands[0]], None, *_layout(c.ir, array))


@rule("memref", "transpose")
def _transpose(c: Converter, op: Operation) -> SSAValue:
    array, axes = c[op.operands[0]], [int(x.position) for x in part(op, "permutation").data.results]
    if sorted(axes) != [*range(array_type(array).ndim)]:
        raise ValueError("it has to name each axis once")
    return _view(c, op, array, None, *([each[x] for x in axes] for each in _layout(c.ir, array)))


def _triples(c: Converter, op: Operation) -> tuple[SSAValue, list[list[SSAValue]]]:
    (array,), *given = c.segments(op)
    names = "static_offsets", "static_sizes", "static_strides"
    return array, [c.mixed(op, *pair) for pair in zip(names, given, strict=True)]


def _reach(ir: Builder, extent: SSAValue, stride: SSAValue) -> SSAValue:
    """Inserts code for the distance from the first element along an axis to the last."""
    return _times(ir, ir.apply(arith.SubiOp, extent, ir.constant(1)), stride)


@rule("memref", "subview")
def _subview(c: Converter, op: Operation) -> SSAValue:
    ir, (array, (starts, sizes, steps)) = c.ir, _triples(c, op)
    offset, result = ir.constant(0), array_of(c, op.results[0].type, Space.GLOBAL)
    extents, strides, spare = list[SSAValue](), list[SSAValue](), len(sizes) - result.ndim
    for start, size, step, extent, stride in zip(
        starts, sizes, steps, *_layout(ir, array), strict=True
    ):
        ends = start, ir.apply(arith.AddiOp, start, _reach(ir, size, step))
        is_inside = _all(ir, [ir.compare("ult", x, extent) for x in ends])
        is_inside = ir.apply(arith.OrIOp, is_inside, ir.compare("eq", size, 0))
        c.check(is_inside, IndexError, "this subview reaches outside its array")
        offset = ir.apply(arith.AddiOp, offset, _times(ir, start, stride))
        if spare and constant_value(size) == 1 and result.shape[len(extents) :][:1] != (1,):
            spare -= 1
        else:
            extents.append(size)
            strides.append(_times(ir, stride, step))
    return _view(c, op, array, offset, extents, strides)


def _groups(op: Operation, rank: int) -> list[list[int]]:
    groups = [[axis.value.data for axis in group] for group in part(op, "reassociation")]
    if groups and [axis for group in groups for axis in group] != [*range(rank)]:
        raise ValueError("its groups have to name each axis once, in order")
    return groups


@rule("memref", "collapse_shape")
def _collapse(c: Converter, op: Operation) -> SSAValue:
    ir, array = c.ir, c[op.operands[0]]
    (own, steps), extents, strides = _layout(ir, array), list[SSAValue](), list[SSAValue]()
    for *outer, last in _groups(op, len(own)):
        count, stride = own[last], steps[last]
        for axis in reversed(outer):
            stride = ir.select(is_first := ir.compare("sle", count, 1), steps[axis], stride)
            follows = _has_stride(ir, own[axis], steps[axis], _times(ir, stride, count))
            message = "these axes cannot be joined, since the array is not contiguous"
            c.check(ir.apply(arith.OrIOp, is_first, follows), ValueError, message)
            count = _times(ir, count, own[axis])
        extents.append(count)
        strides.append(stride)
    return _view(c, op, array, None, extents, strides)


@rule("memref", "expand_shape")
def _expand(c: Converter, op: Operation) -> SSAValue:
    ir, (array, *given) = c.ir, c.all(op.operands)
    extents, (own, steps) = c.mixed(op, "static_output_shape", given), _layout(ir, array)
    groups, strides = _groups(op, len(extents)), list[SSAValue]()
    if not groups:  # the array has no axes
        groups, own, steps = (
            [[*range(len(extents))]],
            [ir.constant(1)],
            [ir.constant(array_type(array).element.size)],
        )
    for group, extent, stride in zip(groups, own, steps, strict=True):
        count = _fold(ir, arith.MuliOp, ir.constant(1), parts := [extents[x] for x in group])
        c.check(ir.compare("eq", count, extent), ValueError, "the new shape has another size")
        strides += _dense_strides(ir, parts, stride)
    return _view(c, op, array, None, extents, strides)


def _require_inside(
    c: Converter, root: SSAValue, view: SSAValue, offset: SSAValue, name: str
) -> None:
    """Checks that a view lies between the lowest and the highest element of its array."""
    ir, zero = c.ir, c.ir.constant(0)

    def span(array: SSAValue, start: SSAValue) -> tuple[SSAValue, SSAValue, SSAValue]:
        extents, strides = _layout(ir, array)
        reaches = [_reach(ir, *pair) for pair in zip(extents, strides, strict=True)]
        low, high = (
            _fold(ir, arith.AddiOp, start, (ir.apply(cls, x, zero) for x in reaches))
            for cls in (arith.MinSIOp, arith.MaxSIOp)
        )
        end = ir.apply(arith.AddiOp, high, ir.constant(array_type(array).element.size))
        return low, end, _all(ir, [ir.compare("sgt", x, 0) for x in extents])

    (first, end, has_room), (low, high, has_elements) = span(root, zero), span(view, offset)
    fits = _all(ir, [has_room, ir.compare("sle", first, low), ir.compare("sle", high, end)])
    message = f"the result of `{name}` reaches outside its array"
    c.check(ir.apply(arith.OrIOp, fits, ir.invert(has_elements)), IndexError, message)


@rule("memref", "view")
def _retype(c: Converter, op: Operation) -> SSAValue:
    ir, (array, offset, *given) = c.ir, c.all(op.operands)
    type, rest = array_of(c, op.results[0].type, Space.GLOBAL), iter(given)
    extents = [next(rest) if n is None else ir.constant(n) for n in type.shape]
    strides = _dense_strides(ir, extents, ir.constant(type.element.size))
    _require_inside(
        c, array, view := _view(c, op, array, offset, extents, strides), offset, op.name
    )
    excess = ir.apply(arith.AndIOp, ir.value(AddressOp(view)), ir.constant(type.alignment - 1))
    c.check(ir.compare("eq", excess, 0), ValueError, "this view is not aligned for its elements")
    return view


def _origin(c: Converter, array: SSAValue) -> tuple[SSAValue, SSAValue, int]:
    """Returns the array that a view was made of, the view's offset in it, and its own offset.

    It checks that this array has the strides of its type, which MLIR may have folded into numbers.
    """
    ir, offset = c.ir, c.ir.constant(0)
    while isinstance(view := array.owner, arrays.ViewOp):
        array, offset = view.array, ir.apply(arith.AddiOp, offset, view.offset)
    if (type := c.declared.get(array)) is None:
        c.refuse("the buffer behind this memref is not known", "make the view before any branch")
    (extents, strides), size = _layout(ir, array), array_type(array).element.size
    wanted: list[SSAValue | None] = [*_dense_strides(ir, extents, ir.constant(size))]
    if not isinstance(type.layout, NoneAttr):
        wanted = [None if x is None else ir.constant(x * size) for x in _strides_in(c, type)]
    triples = zip(extents, strides, wanted, strict=True)
    holds = _all(ir, [_has_stride(ir, extent, own, x) for extent, own, x in triples if x])
    c.check(holds, ValueError, f"`{array.name_hint}` does not have the strides of its type")
    return array, offset, size * (type.get_offset() or 0)


@rule("memref", "extract_strided_metadata")
def _metadata(c: Converter, op: Operation) -> Sequence[SSAValue]:
    ir, array = c.ir, c[op.operands[0]]
    (root, offset, first), (extents, strides) = _origin(c, array), _layout(ir, array)
    size, offset = (
        array_type(array).element.size,
        ir.apply(arith.AddiOp, offset, ir.constant(first)),
    )
    shift = ir.constant(size.bit_length() - 1)
    offset, *strides = (ir.apply(arith.ShRSIOp, x, shift) for x in (offset, *strides))
    return [_view(c, op, root, None, [], []), offset, *extents, *strides]


@rule("memref", "reinterpret_cast")
def _reinterpret(c: Converter, op: Operation) -> SSAValue:
    ir, (array, ((start,), extents, steps)) = c.ir, _triples(c, op)
    (root, _, first), size = _origin(c, array), array_type(array).element.size
    if array_type(root).element.size != size:
        c.refuse("a `memref.view` cannot be reinterpreted", "take a `memref.subview` of it")
    offset = ir.apply(arith.SubiOp, _times(ir, start, size), ir.constant(first))
    view = _view(c, op, root, offset, extents, [_times(ir, step, size) for step in steps])
    _require_inside(c, root, view, offset, op.name)
    return view
