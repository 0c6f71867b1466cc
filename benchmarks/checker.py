"""Measures the race checker's time and memory against Numba's CUDA simulator. It needs no GPU."""

import importlib.util
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

KERNELS = Path(__file__).with_name("kernels")
THREADS = 65_536


def problem(name, kernels, threads):
    """Returns a function that times a launch of `threads` threads, and checks its result."""
    rng = np.random.default_rng(0)
    if name == "histogram":
        data = rng.integers(0, 256, 4 * threads, np.uint8)
        given, expected = (data, np.zeros(256, np.int32)), np.bincount(data, minlength=256)
        launch = kernels[name][threads // 256, 256]
    elif name == "transpose":  # a block of 32 by 8 threads takes 32 by 32 elements
        a = rng.random((threads // 128, 512), np.float32)
        given, expected = (a, np.zeros(a.shape[::-1], np.float32)), a.T
        launch = kernels[name][(16, len(a) // 32), (32, 8)]
    else:  # a thread takes 32 elements
        x = rng.integers(0, 9, 32 * threads, np.int32)
        given, expected = (x, np.zeros_like(x)), np.cumsum(x)

        def launch(x, out):
            kernels["fp"].scan(np.add, x, dtype=np.int32, out=out)

    def run():
        given[1][...] = 0
        start = time.perf_counter()
        launch(*given)
        seconds = time.perf_counter() - start
        assert np.array_equal(given[1], expected)
        return seconds

    return run


def kernels_in(folder):
    return runpy.run_path(str(KERNELS / folder / "basics.py"))


def measure_here(who, name, threads):
    """Measures one kernel in this process, under our checker or Numba's simulator."""
    if who == "numba":
        np.row_stack = np.vstack  # Numba imports this, and NumPy 2.5 has dropped it
        return {"seconds": problem(name, kernels_in("in_numba"), threads)()}
    kernels = kernels_in("in_fencepost")
    with kernels["fp"].check():
        first = problem(name, kernels, 4096)()
        run = problem(name, kernels, threads)
        seconds = statistics.median(run() for _ in range(5))
        tracemalloc.start()  # this sees NumPy's arrays, which hold all of the checker's memory
        run()
    return {"first": first, "seconds": seconds, "MB": tracemalloc.get_traced_memory()[1] / 1e6}


def measure(who, name, threads, cache):
    """Runs `measure_here` in a new process, and returns its result."""
    settings = {
        "NUMBA_ENABLE_CUDASIM": "1",
        "FENCEPOST_DEVICE": "cpu",
        "FENCEPOST_CACHE_DIR": cache,
    }
    command = [sys.executable, __file__, who, name, str(threads)]
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=os.environ | settings)
    return json.loads(done.stdout)


def main():
    print("| kernel | first, s | 65,536 threads | for ten times as many | Numba's simulator |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as cache:
        for name in ("histogram", "transpose", "scan"):
            first = measure("fencepost", name, 4096, cache)["first"]
            small, large = (measure("fencepost", name, n, cache) for n in (THREADS, 10 * THREADS))
            cells = [
                f"{first:.1f}",
                f"{small['seconds']:.2f} s, {small['MB']:.0f} MB",
                f"{large['seconds'] / small['seconds']:.1f} and {large['MB'] / small['MB']:.1f}",
                "-" if name == "scan" else "absent",
            ]
            if name != "scan" and importlib.util.find_spec("numba"):
                seconds = measure("numba", name, THREADS, cache)["seconds"]
                cells[-1] = f"{seconds:.0f} s ({seconds / small['seconds']:.0f} times)"
            print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(measure_here(sys.argv[1], sys.argv[2], int(sys.argv[3]))))
    else:
        main()
