"""Python's operators, on any values."""

import ast
import enum
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ...core import limits
from ...core.host.reads import Check
from ...core.types.dtypes import is_generated
from ...core.types.value_types import BOOL, FLOAT, INT
from ...language.atomic import CompareExchangeResult
from ...language.threads import Dim3
from ..library import sequences
from ..numeric.arithmetic import apply_ufunc, can_fold
from ..numeric.conversions import convert
from ..objects.structs import generated_fields, method, operator_method
from ..tracer import Tracer
from ..values import (
    Array,
    Closure,
    Constant,
    Function,
    Intrinsic,
    Keywords,
    List,
    Member,
    Partial,
    Range,
    Scalar,
    Struct,
    Tuple,
    Value,
    from_python,
    known_int,
    members_of,
    number_type,
    to_python,
    tuple_items,
)
from .calls import AN_AXIS, at_compile_time, call, require_short_text, too_large
from .choices import as_number, as_numpy_operand, by_member, is_member
from .functions import call_library
from .joins import branch
from .unification import coerce, placeholder

TRUE, FALSE = Constant(True), Constant(False)


class Operator(NamedTuple):
    """One operator: how it is written, computed on the host, and computed on numbers."""

    symbol: str
    function: Callable[..., Any]
    ufunc: np.ufunc | None

    @property
    def name(self) -> str:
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

_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_COMPARED_AS_DATA = (str, bytes, tuple, complex)


def refuse_operands(t: Tracer, symbol: str, operands: Sequence[Value]) -> NoReturn:
    types = " and ".join(f"`{operand}`" for operand in operands)
    structs = [operand for operand in operands if isinstance(operand, Struct)]
    if any(isinstance(operand, Array) for operand in operands):
        help = "a kernel computes on single elements: index the array, or loop over it"
    elif any(operand.python_type is Dim3 for operand in operands):
        help = AN_AXIS
    elif operands[0].python_type is str:
        help = "build text with an f-string"
    elif structs:
        help = f"define the operator's method in `{structs[0].cls.__name__}`"
    elif all(map(number_type, operands)):
        help = "convert to a type that has it, for example with `int(...)` or `float(...)`"
    else:
        help = "use it on numbers"
    t.fail("E0303", f"`{symbol}` does not apply to {types}", help, about=operands)


def _refuse_exchange_result(t: Tracer, *values: Value) -> None:
    if any(value.python_type is CompareExchangeResult for value in values):
        t.fail(
            "E0406",
            "`compare_exchange` returns the pair `(old, succeeded)`, not a number or a bool",
            "use `.succeeded` or `.old`",
        )


def _on_numbers(t: Tracer, op: Operator, operands: Sequence[Value]) -> Value | None:
    numbers = [as_number(t, operand) for operand in operands]
    types = [number_type(number) for number in numbers]
    if not all(types) or op.ufunc is None:
        return None
    if any(type and not type.python for type in types):
        numbers = [as_numpy_operand(t, operand) for operand in operands]
    if can_fold(numbers):
        return _fold(t, op, numbers)
    return apply_ufunc(t, op.ufunc, numbers, as_operator=True)


def _fold(t: Tracer, op: Operator, operands: Sequence[Value]) -> Value:
    values: list[Any] = [x.value for x in operands if isinstance(x, Constant)]
    # Refused before Python spends minutes on it.
    if [type(x) for x in values] == [int, int] and op.name in ("pow", "lshift"):
        base, count = values
        bits = count * (abs(base).bit_length() - 1) if op.name == "pow" else count * bool(base)
        if count > 0 and bits > limits.CONSTANT_SIZE:
            too_large(t)
    if op is MUL and str in map(type, values):
        counts = [known_int(operand) or 0 for operand in operands]
        if max(counts) > limits.CONSTANT_SIZE:
            too_large(t)
    if op.name == "mod" and isinstance(values[0], str):
        require_short_text(t, "%", values[0], operands[1:])
    return at_compile_time(t, op.function, operands)


def _overloaded(t: Tracer, left: Value, right: Value, forward: str, backward: str) -> Value | None:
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


def _of_an_enum(t: Tracer, left: Value, right: Value, forward: str, backward: str) -> Value | None:
    """An enum's own operator, where Python would try it before that of a number."""
    is_subclass = is_member(right) and issubclass(right.python_type, left.python_type)
    if (is_member(left) and operator_method(t, left, forward)) or (
        is_subclass and operator_method(t, right, backward)
    ):
        return _overloaded(t, left, right, forward, backward)
    return None


