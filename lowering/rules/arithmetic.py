"""Rules for the `arith`, `math` and `complex` ops."""

import functools
from collections.abc import Sequence

from xdsl.dialects import arith, llvm, math
from xdsl.dialects import complex as complex_dialect
from xdsl.dialects.builtin import FloatAttr, IntegerAttr, f32, f64, i1, i32
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import Attribute, Operation, SSAValue

from ...dialects import llvm_ext
from ...dialects.attributes import bits_of
from ...dialects.effects import is_exact
from ...dialects.module import FUSED
from ...dialects.ops.numbers import MATH_OPS, OTHER_FUNCTIONS, MathOp, MultiplyAddOp
from ..float8 import FLOAT8_FORMATS, narrowed, widened
from ..function import FunctionLowering, rule

_SINE_AND_COSINE: tuple[type[Operation], ...] = (math.SinOp, math.CosOp)
_INSTRUCTIONS: dict[type[Operation], type[Operation]] = {
    arith.AddiOp: llvm.AddOp,
    arith.SubiOp: llvm.SubOp,
    arith.MuliOp: llvm.MulOp,
    arith.DivSIOp: llvm.SDivOp,
    arith.DivUIOp: llvm.UDivOp,
    arith.RemSIOp: llvm.SRemOp,
    arith.RemUIOp: llvm.URemOp,
    arith.AndIOp: llvm.AndOp,
    arith.OrIOp: llvm.OrOp,
    arith.XOrIOp: llvm.XOrOp,
    arith.ShLIOp: llvm.ShlOp,
    arith.ShRSIOp: llvm.AShrOp,
    arith.ShRUIOp: llvm.LShrOp,
    arith.ExtSIOp: llvm.SExtOp,
    arith.ExtUIOp: llvm.ZExtOp,
    arith.TruncIOp: llvm.TruncOp,
    arith.SIToFPOp: llvm.SIToFPOp,
    arith.UIToFPOp: llvm_ext.UIToFPOp,
    arith.NegfOp: llvm.FNegOp,
}
_FLOAT_INSTRUCTIONS: dict[type[Operation], type[Operation]] = {
    arith.AddfOp: llvm.FAddOp,
    arith.SubfOp: llvm.FSubOp,
    arith.MulfOp: llvm.FMulOp,
    arith.DivfOp: llvm.FDivOp,
}
_INTRINSICS: dict[type[Operation], str] = {
    arith.MinSIOp: "smin",
    arith.MaxSIOp: "smax",
    arith.MinUIOp: "umin",
    arith.MaxUIOp: "umax",
    arith.MinimumfOp: "minimum",
    arith.MaximumfOp: "maximum",
    arith.MinnumfOp: "minnum",
    arith.MaxnumfOp: "maxnum",
    MultiplyAddOp: "fmuladd",
    math.AbsIOp: "abs",
    math.CtPopOp: "ctpop",
    math.CountLeadingZerosOp: "ctlz",
    math.CountTrailingZerosOp: "cttz",
    **{
        MATH_OPS[x]: x
        for x in ("sqrt", "fabs", "floor", "ceil", "trunc", "rint", "copysign", "fma")
    },
}
_LIBRARY_FUNCTIONS = {op: name for name, op in MATH_OPS.items() if op not in _INTRINSICS}

_CONTRACT = frozenset([FastMathFlag.ALLOW_CONTRACT])
# `nnan` and `ninf` are left out, since they make a branch on a NaN undefined, not just imprecise.
_FAST = frozenset(FastMathFlag(f) for f in ("reassoc", "nsz", "arcp", "contract", "afn"))
_flags_attribute = functools.cache(llvm.FastMathAttr)

LIBRARY_FUNCTIONS = (*_LIBRARY_FUNCTIONS.values(), *OTHER_FUNCTIONS)
"""Every function of C's `math.h` that lowering may call."""


def _result_type(f: FunctionLowering, op: Operation) -> Attribute:
    return f.unit.flat_types(op, op.result_types)[0]


def _with_flags(
    result: SSAValue, op: Operation, allowed: frozenset[FastMathFlag] = frozenset()
) -> SSAValue:
    """Sets the fast-math flags of `op`, and those `allowed`, on `result`, and returns it."""
    own = op.properties.get("fastmath")
    if flags := allowed.union(own.data) if isinstance(own, arith.FastMathFlagsAttr) else allowed:
        assert isinstance(result.owner, Operation)
        result.owner.properties["fastmathFlags"] = _flags_attribute(flags)
    return result


@rule(arith.ConstantOp)
def _constant(f: FunctionLowering, op: arith.ConstantOp) -> SSAValue:
    type = _result_type(f, op)
    assert isinstance(op.value, IntegerAttr | FloatAttr)
    if op.result.type in FLOAT8_FORMATS:
        return f.e.constant(op.value.type.pack([op.value.value.data])[0], type)  # pyright: ignore
    return f.e.attribute(op.properties["value"], type)


@rule(arith.BitcastOp)
def _bitcast(f: FunctionLowering, op: arith.BitcastOp) -> SSAValue:
    return f.e.bitcast(f[op.input], _result_type(f, op))


