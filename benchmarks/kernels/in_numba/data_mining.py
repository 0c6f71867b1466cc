"""Searching, clustering and statistics for numba-cuda."""

import math

from numba import cuda
from numpy import float32


@cuda.jit
def binary_search(table, keys, places):
    i = cuda.grid(1)
    if i < len(keys):
        key = keys[i]
        low, high = 0, len(table)
        while low < high:
            middle = (low + high) // 2
            if table[middle] < key:
                low = middle + 1
            else:
                high = middle
        places[i] = low


@cuda.jit
def k_means(points, centres, labels):
    i = cuda.grid(1)
    if i < len(labels):
        clusters, features = centres.shape
        nearest, least = 0, float32(math.inf)
        for c in range(clusters):
            distance = float32(0)
            for f in range(features):
                difference = points[f, i] - centres[c, f]
                distance += difference * difference
            if distance < least:
                nearest, least = c, distance
        labels[i] = nearest


@cuda.jit
def covariance(data, means, out):
    j, i = cuda.grid(2)
    samples, features = data.shape
    if i <= j < features:
        total = 0.0
        for k in range(samples):
            total += (data[k, i] - means[i]) * (data[k, j] - means[j])
        out[i, j] = out[j, i] = total / (samples - 1)
