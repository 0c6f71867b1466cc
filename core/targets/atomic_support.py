"""What each target's atomic instructions can do."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

from ..types import value_types as t
from .memory_model import LOAD_ORDERINGS, STORE_ORDERINGS, Ordering, Scope, Update

_T = TypeVar("_T")

RELAXED, ACQUIRE, RELEASE, ACQ_REL, SEQ_CST = Ordering


class Recipe(NamedTuple):
    """How to implement an ordered access: a native access between two optional fences."""

    before: Ordering | None
    access: Ordering
    after: Ordering | None = None


Recipes: TypeAlias = Mapping[Ordering, Recipe]


@dataclass(frozen=True, eq=False)
class AtomicSupport:
    """One target's native atomics. `legalize-atomics` rewrites all others in terms of these."""

    loads: Recipes
    stores: Recipes
    updates: Recipes
    """The recipes for read-modify-writes and compare-exchanges."""
    fenced_loads: Recipes
    fenced_stores: Recipes
    """Recipes that use only relaxed accesses and fences.

    Fenced loads must synchronise with native stores, and fenced stores with native loads.
    """
    access_scopes: frozenset[Scope]
    """The native scopes of loads, stores and fences."""
    update_scopes: frozenset[Scope]
    access_bits: frozenset[int]
    compare_exchange_bits: frozenset[int]
    operations: frozenset[tuple[Update, t.ScalarType]]
    """The native read-modify-writes, each with its element type."""


def _native(orderings: Iterable[Ordering]) -> dict[Ordering, Recipe]:
    return {ordering: Recipe(None, ordering) for ordering in orderings}


def _fenced(orderings: Iterable[Ordering], *, reads: bool) -> dict[Ordering, Recipe]:
    """Returns PTX's mapping of orderings to relaxed accesses. A seq_cst fence goes before one."""
    return {
        ordering: Recipe(
            SEQ_CST if ordering is SEQ_CST else ACQ_REL if ordering.releases else None,
            RELAXED,
            ACQ_REL if reads and ordering.acquires else None,
        )
        for ordering in orderings
    }


def _combinations(
    updates: Iterable[Update], types: Iterable[t.ScalarType]
) -> set[tuple[Update, t.ScalarType]]:
    return {(update, type) for type in types for update in updates}


_NARROW = (t.INT8, t.UINT8, t.INT16, t.UINT16)
_WORDS = (t.INT32, t.UINT32, t.INT64, t.UINT64)
_ON_INTEGERS = (Update.ADD, Update.AND, Update.OR, Update.XOR, Update.MIN, Update.MAX)
_COUNTING = (Update.INC, Update.DEC)

_PTX_OPERATIONS = {
    50: _combinations(_ON_INTEGERS, _WORDS)
    | _combinations(_COUNTING, [t.UINT32])
    | _combinations([Update.EXCHANGE], (*_WORDS, t.FLOAT32, t.FLOAT64, t.COMPLEX64))
    | {(Update.ADD, t.FLOAT32)},
    60: {(Update.ADD, t.FLOAT64)},
    70: {(Update.ADD, t.FLOAT16)},
    90: {(Update.ADD, t.BFLOAT16), (Update.EXCHANGE, t.COMPLEX128)},
}
_PTX_ACCESS_BITS = {50: {8, 16, 32, 64}, 70: {128}}
_PTX_COMPARE_EXCHANGE_BITS = {50: {32, 64}, 70: {16}, 90: {128}}
_PTX_ACCESS_SCOPES = {50: {Scope.BLOCK, Scope.DEVICE, Scope.SYSTEM}, 90: {Scope.CLUSTER}}
_PTX_UPDATE_SCOPES = {50: {Scope.DEVICE}, 60: {Scope.BLOCK, Scope.SYSTEM}, 90: {Scope.CLUSTER}}
_PTX_GENERATIONS = {
    *(*_PTX_OPERATIONS, *_PTX_ACCESS_BITS, *_PTX_COMPARE_EXCHANGE_BITS),
    *(*_PTX_ACCESS_SCOPES, *_PTX_UPDATE_SCOPES),
}