def unary(t: Tracer, op: Operator, operand: Value) -> Value:
    if bound := method(t, operand, f"__{op.name}__"):
        return call(t, bound, [])
    if isinstance(operand, Constant) and can_fold([operand]):
        return _fold(t, op, [operand])
    if isinstance(operand, Member) and issubclass(operand.cls, enum.IntFlag):  # `~` keeps its mask
        what = f"`{op.symbol}` of a `{operand}`"
        return by_member(t, operand, lambda each: Constant(int(op.function(each))), what)
    return _on_numbers(t, op, [operand]) or refuse_operands(t, op.symbol, [operand])


def binary(t: Tracer, op: Operator, left: Value, right: Value, *, in_place: bool = False) -> Value:
    if op.name in _MIRRORED:
        return _compare(t, op, left, right)
    if can_fold([left, right]):
        return _fold(t, op, [left, right])
    names = f"__{op.name}__", f"__r{op.name}__"
    if result := _of_an_enum(t, left, right, *names) or _on_numbers(t, op, [left, right]):
        return result
    if in_place and (bound := method(t, left, f"__i{op.name}__")):
        return call(t, bound, [right])
    if in_place and isinstance(left, List):
        t.fail("E0207", "a list cannot be changed in a kernel", "use a tuple, or `fp.local`")
    if result := _overloaded(t, left, right, *names):
        return result
    a, b = tuple_items(left), tuple_items(right)
    if op is ADD and a is not None and b is not None:
        if isinstance(left, List) == isinstance(right, List):
            return (List if isinstance(left, List) else Tuple)(a + b)
    elif op is MUL:
        for sequence, items, other in ((left, a, right), (right, b, left)):
            if items is not None and (count := known_int(other)) is not None:
                repeated = items * min(max(count, 0), limits.VALUE_SIZE + 1)
                return (List if isinstance(sequence, List) else Tuple)(repeated)
    refuse_operands(t, op.symbol, [left, right])


def _compare(t: Tracer, op: Operator, left: Value, right: Value) -> Value:
    for a, b in ((left, right), (right, left)):
        if a.python_type is Dim3 and (number_type(b) or tuple_items(b) is not None):
            refuse_operands(t, op.symbol, [left, right])  # Python would never find them equal
    if can_fold([left, right]):
        return _fold(t, op, [left, right])
    names = f"__{op.name}__", f"__{_MIRRORED[op.name]}__"
    if result := (
        _of_an_enum(t, left, right, *names)
        or _compare_members(t, op, left, right)
        or _on_numbers(t, op, [left, right])
        or _overloaded(t, left, right, *names)
    ):
        return result
    if op is NE:  # a tuple's `__ne__` does not ask a subclass's `__eq__`
        items = tuple_items(left) is not None and _compared_fields(t, op, left, right)
        return negate(
            t, _compare_in_order(t, EQ, *items) if items else _compare(t, EQ, left, right)
        )
    if fields := _compared_fields(t, op, left, right):
        is_chain = op is EQ and sys.version_info >= (3, 13) and tuple_items(left) is None
        return _all_equal(t, *fields) if is_chain else _compare_in_order(t, op, *fields)
    _refuse_exchange_result(t, left, right)
    comparable = Constant | Scalar | Member | Tuple | Struct | Function | Closure
    if op is EQ and isinstance(left, comparable) and isinstance(right, comparable):
        if left.python_type is not right.python_type:
            return FALSE
        if not isinstance(left, Struct):
            return identical(t, left, right)
    refuse_operands(t, op.symbol, [left, right])


def _compare_members(t: Tracer, op: Operator, left: Value, right: Value) -> Value | None:
    """A member of an enum of strings or of tuples compares as one of those."""
    if op is EQ and is_member(left) and left.python_type is right.python_type:
        return identical(t, left, right)
    if isinstance(left, Member) and issubclass(left.cls, _COMPARED_AS_DATA):
        return by_member(t, left, lambda each: _compare(t, op, Constant(each), right), "the result")
    if isinstance(right, Member) and issubclass(right.cls, _COMPARED_AS_DATA):
        return by_member(t, right, lambda each: _compare(t, op, left, Constant(each)), "the result")
    a, b = _as_tuple(left), _as_tuple(right)
    return None if a is left and b is right else _compare(t, op, a, b)


def _as_tuple(value: Value) -> Value:
    is_tuple = is_member(value) and issubclass(value.python_type, tuple)
    return from_python(tuple(to_python(value))) if is_tuple else value


def _compared_fields(
    t: Tracer, op: Operator, left: Value, right: Value
) -> tuple[Sequence[Value], Sequence[Value]] | None:
    a, b = tuple_items(left), tuple_items(right)
    if a is not None and b is not None:
        return (a, b) if isinstance(left, List) == isinstance(right, List) else None
    if isinstance(left, Struct) and isinstance(right, Struct) and left.cls is right.cls:
        found, _ = t.program.host.class_attribute(left.cls, f"__{op.name}__")
        if is_generated(found):
            fields = generated_fields(left.cls, f"__{op.name}__")
            kept = [left.names.index(field.name) for field in fields if field.compare]
            return [left.items[i] for i in kept], [right.items[i] for i in kept]
    return None


