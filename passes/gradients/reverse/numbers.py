"""The derivatives of arithmetic and of the math functions.

The adjoint of a 16-bit float is kept in 32 bits. That of a complex number is the complex number of
its two parts' adjoints, as in PyTorch.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from xdsl.dialects import arith
from xdsl.dialects import complex as complex_dialect
from xdsl.dialects.builtin import ComplexType, FloatAttr, UnitAttr, f32
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ....core.types.value_types import ScalarType
from ....dialects.attributes import bits_of, ir_type, number_type_for
from ....dialects.builder import Builder
from ....dialects.ops.collectives import CollectiveReduceOp, ThreadGroup
from ....dialects.ops.control import YieldOp
from ....dialects.ops.derivatives import StopGradientOp
from ....dialects.ops.numbers import MATH_OPS, MathOp, MultiplyAddOp
from ....dialects.tiles.building import map_tiles
from ....dialects.tiles.types import TileType, TileValueType, is_tile, tile_type
from ..variables import zero_of

_GUARD = "guards_zero"


def adjoint_element(type: Attribute) -> ScalarType:
    """Returns the element of a tile that holds the adjoints of such numbers."""
    element = number_type_for(adjoint_type(type))
    assert element is not None
    return element


def adjoint_type(type: Attribute) -> Attribute:
    if isinstance(type, TileValueType):
        return TileValueType(TileType(adjoint_element(ir_type(type.data.element)), type.data.shape))
    return type if isinstance(type, ComplexType) or bits_of(type) > 16 else f32  # pyright: ignore


def converted(ir: Builder, value: SSAValue, to: Attribute) -> SSAValue:
    """Returns a float as another type of float."""
    if value.type == to:
        return value
    is_wider = bits_of(to) > bits_of(value.type)
    return ir.apply(arith.ExtFOp if is_wider else arith.TruncFOp, value, to=to)


def parts_of(ir: Builder, value: SSAValue) -> list[SSAValue]:
    """Returns the two parts of a complex number, or any other number alone."""
    type: Any = value.type
    if not isinstance(value.type, ComplexType):
        return [value]
    return [
        ir.apply(x, value, to=type.element_type)
        for x in (complex_dialect.ReOp, complex_dialect.ImOp)
    ]


def from_parts(ir: Builder, parts: list[SSAValue]) -> SSAValue:
    part: Any = parts[0].type
    return (
        ir.apply(complex_dialect.CreateOp, *parts, to=ComplexType(part)) if parts[1:] else parts[0]
    )


def added(ir: Builder, a: SSAValue, b: SSAValue) -> SSAValue:
    if is_tile(a):
        return map_tiles(ir, tile_type(a).element, [a, b], functools.partial(added, ir))
    pairs = zip(parts_of(ir, a), parts_of(ir, b), strict=True)
    return from_parts(ir, [ir.apply(arith.AddfOp, *pair) for pair in pairs])


def added_over(
    ir: Builder, group: ThreadGroup, values: Sequence[SSAValue], mask: SSAValue | None = None
) -> Sequence[SSAValue]:
    """Returns the sum of each value over the threads of a group."""
    with ir.inside(Block(arg_types=[value.type for value in values] * 2)) as body:
        pairs = zip(body.args, body.args[len(values) :], strict=False)
        ir.add(YieldOp([added(ir, *pair) for pair in pairs]))
    return ir.add(CollectiveReduceOp(group, values, body, mask)).results


def zero_if(ir: Builder, condition: SSAValue, value: SSAValue) -> SSAValue:
    """Replaces a product by zero where one factor is, since the other may be infinite or NaN.

    The product's derivative is not zero there, so the `select` is marked for the next derivative.
    """
    op = ir.add(arith.SelectOp(condition, zero_of(ir, value.type), value))
    op.attributes[_GUARD] = UnitAttr()
    return op.result


def are_zero(ir: Builder, values: Sequence[SSAValue]) -> SSAValue:
    tests = (ir.compare("oeq", part, 0) for value in values for part in parts_of(ir, value))
    return functools.reduce(lambda a, b: ir.apply(arith.AndIOp, a, b), tests)


class _Number:
    """A float in the IR, with Python's operators, so that the rules read as formulas."""

    def __init__(self, ir: Builder, value: SSAValue) -> None:
        self.ir, self.value = ir, value

    def _of(self, other: _Number | float) -> SSAValue:
        return (
            other.value if isinstance(other, _Number) else self.ir.constant(other, self.value.type)
        )

    def _apply(self, cls: type[Operation], *operands: _Number | float) -> _Number:
        return _Number(self.ir, self.ir.apply(cls, *map(self._of, operands)))

    def __add__(self, other: _Number | float) -> _Number:
        return self._apply(arith.AddfOp, self, other)

    def __sub__(self, other: _Number | float) -> _Number:
        return self._apply(arith.SubfOp, self, other)

    def __rsub__(self, other: float) -> _Number:
        return self._apply(arith.SubfOp, other, self)

    def __mul__(self, other: _Number | float) -> _Number:
        return self._apply(arith.MulfOp, self, other)

    def __truediv__(self, other: _Number | float) -> _Number:
        return self._apply(arith.DivfOp, self, other)

    def __rtruediv__(self, other: float) -> _Number:
        return self._apply(arith.DivfOp, other, self)

    def __neg__(self) -> _Number:
        return self._apply(arith.NegfOp, self)

    __radd__, __rmul__ = __add__, __mul__

    def call(self, name: str, *more: _Number | float) -> _Number:
        """Calls a function of C's `math.h`, with this number as its first argument."""
        if name in MATH_OPS:
            return self._apply(MATH_OPS[name], self, *more)
        return _Number(self.ir, self.ir.value(MathOp(name, [self.value, *map(self._of, more)])))

    def test(self, predicate: str, other: _Number | float, yes: Any, no: Any) -> _Number:
        """Returns `yes` if this number compares with `other` by `predicate`, and else `no`."""
        holds = self.ir.compare(predicate, self.value, self._of(other))
        return _Number(self.ir, self.ir.select(holds, self._of(yes), self._of(no)))

    @property
    def sign(self) -> _Number:
        """1 or -1, by the sign bit."""
        return self._apply(MATH_OPS["copysign"], 1, self)

    def unless_zero(self, other: _Number) -> _Number:
        is_zero = self.ir.compare("oeq", self.value, 0)
        return _Number(self.ir, zero_if(self.ir, is_zero, other.value))


