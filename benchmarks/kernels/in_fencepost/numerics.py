"""Kernels of numerical methods in fencepost."""

import numpy as np

import fencepost as fp

UNKNOWNS = 64
ORDER = 32


def locate(position, n):
    """Returns the cell below a position on an axis of `n` cells, and the distance from it."""
    position = min(max(position, 0), n - 1)
    cell = min(int(position), n - 2)
    return cell, position - cell


def mix(a, b, fraction):
    return a + fraction * (b - a)


@fp.kernel
def advection(density, velocity, dt, out):
    """A semi-Lagrangian step: each cell looks back along the flow, and interpolates there."""
    z, y, x = fp.global_idx.z, fp.global_idx.y, fp.global_idx.x
    depth, height, width = density.shape
    if z < depth and y < height and x < width:
        k, fz = locate(z - dt * velocity[0, z, y, x], depth)
        i, fy = locate(y - dt * velocity[1, z, y, x], height)
        j, fx = locate(x - dt * velocity[2, z, y, x], width)
        a = mix(density[k, i, j], density[k, i, j + 1], fx)
        b = mix(density[k, i + 1, j], density[k, i + 1, j + 1], fx)
        c = mix(density[k + 1, i, j], density[k + 1, i, j + 1], fx)
        d = mix(density[k + 1, i + 1, j], density[k + 1, i + 1, j + 1], fx)
        out[z, y, x] = mix(mix(a, b, fy), mix(c, d, fy), fz)


@fp.kernel
def tridiagonal_solve(lower, diagonal, upper, right, out):
    """The Thomas algorithm. A thread takes a system."""
    s = fp.global_idx.x
    if s < out.shape[1]:
        c = fp.local(UNKNOWNS, np.float64)
        d = fp.local(UNKNOWNS, np.float64)
        c[0] = upper[0, s] / diagonal[0, s]
        d[0] = right[0, s] / diagonal[0, s]
        for i in range(1, UNKNOWNS):
            a = lower[i, s]
            scale = 1 / (diagonal[i, s] - a * c[i - 1])
            c[i] = upper[i, s] * scale
            d[i] = (right[i, s] - a * d[i - 1]) * scale
        x = d[UNKNOWNS - 1]
        out[UNKNOWNS - 1, s] = x
        for i in range(UNKNOWNS - 2, -1, -1):
            x = d[i] - c[i] * x
            out[i, s] = x


@fp.kernel
def matrix_inverse(matrices, out):
    """Gauss-Jordan elimination with partial pivoting.

    A block takes a matrix with the identity beside it, and a thread one column of the two.
    """
    a = fp.shared((ORDER, 2 * ORDER), np.float32)
    m, j = fp.block_idx.x, fp.thread_idx.x
    for i in range(ORDER):
        if j < ORDER:
            a[i, j] = matrices[m, i, j]
        else:
            a[i, j] = 1 if j - ORDER == i else 0
    fp.block.sync()
    for k in range(ORDER):
        p, pivot = k, a[k, k]
        for i in range(k + 1, ORDER):
            if abs(a[i, k]) > abs(pivot):
                p, pivot = i, a[i, k]
        fp.block.sync()
        scaled = a[p, j] / pivot
        a[p, j] = a[k, j]
        a[k, j] = scaled
        fp.block.sync()
        if j > k:
            for i in range(ORDER):
                if i != k:
                    a[i, j] -= a[i, k] * scaled
        fp.block.sync()
    if j >= ORDER:
        for i in range(ORDER):
            out[m, i, j - ORDER] = a[i, j]
