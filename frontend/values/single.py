"""The values that hold no others: constants, run-time numbers and arrays, and callables."""

from __future__ import annotations

import ast
import types
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from ...core.host.reads import PythonFunction, Read, value_key
from ...core.messages.diagnostics import Label
from ...core.types.value_types import PYTHON_TYPES, ArrayType, ScalarType, scalar_of_value
from ...dialects.tiles.types import TileType
from ...language.tile import Tile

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
class TileValue(Value):
    """A tile, which all threads of the block hold together."""

    type: TileType
    ir: SSAValue

    @property
    def key(self) -> Hashable:
        return self.type

    @property
    def python_type(self) -> type:
        return Tile  # pyright: ignore[reportReturnType]

    def __str__(self) -> str:
        return f"tile {self.type}"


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


class Binding(NamedTuple):
    """A variable's value, and the syntax node that assigned it."""

    value: Value
    node: ast.AST
