"""Sparse linear algebra in fencepost."""

import numpy as np

import fencepost as fp

VECTORS = 8


@fp.kernel
def ellpack_product(columns, values, x, y):
    """Short rows are padded with the column -1."""
    row = fp.global_idx.x
    if row < len(y):
        total = np.float32(0)
        for k in range(columns.shape[0]):
            column = columns[k, row]
            if column < 0:
                break
            total += values[k, row] * x[column]
        y[row] = total


@fp.kernel
def sparse_dense_product(starts, columns, values, x, y):
    """Multiplies a CSR matrix by several vectors at once."""
    row = fp.global_idx.x
    if row < len(y):
        totals = fp.local(VECTORS, np.float32)
        for j in range(VECTORS):
            totals[j] = 0
        for k in range(starts[row], starts[row + 1]):
            column, value = columns[k], values[k]
            for j in range(VECTORS):
                totals[j] += value * x[column, j]
        for j in range(VECTORS):
            y[row, j] = totals[j]
