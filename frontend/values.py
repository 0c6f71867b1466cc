"""The values that expressions evaluate to during capture.

A value is one of three kinds:

- A compile-time value, such as a `Constant` or a `Function`, is fully known and has no IR.
- A run-time value, a `Scalar` or an `ArrayValue`, is an SSA value with a type.
- A `Group`, such as a tuple, a struct or a closure, holds other values of any kind.

Groups exist only in the front end. The IR sees only their run-time members, the *leaves*, one by
one, so no host object can reach the device.

A *template* is a value that serves as a type: its structure, constants and leaf types count, and
its SSA values are ignored. `with_leaves` makes a real value from one.

Each class of value brings its own operators, which it registers with `registry.special`.
"""

from __future__ import annotations

import ast
import dataclasses
import enum
import functools
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from ..core.host.reads import PythonFunction, Read, value_key
from ..core.messages.diagnostics import Label
from ..core.types.value_types import PYTHON_TYPES, ArrayType, ScalarType, scalar_of_value
from .origins import Origin
from .source.definitions import Definition

_PYTHON_CLASSES = {type: cls for cls, type in PYTHON_TYPES.items()}


class Value:
    """The base of all values."""

    @property
    def is_settled(self) -> bool:
        """Whether a variable can hold it as it is. `Tracer.settle` converts any other value."""
        return True

    @property
    def key(self) -> Hashable:
        """All that is known of the value at compile time. Equal keys give the same code."""
        return id(self)

    @property
    def python_type(self) -> type:
        """The class that `type()` would return in Python."""
        return object

    def __str__(self) -> str:
        """Returns the name of the value's type, as error messages show it."""
        return self.python_type.__name__


@dataclass(frozen=True, eq=False)
class Constant(Value):
    """A compile-time Python object: a number, a string, None, a type, a module or a builtin."""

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
UNBOUND = Constant(type("unassigned", (), {})())
"""The value of a variable that is not yet assigned, if it is tested for that at run time."""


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
    """The expression tree that computed a Python int, from which `%` can get an exact result.

    A node is a sum, difference, product, power or quotient. See `numeric/remainders.py`.
    """

    def __init__(self, ufunc: np.ufunc, left: Value | Formula, right: Value | Formula) -> None:
        self.ufunc, self.left, self.right = ufunc, left, right
        inner = [side for side in (left, right) if isinstance(side, Formula)]
        self.quotient: Scalar | None = None
        """If this node is a division, its result as computed in 64 bits."""
        self.has_quotient: bool = ufunc is np.floor_divide or any(x.has_quotient for x in inner)
        self.size: int = 1 + sum(side.size for side in inner)
        self.has_product: bool = ufunc in (np.multiply, np.power) or any(
            side.has_product for side in inner
        )


@dataclass(frozen=True, eq=False)
class ArrayValue(Value):
    """A run-time array or view. `origin` is what error messages call the underlying array."""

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
class LazyArray(Value):
    """An array that is described by the code for one element, such as `a[i] - b[i]` for long rows.

    It lives only inside one expression, whose consumer loops over it. See `arrays/lazy.py`.
    """

    shape: tuple[Constant | Scalar, ...]
    element: ScalarType
    at: Callable[[Sequence[Value]], Value]
    """Emits the code for the element at an index of Python ints that are in range."""
    aligned: tuple[ArrayValue, ...] = ()
    """The arrays in memory that it reads at the element's own index, after broadcasting."""
    scattered: tuple[ArrayValue, ...] = ()
    """Those that it may read anywhere."""
    made: tuple[ast.AST, Block, Operation | None] | None = None
    """The node that made it, and the block and last op at that time."""

    @property
    def is_settled(self) -> bool:
        return False

    @property
    def python_type(self) -> type:
        return np.ndarray

    def __str__(self) -> str:
        axes = (str(n.value) if isinstance(n, Constant) else ":" for n in self.shape)
        return f"{self.element.dtype}[{', '.join(axes)}]"


