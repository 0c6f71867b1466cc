"""Clustering for Numba on the CPU."""

import math

from numba import njit, prange
from numpy import float32


@njit(parallel=True)
def k_means(points, centres, labels):
    clusters, features = centres.shape
    for i in prange(len(labels)):
        nearest, least = 0, float32(math.inf)
        for c in range(clusters):
            distance = float32(0)
            for f in range(features):
                difference = points[f, i] - centres[c, f]
                distance += difference * difference
            if distance < least:
                nearest, least = c, distance
        labels[i] = nearest
