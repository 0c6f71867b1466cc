"""Graph kernels for numba-cuda."""

from numba import cuda


@cuda.jit
def breadth_first(starts, targets, frontier, visited, depth, distances, reached):
    v = cuda.grid(1)
    if v < len(frontier) and frontier[v]:
        for edge in range(starts[v], starts[v + 1]):
            w = targets[edge]
            if not visited[w]:
                distances[w] = depth + 1
                reached[w] = True


@cuda.jit
def triangle_count(starts, targets, triangles):
    v = cuda.grid(1)
    if v < len(triangles):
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
