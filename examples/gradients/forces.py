"""Forces from a potential: a chain with springs and stiff joints, whose energy is all it states."""

import numpy as np

import fencepost as fp


def joint_energy(points):
    """The energy of three points in a row: of the second spring, and of the bend between both."""
    a, b = points[1] - points[0], points[2] - points[1]
    cosine = a @ b / (np.linalg.norm(a) * np.linalg.norm(b))
    return 50 * (np.linalg.norm(b) - 1) ** 2 + 3 * (1 - cosine)


@fp.kernel
def add_forces(x, forces):
    i = fp.index()
    slopes = fp.grad(joint_energy)(x[i : i + 3])
    for k in range(3):
        fp.atomic.add(forces, i + k, -slopes[k], order="relaxed")


def main():
    rng = np.random.default_rng(0)
    x = np.cumsum(rng.normal([1, 0, 0], 0.2, (1000, 3)), axis=0)
    forces = fp.zeros(x.shape)
    add_forces.over(len(x) - 2)(fp.asarray(x), forces)

    def energy(x):
        return sum(joint_energy(x[i : i + 3]) for i in range(len(x) - 2))

    move = 1e-6 * rng.normal(size=x.shape)
    work, drop = (forces.numpy() * 2 * move).sum(), energy(x - move) - energy(x + move)
    assert np.isclose(work, drop, rtol=1e-6, atol=0)
    print(f"Over a small move the forces do the work {work:.6e}, and the energy drops {drop:.6e}.")


if __name__ == "__main__":
    main()
