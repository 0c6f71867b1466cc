"""Sparse linear algebra for numba-cuda."""

from numba import cuda
from numpy import float32

VECTORS = 8


@cuda.jit
def ellpack_product(columns, values, x, y):
    row = cuda.grid(1)
    if row < len(y):
        total = float32(0)
        for k in range(columns.shape[0]):
            column = columns[k, row]
            if column < 0:
                break
            total += values[k, row] * x[column]
        y[row] = total


@cuda.jit
def sparse_dense_product(starts, columns, values, x, y):
    row = cuda.grid(1)
    if row < len(y):
        totals = cuda.local.array(VECTORS, float32)
        for j in range(VECTORS):
            totals[j] = 0
        for k in range(starts[row], starts[row + 1]):
            column, value = columns[k], values[k]
            for j in range(VECTORS):
                totals[j] += value * x[column, j]
        for j in range(VECTORS):
            y[row, j] = totals[j]
