"""Type promotion. It asks NumPy which type an operation computes in, so the rules are NumPy's.

As in NumPy, the types of Python numbers are called weak, and NumPy's own types strong.
"""

import functools
from collections.abc import Collection
from typing import Any

import numpy as np

from ...core.types import value_types as t
from ...core.types.value_types import ScalarType, scalar_of_dtype

_WEAK = {t.INT: int, t.FLOAT: float, t.COMPLEX: complex}
_PYTHON = {"b": t.BOOL, "i": t.INT, "u": t.INT, "f": t.FLOAT, "c": t.COMPLEX}
_PRECISIONS = {t.FLOAT8_E5M2: 3, t.FLOAT8_E4M3FN: 4, t.BFLOAT16: 8}
_WIDE = (t.INT16, t.INT32, t.INT64, t.FLOAT32, t.FLOAT64, t.COMPLEX128)


def python_counterpart(type: ScalarType) -> ScalarType:
    """Returns the Python number type of the same kind."""
    return _PYTHON[type.kind]


@functools.cache
def resolve(ufunc: np.ufunc, *types: ScalarType) -> tuple[ScalarType, ...] | None:
    """Returns a ufunc's input types and then its output types, or None if it refuses `types`."""
    # Each narrow float promotes like float16, but two different ones together need float32.
    narrow = {type for type in types if type.is_narrow_float}
    stand_in = t.FLOAT32 if len(narrow) > 1 else t.FLOAT16
    if all(type.python for type in types):
        types = tuple(type.strong for type in types)
    given: list[Any] = [_WEAK.get(x) or (stand_in if x in narrow else x).dtype for x in types]
    try:
        dtypes = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))
    except TypeError:
        return None
    found = [scalar_of_dtype(dtype) for dtype in dtypes]
    if None in found:
        return None
    own = next(iter(narrow), t.FLOAT16)
    return tuple(own if x is t.FLOAT16 else x for x in found if x)


def promote(a: ScalarType, b: ScalarType) -> ScalarType:
    """Returns the type of `a + b`, except that two bools give a bool."""
    types = resolve(np.add, a, b)
    assert types is not None
    return python_counterpart(types[-1]) if a.python and b.python else types[-1]


def precision(type: ScalarType) -> int:
    """Returns the significand's width in bits. The type holds integers of that width exactly."""
    size = type.part.size if type.kind == "c" else type.size
    return _PRECISIONS.get(type) or {2: 11, 4: 24, 8: 53}[size]


def holds(wide: ScalarType, narrow: ScalarType) -> bool:
    """Whether `wide` can represent every value of `narrow`."""
    if wide is narrow or narrow.kind == "b":
        return True
    if narrow.is_integer and wide.kind in "fc":
        return narrow.bits - (narrow.kind == "i") <= precision(wide)
    return promote(wide.strong, narrow.strong) is wide.strong


def common_type(types: Collection[ScalarType]) -> ScalarType | None:
    """Returns the type of a variable where paths with these types merge, or None if none fits."""
    strong = [type for type in types if not type.python]
    weak = [type for type in types if type.python]
    if not strong:
        return functools.reduce(promote, weak)
    widest = next((a for a in strong if all(holds(a, b) for b in strong)), None)
    if widest is None:
        return None
    common = functools.reduce(promote, weak, widest)
    return common if holds(common, widest) else None


def wider_type(types: Collection[ScalarType], constants: Collection[Any]) -> ScalarType | None:
    """Returns the narrowest type that holds every value of the NumPy types among `types`.

    It also holds the Python ints among `constants`, and is of the Python types' kind at least.
    """
    strong = [x for x in types if not x.python]
    integers = [x for x in constants if type(x) is int]
    for wide in _WIDE if strong else ():
        if all(promote(wide, x) is wide and (x.python or holds(wide, x)) for x in types):
            if not wide.is_integer:
                is_wanted = any(x.kind in "fc" for x in types)
                return wide if is_wanted else None
            if all(wide.bounds[0] <= x <= wide.bounds[1] for x in integers):
                return wide
    return None
