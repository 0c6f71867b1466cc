"""Construction and methods of structs: instances of dataclasses, named tuples and plain classes."""

import collections
import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, MemberDescriptorType
from typing import Any

from ...core.host.annotations import signature_of
from ...core.host.reads import MISSING, Expectation, Read, Step, class_attribute
from ...core.types.dtypes import is_generated, struct_fields
from ..evaluate.arguments import bind
from ..evaluate.functions import is_foreign
from ..evaluate.selection import is_enum_member
from ..needs import Need
from ..registry import builtin_for
from ..tracer import Tracer
from ..values import (
    NONE,
    Constant,
    EnumMember,
    Partial,
    Struct,
    Value,
    mutables,
)
from .cached_properties import note_cached_read
from .changes import placed
from .class_queries import defines
from .host import BindingTime

Call = Callable[..., Value]
"""The type of `evaluate.calls.call`. It is passed in, since that module imports this one."""

_NoDefault = type(dataclasses.MISSING)
"""The type of `dataclasses.MISSING`. An unpickled class has its own instance, so `is` fails."""
_PLAIN_FIELDS = (MemberDescriptorType, type(collections.namedtuple("Any", "field").field))  # pyright: ignore


def class_member(t: Tracer, cls: type, name: str, instance: Value | None) -> Value | None:
    """Returns what `cls` defines as `name`, bound to `instance` if one is given; or None.

    A property is returned as a `Getter`, which the caller has to call.
    """
    host = t.program.host
    found, read = host.class_attribute(cls, name)
    path = f"{cls.__name__}.{name}"

    def adopt(value: Any, read: Read | None) -> Value:
        return host.adopt(t.ir, value, read, BindingTime.COMPILE_TIME, path)

    def unwrap(attribute: str) -> Value:
        host.expect(read, Expectation.TYPE, type(found))  # pyright: ignore[reportUnknownArgumentType]
        inner = getattr(found, attribute)
        return adopt(inner, host.follow(read, Step.ATTRIBUTE, attribute, path, inner))

    if found is MISSING:
        return None
    if isinstance(found, staticmethod):
        return unwrap("__func__")
    if isinstance(found, classmethod):
        # Under `super()`, `cls` is a base of the instance's class.
        return Partial((unwrap("__func__"), Constant(instance.python_type if instance else cls)))
    if isinstance(found, property) and instance:
        return Getter((unwrap("fget"), instance))
    if isinstance(found, functools.cached_property) and instance:
        return CachedGetter((unwrap("func"), instance))
    if isinstance(found, FunctionType) and instance:
        return Partial((adopt(found, read), instance))
    return adopt(found, read)


@dataclasses.dataclass(frozen=True, eq=False)
class Getter(Partial):
    """A property's function, bound to an instance."""


@dataclasses.dataclass(frozen=True, eq=False)
class CachedGetter(Getter):
    """The function of a `functools.cached_property`, bound to an instance."""


def value_of_property(t: Tracer, getter: Getter, call: Call) -> Value:
    """Calls a getter. A cached one runs at each read too, so what it uses must not change."""
    before = t.ir.block.last_op
    result = call(t, getter, [], {})
    if isinstance(getter, CachedGetter):
        emitted = None if t.ir.block.last_op is before else t.ir.block.last_op
        result = t.settle(result)
        note_cached_read(t, getter.items[1], result, emitted)
    return result


def method(t: Tracer, value: Value, name: str) -> Value | None:
    """Returns a bound method of a struct or of a run-time enum member, or None.

    Only a method that the user wrote or that is a builtin counts. Those that Python generates or
    provides do not.
    """
    return operator_method(t, value, name) if isinstance(value, Struct | EnumMember) else None


def operator_method(t: Tracer, value: Value, name: str) -> Value | None:
    """Like `method`, but also for a constant enum member.

    Such a member's methods normally run on the host, which is impossible with a run-time operand.
    """
    if not (isinstance(value, Struct) or is_enum_member(value)):
        return None
    host, cls = t.program.host, value.python_type
    found, read = host.class_attribute(cls, name)
    is_written = isinstance(found, FunctionType) and not (is_generated(found) or is_foreign(found))
    if is_written or builtin_for(found):
        return class_member(t, cls, name, value)
    host.expect(read, Expectation.IDENTITY, found)
    return None


def property_setter(t: Tracer, instance: Struct, name: str) -> Value | None:
    """Returns the bound setter of a property, if it is one. A property without a setter fails."""
    host, cls = t.program.host, instance.cls
    if not defines(host, cls, name) or not isinstance(class_attribute(cls, name), property):
        _require_plain_fields(t, cls, [name])
        return None
    found, read = host.class_attribute(cls, name)
    path = f"{cls.__name__}.{name}"
    if found.fset is None:
        t.fail("E0207", f"the property `{path}` has no setter", "assign the fields behind it")
    read = host.follow(read, Step.ATTRIBUTE, "fset", path, found.fset)
    return Partial((host.adopt(t.ir, found.fset, read, BindingTime.COMPILE_TIME, path), instance))


def generated_fields(cls: type, name: str) -> tuple[dataclasses.Field[Any], ...]:
    """Returns the fields that a dataclass's generated method `name` uses.

    If the method is inherited, those are only the base class's fields.
    """
    owner: Any = next(base for base in cls.__mro__ if name in vars(base))
    return dataclasses.fields(owner if dataclasses.is_dataclass(owner) else cls)  # pyright: ignore[reportArgumentType]


