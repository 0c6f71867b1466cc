"""Sparse linear algebra for Numba on the CPU."""

import numpy as np
from numba import njit, prange

VECTORS = 8


@njit(parallel=True)
def sparse_dense_product(starts, columns, values, x, y):
    for row in prange(len(y)):
        totals = np.empty(VECTORS, np.float32)  # Numba hoists this allocation out of the loop.
        for j in range(VECTORS):
            totals[j] = 0
        for k in range(starts[row], starts[row + 1]):
            column, value = columns[k], values[k]
            for j in range(VECTORS):
                totals[j] += value * x[column, j]
        for j in range(VECTORS):
            y[row, j] = totals[j]