def ptx_atomics(capability: int) -> AtomicSupport:
    """Returns an NVIDIA GPU's native atomics. The tables above say what each generation added."""
    return _of_generation(max(since for since in _PTX_GENERATIONS if since <= capability))


@functools.cache
def _of_generation(capability: int) -> AtomicSupport:
    """Returns the native atomics of one generation, as an object that all its GPUs share."""

    def available(added: Mapping[int, Iterable[_T]]) -> frozenset[_T]:
        return frozenset(x for since, new in added.items() if since <= capability for x in new)

    fenced_loads = loads = _fenced(LOAD_ORDERINGS, reads=True)
    fenced_stores = stores = _fenced(STORE_ORDERINGS, reads=False)
    updates = _fenced(Ordering, reads=True)
    if capability >= 70:
        loads = _native(LOAD_ORDERINGS) | {SEQ_CST: Recipe(SEQ_CST, ACQUIRE)}
        stores = _native(STORE_ORDERINGS) | {SEQ_CST: Recipe(SEQ_CST, RELAXED)}
        updates = _native(Ordering) | {SEQ_CST: Recipe(SEQ_CST, ACQUIRE)}
    return AtomicSupport(
        loads=loads,
        stores=stores,
        updates=updates,
        fenced_loads=fenced_loads,
        fenced_stores=fenced_stores,
        access_scopes=available(_PTX_ACCESS_SCOPES),
        update_scopes=available(_PTX_UPDATE_SCOPES),
        access_bits=available(_PTX_ACCESS_BITS),
        compare_exchange_bits=available(_PTX_COMPARE_EXCHANGE_BITS),
        operations=available(_PTX_OPERATIONS),
    )


# seq_cst gets a fence on both sides, because x86's native form has its fence after the store,
# and Arm's has no fence to rely on.
_BOTH_SIDES = {RELAXED: Recipe(None, RELAXED), SEQ_CST: Recipe(SEQ_CST, RELAXED, SEQ_CST)}
_HALVES_AND_FLOATS = (t.FLOAT16, t.BFLOAT16, t.FLOAT32, t.FLOAT64)


def _llvm_atomics(
    scopes: set[Scope], bits: set[int], more: Iterable[tuple[Update, t.ScalarType]] = ()
) -> AtomicSupport:
    """Returns the atomics of a target for which LLVM preserves orderings and scopes.

    That includes the compare-exchange loops that LLVM itself generates.
    """
    return AtomicSupport(
        loads=_native(LOAD_ORDERINGS),
        stores=_native(STORE_ORDERINGS),
        updates=_native(Ordering),
        fenced_loads=_BOTH_SIDES | {ACQUIRE: Recipe(None, RELAXED, ACQUIRE)},
        fenced_stores=_BOTH_SIDES | {RELEASE: Recipe(RELEASE, RELAXED)},
        access_scopes=frozenset(scopes),
        update_scopes=frozenset(scopes),
        access_bits=frozenset(bits),
        compare_exchange_bits=frozenset(bits),
        operations=frozenset(
            _combinations(
                (*_ON_INTEGERS, Update.SUB, Update.NAND, Update.EXCHANGE), (*_NARROW, *_WORDS)
            )
            | _combinations(_COUNTING, (t.UINT8, t.UINT16, t.UINT32, t.UINT64))
            | _combinations([Update.EXCHANGE], (*_HALVES_AND_FLOATS, t.COMPLEX64))
            | set(more)
        ),
    )


# On x86 a fence with a named scope emits nothing, so every scope widens to the system's.
CPU_ATOMICS = _llvm_atomics({Scope.SYSTEM}, {8, 16, 32, 64, 128})
AMD_ATOMICS = _llvm_atomics(
    {Scope.BLOCK, Scope.DEVICE, Scope.SYSTEM},
    {8, 16, 32, 64},
    _combinations([Update.ADD], _HALVES_AND_FLOATS),
)
