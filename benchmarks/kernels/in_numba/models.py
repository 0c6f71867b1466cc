"""Kernels for statistical and financial models, for numba-cuda."""

import math

from numba import cuda
from numpy import float32, float64

STEPS = 256
ENDS = STEPS + 1
LEVELS = 2 * STEPS + 1
UNKNOWNS = 8


@cuda.jit
def american_put(spots, strikes, years, volatilities, rate, prices):
    payoffs = cuda.shared.array(LEVELS, float64)
    values = cuda.shared.array((2, ENDS), float64)
    option, t, threads = cuda.blockIdx.x, cuda.threadIdx.x, cuda.blockDim.x
    spot, strike = spots[option], strikes[option]
    dt = years[option] / STEPS
    jump = volatilities[option] * math.sqrt(dt)
    up, down, growth = math.exp(jump), math.exp(-jump), math.exp(rate * dt)
    chance = (growth - down) / (up - down)
    rise, fall = chance / growth, (1 - chance) / growth
    for k in range(t, LEVELS, threads):
        payoffs[k] = max(strike - spot * math.exp(jump * (k - STEPS)), 0.0)
    cuda.syncthreads()
    for j in range(t, ENDS, threads):
        values[STEPS % 2, j] = payoffs[2 * j]
    cuda.syncthreads()
    for step in range(STEPS - 1, -1, -1):
        now, later = step % 2, (step + 1) % 2
        for j in range(t, step + 1, threads):
            held = rise * values[later, j + 1] + fall * values[later, j]
            values[now, j] = max(held, payoffs[STEPS + 2 * j - step])
        cuda.syncthreads()
    if t == 0:
        prices[option] = values[0, 0]


@cuda.jit
def cholesky_solve(matrices, targets, solutions):
    s = cuda.grid(1)
    if s < len(matrices):
        lower = cuda.local.array((UNKNOWNS, UNKNOWNS), float32)
        x = cuda.local.array(UNKNOWNS, float32)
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
        for i in range(UNKNOWNS - 1, -1, -1):
            total = x[i]
            for k in range(i + 1, UNKNOWNS):
                total -= lower[k, i] * x[k]
            x[i] = total / lower[i, i]
        for i in range(UNKNOWNS):
            solutions[s, i] = x[i]


@cuda.jit
def motif_scan(bases, motif, scores):
    i = cuda.grid(1)
    if i < len(scores):
        width = len(motif)
        forward = backward = float32(0)
        for k in range(width):
            base = bases[i + k]
            forward += motif[k, base]
            backward += motif[width - 1 - k, 3 - base]
        scores[i] = max(forward, backward)


@cuda.jit
def boosted_trees(rows, roots, features, thresholds, lefts, rights, leaves, probabilities):
    i = cuda.grid(1)
    if i < len(rows):
        total = float32(0)
        for tree in range(len(roots)):
            node = roots[tree]
            while features[node] >= 0:
                if rows[i, features[node]] < thresholds[node]:
                    node = lefts[node]
                else:
                    node = rights[node]
            total += leaves[node]
        probabilities[i] = float32(1) / (float32(1) + math.exp(-total))
