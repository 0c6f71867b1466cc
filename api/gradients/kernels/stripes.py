"""The kernel that ends a sum in a striped shadow."""

from typing import Any

import numpy as np

from fencepost.language import threads


def add_stripes(adjoints: Any, stripes: Any) -> None:
    """Adds each column to its adjoint. Where it is zero, the memory may be some other array's."""
    at, total = threads.index(), np.float64(0)
    for stripe in range(len(stripes)):
        total += stripes[stripe, at]
    if total != 0:
        adjoints[at] += total
