"""Particle kernels in fencepost."""

import numpy as np

import fencepost as fp

CUTOFF = 2.5


@fp.kernel
def lennard_jones(positions, counts, neighbours, forces):
    i = fp.global_idx.x
    if i < len(positions):
        x, y, z = positions[i]
        fx = fy = fz = np.float32(0)
        for k in range(counts[i]):
            j = neighbours[k, i]
            dx, dy, dz = x - positions[j, 0], y - positions[j, 1], z - positions[j, 2]
            squared = dx * dx + dy * dy + dz * dz
            if squared < CUTOFF * CUTOFF:
                inverse2 = 1 / squared
                inverse6 = inverse2 * inverse2 * inverse2
                scale = 24 * inverse2 * inverse6 * (2 * inverse6 - 1)
                fx += scale * dx
                fy += scale * dy
                fz += scale * dz
        forces[i, 0], forces[i, 1], forces[i, 2] = fx, fy, fz


@fp.kernel
def charge_deposit(x, y, charge, mesh):
    """Shares each particle's charge among the four nearest points of a periodic mesh."""
    p = fp.global_idx.x
    if p < len(charge):
        n, m = mesh.shape
        i, j = int(y[p]), int(x[p])
        dy, dx, q = y[p] - i, x[p] - j, charge[p]
        below, right = (i + 1) % n, (j + 1) % m
        fp.atomic.add(mesh, (i, j), q * (1 - dy) * (1 - dx), order="relaxed")
        fp.atomic.add(mesh, (i, right), q * (1 - dy) * dx, order="relaxed")
        fp.atomic.add(mesh, (below, j), q * dy * (1 - dx), order="relaxed")
        fp.atomic.add(mesh, (below, right), q * dy * dx, order="relaxed")
