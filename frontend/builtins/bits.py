"""The builtins `fp.bitcast`, `fp.leading_zeros`, `fp.trailing_zeros` and `fp.asm`."""

from typing import Any

from xdsl.dialects import math
from xdsl.dialects.builtin import i64
from xdsl.ir import Operation
from xdsl.utils.exceptions import VerifyException

from ...core.types.value_types import INT
from ...dialects.attributes import ir_type
from ...dialects.ops.foreign import AsmOp
from ...language import bits
from ..evaluate.folding import known
from ..evaluate.operators import FALSE, refuse_operands
from ..numeric.conversions import materialise, type_of_number
from ..registry import builtin
from ..tracer import Tracer
from ..values import NONE, ArrayValue, Scalar, Tuple, Value, tuple_items
from .numbers import resolve_scalar_type, view_as


@builtin(bits.bitcast)
def _bitcast(t: Tracer, x: Value, dtype: Value) -> Value:
    return view_as(t, x, type_of_number(t, x).strong, dtype)


def _register_count(function: Any, op: type[Operation]) -> None:
    @builtin(function)
    def count(t: Tracer, x: Value) -> Value:  # pyright: ignore[reportUnusedFunction]
        if not type_of_number(t, x).is_integer:
            refuse_operands(t, f"{function.__name__}()", [x], "give it an integer")
        return Scalar(INT, t.ir.resize(t.ir.apply(op, materialise(t, x)), i64))


_register_count(bits.leading_zeros, math.CountLeadingZerosOp)
_register_count(bits.trailing_zeros, math.CountTrailingZerosOp)


@builtin(bits.asm)
def _asm(t: Tracer, code: Value, result: Value, *arguments: Value, pure: Value = FALSE) -> Value:
    text, several = known(t, code, "the code"), tuple_items(result)
    wanted = several if several is not None else () if result.key == NONE.key else (result,)
    types = [resolve_scalar_type(t, dtype) for dtype in wanted]
    operands = [x.ir if isinstance(x, ArrayValue) else materialise(t, x) for x in arguments]
    op = AsmOp(str(text), operands, [*map(ir_type, types)], pure=bool(known(t, pure, "`pure`")))
    try:
        op.verify_()
    except VerifyException as error:
        help = "registers hold bools, floats and integers of 16 to 64 bits; see `fp.asm`"
        t.fail("E0302", f"bad inline assembly: {error}", help)
    values = [Scalar(*pair) for pair in zip(types, t.ir.add(op).results, strict=True)]
    return Tuple(tuple(values)) if several is not None else values[0] if values else NONE
