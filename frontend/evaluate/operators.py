"""Python's unary and binary operators and truth tests, on values of any kind.

Operators on constants are folded, those on numbers go to `numeric/`, and those on structs call the
user's special methods. Any other kind of value has its own handlers in `registry.SPECIALS`.
Comparisons are in `comparisons.py`.
"""

import ast
import enum
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ...core import limits
from ...core.types.value_types import BOOL
from ...language.atomic import CompareExchangeResult
from ...language.threads import Dim3
from ..library import sequences
from ..numeric.arithmetic import apply_ufunc, can_fold
from ..numeric.conversions import convert
from ..objects.structs import method, operator_method
from ..registry import special, special_for
from ..tracer import Tracer
from ..values import (
    Closure,
    Constant,
    EnumMember,
    Function,
    Intrinsic,
    Partial,
    Range,
    Scalar,
    Struct,
    Union,
    Value,
    is_array,
    known_int,
    number_type,
    tuple_items,
)
from .calls import AXIS_HELP, call
from .folding import at_compile_time, refuse_large_constant, require_short_text
from .functions import call_library
from .selection import as_number, as_numpy_operand, is_enum_member, map_member
from .unions import for_each_option, has_union

TRUE, FALSE = Constant(True), Constant(False)


class Operator(NamedTuple):
    """An operator's symbol, its function for constants, and its ufunc for run-time numbers."""

    symbol: str
    function: Callable[..., Any]
    ufunc: np.ufunc | None

    @property
    def name(self) -> str:
        """The stem of its special methods' names, such as `add` for `__add__`."""
        return self.function.__name__.strip("_")


def _operator(symbol: str, name: str, ufunc: np.ufunc | None) -> Operator:
    return Operator(symbol, getattr(operator, name), ufunc)


OPERATORS: dict[type[ast.AST], Operator] = {
    ast.Add: _operator("+", "add", np.add),
    ast.Sub: _operator("-", "sub", np.subtract),
    ast.Mult: _operator("*", "mul", np.multiply),
    ast.Div: _operator("/", "truediv", np.divide),
    ast.FloorDiv: _operator("//", "floordiv", np.floor_divide),
    ast.Mod: _operator("%", "mod", np.remainder),
    ast.Pow: _operator("**", "pow", np.power),
    ast.LShift: _operator("<<", "lshift", np.left_shift),
    ast.RShift: _operator(">>", "rshift", np.right_shift),
    ast.BitAnd: _operator("&", "and_", np.bitwise_and),
    ast.BitOr: _operator("|", "or_", np.bitwise_or),
    ast.BitXor: _operator("^", "xor", np.bitwise_xor),
    ast.MatMult: _operator("@", "matmul", None),
    ast.Eq: _operator("==", "eq", np.equal),
    ast.NotEq: _operator("!=", "ne", np.not_equal),
    ast.Lt: _operator("<", "lt", np.less),
    ast.LtE: _operator("<=", "le", np.less_equal),
    ast.Gt: _operator(">", "gt", np.greater),
    ast.GtE: _operator(">=", "ge", np.greater_equal),
    ast.USub: _operator("-", "neg", np.negative),
    ast.UAdd: _operator("+", "pos", np.positive),
    ast.Invert: _operator("~", "invert", np.invert),
}
ABS = _operator("abs()", "abs", np.absolute)
ADD, SUB, MUL = OPERATORS[ast.Add], OPERATORS[ast.Sub], OPERATORS[ast.Mult]
EQ, NE, LT, GT = OPERATORS[ast.Eq], OPERATORS[ast.NotEq], OPERATORS[ast.Lt], OPERATORS[ast.Gt]


