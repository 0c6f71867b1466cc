"""What an expression evaluates to.

A value is known at compile time, or is an SSA value with a type, or is a group of either kind.
Groups exist only here: the IR sees their run-time members, one by one. No host object can
therefore reach the device.
"""

from __future__ import annotations

import ast
import dataclasses
import enum
import functools
import types
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from ..core.host.reads import PythonFunction, Read, value_key
from ..core.messages.diagnostics import Label
from ..core.types.value_types import PYTHON_TYPES, ArrayType, ScalarType, scalar_of_value
from .source.definitions import Definition

_PYTHON_CLASSES = {type: cls for cls, type in PYTHON_TYPES.items()}


class Value:
    """The base of all values."""

    @property
    def key(self) -> Hashable:
        """Equal for values that compile alike: all that is known of it at compile time."""
        return id(self)

    @property
    def python_type(self) -> type:
        """What `type()` would give in Python."""
        return object

    def __str__(self) -> str:
        """How a message names the value's type."""
        return self.python_type.__name__


@dataclass(frozen=True, eq=False)
class Constant(Value):
    """An immutable Python object: a number, a string, None, a type, a module, a builtin."""

    value: Any

    @property
    def key(self) -> Hashable:
        return value_key(self.value)

    @property
    def python_type(self) -> type:
        return type(self.value)  # pyright: ignore[reportUnknownVariableType]

    def __str__(self) -> str:
        if isinstance(self.value, type):
            return f"type[{self.value.__name__}]"
        return (
            "None" if self.value is None else str(scalar_of_value(self.value) or super().__str__())
        )


NONE = Constant(None)


@dataclass(frozen=True, eq=False)
class Scalar(Value):
    """A run-time number."""

    type: ScalarType
    ir: SSAValue
    formula: Formula | None = None
    """How a Python int was computed, which `%` needs if the computation may have wrapped."""

    @property
    def key(self) -> Hashable:
        return self.type

    @property
    def python_type(self) -> type:
        return _PYTHON_CLASSES.get(self.type) or self.type.dtype.type

    def __str__(self) -> str:
        return self.type.name


class Formula:
    """A sum, difference, product, power or quotient of Python ints, or of other formulas."""

    def __init__(self, ufunc: np.ufunc, left: Value | Formula, right: Value | Formula) -> None:
        self.ufunc, self.left, self.right = ufunc, left, right
        inner = [side for side in (left, right) if isinstance(side, Formula)]
        self.quotient: Scalar | None = None
        """If this is a division, its result in 64 bits."""
        self.has_quotient: bool = ufunc is np.floor_divide or any(x.has_quotient for x in inner)
        self.size: int = 1 + sum(side.size for side in inner)
        self.has_product: bool = ufunc in (np.multiply, np.power) or any(
            side.has_product for side in inner
        )


@dataclass(frozen=True, eq=False)
class Array(Value):
    """An array, or a view of the one called `origin`."""

    type: ArrayType
    ir: SSAValue
    origin: str = ""

    @property
    def key(self) -> Hashable:
        return self.type

    @property
    def python_type(self) -> type:
        return np.ndarray

    def __str__(self) -> str:
        return str(self.type)


@dataclass(frozen=True, eq=False)
class Function(Value):
    """A live Python function. One that was `passed` as an argument reads numbers at run time."""

    function: PythonFunction
    read: Read | None
    passed: bool = False

    @property
    def key(self) -> Hashable:
        return id(self.function), self.passed

    @property
    def python_type(self) -> type:
        return types.FunctionType

    def __str__(self) -> str:
        return f"function {self.function.__name__}"


@dataclass(frozen=True, eq=False)
class Intrinsic(Value):
    """Something callable that the compiler implements: `handler(tracer, *arguments)`."""

    name: str
    handler: Callable[..., Value]
    takes_generators: bool = False

    @property
    def python_type(self) -> type:
        return types.BuiltinFunctionType


