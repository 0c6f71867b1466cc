"""`hoist-loads`: starts the loads of straight code together, ahead of the stores between them."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import IntegerType, ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ..core.types.value_types import Space
from ..dialects import module as header
from ..dialects.attributes import KernelArrayType, array_type
from ..dialects.builder import constant_value
from ..dialects.call_graph import CallGraph
from ..dialects.effects import effects_of
from ..dialects.ops.arrays import AccessOp, LoadOp
from ..dialects.traits import Atomic, Reads, Writes
from .analysis.aliasing import ArrayOrigins
from .analysis.launch import LaunchFacts

_MOST_LOADS = 16
"""The most loads that start together, since each needs a register."""
_MOST_WRITES = 64
"""The most writes that a load is moved past, so that the pass takes linear time."""


@dataclass(frozen=True)
class HoistLoads(ModulePass):
    """Moves each load from an argument in front of the writes that cannot touch its element.

    An assembler takes any two addresses to overlap, so a GPU would wait for each load in turn. A
    derived kernel has many such loads, one for each adjoint. The CPU's code is left alone.
    """

    name = "hoist-loads"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not header.target_of(op).vector_bytes:
            return
        graph, origins = CallGraph(op), ArrayOrigins(op, LaunchFacts(op))
        for block in {
            each.parent: None for each in graph.ops[graph.entry] if _loads_from_an_argument(each)
        }:
            assert block is not None
            _hoist_in(block, origins)


def _loads_from_an_argument(op: Operation) -> bool:
    return isinstance(op, LoadOp) and array_type(op.array).space not in (Space.SHARED, Space.LOCAL)


def _hoist_in(block: Block, origins: ArrayOrigins) -> None:
    run = _Run(origins)
    for op in list(block.ops):
        effects = effects_of(op)
        is_access = isinstance(op, AccessOp) and effects <= {Reads, Writes, Atomic}
        if op.regions or (effects and not is_access) or run.is_full:
            run = _Run(origins)
        else:
            run.add(op)


class _Run:
    """Consecutive ops that all run if the first does, and that do not order memory."""

    def __init__(self, origins: ArrayOrigins) -> None:
        self._origins, self._loads = origins, 0
        self._staying: dict[Operation, int] = {}
        """The ops that have not moved, in order. What moves goes in front of them."""
        self._writes: list[AccessOp] = []
        self._count = 0

    @property
    def is_full(self) -> bool:
        return self._loads == _MOST_LOADS or len(self._writes) == _MOST_WRITES

    def add(self, op: Operation) -> None:
        self._staying[op], self._count = self._count, self._count + 1
        if not isinstance(op, AccessOp):
            return
        if effects_of(op) - {Reads}:
            self._writes.append(op)
        elif _loads_from_an_argument(op) and all(
            self._are_apart(op, each) for each in self._writes
        ):
            self._loads += 1
            moving = self._with_address(op)
            first = next((each for each in self._staying if each not in moving), None)
            for each in sorted(moving, key=self._staying.__getitem__):
                if first and self._staying[first] < self._staying[each]:
                    each.detach()
                    assert first.parent is not None
                    first.parent.insert_op_before(each, first)
                del self._staying[each]

    def _with_address(self, load: Operation) -> set[Operation]:
        """Returns a load with the ops that give its address, or nothing if one has to stay."""
        found, pending = {load}, [load]
        while pending:
            for value in pending.pop().operands:
                op = value.owner
                if isinstance(op, Operation) and op in self._staying and op not in found:
                    if effects_of(op) or not isinstance(value.type, IntegerType | KernelArrayType):
                        return set()
                    found.add(op)
                    pending.append(op)
        return found

    def _are_apart(self, a: AccessOp, b: AccessOp) -> bool:
        if a.array is not b.array:
            return self._origins.never_overlap(a.array, b.array)
        differing = [at for at, x in enumerate(a.indices) if not _are_equal(x, b.indices[at])]
        if differing != [axis := array_type(a.array).unit_axis] or axis is None:
            return False
        return None not in (constant_value(a.indices[axis]), constant_value(b.indices[axis]))


def _are_equal(a: SSAValue, b: SSAValue) -> bool:
    return a is b or (constant_value(a) is not None and constant_value(a) == constant_value(b))
