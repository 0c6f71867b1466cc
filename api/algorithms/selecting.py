"""`fp.filter` and `fp.flatnonzero`, whose results have a size that only the device knows."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from fencepost.algorithms.calls import operands
from fencepost.algorithms.calls.calling import kernel_for
from fencepost.algorithms.calls.replaying import Call, run
from fencepost.algorithms.calls.work import Given, Grid, Size, Work
from fencepost.algorithms.kernels import selecting as kernels
from fencepost.algorithms.kernels.look_back import Board, words_for
from fencepost.algorithms.kernels.mapping import clear
from fencepost.algorithms.mapping import flattened
from fencepost.algorithms.views import columns_of
from fencepost.core.errors import LaunchError
from fencepost.core.targets.geometry import WARP_SIZE
from fencepost.core.types.arrays import ArrayInfo
from fencepost.core.types.dtypes import dtype_of
from fencepost.core.types.value_types import ScalarType
from fencepost.runtime.arrays.array import Array
from fencepost.runtime.arrays.creation import empty
from fencepost.runtime.arrays.kernels import copy_element
from fencepost.runtime.current_stream import entered, is_recording

_WARPS, _FEW_WARPS, _RESIDENT_WARPS = 16, 8, 32
_MOST_ITEMS, _BYTES_PER_THREAD = 32, 128
_MIN_SIZE_FOR_LARGE_TILES = 1 << 22
"""A shorter array takes small tiles, which also save a launch by clearing their own board."""
_MOST_WASTED_BYTES, _HEAD = 1 << 20, 1024


def filter(keep: Callable[[Any], Any] | None, a: Any) -> Array:
    """Returns the elements of `a` for which `keep` is true, in C order, as a 1-d array.

    `keep` is anything that a kernel could call, or None for `bool`. The call waits for the device.
    """
    return run_and_trim("filter", prepare_filter(keep, a))[0]


def flatnonzero(a: Any) -> Array:
    """Returns the indices in C order of the elements that are not 0. It waits for the device."""
    return run_and_trim("flatnonzero", prepare_flatnonzero(a))[0]


def prepare_filter(keep: Any, a: Any) -> Call:
    return _filter, (), [bool if keep is None else keep, a]


def prepare_flatnonzero(a: Any) -> Call:
    return _flatnonzero, (), [None, a]


def run_and_trim(name: str, call: Call) -> list[Array]:
    """Runs an algorithm that returns a `Size` and some arrays, and cuts those to that length.

    A result that would hold on to far more memory than it needs is copied. One that is alone in a
    tuple is returned whole, and a pair is from `with_head`.
    """
    if entered and is_recording():
        raise LaunchError(
            f"`fp.{name}` cannot be recorded in a graph: the size of its result is not known\n"
            "help: find the places with `fp.scan`, and write to an array of a fixed size"
        )
    (size, *arrays), results = run(*call), list[Array]()
    for array in arrays:
        if type(array) is not tuple:
            results.append(_trimmed(array, size))
            continue
        whole, *head = cast(tuple[Array, ...], array)
        results.append(_trimmed(head[0] if size <= _HEAD else whole, size) if head else whole)
    return results


def with_head(work: Work, array: ArrayInfo) -> Any:
    """Returns a large array on a GPU together with a copy of its start, and any other one alone.

    If the result turns out to be short, that copy serves as the result. It is queued before the
    host waits for the size, whereas a copy of the exact size could only start afterwards.
    """
    is_large = array.size > max(_HEAD, _MOST_WASTED_BYTES // array.type.element.size)
    if work.is_taped or not (work.has_warps and is_large):
        return array
    head = work.allocate((_HEAD,), dtype_of(array.type.element))
    work.launch(copy_element, head.shape, head, array)
    return array, head


def _trimmed(array: Array, size: int) -> Array:
    """Returns the first `size` elements, as a view unless that would keep much memory alive.

    A copy is made by a launch, which takes a fraction of the host's time for a driver's copy.
    """
    if 8 * size >= len(array) or array.nbytes <= _MOST_WASTED_BYTES:
        return array[:size]
    out = empty(size, array.dtype, device=array.device)
    copy_element.over((size,))(out, array)
    return out


def plan_trimming(work: Work, results: Any) -> None:
    """Gives a dry run any launches that `run_and_trim` may add for these results."""
    if type(results) is tuple and type(cast(Any, results)[0]) is Size:
        for array in cast(Any, results)[1:]:
            if type(array) is ArrayInfo:
                work.launch(copy_element, array.shape, array, array)


def only_operand(work: Work) -> ArrayInfo:
    """Returns the array `a` of a call that has no other, and chooses its device."""
    a = work.operand(1, operands.require_array("a", work.values[1]))
    work.use_device_of({"a": a})
    return a


def _filter(work: Work) -> tuple[Size, ArrayInfo]:
    operands.require_callable("keep", keep := work.values[0])
    a = only_operand(work)
    with work.joining_capture():
        a = flattened(work, a)
        is_plain = keep is bool and not getattr(a.type.element, "cls", None)
        return select_elements(work, keep, _nonzero(a) if is_plain else kernels.Keeps(Given(0)), a)


def _flatnonzero(work: Work) -> tuple[Size, ArrayInfo]:
    a = only_operand(work)
    with work.joining_capture(), work.unrecorded():
        a, count = flattened(work, a), work.allocate_size()
        return Size(count), _select(work, None, _nonzero(a), a, count, gives_indices=True)


def _nonzero(a: ArrayInfo) -> Any:
    """Returns the rule that keeps the elements which NumPy takes to be true."""
    if isinstance(a.type.element, ScalarType):
        return kernels.Keeps(bool)
    return kernels.HasNonzero(tuple(columns_of("a", a, to_compare=False)))


def select_indices(work: Work, owner: Any, rule: Any, a: ArrayInfo) -> tuple[ArrayInfo, ArrayInfo]:
    """Returns how many elements a rule keeps, and an array that starts with their indices.

    The kernels are reserved for `owner`, a function of the user's or None.
    """
    with work.unrecorded():
        count = work.allocate((), np.uint64)
        return count, _select(work, owner, rule, a, count, gives_indices=True)


def select_elements(work: Work, owner: Any, rule: Any, a: ArrayInfo) -> tuple[Size, ArrayInfo]:
    """As `select_indices`, but gives the elements."""
    if work.is_taped:
        count, indices = select_indices(work, owner, rule, a)
        return Size(count), gather_selected(work, a, indices, count)
    count = work.allocate_size()
    return Size(count), _select(work, owner, rule, a, count, gives_indices=False)


def gather_selected(work: Work, a: ArrayInfo, indices: ArrayInfo, count: ArrayInfo) -> ArrayInfo:
    """Returns an array that starts with `a[indices[:count]]`."""
    out = work.allocate(a.shape, dtype_of(a.type.element))
    work.launch(kernel_for(kernels.gather_selected, None), out.shape, a, indices, count, out)
    return out


def _select(
    work: Work, owner: Any, rule: Any, a: ArrayInfo, count: ArrayInfo, *, gives_indices: bool
) -> ArrayInfo:
    out = work.allocate(a.shape, np.int64 if gives_indices else dtype_of(a.type.element))
    key, is_small = (owner, rule.__class__, gives_indices), a.size < _MIN_SIZE_FOR_LARGE_TILES
    if not a.size:
        work.launch(kernel_for(clear, None), (), count)
        return out
    if work.has_warps:
        items = max(1, min(_MOST_ITEMS, _BYTES_PER_THREAD // a.type.element.size))
        warps = _FEW_WARPS if is_small else _WARPS
        threads, more = warps * WARP_SIZE, (warps, items, is_small)
        bounds = {"max_threads": threads, "min_blocks": _RESIDENT_WARPS // warps}
        kernel = kernel_for(kernels.select_by_warps, *key, more, **bounds)
        grid = Grid(-(-a.size // (threads * items)), threads)
    else:
        kernel, more = kernel_for(kernels.select_by_threads, *key), ()
        grid = Grid(-(-a.size // kernels.CPU_TILE), 1)
    words = work.zeros(
        (words_for(grid.blocks),), np.uint64, is_restored=work.has_warps and is_small
    )
    work.launch(kernel, grid, rule, a, out, count, Board(words, None), gives_indices, *more)
    return out