def refuse_operands(
    t: Tracer, symbol: str, operands: Sequence[Value], for_numbers: str = ""
) -> NoReturn:
    """Reports that an operator or a function does not apply to the types of `operands`.

    `for_numbers` replaces the usual advice if the operands are numbers of the wrong type.
    """
    types = " and ".join(f"`{operand}`" for operand in operands)
    structs = [operand for operand in operands if isinstance(operand, Struct)]
    if any(map(is_array, operands)):
        help = "index the array to get one of its numbers, or use a function of NumPy's"
    elif any(operand.python_type is Dim3 for operand in operands):
        help = AXIS_HELP
    elif operands[0].python_type is str:
        help = "build text with an f-string"
    elif structs:
        help = f"define the operator's method in `{structs[0].cls.__name__}`"
    elif all(map(number_type, operands)):
        usual = "convert to a type that has it, for example with `int(...)` or `float(...)`"
        help = for_numbers or usual
    else:
        help = "use it on numbers"
    t.fail("E0303", f"`{symbol}` does not apply to {types}", help, about=operands)


def refuse_exchange_result(t: Tracer, *values: Value) -> None:
    """Fails if the pair that `compare_exchange` returns is used as a number or a bool."""
    if any(value.python_type is CompareExchangeResult for value in values):
        t.fail(
            "E0406",
            "`compare_exchange` returns the pair `(old, succeeded)`, not a number or a bool",
            "use `.succeeded` or `.old`",
        )


def apply_to_numbers(t: Tracer, op: Operator, operands: Sequence[Value]) -> Value | None:
    """Applies `op` to numbers or numeric enum members. Returns None if it does not apply."""
    numbers = [as_number(t, operand) for operand in operands]
    types = [number_type(number) for number in numbers]
    if not all(types) or op.ufunc is None:
        return None
    if any(type and not type.python for type in types):
        numbers = [as_numpy_operand(t, operand) for operand in operands]
    if can_fold(numbers):
        return fold_operator(t, op, numbers)
    return apply_ufunc(t, op.ufunc, numbers, as_operator=True)


def fold_operator(t: Tracer, op: Operator, operands: Sequence[Value]) -> Value:
    """Applies `op` to constants on the host, unless the result would be too large."""
    values: list[Any] = [x.value for x in operands if isinstance(x, Constant)]
    # A huge result is refused before Python spends minutes on computing it.
    if [type(x) for x in values] == [int, int] and op.name in ("pow", "lshift"):
        base, count = values
        bits = count * (abs(base).bit_length() - 1) if op.name == "pow" else count * bool(base)
        if count > 0 and bits > limits.CONSTANT_SIZE:
            refuse_large_constant(t)
    if op is MUL and str in map(type, values):
        counts = [known_int(operand) or 0 for operand in operands]
        if max(counts) > limits.CONSTANT_SIZE:
            refuse_large_constant(t)
    if op.name == "mod" and isinstance(values[0], str):
        require_short_text(t, "%", values[0], operands[1:])
    return at_compile_time(t, op.function, operands)


def call_overload(
    t: Tracer, left: Value, right: Value, forward: str, backward: str
) -> Value | None:
    """Calls the special method `forward` of `left` or `backward` of `right`, in Python's order.

    Returns None if each is missing or returns `NotImplemented`.
    """
    attempts = [(left, forward, right), (right, backward, left)]
    a, b = left.python_type, right.python_type
    if a is not b and issubclass(b, a) and getattr(b, backward, 0) is not getattr(a, backward, 0):
        attempts.reverse()
    for owner, name, other in attempts:
        if bound := operator_method(t, owner, name):
            result = call(t, bound, [other])
            if not (isinstance(result, Constant) and result.value is NotImplemented):
                return result
    return None


def call_enum_overload(
    t: Tracer, left: Value, right: Value, forward: str, backward: str
) -> Value | None:
    """Calls an enum's own operator method, where Python would try it before a number's."""
    is_subclass = is_enum_member(right) and issubclass(right.python_type, left.python_type)
    if (is_enum_member(left) and operator_method(t, left, forward)) or (
        is_subclass and operator_method(t, right, backward)
    ):
        return call_overload(t, left, right, forward, backward)
    return None


