"""Calls anything callable."""

import ast
import enum
import functools
import inspect
import re
import typing
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from ...core import limits
from ...core.abi.templates import literal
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
    NotKnownError,
    Opaque,
    Partial,
    Raisable,
    Struct,
    Value,
    from_python,
    number_type,
    to_python,
)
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


def known(t: Tracer, value: Value, what: str) -> Any:
    """The Python object for a value that has to be known at compile time."""
    try:
        return to_python(value)
    except NotKnownError:
        t.fail(
            "E0205",
            f"{what} must be known at compile time",
            "use a constant or a global, or annotate the kernel's parameter with `fp.Const`",
            label=f"this has a run-time `{value}`",
            about=[value],
        )


def at_compile_time(
    t: Tracer,
    function: Callable[..., Any],
    arguments: Sequence[Value],
    keywords: Mapping[str, Value] = {},
) -> Value:
    """Runs a pure host function now. Its arithmetic errors are raised when a thread gets here."""
    what = f"the arguments of `{getattr(function, '__name__', function)}`"
    given = [known(t, value, what) for value in arguments]
    named = {name: known(t, value, what) for name, value in keywords.items()}
    try:
        with np.errstate(all="ignore"):
            result = function(*given, **named)
    except (ArithmeticError, ValueError, IndexError) as error:
        t.throw(type(error), literal(str(error)))
    except (TypeError, AttributeError, KeyError) as error:
        t.fail("E0303", str(error), "Python would raise the same error here")
    size = result.bit_length() if type(result) is int else len(result) if type(result) is str else 0
    if size > limits.CONSTANT_SIZE:
        too_large(t)
    return from_python(result)


def too_large(t: Tracer) -> typing.NoReturn:
    t.fail(
        "E0105",
        f"this constant has more than {limits.CONSTANT_SIZE} bits or characters",
        "use a float for a large number",
    )


def require_short_text(t: Tracer, method: str, text: str, arguments: Sequence[Value]) -> None:
    """Refuses a method or an operator of a string before Python spends gigabytes on its result."""
    given = [known(t, argument, f"the arguments of `{method}`") for argument in arguments]
    parts = [x for each in given for x in (each if isinstance(each, tuple | list) else [each])]  # pyright: ignore
    numbers = [abs(int(x)) for x in parts if isinstance(x, int | np.integer)]  # pyright: ignore
    sizes = [0]
    if method in ("center", "ljust", "rjust", "zfill"):
        sizes += numbers
    elif method == "expandtabs":
        sizes += [n * text.count("\t") for n in numbers]
    elif method == "replace" and len(given) > 1 and all(isinstance(x, str) for x in given[:2]):
        sizes.append(min([text.count(given[0]), *numbers]) * len(given[1]))
    elif method == "join" and given and isinstance(given[0], Sized):
        sizes.append(len(text) * (len(given[0]) - 1))
    elif method in ("format", "%"):
        fields = "".join(re.findall(r":[^}]*\}" if method == "format" else r"%[^a-zA-Z%]*", text))
        sizes += [int(digits[:12]) for digits in re.findall(r"[1-9][0-9]*", fields)]
        sizes += numbers if "*" in fields or "{" in fields else []
    if max(sizes) > limits.CONSTANT_SIZE:
        too_large(t)
