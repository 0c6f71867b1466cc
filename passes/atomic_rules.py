"""Which atomic operations have a meaning, and which of those a target can do at all."""

from collections.abc import Iterator
from typing import NamedTuple

from ..core.diagnostics import listing
from ..core.memory_model import LOAD_ORDERINGS, STORE_ORDERINGS, Ordering
from ..core.targets import Target
from ..core.types import Space
from ..dialects.atomics import (
    AtomicCmpxchgOp,
    AtomicLoadOp,
    AtomicOp,
    AtomicStoreOp,
    OrderedOp,
)
from ..dialects.attributes import array_type


class Fault(NamedTuple):
    code: str
    message: str
    help: str
    notes: tuple[str, ...] = ()


def _bad_order(what: str, given: Ordering, allowed: tuple[Ordering, ...], why: str) -> Fault:
    choices = listing(f'"{ordering}"' for ordering in allowed)
    return Fault("E0401", f'{what} cannot be "{given}"', f"use {choices}", (why,))


def atomic_faults(op: OrderedOp, target: Target) -> Iterator[Fault]:
    if isinstance(op, AtomicLoadOp) and op.order not in LOAD_ORDERINGS:
        why = "only a write can release"
        yield _bad_order("the order of an atomic load", op.order, LOAD_ORDERINGS, why)
    if isinstance(op, AtomicStoreOp) and op.order not in STORE_ORDERINGS:
        why = "only a read can acquire"
        yield _bad_order("the order of an atomic store", op.order, STORE_ORDERINGS, why)
    if isinstance(op, AtomicCmpxchgOp) and op.failure_order not in LOAD_ORDERINGS:
        why = "a compare-exchange that fails only reads, and only a write can release"
        yield _bad_order("`failure_order`", op.failure_order, LOAD_ORDERINGS, why)
    if isinstance(op, AtomicOp):
        yield from _element_faults(op, target)


def _element_faults(op: AtomicOp, target: Target) -> Iterator[Fault]:
    array, element, support = array_type(op.array), op.element, target.atomics
    if element.bits not in support.access_bits or element.kind == "c":
        help = "use a 32-bit or 64-bit integer or float"
        yield Fault("E0402", f"there are no atomic operations on `{element}`", help)
    elif array.alignment < element.size:
        yield Fault(
            "E0403",
            f"an atomic `{element}` must be aligned to {element.size} bytes, and these elements "
            f"are aligned only to {array.alignment}",
            "for a field of a structured array, make the dtype with `align=True`",
        )
    if array.space is Space.LOCAL:
        message = "a local array has no atomic operations, since no other thread can reach it"
        yield Fault("E0403", message, "use plain indexing, or a shared array")
    updates = not isinstance(op, AtomicLoadOp | AtomicStoreOp)
    if updates and support.update_scopes.isdisjoint(op.scope.or_wider()):
        message = f"{target.name} has no atomic read-modify-write at {op.scope} scope"
        yield Fault("E0401", message, 'use `scope="device"`, or a newer GPU')
