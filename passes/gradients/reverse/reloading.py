"""Lets the reverse sweep fill a shared tile again, so that nothing of it has to be saved.

That suits a loop in which each iteration stores to the same elements of a tile, waits at a barrier,
and then reads the tile. Whatever an iteration reads, it has stored itself.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from ....core.types.value_types import Space
from ....dialects.attributes import array_type
from ....dialects.effects import effects_of
from ....dialects.ops.arrays import AllocOp, LoadOp, StoreOp
from ....dialects.ops.control import ExitOp, ForOp, IfOp, ancestors
from ....dialects.ops.threads import BarrierOp
from ....dialects.traits import MayRaise
from ...analysis.flow import carried_values
from ..memory import Memory, is_array
from ..variables import exit_test


class Reload(NamedTuple):
    """A tile, and the op of the loop's body that fills it: a store, or a nest around stores."""

    tile: SSAValue
    fill: Operation
    stores: Sequence[Operation]


def plan_reloading(block: Block, memory: Memory) -> list[Reload]:
    """Returns the shared arrays of a kernel that the reverse sweep can fill again."""
    found: list[Reload] = []
    for alloc in (op for op in block.ops if isinstance(op, AllocOp)):
        tile, stores = alloc.result, memory.writers.get(alloc.result, [])
        if array_type(tile).space is not Space.SHARED or not stores:
            continue
        nest = [stores[0], *ancestors(stores[0])]
        fill = next((op for op in nest if _is_a_loop_of_a_block(op.parent_op())), None)
        if fill and _is_only_read_after(fill, tile, memory) and _is_steady(fill, stores, memory):
            found.append(Reload(tile, fill, stores))
    return found


def _is_a_loop_of_a_block(op: Operation | None) -> bool:
    """Returns whether all threads of the block run each iteration of `op` together."""
    if not isinstance(op, ForOp) or exit_test(op):
        return False
    return any(isinstance(inner, BarrierOp) for inner in op.body.block.ops)


def _is_only_read_after(fill: Operation, tile: SSAValue, memory: Memory) -> bool:
    """Returns whether only `fill` writes the tile, and only the rest of its iteration reads it."""
    loop, end = fill.parent_op(), max(memory.position[op] for op in fill.walk())
    assert loop is not None
    return (
        all(loop.is_ancestor(use.operation) for use in tile.uses)
        and not any(map(is_array, loop.results))
        and all(fill.is_ancestor(op) for op in memory.writers[tile])
        and all(
            isinstance(op, LoadOp) and memory.position[op] > end
            for op in memory.readers.get(tile, ())
        )
    )


def _is_steady(fill: Operation, stores: Sequence[Operation], memory: Memory) -> bool:
    """Returns whether `fill` can run again, and always stores to the same elements."""
    pending: list[SSAValue] = []
    for store in stores:
        if not isinstance(store, StoreOp) or len(memory.roots([store.array])) > 1:
            return False
        pending += [store.array, *store.indices]
        for op in (x for x in ancestors(store) if fill.is_ancestor(x)):
            if not (isinstance(op, IfOp) or (isinstance(op, ForOp) and not exit_test(op))):
                return False
            pending += op.operands[:3]
    is_repeatable = all(
        isinstance(op, IfOp | ForOp | ExitOp | StoreOp) or _is_fixed(op, memory)
        for op in fill.walk()
    )
    return is_repeatable and all(_are_invariant(pending, fill, memory))


def _is_fixed(op: Operation, memory: Memory) -> bool:
    """Returns whether `op` always gives the same results for the same operands."""
    if isinstance(op, LoadOp):
        return memory.writers.keys().isdisjoint(memory.regions([op.array]))
    return not op.regions and effects_of(op) <= {MayRaise}


def _are_invariant(pending: list[SSAValue], fill: Operation, memory: Memory) -> Iterator[bool]:
    """Yields False if a value may differ from one run of `fill` to the next."""
    seen = set(pending)
    while pending:
        value = pending.pop()
        op = value.owner if isinstance(value.owner, Operation) else value.owner.parent_op()
        if op is None or op not in memory.position or isinstance(op, AllocOp):
            continue
        if isinstance(value.owner, Block):  # of the loops inside `fill`, the bounds are pending
            yield isinstance(op, ForOp) and fill.is_ancestor(op) and value not in carried_values(op)
        else:
            yield _is_fixed(op, memory)
            pending += (fresh := [x for x in op.operands if x not in seen])
            seen.update(fresh)
