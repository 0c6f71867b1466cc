"""Rules for arrays, and for plain and atomic accesses."""

import functools
from collections.abc import Sequence
from typing import cast

from xdsl.dialects import arith, llvm
from xdsl.dialects.builtin import IntegerAttr, IntegerType, i1, i8, i32, i64
from xdsl.ir import Attribute, SSAValue

from ...core import limits
from ...core.errors import CompileError
from ...core.targets.memory_model import Ordering
from ...core.types.value_types import ScalarType, Space, alignment_of, dense_strides
from ...dialects.attributes import KernelArrayType, array_type, bits_of, ir_type
from ...dialects.builder import constant_value
from ...dialects.effects import is_exact
from ...dialects.ops import arrays, atomics
from ...dialects.reporting import diagnose
from ...passes.analysis.native_atomics import is_native
from ..backend import Access
from ..float8 import held_as
from ..function import FunctionLowering, rule
from .threads import require_inlined


@rule(arrays.AllocOp)
def _alloc(f: FunctionLowering, op: arrays.AllocOp) -> Sequence[SSAValue]:
    type, survivors = array_type(op.result), f.unit.survivors.get(op, ())
    size = arrays.padded_bytes(type) * (1 + len(survivors)) if survivors else type.nbytes
    if type.space is Space.SHARED:
        require_inlined(f, op)
        # The size is rounded up to 32-bit words, which atomics on narrow elements access.
        address = f.backend.shared_memory(f.e, f.context, max(4, size + -size % 4))
    else:
        if any(_is_local(result) for result in f.source.outputs):  # it would outlive the frame
            require_inlined(f, op)
        address = f.e.stack(size)
    if len(survivors) > limits.KEPT_ARRAYS:
        message = f"a loop keeps more than {limits.KEPT_ARRAYS} earlier arrays from this call"
        help = "make one array with a row for each"
        raise CompileError([diagnose(f.unit.graph, op, "E0105", message, help)])
    if survivors and size:
        address = _unused_copy(f, address, arrays.padded_bytes(type), survivors)
    shape = tuple(extent or 0 for extent in type.shape)
    return [address, *map(f.e.constant, (*shape, *dense_strides(shape, type.element.size)))]


def _is_local(type: Attribute) -> bool:
    return isinstance(type, KernelArrayType) and type.data.space is Space.LOCAL


def _unused_copy(
    f: FunctionLowering, first: SSAValue, size: int, taken: Sequence[SSAValue]
) -> SSAValue:
    """Returns the first copy, of `size` bytes each, that none of the `taken` arrays points into."""
    e = f.e
    free = e.constant(-1)
    for address in (f.parts(array)[0] for array in taken):
        start = e.as_integer(e.cast_pointer(first, address.type))
        copy = e.binary(llvm.UDivOp, e.binary(llvm.SubOp, e.as_integer(address), start), size)
        # An array from elsewhere clears a bit that no copy has.
        position = e.call("llvm.umin.i64", i64, copy, e.constant(63))
        bit = e.binary(llvm.ShlOp, e.constant(1), position)
        free = e.binary(llvm.AndOp, free, e.binary(llvm.XOrOp, bit, -1))
    return e.offset(first, e.times(e.call("llvm.cttz.i64", i64, free, e.constant(0, i1)), size))


@rule(arrays.TableOp)
def _table(f: FunctionLowering, op: arrays.TableOp) -> Sequence[SSAValue]:
    type, address = array_type(op.result), f.backend.table(f.e, op.data.data)
    shape = tuple(extent or 0 for extent in type.shape)
    return [address, *map(f.e.constant, (*shape, *dense_strides(shape, type.element.size)))]


@rule(arrays.DisjointOp)
def _disjoint(f: FunctionLowering, op: arrays.DisjointOp) -> SSAValue:
    return f.e.constant(0, i1)


@rule(arrays.DynamicSharedOp)
def _dynamic_shared(f: FunctionLowering, op: arrays.DynamicSharedOp) -> Sequence[SSAValue]:
    address, size = f.backend.dynamic_shared_memory(f.e, f.context)
    if (taken := f.backend.tiling.shared_bytes) and arrays.OF_TILES not in op.attributes:
        address, size = f.e.offset(address, taken), f.e.binary(llvm.SubOp, size, taken)
    each = array_type(op.result).element.size
    return [address, f.e.binary(llvm.UDivOp, size, each), f.e.constant(each)]


@rule(arrays.ExtentOp)
def _extent(f: FunctionLowering, op: arrays.ExtentOp) -> SSAValue:
    known = array_type(op.array).shape[op.axis.value.data]
    return f.parts(op.array)[1 + op.axis.value.data] if known is None else f.e.constant(known)


def _strides(f: FunctionLowering, array: SSAValue) -> list[SSAValue]:
    type = array_type(array)
    strides = list(f.parts(array)[1 + type.ndim :])
    if type.unit_axis is not None:
        strides[type.unit_axis] = f.e.constant(type.element.size)
    return strides


