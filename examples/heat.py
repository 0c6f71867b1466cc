"""Heat spreads along a rod. One launch makes every step, with a grid barrier between them."""

import numpy as np

import fencepost as fp

THREADS, STEPS = 128, 40


@fp.kernel
def diffuse(now, then, steps):
    for _ in range(steps):
        # The grid may be smaller than the rod, since all its blocks have to run at once.
        for i in range(1 + fp.global_idx.x, len(now) - 1, fp.global_dim.x):
            then[i] = (now[i - 1] + now[i + 1]) / 4 + now[i] / 2
        fp.grid.sync()
        now, then = then, now


def main():
    rod = np.random.default_rng(0).random(2000)
    now, then = fp.asarray(rod), fp.asarray(rod)
    blocks = min(len(rod) // THREADS, diffuse.max_blocks(THREADS, now, then, STEPS))
    diffuse[blocks, THREADS](now, then, STEPS)
    for _ in range(STEPS):
        rod[1:-1] = (rod[:-2] + rod[2:]) / 4 + rod[1:-1] / 2
    np.testing.assert_allclose(now.numpy(), rod)
    print(f"{STEPS} steps in one launch of {blocks} blocks on {now.device} match NumPy's.")


if __name__ == "__main__":
    main()
