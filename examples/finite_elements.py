"""Assembles the stiffness matrix of Poisson's equation on tetrahedra, as a sparse matrix.

`add_element` is plain NumPy. It runs in a kernel, and `main` also calls it from a Python loop.
"""

import itertools

import numpy as np

import fencepost as fp

# The gradients of the four linear shape functions on the reference tetrahedron.
REFERENCE = np.array([[-1, -1, -1], [1, 0, 0], [0, 1, 0], [0, 0, 1]], np.float32)


def add_element(e, points, tets, starts, columns, values):
    """Adds one element's 4 by 4 matrix to a matrix in compressed sparse rows."""
    nodes = tets[e].copy()
    corners = points[nodes]
    jacobian = (corners[1:] - corners[0]).T
    gradients = REFERENCE @ np.linalg.inv(jacobian)
    stiffness = abs(np.linalg.det(jacobian)) / 6 * gradients @ gradients.T
    for a in range(4):
        start, end = starts[nodes[a]], starts[nodes[a] + 1]
        for b in range(4):
            at = start + np.searchsorted(columns[start:end], nodes[b])
            fp.atomic.add(values, at, stiffness[a, b], order="relaxed")


@fp.kernel
def assemble(points, tets, starts, columns, values):
    add_element(fp.index(), points, tets, starts, columns, values)


def cube_mesh(n):
    """Returns the points and tetrahedra of a unit cube of n**3 cells. Inner points are moved."""
    grid = np.indices((n + 1,) * 3).reshape(3, -1).T
    is_inner = ((grid > 0) & (grid < n)).all(axis=1, keepdims=True)
    points = (grid + is_inner * np.random.default_rng(0).uniform(-0.15, 0.15, grid.shape)) / n
    first = np.flatnonzero((grid < n).all(axis=1))
    paths = [np.cumsum([0, *steps]) for steps in itertools.permutations([1, n + 1, (n + 1) ** 2])]
    tets = (first[:, None, None] + paths).reshape(-1, 4)
    return points.astype(np.float32, order="C"), tets.astype(np.int32)


def sparsity(tets, count):
    """Returns where each row starts, and the sorted columns of all rows."""
    pairs = np.unique(tets[:, :, None] * np.int64(count) + tets[:, None, :])
    starts = np.searchsorted(pairs // count, np.arange(count + 1))
    return starts.astype(np.int32), (pairs % count).astype(np.int32)


def main():
    points, tets = cube_mesh(4)
    starts, columns = sparsity(tets, len(points))
    values = fp.zeros(len(columns), np.float32)
    assemble.over(len(tets))(*map(fp.asarray, (points, tets, starts, columns)), values)

    expected = np.zeros(len(columns), np.float32)
    for e in range(len(tets)):
        add_element(e, points, tets, starts, columns, expected)
    np.testing.assert_allclose(values.numpy(), expected, atol=1e-5)
    # The energy of u = x is the integral of its squared gradient, which is the cube's volume.
    u = points[:, 0]
    energy = u @ np.add.reduceat(values.numpy() * u[columns], starts[:-1])
    np.testing.assert_allclose(energy, 1, rtol=1e-4)
    print(f"{len(tets)} elements, assembled on {values.device}, match Python's.")


if __name__ == "__main__":
    main()
