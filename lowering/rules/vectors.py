"""Rules for vector loads and stores, and for asynchronous copies."""

from collections.abc import Sequence

from xdsl.dialects import llvm
from xdsl.dialects.builtin import IntegerType, VectorType, i32
from xdsl.ir import Operation, SSAValue

from ...dialects.attributes import scalar_element
from ...dialects.ops import vectors
from ..float8 import held_as
from ..function import FunctionLowering, rule


@rule(vectors.AddressOp)
def _address(f: FunctionLowering, op: vectors.AddressOp) -> SSAValue:
    return f.e.as_integer(f[op.array])


@rule(vectors.LoadVectorOp)
def _load(f: FunctionLowering, op: vectors.LoadVectorOp) -> Sequence[SSAValue]:
    e, bits = f.e, scalar_element(op.first).bits
    whole = e.load(f[op.first], IntegerType(bits * len(op.results)))
    parts = [e.binary(llvm.LShrOp, whole, i * bits) for i in range(len(op.results))]
    type = held_as(op.result_types[0])
    return [e.bitcast(e.resize(part, IntegerType(bits)), type) for part in parts]


@rule(vectors.StoreVectorOp)
def _store(f: FunctionLowering, op: vectors.StoreVectorOp) -> None:
    e, bits = f.e, scalar_element(op.first).bits
    whole = e.constant(0, IntegerType(bits * len(op.values)))
    for i, value in enumerate(f.flat(op.values)):
        part = e.binary(llvm.ShlOp, e.resize(e.as_integer(value), whole.type), i * bits)
        whole = e.binary(llvm.OrOp, whole, part)
    e.store(f[op.first], whole)


@rule(vectors.PackOp)
def _pack(f: FunctionLowering, op: vectors.PackOp) -> SSAValue:
    e, values = f.e, f.flat(op.values)
    whole = e.bitcast(e.constant(0, op.result.type), VectorType(values[0].type, [len(values)]))
    for i, value in enumerate(values):
        whole = e.make(llvm.InsertElementOp, whole.type, whole, value, e.constant(i, i32))
    return e.bitcast(whole, op.result.type)


@rule(vectors.AddVectorOp)
def _add(f: FunctionLowering, op: vectors.AddVectorOp) -> None:
    if not (target := f.backend.target).has_vector_atomics:
        f.unit.refuse(op, f"{target.name} has no atomics on vectors", "add each element alone")
    f.backend.atomic_add_vector(f.e, f[op.first], f.flat(op.values))


@rule(vectors.CopyAsyncOp)
def _copy(f: FunctionLowering, op: vectors.CopyAsyncOp) -> None:
    size = op.size.value.data
    if f.backend.target.has_async_copies:
        f.backend.copy_async(f.e, f[op.target], f[op.source], size)
    else:
        f.e.store(f[op.target], f.e.load(f[op.source], IntegerType(8 * size)))


@rule(vectors.CommitCopiesOp, vectors.WaitCopiesOp)
def _group(f: FunctionLowering, op: Operation) -> None:
    if f.backend.target.has_async_copies:
        pending = op.pending.value.data if isinstance(op, vectors.WaitCopiesOp) else None
        f.backend.group_copies(f.e, pending)
