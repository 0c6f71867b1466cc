"""NumPy's order of numbers, as *words*: unsigned integers that compare as their numbers sort."""

from typing import Any

import numpy as np

from fencepost.frontend.library.primitives import in_bounds
from fencepost.language.bits import bitcast

UNSIGNED: Any = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64}
"""The unsigned integer type of each size in bytes."""
GREATEST = {
    "float8_e4m3fn": 0x7E,
    "float8_e5m2": 0x7C,
    "float16": 0x7C00,
    "bfloat16": 0x7F80,
    "float32": 0x7F80 << 16,
    "float64": 0x7FF << 52,
}
"""The bits of the greatest value of each float type. That is infinity, if the type has it."""


def word_of(x: Any) -> Any:
    """Returns the word of a real number. The two zeros share one, and each NaN has the greatest."""
    unsigned = UNSIGNED[x.dtype.itemsize]
    if x.dtype.kind == "b":
        return unsigned(x)
    bits, sign = bitcast(x, unsigned), unsigned(1 << 8 * x.dtype.itemsize - 1)
    if x.dtype.name not in GREATEST:
        return bits ^ sign if x.dtype.kind == "i" else bits
    zero = unsigned(GREATEST[x.dtype.name])
    word = zero + sign - bits if bits >= sign else zero + bits
    return ~unsigned(0) if np.isnan(x) else word


def nan_class(z: Any) -> Any:
    """Returns the first key of a complex number. NumPy sorts those that have a NaN last."""
    return np.uint8(2 * int(np.isnan(z.real)) + int(np.isnan(z.imag)))


def words_of(x: Any) -> Any:
    """Returns the words of any number, the most significant one first."""
    if x.dtype.kind == "c":
        return nan_class(x), word_of(x.real), word_of(x.imag)
    return (word_of(x),)


@in_bounds
def words_at(columns: Any, index: Any) -> Any:
    """Returns the words of one element's key, whose numbers lie in the arrays `columns`."""
    return tuple([word for column in columns for word in words_of(column[index])])


def flipped(word: Any, reverse: bool) -> Any:
    """Returns the word that sorts as this one does in `reverse`."""
    return word ^ -word.dtype.type(reverse)
