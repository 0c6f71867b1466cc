"""Calls anything callable."""

import ast
import enum
import functools
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...core.host.libraries import OURS
from ...core.messages.equivalents import instead_of
from ...core.types.dtypes import struct_fields
from ...language import grid
from ...language.threads import Dim3
from ..objects.host import is_ours
from ..objects.structs import construct, method
from ..registry import builtin_for
from ..tracer import Tracer
from ..values import (
    Closure,
    Constant,
    Function,
    Intrinsic,
    Opaque,
    Partial,
    Raisable,
    Struct,
    Value,
    number_type,
)
from .folding import at_compile_time
from .folding import known as known  # noqa: PLC0414
from .functions import bind, call_function, is_foreign
from .user_builtins import call_user_builtin, is_user_builtin

AN_AXIS = "take its `.x`, `.y` or `.z`"


def intrinsic_of(callee: Value) -> Intrinsic | None:
    """The compiler's own implementation of `callee`, if it has one."""
    if isinstance(callee, Constant):
        return builtin_for(callee.value)
    return callee if isinstance(callee, Intrinsic) else None


@functools.lru_cache(maxsize=1024)
def _signature(handler: Callable[..., Value]) -> inspect.Signature:
    return inspect.Signature(list(inspect.signature(handler).parameters.values())[1:])


def call(
    t: Tracer, callee: Value, arguments: Sequence[Value], keywords: Mapping[str, Value] = {}
) -> Value:
    if isinstance(callee, Partial):
        function, *given = callee.items
        split = len(given) - len(callee.keywords)
        named = dict(zip(callee.keywords, given[split:], strict=True))
        return call(t, function, [*given[:split], *arguments], {**named, **keywords})
    if intrinsic := intrinsic_of(callee):
        bind(t, intrinsic.name, _signature(intrinsic.handler), arguments, keywords)
        return intrinsic.handler(t, *arguments, **keywords)
    if isinstance(callee, Function) and is_user_builtin(callee):
        return call_user_builtin(t, callee, arguments, keywords)
    if isinstance(callee, Closure) or (
        isinstance(callee, Function) and not is_foreign(callee.function)
    ):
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
            return Raisable(tuple(arguments), cls)
        if issubclass(cls, enum.Enum):
            return at_compile_time(t, cls, arguments, keywords)
    name = t.text(t.node.func) if isinstance(t.node, ast.Call) else str(callee)
    if is_ours(t.owner.function) and is_callable(callee):  # the user passed it, and gave no name
        given = callee.function if isinstance(callee, Function) else found
        name = callee.path if isinstance(callee, Opaque) else getattr(given, "__name__", name)
    if not is_callable(callee):
        message = f"`{name}` is a `{callee}`, which cannot be called"
        t.fail("E0301", message, _instead_of_calling(callee), about=[callee])
    help = "call it on the host and pass the result, or write it as a plain Python function"
    if name.rpartition(".")[2] in ("zeros", "ones", "empty", "full", "array", "asarray"):
        help = "a kernel makes its arrays with `fp.local` or `fp.shared`; pass larger ones in"
    elif advice := instead_of(*_home_and_name(callee)):
        help = advice
    elif cls and cls.__module__ not in ("builtins", "numpy"):
        help = "make the class a dataclass or a named tuple"
    elif callee.python_type.__module__.startswith(("fencepost", "functools", "numba")):
        help = "call the plain function: a helper needs no decorator, not even `@fp.kernel`"
    note = "a kernel can call plain Python functions, `math`, and NumPy's scalar functions"
    t.fail("E0301", f"`{name}` cannot be compiled for the device", help, notes=[note])


def _instead_of_calling(callee: Value) -> str:
    if isinstance(callee, Constant) and callee.value is grid:
        return instead_of(OURS, "grid") or ""
    if callee.python_type is Dim3:
        return AN_AXIS
    if number_type(callee):
        return "leave out the parentheses, or write `*` to multiply"
    return "index an array with square brackets"


def _home_and_name(callee: Value) -> tuple[str, str]:
    if isinstance(callee, Opaque):
        home, _, name = callee.path.rpartition(".")
        return home, name
    found = callee.function if isinstance(callee, Function) else getattr(callee, "value", None)
    return getattr(found, "__module__", None) or "", getattr(found, "__name__", "")


def is_callable(value: Value) -> bool:
    return any("__call__" in vars(base) for base in value.python_type.__mro__)
