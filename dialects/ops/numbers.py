"""The arithmetic that `arith` and `math` lack."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects import math
from xdsl.dialects.builtin import IntegerType, StringAttr, f32, f64, i32
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import Pure

from ..io.syntax import KernelOp, require

MATH_OPS: dict[str, type[Operation]] = {
    "acos": math.AcosOp,
    "acosh": math.AcoshOp,
    "asin": math.AsinOp,
    "asinh": math.AsinhOp,
    "atan": math.AtanOp,
    "atan2": math.Atan2Op,
    "atanh": math.AtanhOp,
    "cbrt": math.CbrtOp,
    "ceil": math.CeilOp,
    "copysign": math.CopySignOp,
    "cos": math.CosOp,
    "cosh": math.CoshOp,
    "erf": math.ErfOp,
    "exp": math.ExpOp,
    "exp2": math.Exp2Op,
    "expm1": math.ExpM1Op,
    "fabs": math.AbsFOp,
    "floor": math.FloorOp,
    "fma": math.FmaOp,
    "log": math.LogOp,
    "log10": math.Log10Op,
    "log1p": math.Log1pOp,
    "log2": math.Log2Op,
    "pow": math.PowFOp,
    "rint": math.RoundEvenOp,
    "round": math.RoundOp,
    "sin": math.SinOp,
    "sinh": math.SinhOp,
    "sqrt": math.SqrtOp,
    "tan": math.TanOp,
    "tanh": math.TanhOp,
    "trunc": math.TruncOp,
}
"""The `math` op for each function of C's `math.h` that has one."""

OTHER_FUNCTIONS = {
    "erfc": "f",
    "fmod": "ff",
    "hypot": "ff",
    "ldexp": "fi",
    "lgamma": "f",
    "logb": "f",
    "nextafter": "ff",
    "remainder": "ff",
    "tgamma": "f",
}
"""The functions of `kernel.math` and their arguments: `f` is the result's type, `i` is `i32`."""


@irdl_op_definition
class MathOp(KernelOp):
    """Computes a function of C's `math.h` that the `math` dialect lacks, on `f32` or `f64`."""

    name = "kernel.math"
    SYNTAX: ClassVar[str] = "$function(%arguments)"

    function = prop_def(StringAttr)
    arguments = var_operand_def()
    result = result_def()

    traits = traits_def(Pure())

    def __init__(self, function: str, arguments: Sequence[SSAValue]) -> None:
        self._fill(arguments, [arguments[0].type], function=StringAttr(function))

    def verify_(self) -> None:
        require(self.result.type in (f32, f64), "the result must be f32 or f64")
        kinds = OTHER_FUNCTIONS.get(self.function.data, "")
        require(kinds, f"the functions are {', '.join(OTHER_FUNCTIONS)}")
        expected = [self.result.type if kind == "f" else i32 for kind in kinds]
        require(list(self.operand_types) == expected, "the arguments do not fit the function")


class DivisionOp(KernelOp):
    """The base of Python's `//` and `%` on signed integers. As in NumPy, a zero divisor gives 0."""

    SYNTAX: ClassVar[str] = "%lhs, %rhs"

    lhs = operand_def(IntegerType)
    rhs = operand_def(IntegerType)
    result = result_def(IntegerType)

    traits = traits_def(Pure())

    def __init__(self, lhs: SSAValue, rhs: SSAValue) -> None:
        self._fill([lhs, rhs], [lhs.type])

    def verify_(self) -> None:
        require(self.lhs.type == self.rhs.type == self.result.type, "the types must be equal")


@irdl_op_definition
class FloorDivOp(DivisionOp):
    """Divides signed integers and rounds down. A zero divisor gives 0, and an overflow wraps."""

    name = "kernel.floor_div"


@irdl_op_definition
class FloorModOp(DivisionOp):
    """Gives the remainder of `kernel.floor_div`, which has the divisor's sign, or else 0."""

    name = "kernel.floor_mod"


@irdl_op_definition
class MultiplyAddOp(KernelOp):
    """Computes `a * b + c`. It rounds once if the target has such an instruction, or else twice."""

    name = "kernel.multiply_add"
    SYNTAX: ClassVar[str] = "%a, %b, %c"

    a = operand_def()
    b = operand_def()
    c = operand_def()
    result = result_def()

    traits = traits_def(Pure())

    def __init__(self, a: SSAValue, b: SSAValue, c: SSAValue) -> None:
        self._fill([a, b, c], [c.type])

    def verify_(self) -> None:
        require(self.result.type in (f32, f64), "the result must be f32 or f64")
        require({*self.operand_types} == {self.result.type}, "the types must be equal")
