"""Searching, clustering and statistics in fencepost."""

import numpy as np

import fencepost as fp


@fp.kernel
def binary_search(table, keys, places):
    i = fp.global_idx.x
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


@fp.kernel
def k_means(points, centres, labels):
    """Assigns each point, which is a column of `points`, to its nearest centre."""
    i = fp.global_idx.x
    if i < len(labels):
        clusters, features = centres.shape
        nearest, least = 0, np.float32(np.inf)
        for c in range(clusters):
            distance = np.float32(0)
            for f in range(features):
                difference = points[f, i] - centres[c, f]
                distance += difference * difference
            if distance < least:
                nearest, least = c, distance
        labels[i] = nearest


@fp.kernel
def covariance(data, means, out):
    i, j = fp.global_idx.y, fp.global_idx.x
    samples, features = data.shape
    if i <= j < features:
        total = 0.0
        for k in range(samples):
            total += (data[k, i] - means[i]) * (data[k, j] - means[j])
        out[i, j] = out[j, i] = total / (samples - 1)
