"""Converts `arith`, `math`, `index` and affine expressions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import FloatAttr, IntegerAttr, IntegerType, f32, i1, i64
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineSymExpr,
)

from ...dialects.attributes import bits_of
from ...dialects.builder import Builder, constant_value
from ...dialects.ops.numbers import MATH_OPS, FloorDivOp, FloorModOp, MathOp
from ...dialects.upstream.parser import name_of
from .converter import Converter, part, rule, word

_CLASSES: dict[str, type[Operation]] = {
    cls.name.partition(".")[2]: cls for cls in (*arith.Arith.operations, *math.Math.operations)
}
REDUCTIONS = {
    **{name: name for name in _CLASSES},
    **{name: f"{name}i" for name in ("maxs", "maxu", "mins", "minu", "and", "or", "xor")},
}
"""The op of `arith` for each kind of reduction or atomic update."""
_OF_INDEX = {
    "and": "andi",
    "or": "ori",
    "xor": "xori",
    "shl": "shli",
    "shrs": "shrsi",
    "shru": "shrui",
}


def _short_name(op: Operation) -> str:
    """Returns the name without its dialect. An op of `index` gets that of its twin in `arith`."""
    dialect, _, name = name_of(op).partition(".")
    return _OF_INDEX.get(name, f"{name}i") if dialect == "index" else name


@rule("arith", "constant")
@rule("index", "constant bool.constant")
def _constant(c: Converter, op: Operation) -> SSAValue:
    is_integer, value = isinstance(c.type(op.results[0].type), IntegerType), part(op, "value")
    assert isinstance(value, IntegerAttr if is_integer else FloatAttr)
    return c.ir.constant(value.value.data, c.type(op.results[0].type))


@rule("ub", "poison")
def _poison(c: Converter, op: Operation) -> SSAValue:
    return c.ir.constant(0, c.type(op.results[0].type))


@rule("index", "sizeof")
def _size(c: Converter, op: Operation) -> SSAValue:
    return c.ir.constant(64)


# Integers. What MLIR leaves undefined is given a meaning or raises, so that checks stay sound.


@rule("arith", "addi subi muli andi ori xori minsi maxsi minui maxui")
@rule("index", "add sub mul and or xor mins maxs minu maxu")
@rule("math", "absi ctlz cttz ctpop")
def _exact(c: Converter, op: Operation) -> SSAValue:
    return c.ir.apply(_CLASSES[_short_name(op)], *c.all(op.operands))


@rule("arith", "shli shrsi shrui")
@rule("index", "shl shrs shru")
def _shift(c: Converter, op: Operation) -> SSAValue:
    value, count = c.all(op.operands)
    count = c.ir.apply(arith.AndIOp, count, c.ir.constant(bits_of(count.type) - 1, count.type))
    return c.ir.apply(_CLASSES[_short_name(op)], value, count)


def divided(c: Converter, name: str, a: SSAValue, b: SSAValue) -> SSAValue:
    """Inserts one of `arith`'s divisions, or `mod`, whose result has the divisor's sign."""
    ir, known = c.ir, constant_value(b)
    if not known:
        c.check(ir.compare("ne", b, 0), ZeroDivisionError, "integer division by zero")
    if name in ("divui", "remui"):
        return ir.apply(_CLASSES[name], a, b)
    if name == "ceildivui":
        whole, rest = (ir.apply(cls, a, b) for cls in (arith.DivUIOp, arith.RemUIOp))
        return ir.apply(arith.AddiOp, whole, ir.resize(ir.compare("ne", rest, 0), a.type))
    # The kernel dialect's signed division rounds down, and never traps.
    whole, rest = ir.value(FloorDivOp(a, b)), ir.value(FloorModOp(a, b))
    if name in ("floordivsi", "mod"):
        return rest if name == "mod" else whole
    is_up = ir.compare("ne", rest, 0)
    if name != "ceildivsi":
        is_up = ir.apply(arith.AndIOp, is_up, ir.compare("slt", whole, 0))
    if name == "remsi":
        return ir.select(is_up, ir.apply(arith.SubiOp, rest, b), rest)
    return ir.apply(arith.AddiOp, whole, ir.resize(is_up, a.type))


@rule("arith", "divsi divui remsi remui floordivsi ceildivsi ceildivui")
@rule("index", "divs divu rems remu floordivs ceildivs ceildivu")
def _divide(c: Converter, op: Operation) -> SSAValue:
    return divided(c, _short_name(op), *c.all(op.operands))


@rule("arith", "addui_extended")
def _add_with_carry(c: Converter, op: Operation) -> Sequence[SSAValue]:
    a, b = c.all(op.operands)
    return (total := c.ir.apply(arith.AddiOp, a, b)), c.ir.compare("ult", total, a)


@rule("arith", "mului_extended mulsi_extended")
def _multiply_wide(c: Converter, op: Operation) -> Sequence[SSAValue]:
    ir, type = c.ir, c.type(op.results[0].type)
    wide, is_signed = IntegerType(2 * bits_of(type)), "mulsi" in name_of(op)
    product = ir.apply(
        arith.MuliOp, *(ir.resize(x, wide, signed=is_signed) for x in c.all(op.operands))
    )
    high = ir.apply(arith.ShRUIOp, product, ir.constant(bits_of(type), wide))
    return ir.resize(product, type), ir.resize(high, type)


@rule("arith", "extsi extui trunci index_cast index_castui")
@rule("index", "casts castu")
def _resize(c: Converter, op: Operation) -> SSAValue:
    is_signed = not name_of(op).endswith(("u", "ui"))
    return c.ir.resize(c[op.operands[0]], c.type(op.results[0].type), signed=is_signed)


@rule("arith", "cmpi")
def _compare_integers(c: Converter, op: Operation) -> SSAValue:
    predicate = arith.CMPI_COMPARISON_OPERATIONS[int(part(op, "predicate").value.data)]
    return c.ir.compare(predicate, *c.all(op.operands))


@rule("index", "cmp")
def _compare_indices(c: Converter, op: Operation) -> SSAValue:
    return c.ir.compare(word(part(op, "pred")), *c.all(op.operands))


# Floats


def _wide(ir: Builder, value: SSAValue) -> SSAValue:
    """Returns a narrow float as a float32, in which the kernel dialect computes with it."""
    is_narrow = not isinstance(value.type, IntegerType) and bits_of(value.type) < 32
    return ir.apply(arith.ExtFOp, value, to=f32) if is_narrow else value


def _rounded(ir: Builder, value: SSAValue, to: Attribute) -> SSAValue:
    cls = arith.ExtFOp if bits_of(to) > bits_of(value.type) else arith.TruncFOp
    return value if value.type in (to, i1) else ir.apply(cls, value, to=to)


def _composed_of_others(ir: Builder, name: str, x: SSAValue, *rest: SSAValue) -> list[SSAValue]:
    """Inserts code for an op of `math` that the kernel dialect lacks."""
    infinity = float("inf")
    forms: dict[str, Callable[[], SSAValue]] = {
        "remf": lambda: ir.value(MathOp("fmod", [x, *rest])),
        "erfc": lambda: ir.value(MathOp("erfc", [x])),
        "rsqrt": lambda: ir.apply(arith.DivfOp, ir.constant(1, x.type), ir.apply(math.SqrtOp, x)),
        "isnan": lambda: ir.compare("uno", x, x),
        "isinf": lambda: ir.compare("oeq", ir.apply(math.AbsFOp, x), infinity),
        "isfinite": lambda: ir.compare("olt", ir.apply(math.AbsFOp, x), infinity),
        "fpowi": lambda: ir.apply(math.PowFOp, x, ir.apply(arith.SIToFPOp, *rest, to=x.type)),
        "clampf": lambda: ir.apply(
            arith.MaximumfOp, ir.apply(arith.MinimumfOp, x, rest[1]), rest[0]
        ),
    }
    is_pair = name == "sincos"
    return [ir.apply(math.SinOp, x), ir.apply(math.CosOp, x)] if is_pair else [forms[name]()]


def combined(ir: Builder, name: str, *values: SSAValue) -> SSAValue:
    """Inserts the op of `arith` or `math` that has this name, and a result like its operands."""
    result = ir.apply(_CLASSES[name], *(_wide(ir, value) for value in values))
    return _rounded(ir, result, values[0].type)


@rule("arith", "addf subf mulf divf negf minimumf maximumf minnumf maxnumf")
@rule("math", " ".join(cls.name.partition(".")[2] for cls in MATH_OPS.values()))
def _float(c: Converter, op: Operation) -> SSAValue:
    return combined(c.ir, _short_name(op), *c.all(op.operands))


@rule("arith", "remf")
@rule("math", "erfc rsqrt isnan isinf isfinite fpowi sincos clampf")
def _composed(c: Converter, op: Operation) -> Sequence[SSAValue]:
    given = c.all(op.operands)
    made = _composed_of_others(c.ir, _short_name(op), *(_wide(c.ir, value) for value in given))
    return [_rounded(c.ir, x, given[0].type) for x in made]


@rule("arith", "cmpf")
def _compare_floats(c: Converter, op: Operation) -> SSAValue:
    predicate = arith.CMPF_COMPARISON_OPERATIONS[int(part(op, "predicate").value.data)]
    return c.ir.compare(predicate, *(_wide(c.ir, value) for value in c.all(op.operands)))


@rule("arith", "extf truncf sitofp uitofp fptosi fptoui")
def _convert(c: Converter, op: Operation) -> SSAValue:
    if (mode := part(op, "roundingmode")) and mode.value.data:
        c.refuse("a kernel rounds only to the nearest float", "leave out the rounding mode")
    ir, name, to = c.ir, _short_name(op), c.type(op.results[0].type)
    value = _wide(ir, c[op.operands[0]])
    if name.startswith("fpto"):
        return ir.resize(ir.apply(_CLASSES[name], value, to=i64 if to == i1 else to), to)
    if name.endswith("tofp"):
        value = ir.apply(_CLASSES[name], value, to=to if bits_of(to) >= 32 else f32)
    return _rounded(ir, value, to)


@rule("arith", "bitcast")
def _bitcast(c: Converter, op: Operation) -> SSAValue:
    return c.ir.bitcast(c[op.operands[0]], c.type(op.results[0].type))


# Affine expressions

_DIVISIONS = {
    AffineBinaryOpKind.Mod: "mod",
    AffineBinaryOpKind.FloorDiv: "floordivsi",
    AffineBinaryOpKind.CeilDiv: "ceildivsi",
}


def evaluated(c: Converter, x: AffineExpr, dimensions: int, values: Sequence[SSAValue]) -> SSAValue:
    """Inserts code for an expression. `values` has its dimensions, and then its symbols."""
    if isinstance(x, AffineConstantExpr):
        return c.ir.constant(x.value)
    if isinstance(x, AffineDimExpr | AffineSymExpr):
        return values[x.position + dimensions * isinstance(x, AffineSymExpr)]
    assert isinstance(x, AffineBinaryOpExpr)
    a, b = (evaluated(c, side, dimensions, values) for side in (x.lhs, x.rhs))
    if x.kind in _DIVISIONS:
        return divided(c, _DIVISIONS[x.kind], a, b)
    return c.ir.apply(arith.AddiOp if x.kind is AffineBinaryOpKind.Add else arith.MuliOp, a, b)


def mapped(c: Converter, map: Any, values: Sequence[SSAValue]) -> list[SSAValue]:
    """Inserts code for the results of an `affine_map` attribute."""
    if len(values) != map.data.num_dims + map.data.num_symbols:
        raise ValueError("its map takes another number of operands")
    return [evaluated(c, each, map.data.num_dims, values) for each in map.data.results]


def extremum(ir: Builder, cls: type[Operation], values: Sequence[SSAValue]) -> SSAValue:
    return functools.reduce(functools.partial(ir.apply, cls), values)


@rule("affine", "apply min max")
def _apply(c: Converter, op: Operation) -> SSAValue:
    cls = arith.MinSIOp if name_of(op) == "affine.min" else arith.MaxSIOp
    return extremum(c.ir, cls, mapped(c, part(op, "map"), c.all(op.operands)))


@rule("affine", "linearize_index")
def _linearize(c: Converter, op: Operation) -> SSAValue:
    (total, *indices), given = c.segments(op)
    basis = c.mixed(op, "static_basis", given)
    for index, extent in zip(indices, basis[len(basis) - len(indices) :], strict=True):
        total = c.ir.apply(arith.AddiOp, c.ir.apply(arith.MuliOp, total, extent), index)
    return total


@rule("affine", "delinearize_index")
def _delinearize(c: Converter, op: Operation) -> Sequence[SSAValue]:
    rest, *given = c.all(op.operands)
    indices = list[SSAValue]()
    for extent in c.mixed(op, "static_basis", given)[::-1][: len(op.results) - 1]:
        indices.insert(0, divided(c, "mod", rest, extent))
        rest = divided(c, "floordivsi", rest, extent)
    return [rest, *indices]