@dataclass(frozen=True, eq=False)
class Function(Value):
    """A Python function object from the host."""

    function: PythonFunction
    read: Read | None
    """The read that found it, or None if it is a library's function that needs no check."""
    passed: bool = False
    """Whether it came from a kernel argument, which makes the numbers it captures run-time ones."""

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
    """A callable that the compiler implements, by running `handler(tracer, *arguments)`."""

    name: str
    handler: Callable[..., Value]
    takes_generators: bool = False
    takes_lazy_arrays: bool = False
    """Whether its arguments may be array expressions that are not yet computed."""
    is_elementwise: bool = False
    """Whether it is a function of numbers that NumPy applies to each element of arrays."""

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
class Deferred(Opaque):
    """A host object that is converted only if the kernel uses it, since each launch checks it."""

    convert: Callable[[Any], Value]
    """Converts it, given the IR builder."""

    @property
    def is_settled(self) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class Unusable(Value):
    """The value of a variable that it is an error to read, with the diagnostic for that error.

    For example, the variable may be unassigned, or have types on two paths that do not unify.
    """

    code: str
    message: str
    help: str
    labels: tuple[Label, ...] = ()
    variable: str = ""
    """The variable's name, if it is assigned on only some paths."""

    @property
    def key(self) -> Hashable:
        return Unusable


INVALID = Unusable("", "", "")
"""The value left by an error that is already reported. Using it reports no further error."""


@dataclass(frozen=True, eq=False)
class Group(Value):
    """An aggregate of other values, its `items`. All its other fields are compile-time data."""

    items: tuple[Value, ...]
    origin: Origin | None = field(default=None, kw_only=True, compare=False)
    """For a mutable object, where it comes from. It is None until the object is settled."""

    PYTHON_TYPE: ClassVar[type] = object

    @property
    def is_mutable(self) -> bool:
        return False

    @property
    def keeps_cells(self) -> bool:
        """Whether the cells among its items are its own. Any other group has copied them."""
        return bool(self.origin) or isinstance(self, Closure | GeneratorCall)

    def part_at(self, position: int) -> Hashable:
        """Returns what `Origin.want_in_memory` calls one item."""
        return position

    @cached_property
    def holds_mutables(self) -> bool:
        """Whether it is a mutable object, or has one at any depth."""
        return self.is_mutable or any(isinstance(x, Group) and x.holds_mutables for x in self.items)

    @cached_property
    def is_settled(self) -> bool:  # pyright: ignore[reportIncompatibleMethodOverride]
        if self.is_mutable and not self.origin:
            return False
        may_hold = Deferred | Cell if self.keeps_cells else Deferred
        return all(item.is_settled or isinstance(item, may_hold) for item in self.items)

    @cached_property
    def tag(self) -> Hashable:
        """The key without the items' keys. Only groups with equal tags can be unified."""
        facts = (getattr(self, name) for name in _tagged_fields(type(self)))
        return type(self), len(self.items), *(f.key if isinstance(f, Value) else f for f in facts)

    @cached_property
    def key(self) -> Hashable:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self.tag, *(item.key for item in self.items)

    @cached_property
    def size(self) -> int:
        """The number of items, including those of nested groups."""
        return len(self.items) + sum(item.size for item in self.items if isinstance(item, Group))

    @cached_property
    def depth(self) -> int:
        return 1 + max((item.depth for item in self.items if isinstance(item, Group)), default=0)

    @property
    def python_type(self) -> type:
        return self.PYTHON_TYPE

    def map(self, change: Callable[[Value], Value]) -> Group:
        """Returns a copy with `change` applied to each item."""
        return replace(self, items=tuple([change(item) for item in self.items]))


@functools.cache
def _tagged_fields(cls: type[Group]) -> list[str]:
    return [each.name for each in dataclasses.fields(cls)[1:] if each.compare]


@dataclass(frozen=True, eq=False)
class Tuple(Group):
    """A tuple."""

    PYTHON_TYPE = tuple

    def __str__(self) -> str:
        shown = [*map(str, self.items[:6]), *["..."] * (len(self.items) > 6)]
        return f"{self.PYTHON_TYPE.__name__}[{', '.join(shown) or '()'}]"


@dataclass(frozen=True, eq=False)
class List(Tuple):
    """A list."""

    PYTHON_TYPE = list

    @property
    def is_mutable(self) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class Set(Group):
    """A set, which a kernel cannot change. Its items may repeat, unless all are constants."""

    cls: type = set

    @property
    def python_type(self) -> type:
        return self.cls


@dataclass(frozen=True, eq=False)
class Dict(Group):
    """A dict, such as a function's `**kwargs`. Its keys, `names`, are known at compile time."""

    names: tuple[Any, ...]

    PYTHON_TYPE = dict

    @property
    def is_mutable(self) -> bool:
        return True

    def part_at(self, position: int) -> Hashable:
        return self.names[position]

    @cached_property
    def tag(self) -> Hashable:
        return Dict, self.names, repr(self.names)  # `1`, `1.0` and `True` are equal


