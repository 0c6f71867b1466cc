"""Remarks: warnings about code that is legal, but is probably not what its author meant.

The evaluator calls the `note_` functions as it goes, and `select_remarks` picks those to show.
"""

import ast
import math
from collections.abc import Iterable, Sequence
from typing import Any

from ..core.abi.layout import Parameter
from ..core.host.libraries import is_frozen_function
from ..core.messages.diagnostics import Diagnostic
from ..core.types.value_types import INT32, INT64, ArrayType, ElementType, RecordType, ScalarType
from ..dialects.ops.functions import CallOp
from ..language import random
from .numeric.conversions import convert
from .numeric.promotion import precision
from .random_draws import Draw
from .tracer import Tracer
from .values import Constant, Function, Scalar, Value, known_int, number_type


def note_float64(t: Tracer, type: ScalarType) -> None:
    """Remarks on float64 arithmetic. `select_remarks` drops this unless the data is narrower."""
    if 8 in _float_sizes(type.strong):
        t.remark(
            "R0101",
            "this computes in float64, in a kernel whose data is narrower",
            "convert the operands with `np.float32(...)`; most GPUs are far slower in float64",
        )


def note_narrow_sum(t: Tracer, total: Value) -> None:
    """Remarks on a sum that is accumulated in a type of fewer than 32 bits."""
    if isinstance(total, Scalar) and total.type.size < 4:
        wide = "np.float32(0)" if total.type.kind == "f" else "np.int32(0)"
        t.remark(
            "R0102",
            f"this sum is accumulated in `{total}`, where it soon "
            + ("loses precision" if total.type.kind == "f" else "overflows"),
            f"start it from `{wide}`: a plain `0` takes the type of the first term",
        )


def note_accumulation(t: Tracer, target: ast.expr, terms: Sequence[ast.expr], total: Value) -> None:
    """Checks `target = a + b`, which in a loop accumulates a sum if `target` is one of `terms`."""
    names = [term.id for term in terms if isinstance(term, ast.Name)]
    if t.loops and isinstance(target, ast.Name) and target.id in names:
        note_narrow_sum(t, total)


def is_draw(t: Tracer, callee: Value) -> bool:
    """Whether the user's own code is calling a function of `fp.random`."""
    is_random = isinstance(callee, Function) and callee.function.__module__ == random.__name__
    is_random = (
        isinstance(callee, Function) and is_random and "." not in callee.function.__qualname__
    )  # a generator advances
    return is_random and not is_frozen_function(t.owner.function)


def note_draw(t: Tracer, inputs: Sequence[Value]) -> None:
    """Records the seed, counter and stream of the draw just emitted, for `repeated_draws`.

    If all three are constants, the draw is the same in every thread, which gets a remark at once.
    """
    keys = [value.ir if isinstance(value, Scalar) else value.key for value in inputs[:3]]
    call = t.ir.block.last_op
    if isinstance(call, CallOp) and any(isinstance(value, Scalar) for value in inputs[:3]):
        help = "give each draw its own stream, as in `fp.random.uniform(seed, i, step)`"
        t.program.draws[call] = Draw(tuple(keys), t.diagnostic("R0104", "", help))
    else:
        t.remark(
            "R0104",
            "this draws the same number in every thread, every time",
            "give each thread its own counter, as in `fp.random.uniform(seed, fp.global_idx.x)`",
        )


def note_merge(t: Tracer, value: Value, to: ScalarType) -> None:
    """Remarks on a Python number that a join converts to `to`, if it may wrap or lose digits."""
    source = number_type(value)
    if source is None or not source.python or source.kind == "b" or to.python:
        return
    help = "convert the other side to a wider type, with `int(...)`, `float(...)` or a NumPy type"
    if to.is_integer:
        # `total = 0` beside int32 is so common that a remark on it would hide the others.
        if to is not INT64 and not (to is INT32 and known_int(value) in (-1, 0, 1)):
            message = f"a Python int becomes `{to}` where two paths meet, so it may wrap later"
            t.remark("R0106", message, help)
    elif isinstance(value, Constant) and _is_lost(
        value.value, rounded := convert(t, value, to), to
    ):
        message = f"`{value.value!r}` becomes the `{to}` {rounded.value} where two paths meet"  # pyright: ignore
        t.remark("R0105", message, help)
    elif max(_float_sizes(to)) < (4 if isinstance(value, Constant) else 8):
        t.remark("R0106", f"a Python {source} becomes `{to}` where two paths meet", help)


def note_widening(t: Tracer, to: ScalarType) -> None:
    """Remarks on a join that converts its numbers to a type which none of them has."""
    message = f"the numbers that meet here become `{to}`, which holds all their values"
    t.remark("R0110", message, "to choose the type yourself, convert them to it on each path")


def _is_lost(exact: Any, rounded: Any, type: ScalarType) -> bool:
    """Whether rounding to `type` changed an int, or made a float overflow or underflow."""
    result = complex(rounded.value)
    if isinstance(exact, int):
        return result.real != exact
    pairs = (exact.real, result.real), (exact.imag, result.imag)
    return any(math.isfinite(a) and abs(b - a) > abs(a) * 2.0 ** -precision(type) for a, b in pairs)


def _float_sizes(element: ElementType) -> Iterable[int]:
    """Returns the size in bytes of each NumPy float in `element`, or of its complex parts."""
    if isinstance(element, RecordType):
        return [size for field in element.fields for size in _float_sizes(field.type)]
    real = element.part if element.kind == "c" else element
    return [real.size] if real.kind == "f" and not real.python else []


def select_remarks(
    remarks: Iterable[Diagnostic], parameters: Iterable[Parameter]
) -> tuple[Diagnostic, ...]:
    """Returns the remarks to show: the first of each code on each line, in source order."""
    elements: list[ScalarType | RecordType] = [
        p.type.element if isinstance(p.type, ArrayType) else p.type for p in parameters
    ]
    widest = max((size for element in elements for size in _float_sizes(element)), default=8)
    kept = {
        (remark.span.file, remark.span.line, remark.code): remark
        for remark in reversed(list(remarks))
        if remark.span and (remark.code != "R0101" or widest < 8)
    }
    return tuple(kept[key] for key in sorted(kept))
