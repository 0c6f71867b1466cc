"""Particle kernels for numba-cuda."""

from numba import cuda
from numpy import float32

CUTOFF = float32(2.5)


@cuda.jit
def lennard_jones(positions, counts, neighbours, forces):
    i = cuda.grid(1)
    if i < len(positions):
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


@cuda.jit
def charge_deposit(x, y, charge, mesh):
    p = cuda.grid(1)
    if p < len(charge):
        n, m = mesh.shape
        i, j = int(y[p]), int(x[p])
        dy, dx, q = y[p] - float32(i), x[p] - float32(j), charge[p]
        below, right = (i + 1) % n, (j + 1) % m
        one = float32(1)
        cuda.atomic.add(mesh, (i, j), q * (one - dy) * (one - dx))
        cuda.atomic.add(mesh, (i, right), q * (one - dy) * dx)
        cuda.atomic.add(mesh, (below, j), q * dy * (one - dx))
        cuda.atomic.add(mesh, (below, right), q * dy * dx)
