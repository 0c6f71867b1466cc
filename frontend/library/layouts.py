"""The shapes and strides of reshaped arrays. With constant extents, these run at compile time."""

from typing import Any

Extents = tuple[int, ...]


def new_shape(size: int, wanted: Extents, free: Extents) -> Extents:
    """Checks the shape that `reshape` was given. `free` has the axes whose extent was -1."""
    if len(free) > 1:
        raise ValueError("can only specify one unknown dimension")
    rest, is_valid = 1, True
    for axis, extent in enumerate(wanted):
        if axis not in free:
            # The division finds a product that would wrap.
            is_valid = is_valid and extent >= 0 and (extent == 0 or rest <= (2**63 - 1) // extent)
            rest *= extent
    if not (is_valid and ((rest > 0 and size % rest == 0) if free else rest == size)):
        raise ValueError(f"cannot reshape array of size {size} into shape {wanted}")
    return tuple([size // rest if axis in free else n for axis, n in enumerate(wanted)])


def new_strides(
    old: Extents, strides: Extents, new: Extents, itemsize: int, is_ravel: bool, fits: bool
) -> tuple[Any, ...]:
    """Returns whether some axes can be viewed with a new shape, and then that view's strides.

    `fits` is the answer for the other axes. `ravel` gives a view only of adjacent elements.
    """
    step, count, is_even = itemsize, 1, True
    for extent, stride in zip(old[::-1], strides[::-1], strict=False):
        if len(old) == 1 and not is_ravel:
            step = stride
        elif extent != 1:
            step = stride if count == 1 and not is_ravel else step
            is_even = is_even and stride == step * count
            count *= extent
    found: Extents = ()
    for extent in new[::-1]:
        found, step = (step, *found), step * extent
    return fits and (is_even or count == 0), *found


def unravelled(position: int, shape: Extents) -> Extents:
    """Returns the index of the element at a position in C order."""
    index: Extents = ()
    for extent in shape[:0:-1]:
        position, index = position // extent, (position % extent, *index)
    return (position, *index) if shape else ()
