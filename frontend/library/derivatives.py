"""The derivatives of the library's functions that branch at special values, or that iterate.

The derivative of such a function's code would be wrong at those values, as at a diagonal matrix.
Each rule has the form that `fp.custom_vjp` takes. Any further arguments of the function reach it
by keyword, or in the tuple `options`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import complexes, decompositions, linear_systems, reals

_LARGEST_BY_MINORS = 4


def _scaled(seed: Any, slope: Any) -> Any:
    """Applies the derivative of a real or holomorphic function."""
    return seed * np.conj(slope)


def _exp(z: Any, result: Any, seed: Any) -> Any:
    return _scaled(seed, result)


def _sqrt(z: Any, result: Any, seed: Any) -> Any:
    return _scaled(seed, 0.5 / result)


def _sinh(z: Any, result: Any, seed: Any) -> Any:
    return _scaled(seed, (np.exp(z) + np.exp(-z)) / 2)


def _cosh(z: Any, result: Any, seed: Any) -> Any:
    return _scaled(seed, (np.exp(z) - np.exp(-z)) / 2)


def _power(a: Any, b: Any, result: Any, seed: Any) -> Any:
    by_base = b * result / a if a != 0 else b * (b == 1) + 2 * a * (b == 2)
    return _scaled(seed, by_base), _scaled(seed, a if a == 0 else result * np.log(a))


def _logaddexp(a: Any, b: Any, result: Any, seed: Any) -> Any:
    gap = 0 if np.isinf(a) and a == b else b - a
    return seed / (1 + np.exp(gap)), seed / (1 + np.exp(-gap))


def _logaddexp2(a: Any, b: Any, result: Any, seed: Any) -> Any:
    return _logaddexp(a * 0.6931471805599453, b * 0.6931471805599453, result, seed)


def _remainder(a: Any, b: Any, result: Any, seed: Any) -> Any:
    return seed, _scaled(seed, -(a // b))


def _floor_divide(a: Any, b: Any, result: Any, seed: Any) -> Any:
    return None


def _split_whole(x: Any, result: Any, seed: Any) -> Any:
    return seed[0]


def _round_exactly(x: Any, result: Any, seed: Any, options: Any = ()) -> Any:
    return None


def _minor(a: Any, row: int, column: int) -> Any:
    rows, columns = ([k for k in range(len(a)) if k != gone] for gone in (row, column))
    return np.linalg.det(np.array([[a[i, j] for j in columns] for i in rows])) if rows else 1


def _det(a: Any, result: Any, seed: Any) -> Any:
    """A small matrix takes its cofactors, which a singular one has too."""
    n = len(a)
    if n > _LARGEST_BY_MINORS:
        return seed * np.conj(result * linear_systems.inv(a).T)
    cofactors = [[(-1) ** (i + j) * _minor(a, i, j) for j in range(n)] for i in range(n)]
    return seed * np.conj(np.array(cofactors, result.dtype))


def _over_gaps(turn: Any, gaps: Any, is_wanted: Any) -> Any:
    """Divides the entries off the diagonal. Equal values give NaN, unless no vector matters."""
    is_used = is_wanted[:, None] | is_wanted[None, :] | (gaps != 0)
    return np.where(is_used & ~np.eye(len(turn), dtype=np.bool_), turn / gaps, 0)


def _eigh(a: Any, result: Any, seed: Any, options: Any = (), UPLO: str = "L") -> Any:
    (values, vectors), (d_values, d_vectors) = result, seed
    turn, gaps = vectors.T @ d_vectors, values[None, :] - values[:, None]
    inner = _over_gaps((turn - turn.T) / 2, gaps, (d_vectors != 0).any(axis=0))
    full, n = vectors @ (inner + np.diag(d_values)) @ vectors.T, len(a)
    # The function reads one triangle, so an entry there stands for its mirror image too.
    lower = np.array([[full[i, j] * ((i >= j) + (i > j)) for j in range(n)] for i in range(n)])
    return lower.copy() if (*options, UPLO)[0].upper() == "L" else lower.T.copy()


def _svd(a: Any, result: Any, seed: Any, options: Any = (), **flags: Any) -> Any:
    if isinstance(result, np.ndarray):
        u, _, vh = np.linalg.svd(a)
        return u @ np.diag(seed) @ vh
    (u, values, vh), (d_u, d_values, d_vh) = result, seed
    left, right = u.T @ d_u, vh @ d_vh.T
    left, right = (left - left.T) / 2, (right - right.T) / 2
    is_wanted = (d_u != 0).any(axis=0) | (d_vh != 0).any(axis=1)
    inner = _over_gaps(left + right, values[None, :] - values[:, None], is_wanted)
    inner = inner + _over_gaps(left - right, values[None, :] + values[:, None], is_wanted)
    return u @ (inner + np.diag(d_values)) @ vh


RULES: dict[Any, tuple[int, Callable[..., Any]]] = {
    complexes.exp: (1, _exp),
    complexes.sqrt: (1, _sqrt),
    complexes.sinh: (1, _sinh),
    complexes.cosh: (1, _cosh),
    complexes.power: (2, _power),
    reals.logaddexp: (2, _logaddexp),
    reals.logaddexp2: (2, _logaddexp2),
    reals.remainder: (2, _remainder),
    reals.floor_divide: (2, _floor_divide),
    reals.split_whole: (1, _split_whole),
    reals.round_exactly: (1, _round_exactly),
    linear_systems.det: (1, _det),
    decompositions.eigh: (1, _eigh),
    decompositions.svd: (1, _svd),
}
"""For each function, how many of its arguments are numbers or matrices, and its rule."""
