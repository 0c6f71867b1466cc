"""`fp.warp`, `fp.block` and `fp.grid`. What takes more than one op is in `library.collectives`."""

import ast
import functools
import operator
from collections.abc import Callable, Iterator

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerType, i32, i64
from xdsl.ir import SSAValue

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
from ...dialects.ops.over import OverIndexOp
from ...language import block, grid, warp
from ...language.threads import index
from ..evaluate.calls import known
from ..evaluate.functions import call_library
from ..evaluate.operators import FALSE, OPERATORS, binary, negate, truth
from ..evaluate.unification import coerce, generalised
from ..library import collectives, primitives
from ..numeric.conversions import complex_parts, make_complex, materialise, run_time
from ..numeric.promotion import promote
from ..objects.host import is_ours
from ..objects.indexing import python_int
from ..registry import builtin
from ..tracer import Tracer
from ..values import (
    NONE,
    Array,
    Constant,
    Group,
    Opaque,
    Scalar,
    Tuple,
    Value,
    known_int,
    leaves,
    tuple_items,
    with_leaves,
)

_IDENTITIES = {id(operator.add): 0, id(np.add): 0, id(operator.mul): 1, id(np.multiply): 1}


def _condition(t: Tracer, p: Value) -> SSAValue:
    return materialise(t, truth(t, p), BOOL)


def _numbers(t: Tracer, v: Value) -> Value:
    """`v` with all its numbers at run time, since another thread's may differ."""
    template = generalised(v)
    parts = list(leaves(template))
    if isinstance(v, Opaque) or not parts or any(isinstance(part, Array) for part in parts):
        help = "give it numbers, or tuples or structs of them"
        t.fail("E0303", f"threads cannot exchange a `{v}`", help, about=[v])
    return with_leaves(template, iter(coerce(t, v, template)))


def _scalars(v: Value) -> list[Scalar]:
    return [leaf for leaf in leaves(v) if isinstance(leaf, Scalar)]


def _words(t: Tracer, value: SSAValue, type: ScalarType) -> list[SSAValue]:
    """The bits of a number, 32 at a time."""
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
def _lane(t: Tracer) -> Value:
    return Scalar(INT, t.ir.value(warps.LaneOp()))


@builtin(primitives.every_lane)
def _every_lane(t: Tracer) -> Value:
    return Constant(2 ** t.program.lanes() - 1 if t.program.lanes() < 64 else -1)


@builtin(primitives.ballot)
def _plain_ballot(t: Tracer, mask: Value, p: Value) -> Value:
    return Scalar(INT, t.ir.value(warps.BallotOp(materialise(t, mask), _condition(t, p))))


@builtin(primitives.take)
def _take(t: Tracer, mask: Value, v: Value, lane: Value) -> Value:
    v, lanes, source = _numbers(t, v), materialise(t, mask), materialise(t, lane)
    moved = iter([t.ir.value(warps.ShuffleOp(lanes, word, source)) for word in _all_words(t, v)])
    return with_leaves(v, iter([_from_words(t, moved, leaf.type) for leaf in _scalars(v)]))


@builtin(primitives.slots_like)
def _slots_like(t: Tracer, v: Value, count: Value) -> Value:
    shape = (known(t, count, "a count"),)
    types = [ArrayType.dense(x.type.strong, shape, Space.SHARED) for x in _scalars(_numbers(t, v))]
    return Tuple(tuple(Array(type, t.ir.value(AllocOp(type))) for type in types))


@builtin(primitives.put)
def _put(t: Tracer, slots: Value, i: Value, v: Value) -> Value:
    for array, leaf in zip(leaves(slots), leaves(_numbers(t, v)), strict=True):
        t.ir.add(StoreOp(array.ir, [materialise(t, i)], leaf.ir))
    return NONE


@builtin(primitives.get)
def _get(t: Tracer, slots: Value, i: Value, like: Value) -> Value:
    loaded = [t.ir.value(LoadOp(array.ir, [materialise(t, i)])) for array in leaves(slots)]
    return with_leaves(generalised(like), iter(loaded))


# Warps


def _mask(t: Tracer, mask: Value) -> Value:
    if mask.key == NONE.key:
        return _every_lane(t)
    if (given := known_int(mask)) is not None and 2**63 <= given < 2**64:
        mask = Constant(given - 2**64)
    elif isinstance(mask, Scalar) and mask.type is UINT64:
        mask = Scalar(INT, mask.ir)
    return call_library(t, collectives.checked_mask, python_int(t, mask, "a mask"))


def _users_mask(t: Tracer, bits: SSAValue) -> Value:
    """An int has too few bits for 64 lanes, and would count and shift them wrongly."""
    return Scalar(INT if t.program.lanes() < 64 else UINT64, bits)


@builtin(warp.active)
def _active(t: Tracer) -> Value:
    return _users_mask(t, t.ir.value(warps.ActiveOp()))


