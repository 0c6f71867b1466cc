"""Finds the arrays behind views, and tells or tests whether two arrays overlap."""

import functools
import itertools

from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp, i1
from xdsl.ir import Operation, SSAValue
from xdsl.traits import MemoryWriteEffect

from ...core.types.value_types import Space
from ...dialects import module as header
from ...dialects.attributes import KernelArrayType, array_type
from ...dialects.builder import Builder
from ...dialects.call_graph import CallGraph
from ...dialects.effects import effects_of
from ...dialects.ops.arrays import SHORT_MARGIN, AllocOp, ExtentOp, FieldOp, StrideOp, ViewOp
from ...dialects.ops.atomics import AtomicOp, OrderedOp
from ...dialects.ops.functions import ArgumentOp, CallOp, ReturnOp, function_of
from ...dialects.ops.threads import SpinOp
from ...dialects.ops.vectors import AddressOp
from ...dialects.traits import Atomic, OrdersMemory, Reads, Synchronizes, Writes
from .launch import LaunchFacts
from .lifetimes import alias_edges

ALIGNMENTS = (16, 8, 4)
"""The alignments in bytes that may be assumed for the rows of an argument, best first."""
_MOST_PAIRS = 64
"""The most pairs of arrays that a launch tests for overlap."""


def root_of(array: SSAValue) -> SSAValue:
    """Returns the array that `array` is a view of, or itself if it is none."""
    while isinstance(op := array.owner, ViewOp | FieldOp):
        array = op.array
    return array


class ArrayOrigins:
    """Tells how a kernel uses its array arguments, and which of them cannot overlap.

    Arguments go by the names that `LaunchFacts.name_of` gives them.
    """

    def __init__(self, module: ModuleOp, launch: LaunchFacts) -> None:
        self._module, self._launch = module, launch

    @functools.cached_property
    def _graph(self) -> CallGraph:
        return CallGraph(self._module)

    @functools.cached_property
    def _ops(self) -> set[Operation]:
        return set(self._graph.all_ops())

    @functools.cached_property
    def is_written(self) -> dict[str | None, bool]:
        """For each argument whose elements are accessed, whether any may be written.

        The key None stands for the arguments that have no name.
        """
        graph, found = self._graph, dict[str | None, bool]()
        named = (op.result for op in graph.all_ops() if isinstance(op, ArgumentOp))
        for root in (*graph.entry.body.block.args, *named):
            if isinstance(root.type, KernelArrayType) and (uses := self._accesses(root)):
                name = self._launch.name_of(root)
                found[name] = found.get(name, False) or any(uses)
        return found

    def _accesses(self, root: SSAValue) -> set[bool]:
        """Returns whether each access through `root`, or through an alias of it, may write."""
        graph, found, seen, pending = self._graph, set[bool](), {root}, [root]
        while pending:
            array, aliases = pending.pop(), list[SSAValue]()
            for use in array.uses:
                op, effects = use.operation, effects_of(use.operation)
                if op not in self._ops:  # capture may have tried an op, and then left it out
                    continue
                if isinstance(op, CallOp):
                    aliases.append(graph.callee(op).body.block.args[use.index])
                elif isinstance(op, ReturnOp) and (function := function_of(op)):
                    aliases += [call.results[use.index] for _, call in graph.callers[function]]
                elif effects.isdisjoint((Reads, Writes, Atomic, MemoryWriteEffect)):
                    aliases += [alias for source, alias in alias_edges(op) if source is array]
                else:
                    is_plain = effects.isdisjoint((Atomic, MemoryWriteEffect))
                    found.add(not is_plain or array in Writes.arrays_of(op))
            pending += [alias for alias in aliases if alias not in seen]
            seen.update(aliases)
        return found

    def _conflicts(self) -> list[tuple[str | None, str | None]]:
        """Returns the pairs of arguments of which at least one is written."""
        uses = self.is_written
        writers = [name for name, is_written in uses.items() if is_written]
        readers = [name for name, is_written in uses.items() if not is_written]
        return [*itertools.combinations(writers, 2), *itertools.product(writers, readers)]

    def _is_tractable(self) -> bool:
        # A derived kernel has an adjoint beside each array, and so four times the pairs.
        most = _MOST_PAIRS * (4 if header.ADDED in self._module.attributes else 1)
        return sum(self.is_written.values()) * len(self.is_written) <= most

    def assume_disjoint(self) -> None:
        """Assumes that a written argument overlaps no other, wherever that holds for the launch."""
        for a, b in self._conflicts() if self._is_tractable() else ():
            if a and b:
                self._launch.assume(_disjoint(a, b))

    def are_disjoint(self, a: SSAValue, b: SSAValue) -> bool:
        """Returns whether two arrays are assumed to share no memory."""
        first, second = (self._launch.name_of(root_of(array)) for array in (a, b))
        return bool(first and second and self._launch.is_assumed(_disjoint(first, second)))

    def never_overlap(self, a: SSAValue, b: SSAValue) -> bool:
        """As `are_disjoint`, but it also knows that each allocation is a memory of its own."""
        first, second = root_of(a), root_of(b)
        if isinstance(first.owner, AllocOp) and isinstance(second.owner, AllocOp):
            return first is not second
        spaces = {array_type(a).space, array_type(b).space}
        return (len(spaces) > 1 and Space.GENERIC not in spaces) or self.are_disjoint(a, b)

    def exclusive(self) -> set[str]:
        """Returns the arguments whose elements change only by this thread's stores through them.

        Such an argument is `restrict`, as C says. LLVM moves its accesses even across barriers and
        fences, so in a kernel that has any, only the arguments that are never written qualify.
        """
        ops = self._graph.all_ops()
        if not self._is_tractable() or _may_receive_data(ops):
            return set()
        is_shared = any(effects_of(op) & {Atomic, Synchronizes, OrdersMemory} for op in ops)
        names = {name for name, written in self.is_written.items() if not (written and is_shared)}
        for a, b in self._conflicts():
            if not (a and b and self._launch.is_assumed(_disjoint(a, b))):
                names -= {a, b}
        return {name for name in names if name}

    def row_alignment(self, name: str | None) -> int | None:
        """Returns the assumed alignment of the rows of an argument, if there is one."""
        launch = self._launch
        sizes = (x for x in ALIGNMENTS if name and launch.is_assumed(alignment_condition(name, x)))
        return next(sizes, None)

    def start_alignment(self, name: str) -> int | None:
        """Returns the assumed alignment of an argument's first element, if there is one."""
        sizes = (x for x in ALIGNMENTS if self._launch.is_assumed(start_condition(name, x)))
        return next(sizes, None)

    def is_short(self, array: SSAValue) -> bool:
        """Returns whether an array is short enough for an access to it to have `i32` indices."""
        type = array_type(array)
        if type.space in (Space.SHARED, Space.LOCAL):
            return True
        name = self._launch.name_of(root_of(array))
        names = [name] if name else list(self.is_written)
        most = (2**31 - 1 - SHORT_MARGIN) * type.alignment
        return self._launch.is_known and all(
            each and self._launch.assume_within(f"span({each})", None, most) for each in names
        )


