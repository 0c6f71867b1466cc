"""Times sorts, filters, searches, scans and segmented sums beside CUB, or on the CPU beside NumPy.

Our calls have default options, so they allocate their results and their scratch memory.
"""

import argparse
import ctypes
import functools
import os
import re
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

import fencepost as fp

KEY_TYPES = ["int32", "float32", "int64", "float64"]
KEYS = ["uniform", "sorted", "few-valued"]
FEW = 16
SUMS = "scan", "segmented sum"
WAITING = "filter", "unique"
"""These read the size of their result, so the host's time is always a part of theirs."""
LENGTHS = {
    "short": lambda rng, size: rng.integers(0, 33, size // 15),
    "medium": lambda rng, size: rng.integers(0, 2001, size // 900),
    "uneven": lambda rng, size: (4 * rng.pareto(0.8, size // 4)).clip(0, size // 4).astype(int),
}


def is_positive(x):
    return x > 0


OURS = {
    "sort": fp.sort,
    "argsort": fp.argsort,
    "filter": lambda a: fp.filter(is_positive, a),
    "unique": fp.unique,
    "argmax": fp.argmax,
    "segmented sum": lambda a, offsets: fp.reduce(np.add, a, segments=offsets),
    "scan": lambda a: fp.scan(np.add, a),
    "flatnonzero": fp.flatnonzero,
    "argmin": fp.argmin,
    "searchsorted": fp.searchsorted,
    "arange": lambda a: fp.arange(len(a)),
}
CASES = [
    *((work, dtype, keys) for work in ("sort", "argsort") for dtype in KEY_TYPES for keys in KEYS),
    *(("filter", "float32", keys) for keys in KEYS),
    *(("unique", "int32", keys) for keys in KEYS),
    *(("argmax", "float32", keys) for keys in KEYS),
    *(("segmented sum", "float32", lengths) for lengths in LENGTHS),
    ("scan", "float32", "uniform"),
]
ONLY_ON_THE_CPU = [
    *((work, "int16", keys) for work in ("sort", "argsort") for keys in KEYS),
    *(("flatnonzero", "bool", keys) for keys in KEYS[:2]),
    *(("searchsorted", "float32", keys) for keys in KEYS),
    ("argmin", "int64", "uniform"),
    ("arange", "int64", "uniform"),
]


def offsets_for(lengths, size):
    ends = np.cumsum(LENGTHS[lengths](np.random.default_rng(0), size))
    return np.r_[0, ends[ends < size], size].astype(np.int32)


class Call(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("keys", "out", "spare", "indices", "extra")),
        *((name, ctypes.c_void_p) for name in ("scratch", "count", "host_count")),
        *(("bytes", ctypes.c_size_t), ("size", ctypes.c_int), ("segments", ctypes.c_int)),
    )


def keys_on_gpu(torch, size, dtype, kind):
    """Integers have any bits, and floats lie between -1 and 1. Summed floats are positive."""
    torch.manual_seed(0)
    keys = torch.empty(size, dtype=getattr(torch, dtype), device="cuda")
    if keys.is_floating_point():
        keys.uniform_(-1, 1)
    else:
        keys.random_(torch.iinfo(keys.dtype).min, None)
    if kind == "few-valued":
        return keys[:FEW][torch.randint(FEW, (size,), device="cuda")]
    return keys.sort().values if kind == "sorted" else keys


def on_gpu(cases, size):
    """Yields each case with our time and CUB's for calls in a loop, and then for the GPU alone."""
    import torch  # noqa: PLC0415
    from harness import cuda_cpp  # noqa: PLC0415

    library = functools.cache(cuda_cpp.library)(Path(__file__).with_suffix(".cu"))
    out, spare, extra, count = (torch.empty(n, dtype=int, device="cuda") for n in [size] * 3 + [1])
    scratch = torch.empty(20 * size + (1 << 24), dtype=torch.uint8, device="cuda")
    host_count = torch.zeros(1, dtype=int).pin_memory()

    def cub(name, keys, indices):
        tensors = keys, out, spare, indices, extra, scratch, count, host_count
        call = Call(*(each.data_ptr() for each in tensors), len(scratch), size, len(indices) - 1)
        call.tensors = tensors  # keeps them alive
        return functools.partial(getattr(library, name), ctypes.byref(call))

    for work, dtype, kind in cases:
        keys, name = keys_on_gpu(torch, size, dtype, kind), f"{work.replace(' ', '_')}_{dtype}"
        keys = keys.abs() if work in SUMS else keys
        given, indices = [fp.asarray(keys, copy=True)], count
        if work == "segmented sum":
            given.append(fp.asarray(offsets := offsets_for(kind, size)))
            indices = torch.from_numpy(offsets).cuda()
        elif work == "argsort":
            indices = torch.arange(size, device="cuda")
        peers, ours = {"CUB": cub(name, keys, indices)}, functools.partial(OURS[work], *given)
        if work == "argsort":
            peers["narrow"] = cub(f"narrow_{name}", keys, indices.int())
        found = torch.from_dlpack(ours()).flatten()
        for run in peers.values():
            expected = out.fill_(-1).view(found.dtype)[: len(found)]
            has_failed = run() or (work in WAITING and host_count != len(found))
            agrees = found.allclose(expected, 1e-3) if work in SUMS else found.equal(expected)
            if has_failed or not agrees:
                sys.exit(f"{work} of {kind} {dtype}: the results differ")
        del found
        times = time_on_gpu(torch, cuda_cpp, work, size, {"ours": ours, **peers})
        yield (work, dtype, kind), *times


def time_on_gpu(torch, cuda_cpp, work, size, contenders):
    """Returns our time and the better of CUB's, for calls in a loop and for the GPU alone."""

    def pair(*arguments):
        seconds = cuda_cpp.median_seconds(contenders, *arguments)
        return seconds.pop("ours"), min(seconds.values())

    if size >= 1 << 24:
        return [pair(3, 2) if "sort" in work else pair(7, 4)] * 2
    in_a_loop = pair(15 if "sort" in work else 201, 10)
    if work in WAITING:
        return in_a_loop, in_a_loop
    # A kernel that sleeps holds the queue back, so that the GPU never waits for the host.
    return in_a_loop, pair(15, 10, lambda: torch.cuda._sleep(3_000_000))


def keys_on_cpu(size, dtype, kind):
    rng = np.random.default_rng(0)
    if "int" in dtype:
        keys = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, size, dtype)
    else:
        keys = rng.random(size) < 0.5 if dtype == "bool" else rng.uniform(-1, 1, size).astype(dtype)
    return (
        rng.choice(keys[:FEW], size)
        if kind == "few-valued"
        else np.sort(keys)
        if kind == "sorted"
        else keys
    )


def sums_by_numpy(a, offsets):
    sums = np.add.reduceat(a, offsets[:-1])
    sums[offsets[1:] == offsets[:-1]] = 0
    return sums


NUMPY = {
    "sort": [functools.partial(np.sort, stable=True), np.sort],
    "argsort": [functools.partial(np.argsort, stable=True)],
    "filter": [lambda a: a[a > 0], lambda a: np.compress(a > 0, a)],
    "unique": [lambda a: (b := np.sort(a))[np.r_[True, b[1:] != b[:-1]]], np.unique],
    "segmented sum": [sums_by_numpy],
    "scan": [np.cumsum],
    "arange": [lambda a: np.arange(len(a))],
}
"""The ways that NumPy gets, of which the fastest counts. All give our result."""


def on_cpu(cases, size):
    """Yields each case with our time and NumPy's. The contenders take turns."""

    def seconds(run):
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    for work, dtype, kind in cases:
        given = [keys_on_cpu(size, dtype, kind)]
        if work == "searchsorted":
            given.insert(0, keys_on_cpu(size, dtype, "sorted"))
        elif work in SUMS:
            given = [np.rint(given[0]), *([offsets_for(kind, size)] if kind in LENGTHS else [])]
        ways = NUMPY.get(work) or [getattr(np, work)]
        ours = functools.partial(OURS[work], *(fp.asarray(each, copy=False) for each in given))
        if not np.array_equal(ours().numpy(), ways[0](*given)):
            sys.exit(f"{work} of {kind} {dtype}: the results differ")
        first, peer = min(
            ((seconds(x), x) for x in (functools.partial(way, *given) for way in ways)),
            key=lambda x: x[0],
        )
        rounds = 9 if first < 0.1 else 5 if first < 0.5 else 1
        pairs = [(seconds(ours), seconds(peer)) for _ in range(rounds)]
        yield (work, dtype, kind), tuple(map(statistics.median, zip(*pairs, strict=True)))


def report(results):
    """Prints a row for each case, and then the geometric mean and the worst speed of each work."""
    speeds = defaultdict(list)
    for size, (work, dtype, kind), *pairs in results:
        cells = [
            f"{ours * 1e6:,.1f} | {peer * 1e6:,.1f} | {peer / ours:.2f}" for ours, peer in pairs
        ]
        print(f"| {work} | 2**{size} | {dtype} | {kind} |", " | ".join(cells), "|", flush=True)
        speed = [peer / ours for ours, peer in pairs]
        for group in (work, f"{work}, 2**{size}", *["all but scan"] * (work != "scan")):
            speeds[group].append(speed)
    for group, rows in sorted(speeds.items()):
        columns = zip(*rows, strict=True)
        print(
            f"{group}:",
            "; ".join(
                f"mean {statistics.geometric_mean(x):.2f}, worst {min(x):.2f}" for x in columns
            ),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cuda", "cpu"])
    parser.add_argument(
        "--cases", default="", help='a pattern for names such as "sort int32 sorted"'
    )
    parser.add_argument("--sizes", type=int, nargs="+", help="powers of two")
    given = parser.parse_args()
    os.environ["FENCEPOST_DEVICE"], is_cpu = given.device, given.device == "cpu"
    cases = [x for x in CASES + ONLY_ON_THE_CPU * is_cpu if re.search(given.cases, " ".join(x))]
    measure, sizes = (on_cpu, given.sizes or [24]) if is_cpu else (on_gpu, given.sizes or [20, 28])
    more = "" if is_cpu else " ours, the GPU alone | the peer | speed |"
    print(f"| work | size | dtype | keys | ours, in microseconds | the peer | speed |{more}")
    report((size, *result) for size in sizes for result in measure(cases, 1 << size))


if __name__ == "__main__":
    main()