def _all_equal(t: Tracer, a: Sequence[Value], b: Sequence[Value]) -> Value:
    """As a dataclass compares from Python 3.13 on: with `and`, which keeps a NumPy bool."""
    result: Value = TRUE
    for x, y in zip(a, b, strict=True):
        result = branch(
            t,
            truth(t, result),
            lambda x=x, y=y: _compare(t, EQ, x, y),
            lambda so_far=result: so_far,
        )
    return result


def _compare_in_order(t: Tracer, op: Operator, a: Sequence[Value], b: Sequence[Value]) -> Value:
    """As tuples compare: the first pair that differs decides, or else the lengths do."""
    if op is EQ and len(a) != len(b):
        return FALSE
    result: Value = Constant(op.function(len(a), len(b)))
    for x, y in reversed(list(zip(a, b, strict=False))):
        same = truth(t, _compare(t, EQ, x, y))
        result = branch(
            t,
            same,
            lambda later=result: later,
            lambda x=x, y=y: FALSE if op is EQ else _compare(t, op, x, y),
        )
    return result


def identical(t: Tracer, left: Value, right: Value) -> Constant | Scalar:
    """`left is right`."""
    cls = left.python_type
    for a, b in ((left, right), (right, left)):
        if issubclass(a.python_type, enum.IntFlag) and isinstance(b, Scalar) and b.type is INT:
            message = "flags that are combined at run time give a plain `int`, which is no member"
            t.fail("E0303", message, "compare with `==`", about=[left, right])
    if cls is not right.python_type:
        return FALSE
    if isinstance(left, Constant) and isinstance(right, Constant):
        return Constant(left.key == right.key)
    if isinstance(left, Function) and isinstance(right, Function):
        for function in (left, right):
            t.program.host.expect(function.read, Check.IDENTITY, function.function)
        return Constant(left.function is right.function)
    if issubclass(cls, enum.Enum):
        if any(isinstance(v, Constant) and v.value not in members_of(cls) for v in (left, right)):
            return FALSE
        template = Member((placeholder(INT),), cls)
        (a,), (b,) = coerce(t, left, template), coerce(t, right, template)
        return Scalar(BOOL, t.ir.compare("eq", a, b))
    if cls is bool:
        return truth(t, _compare(t, EQ, left, right))
    t.fail(
        "E0303",
        f"`is` cannot tell two `{left}` values apart in a kernel",
        "compare numbers with `==`; to tell arrays apart, pass a flag",
        about=[left, right],
    )


def contains(t: Tracer, container: Value, item: Value, search: Callable[..., Value]) -> Value:
    """`item in container`. `search` is `comprehensions.search`, which is built on this module."""
    if bound := method(t, container, "__contains__"):
        return truth(t, call(t, bound, [item]))
    if isinstance(container, Range) and number_type(item := as_number(t, item)):
        is_float = issubclass(item.python_type, np.floating)  # a narrow one would round the bounds
        number = convert(t, item, FLOAT) if is_float else item
        return call_library(t, sequences.in_range, number, *container.items)
    if can_fold([container, item]):
        return at_compile_time(t, operator.contains, [container, item])

    def is_item(other: Value) -> Constant | Scalar:
        return truth(t, _compare(t, EQ, other, item))

    return search(t, container, is_item)


def truth(t: Tracer, value: Value) -> Constant | Scalar:
    """`bool(value)`."""
    if isinstance(value, Scalar):
        return convert(t, value, BOOL)
    if value.python_type is Dim3:
        t.fail("E0303", f"a `{value}` is neither true nor false", AN_AXIS, about=[value])
    if isinstance(value, Constant):
        return Constant(bool(value.value))
    if isinstance(value, Member):
        return truth(t, by_member(t, value, lambda each: Constant(bool(each)), "the truth"))
    _refuse_exchange_result(t, value)
    if bound := method(t, value, "__bool__") or method(t, value, "__len__"):
        return truth(t, call(t, bound, []))
    if isinstance(value, Keywords) or tuple_items(value) is not None:
        return Constant(bool(value.items))  # pyright: ignore
    if isinstance(value, Range):
        return truth(t, call_library(t, sequences.range_length, *value.items))
    if isinstance(value, Struct | Function | Closure | Partial | Intrinsic):
        return TRUE
    t.fail(
        "E0303",
        f"a `{value}` is neither true nor false",
        "test `len(...)`, one element, or `... is None`",
        about=[value],
    )


def negate(t: Tracer, value: Value) -> Constant | Scalar:
    """`not value`."""
    condition = truth(t, value)
    if isinstance(condition, Constant):
        return Constant(not condition.value)
    return Scalar(BOOL, t.ir.invert(condition.ir))
