"""`fp.atomic`. Whether an ordering suits its operation is for the `validate` pass to say."""

import ast
from enum import StrEnum
from typing import TypeVar

from xdsl.ir import SSAValue

from ...core.diagnostics import count, listing, suggestion
from ...core.memory_model import Ordering, Scope, Update
from ...core.types import BOOL, ScalarType
from ...dialects.atomics import AtomicCmpxchgOp, AtomicLoadOp, AtomicRmwOp, AtomicStoreOp, FenceOp
from ...language import atomic
from ..calls import known
from ..elements import require_writable, stored_number
from ..indexing import element_positions
from ..registry import builtin
from ..tracer import Tracer
from ..values import NONE, Array, Constant, Scalar, Struct, Value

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


def _element(t: Tracer, a: Value, i: Value, *, writes: bool) -> tuple[Array, list[SSAValue]]:
    if not isinstance(a, Array):
        help = "pass the array and the index apart, as in `fp.atomic.add(counts, i, 1)`"
        t.fail("E0302", f"an atomic operation needs an array, not `{a}`", help, about=[a])
    if not isinstance(a.type.element, ScalarType):
        help = 'use the view of one field, as in `fp.atomic.add(a["count"], i, 1)`'
        t.fail("E0402", f"the elements of `{a.origin}` are records", help)
    if writes:
        require_writable(t, a)
    arguments = t.node.args if isinstance(t.node, ast.Call) else []
    is_named = arguments and isinstance(arguments[0], ast.Name | ast.Attribute | ast.Subscript)
    name = t.text(arguments[0]) if is_named else a.origin
    positions = element_positions(t, a, i, name)
    if positions is None:
        t.fail(
            "E0304",
            f"an atomic operation needs one element of `{name}`, which has "
            f"{count(a.type.ndim, 'axis', 'axes')}",
            "give one integer for each axis, in a tuple if there are several",
        )
    return a, positions


def _number(array: Array, value: SSAValue) -> Scalar:
    assert isinstance(array.type.element, ScalarType)
    return Scalar(array.type.element, value)


@builtin(atomic.load)
def _load(
    t: Tracer, a: Value, i: Value, *, order: Value = _DEFAULT_ORDER, scope: Value = _DEFAULT_SCOPE
) -> Value:
    ordered = _ordered(t, order, scope)
    array, positions = _element(t, a, i, writes=False)
    return _number(array, t.ir.value(AtomicLoadOp(array.ir, positions, *ordered)))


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
    array, positions = _element(t, a, i, writes=True)
    t.ir.add(AtomicStoreOp(array.ir, positions, stored_number(t, array, v), *ordered))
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
        array, positions = _element(t, a, i, writes=True)
        if order is _DEFAULT_ORDER and t.discarded is t.node:
            t.remark(
                "R0103",
                "this atomic has the default order, seq_cst, but its result is unused",
                'if no other data depends on it, `order="relaxed"` is faster',
            )
        value = stored_number(t, array, v)
        return _number(array, t.ir.value(AtomicRmwOp(kind, array.ir, positions, value, *ordered)))


for _kind in (Update.ADD, Update.SUB, Update.EXCHANGE):
    _register_update(getattr(atomic, _kind.value), _kind)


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
    array, positions = _element(t, a, i, writes=True)
    old, new = stored_number(t, array, expected), stored_number(t, array, desired)
    op = t.ir.add(AtomicCmpxchgOp(array.ir, positions, old, new, success, failure, reach))
    result = atomic.CompareExchangeResult
    return Struct((_number(array, op.old), Scalar(BOOL, op.succeeded)), result, result._fields)


@builtin(atomic.fence)
def _fence(t: Tracer, *, order: Value = _DEFAULT_ORDER, scope: Value = _DEFAULT_SCOPE) -> Value:
    t.ir.add(FenceOp(*_ordered(t, order, scope)))
    return NONE
