"""The meaning of each function that a kernel can call but the compiler does not trace."""

from . import arrays, atomics, iterables, math_module, numbers, numpy_scalars, objects, threads

__all__ = [
    "arrays",
    "atomics",
    "iterables",
    "math_module",
    "numbers",
    "numpy_scalars",
    "objects",
    "threads",
]
