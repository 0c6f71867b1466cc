"""Describes host objects as plain data, which is equal for equivalent objects in two processes.

The description is the object's *fingerprint*. It covers only what the compiler takes from the
object itself. Whatever the compiler reaches through it, such as a global, is a separate read.
"""

import dataclasses
import enum
import functools
import hashlib
import os
import re
import sys
import types
import typing
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..abi.call_signature import KNOWN_AT_COMPILE_TIME, marked_parameters
from ..types.dtypes import UnsupportedDtypeError, element_type, hints_of, struct_fields
from ..types.value_types import ElementType, RecordType
from .annotations import annotations_of
from .enums import BUILT_IN, has_own_special_methods, special_methods
from .libraries import is_dim3, is_known_by_name, is_versioned, package_of
from .reads import MISSING, value_key
from .steps import cell

_HEAP_TYPE = 1 << 9
_PLAIN = (bool, int, float, complex, str, bytes, range)
_PRINT_THEIR_STATE = ("xdsl", "_collections", "collections", "typing", "re")
"""The packages whose objects have a `repr` that shows all their state."""
_WRAPPERS = {staticmethod: "__func__", classmethod: "__func__", property: "fget"}


class UnportableError(Exception):
    """An object can be recognised only by its identity, so its kernel cannot be cached on disk."""


