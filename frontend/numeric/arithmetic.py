"""Applies a NumPy ufunc to numbers. Python's operators on numbers are implemented this way too."""

from collections.abc import Sequence

import numpy as np
from xdsl.dialects import arith

from ...core.types.value_types import (
    BOOL,
    BOOL_,
    FLOAT,
    FLOAT32,
    INT,
    INT64,
    ML_FLOATS,
    UINT64,
    ScalarType,
)
from ..remarks import note_float64
from ..tracer import Tracer
from ..values import Constant, Scalar, Value, known_int, number_type
from .conversions import cast, fits, materialise, neighbour, run_time, type_of_number
from .promotion import promote, python_counterpart, resolve
from .remainders import track
from .ufuncs import COMPARISONS, IMPLEMENTATIONS, compare_integers

_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_LOGICAL = (np.logical_and, np.logical_or, np.logical_xor, np.logical_not)


def can_fold(operands: Sequence[Value]) -> bool:
    """Whether an operation on these operands can be constant-folded on the host.

    The floats of ml_dtypes are excluded, since it promotes them by different rules.
    """
    others = ML_FLOATS.values()
    return all(isinstance(x, Constant) and number_type(x) not in others for x in operands)


def apply_ufunc(
    t: Tracer, ufunc: np.ufunc, operands: Sequence[Value], *, as_operator: bool
) -> Value | None:
    """Emits `ufunc(*operands)` and returns its result, or None if it does not take these types.

    With `as_operator`, operands that are all Python numbers give a Python number.
    """
    types = [type_of_number(t, operand) for operand in operands]
    python = as_operator and all(type.python for type in types)
    if ufunc in COMPARISONS and all(type.kind in "biu" for type in types):
        return _compare_exactly(t, ufunc, operands, types, BOOL if python else BOOL_)
    if python and not (ufunc in _BITWISE and types == [BOOL, BOOL]):
        types = [INT if type is BOOL else type for type in types]
    if python and ufunc is np.power and (known_int(operands[1]) or 0) < 0:
        types[1] = FLOAT
    resolved = (BOOL_,) * (ufunc.nin + 1) if ufunc in _LOGICAL else resolve(ufunc, *types)
    if resolved is None:
        return None
    *inputs, output = resolved
    kind = inputs[0].kind
    implementation = next((f for k, f in IMPLEMENTATIONS[ufunc].items() if kind in k), None)
    if implementation is None:
        return None
    if python:
        inputs = [python_counterpart(type) for type in inputs]
    values = [materialise(t, x, type) for x, type in zip(operands, inputs, strict=True)]
    working = inputs[0].strong
    if working.is_narrow_float:
        # NumPy computes in float32, and rounds the result.
        values = [
            cast(t.ir, value, type, FLOAT32) if type.kind == "f" else value
            for value, type in zip(values, inputs, strict=True)
        ]
        working = FLOAT32
    result = implementation(t, working, *values)
    if output.is_narrow_float and ufunc is np.nextafter:
        result = neighbour(t.ir, values[0], result, output)
    elif output.is_narrow_float:
        result = cast(t.ir, result, FLOAT32, output)
    note_float64(t, working)
    number = Scalar(python_counterpart(output) if python else output, result)
    return track(t, ufunc, operands, number) if number.type is INT else number


def _compare_exactly(
    t: Tracer,
    ufunc: np.ufunc,
    operands: Sequence[Value],
    types: Sequence[ScalarType],
    output: ScalarType,
) -> Value:
    """Compares two integers by value, as NumPy does, even if no one type can hold both."""
    for side, (operand, other) in enumerate(zip(operands, types[::-1], strict=True)):
        holder = INT64 if other.kind == "b" else other
        if isinstance(operand, Constant) and not fits(operand.value, holder):
            sign = 1 if operand.value > 0 else -1
            outcome = ufunc(sign, 0) if side == 0 else ufunc(0, sign)
            return Constant(bool(outcome) if output.python else outcome)
    ir = t.ir
    # Here any constant fits the other operand's type, but a run-time Python int may not.
    pairs = zip(operands, types, strict=True)
    a, b = (type if isinstance(x, Constant) else type.strong for x, type in pairs)
    common = promote(a, b)
    if common.kind != "f":
        left, right = (materialise(t, operand, common) for operand in operands)
        return Scalar(output, compare_integers(ir, ufunc, common, left, right))
    # uint64 against a signed type: a negative value is below every unsigned one.
    wide = [run_time(t, x, UINT64 if x_type is UINT64 else INT64) for x, x_type in
            zip(operands, (a, b), strict=True)]  # fmt: skip
    signed = 0 if b is UINT64 else 1
    negative = ir.compare("slt", wide[signed].ir, 0)
    plain = compare_integers(ir, ufunc, UINT64, wide[0].ir, wide[1].ir)
    if ufunc(-1, 0) if signed == 0 else ufunc(0, -1):
        return Scalar(output, ir.apply(arith.OrIOp, negative, plain))
    return Scalar(output, ir.apply(arith.AndIOp, ir.invert(negative), plain))
