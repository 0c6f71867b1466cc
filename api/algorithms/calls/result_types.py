"""Converts the type of a function's result to the dtypes of the arrays that hold it."""

import functools
from contextlib import suppress
from typing import Any

import numpy as np

from fencepost.core.types import dtypes
from fencepost.core.types.results import Members, ResultType
from fencepost.core.types.value_types import ScalarType


@functools.lru_cache(maxsize=256)
def dtypes_for(result: ResultType) -> Any:
    """Returns the dtype for a result, or for a tuple of results, a tuple of dtypes."""
    if isinstance(result, Members) and result.names is None and result.cls is None:
        return tuple(map(dtypes_for, result.types))
    return _dtype(result, None)


@functools.lru_cache(maxsize=256)
def one_dtype_for(result: ResultType) -> np.dtype[Any]:
    """Returns the dtype for a result. That for a tuple is a record with the fields `f0`, `f1`..."""
    if isinstance(result, ScalarType) or result.names is not None:
        return _dtype(result, None)
    if result.cls is np.ndarray:
        raise TypeError(
            "`transform` gives a small array: give a tuple of its elements, or a struct"
        )
    return dtypes.structured(
        [(f"f{at}", one_dtype_for(x)) for at, x in enumerate(result.types)], None
    )


def _dtype(result: ResultType, declared: Any) -> np.dtype[Any]:
    """Returns the dtype for a number, a struct, or a tuple inside a struct.

    A Python number takes the `declared` dtype of its field, if that is of its kind.
    """
    if isinstance(result, ScalarType):
        if result.python and declared is not None and declared.names is None:
            return np.result_type(declared, result.dtype.type(0).item())
        return result.dtype
    if result.names is None:
        items = {_dtype(each, declared) for each in result.types}
        if len(items) > 1:
            raise TypeError(
                "a tuple in a field becomes a small array, so its items need one type, and these "
                f"have {' and '.join(sorted(map(str, items)))}: give each a field of its own"
            )
        item = items.pop()
        return np.dtype((item.base, (len(result.types), *item.shape)))
    fields = _declared_fields(result.cls)
    pairs = zip(result.names, result.types, strict=True)
    return dtypes.structured([(n, _dtype(each, fields.get(n))) for n, each in pairs], result.cls)


def _declared_fields(cls: type | None) -> dict[str, np.dtype[Any]]:
    """Returns the dtype of each field that is annotated with a concrete NumPy type."""
    found: dict[str, np.dtype[Any]] = {}
    with suppress(NameError):
        for name, hint in dtypes.hints_of(cls).items() if cls else ():
            if isinstance(hint, type) and issubclass(hint, np.generic):
                with suppress(TypeError):  # an abstract one, such as `np.floating`
                    found[name] = np.dtype(hint)  # pyright: ignore[reportUnknownArgumentType]
    return found
