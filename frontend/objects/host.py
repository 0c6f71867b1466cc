"""Converts the host objects that a kernel reaches to front-end values, or *adopts* them.

An array or a run-time number becomes a kernel parameter, which any function of the kernel can fetch
with `kernel.argument`. This file also says what a launch must expect of each object. The lookups
themselves are recorded by `core/host/recording.py`.
"""

from __future__ import annotations

import collections
import dataclasses
import enum
import functools
import io
import sys
import types
import typing
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from ...core import limits
from ...core.abi.layout import Parameter
from ...core.host import libraries
from ...core.host.reads import MISSING, Expectation, Read, Step
from ...core.host.recording import Lookup, Recorder
from ...core.types.arrays import ArrayInfo, describe
from ...core.types.dtypes import UnsupportedDtypeError, struct_fields
from ...core.types.value_types import INT, ArrayType, ParameterType, scalar_of_value
from ...dialects.attributes import ir_type
from ...dialects.builder import Builder, name_value
from ...dialects.ops.functions import ArgumentOp
from ...language import random
from ...language.threads import Dim3
from ..needs import Need, Needs
from ..registry import builtin_for
from ..values import (
    ArrayValue,
    Constant,
    Function,
    Opaque,
    Partial,
    Scalar,
    Slice,
    Struct,
    Tuple,
    Value,
    from_python,
)
from .host_containers import (
    TOO_LARGE,
    array_value,
    can_be_table,
    deferred,
    dict_value,
    list_value,
    of_the_host,
    set_value,
)

_IMMUTABLE = (
    *(type, types.ModuleType, enum.Enum, types.NoneType, types.EllipsisType, types.UnionType),
    *(types.NotImplementedType, np.dtype, np.ufunc, np.iinfo, np.finfo, Dim3),
)


class BindingTime(enum.Enum):
    """Whether the numbers in a host object become constants or kernel parameters."""

    COMPILE_TIME = enum.auto()
    RUN_TIME = enum.auto()
    RUN_TIME_UNLESS_NEEDED = enum.auto()
    """Parameters, except those that earlier attempts at capture needed as constants."""


class Tables(enum.Enum):
    """Which small NumPy arrays are taken by value, as a GPU needs, and not by their address."""

    NONE = enum.auto()
    CAPTURED = enum.auto()
    ALL = enum.auto()
    """Also those among the arguments."""


