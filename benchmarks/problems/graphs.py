"""A level of Rodinia's breadth-first search, and triangle counting."""

import numpy as np
from harness.data import covering, integers, starts_of, zeros
from harness.problem import Problem, benchmark


@benchmark(small=300, gpu=1 << 23)
def breadth_first(n):
    """A quarter of the vertices are on the frontier, and another quarter were visited before."""
    degrees, depth = integers(n, 1, 16), 6
    starts, levels = starts_of(degrees), integers(n, depth - 1, depth + 3, seed=1)
    targets = integers(starts[-1], 0, n, seed=2)
    frontier, visited = levels == depth, levels <= depth
    distances, reached = np.where(visited, levels, -1), zeros(n, bool)
    reached[targets[np.repeat(frontier, degrees)]] = True
    reached &= ~visited
    arguments = {"starts": starts, "targets": targets, "frontier": frontier, "visited": visited}
    arguments |= {"depth": depth, "distances": distances, "reached": zeros(n, bool)}
    expected = {"distances": np.where(reached, depth + 1, distances), "reached": reached}
    return Problem(*covering(n, 256), arguments, {"n": n}, expected)


@benchmark(small=300, cpu=1 << 17, gpu=1 << 22)
def triangle_count(n):
    """Vertex `v` is joined to about 8 of the next 32. Bit `k` of its mask is for `v + 1 + k`."""
    masks = np.bitwise_and(*integers((2, n), 0, 2**32, dtype=np.uint32))
    masks[-32:] &= np.uint32((1 << np.arange(31, -1, -1)) - 1)
    edges = np.flatnonzero(np.unpackbits(masks.view(np.uint8), bitorder="little").view(bool))
    edges = np.int32(edges)
    starts, targets = starts_of(np.bitwise_count(masks)), (edges >> 5) + 1 + (edges & 31)
    triangles = zeros(n, np.int32)
    for step in range(1, 32):
        ours, theirs = masks[:-step], masks[step:]
        triangles[:-step] += (ours >> (step - 1) & 1) * np.bitwise_count(ours >> step & theirs)
    arguments = {"starts": starts, "targets": targets, "triangles": zeros(n, np.int32)}
    return Problem(*covering(n, 256), arguments, {"n": n}, {"triangles": triangles})
