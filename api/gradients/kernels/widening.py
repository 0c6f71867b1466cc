"""The kernel that ends a sum in a wide shadow."""

from typing import Any

from fencepost.language import threads


def add_rounded(adjoints: Any, sums: Any) -> None:
    """Adds each sum to its adjoint. Where that is zero, the memory may be some other array's."""
    if (total := sums[threads.index()]) != 0:
        adjoints[threads.index()] += total