@rule(arrays.StrideOp)
def _stride(f: FunctionLowering, op: arrays.StrideOp) -> SSAValue:
    return _strides(f, op.array)[op.axis.value.data]


def _view_address(
    f: FunctionLowering, array: SSAValue, offset: SSAValue | int, result: SSAValue
) -> SSAValue:
    """Returns the address `offset` bytes into `array`, in the address space of `result`."""
    address = f.parts(array)[0] if offset == 0 else f.e.offset(f.parts(array)[0], offset)
    return f.e.cast_pointer(address, f.backend.pointer(array_type(result).space))


@rule(arrays.ViewOp)
def _view(f: FunctionLowering, op: arrays.ViewOp) -> Sequence[SSAValue]:
    return [_view_address(f, op.array, f[op.offset], op.result), *f.flat(op.layout)]


@rule(arrays.FieldOp)
def _field(f: FunctionLowering, op: arrays.FieldOp) -> Sequence[SSAValue]:
    extents = f.parts(op.array)[1 : 1 + array_type(op.array).ndim]
    return [
        _view_address(f, op.array, op.offset.value.data, op.result),
        *extents,
        *_strides(f, op.array),
    ]


@rule(arrays.IndexOp)
def _index(f: FunctionLowering, op: arrays.IndexOp) -> SSAValue:
    assert not op.check, "`expand-exceptions` replaces every checked index"
    e, index = f.e, f[op.index]
    if not op.wrap:
        return index
    return e.call(f"llvm.umin.{index.type}", index.type, index, e.plus(index, f[op.extent]))


def _address(f: FunctionLowering, op: arrays.AccessOp) -> SSAValue:
    e, type = f.e, array_type(op.array)
    if op.indices and op.indices[0].type == i32:
        return _short_address(f, op)
    address = f.parts(op.array)[0]
    strides = f.parts(op.array)[1 + type.ndim :]
    for axis, (index, stride) in enumerate(zip(f.flat(op.indices), strides, strict=True)):
        # A partial sum is not `inbounds`: with a negative stride it may lie outside the array.
        if axis == type.unit_axis:
            unit = llvm.LLVMArrayType(type.element.size, i8)
            address = e.offset(address, index, unit, inbounds=type.ndim == 1)
        else:
            address = e.offset(address, e.times(index, stride, nsw=True))
    return address


def _short_address(f: FunctionLowering, op: arrays.AccessOp) -> SSAValue:
    """Computes an element's offset in 32 bits, as a count of units that divide every stride."""
    e, type = f.e, array_type(op.array)
    indices, neighbour = list(op.indices), 0
    if type.ndim > 1 and type.unit_axis is not None:
        # Neighbours in a row then share an address. LLVM would split it into 64-bit sums.
        indices[type.unit_axis], neighbour = _split_constant(
            indices[type.unit_axis], type.element.size
        )
    terms = list(zip(f.flat(indices), _strides(f, op.array), strict=True))
    groups = [(type.alignment, terms)]
    rows = f.unit.origins.row_alignment(f.unit.launch.name_of(op.array))
    if rows and type.unit_axis is not None:
        # With the row's offset apart, LLVM can see that the row is aligned.
        groups = [(type.alignment, [terms.pop(type.unit_axis)]), (rows, terms)][::-1]
    address = f[op.array]
    for unit, group in groups:
        counts = [e.times(index, _in_units(f, stride, unit), nsw=True) for index, stride in group]
        if counts:
            total = functools.reduce(functools.partial(e.plus, nsw=True), counts)
            address = e.offset(
                address, e.sign_extend(total), llvm.LLVMArrayType(unit, i8), inbounds=not neighbour
            )
    return e.offset(address, neighbour) if neighbour else address


def _split_constant(index: SSAValue, size: int) -> tuple[SSAValue, int]:
    """Takes a small constant term out of an index, and returns the rest and that term's bytes."""
    op = index.owner
    if isinstance(op, arith.AddiOp | arith.SubiOp) and is_exact(op):
        constant = constant_value(op.rhs)
        if constant is not None and abs(constant) * size <= arrays.SHORT_MARGIN:
            return op.lhs, constant * (size if isinstance(op, arith.AddiOp) else -size)
    return index, 0


def _in_units(f: FunctionLowering, stride: SSAValue, unit: int) -> SSAValue:
    """Returns a stride in bytes as an `i32` count of units, whose size is a power of two."""
    e, shift = f.e, unit.bit_length() - 1
    if isinstance(owner := stride.owner, llvm.ConstantOp):
        return e.constant(cast(IntegerAttr, owner.value).value.data >> shift, i32)
    if stride.owner is not e.arguments[0].owner:
        return e.resize(e.binary(llvm.AShrOp, stride, shift), i32)
    if (stride, unit) not in f.short_strides:
        with e.in_prologue():
            f.short_strides[stride, unit] = e.resize(e.binary(llvm.AShrOp, stride, shift), i32)
    return f.short_strides[stride, unit]


