"""What each target's atomic instructions can do."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from . import types as t
from .memory_model import LOAD_ORDERINGS, STORE_ORDERINGS, Ordering, Scope, Update

RELAXED, ACQUIRE, RELEASE, ACQ_REL, SEQ_CST = Ordering


class Recipe(NamedTuple):
    """An ordered access, spelled as a native access between two optional fences."""

    before: Ordering | None
    access: Ordering
    after: Ordering | None = None


Recipes: TypeAlias = Mapping[Ordering, Recipe]


@dataclass(frozen=True, eq=False)
class AtomicSupport:
    """One target's abilities. `legalize-atomics` rewrites everything else in terms of these."""

    loads: Recipes
    stores: Recipes
    updates: Recipes
    """For read-modify-writes and compare-exchanges."""
    access_scopes: frozenset[Scope]
    """Of loads, stores and fences."""
    update_scopes: frozenset[Scope]
    access_bits: frozenset[int]
    compare_exchange_bits: frozenset[int]
    operations: frozenset[tuple[Update, t.ScalarType]]


def _native(orderings: Iterable[Ordering]) -> dict[Ordering, Recipe]:
    return {ordering: Recipe(None, ordering) for ordering in orderings}


def _fenced(orderings: Iterable[Ordering], *, reads: bool) -> dict[Ordering, Recipe]:
    """PTX's mapping onto relaxed accesses, where a seq_cst fence leads the access."""
    return {
        ordering: Recipe(
            SEQ_CST if ordering is SEQ_CST else ACQ_REL if ordering.releases else None,
            RELAXED,
            ACQ_REL if reads and ordering.acquires else None,
        )
        for ordering in orderings
    }


def _each(
    updates: Iterable[Update], types: Iterable[t.ScalarType]
) -> set[tuple[Update, t.ScalarType]]:
    return {(update, type) for type in types for update in updates}


_WORDS = (t.INT32, t.UINT32, t.INT64, t.UINT64)


def ptx_atomics(capability: int) -> AtomicSupport:
    """The abilities of an NVIDIA GPU, from the PTX manual's notes on `ld`, `st` and `atom`."""
    operations = _each((Update.ADD, Update.EXCHANGE), (*_WORDS, t.FLOAT32))
    operations.add((Update.EXCHANGE, t.FLOAT64))
    if capability >= 60:
        operations.add((Update.ADD, t.FLOAT64))
    scopes = frozenset(Scope) - ({Scope.CLUSTER} if capability < 90 else set())
    if capability >= 70:
        loads = _native(LOAD_ORDERINGS) | {SEQ_CST: Recipe(SEQ_CST, ACQUIRE)}
        stores = _native(STORE_ORDERINGS) | {SEQ_CST: Recipe(SEQ_CST, RELAXED)}
        updates = _native(Ordering) | {SEQ_CST: Recipe(SEQ_CST, ACQUIRE)}
    else:
        loads = _fenced(LOAD_ORDERINGS, reads=True)
        stores = _fenced(STORE_ORDERINGS, reads=False)
        updates = _fenced(Ordering, reads=True)
    return AtomicSupport(
        loads=loads,
        stores=stores,
        updates=updates,
        access_scopes=scopes,
        update_scopes=scopes if capability >= 60 else frozenset({Scope.DEVICE}),
        access_bits=frozenset({32, 64}),
        compare_exchange_bits=frozenset({32, 64}),
        operations=frozenset(operations),
    )


CPU_ATOMICS = AtomicSupport(
    loads=_native(LOAD_ORDERINGS),
    stores=_native(STORE_ORDERINGS),
    updates=_native(Ordering),
    # On x86 a fence with a named scope emits nothing, so every scope widens to the system's.
    access_scopes=frozenset({Scope.SYSTEM}),
    update_scopes=frozenset({Scope.SYSTEM}),
    access_bits=frozenset({32, 64}),
    compare_exchange_bits=frozenset({32, 64}),
    operations=frozenset(
        _each((Update.ADD, Update.SUB), _WORDS)
        | _each([Update.EXCHANGE], (*_WORDS, t.FLOAT32, t.FLOAT64))
    ),
)
