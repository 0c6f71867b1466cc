"""Times maps, sums and work on rows beside PyTorch and CUB, or on the CPU beside Numba."""

import argparse
import ctypes
import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import fencepost as fp

SIDE = 1 << 14
SIZE = SIDE * SIDE


@fp.kernel
def add(x, y, out):
    i = fp.index()
    out[i] = x[i] + y[i]


def report(title, seconds, bytes_moved):
    """Prints a table row for each contender. Ours also show their speed relative to each peer."""
    peers = {name: time for name, time in seconds.items() if not name.startswith("fp.")}
    for name, taken in seconds.items():
        ratios = (f"{time / taken:.3f} of {peer}" for peer, time in peers.items())
        against = "" if name in peers else ", ".join(ratios)
        speed = bytes_moved / taken / 1e9
        print(f"| {title} | {name} | {taken * 1e6:.1f} | {speed:.0f} | {against} |", flush=True)


def on_gpu():
    import torch  # noqa: PLC0415
    from harness import cuda_cpp  # noqa: PLC0415

    library = cuda_cpp.library(Path(__file__).with_suffix(".cu"))
    x, y = torch.rand(2, SIZE, device="cuda")
    out, scratch = torch.empty_like(x), torch.empty(1 << 27, dtype=torch.uint8, device="cuda")
    square, other = x.view(SIDE, SIDE), y.view(SIDE, SIDE)

    def cpp(name, result, *tensors):
        pointers = [ctypes.c_void_p(tensor.data_ptr()) for tensor in tensors]
        if getattr(library, name)(*pointers, SIZE, ctypes.c_size_t(len(scratch))):
            sys.exit(f"`{name}` failed in CUDA C++")
        return result

    def compare(title, bytes_moved, expected, contenders, tolerance=0.0, rounds=(15, 10)):
        """Checks each contender's result against `expected`, then times them all."""
        for name, run in contenders.items():
            out.fill_(-1)
            result = run()
            result = out if result is None else torch.from_dlpack(result)
            result = result.to(expected.dtype)
            if not (
                result.equal(expected) or (tolerance and result.allclose(expected, tolerance, 0))
            ):
                sys.exit(f"{title}: the result of {name} is wrong")
        report(title, cuda_cpp.median_seconds(contenders, *rounds), bytes_moved)

    sums = {
        "torch": lambda: torch.add(x, y),
        "CUDA C++": lambda: cpp("add", out, x, y, out),
        "fp.over": lambda: add.over(SIZE)(x, y, out),
        "fp.map": lambda: fp.map(lambda x, y: x + y, x, y),
    }
    compare("x + y", 12 * SIZE, x + y, sums)
    totals = {
        "CUB": lambda: cpp("sum", out[0], x, out, scratch),
        "fp.reduce": lambda: fp.reduce(np.add, x),
    }
    compare("sum", 4 * SIZE, x.double().sum(), totals, 1e-5)
    for title, axis in (("row sums", 1), ("column sums", 0)):
        along = {
            "torch": lambda axis=axis: square.sum(axis),
            "fp.reduce": lambda axis=axis: fp.reduce(np.add, square, axis=axis),
        }
        compare(title, 4 * SIZE, square.double().sum(axis), along, 1e-5)
    for title, axis in (("row scans", 1), ("column scans", 0)):
        along = {
            "torch": lambda axis=axis: square.cumsum(axis),
            "fp.scan": lambda axis=axis: fp.scan(np.add, square, axis=axis),
        }
        compare(title, 8 * SIZE, square.double().cumsum(axis), along, 1e-4, (3, 2))
    for length in (16, 1024, SIDE):
        rows = x.view(-1, length)
        sorts = {
            "torch": lambda rows=rows: rows.sort(stable=True).indices,
            "fp.argsort": lambda rows=rows: fp.argsort(rows),
        }
        compare(f"argsort of rows of {length}", 12 * SIZE, sorts["torch"](), sorts, 0, (3, 1))
    offsets = torch.arange(0, SIZE + 1, SIDE, device="cuda")
    sorts = {
        "torch": lambda: square.sort().values.view(SIZE),
        "fp.sort": lambda: fp.sort(x, segments=offsets),
    }
    compare(f"sort in segments of {SIDE}", 8 * SIZE, sorts["torch"](), sorts, 0, (3, 1))
    mixed = {"torch": lambda: square.T + other, "fp.map": lambda: fp.map(np.add, square.T, other)}
    compare("x.T + y", 12 * SIZE, square.T + other, mixed)
    turned = {"torch": lambda: -square.T, "fp.map": lambda: fp.map(np.negative, square.T)}
    compare("-x.T", 8 * SIZE, -square.T, turned)

    ours, source = fp.asarray(out), fp.asarray(x)
    fills = {"torch": lambda: out.fill_(1.5), "fp.Array": lambda: ours.__setitem__(..., 1.5)}
    compare("fill", 4 * SIZE, torch.full_like(x, 1.5), fills)
    copies = {
        "torch": x[::2].contiguous,
        "fp.Array": lambda: fp.asarray(source[::2], copy=True),
    }
    compare("copy of x[::2]", 6 * SIZE, x[::2], copies)


def five(x, y, z):
    return (x * y + z) * x - y / 3


def on_cpu():
    import numba  # noqa: PLC0415

    three = np.float32(3)  # with a plain 3, Numba would compute in float64

    @numba.njit(parallel=True)
    def by_numba(x, y, z, out):
        for i in numba.prange(len(out)):
            out[i] = (x[i] * y[i] + z[i]) * x[i] - y[i] / three

    x, y, z = np.random.default_rng(0).random((3, 1 << 26), np.float32)
    out, expected = np.empty_like(x), five(x, y, z)
    contenders = {
        "Numba": lambda: by_numba(x, y, z, out),
        "fp.map": lambda: fp.map(five, x, y, z, out=out),
    }
    times = {name: [] for name in contenders}
    for name, run in contenders.items():
        out[:] = -9
        run()
        if not np.allclose(out, expected, atol=1e-6):
            sys.exit(f"the result of {name} is wrong")
    for _ in range(21):
        for name, run in contenders.items():
            time.sleep(0.05)  # the previous contender's threads may still be spinning
            run()
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    seconds = {name: statistics.median(each) for name, each in times.items()}
    report(f"five operations, {numba.get_num_threads()} cores", seconds, 16 * len(x))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cuda", "cpu"])
    device = os.environ["FENCEPOST_DEVICE"] = parser.parse_args().device
    print("| work | by | microseconds | GB/s | speed |\n|---|---|---|---|---|")
    if device == "cpu":
        on_cpu()
    else:
        on_gpu()


if __name__ == "__main__":
    main()
