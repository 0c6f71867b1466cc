"""`fp.atomic`. Whether an ordering suits its operation is for the `validate` pass to say."""

import keyword
from enum import StrEnum
from typing import TypeVar

from xdsl.ir import Block

from ...core.messages.diagnostics import listing, suggestion
from ...core.targets.memory_model import Ordering, Scope, Update
from ...core.types.value_types import BOOL
from ...dialects.attributes import ir_type
from ...dialects.ops.atomics import (
    AtomicCmpxchgOp,
    AtomicLoadOp,
    AtomicRmwOp,
    AtomicStoreOp,
    AtomicUpdateOp,
    FenceOp,
)
from ...dialects.ops.control import YieldOp
from ...language import atomic
from ..evaluate.calls import call
from ..evaluate.folding import known
from ..objects.atomic_cells import Cell
from ..registry import builtin
from ..tracer import Tracer
from ..values import NONE, Constant, Scalar, Struct, Value

_E = TypeVar("_E", bound=StrEnum)

_DEFAULT_ORDER = Constant("seq_cst")
_DEFAULT_SCOPE = Constant("device")


def _keyword(t: Tracer, value: Value, choices: type[_E], what: str) -> _E:
    word = known(t, value, f"`{what}`")
    word = "relaxed" if choices is Ordering and word == "monotonic" else word
    if word not in list(choices):
        allowed = listing(f'"{choice}"' for choice in choices)
        help = suggestion(str(word), choices) or f"use {allowed}"
        t.fail("E0401", f"`{what}` cannot be {word!r}", help)
    return choices(word)


def _ordered(t: Tracer, order: Value, scope: Value) -> tuple[Ordering, Scope]:
    return _keyword(t, order, Ordering, "order"), _keyword(t, scope, Scope, "scope")


@builtin(atomic.load)
def _load(
    t: Tracer, a: Value, i: Value, *, order: Value = _DEFAULT_ORDER, scope: Value = _DEFAULT_SCOPE
) -> Value:
    ordered = _ordered(t, order, scope)
    cell = Cell(t, a, i, writes=False)
    return cell.decode(t.ir.value(AtomicLoadOp(*cell.place, *ordered)))


@builtin(atomic.store)
def _store(
    t: Tracer,
    a: Value,
    i: Value,
    v: Value,
    *,
    order: Value = _DEFAULT_ORDER,
    scope: Value = _DEFAULT_SCOPE,
) -> Value:
    ordered = _ordered(t, order, scope)
    cell = Cell(t, a, i, writes=True)
    t.ir.add(AtomicStoreOp(*cell.place, cell.encode(v), *ordered))
    return NONE


def _register_update(function: object, kind: Update) -> None:
    @builtin(function)
    def update(  # pyright: ignore[reportUnusedFunction]
        t: Tracer,
        a: Value,
        i: Value,
        v: Value,
        *,
        order: Value = _DEFAULT_ORDER,
        scope: Value = _DEFAULT_SCOPE,
    ) -> Value:
        ordered = _ordered(t, order, scope)
        cell = Cell(t, a, i, writes=True)
        if kind is not Update.EXCHANGE:
            cell.require_number(kind)
        if order is _DEFAULT_ORDER and t.discarded is t.node:
            t.remark(
                "R0103",
                "this atomic has the default order, seq_cst, but its result is unused",
                'if no other data depends on it, `order="relaxed"` is faster',
            )
        value = cell.encode(v)
        return cell.decode(t.ir.value(AtomicRmwOp(kind, *cell.place, value, *ordered)))


for _kind in Update:
    _register_update(getattr(atomic, _kind + "_" * keyword.iskeyword(_kind)), _kind)


@builtin(atomic.update)
def _update(
    t: Tracer,
    a: Value,
    i: Value,
    f: Value,
    *,
    order: Value = _DEFAULT_ORDER,
    scope: Value = _DEFAULT_SCOPE,
) -> Value:
    ordered = _ordered(t, order, scope)
    cell = Cell(t, a, i, writes=True)
    body = Block(arg_types=[ir_type(cell.carrier)])
    with t.inside(body):
        t.ir.add(YieldOp([cell.encode(call(t, f, [cell.decode(body.args[0])]))]))
    if not isinstance(body.last_op, YieldOp):
        t.fail("E0302", "the function of `fp.atomic.update` always raises", "return the new value")
    return cell.decode(t.ir.value(AtomicUpdateOp(*cell.place, body, *ordered)))


@builtin(atomic.compare_exchange)
def _compare_exchange(
    t: Tracer,
    a: Value,
    i: Value,
    expected: Value,
    desired: Value,
    *,
    order: Value = _DEFAULT_ORDER,
    failure_order: Value = NONE,
    scope: Value = _DEFAULT_SCOPE,
) -> Value:
    success, reach = _ordered(t, order, scope)
    failure = success.for_load
    if failure_order.key != NONE.key:
        failure = _keyword(t, failure_order, Ordering, "failure_order")
    cell = Cell(t, a, i, writes=True)
    cell.require_no_padding()
    old, new = cell.encode(expected), cell.encode(desired)
    op = t.ir.add(AtomicCmpxchgOp(*cell.place, old, new, success, failure, reach))
    result = atomic.CompareExchangeResult
    return Struct((cell.decode(op.old), Scalar(BOOL, op.succeeded)), result, result._fields)


@builtin(atomic.fence)
def _fence(t: Tracer, *, order: Value = _DEFAULT_ORDER, scope: Value = _DEFAULT_SCOPE) -> Value:
    t.ir.add(FenceOp(*_ordered(t, order, scope)))
    return NONE
