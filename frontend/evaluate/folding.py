"""Constant folding: runs pure functions on the host, within limits on the size of the result."""

import re
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any, NoReturn

import numpy as np

from ...core import limits
from ...core.abi.templates import literal
from ..tracer import Tracer
from ..values import NotKnownError, Value, from_python, known_int, to_python
from .dependence import ask_to_know


def known(t: Tracer, value: Value, what: str) -> Any:
    """Returns the Python object for a value that must be known at compile time.

    `what` names the value in the error if it is not.
    """
    try:
        return to_python(value)
    except NotKnownError:
        t.fail(
            "E0205",
            f"{what} must be known at compile time",
            "use a constant or a global, or annotate the kernel's parameter with `fp.Const`",
            label=f"this has a run-time `{value}`",
            notes=ask_to_know(t, value)[1],
            about=[value],
        )


def known_length(t: Tracer, length: Value, what: str, help: str) -> int:
    """Returns a Python int that must be known at compile time, such as an array's extent.

    If the next attempt at the capture will know it, this attempt may go on with a guess.
    """
    if (number := known_int(length)) is None:
        number, notes = ask_to_know(t, length)
        error = t.diagnostic("E0205", f"{what} must be known at compile time", help, notes=notes)
        t.program.errors.append(error)
    return t.abandon() if number is None else number


def at_compile_time(
    t: Tracer,
    function: Callable[..., Any],
    arguments: Sequence[Value],
    keywords: Mapping[str, Value] = {},
) -> Value:
    """Runs a pure host function on compile-time arguments, and returns its result.

    An `ArithmeticError`, `ValueError` or `IndexError` is raised at run time instead, by any thread
    that reaches the call. An error about types or names is a compile error.
    """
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
        refuse_large_constant(t)
    return from_python(result)


def refuse_large_constant(t: Tracer) -> NoReturn:
    t.fail(
        "E0105",
        f"this constant has more than {limits.CONSTANT_SIZE} bits or characters",
        "use a float for a large number",
    )


def require_short_text(t: Tracer, method: str, text: str, arguments: Sequence[Value]) -> None:
    """Refuses a string method or `%` whose result would be huge, before Python computes it."""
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
        refuse_large_constant(t)