@dataclass(frozen=True, eq=False)
class SmallArray(Group):
    """An array whose elements are SSA values or constants, in C order. It has at least one axis."""

    shape: tuple[int, ...]
    element: ScalarType

    PYTHON_TYPE = np.ndarray

    @property
    def is_mutable(self) -> bool:
        return True

    def __str__(self) -> str:
        return f"{self.element.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True, eq=False)
class Union(Group):
    """A value whose kind is known only at run time, such as a number or None.

    Its items are the position of the *option* that it is, and then the options.
    """

    @property
    def options(self) -> tuple[Value, ...]:
        return self.items[1:]

    @property
    def python_type(self) -> type:
        types = {option.python_type for option in self.options}
        return types.pop() if len(types) == 1 else object

    def __str__(self) -> str:
        return " | ".join(map(str, self.options))


@dataclass(frozen=True, eq=False)
class Cell(Group):
    """A field, an item or a variable that is kept in memory, so that aliases see it change.

    Its items are one local array with no axes for each leaf of `template`.
    """

    template: Value
    widen: Callable[[Value], object] = field(default=lambda _: None, kw_only=True, compare=False)
    """Asks for the cell to hold this value too, in the next attempt at the capture."""

    @property
    def is_settled(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        return False

    def __str__(self) -> str:
        return str(self.template)


@dataclass(frozen=True, eq=False)
class Struct(Group):
    """An instance of a dataclass, a named tuple or an ordinary class."""

    cls: type
    names: tuple[str, ...]
    extras: tuple[tuple[str, Read, Any], ...] = ()
    """A host instance's attributes that are not fields: each one's name, read and binding time."""
    host: tuple[Read, Any] | None = None
    """For a host instance of an ordinary class, its read and binding time. It has no items, and an
    attribute is read only when the kernel uses it."""
    is_unfinished: bool = False
    """Whether its `__init__` or `__post_init__` is still running."""

    @property
    def is_mutable(self) -> bool:
        return not issubclass(self.cls, tuple)

    def part_at(self, position: int) -> Hashable:
        return self.names[position]

    @property
    def python_type(self) -> type:
        return self.cls


@dataclass(frozen=True, eq=False)
class Super(Group):
    """A `super()` proxy for its one item. Lookup begins after `start` in the item's MRO."""

    start: type

    PYTHON_TYPE = super


@dataclass(frozen=True, eq=False)
class Record(Group):
    """A reference to an element of a structured array. Its one item is a 0-d view of that."""

    PYTHON_TYPE = np.void


@dataclass(frozen=True, eq=False)
class EnumMember(Group):
    """An enum member chosen at run time. Its one item is an index into `members_of(cls)`."""

    cls: type[enum.Enum]

    @property
    def python_type(self) -> type:
        return self.cls


@dataclass(frozen=True, eq=False)
class Range(Group):
    """A `range`, whose start, stop and step are Python ints. Loops unroll a `static` one."""

    static: bool = False

    PYTHON_TYPE = range


@dataclass(frozen=True, eq=False)
class Slice(Group):
    """A `slice`, whose items are its start, stop and step. Any of them may be None."""

    PYTHON_TYPE = slice


@dataclass(frozen=True, eq=False)
class LazyIterator(Group):
    """An iterator, which can be consumed only once.

    `kind` is `enumerate`, `zip`, `reversed`, `map` or `iter`, and the items are the arguments of
    that call. A subclass stands for a call of a generator function.
    """

    kind: str

    def __str__(self) -> str:
        return self.kind


@dataclass(frozen=True, eq=False)
class GeneratorCall(LazyIterator):
    """A call of a function that yields, which has not started. Its items are the call's inputs."""

    definition: Definition
    owner: Function

    PYTHON_TYPE = types.GeneratorType


@dataclass(frozen=True, eq=False)
class Partial(Group):
    """A `functools.partial` or a bound method.

    Its items are the callable, the positional arguments, and then the values of `keywords`.
    """

    keywords: tuple[str, ...] = ()

    PYTHON_TYPE = functools.partial


@dataclass(frozen=True, eq=False)
class Closure(Group):
    """A function defined in a kernel. Its items are its defaults, then the variables in `names`.

    Python looks up a captured variable when the function runs, and not when it is defined. So
    inside the function that defines it, a closure is *open*: `names` is None, and it holds no
    variables. When it is called, passed or returned, it is *sealed* with their current values. See
    `evaluate/closures.py`.
    """

    definition: Definition
    owner: Function
    names: tuple[str, ...] | None = None
    home: Definition | None = None
    """The function that sealed it, or None once that has returned."""
    ended: frozenset[str] = frozenset()
    """The `names` that belonged to a finished comprehension, and so keep their last values."""

    PYTHON_TYPE = types.FunctionType

    def __str__(self) -> str:
        return f"function {self.definition.name} (line {self.definition.node.lineno})"


@dataclass(frozen=True, eq=False)
class Text(Group):
    """A string that contains run-time numbers. Its items fill the holes in `template`."""

    template: str

    PYTHON_TYPE = str


@dataclass(frozen=True, eq=False)
class ExceptionValue(Group):
    """An exception instance, whose items are its arguments."""

    cls: type[BaseException]

    @property
    def python_type(self) -> type:
        return self.cls


class Binding(NamedTuple):
    """A variable's value, and the syntax node that assigned it."""

    value: Value
    node: ast.AST


def leaves(value: Value) -> Iterator[Scalar | ArrayValue]:
    """Yields the run-time parts of `value`, depth first."""
    if isinstance(value, Scalar | ArrayValue):
        yield value
    elif isinstance(value, Group):
        for item in value.items:
            yield from leaves(item)


def mutables(value: Value) -> Iterator[Group]:
    """Yields the mutable objects in `value`, at any depth."""
    if isinstance(value, Group) and value.holds_mutables:
        if value.is_mutable:
            yield value
        for item in value.items:
            yield from mutables(item)


def with_origins(value: Value, origin_for: Callable[[Group], Origin | None]) -> Value:
    """Returns `value` with another origin for each mutable object in it."""
    if not (isinstance(value, Group) and value.holds_mutables):
        return value
    items = tuple([with_origins(item, origin_for) for item in value.items])
    return replace(value, items=items, origin=origin_for(value) if value.is_mutable else None)


def copied(value: Value) -> Value:
    """Returns `value` as a deep copy, whose mutable objects are new ones."""
    return with_origins(value, lambda _: None)


def is_array(value: Value) -> bool:
    return value.python_type is np.ndarray and not isinstance(value, Opaque)


def is_none(value: Value) -> bool:
    return isinstance(value, Constant) and value.value is None


def with_leaves(template: Value, fresh: Iterator[SSAValue]) -> Value:
    """Returns a copy of `template` whose run-time parts are the next SSA values from `fresh`."""
    if isinstance(template, Scalar):
        return Scalar(template.type, next(fresh))
    if isinstance(template, ArrayValue):
        return ArrayValue(template.type, next(fresh), template.origin)
    if isinstance(template, Group):
        return template.map(lambda item: with_leaves(item, fresh))
    return template


def number_type(value: Value) -> ScalarType | None:
    """Returns the type of a compile-time or run-time number, or None for any other value."""
    if isinstance(value, Scalar):
        return value.type
    return scalar_of_value(value.value) if isinstance(value, Constant) else None


def known_int(value: Value) -> int | None:
    """Returns a compile-time integer as an `int`, or None for any other value."""
    if isinstance(value, Constant) and isinstance(value.value, int | np.integer):
        return int(value.value)  # pyright: ignore
    return None


def tuple_items(value: Value) -> tuple[Value, ...] | None:
    """Returns the items of a tuple, a list or a named tuple, or None for any other value."""
    if isinstance(value, Tuple) or (isinstance(value, Struct) and issubclass(value.cls, tuple)):
        return value.items
    return None


def members_of(cls: type[enum.Enum]) -> list[enum.Enum]:
    """Returns the named members of an enum, without aliases."""
    return list({id(member): member for member in cls.__members__.values()}.values())


_SEQUENCES = {tuple: Tuple, list: List}


def from_python(value: Any) -> Value:
    """Wraps an immutable object that the compiler computed. Host objects need `Host.adopt`."""
    if group := _SEQUENCES.get(value.__class__):
        return group(tuple(map(from_python, value)))
    if isinstance(value, range | slice):
        parts: Any = (value.start, value.stop, value.step)  # pyright: ignore
        return (Range if isinstance(value, range) else Slice)(tuple(map(Constant, parts)))
    return Constant(value)


class NotKnownError(Exception):
    """A value is not wholly known at compile time."""


def to_python(value: Value) -> Any:
    """Returns the Python object for a compile-time value, or raises `NotKnownError`."""
    if isinstance(value, Constant):
        return value.value
    if isinstance(value, Tuple):
        return value.PYTHON_TYPE([to_python(item) for item in value.items])
    if isinstance(value, Range | Slice):
        return value.PYTHON_TYPE(*map(to_python, value.items))
    raise NotKnownError
