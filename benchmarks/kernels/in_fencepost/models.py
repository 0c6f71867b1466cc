"""Kernels for statistical and financial models in fencepost."""

import math

import numpy as np

import fencepost as fp

STEPS = 256
UNKNOWNS = 8


@fp.kernel
def american_put(spots, strikes, years, volatilities, rate, prices):
    """Works back through a binomial tree. A block takes an option."""
    payoffs = fp.shared(2 * STEPS + 1, np.float64)
    values = fp.shared((2, STEPS + 1), np.float64)
    option, t, threads = fp.block_idx.x, fp.thread_idx.x, fp.block_dim.x
    spot, strike = spots[option], strikes[option]
    dt = years[option] / STEPS
    jump = volatilities[option] * math.sqrt(dt)
    up, down, growth = math.exp(jump), math.exp(-jump), math.exp(rate * dt)
    chance = (growth - down) / (up - down)
    rise, fall = chance / growth, (1 - chance) / growth
    for k in range(t, 2 * STEPS + 1, threads):
        payoffs[k] = max(strike - spot * math.exp(jump * (k - STEPS)), 0.0)
    fp.block.sync()
    for j in range(t, STEPS + 1, threads):
        values[STEPS % 2, j] = payoffs[2 * j]
    fp.block.sync()
    for step in range(STEPS - 1, -1, -1):
        now, later = step % 2, (step + 1) % 2
        for j in range(t, step + 1, threads):
            held = rise * values[later, j + 1] + fall * values[later, j]
            values[now, j] = max(held, payoffs[STEPS + 2 * j - step])
        fp.block.sync()
    if t == 0:
        prices[option] = values[0, 0]


@fp.kernel
def cholesky_solve(matrices, targets, solutions):
    """A thread solves one small positive definite system, as in many least-squares fits."""
    s = fp.global_idx.x
    if s < len(matrices):
        lower = fp.local((UNKNOWNS, UNKNOWNS), np.float32)
        x = fp.local(UNKNOWNS, np.float32)
        for i in range(UNKNOWNS):
            for j in range(i + 1):
                total = matrices[s, i, j]
                for k in range(j):
                    total -= lower[i, k] * lower[j, k]
                lower[i, j] = math.sqrt(total) if i == j else total / lower[j, j]
        for i in range(UNKNOWNS):
            total = targets[s, i]
            for k in range(i):
                total -= lower[i, k] * x[k]
            x[i] = total / lower[i, i]
        for i in reversed(range(UNKNOWNS)):
            total = x[i]
            for k in range(i + 1, UNKNOWNS):
                total -= lower[k, i] * x[k]
            x[i] = total / lower[i, i]
        for i in range(UNKNOWNS):
            solutions[s, i] = x[i]


@fp.kernel
def motif_scan(bases, motif, scores):
    """Scores each place in DNA against a weight matrix, and keeps the better of the two strands.

    A, C, G and T are 0 to 3, so a base pairs with 3 minus itself.
    """
    i = fp.global_idx.x
    if i < len(scores):
        width = len(motif)
        forward = backward = np.float32(0)
        for k in range(width):
            base = bases[i + k]
            forward += motif[k, base]
            backward += motif[width - 1 - k, 3 - base]
        scores[i] = max(forward, backward)


@fp.kernel
def boosted_trees(rows, roots, features, thresholds, lefts, rights, leaves, probabilities):
    """Classifies each row with a sum of decision trees. A leaf has a negative feature."""
    i = fp.global_idx.x
    if i < len(rows):
        total = np.float32(0)
        for node in roots:
            while features[node] >= 0:
                if rows[i, features[node]] < thresholds[node]:
                    node = lefts[node]
                else:
                    node = rights[node]
            total += leaves[node]
        probabilities[i] = 1 / (1 + math.exp(-total))
