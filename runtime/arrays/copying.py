"""`fp.copy` and `fp.pinned`: asynchronous copies, and the host memory for them."""

import math
from typing import Any

import numpy as np

from ...core.types import dtypes
from ...core.types.arrays import CPU, info_of
from ..current_stream import using_stream
from ..devices import get_device
from ..instruments import attached
from ..interop.borrowed import require_unmoved
from ..recorders import Transfer, current_recorder, tell_other_threads
from ..streams import as_device_stream
from .array import Array, borrow, is_dense
from .base import memory_of
from .creation import Shape, extents_of


def pinned(shape: Shape, dtype: Any = np.float64, *, device: str | None = None) -> Any:
    """Returns an uninitialised NumPy array that `fp.copy` can read and write asynchronously."""
    extents, element = extents_of(shape), dtypes.dtype(dtype)
    data = get_device(device).allocate_pinned(math.prod(extents) * element.itemsize)
    return np.ndarray[Any, Any](extents, element, data)


def copy(target: Any, source: Any, stream: Any = None) -> None:
    """Starts to copy between contiguous arrays of one shape and dtype; one may be on the host.

    Wait for the stream before you read or change a pinned array that takes part.
    """
    to, origin = _require_array("target", target), _require_array("source", source)
    if (to.shape, to.dtype) != (origin.shape, origin.dtype):
        raise ValueError(
            f"the target is {to.dtype} of shape {to.shape}, and the source {origin.dtype} of shape "
            f"{origin.shape}; to convert or broadcast, write `target[...] = source`"
        )
    # Two arrays in Fortran order, as from `fp.empty_like`, copy as their transposes do.
    if not (is_dense(to) or is_dense(origin)):
        to, origin = to.T, origin.T
    for role, array in (("target", to), ("source", origin)):
        if array.size and not is_dense(array):
            raise ValueError(
                f"the {role} is not contiguous, in the order of the other array: "
                "write `target[...] = source`"
            )
    if info_of(to).type.readonly:
        raise ValueError("the target is read-only")
    gpus = {to.device, origin.device} - {CPU}
    if len(gpus) > 1:
        raise ValueError(
            f"the target is on {to.device} and the source on {origin.device}: use `fp.asarray`"
        )
    size, ends = to.size * to.dtype.itemsize, (memory_of(to), memory_of(origin))
    if abs(ends[0].address - ends[1].address) < size:
        raise ValueError("the target overlaps the source: write `target[...] = source`")
    chosen = as_device_stream(stream)
    if attached:
        tell_other_threads(Transfer([info_of(to)], [info_of(origin)]))
    if size and current_recorder():
        with using_stream(chosen):
            to[...] = origin
    elif size:
        get_device(gpus.pop() if gpus else CPU).copy(*ends, size, chosen)


def _require_array(role: str, given: Any) -> Array:
    array = borrow(given)
    if array is None:
        raise TypeError(f"the {role} must be an array, not a `{type(given).__name__}`")
    require_unmoved([info_of(array).owner])
    return array
