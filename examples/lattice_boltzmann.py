"""Flow past a cylinder by the lattice Boltzmann method (D2Q9), drawn as a picture of its vorticity.

`update_cell` is plain NumPy, with NumPy's tables. It runs in a kernel, and `main` also calls it
from a Python loop.

    python examples/lattice_boltzmann.py vortices.png
"""

import runpy
import sys
from pathlib import Path

import numpy as np

import fencepost as fp

STEPS = np.array([[0, 0], [0, 1], [1, 0], [0, -1], [-1, 0], [1, 1], [1, -1], [-1, -1], [-1, 1]])
VELOCITIES = np.float32(STEPS)
WEIGHTS = np.array([16, 4, 4, 4, 4, 1, 1, 1, 1], np.float32) / 36
OPPOSITE = np.array([0, 3, 4, 1, 2, 7, 8, 5, 6])
INFLOW = np.array([0.004, 0.1], np.float32)


def equilibrium(density, velocity):
    along = VELOCITIES @ velocity
    return WEIGHTS * density * (1 + 3 * along + 4.5 * along**2 - 1.5 * (velocity @ velocity))


def update_cell(y, x, old, new, solid, rate):
    """Streams the nine populations into one cell, and relaxes them towards their equilibrium."""
    height, width = solid.shape
    f = np.empty(9, np.float32)
    for q in range(9):
        f[q] = old[q, (y - STEPS[q, 0]) % height, (x - STEPS[q, 1]) % width]
    if solid[y, x]:
        new[:, y, x] = f[OPPOSITE]
    elif x == 0:
        new[:, y, x] = equilibrium(1, INFLOW)
    else:
        density = f.sum()
        new[:, y, x] = f + rate * (equilibrium(density, f @ VELOCITIES / density) - f)


@fp.kernel
def step(old, new, solid, rate):
    y, x = fp.index()
    update_cell(y, x, old, new, solid, rate)


def channel(height, width):
    """Returns the populations of an even flow, and the cells of the cylinder."""
    y, x = np.indices((height, width))
    solid = np.hypot(y - height / 2, x - width / 5) < height / 10
    return np.tile(equilibrium(1, INFLOW)[:, None, None], (1, height, width)), solid


def flow(height, width, steps, rate=1.8):
    populations, solid = channel(height, width)
    old, new, solid = fp.asarray(populations), fp.asarray(populations, copy=True), fp.asarray(solid)
    for _ in range(steps):
        step.over(solid.shape)(old, new, solid, rate)
        old, new = new, old
    return old


def picture(populations, solid):
    """Returns an image that is red where the fluid turns one way, and blue where it turns back."""
    down, right = np.tensordot(VELOCITIES.T, populations, 1) / populations.sum(axis=0)
    spin = np.clip(80 * (np.gradient(down, axis=1) - np.gradient(right, axis=0)), -1, 1)
    colours = np.stack([1 + np.minimum(spin, 0), 1 - abs(spin), 1 - np.maximum(spin, 0)], axis=-1)
    return np.uint8(255 * colours * ~solid[..., None])


def main():
    old, solid = channel(12, 20)
    for _ in range(5):
        new = np.empty_like(old)
        for y, x in np.ndindex(solid.shape):
            update_cell(y, x, old, new, solid, 1.8)
        old = new
    found = flow(12, 20, 5)
    np.testing.assert_allclose(found.numpy(), old, atol=1e-6)
    print(f"Five steps on {found.device} match Python's.")


if __name__ == "__main__":
    main()
    output = Path(sys.argv[1] if len(sys.argv) > 1 else "vortices.png")
    write_png = runpy.run_path(str(Path(__file__).with_name("ray_tracer.py")))["write_png"]
    write_png(output, picture(flow(120, 400, 8000).numpy(), channel(120, 400)[1]))
    print(f"Wrote {output}.")
