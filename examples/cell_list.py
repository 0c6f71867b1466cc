"""Soft discs in a periodic box. A cell list, sorted anew at each step, finds their neighbours."""

from typing import NamedTuple

import numpy as np

import fencepost as fp

SIDE, STIFFNESS, STEP = 24, 50.0, 0.005
"""The box is `SIDE` cells wide. A cell is as wide as a disc, so only near cells' discs touch."""


class Disc(NamedTuple):
    x: np.float64
    y: np.float64
    vx: np.float64
    vy: np.float64


def cell_of(disc):
    return int(disc.y) % SIDE * SIDE + int(disc.x) % SIDE


def push(dx, dy):
    """The force on a disc from one at that offset, or from the nearest of its periodic images."""
    dx, dy = dx - SIDE * np.rint(dx / SIDE), dy - SIDE * np.rint(dy / SIDE)
    distance = np.maximum(np.hypot(dx, dy), 1e-12)
    strength = STIFFNESS * np.minimum(distance - 1, 0) / distance
    return strength * dx, strength * dy


@fp.kernel
def advance(discs, starts, out):
    disc, fx, fy = discs[fp.index()], 0.0, 0.0
    row, column = divmod(cell_of(disc), SIDE)
    for down in range(-1, 2):
        for right in range(-1, 2):
            cell = (row + down) % SIDE * SIDE + (column + right) % SIDE
            for other in discs[starts[cell] : starts[cell + 1]]:
                px, py = push(other.x - disc.x, other.y - disc.y)
                fx, fy = fx + px, fy + py
    vx, vy = disc.vx + STEP * fx, disc.vy + STEP * fy
    out[fp.index()] = Disc((disc.x + STEP * vx) % SIDE, (disc.y + STEP * vy) % SIDE, vx, vy)


def cell_list(discs, cells):
    """Returns the discs in the order of their cells, and where each cell's discs start."""
    ordered = fp.sort(discs, key=cell_of)
    return ordered, fp.searchsorted(fp.map(cell_of, ordered), cells)


def kinetic_energy(disc):
    return (disc.vx**2 + disc.vy**2) / 2


def with_numpy(start, steps):
    """The same simulation over all pairs. Returns each disc's kinetic energy."""
    x, y, vx, vy = start
    for _ in range(steps):
        fx, fy = (each.sum(axis=1) for each in push(x - x[:, None], y - y[:, None]))
        vx, vy = vx + STEP * fx, vy + STEP * fy
        x, y = (x + STEP * vx) % SIDE, (y + STEP * vy) % SIDE
    return kinetic_energy(Disc(x, y, vx, vy))


def main(count=400, steps=10):
    rng = np.random.default_rng(0)
    start = [*rng.uniform(0, SIDE, (2, count)), *rng.normal(0, 4, (2, count))]
    discs, cells = fp.map(Disc, *map(fp.asarray, start)), fp.arange(SIDE * SIDE + 1)
    for _ in range(steps):
        advance.over(count)(*cell_list(discs, cells), discs)

    ordered, starts = cell_list(discs, cells)
    energies = fp.reduce(np.add, ordered, transform=kinetic_energy, segments=starts)
    fast = fp.filter(lambda disc: kinetic_energy(disc) > 30, ordered)
    expected = with_numpy(start, steps)
    np.testing.assert_allclose(fp.reduce(np.add, energies).item(), expected.sum())
    assert len(fast) == np.count_nonzero(expected > 30)
    hottest = divmod(fp.argmax(energies).item(), SIDE)
    print(
        f"{count} discs on {discs.device}: {len(fast)} are fast, and the hottest cell is {hottest}."
    )


if __name__ == "__main__":
    main()
