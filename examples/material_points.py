"""A block of snow falls in two dimensions, by the moving least squares material point method.

The three stages of a step are plain NumPy. They run in kernels, and `main` also calls them from
Python loops. The method is that of Hu and others (2018), with Stomakhin's model of snow (2013).
"""

import numpy as np

import fencepost as fp

IDENTITY = np.eye(2, dtype=np.float32)
GRAVITY = np.array([0, -50], np.float32)
MU, LAMBDA, HARDENING = 2000.0, 1400.0, 10.0


def stencil(position, cells):
    """Returns the first of a particle's 3 by 3 nodes, its offset from that, and their weights."""
    base = (position * cells - 0.5).astype(np.int32)
    offset = position * cells - base.astype(np.float32)
    return (
        base,
        offset,
        [0.5 * (1.5 - offset) ** 2, 0.75 - (offset - 1) ** 2, 0.5 * (offset - 0.5) ** 2],
    )


def scatter(p, x, v, affine, strain, packing, grid, dt):
    """Updates one particle's deformation, and adds its momentum and mass to the grid."""
    cells = len(grid)
    base, offset, w = stencil(x[p], cells)
    u, stretch, vh = np.linalg.svd((IDENTITY + dt * affine[p]) @ strain[p])
    elastic = np.clip(stretch, 0.975, 1.0045)  # the rest of the deformation is permanent
    packing[p] *= np.prod(stretch / elastic)
    f = strain[p] = u * elastic @ vh
    j, stiffness = elastic.prod(), np.exp(HARDENING * (1 - packing[p]))
    stress = stiffness * (2 * MU * (f - u @ vh) @ f.T + LAMBDA * j * (j - 1) * IDENTITY)
    flow = affine[p] - 4 * dt * cells**2 * stress
    for a, b in np.ndindex(3, 3):
        distance = (np.array([a, b], np.float32) - offset) / cells
        share = w[a][0] * w[b][1] * np.append(v[p] + flow @ distance, np.float32(1))
        fp.atomic.add(grid, (base[0] + a, base[1] + b), share, order="relaxed")


def update_node(index, grid, dt):
    """Turns one node's momentum into its velocity, which may not point into a wall."""
    node = grid[index]
    if node[2] > 0:
        velocity = node[:2] / node[2] + dt * GRAVITY
        for axis in range(2):
            if (index[axis] < 3 and velocity[axis] < 0) or (
                index[axis] > len(grid) - 4 and velocity[axis] > 0
            ):
                velocity[axis] = 0
        node[:2] = velocity


def gather(p, x, v, affine, grid, dt):
    """Gives one particle the grid's velocity and its gradient, and moves it."""
    cells = len(grid)
    base, offset, w = stencil(x[p], cells)
    velocity, gradient = np.zeros(2, np.float32), np.zeros((2, 2), np.float32)
    for a, b in np.ndindex(3, 3):
        share = w[a][0] * w[b][1] * grid[base[0] + a, base[1] + b, :2]
        velocity += share
        gradient += 4 * cells * np.outer(share, np.array([a, b], np.float32) - offset)
    v[p], affine[p] = velocity, gradient
    x[p] += dt * velocity


@fp.kernel
def scatter_all(x, v, affine, strain, packing, grid, dt):
    scatter(fp.index(), x, v, affine, strain, packing, grid, dt)


@fp.kernel
def update_nodes(grid, dt):
    update_node(fp.index(), grid, dt)


@fp.kernel
def gather_all(x, v, affine, grid, dt):
    gather(fp.index(), x, v, affine, grid, dt)


def step(x, v, affine, strain, packing, grid, dt):
    grid[...] = 0
    scatter_all.over(len(x))(x, v, affine, strain, packing, grid, dt)
    update_nodes.over(grid.shape[:2])(grid, dt)
    gather_all.over(len(x))(x, v, affine, grid, dt)


def step_in_python(x, v, affine, strain, packing, grid, dt):
    grid[...] = 0
    for p in range(len(x)):
        scatter(p, x, v, affine, strain, packing, grid, dt)
    for index in np.ndindex(grid.shape[:2]):
        update_node(index, grid, dt)
    for p in range(len(x)):
        gather(p, x, v, affine, grid, dt)


def snow(count, cells):
    """Returns the arrays of a step, for a spinning block that is about to hit the floor."""
    x = np.random.default_rng(0).uniform([0.3, 2.6 / cells], [0.7, 0.5], (count, 2))
    v = (x - 0.4) @ [[0, 3], [-3, 0]] - [0, 4]
    strain = np.tile(IDENTITY, (count, 1, 1))
    given = x, v, np.zeros_like(strain), strain, np.ones(count), np.zeros((cells, cells, 3))
    return [each.astype(np.float32) for each in given]


def main():
    expected, dt = snow(150, 16), np.float32(3e-4)
    found = [fp.asarray(each, copy=True) for each in expected]
    for _ in range(10):
        step(*found, dt=dt)
        step_in_python(*expected, dt=dt)
    assert expected[4].min() < 0.999  # the floor has packed some of the snow
    for ours, theirs in zip(found[:5], expected, strict=False):
        np.testing.assert_allclose(ours.numpy(), theirs, atol=1e-3 * abs(theirs).max())
    print(f"Ten steps of {len(expected[0])} particles on {found[0].device} match Python's.")


if __name__ == "__main__":
    main()