def _element_parts(
    f: FunctionLowering, op: arrays.AccessOp
) -> list[tuple[SSAValue, Attribute, int]]:
    """Returns the address, type and alignment of each number in the element."""
    element, alignment, address = op.element, array_type(op.array).alignment, _address(f, op)
    if element.kind != "c":
        return [(address, i8 if element.kind == "b" else held_as(ir_type(element)), alignment)]
    part, size = ir_type(element.part), element.part.size
    imag = f.e.offset(address, size)
    return [(address, part, alignment), (imag, part, alignment_of(size, most=alignment))]


@rule(arrays.LoadOp)
def _load(f: FunctionLowering, op: arrays.LoadOp) -> Sequence[SSAValue]:
    values = [f.e.load(*part) for part in _element_parts(f, op)]
    return [f.e.compare("ne", values[0], 0)] if op.element.kind == "b" else values


@rule(arrays.StoreOp)
def _store(f: FunctionLowering, op: arrays.StoreOp) -> None:
    for (address, _, alignment), value in zip(
        _element_parts(f, op), f.parts(op.value), strict=True
    ):
        f.e.store(address, f.e.resize(value, i8) if value.type == i1 else value, alignment)


@rule(arrays.WordOp)
def _word(f: FunctionLowering, op: arrays.WordOp) -> Sequence[SSAValue]:
    e, address = f.e, _address(f, op)
    into = e.binary(llvm.AndOp, e.as_integer(address), 3)
    word = e.offset(address, e.binary(llvm.SubOp, e.constant(0), into))
    return [word, e.times(e.resize(into, i32), 8)]  # every target is little-endian


def _require_native(f: FunctionLowering, op: atomics.OrderedOp) -> None:
    """Refuses an atomic that is not native. LLVM would abort, or silently drop its ordering."""
    target = f.backend.target
    if not is_native(op, target.atomics):
        f.unit.refuse(
            op,
            f"{target.name} has no instruction for this `{op.name}` ({op.order}, {op.scope} scope)",
            "keep `validate` and `legalize-atomics` in the pipeline, after any pass that adds or "
            "changes atomics",
        )


def _access(f: FunctionLowering, op: atomics.AtomicOp) -> Access:
    _require_native(f, op)
    return Access(_address(f, op), op.element, array_type(op.array).space, op.order, op.scope)


def _to_bits(f: FunctionLowering, value: SSAValue) -> SSAValue:
    """Returns the bits of a real or complex number as one integer."""
    e = f.e
    low, *high = map(e.as_integer, f.parts(value))
    if high:
        half = bits_of(low.type)
        low, top = (e.resize(part, IntegerType(2 * half)) for part in (low, *high))
        return e.binary(llvm.OrOp, low, e.binary(llvm.ShlOp, top, half))
    return low


def _from_bits(f: FunctionLowering, bits: SSAValue, element: ScalarType) -> list[SSAValue]:
    e = f.e
    if element.kind != "c":
        return [e.bitcast(bits, held_as(ir_type(element)))]
    half = element.part.bits
    halves = (bits, e.binary(llvm.LShrOp, bits, half))
    return [e.bitcast(e.resize(x, IntegerType(half)), ir_type(element.part)) for x in halves]


@rule(atomics.AtomicLoadOp)
def _atomic_load(f: FunctionLowering, op: atomics.AtomicLoadOp) -> Sequence[SSAValue]:
    return _from_bits(f, f.backend.atomic_load(f.e, _access(f, op)), op.element)


@rule(atomics.AtomicStoreOp)
def _atomic_store(f: FunctionLowering, op: atomics.AtomicStoreOp) -> None:
    f.backend.atomic_store(f.e, _access(f, op), _to_bits(f, op.value))


@rule(atomics.AtomicRmwOp)
def _atomic_rmw(f: FunctionLowering, op: atomics.AtomicRmwOp) -> Sequence[SSAValue]:
    access, value = _access(f, op), _to_bits(f, op.value)
    if op.result.first_use is None and f.unit.drops_atomic_reads:
        f.backend.atomic_reduce(f.e, access, op.kind, value)
        return f.parts(op.value)  # any value of the type will do
    return _from_bits(f, f.backend.atomic_rmw(f.e, access, op.kind, value), op.element)


@rule(atomics.AtomicCmpxchgOp)
def _atomic_cmpxchg(f: FunctionLowering, op: atomics.AtomicCmpxchgOp) -> Sequence[SSAValue]:
    access, expected, desired = _access(f, op), _to_bits(f, op.expected), _to_bits(f, op.desired)
    old, succeeded = f.backend.atomic_cmpxchg(f.e, access, expected, desired, op.failure_order)
    return [*_from_bits(f, old, op.element), succeeded]


@rule(atomics.FenceOp, atomics.AtomicUpdateOp)
def _fence(f: FunctionLowering, op: atomics.OrderedOp) -> None:
    _require_native(f, op)  # always refuses a `kernel.atomic.update`
    if op.order is not Ordering.RELAXED:
        f.backend.fence(f.e, op.order, op.scope)
