"""Queries of the effects that ops declare with the traits of `traits.py` and of xDSL.

An op's effects are a set of trait classes, so a pass lists what it can tolerate and compares:
`effects_of(op) <= {Reads, MayRaise}`. An op that declares nothing has every effect.
"""

import functools
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.ir import Operation
from xdsl.irdl import traits_def
from xdsl.traits import (
    AlwaysSpeculatable,
    MemoryAllocEffect,
    MemoryEffect,
    MemoryReadEffect,
    MemoryWriteEffect,
    NoMemoryEffect,
    OpTrait,
    Pure,
    RecursiveMemoryEffect,
)

from . import traits
from .traits import Cooperates, Effect, MayTrap

Effects = frozenset[type[OpTrait]]

ANY_EFFECT: Effects = frozenset(
    {
        *(traits.Reads, traits.Writes, traits.Allocates, MemoryWriteEffect),
        *(traits.Atomic, traits.OrdersMemory, traits.Synchronizes, Cooperates),
        *(traits.ReadsState, traits.WritesState, traits.Prints),
        *(traits.MayRaise, traits.LeavesRegion, traits.Loops, traits.NeverRuns, traits.Calls),
        RecursiveMemoryEffect,
    }
)
"""Every effect. `MemoryWriteEffect` stands for a write to any memory or other state."""

_XDSL_EFFECTS: dict[type[OpTrait], Effects] = {
    MemoryReadEffect: frozenset({traits.Reads}),
    MemoryAllocEffect: frozenset({traits.Allocates}),
}
"""The traits of xDSL that count as one of ours, on an array that the op does not name."""


def _complete_arith() -> None:
    """Adds the declarations that xDSL's `arith` dialect omits.

    They go on xDSL's own classes, since its `cse` has to see them: it merges no loads across an op
    that declares nothing, and `arith.extsi` is part of every access with an `int32` index.
    """
    for cls, trait in (
        (arith.ExtSIOp, Pure()),
        (arith.RemUIOp, NoMemoryEffect()),
        (arith.RemSIOp, MayTrap()),
        (arith.FloorDivSIOp, MayTrap()),
        (arith.CeilDivSIOp, MayTrap()),
    ):
        # `add_trait` would change a set that the class may share with its siblings.
        cls.traits = traits_def(*cls.traits, trait)


_complete_arith()


class _Declaration(NamedTuple):
    """The effects of a class of ops."""

    always: Effects
    conditional: tuple[Effect, ...]


@functools.cache
def _declaration(cls: type[Operation]) -> _Declaration:
    """Reads the traits once for each class, since xDSL's `get_effects` is slow."""
    declared = cls.get_traits_of_type(MemoryEffect)
    if not declared:
        return _Declaration(ANY_EFFECT, ())
    always: set[type[OpTrait]] = {Cooperates} if cls.has_trait(Cooperates) else set()
    conditional: list[Effect] = []
    for trait in declared:
        if isinstance(trait, NoMemoryEffect):
            continue
        if type(trait) not in ANY_EFFECT:  # a user's own trait may stand for anything
            always |= _XDSL_EFFECTS.get(type(trait), ANY_EFFECT)
        elif isinstance(trait, Effect) and trait.condition:
            conditional.append(trait)
        else:
            always.add(type(trait))
    return _Declaration(frozenset(always), tuple(conditional))


def effects_of(op: Operation) -> Effects:
    """Returns the effects of `op` itself.

    Those of the ops in its regions are not included: `RecursiveMemoryEffect` stands for them, as
    `Calls` does for those of a callee.
    """
    effects, conditional = _declaration(type(op))
    for trait in conditional:
        if trait.applies_to(op):
            effects = effects | {type(trait)}
    return effects


@functools.cache
def possible_effects(cls: type[Operation]) -> Effects:
    """Returns the effects that some op of this class can have."""
    always, conditional = _declaration(cls)
    return always | {type(trait) for trait in conditional}


@functools.cache
def is_pure(cls: type[Operation]) -> bool:
    """Returns whether every op of this class only computes its results from its operands."""
    return not possible_effects(cls)


@functools.cache
def _is_total(cls: type[Operation]) -> bool:
    return is_pure(cls) and cls.has_trait(AlwaysSpeculatable) and not cls.has_trait(MayTrap)


def is_speculable(op: Operation) -> bool:
    """Returns whether `op` can safely run on a path where it did not, whatever its operands are."""
    return _is_total(type(op)) and bool(op.results) and not op.regions


def is_exact(op: Operation) -> bool:
    """Returns whether `op` promises that its signed result does not wrap.

    The promise may rest on the branches and checks before the op, so it holds only there.
    """
    flags = op.properties.get("overflowFlags")
    return (
        isinstance(flags, arith.IntegerOverflowAttr) and arith.IntegerOverflowFlag.NSW in flags.data
    )
