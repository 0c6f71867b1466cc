"""Graph kernels for Numba on the CPU."""

from numba import njit, prange


@njit(parallel=True)
def triangle_count(starts, targets, triangles):
    for v in prange(len(triangles)):
        count = 0
        end = starts[v + 1]
        for edge in range(starts[v], end):
            w = targets[edge]
            a, b, other_end = edge + 1, starts[w], starts[w + 1]
            while a < end and b < other_end:
                ours, theirs = targets[a], targets[b]
                if ours == theirs:
                    count += 1
                if ours <= theirs:
                    a += 1
                if ours >= theirs:
                    b += 1
        triangles[v] = count
