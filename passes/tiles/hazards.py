"""Finds where accesses to tiles conflict with other accesses, and where threads may be missing."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xdsl.dialects.builtin import i1
from xdsl.ir import Operation, SSAValue
from xdsl.traits import MemoryWriteEffect

from ...core.types.value_types import Space
from ...dialects.attributes import KernelArrayType, array_type
from ...dialects.builder import Builder
from ...dialects.call_graph import CallGraph
from ...dialects.effects import effects_of
from ...dialects.ops.arrays import IndexOp
from ...dialects.ops.failure import AbandonOp
from ...dialects.ops.functions import CallOp
from ...dialects.ops.messages import CheckOp, RaiseOp
from ...dialects.ops.threads import CountOp, GridBarrierOp, SpinOp
from ...dialects.tiles.ops import ScratchOp, TileAccessOp, TileAtomicAddOp, TileWriteOp
from ...dialects.traits import MayRaise, Reads, Writes
from ..analysis.aliasing import ArrayOrigins, root_of
from ..analysis.launch import LaunchFacts
from ..analysis.uniformity import Uniformity, UniformityAnalysis
from ..expand.rewriting import when_unlikely
from ..gradients.memory import Memory, read_arrays, written_arrays

_READ, _WRITE, _ADD = "read", "write", "add"


class _Use(NamedTuple):
    """A kind of access to an array, which is None if it may be any."""

    root: SSAValue | None
    kind: str
    is_by_a_tile: bool


def _may_end_the_thread(op: Operation) -> bool:
    """A thread that waits also ends once a thread of another block has raised."""
    return MayRaise in effects_of(op) or isinstance(op, AbandonOp | SpinOp | GridBarrierOp)


class Hazards:
    """Describes the kernel as it is when the analysis is made, by the order of its ops."""

    def __init__(self, graph: CallGraph, launch: LaunchFacts) -> None:
        self._graph = graph
        self._origins = ArrayOrigins(graph.module, launch)
        memory = Memory(graph.ops[graph.entry], {})
        self.position, self.latest = memory.position, memory.latest
        self._failing = graph.reaching(_may_end_the_thread) | graph.cycles().keys()
        self._callees = {
            kind: graph.reaching(
                lambda op, effect=effect: effects_of(op) & {effect, MemoryWriteEffect}
            )
            for kind, effect in ((_READ, Reads), (_WRITE, Writes))
        }
        self._users = defaultdict[_Use, list[Operation]](list)
        for op in memory.ops:
            for use in self._uses(op):
                self._users[use].append(op)

    def _uses(self, op: Operation) -> Iterator[_Use]:
        if isinstance(op, CallOp):
            kinds = (x for x, found in self._callees.items() if self._graph.callee(op) in found)
            yield from (_Use(None, kind, False) for kind in kinds)
        elif isinstance(op, TileAccessOp):
            kind = _WRITE if isinstance(op, TileWriteOp) else _READ
            yield _Use(root_of(op.array), _ADD if isinstance(op, TileAtomicAddOp) else kind, True)
        elif any(isinstance(type, KernelArrayType) for type in op.operand_types):
            for kind, arrays in ((_READ, read_arrays(op)), (_WRITE, written_arrays(op))):
                for root in map(root_of, arrays):
                    if (
                        array_type(root).space is not Space.LOCAL
                        and type(root.owner) is not ScratchOp
                    ):
                        yield _Use(root, kind, False)

    def _rivals(self, op: Operation) -> Iterator[tuple[_Use, list[Operation]]]:
        """Yields the accesses that conflict with that of a tile, or with the reads in its body."""
        for own in {use for each in op.walk() for use in self._uses(each)}:
            for use, ops in self._users.items():
                is_apart = use.root and own.root and self._origins.never_overlap(use.root, own.root)
                if not is_apart and (use.kind != own.kind or use.kind == _WRITE):
                    yield use, ops

    def follows_a_rival(self, op: Operation) -> bool:
        """Returns whether an access that conflicts with `op` may run before it."""
        return any(self.position[ops[0]] < self.latest[op] for _, ops in self._rivals(op))

    def precedes_a_thread(self, op: Operation) -> bool:
        """Returns whether a conflicting access of single threads may run after `op`."""
        rivals = (ops for use, ops in self._rivals(op) if not use.is_by_a_tile)
        return any(self.latest[ops[-1]] > self.position[op] for ops in rivals)

    def may_fail(self, op: Operation) -> bool:
        """Returns whether `op` itself may end the thread."""
        is_call = isinstance(op, CallOp) and self._graph.callee(op) in self._failing
        return is_call or _may_end_the_thread(op)

    @functools.cached_property
    def _first_loss(self) -> int:
        """The position of the first op that may end some threads of a block and not the others."""
        failing = [op for op in self.position if self.may_fail(op)]
        analysis = UniformityAnalysis(self._graph, is_race_free=True) if failing else None
        for op in failing:
            assert analysis is not None
            agree = all(analysis.of(operand) >= Uniformity.BLOCK for operand in op.operands)
            is_check = isinstance(op, CheckOp | IndexOp | RaiseOp)
            if not (is_check and agree and analysis.is_convergent(op)):
                return self.position[op]
        return len(self.position)

    def may_lack_threads(self, op: Operation) -> bool:
        """Returns whether some threads of the block may have raised before `op`.

        Ask before the module changes.
        """
        return self._first_loss < self.latest[op]


def require_all_threads(ir: Builder, threads: int) -> None:
    """Inserts code that ends the block if a thread has raised.

    Tensor cores would wait for that thread for ever, and so would the others for its copies.
    """
    present = ir.value(CountOp(ir.constant(1, i1)))
    with when_unlikely(ir, ir.compare("ne", present, threads)):
        ir.add(AbandonOp())