def _digamma(x: _Number) -> _Number:
    """Reflects `x` to above a half, and steps up by ten to where the asymptotic series is exact."""
    z = x.test("olt", 0.5, 1 - x, x)
    far = z + 10
    square, series = 1 / (far * far), far * 0 + 1 / 12
    for term in (-691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = series * square + term
    total = far.call("log") - 0.5 / far - series * square
    for step in range(10):
        total = total - 1 / (z + step)
    turn = ((x - x.call("rint")) * math.pi).call("tan")
    return x.test("olt", 0.5, total - math.pi / turn, total)


def _gaussian(x: _Number) -> _Number:
    return (-(x * x)).call("exp") * (2 / math.sqrt(math.pi))


def _over_square(x: _Number, length: _Number) -> _Number:
    return x / length / length


_Partial = Callable[[_Number, _Number, _Number], _Number] | int
_ONE_WINNER: tuple[_Partial, ...] = (
    lambda r, x, y: r.test("oeq", x, 1, 0),
    lambda r, x, y: r.test("oeq", x, 0, 1),
)
_PRODUCT: tuple[_Partial, ...] = (lambda r, x, y: y, lambda r, x, y: x, 1)
_REMAINDER: tuple[_Partial, ...] = (1, lambda r, x, y: ((r - x) / y).call("rint"))
_PARTIALS: dict[Any, tuple[_Partial, ...]] = {
    arith.AddfOp: (1, 1),
    arith.SubfOp: (1, -1),
    arith.NegfOp: (-1,),
    arith.ExtFOp: (1,),
    arith.TruncFOp: (1,),
    **dict.fromkeys((arith.MulfOp, MultiplyAddOp, "fma"), _PRODUCT),
    arith.DivfOp: (lambda r, x, y: 1 / y, lambda r, x, y: -r * (1 / y)),
    **dict.fromkeys((arith.MaximumfOp, arith.MinimumfOp), _ONE_WINNER),
    **dict.fromkeys((arith.MaxnumfOp, arith.MinnumfOp), _ONE_WINNER),
    "fabs": (lambda r, x, _: x.unless_zero(x.sign),),
    "copysign": (lambda r, x, y: x.sign * y.sign,),
    "sqrt": (lambda r, x, _: 0.5 / r,),
    "cbrt": (lambda r, x, _: 1 / (3 * r * r),),
    "pow": (
        lambda r, x, y: y.unless_zero(y * x.call("pow", y - 1)),
        lambda r, x, y: x.unless_zero(r * x.call("log")),
    ),
    "exp": (lambda r, x, _: r,),
    "exp2": (lambda r, x, _: r * math.log(2),),
    "expm1": (lambda r, x, _: x.call("exp"),),
    "log": (lambda r, x, _: 1 / x,),
    "log2": (lambda r, x, _: 1 / math.log(2) / x,),
    "log10": (lambda r, x, _: 1 / math.log(10) / x,),
    "log1p": (lambda r, x, _: 1 / (x + 1),),
    "sin": (lambda r, x, _: x.call("cos"),),
    "cos": (lambda r, x, _: -x.call("sin"),),
    "tan": (lambda r, x, _: r * r + 1,),
    "asin": (lambda r, x, _: 1 / ((1 - x) * (x + 1)).call("sqrt"),),
    "acos": (lambda r, x, _: -1 / ((1 - x) * (x + 1)).call("sqrt"),),
    "atan": (lambda r, x, _: 1 / (x * x + 1),),
    "atan2": (
        lambda r, y, x: _over_square(x, x.call("hypot", y)),
        lambda r, y, x: _over_square(-y, x.call("hypot", y)),
    ),
    "sinh": (lambda r, x, _: x.call("cosh"),),
    "cosh": (lambda r, x, _: x.call("sinh"),),
    "tanh": (lambda r, x, _: 1 - r * r,),
    "asinh": (lambda r, x, _: 1 / x.call("hypot", 1),),
    "acosh": (lambda r, x, _: 1 / ((x - 1).call("sqrt") * (x + 1).call("sqrt")),),
    "atanh": (lambda r, x, _: 1 / ((1 - x) * (x + 1)),),
    "hypot": (lambda r, x, y: r.unless_zero(x / r), lambda r, x, y: r.unless_zero(y / r)),
    "erf": (lambda r, x, _: _gaussian(x),),
    "erfc": (lambda r, x, _: -_gaussian(x),),
    "lgamma": (lambda r, x, _: _digamma(x),),
    "tgamma": (lambda r, x, _: r * _digamma(x),),
    "ldexp": (lambda r, x, n: x.test("oeq", 0, 1, 1).call("ldexp", n),),
    "fmod": _REMAINDER,
    "remainder": _REMAINDER,
    "nextafter": (1,),
}
"""The partial derivative by each operand: 1 or -1, or a function of the result and two operands."""
_PARTIALS.update({cls: _PARTIALS[name] for name, cls in MATH_OPS.items() if name in _PARTIALS})
_STRUCTURAL = (
    *(arith.SelectOp, StopGradientOp),
    *(complex_dialect.CreateOp, complex_dialect.ReOp, complex_dialect.ImOp),
)


def _partials(op: Operation) -> tuple[_Partial, ...]:
    return _PARTIALS.get(op.function.data if isinstance(op, MathOp) else type(op), ())


def has_derivative(op: Operation) -> bool:
    return isinstance(op, _STRUCTURAL) or bool(_partials(op))


def operand_adjoints(
    ir: Builder,
    op: Operation,
    adjoint: SSAValue,
    value_of: Callable[[SSAValue], SSAValue],
    is_active: Callable[[SSAValue], bool],
) -> Iterator[tuple[SSAValue, SSAValue]]:
    """Yields each active operand of `op`, with its share of the adjoint of the op's result."""
    if _GUARD in op.attributes:
        yield op.operands[-1], adjoint
    elif isinstance(op, arith.SelectOp):
        zero, condition = zero_of(ir, adjoint.type), value_of(op.cond)
        yield op.lhs, ir.select(condition, adjoint, zero)
        yield op.rhs, ir.select(condition, zero, adjoint)
    elif isinstance(op, complex_dialect.CreateOp):
        yield from zip(op.operands, parts_of(ir, adjoint), strict=True)
    elif isinstance(op, complex_dialect.ReOp | complex_dialect.ImOp):
        parts = [adjoint, zero_of(ir, adjoint.type)]
        yield (
            op.operands[0],
            from_parts(ir, parts[:: 1 if isinstance(op, complex_dialect.ReOp) else -1]),
        )
    for operand, partial in zip(op.operands, _partials(op), strict=False):
        if not is_active(operand):
            continue
        share = seed = _Number(ir, adjoint)
        if callable(partial):
            values = (value_of(x) for x in (*op.results, *op.operands, op.operands[0])[:3])
            factor = partial(*(_Number(ir, _widened(ir, x, op)) for x in values))
            # An adjoint of zero stays zero, even beside the infinity or NaN of a path not taken.
            share = seed * factor if _is_finite(factor.value) else seed.unless_zero(seed * factor)
        elif partial < 0:
            share = -seed
        yield operand, converted(ir, share.value, adjoint_type(operand.type))


def _widened(ir: Builder, value: SSAValue, op: Operation) -> SSAValue:
    type = op.results[0].type
    return converted(ir, value, adjoint_type(type)) if value.type == type else value


def _is_finite(value: SSAValue) -> bool:
    known: Any = value.owner.value if isinstance(value.owner, arith.ConstantOp) else None
    return isinstance(known, FloatAttr) and math.isfinite(known.value.data)  # pyright: ignore
