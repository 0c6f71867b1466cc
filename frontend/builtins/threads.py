"""The barriers, votes and `mma` of `fp.warp`, `fp.block` and `fp.grid`, and `fp.index`.

The primitives that `library/collectives.py` is written on are here too.
"""

import functools
from collections.abc import Callable, Iterator

from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerType, i32, i64
from xdsl.ir import SSAValue

from ...core.host.libraries import is_frozen_function
from ...core.types.value_types import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    INT,
    UINT64,
    ArrayType,
    ScalarType,
    Space,
)
from ...dialects.attributes import bits_of, ir_type
from ...dialects.ops import threads, warps
from ...dialects.ops.arrays import AllocOp, LoadOp, StoreOp
from ...dialects.ops.failure import AbandonOp
from ...dialects.ops.over import OverIndexOp
from ...language import block, grid, warp
from ...language.threads import index
from ..arrays.lazy import present_values
from ..evaluate.folding import known
from ..evaluate.functions import call_library
from ..evaluate.operators import negate, truth
from ..evaluate.unification import coerce, generalised
from ..library import collectives, primitives
from ..numeric.conversions import complex_parts, make_complex, materialise
from ..objects.indexing import python_int
from ..registry import builtin
from ..tracer import Tracer
from ..values import (
    NONE,
    ArrayValue,
    Constant,
    Opaque,
    Scalar,
    Tuple,
    Value,
    copied,
    known_int,
    leaves,
    tuple_items,
    with_leaves,
)


def _condition(t: Tracer, p: Value) -> SSAValue:
    return materialise(t, truth(t, p), BOOL)


def exchanged_numbers(t: Tracer, v: Value) -> Value:
    """Returns `v` with all its numbers as run-time values, since another thread's may differ."""
    v = copied(present_values(t, v))
    template = generalised(v)
    parts = list(leaves(template))
    if isinstance(v, Opaque) or not parts or any(isinstance(part, ArrayValue) for part in parts):
        help = "give it numbers or small arrays, or tuples or structs of them"
        t.fail("E0303", f"threads cannot exchange a `{v}`", help, about=[v])
    return with_leaves(template, iter(coerce(t, v, template)))


def _scalars(v: Value) -> list[Scalar]:
    return [leaf for leaf in leaves(v) if isinstance(leaf, Scalar)]


def _words(t: Tracer, value: SSAValue, type: ScalarType) -> list[SSAValue]:
    """Splits the bits of a number into 32-bit words, which is what a shuffle moves."""
    ir = t.ir
    if type.kind == "c":
        return [
            word for part in complex_parts(ir, value, type) for word in _words(t, part, type.part)
        ]
    bits = ir.bitcast(value, IntegerType(bits_of(value.type)))
    high = [ir.apply(arith.ShRUIOp, bits, ir.constant(32))] if type.size == 8 else []
    return [ir.resize(part, i32) for part in (bits, *high)]


def _from_words(t: Tracer, words: Iterator[SSAValue], type: ScalarType) -> SSAValue:
    ir = t.ir
    if type.kind == "c":
        return make_complex(
            ir, _from_words(t, words, type.part), _from_words(t, words, type.part), type
        )
    bits = ir.resize(next(words), IntegerType(bits_of(ir_type(type))))
    if type.size == 8:
        high = ir.apply(arith.ShLIOp, ir.resize(next(words), i64), ir.constant(32))
        bits = ir.apply(arith.OrIOp, bits, high)
    return ir.bitcast(bits, ir_type(type))


def _all_words(t: Tracer, v: Value) -> list[SSAValue]:
    return [word for leaf in _scalars(v) for word in _words(t, leaf.ir, leaf.type)]


# The library's primitives


@builtin(primitives.lane)
def own_lane(t: Tracer) -> Value:
    return Scalar(INT, t.ir.value(warps.LaneOp()))


@builtin(primitives.every_lane)
def _every_lane(t: Tracer) -> Value:
    return Constant(2 ** t.program.lanes() - 1 if t.program.lanes() < 64 else -1)


@builtin(primitives.ballot)
def _plain_ballot(t: Tracer, mask: Value, p: Value) -> Value:
    return Scalar(INT, t.ir.value(warps.BallotOp(materialise(t, mask), _condition(t, p))))


@builtin(primitives.take)
def _take(t: Tracer, mask: Value, v: Value, lane: Value) -> Value:
    v, lanes, source = exchanged_numbers(t, v), materialise(t, mask), materialise(t, lane)
    moved = iter([t.ir.value(warps.ShuffleOp(lanes, word, source)) for word in _all_words(t, v)])
    return with_leaves(v, iter([_from_words(t, moved, leaf.type) for leaf in _scalars(v)]))


@builtin(primitives.abandon)
def _abandon(t: Tracer) -> Value:
    t.end_path(AbandonOp())


@builtin(primitives.slots_like)
def _slots_like(t: Tracer, v: Value, count: Value) -> Value:
    shape = (known(t, count, "a count"),)
    types = [
        ArrayType.dense(x.type.strong, shape, Space.SHARED)
        for x in _scalars(exchanged_numbers(t, v))
    ]
    return Tuple(tuple(ArrayValue(type, t.ir.value(AllocOp(type))) for type in types))


@builtin(primitives.put)
def _put(t: Tracer, slots: Value, i: Value, v: Value) -> Value:
    for array, leaf in zip(leaves(slots), leaves(exchanged_numbers(t, v)), strict=True):
        t.ir.add(StoreOp(array.ir, [materialise(t, i)], leaf.ir))
    return NONE


