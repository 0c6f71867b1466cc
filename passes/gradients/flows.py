"""Follows derivatives through values and memory, to find the ones that are active."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from xdsl.dialects import arith, math
from xdsl.ir import Operation, SSAValue

from ...core.types.value_types import RecordType
from ...dialects.attributes import array_type, is_inexact
from ...dialects.call_graph import CallGraph
from ...dialects.ops.arrays import AccessOp, IndexOp
from ...dialects.ops.collectives import CollectiveOp, CollectiveScanOp, CombiningOp
from ...dialects.ops.control import ExitOp, ForOp, IfOp, LoopOp
from ...dialects.ops.derivatives import CustomVjpOp, StopGradientOp
from ...dialects.ops.functions import CallOp, ReturnOp
from ...dialects.ops.numbers import MathOp
from ...dialects.tiles.ops import MapOp, TileAccessOp
from ...dialects.tiles.types import is_tile, tile_type
from ..analysis.flow import Edge, reached_along
from .memory import Memory, Root, is_array, passing_edges, read_arrays, written_arrays
from .variables import terminator

_PIECEWISE_CONSTANT = (
    *(arith.CmpfOp, arith.CmpiOp, arith.FPToSIOp, arith.FPToUIOp, IndexOp, StopGradientOp),
    *(math.FloorOp, math.CeilOp, math.TruncOp, math.RoundOp, math.RoundEvenOp),
)
_ONLY_PASSING = (arith.SelectOp, ExitOp, IfOp, ForOp, LoopOp, CallOp, ReturnOp)


def holds_inexact(value: SSAValue) -> bool:
    """Returns whether a value is a float, a complex number or a tile of floats."""
    return tile_type(value).element.kind == "f" if is_tile(value) else is_inexact(value.type)


class Contents(NamedTuple):
    """The node that stands for all elements of a region of memory."""

    region: Root


class Flows:
    """A graph with an edge wherever a derivative may pass from one value or array to another.

    It also follows the bits of a float through integers, so that such code can be refused. For the
    same reason, the summary of a whole call `graph` follows what bypasses a custom rule.
    """

    def __init__(self, memory: Memory, graph: CallGraph | None = None) -> None:
        self.memory, self._is_summary = memory, graph is not None
        self._next = defaultdict[Hashable, list[Hashable]](list)
        self._previous = defaultdict[Hashable, list[Hashable]](list)
        for op in memory.ops:
            passed = (edge for edge in passing_edges(op, graph) if not is_array(edge[0]))
            for source, target in (*passed, *self._edges(op)):
                self._next[source].append(target)
                self._previous[target].append(source)

    def contents(self, roots: Iterable[Root]) -> list[Contents]:
        return [Contents(self.memory.region(root)) for root in roots]

    def _edges(self, op: Operation) -> Iterator[tuple[Hashable, Hashable]]:
        if isinstance(op, MapOp):
            yield from zip(op.tiles, op.body.block.args, strict=True)
            yield terminator(op.body.block).operands[0], op.result
            return
        if isinstance(op, _ONLY_PASSING + _PIECEWISE_CONSTANT) or not op.operands:
            return
        if isinstance(op, CollectiveOp):
            yield from _through_collective(op)
            return
        numbers = [x for x in op.operands if not is_array(x)]
        if isinstance(op, AccessOp):
            numbers = op.operands[1 + len(op.indices) :]
        elif isinstance(op, TileAccessOp):
            numbers = op.operands[-1:]
        elif isinstance(op, CustomVjpOp):
            numbers = op.operands if self._is_summary else op.inputs
        elif isinstance(op, math.CopySignOp):
            numbers = numbers[:1]
        elif isinstance(op, MathOp) and op.function.data == "logb":
            numbers = []
        read, results = read_arrays(op), [x for x in op.results if not is_array(x)]
        if results and not any(map(holds_inexact, results)):
            read = [array for array in read if not self._is_part_of_a_record(array)]
        yield from ((x, op) for x in (*numbers, *self.contents(self.memory.roots(read))))
        if op.regions and not isinstance(op, CustomVjpOp):
            yield from ((x, op) for x in terminator(op.regions[0].block).operands)
        written = self.contents(self.memory.roots(written_arrays(op)))
        yield from ((op, x) for x in (*results, *written))

    def _is_part_of_a_record(self, array: SSAValue) -> bool:
        origins = self.memory.origins(array)
        return all(isinstance(array_type(x).element, RecordType) for x in origins)

    def downstream(self, starts: Iterable[Hashable]) -> set[Hashable]:
        return reached_along(starts, self._next)

    def upstream(self, ends: Iterable[Hashable]) -> set[Hashable]:
        return reached_along(ends, self._previous)


def _through_collective(op: CollectiveOp) -> Iterator[Edge]:
    groups: list[Sequence[SSAValue]] = [op.results]
    if isinstance(op, CombiningOp):
        arguments, count = op.body.block.args, len(op.values)
        groups += arguments[:count], arguments[count:]
    sources = [op.values, *([op.initial] if isinstance(op, CollectiveScanOp) else ())]
    sources += [terminator(region.block).operands for region in op.regions]
    yield from (pair for a in sources for b in groups for pair in zip(a, b, strict=False))


class Activity:
    """The values and the memory that both depend on an input and affect an output."""

    def __init__(
        self, flows: Flows, inputs: Iterable[Hashable], outputs: Iterable[Hashable]
    ) -> None:
        self.memory, self.varied = flows.memory, flows.downstream(inputs)
        self.useful = flows.upstream(outputs)
        self._active = self.varied & self.useful

    def __contains__(self, node: Hashable) -> bool:
        return node in self._active

    def holds(self, root: Root) -> bool:
        """Returns whether an array's elements are active."""
        return Contents(self.memory.region(root)) in self._active

    def writes(self, op: Operation) -> bool:
        """Returns whether `op` may write active memory."""
        return any(map(self.holds, self.memory.roots(written_arrays(op))))

    def gives(self, op: Operation) -> bool:
        """Returns whether a result of `op` is active."""
        return any(result in self._active for result in op.results)
