"""Finds the arrays that each access may touch, and the ones that change while a thread runs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from xdsl.dialects import arith
from xdsl.ir import Operation, SSAValue
from xdsl.traits import MemoryWriteEffect

from ...dialects import module as header
from ...dialects.attributes import KernelArrayType, array_type
from ...dialects.call_graph import CallGraph
from ...dialects.effects import possible_effects
from ...dialects.ops.arrays import DynamicSharedOp, FieldOp, ViewOp, WordOp
from ...dialects.ops.atomics import AtomicOp
from ...dialects.ops.control import ForOp, LoopOp
from ...dialects.ops.functions import ArgumentOp, CallOp, ReturnOp, function_of
from ...dialects.traits import Reads, Writes
from ..analysis.flow import Edge, control_edges

Root: TypeAlias = str | SSAValue
"""An array that is not a view: a parameter's name, or else the value that first holds it."""

_DYNAMIC_SHARED = "<dynamic shared memory>"


def is_array(value: SSAValue) -> bool:
    return isinstance(value.type, KernelArrayType)


def parameters_in(graph: CallGraph) -> dict[SSAValue, str]:
    """Returns the name of each value that is one of the kernel's parameters."""
    names = (parameter.name for parameter in header.layout_of(graph.module).parameters)
    found = dict[SSAValue, str](zip(graph.entry.body.block.args, names, strict=False))
    return found | {
        x.result: x.parameter_name for x in graph.all_ops() if isinstance(x, ArgumentOp)
    }


def passing_edges(op: Operation, graph: CallGraph | None) -> Iterator[Edge]:
    """Yields each value that `op` passes on unchanged, or as a view, with the one that gets it."""
    if isinstance(op, ViewOp | FieldOp | WordOp):
        yield op.array, op.results[0]
    elif isinstance(op, arith.SelectOp):
        yield from ((op.lhs, op.result), (op.rhs, op.result))
    elif graph and isinstance(op, CallOp):
        yield from zip(op.operands, graph.callee(op).body.block.args, strict=True)
    elif graph and isinstance(op, ReturnOp) and (function := function_of(op)):
        for _, call in graph.callers[function]:
            yield from zip(op.operands, call.results, strict=True)
    else:
        yield from control_edges(op)


def read_arrays(op: Operation) -> list[SSAValue]:
    if not op.operands or isinstance(op, CallOp):
        return []
    if MemoryWriteEffect in (effects := possible_effects(type(op))):  # such as an extern's call
        return [value for value in op.operands if is_array(value)]
    return Reads.arrays_of(op) if Reads in effects else []


def written_arrays(op: Operation) -> list[SSAValue]:
    if MemoryWriteEffect in (effects := possible_effects(type(op))):
        return [value for value in read_arrays(op) if not array_type(value).readonly]
    return Writes.arrays_of(op) if Writes in effects else []


class Memory:
    """The accesses of some ops, which are in program order, by the roots that they may touch.

    The roots in `aliased` may share memory, so `region` maps them all to one.
    """

    def __init__(
        self,
        ops: Sequence[Operation],
        names: Mapping[SSAValue, str],
        aliased: Collection[Root] = (),
        graph: CallGraph | None = None,
    ) -> None:
        self.ops, self.names = ops, names
        self._shared_region = dict.fromkeys(aliased, next(iter(aliased), ""))
        self._sources = defaultdict[SSAValue, list[SSAValue]](list)
        for op in ops:
            for source, target in (
                passing_edges(op, graph) if any(map(is_array, op.operands)) else ()
            ):
                self._sources[target].append(source)
        self._origins: dict[SSAValue, list[SSAValue]] = {}
        self.readers = defaultdict[Root, list[Operation]](list)
        self.writers = defaultdict[Root, list[Operation]](list)
        self.position = {op: at for at, op in enumerate(ops)}
        self.latest: dict[Operation, int] = {}
        """For each op, the last position whose op may run before it: the end of any loop around."""
        outermost: dict[Operation | None, Operation | None] = {}
        for op in ops:
            is_loop = isinstance(op, ForOp | LoopOp)
            outermost[op] = outermost.get(op.parent_op()) or (op if is_loop else None)
            for region in self.regions(read_arrays(op)):
                self.readers[region].append(op)
            for region in self.regions(written_arrays(op)):
                self.writers[region].append(op)
        ends = {outermost[op]: at + 1 for at, op in enumerate(ops)}
        self.latest = {op: ends[x] if (x := outermost[op]) else at for at, op in enumerate(ops)}

    def origins(self, array: SSAValue) -> list[SSAValue]:
        """Returns the arrays that are not views, and that `array` may be or be a view of."""
        if (found := self._origins.get(array)) is None:
            pending, seen = [array], {array}
            for value in pending:
                fresh = [x for x in dict.fromkeys(self._sources.get(value, ())) if x not in seen]
                seen.update(fresh)
                pending += fresh
            found = self._origins[array] = [x for x in pending if x not in self._sources]
        return found

    def root(self, origin: SSAValue) -> Root:
        is_dynamic = isinstance(origin.owner, DynamicSharedOp)
        return _DYNAMIC_SHARED if is_dynamic else self.names.get(origin, origin)

    def region(self, root: Root) -> Root:
        return self._shared_region.get(root, root)

    def roots(self, arrays: Iterable[SSAValue]) -> list[Root]:
        return list({self.root(x): None for array in arrays for x in self.origins(array)})

    def regions(self, arrays: Iterable[SSAValue]) -> list[Root]:
        return list(dict.fromkeys(map(self.region, self.roots(arrays))))

    def plain_readers(self, region: Root) -> list[Operation]:
        """Returns the ops that read a region, except updates whose old value is not used."""
        readers = self.readers.get(region, ())
        return [op for op in readers if not op.results or any(x.first_use for x in op.results)]

    def changing(self) -> set[Root]:
        """Returns the regions that may be read after they have been written."""
        return {
            region
            for region, writers in self.writers.items()
            for op in self.plain_readers(region)
            if self.position[writers[0]] <= self.latest[op] or isinstance(op, AtomicOp)
        }
