"""Converts between NumPy's dtypes, users' struct classes and the types of array elements."""

import builtins
import dataclasses
import inspect
import sys
import typing
from collections.abc import Mapping
from types import FunctionType
from typing import Any

import numpy as np

from .. import limits
from ..host import received_sources
from .value_types import (
    ML_FLOATS,
    UINT8,
    ElementType,
    Field,
    RecordType,
    alignment_of,
    scalar_of_dtype,
)

_CLASS_KEY = "fencepost.class"
_COPIED_KINDS = "MmSUV"
"""Dates, durations, strings and raw bytes."""


class UnsupportedDtypeError(TypeError):
    """A dtype that no device can hold."""

    def __init__(self, reason: str, help: str) -> None:
        super().__init__(f"{reason}: {help}")
        self.reason = reason
        self.help = help


def struct_fields(cls: type) -> tuple[str, ...] | None:
    """Returns the field names of a dataclass or a named tuple, or None for any other class."""
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    return getattr(cls, "_fields", None) if issubclass(cls, tuple) else None  # pyright: ignore[reportUnknownArgumentType]


def is_generated(method: object) -> bool:
    """Whether `dataclass` or `namedtuple` generated this method.

    The test does not use the file name, since that does not survive a pickle.
    """
    if not isinstance(method, FunctionType):
        return False
    function = inspect.unwrap(method)
    in_namedtuple = function.__globals__.get("__name__", "").startswith("namedtuple_")
    return in_namedtuple or function.__code__.co_qualname.startswith("__create_fn__.")


def hints_of(cls: type) -> Mapping[str, Any]:
    """Returns a class's evaluated annotations, even if it came in a pickle without its module."""
    return {name: _resolve_alias(hint) for name, hint in _evaluated_hints(cls).items()}


def _resolve_alias(hint: Any) -> Any:
    """Returns the value of an alias made by a `type` statement, and any other hint unchanged."""
    return _resolve_alias(hint.__value__) if hint.__class__.__name__ == "TypeAliasType" else hint


def _evaluated_hints(cls: type) -> Mapping[str, Any]:
    if cls in received_sources.hints:
        return received_sources.hints[cls]
    try:
        return typing.get_type_hints(cls)
    except NameError:
        # No pickled kernel brought this class's hints, so assume that NumPy's names are meant.
        usual: dict[str, Any] = {t.__name__: t for t in np.sctypeDict.values()}
        usual |= {"np": np, "numpy": np}
        for name in set[str]().union(vars(builtins), *map(_names_in_module_of, cls.__mro__)):
            usual.pop(name, None)
        inner = {name: x for name, x in vars(cls).items() if isinstance(x, type)}
        return typing.get_type_hints(cls, localns=usual | inner)


def _names_in_module_of(cls: type) -> list[str]:
    return dir(sys.modules.get(cls.__module__))


def dtype(spec: Any) -> np.dtype[Any]:
    """The NumPy dtype for `spec`, which may also be a dataclass or a named tuple.

    A class gives an aligned structured dtype that remembers it, so that a kernel reads elements
    as instances. Its fields are annotated with number types, other such classes, tuples of those,
    or arrays with a shape. A generic class takes its arguments: `fp.dtype(Pair[np.float32])`.
    """
    return _dtype(spec, {}, 0)


def _dtype(spec: Any, bound: dict[Any, Any], depth: int) -> np.dtype[Any]:
    """Implements `dtype`. `bound` gives the dtype of each type variable."""
    if isinstance(spec, typing.TypeVar):
        if spec not in bound:
            raise UnsupportedDtypeError(
                f"the type variable `{spec.__name__}` has no value",
                "give the class its arguments, as in `Pair[np.float32]`",
            )
        return bound[spec]
    if isinstance(spec, str) and spec in ML_FLOATS:  # ml_dtypes may not be imported yet
        return ML_FLOATS[spec].dtype
    cls: Any = typing.get_origin(spec) or spec
    if cls is not spec and cls in (tuple, np.ndarray):
        return _sequence_dtype(spec, bound, depth)
    names = struct_fields(cls) if isinstance(cls, type) else None
    if names is None:
        return np.dtype(spec)  # pyright: ignore[reportUnknownVariableType]
    if depth > limits.VALUE_DEPTH:
        raise UnsupportedDtypeError(
            f"`{cls.__name__}` nests more than {limits.VALUE_DEPTH} deep, or holds itself",
            "refer to other elements by an integer index",
        )
    advice = "annotate each field with a number type such as `np.float32`, or with such a class"
    try:
        hints = hints_of(cls)
    except NameError as error:
        raise UnsupportedDtypeError(f"in `{cls.__name__}`, {error}", advice) from None
    if missing := [name for name in names if name not in hints]:
        raise UnsupportedDtypeError(f"`{cls.__name__}.{missing[0]}` has no annotation", advice)
    arguments = [_dtype(argument, bound, depth + 1) for argument in typing.get_args(spec)]
    inner = dict(zip(getattr(cls, "__parameters__", ()), arguments, strict=False))
    for base in (base for each in cls.__mro__ for base in vars(each).get("__orig_bases__", ())):
        variables = getattr(typing.get_origin(base), "__parameters__", ())
        for variable, argument in zip(variables, typing.get_args(base), strict=False):
            inner.setdefault(variable, _dtype(argument, inner, depth + 1))
    fields = [(name, _dtype(hints[name], inner, depth + 1)) for name in names]
    for name, field in fields:
        if field.kind == "O":
            raise UnsupportedDtypeError(f"`{cls.__name__}.{name}` is not a number", advice)
    return structured(fields, cls)


