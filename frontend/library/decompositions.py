"""`np.linalg.eigh` and `np.linalg.svd` of a small real matrix, by Jacobi's rotations.

A rotation keeps the factors orthogonal, also for a matrix that is singular or has equal values. A
matrix of two rows needs one. The signs of the vectors are as arbitrary as LAPACK's.
"""

from typing import Any, NamedTuple

import numpy as np

from ...language.compile_time import static_range
from .linear_systems import float_type
from .primitives import choose

_MOST_SWEEPS = 30
"""Jacobi's method converges quadratically, so a matrix of four rows takes about five."""


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


def _pairs(n: int) -> Any:
    return [(p, q) for p in range(n) for q in range(p + 1, n)]


def _direction(x: Any, y: Any) -> tuple[Any, Any]:
    """Returns the cosine and the sine of a vector's angle. The squares cannot overflow."""
    size = np.maximum(abs(x), abs(y))
    x, y = choose(size == 0, (x.dtype.type(1), y), (x / size, y / size))
    scale = 1 / np.sqrt(x * x + y * y)
    return x * scale, y * scale


def _jacobi(a: Any, b: Any, d: Any) -> tuple[Any, Any, Any]:
    """Returns cos, sin and tan of the least rotation that diagonalises [[a, b], [b, d]]."""
    cotangent = (d * 0.5 - a * 0.5) / b
    tangent = np.copysign(1 / (abs(cotangent) + np.sqrt(cotangent * cotangent + 1)), cotangent)
    tangent = choose(b == 0, b, tangent)
    cosine = 1 / np.sqrt(tangent * tangent + 1)
    return cosine, tangent * cosine, tangent


def _rotated(given: Any, p: int, q: int, cosine: Any, sine: Any) -> Any:
    """Rotates two rows of a matrix."""
    m = given.copy()
    m[p] = cosine * given[p] - sine * given[q]
    m[q] = sine * given[p] + cosine * given[q]
    return m


def _is_diagonal(m: Any) -> Any:
    rest = np.array([abs(m[i, j]) for p, q in _pairs(len(m)) for i, j in ((p, q), (q, p))])
    return not rest.max() > np.finfo(m.dtype).eps / 2 * abs(m.diagonal()).max()


def _until_diagonal(sweep: Any, state: Any) -> Any:
    """Repeats a sweep of rotations. The matrix is the first item of `state`."""
    if len(state[0]) <= 2:
        return sweep(*state)
    for _ in range(_MOST_SWEEPS):
        state = sweep(*state)
        if _is_diagonal(state[0]):
            break
    return state


def _ordered(keys: Any, *matrices: Any) -> Any:
    """Sorts the rows of some matrices by ascending keys. Returns the keys and the matrices."""
    rows = list(zip(keys, *matrices, strict=True))
    for end in static_range(1, len(rows)):
        for at in static_range(end, 0, -1):
            a, b = rows[at - 1], rows[at]
            rows[at - 1], rows[at] = choose(b[0] < a[0], (b, a), (a, b))
    return [np.array(column) for column in zip(*rows, strict=True)]


def _symmetric_sweep(m: Any, vectors: Any) -> Any:
    for p, q in _pairs(len(m)):
        a, b, d = m[p, p], m[p, q], m[q, q]
        cosine, sine, tangent = _jacobi(a, b, d)
        m = _rotated(m, p, q, cosine, sine).copy()
        for k in static_range(len(m)):
            m[k, p], m[k, q] = m[p, k], m[q, k]
        m[p, p], m[q, q], m[p, q], m[q, p] = a - tangent * b, d + tangent * b, 0, 0
        vectors = _rotated(vectors, p, q, cosine, sine)
    return m, vectors


def eigh(a: Any, UPLO: str = "L") -> Any:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    given, n = (a if UPLO.upper() == "L" else a.T).astype(float_type(a)), len(a)
    m = np.array([[given[max(i, j), min(i, j)] for j in range(n)] for i in range(n)])
    m, vectors = _until_diagonal(_symmetric_sweep, (m, np.eye(n, dtype=m.dtype)))
    values, vectors = _ordered(m.diagonal(), vectors)
    return EighResult(values, vectors.T)


def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return eigh(a, UPLO).eigenvalues


def _two_sided_sweep(m: Any, left: Any, right: Any) -> Any:
    """For each pair of rows, one rotation makes their square symmetric, and another diagonal."""
    for p, q in _pairs(len(m)):
        a, b, c, d = m[p, p], m[p, q], m[q, p], m[q, q]
        x, y = _direction(a * 0.5 + d * 0.5, b * 0.5 - c * 0.5)
        first, middle, last = x * a - y * c, x * b - y * d, y * b + x * d
        cosine, sine, tangent = _jacobi(first, middle, last)
        x, y = cosine * x - sine * y, sine * x + cosine * y
        m = _rotated(_rotated(m, p, q, x, y).T, p, q, cosine, sine).T.copy()
        m[p, p], m[q, q], m[p, q], m[q, p] = first - tangent * middle, last + tangent * middle, 0, 0
        left, right = _rotated(left, p, q, x, y), _rotated(right, p, q, cosine, sine)
    return m, left, right


def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    m = a.astype(float_type(a))
    if np.isnan(m).any():
        raise np.linalg.LinAlgError("SVD did not converge")
    identity = np.eye(len(m), dtype=m.dtype)
    m, left, right = _until_diagonal(_two_sided_sweep, (m, identity, identity))
    left = np.where(m.diagonal()[:, None] < 0, -left, left)  # pyright: ignore[reportUnknownVariableType]
    values, left, right = _ordered(-abs(m.diagonal()), left, right)
    return SVDResult(left.T, -values, right) if compute_uv else -values
