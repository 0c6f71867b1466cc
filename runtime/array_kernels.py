"""The kernels behind `fp.Array`'s own copies and fills."""

from typing import Any

from ..language.compile_time import static_range
from ..language.threads import global_dim, global_idx
from .kernel import kernel


@kernel(checked=False)
def copy_elements(target: Any, source: Any) -> None:
    for flat in range(global_idx.x, target.size, global_dim.x):
        index, rest = (), flat
        for axis in static_range(target.ndim - 1, 0, -1):
            rest, position = divmod(rest, target.shape[axis])
            index = (position, *index)
        if target.ndim:
            index = (rest, *index)
        target[index] = source[index]
