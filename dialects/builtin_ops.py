"""Support for user-defined builtins, each of which is a Python name, an op and a lowering."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, ClassVar, TypeVar

from xdsl.ir import SSAValue
from xdsl.irdl import var_operand_def, var_result_def

from ..core.host.annotations import annotations_of
from .builder import Builder
from .io.syntax import KernelOp

_F = TypeVar("_F", bound=Callable[..., Any])

EMITS = "__fencepost_emits__"
"""The name of the function attribute in which `emits` stores the op's class."""

DEFINED: dict[str, type[BuiltinOp]] = {}
"""The most recent op class for each name, so that saved IR with such ops can be parsed."""


class BuiltinOp(KernelOp):
    """The base of an op that a user's builtin emits. A subclass has a `name` and a `lower` method.

    Its `traits` declare its effects. If it has none, passes assume that it may do anything.
    """

    SYNTAX: ClassVar[str] = "(%arguments)"

    arguments = var_operand_def()
    outputs = var_result_def()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" in vars(cls):
            if not re.fullmatch(r"(?!kernel\.|builtin\.|llvm)[a-z_]\w*(\.\w+)+", cls.name, re.A):
                raise ValueError(
                    f"`{cls.name}` cannot name a builtin's op: start it with a word of your own "
                    'and a dot, as in "my.popcount"'
                )
            DEFINED[cls.name] = cls

    @classmethod
    def is_defined(cls) -> bool:
        """Returns whether `@irdl_op_definition` has been applied to the class."""
        return "get_irdl_definition" in vars(cls)

    def lower(self, ir: Builder) -> SSAValue | Sequence[SSAValue] | None:
        """Inserts the ops that implement this one, and returns the values of its results."""
        raise NotImplementedError(f"`{type(self).__name__}` needs a `lower` method")


def emits(op: type[BuiltinOp]) -> Callable[[_F], _F]:
    """Makes a function a builtin: in a kernel, a call of it becomes `op`, and its body is not used.

    Annotations give the types. An argument is converted to its number type; those that share a
    `TypeVar` are promoted to one type; an `fp.Const` becomes an xDSL attribute in
    `op.attributes`, under its name; any other number or array is passed as it is. The result is a
    number type, a `TypeVar`, a tuple of those, or `None`.
    """
    given: Any = op
    if not (isinstance(given, type) and issubclass(given, BuiltinOp)):
        raise TypeError(f"`emits` needs a subclass of `BuiltinOp`, not {op!r}")
    if not op.is_defined():
        raise TypeError(f"`{op.__name__}` needs the decorator `@irdl_op_definition`")

    def decorate(function: _F) -> _F:
        if type(function) is not FunctionType or "return" not in annotations_of(function):
            raise TypeError("`emits` needs a `def` whose result is annotated, as in `-> np.int32`")
        setattr(function, EMITS, op)
        return function

    return decorate
