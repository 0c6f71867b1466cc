"""`trace-accesses`."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp, UnitAttr, i64
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ..core.memory_model import Ordering
from ..core.tracing import Kind, Traced
from ..dialects import arrays, atomics, threads, vectors, warps
from ..dialects import module as header
from ..dialects.attributes import KernelArrayType, array_type
from ..dialects.builder import Builder
from ..dialects.call_graph import CallGraph, ops_in
from ..dialects.control import ContinueOp, ForOp, LoopOp
from ..dialects.externs import ExternCallOp
from ..dialects.functions import ArgumentOp
from ..dialects.over import OverExtentOp, OverIndexOp
from ..dialects.tracing import TraceOp
from ..dialects.waiting import may_be_a_poll, repeats, waiting_loops

_AT_ATOMICS, _IN_LOOPS = 2, 64
"""A thread lets others run once in so many times. A loop may be waiting on a plain load."""


@dataclass(frozen=True)
class TraceAccesses(ModulePass):
    """Makes a kernel tell the race checker of its accesses, orderings and waits.

    `fp.check` puts it before `legalize-atomics`, which may strengthen what the user wrote. It also
    checks every index, and adds the points at which the checker may switch threads.
    """

    name = "trace-accesses"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        graph = CallGraph(op)
        if not any(isinstance(each, TraceOp) for each in graph.ops[graph.entry]):
            _Tracing(graph).run()
            header.fix_target(op)


def _note(ir: Builder, event: Traced, number: SSAValue | int = 0) -> TraceOp:
    number = ir.constant(number) if isinstance(number, int) else number
    return ir.add(TraceOp(event, [ir.constant(0), number]))


def _take_turns(ir: Builder, once_in: int) -> None:
    with ir.when(_note(ir, Traced(Kind.TURN), once_in).results[0]):
        ir.add(threads.SpinOp())


class _Tracing:
    def __init__(self, graph: CallGraph) -> None:
        self._graph = graph
        self._parameters = [p.name for p in header.layout_of(graph.module).parameters]

    def run(self) -> None:
        graph, entry = self._graph, self._graph.entry
        # Only the kernel itself can be suspended, and a loop that waits takes turns already.
        waiting = {op for loop in waiting_loops(graph) for op in (loop, *ops_in(loop.body.block))}
        for op in (op for op in graph.ops[entry] if op not in waiting):
            if isinstance(op, atomics.AtomicOp) and _may_communicate(op):
                _take_turns(Builder.before(op), _AT_ATOMICS)
            elif isinstance(op, LoopOp):
                for repeat in repeats(op):
                    _take_turns(Builder.before(repeat), _IN_LOOPS)
        for op in graph.all_ops():
            self._trace(op)
        assert entry.body.block.first_op
        ir = Builder.before(entry.body.block.first_op)
        ir.location = entry.location
        if header.rank_of(graph.module) is not None and not header.walk_of(graph.module):
            index = ir.constant(0)
            for axis in range(header.rank_of(graph.module) or 0):
                index = ir.apply(arith.MuliOp, index, ir.value(OverExtentOp(axis)))
                index = ir.apply(arith.AddiOp, index, ir.value(OverIndexOp(axis)))
            _note(ir, Traced(Kind.INDEX), index)
        _take_turns(ir, 1)

    def _trace(self, op: Operation) -> None:
        before, after = Builder.before(op), Builder.after(op)
        match op:
            case arrays.LoadOp() | arrays.StoreOp() | atomics.AtomicOp():
                _check_bounds(before, op)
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
                _note(after, Traced(Kind.COMMIT))
            case vectors.WaitCopiesOp():
                _note(after, Traced(Kind.AWAIT_COPIES), op.pending.value.data)
            case atomics.FenceOp():
                _note(after, Traced(Kind.FENCE, op.order, op.scope))
            case threads.BarrierOp() | threads.CountOp():
                _note(before, Traced(Kind.BARRIER))
            case threads.GridBarrierOp():  # the checker opens it, and needs none of its atomics
                _note(before, Traced(Kind.GRID_BARRIER))
                before.add(threads.BarrierOp())
                Rewriter.erase_op(op)
            case warps.MmaOp():
                self._trace_tiles(after, op)
            case threads.SpinOp() | warps.WarpOp():
                _note(before, Traced(Kind.WAIT))
                if isinstance(op, warps.WarpSyncOp):
                    _note(after, Traced(Kind.WARP_SYNC), op.mask)
            case ExternCallOp():  # an access to no bytes, so that its arrays count as written
                for array in (x for x in op.arguments if isinstance(x.type, KernelArrayType)):
                    self._access(after, Traced(Kind.WRITE), array, ())
            case _:
                pass

    def _trace_access(self, ir: Builder, op: arrays.AccessOp) -> None:
        event = Traced(Kind.WRITE if isinstance(op, arrays.StoreOp) else Kind.READ)
        if isinstance(op, atomics.AtomicOp):
            event = Traced(_kind_of(op), op.order, op.scope)
        event = event._replace(size=op.element.size)
        if not isinstance(op, atomics.AtomicCmpxchgOp):
            return self._access(ir, event, op.array, op.indices)
        failure = event._replace(kind=Kind.LOAD, order=op.failure_order)
        for condition, outcome in ((op.succeeded, event), (ir.invert(op.succeeded), failure)):
            with ir.when(condition):
                self._access(ir, outcome, op.array, op.indices)

    def _trace_tiles(self, ir: Builder, op: warps.MmaOp) -> None:
        """A lane reads the rows and the columns of its own four numbers."""
        lane, event = ir.value(warps.LaneOp()), Traced(Kind.READ, size=2)
        row = ir.apply(arith.ShRSIOp, lane, ir.constant(2))
        column = ir.apply(
            arith.ShLIOp, ir.apply(arith.AndIOp, lane, ir.constant(3)), ir.constant(1)
        )
        with ir.inside(Block(arg_types=[i64])) as body:
            for i in (0, 1):
                below = ir.apply(arith.AddiOp, row, ir.constant(8 * i))
                beside = ir.apply(arith.AddiOp, column, ir.constant(i))
                self._access(ir, event, op.a, (below, body.args[0]))
                self._access(ir, event, op.b, (body.args[0], beside))
            ir.add(ContinueOp())
        ir.add(
            ForOp(ir.constant(0), ir.constant(16), ir.constant(1), [], body)
        ).ascending = UnitAttr()

    def _access(
        self, ir: Builder, event: Traced, array: SSAValue, indices: Sequence[SSAValue]
    ) -> None:
        address, whole = ir.value(vectors.AddressOp(array)), array
        for axis, index in enumerate(indices):
            step = ir.apply(arith.MuliOp, index, ir.value(arrays.StrideOp(array, axis)))
            address = ir.apply(arith.AddiOp, address, step)
        while isinstance(whole.owner, arrays.ViewOp | arrays.FieldOp):
            whole = whole.owner.array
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


def _may_communicate(op: atomics.AtomicOp) -> bool:
    is_used = any(result.first_use for result in op.results)
    return is_used or op.order is not Ordering.RELAXED or not op.results


def _kind_of(op: atomics.AtomicOp) -> Kind:
    if may_be_a_poll(op):
        return Kind.EXCHANGE
    if isinstance(op, atomics.AtomicStoreOp):
        return Kind.STORE
    return Kind.LOAD if isinstance(op, atomics.AtomicLoadOp) else Kind.UPDATE


def _check_bounds(ir: Builder, op: arrays.AccessOp) -> None:
    """With `checked=False`, a bad index would end the process that is looking for it."""
    for axis, index in enumerate(op.indices):
        if not (isinstance(index.owner, arrays.IndexOp) and index.owner.check):
            subject = f"axis {axis} of `{op.array.name_hint or 'the array'}`"
            extent = ir.value(arrays.ExtentOp(op.array, axis))
            ir.add(arrays.IndexOp(index, extent, subject, wrap=False, check=True))