def _sequence_dtype(spec: Any, bound: dict[Any, Any], depth: int) -> np.dtype[Any]:
    """Returns the dtype of a field that is annotated as a tuple, or as an array with its shape."""
    arguments = typing.get_args(spec)
    if typing.get_origin(spec) is tuple:
        if not arguments or ... in arguments:
            help = "name each of its items, as in `tuple[np.float32, np.float32]`"
            raise UnsupportedDtypeError(f"`{spec}` has no fixed length", help)
        items = [_dtype(argument, bound, depth + 1) for argument in arguments]
        if len(set(items)) > 1:
            return structured([(f"f{i}", item) for i, item in enumerate(items)], None)
        return np.dtype((items[0].base, (len(items), *items[0].shape)))
    extents = [typing.get_args(each) for each in typing.get_args(arguments[0])]
    element = typing.get_args(arguments[-1])
    if not (extents and len(element) == 1 and all([*map(type, n)] == [int] for n in extents)):
        help = "write it as in `np.ndarray[tuple[Literal[3]], np.dtype[np.float32]]`"
        raise UnsupportedDtypeError(f"`{spec}` does not give a shape and a dtype", help)
    return np.dtype((_dtype(element[0], bound, depth + 1), tuple(n for (n,) in extents)))


def sequence_hints(cls: type) -> Mapping[str, Any]:
    """Returns the annotations of the fields that a class declares as tuples or arrays."""
    try:
        hints = hints_of(cls).items()
    except NameError:
        return {}
    return {name: hint for name, hint in hints if typing.get_origin(hint) in (tuple, np.ndarray)}


def structured(fields: list[tuple[str, np.dtype[Any]]], cls: type | None) -> np.dtype[Any]:
    """Returns an aligned structured dtype. With a `cls`, its elements are instances of that."""
    metadata: Any = {"metadata": {_CLASS_KEY: cls}} if cls else {}
    return np.dtype(fields, align=True, **metadata)  # pyright: ignore[reportUnknownVariableType]


def element_type(dtype: np.dtype[Any], where: str = "") -> ElementType:
    """Returns the element type of arrays of `dtype`. For errors, `where` names the field."""
    if scalar := scalar_of_dtype(dtype):
        return scalar
    if not dtype.names or dtype.fields is None:
        subject = f"field `{where}` has dtype" if where else "the dtype is"
        if not dtype.isnative:
            raise UnsupportedDtypeError(
                f"{subject} `{dtype.str}`, which is big-endian",
                'convert it with `a.astype(a.dtype.newbyteorder("="))`',
            )
        kind = {"U": "string, ", "S": "string, ", "T": "string, "}.get(dtype.kind, "")
        raise UnsupportedDtypeError(
            f"{subject} {kind}`{dtype}`, which a device cannot hold",
            "use a bool, integer, float or complex dtype, or a structured one made of those",
        )
    fields: list[Field] = []
    layout: Any = dtype.fields
    for name in dtype.names:
        inner, offset = layout[name][:2]
        path = f"{where}.{name}" if where else name
        is_foreign = (
            inner.base.kind in _COPIED_KINDS
            and inner.base.names is None
            and not scalar_of_dtype(inner.base)
        )
        type = _as_bytes(inner.base) if is_foreign else element_type(inner.base, path)
        fields.append(Field(name, type, offset, inner.shape))
    cls = (dtype.metadata or {}).get(_CLASS_KEY)
    return RecordType(dtype.itemsize, alignment_of(dtype.itemsize, most=16), tuple(fields), cls)


def _as_bytes(dtype: np.dtype[Any]) -> RecordType:
    """Returns the type of a field that a kernel cannot read, but that it copies with its record."""
    return RecordType(
        dtype.itemsize, 1, (Field("bytes", UINT8, 0, (dtype.itemsize,)),), None, dtype
    )


def dtype_of(element: ElementType) -> np.dtype[Any]:
    """Returns the dtype of an element type. It is the inverse of `element_type`."""
    if not isinstance(element, RecordType):
        return element.dtype
    if element.foreign is not None:
        return element.foreign
    layout: Any = {
        "names": [field.name for field in element.fields],
        "formats": [
            (dtype_of(field.type), field.shape) if field.shape else dtype_of(field.type)
            for field in element.fields
        ],
        "offsets": [field.offset for field in element.fields],
        "itemsize": element.size,
    }
    metadata: Any = {"metadata": {_CLASS_KEY: element.cls}} if element.cls else {}
    return np.dtype(layout, **metadata)  # pyright: ignore[reportUnknownVariableType]
