"""Dispatches a call on the kind of its callee, and explains why a callee cannot be compiled."""

import ast
import enum
import functools
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...core.host.libraries import OURS, Origin, is_frozen_function, origin_of
from ...core.messages.equivalents import instead_of
from ...core.types.dtypes import struct_fields
from ...language import grid
from ...language.threads import Dim3
from ..objects.host import is_ordinary_class
from ..objects.structs import construct, initialise, method
from ..registry import builtin_for, special_for
from ..tracer import Tracer
from ..values import (
    Closure,
    Constant,
    ExceptionValue,
    Function,
    Intrinsic,
    Opaque,
    Partial,
    Struct,
    Union,
    Value,
    number_type,
)
from .arguments import bind
from .folding import at_compile_time
from .functions import call_function, can_trace
from .unions import for_each_option, has_union
from .user_builtins import call_user_builtin, is_user_builtin

AXIS_HELP = "take its `.x`, `.y` or `.z`"
"""The help for using a coordinate such as `fp.thread_idx` as if it were a number."""


def intrinsic_of(callee: Value) -> Intrinsic | None:
    """Returns the compiler's own implementation of `callee`, if it has one."""
    if isinstance(callee, Constant):
        return builtin_for(callee.value)
    return callee if isinstance(callee, Intrinsic) else None


@functools.lru_cache(maxsize=1024)
def _signature(handler: Callable[..., Value]) -> inspect.Signature:
    """Returns the signature that calls of a builtin must match: the handler's, less the tracer."""
    return inspect.Signature(list(inspect.signature(handler).parameters.values())[1:])


def call(
    t: Tracer, callee: Value, arguments: Sequence[Value], keywords: Mapping[str, Value] = {}
) -> Value:
    """Evaluates `callee(*arguments, **keywords)`."""
    if isinstance(callee, Partial):
        function, *given = callee.items
        split = len(given) - len(callee.keywords)
        named = dict(zip(callee.keywords, given[split:], strict=True))
        return call(t, function, [*given[:split], *arguments], {**named, **keywords})
    if isinstance(callee, Union):
        return for_each_option(t, [callee], lambda each: call(t, each, arguments, keywords))
    if intrinsic := intrinsic_of(callee):
        return _call_builtin(t, intrinsic, arguments, keywords)
    if isinstance(callee, Function) and is_user_builtin(callee):
        return call_user_builtin(t, callee, arguments, keywords)
    if isinstance(callee, Closure) or (isinstance(callee, Function) and can_trace(callee.function)):
        return call_function(t, callee, arguments, keywords)
    if isinstance(callee, Struct) and (bound := method(t, callee, "__call__")):
        return call(t, bound, arguments, keywords)
    found: Any = callee.value if isinstance(callee, Constant) else None
    found = typing.get_origin(found) or found
    cls: type | None = found if isinstance(found, type) else None
    if cls:
        if struct_fields(cls) is not None:
            return construct(t, cls, arguments, keywords, call)
        if issubclass(cls, BaseException):
            if keywords:
                t.fail(
                    "E0302", "an exception takes no keywords in a kernel", "pass them by position"
                )
            return ExceptionValue(tuple(arguments), cls)
        if issubclass(cls, enum.Enum):
            return at_compile_time(t, cls, arguments, keywords)
        if is_ordinary_class(callee_class := typing.cast(Any, cls)):
            return initialise(t, callee_class, arguments, keywords, call)
    _refuse_callee(t, callee, found)


def _call_builtin(
    t: Tracer, intrinsic: Intrinsic, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> Value:
    values, count = [*arguments, *keywords.values()], len(arguments)
    if has_union(*values):

        def again(*given: Value) -> Value:
            return call(
                t, intrinsic, given[:count], dict(zip(keywords, given[count:], strict=True))
            )

        return for_each_option(t, values, again)
    if intrinsic.is_elementwise and (handler := special_for("elementwise", *values)):
        return handler(t, intrinsic, arguments, keywords)
    if (handler := special_for("function", *values[:1])) and (
        found := handler(t, intrinsic, arguments, keywords)
    ):
        return found
    bind(t, intrinsic.name, _signature(intrinsic.handler), arguments, keywords)
    return intrinsic.handler(t, *arguments, **keywords)


def _refuse_callee(t: Tracer, callee: Value, found: Any) -> typing.NoReturn:
    """Reports a callee that cannot be compiled. `found` is its object, if it is a constant."""
    name = t.text(t.node.func) if isinstance(t.node, ast.Call) else str(callee)
    if is_frozen_function(t.owner.function) and is_callable(
        callee
    ):  # our source text would not name it
        given = callee.function if isinstance(callee, Function) else found
        name = callee.path if isinstance(callee, Opaque) else getattr(given, "__name__", name)
    if not is_callable(callee):
        message = f"`{name}` is a `{callee}`, which cannot be called"
        t.fail("E0301", message, _help_for_non_callable(callee), about=[callee])
    help = "call it on the host and pass the result, or write it as a plain Python function"
    if name.rpartition(".")[2] in ("zeros", "ones", "empty", "full", "array", "asarray"):
        help = "a kernel makes its arrays with NumPy, `fp.local` or `fp.shared`; pass large ones in"
    elif advice := instead_of(*_module_and_name(callee)):
        help = advice
    elif isinstance(found, type) and origin_of(found) is Origin.USER:
        help = "a kernel makes instances of classes with no `__new__`, metaclass or built-in base"
    elif callee.python_type.__module__.startswith(("fencepost", "functools", "numba")):
        help = "call the plain function: a helper needs no decorator, not even `@fp.kernel`"
    note = "a kernel can call plain Python functions, `math`, and the NumPy that the manual lists"
    t.fail("E0301", f"`{name}` cannot be compiled for the device", help, notes=[note])


def _help_for_non_callable(callee: Value) -> str:
    if isinstance(callee, Constant) and callee.value is grid:
        return instead_of(OURS, "grid") or ""
    if callee.python_type is Dim3:
        return AXIS_HELP
    if number_type(callee):
        return "leave out the parentheses, or write `*` to multiply"
    return "index an array with square brackets"


def _module_and_name(callee: Value) -> tuple[str, str]:
    if isinstance(callee, Opaque):
        module, _, name = callee.path.rpartition(".")
        return module, name
    found = callee.function if isinstance(callee, Function) else getattr(callee, "value", None)
    return getattr(found, "__module__", None) or "", getattr(found, "__name__", "")


def is_callable(value: Value) -> bool:
    """Whether Python could call the value, even if a kernel cannot."""
    return any("__call__" in vars(base) for base in value.python_type.__mro__)
