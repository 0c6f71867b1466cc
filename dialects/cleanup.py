"""Removes unused ops in one sweep, which is much faster than xDSL's `dce`."""

import functools

from xdsl.ir import Block, Operation

from .call_graph import ops_in
from .effects import possible_effects
from .traits import Allocates, Reads


@functools.cache
def _is_removable(cls: type[Operation]) -> bool:
    return possible_effects(cls) <= {Reads, Allocates}


def remove_unused(block: Block) -> None:
    """Erases every op whose results are unused, and that at most reads or allocates an array."""
    for op in reversed(ops_in(block)):
        if _is_removable(type(op)) and op.results and all(r.first_use is None for r in op.results):
            op.detach()
            op.drop_all_references()
