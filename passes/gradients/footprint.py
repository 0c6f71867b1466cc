"""Summarises, for the host, how a kernel or its derived kernel uses the arrays that it is given."""

from collections.abc import Collection
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from ...dialects.call_graph import CallGraph
from ...dialects.ops.atomics import AtomicLoadOp
from .flows import Contents, Flows
from .memory import Memory, parameters_in, read_arrays, written_arrays
from .refusals import depends_on_timing
from .reverse.shadows import is_extreme


class Footprint(NamedTuple):
    """The arrays are given by their parameters' names."""

    read: frozenset[str]
    written: frozenset[str]
    ranked: frozenset[str]
    """The arrays that only atomic minima and maxima write, and only atomic loads read."""
    flows: dict[str, frozenset[str]]
    """For each array that is read, the arrays that its derivative may pass on to."""
    is_repeatable: bool
    """Whether a second launch on equal arguments gives the same results, rounding aside."""


def footprint_of(module: ModuleOp, aliased: Collection[str]) -> Footprint:
    """Returns the footprint of a launch in which the arrays in `aliased` may share memory."""
    graph = CallGraph(module)
    ops, names = graph.all_ops(), parameters_in(graph)
    apart, together = Memory(ops, names, (), graph), Memory(ops, names, aliased, graph)
    flows, arrays = Flows(together, graph), set(names.values())
    read = arrays.intersection(apart.roots(a for op in ops for a in read_arrays(op)))
    written = arrays.intersection(apart.roots(a for op in ops for a in written_arrays(op)))

    def reached(name: str) -> frozenset[str]:
        found = flows.downstream(flows.contents([name]))
        return frozenset(x for x in written if Contents(together.region(x)) in found)

    def is_ranked(name: str) -> bool:
        readers = apart.plain_readers(name)
        return all(map(is_extreme, apart.writers[name])) and all(
            isinstance(x, AtomicLoadOp) for x in readers
        )

    is_timed = (op for op in ops if depends_on_timing(op, together))
    return Footprint(
        frozenset(read),
        frozenset(written),
        frozenset(filter(is_ranked, written)),
        {name: reached(name) for name in read},
        not any(result.first_use for op in is_timed for result in op.results),
    )
