"""Rodinia's Pathfinder, edit distances, and a step of PolyBench's Floyd-Warshall."""

import numpy as np
from harness.data import covering, integers, sample, zeros
from harness.problem import Problem, Sample, benchmark


@benchmark(small=500, gpu=1 << 22)
def pathfinder(width):
    rows = 20
    wall, before = integers((rows, width), 0, 10), integers(width, 0, 100, seed=1)
    costs = before
    for row in wall:
        padded = np.pad(costs, 1, mode="edge")
        costs = row + np.minimum(costs, np.minimum(padded[:-2], padded[2:]))
    arguments = {"wall": wall, "before": before, "after": zeros(width, np.int32)}
    grid = -(-width // (256 - 2 * rows))
    return Problem(grid, 256, arguments, {"rows": rows, "width": width}, {"after": costs})


@benchmark(small=300, cpu=1 << 16, gpu=1 << 21)
def edit_distance(n):
    """Words of 24 letters are compared with one of 30, over an alphabet of four."""
    words, query = integers((n, 24), 0, 4, dtype=np.uint8), integers(30, 0, 4, 1, np.uint8)
    chosen, steps = sample(n, 16384), np.arange(25)
    row = np.tile(steps, (len(chosen), 1))
    for letter in query:
        replaced = row[:, :-1] + (words[chosen] != letter)
        row += 1
        row[:, 1:] = np.minimum(row[:, 1:], replaced)
        row = np.minimum.accumulate(row - steps, axis=1) + steps
    arguments = {"words": words, "query": query, "distances": zeros(n, np.int32)}
    expected = {"distances": Sample((chosen,), row[:, -1])}
    return Problem(*covering(n, 256), arguments, {"n": n, "query_length": len(query)}, expected)


@benchmark(small=44, gpu=8192)
def floyd_warshall(n):
    """About one distance in six gets shorter."""
    distances, k = integers((n, n), 1, 1000), n // 3
    np.fill_diagonal(distances, 0)
    expected = {"distances": np.minimum(distances, distances[:, k, None] + distances[k])}
    arguments, launch = {"distances": distances, "k": k}, covering((n, n), (32, 8))
    return Problem(*launch, arguments, {"n": n}, expected, over=(n, n), starts_afresh=True)
