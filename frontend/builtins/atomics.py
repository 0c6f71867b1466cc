"""The builtins of `fp.atomic`. The `validate` pass checks that an ordering suits its operation."""

import functools
import keyword
from collections.abc import Callable
from enum import StrEnum
from typing import TypeVar

from xdsl.ir import Block

from ...core.messages.diagnostics import listing, suggestion
from ...core.targets.memory_model import Ordering, Scope, Update
from ...core.types.value_types import BOOL, ScalarType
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
from ..arrays.broadcasting import broadcast_small, fitted
from ..arrays.indexing import select_in_memory
from ..arrays.lazy import for_indices, indices, is_small, numeric, shape_of, small
from ..evaluate.calls import call
from ..evaluate.folding import known
from ..objects.atomic_elements import AtomicElement
from ..objects.indexing import Positions, get_item, is_basic_index
from ..registry import builtin
from ..tracer import Tracer
from ..values import NONE, ArrayValue, Constant, Scalar, SmallArray, Struct, Value, is_array

_E = TypeVar("_E", bound=StrEnum)

_DEFAULT_ORDER = Constant("seq_cst")
_DEFAULT_SCOPE = Constant("device")


def _parse_choice(t: Tracer, value: Value, choices: type[_E], what: str) -> _E:
    """Converts the compile-time string of the argument `what` to a member of `choices`."""
    word = known(t, value, f"`{what}`")
    word = "relaxed" if choices is Ordering and word == "monotonic" else word
    if word not in list(choices):
        allowed = listing(f'"{choice}"' for choice in choices)
        help = suggestion(str(word), choices) or f"use {allowed}"
        t.fail("E0401", f"`{what}` cannot be {word!r}", help)
    return choices(word)


def _order_and_scope(t: Tracer, order: Value, scope: Value) -> tuple[Ordering, Scope]:
    return _parse_choice(t, order, Ordering, "order"), _parse_choice(t, scope, Scope, "scope")


@builtin(atomic.load)
def _load(
    t: Tracer, a: Value, i: Value, *, order: Value = _DEFAULT_ORDER, scope: Value = _DEFAULT_SCOPE
) -> Value:
    ordered = _order_and_scope(t, order, scope)
    element = AtomicElement(t, a, i, writes=False)
    return element.decode(t.ir.value(AtomicLoadOp(*element.place, *ordered)))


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
    ordered = _order_and_scope(t, order, scope)
    element = AtomicElement(t, a, i, writes=True)
    t.ir.add(AtomicStoreOp(*element.place, element.encode(v), *ordered))
    return NONE


def _for_each_element(
    t: Tracer, a: ArrayValue, i: Value, v: Value, update: Callable[[Value, Value, Value], Value]
) -> Value:
    """Updates each element of a row, or each that an array of indices selects, by itself.

    It returns the array of their old values.
    """
    if not is_basic_index(i):
        view, (shape, positions) = select_in_memory(t, a, i, a.origin)
        values = broadcast_small(t, v, shape).items
        olds = [
            update(view, Positions(tuple(at)), x) for at, x in zip(positions, values, strict=True)
        ]
        return SmallArray(tuple(olds), shape, numeric(t, a).element) if shape else olds[0]
    row = get_item(t, a, i, a.origin)
    if not isinstance(row, ArrayValue):
        t.fail("E0303", f"one element cannot take a `{v}`", "give fewer indices, to select a row")
    source = fitted(t, numeric(t, v), shape_of(t, row))
    if t.discarded is t.node and not is_small(source.shape):
        for_indices(t, source.shape, lambda at: update(row, Positions(tuple(at)), source.at(at)))
        return NONE
    given = small(t, source)
    olds = [
        update(row, Positions(tuple(at)), x)
        for at, x in zip(indices(given.shape), given.items, strict=True)
    ]
    return SmallArray(tuple(olds), given.shape, numeric(t, a).element) if given.shape else olds[0]


def _register_update(function: object, kind: Update) -> None:
    """Registers one read-modify-write operation, such as `fp.atomic.add`."""

    @builtin(function)
    def update(
        t: Tracer,
        a: Value,
        i: Value,
        v: Value,
        *,
        order: Value = _DEFAULT_ORDER,
        scope: Value = _DEFAULT_SCOPE,
    ) -> Value:
        ordered = _order_and_scope(t, order, scope)
        if (
            isinstance(a, ArrayValue)
            and (is_array(v) or not is_basic_index(i))
            and isinstance(a.type.element, ScalarType)
        ):
            options = {"order": order, "scope": scope}
            return _for_each_element(t, a, i, v, functools.partial(update, t, **options))
        element = AtomicElement(t, a, i, writes=True)
        if kind is not Update.EXCHANGE:
            element.require_number(kind)
        if order is _DEFAULT_ORDER and t.discarded is t.node:
            t.remark(
                "R0103",
                "this atomic has the default order, seq_cst, but its result is unused",
                'if no other data depends on it, `order="relaxed"` is faster',
            )
        value = element.encode(v)
        return element.decode(t.ir.value(AtomicRmwOp(kind, *element.place, value, *ordered)))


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
    ordered = _order_and_scope(t, order, scope)
    element = AtomicElement(t, a, i, writes=True)
    body = Block(arg_types=[ir_type(element.carrier)])
    with t.inside(body):
        t.ir.add(YieldOp([element.encode(call(t, f, [element.decode(body.args[0])]))]))
    if not isinstance(body.last_op, YieldOp):
        t.fail("E0302", "the function of `fp.atomic.update` always raises", "return the new value")
    return element.decode(t.ir.value(AtomicUpdateOp(*element.place, body, *ordered)))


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
    success, parsed_scope = _order_and_scope(t, order, scope)
    failure = success.for_load
    if failure_order.key != NONE.key:
        failure = _parse_choice(t, failure_order, Ordering, "failure_order")
    element = AtomicElement(t, a, i, writes=True)
    element.require_no_padding()
    old, new = element.encode(expected), element.encode(desired)
    op = t.ir.add(AtomicCmpxchgOp(*element.place, old, new, success, failure, parsed_scope))
    result = atomic.CompareExchangeResult
    return Struct((element.decode(op.old), Scalar(BOOL, op.succeeded)), result, result._fields)


@builtin(atomic.fence)
def _fence(t: Tracer, *, order: Value = _DEFAULT_ORDER, scope: Value = _DEFAULT_SCOPE) -> Value:
    t.ir.add(FenceOp(*_order_and_scope(t, order, scope)))
    return NONE
