"""Python's builtins that work on any object, and `print`."""

import copy
import dataclasses
import functools
import typing
from types import FunctionType
from typing import Any

from ...dialects.ops.messages import PrintOp
from ..evaluate.calls import call
from ..evaluate.folding import at_compile_time, known
from ..evaluate.functions import is_foreign
from ..evaluate.unions import for_each_option, has_union
from ..objects.attributes import find_attribute, get_attribute
from ..objects.class_queries import defines, watch_subclass
from ..objects.structs import method, replace_fields
from ..objects.text import concatenate, formatted, message, separated
from ..registry import builtin
from ..source.syntax_tree import parameters_of
from ..tracer import Tracer
from ..values import (
    NONE,
    Constant,
    EnumMember,
    Function,
    Group,
    List,
    Partial,
    Record,
    Struct,
    Super,
    Tuple,
    Value,
    is_array,
    number_type,
    to_python,
)

_BLANK = Constant("")


@builtin(type)
def _type(t: Tracer, value: Value, /) -> Value:
    return Constant(value.python_type)


@builtin(super)
def _super(t: Tracer, cls: Value | None = None, instance: Value | None = None, /) -> Value:
    if cls is None:
        cls = t.program.host.variable(t.ir, t.owner, "__class__")
        first = [t.variables.get(p.arg) for p in parameters_of(t.definition.node)[:1]]
        instance = first[0].value if first and first[0] else None
    start = cls.value if isinstance(cls, Constant) else None
    if not (isinstance(instance, Struct) and any(start is base for base in instance.cls.__mro__)):
        t.fail("E0302", "`super` needs the instance of a method", "name the base class instead")
    return Super((instance,), typing.cast(type, start))


@builtin(isinstance)
def _isinstance(t: Tracer, value: Value, classes: Value, /) -> Value:
    return _issubclass(t, Constant(value.python_type), classes)


@builtin(issubclass)
def _issubclass(t: Tracer, cls: Value, classes: Value, /) -> Value:
    answer = at_compile_time(t, issubclass, [cls, classes])
    if isinstance(asked := to_python(cls), type):
        watch_subclass(t.program.host, asked, to_python(classes))
    return answer


@builtin(callable)
def _callable(t: Tracer, value: Value, /) -> Value:
    return Constant(defines(t.program.host, value.python_type, "__call__"))


def _attribute_name(t: Tracer, name: Value) -> str:
    text = known(t, name, "an attribute's name")
    if not isinstance(text, str):
        t.fail("E0302", f"an attribute's name must be a string, not `{name}`", "quote it")
    return text


def _class_has(t: Tracer, value: Value, name: str) -> bool:
    """Whether the class of `value` defines `name`. Fails if a user's `__getattr__` could answer."""
    host, cls = t.program.host, value.python_type
    if defines(host, cls, name):
        return True
    fallback, _ = host.class_attribute(cls, "__getattr__")
    if isinstance(fallback, FunctionType) and not is_foreign(fallback):
        message = f"`{cls.__name__}` has a `__getattr__`, which a kernel cannot run"
        t.fail("E0301", message, "use properties")
    return False


@builtin(getattr)
def _getattr(t: Tracer, value: Value, name: Value, default: Value | None = None, /) -> Value:
    t.require_usable(value)
    text = _attribute_name(t, name)
    if default is None:
        return get_attribute(t, value, text)
    if found := find_attribute(t, value, text):
        return found
    # Python would not give the default for an attribute that only a kernel lacks.
    return get_attribute(t, value, text) if _class_has(t, value, text) else default


@builtin(hasattr)
def _hasattr(t: Tracer, value: Value, name: Value, /) -> Value:
    t.require_usable(value)
    text = _attribute_name(t, name)
    has_own = isinstance(value, Struct | Constant | EnumMember | Function) and not number_type(
        value
    )
    if has_own and find_attribute(t, value, text):
        return Constant(True)
    return Constant(_class_has(t, value, text))


@builtin(typing.cast)
def _cast(t: Tracer, typ: Value, val: Value) -> Value:
    return val


@builtin(functools.partial)
def _partial(t: Tracer, function: Value, /, *arguments: Value, **keywords: Value) -> Value:
    return Partial((function, *arguments, *keywords.values()), tuple(keywords))


def _require_dataclass(t: Tracer, value: Value, name: str) -> Struct:
    cls: Any = value.python_type
    if not (isinstance(value, Struct) and dataclasses.is_dataclass(cls)):
        help = "a named tuple has `_replace`, and is a tuple already"
        t.fail("E0302", f"`{name}` needs a dataclass instance, not `{value}`", help, about=[value])
    return value


@builtin(dataclasses.replace)
def _replace(t: Tracer, instance: Value, /, **changes: Value) -> Value:
    return replace_fields(t, _require_dataclass(t, instance, "replace"), changes, call)


@builtin(dataclasses.astuple)
def _astuple(t: Tracer, instance: Value, /) -> Value:
    def flat(value: Value) -> Value:
        if isinstance(value, Struct) and dataclasses.is_dataclass(value.cls):
            names = [each.name for each in dataclasses.fields(value.cls)]
            return Tuple(tuple(flat(t.settle(get_attribute(t, value, name))) for name in names))
        if is_array(value):
            return t.settle(_copy(t, value))
        if isinstance(value, List):
            return List(tuple(flat(t.settle(item)) for item in value.items))
        return value.map(flat) if isinstance(value, Struct | Tuple) else value

    return flat(_require_dataclass(t, instance, "astuple"))


@builtin(copy.copy)
def _copy(t: Tracer, x: Value) -> Value:
    if own := method(t, x, "__copy__"):
        return call(t, own, [])
    if is_array(x) or isinstance(x, Record):
        return call(t, get_attribute(t, x, "copy"), [])
    if isinstance(x, Struct) and (x.host or x.extras):
        message = f"a kernel cannot copy this `{x}`, which has attributes that are not fields"
        t.fail("E0303", message, "make a new instance from the attributes that it needs")
    t.require_usable(x)
    return dataclasses.replace(x, origin=None) if isinstance(x, Group) else x


@builtin(str)
def _str(t: Tracer, value: Value = _BLANK, /) -> Value:
    return formatted(t, value, "s")


@builtin(repr)
def _repr(t: Tracer, value: Value, /) -> Value:
    return formatted(t, value, "r")


@builtin(format)
def _format(t: Tracer, value: Value, spec: Value = _BLANK, /) -> Value:
    return formatted(t, value, "", str(known(t, spec, "a format")))


@builtin(print)
def _print(
    t: Tracer, *values: Value, sep: Value = NONE, end: Value = NONE, flush: Value = NONE
) -> Value:
    def given(value: Value, default: str) -> Value | str:
        return default if value.key == NONE.key else _str(t, value)

    parts = separated([_str(t, value) for value in values], given(sep, " "))
    return _write(t, concatenate(t, [*parts, given(end, "\n")]))


def _write(t: Tracer, text: Value) -> Value:
    if has_union(text):
        return for_each_option(t, [text], functools.partial(_write, t))
    (template,), holes = message(t, [text])
    t.ir.add(PrintOp(template, holes))
    return NONE
