"""The functions that copy elements into a new arrangement, such as `np.stack` and `np.tile`."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..evaluate.calls import call
from ..evaluate.folding import known
from ..numeric.conversions import convert
from ..numeric.promotion import promote
from ..objects.iteration import fixed_items
from ..registry import builtin
from ..tracer import Tracer
from ..values import (
    Constant,
    SmallArray,
    Tuple,
    Value,
)
from .lazy import (
    ZERO,
    host_array,
    on_host,
    require_unrollable,
    shape_of,
    small,
)
from .shapes import diagonal

_MOST_POSITIONS = 1 << 22
"""A bound on the arrays of positions that NumPy is asked to make at compile time."""


def _gathered(
    t: Tracer, function: Callable[..., Any], arrays: Sequence[Value], growth: int
) -> Value:
    """Returns the copy that a function of NumPy's makes from the elements of arrays, and zeros.

    NumPy does it on arrays of positions, which `function` gets as a list. `growth` is how many
    times it may repeat them.
    """
    parts = [small(t, array) for array in arrays]
    if not parts:
        t.throw(ValueError, "need at least one array")
    element = functools.reduce(promote, [part.element for part in parts])
    items, positions = list[Value]([ZERO]), list[Any]()
    for part in parts:
        positions.append(np.arange(len(items), len(items) + len(part.items)).reshape(part.shape))
        items += part.items
    if len(items) * growth > _MOST_POSITIONS:
        require_unrollable(t, len(items) * growth)
    moved = on_host(t, lambda: np.asarray(function(positions)))
    require_unrollable(t, moved.size)
    found = tuple(convert(t, items[int(i)], element) for i in moved.flat)
    return SmallArray(found, moved.shape, element) if moved.ndim else found[0]


def _register_copying(function: Any, count: int | None, *, grows: bool = False) -> None:
    """`count` is the number of leading arguments that are arrays, or None for one sequence."""

    @builtin(function)
    def copy(t: Tracer, /, *arguments: Value, **keywords: Value) -> Value:  # pyright: ignore[reportUnusedFunction]
        def constant(value: Value) -> Any:
            found = host_array(value) if isinstance(value, SmallArray) else None
            return (
                known(t, value, f"the options of `np.{function.__name__}`")
                if found is None
                else found
            )

        if len(arguments) < (count or 1) or keywords.keys() & {"dtype", "out"}:
            help = "give the arrays by position, and convert the result with `.astype(...)`"
            t.fail("E0302", f"bad call of `np.{function.__name__}`", help)
        arrays = fixed_items(t, arguments[0]) if count is None else arguments[:count]
        rest = [constant(value) for value in arguments[count or 1 :]]
        named = {name: constant(value) for name, value in keywords.items()}
        options = [x for x in (*rest, *named.values()) if grows and x is not None]
        counts = on_host(t, lambda: [max(abs(int(n)), 1) for x in options for n in np.ravel(x)])
        growth = (
            math.prod(counts)
            if function is np.tile
            else max(counts, default=1) ** (1 + (function is np.diagflat))
        )

        def move(positions: list[Any]) -> Any:
            return function(*([positions] if count is None else positions), *rest, **named)

        return _gathered(t, move, arrays, growth)


for _name in ("column_stack", "concatenate", "dstack", "hstack", "stack", "vstack"):
    _register_copying(getattr(np, _name), None)
for _name in ("delete", "roll", "tril", "triu"):
    _register_copying(getattr(np, _name), 1)
for _name in ("diagflat", "repeat", "tile"):
    _register_copying(getattr(np, _name), 1, grows=True)
_register_copying(np.append, 2)


@builtin(np.diag)
def _diag(t: Tracer, v: Value, k: Value = ZERO) -> Value:
    rank = len(shape_of(t, v))
    if rank not in (1, 2):
        t.throw(ValueError, "Input must be 1- or 2-d.")
    return diagonal(t, v, k) if rank == 2 else call(t, Constant(np.diagflat), [v, k])


@builtin(np.ix_)
def _ix(t: Tracer, *vectors: Value) -> Value:
    parts = [small(t, vector) for vector in vectors]
    if any(len(part.shape) != 1 or not part.element.is_integer for part in parts):
        t.fail("E0304", "`np.ix_` takes vectors of integers in a kernel", "pass those")
    shapes = np.eye(len(parts), dtype=int) * [len(part.items) - 1 for part in parts] + 1
    return Tuple(
        tuple(replace(x, shape=tuple(n)) for x, n in zip(parts, shapes.tolist(), strict=True))
    )
