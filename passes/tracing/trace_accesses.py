"""`trace-accesses`: makes a kernel report its accesses and waits to the race checker."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp, i64
from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...core.abi.tracing import Kind, Traced
from ...dialects import module as header
from ...dialects.attributes import KernelArrayType, array_type
from ...dialects.builder import Builder
from ...dialects.call_graph import CallGraph
from ...dialects.ops import arrays, atomics, threads, vectors, warps
from ...dialects.ops.foreign import ExternCallOp
from ...dialects.ops.functions import ArgumentOp
from ...dialects.ops.over import OverExtentOp, OverIndexOp
from ...dialects.ops.tracing import TraceOp
from ..expand.collectives import expand_collectives
from ..expand.mma import expand_mma
from .emitting import differ, emit_event, take_turns
from .loop_state import whole_array
from .prepare import SourceAtomics, kind_of
from .progress import polling_exchanges
from .requests import (
    can_see_older_writes,
    expand_impure_updates,
    mark_iterations,
    request_choice,
    stop_for_seq_cst,
)
from .turns import add_turns, inline_for_turns


@dataclass(frozen=True)
class TraceAccesses(ModulePass):
    """Makes a kernel report its accesses, orderings and waits to the race checker.

    `fp.check` puts it after all of a user's passes, and before the CPU's `legalize-atomics`, which
    may strengthen the atomics that those passes leave. It also adds a bounds check to every access
    that has none, and the points at which the checker may switch threads.

    If `stepped` is set, a thread stops before every atomic, as an exhaustive check needs.
    """

    name = "trace-accesses"

    stepped: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        sources, graph = SourceAtomics.take_from(op), CallGraph(op)
        if not any(isinstance(each, TraceOp) for each in graph.ops[graph.entry]):
            for expand in (expand_collectives, expand_mma):  # a pipeline need not name them
                graph = CallGraph(op) if expand(graph) else graph
            expand_impure_updates(graph)
            inline_for_turns(ctx, CallGraph(op))
            _Tracing(CallGraph(op), sources, self.stepped).run()
            header.fix_target(op)


class _Tracing:
    """Inserts the `kernel.trace` ops of one module."""

    def __init__(self, graph: CallGraph, sources: SourceAtomics, is_stepped: bool) -> None:
        self._graph, self._sources, self._is_stepped = graph, sources, is_stepped
        self._makes_requests = is_stepped or can_see_older_writes(graph)
        self._parameters = [p.name for p in header.layout_of(graph.module).parameters]
        self._polls = polling_exchanges(graph)

    def run(self) -> None:
        graph, entry = self._graph, self._graph.entry
        if self._is_stepped:
            mark_iterations(graph)
        add_turns(graph, at_atomics=not self._is_stepped)
        for op in graph.all_ops():  # the graph is a snapshot, without the ops just inserted
            self._trace(op)
        assert entry.body.block.first_op
        ir = Builder.before(entry.body.block.first_op)
        ir.location = entry.location
        if header.rank_of(graph.module) is not None and not header.walk_of(graph.module):
            index = ir.constant(0)
            for axis in range(header.rank_of(graph.module) or 0):
                index = ir.apply(arith.MuliOp, index, ir.value(OverExtentOp(axis)))
                index = ir.apply(arith.AddiOp, index, ir.value(OverIndexOp(axis)))
            emit_event(ir, Kind.INDEX, 0, index)
        take_turns(ir, interval=0)

    def _trace(self, op: Operation) -> None:
        before, after = Builder.before(op), Builder.after(op)
        self._report(before, after, op)
        if self._is_stepped and isinstance(op, atomics.OrderedOp):
            stop_for_seq_cst(before, after, op)

    def _report(self, before: Builder, after: Builder, op: Operation) -> None:
        match op:
            case arrays.LoadOp() | arrays.StoreOp() | atomics.AtomicOp():
                _check_bounds(before, op)
                if isinstance(op, atomics.AtomicOp) and self._makes_requests:
                    address = _address_of(before, op.array, op.indices)
                    request_choice(before, op, address, is_stepped=self._is_stepped)
                self._note_change(before, after, op)
                self._trace_access(after, op)
            case vectors.LoadVectorOp() | vectors.StoreVectorOp():
                kind, values = (
                    (Kind.READ, op.results) if op.results else (Kind.WRITE, op.operands[1:])
                )
                size = len(values) * array_type(op.first).element.size
                self._access(after, Traced(kind, size=size), op.first, ())
            case vectors.CopyAsyncOp():
                self._access(after, Traced(Kind.READ, size=op.size.value.data), op.source, ())
                self._access(after, Traced(Kind.COPY, size=op.size.value.data), op.target, ())
            case vectors.CommitCopiesOp():
                emit_event(after, Kind.COMMIT)
            case vectors.WaitCopiesOp():
                emit_event(after, Kind.AWAIT_COPIES, 0, op.pending.value.data)
            case atomics.FenceOp():
                event = self._sources.compared(op, Traced(Kind.FENCE, op.order, op.scope))
                after.add(TraceOp(event, [after.constant(0)] * 2))
            case threads.BarrierOp() | threads.CountOp():
                emit_event(before, Kind.BARRIER)
            case threads.GridBarrierOp():  # the checker implements it, without atomics
                emit_event(before, Kind.GRID_BARRIER)
                before.add(threads.BarrierOp())
                Rewriter.erase_op(op)
            case threads.SpinOp() | warps.WarpOp():
                emit_event(before, Kind.WAIT)
                if isinstance(op, warps.WarpSyncOp):
                    emit_event(after, Kind.WARP_SYNC, 0, op.mask)
            case ExternCallOp():  # a write of zero bytes marks its arrays as initialised
                for array in (x for x in op.arguments if isinstance(x.type, KernelArrayType)):
                    self._access(after, Traced(Kind.WRITE), array, ())
                emit_event(after, Kind.CHANGE, 0, 1)  # it may have state, such as a clock
                emit_event(after, Kind.UNKNOWN_EFFECT)
            case _:
                pass

    def _note_change(self, before: Builder, after: Builder, op: arrays.AccessOp) -> None:
        """Reports whether an atomic write changed memory. One that did not is only polling."""
        if isinstance(op, atomics.AtomicOp) and not isinstance(op, atomics.AtomicLoadOp):
            old, new = (ir.value(arrays.LoadOp(op.array, op.indices)) for ir in (before, after))
            has_changed = after.resize(differ(after, [old], [new]), i64)
            emit_event(after, Kind.CHANGE, int(op in self._polls), has_changed)

    def _trace_access(self, ir: Builder, op: arrays.AccessOp) -> None:
        def trace(event: Traced) -> None:
            event = self._sources.compared(op, event._replace(size=op.element.size))
            self._access(ir, event, op.array, op.indices)

        if not isinstance(op, atomics.AtomicOp):
            trace(Traced(Kind.WRITE if isinstance(op, arrays.StoreOp) else Kind.READ))
        elif isinstance(op, atomics.AtomicCmpxchgOp):
            kind = Kind.LOAD if self._sources.stands_for_a_load(op) else Kind.UPDATE
            with ir.when(op.succeeded):
                trace(Traced(kind, op.order, op.scope))
            with ir.when(ir.invert(op.succeeded)):
                trace(Traced(Kind.LOAD, op.failure_order, op.scope))
        else:
            trace(Traced(kind_of(op), op.order, op.scope))

    def _access(
        self, ir: Builder, event: Traced, array: SSAValue, indices: Sequence[SSAValue]
    ) -> None:
        """Reports an access, with its address and, if it can be found, the name of its array."""
        address, whole = _address_of(ir, array, indices), whole_array(array)
        event, offset = event._replace(space=array_type(whole).space), ir.constant(0)
        if isinstance(whole.owner, ArgumentOp):
            event = event._replace(array=whole.owner.parameter_name)
        elif isinstance(whole, BlockArgument) and whole.block is self._graph.entry.body.block:
            event = event._replace(array=self._parameters[whole.index])
        elif isinstance(whole.owner, arrays.AllocOp | arrays.DynamicSharedOp):
            type = array_type(whole)
            shape = tuple(extent or 0 for extent in type.shape)
            event = event._replace(
                array=whole.name_hint or "", shape=shape, itemsize=type.element.size
            )
            offset = ir.apply(arith.SubiOp, address, ir.value(vectors.AddressOp(whole)))
        ir.add(TraceOp(event, [address, offset]))


def _address_of(ir: Builder, array: SSAValue, indices: Sequence[SSAValue]) -> SSAValue:
    address = ir.value(vectors.AddressOp(array))
    for axis, index in enumerate(indices):
        stride = ir.value(arrays.StrideOp(array, axis))
        step = ir.apply(arith.MuliOp, ir.resize(index, i64, signed=True), stride)
        address = ir.apply(arith.AddiOp, address, step)
    return address


def _check_bounds(ir: Builder, op: arrays.AccessOp) -> None:
    """Adds any missing bounds check, since a bad index would crash the checker's own process."""
    for axis, index in enumerate(op.indices):
        if not (isinstance(index.owner, arrays.IndexOp) and index.owner.check):
            subject = f"axis {axis} of `{op.array.name_hint or 'the array'}`"
            extent = ir.value(arrays.ExtentOp(op.array, axis))
            wide = ir.resize(index, i64, signed=True)
            ir.add(arrays.IndexOp(wide, extent, subject, wrap=False, check=True))
