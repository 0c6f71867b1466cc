"""Runs whichever expansions a module still needs before it can be lowered."""

import functools
from collections.abc import Callable

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from ...dialects.call_graph import CallGraph
from ..atomics.legalize import LegalizeAtomics
from ..scalars.division import expand_divisions
from ..tiles.expand.expand import expand_tiles
from .collectives import expand_collectives
from .exceptions import expand_exceptions
from .grid_barrier import expand_grid_barrier
from .mma import expand_mma
from .polls import insert_polls


def _and_legalize(expand: Callable[[CallGraph], bool], graph: CallGraph) -> bool:
    """Runs an expansion that gives atomics, although it is too late for `legalize-atomics`."""
    if changed := expand(graph):
        LegalizeAtomics().apply(Context(), graph.module)
    return changed


_EXPANSIONS: tuple[Callable[[CallGraph], bool], ...] = (
    functools.partial(_and_legalize, expand_collectives),
    functools.partial(_and_legalize, expand_tiles),
    expand_mma,
    expand_divisions,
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