def alignment_condition(name: str, size: int) -> str:
    return f"aligned({name}, {size})"


def start_condition(name: str, size: int) -> str:
    return f"divides({size}, {name}.address)"


def _disjoint(a: str, b: str) -> str:
    return f"disjoint({min(a, b)}, {max(a, b)})"


def _may_receive_data(ops: list[Operation]) -> bool:
    """Whether the kernel may see writes that the host, another launch or foreign code makes."""
    if any(isinstance(op, SpinOp) or MemoryWriteEffect in effects_of(op) for op in ops):
        return True
    observes = any(
        isinstance(op, AtomicOp)
        and array_type(op.array).space is not Space.SHARED
        and any(result.first_use for result in op.results)
        for op in ops
    )
    return observes and any(isinstance(x, OrderedOp) and OrdersMemory in effects_of(x) for x in ops)


def base_array(array: SSAValue, inside: set[Operation]) -> SSAValue | None:
    """Returns the array that `array` is a view of, or None if a loop's own ops produce it.

    `inside` holds the ops of that loop.
    """
    while isinstance(op := array.owner, ViewOp | FieldOp) and op in inside:
        array = op.array
    owner = array.owner
    return None if (owner if isinstance(owner, Operation) else owner.first_op) in inside else array


def build_disjoint_test(ir: Builder, pairs: list[tuple[SSAValue, SSAValue]]) -> SSAValue:
    """Builds a condition that is true if the two arrays of each pair share no byte."""
    ranges = {array: _byte_range(ir, array) for array in dict.fromkeys(x for p in pairs for x in p)}
    holds = ir.constant(1, i1)
    for a, b in pairs:
        either = (
            ir.compare("sle", ranges[a][1], ranges[b][0]),
            ir.compare("sle", ranges[b][1], ranges[a][0]),
        )
        holds = ir.apply(arith.AndIOp, holds, ir.apply(arith.OrIOp, *either))
    return holds


def _byte_range(ir: Builder, array: SSAValue) -> tuple[SSAValue, SSAValue]:
    """Builds the lowest address of an array, and the address just past its highest byte."""
    type, zero = array_type(array), ir.constant(0)
    low = ir.value(AddressOp(array))
    high = ir.apply(arith.AddiOp, low, ir.constant(type.element.size))
    for axis in range(type.ndim):
        last = ir.apply(arith.SubiOp, ir.value(ExtentOp(array, axis)), ir.constant(1))
        reach = ir.apply(arith.MuliOp, last, ir.value(StrideOp(array, axis)))
        if axis != type.unit_axis:
            low = ir.apply(arith.AddiOp, low, ir.apply(arith.MinSIOp, reach, zero))
            reach = ir.apply(arith.MaxSIOp, reach, zero)
        high = ir.apply(arith.AddiOp, high, reach)
    return low, high
