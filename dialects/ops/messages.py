"""Exceptions and printing. A template's placeholders name their types: `"x is {float32:.3f}"`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, cast

from xdsl.dialects.builtin import ArrayAttr, StringAttr, i1
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, traits_def, var_operand_def
from xdsl.traits import IsTerminator
from xdsl.utils.exceptions import VerifyException

from ...core import limits
from ...core.abi.templates import hole_types, word_count
from ..attributes import ir_type, text_attribute, text_of
from ..effects import ANY_EFFECT, effects_of
from ..io.syntax import KernelOp, require
from ..traits import LeavesRegion, MayRaise, Prints


def _name(exception: str | type[BaseException]) -> StringAttr:
    if isinstance(cast(object, exception), BaseException):
        raise TypeError('give the exception\'s class, and its message apart: `ValueError, "text"`')
    if not isinstance(exception, str):
        exception = f"{exception.__module__}.{exception.__qualname__}".removeprefix("builtins.")
    return text_attribute(exception)


def _texts(templates: Sequence[str]) -> ArrayAttr[StringAttr]:
    templates = [templates] if isinstance(templates, str) else templates
    return ArrayAttr([text_attribute(template) for template in templates])


class MessageOp(KernelOp):
    """The base of the ops that send the host text templates and the values to fill them with."""

    message = prop_def(ArrayAttr[StringAttr])
    values = var_operand_def()

    @property
    def templates(self) -> tuple[str, ...]:
        """The templates, with their placeholders unfilled."""
        return tuple(map(text_of, self.message))

    def verify_(self) -> None:
        try:
            expected = [ir_type(type) for type in hole_types(self.templates)]
        except (ValueError, TypeError) as error:
            raise VerifyException(f"bad template: {error}") from None
        if list(self.values.types) != expected:
            wanted, given = (", ".join(map(str, each)) for each in (expected, self.values.types))
            raise VerifyException(f"the holes take ({wanted}), and the values are ({given})")
        require(word_count(self.templates) <= limits.MESSAGE_WORDS, "there are too many values")


class ExceptionOp(MessageOp):
    """The base of the ops that can end the launch with `exception(*message)`.

    `help` becomes a note on the exception.
    """

    exception = prop_def(StringAttr)
    help = prop_def(StringAttr)


@irdl_op_definition
class RaiseOp(ExceptionOp):
    """Raises an exception.

    `exception` is a class or its name. If the launching process has not imported that class, it
    raises a `RuntimeError` instead. `templates` is a string, or a sequence of them, and gives the
    exception's arguments. Each placeholder in a template takes the next of `values`, and names its
    type: `"x is {float32:.3f}"`, `"{int}"`.
    """

    name = "kernel.raise"
    SYNTAX: ClassVar[str] = "$exception $message(%values) help $help"

    traits = traits_def(IsTerminator(), MayRaise(), LeavesRegion())

    def __init__(
        self,
        exception: str | type[BaseException],
        templates: Sequence[str] = (),
        values: Sequence[SSAValue] = (),
        help: str = "",
    ) -> None:
        self._fill(
            values,
            exception=_name(exception),
            message=_texts(templates),
            help=text_attribute(help),
        )


@irdl_op_definition
class CheckOp(ExceptionOp):
    """Raises an exception as `kernel.raise` does, unless `condition` is true."""

    name = "kernel.check"
    SYNTAX: ClassVar[str] = "%condition else $exception $message(%values) help $help"

    condition = operand_def(i1)

    traits = traits_def(MayRaise())

    def __init__(
        self,
        condition: SSAValue,
        exception: str | type[BaseException],
        templates: Sequence[str] = (),
        values: Sequence[SSAValue] = (),
        help: str = "",
    ) -> None:
        self._fill(
            [condition, *values],
            exception=_name(exception),
            message=_texts(templates),
            help=text_attribute(help),
        )


@irdl_op_definition
class PrintOp(MessageOp):
    """Writes text to the host's `sys.stdout` when the host next waits for the launch.

    The template has the same form as those of `kernel.raise`. No line break is added to it.
    """

    name = "kernel.print"
    SYNTAX: ClassVar[str] = "$message(%values)"

    traits = traits_def(Prints())

    def __init__(self, template: str, values: Sequence[SSAValue] = ()) -> None:
        self._fill(values, message=_texts([template]))


CHECKS_TO_A_BRANCH = 8
"""The most checks that share one branch. Each keeps its index in registers until that branch."""

_ONLY_RAISING = frozenset({MayRaise})


def is_check(op: Operation) -> bool:
    """Returns whether the only effect of `op` is that it may raise."""
    return effects_of(op) == _ONLY_RAISING


def can_raise(op: Operation) -> bool:
    """Returns whether `op` declares that it may raise. A call only passes an exception on."""
    effects = effects_of(op)
    return MayRaise in effects and effects is not ANY_EFFECT
