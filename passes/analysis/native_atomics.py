"""Decides which atomic ops a target supports without any rewriting."""

from ...core.targets.atomic_support import AtomicSupport, Recipe, Recipes
from ...core.targets.memory_model import LOAD_ORDERINGS, Scope
from ...core.types.value_types import Space
from ...dialects.attributes import array_type
from ...dialects.ops.atomics import (
    AtomicCmpxchgOp,
    AtomicLoadOp,
    AtomicOp,
    AtomicRmwOp,
    AtomicStoreOp,
    FenceOp,
    OrderedOp,
)


def scopes_for(op: OrderedOp, support: AtomicSupport) -> frozenset[Scope]:
    """Returns the scopes that the target has for this kind of op."""
    is_plain = isinstance(op, AtomicLoadOp | AtomicStoreOp | FenceOp)
    return support.access_scopes if is_plain else support.update_scopes


def recipes_for(op: AtomicOp, support: AtomicSupport) -> Recipes:
    """Returns how the target implements each ordering for this kind of access."""
    if isinstance(op, AtomicLoadOp):
        return support.loads
    return support.stores if isinstance(op, AtomicStoreOp) else support.updates


def has_instruction(op: AtomicOp, support: AtomicSupport) -> bool:
    """Returns whether the target has the operation for this type, in some ordering and scope."""
    element = op.element
    if element.kind == "b":
        return False
    if isinstance(op, AtomicLoadOp | AtomicStoreOp):
        return element.bits in support.access_bits
    if isinstance(op, AtomicCmpxchgOp):
        return element.bits in support.compare_exchange_bits
    return isinstance(op, AtomicRmwOp) and (op.kind, element) in support.operations


def is_native(op: OrderedOp, support: AtomicSupport) -> bool:
    """Returns whether the target has `op` exactly, with its type, ordering and scope."""
    if op.scope not in scopes_for(op, support):
        return False
    if not isinstance(op, AtomicOp):
        return True
    if isinstance(op, AtomicCmpxchgOp) and (
        op.failure_order not in LOAD_ORDERINGS
        or op.order.at_least(op.failure_order) is not op.order
    ):
        return False
    array = array_type(op.array)
    return (
        has_instruction(op, support)
        and recipes_for(op, support).get(op.order) == Recipe(None, op.order)
        and array.space is not Space.LOCAL
        and array.alignment >= op.element.size
    )
