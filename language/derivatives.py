"""Gradients inside a kernel, and derivatives of the user's own."""

import functools
from collections.abc import Callable, Sequence
from operator import index
from typing import Any, TypeVar, cast

import numpy as np

from .device_only import device_only

_T = TypeVar("_T")
_F = TypeVar("_F", bound=Callable[..., Any])


def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """Returns a helper for kernels and `fp.map` that gives the gradient of `f`.

    `f` returns one float. The gradient has the type of the argument at position `argnums`: a float,
    a small array, or a tuple or a struct of those. Several positions give a tuple of gradients.
    """
    if not callable(f):
        raise TypeError(f"`fp.grad` takes a function, not {f!r}")
    # Text is known at compile time, even in a function that is a kernel's argument.
    positions = tuple(map(index, argnums)) if isinstance(argnums, Sequence) else index(argnums)
    return functools.partial(gradient_of, f, repr(positions))


def custom_vjp(f: _F, rule: Callable[..., Any]) -> _F:
    """Returns a function that computes as `f` does, and whose derivative is `rule`.

    `rule(*arguments, result, seed)` is given the adjoint of the result as `seed`. It returns the
    adjoint of the argument, or a tuple with that of each argument. None stands for zero.
    """
    if not (callable(f) and callable(rule)):
        raise TypeError("`fp.custom_vjp` takes two functions: one, and the rule of its derivative")
    return cast(_F, functools.partial(call_with_rule, f, rule))


def stop_gradient(x: _T) -> _T:
    """Returns the values of `x`, which then count as constants in any derivative.

    `x` is a number, a small array, or a tuple or a struct of those. Outside a kernel, the
    constant values of a device's array are `fp.map(fp.stop_gradient, a)`.
    """
    if isinstance(given := cast(object, x), np.ndarray):
        return cast(Any, x).copy()
    if hasattr(given, "__dlpack__") and not isinstance(given, np.generic):
        raise TypeError("outside a kernel, write `fp.map(fp.stop_gradient, a)` for an array")
    return x


def gradient_of(f: Any, argnums: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """The builtin behind the result of `grad`."""
    raise device_only("grad")


def call_with_rule(f: Any, rule: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """The builtin behind the result of `custom_vjp`."""
    return f(*arguments, **keywords)
