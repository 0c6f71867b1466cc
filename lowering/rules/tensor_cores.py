"""Rules for the instructions of tensor cores, and for the copy engine."""

from collections.abc import Sequence

from xdsl.dialects import llvm
from xdsl.ir import Operation, SSAValue

from ...dialects.attributes import array_type, ir_type, scalar_element
from ...dialects.tiles import copy_engine, tensor_cores
from ..function import FunctionLowering, rule
from ..nvptx.tensor_cores import PtxTensorCores
from .threads import require_inlined


def _backend(f: FunctionLowering, op: Operation, is_supported: object) -> PtxTensorCores:
    require_inlined(f, op)
    if not (is_supported and isinstance(f.backend, PtxTensorCores)):
        help = "start from a stage before `assign-layouts`"
        f.unit.refuse(op, f"{f.backend.target.name} has no instruction for `{op.name}`", help)
    return f.backend


def _has(f: FunctionLowering, *, in_groups: bool, element: object = None) -> bool:
    instructions = f.backend.target.matrix_instructions
    return any((x.warps > 1) == in_groups and element in (None, x.element) for x in instructions)


def _load_sums(f: FunctionLowering, sums: SSAValue) -> list[SSAValue]:
    """One access of an array is far fewer ops than one for each register. LLVM takes it apart."""
    whole = llvm.LLVMArrayType(array_type(sums).shape[0] or 0, ir_type(scalar_element(sums)))
    return f.e.unpack(f.e.load(f[sums], whole, 4))


@rule(tensor_cores.LoadFragmentsOp)
def _load(f: FunctionLowering, op: tensor_cores.LoadFragmentsOp) -> Sequence[SSAValue]:
    backend = _backend(f, op, _has(f, in_groups=False))
    return backend.load_fragments(f.e, f[op.row], transposed=bool(op.transposed))


@rule(tensor_cores.WarpProductOp)
def _multiply(f: FunctionLowering, op: tensor_cores.WarpProductOp) -> Sequence[SSAValue]:
    backend = _backend(f, op, _has(f, in_groups=False, element=op.element))
    return backend.multiply_fragments(f.e, op.element, f.flat(op.values))


@rule(tensor_cores.GroupProductOp)
def _multiply_in_group(f: FunctionLowering, op: tensor_cores.GroupProductOp) -> None:
    backend = _backend(f, op, _has(f, in_groups=True, element=op.element))
    steps = [[f[value] for value in step] for step in op.steps]
    sums = _load_sums(f, op.sums) if op.adds else []
    f.e.store(f[op.sums], backend.multiply_in_group(f.e, op, steps, sums), 4)


@rule(tensor_cores.WaitProductsOp)
def _wait(f: FunctionLowering, op: tensor_cores.WaitProductsOp) -> None:
    backend = _backend(f, op, _has(f, in_groups=True))
    sums = [x for array in op.sums for x in _load_sums(f, array)]
    if finished := backend.wait_for_products(f.e, op.pending.value.data, sums):
        f.e.store(f[op.sums[0]], finished, 4)


@rule(tensor_cores.AsyncFenceOp)
def _fence(f: FunctionLowering, op: Operation) -> None:
    _backend(f, op, f.backend.target.has_tensor_maps).async_fence(f.e)


@rule(copy_engine.PhaseBarrierOp)
def _phase(f: FunctionLowering, op: copy_engine.PhaseBarrierOp) -> None:
    backend = _backend(f, op, f.backend.target.has_tensor_maps)
    backend.phase_barrier(f.e, op.action, f[op.barrier], f[op.number])


@rule(copy_engine.CopyBoxOp)
def _copy(f: FunctionLowering, op: copy_engine.CopyBoxOp) -> None:
    backend = _backend(f, op, f.backend.target.has_tensor_maps)
    map = f.tensor_maps[op.map.value.data]
    backend.copy_box(f.e, map, f.flat(op.start), f[op.target], f[op.barrier])
