"""Applies a function at each index."""

from typing import Any

import numpy as np

from fencepost.frontend.library.primitives import note_result
from fencepost.language import threads


def _at(given: Any, index: Any) -> Any:
    return given[index] if isinstance(given, np.ndarray) else given  # pyright: ignore[reportUnknownVariableType]


def _store(out: Any, index: Any, value: Any) -> None:
    if type(out) is tuple:
        for array, item in zip(out, value, strict=True):  # pyright: ignore
            _store(array, index, item)
    else:
        out[index] = value


def map_elements(f: Any, args: Any, out: Any) -> None:
    index = threads.index()
    _store(out, index, f(*[_at(given, index) for given in args]))


def type_of_map(f: Any, args: Any) -> None:
    note_result(f, *[_at(given, ()) for given in args])
