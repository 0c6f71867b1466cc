"""Functions of NumPy that are short formulas in its other functions."""

from typing import Any

import numpy as np

from ...language.compile_time import static_range


def cross(a: Any, b: Any) -> Any:
    u: Any = np.array(a)
    v: Any = np.array(b)
    if u.shape[-1] != 3 or v.shape[-1] != 3:
        raise ValueError("`np.cross` takes 3-vectors; in a plane, write a[0] * b[1] - a[1] * b[0]")
    x, y, z = u[..., 0], u[..., 1], u[..., 2]
    p, q, r = v[..., 0], v[..., 1], v[..., 2]
    return np.stack((y * r - z * q, z * p - x * r, x * q - y * p), axis=-1)


def kron(a: Any, b: Any) -> Any:
    u: Any = np.array(a)
    v: Any = np.array(b)
    rank = max(u.ndim, v.ndim)
    left, right = (1,) * (rank - u.ndim) + u.shape, (1,) * (rank - v.ndim) + v.shape
    u = u.reshape([x for n in left for x in (n, 1)])
    v = v.reshape([x for n in right for x in (1, n)])
    return (u * v).reshape([m * n for m, n in zip(left, right, strict=True)])


def diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    if n < 1:
        raise ValueError("a kernel's `np.diff` takes an order of at least 1")
    lines: Any = np.moveaxis(np.asarray(a), axis, 0)
    for _ in static_range(n):
        lines = lines[1:] != lines[:-1] if lines.dtype == np.bool_ else lines[1:] - lines[:-1]
    return np.moveaxis(lines, 0, axis).copy()


def array_equal(a1: Any, a2: Any) -> bool:
    u: Any = np.array(a1)
    v: Any = np.array(a2)
    return u.shape == v.shape and bool(np.all(u == v))


def outer(ufunc: Any, a: Any, b: Any) -> Any:
    u: Any = np.asarray(a)
    v: Any = np.asarray(b)
    return ufunc(u[(..., *(None,) * v.ndim)] if u.ndim else u, v)


def polyval(p: Any, x: Any) -> Any:
    points: Any = np.asarray(x)
    coefficients: Any = np.array(p)
    total: Any = np.zeros_like(points)
    for i in static_range(len(coefficients)):
        total = total * points + coefficients[i]
    return total


def take(a: Any, indices: Any, axis: Any = None) -> Any:
    values: Any = np.asarray(a)
    at: Any = np.array(indices)
    if axis is None:
        return values.ravel()[at]
    if not -values.ndim <= axis < values.ndim:
        raise np.exceptions.AxisError("the axis of `np.take` is out of bounds")
    return values[(*(slice(None),) * (axis % values.ndim), at)].copy()


def _integers(values: Any) -> Any:
    found: Any = np.array(values)
    if found.dtype.kind not in "iub":
        raise TypeError("only int indices permitted")
    return found.astype(np.int64)


def _extents(shape: Any) -> Any:
    extents: Any = _integers(shape).reshape(-1)
    if np.any(extents <= 0) or np.prod(extents.astype(np.float64)) >= 2.0**63:
        raise ValueError("the shape needs positive extents, whose product fits in int64")
    return extents


def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise") -> Any:
    extents, flat = _extents(dims), np.int64(0)
    if len(multi_index) != len(extents):
        raise ValueError("`multi_index` needs one item for each axis of `dims`")
    for axis in static_range(len(extents)):
        at, n = _integers(multi_index[axis]), extents[axis]
        own = mode if isinstance(mode, str) else mode[axis]
        if own not in ("raise", "wrap", "clip"):
            raise ValueError('`mode` must be "raise", "wrap" or "clip"')
        if own == "raise" and np.any((at < 0) | (at >= n)):
            raise ValueError("invalid entry in coordinates array")
        flat = flat * n + (at % n if own == "wrap" else np.clip(at, 0, n - 1))
    return flat


def unravel_index(indices: Any, shape: Any) -> Any:
    extents, rest = _extents(shape), _integers(indices)
    if ((rest < 0) | (rest >= extents.prod())).any():
        raise ValueError("an index of `np.unravel_index` is out of bounds for the shape")
    found: Any = ()
    for axis in static_range(len(extents) - 1, -1, -1):
        found, rest = (rest % extents[axis], *found), rest // extents[axis]
    return found


def ptp(a: Any, axis: Any = None) -> Any:
    return np.max(a, axis) - np.min(a, axis)


def average(a: Any, *, weights: Any = None) -> Any:
    if weights is None:
        return a.mean()
    values: Any = np.asarray(a)
    shares: Any = np.asarray(weights)
    if values.shape != shares.shape:
        raise TypeError("the weights must have the shape of the array")
    kind = np.result_type(values, shares, 1.0 if values.dtype.kind in "fc" else np.float64)
    if (total := shares.sum(dtype=kind)) == 0:
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    return (values.astype(kind) * shares).sum() / total


def median(a: Any, axis: Any = None) -> Any:
    ordered: Any = np.sort(a, axis)
    lines = ordered if axis is None else np.moveaxis(ordered, axis, 0)
    middle = np.mean(lines[(len(lines) - 1) // 2 : len(lines) // 2 + 1], 0)
    return np.where(np.isnan(lines[-1]), np.nan, middle) if lines.dtype.kind == "f" else middle


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    kind: Any = np.result_type(*choicelist, default).type
    found: Any = kind(default)
    for condition, choice in [*zip(condlist, choicelist, strict=True)][::-1]:
        found = np.where(condition, kind(choice), found)  # pyright: ignore
    return found  # pyright: ignore[reportUnknownVariableType]


def is_close(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    y = b * 1.0 if isinstance(b, int | np.integer | np.bool_) else b
    found = ((abs(a - y) <= atol + rtol * abs(y)) & np.isfinite(y)) | (a == y)
    return found | (np.isnan(a) & np.isnan(y) & bool(equal_nan))


def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    value: Any = np.asarray(x)
    if value.dtype.kind in "biu":
        return value
    kind, most = value.dtype.type, np.finfo(value.dtype).max
    high, low = kind(most if posinf is None else posinf), kind(-most if neginf is None else neginf)
    return (
        kind(nan)
        if np.isnan(value)
        else value
        if np.isfinite(value)
        else high
        if value > 0
        else low
    )
