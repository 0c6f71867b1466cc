"""Attribute lookup, `value.name`, for each kind of value."""

import ast
import enum
import functools
import inspect
import types
import typing
from dataclasses import is_dataclass, replace
from typing import Any, cast

import numpy as np

from ...core.host.libraries import is_frozen
from ...core.host.reads import MISSING, Step, class_attribute
from ...core.messages.diagnostics import listing, suggestion
from ...core.messages.equivalents import instead_of
from ...core.targets.geometry import Axis
from ...core.types.value_types import INT, RecordType
from ...dialects.ops.threads import CoordinateOp
from ...dialects.ops.warps import LaneOp
from ...language import warp
from ...language.threads import Dim3
from ..evaluate.calls import call
from ..evaluate.folding import at_compile_time, require_short_text
from ..evaluate.selection import member_value, select_by_position
from ..evaluate.unions import for_each_option
from ..needs import Need
from ..registry import ATTRIBUTES, builtin_for, special, special_for
from ..tracer import Tracer
from ..values import (
    ArrayValue,
    Constant,
    Dict,
    EnumMember,
    Function,
    Group,
    Intrinsic,
    List,
    Partial,
    Range,
    Record,
    Scalar,
    Slice,
    Struct,
    Super,
    TileValue,
    Tuple,
    Union,
    Value,
    from_python,
    is_array,
    leaves,
    members_of,
    number_type,
)
from .changes import Accessor, Replacement, in_place
from .class_queries import defines
from .containers import with_item
from .elements import broadcast_to, field_names, record_array, record_fields, struct_of
from .host import BindingTime
from .indexing import field_name, get_item, refuse_store
from .structs import (
    Getter,
    class_member,
    method,
    property_setter,
    replace_fields,
    value_of_property,
)

_BOUNDS = ("start", "stop", "step")


def get_attribute(t: Tracer, base: Value, name: str) -> Value:
    """Returns `base.name`, or reports that there is no such attribute."""
    if found := find_attribute(t, base, name):
        return found
    known = _attribute_names(base)
    spelled = isinstance(base, Constant) and isinstance(t.node, ast.Attribute)
    shown = t.text(cast(ast.Attribute, t.node).value) if spelled else base
    help = f"it has {listing(known, 'and')}" if 0 < len(known) <= 12 else "check the spelling"
    if hasattr(base.python_type, name) and not 0 < len(known) <= 12:
        help = "write it as a loop or an expression"
    if isinstance(base, List) and hasattr(list, name):
        help = "a kernel's list has `append`, `extend`, `insert`, `pop`, `sort` and `reverse`"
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
    return "tile" if isinstance(value, TileValue) else ""


def _registry_kind(value: Value) -> str:
    """Returns the kind under which `@attribute` registers handlers for `value`, or `""`."""
    if isinstance(value, List | Dict):
        return value.python_type.__name__
    if isinstance(value, TileValue):
        return "tile"
    return "array" if is_array(value) else "number" if number_type(value) else ""


def _attribute_names(value: Value) -> list[str]:
    """Returns the public attributes of `value`."""
    names = [name for kind, name in ATTRIBUTES if kind == _registry_kind(value)]
    if isinstance(value, Struct):
        names = list(dict.fromkeys([*value.names, *dir(value.cls)]))
    elif isinstance(value, Record):
        names = field_names(value)
    elif isinstance(value, Constant) and not names:
        public: list[str] = (
            getattr(value.value, "__all__", []) if value.python_type is types.ModuleType else []
        )
        names = list("xyz") if isinstance(value.value, Dim3) else public or dir(value.value)
    return [name for name in names if not name.startswith("_")]


def find_attribute(t: Tracer, base: Value, name: str) -> Value | None:
    """Returns `base.name`, or None if a kernel has no such attribute."""
    if isinstance(base, Union) and not (name == "flat" and is_array(base)):
        return for_each_option(t, [base], lambda x: get_attribute(t, x, name), AttributeError)
    if handler := ATTRIBUTES.get((_registry_kind(base), name)):
        return handler(t, base)
    if issubclass(base.python_type, enum.Enum) and name not in ("name", "value"):
        return _enum_member_attribute(t, base, name)
    handler = special_for("getattr", base)
    return handler and handler(t, base, name)


@special("getattr", Record)
def _record_attribute(t: Tracer, record: Record, name: str) -> Value | None:
    if name in _attribute_names(record):
        return get_item(t, record, Constant(name))
    if getattr(record_array(record).type.element, "cls", None):  # it is part of a target
        return find_attribute(t, struct_of(t, record_array(record)), name)
    return Partial((Intrinsic(name, copy_of_record), record)) if name == "copy" else None


@special("getattr", Range, Slice)
def _bound(t: Tracer, base: Group, name: str) -> Value | None:
    return base.items[_BOUNDS.index(name)] if name in _BOUNDS else None


@special("getattr", Function)
def _function_attribute(t: Tracer, function: Function, name: str) -> Value | None:
    return (
        None if name.startswith("__") else t.program.host.function_attribute(t.ir, function, name)
    )


@special("getattr", EnumMember)
def _value_of_member(t: Tracer, member: EnumMember, name: str) -> Value | None:
    return member_value(t, member) if name == "value" else None