@dataclass(frozen=True, eq=False)
class Opaque(Value):
    """A host object that a device cannot hold. It may be passed around, but not used."""

    path: str
    cls: type
    reason: str
    help: str

    @property
    def key(self) -> Hashable:
        return self.path, self.cls

    @property
    def python_type(self) -> type:
        return self.cls


@dataclass(frozen=True, eq=False)
class Unusable(Value):
    """What a variable holds when reading it would be an error."""

    code: str
    message: str
    help: str
    labels: tuple[Label, ...] = ()

    @property
    def key(self) -> Hashable:
        return Unusable


INVALID = Unusable("", "", "")
"""Left by an error that is already reported, so that it causes no others."""


@dataclass(frozen=True, eq=False)
class Group(Value):
    """Values that travel together. Fields other than `items` are compile-time facts."""

    items: tuple[Value, ...]

    PYTHON_TYPE: ClassVar[type] = object

    @cached_property
    def tag(self) -> Hashable:
        """Equal for groups that differ at most in their items."""
        facts = (getattr(self, field.name) for field in dataclasses.fields(self)[1:])
        return type(self), len(self.items), *(f.key if isinstance(f, Value) else f for f in facts)

    @cached_property
    def key(self) -> Hashable:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self.tag, *(item.key for item in self.items)

    @cached_property
    def size(self) -> int:
        return len(self.items) + sum(item.size for item in self.items if isinstance(item, Group))

    @cached_property
    def depth(self) -> int:
        return 1 + max((item.depth for item in self.items if isinstance(item, Group)), default=0)

    @property
    def python_type(self) -> type:
        return self.PYTHON_TYPE

    def map(self, change: Callable[[Value], Value]) -> Group:
        return replace(self, items=tuple([change(item) for item in self.items]))


@dataclass(frozen=True, eq=False)
class Tuple(Group):
    """A tuple."""

    PYTHON_TYPE = tuple

    def __str__(self) -> str:
        shown = [*map(str, self.items[:6]), *["..."] * (len(self.items) > 6)]
        return f"{self.PYTHON_TYPE.__name__}[{', '.join(shown) or '()'}]"


@dataclass(frozen=True, eq=False)
class List(Tuple):
    """A list made in the kernel. It cannot be changed."""

    PYTHON_TYPE = list


@dataclass(frozen=True, eq=False)
class Keywords(Group):
    """A function's `**kwargs`."""

    names: tuple[str, ...]

    PYTHON_TYPE = dict


@dataclass(frozen=True, eq=False)
class Struct(Group):
    """An instance of a dataclass or a named tuple."""

    cls: type
    names: tuple[str, ...]
    extras: tuple[tuple[str, Read, Any], ...] = ()
    """A host instance's other attributes: the name, its read, and when its numbers are known."""

    @property
    def python_type(self) -> type:
        return self.cls


@dataclass(frozen=True, eq=False)
class Super(Group):
    """`super()` of its item: attributes come from the classes after `start` in the item's order."""

    start: type

    PYTHON_TYPE = super


@dataclass(frozen=True, eq=False)
class Record(Group):
    """A reference to an element of a structured array. Its item is a 0-d view of that."""

    PYTHON_TYPE = np.void


@dataclass(frozen=True, eq=False)
class Member(Group):
    """A member of an enum, chosen at run time. Its item is the position in `members_of(cls)`."""

    cls: type[enum.Enum]

    @property
    def python_type(self) -> type:
        return self.cls


@dataclass(frozen=True, eq=False)
class Range(Group):
    """A start, a stop and a step, all Python ints. A loop over a `static` one is unrolled."""

    static: bool = False

    PYTHON_TYPE = range


@dataclass(frozen=True, eq=False)
class Slice(Group):
    """A start, a stop and a step, any of which may be None."""

    PYTHON_TYPE = slice


@dataclass(frozen=True, eq=False)
class OneShot(Group):
    """An iterator: `enumerate`, `zip`, `reversed`, `map` or `iter` of its items."""

    kind: str

    def __str__(self) -> str:
        return self.kind


