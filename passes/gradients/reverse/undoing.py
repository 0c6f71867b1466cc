"""Lets the reverse sweep read a local or shared array again, by undoing the stores to it.

A tile that is stored once and then read in a loop would otherwise be saved once for each load. With
an undo log each store saves the one value that it overwrites.
"""

from collections.abc import Collection
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from ....core.types.value_types import Space
from ....dialects.attributes import array_type
from ....dialects.builder import Builder
from ....dialects.ops.arrays import AllocOp, LoadOp, StoreOp
from ....dialects.ops.control import ancestors
from ....dialects.ops.threads import BarrierOp
from ....dialects.traits import Cooperates
from ..memory import Memory
from ..variables import Loop, with_ancestors
from .ownership import are_apart
from .shadows import clear


class Undoing(NamedTuple):
    old_values: dict[Operation, SSAValue]
    """For each store that is to be undone, the value that it overwrites."""
    quiet_loops: dict[Operation, Operation]
    """For each load that can be run again, the outermost loop in which its array stays the same."""


def plan_undoing(
    block: Block, memory: Memory, block_axes: int, reloaded: Collection[SSAValue] = ()
) -> Undoing:
    """Makes the forward sweep load each old value. Threads differ along the first `block_axes`."""
    found, changing = Undoing({}, {}), memory.changing() - set(reloaded)
    cooperating = with_ancestors(op for op in memory.ops if op.has_trait(Cooperates))
    for alloc in (op for op in block.ops if isinstance(op, AllocOp) and op.result in changing):
        root, is_shared = alloc.result, array_type(alloc.result).space is Space.SHARED
        stores = [op for op in memory.writers[root] if isinstance(op, StoreOp)]
        is_plain = stores == memory.writers[root] and all(
            memory.roots([op.array]) == [root] and not is_in_a_function(op, block) for op in stores
        )
        # Two threads that store to one element would undo that in any order.
        if not is_plain or (is_shared and not are_apart(stores, block_axes, in_a_block=True)):
            continue
        noisy, loops = with_ancestors(stores) | cooperating, dict[Operation, Operation]()
        for op in memory.readers[root]:
            quiet = [
                x
                for x in ancestors(op)
                if isinstance(x, Loop) and x in memory.position and x not in noisy
            ]
            if quiet and isinstance(op, LoadOp) and memory.roots([op.array]) == [root]:
                loops[op] = quiet[-1]
        if loops:
            found.quiet_loops.update(loops)
            for op in stores:
                found.old_values[op] = Builder.before(op).value(LoadOp(op.array, op.indices))
            clear(ir := Builder.after(alloc), root)  # so that no old value is uninitialised
            if is_shared:
                ir.add(BarrierOp())
    return found


def is_in_a_function(op: Operation, block: Block) -> bool:
    """Returns whether `op` is in the body of a collective or a rule, which is not reversed."""
    return not any(outer.parent is block for outer in with_ancestors([op]))
