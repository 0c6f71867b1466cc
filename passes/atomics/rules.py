"""Decides which atomic operations are valid, and which of those a target can implement at all."""

from collections.abc import Iterator
from typing import NamedTuple

from ...core.messages.diagnostics import listing
from ...core.targets.memory_model import LOAD_ORDERINGS, STORE_ORDERINGS, Ordering, Update
from ...core.targets.target import Target
from ...core.types.value_types import Space
from ...dialects.attributes import array_type
from ...dialects.ops.atomics import (
    AtomicCmpxchgOp,
    AtomicLoadOp,
    AtomicOp,
    AtomicRmwOp,
    AtomicStoreOp,
    OrderedOp,
)

_KINDS = {
    **dict.fromkeys((Update.AND, Update.OR, Update.XOR, Update.NAND), "biu"),
    **dict.fromkeys((Update.MIN, Update.MAX, Update.FMIN, Update.FMAX), "biuf"),
    **dict.fromkeys((Update.INC, Update.DEC), "iu"),
    **dict.fromkeys((Update.ADD, Update.EXCHANGE), "biufc"),
    Update.SUB: "iufc",
}
"""The NumPy dtype kinds for which each operation is defined."""
_KIND_NAMES = {"b": "bools", "i": "integers", "f": "floats", "c": "complex numbers"}


class AtomicFault(NamedTuple):
    """The parts of the diagnostic for an invalid or unsupported atomic."""

    code: str
    message: str
    help: str
    notes: tuple[str, ...] = ()


def _bad_order(what: str, given: Ordering, allowed: tuple[Ordering, ...], why: str) -> AtomicFault:
    choices = listing(f'"{ordering}"' for ordering in allowed)
    return AtomicFault("E0401", f'{what} cannot be "{given}"', f"use {choices}", (why,))


def atomic_faults(op: OrderedOp, target: Target) -> Iterator[AtomicFault]:
    """Yields each reason why `op` is invalid, or cannot be implemented on `target`."""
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


def _element_faults(op: AtomicOp, target: Target) -> Iterator[AtomicFault]:
    array, element = array_type(op.array), op.element
    if isinstance(op, AtomicRmwOp) and element.kind not in _KINDS[op.kind]:
        allowed = listing(_KIND_NAMES[kind] for kind in _KINDS[op.kind] if kind in _KIND_NAMES)
        help = f"use it on {allowed}, or write your own with `fp.atomic.update`"
        yield AtomicFault("E0402", f"there is no atomic `{op.kind}` of `{element}`", help)
    if array.alignment < element.size:
        yield AtomicFault(
            "E0403",
            f"an atomic element of {element.size} bytes must be aligned to {element.size}, and "
            f"these are aligned only to {array.alignment}",
            "for a field of a structured array, make the dtype with `align=True`",
        )
    if array.space is Space.LOCAL:
        message = "a local array has no atomic operations, since no other thread can reach it"
        yield AtomicFault("E0403", message, "use plain indexing, or a shared array")
    if not isinstance(op, AtomicLoadOp | AtomicStoreOp):
        yield from faults_as_update(op, target)
    elif element.bits not in target.atomics.access_bits:
        yield _too_wide(op, target, "load or store")


def faults_as_update(op: AtomicOp, target: Target) -> Iterator[AtomicFault]:
    """Yields each reason why a read-modify-write cannot implement `op`, even in a loop."""
    if array_type(op.array).readonly:
        yield AtomicFault("E0305", "this array is read-only", "pass an array that can be written")
    if op.element.bits > max(target.atomics.compare_exchange_bits):
        yield _too_wide(op, target, "read-modify-write")
    if target.atomics.update_scopes.isdisjoint(op.scope.or_wider()):
        message = f"{target.name} has no atomic read-modify-write at {op.scope} scope"
        yield AtomicFault("E0401", message, 'use `scope="device"`, or a newer GPU')


def _too_wide(op: AtomicOp, target: Target, what: str) -> AtomicFault:
    message = f"{target.name} has no atomic {what} of {op.element.bits} bits"
    return AtomicFault("E0402", message, "use at most 64 bits, a lock, or a newer GPU")
