"""Python's comparison operators and `is`, on values of any kind."""

import enum
import functools
import sys
from collections.abc import Sequence

from ...core.host.reads import Expectation
from ...core.types.dtypes import is_generated
from ...core.types.value_types import BOOL, INT
from ...language.threads import Dim3
from ..numeric.arithmetic import can_fold
from ..objects.structs import generated_fields
from ..tracer import Tracer
from ..values import (
    Closure,
    Constant,
    Dict,
    EnumMember,
    Function,
    List,
    Scalar,
    Struct,
    Tuple,
    Value,
    from_python,
    members_of,
    number_type,
    to_python,
    tuple_items,
)
from .joins import branch
from .operators import (
    EQ,
    FALSE,
    NE,
    TRUE,
    Operator,
    apply_to_numbers,
    call_enum_overload,
    call_overload,
    fold_operator,
    negate,
    own_operator,
    refuse_exchange_result,
    refuse_operands,
    truth,
)
from .selection import is_enum_member, map_member
from .unification import coerce, placeholder
from .unions import for_each_option, has_union

_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_COMPARED_AS_DATA = (str, bytes, tuple, complex)


def compare(t: Tracer, op: Operator, left: Value, right: Value) -> Value:
    """Evaluates `==`, `!=`, `<`, `<=`, `>` or `>=`, trying each meaning in Python's order."""
    for a, b in ((left, right), (right, left)):
        if a.python_type is Dim3 and (number_type(b) or tuple_items(b) is not None):
            refuse_operands(t, op.symbol, [left, right])  # Python would never find them equal
    if can_fold([left, right]):
        return fold_operator(t, op, [left, right])
    if has_union(left, right):
        return for_each_option(t, [left, right], functools.partial(compare, t, op))
    names = f"__{op.name}__", f"__{_MIRRORED[op.name]}__"
    if result := (
        call_enum_overload(t, left, right, *names)
        or _compare_enum_members(t, op, left, right)
        or apply_to_numbers(t, op, [left, right])
        or call_overload(t, left, right, *names)
        or own_operator(t, op, left, right)
    ):
        return result
    if op is NE:  # `not ==`, except that a tuple's `__ne__` ignores a subclass's `__eq__`
        items = tuple_items(left) is not None and _compared_fields(t, op, left, right)
        return negate(
            t, _compare_lexicographically(t, EQ, *items) if items else compare(t, EQ, left, right)
        )
    if fields := _compared_fields(t, op, left, right):
        is_chain = op is EQ and sys.version_info >= (3, 13) and tuple_items(left) is None
        return _all_equal(t, *fields) if is_chain else _compare_lexicographically(t, op, *fields)
    refuse_exchange_result(t, left, right)
    comparable = Constant | Scalar | EnumMember | Tuple | Struct | Function | Closure | Dict
    if op is EQ and isinstance(left, comparable) and isinstance(right, comparable):
        if left.python_type is not right.python_type:
            return FALSE
        if not isinstance(left, Struct | Dict):
            return identical(t, left, right)
    refuse_operands(t, op.symbol, [left, right])


def _compare_enum_members(t: Tracer, op: Operator, left: Value, right: Value) -> Value | None:
    """Compares enum members, or returns None if no rule for enums applies.

    Members of one enum are equal if they are identical. A member that is also a string, bytes, a
    tuple or a complex number compares as that.
    """
    if op is EQ and is_enum_member(left) and left.python_type is right.python_type:
        return identical(t, left, right)
    if isinstance(left, EnumMember) and issubclass(left.cls, _COMPARED_AS_DATA):
        return map_member(t, left, lambda each: compare(t, op, Constant(each), right), "the result")
    if isinstance(right, EnumMember) and issubclass(right.cls, _COMPARED_AS_DATA):
        return map_member(t, right, lambda each: compare(t, op, left, Constant(each)), "the result")
    a, b = _as_tuple(left), _as_tuple(right)
    return None if a is left and b is right else compare(t, op, a, b)


def _as_tuple(value: Value) -> Value:
    """Converts an enum member that is a tuple to a plain one. Returns other values unchanged."""
    is_tuple = is_enum_member(value) and issubclass(value.python_type, tuple)
    return from_python(tuple(to_python(value))) if is_tuple else value


def _compared_fields(
    t: Tracer, op: Operator, left: Value, right: Value
) -> tuple[Sequence[Value], Sequence[Value]] | None:
    """Returns the items that two sequences or two dataclasses compare by, or None for others."""
    a, b = tuple_items(left), tuple_items(right)
    if a is not None and b is not None:
        is_alike = isinstance(left, List) == isinstance(right, List)
        return ([*map(t.settle, a)], [*map(t.settle, b)]) if is_alike else None
    if isinstance(left, Struct) and isinstance(right, Struct) and left.cls is right.cls:
        found, _ = t.program.host.class_attribute(left.cls, f"__{op.name}__")
        if is_generated(found):
            fields = generated_fields(left.cls, f"__{op.name}__")
            names = [field.name for field in fields if field.compare]
            a, b = ([t.settle(x.items[x.names.index(n)]) for n in names] for x in (left, right))
            return a, b
    return None


def _all_equal(t: Tracer, a: Sequence[Value], b: Sequence[Value]) -> Value:
    """Compares fields as a dataclass does from Python 3.13 on: by `and`, so NumPy bools stay."""
    result: Value = TRUE
    for x, y in zip(a, b, strict=True):
        result = branch(
            t,
            truth(t, result),
            lambda x=x, y=y: compare(t, EQ, x, y),
            lambda so_far=result: so_far,
        )
    return result


def _compare_lexicographically(
    t: Tracer, op: Operator, a: Sequence[Value], b: Sequence[Value]
) -> Value:
    """Compares as tuples do: the first pair that differs decides, or else the lengths do."""
    if op is EQ and len(a) != len(b):
        return FALSE
    result: Value = Constant(op.function(len(a), len(b)))
    for x, y in reversed(list(zip(a, b, strict=False))):
        same = truth(t, compare(t, EQ, x, y))
        result = branch(
            t,
            same,
            lambda later=result: later,
            lambda x=x, y=y: FALSE if op is EQ else compare(t, op, x, y),
        )
    return result


def identical(t: Tracer, left: Value, right: Value) -> Constant | Scalar:
    """Evaluates `left is right`."""
    if has_union(left, right):
        return truth(t, for_each_option(t, [left, right], functools.partial(identical, t)))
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
            t.program.host.expect(function.read, Expectation.IDENTITY, function.function)
        return Constant(left.function is right.function)
    if issubclass(cls, enum.Enum):
        if any(isinstance(v, Constant) and v.value not in members_of(cls) for v in (left, right)):
            return FALSE
        template = EnumMember((placeholder(INT),), cls)
        (a,), (b,) = coerce(t, left, template), coerce(t, right, template)
        return Scalar(BOOL, t.ir.compare("eq", a, b))
    if cls is bool:
        return truth(t, compare(t, EQ, left, right))
    t.fail(
        "E0303",
        f"`is` cannot tell two `{left}` values apart in a kernel",
        "compare numbers with `==`; to tell arrays apart, pass a flag",
        about=[left, right],
    )
