"""`lower-to-llvm`: lowers each function with the rules in `rules/` and the target's `Backend`."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import llvm
from xdsl.dialects.builtin import IntegerType, ModuleOp, f32, f64, i1, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from ..core import limits
from ..core.abi.assumptions import Symbols
from ..core.abi.layout import Layout, slot_codes
from ..core.errors import CompileError
from ..core.types.value_types import INT, ArrayType, Space
from ..dialects.attributes import ir_type
from ..dialects.call_graph import CallGraph
from ..dialects.module import layout_of, options_of, rank_of, target_of, tiling_of, walk_of
from ..dialects.ops.functions import FuncOp
from ..dialects.ops.messages import PrintOp
from ..dialects.ops.threads import GRID_BARRIER_PART, Cooperates, GridStateOp, SpinOp, StackRoomOp
from ..dialects.reporting import diagnose
from ..passes.analysis.memory_limits import memory_faults
from ..passes.expand.remaining import expand_remaining
from .emitter import POINTER, TENSOR_MAP, Emitter
from .facts import record_facts
from .families import FAMILIES
from .function import FunctionLowering, ModuleLowering
from .outlining import Outlining
from .rules import (
    arithmetic,
    control,
    externs,
    memory,
    reports,
    tensor_cores,
    threads,
    vectors,
    warps,
)

_REGISTER_THEIR_RULES = (
    arithmetic,
    control,
    externs,
    memory,
    reports,
    tensor_cores,
    threads,
    vectors,
    warps,
)

_SLOT_TYPES: dict[str, Attribute] = {
    "f": f32,
    "d": f64,
    "?": IntegerType(8),
    **{code: IntegerType(8 << i // 2) for i, code in enumerate("bBhHiIqQ")},
}


@dataclass(frozen=True)
class LowerToLlvm(ModulePass):
    """Replaces the kernel dialect by the LLVM dialect, and refuses what LLVM might mishandle.

    It first runs any pass of `passes/expand/` that still has work to do, and splits long functions.
    """

    name = "lower-to-llvm"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target, graph = target_of(op), expand_remaining(op)
        backend = FAMILIES[target.family].backend(target, options_of(op))
        backend.tiling = tiling_of(op)
        waits = [each for each in graph.ops[graph.entry] if each.has_trait(Cooperates)]
        _limit_waits(graph, waits)
        outlining = Outlining(graph, backend.HEAVIEST_FUNCTION)
        graph = CallGraph(op) if outlining.pieces else graph
        unit = ModuleLowering(graph, backend)
        for stray in op.ops:
            if not isinstance(stray, FuncOp):
                unit.refuse(stray, f"`{stray.name}` cannot be lowered", "use `kernel.func`")
        # Which arrays need several copies is known only after inlining, and so after `validate`.
        if unit.survivors and (faults := list(memory_faults(graph, target, unit.survivors))):
            raise CompileError(faults)
        op_types = set(map(type, graph.all_ops()))
        recursive = graph.cycles()
        if recursive and StackRoomOp not in op_types:
            help = "keep the `limit-recursion` pass in the pipeline"
            unit.refuse(next(iter(recursive)), "this recursion has no limit on its depth", help)
        if rank_of(op) is not None and walk_of(op) is None:
            help = "keep the `coarsen` pass in the pipeline"
            unit.refuse(graph.entry, "no thread has been given the indices of the shape", help)
        for function in graph.ops:
            if not function.entry:
                _lower_helper(unit, function, may_inline=function not in outlining.never_inlined)
        symbol = _lower_kernel(unit, graph.entry, layout_of(op), cooperates=bool(waits))
        op.detach_region(op.body)
        op.add_region(Region(Block(list(backend.symbols.values()))))
        name, version = graph.entry.display_name, backend.isa_version
        record_facts(
            op,
            name,
            symbol,
            version,
            unit.sites,
            backend.shared_bytes,
            recursive=bool(recursive),
            prints=PrintOp in op_types,
            cooperative=GridStateOp in op_types,
            spins=SpinOp in op_types,
        )


def _limit_waits(graph: CallGraph, waits: list[Operation]) -> None:
    """Refuses a kernel with too many ops that wait for other threads.

    They keep a function from being split, and LLVM is slow to compile a coroutine with many.
    """
    found = [op for op in waits if GRID_BARRIER_PART not in op.attributes]
    if len(found) > (limit := limits.COOPERATING_OPS):
        message = f"the kernel has {len(found):,} barriers and warp operations"
        message += f", and the limit is {limit:,}"
        help = "unroll less: a loop over `range` has only one copy of its body"
        raise CompileError([diagnose(graph, found[limit], "E0105", message, help)])


def _lower_helper(unit: ModuleLowering, source: FuncOp, *, may_inline: bool) -> None:
    """Lowers a function. It takes the context, its own arguments, then kernel parameters."""
    backend, passed = unit.backend, unit.parameters[source]
    own = unit.flat_types(source, source.body.block.arg_types)
    types = [*backend.context_types(), *own, *unit.flat_types(source, passed.values())]
    e = Emitter(unit.symbol(source), types, unit.result_type(source))
    e.location = source.location
    context, arguments = backend.context(e)
    f = FunctionLowering(unit, source, e, context)
    f.parameters = dict(zip(passed, f.split(passed.values(), arguments[len(own) :]), strict=True))
    f.lower(source.body.block, arguments[: len(own)])
    backend.define(e, *([] if may_inline else ["noinline"])).location = source.location


def _lower_kernel(unit: ModuleLowering, source: FuncOp, layout: Layout, *, cooperates: bool) -> str:
    """Lowers the entry function, and returns the symbol to launch."""
    backend = unit.backend
    declared = {parameter.name: ir_type(parameter.type) for parameter in layout.parameters}
    direct = list(source.body.block.arg_types)
    agrees = all(declared.get(name) == type for name, type in unit.parameters[source].items())
    if not agrees or direct != list(declared.values())[: len(direct)]:
        message = "the kernel's arguments differ from the module's `kernel.parameters`"
        unit.refuse(source, message, "a pass that changes one must change the other")

    slots: list[Attribute] = []
    for parameter in layout.parameters:
        types = [_SLOT_TYPES[code] for code in slot_codes(parameter.type)]
        is_array = isinstance(parameter.type, ArrayType)
        slots += [backend.pointer(Space.GLOBAL), *types[1:]] if is_array else types
    slots += [i64] * (len(layout.computed) + (layout.rank or 0))
    maps = [POINTER] * len(layout.tiling.tensor_maps)
    e = backend.begin_kernel(source.sym_name.data, slots + maps, cooperates)
    e.location = source.location
    context, arguments = backend.context(e)
    wanted = unit.flat_types(source, declared.values())
    values = [_from_slot(e, *pair) for pair in zip(arguments, wanted, strict=False)]
    f = FunctionLowering(unit, source, e, context)
    f.parameters = dict(zip(declared, f.split(declared.values(), values), strict=True))
    _describe_arrays(f, layout)
    added = arguments[len(wanted) : len(slots)]
    f.computed, f.extents = added[: len(layout.computed)], added[len(layout.computed) :]
    f.tensor_maps = arguments[len(slots) :][: len(maps)]
    e.argument_facts.update(dict.fromkeys(f.tensor_maps, TENSOR_MAP))
    f.lower(
        source.body.block, [x for parts in [*f.parameters.values()][: len(direct)] for x in parts]
    )
    e.location = source.location
    return backend.finish_kernel(e, layout, slots)


def _describe_arrays(f: FunctionLowering, layout: Layout) -> None:
    """Tells LLVM which array arguments are exclusive, and what is assumed of their strides."""
    e, origins, names = f.e, f.unit.origins, Symbols(layout).of_parameter
    exclusive = origins.exclusive()
    for name, type in layout.parameters:
        if isinstance(type, ArrayType):
            address, *sizes = f.parameters[name]
            facts = ["noalias"] if names[name] in exclusive else []
            for axis in range(type.ndim):
                stride = f"{names[name]}.strides[{axis}]"
                low, high = f.unit.launch.assumed_bounds(stride, *INT.bounds)
                if low == high:
                    sizes[type.ndim + axis] = e.constant(low)
            rows, start = origins.row_alignment(names[name]), origins.start_alignment(names[name])
            if alignment := max(rows or 0, start or 0):
                facts.append(f"align {alignment}")
            if rows:
                for at in (type.ndim + axis for axis in range(type.ndim) if axis != type.unit_axis):
                    sizes[at] = e.binary(llvm.AndOp, sizes[at], -rows)
            f.parameters[name] = [address, *sizes]
            if facts:
                e.argument_facts[address] = " ".join(facts)


def _from_slot(e: Emitter, slot: SSAValue, type: Attribute) -> SSAValue:
    """Converts a slot of the argument layout to `type`. A bool is passed as a byte."""
    return e.compare("ne", slot, 0) if type == i1 else e.bitcast(slot, type)
