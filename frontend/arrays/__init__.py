"""NumPy inside a kernel: the operators, methods and functions of whole arrays.

An array is one of three kinds of value:

- An `ArrayValue` is in memory: an argument, a view of one, or a shared or local array.
- A `SmallArray` is a group of SSA values with a constant shape. It is what a kernel's own
  computations give, unless `objects/changes.py` finds that one has to be in memory.
- A `LazyArray` is the code for one element of an expression whose extents are long or unknown.

`lazy.py` converts among the three. Every other file reads its operands as lazy arrays, so one
implementation unrolls for short constant extents and loops for the rest. Importing this package
registers all the handlers. Algorithms such as `np.linalg.solve` are in `frontend/library/`.
"""

from . import (
    elementwise,
    indexing,
    joining,
    making,
    products,
    reductions,
    routines,
    shapes,
    sorting,
)

__all__ = [
    "elementwise",
    "indexing",
    "joining",
    "making",
    "products",
    "reductions",
    "routines",
    "shapes",
    "sorting",
]
