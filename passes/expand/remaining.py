"""Runs whichever expansions a module still needs before it can be lowered."""

from collections.abc import Callable

from xdsl.dialects.builtin import ModuleOp

from ...dialects.call_graph import CallGraph
from .exceptions import expand_exceptions
from .grid_barrier import expand_grid_barrier
from .polls import insert_polls

_EXPANSIONS: tuple[Callable[[CallGraph], bool], ...] = (
    expand_grid_barrier,
    insert_polls,
    expand_exceptions,
)
"""Each may emit ops that a later one expands, and returns whether it changed the module."""


def expand_remaining(module: ModuleOp) -> CallGraph:
    """Runs every expansion in order, and returns the call graph of the result.

    A pipeline need not name these passes, and a pass after them may add ops that they expand.
    """
    graph = CallGraph(module)
    for expand in _EXPANSIONS:
        if expand(graph):
            graph = CallGraph(module)
    return graph
