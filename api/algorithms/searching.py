"""`fp.argmin`, `fp.argmax` and `fp.searchsorted`, which compare elements as NumPy does."""

import reprlib
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from fencepost.algorithms import views
from fencepost.algorithms.calls import operands
from fencepost.algorithms.calls.calling import kernel_for
from fencepost.algorithms.calls.replaying import Call, run
from fencepost.algorithms.calls.work import Given, Grid, Work
from fencepost.algorithms.kernels.searching import bisect_batches, find_by_blocks, find_by_threads
from fencepost.algorithms.kernels.sources import ONE_BY_ONE
from fencepost.algorithms.mapping import copy_into, flattened
from fencepost.algorithms.reducing import is_walked_together, length_for_a_thread
from fencepost.core.targets.geometry import MAX_THREADS, WARP_SIZE
from fencepost.core.types.arrays import ArrayInfo
from fencepost.core.types.value_types import INT64, scalar_of_dtype
from fencepost.runtime.arrays.array import Array

_THREADS, _MIN_BLOCKS = 256, 6
_ENOUGH_BLOCKS = 512
_MOST_STEPS = 32
"""The most chunks that a warp reads in one round."""
_CPU_PART, _CPU_NEEDLES = 1 << 16, 16


def argmax(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Array:
    """Returns the index of the first greatest element, or of the first NaN, as `np.argmax` does."""
    return run(*prepare_argmax(a, axis, out, keepdims=keepdims))


def argmin(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Array:
    """Returns the index of the first least element, or of the first NaN, as `np.argmin` does."""
    return run(*prepare_argmin(a, axis, out, keepdims=keepdims))


def prepare_argmax(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Call:
    return _extreme, (True, operands.one_axis(axis), bool(keepdims)), [None, a, out]


def prepare_argmin(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Call:
    return _extreme, (False, operands.one_axis(axis), bool(keepdims)), [None, a, out]


def _extreme(work: Work, is_max: bool, axis: int | None, keepdims: bool) -> ArrayInfo:
    a = work.operand(1, operands.require_array("a", work.values[1]))
    axis = operands.axis_in(axis, a.shape)
    rest = () if axis is None else (*a.shape[:axis], *a.shape[axis + 1 :])
    kept = tuple(1 if axis in (None, at) else n for at, n in enumerate(a.shape))
    out = operands.output_in(work, 2, shape := kept if keepdims else rest)
    if out and out.type.element is not INT64:
        raise TypeError(f"`out` must hold `int64`, not `{out.type.element.name}`")
    if not (a.size if axis is None else a.shape[axis]):
        raise ValueError("there are no elements to choose from")
    work.use_device_of({"a": a, "out": out})
    is_direct = out and not work.is_taped  # a tape has to see that `out` is written
    with work.joining_capture():
        with work.unrecorded():
            found = out if out and is_direct else work.allocate(shape, np.int64)
            if found.size:
                a = operands.copy_if_aliased(work, [found] if is_direct else [], a, in_place=False)
                _find(work, a, axis, found, is_max)
        if out and out.size and not is_direct:
            copy_into(work, out, found)
    return out or found


def _find(work: Work, a: ArrayInfo, axis: int | None, out: ArrayInfo, is_max: bool) -> None:
    """Writes the index of each line's extreme. `out` may keep the searched axes, with extent 1."""
    if axis is None:
        a, axis, out = flattened(work, a), 0, out.restrided((), ())
    elif len(out.shape) == len(a.shape):
        out = views.moved_last(out, axis)
        out = out.restrided(out.shape[:-1], out.strides[:-1])
    (lines,), (out,) = views.along(axis, [a], [out])
    _find_in_rounds(work, tuple(views.columns_of("a", lines)), out, is_max)


def _find_in_rounds(
    work: Work, columns: tuple[ArrayInfo, ...], out: ArrayInfo, is_max: bool
) -> None:
    """Each round leaves the index of the best element of every part, until one is left."""
    candidates = None
    while True:
        length, launch = _plan_round(work, columns, candidates, is_max)
        shape = (-(-(candidates or columns[0]).shape[-1] // length), *out.shape)
        if shape[0] == 1:
            return launch(out.restrided(shape, (0, *out.strides)))
        launch(parts := work.allocate(shape, np.int64))
        candidates = views.moved_last(parts, 0)


def _plan_round(
    work: Work, columns: tuple[ArrayInfo, ...], candidates: ArrayInfo | None, is_max: bool
) -> tuple[int, Callable[[ArrayInfo], None]]:
    """Returns the length of a part, and a function that launches the round, given its output."""
    model, is_first = candidates or columns[0], candidates is None
    is_along, given = is_walked_together(model), (columns, candidates)
    if not (work.has_warps and is_along):
        length = _CPU_PART if is_along else length_for_a_thread(work, model)
        kernel = kernel_for(find_by_threads, None, is_max, is_first)
        return length, lambda out: work.launch(kernel, out.shape, *given, out, length, is_max)
    reading = views.reading_for(model)
    if not (is_first and len(columns) == 1 and reading.vectors[0]):
        reading = ONE_BY_ONE
    each, most = reading.width * reading.depth, _THREADS if is_first else MAX_THREADS
    threads = min(most, -(-model.shape[-1] // (each * WARP_SIZE)) * WARP_SIZE)
    steps = model.size // (_ENOUGH_BLOCKS * threads * each) if is_first else _MOST_STEPS
    length = threads * each * min(max(steps, 1), _MOST_STEPS)
    bounds = {"max_threads": most, "min_blocks": _MIN_BLOCKS if is_first else 1}
    kernel = kernel_for(find_by_blocks, None, is_max, reading, **bounds)
    return length, lambda out: work.launch(
        kernel, Grid(out.size, threads), *given, out, length, is_max, reading
    )


def searchsorted(
    a: Any, v: Any, side: Literal["left", "right"] = "left", sorter: Any = None
) -> Array:
    """Returns the indices at which `v` would go into the sorted array `a`, as NumPy does.

    `v` is an array or a number. `sorter` has the indices that sort `a`, if that is not sorted.
    """
    return run(*prepare_searchsorted(a, v, side, sorter))


def prepare_searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Call:
    if side not in ("left", "right"):
        raise ValueError(f'`side` must be "left" or "right", not {side!r}')
    number = np.asarray(v)[()] if isinstance(v, int | float | complex) else v
    return _searchsorted, (side == "right",), [None, a, number, sorter]


def _searchsorted(work: Work, is_right: bool) -> ArrayInfo:
    a = work.operand(1, operands.require_array("a", work.values[1]))
    if len(a.shape) != 1:
        raise ValueError(f"`a` must have one axis, and has the shape {a.shape}")
    number: Any = work.values[2]
    element = scalar_of_dtype(number.dtype) if np.generic in type(number).__mro__ else None
    v = None if element else operands.array_in("v", number)
    if not (element or v):
        raise TypeError(
            f"`v` must be an array or a number of at most 64 bits, not {reprlib.repr(number)}\n"
            "help: to look for one struct, put it in an array with `fp.asarray`"
        )
    v = v and work.operand(2, v)
    sorter = None
    if work.values[3] is not None:
        sorter = work.operand(3, operands.require_indices("sorter", work.values[3]))
        if sorter.shape != a.shape:
            raise ValueError(f"`sorter` has the shape {sorter.shape}, and `a` {a.shape}")
    work.use_device_of({"a": a, "v": v, "sorter": sorter})
    with work.joining_capture(), work.unrecorded():
        columns = tuple(views.columns_of("a", a))
        needles = tuple(views.columns_of("v", flattened(work, v))) if v else ()
        theirs = [each.type.element for each in needles] or [element]
        if len(theirs) != len(columns) or type(v.type.element if v else element) is not type(
            a.type.element
        ):
            raise TypeError("the elements of `v` cannot be compared with those of `a`")
        dtypes = tuple(map(_common_dtype, (each.type.element for each in columns), theirs))
        out = work.allocate(v.shape if v else (), np.int64)
        batch = 1 if work.has_warps or len(columns) > 1 else _CPU_NEEDLES
        given = columns, sorter, needles or (Given(2),), dtypes, flattened(work, out)
        kernel = kernel_for(bisect_batches, None, is_right)
        work.launch(kernel, (-(-out.size // batch),), *given, is_right, batch)
    return out


def _common_dtype(a: Any, b: Any) -> np.dtype[Any]:
    """Returns the dtype in which numbers of two types compare. Narrow floats become float32."""
    return (
        a.dtype
        if a is b
        else np.result_type(*(np.float32 if x.is_narrow_float else x.dtype for x in (a, b)))
    )
