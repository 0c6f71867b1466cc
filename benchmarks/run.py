"""Times saxpy and a histogram beside the same algorithms in CUDA C++. Needs a GPU and nvcc."""

import ctypes
import shutil
import sys
from pathlib import Path

import cuda_cpp
import numpy as np

import fencepost as fp

SIZE = 1 << 28
THREADS = 256
BASELINE = "CUDA C++"


@fp.kernel
def saxpy(a, x, y):
    i = fp.global_idx.x
    if i < len(y):
        y[i] = a * x[i] + y[i]


@fp.kernel
def histogram(data, counts):
    local = fp.shared(256, np.int32)
    local[fp.thread_idx.x] = 0
    fp.block.sync()
    for i in range(fp.global_idx.x, len(data), fp.global_dim.x):
        fp.atomic.add(local, data[i], 1, order="relaxed", scope="block")
    fp.block.sync()
    fp.atomic.add(counts, fp.thread_idx.x, local[fp.thread_idx.x], order="relaxed")


def ours(kernel, grid, *arguments):
    unchecked = kernel.options(checked=False)
    return {
        "fencepost, checked=False": lambda: unchecked[grid, THREADS](*arguments),
        "fencepost": lambda: kernel[grid, THREADS](*arguments),
    }


def compare(title, contenders, bytes_moved, output, initial, expected):
    for name, launch in contenders.items():
        output[...] = initial
        launch()
        if not np.allclose(output.numpy(), expected, rtol=1e-6, atol=0):
            sys.exit(f"{title}: the result of {name} is wrong")
    seconds = cuda_cpp.median_seconds(contenders)
    for name, time in seconds.items():
        print(
            f"| {title} | {name} | {time * 1e6:.1f} | {bytes_moved / time / 1e9:.0f} "
            f"| {seconds[BASELINE] / time:.3f} |"
        )


def bench_saxpy(module, random):
    x, y = random.random((2, SIZE), np.float32)
    arguments, grid = (fp.asarray(x), fp.asarray(y)), SIZE // THREADS
    scale, size = ctypes.c_float(2.5), ctypes.c_int(SIZE)
    cpp = cuda_cpp.launcher(module, "saxpy", grid, THREADS, scale, *arguments, size)
    contenders = {BASELINE: cpp, **ours(saxpy, grid, 2.5, *arguments)}
    compare("saxpy, 2 x 1 GiB", contenders, 12 * SIZE, arguments[1], y, 2.5 * x + y)


def bench_histogram(module, random, grid):
    data = random.integers(0, 256, SIZE, np.uint8)
    arguments = fp.asarray(data), fp.zeros(256, np.int32)
    cpp = cuda_cpp.launcher(module, "histogram", grid, THREADS, *arguments, ctypes.c_int(SIZE))
    contenders = {BASELINE: cpp, **ours(histogram, grid, *arguments)}
    title = f"histogram, 256 MiB, {grid} blocks"
    compare(title, contenders, SIZE, arguments[1], 0, np.bincount(data))


def main():
    if fp.zeros(1).device == "cpu" or not shutil.which("nvcc"):
        sys.exit("The benchmarks need an NVIDIA GPU, and nvcc on the path.")
    target = saxpy.compile(signature="float, float32[::1], float32[::1]").target
    module = cuda_cpp.build(Path(__file__).with_name("kernels.cu"), target)
    random = np.random.default_rng(0)
    print(f"{cuda_cpp.gpu_name()} ({target})\n")
    print("| kernel | written in | microseconds | GB/s | speed against CUDA C++ |")
    print("|---|---|---|---|---|")
    bench_saxpy(module, random)
    for grid in (512, 4096):
        bench_histogram(module, random, grid)


if __name__ == "__main__":
    main()
