"""Finds the ops that limit how early a load can be issued, looking through calls."""

from xdsl.ir import Operation
from xdsl.traits import RecursiveMemoryEffect

from ...core.types.value_types import Space
from ...dialects.attributes import array_type
from ...dialects.call_graph import CallGraph
from ...dialects.effects import effects_of
from ...dialects.ops.arrays import AccessOp
from ...dialects.ops.functions import CallOp
from ...dialects.traits import Atomic, LeavesRegion, MayRaise, Reads, Writes

_HARMLESS = frozenset({Reads, MayRaise, LeavesRegion, RecursiveMemoryEffect})
"""The effects that cannot change the value that a load reads."""
_HARMLESS_ELSEWHERE = _HARMLESS | {Writes, Atomic}
"""The effects that cannot change what a load reads from an array that does not overlap."""


class LoadObstacles:
    """Tells which ops of a module may raise, and which ones no load may move across."""

    def __init__(self, graph: CallGraph) -> None:
        self._graph = graph
        self._raising = graph.reaching(lambda op: MayRaise in effects_of(op))
        self._blocking = graph.reaching(
            lambda op: not (effects_of(op) <= _HARMLESS or isinstance(op, CallOp))
        )

    def may_raise(self, op: Operation) -> bool:
        """Returns whether `op` may raise, itself or in a function that it calls."""
        if isinstance(op, CallOp):
            return self._graph.callee(op) in self._raising
        return MayRaise in effects_of(op)

    def blocks_all_loads(self, op: Operation) -> bool:
        """Returns whether no load may move across `op`, whichever array it reads.

        A plain or relaxed access to one element does not block all loads, since a test for overlap
        can show that it is harmless. The ops in the regions of `op` have to be asked separately.
        """
        if isinstance(op, CallOp):
            return self._graph.callee(op) in self._blocking
        return not effects_of(op) <= (
            _HARMLESS_ELSEWHERE if isinstance(op, AccessOp) else _HARMLESS
        )


def blocks_overlapping_loads(op: AccessOp) -> bool:
    """Returns whether a load of global memory may move across `op` only if they do not overlap.

    That holds for an atomic load too: a later load of its element must not see an older value.
    """
    is_global = array_type(op.array).space in (Space.GLOBAL, Space.GENERIC)
    return is_global and not effects_of(op) <= _HARMLESS