@builtin(primitives.get)
def _get(t: Tracer, slots: Value, i: Value, like: Value) -> Value:
    loaded = [t.ir.value(LoadOp(array.ir, [materialise(t, i)])) for array in leaves(slots)]
    return with_leaves(generalised(like), iter(loaded))


# Warps


def lane_mask(t: Tracer, mask: Value) -> Value:
    """Returns a user's `mask=` as a Python int, and checks that it includes the thread's lane."""
    if mask.key == NONE.key:
        return _every_lane(t)
    if (given := known_int(mask)) is not None and 2**63 <= given < 2**64:
        mask = Constant(given - 2**64)
    elif isinstance(mask, Scalar) and mask.type is UINT64:
        mask = Scalar(INT, mask.ir)
    return call_library(t, collectives.checked_mask, python_int(t, mask, "a mask"))


def _users_mask(t: Tracer, bits: SSAValue) -> Value:
    """A mask as users get it: unsigned for 64 lanes, since a negative int would shift wrongly."""
    return Scalar(INT if t.program.lanes() < 64 else UINT64, bits)


@builtin(warp.active)
def _active(t: Tracer) -> Value:
    return _users_mask(t, t.ir.value(warps.ActiveOp()))


@builtin(warp.sync)
def _warp_sync(t: Tracer, mask: Value = NONE) -> Value:
    t.ir.add(warps.WarpSyncOp(materialise(t, lane_mask(t, mask))))
    return NONE


@builtin(warp.ballot)
def _ballot(t: Tracer, p: Value, *, mask: Value = NONE) -> Value:
    return _users_mask(t, materialise(t, _plain_ballot(t, lane_mask(t, mask), p)))


@builtin(warp.any)
def _warp_any(t: Tracer, p: Value, *, mask: Value = NONE) -> Value:
    return truth(t, _ballot(t, p, mask=mask))


@builtin(warp.all)
def _warp_all(t: Tracer, p: Value, *, mask: Value = NONE) -> Value:
    return negate(t, _ballot(t, negate(t, p), mask=mask))


@builtin(warp.match_any)
def _match_any(t: Tracer, v: Value, *, mask: Value = NONE) -> Value:
    lanes = materialise(t, lane_mask(t, mask))
    matches = [
        t.ir.value(warps.MatchOp(lanes, word)) for word in _all_words(t, exchanged_numbers(t, v))
    ]
    return _users_mask(t, functools.reduce(functools.partial(t.ir.apply, arith.AndIOp), matches))


@builtin(warp.mma)
def _mma(t: Tracer, a: Value, b: Value, tile: Value = NONE) -> Value:
    arrays = [x for x in (a, b) if isinstance(x, ArrayValue) and x.type.ndim == 2]
    if len(arrays) < 2 or {x.type.element for x in arrays} not in ({FLOAT16}, {BFLOAT16}):
        help = "pass two arrays with two axes, both of float16 or both of `fp.bfloat16`"
        t.fail("E0303", f"`mma` cannot multiply a `{a}` and a `{b}`", help, about=[a, b])
    items = (Constant(0.0),) * 4 if tile.key == NONE.key else tuple_items(tile) or ()
    if len(items) != 4:
        t.fail("E0303", f"a tile is four numbers, not a `{tile}`", "pass what `mma` returned")
    if t.checked:
        call_library(t, collectives.check_tiles, a, b)
    before = [materialise(t, item, FLOAT32) for item in items]
    op = t.ir.add(warps.MmaOp(arrays[0].ir, arrays[1].ir, before))
    return Tuple(tuple(Scalar(FLOAT32, result) for result in op.results))


@builtin(warp.store_tile)
def _store_tile(t: Tracer, c: Value, tile: Value) -> Value:
    return call_library(t, collectives.store_tile, c, tile)


@builtin(index)
def _index(t: Tracer) -> Value:
    kernel = t
    while kernel.caller:
        kernel = kernel.caller
    if is_frozen_function(kernel.owner.function) and not is_frozen_function(t.owner.function):
        t.fail("E0408", "a function that is applied to elements has no index", "")
    if (domain := t.program.domain) is None:
        help = "launch it with `k.over(shape)(...)`, or use `fp.global_idx` with `k[grid, block]`"
        t.fail("E0409", "this launch has a grid and a block, so it has no `fp.index()`", help)
    parts = tuple(Scalar(INT, t.ir.value(OverIndexOp(axis))) for axis in range(domain.rank))
    return Tuple(parts) if domain.is_tuple else parts[0]


# Blocks and the grid


def _barrier(make: Callable[[], threads.BarrierOp | threads.GridBarrierOp]) -> Callable[..., Value]:
    def handler(t: Tracer) -> Value:
        t.ir.add(make())
        return NONE

    return handler


builtin(block.sync)(_barrier(threads.BarrierOp))
builtin(grid.sync)(_barrier(threads.GridBarrierOp))


@builtin(block.count)
def _count(t: Tracer, p: Value) -> Value:
    return Scalar(INT, t.ir.value(threads.CountOp(_condition(t, p))))


@builtin(block.any)
def _block_any(t: Tracer, p: Value) -> Value:
    return truth(t, _count(t, p))


@builtin(block.all)
def _block_all(t: Tracer, p: Value) -> Value:
    return negate(t, _count(t, negate(t, p)))
