"""Dynamic programming in fencepost."""

import numpy as np

import fencepost as fp

THREADS = 256
FAR = 1_000_000_000
LETTERS = 24


@fp.kernel
def pathfinder(wall, before, after):
    """Extends the cheapest paths down all rows of `wall`. Blocks overlap by a column per row."""
    costs = fp.shared((2, THREADS), np.int32)
    rows, width = wall.shape
    t = fp.thread_idx.x
    j = fp.block_idx.x * (THREADS - 2 * rows) - rows + t
    inside = 0 <= j < width
    costs[0, t] = before[j] if inside else FAR
    fp.block.sync()
    left, right = max(t - 1, 0), min(t + 1, THREADS - 1)
    for row in range(rows):
        old = row % 2
        best = min(costs[old, left], costs[old, t], costs[old, right])
        costs[1 - old, t] = best + wall[row, j] if inside else FAR
        fp.block.sync()
    if inside and rows <= t < THREADS - rows:
        after[j] = costs[rows % 2, t]


@fp.kernel
def edit_distance(words, query, distances):
    """A thread finds the Levenshtein distance of one word, and keeps one row of the table."""
    w = fp.global_idx.x
    if w < len(words):
        row = fp.local(LETTERS + 1, np.int32)
        for j in range(LETTERS + 1):
            row[j] = j
        for i in range(len(query)):
            diagonal = row[0]
            row[0] = i + 1
            for j in range(LETTERS):
                above = row[j + 1]
                cost = 0 if words[w, j] == query[i] else 1
                row[j + 1] = min(above + 1, row[j] + 1, diagonal + cost)
                diagonal = above
        distances[w] = row[LETTERS]


@fp.kernel
def floyd_warshall(distances, k):
    """One step, which shortens the paths that gain by going through vertex `k`."""
    i, j = fp.index()
    through = distances[i, k] + distances[k, j]
    if through < distances[i, j]:
        distances[i, j] = through
