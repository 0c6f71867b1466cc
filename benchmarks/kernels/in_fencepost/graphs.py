"""Graph kernels in fencepost. The edges of vertex `v` are `starts[v]` up to `starts[v + 1]`."""

import fencepost as fp


@fp.kernel
def breadth_first(starts, targets, frontier, visited, depth, distances, reached):
    """One level of the search. Threads that reach the same vertex store the same values."""
    v = fp.global_idx.x
    if v < len(frontier) and frontier[v]:
        for edge in range(starts[v], starts[v + 1]):
            w = targets[edge]
            if not visited[w]:
                distances[w] = depth + 1
                reached[w] = True


@fp.kernel
def triangle_count(starts, targets, triangles):
    """Merges sorted lists of neighbours. Each edge is stored once, at its lower vertex."""
    v = fp.global_idx.x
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
