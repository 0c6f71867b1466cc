"""Attribute lookup, `value.name`, for each kind of value."""

import ast
import enum
import functools
import inspect
import types
import typing
from dataclasses import is_dataclass
from typing import Any, cast

import numpy as np

from ...core.host.libraries import is_frozen
from ...core.host.reads import MISSING, Step, class_attribute
from ...core.messages.diagnostics import listing, suggestion
from ...core.messages.equivalents import instead_of
from ...core.targets.geometry import Axis
from ...core.types.value_types import INT
from ...dialects.ops.threads import CoordinateOp
from ...dialects.ops.warps import LaneOp
from ...language import warp
from ...language.threads import Dim3
from ..evaluate.calls import call
from ..evaluate.folding import at_compile_time, require_short_text
from ..evaluate.selection import member_value, select_by_position
from ..registry import ATTRIBUTES, builtin_for
from ..tracer import Tracer
from ..values import (
    ArrayValue,
    Constant,
    EnumMember,
    Function,
    Intrinsic,
    List,
    Partial,
    Range,
    Record,
    Scalar,
    Slice,
    Struct,
    Super,
    Tuple,
    Value,
    from_python,
    leaves,
    members_of,
    number_type,
)
from .class_queries import defines
from .elements import field_names, record_fields
from .host import BindingTime
from .indexing import get_item
from .structs import Getter, class_member, method, replace_fields

_BOUNDS = ("start", "stop", "step")


def get_attribute(t: Tracer, base: Value, name: str) -> Value:
    """Returns `base.name`, or reports that there is no such attribute."""
    if found := find_attribute(t, base, name):
        return found
    known = _attribute_names(base)
    spelled = isinstance(base, Constant) and isinstance(t.node, ast.Attribute)
    shown = t.text(cast(ast.Attribute, t.node).value) if spelled else base
    help = f"it has {listing(known, 'and')}" if 0 < len(known) <= 12 else "check the spelling"
    if not known and hasattr(base.python_type, name):
        help = "write it as a loop or an expression"
    if isinstance(base, List):
        help = "a list cannot be changed in a kernel: use a comprehension, or `fp.local`"
    in_python = hasattr(base.python_type, name)
    t.fail(
        "E0206",
        f"`{shown}` has no attribute `{name}`{' in a kernel' * in_python}",
        instead_of(_owner_for_help(base), name)
        or (not in_python and suggestion(name, known))
        or help,
        about=[base],
    )


def _owner_for_help(value: Value) -> str:
    """Returns the name under which `instead_of` lists advice about attributes of `value`."""
    if isinstance(value, Constant):
        is_module = isinstance(value.value, types.ModuleType)
        return str(getattr(value.value, "__name__" if is_module else "__module__", ""))
    return "array in a kernel" if isinstance(value, ArrayValue) else ""


def _registry_kind(value: Value) -> str:
    """Returns the kind under which `@attribute` registers handlers for `value`, or `""`."""
    return "array" if isinstance(value, ArrayValue) else "number" if number_type(value) else ""


def _attribute_names(value: Value) -> list[str]:
    """Returns the public attributes of `value`."""
    names = [name for kind, name in ATTRIBUTES if kind == _registry_kind(value)]
    if isinstance(value, Struct):
        names = list(dict.fromkeys([*value.names, *dir(value.cls)]))
    elif isinstance(value, Record):
        names = field_names(value)
    elif isinstance(value, Constant) and not names:
        names = list("xyz") if isinstance(value.value, Dim3) else dir(value.value)
    return [name for name in names if not name.startswith("_")]


def find_attribute(t: Tracer, base: Value, name: str) -> Value | None:
    """Returns `base.name`, or None if a kernel has no such attribute."""
    if handler := ATTRIBUTES.get((_registry_kind(base), name)):
        return handler(t, base)
    if isinstance(base, Struct):
        return _struct_attribute(t, base, name)
    if isinstance(base, Record) and name in _attribute_names(base):
        return get_item(t, base, Constant(name))
    if isinstance(base, Record) and name == "copy":
        return Partial((Intrinsic(name, _copy_of_record), base))
    if isinstance(base, Super):
        return _super_attribute(t, base, name)
    if isinstance(base, Range | Slice) and name in _BOUNDS:
        return base.items[_BOUNDS.index(name)]
    if issubclass(base.python_type, enum.Enum) and name not in ("name", "value"):
        return _enum_member_attribute(t, base, name)
    if isinstance(base, Function) and not name.startswith("__"):
        return t.program.host.function_attribute(t.ir, base, name)
    if isinstance(base, EnumMember) and name == "value":
        return member_value(t, base)
    if isinstance(base, Constant):
        return _constant_attribute(t, base.value, name)
    return None


def _enum_member_attribute(t: Tracer, member: Value, name: str) -> Value | None:
    """Looks up a data descriptor of the enum, then the member's own attribute, then the class's."""
    cls, host = member.python_type, t.program.host
    if inspect.isdatadescriptor(class_attribute(cls, name)):
        return _attribute_from_class(t, member, name)
    members = [member.value] if isinstance(member, Constant) else members_of(cls)
    own = [host.member_attribute(t.ir, each, name) for each in members]
    if not (values := [value for value in own if value]):
        return _attribute_from_class(t, member, name)
    if len(values) < len(own):
        message = f"only some members of `{cls.__name__}` have their own `{name}`"
        t.fail("E0206", message, "give it to every member")
    defines(host, cls, name)  # so that a launch notices if the class gains a property
    if isinstance(member, EnumMember) and isinstance(position := member.items[0], Scalar):
        return select_by_position(t, position.ir, values, f"the `{name}` of a `{cls.__name__}`")
    return values[0]


