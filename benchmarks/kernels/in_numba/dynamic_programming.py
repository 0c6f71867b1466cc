"""Dynamic programming for numba-cuda."""

from numba import cuda
from numpy import int32

THREADS = 256
FAR = 1_000_000_000
LETTERS = 24
ROW = LETTERS + 1


@cuda.jit
def pathfinder(wall, before, after):
    costs = cuda.shared.array((2, THREADS), int32)
    rows, width = wall.shape
    t = cuda.threadIdx.x
    j = cuda.blockIdx.x * (THREADS - 2 * rows) - rows + t
    inside = 0 <= j < width
    costs[0, t] = before[j] if inside else FAR
    cuda.syncthreads()
    left, right = max(t - 1, 0), min(t + 1, THREADS - 1)
    for row in range(rows):
        old = row % 2
        best = min(costs[old, left], costs[old, t], costs[old, right])
        costs[1 - old, t] = best + wall[row, j] if inside else FAR
        cuda.syncthreads()
    if inside and rows <= t < THREADS - rows:
        after[j] = costs[rows % 2, t]


@cuda.jit
def edit_distance(words, query, distances):
    w = cuda.grid(1)
    if w < len(words):
        row = cuda.local.array(ROW, int32)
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


@cuda.jit
def floyd_warshall(distances, k):
    j, i = cuda.grid(2)
    if i < distances.shape[0] and j < distances.shape[1]:
        through = distances[i, k] + distances[k, j]
        if through < distances[i, j]:
            distances[i, j] = through