class Host(Recorder):
    """The reads of one capture, and the kernel parameters that they supply.

    `needed` holds the paths of the numbers that must be compile-time values. `array_types` gives
    more general types for arrays, by path.
    """

    def __init__(
        self,
        needed: frozenset[str],
        array_types: Mapping[str, ArrayType],
        needs: Needs | None = None,
        tables: Tables = Tables.NONE,
    ) -> None:
        super().__init__()
        self.needs, self.tables = needs or Needs(), tables
        self.has_tables = False
        """Whether it has met an array that `tables` has a say about."""
        self.shapes: dict[str, tuple[str, tuple[int, ...]]] = {}
        """The path and the present shape of the array behind each parameter."""
        self.devices: dict[str, str] = {}
        """The device of the array behind each parameter."""
        self.parameters: dict[str, tuple[Parameter, Read]] = {}
        self.undecided: dict[str, None] = {}
        """The paths of the run-time numbers that another attempt could make constants."""
        self.array_types = array_types
        self._needed = needed
        self._names: dict[Read, str] = {}

    def member_attribute(self, ir: Builder, member: enum.Enum, name: str) -> Value | None:
        """Returns the value that an enum member itself holds under `name`, if any."""
        return self._value_of(ir, self.read_member_attribute(member, name))

    def module_attribute(self, ir: Builder, module: types.ModuleType, name: str) -> Value | None:
        """Returns the value of `module.name`, if there is one."""
        return self._value_of(ir, self.read_module_attribute(module, name))

    def function_attribute(self, ir: Builder, owner: Function, name: str) -> Value | None:
        """Returns the value of `function.name`, if there is one."""
        return self._value_of(ir, self.read_function_attribute(owner.function, owner.read, name))

    def instance_attribute(self, ir: Builder, instance: Struct, name: str) -> Value | None:
        """Returns the value that an instance of an ordinary class itself holds under `name`."""
        assert instance.host
        read, binding_time = instance.host
        lookup = self.read_instance_attribute(self.objects[read.index], read, name)
        return self._value_of(ir, lookup, binding_time)

    def variable(self, ir: Builder, owner: Function, name: str) -> Value | None:
        """Returns the value of a name in a function's closure, its module or `builtins`, if any."""
        function, parent = owner.function, owner.read
        path = f"{parent.path}.{name}" if owner.passed and parent else name
        binding_time = (
            BindingTime.RUN_TIME_UNLESS_NEEDED if owner.passed else BindingTime.COMPILE_TIME
        )
        if name in function.__code__.co_freevars:
            lookup = self.read_free_variable(function, parent, name, path)
        else:
            lookup = self.read_global(function, parent, name, path)
            if lookup and isinstance(lookup.found, types.FunctionType):
                binding_time = (
                    BindingTime.COMPILE_TIME
                )  # a helper is not itself passed as an argument
        return self._value_of(ir, lookup, binding_time)

    def _value_of(
        self,
        ir: Builder,
        lookup: Lookup | None,
        binding_time: BindingTime = BindingTime.COMPILE_TIME,
    ) -> Value | None:
        return lookup and self.adopt(ir, lookup.found, lookup.read, binding_time, lookup.path)

    def adopt(
        self, ir: Builder, found: Any, read: Read | None, binding_time: BindingTime, path: str
    ) -> Value:
        """Returns the front-end value for a host object, which `read` found."""
        return _Converter(self, ir, binding_time).value(found, read, path, 0)

    def adopt_keywords(
        self,
        ir: Builder,
        found: dict[str, Any],
        read: Read | None,
        binding_time: BindingTime,
        path: str,
    ) -> list[Value]:
        """Returns the front-end values for a dict of keyword arguments."""
        return _Converter(self, ir, binding_time).keywords(found, read, path, 0)

    def is_run_time(self, found: Any, binding_time: BindingTime, path: str) -> bool:
        """Whether the number `found` becomes a kernel parameter, and not a constant."""
        if binding_time is not BindingTime.RUN_TIME_UNLESS_NEEDED:
            return binding_time is BindingTime.RUN_TIME
        low, high = INT.bounds
        if path in self._needed or (type(found) is int and not low <= found <= high):
            return False
        self.undecided[path] = None
        return True

    def parameter(self, read: Read, type: ParameterType) -> str:
        """Returns the name of the kernel parameter that `read` supplies, adding it if it is new."""
        if read not in self._names:
            name = read.path.replace(":", ";")  # in the IR, a colon ends the name
            while name in self.parameters:
                name += "'"
            self._names[read] = name
            self.parameters[name] = Parameter(name, type), read
        return self._names[read]