def _attribute_from_class(t: Tracer, instance: Value, name: str) -> Value | None:
    """Looks `name` up in the instance's class, and calls it if it is a property."""
    found = class_member(t, instance.python_type, name, instance)
    return call(t, found, []) if isinstance(found, Getter) else found


def _struct_attribute(t: Tracer, struct: Struct, name: str) -> Value | None:
    """Looks up a field, another instance attribute, a class attribute, then `__getattr__`."""
    if method(t, struct, "__getattribute__"):
        message = f"`{struct}` has a `__getattribute__`, which a kernel cannot run"
        t.fail("E0301", message, "use properties, or `__getattr__`")
    if name in struct.names:
        return struct.items[struct.names.index(name)]
    for extra, read, binding_time in struct.extras:
        if extra == name:
            host = t.program.host
            return host.adopt(t.ir, host.objects[read.index], read, binding_time, read.path)
    if name == "__class__":
        return Constant(struct.cls)
    if name == "_replace" and issubclass(struct.cls, tuple):

        def handler(t: Tracer, /, **changes: Value) -> Value:
            return replace_fields(t, struct, changes, call)

        return Intrinsic(name, handler)
    if found := _attribute_from_class(t, struct, name):
        return found
    fallback = method(t, struct, "__getattr__")
    return fallback and call(t, fallback, [Constant(name)])


def _super_attribute(t: Tracer, proxy: Super, name: str) -> Value | None:
    (instance,) = proxy.items
    order = instance.python_type.__mro__
    for base in order[order.index(proxy.start) + 1 :]:
        found, _ = t.program.host.class_attribute(base, name)
        if name in vars(base) and found is not MISSING:
            member = class_member(t, base, name, instance)
            return call(t, member, []) if isinstance(member, Getter) else member
    return None


def _copy_of_record(t: Tracer, record: Value) -> Value:
    """Implements `record.copy()`, by loading the record's current fields into a struct."""
    if not isinstance(record, Record):
        if isinstance(record, ArrayValue):
            t.fail("E0303", "a kernel cannot copy a record that holds an array", "copy its fields")
        return record
    fields = [_copy_of_record(t, field) for field in record_fields(t, record)]
    return Struct(tuple(fields), np.void, tuple(field_names(record)))


def _constant_attribute(t: Tracer, owner: Any, name: str) -> Value | None:
    """Looks up an attribute of a compile-time object, such as a module, a class or a string.

    Thread coordinates like `fp.thread_idx.x` are attributes of constants too, and emit ops.
    """
    host = t.program.host
    if isinstance(owner, Dim3):
        if name not in ("x", "y", "z"):
            return None
        return Scalar(INT, t.ir.value(CoordinateOp(owner.coordinate, Axis(name))))
    if owner is warp and name == "lane":
        return Scalar(INT, t.ir.value(LaneOp()))
    if owner is warp and name == "size":
        return Constant(t.program.lanes())
    owner = typing.get_origin(owner) or owner
    if isinstance(owner, types.ModuleType):
        return host.module_attribute(t.ir, owner, name)
    is_users = isinstance(owner, type) and not is_frozen(owner.__module__)
    if is_users and name != "__name__" and name not in getattr(owner, "__members__", ()):
        return class_member(t, owner, name, None)
    found = getattr(owner, name, MISSING)
    if found is MISSING:
        return None
    if is_users:
        path = f"{owner.__name__}.{name}"
        read = host.follow(host.locate(owner), Step.ATTRIBUTE, name, path, found)
        return host.adopt(t.ir, found, read, BindingTime.COMPILE_TIME, path)
    if isinstance(owner, enum.Enum) and found is owner._value_ and is_dataclass(found):
        return host.member_attribute(t.ir, owner, "_value_")
    # What is left is immutable: a string, a dtype, `np.finfo(...)`, an enum's name or value.
    if isinstance(found, types.BuiltinMethodType) and not builtin_for(found):
        if isinstance(owner, str | np.dtype):
            return Intrinsic(name, functools.partial(_call_method, found))
        return None
    if isinstance(found, tuple):
        return from_python(found)
    return host.adopt(t.ir, found, None, BindingTime.COMPILE_TIME, t.text())


def _call_method(bound: Any, t: Tracer, /, *arguments: Value, **keywords: Value) -> Value:
    """Folds a call of a method of a constant string or dtype."""
    if bound.__name__ in ("format", "join") and any(leaves(Tuple(arguments))):
        t.fail("E0205", f"`{bound.__name__}` takes no run-time values", "use an f-string")
    if isinstance(bound.__self__, str):
        require_short_text(t, bound.__name__, bound.__self__, [*arguments, *keywords.values()])
    return at_compile_time(t, bound, arguments, keywords)