@special("store", Struct)
def _store_in_struct(
    t: Tracer, struct: Struct, accessor: Accessor, value: Value
) -> Replacement | None:
    """Assigns a field, or calls a property's setter or `__setitem__`."""
    cls, value = struct.cls, t.settle(value)
    name = accessor.name or (field_name(accessor.index) if cls is np.void else None)
    if not name:
        bound = method(t, struct, "__setitem__")
        call(t, bound or refuse_store(t, struct, "define `__setitem__`"), [accessor.index, value])
        return None
    if setter := property_setter(t, struct, name):
        call(t, setter, [value])
        return None
    if tuple in cls.__mro__:
        refuse_store(t, struct, f"make a changed copy with `old._replace({name}=...)`")
    if getattr(getattr(cls, "__dataclass_params__", None), "frozen", False):
        refuse_store(
            t, struct, f"it is frozen: make a copy with `dataclasses.replace(old, {name}=...)`"
        )
    if method(t, struct, "__setattr__"):
        refuse_store(t, struct, "a kernel cannot run its `__setattr__`: use properties")
    if name in struct.names:
        return with_item(t, struct, struct.names.index(name), value)
    if struct.is_unfinished:
        fields = dict(zip(struct.names, struct.items, strict=True))
        names, items = zip(
            *sorted((fields | {name: in_place(t, cls, name, value)}).items()), strict=True
        )
        return Replacement(replace(struct, items=items, names=names), ())
    if not struct.host:
        if isinstance(class_attribute(cls, name), int | float | complex | np.number | None):
            t.program.needs.ask(Need.OWN_FIELD, cls, name)
        refuse_store(
            t, struct, f"it has no field `{name}`; give it one in the class or in `__init__`"
        )
    return Replacement(None, ())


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
    return value_of_property(t, found, call) if isinstance(found, Getter) else found


@special("getattr", Struct)
def _struct_attribute(t: Tracer, struct: Struct, name: str) -> Value | None:
    """Looks up a field, another instance attribute, a class attribute, then `__getattr__`."""
    if method(t, struct, "__getattribute__"):
        message = f"`{struct}` has a `__getattribute__`, which a kernel cannot run"
        t.fail("E0301", message, "use properties, or `__getattr__`")
    if name in struct.names:
        return struct.items[struct.names.index(name)]
    if struct.host and not (
        defines(t.program.host, struct.cls, name) and _hides_entries(struct.cls, name)
    ):
        if own := t.program.host.instance_attribute(t.ir, struct, name):
            return own
        if inspect.ismemberdescriptor(class_attribute(struct.cls, name)):
            return None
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


def _hides_entries(cls: type, name: str) -> bool:
    """Whether a class has a descriptor, such as a property, that comes before an instance's own."""
    found = class_attribute(cls, name)
    return inspect.isdatadescriptor(found) and not inspect.ismemberdescriptor(found)


@special("getattr", Super)
def _super_attribute(t: Tracer, proxy: Super, name: str) -> Value | None:
    (instance,) = proxy.items
    order = instance.python_type.__mro__
    for base in order[order.index(proxy.start) + 1 :]:
        found, _ = t.program.host.class_attribute(base, name)
        if name in vars(base) and found is not MISSING:
            member = class_member(t, base, name, instance)
            return value_of_property(t, member, call) if isinstance(member, Getter) else member
    return None


def copy_of_record(t: Tracer, record: Value) -> Value:
    """Implements `record.copy()`, by loading the record's current fields into a struct."""
    if not isinstance(record, Record):
        if isinstance(record, ArrayValue) and isinstance(record.type.element, RecordType):
            t.fail("E0303", "a kernel cannot copy a record's array of records", "copy its fields")
        return (
            broadcast_to(t, record, record.type.shape) if isinstance(record, ArrayValue) else record
        )
    fields = [copy_of_record(t, field) for field in record_fields(t, record)]
    return Struct(tuple(fields), np.void, tuple(field_names(record)))


@special("getattr", Constant)
def _constant_attribute(t: Tracer, constant: Constant, name: str) -> Value | None:
    """Looks up an attribute of a compile-time object, such as a module, a class or a string.

    Thread coordinates like `fp.thread_idx.x` are attributes of constants too, and emit ops.
    """
    host, owner = t.program.host, constant.value
    if isinstance(owner, np.ufunc) and (handler := ATTRIBUTES.get(("ufunc", name))):
        return handler(t, constant)
    if isinstance(owner, Dim3):
        if name not in ("x", "y", "z"):
            return None
        return Scalar(INT, t.ir.value(CoordinateOp(owner.coordinate, Axis(name))))
    if owner is warp and name == "lane":
        return Scalar(INT, t.ir.value(LaneOp()))
    if owner is warp and name == "size":
        return Constant(t.program.lanes())
    owner = cast(Any, typing.get_origin(owner) or owner)
    if isinstance(owner, types.ModuleType):
        return host.module_attribute(t.ir, owner, name)
    is_own = name != "__name__" and name not in getattr(owner, "__members__", ())
    cls = owner if isinstance(owner, type) and not is_frozen(owner.__module__) else None
    if cls is not None and is_own:
        return class_member(t, cls, name, None)
    found = getattr(owner, name, MISSING)
    if found is MISSING:
        return None
    if cls is not None:
        path = f"{cls.__name__}.{name}"
        read = host.follow(host.locate(cls), Step.ATTRIBUTE, name, path, found)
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