@builtin(warp.sync)
def _warp_sync(t: Tracer, mask: Value = NONE) -> Value:
    t.ir.add(warps.WarpSyncOp(materialise(t, _mask(t, mask))))
    return NONE


@builtin(warp.ballot)
def _ballot(t: Tracer, p: Value, *, mask: Value = NONE) -> Value:
    return _users_mask(t, materialise(t, _plain_ballot(t, _mask(t, mask), p)))


@builtin(warp.any)
def _warp_any(t: Tracer, p: Value, *, mask: Value = NONE) -> Value:
    return truth(t, _ballot(t, p, mask=mask))


@builtin(warp.all)
def _warp_all(t: Tracer, p: Value, *, mask: Value = NONE) -> Value:
    return negate(t, _ballot(t, negate(t, p), mask=mask))


@builtin(warp.match_any)
def _match_any(t: Tracer, v: Value, *, mask: Value = NONE) -> Value:
    lanes = materialise(t, _mask(t, mask))
    matches = [t.ir.value(warps.MatchOp(lanes, word)) for word in _all_words(t, _numbers(t, v))]
    return _users_mask(t, functools.reduce(functools.partial(t.ir.apply, arith.AndIOp), matches))


@builtin(warp.shuffle)
def _shuffle(t: Tracer, v: Value, lane: Value, *, mask: Value = NONE) -> Value:
    source = python_int(t, lane, "a lane")
    return call_library(t, collectives.shuffle, _mask(t, mask), _numbers(t, v), source)


def _relative(t: Tracer, kind: type[ast.operator], amount: Value) -> Value:
    return binary(t, OPERATORS[kind], _lane(t), python_int(t, amount, "a distance between lanes"))


@builtin(warp.shuffle_up)
def _shuffle_up(t: Tracer, v: Value, delta: Value, *, mask: Value = NONE) -> Value:
    return _shuffle(t, v, _relative(t, ast.Sub, delta), mask=mask)


@builtin(warp.shuffle_down)
def _shuffle_down(t: Tracer, v: Value, delta: Value, *, mask: Value = NONE) -> Value:
    return _shuffle(t, v, _relative(t, ast.Add, delta), mask=mask)


@builtin(warp.shuffle_xor)
def _shuffle_xor(t: Tracer, v: Value, bits: Value, *, mask: Value = NONE) -> Value:
    return _shuffle(t, v, _relative(t, ast.BitXor, bits), mask=mask)


@builtin(warp.reduce)
def _warp_reduce(t: Tracer, op: Value, v: Value, *, mask: Value = NONE) -> Value:
    return call_library(t, collectives.warp_reduce, _mask(t, mask), op, _numbers(t, v))


def _scan_arguments(t: Tracer, op: Value, v: Value, init: Value, exclusive: Value) -> list[Value]:
    is_exclusive = bool(known(t, exclusive, "`exclusive`"))
    if is_exclusive and init.key == NONE.key:
        identity = _IDENTITIES.get(id(op.value)) if isinstance(op, Constant) else None
        if identity is None or not isinstance(v, Scalar | Constant):
            help = "give `init=`, which is what the first thread gets"
            t.fail("E0302", "an exclusive scan with this function has no first value", help)
        init = Constant(identity)
    return [op, _as_wide_as(t, _numbers(t, v), init), init, Constant(is_exclusive)]


def _as_wide_as(t: Tracer, v: Value, init: Value) -> Value:
    """A loop from `init` would compute in the wider type, though here the values meet first."""
    if isinstance(v, Scalar) and isinstance(start := generalised(init), Scalar):
        return run_time(t, v, promote(start.type, v.type))
    if isinstance(v, Group) and isinstance(init, Group) and len(v.items) == len(init.items):
        starts = iter(init.items)
        return v.map(lambda item: _as_wide_as(t, item, next(starts)))
    return v


@builtin(warp.scan)
def _warp_scan(
    t: Tracer,
    op: Value,
    v: Value,
    *,
    init: Value = NONE,
    exclusive: Value = FALSE,
    mask: Value = NONE,
) -> Value:
    arguments = _scan_arguments(t, op, v, init, exclusive)
    return call_library(t, collectives.warp_scan, _mask(t, mask), *arguments)


@builtin(warp.mma)
def _mma(t: Tracer, a: Value, b: Value, tile: Value = NONE) -> Value:
    arrays = [x for x in (a, b) if isinstance(x, Array) and x.type.ndim == 2]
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
    if is_ours(kernel.owner.function) and not is_ours(t.owner.function):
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


@builtin(block.reduce)
def _block_reduce(t: Tracer, op: Value, v: Value) -> Value:
    return call_library(t, collectives.block_reduce, op, _numbers(t, v))


@builtin(block.scan)
def _block_scan(
    t: Tracer, op: Value, v: Value, *, init: Value = NONE, exclusive: Value = FALSE
) -> Value:
    return call_library(t, collectives.block_scan, *_scan_arguments(t, op, v, init, exclusive))
