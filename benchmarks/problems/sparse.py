"""Products with a sparse matrix in the ELLPACK and CSR formats."""

import numpy as np
from harness.data import banded_matrix, covering, floats, integers, sample, zeros
from harness.problem import Problem, Sample, benchmark


@benchmark(small=300, gpu=1 << 22)
def ellpack_product(n):
    """Rows have 6 to 12 entries, within 2,000 columns of the diagonal."""
    longest = 12
    columns = (np.arange(n, dtype=np.int32) + integers((longest, n), -2000, 2000)) % n
    used = np.arange(longest)[:, None] < integers(n, 6, longest + 1, seed=1)
    columns[~used] = -1
    values, x = floats((longest, n), seed=2), floats(n, seed=3)
    expected = {"y": sum(values[k] * x[columns[k]] * used[k] for k in range(longest))}
    arguments = {"columns": columns, "values": values, "x": x, "y": zeros(n)}
    return Problem(*covering(n, 256), arguments, {"longest": longest, "n": n}, expected, 1e-5)


@benchmark(small=300, cpu=1 << 20, gpu=1 << 22)
def sparse_dense_product(n):
    (starts, columns, values), x, rows = banded_matrix(n), floats((n, 8)), sample(n, 32768)
    entries = starts[rows, None] + np.arange(15)
    used = entries < starts[rows + 1, None]
    entries *= used
    totals = np.einsum("rk,rkj->rj", values[entries] * used, x[columns[entries]])
    arguments = {"starts": starts, "columns": columns, "values": values, "x": x, "y": zeros((n, 8))}
    return Problem(*covering(n, 256), arguments, {"n": n}, {"y": Sample((rows,), totals)}, 1e-5)
