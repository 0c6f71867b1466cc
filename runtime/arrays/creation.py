"""The functions that make an `fp.Array`."""

import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from ...core import limits
from ...core.types import dtypes
from ...core.types.arrays import CPU, info_of
from ..device import Memory
from ..devices import get_device
from ..recorders import current_recorder
from .array import (
    Array,
    allocate,
    allocate_like,
    announce_copy,
    borrow_unless_numpy,
    duplicate,
    host_array,
    recorded_copy,
    upload,
)
from .base import place_of
from .layouts import ArrayLayout
from .strides import holds_only_ints, strides_like

Shape: TypeAlias = SupportsIndex | Iterable[SupportsIndex]

_MAX_LAYOUTS = 1024
_layouts: dict[tuple[Any, ...], tuple[ArrayLayout, Any]] = {}
"""The layout that `empty` gave for its arguments, with the dtype whose `id` is in the key."""


def asarray(
    x: Any, dtype: Any = None, *, device: str | None = None, copy: bool | None = None
) -> Array:
    """Returns `x` as an `fp.Array`.

    With no `device`, an array that is on a GPU stays there, and anything else goes to the default
    device. A GPU array or an `fp.Array` that needs no change is not copied, unless `copy=True`.
    Host data is copied, so that a program means the same with and without a GPU; on the CPU,
    `copy=False` shares its memory instead.
    """
    wanted = None if dtype is None else dtypes.dtype(dtype)
    given, x = x, borrow_unless_numpy(x)
    if x is not given and x.device == CPU and copy is None:
        copy = True
    stays = device is None and isinstance(x, Array) and x.device != CPU
    place = get_device(x.device if stays else device)
    same_type = wanted is None or bool(hasattr(x, "dtype") and x.dtype == wanted)
    if isinstance(x, Array) and x.device == place.name:
        if same_type and not copy:
            return x if wanted is None else x.view(wanted)
        if copy is not False:
            return duplicate(x, wanted)
    if copy is not False:
        found = recorded_copy(x, place, wanted)
        found = upload(place, host_array(x, wanted)) if found is None else found
        announce_copy(found, x)
        return found
    if not (isinstance(x, np.ndarray) and same_type and place.name == CPU):
        raise ValueError(
            f"this cannot become an array of that dtype on {place.name} without a copy"
        )
    host = host_array(x, wanted)
    memory = Memory(host.ctypes.data, host)
    return Array(place, memory, host.shape, host.strides, host.dtype, not host.flags.writeable)


def empty(
    shape: Shape, dtype: Any = np.float64, *, device: str | None = None, ipc: bool = False
) -> Array:
    """Returns an uninitialised array. `dtype` may also be a dataclass or a named tuple.

    With `ipc`, a GPU's memory comes from outside the pool, so that CUDA can map it into another
    process, as CUDA-aware MPI does.
    """
    chosen = get_device(device)
    if ipc or not holds_only_ints(shape):
        return allocate(chosen, extents_of(shape), dtypes.dtype(dtype), ipc=ipc)
    if known := _layouts.get(key := (shape, id(dtype), chosen)):
        return allocate_like(chosen, known[0])
    array = allocate(chosen, extents_of(shape), dtypes.dtype(dtype))
    if array.dtype.names is None:  # a class or a list of fields may change
        if len(_layouts) >= _MAX_LAYOUTS:
            _layouts.clear()
        _layouts[key] = place_of(array)[1], dtype
    return array


def extents_of(shape: Shape) -> tuple[int, ...]:
    """Converts an int or a sequence of ints to a shape, and checks it."""
    is_several = isinstance(shape, Iterable) and getattr(shape, "ndim", 1) != 0  # pyright: ignore
    extents = tuple(map(operator.index, shape if is_several else [shape]))  # pyright: ignore
    if any(extent < 0 for extent in extents):
        raise ValueError(f"the shape {extents} has a negative extent")
    if len(extents) > limits.RANK:
        raise ValueError(f"the shape has {len(extents)} axes, and the limit is {limits.RANK}")
    return extents


def zeros(
    shape: Shape, dtype: Any = np.float64, *, device: str | None = None, ipc: bool = False
) -> Array:
    """Returns an array of zeros."""
    return zeroed(empty(shape, dtype, device=device, ipc=ipc))


def zeroed(array: Array) -> Array:
    """Fills a new array with zeros, and returns it."""
    address, layout, _, owner = place_of(array)
    get_device(layout.device).fill(Memory(address, owner), layout.end, b"\0")
    if recorder := current_recorder():
        recorder.filled(info_of(array), None, None)
    return array


def full(
    shape: Shape,
    fill_value: Any,
    dtype: Any = None,
    *,
    device: str | None = None,
    ipc: bool = False,
) -> Array:
    """Returns an array that is filled with one value, by default of that value's type."""
    wanted = None if dtype is None else dtypes.dtype(dtype)
    value = recorded_copy(fill_value, get_device(device), wanted)
    value = host_array(fill_value, wanted) if value is None else value
    array = empty(shape, value.dtype, device=device, ipc=ipc)
    announce_copy(array, fill_value)
    array[...] = value
    return array


def empty_like(a: Any, dtype: Any = None, *, device: str | None = None, ipc: bool = False) -> Array:
    """Returns an uninitialised array with the shape of `a`, and its order of axes in memory.

    It is on the device of `a`, unless that is host data.
    """
    model = borrow_unless_numpy(a)
    if not isinstance(model, Array):
        model = host_array(a, None)
    elif device is None and (model is a or model.device != CPU):
        device = model.device
    element = dtypes.dtype(model.dtype if dtype is None else dtype)
    strides = strides_like(model.shape, model.strides, model.dtype.itemsize, element.itemsize)
    return allocate(get_device(device), model.shape, element, strides, ipc=ipc)


def zeros_like(a: Any, dtype: Any = None, *, device: str | None = None, ipc: bool = False) -> Array:
    """As `empty_like`, but filled with zeros."""
    return zeroed(empty_like(a, dtype, device=device, ipc=ipc))