@rule(arith.ExtFOp)
def _extend(f: FunctionLowering, op: arith.ExtFOp) -> SSAValue:
    value, to = f[op.input], _result_type(f, op)
    if op.input.type in FLOAT8_FORMATS:
        value = widened(f.e, value, op.input.type)
    cls = llvm.FPExtOp if bits_of(to) > bits_of(value.type) else llvm.FPTruncOp
    return value if value.type == to else f.e.make(cls, to, value)


@rule(arith.TruncFOp)
def _truncate(f: FunctionLowering, op: arith.TruncFOp) -> SSAValue:
    if op.result.type in FLOAT8_FORMATS:
        return narrowed(f.e, f[op.input], op.result.type)
    return f.e.make(llvm.FPTruncOp, _result_type(f, op), f[op.input])


@rule(*_INSTRUCTIONS)
def _instruction(f: FunctionLowering, op: Operation) -> SSAValue:
    if is_exact(op):
        return f.e.binary(_INSTRUCTIONS[type(op)], *f.flat(op.operands), nsw=True)
    result = f.e.make(_INSTRUCTIONS[type(op)], _result_type(f, op), *f.flat(op.operands))
    return _with_flags(result, op) if isinstance(op, arith.NegfOp) else result


@rule(*_FLOAT_INSTRUCTIONS)
def _float_instruction(f: FunctionLowering, op: Operation) -> SSAValue:
    options = f.backend.options
    may_fuse = options.contract and FUSED not in f.unit.graph.module.attributes
    allowed = _FAST if options.fastmath else _CONTRACT if may_fuse else frozenset[FastMathFlag]()
    result = f.e.make(_FLOAT_INSTRUCTIONS[type(op)], _result_type(f, op), *f.flat(op.operands))
    return _with_flags(result, op, allowed)


@rule(*_INTRINSICS)
def _intrinsic(f: FunctionLowering, op: Operation) -> SSAValue:
    name, result = _INTRINSICS[type(op)], _result_type(f, op)
    never_poison = [f.e.constant(0, i1)] if name in ("abs", "ctlz", "cttz") else []
    value = f.e.call(f"llvm.{name}.{result}", result, *f.flat(op.operands), *never_poison)
    return _with_flags(value, op)


@rule(math.AbsIOp)
def _absolute(f: FunctionLowering, op: math.AbsIOp) -> SSAValue:
    source, found = op.operand.owner, None
    if isinstance(source, arith.SubiOp) and is_exact(source) and op.result.type == i32:
        found = f.backend.absolute_difference(f.e, f[source.lhs], f[source.rhs])
    return found or _intrinsic(f, op)


@rule(MathOp, *_LIBRARY_FUNCTIONS)
def _library_function(f: FunctionLowering, op: Operation) -> SSAValue:
    name = op.function.data if isinstance(op, MathOp) else _LIBRARY_FUNCTIONS[type(op)]
    result = op.results[0].type
    if result not in (f32, f64):
        f.unit.refuse(op, f"`{op.name}` cannot be lowered for `{result}`", "extend it to `f32`")
    if type(op) in _SINE_AND_COSINE and (both := _sine_and_cosine(f, op)):
        return both[_SINE_AND_COSINE.index(type(op))]
    symbol = f.backend.math_symbol(name, 32 if result == f32 else 64)
    return f.backend.external(f.e, symbol, result, *f.flat(op.operands), pure=True)


def _sine_and_cosine(f: FunctionLowering, op: Operation) -> Sequence[SSAValue] | None:
    """Computes both at once, if the op's block needs both, so that they share their reduction."""
    angle = op.operands[0]
    if (key := (op.parent, angle)) not in f.angles:
        users = {type(use.operation) for use in angle.uses if use.operation.parent is op.parent}
        needs_both = users.issuperset(_SINE_AND_COSINE)
        f.angles[key] = f.backend.sine_and_cosine(f.e, f[angle]) if needs_both else None
    return f.angles[key]


@rule(arith.FPToSIOp, arith.FPToUIOp)
def _to_integer(f: FunctionLowering, op: Operation) -> SSAValue:
    signed = isinstance(op, arith.FPToSIOp)
    return f.backend.to_integer(f.e, f[op.operands[0]], _result_type(f, op), signed=signed)


@rule(arith.CmpiOp, arith.CmpfOp)
def _compare(f: FunctionLowering, op: arith.CmpiOp | arith.CmpfOp) -> SSAValue:
    # The two dialects number their predicates alike.
    cls = llvm.ICmpOp if isinstance(op, arith.CmpiOp) else llvm.FCmpOp
    return _with_flags(f.e.make(cls, i1, f[op.lhs], f[op.rhs], predicate=op.predicate), op)


@rule(arith.SelectOp)
def _select(f: FunctionLowering, op: arith.SelectOp) -> Sequence[SSAValue]:
    pairs = zip(f.parts(op.lhs), f.parts(op.rhs), strict=True)
    return [f.e.select(f[op.cond], a, b) for a, b in pairs]


@rule(complex_dialect.CreateOp)
def _make_complex(f: FunctionLowering, op: Operation) -> Sequence[SSAValue]:
    return f.flat(op.operands)


@rule(complex_dialect.ReOp, complex_dialect.ImOp)
def _complex_part(f: FunctionLowering, op: Operation) -> SSAValue:
    return f.parts(op.operands[0])[isinstance(op, complex_dialect.ImOp)]
