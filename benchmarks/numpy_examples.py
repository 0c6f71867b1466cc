"""Times the kernels of the examples that use NumPy, beside the same algorithms in CUDA C++.

Each is checked against C++ first. C++ gets the best of four block sizes. The compile time is that
of a first launch with no disk cache, in a process that has already compiled one small kernel.
"""

import argparse
import functools
import os
import runpy
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from harness import cuda_cpp

import fencepost as fp

BLOCKS = (64, 128, 256, 512)


def example(name):
    return runpy.run_path(str(Path(__file__).parent.parent / "examples" / f"{name}.py"))


def cases():
    """Yields each kernel, its shape, its arguments, and the sizes that C++ takes after those."""
    fem = example("finite_elements")
    points, tets = fem["cube_mesh"](80)
    starts, columns = fem["sparsity"](tets, len(points))
    values = np.zeros(len(columns), np.float32)
    yield fem["assemble"], (len(tets),), [points, tets, starts, columns, values], [len(tets)]

    mpm, count, cells, dt = example("material_points"), 4_000_000, 2048, np.float32(2e-6)
    state = mpm["snow"](count, cells)
    # Simulations keep their particles roughly in the order of their cells.
    order = np.lexsort(np.int32(state[0] * cells).T[::-1])
    state = [*(fp.asarray(each[order]) for each in state[:5]), fp.asarray(state[5])]
    rng = np.random.default_rng(1)
    state[3] = fp.asarray(np.float32(np.eye(2) + rng.normal(0, 0.01, (count, 2, 2))))
    x, v, affine, *_, _ = given = [each.numpy() for each in state]
    yield mpm["scatter_all"], (count,), [*given, dt], [count, cells]
    mpm["scatter_all"].over(count)(*state, dt)
    yield mpm["update_nodes"], (cells, cells), [state[5].numpy(), dt], [cells]
    mpm["update_nodes"].over((cells, cells))(state[5], dt)
    yield mpm["gather_all"], (count,), [x, v, affine, state[5].numpy(), dt], [count, cells]

    lattice, shape = example("lattice_boltzmann"), (2048, 4096)
    old, solid = lattice["channel"](*shape)
    old *= np.float32(rng.uniform(0.99, 1.01, shape))
    yield lattice["step"], shape, [old, np.zeros_like(old), solid, np.float32(1.8)], shape


def measure(module, kernel, shape, given, sizes):
    def on_gpu():
        return [fp.asarray(x) if isinstance(x, np.ndarray) else x for x in given]

    ours, theirs, name = on_gpu(), on_gpu(), kernel.__name__
    contenders = {"fencepost": functools.partial(kernel.over(shape), *ours)}
    start = time.perf_counter()
    contenders["fencepost"]()
    seconds = time.perf_counter() - start
    for block in BLOCKS:
        grid = -(-shape[-1] // block), *shape[:-1]
        contenders[block] = cuda_cpp.launcher(module, name, grid, block, *theirs, *sizes)
    contenders[BLOCKS[0]]()
    for a, b in zip(ours, theirs, strict=True):
        if isinstance(a, fp.Array) and a.dtype == np.float32:
            found, expected = a.numpy(), b.numpy()
            if not abs(found - expected).max() <= 1e-3 * abs(expected).max():
                sys.exit(f"{name}: the results differ")
    times = cuda_cpp.median_seconds(contenders)
    own, best = times.pop("fencepost"), min(times.values())
    used = kernel.over(shape).compile_launch(*ours).resources
    print(
        f"| `{name}` | {own * 1e6:.1f} | {best * 1e6:.1f} | {best / own:.2f} | {used.registers} "
        f"| {used.stack_bytes} | {seconds:.2f} |",
        flush=True,
    )
    return best / own


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    os.environ["FENCEPOST_CACHE"] = "off"
    fp.map(np.exp, fp.zeros(1, np.float32)).item()
    module = cuda_cpp.load(cuda_cpp.cubin(Path(__file__).with_suffix(".cu")))
    print(f"On an {cuda_cpp.gpu_name()}, in microseconds:\n")
    print("| kernel | fencepost | C++ | speed | registers | stack bytes | seconds to compile |")
    print("|---|---|---|---|---|---|---|")
    speeds = [measure(module, *case) for case in cases()]
    print(
        f"\nThe mean is {statistics.geometric_mean(speeds):.2f}, and the worst {min(speeds):.2f}."
    )


if __name__ == "__main__":
    main()
