"""The values that are aggregates of other values."""

from __future__ import annotations

import dataclasses
import enum
import functools
import types
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ...core.host.reads import Read
from ...core.types.value_types import ScalarType
from ..origins import Origin
from ..source.definitions import Definition
from .single import (
    Deferred,
    Function,
    Value,
)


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

    @property
    def is_record(self) -> bool:
        """Whether it is a copy of an element of a plain structured array."""
        return self.cls is np.void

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
