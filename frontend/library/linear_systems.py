"""The functions of `np.linalg` that rest on elimination, for one square matrix.

They pivot as LAPACK does, so their residuals are small however ill-conditioned the matrix is. A
small matrix stays in registers: its loops are unrolled, and rows are swapped by selection.
"""

from typing import Any, NamedTuple

import numpy as np

from ...language.compile_time import static_range
from .primitives import choose, fused

_LARGEST_UNROLLED = 6


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


def float_type(*arrays: Any) -> Any:
    """Returns the type that `np.linalg` gives its results. Integers count as float64."""
    return np.result_type(*[x.dtype if x.dtype.kind in "fc" else np.float64 for x in arrays]).type


def _eliminate(m: Any) -> tuple[Any, Any]:
    """Makes the square at the left of `m` upper triangular. Returns it, and the swaps' sign."""
    n, sign = len(m), m.dtype.type(1)
    if n > _LARGEST_UNROLLED:
        return _eliminate_in_loops(m)
    rows = list(m)
    for k in static_range(n - 1):
        for i in static_range(k + 1, n):
            swaps = abs(rows[i][0]) > abs(rows[k][0])
            rows[k], rows[i] = choose(swaps, (rows[i], rows[k]), (rows[k], rows[i]))
            sign = choose(swaps, -sign, sign)
        pivot = choose(rows[k][0] == 0, m.dtype.type(1), rows[k][0])
        for i in static_range(k + 1, n):  # each row keeps only what is not yet zero
            rows[i] = rows[i][1:] - rows[i][0] / pivot * rows[k][1:]
    return np.array([np.append(np.zeros(k, m.dtype), rows[k]) for k in range(n)]), sign


def _eliminate_in_loops(given: Any) -> tuple[Any, Any]:
    m, sign = given.copy(), given.dtype.type(1)
    n, width = m.shape
    for k in range(n - 1):
        best = k + int(np.argmax(abs(m[k:, k])))
        if best != k:
            sign = -sign
            for j in range(k, width):
                m[k, j], m[best, j] = m[best, j], m[k, j]
        for i in range(k + 1, n if m[k, k] != 0 else 0):
            factor = m[i, k] / m[k, k]
            for j in range(k + 1, width):
                m[i, j] -= factor * m[k, j]
    return m, sign


def solve(a: Any, b: Any) -> Any:
    right: Any = np.array(b)
    n, kind = len(a), float_type(a, right)
    if np.ndim(right) not in (1, 2) or len(right) != n:
        raise ValueError(
            "the right side must be a vector or a matrix with one row for each equation"
        )
    m, _ = _eliminate(np.column_stack((a.astype(kind), right.astype(kind))))
    if (m.diagonal() == 0).any():
        raise np.linalg.LinAlgError("Singular matrix")
    x = m[:, n:].copy()
    steps = static_range if n <= _LARGEST_UNROLLED else range
    for k in steps(n - 1, -1, -1):
        for j in steps(k + 1, n):
            x[k] -= m[k, j] * x[j]
        x[k] = x[k] / m[k, k] if x.shape[1] == 1 else x[k] * (1 / m[k, k])
    return x.reshape(right.shape)


def inv(a: Any) -> Any:
    return solve(a, np.eye(len(a), dtype=float_type(a)))


def det(a: Any) -> Any:
    m = a.astype(float_type(a))
    if len(m) == 2 and m.dtype.kind == "f":
        product = m[0, 1] * m[1, 0]
        error = fused(m[0, 1], m[1, 0], -product)  # Kahan's method, which cancels exactly
        return fused(m[0, 0], m[1, 1], -product) - choose(np.isfinite(error), error, 0)
    m, sign = _eliminate(m)
    return sign * m.diagonal().prod()


def slogdet(a: Any) -> Any:
    m, sign = _eliminate(a.astype(float_type(a)))
    sizes = abs(m.diagonal())
    signs = np.where(sizes == 0, 0, m.diagonal() / sizes)
    return SlogdetResult(sign * signs.prod(), np.log(sizes).sum())


def cholesky(a: Any, *, upper: bool = False) -> Any:
    m = (a.T.conj() if upper else a).astype(float_type(a))
    n, lower = len(m), np.zeros_like(m)
    steps = static_range if n <= _LARGEST_UNROLLED else range
    for j in steps(n):
        for i in steps(j, n):
            rest = m[i, j]
            for k in steps(j):
                rest -= lower[i, k] * np.conj(lower[j, k])
            if i > j:
                lower[i, j] = rest / lower[j, j].real
            elif rest.real <= 0:
                raise np.linalg.LinAlgError("Matrix is not positive definite")
            else:
                lower[j, j] = np.sqrt(rest.real)
    return lower.T.conj().astype(m.dtype) if upper else lower


def matrix_power(a: Any, n: int) -> Any:
    power, count = inv(a) if n < 0 else a.copy(), abs(int(n))
    found = np.eye(len(a), dtype=power.dtype)
    for bit in static_range(count.bit_length()):
        power = power @ power if bit else power
        if count >> bit & 1:
            found = found @ power if count % (1 << bit) else power
    return found.copy()
