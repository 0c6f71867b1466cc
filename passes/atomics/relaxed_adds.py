"""Finds the relaxed atomic adds of floats that may be carried out together."""

from collections.abc import Callable, Hashable, Iterator

from xdsl.dialects import arith
from xdsl.dialects.builtin import f32, f64
from xdsl.ir import Block, Operation, SSAValue

from ...core.targets.memory_model import Ordering, Update
from ...dialects.builder import constant_value
from ...dialects.effects import effects_of
from ...dialects.ops.arrays import AccessOp
from ...dialects.ops.atomics import AtomicRmwOp
from ...dialects.traits import Atomic, MayRaise, Reads, Writes
from ..analysis.aliasing import ArrayOrigins

MOST_ADDS = 16
"""The most adds in a group. Each holds a register until the last is reached."""


def is_plain_add(op: Operation) -> bool:
    """Returns whether `op` can change places with any other such add."""
    return (
        isinstance(op, AtomicRmwOp)
        and (op.kind, op.order) == (Update.ADD, Ordering.RELAXED)
        and op.value.type in (f32, f64)
        and not op.result.first_use
    )


def groups_of_adds(
    block: Block, origins: ArrayOrigins, key_of: Callable[[AtomicRmwOp], Hashable]
) -> Iterator[list[AtomicRmwOp]]:
    """Yields groups of plain adds to one array that can all wait until the last.

    The adds of a group have the same key. An add whose key is None joins no group.
    """
    waiting: dict[tuple[SSAValue, Hashable], list[AtomicRmwOp]] = {}
    for op in block.ops:
        if not (isinstance(op, AtomicRmwOp) and is_plain_add(op)):
            for key in [key for key in waiting if may_see(op, key[0], origins)]:
                yield waiting.pop(key)
        elif (own := key_of(op)) is not None:
            waiting.setdefault(key := (op.array, own), []).append(op)
            if len(waiting[key]) == MOST_ADDS:
                yield waiting.pop(key)
            if len(waiting) > MOST_ADDS:
                yield waiting.pop(next(iter(waiting)))
    yield from waiting.values()


def may_see(op: Operation, array: SSAValue, origins: ArrayOrigins) -> bool:
    """Returns whether `op` may depend on an earlier add to `array`. A failed check does not."""
    if isinstance(op, AccessOp) and effects_of(op) <= {Reads, Writes, Atomic}:
        return not origins.never_overlap(op.array, array)
    return bool(op.regions) or not effects_of(op) <= {MayRaise}


def split_constant(index: SSAValue) -> tuple[SSAValue | None, int]:
    """Returns the part of an integer that is no constant, if it has one, and the rest."""
    total = 0
    while isinstance(op := index.owner, arith.AddiOp) and constant_value(op.rhs) is not None:
        index, total = op.lhs, total + (constant_value(op.rhs) or 0)
    known = constant_value(index)
    return (index, total) if known is None else (None, total + known)