class _Converter:
    """Converts one host object and those nested in it, within the limits on size and depth."""

    def __init__(self, host: Host, ir: Builder, binding_time: BindingTime) -> None:
        self.host = host
        self.ir = ir
        self.binding_time = binding_time
        self.size = 0
        self.enclosing: set[int] = set()
        self.is_argument = binding_time is BindingTime.RUN_TIME
        self.is_compile_time = binding_time is BindingTime.COMPILE_TIME

    def again(self, ir: Builder) -> _Converter:
        """Returns a converter for a deferred object, which emits at the place of its use."""
        return _Converter(self.host, ir, self.binding_time)

    def value(self, found: Any, read: Read | None, path: str, depth: int) -> Value:
        """Returns the value for `found`, which is `Opaque` if a kernel cannot use it."""
        host = self.host
        found = host.first_found(read, found)
        cls: type = type(found)  # pyright: ignore[reportUnknownVariableType]
        if number := scalar_of_value(found):
            if read and host.is_run_time(found, self.binding_time, path):
                host.expect(read, Expectation.TYPE, cls)
                return Scalar(number, self._argument(read, number))
            host.expect(read, Expectation.VALUE, found)
            return Constant(found)
        if cls in (str, range):
            host.expect(read, Expectation.VALUE, found)
            return from_python(found)
        if isinstance(found, np.dtype) and found.names is None:
            host.expect(read, Expectation.VALUE, found)
            return Constant(found)
        found = cast(Any, found)
        if builtin_for(found) or isinstance(found, _IMMUTABLE) or typing.get_origin(found):
            host.expect(read, Expectation.IDENTITY, found)
            if isinstance(found, enum.Enum | enum.EnumType):
                host.meet_enum(cast(Any, found if isinstance(found, type) else cls))
            return Constant(found)
        if isinstance(found, types.FunctionType):
            return self._function(found, read, path)
        try:
            info = describe(cast(object, found))
        except UnsupportedDtypeError as error:
            host.expect(read, Expectation.UNSUPPORTED_ARRAY, None)
            return Opaque(path, cls, error.reason, error.help)
        if info and read:
            return self._array(found, info, read, path)
        host.expect(read, Expectation.TYPE, cls)
        if convert := _CONTAINERS.get(cls):
            return deferred(self, path, cls, lambda c: convert(c, found, read, path, depth))
        if id(found) in self.enclosing:
            return Opaque(path, cls, "it holds itself", "refer to other objects by an array index")
        if depth >= limits.VALUE_DEPTH:
            reason = f"it lies more than {limits.VALUE_DEPTH} objects deep"
            return Opaque(path, cls, reason, "keep such data in an array")
        self.enclosing.add(id(found))
        group = self._aggregate(found, read, path, depth)
        self.enclosing.remove(id(found))
        return group or Opaque(path, cls, *_why_unusable(found))

    def _array(self, found: Any, info: ArrayInfo, read: Read, path: str) -> Value:
        host = self.host
        if can_be_table(self, found):
            host.has_tables = True
            if host.tables is Tables.ALL or (
                host.tables is Tables.CAPTURED and not self.is_argument
            ):
                return array_value(self, found, read, path)
        own = dataclasses.replace(info.type, shape=(None,) * info.type.ndim)
        given = host.array_types.get(read.path)  # perhaps of another array with this path
        general = (given and own.widened_to_hold(given)) or own
        host.expect(read, Expectation.ARRAY, general)
        shape = list(info.type.shape)  # a signature may have given some extents
        for axis, n in enumerate(info.shape):
            if shape[axis] is not None or (Need.EXTENT, read.path, axis) in host.needs:
                extent = host.read(read, Step.EXTENT, axis, f"{read.path}.shape[{axis}]", n)
                host.expect(extent, Expectation.VALUE, n)
                shape[axis] = n
        type = dataclasses.replace(general, shape=tuple(shape)) if info.shape else general
        name = host.parameter(read, type)
        host.shapes[name], host.devices[name] = (read.path, info.shape), info.device
        return ArrayValue(type, self._argument(read, type), path)

    def _argument(self, read: Read, type: ParameterType) -> Any:
        name = self.host.parameter(read, type)
        value = self.ir.value(ArgumentOp(name, ir_type(type)))
        name_value(value, name)
        return value

    def _function(self, found: types.FunctionType, read: Read | None, path: str) -> Function:
        host = self.host
        if libraries.is_frozen_function(found) and not found.__closure__:
            host.expect(read, Expectation.IDENTITY, found)
            return Function(found, None)
        first = host.first_read(read, found)
        host.expect(first, Expectation.TYPE, types.FunctionType)
        code = host.follow(first, Step.ATTRIBUTE, "__code__", path, found.__code__)
        host.expect(code, Expectation.IDENTITY, found.__code__)
        return Function(found, first, self.binding_time is not BindingTime.COMPILE_TIME)

    def _aggregate(self, found: Any, read: Read | None, path: str, depth: int) -> Value | None:
        """Converts a struct, tuple, slice, bound method or partial. Returns None for the rest."""
        host = self.host

        def attribute(name: str) -> Value:
            inner, where = getattr(found, name, MISSING), f"{path}.{name}"
            step = host.follow(read, Step.ATTRIBUTE, name, where, inner)
            return self.value(inner, step, where, depth + 1)

        cls: type = type(found)  # pyright: ignore[reportUnknownVariableType]
        if (names := struct_fields(cls)) is not None:
            self.size += len(names)
            if self.size > limits.VALUE_SIZE:
                return Opaque(path, cls, *TOO_LARGE)
            items = tuple([attribute(name) for name in names])
            extras = self._extra_attributes(found, read, path, names)
            return of_the_host(Struct(items, cls, names, extras))
        if isinstance(found, tuple):
            length = len(found := cast(Any, found))
            host.expect(
                host.follow(read, Step.LENGTH, None, path, length), Expectation.VALUE, length
            )
            if self.size + length > limits.VALUE_SIZE:
                return Opaque(path, cls, *TOO_LARGE)
            self.size += length
            return Tuple(tuple([self.item(found, read, path, i, depth) for i in range(length)]))
        if cls is slice:
            return Slice(tuple([attribute(name) for name in ("start", "stop", "step")]))
        if cls is types.MethodType:
            return Partial((attribute("__func__"), attribute("__self__")))
        if cls is functools.partial:
            function, arguments = attribute("func"), attribute("args")
            where, keywords = f"{path}.keywords", found.keywords
            step = host.follow(read, Step.ATTRIBUTE, "keywords", where, keywords)
            named = self.keywords(keywords, step, where, depth)
            if isinstance(arguments, Tuple):
                return Partial((function, *arguments.items, *named), tuple(keywords))
        if read and (cls is types.SimpleNamespace or is_ordinary_class(cls)):
            return of_the_host(Struct((), cls, (), host=(read, self.binding_time)))
        return None

    def _extra_attributes(
        self, found: Any, read: Read | None, path: str, fields: tuple[str, ...]
    ) -> tuple[tuple[str, Read, BindingTime], ...]:
        """Reads the attributes that a struct instance has beyond its fields.

        They are converted only if the kernel uses them.
        """
        host, own = self.host, getattr(found, "__dict__", None)
        if own is None or read is None:
            return ()
        table = host.read(read, Step.ATTRIBUTE, "__dict__", path, own)
        host.expect(
            host.read(table, Step.LENGTH, None, path, len(own)), Expectation.VALUE, len(own)
        )
        extras: list[tuple[str, Read, BindingTime]] = []
        for name in sorted(own.keys() - {*fields, "__orig_class__"}):
            entry = host.read(table, Step.ENTRY, name, f"{path}.{name}", own[name])
            present = host.read(entry, Step.ITSELF, None, entry.path, own[name])
            host.expect(present, Expectation.TYPE, type(own[name]))
            extras.append((name, entry, self.binding_time))
        return tuple(extras)

    def keywords(self, found: Any, read: Read | None, path: str, depth: int) -> list[Value]:
        size = len(found)
        self.host.expect(
            self.host.follow(read, Step.LENGTH, None, path, size), Expectation.VALUE, size
        )
        return [self.item(found, read, path, name, depth) for name in found]

    def item(self, found: Any, read: Read | None, path: str, key: Any, depth: int) -> Value:
        where = f"{path}[{key!r}]"
        step = self.host.follow(read, Step.ITEM, key, where, found[key])
        return self.value(found[key], step, where, depth + 1)


