"""A kernel and its gradient on the CPU, beside Warp's. It needs `pip install warp-lang`.

    python benchmarks/gradients_on_cpu.py

It takes the kernels in `kernels/in_warp`, and first checks that the two gradients agree.
"""

import os
import statistics
import time

import numpy as np
import warp as wp
from harness import contenders
from harness.suite import BENCHMARKS
from kernels.in_warp import basics

import fencepost as fp

SIZES = {"saxpy": 1 << 24, "stencil": 4096, "black_scholes": 1 << 22, "sparse_product": 1 << 20}
ROUNDS = 9


def in_fencepost(name, problem, adjoints):
    kernel, launch = contenders.Fencepost().kernel("basics", name), (problem.grid, problem.block)
    forward, derived, given = kernel[launch], fp.vjp(kernel)[launch], problem.arguments.values()
    return lambda: (forward(*given), derived(*given, adjoints=adjoints))


def in_warp(name, problem, adjoints):
    def shared(x, adjoint=None):
        if not np.ndim(x):
            return x
        array = wp.array(x, copy=False, device="cpu")
        array.grad = None if adjoint is None else shared(adjoint)
        return array

    given = [shared(a, adjoints.get(x)) for x, a in problem.arguments.items()]
    others = [getattr(x, "grad", 0.0) for x in given]  # as `wp.Tape` passes them
    launch = getattr(basics, name), given[-1].shape, given
    return lambda: (
        wp.launch(*launch, device="cpu"),
        wp.launch(*launch, adj_inputs=others, adjoint=True, device="cpu"),
    )


def compare(name):
    """Returns the median time of each compiler. They take turns, and each has its own adjoints."""
    problem = BENCHMARKS[name].build(SIZES[name])
    floats = {x: a for x, a in problem.arguments.items() if np.ndim(a) and a.dtype.kind == "f"}
    ours, theirs = ({x: np.empty_like(a) for x, a in floats.items()} for _ in range(2))
    runs = (in_fencepost(name, problem, ours), ours), (in_warp(name, problem, theirs), theirs)
    times = [], []
    for _ in range(1 + ROUNDS):
        for (run, adjoints), taken in zip(runs, times, strict=True):
            for array in adjoints.values():
                array[...] = 1
            start = time.perf_counter()
            run()
            taken.append(time.perf_counter() - start)
    for x in floats:
        np.testing.assert_allclose(ours[x], theirs[x], 1e-3, 1e-4, err_msg=x)
    return [statistics.median(taken[1:]) for taken in times]


def main():
    os.environ["FENCEPOST_DEVICE"] = "cpu"
    rows = {name: compare(name) for name in SIZES}
    print(f"Warp {wp.__version__}, on {len(os.sched_getaffinity(0))} cores")
    print("| kernel | fencepost, ms | Warp, ms | speed against Warp |")
    for name, (ours, theirs) in rows.items():
        print(f"| {name} | {ours * 1e3:.1f} | {theirs * 1e3:.1f} | {theirs / ours:.2f} |")


if __name__ == "__main__":
    main()