def _require_plain_fields(t: Tracer, cls: type, names: Sequence[str]) -> None:
    for name in names:
        found = class_attribute(cls, name) if defines(t.program.host, cls, name) else None
        if inspect.isdatadescriptor(found) and not isinstance(found, _PLAIN_FIELDS):
            message = f"a property or a descriptor hides the field `{cls.__name__}.{name}`"
            t.fail("E0301", message, "a kernel stores a field as it is given: rename one of them")


def construct(
    t: Tracer, cls: type, arguments: Sequence[Value], keywords: Mapping[str, Value], call: Call
) -> Struct:
    """Evaluates `cls(*arguments, **keywords)`, for a class whose constructor Python generated."""
    host = t.program.host
    names = struct_fields(cls) or ()
    is_dataclass = dataclasses.is_dataclass(cls)
    special = "__init__" if is_dataclass else "__new__"
    constructor, read = host.class_attribute(cls, special)
    host.expect(read, Expectation.IDENTITY, constructor)
    function = getattr(constructor, "__func__", constructor)
    signature = signature_of(cls)
    if is_dataclass and isinstance(function, FunctionType) and not is_generated(function):
        return initialise(t, cls, arguments, keywords, call)
    if not is_generated(function) or not set(signature.parameters) <= set(names):
        t.fail(
            "E0301",
            f"`{cls.__name__}` has a `{special}` of its own, or an `InitVar`",
            "compute the fields in a classmethod instead",
        )
    _require_plain_fields(t, cls, names)
    given = bind(t, cls.__name__, signature, arguments, keywords)
    fields: Any = getattr(cls, "__dataclass_fields__", {})

    def default(name: str) -> Value | None:
        path = f"{cls.__name__}.{name}"
        is_made = is_dataclass and not isinstance(fields[name].default_factory, _NoDefault)
        steps: list[Any] = [name, "default_factory" if is_made else "default"]
        if not is_dataclass:
            steps = ["__func__", "__defaults__", names.index(name) - len(names)]
        found, read = host.class_attribute(cls, "__dataclass_fields__" if is_dataclass else special)
        for key in steps:
            is_item = type(found) in (dict, tuple)
            found = found[key] if is_item else getattr(found, key)
            read = host.follow(read, Step.ITEM if is_item else Step.ATTRIBUTE, key, path, found)
        if isinstance(found, _NoDefault):
            return None  # it is left for `__post_init__` to assign
        value = host.adopt(t.ir, found, read, BindingTime.COMPILE_TIME, path)
        return call(t, value, []) if is_made else value

    found = {name: x for name in names if (x := given[name] if name in given else default(name))}
    instance = Struct(tuple(found.values()), cls, tuple(found))
    if method(t, instance, "__setattr__"):
        message = f"`{cls.__name__}` has a `__setattr__`, which a kernel cannot run"
        t.fail("E0301", message, "compute the fields in a classmethod instead")
    if is_dataclass and method(t, instance, "__post_init__"):
        return _finished(t, instance, "__post_init__", [], {}, call)
    return instance


def initialise(
    t: Tracer, cls: type, arguments: Sequence[Value], keywords: Mapping[str, Value], call: Call
) -> Struct:
    """Evaluates `cls(*arguments, **keywords)`, for a class with its own `__init__`, or none."""
    instance = Struct((), cls, ())
    if inspect.isabstract(cls):
        t.fail("E0301", f"`{cls.__name__}` is abstract", "make an instance of a subclass")
    if method(t, instance, "__init__"):
        return _finished(t, instance, "__init__", arguments, keywords, call)
    bind(t, cls.__name__, inspect.Signature(), arguments, keywords)
    defaults = _shadowed_defaults(t, cls)
    return Struct(tuple(defaults.values()), cls, tuple(defaults))


def _shadowed_defaults(t: Tracer, cls: type) -> dict[str, Value]:
    """Returns the class attributes that the kernel assigns in an instance, which become fields."""
    names = [name for name in dir(cls) if (Need.OWN_FIELD, cls, name) in t.program.needs]
    return {name: class_member(t, cls, name, None) or NONE for name in names}


def _finished(
    t: Tracer,
    instance: Struct,
    name: str,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
    call: Call,
) -> Struct:
    """Runs an `__init__` or a `__post_init__`, and returns the instance with the fields it set."""
    cls = instance.cls
    started = placed(t, dataclasses.replace(instance, is_unfinished=True), cls)
    result = call(t, method(t, started, name), arguments, keywords)
    if not isinstance(result, Struct):  # it assigns nothing itself
        result = started
    assert isinstance(result, Struct)
    found = {name: t.settle(item) for name, item in zip(result.names, result.items, strict=True)}
    found = _shadowed_defaults(t, cls) | found
    if any(getattr(x, "is_unfinished", False) for item in found.values() for x in mutables(item)):
        message = f"a `{cls.__name__}` cannot keep a reference to itself in a kernel"
        t.fail("E0207", message, "pass the instance to the methods that need it")
    names = [*dict.fromkeys([*(x for x in struct_fields(cls) or () if x in found), *found])]
    return Struct(tuple(found[name] for name in names), cls, tuple(names))


def replace_fields(t: Tracer, struct: Struct, changes: Mapping[str, Value], call: Call) -> Struct:
    """Returns a copy of `struct` with some fields changed, as `dataclasses.replace` does."""
    fields: Any = getattr(struct.cls, "__dataclass_fields__", None)
    kept = {
        name: t.settle(value)
        for name, value in zip(struct.names, struct.items, strict=True)
        if not fields or (name in fields and fields[name].init)
    }
    return construct(t, struct.cls, [], kept | dict(changes), call)