@dataclass(frozen=True, eq=False)
class Partial(Group):
    """A callable, then arguments for it, the last of them by keyword. Bound methods are these."""

    keywords: tuple[str, ...] = ()

    PYTHON_TYPE = functools.partial


@dataclass(frozen=True, eq=False)
class Closure(Group):
    """A function made in a kernel. Its items are its defaults, then the variables in `names`.

    Python looks variables up when the function runs. So in the function that made it a closure is
    *open* (`names` is None) and holds none; it is sealed with their values when it leaves.
    """

    definition: Definition
    owner: Function
    names: tuple[str, ...] | None = None
    home: Definition | None = None
    """The function that sealed it, if that is still running."""
    ended: frozenset[str] = frozenset()
    """Those of `names` that were a comprehension's, and so keep their last values."""

    PYTHON_TYPE = types.FunctionType

    def __str__(self) -> str:
        return f"function {self.definition.name} (line {self.definition.node.lineno})"


@dataclass(frozen=True, eq=False)
class Text(Group):
    """A string with run-time numbers in it: a template, and the numbers for its holes."""

    template: str

    PYTHON_TYPE = str


@dataclass(frozen=True, eq=False)
class Raisable(Group):
    """An exception, with its arguments."""

    cls: type[BaseException]

    @property
    def python_type(self) -> type:
        return self.cls


class Binding(NamedTuple):
    """A variable's value, and the code that gave it."""

    value: Value
    node: ast.AST


def leaves(value: Value) -> Iterator[Scalar | Array]:
    """The run-time parts of `value`, in order."""
    if isinstance(value, Scalar | Array):
        yield value
    elif isinstance(value, Group):
        for item in value.items:
            yield from leaves(item)


def with_leaves(template: Value, fresh: Iterator[SSAValue]) -> Value:
    """A value like `template`, whose run-time parts are the next of `fresh`."""
    if isinstance(template, Scalar):
        return Scalar(template.type, next(fresh))
    if isinstance(template, Array):
        return Array(template.type, next(fresh), template.origin)
    if isinstance(template, Group):
        return template.map(lambda item: with_leaves(item, fresh))
    return template


def number_type(value: Value) -> ScalarType | None:
    """The type of `value` if it is a number, at compile time or at run time."""
    if isinstance(value, Scalar):
        return value.type
    return scalar_of_value(value.value) if isinstance(value, Constant) else None


def known_int(value: Value) -> int | None:
    """The value of a compile-time integer."""
    if isinstance(value, Constant) and isinstance(value.value, int | np.integer):
        return int(value.value)  # pyright: ignore
    return None


def tuple_items(value: Value) -> tuple[Value, ...] | None:
    """The items of a tuple, a list or a named tuple."""
    if isinstance(value, Tuple) or (isinstance(value, Struct) and issubclass(value.cls, tuple)):
        return value.items
    return None


def members_of(cls: type[enum.Enum]) -> list[enum.Enum]:
    """Every named member of an enum, once."""
    return list({id(member): member for member in cls.__members__.values()}.values())


_SEQUENCES = {tuple: Tuple, list: List}


def from_python(value: Any) -> Value:
    """The value of an immutable object that the compiler itself computed."""
    if group := _SEQUENCES.get(value.__class__):
        return group(tuple(map(from_python, value)))
    if isinstance(value, range | slice):
        parts: Any = (value.start, value.stop, value.step)  # pyright: ignore
        return (Range if isinstance(value, range) else Slice)(tuple(map(Constant, parts)))
    return Constant(value)


class NotKnownError(Exception):
    """A value is not wholly known at compile time."""


def to_python(value: Value) -> Any:
    """The object that a compile-time value stands for."""
    if isinstance(value, Constant):
        return value.value
    if isinstance(value, Tuple):
        return value.PYTHON_TYPE([to_python(item) for item in value.items])
    if isinstance(value, Range | Slice):
        return value.PYTHON_TYPE(*map(to_python, value.items))
    raise NotKnownError