def digest(*parts: object, length: int = 32) -> str:
    """Hashes fingerprints, or other plain data, to `length` hexadecimal digits."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:length]


def of_code(code: types.CodeType) -> Any:
    """Returns the fingerprint of a code object.

    Line and column numbers count, since errors report them. The file's folder does not, so that a
    project can be moved.
    """
    return (
        (os.path.basename(code.co_filename), code.co_firstlineno, code.co_linetable),
        (code.co_qualname, code.co_code, code.co_exceptiontable, code.co_flags),
        (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
        (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars),
        [_of_constant(constant) for constant in code.co_consts],
    )


def _of_constant(constant: Any) -> Any:
    cls: type = constant.__class__
    if cls is types.CodeType:
        return of_code(constant)
    if cls in (tuple, frozenset):
        parts = [_of_constant(part) for part in constant]
        return cls.__name__, sorted(parts, key=ascii) if cls is frozenset else parts
    if cls in _PLAIN:  # Python refuses to print a very long int in decimal
        key: Any = value_key(constant)
        return cls.__name__, hex(constant) if cls is int else key[1]
    return repr(constant)


def of_function(function: types.FunctionType) -> Any:
    """Returns the fingerprint of a function: its code, its `fp.Const` parameters and our marks."""
    known = [name for name, hint in annotations_of(function).items() if "Const" in str(hint)]
    aliased = marked_parameters(function, KNOWN_AT_COMPILE_TIME)
    marks = [name for name in vars(function) if name.startswith("__fencepost")]
    return of_code(function.__code__), known, aliased, marks


class Fingerprints:
    """Makes the fingerprints of one replay.

    It numbers each class, module and function as it meets them, which tells two identical ones
    apart. A stored read that starts from such an object finds it again by its number. The objects
    in `known` get the first numbers.
    """

    def __init__(self, known: Sequence[Any]) -> None:
        self.met = list(known)
        self.numbers = {id(found): number for number, found in enumerate(known)}

    def reference(self, found: Any) -> Any:
        """Returns data from which `find` gets this object in another process."""
        if id(found) in self.numbers:
            return self.numbers[id(found)]
        if isinstance(found, types.ModuleType) and is_versioned(found.__name__):
            return [found.__name__]
        if is_known_by_name(found):
            return [found.__module__, found.__name__]
        for name, cls in vars(types).items():
            if cls is found:
                return ["types", name]
        raise UnportableError

    def find(self, reference: Any) -> Any:
        """The inverse of `self.reference`: returns the object in this process that it names."""
        if isinstance(reference, int):
            return self.met[reference]
        if not is_versioned(reference[0]):
            raise UnportableError
        return functools.reduce(getattr, reference[1:], sys.modules[reference[0]])

    def of(self, found: Any) -> Any:
        """Returns the fingerprint of any object, or raises `UnportableError`."""
        cls: Any = type(found)  # pyright: ignore[reportUnknownVariableType]
        if cls in _PLAIN or found is None or found is ... or found is NotImplemented:
            return _of_constant(found)
        if found is MISSING or found is dataclasses.MISSING:
            return "missing"
        if is_dim3(found):
            return repr(found)
        if issubclass(cls, type | types.ModuleType | types.FunctionType):
            return self._numbered(found)
        if issubclass(cls, enum.Enum):
            return self.of(cls), found.name, self._of_data(found.value)
        if issubclass(cls, np.generic):
            return str(found.dtype), found.tobytes()
        if issubclass(cls, np.dtype):
            return self._of_dtype(found)
        if origin := typing.get_origin(found):
            return "generic", self.of(origin), [self.of(part) for part in typing.get_args(found)]
        if cls in (list, tuple):  # among the arguments of a generic type
            return [self.of(part) for part in found]
        if cls in _WRAPPERS:
            return cls.__name__, self.of(getattr(found, _WRAPPERS[cls]))
        return self._of_library_object(found, cls)

    def of_element(self, element: ElementType) -> Any:
        if not isinstance(element, RecordType):
            return element.name
        fields = [(f.name, self.of_element(f.type), f.offset, f.shape) for f in element.fields]
        return element.size, fields, self.of(element.cls), str(element.foreign)

    def _of_dtype(self, dtype: Any) -> Any:
        try:
            return "dtype", str(dtype), self.of_element(element_type(dtype))
        except UnsupportedDtypeError:
            return "dtype", str(dtype)

    def _of_data(self, found: Any) -> Any:
        """Returns the fingerprint of an enum member's value, which is a compile-time constant."""
        if type(found) is tuple:
            return [self._of_data(part) for part in typing.cast(Any, found)]
        if not isinstance(found, enum.Enum) and (names := struct_fields(found.__class__)):
            fields = [self._of_data(getattr(found, name, MISSING)) for name in names]
            return self.of(found.__class__), fields  # the front end watches their methods
        if isinstance(found, types.FunctionType) and not is_known_by_name(found):
            raise UnportableError
        return self.of(found)

    def _of_unread_function(self, function: types.FunctionType) -> Any:
        """Returns the fingerprint of a function from a library, or one that `dataclass` generated.

        No read enters such a function, so the types that a decorator keeps in its closure count
        too.
        """
        held = (cell(function, at) for at in range(len(function.__closure__ or ())))
        kinds = [self.of(x) for x in held if isinstance(x, type) or typing.get_origin(x)]
        return of_code(function.__code__), kinds

    def _of_library_object(self, found: Any, cls: Any) -> Any:
        home = package_of(cls.__module__)
        if issubclass(cls, (np.iinfo, np.finfo)) or home == "ml_dtypes":
            return cls.__name__, str(found.dtype)
        if cls is np.ufunc or cls is typing.TypeVar or is_known_by_name(found):
            return cls.__name__, found.__name__, is_known_by_name(found) and found.__module__
        if issubclass(cls, BUILT_IN):
            owner = getattr(found, "__self__", None)
            if owner is None or isinstance(owner, type | types.ModuleType):
                return cls.__name__, found.__qualname__, self.of(owner)
        if home in _PRINT_THEIR_STATE:
            text = repr(found)
            if cls.__name__ == "OpTraits":
                text = repr(sorted(map(repr, found)))
            if " at 0x" not in text and cls is not re.Match:
                return cls.__name__, found.pattern if cls is re.Pattern else "", text
        raise UnportableError

    def _numbered(self, found: Any) -> Any:
        """Describes a class, module or function in full at first, and by its number after that."""
        if id(found) in self.numbers:
            return "again", self.numbers[id(found)]
        self.numbers[id(found)] = len(self.met)
        self.met.append(found)
        if isinstance(found, types.ModuleType):  # reads cover the contents of a user's module
            return "module", is_versioned(found.__name__) and found.__name__
        if isinstance(found, types.FunctionType):
            return self._of_unread_function(found)
        if is_known_by_name(found) or not found.__flags__ & _HEAP_TYPE:
            return found.__module__, found.__qualname__
        return self._of_class(found)

    def _of_class(self, cls: Any) -> Any:
        """Leaves out the module's name, which is `__main__` only if the file is run as a script."""
        if not is_known_by_name(type(cls)):  # pyright: ignore[reportUnknownArgumentType]
            raise UnportableError
        own: dict[str, Any] = dict(cls.__dict__)
        parts: list[Any] = [cls.__qualname__, cls.__name__, self.of(cls.__bases__)]
        parts.append(self.of(own.get("__orig_bases__")))
        if isinstance(own.get("dtype"), np.dtype):
            parts.append(self.of(own["dtype"]))
        if issubclass(cls, enum.Enum):
            if has_own_special_methods(cls):
                raise UnportableError  # the front end runs these, and they may read anything
            parts += [(name, method.__qualname__) for name, method in special_methods(cls)]
            parts.append(repr(getattr(cls, "_boundary_", None)))
            members: Any = cls.__members__.items()
            return parts, [(name, self._of_data(member.value)) for name, member in members]
        fields: Any = own.get("__dataclass_fields__", {}).values()
        parts += [(f.name, f.init, f.compare, f.repr, f.kw_only is True) for f in fields]
        parts += [repr(own.get(name)) for name in ("__dataclass_params__", "_fields")]
        if fields or "_fields" in own:
            parts.append(self._of_hints(cls))
        return parts

    def _of_hints(self, cls: Any) -> Any:
        """Returns the fingerprint of a struct's annotations, which determine its dtype."""
        try:
            hints = hints_of(cls)
        except Exception:  # annotations are expressions, which may fail in any way
            return None
        return [(name, self.of(hint)) for name, hint in hints.items()]