def unary(t: Tracer, op: Operator, operand: Value) -> Value:
    """Evaluates a unary operator other than `not`."""
    if has_union(operand):
        return for_each_option(t, [operand], functools.partial(unary, t, op))
    if handler := special_for("unary", operand):
        return handler(t, op, operand)
    if bound := method(t, operand, f"__{op.name}__"):
        return call(t, bound, [])
    if isinstance(operand, Constant) and can_fold([operand]):
        return fold_operator(t, op, [operand])
    if isinstance(operand, EnumMember) and issubclass(
        operand.cls, enum.IntFlag
    ):  # `~` flips only its flags
        what = f"`{op.symbol}` of a `{operand}`"
        return map_member(t, operand, lambda each: Constant(int(op.function(each))), what)
    return apply_to_numbers(t, op, [operand]) or refuse_operands(t, op.symbol, [operand])


def binary(t: Tracer, op: Operator, left: Value, right: Value, *, in_place: bool = False) -> Value:
    """Evaluates a binary operator other than a comparison. `in_place` is for forms like `+=`."""
    if can_fold([left, right]):
        return fold_operator(t, op, [left, right])
    if has_union(left, right):
        return for_each_option(
            t, [left, right], functools.partial(binary, t, op, in_place=in_place)
        )
    names = f"__{op.name}__", f"__r{op.name}__"
    if result := call_enum_overload(t, left, right, *names) or apply_to_numbers(
        t, op, [left, right]
    ):
        return result
    if in_place and (bound := method(t, left, f"__i{op.name}__")):
        return call(t, bound, [right])
    result = call_overload(t, left, right, *names) or own_operator(t, op, left, right)
    return result or refuse_operands(t, op.symbol, [left, right])


def own_operator(t: Tracer, op: Operator, left: Value, right: Value) -> Value | None:
    """Tries the "binary" handler of each operand's class. Returns None if neither applies."""
    for operand in (left, right):
        if (handler := special_for("binary", operand)) and (found := handler(t, op, left, right)):
            return found
    return None


def truth(t: Tracer, value: Value) -> Constant | Scalar:
    """Returns `bool(value)`."""
    if isinstance(value, Scalar):
        return convert(t, value, BOOL)
    if handler := special_for("truth", value):
        return handler(t, value)
    t.fail(
        "E0303",
        f"a `{value}` is neither true nor false",
        "test `len(...)`, one element, or `... is None`",
        about=[value],
    )


@special("truth", Constant)
def _truth_of_constant(t: Tracer, value: Constant) -> Value:
    if value.python_type is Dim3:
        t.fail("E0303", f"a `{value}` is neither true nor false", AXIS_HELP, about=[value])
    return Constant(bool(value.value))


@special("truth", EnumMember)
def _truth_of_member(t: Tracer, member: EnumMember) -> Value:
    return truth(t, map_member(t, member, lambda each: Constant(bool(each)), "the truth"))


@special("truth", Struct)
def _truth_of_struct(t: Tracer, struct: Struct) -> Value:
    refuse_exchange_result(t, struct)
    if bound := method(t, struct, "__bool__") or method(t, struct, "__len__"):
        return truth(t, call(t, bound, []))
    return Constant(tuple_items(struct) != ())


@special("truth", Range)
def _truth_of_range(t: Tracer, value: Range) -> Value:
    return truth(t, call_library(t, sequences.range_length, *value.items))


@special("truth", Union)
def _truth_of_union(t: Tracer, union: Union) -> Value:
    return for_each_option(t, [union], functools.partial(truth, t))


special("truth", Function, Closure, Partial, Intrinsic)(lambda t, value: TRUE)  # pyright: ignore


def negate(t: Tracer, value: Value) -> Constant | Scalar:
    """Returns `not value`."""
    condition = truth(t, value)
    if isinstance(condition, Constant):
        return Constant(not condition.value)
    return Scalar(BOOL, t.ir.invert(condition.ir))
