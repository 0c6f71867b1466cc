"""Particle kernels for Numba on the CPU."""

from numba import njit, prange
from numpy import float32

CUTOFF = float32(2.5)


@njit(parallel=True)
def lennard_jones(positions, counts, neighbours, forces):
    for i in prange(len(positions)):
        x, y, z = positions[i, 0], positions[i, 1], positions[i, 2]
        fx = fy = fz = float32(0)
        for k in range(counts[i]):
            j = neighbours[k, i]
            dx, dy, dz = x - positions[j, 0], y - positions[j, 1], z - positions[j, 2]
            squared = dx * dx + dy * dy + dz * dz
            if squared < CUTOFF * CUTOFF:
                inverse2 = float32(1) / squared
                inverse6 = inverse2 * inverse2 * inverse2
                scale = float32(24) * inverse2 * inverse6 * (float32(2) * inverse6 - float32(1))
                fx += scale * dx
                fy += scale * dy
                fz += scale * dz
        forces[i, 0], forces[i, 1], forces[i, 2] = fx, fy, fz
