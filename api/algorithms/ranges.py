"""`fp.arange`."""

import math
import numbers
import reprlib
from typing import Any

import numpy as np

from fencepost.algorithms.calls.calling import kernel_for
from fencepost.algorithms.calls.replaying import Call, run
from fencepost.algorithms.calls.work import Given, Work
from fencepost.algorithms.kernels.mapping import count_up
from fencepost.core.types import dtypes
from fencepost.core.types.arrays import CPU, ArrayInfo, info_of
from fencepost.core.types.value_types import ScalarType
from fencepost.runtime.arrays.array import Array
from fencepost.runtime.arrays.creation import empty


def arange(
    start: Any = None,
    stop: Any = None,
    step: Any = 1,
    dtype: Any = None,
    *,
    device: str | None = None,
) -> Array:
    """Returns evenly spaced numbers up to `stop`, with the values and the dtype of `np.arange`."""
    size, dtype, firsts = _plan(start, stop, step, dtype)
    return run(_arange, (), [None, *firsts, empty(size, dtype, device=device)])


def prepare_arange(
    start: Any = None,
    stop: Any = None,
    step: Any = 1,
    dtype: Any = None,
    *,
    device: str | None = None,
) -> Call:
    _, dtype, firsts = _plan(start, stop, step, dtype)
    return _arange, (), [None, *firsts, empty(2, dtype, device=CPU)]


def _plan(start: Any, stop: Any, step: Any, wanted: Any) -> tuple[int, np.dtype[Any], list[Any]]:
    """Returns the size, the dtype, and the first two elements in the type of the arithmetic."""
    start, stop, step = (0, start, step) if stop is None else (start, stop, step)
    start, step = 0 if start is None else start, 1 if step is None else step
    for each in (start, stop, step):
        if not isinstance(each, numbers.Real) or np.asarray(each).dtype == object:
            raise TypeError(
                f"`fp.arange` takes real numbers of at most 64 bits, not {reprlib.repr(each)}"
            )
    found = (
        np.result_type(np.int64, *map(np.asarray, (start, stop, step)))
        if wanted is None
        else wanted
    )
    element = dtypes.element_type(dtype := dtypes.dtype(found))
    if not isinstance(element, ScalarType) or element.kind == "b":
        raise TypeError(f"`fp.arange` cannot count in `{element.name}`")
    start, stop, step = (
        int(x) if isinstance(x, numbers.Integral) else x for x in (start, stop, step)
    )
    if not step:
        raise ZeroDivisionError("`step` is 0")
    if not math.isfinite(steps := (stop - start) / step):
        raise ValueError(f"the range from {start} to {stop} in steps of {step} has no finite size")
    # The quotient is 0 for an infinite step, which still leaves room for `start`.
    size = max(math.ceil(steps), int(start < stop if step > 0 else start > stop))
    firsts = [start if size else 0, start + step if size > 1 else 0]
    convert: Any = int if element.is_integer else float
    working = np.float32 if element.is_narrow_float else dtype.type
    return size, dtype, [working(dtype.type(convert(each))) for each in firsts]


def _arange(work: Work) -> ArrayInfo:
    out = work.operand(3, info_of(work.values[3]), is_written=True)
    work.use_device_of({"out": out})
    work.launch(kernel_for(count_up, None, contract=False), out.shape, Given(1), Given(2), out)
    return out