_CONTAINERS = {
    list: list_value,
    **dict.fromkeys((dict, collections.OrderedDict, types.MappingProxyType), dict_value),
    **dict.fromkeys((set, frozenset), set_value),
}
_HEAP_TYPE = 1 << 9


def is_ordinary_class(cls: type) -> bool:
    """Whether a class is plain Python, so that its instances are no more than their attributes."""
    origin = libraries.origin_of(cls)
    if origin is libraries.Origin.FENCEPOST:
        return cls is random.Generator
    if origin is libraries.Origin.STANDARD or libraries.is_frozen(cls.__module__):
        return cls is getattr(sys.modules.get("argparse"), "Namespace", None)
    is_wrapper = origin is libraries.Origin.INSTALLED and any(
        "__call__" in vars(x) for x in cls.__mro__
    )
    is_array = hasattr(cls, "__array__") or hasattr(cls, "__dlpack__")
    is_plain = all(x.__flags__ & _HEAP_TYPE and "__new__" not in vars(x) for x in cls.__mro__[:-1])
    return is_plain and type(cls).__call__ is type.__call__ and not (is_wrapper or is_array)


def _why_unusable(found: Any) -> tuple[str, str]:
    """Returns the reason and the help line for an object that a kernel cannot use."""
    name = type(found).__name__
    reason = f"it is a `{name}`, which lives in Python's memory, where the device cannot read it"
    if found is MISSING:
        return "it has not been set", "give the field a value"
    for plain in (list, dict, set):
        if isinstance(found, plain):
            return reason, f"pass a plain `{plain.__name__}(...)` of it"
    if isinstance(found, bytes | bytearray | memoryview):
        return reason, "pass `fp.asarray(np.frombuffer(data, np.uint8))`"
    if isinstance(found, io.IOBase):
        return reason, "read the file on the host, and pass its contents as an array"
    if hasattr(found, "__array__") or hasattr(found, "__dlpack__"):
        return reason, "make it a plain array with `fp.asarray(...)`"
    if libraries.origin_of(type(found)) is libraries.Origin.FENCEPOST and callable(found):
        return reason, "a kernel cannot launch another: launch it from the host, or call a helper"
    if callable(found):
        return reason, "a kernel can call plain Python functions; pass one without its decorator"
    return reason, "pass the numbers and arrays that it holds"
