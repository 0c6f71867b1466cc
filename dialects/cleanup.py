"""Removes ops that nothing needs, in one sweep."""

from xdsl.ir import Block, Operation
from xdsl.traits import MemoryAllocEffect, MemoryReadEffect, NoMemoryEffect

from .call_graph import ops_in

_removable: dict[type[Operation], bool] = {}


def _is_removable(op: Operation) -> bool:
    cls = type(op)
    if cls not in _removable:
        traits = (NoMemoryEffect, MemoryReadEffect, MemoryAllocEffect)
        _removable[cls] = bool(op.results) and any(map(cls.has_trait, traits))
    return _removable[cls]


def remove_unused(block: Block) -> None:
    """Erases every op that has no effect and whose results are unused."""
    for op in reversed(ops_in(block)):
        if _is_removable(op) and all(result.first_use is None for result in op.results):
            op.detach()
            op.drop_all_references()
