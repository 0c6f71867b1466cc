"""Dynamic programming for Numba on the CPU."""

import numpy as np
from numba import njit, prange

LETTERS = 24


@njit(parallel=True)
def edit_distance(words, query, distances):
    for w in prange(len(words)):
        row = np.empty(LETTERS + 1, np.int32)  # Numba hoists this allocation out of the loop.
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
