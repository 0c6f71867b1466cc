"""Option prices, small linear systems, a search for a DNA motif, and boosted decision trees."""

import numpy as np
from harness.data import covering, floats, integers, sample, zeros
from harness.problem import Problem, Sample, benchmark


@benchmark(small=4, gpu=8192)
def american_put(n):
    """The tree is that of Cox, Ross and Rubinstein, with 256 steps, in float64."""
    steps, rate, i = 256, 0.04, sample(n, 128)
    spots, strikes = floats(n, 80, 120, 0, np.float64), floats(n, 80, 120, 1, np.float64)
    years, volatilities = floats(n, 0.25, 2, 2, np.float64), floats(n, 0.1, 0.5, 3, np.float64)
    dt = years[i] / steps
    up, growth = np.exp(volatilities[i] * np.sqrt(dt)), np.exp(rate * dt)
    chance, values = (growth - 1 / up) / (up - 1 / up), np.zeros((steps + 2, len(i)))
    for step in range(steps, -1, -1):
        held = (chance * values[1:] + (1 - chance) * values[:-1]) / growth
        stock = spots[i] * up ** np.arange(-step, step + 1, 2)[:, None]
        values = np.maximum(held, strikes[i] - stock)
    arguments = {"spots": spots, "strikes": strikes, "years": years, "volatilities": volatilities}
    arguments |= {"rate": rate, "prices": zeros(n, np.float64)}
    return Problem(n, 128, arguments, {}, {"prices": Sample((i,), values[0])}, 1e-9)


@benchmark(small=150, gpu=1_000_000)
def cholesky_solve(systems):
    factors, targets = floats((systems, 8, 8), -1, 1), floats((systems, 8), -1, 1, seed=1)
    matrices, i = factors @ factors.transpose(0, 2, 1), sample(systems, 4096)
    matrices += np.eye(8, dtype=np.float32)
    solutions = np.linalg.solve(np.float64(matrices[i]), targets[i, :, None])[..., 0]
    arguments = {"matrices": matrices, "targets": targets, "solutions": zeros((systems, 8))}
    expected = {"solutions": Sample((i,), solutions)}
    return Problem(*covering(systems, 128), arguments, {"systems": systems}, expected, 1e-4)


@benchmark(small=300, gpu=40_000_000)
def motif_scan(length):
    width = 15
    places = length - width + 1
    bases, shares = integers(length, 0, 4, dtype=np.uint8), floats((width, 4), 0.02, 1, seed=1)
    motif = np.log2(4 * shares / shares.sum(1, keepdims=True))
    i, k = sample(places, 16384), np.arange(width)
    windows = bases[i[:, None] + k]
    scores = np.maximum(motif[k, windows].sum(1), motif[k, 3 - windows[:, ::-1]].sum(1))
    arguments = {"bases": bases, "motif": motif, "scores": zeros(places)}
    sizes, expected = {"places": places, "width": width}, {"scores": Sample((i,), scores)}
    return Problem(*covering(places, 256), arguments, sizes, expected, 1e-5, scale=10)


@benchmark(small=(300, 5), gpu=(200_000, 100))
def boosted_trees(size):
    """Rows have 28 columns. A tree is 3 to 8 levels deep, depending on the path."""
    (n, trees), columns, depth = size, 28, 8
    each = 2 ** (depth + 1) - 1
    nodes, roots = trees * each, each * np.arange(trees, dtype=np.int32)
    place = np.arange(nodes, dtype=np.int32) % each
    is_leaf = (place >= each // 2) | ((place >= 7) & (floats(nodes, seed=1) < 0.15))
    features = np.where(is_leaf, -1, integers(nodes, 0, columns, seed=2))
    lefts = np.where(is_leaf, -1, np.repeat(roots, each) + 2 * place + 1)
    rights = np.where(is_leaf, -1, lefts + 1)
    thresholds, leaves = floats(nodes, 0.1, 0.9, seed=3), floats(nodes, -0.3, 0.3, seed=4)
    rows, i = floats((n, columns)), sample(n, 4096)
    node = np.tile(roots, (len(i), 1))
    for _ in range(depth):
        goes_left = rows[i[:, None], features[node]] < thresholds[node]
        node = np.where(is_leaf[node], node, np.where(goes_left, lefts[node], rights[node]))
    probabilities = 1 / (1 + np.exp(-np.float64(leaves[node]).sum(1)))
    arguments = {"rows": rows, "roots": roots, "features": features, "thresholds": thresholds}
    arguments |= {"lefts": lefts, "rights": rights, "leaves": leaves, "probabilities": zeros(n)}
    sizes = {"n": n, "columns": columns, "trees": trees}
    expected = {"probabilities": Sample((i,), probabilities)}
    return Problem(*covering(n, 256), arguments, sizes, expected, 1e-5)
