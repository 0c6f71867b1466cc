"""Checks that a kernel's shared and local arrays fit in its target's memory."""

from collections.abc import Iterator, Mapping, Sized

from xdsl.ir import Operation

from ...core.messages.diagnostics import Diagnostic
from ...core.targets.target import Target
from ...core.types.value_types import Space
from ...dialects.attributes import array_type
from ...dialects.call_graph import CallGraph
from ...dialects.ops.arrays import AllocOp, padded_bytes
from ...dialects.ops.functions import FuncOp
from ...dialects.ops.threads import GridBarrierOp
from ...dialects.reporting import diagnose

_GRID_BARRIER_BYTES = 16


def memory_faults(
    graph: CallGraph, target: Target, survivors: Mapping[AllocOp, Sized] = {}
) -> Iterator[Diagnostic]:
    """Yields an error for each address space whose arrays exceed the target's limit.

    An allocation needs one more copy of its array for each of its `survivors`.
    """
    recursive = graph.cycles()
    for space, limit in (
        (Space.SHARED, target.max_shared_bytes),
        (Space.LOCAL, target.max_local_bytes),
    ):
        totals: dict[FuncOp, int] = {}
        sizes: dict[Operation, int] = {}
        for function in graph.callees_first():
            own = {
                op: padded_bytes(array_type(op.result)) * (1 + len(survivors.get(op, ())))
                for op in graph.ops[function]
                if isinstance(op, AllocOp) and array_type(op.result).space is space
            }
            sizes |= own
            # Each call that is inlined gets arrays of its own.
            callees = [graph.callee(call) for call in graph.calls[function]]
            inlined = sum(totals[callee] for callee in callees if callee not in recursive)
            totals[function] = inlined + sum(own.values())
        has_grid_barrier = any(isinstance(op, GridBarrierOp) for op in graph.all_ops())
        extra = _GRID_BARRIER_BYTES if space is Space.SHARED and has_grid_barrier else 0
        if sizes and (total := max(totals.values()) + extra) > limit:
            notes = ["this is the largest; each array counts as a multiple of 16 bytes"]
            if extra:
                notes.append(f"`fp.grid.sync()` takes {extra} of them")
            if survivors:
                notes.append("an array that a loop makes while it keeps the last one counts again")
            yield diagnose(
                graph,
                max(sizes, key=sizes.__getitem__),
                "E0405",
                f"the kernel's {space} arrays take {total:,} bytes, and the limit is {limit:,}",
                "use smaller arrays or a narrower dtype, or pass in a scratch array",
                notes,
            )
